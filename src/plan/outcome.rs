//! What was planned for each release, and what became of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Because, Finding, HelmStep};
use crate::diagnostic::Diagnostic;
use crate::diagnostic::mask::ReleaseSecrets;
use crate::graph::ReleaseId;
use crate::manifest::{ObjectChange, ObjectDiff};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Install,
    Upgrade,
    Uninstall,
    Rollback,
    #[default]
    None,
}

impl From<Option<HelmStep>> for Action {
    fn from(step: Option<HelmStep>) -> Self {
        match step {
            Some(HelmStep::Install) => Self::Install,
            Some(HelmStep::Upgrade) => Self::Upgrade,
            Some(HelmStep::Uninstall) => Self::Uninstall,
            Some(HelmStep::Rollback(_)) => Self::Rollback,
            None => Self::None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    #[default]
    Ok,
    Failed,
    Blocked,
    Skipped,
    RolledBack,
    Planned,
}

#[derive(Clone, Debug, Default)]
pub struct ReleaseReport {
    /// As the state file declares it, and as events name it.
    pub id: ReleaseId,
    /// With the kubeconfig's defaults filled in.
    pub target: ReleaseId,
    pub environment: String,
    pub wave: Option<String>,
    pub action: Action,
    /// The action undoes a run, or goes to a former revision.
    pub goes_back: bool,
    pub outcome: Outcome,
    pub chart: String,
    pub old_version: Option<String>,
    pub version: String,
    pub because: Vec<Because>,
    pub diffs: Vec<ObjectDiff>,
    /// Only for `checks`.
    pub objects: Vec<ObjectChange>,
    /// The diffs count, but are not to be shown.
    pub hides_diffs: bool,
    /// Nothing in them is folded or clipped.
    pub shows_full_diff: bool,
    pub repairs: Vec<Finding>,
    pub blockers: Vec<Finding>,
    /// Each piece of data that goes.
    pub deletes: Vec<Finding>,
    pub notices: Vec<String>,
    /// What must be applied before this release can be planned.
    pub known_after: Option<String>,
    /// The selected releases that it needs.
    pub needs: Vec<ReleaseId>,
    pub error: Option<Diagnostic>,
    pub revision: Option<u32>,
    pub seconds: f64,
}

impl ReleaseReport {
    /// Its diffs were masked when they were made.
    pub fn masked(mut self, secrets: &ReleaseSecrets) -> Self {
        let findings = [&mut self.repairs, &mut self.blockers, &mut self.deletes].into_iter().flatten();
        for text in findings.map(|finding| &mut finding.text).chain(&mut self.notices) {
            *text = secrets.hide(text);
        }
        // A reason spells out no value that is secret, and a common word among its keys is none.
        let because = self.because.into_iter().map(|why| why.reworded(|text| secrets.hide_distinctive(text))).collect();
        Self { error: self.error.map(|error| secrets.hide_error(error)), because, ..self }
    }

    pub fn has_work(&self) -> bool {
        self.action != Action::None
            || !self.repairs.is_empty()
            || !self.blockers.is_empty()
            || self.known_after.is_some()
    }

    /// Whether a reader of the one plan has seen all that the other will do.
    pub fn has_plan_of(&self, other: &Self) -> bool {
        (self.action, &self.diffs, &self.blockers, &self.deletes, &self.repairs)
            == (other.action, &other.diffs, &other.blockers, &other.deletes, &other.repairs)
    }

    /// Leaves only the names of what changes.
    pub fn withhold_lines(&mut self) {
        for diff in &mut self.diffs {
            diff.lines.clear();
            diff.gist.images.clear();
        }
        self.because.iter_mut().for_each(Because::withhold_values);
    }

    pub fn is_failure(&self) -> bool {
        matches!(self.outcome, Outcome::Failed | Outcome::Blocked | Outcome::RolledBack)
    }
}

/// A state file that cannot be evaluated before earlier changes are made.
#[derive(Clone, Debug)]
pub struct UnknownFile {
    pub name: String,
    pub known_after: String,
    pub cause: Diagnostic,
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub records: Vec<ReleaseReport>,
    pub unknown_files: Vec<UnknownFile>,
    /// The environments that `rollout --skip` leaves out.
    pub skipped: Vec<String>,
    /// Failures that belong to no one release.
    pub errors: Vec<Diagnostic>,
    /// All that the command has warned of. They are filled in at its end.
    pub warnings: Vec<Diagnostic>,
    /// Why there is no release to work on.
    pub no_match: Option<Diagnostic>,
    /// The run went past its plan.
    pub executed: bool,
}

impl Summary {
    pub fn has_work(&self) -> bool {
        !self.unknown_files.is_empty() || self.records.iter().any(ReleaseReport::has_work)
    }

    pub fn has_failed(&self) -> bool {
        !self.errors.is_empty() || self.records.iter().any(|record| record.outcome == Outcome::Failed)
    }

    pub fn is_blocked(&self) -> bool {
        self.records.iter().any(|record| record.outcome == Outcome::Blocked)
    }

    pub fn absorb(&mut self, other: Self) {
        self.records.extend(other.records);
        self.unknown_files.extend(other.unknown_files);
        self.skipped = other.skipped;
        self.errors.extend(other.errors);
        self.executed |= other.executed;
    }
}

impl From<Diagnostic> for Summary {
    fn from(error: Diagnostic) -> Self {
        Self { errors: vec![error], ..Self::default() }
    }
}
