//! Takes a release's Lease and keeps it alive. Nothing else gives the right to write.

mod keep_alive;
mod writer;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use keep_alive::{OVERDUE_AFTER, keep_alive};
use tokio::task::JoinHandle;
use tokio::time::timeout;
pub use writer::Writer;

use super::lease::{LEASE_DURATION, Lease};
use super::{ApiError, Cluster, Watch, locked};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::plan::{Claim, History, Work};
use crate::process::{self, Cancel, Patience};

/// For so long a renewal of its claim lets helm start without another.
const CLAIM_IS_FRESH_FOR: Duration = Duration::from_secs(1);

/// The right to change one release. It rests on a Lease wherever the account may have one.
pub struct Lock {
    shared: Arc<Shared>,
    renewal: JoinHandle<()>,
    /// What [`Self::renew_claim`] has stored, and when that was sent.
    renewed_claim: Mutex<Option<(Claim, Instant)>>,
}

pub struct Terms {
    pub helms_timeout: Duration,
    pub tell_of_waiting: Box<dyn Fn(&str) + Send + Sync>,
    pub warn: Box<dyn Fn(Diagnostic) + Send + Sync>,
}

struct Shared {
    cluster: Arc<Cluster>,
    release: ReleaseId,
    /// Differs for each lock, so that two tasks of one run exclude each other too.
    run: String,
    holder: String,
    cancel: Cancel,
    terms: Terms,
    /// Absent without the right to Leases, and while the namespace does not exist.
    held: tokio::sync::Mutex<Option<Held>>,
    /// When the last renewal was sent, by two clocks: the steady one stands still while the machine sleeps.
    renewed: Mutex<Option<(Instant, SystemTime)>>,
    runs_helm: AtomicBool,
    /// It was taken, but may not be renewed.
    is_forgone: AtomicBool,
    awaits_namespace: AtomicBool,
    lost: Mutex<Option<String>>,
    /// No record is unfinished, so the claim explains nothing and may go.
    settled: AtomicBool,
}

struct Held {
    lease: Lease,
    claim: Option<Claim>,
}

/// An admission webhook that names no code refuses with 400.
fn is_refusal(error: &ApiError) -> bool {
    matches!(error.code, 400 | 403 | 422)
}

impl Lock {
    /// Waits for whoever holds the Lease. Claiming the `expected` revision together with it saves a write.
    pub async fn take(
        cluster: Arc<Cluster>,
        release: ReleaseId,
        cancel: &Cancel,
        terms: Terms,
        expected: Option<(u32, Work)>,
        patience: &mut Patience<'_>,
    ) -> Result<Self> {
        let run = format!("{:016x}", rand::random::<u64>());
        let shared = Arc::new(Shared {
            cluster,
            release,
            holder: format!("orch on {} (process {}, run {run})", process::host_name(), std::process::id()),
            run,
            cancel: cancel.suspendable_child(),
            terms,
            held: tokio::sync::Mutex::default(),
            renewed: Mutex::default(),
            runs_helm: AtomicBool::new(false),
            is_forgone: AtomicBool::new(false),
            awaits_namespace: AtomicBool::new(false),
            lost: Mutex::default(),
            settled: AtomicBool::new(false),
        });
        let renewal = process::spawn_vital(keep_alive(shared.clone()));
        let lock = Self { renewal, shared, renewed_claim: Mutex::default() };
        lock.take_again(expected, patience).await?;
        Ok(lock)
    }

    /// Does nothing if it is held. It may not have been, as long as the namespace was missing.
    pub async fn take_again(&self, expected: Option<(u32, Work)>, patience: &mut Patience<'_>) -> Result<()> {
        let shared = &self.shared;
        if shared.held.lock().await.is_some() {
            return Ok(());
        }
        let own_claim = expected.map(|(revision, work)| shared.claim(revision, work));
        let mut previous: Option<Lease> = None;
        let mut watch: Option<Watch<Lease>> = None;
        shared.awaits_namespace.store(false, Ordering::Relaxed);
        loop {
            // A retried request may have made it ours already.
            let foreign = previous.as_ref().filter(|lease| lease.holder() != shared.holder);
            let lock = foreign.map(|lease| shared.cluster.state_of(lease)).unwrap_or_default();
            let attempt = match lock.holder {
                Some(holder) => Err(format!("{holder} is changing the release")),
                None => Ok(shared.write(previous.as_ref(), lock.claim.or(own_claim.clone())).await),
            };
            let read = match attempt {
                Ok(Ok(held)) => {
                    *shared.held.lock().await = Some(held);
                    return Ok(());
                }
                Ok(Err(error)) if error.is_not_found() && previous.is_none() => {
                    shared.awaits_namespace.store(true, Ordering::Relaxed);
                    return Ok(());
                }
                Ok(Err(error)) if !error.is_conflict() && !error.is_not_found() => Err(error),
                Ok(Err(_)) => {
                    // What the watch has seen may be older than this conflict.
                    watch = None;
                    shared.cancel.unless_stopped(shared.cluster.lease(&shared.release)).await?
                }
                Err(who) => {
                    let watch = watch.get_or_insert_with(|| shared.cluster.watch_lease(&shared.release));
                    // A Lease lapses without any event, so it is judged again after each pause.
                    tokio::select! {
                        biased;
                        paused = patience.wait_or_give_up(&who, "let that run finish, or raise --lock-timeout") => {
                            paused?;
                            continue;
                        }
                        changed = watch.next() => changed.map(|found| found.first().cloned()),
                    }
                }
            };
            previous = match read {
                Ok(lease) => lease,
                Err(error) if is_refusal(&error) => {
                    shared.warn_of_no_lease(&error);
                    return Ok(());
                }
                Err(error) => return Err(Diagnostic::from(error).context("cannot take the release's Lease")),
            };
        }
    }

    /// Stops with the run, and when the Lease is lost. Run the release's hooks under it.
    pub fn cancel(&self) -> &Cancel {
        &self.shared.cancel
    }

    /// Frees the Lease. It stays, with its claim, for as long as it explains an unfinished record.
    pub async fn free(self) {
        let shared = &self.shared;
        let freeing = async {
            let Some(Held { lease, claim }) = shared.held.lock().await.take() else { return };
            let settled = shared.settled.load(Ordering::Relaxed) || claim.is_none();
            if !settled || shared.cluster.delete_lease(&shared.release, &lease).await.is_err() {
                // If this fails too, the Lease lapses.
                let _ = shared.cluster.write_lease(&shared.release, Some(&lease), None, claim.as_ref()).await;
            }
        };
        let _ = timeout(Duration::from_secs(3), freeing).await;
    }

    /// As records name it. A Lease that is left to lapse must not show that this run's helm is dead.
    pub fn run(&self) -> String {
        let suffix = if self.shared.is_forgone.load(Ordering::Relaxed) { "-unlocked" } else { "" };
        format!("{}{suffix}", self.shared.run)
    }

    /// What the last run to start helm was doing.
    pub async fn standing_claim(&self) -> Option<Claim> {
        self.shared.held.lock().await.as_ref().and_then(|held| held.claim.clone())
    }

    /// The only way to one. It fails unless the Lease is still ours.
    pub async fn writer(&self) -> Result<Writer<'_>> {
        self.confirm().await?;
        Ok(Writer::new(&self.shared.cluster, &self.shared.release))
    }

    pub fn saw(&self, history: &History) {
        let is_unfinished = history.latest().is_some_and(|latest| latest.status.is_unfinished());
        self.shared.settled.store(!is_unfinished, Ordering::Relaxed);
    }

    /// What taking the Lease has shown of the release's namespace.
    pub async fn has_namespace(&self) -> Option<bool> {
        if self.shared.awaits_namespace.load(Ordering::Relaxed) {
            return Some(false);
        }
        self.shared.held.lock().await.is_some().then_some(true)
    }

    /// It asks the cluster only after an outage or a suspension.
    async fn confirm(&self) -> Result<()> {
        if self.shared.age() >= OVERDUE_AFTER {
            self.renew_now(None).await?;
        }
        self.loss().map_or(Ok(()), Err)
    }

    /// Renews the claim that came with the Lease, beside another request, so that [`Self::claim`] need not wait.
    pub async fn renew_claim(&self) {
        let Some(own) = self.standing_claim().await.filter(|claim| claim.run == self.shared.run) else { return };
        let sent = Instant::now();
        if self.renew_now(None).await.is_ok() {
            *locked(&self.renewed_claim) = Some((Claim { until: 0, ..own }, sent));
        }
    }

    /// Says on the Lease what helm is about to do, which also shows that it can be renewed. Then call `helm_has_ended`.
    pub async fn claim(&self, revision: u32, operation: Work) -> Result<()> {
        self.shared.settled.store(false, Ordering::Relaxed);
        let (claim, renewed) = (self.shared.claim(revision, operation), locked(&self.renewed_claim).take());
        let stands = renewed.is_some_and(|(renewed, sent)| {
            renewed == claim && sent.elapsed().max(self.shared.age()) < CLAIM_IS_FRESH_FOR
        });
        if !stands {
            self.renew_now(Some(claim)).await?;
        }
        self.shared.runs_helm.store(true, Ordering::Relaxed);
        self.loss().map_or(Ok(()), Err)
    }

    pub fn helm_has_ended(&self) {
        self.shared.runs_helm.store(false, Ordering::Relaxed);
    }

    /// The loss of the Lease, if the helm that made `revision` has run without it. A newer revision is reason to ask.
    pub async fn loss_after_helm(&self, revision: u32, history: Option<&History>) -> Option<Diagnostic> {
        let is_followed = history.and_then(History::latest).is_some_and(|latest| latest.number > revision);
        // If the cluster does not tell, the next write asks again.
        let _ = if is_followed { self.renew_now(None).await } else { self.confirm().await };
        self.loss()
    }

    async fn renew_now(&self, claim: Option<Claim>) -> Result<()> {
        let shared = &self.shared;
        match shared.cancel.unless_stopped(shared.renew(claim)).await? {
            Ok(()) => {}
            Err(error) if is_refusal(&error) => {
                shared.warn_of_no_lease(&error);
                shared.is_forgone.store(true, Ordering::Relaxed);
                let held = shared.held.lock().await.take();
                *locked(&shared.renewed) = None;
                if let Some(held) = held {
                    let _ = shared.cluster.delete_lease(&shared.release, &held.lease).await;
                }
            }
            Err(error) => return Err(Diagnostic::from(error).context("cannot renew the release's Lease")),
        }
        Ok(())
    }

    pub fn loss(&self) -> Option<Diagnostic> {
        let reason = locked(&self.shared.lost).clone()?;
        Some(
            Diagnostic::new(format!("stopped, because the release's Lease was lost: {reason}"))
                .hint("run the command again"),
        )
    }
}

impl Shared {
    fn claim(&self, revision: u32, operation: Work) -> Claim {
        Claim { run: self.run.clone(), revision, operation, until: 0 }
    }

    async fn write(&self, previous: Option<&Lease>, mut claim: Option<Claim>) -> Result<Held, ApiError> {
        let sent = (Instant::now(), SystemTime::now());
        if let Some(own) = claim.as_mut().filter(|claim| claim.run == self.run) {
            own.until = self.cluster.now().as_second() + LEASE_DURATION.as_secs().cast_signed();
        }
        let lease = self.cluster.write_lease(&self.release, previous, Some(&self.holder), claim.as_ref()).await?;
        *locked(&self.renewed) = Some(sent);
        Ok(Held { lease, claim })
    }

    /// The time since the last renewal, or none without a Lease.
    fn age(&self) -> Duration {
        let renewed = *locked(&self.renewed);
        renewed.map_or(Duration::ZERO, |(steady, wall)| steady.elapsed().max(wall.elapsed().unwrap_or_default()))
    }

    /// Renews with `claim`, or else with the one that stands. It notes a Lease that is lost.
    async fn renew(&self, claim: Option<Claim>) -> Result<(), ApiError> {
        let mut slot = self.held.lock().await;
        let Some(held) = slot.as_mut() else { return Ok(()) };
        let claim = claim.or(held.claim.clone());
        loop {
            match self.write(Some(&held.lease), claim.clone()).await {
                Ok(renewed) => break *held = renewed,
                Err(error) if !error.is_conflict() && !error.is_not_found() => return Err(error),
                Err(_) => {}
            }
            match self.cluster.lease(&self.release).await? {
                Some(lease) if lease.holder() == self.holder => held.lease = lease,
                found => {
                    // An uninstall may take the namespace, and so the Lease, with it. But after a long silence, another
                    // run may have come and gone.
                    let uninstalls = claim.is_some_and(|claim| claim.operation == Work::Uninstall);
                    let is_expected = found.is_none() && uninstalls && self.age() < keep_alive::OVERDUE_AFTER;
                    *slot = None;
                    *locked(&self.renewed) = None;
                    let reason =
                        found.map_or("it was deleted".to_owned(), |lease| format!("`{}` took it", lease.holder()));
                    if !is_expected {
                        // Before the slot is let go: whoever finds it empty must not think that no Lease was needed.
                        self.lose(reason);
                    }
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn lose(&self, reason: String) {
        *locked(&self.lost) = Some(reason);
        self.cancel.stop();
    }

    fn warn_of_no_lease(&self, refusal: &ApiError) {
        let warning = Diagnostic::new("cannot take Leases, so nothing keeps two runs apart, as under helmfile");
        (self.terms.warn)(warning.note(refusal.brief()));
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.renewal.abort();
    }
}
