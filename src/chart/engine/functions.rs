//! Helm's table of functions: Sprig's, and those that Helm adds or replaces.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use bstr::ByteSlice;

use super::{NO_VALUE, Run, formats, toml};
use crate::chart::{Dialect, Lookup};
use crate::diagnostic::{Diagnostic, Kind, Result, Text};
use crate::template::go::json::{self, Style};
use crate::template::go::{self, Args, Data, Dict, Library, Origins, Runtime, Signature, Site, Unit, budget};
use crate::template::{sealed, version};

type Body = fn(&Run, &Args, &Site) -> Result<Data>;

const OWN: &[(&str, &str, Body)] = &[
    ("include", "sa", include),
    ("tpl", "sa", tpl),
    ("required", "sa", required),
    ("lookup", "ssss", lookup),
    ("getHostByName", "s", host_by_name),
    ("toYaml", "a", |_, args, _| formats::to_yaml(&args.get(0))),
    ("mustToYaml", "a", |_, args, _| formats::to_yaml(&args.get(0))),
    ("toYamlPretty", "a", |_, args, _| formats::to_yaml_pretty(&args.get(0))),
    ("fromYaml", "s", |_, args, site| formats::from_yaml(args.bytes(0), site, formats::Shape::Map)),
    ("fromYamlArray", "s", |_, args, site| formats::from_yaml(args.bytes(0), site, formats::Shape::List)),
    ("fromJson", "s", |run, args, _| formats::from_json(run, &args.text(0), formats::Shape::Map)),
    ("fromJsonArray", "s", |run, args, _| formats::from_json(run, &args.text(0), formats::Shape::List)),
    ("mustToJson", "a", |_, args, _| json::write(&args.get(0), Style::Compact).map(Data::from)),
    ("toToml", "a", |run, args, _| toml::write(&args.get(0), run.dialect)),
    ("mustToToml", "a", |run, args, _| toml::write(&args.get(0), run.dialect)),
    ("semverCompare", "ss", |run, args, _| {
        version::compare(&args.text(0), &args.text(1), run.dialect.prereleases).map(Data::from)
    }),
    ("fromToml", "s", |_, args, _| toml::read(&args.text(0))),
];
/// Functions whose errors are the author's own words, or come from another template.
const SPEAK_FOR_THEMSELVES: [&str; 4] = ["fail", "required", "include", "tpl"];
/// Requests to the cluster in one render.
const MOST_LOOKUPS: usize = 2000;

struct Function {
    name: &'static str,
    signature: Signature,
    implementation: Implementation,
}

enum Implementation {
    Sprig(sealed::Function),
    Own(Body),
}

static ALL: LazyLock<Vec<Function>> = LazyLock::new(|| {
    let sprig = sealed::functions().map(|function| Function {
        name: function.name,
        signature: function.signature,
        implementation: Implementation::Sprig(function),
    });
    let own = OWN.iter().map(|&(name, signature, body)| Function {
        name,
        signature: Signature(signature),
        implementation: Implementation::Own(body),
    });
    sprig.chain(own).collect()
});
/// Helm's own come last, and so replace Sprig's.
static NUMBERS: LazyLock<HashMap<&str, usize>> =
    LazyLock::new(|| ALL.iter().enumerate().map(|(number, function)| (function.name, number)).collect());

pub struct Functions(pub Dialect);

impl Library for Functions {
    fn find(&self, name: &str) -> Option<(&'static str, Signature, usize)> {
        let number = *NUMBERS.get(name).filter(|_| self.0.has_function(name))?;
        Some((ALL[number].name, ALL[number].signature, number))
    }

    fn advise(&self, name: &str, builtins: &[&str], error: Diagnostic) -> Diagnostic {
        let error = error.of_kind(Kind::UnknownFunction);
        match name {
            "env" | "expandenv" => error.hint("a chart cannot read the environment: pass the variable as a value"),
            _ => error.suggest(name, builtins.iter().copied().chain(ALL.iter().map(|function| function.name as &str))),
        }
    }
}

impl Runtime for Run<'_> {
    fn call(&self, function: usize, args: &Args, site: &Site) -> Result<Data> {
        let Function { name, implementation, .. } = &ALL[function];
        let outcome = match implementation {
            Implementation::Sprig(function) => self.request.sprig.call(function, args, site),
            Implementation::Own(body) => body(self, args, site),
        };
        let result = outcome.map_err(|error| match SPEAK_FOR_THEMSELVES.contains(name) {
            true => error,
            false => error.context(format_args!("`{name}`")),
        })?;
        let result = self.secrets.called(name, args, &result).unwrap_or(result);
        self.chances.called_at(name, args, &result, || site.origin());
        Ok(result)
    }

    fn forgives_missing_keys(&self) -> bool {
        false
    }

    fn gives_zero_for_missing_keys(&self) -> bool {
        true
    }

    fn printed(&self, data: &Data) {
        self.chances.printed(data);
    }

    fn called(&self, name: &str, receiver: Option<&Data>, args: &Args, result: &Data) {
        self.secrets.called(name, args, result);
        self.chances.called(name, receiver, args, result);
    }
}

fn include(run: &Run, args: &Args, site: &Site) -> Result<Data> {
    run.chances.within_call(|| {
        let origin = site.origin();
        let output = site.executor.run_named(&args.text(0), &args.get(1), &origin)?;
        if run.origins == Origins::Kept
            && let Ok(text) = output.clone().finish()
        {
            budget::spend(text.as_str().len() / 8);
            run.trace.borrow_mut().includes.entry(origin.to_string()).or_default().push(text);
        }
        Ok(output.as_bytes().into())
    })
}

fn tpl(run: &Run, args: &Args, site: &Site) -> Result<Data> {
    let source = args.bytes(0);
    if !source.contains_str("{{") && !source.contains_str(NO_VALUE) {
        return Ok(args.get(0));
    }
    let source = str::from_utf8(source).map_err(|_| Diagnostic::unsupported("`tpl` got bytes that are not UTF-8"))?;
    let text = Text::generated(source, &site.origin());

    let known = run.parsed.borrow().get(source.as_bytes()).cloned();
    let template = match known {
        Some(template) => template,
        None => {
            budget::spend(source.len() * 4);
            let template = Rc::new(go::parse(&text, &Functions(run.dialect))?);
            run.parsed.borrow_mut().insert(source.into(), template.clone());
            template
        }
    };

    let units = [Unit { template: &template, text: &text }];
    run.chances
        .within_call(|| Ok(site.executor.extended(&units).run(&args.get(1))?.as_bytes().replace(NO_VALUE, "").into()))
}

fn required(_: &Run, args: &Args, _: &Site) -> Result<Data> {
    let data = args.get(1);
    let is_missing = data.is_nil() || data.as_bytes().is_some_and(|text| text.is_empty());
    if is_missing { Err(Diagnostic::new(args.text(0))) } else { Ok(data) }
}

fn host_by_name(run: &Run, _: &Args, _: &Site) -> Result<Data> {
    if run.request.options.enable_dns { Err(Diagnostic::unsupported("only helm asks DNS")) } else { Ok("".into()) }
}

/// The cluster is asked once for each question, and each call gets a copy that it may change.
fn lookup(run: &Run, args: &Args, _: &Site) -> Result<Data> {
    let [api_version, kind, namespace, name] = [0, 1, 2, 3].map(|index| args.text(index).into_owned());
    let lookup = Lookup { api_version, kind, namespace, name };

    let known = run.reads.borrow().lookups.get(&lookup).cloned();
    let answer = match known {
        Some(answer) => answer,
        None if run.reads.borrow().lookups.len() >= MOST_LOOKUPS => {
            return Err(Diagnostic::new(format!("this passes the limit of {MOST_LOOKUPS} lookups")).over_limit());
        }
        None => {
            let answer = run.request.cluster.lookup(&lookup)?.map(Arc::new);
            if let Some(found) = &answer
                && lookup.kind == "Secret"
            {
                run.secrets.looked_up(found);
            }
            run.reads.borrow_mut().lookups.insert(lookup, answer.clone());
            answer
        }
    };

    let number = |number: &serde_json::Number| {
        number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Data::int64)
    };
    Ok(answer.map_or_else(|| Dict::new().into(), |object| json::to_data(&object, &number)))
}
