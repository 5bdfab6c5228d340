//! Does for a locked release what `plan::change` asks.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::lease::LockedRelease;
use super::marks::{Marks, Stamps};
use super::planning::{Planned, deprecations};
use super::reader::ClusterReader;
use super::{late_writes, operations};
use crate::cluster::Lock;
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::{Digest, Engine, Event, Input};
pub use crate::plan::change::RolledBack;
use crate::plan::change::{self, AwaitedKind, Earns, Performed, Seen};
use crate::plan::rollback::Undo;
use crate::plan::runs::Provenance;
use crate::plan::{
    Action, Declaration, Executed, Executor, Finding, Goal, Operation, Reader, ReleasePlan, Reply, Situation,
};

struct ClusterExecutor<'a> {
    locked: &'a LockedRelease<'a>,
    reader: ClusterReader<'a>,
}

/// Observes the release anew, takes its steps, and marks its records.
pub async fn carry_out(locked: &LockedRelease<'_>, planned: &Planned) -> Executed {
    let reader = ClusterReader::new(&locked.release, planned.digest.clone(), planned.render.clone());
    let executor = ClusterExecutor { locked, reader: reader.with_prefetch(&locked.prefetch) };
    let executed = change::carry_out(&executor, planned).await;
    if locked.loss().is_some() {
        Box::pin(late_writes::note(&locked.release, planned, &executed)).await;
    }
    executed
}

/// It takes the Lease itself.
pub async fn roll_back(engine: &Engine, input: Input, undo: Undo) -> Result<RolledBack> {
    let input = Input { undo: Some(undo.clone()), ..input };
    let locked = LockedRelease::take(engine.open(&input).await?, Goal::Present).await?;
    let outcome = {
        let reader = ClusterReader::new(&locked.release, Digest::default(), None).with_prefetch(&locked.prefetch);
        change::go_back(&ClusterExecutor { locked: &locked, reader }, undo).await
    };
    let outcome = outcome.map_err(|error| locked.loss().unwrap_or(error));
    locked.free().await;
    outcome
}

impl Executor for ClusterExecutor<'_> {
    fn reader(&self) -> &dyn Reader {
        &self.reader
    }

    fn declaration(&self) -> Arc<Declaration> {
        self.locked.release.declaration()
    }

    fn await_turn(&self, goal: Goal, expected: Option<u32>) -> Reply<'_, ()> {
        Box::pin(self.locked.await_turn(goal, expected))
    }

    fn seen(&self) -> Seen {
        self.locked.seen()
    }

    fn run(&self) -> String {
        self.locked.lock.as_ref().map(Lock::run).unwrap_or_default()
    }

    fn provenance(&self) -> (Provenance, i64) {
        (
            self.locked.release.engine.provenance.get().cloned().unwrap_or_default(),
            jiff::Timestamp::now().as_microsecond(),
        )
    }

    fn loss(&self) -> Option<Diagnostic> {
        self.locked.loss()
    }

    fn is_stopped(&self) -> bool {
        self.locked.release.cancel.is_stopped()
    }

    fn rediscover(&self) -> Reply<'_, ()> {
        self.locked.prefetch.forget();
        self.reader.reply(async { self.locked.release.cluster.rediscover().await.map(drop) })
    }

    fn await_kinds<'a>(&'a self, kinds: &'a [AwaitedKind], within: Duration) -> Reply<'a, Option<&'a AwaitedKind>> {
        if !kinds.is_empty() {
            self.locked.prefetch.forget();
        }
        self.reader.reply(operations::await_kinds(&self.locked.release, kinds, within))
    }

    fn perform<'a>(&'a self, operation: &'a Operation, plan: &'a ReleasePlan) -> Reply<'a, Performed> {
        Box::pin(async {
            self.locked.prefetch.forget();
            self.locked.stamp().await;
            operations::perform(self.locked, operation, plan).await
        })
    }

    fn stamp<'a>(&'a self, after: &'a ReleasePlan, earns: Earns) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let (release, Situation { history, base, .. }) = (&self.locked.release, &after.situation);
            if Marks::of(release).is_none() {
                return;
            }
            let deployed = after.revision().and_then(|number| self.reader.record(number));
            let earned = match self.reader.last_render().zip(deployed).filter(|_| earns != Earns::Nothing) {
                Some((render, deployed)) => {
                    release.fingerprints().earned_after_helm(&self.reader.digest, &render, &deployed, base).await
                }
                None => None,
            };
            // A release that is skipped could not be warned of.
            let is_current = deprecations(&release.cluster, base, Action::None).await.is_empty();
            let fingerprint = earned.filter(|_| earns == Earns::Fingerprint && is_current);
            self.locked.stamp_later(Stamps { history: history.clone(), searched: after.searched.clone(), fingerprint });
            // The way back goes on to observe the release.
            if after.situation.release.undo.is_some() {
                self.locked.stamp().await;
            }
        })
    }

    fn tell_of_repair(&self, repair: &Finding) {
        self.locked.release.tell(Event::Repaired(repair.text.clone()));
    }

    fn hide_secrets<'a>(&'a self, situation: &'a Situation, error: Diagnostic) -> BoxFuture<'a, Diagnostic> {
        Box::pin(async move { self.locked.release.hide_failure(&situation.manifests(), error).await })
    }
}
