//! Renews a Lease, and keeps helm from working without one.
//!
//! Only a running helm needs that guard. Anything else can outlast an outage, since each write is preceded by
//! [`super::Lock::writer`].

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::{Shared, Terms};
use crate::cluster::lease::LEASE_DURATION;
use crate::cluster::locked;

const TICK: Duration = Duration::from_millis(500);
/// These three count from the last renewal.
const RENEW_AFTER: Duration = Duration::from_secs(4);
const LATE_AFTER: Duration = Duration::from_secs(5);
pub const OVERDUE_AFTER: Duration = Duration::from_secs(11);
/// A server that has just come back needs a moment, and so does a renewal that is waiting for its next try.
const RECOVERY: Duration = Duration::from_secs(9);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long helm gets to mark its revision as failed.
const KILL_GRACE: Duration = Duration::from_secs(4);
const _: () = assert!(LATE_AFTER.as_secs() + RECOVERY.as_secs() + KILL_GRACE.as_secs() < LEASE_DURATION.as_secs());

/// What becomes of a running helm.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Run,
    /// While the cluster is away nobody can take the Lease. But it may be away only from here, or answer another run
    /// first, so helm stands still until a renewal has shown that nobody has.
    Suspend,
    Stop,
    /// The Lease would lapse before helm has tidied up.
    Kill,
}

/// `age` is the time since the last renewal, and `served_for` how long the cluster has served other requests.
fn verdict(age: Duration, served_for: Duration, helms_timeout: Duration) -> Verdict {
    if age < OVERDUE_AFTER {
        Verdict::Run
    } else if served_for < RECOVERY && age - OVERDUE_AFTER < helms_timeout {
        Verdict::Suspend
    } else if age + KILL_GRACE < LEASE_DURATION {
        Verdict::Stop
    } else {
        Verdict::Kill
    }
}

struct Keeper {
    shared: Arc<Shared>,
    last_failure: Mutex<Option<String>>,
    /// Since when the cluster has served other requests, while a renewal is late.
    served_since: Mutex<Option<Instant>>,
}

pub(super) async fn keep_alive(shared: Arc<Shared>) {
    let keeper = Keeper { shared, last_failure: Mutex::default(), served_since: Mutex::default() };
    tokio::select! {
        () = keeper.renew() => {}
        // This kills a helm that is suspended.
        reason = keeper.guard_helm() => keeper.shared.lose(reason),
        () = keeper.probe() => {}
    }
    sleep(KILL_GRACE).await;
    keeper.shared.cancel.kill();
}

impl Keeper {
    /// Ends once the Lease is lost.
    async fn renew(&self) {
        while locked(&self.shared.lost).is_none() {
            sleep(TICK).await;
            if self.shared.age() >= RENEW_AFTER {
                let outcome = self.shared.renew(None).await;
                *locked(&self.last_failure) = outcome.err().map(|error| error.brief());
            }
        }
    }

    /// The age of the Lease, as far as it matters to a helm.
    fn age_under_helm(&self) -> Duration {
        if self.shared.runs_helm.load(Ordering::Relaxed) { self.shared.age() } else { Duration::ZERO }
    }

    /// Finds out whether the cluster is away, or fails only the renewals. It never ends.
    async fn probe(&self) {
        let Shared { cluster, release, .. } = &*self.shared;
        loop {
            sleep(TICK).await;
            let is_late = self.age_under_helm() >= LATE_AFTER;
            let serves = is_late && timeout(PROBE_TIMEOUT, cluster.is_serving(release)).await == Ok(true);
            let mut since = locked(&self.served_since);
            *since = serves.then(|| since.unwrap_or_else(Instant::now));
        }
    }

    /// Ends with the reason why helm must end.
    async fn guard_helm(&self) -> String {
        let Shared { cancel, terms: Terms { helms_timeout, tell_of_waiting, .. }, .. } = &*self.shared;
        loop {
            sleep(TICK).await;
            let served_for = locked(&self.served_since).map(|since| since.elapsed()).unwrap_or_default();
            match verdict(self.age_under_helm(), served_for, *helms_timeout) {
                Verdict::Run => cancel.resume(),
                Verdict::Suspend if cancel.is_suspended() => {}
                Verdict::Suspend => {
                    cancel.suspend();
                    tell_of_waiting("helm is suspended until the release's Lease can be renewed");
                }
                Verdict::Stop => break cancel.resume(),
                Verdict::Kill => break cancel.suspend(),
            }
        }
        let failure = locked(&self.last_failure).take().unwrap_or_else(|| "the cluster does not answer".to_owned());
        format!("it could not be renewed: {failure}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helm_never_runs_beyond_its_lease_and_is_ended_only_if_another_run_can_take_that() {
        for (age, served_for, want) in [
            (10, 0, Verdict::Run),
            (10, 9, Verdict::Run),
            (11, 0, Verdict::Suspend),
            (200, 0, Verdict::Suspend),
            (200, 8, Verdict::Suspend),
            (14, 9, Verdict::Stop),
            (16, 9, Verdict::Kill),
            (311, 0, Verdict::Kill),
        ] {
            let [age, served_for, helms_timeout] = [age, served_for, 300].map(Duration::from_secs);
            assert_eq!(verdict(age, served_for, helms_timeout), want, "{age:?} {served_for:?}");
        }
    }
}
