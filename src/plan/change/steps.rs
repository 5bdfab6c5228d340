//! The one loop of upgrades, uninstalls, prunes and rollbacks.

use super::{Executed, Executor, HelmEnd, Performed};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::plan::{
    Cure, Finding, FindingKind, Goal, HelmOptions, HelmStep, History, NO_RELEASE, Observed, Operation, Problem,
    ReleasePlan, Revision, Status, Step, Trouble, next_step,
};

/// How often one change observes again because the cluster has moved under it.
const MOST_LOOKS: usize = 4;

pub struct Steps<'a> {
    pub executor: &'a dyn Executor,
    pub done: Executed,
    /// A sweep or the like has failed, so a later run must look again.
    pub has_left_something: bool,
    /// The journal's entry is stored once helm has made the namespace.
    pub awaits_namespace: bool,
    pub has_given_up_journal: bool,
    /// They went before helm could uninstall the release, as they do with their namespace.
    pub has_lost_records: bool,
    looks: usize,
}

/// How far the steps have come.
pub enum Progress {
    Done,
    /// With the history that helm has left, if it could be read.
    RanHelm(Option<History>),
    /// Taking the Lease has shown that someone else was faster.
    Overtaken,
    /// An operation's precondition no longer held.
    Stale,
}

impl<'a> Steps<'a> {
    pub fn new(executor: &'a dyn Executor) -> Self {
        Self {
            executor,
            done: Executed::default(),
            has_left_something: false,
            awaits_namespace: false,
            has_given_up_journal: false,
            has_lost_records: false,
            looks: 0,
        }
    }

    pub fn may_look_again(&mut self) -> bool {
        self.looks += 1;
        self.looks <= MOST_LOOKS
    }

    /// Stops when nothing is left to do, when helm has run, or at the first error. After an error the caller owes
    /// `recover`, since an object may have been deleted for recreation.
    pub async fn take(&mut self, plan: &ReleasePlan) -> Result<Progress> {
        self.begin(plan);
        let (desired, mut observed) = (plan.situation.desired(), plan.observed());
        let mut is_written_ahead = false;
        loop {
            let step = next_step(&desired, &observed, &plan.policy, self.executor.reader().now());
            match &step {
                Step::Done => return Ok(Progress::Done),
                Step::Wait(who) => {
                    return Err(Diagnostic::new(format!("someone else has begun to change the release: {who}")));
                }
                Step::Blocked(troubles) => {
                    let withheld = &plan.situation.release.neighbours.withheld_crds;
                    self.done.blockers = troubles.iter().map(|trouble| withheld.explain(trouble.clone())).collect();
                    let troubles = &self.done.blockers;
                    return Err(Diagnostic::new(Vec::from_iter(troubles.iter().map(Trouble::with_advice)).join("\n")));
                }
                Step::Unlock { .. } | Step::Supersede(_) | Step::Repair(_) | Step::Helm(_) => {}
            }

            if step.changes_something() && !std::mem::replace(&mut is_written_ahead, true) {
                Box::pin(self.write_ahead(plan)).await?;
            }
            match self.take_one(&step, plan, &observed).await {
                Ok(None) => {}
                Ok(Some(progress)) => return Ok(progress),
                Err(error) if error.kind() == Kind::Stale && self.may_look_again() => {
                    tracing::debug!("{}: observing again, as {}", plan.owner(), error.message());
                    return Ok(Progress::Stale);
                }
                Err(error) => self.get_over(&step, error)?,
            }
            observed.after(&step);
        }
    }

    /// Remembers where the release stood, unless the change is under way.
    fn begin(&mut self, plan: &ReleasePlan) {
        let done = &mut self.done;
        if done.step.is_none() && done.repairs.is_empty() {
            done.before = plan.situation.history.clone();
            done.revision = plan.revision();
        }
    }

    /// Returns how far it has come, if the loop is to end.
    async fn take_one(&mut self, step: &Step, plan: &ReleasePlan, observed: &Observed) -> Result<Option<Progress>> {
        let mut is_made = true;
        self.done.has_repaired |= !matches!(step, Step::Helm(_)) && step.changes_something();
        for operation in step.operations(plan, &observed.history, &self.done.troubles) {
            let performed = self.executor.perform(&operation, plan).await?;
            self.done.is_rehearsal |= matches!(performed, Performed::Rehearsed(_));
            match (operation, performed) {
                (Operation::Helm { step, options }, performed) => {
                    self.note_helm(step, observed);
                    let progress = self.after_helm(step, &options, plan, &observed.history, performed).await;
                    self.write_behind(plan).await;
                    self.renew_origins(plan).await;
                    return match progress {
                        Err(failure) if self.make_room(plan, &failure).await => Ok(Some(Progress::Stale)),
                        progress => progress.map(Some),
                    };
                }
                (_, Performed::Rehearsed(_)) => is_made = false,
                (Operation::Confirm { object, live }, _) => self.done.deleted.push((object, live)),
                _ => {}
            }
        }
        if !is_made {
            return Ok(None);
        }

        self.note(step);
        // The Lease lives in the namespace, so it can be taken only now.
        if matches!(step, Step::Repair(repair) if repair.cure == Cure::CreateNamespace) {
            self.executor.await_turn(Goal::Present, Some(1)).await?;
            return Ok(self.executor.seen().history.latest().map(|_| Progress::Overtaken));
        }
        Ok(None)
    }

    /// Under `force`, helm has replaced each object whole, with its annotations.
    async fn renew_origins(&self, plan: &ReleasePlan) {
        if plan.situation.method.replaces
            && !plan.origins.is_empty()
            && let Err(error) = self.executor.perform(&Operation::NoteOrigins(plan.origins.clone()), plan).await
        {
            self.executor.reader().warn(error.context("cannot note again which objects were adopted"));
        }
    }

    /// Returns `error`, unless the release can do without the step.
    fn get_over(&mut self, step: &Step, error: Diagnostic) -> Result<()> {
        let Step::Repair(repair) = step else { return Err(error) };
        let is_tidying =
            |trouble: &Trouble| matches!(trouble.problem, Problem::Leftover { .. } | Problem::StrayFields(_));
        if error.is_cancellation() || self.executor.loss().is_some() {
            return Err(error);
        }

        let error = error.context(Finding::texts(&step.repairs()).join("; "));
        if !repair.troubles.iter().all(is_tidying) {
            return Err(error);
        }
        self.has_left_something = true;
        self.executor.reader().warn(error);
        Ok(())
    }

    fn note(&mut self, step: &Step) {
        step.repairs().into_iter().for_each(|repair| self.note_repair(repair));
        if let Step::Repair(repair) = step {
            repair.troubles.iter().for_each(|trouble| _ = self.note_trouble(trouble));
        }
    }

    /// Another observation finds again what only a flag cures.
    pub fn note_repair(&mut self, repair: Finding) {
        if !self.done.repairs.contains(&repair) {
            self.executor.tell_of_repair(&repair);
            self.done.repairs.push(repair);
        }
    }

    /// Returns whether it is new.
    fn note_trouble(&mut self, trouble: &Trouble) -> bool {
        let is_new = !self.done.troubles.contains(trouble);
        self.done.troubles.extend(is_new.then(|| trouble.clone()));
        is_new
    }

    fn note_helm(&mut self, step: HelmStep, observed: &Observed) {
        self.done.step = Some(step);
        for loss in observed.troubles.iter().filter(|trouble| trouble.problem.deletes_data()) {
            if self.note_trouble(loss) {
                self.done.deletes.push(Finding::of(loss, loss.to_string()));
            }
        }
    }

    async fn after_helm(
        &mut self,
        step: HelmStep,
        options: &HelmOptions,
        plan: &ReleasePlan,
        before: &History,
        performed: Performed,
    ) -> Result<Progress> {
        let HelmEnd { outcome, history, loss } = match performed {
            Performed::RanHelm(end) => *end,
            Performed::Rehearsed(output) => HelmEnd { outcome: Ok(output), history: Some(before.clone()), loss: None },
            Performed::Done | Performed::Needless | Performed::NoRoom => return Ok(Progress::Done),
        };
        let own = step.revision_after(before);
        let latest = history.as_ref().and_then(History::latest);
        self.done.revision = if history.is_some() && loss.is_none() { latest.map(|one| one.number) } else { Some(own) };
        if let Some(loss) = loss {
            return Err(loss);
        }
        let is_gone = history.is_some() && latest.is_none();

        // Neither a saved plan nor `--prune` must take this run's rollback for someone else's change.
        let is_atomic = plan.situation.release.settings.rolls_back && !options.own_rollback;
        let rollback = match step {
            HelmStep::Rollback(_) => Some(own),
            HelmStep::Install | HelmStep::Upgrade => (is_atomic && outcome.is_err()).then_some(own + 1),
            HelmStep::Uninstall => None,
        };
        let is_rollback = |latest: &&Revision| {
            Some(latest.number) == rollback && latest.run.is_none() && latest.status != Status::Superseded
        };
        if let Some(rollback) = latest.filter(is_rollback) {
            // Without the marks, the plan is refused as stale and the release is not pruned.
            let _ = self.executor.perform(&Operation::NoteRollback(Box::new(rollback.clone())), plan).await;
            return outcome.map(|_| Progress::RanHelm(None));
        }
        self.done.output = match outcome {
            Err(error) if step == HelmStep::Uninstall && is_gone && error.message().ends_with(NO_RELEASE) => {
                self.has_lost_records = true;
                String::new()
            }
            outcome => outcome?,
        };

        let is_unrecorded =
            |latest: &&Revision| latest.status == Status::PendingInstall && latest.run == Some(self.executor.run());
        let Some(number) = latest.filter(is_unrecorded).map(|latest| latest.number) else {
            return Ok(Progress::RanHelm(history));
        };
        let recording = self.executor.perform(&Operation::MarkDeployed(number), plan).await;
        recording.map_err(|error| {
            error.of_kind(Kind::Other).context("helm has installed it, but left it pending-install")
        })?;
        let text = format!("helm installed revision {number}, but failed to store that: mark it deployed");
        self.note_repair(Finding::of_release(FindingKind::UnrecordedInstall, text));
        Ok(Progress::RanHelm(None))
    }
}

impl HelmStep {
    /// The revision that helm makes, or uninstalls.
    pub fn revision_after(self, before: &History) -> u32 {
        before.next_number() - u32::from(self == Self::Uninstall)
    }
}
