//! Takes a release through its plan at its turn: it observes anew, hands each operation to the [`Executor`], and says
//! what follows a success or a failure.

mod back;
mod executor;
mod journal;
mod missed_kinds;
mod settle;
mod steps;

use std::sync::Arc;
use std::time::Duration;

pub use back::{RolledBack, go_back};
pub use executor::{AwaitedKind, Earns, Executor, HelmEnd, Performed, Seen};
pub use settle::{ESTABLISHED_WITHIN, kinds_of};

use self::steps::{Progress, Steps};
use super::journal::Entry;
use super::observe::observe;
use super::{
    Action, Declaration, Finding, HelmStep, History, Intent, Problem, ReleasePlan, Situation, Stage, Trouble, Wish,
    waits,
};
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::{LiveObject, ObjectRef};

/// How long a kind may take to appear that something other than a release brings, such as an operator.
const KIND_APPEARS_WITHIN: Duration = Duration::from_secs(10);

/// What was done to a release, also when it failed.
#[derive(Clone, Debug, Default)]
pub struct Executed {
    pub repairs: Vec<Finding>,
    /// Each piece of data that helm was run to delete.
    pub deletes: Vec<Finding>,
    /// What a rollback has left as it is.
    pub remarks: Vec<String>,
    /// What helm printed, such as the chart's notes.
    pub output: String,
    pub error: Option<Diagnostic>,
    /// What stopped it, if that is the error.
    blockers: Vec<Trouble>,
    /// What the journal has of the change, or would have if it could be stored.
    pub entry: Option<Arc<Entry>>,
    /// `atomic` has taken it back.
    pub is_undone: bool,
    /// Absent if helm was not run.
    step: Option<HelmStep>,
    before: History,
    revision: Option<u32>,
    /// What was repaired, and what was let through.
    troubles: Vec<Trouble>,
    /// A repair has written to an object or a record.
    has_repaired: bool,
    /// An earlier job of the run has begun its entry.
    continues_a_run: bool,
    /// Nothing was written, as `--dry-run` is among helm's arguments.
    is_rehearsal: bool,
    /// The objects that were deleted for recreation, as they were.
    deleted: Vec<(ObjectRef, LiveObject)>,
}

impl Executed {
    /// What helm was run for.
    pub fn action(&self) -> Action {
        self.step.into()
    }

    /// The newest revision afterwards.
    pub fn revision(&self) -> Option<u32> {
        self.revision
    }

    pub fn has_run_helm(&self) -> bool {
        self.step.is_some() && !self.is_rehearsal
    }

    pub fn has_repaired(&self) -> bool {
        self.has_repaired
    }

    pub fn is_blocked(&self) -> bool {
        !self.blockers.is_empty()
    }
}

/// `shown` is the plan that the run has shown for the release.
pub async fn carry_out(executor: &dyn Executor, shown: &ReleasePlan) -> Executed {
    let mut steps = Steps::new(executor);
    steps.done.revision = shown.revision();

    let mut last = None;
    let outcome = match (Box::pin(make_change(&mut steps, shown, &mut last)).await, &last) {
        (Ok((plan, progress)), _) => Box::pin(finish(&mut steps, &plan, progress)).await,
        (Err(error), Some(plan)) => {
            let error = Box::pin(back::recover(&mut steps, plan, error)).await;
            Err(executor.hide_secrets(&plan.situation, error).await)
        }
        (Err(error), None) => Err(error),
    };
    Executed { error: outcome.err().map(|error| executor.loss().unwrap_or(error)), ..steps.done }
}

async fn finish(steps: &mut Steps<'_>, plan: &ReleasePlan, progress: Progress) -> Result<()> {
    let has_run_helm = matches!(progress, Progress::RanHelm(_));
    back::pass_on_origins(steps, plan).await;
    settle::finish(steps, plan, progress).await?;
    if has_run_helm { back::complete(steps, plan).await.map(drop) } else { Ok(()) }
}

/// Takes the steps up to and with helm. After an error, `last` is the plan that was being followed.
async fn make_change(
    steps: &mut Steps<'_>,
    shown: &ReleasePlan,
    last: &mut Option<Arc<ReleasePlan>>,
) -> Result<(Arc<ReleasePlan>, Progress)> {
    let executor = steps.executor;
    let await_turn = || executor.await_turn(shown.situation.goal(), shown.expected_revision());
    // Hooks may have made the namespace, run helm or brought kinds.
    if executor.declaration().hooks_come_first {
        await_turn().await?;
        executor.rediscover().await?;
    }

    loop {
        let plan = last.insert(Arc::new(Box::pin(observe_at_turn(executor, shown)).await?)).clone();
        plan.keep_to_review()?;
        let plan = last.insert(Box::pin(sparing_unplanned_data(executor, plan)).await?).clone();
        match steps.take(&plan).await {
            Ok(Progress::Overtaken) => {}
            Ok(Progress::Stale) => await_turn().await?,
            Ok(progress) => {
                return settle::await_ready(steps, &plan, waits::after_helm(&plan)).await.map(|()| (plan, progress));
            }
            Err(error)
                if missed_kinds::explain(executor, &plan, &steps.done, &error).await && steps.may_look_again() =>
            {
                await_turn().await?;
            }
            Err(error) => return Err(error),
        }
    }
}

async fn observe_at_turn(executor: &dyn Executor, shown: &ReleasePlan) -> Result<ReleasePlan> {
    let Seen { history, lease, has_namespace } = executor.seen();
    // If someone else has made a revision since the plan, the comparison is made anew.
    let is_as_planned = history.latest().map(|latest| &latest.uid) == shown.record_uid();
    let stage = match is_as_planned {
        true => Stage::Turn { rechecks_new_objects: !shown.vouches_for_new_objects() },
        false => Stage::Overtaken,
    };
    let must_upgrade = is_as_planned && shown.situation.intent == Intent::Apply && shown.action != Action::None;
    let intent = if must_upgrade { Intent::Sync } else { shown.situation.intent };

    let reader = executor.reader();
    let situation = Situation {
        stage,
        lease,
        has_namespace,
        ..Situation::new(executor.declaration(), intent, reader.apis(), history)
    };
    let plan = observe(reader, situation.clone()).await?;

    // A kind is taken for missing only by a discovery that is newer than the releases before this one.
    let unknown = Vec::from_iter(plan.troubles.iter().filter_map(unknown_kind));
    if unknown.is_empty() && !plan.troubles.iter().any(|trouble| matches!(trouble.problem, Problem::RemovedApi(_))) {
        return Ok(plan);
    }
    executor.rediscover().await?;
    let plan = observe(reader, situation.clone()).await?;

    let unknown = Vec::from_iter(plan.troubles.iter().filter_map(unknown_kind));
    if unknown.is_empty() || executor.await_kinds(&unknown, KIND_APPEARS_WITHIN).await?.is_some() {
        return Ok(plan);
    }
    observe(reader, situation).await
}

/// A release may come to drop data only at its turn, when it is too late to ask the others whether they need that.
async fn sparing_unplanned_data(executor: &dyn Executor, plan: Arc<ReleasePlan>) -> Result<Arc<ReleasePlan>> {
    let Situation { release, intent, stage, apis, history, lease, has_namespace, .. } = &plan.situation;
    let unplanned = Vec::from_iter(plan.data_that_goes().filter(|id| !release.neighbours.unwanted.contains(id)));
    if unplanned.is_empty() || plan.is_blocked() {
        return Ok(plan);
    }

    let mut release = Declaration::clone(release);
    release.neighbours.wishes.extend(unplanned.into_iter().map(|id| (id.clone(), Wish::Unasked)));
    let situation = Situation {
        stage: *stage,
        lease: lease.clone(),
        has_namespace: *has_namespace,
        ..Situation::new(Arc::new(release), *intent, apis.clone(), history.clone())
    };
    observe(executor.reader(), situation).await.map(Arc::new)
}

fn unknown_kind(trouble: &Trouble) -> Option<AwaitedKind> {
    let (Some(object), Problem::UnknownKind { api_version }) = (&trouble.object, &trouble.problem) else { return None };
    Some(AwaitedKind::Served { api: format!("{api_version}/{}", object.kind), why: trouble.to_string() })
}
