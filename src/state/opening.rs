//! Opens one state file with what the command line, or the file that names it, hands down.

use std::path::PathBuf;
use std::sync::Arc;

use super::environment::{DEFAULT_ENVIRONMENT, Environment, as_copied_through_yaml};
use super::field::{Field, Layering, Spanned};
use super::file::{AsMeant, StateFile, explain_withheld};
use super::layers::{Evaluated, Layers};
use super::place::{Found, IfMissing, MissingFile, Place};
use super::project::FileKey;
use super::schema::{Child, Inheritance, StateSpec};
use super::state_values::ValuesList;
use super::world::Evaluator;
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Diagnostic, Origin, Result};
use crate::value::Value;
use crate::value::merge::{Rule, merge};

/// The flags and variables that evaluation depends on.
#[derive(Clone)]
pub struct Options {
    /// Where the run started.
    pub folder: PathBuf,
    /// The top state file or folder.
    pub file: Spanned,
    pub environment: String,
    pub namespace: String,
    pub kube_context: String,
    pub chart: String,
    pub values_files: Vec<String>,
    /// What `--state-values-set` and `--state-values-set-string` give.
    pub set_values: Value,
    pub selectors: Vec<Spanned>,
    /// Whether the selectors of a `helmfiles` entry can match anything that `selectors` asks for.
    pub compatible: fn(&[Spanned], &[Spanned]) -> bool,
    pub explicit_selector_inheritance: bool,
    pub sequential: bool,
}

#[derive(Clone)]
pub enum Opened {
    File {
        file: Arc<StateFile>,
        children: Arc<Vec<(Child, Found)>>,
    },
    /// The file lacks the chosen environment, and has these.
    Skipped {
        environments: Vec<String>,
    },
}

pub(super) struct Entry<'a> {
    pub key: FileKey,
    pub path: PathBuf,
    pub place: Place,
    pub child: &'a Child,
    pub parent: Option<(&'a Entry<'a>, &'a StateFile)>,
}

impl Entry<'_> {
    pub fn open(&self, evaluator: &Evaluator, options: &Options) -> Result<Opened> {
        let (noting, unread) = evaluator.noting_unread();
        let mut opened = self.evaluate(&noting, options)?;
        if let (Opened::File { file, .. }, Some(unread)) = (&mut opened, unread.get())
            && let Some(file) = Arc::get_mut(file)
        {
            file.as_meant = self.as_meant(&evaluator.reading_whole(), options, unread);
        }
        Ok(opened)
    }

    fn as_meant(&self, evaluator: &Evaluator, options: &Options, unread: &Origin) -> Option<Box<AsMeant>> {
        let Ok(Opened::File { file, .. }) = self.evaluate(evaluator, options) else { return None };
        Some(Box::new(AsMeant { unread: unread.clone(), releases: file.releases(evaluator).ok()?, file }))
    }

    fn evaluate(&self, evaluator: &Evaluator, options: &Options) -> Result<Opened> {
        let secrets = self.parent.map(|(_, parent)| Resolved::within(&parent.secrets)).unwrap_or_default();
        let evaluator = &evaluator.with_secrets(secrets.clone());
        let withheld = self.parent.map(|(_, parent)| parent.values.clone()).unwrap_or_default();
        let overrides = self.overrides(evaluator, options)?;
        let inherits_values = self.child.inherits.contains(&Inheritance::Environments);
        let any_name_will_do = overrides.is_some() || inherits_values || options.environment == DEFAULT_ENVIRONMENT;
        let overrides = overrides.unwrap_or_else(|| Environment::empty(&options.environment, evaluator.rules));
        let start = match self.parent {
            Some((_, parent)) if inherits_values => parent.environment.clone(),
            _ => Environment::empty(&options.environment, evaluator.rules),
        };
        let layers = Layers { evaluator, place: &self.place, namespace: &options.namespace };
        let evaluated = layers.evaluate(&self.path, &self.child.path, start, &overrides);
        let (spec, environment) =
            match evaluated.map_err(|e| explain_withheld(e.at(&self.child.path.origin), &withheld))? {
                Evaluated::OtherEnvironments(environments) => return Ok(Opened::Skipped { environments }),
                Evaluated::State(state) if state.0.environments.is_empty() && !any_name_will_do => {
                    return Ok(Opened::Skipped { environments: Vec::new() });
                }
                Evaluated::State(state) => *state,
            };
        if evaluator.rules.is_old() {
            warn_of_lost_overrides(evaluator, &overrides.values, &environment.values, "");
        }
        let spec = with_flags(self.with_inherited(spec), options)?;
        if !spec.llm.is_null() {
            evaluator.warn(Diagnostic::new("`llm` has no effect: orch calls no language model").at(&spec.llm.origin));
        }
        let mut missing_children = Vec::new();
        let children = Arc::new(self.children(evaluator, options, &spec, &mut missing_children)?);
        let (path, place, values, selectors) =
            (self.path.clone(), self.place.clone(), environment.merged(), self.selectors(options));
        if self.parent.is_some() {
            warn_of_unreached_flags(evaluator, &options.set_values, &values, "");
        }
        let file = StateFile {
            path,
            place,
            spec,
            environment,
            values,
            secrets,
            selectors,
            missing_children,
            withheld,
            as_meant: None,
        };
        Ok(Opened::File { file: Arc::new(file), children })
    }

    fn overrides(&self, evaluator: &Evaluator, options: &Options) -> Result<Option<Environment>> {
        let empty = Environment::empty(&options.environment, evaluator.rules);
        let (values, flags) = match self.parent {
            Some(_) if self.child.values.is_empty() => return Ok(None),
            Some((_, parent)) => {
                // helmfile shows these templates no values. Only one that fails without them gets the parent's.
                let load = |context| ValuesList::new(evaluator, &parent.place, context).load(&self.child.values);
                (load(&empty).or_else(|_| load(&parent.environment))?, Value::empty_map())
            }
            None if options.values_files.is_empty() && options.set_values == empty.flags => return Ok(None),
            None => {
                let origin = Origin::named("--state-values-file");
                let files: Vec<_> = options.values_files.iter().map(|name| Value::from(&**name).at(&origin)).collect();
                let place =
                    Place { folder: self.place.working_folder.clone(), web_address: None, ..self.place.clone() };
                (ValuesList::new(evaluator, &place, &empty).load(&files)?, options.set_values.clone())
            }
        };
        if evaluator.rules.is_old() {
            // helmfile 0.x takes the flags as one more entry of the list, and loses a null at their top level.
            let entries = flags.as_map().into_iter().flatten().filter(|(_, value)| !value.is_null());
            let flags = entries.map(|(key, value)| (key.clone(), value.clone())).collect();
            let values = merge(&values, &flags, Rule::Replace);
            return Ok(Some(Environment { values: as_copied_through_yaml(&values), ..empty }));
        }
        Ok(Some(Environment { values: as_copied_through_yaml(&values), flags, ..empty }))
    }

    fn selectors(&self, options: &Options) -> Vec<Spanned> {
        let Some((_, parent)) = self.parent else { return options.selectors.clone() };
        if self.child.selectors_inherited || self.child.selectors.is_none() && !options.explicit_selector_inheritance {
            return parent.selectors.clone();
        }
        self.child.selectors.clone().unwrap_or_default()
    }

    fn children(
        &self,
        evaluator: &Evaluator,
        options: &Options,
        spec: &StateSpec,
        missing: &mut Vec<Spanned>,
    ) -> Result<Vec<(Child, Found)>> {
        // Here helmfile takes every word but `Error` for consent.
        let handler =
            spec.missing_file_handler.map(|word| if word == MissingFile::Unknown { MissingFile::Warn } else { word });
        let if_missing =
            IfMissing::new(handler.or(Some(evaluator.rules.missing_child())), spec.missing_file_config.as_ref());
        let mut children = Vec::new();
        for child in spec.helmfiles.iter().map(|entry| &entry.0) {
            if (options.compatible)(&options.selectors, child.selectors.as_deref().unwrap_or_default()) {
                let found = self.place.find(&*evaluator.world, &child.path, "state file", if_missing)?;
                missing.extend(found.is_empty().then(|| child.path.clone()));
                children.extend(found.into_iter().map(|found| (child.clone(), found)));
            }
        }
        Ok(children)
    }

    /// Puts what `inherits` names beneath the file's own keys.
    fn with_inherited(&self, mut own: StateSpec) -> StateSpec {
        let Some((_, StateFile { spec: parent, .. })) = self.parent.filter(|_| !self.child.inherits.is_empty()) else {
            return own;
        };
        let mut spec = StateSpec::default();
        for inheritance in &self.child.inherits {
            match inheritance {
                Inheritance::Repositories => {
                    let is_new = |name: &Spanned| !own.repositories.iter().any(|repository| repository.name == *name);
                    let inherited: Vec<_> = parent.repositories.iter().filter(|r| is_new(&r.name)).cloned().collect();
                    own.repositories.splice(..0, inherited);
                }
                Inheritance::HelmDefaults => spec.helm_defaults = parent.helm_defaults.clone(),
                Inheritance::CommonLabels => spec.common_labels = parent.common_labels.clone(),
                Inheritance::ApiVersions => {
                    let is_new = |version: &&String| !own.api_versions.contains(version);
                    let inherited: Vec<_> = parent.api_versions.iter().filter(is_new).cloned().collect();
                    own.api_versions.splice(..0, inherited);
                }
                Inheritance::KubeVersion => spec.kube_version.clone_from(&parent.kube_version),
                Inheritance::Templates => spec.templates = parent.templates.clone(),
                Inheritance::Environments => spec.environments = parent.environments.clone(),
            }
        }
        spec.overlay(own, &mut Layering::default());
        spec
    }
}

/// The flags stop at the top file, which surprises when a nested one has a value of the same name.
fn warn_of_unreached_flags(evaluator: &Evaluator, flags: &Value, values: &Value, prefix: &str) {
    for (key, flag) in flags.as_map().into_iter().flatten() {
        let Some(own) = values.get(key.as_str()) else { continue };
        let name = format!("{prefix}{}", key.text);
        if flag.as_map().is_some() {
            warn_of_unreached_flags(evaluator, flag, own, &format!("{name}."));
        } else if flag.text().is_some() && flag.text() != own.text() {
            let message =
                format!("{} does not reach `{name}` in a file under `helmfiles`, as in helmfile", flag.origin);
            let hint = "pass it down in the `values` of that file's entry";
            evaluator.warn(Diagnostic::new(message).at(&own.origin).hint(hint));
        }
    }
}

/// helmfile 0.x puts the overrides on top before each part, and so not after the last one.
fn warn_of_lost_overrides(evaluator: &Evaluator, overrides: &Value, values: &Value, prefix: &str) {
    for (key, given) in overrides.as_map().into_iter().flatten() {
        let Some(own) = values.get(key.as_str()).filter(|own| *own != given) else { continue };
        let name = format!("{prefix}{}", key.text);
        if given.as_map().is_some() {
            warn_of_lost_overrides(evaluator, given, own, &format!("{name}."));
        } else {
            let message = format!(
                "`{name}` from {} reaches this file but not its conditions and values files, as in helmfile 0.x",
                given.origin
            );
            let hint = "they get this value: end the part that holds `environments` with a `---` line";
            evaluator.warn(Diagnostic::new(message).at(&own.origin).hint(hint));
        }
    }
}

fn with_flags(mut spec: StateSpec, options: &Options) -> Result<StateSpec> {
    for (flag, given, key, written) in [
        ("--namespace", &options.namespace, "namespace", &mut spec.namespace),
        ("--kube-context", &options.kube_context, "kubeContext", &mut spec.kube_context),
        ("--chart", &options.chart, "chart", &mut spec.chart),
    ] {
        if given.is_empty() {
            continue;
        }
        if !written.is_empty() {
            return Err(Diagnostic::new(format!("{flag} cannot be combined with a top-level `{key}`"))
                .at(&written.origin)
                .hint("remove the flag or the key"));
        }
        *written = Spanned::new(given, &Origin::named(flag));
    }
    if !options.kube_context.is_empty() {
        spec.helm_defaults.settings.kube_context.clone_from(&options.kube_context);
    }
    Ok(spec)
}
