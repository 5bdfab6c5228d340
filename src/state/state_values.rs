//! Loads a list of state values: inline maps, YAML files, templates, HCL and encrypted files.

use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

use super::environment::Environment;
use super::field::{Field, Spanned, mismatch};
use super::file::key_named_by;
use super::hcl;
use super::place::{IfMissing, Place};
use super::schema::{MergeStrategy, StateSpec};
use super::slips;
use super::world::{Documents, Evaluator, Reading, syntax_of};
use crate::diagnostic::{Diagnostic, Result, Source, Text};
use crate::value::merge::{Rule, merge};
use crate::value::{Key, Kind, Value};

pub(super) struct ValuesList<'a> {
    pub evaluator: &'a Evaluator,
    pub place: &'a Place,
    /// What templates in the list see.
    pub context: &'a Environment,
    pub if_missing: IfMissing,
    pub strategy: MergeStrategy,
}

impl<'a> ValuesList<'a> {
    pub fn new(evaluator: &'a Evaluator, place: &'a Place, context: &'a Environment) -> Self {
        Self { evaluator, place, context, if_missing: IfMissing::default(), strategy: MergeStrategy::Override }
    }

    /// The environment after one part of a state file.
    pub fn environment_after(&self, part: &StateSpec) -> Result<Environment> {
        let mut environment = self.context.clone();
        if let Some(spec) = part.environments.get(&environment.name) {
            let config = spec.missing_file_config.as_ref().or(part.missing_file_config.as_ref());
            let if_missing = IfMissing::new(spec.missing_file_handler.or(part.missing_file_handler), config);
            let (secrets, hcl_secrets) = Self { if_missing, ..*self }.decrypt(&spec.secrets)?;
            let if_missing = IfMissing::new(spec.missing_file_handler, config);
            let list = Self { if_missing, strategy: spec.merge_strategy.unwrap_or_default(), ..*self };
            let own = merge(&list.load_with(&spec.values, hcl_secrets)?, &secrets, Rule::Replace);
            self.warn_of_ignored_nulls(&environment.defaults, &own);
            environment.values = merge(&environment.values, &own, environment.rule);
            let later_context_wins = self.evaluator.rules.is_old() && !spec.kube_context.is_empty();
            if environment.kube_context.is_empty() || later_context_wins {
                environment.kube_context.clone_from(&spec.kube_context);
            }
        }
        environment.defaults = merge(&environment.defaults, &self.load(&part.values)?, Rule::Replace);
        self.warn_of_ignored_nulls(&environment.defaults, &environment.values);
        Ok(environment)
    }

    pub fn load(&self, entries: &[Value]) -> Result<Value> {
        self.load_with(entries, Vec::new())
    }

    fn load_with(&self, entries: &[Value], mut hcl_files: Vec<Arc<Source>>) -> Result<Value> {
        let world = &*self.evaluator.world;
        let mut result = Value::empty_map();
        for entry in entries {
            match entry.kind {
                Kind::Map(_) => result = self.add(&result, &string_keys_only(entry)?),
                Kind::Str(_) => {
                    for file in self.place.find(world, &Spanned::decode(entry)?, "values file", self.if_missing)? {
                        let source = world.text(&file.path).map_err(|error| error.at(&entry.origin))?;
                        if is_hcl(&file.path) {
                            hcl_files.push(source);
                        } else {
                            result = self.add(&result, &self.read(&file.path, &source, &result)?);
                        }
                    }
                }
                _ => return Err(mismatch("a file name or a map of values", entry)),
            }
        }
        Ok(if hcl_files.is_empty() { result } else { self.add(&result, &hcl::evaluate(&hcl_files)?) })
    }

    fn add(&self, so_far: &Value, next: &Value) -> Value {
        match self.strategy {
            MergeStrategy::Override => merge(so_far, next, Rule::Replace),
            MergeStrategy::Fallback => merge(next, so_far, Rule::Sparse),
        }
    }

    fn read(&self, path: &Path, source: &Arc<Source>, so_far: &Value) -> Result<Value> {
        let Some(syntax) = syntax_of(path) else { return self.read_plain(source) };
        let is_old = self.evaluator.rules.is_old();
        let values = match self.strategy {
            _ if is_old => Value::empty_map(),
            MergeStrategy::Override => self.context.merged(),
            MergeStrategy::Fallback => merge(so_far, &self.context.merged(), Rule::Replace),
        };
        let (data, folder) = (self.context.template_data("", &values), path.parent().unwrap_or(path));
        let explain =
            |error: Diagnostic| match key_named_by(&error, so_far).filter(|key| values.get(key.as_str()).is_none()) {
                _ if is_old && key_named_by(&error, &self.context.values).is_some() => {
                    error.hint("under the rules of helmfile 0.x `.Values` is empty here: use `.Environment.Values`")
                }
                Some(key) => error.hint(format!(
                    "{} sets `{}`, but a template does not see earlier entries of its own list:\n\
                 list this file in a later part, after a `---` line",
                    key.origin, key.text
                )),
                None => error,
            };
        let rendered = self.evaluator.render(syntax, &Text::of(source), &data, folder, &self.place.working_folder);
        self.checked(&self.evaluator.first_document(&rendered.map_err(explain)?)?)
    }

    fn read_plain(&self, source: &Arc<Source>) -> Result<Value> {
        let evaluator = self.evaluator;
        self.checked(&evaluator.parse_once(source, Reading::StateValues, |text| evaluator.first_document(text))?)
    }

    fn checked(&self, documents: &Documents) -> Result<Value> {
        let values = string_keys_only(&top_level_map(self.evaluator.state_values(documents))?)?;
        slips::warn_if_encrypted(self.evaluator, &values);
        Ok(values)
    }

    /// The merged YAML secrets, and the decrypted HCL files, which are evaluated with the other HCL.
    fn decrypt(&self, names: &[Spanned]) -> Result<(Value, Vec<Arc<Source>>)> {
        let world = &*self.evaluator.world;
        let mut files = Vec::new();
        for name in names {
            files.extend(self.place.find(world, name, "secrets file", self.if_missing)?.into_iter().map(|f| (name, f)));
        }
        let decrypted: Vec<_> = files
            .par_iter()
            .map(|(name, file)| self.evaluator.decrypt(&file.path).map_err(|e| e.at(&name.origin)))
            .collect();
        let (mut merged, mut hcl_files) = (Value::empty_map(), Vec::new());
        for ((_, file), source) in files.iter().zip(decrypted) {
            if is_hcl(&file.path) {
                hcl_files.push(source?);
            } else {
                merged = merge(&merged, &self.read_plain(&source?)?, Rule::Replace);
            }
        }
        Ok((merged, hcl_files))
    }

    fn warn_of_ignored_nulls(&self, defaults: &Value, values: &Value) {
        if self.context.rule == Rule::Replace {
            return;
        }
        for (key, default) in defaults.as_map().into_iter().flatten() {
            match values.get(key.as_str()) {
                Some(null) if null.is_null() && !default.is_null() && null.spelling.as_deref() != Some("") => {
                    let message =
                        format!("null does not clear `{}`, which keeps its value from {}", key.text, key.origin);
                    self.evaluator.warn(Diagnostic::new(message).at(&null.origin).hint("use false or \"\" instead"));
                }
                Some(value) => self.warn_of_ignored_nulls(default, value),
                None => {}
            }
        }
    }
}

fn is_hcl(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "hcl")
}

/// A values file's document. At this level Go takes any key as a string.
pub(super) fn top_level_map(document: Value) -> Result<Value> {
    match &document.kind {
        Kind::Null => Ok(Value::empty_map()),
        Kind::Map(map) if map.keys().any(|key| key.non_string) => {
            let entries = map.iter().map(|(key, item)| (Key { non_string: false, ..key.clone() }, item.clone()));
            Ok(entries.collect::<Value>().at(&document.origin))
        }
        Kind::Map(_) => Ok(document),
        Kind::Str(text) if text.contains(":\u{a0}") => Err(mismatch("a map of values", &document)
            .hint("a no-break space follows the colon, where YAML needs a plain one: retype it")),
        _ => Err(mismatch("a map of values", &document).hint("a values file holds `name: value` lines")),
    }
}

fn string_keys_only(values: &Value) -> Result<Value> {
    fn find(value: &Value) -> Option<&Key> {
        match &value.kind {
            Kind::List(items) => items.iter().find_map(find),
            Kind::Map(map) => map.iter().find_map(|(key, item)| if key.non_string { Some(key) } else { find(item) }),
            _ => None,
        }
    }
    match find(values) {
        None => Ok(values.clone()),
        Some(key) => Err(Diagnostic::new(format!("the key `{}` of a state value is not a string", key.text))
            .at(&key.origin)
            .hint(format!("write it as \"{}\"", key.text))),
    }
}
