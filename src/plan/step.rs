//! The one decision that `diff`, `apply`, `--prune` and every rollback share.

use std::time::Duration;

use jiff::Timestamp;

use super::rules::verdict::{Clearer, Verdict, has_consent, verdict};
use super::{Ahead, Cure, Goal, History, Holder, LeaseState, Policy, Problem, Revision, Status, Trouble};
use crate::manifest::ObjectRef;

#[derive(Clone, Debug)]
pub struct Desired {
    pub goal: Goal,
    /// Helm's timeout for the release.
    pub timeout: Duration,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    pub history: History,
    pub lease: LeaseState,
    /// Helm must run: the render or the live objects differ, or the command says so.
    pub outdated: bool,
    pub troubles: Vec<Trouble>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Someone may be at work.
    Wait(String),
    /// Everything that lacks consent, or has no cure.
    Blocked(Vec<Trouble>),
    /// Marks the records of a dead or overtaken run failed, up to this one.
    Unlock {
        revision: u32,
        why: String,
    },
    /// Marks these records superseded, which their successor's helm failed to do.
    Supersede(Vec<u32>),
    Repair(Repair),
    Helm(HelmStep),
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HelmStep {
    Install,
    Upgrade,
    Uninstall,
    Rollback(u32),
}

impl HelmStep {
    pub fn toward(goal: Goal, history: &History, is_outdated: bool) -> Option<Self> {
        match goal {
            Goal::Absent => history.is_installed().then_some(Self::Uninstall),
            Goal::Revision(number) => is_outdated.then_some(Self::Rollback(number)),
            Goal::Present if !history.is_installed() => Some(Self::Install),
            Goal::Present => (is_outdated || history.is_unsettled()).then_some(Self::Upgrade),
        }
    }
}

/// One cure, for all the troubles that it ends.
#[derive(Clone, Debug, PartialEq)]
pub struct Repair {
    pub cure: Cure,
    pub troubles: Vec<Trouble>,
}

impl Repair {
    pub fn objects(&self) -> Vec<ObjectRef> {
        self.troubles.iter().filter_map(|trouble| trouble.object.clone()).collect()
    }
}

/// Chooses the next step for a release at its turn.
///
/// The caller takes the step, notes that with [`Observed::after`] or observes anew, and asks again. It stops at
/// `Done`, `Wait` and `Blocked`. Nothing is written while anything blocks.
pub fn next_step(desired: &Desired, observed: &Observed, policy: &Policy, now: Timestamp) -> Step {
    let unlock = match unfinished_operation(desired, observed, policy, now) {
        Some(wait @ Step::Wait(_)) => return wait,
        unlock => unlock.or_else(|| overtaken_operation(desired, &observed.history)),
    };

    let at_turn = Ahead::default();
    let judged = |wanted: Verdict| {
        let at_turn = &at_turn;
        observed.troubles.iter().filter(move |trouble| verdict(trouble, policy, at_turn) == wanted)
    };
    let blockers: Vec<Trouble> = judged(Verdict::Block).cloned().collect();
    if !blockers.is_empty() {
        return Step::Blocked(blockers);
    }

    // Leftovers go after a success. After an uninstall, no record would be left to name them.
    let helm = observed.helm_step(desired);
    let is_due = |cure: &Cure| match cure {
        Cure::Sweep(_) => matches!(helm, None | Some(HelmStep::Uninstall)),
        Cure::Reverse(reversal) if reversal.follows_helm() => helm.is_none(),
        _ => true,
    };
    let cure_of = |trouble: &Trouble| trouble.problem.cure(policy.shares_objects);
    let first = judged(Verdict::Repair).filter_map(cure_of).filter(is_due).min_by_key(Cure::rank);
    let repair = first.map(|cure| {
        let troubles =
            judged(Verdict::Repair).filter(|trouble| cure_of(trouble).as_ref() == Some(&cure)).cloned().collect();
        Step::Repair(Repair { cure, troubles })
    });
    let stale = observed.history.unsuperseded();
    let supersede = (desired.goal == Goal::Present && !stale.is_empty()).then_some(Step::Supersede(stale));
    unlock.or(supersede).or(repair).or(helm.map(Step::Helm)).unwrap_or(Step::Done)
}

/// `Wait` or `Unlock`, if the newest record is unfinished.
fn unfinished_operation(desired: &Desired, observed: &Observed, policy: &Policy, now: Timestamp) -> Option<Step> {
    let record = observed.history.latest().filter(|record| record.status.is_unfinished())?;
    // Finishing an uninstall cannot harm whoever began it.
    if desired.goal == Goal::Absent && record.status == Status::Uninstalling && observed.lease.holder.is_none() {
        return None;
    }
    Some(match observed.lease.judge(record, &observed.history, policy.stale_after(desired.timeout), now) {
        Holder::Alive(who) => Step::Wait(who),
        Holder::Dead(why) => Step::Unlock { revision: record.number, why },
    })
}

/// `Unlock`, if a helm that was overtaken has gone on to mark its own record deployed.
fn overtaken_operation(desired: &Desired, history: &History) -> Option<Step> {
    let abandoned = history.abandoned(history.latest()?.number);
    let late = abandoned.into_iter().rfind(|late| late.status == Status::Deployed && desired.goal == Goal::Present)?;
    Some(Step::Unlock {
        revision: late.number,
        why: format!("revision {} is deployed beside a newer one", late.number),
    })
}

impl Observed {
    /// What helm has to do in the end, if anything.
    pub fn helm_step(&self, desired: &Desired) -> Option<HelmStep> {
        HelmStep::toward(desired.goal, &self.history, self.outdated)
    }

    /// Takes note that `step` has succeeded.
    pub fn after(&mut self, step: &Step) {
        match step {
            Step::Unlock { revision, .. } => {
                let before = self.history.clone();
                let abandoned = before.abandoned(*revision);
                for record in self.history.0.iter_mut().filter(|record| abandoned.contains(&&**record)) {
                    *record = before.unlocked(record);
                }
            }
            Step::Supersede(_) => self.history.supersede(),
            Step::Repair(repair) => self.troubles.retain(|trouble| !repair.troubles.contains(trouble)),
            Step::Helm(HelmStep::Uninstall) => {
                self.troubles.retain(|trouble| matches!(trouble.problem, Problem::Undoing(_)));
                *self = Self { troubles: std::mem::take(&mut self.troubles), ..Self::default() };
            }
            Step::Helm(_) => {
                let number = self.history.next_number();
                // It is made after every write that is known.
                let created = Timestamp::MAX;
                self.history.0.push(Revision { number, status: Status::Deployed, created, ..Revision::default() });
                self.history.supersede();
                self.troubles.retain(|trouble| trouble.problem.outlasts_helm());
                self.outdated = false;
            }
            Step::Wait(_) | Step::Blocked(_) | Step::Done => {}
        }
    }
}

impl Problem {
    /// Whether it still stands after helm has succeeded.
    pub fn outlasts_helm(&self) -> bool {
        matches!(self, Self::Leftover { .. } | Self::OutdatedCrd { .. } | Self::Undoing(_))
    }
}

/// A release's whole plan.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Forecast {
    /// Every step up to `Done`, if all goes well. It looks past a wait and past blockers.
    pub steps: Vec<Step>,
    pub blockers: Vec<Trouble>,
    /// The troubles that are neither repaired nor block, for now.
    pub remarks: Vec<(Trouble, Verdict)>,
}

pub fn forecast(desired: &Desired, mut observed: Observed, policy: &Policy, ahead: &Ahead, now: Timestamp) -> Forecast {
    let mut forecast = Forecast::default();
    let mut ahead = ahead.clone();
    if let Some(wait @ Step::Wait(_)) = unfinished_operation(desired, &observed, policy, now) {
        forecast.steps.push(wait);
        ahead.wait = true;
        if let Some(latest) = observed.history.0.last_mut() {
            latest.status = Status::Failed;
        }
    }

    let mut collisions: Vec<Trouble> =
        ahead.created.iter().map(|(object, by)| Trouble::of(object, Problem::AlsoCreated { by: by.clone() })).collect();
    let has_owner = |trouble: &&Trouble| matches!(trouble.problem, Problem::Foreign { .. });
    collisions.retain(|one| !observed.troubles.iter().filter(has_owner).any(|other| other.object == one.object));
    collisions.sort_by(|one, other| one.object.cmp(&other.object));

    let is_deferred = |doubt: &Trouble| matches!(verdict(doubt, policy, &ahead), Verdict::Defer(_));
    let may_become_certain = observed.troubles.iter().filter(|trouble| trouble.is_doubt()).all(is_deferred);
    for trouble in std::mem::take(&mut observed.troubles).into_iter().chain(collisions) {
        match verdict(&trouble, policy, &ahead) {
            Verdict::Repair => observed.troubles.push(trouble),
            Verdict::Block if trouble.awaits_certainty && may_become_certain && has_consent(&trouble, policy) => {
                forecast.remarks.push((trouble, Verdict::Defer(Clearer::EarlierChanges)));
            }
            Verdict::Block => forecast.blockers.push(ahead.withheld_crds.explain(trouble)),
            other => forecast.remarks.push((trouble, other)),
        }
    }

    loop {
        let step = next_step(desired, &observed, policy, now);
        if matches!(step, Step::Done | Step::Wait(_) | Step::Blocked(_)) {
            return forecast;
        }
        observed.after(&step);
        forecast.steps.push(step);
    }
}
