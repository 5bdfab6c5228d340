//! Takes a locked release through the steps that `plan::next_step` chooses. All writes but orch's marks are here.

mod helm;
mod kinds;
mod records;
mod recreate;
mod repair;
mod rollback;
mod stuck;
mod taken;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use self::recreate::Deleted;
use self::taken::Taken;
use super::observe::{Observation, Question, Stage};
use super::verify::Workload;
use super::{Action, Event, LockedRelease, ReleasePlan};
use crate::cluster::marks;
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::{Manifest, ObjectRef};
use crate::plan::rollback::Change;
use crate::plan::{
    Cure, Goal, HelmOptions, HelmStep, History, Intent, Policy, Problem, Repair, Step, Trouble, next_step,
};

/// How long a kind may take to appear that something other than a release brings, such as an operator.
const KIND_APPEARS_WITHIN: Duration = Duration::from_secs(10);

/// What was done to a release, also when it failed.
#[derive(Clone, Debug, Default)]
pub struct Executed {
    pub repairs: Vec<String>,
    /// Each piece of data that helm was run to delete.
    pub deletes: Vec<String>,
    /// What could not be undone after a failure.
    pub remarks: Vec<String>,
    /// What helm printed, such as the chart's notes.
    pub output: String,
    pub error: Option<Diagnostic>,
    /// What stopped it, if that is the error.
    pub(super) blockers: Vec<Trouble>,
    pub(super) change: Change,
    /// The stored manifest that the change began with, before any repair edited it.
    former: Arc<Manifest>,
    /// The objects that were deleted for recreation.
    deleted: Vec<Deleted>,
    taken: Vec<Taken>,
    /// The namespace's workloads before the change, if the release is to be verified.
    pub(super) workloads: Vec<Workload>,
}

impl Executed {
    /// What helm was run for.
    pub fn action(&self) -> Action {
        self.change.step.into()
    }

    /// The newest revision afterwards.
    pub fn revision(&self) -> Option<u32> {
        self.change.revision
    }

    pub fn is_blocked(&self) -> bool {
        !self.blockers.is_empty()
    }
}

/// How far the steps have come.
enum Progress {
    Done,
    /// With the history that helm has left, if it could be read.
    RanHelm(Option<History>),
    /// Taking the Lease has shown that someone else was faster.
    Overtaken,
}

impl LockedRelease<'_> {
    /// Observes the release anew, takes its steps, and marks its records.
    pub async fn execute(&self, plan: &ReleasePlan) -> Executed {
        let mut done = Executed::default();
        done.change.revision = plan.revision;
        let error = self.carry_out(plan, &mut done).await.err();
        Executed { error: error.map(|error| self.loss().unwrap_or(error)), ..done }
    }

    async fn carry_out(&self, plan: &ReleasePlan, done: &mut Executed) -> Result<()> {
        let intent = plan.basis.intent;
        let policy = self.policy(intent);
        // Hooks may have made the namespace, run helm or brought kinds.
        if self.input.hooks_come_first {
            self.await_turn(intent.goal(), plan.expected_revision()).await?;
            self.cluster.rediscover().await?;
        }

        let mut may_try_again = true;
        loop {
            let mut observation = self.cancel.unless_stopped(self.observe_at_turn(plan)).await??;
            if self.verifies() && intent.goal() != Goal::Absent {
                done.workloads = self.workloads().await;
            }

            let progress = match self.take_steps(&mut observation, &policy, done).await {
                Ok(Progress::Overtaken) => continue,
                Ok(progress) => progress,
                Err(_) if may_try_again && self.has_lost_a_kind(&observation, done).await => {
                    may_try_again = false;
                    self.await_turn(intent.goal(), plan.expected_revision()).await?;
                    continue;
                }
                Err(error) => {
                    let error = self.recover(error, done).await;
                    return Err(self.without_secret_content(&observation.manifests(), error).await);
                }
            };
            return self.finish(Some(plan), observation, progress, done).await;
        }
    }

    async fn observe_at_turn(&self, plan: &ReleasePlan) -> Result<Observation> {
        let basis = &plan.basis;
        let (history, lease) = self.sight();
        // If someone else has made a revision since the plan, the comparison is made anew.
        let is_as_planned = history.latest().map(|latest| &latest.uid) == plan.record_uid.as_ref();
        let stage = if is_as_planned {
            Stage::Turn { rechecks_new_objects: !plan.vouches_for_new_objects() }
        } else {
            Stage::Plan
        };
        let must_upgrade = is_as_planned && basis.intent == Intent::Apply && plan.action != Action::None;
        let intent = if must_upgrade { Intent::Sync } else { basis.intent };

        let mut patience = self.patience(KIND_APPEARS_WITHIN);
        let mut has_rediscovered = false;
        loop {
            let question = Question {
                intent,
                digest: &basis.digest,
                history: history.clone(),
                lease: lease.clone(),
                render: basis.render.clone(),
                stage,
                has_namespace: self.has_namespace().await,
            };
            let observation = self.observe(question).await?;

            // A kind is taken for missing only by a discovery that is newer than the releases before this one.
            let troubles = &observation.observed.troubles;
            let unknown = troubles.iter().find(|trouble| matches!(trouble.problem, Problem::UnknownKind { .. }));
            let removed = troubles.iter().any(|trouble| matches!(trouble.problem, Problem::RemovedApi(_)));
            let looks_again = match unknown.filter(|_| has_rediscovered) {
                Some(trouble) => patience.wait(&trouble.to_string()).await?,
                None => !has_rediscovered && (removed || unknown.is_some()),
            };
            if !looks_again {
                return Ok(observation);
            }
            has_rediscovered = true;
            self.cluster.rediscover().await?;
        }
    }

    /// The one loop of upgrades, uninstalls, prunes and rollbacks.
    ///
    /// It stops when nothing is left to do, when helm has run, or at the first error. After helm the caller owes
    /// `finish`, and after an error `recover`, since an object may have been deleted for recreation.
    async fn take_steps(
        &self,
        observation: &mut Observation,
        policy: &Policy,
        done: &mut Executed,
    ) -> Result<Progress> {
        if done.change.step.is_none() {
            done.former = observation.base.clone();
            let is_pinned = |trouble: &&Trouble| matches!(trouble.problem, Problem::ScalePinned { .. });
            done.change.troubles.extend(observation.observed.troubles.iter().filter(is_pinned).cloned());
            done.change.before = observation.observed.history.clone();
            done.change.revision = done.change.before.latest().map(|latest| latest.number);
        }

        loop {
            let step = next_step(&observation.desired, &observation.observed, policy, self.cluster.now());
            match &step {
                Step::Done => return Ok(Progress::Done),
                Step::Wait(who) => {
                    return Err(Diagnostic::new(format!("someone else has begun to change the release: {who}")));
                }
                Step::Blocked(troubles) => {
                    done.blockers.clone_from(troubles);
                    let lines: Vec<_> = troubles.iter().map(Trouble::with_advice).collect();
                    return Err(Diagnostic::new(lines.join("\n")));
                }
                Step::Helm(helm) => {
                    return Box::pin(self.run_helm(*helm, observation, done)).await.map(Progress::RanHelm);
                }
                // The user passes `--dry-run` to helm, and so expects no write from orch either.
                Step::Unlock { .. } | Step::Supersede(_) if self.settings.is_dry_run => {}
                Step::Repair(repair) if self.settings.is_dry_run && repair.cure != Cure::Flags => {}
                Step::Unlock { revision, why } => {
                    self.confirm().await?;
                    let unlocking = self.unlock(&observation.observed.history, *revision, why);
                    self.cancel.unless_stopped(unlocking).await??;
                    self.note(&step, done);
                }
                Step::Supersede(revisions) => {
                    self.confirm().await?;
                    self.cancel.unless_stopped(self.supersede(&observation.observed.history, revisions)).await??;
                    self.note(&step, done);
                }
                Step::Repair(repair) => {
                    self.confirm().await?;
                    if Box::pin(self.make(repair, observation, done)).await? {
                        self.note(&step, done);
                    }
                    if repair.cure == Cure::CreateNamespace && !self.is_first_in_new_namespace().await? {
                        return Ok(Progress::Overtaken);
                    }
                }
            }
            observation.observed.after(&step);
        }
    }

    /// Returns false if it failed, and the release can do without it.
    async fn make(&self, repair: &Repair, observation: &mut Observation, done: &mut Executed) -> Result<bool> {
        let Err(error) = self.cancel.unless_stopped(self.repair(repair, observation, &mut done.deleted)).await? else {
            return Ok(true);
        };
        let error = error.context(Step::Repair(repair.clone()).repairs().join("; "));
        let is_tidying =
            |trouble: &Trouble| matches!(trouble.problem, Problem::Leftover { .. } | Problem::StrayFields(_));
        if !repair.troubles.iter().all(is_tidying) {
            return Err(error);
        }
        observation.searched = None;
        self.warn(error);
        Ok(false)
    }

    fn note(&self, step: &Step, done: &mut Executed) {
        for repair in step.repairs() {
            self.note_repair(repair, done);
        }
        if let Step::Repair(repair) = step {
            done.change.troubles.extend(repair.troubles.iter().cloned());
        }
    }

    fn note_repair(&self, repair: String, done: &mut Executed) {
        self.tell(Event::Repaired(repair.clone()));
        done.repairs.push(repair);
    }

    /// The Lease lives in the namespace, so it can be taken only now.
    async fn is_first_in_new_namespace(&self) -> Result<bool> {
        self.await_turn(Goal::Present, Some(1)).await?;
        Ok(self.sight().0.latest().is_none())
    }

    /// Sweeps, mends what helm's patch missed, and marks the records. Only a `plan` can earn a fingerprint.
    async fn finish(
        &self,
        plan: Option<&ReleasePlan>,
        before: Observation,
        progress: Progress,
        done: &mut Executed,
    ) -> Result<()> {
        if self.settings.is_dry_run || self.cancel.is_stopped() {
            return Ok(());
        }
        let to_compare = HelmOptions::after(&done.change.troubles).to_compare;
        let Err(error) = self.settle(plan, &before, progress, &to_compare, done).await else { return Ok(()) };

        // The release is deployed, so only a doubt about its objects can still fail it.
        if !to_compare.is_empty() {
            return Err(error);
        }
        self.warn(error);
        Ok(())
    }

    async fn settle(
        &self,
        plan: Option<&ReleasePlan>,
        before: &Observation,
        progress: Progress,
        to_compare: &[ObjectRef],
        done: &mut Executed,
    ) -> Result<()> {
        if done.change.step.is_some() {
            self.follow_kinds(before, done.change.step == Some(HelmStep::Install)).await?;
        }
        if before.desired.goal == Goal::Absent || self.cluster.records.is_none() {
            return Ok(());
        }
        let mut history = match progress {
            Progress::RanHelm(Some(history)) => history,
            _ => self.history().await?,
        };
        let Some(deployed) = self.load_latest(&mut history).await? else { return Ok(()) };

        // Helm's own render counts from here on, since a chart may render differently each time.
        let mut after = self.observe_aftermath(before, history, &deployed, to_compare).await?;
        if after.observed.helm_step(&after.desired).is_some() {
            return Ok(());
        }
        self.take_steps(&mut after, &self.policy(Intent::Apply), done).await?;
        for spared in after.observed.troubles.iter().filter(|trouble| trouble.problem.outlasts_helm()) {
            self.warn(Diagnostic::new(spared.with_advice()).hint("delete it by hand if it is not needed"));
        }

        let is_open = |trouble: &Trouble| {
            trouble.object.as_ref().is_some_and(|object| object.is_crd()) && trouble.is_unresolved()
        };
        let is_closed = after.is_closed() && before.notices.is_empty() && !before.observed.troubles.iter().any(is_open);
        let earned = match plan.zip(before.render.as_ref()) {
            Some((plan, render)) => self.earned_after_helm(&plan.basis.digest, render, &deployed, &after.base).await,
            None => None,
        };
        self.stamp(&after.observed.history, after.searched.as_deref(), earned.as_ref().filter(|_| is_closed)).await;
        self.note_doomed_data(before).await
    }

    /// Helm has updated data that a finalizer still holds. Only another upgrade brings it back once it is gone.
    async fn note_doomed_data(&self, before: &Observation) -> Result<()> {
        let is_listed =
            |id: &&ObjectRef| before.wanted.objects.iter().any(|one| one.id.kind == id.kind && one.id.name == id.name);
        let doomed = before.observed.troubles.iter().find_map(|trouble| match trouble.problem {
            Problem::Terminating { holds_up_helm: false, .. } => {
                trouble.object.as_ref().filter(|id| id.holds_data()).filter(is_listed)
            }
            _ => None,
        });
        let Some(doomed) = doomed else { return Ok(()) };

        if let Some(latest) = self.history().await?.latest() {
            let note = json!({"metadata": {"annotations": {marks::INCOMPLETE: doomed.to_string()}}});
            self.records()?.patch(&self.id, latest, note).await?;
        }
        Ok(())
    }
}
