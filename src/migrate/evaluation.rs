//! One environment of the project under one set of rules, and how it differs from another evaluation.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;
use rayon::prelude::*;

use super::templates;
use crate::declared::{Declared, Subject};
use crate::diagnostic::{Diagnostic, mask};
use crate::engine::secret_values::is_from_outside;
use crate::graph::{Graph, Node, ReleaseId};
use crate::state::field::Field;
use crate::state::{Evaluator, Opened, Options, Project};

#[derive(Default)]
pub(super) struct Evaluation {
    /// The names that its files declare.
    pub environments: BTreeSet<String>,
    /// Why a state file does not load.
    pub failure: Option<Diagnostic>,
    /// By identity, and by how often that was declared before.
    releases: IndexMap<(ReleaseId, usize), Release>,
}

struct Release {
    declared: Declared,
    /// Why its values are not known.
    error: Option<Diagnostic>,
}

pub(super) struct Finding {
    /// The release, and the key within it.
    pub place: String,
    pub how: String,
}

impl Evaluation {
    pub fn of(evaluator: &Evaluator, options: &Options, environment: &str) -> Self {
        let options = Options { environment: environment.to_owned(), ..options.clone() };
        let project = match Project::load(evaluator, &options) {
            Ok(project) => project,
            Err(error) => return Self { failure: Some(error), ..Self::default() },
        };

        let mut evaluation = Self::default();
        for slot in &project.slots {
            evaluation.failure = evaluation.failure.or(slot.error().cloned());
            match &slot.opened {
                Ok(Opened::Skipped { environments }) => evaluation.environments.extend(environments.iter().cloned()),
                Ok(Opened::File { file, .. }) => evaluation.environments.extend(file.spec.environments.keys().cloned()),
                Err(_) => {}
            }
        }
        if environment == crate::state::NO_ENVIRONMENT {
            return evaluation;
        }

        let graph = Graph::select(&project);
        let nodes: Vec<&Node> = graph.nodes().filter(|node| node.is_listed()).collect();
        let releases: Vec<Release> = nodes.par_iter().map(|node| Release::of(evaluator, node)).collect();
        let mut counts: HashMap<&ReleaseId, usize> = HashMap::new();
        for (node, release) in nodes.iter().zip(releases) {
            let count = counts.entry(&node.id).or_default();
            evaluation.releases.insert((node.id.clone(), *count), release);
            *count += 1;
        }
        evaluation
    }

    pub fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        let of_values = self.releases.values().filter_map(|release| release.error.as_ref());
        self.failure.iter().chain(of_values.filter(|_| self.failure.is_none()))
    }

    /// Whether someone could deploy it.
    pub fn is_usable(&self) -> bool {
        !self.releases.is_empty() && self.errors().next().is_none()
    }

    /// The first error that `original` does not have.
    pub fn error_beyond(&self, original: &Self) -> Option<Diagnostic> {
        let had_values = |key| original.releases.get(key).is_none_or(|release: &Release| release.error.is_none());
        let of_values =
            self.releases.iter().filter(|(key, _)| had_values(*key)).find_map(|(_, one)| one.error.as_ref());
        self.failure.as_ref().or(of_values).cloned()
    }

    /// `self` is the original. Each side has a name.
    pub fn differences(&self, new: &Self, [ours, theirs]: [&str; 2]) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (key, old) in &self.releases {
            let id = &key.0;
            let Some(new) = new.releases.get(key) else {
                findings.push(Finding { place: id.to_string(), how: format!("only {ours} declares this release") });
                continue;
            };
            for mut disagreement in old.declared.disagreements(&new.declared) {
                // No chart is rendered here, so nothing tells which of these goes into a Secret.
                disagreement.is_secret |= disagreement.subject == Subject::Value
                    && disagreement.difference.sides.iter().flatten().any(is_from_outside);
                let what = match disagreement.subject {
                    _ if old.error.is_some() && new.error.is_none() => continue,
                    Subject::Value => "value",
                    Subject::Setting => "setting",
                };
                let origin = disagreement.difference.sides.iter().rev().flatten().map(|side| &side.origin).next();
                let place = origin.filter(|origin| origin.is_known()).map(|origin| format!(" ({origin})"));
                let [before, after] = [0, 1].map(|side| disagreement.shown(side));
                findings.push(Finding {
                    place: format!("{id}: {what} {}", disagreement.difference.key),
                    how: format!("{before} under {ours}, {after} under {theirs}{}", place.unwrap_or_default()),
                });
            }
        }
        for (id, _) in new.releases.keys().filter(|key| !self.releases.contains_key(*key)) {
            findings.push(Finding { place: id.to_string(), how: format!("only {theirs} declares this release") });
        }
        findings
    }
}

impl Release {
    fn of(evaluator: &Evaluator, node: &Node) -> Self {
        let mut declared = Declared::new(node);
        let state = &node.file.spec;
        declared.set("hooks of its file", state.hooks.encode());
        templates::add_hooks(&mut declared, evaluator, node);

        let name = node.file.chart_of(&node.release).split('/').next();
        for repository in state.repositories.iter().filter(|repository| Some(&*repository.name) == name) {
            mask::register(&repository.password);
            declared.set("repository", repository.encode());
        }

        let is_deployed = node.selected && node.release.is_installed();
        let no_chart = |_: &str| Err(Diagnostic::new("helmfile has no `chart://` entries"));
        let evaluate = || {
            declared.evaluate(evaluator, node, &no_chart)?;
            templates::add_manifests(&mut declared, evaluator, node, &no_chart)
        };
        let error = is_deployed.then(evaluate).and_then(Result::err);
        Self { declared, error: error.map(|error| error.context(&node.id)) }
    }
}
