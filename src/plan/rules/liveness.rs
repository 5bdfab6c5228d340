//! Tells a live operation from a dead one.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::plan::{History, Revision, Status};

/// A release's Lease.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LeaseState {
    /// Another run that holds it and is alive.
    pub holder: Option<String>,
    /// What the last run to start helm was doing. It outlasts a change of holder.
    pub claim: Option<Claim>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub run: String,
    pub revision: u32,
    pub operation: Work,
    /// Unix seconds after which that run's helm cannot have been alive.
    pub until: i64,
}

/// What helm was started for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Work {
    Upgrade,
    /// An upgrade after whose failure helm rolls back, as one more revision.
    AtomicUpgrade,
    Rollback,
    Uninstall,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    /// Why it is certain, or assumed, that nobody works on the record.
    Dead(String),
    /// Who may be working on it.
    Alive(String),
}

impl Claim {
    /// Whether `record` is the work of this claim's run, and not of a helm that came later.
    pub fn covers(&self, record: &Revision, history: &History) -> bool {
        let made = |revision: &Revision| revision.number == self.revision && revision.run.as_ref() == Some(&self.run);
        let in_time = |status| record.status == status && record.changed.as_second() <= self.until;
        match self.operation {
            Work::Upgrade | Work::AtomicUpgrade if made(record) => {
                record.status != Status::Uninstalling || in_time(Status::Uninstalling)
            }
            Work::Upgrade => false,
            Work::AtomicUpgrade => {
                let failed = history.get(self.revision).is_some_and(|ours| made(ours) && ours.status == Status::Failed);
                failed && record.number.checked_sub(1) == Some(self.revision) && in_time(Status::PendingRollback)
            }
            Work::Rollback => record.number == self.revision && in_time(Status::PendingRollback),
            Work::Uninstall => record.number == self.revision && in_time(Status::Uninstalling),
        }
    }
}

impl LeaseState {
    /// Who is behind the unfinished `record`.
    pub fn judge(&self, record: &Revision, history: &History, stale_after: Duration, now: Timestamp) -> Holder {
        let (number, status) = (record.number, record.status);
        if let Some(holder) = &self.holder {
            return Holder::Alive(format!("revision {number} is {status}, and {holder} holds the release's Lease"));
        }
        let is_claimed = self.claim.as_ref().is_some_and(|claim| claim.covers(record, history));
        if is_claimed || history.0.iter().any(|late| is_rollback_of(late, record)) {
            return Holder::Dead(format!("revision {number} was left {status} by an orch run that is dead"));
        }
        let age = now.duration_since(record.changed).max(SignedDuration::ZERO).unsigned_abs();
        let state = format!("revision {number} has been {status} for {}", span(age));
        match stale_after.checked_sub(age).filter(|left| !left.is_zero()) {
            None => Holder::Dead(state),
            Some(left) => Holder::Alive(format!(
                "{state}, and a helm may still be at work on it; it counts as dead in {} (--stale-after {})",
                span(left),
                span(stale_after).replace(' ', "").replace("min", "m"),
            )),
        }
    }
}

/// Under `atomic`, an overtaken helm fails and begins to roll back, or to uninstall, before its run can stop it. That
/// run has lost the Lease, and so notes on its own revision which one was the newest when helm ended.
fn is_rollback_of(late: &Revision, record: &Revision) -> bool {
    let has_failed_before = late.written_by_helm.is_some_and(|failed| failed <= record.created);
    let rolls_back = (late.status, record.status) == (Status::Failed, Status::PendingRollback) && has_failed_before;
    let uninstalls = late.number == 1 && record.status == Status::Uninstalling;
    late.overtaken_by == Some(record.number) && (rolls_back || uninstalls)
}

/// A length of time in the one unit that suits it.
pub fn span(length: Duration) -> String {
    match length.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}
