//! The one decision that `diff` and `apply` share.

use std::time::Duration;

use jiff::Timestamp;

use super::{History, Holder, LeaseState, Policy, Repair, Revision, Status, Trouble};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Present,
    Absent,
}

#[derive(Clone, Debug)]
pub struct Desired {
    pub goal: Goal,
    /// Helm's timeout for the release.
    pub timeout: Duration,
    /// The chart has a hook that runs before its objects are applied.
    pub chart_hook_comes_first: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    pub history: History,
    pub lock: LeaseState,
    /// Helm must run: the render or the live objects differ, or the command is `sync`.
    pub outdated: bool,
    pub troubles: Vec<Trouble>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Someone may be at work.
    Wait(String),
    /// Everything that lacks consent, or has no cure.
    Blocked(Vec<Trouble>),
    Repair(Repair),
    Install,
    Upgrade,
    Uninstall,
    Done,
}

/// Chooses the next step for a release. The caller acts, takes note with [`Observed::after`], and asks again.
pub fn next_step(desired: &Desired, observed: &Observed, policy: &Policy, now: Timestamp) -> Step {
    let history = &observed.history;
    let mut unlock = None;
    if let Some(record) = history.latest().filter(|record| record.status.is_unfinished()) {
        // Finishing an uninstall cannot harm whoever began it.
        let same_aim = desired.goal == Goal::Absent && record.status == Status::Uninstalling;
        match observed.lock.judge(record, history, policy.stale_after(desired.timeout), now) {
            _ if same_aim && observed.lock.holder.is_none() => {}
            Holder::Alive(who) => return Step::Wait(who),
            Holder::Dead(why) => unlock = Some(Repair::Unlock { revision: record.number, why }),
        }
    }
    let Some(helm) = observed.helm_step(desired) else {
        let standalone = |trouble: &&Trouble| !trouble.stops_helm() && trouble.may_be_mended(policy);
        return observed.troubles.iter().find(standalone).map_or(Step::Done, mend);
    };
    let blockers = observed.blockers(desired, policy);
    if !blockers.is_empty() {
        return Step::Blocked(blockers);
    }
    // Leftovers go after a success. After an uninstall, no record would be left to name them.
    let waits = |trouble: &Trouble| matches!(trouble, Trouble::Leftover { .. }) && helm != Step::Uninstall;
    let due = observed.troubles.iter().filter(|trouble| trouble.may_be_mended(policy) && !waits(trouble));
    // Deleting comes last, so that the object is missing for as short a time as can be.
    let first = due.min_by_key(|trouble| matches!(trouble, Trouble::Immutable { .. }));
    unlock.map(Step::Repair).or(first.map(mend)).unwrap_or(helm)
}

fn mend(trouble: &Trouble) -> Step {
    Step::Repair(Repair::Mend(trouble.clone()))
}

impl Observed {
    /// What helm has to do in the end, if anything.
    pub fn helm_step(&self, desired: &Desired) -> Option<Step> {
        let healthy = self.history.latest().is_some_and(Revision::is_healthy);
        match (desired.goal, self.history.is_installed()) {
            (Goal::Absent, installed) => installed.then_some(Step::Uninstall),
            (Goal::Present, false) => Some(Step::Install),
            (Goal::Present, true) => (self.outdated || !healthy).then_some(Step::Upgrade),
        }
    }

    fn blockers(&self, desired: &Desired, policy: &Policy) -> Vec<Trouble> {
        // Taking an object forces every conflict in the release, so none may be left to a hook then.
        let forces = self.troubles.iter().any(Trouble::is_about_ownership);
        let left_to_hook = |trouble: &Trouble| {
            let forced = forces && matches!(trouble, Trouble::Conflict { .. });
            desired.chart_hook_comes_first && trouble.comes_after_chart_hooks() && !forced
        };
        let standing = self.troubles.iter().filter(|trouble| trouble.stops_helm() && !trouble.may_be_mended(policy));
        standing.filter(|trouble| !left_to_hook(trouble)).cloned().collect()
    }

    /// Takes note that `step` has succeeded.
    pub fn after(&mut self, step: &Step) {
        match step {
            Step::Repair(Repair::Unlock { revision, .. }) => {
                let records = self.history.0.iter_mut().filter(|record| record.status.is_unfinished());
                records.filter(|record| record.number <= *revision).for_each(|record| record.status = Status::Failed);
            }
            Step::Repair(Repair::Mend(mended)) => self.troubles.retain(|trouble| trouble != mended),
            Step::Install | Step::Upgrade => {
                let number = self.history.next_number();
                self.history.0.push(Revision { number, status: Status::Deployed, ..Revision::default() });
                self.troubles.retain(|trouble| !trouble.stops_helm());
                self.outdated = false;
            }
            Step::Uninstall => *self = Self::default(),
            Step::Wait(_) | Step::Blocked(_) | Step::Done => {}
        }
    }
}

/// Every step up to `Done`, if all goes well. It looks past a wait and past blockers, so that a plan is whole.
pub fn forecast(desired: &Desired, mut observed: Observed, policy: &Policy, now: Timestamp) -> Vec<Step> {
    let mut steps = Vec::new();
    loop {
        let step = next_step(desired, &observed, policy, now);
        match &step {
            Step::Done => return steps,
            Step::Wait(_) => {
                observed.history.0.iter_mut().rev().take(1).for_each(|latest| latest.status = Status::Failed)
            }
            Step::Blocked(blockers) => observed.troubles.retain(|trouble| !blockers.contains(trouble)),
            other => observed.after(other),
        }
        steps.push(step);
    }
}
