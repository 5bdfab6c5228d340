//! One release in a run: its input, its plan and what became of it.

use std::sync::Arc;

use super::capture::Capture;
use super::objections::Vetting;
use crate::diagnostic::Diagnostic;
use crate::engine::Input;
use crate::execute::planning::Planned;
use crate::execute::request::Context;
use crate::execute::verify::Workload;
use crate::graph::{Node, ReleaseId};
use crate::hook::HookEvent;
use crate::plan::schedule::replan::{Moment, Outdated};
use crate::plan::wave::{Health, Stake};
use crate::plan::{Ahead, Executed, Goal, Intent, Outcome};
use crate::project::hooks::Subject;

#[derive(Clone)]
pub struct Task {
    pub id: ReleaseId,
    /// Absent for a release that no state file names, and that `--prune` or `moved` removes.
    pub node: Option<Node>,
    pub intent: Intent,
    pub needs: Vec<ReleaseId>,
    state: State,
    pub capture: Capture,
    pub planned_at: Moment,
    pub vetting: Vetting,
    /// Its file's turn has begun, so it may be in flight, and is not to be changed.
    pub has_started: bool,
    /// It is uninstalled at the end of the run or wave. The task of its declaration then gives way to one without a
    /// node, whose `id` is the same.
    pub goes_last: bool,
    /// For that other task, the declaration whose hooks it runs.
    pub declared_as: Option<Node>,
    /// The uid of the record from which its way back was chosen.
    pub bound_to: Option<String>,
    /// Those of its namespace before its change, if it is to be verified.
    pub workloads: Vec<Workload>,
    /// Before its wave.
    pub health_before: Health,
    /// A later wave changes the same release, or may.
    pub is_changed_later: bool,
}

#[derive(Clone)]
pub enum State {
    Unplanned,
    Unplannable(Diagnostic),
    /// It can be planned only once `after` has run. The `error` is what it fails with for now.
    PutOff {
        after: String,
        error: Option<Diagnostic>,
    },
    Planned(Arc<Planned>),
    /// Nothing more will happen to it, short of a rollback.
    Ended(Box<Ending>),
}

#[derive(Clone)]
pub struct Ending {
    /// The state in which it ended.
    pub last: State,
    pub outcome: Outcome,
    pub error: Option<Diagnostic>,
    pub executed: Option<Arc<Executed>>,
    pub remarks: Vec<String>,
    pub revision: Option<u32>,
    pub seconds: f64,
}

impl Task {
    pub fn new(id: ReleaseId, intent: Intent) -> Self {
        Self {
            id,
            node: None,
            intent,
            needs: Vec::new(),
            state: State::Unplanned,
            capture: Capture::default(),
            planned_at: Moment::default(),
            vetting: Vetting::default(),
            has_started: false,
            goes_last: false,
            declared_as: None,
            bound_to: None,
            workloads: Vec::new(),
            health_before: Health::Unknown,
            is_changed_later: false,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// The one way in which a plan is dropped, short of its input being forgotten.
    pub fn drop_plan(&mut self, why: Outdated) {
        if matches!(self.state, State::Planned(_)) {
            tracing::debug!("{}: planning again, as {why}", self.id);
        }
        if self.ending().is_none() {
            self.state = State::Unplanned;
        }
    }

    pub fn set_plan(&mut self, planned: Arc<Planned>) {
        self.state = State::Planned(planned);
    }

    pub fn judge(&mut self, ahead: Ahead) {
        if let State::Planned(planned) = &mut self.state {
            Arc::make_mut(planned).plan.judge(ahead);
        }
    }

    pub fn refuse(&mut self, error: Diagnostic) {
        self.state = State::Unplannable(error);
    }

    /// Leaves it for its turn. The `error` is what it fails with for now.
    pub fn put_off(&mut self, after: String, error: Diagnostic) {
        self.state = State::PutOff { after, error: Some(error) };
    }

    /// Ends it with no change, whatever was planned.
    pub fn leave(&mut self, remark: Option<String>) {
        self.state = State::Unplanned;
        self.end(Outcome::Ok, None, None, 0.0);
        self.ending_mut().into_iter().for_each(|ending| ending.remarks.extend(remark.clone()));
    }

    pub(super) fn last_state(&self) -> &State {
        self.ending().map_or(&self.state, |ending| &ending.last)
    }

    pub fn ending(&self) -> Option<&Ending> {
        match &self.state {
            State::Ended(ending) => Some(ending),
            _ => None,
        }
    }

    pub fn ending_mut(&mut self) -> Option<&mut Ending> {
        match &mut self.state {
            State::Ended(ending) => Some(ending),
            _ => None,
        }
    }

    pub fn plan(&self) -> Option<&Arc<Planned>> {
        match self.last_state() {
            State::Planned(plan) => Some(plan),
            _ => None,
        }
    }

    pub fn input(&self) -> Option<&Input> {
        self.capture.input()
    }

    pub fn error(&self) -> Option<&Diagnostic> {
        match &self.state {
            State::Unplannable(error) => Some(error),
            State::Ended(ending) => ending.error.as_ref(),
            _ => None,
        }
    }

    pub fn executed(&self) -> Option<&Arc<Executed>> {
        self.ending()?.executed.as_ref()
    }

    pub fn has_succeeded(&self) -> bool {
        self.ending().is_some_and(|ending| ending.outcome == Outcome::Ok)
    }

    pub fn uninstalls(&self) -> bool {
        self.intent.goal() == Goal::Absent
    }

    pub fn has_work(&self) -> bool {
        matches!(self.last_state(), State::PutOff { .. }) || self.plan().is_some_and(|plan| plan.has_work())
    }

    /// Whether its work is still ahead.
    pub fn is_due(&self) -> bool {
        self.ending().is_none() && self.has_work()
    }

    pub fn is_blocked(&self) -> bool {
        self.plan().is_some_and(|plan| plan.is_blocked() || !self.vetting.objections().is_empty())
    }

    /// Whether it has failed, and the releases that do not need it must stop too.
    pub fn stops_the_run(&self, context: &Context) -> bool {
        let goes_on = context.request.keep_going
            || self.node.as_ref().is_some_and(|node| node.release.spec.continue_on_error == Some(true));
        self.error().is_some_and(|error| !goes_on && !context.services.tolerates(error))
    }

    /// Whether its turn runs a hook, which may do anything.
    pub fn runs_hooks(&self) -> bool {
        use HookEvent::{Postsync, Postuninstall, Preapply, Presync, Preuninstall};
        let uninstalling: &[_] = if self.uninstalls() { &[Preuninstall, Postuninstall] } else { &[] };
        let is_sent_back = self.input().is_some_and(|input| input.is_sent_back);
        let mut events = [Preapply, Presync, Postsync].iter().chain(uninstalling);
        let subject = self.node.as_ref().filter(|_| !is_sent_back).map(Subject::from);
        subject.is_some_and(|subject| events.any(|event| subject.listens(*event)))
    }

    pub fn stake(&self) -> Stake {
        match self.plan() {
            Some(plan) if plan.has_work() || plan.is_begun_by_saved_plan() || plan.made_by_earlier_job().is_some() => {
                Stake::Changed
            }
            _ if self.executed().is_some() => Stake::Changed,
            _ if self.is_changed_later => Stake::ChangedLater,
            _ => Stake::Untouched,
        }
    }

    pub fn forget_input(&mut self, state: State) {
        if self.ending().is_none() {
            self.capture.forget();
            self.state = state;
        }
    }

    pub fn awaits_plan(&self) -> bool {
        matches!(self.state, State::Unplanned | State::PutOff { .. })
    }

    pub fn end(&mut self, outcome: Outcome, error: Option<Diagnostic>, executed: Option<Arc<Executed>>, seconds: f64) {
        let last = std::mem::replace(&mut self.state, State::Unplanned);
        let revision = executed.as_ref().and_then(|executed| executed.revision());
        let ending = Ending { last, outcome, error, executed, remarks: Vec::new(), revision, seconds };
        self.state = State::Ended(Box::new(ending));
    }

    /// Ends a task that will not get its turn.
    pub fn give_up(&mut self) {
        if self.ending().is_none() {
            let outcome =
                Some(self.outcome()).filter(|outcome| *outcome != Outcome::Planned).unwrap_or(Outcome::Skipped);
            self.end(outcome, self.error().cloned(), None, 0.0);
        }
    }

    pub(super) fn outcome(&self) -> Outcome {
        match &self.state {
            State::Ended(ending) => ending.outcome,
            State::Unplanned => Outcome::Skipped,
            State::Unplannable(error) if error.is_cancellation() => Outcome::Skipped,
            State::Unplannable(_) => Outcome::Failed,
            _ if self.is_blocked() => Outcome::Blocked,
            _ if self.has_work() => Outcome::Planned,
            _ => Outcome::Ok,
        }
    }
}

impl Ending {
    pub fn fail(&mut self, error: Diagnostic) {
        self.outcome = Outcome::Failed;
        self.error = Some(error);
    }
}
