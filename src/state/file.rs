//! An evaluated state file, and its releases once every template and override is applied.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use super::environment::Environment;
use super::field::Spanned;
use super::inherit::Templates;
use super::place::Place;
use super::release_template::{self, Renderer};
use super::rules::Rules;
use super::schema::{ReleaseSpec, StateSpec};
use super::section::Section;
use super::world::Evaluator;
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Diagnostic, Origin, Result};
use crate::template::Data;
use crate::value::{Key, Kind, Value};
use crate::yaml;

pub const BUILT_IN_LABELS: [&str; 3] = ["name", "namespace", "chart"];

#[derive(Debug)]
pub struct StateFile {
    pub path: PathBuf,
    pub place: Place,
    /// With `--namespace`, `--kube-context` and `--chart` in place of its top-level keys.
    pub spec: StateSpec,
    pub environment: Environment,
    /// The final state values.
    pub values: Value,
    /// What references and encrypted files have given to it, or to a file above it.
    pub secrets: Resolved,
    pub selectors: Vec<Spanned>,
    /// The entries of `helmfiles` that name no file, which `missingFileHandler` let pass.
    pub missing_children: Vec<Spanned>,
    /// The state values of the file that names this one, which do not reach it.
    pub(super) withheld: Value,
    /// Present if a file of its state values is read only in part.
    pub(super) as_meant: Option<Box<AsMeant>>,
}

/// A state file as it would be if the text from `unread` on were read.
#[derive(Debug)]
pub(super) struct AsMeant {
    pub unread: Origin,
    pub file: Arc<StateFile>,
    pub releases: Vec<Release>,
}

#[derive(Clone, Debug)]
pub struct Release {
    /// Its labels include the built-in ones.
    pub spec: ReleaseSpec,
    /// Where it is deployed. Unlike `spec`, this falls back on the environment's context.
    pub kube_context: String,
    /// Whether its `condition` holds.
    pub enabled: bool,
    /// Own labels that lost to the built-in `name`, `namespace` or `chart`.
    pub shadowed_labels: Vec<(&'static str, Spanned)>,
    /// The state values, if the release's own templates have changed them.
    pub(super) changed_values: Option<Value>,
}

impl Release {
    pub fn is_installed(&self) -> bool {
        self.spec.installed.unwrap_or(true)
    }

    /// Whether its own keys make another chart of the one that it names.
    pub fn generates_chart(&self) -> bool {
        let spec = &self.spec;
        let patches = [&spec.json_patches, &spec.strategic_merge_patches, &spec.transformers];
        patches.iter().any(|list| !list.is_empty()) || !spec.dependencies.is_empty() || !spec.force_namespace.is_empty()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.spec.labels.get(key).map(|value| value.text.as_str())
    }

    /// The release as its values files see it. helmfile 0.x shows them no built-in label.
    pub(super) fn as_seen_by_files(&self, rules: Rules) -> Cow<'_, ReleaseSpec> {
        if !rules.is_old() {
            return Cow::Borrowed(&self.spec);
        }
        let mut spec = self.spec.clone();
        spec.labels.retain(|key, _| !BUILT_IN_LABELS.contains(&key.as_str()));
        spec.labels.extend(self.shadowed_labels.iter().map(|(key, own)| ((*key).to_owned(), own.clone())));
        Cow::Owned(spec)
    }

    /// The whole release under its Go field names, as hooks and output path templates see it.
    pub fn data(&self) -> Data {
        static FIELDS: LazyLock<Vec<String>> =
            LazyLock::new(|| ReleaseSpec::properties().into_iter().map(|(key, _)| go_field_name(key)).collect());
        let field = |(name, (key, value, _)): (&'static String, (&str, Value, bool))| match key {
            "labels" => (name.as_str(), labels_data(&self.spec)),
            _ => (name.as_str(), Data::from_value(&value)),
        };
        Data::object("*state.ReleaseSpec", FIELDS.iter().zip(self.spec.entries()).map(field).collect())
    }
}

fn go_field_name(key: &str) -> String {
    match key {
        "set" => "SetValues".to_owned(),
        "setString" => "SetStringValues".to_owned(),
        "env" => "EnvValues".to_owned(),
        "jsonPatches" => "JSONPatches".to_owned(),
        _ => key[..1].to_uppercase() + &key[1..],
    }
}

fn labels_data(release: &ReleaseSpec) -> Data {
    Data::string_map(release.labels.iter().map(|(key, value)| (key.as_str(), value.text.as_str())))
}

impl StateFile {
    /// The context of release templates and release values files.
    pub fn release_context(&self, release: &ReleaseSpec, values: &Value) -> Data {
        let summary = vec![
            ("Name", Data::string(&release.name)),
            ("Namespace", Data::string(&release.namespace)),
            ("Labels", labels_data(release)),
            ("Chart", Data::string(&release.chart)),
            ("ChartVersion", Data::string(&release.version)),
            ("KubeContext", Data::string(&release.settings.kube_context)),
        ];
        let values = Data::from_value(values);
        let fields = vec![
            ("Environment", self.environment.data()),
            ("Release", Data::object("state.releaseTemplateDataRelease", summary)),
            ("Values", values.clone()),
            ("StateValues", values.pointer()),
            ("KubeContext", Data::string(&self.spec.kube_context)),
            ("Namespace", Data::string(&self.spec.namespace)),
            ("Chart", Data::string(&self.spec.chart)),
        ];
        Data::object("state.releaseTemplateData", fields)
    }

    /// The chart that is deployed: `--chart` and the top-level key win.
    pub fn chart_of<'a>(&'a self, release: &'a Release) -> &'a Spanned {
        if self.spec.chart.is_empty() { &release.spec.chart } else { &self.spec.chart }
    }

    /// The context of releases that name none.
    pub fn environment_context(&self) -> &str {
        self.spec.environments.get(&self.environment.name).map_or("", |environment| &environment.kube_context)
    }

    /// `helmDefaults.postRendererArgs`, which are templates too.
    pub fn default_post_renderer_args(&self, evaluator: &Evaluator, release: &Release) -> Result<Vec<String>> {
        let renderer = Renderer::new(evaluator, self, &release.spec);
        let render = |mut arg: Spanned| renderer.text(&mut arg).map(|()| arg.text);
        self.spec.helm_defaults.settings.post_renderer_args.iter().cloned().map(render).collect()
    }

    pub(super) fn releases(&self, evaluator: &Evaluator) -> Result<Vec<Release>> {
        let mut templates = Templates::of(evaluator, &self.spec);
        let resolve = |written: &ReleaseSpec| {
            let release = self.with_defaults(evaluator, templates.apply(written)?);
            let (spec, changed_values) = release_template::render(evaluator, self, &release)?;
            Ok(Release { changed_values, ..self.finish(evaluator, spec)? })
        };
        self.spec
            .releases
            .iter()
            .map(resolve)
            .collect::<Result<_>>()
            .map_err(|error| explain_withheld(error, &self.withheld))
    }

    fn with_defaults(&self, evaluator: &Evaluator, mut release: ReleaseSpec) -> ReleaseSpec {
        if release.settings.kube_context.is_empty() {
            release.settings.kube_context.clone_from(&self.spec.helm_defaults.settings.kube_context);
        }
        if release.api_versions.is_empty() {
            release.api_versions.clone_from(&self.spec.api_versions);
        }
        if release.kube_version.is_empty() {
            release.kube_version.clone_from(&self.spec.kube_version);
        }
        for (key, common) in &self.spec.common_labels {
            if let Some(own) = release.labels.insert(key.clone(), common.clone()).filter(|own| own != common) {
                let message = format!("`commonLabels` replaces the label `{key}` of this release, as in helmfile");
                evaluator.warn(
                    Diagnostic::new(message).at(&own.origin).hint(format!("remove it here or at {}", common.origin)),
                );
            }
        }
        release
    }

    fn finish(&self, evaluator: &Evaluator, mut spec: ReleaseSpec) -> Result<Release> {
        if spec.chart.is_empty() {
            let error = Diagnostic::new(format!("release `{}` has no chart", spec.name));
            return Err(error.at(&spec.name.origin).hint("add `chart:`, or inherit a template that has one"));
        }
        if !self.spec.kube_context.is_empty() {
            spec.settings.kube_context.clone_from(&self.spec.kube_context.text);
        }
        if !self.spec.namespace.is_empty() {
            spec.namespace = self.spec.namespace.clone();
        }
        let chart = Spanned::new(spec.chart.rsplit('/').next().unwrap_or_default(), &spec.chart.origin);
        let mut shadowed_labels = Vec::new();
        for (key, value) in BUILT_IN_LABELS.into_iter().zip([spec.name.clone(), spec.namespace.clone(), chart]) {
            let own = spec.labels.insert(key.to_owned(), value.clone());
            shadowed_labels.extend(own.filter(|own| *own != value).map(|own| (key, own)));
        }
        let own_context = Some(spec.settings.kube_context.as_str()).filter(|context| !context.is_empty());
        let kube_context = own_context.unwrap_or(self.environment_context()).to_owned();
        Ok(Release {
            enabled: self.holds(evaluator, &spec.condition)?,
            spec,
            kube_context,
            shadowed_labels,
            changed_values: None,
        })
    }

    fn holds(&self, evaluator: &Evaluator, condition: &Spanned) -> Result<bool> {
        let refuse =
            |cause: String| Diagnostic::new(format!("the condition `{condition}` {cause}")).at(&condition.origin);
        let mut keys: Vec<&str> = match condition.to_ascii_lowercase().as_str() {
            "" | "true" => return Ok(true),
            "false" => return Ok(false),
            _ => condition.split('.').collect(),
        };
        if keys.pop() != Some("enabled") {
            return Err(refuse("must end in `.enabled`".to_owned()).hint("write it as `name.enabled`, true or false"));
        }
        let mut values = &self.values;
        for key in keys {
            let known = values.as_map().into_iter().flat_map(|map| map.keys().map(|key| key.as_str()));
            values = values.get(key).ok_or_else(|| {
                let error = refuse(format!("names `{key}`, which is not among the state values"));
                error.hint("give it a default under the top-level `values`").suggest(key, known)
            })?;
            if values.as_map().is_none() {
                return Err(refuse(format!("needs a map, but `{key}` is {} at {}", values.describe(), values.origin)));
            }
        }
        let Some(enabled) = values.get("enabled") else { return Ok(false) };
        let reads_as_true =
            |text: &str| matches!(&*text.to_ascii_lowercase(), "true" | "1") || yaml::old_boolean(text) == Some(true);
        if enabled.kind != Kind::Bool(true) && enabled.text().is_some_and(|text| reads_as_true(&text)) {
            let message =
                format!("`{condition}` is {}, so its release is disabled, as in helmfile", enabled.describe());
            evaluator
                .warn(Diagnostic::new(message).at(&enabled.origin).hint("only `true`, without quotes, enables it"));
        }
        Ok(enabled.kind == Kind::Bool(true))
    }
}

/// Says so if the value that an error names is one that only the parent file has.
pub(super) fn explain_withheld(error: Diagnostic, withheld: &Value) -> Diagnostic {
    match key_named_by(&error, withheld) {
        Some(key) => error.hint(format!(
            "the parent file has `{}`, but state values and --state-values-set do not reach files under `helmfiles`:\n\
             pass it down in the `values` of this file's entry",
            key.text
        )),
        None => error,
    }
}

/// The top-level key of `values` that an error quotes.
pub(super) fn key_named_by<'a>(error: &Diagnostic, values: &'a Value) -> Option<&'a Key> {
    let quoted: Vec<&str> = error.message().split(['`', '"']).skip(1).step_by(2).collect();
    values.as_map()?.keys().find(|key| quoted.contains(&key.as_str()))
}
