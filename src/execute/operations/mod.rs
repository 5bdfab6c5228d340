//! Performs operations. Each needs a `Writer`, and so the release's Lease.

mod helm;
mod journal;
mod kinds;
mod objects;
mod pods;
mod records;
mod stuck_helm;
mod transfer;
mod waits;

use std::time::Duration;

pub use kinds::await_kinds;

use super::lease::LockedRelease;
use super::marks::Marks;
use super::prefetch::Prefetch;
use crate::cluster::{ApiError, Lock};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::engine::Release;
use crate::plan::change::Performed;
use crate::plan::{Operation, ReleasePlan};

/// How long restoring an object may take once the run was told to stop.
const LAST_RESTORE: Duration = Duration::from_secs(5);

pub async fn perform(locked: &LockedRelease<'_>, operation: &Operation, plan: &ReleasePlan) -> Result<Performed> {
    let release = &locked.release;
    let Some(lock) = &locked.lock else { return Box::pin(helm::rehearse(release, operation, plan)).await };
    if matches!(operation, Operation::Helm { .. }) {
        Box::pin(waits::await_webhooks(release, plan)).await?;
    }
    let performing = Box::pin(perform_locked(release, lock, &locked.prefetch, operation, plan));
    match operation {
        // These go on after a signal: helm has its own way to end, and the others clear up after it.
        Operation::Helm { .. } | Operation::NoteRollback(_) | Operation::MarkDeployed(_) => performing.await,
        Operation::Restore { .. } => {
            let limit =
                if release.cancel.is_stopped() { LAST_RESTORE } else { release.settings.timeout.max(LAST_RESTORE) };
            let restored = tokio::time::timeout(limit, performing).await;
            restored.unwrap_or_else(|_| Err(Diagnostic::new("the cluster does not answer")))
        }
        _ => release.cancel.unless_stopped(performing).await?,
    }
}

async fn perform_locked(
    release: &Release<'_>,
    lock: &Lock,
    prefetch: &Prefetch,
    operation: &Operation,
    plan: &ReleasePlan,
) -> Result<Performed> {
    let (writer, marks) = (&lock.writer().await?, Marks::of(release));
    match operation {
        Operation::MarkFailed { revision, why } => records::mark_failed(release, writer, revision, why).await?,
        Operation::MarkSuperseded(revision) => records::mark_superseded(release, writer, *revision).await?,
        Operation::MarkDeployed(revision) => records::mark_deployed(release, writer, *revision).await?,
        Operation::EditRecord { revision, edit } => records::edit(release, writer, *revision, edit).await?,
        Operation::TakeFrom { owner, objects } => transfer::take_from(release, owner, objects).await?,
        Operation::GiveTo { owner, text, run } => transfer::give_to(release, owner, text, run).await?,
        Operation::RestoreRecord { revision, entry } => {
            let Some(kept) = &entry.record else { return Ok(Performed::Needless) };
            writer.restore_record(release.records()?, *revision, kept).await.map_err(unless_stale)?;
        }

        Operation::NoteOrigins(origins) => objects::note_origins(release, writer, origins).await?,
        Operation::NoteIncomplete { object, scale } if let Some(marks) = &marks => {
            marks.note_incomplete(plan, object, *scale).await.map_err(unless_stale)?;
        }
        Operation::NoteRollback(revision) if let Some(marks) = &marks => marks.own_up_to(revision).await,
        Operation::ForgetFingerprint if let Some(marks) = &marks => match marks.forget_fingerprint().await {
            Err(error) if error.is_forbidden() => {
                let warning = Diagnostic::new("cannot note that its CRD goes back, so the next run may skip it");
                release.warn(warning.note(error.brief()).hint("deploy it with `sync`"));
            }
            forgotten => forgotten.map_err(unless_stale)?,
        },
        Operation::NoteIncomplete { .. } | Operation::NoteRollback(_) | Operation::ForgetFingerprint => {
            return Ok(Performed::Needless);
        }
        Operation::Journal { header, entry, drops, replaces } => {
            return futures::join!(journal::store(release, header, entry, drops, *replaces), lock.renew_claim()).0;
        }
        Operation::NoteUndoing(header) => journal::note(release, header).await,
        Operation::ForgetEntry(number) => release.records()?.journal().forget(&release.owner(), *number).await?,
        Operation::ForgetJournal => return journal::forget_all(release).await,
        Operation::Confirm { object, live } => objects::confirm(release, object, live).await?,

        Operation::CreateNamespace { name, how, body } => objects::create_namespace(writer, name, *how, body).await,
        Operation::ApplyCrd(crd) => kinds::apply_crd(release, writer, crd).await?,
        Operation::Create { object, how, body } => {
            writer.write(&release.locate(object)?, *how, body).await.map_err(unless_stale)?;
        }
        Operation::Patch { object, patch } => objects::patch(release, writer, object, patch).await?,
        Operation::ReleaseReplicas(workload) => objects::release_replicas(release, writer, workload).await?,
        Operation::Delete(deletion) => {
            writer.delete(&release.locate(deletion.object())?, deletion).await.map_err(unless_stale)?;
        }
        Operation::AwaitDeletion { object, uid } => {
            objects::await_deletion(release, object, uid, plan.situation.goal()).await?
        }
        Operation::Restore { object, live } => return objects::restore(release, writer, object, live).await,

        Operation::AwaitReady(objects) => waits::await_ready(release, &plan.situation.wanted, objects).await?,
        Operation::Helm { step, options } => {
            let end = Box::pin(helm::run(release, lock, writer, prefetch, *step, options, plan)).await?;
            return Ok(Performed::RanHelm(Box::new(end)));
        }
    }
    Ok(Performed::Done)
}

/// A write that meets a conflict, or misses its object, rests on an observation that no longer holds.
fn unless_stale(error: ApiError) -> Diagnostic {
    let is_stale = error.is_conflict() || error.is_not_found();
    if is_stale { Diagnostic::from(error).of_kind(Kind::Stale) } else { error.into() }
}
