//! What a project declares for a release, in a form that can be compared with another evaluation of it.

mod set_at;

pub use set_at::{Clues, follow};

use crate::diagnostic::mask::{self, Resolved};
use crate::diagnostic::{Origin, Result};
use crate::graph::Node;
use crate::state::field::Field;
use crate::state::{BUILT_IN_LABELS, ChartFile, Evaluator, StateFile, ValueFlags, ValuesReader};
use crate::value::Value;
use crate::value::difference::{Difference, differences};

/// The keys of a release that only lead to what is compared: its values, its patches, and whether it is enabled.
const MEANS: [&str; 12] = [
    "values",
    "valuesPathPrefix",
    "secrets",
    "set",
    "setString",
    "env",
    "jsonPatches",
    "strategicMergePatches",
    "transformers",
    "missingFileHandler",
    "missingFileHandlerConfig",
    "condition",
];

#[derive(Clone)]
pub struct Declared {
    /// Its chart, version and other keys, over those of `helmDefaults`.
    pub settings: Value,
    /// What its chart is given. Nothing, if the release is not to be installed.
    pub values: Value,
    secret_paths: Vec<Vec<String>>,
    secrets: Resolved,
}

/// A setting or a value that two evaluations of a release disagree on.
pub struct Disagreement {
    pub subject: Subject,
    pub difference: Difference,
    /// Either side holds a secret, so neither may be shown.
    pub is_secret: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Setting,
    Value,
}

impl Declared {
    pub fn new(node: &Node) -> Self {
        let release = &node.release;
        let layers = [node.file.spec.helm_defaults.encode(), release.spec.encode()];
        let written = layers.iter().filter_map(Value::as_map).flatten();
        let settings = written.filter(|(key, _)| !MEANS.contains(&key.as_str()));
        let settings = settings.map(|(key, value)| (key.clone(), value.clone())).collect();

        let secrets = Resolved::within(&node.file.secrets);
        let mut declared = Self { settings, values: Value::empty_map(), secret_paths: Vec::new(), secrets };
        declared.set("chart", node.file.chart_of(release).encode());
        declared.set("enabled", release.enabled.into());
        declared.set("installed", release.is_installed().into());

        // The built-in labels only repeat other settings.
        let is_own = |key: &str| !BUILT_IN_LABELS.contains(&key);
        let labels = release.spec.labels.iter().filter(|(key, _)| is_own(key));
        declared.set("labels", labels.map(|(key, label)| (key.as_str(), label.encode())).collect());
        declared
    }

    pub fn set(&mut self, key: &str, setting: Value) {
        if let Some(settings) = self.settings.as_map_mut() {
            settings.insert(key.into(), setting);
        }
    }

    /// Adds the values, and the content of the patches.
    pub fn evaluate(&mut self, evaluator: &Evaluator, node: &Node, chart_file: ChartFile) -> Result<()> {
        let mut reader = ValuesReader::new(evaluator, &node.file, &node.release, chart_file);
        let values = reader.values(&ValueFlags::default())?;
        self.values = values.with_assignments();
        self.secret_paths.clone_from(&values.secret_paths);
        self.secrets.include(&values.secrets);

        let spec = &node.release.spec;
        reader.show_release_values(&values);
        for (key, entries) in [
            ("jsonPatches", &spec.json_patches),
            ("strategicMergePatches", &spec.strategic_merge_patches),
            ("transformers", &spec.transformers),
        ] {
            let patches = reader.patches(entries)?;
            self.set(key, patches.iter().flat_map(|patch| patch.documents.to_vec()).collect::<Vec<_>>().into());
        }
        Ok(())
    }

    /// These values count as secrets too.
    pub fn hide(&mut self, paths: Vec<mask::Path>, secrets: &Resolved) {
        self.secret_paths.extend(paths);
        self.secrets.include(secrets);
    }

    pub fn has_values_of(&self, other: &Self) -> bool {
        differences(&self.values, &other.values).is_empty()
    }

    pub fn disagreements(&self, other: &Self) -> Vec<Disagreement> {
        let settings = differences(&self.settings, &other.settings).into_iter().map(|one| (Subject::Setting, one));
        let values = differences(&self.values, &other.values).into_iter().map(|one| (Subject::Value, one));

        let judge = |(subject, difference): (Subject, Difference)| {
            let touches =
                |secret: &Vec<String>| secret.starts_with(&difference.path) || difference.path.starts_with(secret);
            let is_at_secret =
                subject == Subject::Value && self.secret_paths.iter().chain(&other.secret_paths).any(touches);
            let is_secret = is_at_secret
                || subject == Subject::Setting && [self, other].iter().any(|side| side.patches_a_secret(&difference))
                || difference
                    .sides
                    .iter()
                    .flatten()
                    .any(|side| [self, other].iter().any(|one| holds_secret(side, &one.secrets)));
            Disagreement { subject, difference, is_secret }
        };
        settings.chain(values).map(judge).collect()
    }

    /// A Secret's content is secret wherever it came from.
    fn patches_a_secret(&self, difference: &Difference) -> bool {
        let is_secret = |patch: &Value| {
            let kind = patch.get("target").unwrap_or(patch).get("kind");
            kind.and_then(Value::as_str) == Some("Secret")
        };
        let patches = difference.path.first().and_then(|key| self.settings.get(key)?.as_list());
        patches.is_some_and(|patches| patches.iter().any(is_secret))
    }
}

fn holds_secret(value: &Value, secrets: &Resolved) -> bool {
    let mut found = holds_secret_key(value, secrets);
    value.for_each_scalar(&mut |scalar| {
        found |= scalar.origin.source().is_some_and(|source| source.confidential);
        found |= !scalar.secrets(secrets).is_empty();
    });
    found
}

fn holds_secret_key(value: &Value, secrets: &Resolved) -> bool {
    let mut entries = value.as_map().into_iter().flatten();
    entries.any(|(key, item)| secrets.are_in(key.as_str()) || holds_secret_key(item, secrets))
        || value.as_list().is_some_and(|items| items.iter().any(|item| holds_secret_key(item, secrets)))
}

impl Disagreement {
    /// One side as JSON, on one line.
    pub fn shown(&self, side: usize) -> String {
        match &self.difference.sides[side] {
            None => "not set".to_owned(),
            Some(_) if self.is_secret => mask::MASK.to_owned(),
            Some(value) => serde_json::Value::from(value).to_string(),
        }
    }
}

/// Where a value is set. For one that a template copies from the state values, that is the state value's line.
pub fn set_at<'a>(value: &'a Value, file: &'a StateFile) -> &'a Origin {
    follow(value, &file.values, Clues::default())
}
