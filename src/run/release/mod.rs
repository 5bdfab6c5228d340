//! One release and its cluster: plan, lock, repair, run helm, verify.
//!
//! A release that has work goes through `plan`, `lock`, `look_again`, `execute`, `verify` and `Guard::release`.
//! One that has none needs only `plan` and `stamp`.

mod job;

use std::sync::Arc;

pub use job::{ChartFiles, Intent, Job};
use serde::{Deserialize, Serialize};

use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::helm::{Helm, Printed, Verb};
use crate::manifest::ObjectDiff;
use crate::plan::Consent;
use crate::process::{Cancel, Surroundings};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Also compare live objects.
    pub drift: bool,
    /// Render every release, whatever its fingerprint.
    pub no_cache: bool,
    /// `--verify` or a rollout: verify every release, and fail it on any finding.
    pub verify: bool,
    /// Send helm's output as `Event::Output` while it runs.
    pub live_output: bool,
    /// Identifies the saved plan that is being applied. Revisions are marked with it.
    pub saved_plan: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Why the release stands still.
    Waiting(String),
    Warning(Diagnostic),
    /// A repair was made.
    Repaired(String),
    /// A line from helm, under `live_output`.
    Output(String),
    /// A helm command line.
    Debug(String),
}

pub type OnEvent = Arc<dyn Fn(&ReleaseId, Event) + Send + Sync>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Install,
    Upgrade,
    Uninstall,
    #[default]
    None,
}

/// Trouble that stops the release.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    /// What is wrong and what to do, with the `--allow` flag if there is one.
    pub message: String,
    pub consent: Option<Consent>,
}

#[derive(Clone, Debug, Default)]
pub struct ReleasePlan {
    pub action: Action,
    /// The newest revision, if the release has any.
    pub revision: Option<u32>,
    /// Changes whenever the newest record is another one, even under the same number.
    pub record_uid: Option<String>,
    /// The saved plan of `Options` made the newest revision.
    pub made_by_saved_plan: bool,
    /// The chart version that is deployed. Unknown for a release that its fingerprint skipped.
    pub old_version: Option<String>,
    pub diffs: Vec<ObjectDiff>,
    pub repairs: Vec<String>,
    pub blockers: Vec<Blocker>,
    pub notices: Vec<String>,
    /// A digest of chart, values and flags, the same on every machine.
    pub inputs: String,
}

impl ReleasePlan {
    /// Whether the release needs `lock` and `execute`. Repairs can be due without an action.
    pub fn has_work(&self) -> bool {
        self.action != Action::None || !self.repairs.is_empty() || !self.blockers.is_empty()
    }

    /// Turns into notices the blockers that releases which run earlier will clear, by dropping an object
    /// or bringing a CRD. It costs nothing for a plan without blockers.
    pub fn reconsider<'a>(&mut self, _earlier: impl IntoIterator<Item = &'a ReleasePlan>) {
        todo!()
    }
}

/// What `execute` did, also when it failed.
#[derive(Clone, Debug, Default)]
pub struct Executed {
    /// What helm was run for. `None` if it was not run.
    pub action: Action,
    /// The newest revision afterwards.
    pub revision: Option<u32>,
    pub repairs: Vec<String>,
    /// What helm printed, such as the chart's notes.
    pub output: String,
    pub error: Option<Diagnostic>,
    /// The error is a blocker that was judged at the release's turn.
    pub blocked: bool,
}

#[derive(Clone, Debug, Default)]
pub struct RolledBack {
    /// False if the release was left as it is.
    pub undone: bool,
    pub revision: Option<u32>,
    /// What could not be undone, and why.
    pub remarks: Vec<String>,
}

/// The right to change one release.
pub struct Guard {}

impl Guard {
    /// Stops with the run, and when the Lease is lost. Run the release's hooks under it.
    pub fn cancel(&self) -> &Cancel {
        todo!()
    }

    pub async fn release(self) {}
}

pub struct Engine {}

#[expect(unused_variables)]
impl Engine {
    /// `--kubeconfig` arrives as KUBECONFIG in `surroundings`.
    pub fn new(surroundings: Surroundings, options: Options, cancel: Cancel, on_event: OnEvent) -> Self {
        todo!()
    }

    /// Asks each binary for its version once. Call it early, beside other work.
    pub async fn helm(&self, binary: &str) -> Result<Helm> {
        todo!()
    }

    /// Runs `Verb::{Template, Status, Test, Lint, Unittest}`, with no request of orch's own.
    pub async fn run_helm(&self, job: &Job, verb: Verb, extra: &[String]) -> Result<Printed> {
        todo!()
    }

    /// Reaches the cluster and discovers its APIs, once. Every other method connects by itself.
    /// The error is `volatile` if the context is not in the kubeconfig, and such a context is tried anew.
    pub async fn connect(&self, context: &str) -> Result<()> {
        todo!()
    }

    /// Lists the records of many releases at once. Errors surface in `plan`.
    pub async fn preload(&self, releases: &[ReleaseId]) {
        todo!()
    }

    /// `id` with the kubeconfig's defaults filled in. It needs no request.
    pub fn resolve(&self, id: &ReleaseId) -> Result<ReleaseId> {
        todo!()
    }

    /// Tells this cluster from any other, for saved plans.
    pub async fn cluster_identity(&self, context: &str) -> Result<String> {
        todo!()
    }

    /// Writes nothing. The error is `volatile` if a chart that calls `lookup` does not render.
    pub async fn plan(&self, job: &Job, intent: Intent) -> Result<ReleasePlan> {
        todo!()
    }

    /// Discovers the cluster's APIs again, and forgets its listed records.
    pub async fn refresh(&self, context: &str) -> Result<()> {
        todo!()
    }

    /// Whether the chart calls `lookup`, or the cluster's APIs have changed since `plan`. Call `refresh` first.
    pub fn is_outdated(&self, plan: &ReleasePlan) -> bool {
        todo!()
    }

    /// Writes the fingerprint and the mark of a release that has no work, unless they stand already.
    pub async fn stamp(&self, job: &Job, plan: &ReleasePlan) {
        todo!()
    }

    /// Takes the release's Lease, and waits for whoever is changing it.
    pub async fn lock(&self, job: &Job, plan: &ReleasePlan) -> Result<Guard> {
        todo!()
    }

    /// `plan` if nothing has moved, else a new one. Go on to `execute` if it `has_work`, even with blockers.
    pub async fn look_again(&self, job: &Job, plan: ReleasePlan, guard: &Guard) -> Result<ReleasePlan> {
        todo!()
    }

    /// Judges blockers anew, repairs, runs helm, sweeps and stamps.
    pub async fn execute(&self, job: &Job, plan: &ReleasePlan, guard: &Guard) -> Executed {
        todo!()
    }

    /// Does nothing unless `Options::verify`, `wait`, `atomic` or `expect` asks for it. Without `executed`,
    /// it checks the deployed revision.
    pub async fn verify(&self, job: &Job, executed: Option<&Executed>) -> Result<()> {
        todo!()
    }

    /// Undoes `executed`. It takes the Lease itself.
    pub async fn rollback(&self, job: &Job, executed: &Executed) -> Result<RolledBack> {
        todo!()
    }

    /// The installed releases that carry `mark`, with context and namespace filled in. Without the right
    /// to list across the cluster, it warns and looks in `namespaces` only.
    pub async fn marked_releases(&self, context: &str, mark: &str, namespaces: &[String]) -> Result<Vec<ReleaseId>> {
        todo!()
    }
}
