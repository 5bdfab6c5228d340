//! Replaces the pods that hold up a StatefulSet.

use std::pin::pin;
use std::time::Duration;

use futures::future::{select, try_join_all};
use k8s_openapi::api::apps::v1::StatefulSetStatus;
use serde_json::Value as Json;

use crate::cluster::Lock;
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::engine::Release;
use crate::execute::watches::watch_until;
use crate::manifest::{LiveObject, Metadata, Pod, WorkloadSpec};
use crate::plan::{HelmStep, StuckPod};

/// How long a StatefulSet's controller may take to see a change once helm has ended.
const CONTROLLER_SEES_WITHIN: Duration = Duration::from_secs(30);

/// Runs `helm`, and deletes each pod as soon as its StatefulSet has the change, since helm may wait for it.
pub async fn replacing<T>(
    release: &Release<'_>,
    lock: &Lock,
    pods: &[StuckPod],
    step: HelmStep,
    helm: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut replacements = Vec::new();
    for pod in pods {
        replacements.push(replace(release, lock, pod, step));
    }
    let mut replacing = pin!(try_join_all(replacements));
    let mut helm = pin!(helm);

    tokio::select! {
        outcome = &mut helm => {
            let printed = outcome?;
            let late = |_| Diagnostic::new("a StatefulSet has not taken up the change, so its stuck pod is still there");
            tokio::time::timeout(CONTROLLER_SEES_WITHIN, replacing).await.map_err(late)??;
            Ok(printed)
        }
        replaced = &mut replacing => helm.await.and_then(|printed| replaced.map(|_| printed)),
    }
}

async fn replace(
    release: &Release<'_>,
    lock: &Lock,
    StuckPod { deletion, set, images }: &StuckPod,
    step: HelmStep,
) -> Result<()> {
    let cluster = &release.cluster;
    let (pod, set) = (release.locate(deletion.object())?, release.locate(set)?);
    let if_stuck =
        |live: &Json| Some(Pod::read(live)).filter(|live| live.uid() == deletion.uid() && !live.troubles().is_empty());
    let mut patience = release.patience(Duration::MAX);
    loop {
        let Some(stuck) = cluster.get(&pod).await?.as_ref().and_then(if_stuck) else { return Ok(()) };
        let has_changed = |set: Option<&LiveObject>| set.is_some_and(|set| has_newer_template(set, images, &stuck));
        if has_changed(cluster.get(&set).await?.map(LiveObject::from).as_ref()) {
            return match lock.writer().await?.delete(&pod, deletion).await {
                // Its StatefulSet has replaced it meanwhile.
                Err(error) if error.is_conflict() => Ok(()),
                // The rest of a way back must not depend on it.
                Err(error) if error.is_forbidden() && matches!(step, HelmStep::Rollback(_)) => {
                    release.warn(Diagnostic::from(error).context(format_args!("{} stays stuck", pod.id)));
                    Ok(())
                }
                // That the pod stays stuck is known, which is not so after a read that fails.
                Err(error) if error.is_forbidden() => Err(Diagnostic::from(error).of_kind(Kind::Other)),
                deleted => Ok(deleted?),
            };
        }

        let changed = pin!(watch_until(cluster, &set, |live| has_changed(live).then_some(())));
        let is_over = |live: Option<&LiveObject>| live.and_then(|live| if_stuck(&live.body)).is_none();
        let over = pin!(watch_until(cluster, &pod, |live| is_over(live).then_some(())));
        patience.wait_for(&format!("{} waits for {} to change", pod.id, set.id), select(changed, over)).await?;
    }
}

fn has_newer_template(set: &LiveObject, wanted_images: &[String], pod: &Pod) -> bool {
    let status: StatefulSetStatus = set.status();
    status.observed_generation == set.metadata.generation
        && set.spec::<WorkloadSpec>().template.spec.images() == wanted_images
        && status.update_revision.as_deref() != pod.controller_revision()
}
