//! Writes to live objects.

use std::time::Duration;

use futures::future::try_join_all;
use serde_json::{Value as Json, json};

use super::unless_stale;
use crate::cluster::{Address, Write, Writer};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::engine::Release;
use crate::execute::watches::watch_until;
use crate::manifest::{LiveObject, Metadata, ObjectRef, managers, successor};
use crate::plan::change::Performed;
use crate::plan::deletion::ORIGIN;
use crate::plan::{Goal, Patch};

/// For a patch to the managed fields, whose entries move whenever a controller writes.
const TRIES: usize = 5;
/// Even an empty one takes ten seconds, and a way back must not fail on a `timeout` that is meant for pods.
const LEAST_WAIT_FOR_NAMESPACE: Duration = Duration::from_mins(2);

/// An object that may not be marked is one that helm may not change either.
pub async fn note_origins(release: &Release<'_>, writer: &Writer<'_>, origins: &[(ObjectRef, String)]) -> Result<()> {
    let mut marking = Vec::new();
    for (object, origin) in origins {
        marking.push(async move {
            let patch = json!({"metadata": {"annotations": {ORIGIN: origin}}});
            match writer.write(&release.locate(object)?, Write::OwnMergePatch, &patch).await {
                Err(error) if !matches!(error.code, 400 | 403 | 404 | 422) => Err(Diagnostic::from(error)),
                _ => Ok(()),
            }
        });
    }
    try_join_all(marking).await.map(drop)
}

pub async fn confirm(release: &Release<'_>, object: &ObjectRef, seen: &LiveObject) -> Result<()> {
    // An autoscaler may have acted since the release was observed.
    let live = release.cluster.get(&release.locate(object)?).await?.map(LiveObject::from);
    match live.is_some_and(|live| live.uid() == seen.uid() && live.body["spec"] == seen.body["spec"]) {
        true => Ok(()),
        false => Err(Diagnostic::new(format!("{object} has changed meanwhile")).of_kind(Kind::Stale)),
    }
}

pub async fn create_namespace(writer: &Writer<'_>, name: &str, how: Write, body: &Json) {
    // If it cannot be made, helm will say so.
    let _ = writer.write(&Address::namespace(name), how, body).await;
}

pub async fn patch(release: &Release<'_>, writer: &Writer<'_>, object: &ObjectRef, patch: &Patch) -> Result<()> {
    let address = release.locate(object)?;
    let patched = match patch {
        Patch::Merge(patch) => {
            return writer.write(&address, Write::MergePatch, patch).await.map(drop).map_err(unless_stale);
        }
        Patch::Json(patch) => writer.patch(&address, patch).await,
    };
    match patched {
        Ok(live) => give_up_fields(release, writer, &address, Some(live), managers::releasing_repairs).await,
        // Its dry run has passed, so a path that it tests or removes has changed since.
        Err(error) if error.code == 422 => Err(Diagnostic::from(error).of_kind(Kind::Stale)),
        Err(error) => Err(unless_stale(error)),
    }
}

pub async fn release_replicas(release: &Release<'_>, writer: &Writer<'_>, workload: &ObjectRef) -> Result<()> {
    let address = release.locate(workload)?;
    let live = release.cluster.get(&address).await?;
    give_up_fields(release, writer, &address, live, managers::releasing_replicas).await
}

/// A repair wakes the object's controller, whose answer may come between reading `live` and patching it.
async fn give_up_fields(
    release: &Release<'_>,
    writer: &Writer<'_>,
    address: &Address,
    mut live: Option<Json>,
    patch_for: fn(&LiveObject) -> json_patch::Patch,
) -> Result<()> {
    let mut tries = 1;
    while let Some(patch) = live.map(|live| patch_for(&live.into())).filter(|patch| !patch.is_empty()) {
        match writer.patch(address, &patch).await {
            Err(refused) if refused.code == 422 && tries < TRIES => tries += 1,
            outcome => return outcome.map(drop).map_err(unless_stale),
        }
        live = release.cluster.get(address).await?;
    }
    Ok(())
}

pub async fn await_deletion(release: &Release<'_>, object: &ObjectRef, uid: &str, goal: Goal) -> Result<()> {
    let (cluster, address) = (&release.cluster, release.locate(object)?);
    let least = if object.is_namespace() && goal != Goal::Present { LEAST_WAIT_FOR_NAMESPACE } else { Duration::ZERO };
    let mut patience = release.patience(release.settings.timeout.max(least));
    while let Some(live) = cluster.get(&address).await?.map(LiveObject::from).filter(|live| live.uid() == uid) {
        let why = format!("{object} is still being deleted (finalizers: {})", json!(live.metadata.finalizers));
        let gone = watch_until(cluster, &address, |live| live.is_none_or(|live| live.uid() != uid).then_some(()));
        if !patience.wait_for(&why, gone).await? {
            return Err(Diagnostic::new(why).hint("once it is gone, run the command again"));
        }
    }
    Ok(())
}

pub async fn restore(
    release: &Release<'_>,
    writer: &Writer<'_>,
    object: &ObjectRef,
    live: &LiveObject,
) -> Result<Performed> {
    let address = release.locate(object)?;
    if release.cluster.get(&address).await?.is_some() {
        return Ok(Performed::Needless);
    }
    writer.write(&address, Write::Create, &successor::restorable(object, live)).await?;
    // Helm's next apply must find the fields that it managed.
    let managers = json!({"metadata": {"managedFields": live.body["metadata"]["managedFields"]}});
    writer.write(&address, Write::OwnMergePatch, &managers).await?;
    Ok(Performed::Done)
}
