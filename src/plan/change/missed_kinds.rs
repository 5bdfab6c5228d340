//! Helm fails before its first revision if a kind comes or goes while it starts. Then it may be run again.

use super::{ESTABLISHED_WITHIN, Executed, Executor, kinds_of};
use crate::diagnostic::Diagnostic;
use crate::manifest::Object;
use crate::plan::{HelmStep, History, Problem, ReleasePlan};

/// Whether that is why helm has ended with `error`, and a new observation may get further.
pub(super) async fn explain(executor: &dyn Executor, plan: &ReleasePlan, done: &Executed, error: &Diagnostic) -> bool {
    if !done.deleted.is_empty() || executor.is_stopped() {
        return false;
    }
    match done.step {
        None => false,
        Some(HelmStep::Install) => has_outrun_its_crds(executor, plan, done, error).await,
        Some(_) => has_lost_a_kind(executor, plan, done).await,
    }
}

/// Helm 4 waits for those under `crds/` only with `--wait`, and a busy cluster takes seconds to serve their kinds.
async fn has_outrun_its_crds(executor: &dyn Executor, plan: &ReleasePlan, done: &Executed, error: &Diagnostic) -> bool {
    let crds = &plan.situation.wanted.crds;
    let is_missed = |(_, kind)| error.message().contains(&format!("no matches for kind \"{kind}\""));
    if !crds.iter().filter_map(Object::defines).any(is_missed) || !has_made_no_revision(executor, done).await {
        return false;
    }
    let kinds = Vec::from_iter(crds.iter().filter(|crd| crd.id.is_crd()).flat_map(kinds_of));
    matches!(executor.await_kinds(&kinds, ESTABLISHED_WITHIN).await, Ok(None))
}

/// Another release deletes its CRD at the same time, and the stored manifest has that kind.
async fn has_lost_a_kind(executor: &dyn Executor, plan: &ReleasePlan, done: &Executed) -> bool {
    let stored = &plan.situation.base.objects;
    let mut explained = Vec::from_iter(stored.iter().filter_map(Object::defines).map(|(_, kind)| kind));
    for trouble in &done.troubles {
        if let Problem::RemovedApi(unserved) = &trouble.problem {
            explained.push(&unserved.kind);
        }
    }
    let is_foreign = |object: &&Object| !object.id.is_built_in() && !explained.contains(&object.id.kind.as_str());
    let foreign = Vec::from_iter(stored.iter().filter(is_foreign));

    !foreign.is_empty()
        && has_made_no_revision(executor, done).await
        && executor.rediscover().await.is_ok()
        && foreign.iter().any(|object| executor.reader().apis().exactly(object).is_none())
}

/// Nor may it have marked the newest one uninstalled.
async fn has_made_no_revision(executor: &dyn Executor, done: &Executed) -> bool {
    let newest = |history: &History| (history.latest().map(|latest| latest.number), history.is_installed());
    executor.reader().history().await.is_ok_and(|now| newest(&now) == newest(&done.before))
}
