//! Takes a release's Lease, and waits for whoever else is at work on it.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use futures::future::OptionFuture;

use super::marks::{Marks, Stamps};
use super::planning::Planned;
use super::prefetch::Prefetch;
use crate::cluster::{Lock, locked};
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::{Input, Release};
use crate::plan::change::Seen;
use crate::plan::{Desired, Goal, LeaseState, Observed, Step, Work, next_step};
use crate::process::Patience;

pub struct LockedRelease<'a> {
    /// Its `cancel` also stops when the Lease is lost.
    pub release: Release<'a>,
    /// Absent if `--dry-run` is among helm's arguments, and then nothing can be written.
    pub lock: Option<Lock>,
    pub prefetch: Arc<Prefetch>,
    seen: Mutex<Seen>,
    /// They need no Lease, and so can be written while it is freed.
    stamps_due: Mutex<Option<Stamps>>,
}

fn work_of(release: &Release, revision: u32) -> (u32, Work) {
    (revision, if release.settings.rolls_back { Work::AtomicUpgrade } else { Work::Upgrade })
}

impl<'a> LockedRelease<'a> {
    pub async fn take(release: Release<'a>, goal: Goal) -> Result<Self> {
        Self::take_as(release, goal, None).await
    }

    /// Claims the revision that the plan will make, and asks for what its turn will need.
    pub async fn take_for(release: Release<'a>, planned: &Planned) -> Result<Self> {
        Self::take_as(release, planned.situation.goal(), Some(planned)).await
    }

    async fn take_as(release: Release<'a>, goal: Goal, planned: Option<&Planned>) -> Result<Self> {
        let mut patience = release.patience(release.input.policy.lock_timeout());
        let mut locked = Self {
            release: release.clone(),
            lock: None,
            prefetch: Arc::default(),
            seen: Mutex::default(),
            stamps_due: Mutex::default(),
        };
        if !release.settings.is_dry_run {
            let (cluster, id) = (release.cluster.clone(), release.id.clone());
            let work = planned.and_then(|plan| plan.expected_revision()).map(|revision| work_of(&release, revision));
            let lock = Lock::take(cluster, id, &release.cancel, release.lease_terms(), work, &mut patience).await?;
            locked.release.cancel = lock.cancel().clone();
            locked.lock = Some(lock);
        }

        if let Some(planned) = planned.filter(|_| !release.input.hooks_come_first) {
            locked.prefetch.send(&release, &planned.requests);
        }
        if let Err(error) = locked.await_helm(goal, &mut patience).await {
            locked.free().await;
            return Err(error);
        }

        // Those reads went out beside the listing, so they hold only if no helm has run since the plan.
        let is_as_planned = match (locked.seen().history.latest(), planned.and_then(|plan| plan.latest())) {
            (Some(now), Some(then)) => now.is_unchanged(then),
            (now, then) => now.is_none() && then.is_none(),
        };
        if !is_as_planned {
            locked.prefetch.forget();
        }
        Ok(locked)
    }

    /// Returns once the Lease is ours, if it can be had, and no helm is at work on the release.
    pub async fn await_turn(&self, goal: Goal, expected: Option<u32>) -> Result<()> {
        self.prefetch.forget();
        let mut patience = self.release.patience(self.release.input.policy.lock_timeout());
        if let Some(lock) = &self.lock {
            lock.take_again(expected.map(|revision| work_of(&self.release, revision)), &mut patience).await?;
        }
        self.await_helm(goal, &mut patience).await
    }

    async fn await_helm(&self, goal: Goal, patience: &mut Patience<'_>) -> Result<()> {
        let release = &self.release;
        let desired = Desired { goal, timeout: release.settings.timeout };
        let mut records = release.cluster.records.as_ref().map(|records| records.watch(&release.id));
        loop {
            let mut seen =
                Seen { history: release.cancel.unless_stopped(release.history()).await??, ..Seen::default() };
            if let Some(lock) = &self.lock {
                lock.saw(&seen.history);
                seen.lease = LeaseState { holder: None, claim: lock.standing_claim().await };
                seen.has_namespace = lock.has_namespace().await;
            }
            let observed = Observed { history: seen.history.clone(), lease: seen.lease.clone(), ..Observed::default() };
            let who_works = || match next_step(&desired, &observed, &release.input.policy, release.cluster.now()) {
                Step::Wait(who) => Some(who),
                _ => None,
            };
            if who_works().is_none() {
                *locked(&self.seen) = seen;
                return Ok(());
            }

            self.prefetch.forget();
            // The wait also ends by the clock, when the record has grown stale.
            while let Some(who) = who_works() {
                let hint = "if that helm is known to be dead, lower --stale-after; or raise --lock-timeout";
                let pause = patience.wait_or_give_up(&who, hint);
                let Some(records) = &mut records else {
                    pause.await?;
                    break;
                };
                tokio::select! {
                    biased;
                    paused = pause => paused?,
                    _ = records.next() => break,
                }
            }
        }
    }

    /// What was last seen of the release while it was ours.
    pub fn seen(&self) -> Seen {
        locked(&self.seen).clone()
    }

    pub fn loss(&self) -> Option<Diagnostic> {
        self.lock.as_ref()?.loss()
    }

    /// Goes on with another input of the same release on the same cluster.
    pub fn use_input(&mut self, input: Input) {
        self.release.input = Cow::Owned(input);
    }

    /// They are written with [`Self::stamp`], or at the end.
    pub fn stamp_later(&self, stamps: Stamps) {
        *locked(&self.stamps_due) = Some(stamps);
    }

    /// Call it before anything else reads or writes the release's records.
    pub async fn stamp(&self) {
        let due = locked(&self.stamps_due).take();
        if let Some((marks, due)) = Marks::of(&self.release).zip(due) {
            marks.stamp(&due.history, due.searched.as_deref(), due.fingerprint.as_ref()).await;
        }
    }

    pub async fn free(mut self) {
        let lock = self.lock.take();
        futures::join!(self.stamp(), OptionFuture::from(lock.map(Lock::free)));
    }
}
