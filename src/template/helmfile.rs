//! The functions that helmfile adds to Sprig.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use super::functions::{Call, Function, fail, ok};
use super::go::{Args, Data, FieldCase, List, Object, Signature, budget};
use super::sprig::clean_path;
use super::{InsecureFunctions, Syntax};
use crate::diagnostic::{Diagnostic, Result, Text};
use crate::value::{Kind, Value};
use crate::yaml;

/// The steps that starting a program or reading a file counts for.
const EXEC_STEPS: usize = 1000;
const FILE_STEPS: usize = 50;

pub(super) const FUNCTIONS: &[Function] = &[
    ("exec", "sls*", |a| exec(a, 0, Vec::new())),
    ("envExec", "msls*", env_exec),
    ("isFile", "s", |a| ok(file_type(a)? == Some(false))),
    ("isDir", "s", |a| ok(file_type(a)? == Some(true))),
    ("readFile", "s", read_file),
    ("readDir", "s", read_dir),
    ("readDirEntries", "s", read_dir_entries),
    ("toYaml", "a", |a| ok(yaml::emit_as(&a.get(0).to_value(FieldCase::Lower)?, a.context.engine.options.yaml))),
    ("fromYaml", "s", from_yaml),
    ("setValueAtPath", "sam", set_value_at_path),
    ("requiredEnv", "s", required_env),
    ("required", "sa", required),
    ("get", "sa*", get),
    ("getOrNil", "sa", |a| ok(follow(&a.text(0), a.get(1), None).unwrap_or_default())),
    ("include", "sa", |a| ok(a.site.executor.run_named(&a.text(0), &a.get(1), &a.site.origin())?.into_bytes())),
    ("tpl", "sa", tpl),
    ("fetchSecretValue", "s", fetch_secret_value),
    ("expandSecretRefs", "m", |a| Ok(Data::from_value(&resolve(a, Data::Map(a.map(0)))?))),
];

/// Whether an insecure function does its work. If not, it gives an empty result.
fn may_run(call: &Call) -> Result<bool> {
    match call.context.engine.options.insecure_functions {
        InsecureFunctions::Run => Ok(call.context.syntax != Syntax::FirstPass),
        InsecureFunctions::GiveNothing => Ok(false),
        InsecureFunctions::Fail => Err(Diagnostic::new("this function is disabled").hint(
            "unset HELMFILE_DISABLE_INSECURE_FEATURES and HELMFILE_DISABLE_INSECURE_TEMPLATE_FUNCTIONS to allow it",
        )),
    }
}

fn text_of(data: &Data, what: impl FnOnce() -> String) -> Result<String> {
    data.as_bytes().map(|bytes| bytes.text().into_owned()).ok_or_else(|| {
        Diagnostic::new(format!("{} must be a string, but is {}", what(), data.type_name()))
            .hint("convert it with `toString`")
    })
}

fn env_exec(call: &Call) -> Result<Data> {
    if !may_run(call)? {
        return ok("");
    }
    let variables = call.map(0).entries().into_iter().map(|(name, value)| {
        Ok((name.text().into_owned(), text_of(&value, || format!("the variable {}", name.text()))?))
    });
    exec(call, 1, variables.collect::<Result<_>>()?)
}

/// Runs the program that argument `first` names.
fn exec(call: &Call, first: usize, env: Vec<(String, String)>) -> Result<Data> {
    if !may_run(call)? {
        return ok("");
    }
    budget::spend(EXEC_STEPS);
    let args =
        (1..).zip(call.items(first + 1)).map(|(number, arg)| text_of(arg, || format!("item {number} of the list")));
    let args: Vec<String> = args.collect::<Result<_>>()?;
    let input = Some(call.bytes(first + 2)).filter(|input| !input.is_empty());
    ok(call
        .context
        .host
        .exec(call.context.folder, &call.text(first), &args, &env, input)
        .map_err(Diagnostic::volatile)?)
}

fn path(call: &Call) -> PathBuf {
    budget::spend(FILE_STEPS);
    clean_path(&call.context.folder.join(&*call.text(0)).to_string_lossy()).into()
}

fn unreadable(call: &Call, error: io::Error) -> Diagnostic {
    let folder = call.context.folder.display();
    Diagnostic::new(format!("cannot read `{}`: {error}", call.text(0)))
        .hint(format!("a relative path starts at {folder}"))
        .volatile()
}

fn file_type(call: &Call) -> Result<Option<bool>> {
    call.context.host.file_type(&path(call)).map_err(|error| unreadable(call, error))
}

fn read_file(call: &Call) -> Result<Data> {
    if !may_run(call)? {
        return ok("");
    }
    ok(call.context.host.read_file(&path(call)).map_err(|error| unreadable(call, error))?)
}

fn entries(call: &Call) -> Result<Vec<(String, bool)>> {
    if !may_run(call)? {
        return Ok(Vec::new());
    }
    call.context.host.read_dir(&path(call)).map_err(|error| unreadable(call, error))
}

fn read_dir(call: &Call) -> Result<Data> {
    let folder = PathBuf::from(&*call.text(0));
    let files = entries(call)?.into_iter().filter(|(_, is_dir)| !is_dir);
    ok(List::nil_if_empty(
        List::STRINGS,
        files.map(|(name, _)| clean_path(&folder.join(name).to_string_lossy()).into()).collect(),
    ))
}

fn read_dir_entries(call: &Call) -> Result<Data> {
    let entries = entries(call)?.into_iter().map(|(name, is_dir)| Data::Object(Rc::new(DirEntry { name, is_dir })));
    ok(List::new("[]fs.DirEntry", entries.collect()))
}

struct DirEntry {
    name: String,
    is_dir: bool,
}

impl Object for DirEntry {
    fn type_name(&self) -> &'static str {
        "*os.unixDirent"
    }

    fn display(&self) -> String {
        if self.is_dir { format!("d {}/", self.name) } else { format!("- {}", self.name) }
    }

    fn encoded(&self) -> Value {
        Value::empty_map()
    }

    fn methods(&self) -> &'static [(&'static str, Signature)] {
        &[("Name", Signature("")), ("IsDir", Signature("")), ("Type", Signature("")), ("String", Signature(""))]
    }

    fn call(&self, method: &str, _: &Args) -> Result<Data> {
        match method {
            "Name" => ok(self.name.as_str()),
            "IsDir" => ok(self.is_dir),
            "Type" => Ok(Data::Object(Rc::new(FileType { is_dir: self.is_dir }))),
            _ => ok(self.display()),
        }
    }
}

/// The part of a file's mode that tells a folder from a file.
struct FileType {
    is_dir: bool,
}

impl Object for FileType {
    fn type_name(&self) -> &'static str {
        "fs.FileMode"
    }

    fn display(&self) -> String {
        format!("{}---------", if self.is_dir { 'd' } else { '-' })
    }

    fn encoded(&self) -> Value {
        Value::from(i64::from(self.is_dir) << 31)
    }

    fn methods(&self) -> &'static [(&'static str, Signature)] {
        &[("IsDir", Signature("")), ("IsRegular", Signature("")), ("String", Signature(""))]
    }

    fn call(&self, method: &str, _: &Args) -> Result<Data> {
        match method {
            "IsDir" => ok(self.is_dir),
            "IsRegular" => ok(!self.is_dir),
            _ => ok(self.display()),
        }
    }
}

fn from_yaml(call: &Call) -> Result<Data> {
    budget::spend(call.bytes(0).len() / 4);
    let text = Text::generated(call.text(0).trim_start_matches('\u{feff}'), &call.site.origin());
    let options = call.context.engine.options;
    let value = yaml::parse(&text, options.yaml)?;
    if value.is_null() && options.empty_yaml_is_map {
        return Ok(Data::from_value(&Value::empty_map()));
    }
    check_string_keys(&value)?;
    Ok(Data::from_value(&value))
}

fn check_string_keys(value: &Value) -> Result<()> {
    match &value.kind {
        Kind::List(items) => items.iter().try_for_each(check_string_keys),
        Kind::Map(map) => map.iter().try_for_each(|(key, item)| match key.non_string {
            true => Err(Diagnostic::new(format!("the key `{}` is not a string", key.text)).hint("put it in quotes")),
            false => check_string_keys(item),
        }),
        _ => Ok(()),
    }
}

fn set_value_at_path(call: &Call) -> Result<Data> {
    let (path, top) = (call.text(0), call.map(2));
    let mut keys = path.split('.');
    let last = keys.next_back().unwrap_or_default();
    let mut map = top.clone();
    for key in keys {
        let Some(found) = map.get(key.as_bytes()) else {
            return Err(Diagnostic::new(format!("cannot set `{path}`, because `{key}` does not exist"))
                .hint("only the last key of the path is created")
                .suggest(key, map.entries().iter().map(|entry| entry.0.text())));
        };
        let Some(inner) = found.as_dict() else {
            return fail(format!("cannot set `{path}`, because `{key}` is not a map"));
        };
        map = inner.clone();
    }
    map.insert(last.into(), call.get(1));
    Ok(Data::Map(top))
}

fn required_env(call: &Call) -> Result<Data> {
    let name = call.text(0);
    call.context.host.env(&name).filter(|value| !value.is_empty()).map(Data::from).ok_or_else(|| {
        Diagnostic::new(format!("the environment variable `{name}` is not set, or is empty"))
            .hint("export it before running orch")
    })
}

fn required(call: &Call) -> Result<Data> {
    let data = call.get(1);
    if data.is_nil() || data.as_bytes().is_some_and(|text| text.is_empty()) { fail(call.text(0)) } else { Ok(data) }
}

fn get(call: &Call) -> Result<Data> {
    match call.rest(1) {
        [subject] => follow(&call.text(0), subject.clone(), None),
        [default, subject] => follow(&call.text(0), subject.clone(), Some(default)),
        _ => fail("takes a path, an optional default and a map"),
    }
}

/// The value at a dotted path. The default covers a missing key, but not a step through something that is no map.
fn follow(mut path: &str, mut data: Data, default: Option<&Data>) -> Result<Data> {
    while !path.is_empty() {
        let (key, rest) = path.split_once('.').unwrap_or((path, ""));
        let found = match &data {
            Data::Map(map) => map.get(key.as_bytes()),
            Data::Struct(_) => data.field(key).cloned(),
            _ => {
                let what = if data.is_nil() { "null" } else { data.type_name() };
                return Err(Diagnostic::new(format!("cannot read the key `{key}` from {what}"))
                    .hint("write `get PATH [DEFAULT] MAP`; `getOrNil` also passes over a null on the way"));
            }
        };
        match (found, default, &data) {
            (Some(found), _, Data::Map(map)) if map.holds_strings() => return Ok(found),
            (Some(found), ..) => (path, data) = (rest, found),
            (None, Some(default), _) => return Ok(default.clone()),
            (None, None, _) => {
                let error =
                    Diagnostic::new(format!("there is no key `{key}`")).hint("give a default: `get PATH DEFAULT MAP`");
                // Looking for a near name reads the whole map, which `getOrNil` in a loop cannot afford.
                return Err(match &data {
                    Data::Map(map) if map.len() < 100 => {
                        error.suggest(key, map.entries().iter().map(|entry| entry.0.text()))
                    }
                    _ => error,
                });
            }
        }
    }
    Ok(data)
}

fn tpl(call: &Call) -> Result<Data> {
    if !call.text(0).contains("{{") {
        return Ok(call.get(0));
    }
    budget::spend(call.bytes(0).len() / 8);
    let text = Text::generated(call.text(0), &call.site.origin());
    ok(call.context.render_go(&text, &call.get(1), Some(call.site.executor))?.into_bytes())
}

fn resolve(call: &Call, data: Data) -> Result<Value> {
    let value = data.to_value(FieldCase::Lower)?.at(&call.site.origin());
    let host = call.context.host;
    host.resolve_references(call.context.folder, &value, &host.secrets()).map_err(Diagnostic::volatile)
}

fn fetch_secret_value(call: &Call) -> Result<Data> {
    let value = resolve(call, call.get(0))?;
    match value.kind {
        Kind::Str(_) | Kind::Bytes(_) => Ok(Data::from_value(&value)),
        _ => Err(Diagnostic::new(format!("the reference gives {}, not a string", value.describe()))
            .hint("use `expandSecretRefs`")),
    }
}
