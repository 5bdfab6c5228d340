//! Turns `set`, `setString` and `env` into arguments in Helm's `--set` syntax.

use std::path::PathBuf;

use super::field::{Field, Spanned};
use super::file::StateFile;
use super::overrides::{assign, typed_value};
use super::place::{IfMissing, clean};
use super::schema::{ReleaseSpec, SetEntry};
use super::world::Evaluator;
use crate::chart::set::{self, unescape};
use crate::diagnostic::{Diagnostic, Origin, Result};
use crate::value::{Kind, Value};

/// In the order in which Helm applies them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SetFlag {
    Typed,
    String,
    File,
}

#[derive(Clone, Debug)]
pub struct Assignment {
    pub flag: SetFlag,
    /// `name=value`, escaped for Helm.
    pub argument: String,
    /// The same as nested values, with their origin.
    pub tree: Value,
    /// It stands under `env`.
    pub from_variable: bool,
}

struct Entries<'a> {
    evaluator: &'a Evaluator,
    file: &'a StateFile,
    assignments: Vec<Assignment>,
    /// Lists of maps, which `--set` cannot spell.
    structured: Value,
}

/// A last layer of values if one is needed, and the assignments.
pub(super) fn assignments(
    evaluator: &Evaluator,
    file: &StateFile,
    release: &ReleaseSpec,
    flags: &[String],
) -> Result<(Option<Value>, Vec<Assignment>)> {
    check_indexes(release, flags)?;
    let mut entries = Entries { evaluator, file, assignments: Vec::new(), structured: Value::default() };
    release.set.iter().try_for_each(|entry| entries.add(entry, SetFlag::Typed))?;
    release.set_string.iter().try_for_each(|entry| entries.add(entry, SetFlag::String))?;
    for SetEntry { name, value: variable, .. } in &release.env {
        let value = evaluator.world.env(variable).ok_or_else(|| {
            let error = Diagnostic::new(format!("the environment variable {variable} is not set"));
            error.at(&variable.origin).hint("set it, or remove this `env` entry")
        })?;
        entries.push(SetFlag::Typed, name, escape(&value), typed_value(&value).at(&variable.origin));
        entries.assignments.last_mut().into_iter().for_each(|assignment| assignment.from_variable = true);
    }
    entries.assignments.extend(flags.iter().map(|flag| Assignment::from_command_line(flag)));
    entries.assignments.sort_by_key(|assignment| assignment.flag);
    Ok((Some(entries.structured).filter(|layer| !layer.is_null()), entries.assignments))
}

fn check_indexes(release: &ReleaseSpec, flags: &[String]) -> Result<()> {
    let mut indexes = set::Indexes::default();
    for SetEntry { name, .. } in release.set.iter().chain(&release.set_string).chain(&release.env) {
        indexes.count(name).map_err(|error| error.at(&name.origin))?;
    }
    for assignment in flags.iter().flat_map(|flag| set::parse(flag).unwrap_or_default()) {
        indexes.count(assignment.name).map_err(|error| error.at(&Origin::named("--set")))?;
    }
    Ok(())
}

impl Entries<'_> {
    fn add(&mut self, entry: &SetEntry, flag: SetFlag) -> Result<()> {
        let typed = |text: &Spanned| match flag {
            SetFlag::Typed => typed_value(text).at(&text.origin),
            _ => text.encode(),
        };
        let items: Vec<Value> = entry.values.iter().filter(|item| !item.is_null()).cloned().collect();
        if !entry.value.is_empty() {
            let text = self.resolved_text(&entry.value.encode())?;
            if loses_backslash(&text) {
                let message = format!("Helm drops a backslash from the value of `{}`, as under helmfile", entry.name);
                self.evaluator.warn(
                    Diagnostic::new(message).at(&text.origin).hint("double it, or give the value under `values`"),
                );
            }
            self.push(flag, &entry.name, escape(&text), typed(&text));
        } else if !entry.file.is_empty() && flag == SetFlag::Typed {
            let path = self.locate(&entry.file)?;
            let content = self.evaluator.world.read_file(&path).map_err(|cause| {
                let error = Diagnostic::new(format!("cannot read {}: {cause}", self.evaluator.world.display(&path)));
                error.at(&entry.file.origin).volatile()
            })?;
            let content = Value::from(String::from_utf8_lossy(&content).as_ref()).at(&entry.file.origin);
            self.push(SetFlag::File, &entry.name, escape(&path.to_string_lossy()), content);
        } else if items.iter().any(|item| item.text().is_none()) {
            let list = self.resolve(&Value::from(items).at(&entry.name.origin))?;
            assign(&mut self.structured, &entry.name, list)?;
        } else if !items.is_empty() {
            let items = items.iter().map(|item| self.resolved_text(&Spanned::decode(item)?.encode()));
            let items = items.collect::<Result<Vec<_>>>()?;
            let list = items.iter().map(|item| escape(item)).collect::<Vec<_>>().join(",");
            let tree = Value::from(items.iter().map(typed).collect::<Vec<_>>()).at(&entry.name.origin);
            self.push(flag, &entry.name, format!("{{{list}}}"), tree);
        } else {
            let (cause, hint) = match entry.file.is_empty() {
                true => ("its value is empty", "give an empty value under `values` instead"),
                false => ("`setString` takes no `file`", "move the entry to `set`"),
            };
            let message = format!("`{}` is not set, as in helmfile, because {cause}", entry.name);
            self.evaluator.warn(Diagnostic::new(message).at(&entry.name.origin).hint(hint));
        }
        Ok(())
    }

    /// Helm takes a web address for `--set-file` too.
    fn locate(&self, name: &Spanned) -> Result<PathBuf> {
        let (place, world) = (&self.file.place, &*self.evaluator.world);
        let copy = match place.remote_address(world, name) {
            Some(_) => place.find(world, name, "file", IfMissing::default())?.pop(),
            None => None,
        };
        Ok(copy.map_or_else(|| clean(&place.folder.join(&name.text)), |copy| copy.path))
    }

    fn push(&mut self, flag: SetFlag, name: &str, escaped: String, value: Value) {
        let mut tree = Value::empty_map();
        // The tree only explains. Helm is the judge of a name.
        let _ = assign(&mut tree, name, value);
        self.assignments.push(Assignment {
            flag,
            argument: format!("{}={escaped}", escape(name)),
            tree,
            from_variable: false,
        });
    }

    fn resolve(&self, value: &Value) -> Result<Value> {
        self.evaluator.resolve_references(&self.file.place.working_folder, value)
    }

    fn resolved_text(&self, value: &Value) -> Result<Spanned> {
        let text = Spanned::decode(&self.resolve(value)?.at(&value.origin))?;
        if text.contains('\\') && self.evaluator.secrets.are_in(&text) {
            self.evaluator.secrets.add(&unescape(&escape(&text)));
        }
        Ok(text)
    }
}

/// helmfile leaves backslashes alone, so Helm reads them as escapes.
fn escape(text: &str) -> String {
    text.replace('{', "\\{").replace('}', "\\}").replace(',', "\\,")
}

/// Before a letter or digit, a backslash cannot have been meant as an escape.
fn loses_backslash(text: &str) -> bool {
    text.replace("\\\\", "").split('\\').skip(1).any(|after| after.starts_with(char::is_alphanumeric))
}

impl Assignment {
    /// Its whole numbers that are written out in a file which is not encrypted.
    pub fn open_numbers(&self) -> Vec<String> {
        let mut numbers = Vec::new();
        self.tree.for_each_scalar(&mut |scalar| {
            if let (Kind::Int(number), Some(source)) = (&scalar.kind, scalar.origin.source()) {
                numbers.extend(
                    Some(number.to_string()).filter(|digits| !source.confidential && source.text.contains(digits)),
                );
            }
        });
        numbers
    }

    pub fn from_command_line(argument: &str) -> Self {
        let origin = Origin::named("--set");
        let scalar = |text: &&str| typed_value(&unescape(text)).at(&origin);
        let mut tree = Value::empty_map();
        for set::Assignment { name, items, is_list, .. } in set::parse(argument).unwrap_or_default() {
            let value = if is_list { items.iter().map(scalar).collect::<Vec<_>>().into() } else { scalar(&items[0]) };
            let _ = assign(&mut tree, name, value.at(&origin));
        }
        Self { flag: SetFlag::Typed, argument: argument.to_owned(), tree, from_variable: false }
    }
}
