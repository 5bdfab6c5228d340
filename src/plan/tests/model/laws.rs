//! What must hold after every run, judged by the model's ledger alone.

use std::sync::Mutex;

use super::cluster::{Cluster, Deleted};
use super::run::{End, Report, plan};
use super::story::{Declared, RELEASES, Run, Sort};
use crate::manifest::ObjectRef;
use crate::plan::{Consent, Finding, FindingKind, ReleasePlan, Status};

pub type Verdict = Result<(), String>;

pub fn require(holds: bool, breach: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(breach()) }
}

pub fn judge(before: &Cluster, cluster: &Mutex<Cluster>, run: &Run, report: &Report) -> Verdict {
    let after = cluster.lock().unwrap().clone();
    after.deleted[before.deleted.len()..]
        .iter()
        .try_for_each(|deleted| nothing_is_lost(before, deleted, run, report))?;
    nothing_is_taken_unasked(before, &after, run)?;
    the_plan_is_the_whole_truth(before, &after, report)?;

    match &report.end {
        End::Failed(error) => {
            let is_meant = error.contains("waiting for broken") && !error.contains("going back failed");
            require(is_meant, || format!("law 3: it failed with {error}"))
        }
        End::Succeeded => success_means_that_it_is_there(&after, cluster, run),
        End::Blocked | End::Killed => Ok(()),
    }
}

fn wants(release: &Declared, id: &ObjectRef) -> bool {
    release.is_installed && release.things.iter().any(|thing| thing.id() == *id)
}

fn nothing_is_lost(before: &Cluster, Deleted { id, live, by }: &Deleted, run: &Run, report: &Report) -> Verdict {
    // What this very run has made may go again with it.
    if before.objects.get(id).is_none_or(|then| then.body["metadata"]["uid"] != live.body["metadata"]["uid"]) {
        return Ok(());
    }
    let release = run.releases.iter().find(|release| release.name == by).unwrap();
    let was_listed = before
        .records
        .get(by)
        .into_iter()
        .flatten()
        .any(|record| record.manifest.objects.iter().any(|one| one.id == *id));
    let was_deployed =
        before.history(by).last_good().is_some() && before.base(by).objects.iter().any(|one| one.id == *id);
    let is_asked_for = !wants(release, id) && if release.is_installed { was_deployed } else { was_listed };
    let is_recreated = wants(release, id) && live.body["immutable"] == true && run.allow.contains(&Consent::Recreate);

    require(!live.is_kept(), || format!("law 1: {by} deleted {id}, which is kept"))?;
    require(is_asked_for || is_recreated || live.maker.as_ref() == Some(by), || {
        format!("law 1: {by} deleted {id}, which it did not create")
    })?;
    if !id.holds_data() {
        return Ok(());
    }

    let is_named = |plan: &ReleasePlan| plan.forecast.deletes().iter().any(|data| data.object.as_ref() == Some(id));
    require(is_asked_for, || format!("law 1: {by} deleted {id} by the way"))?;
    require(!run.releases.iter().any(|other| other.has(Sort::Claim) || other.has(Sort::Mount)), || {
        format!("law 1: {id} was wanted")
    })?;
    require(!run.protects || run.allow.contains(&Consent::DeleteData), || format!("law 1: {id} was protected"))?;
    require(report.shown.iter().any(is_named), || format!("law 2: no plan named {id}"))
}

fn nothing_is_taken_unasked(before: &Cluster, after: &Cluster, run: &Run) -> Verdict {
    for (id, now) in &after.objects {
        let Some(then) =
            before.objects.get(id).filter(|then| then.body["metadata"]["uid"] == now.body["metadata"]["uid"])
        else {
            continue;
        };
        let was_its_own = now.release().is_some_and(|taker| before.base(taker).objects.iter().any(|one| one.id == *id));
        let may_transfer =
            run.allow.contains(&Consent::Transfer) || run.has_moved && then.release() == Some(RELEASES[0]);
        let may_take = run.allow.contains(&Consent::Adopt) || then.release().is_some() && may_transfer;
        require(then.release() == now.release() || was_its_own || may_take, || {
            format!("law 1: {id} was taken unasked")
        })?;
    }
    Ok(())
}

fn the_plan_is_the_whole_truth(before: &Cluster, after: &Cluster, report: &Report) -> Verdict {
    if report.shown.iter().any(ReleasePlan::is_blocked) {
        return require(before.writes == after.writes, || "law 2: a blocked run wrote".to_owned());
    }
    // What comes later may find what the earlier ones have left.
    let Some((place, first)) = report.executed.first() else { return Ok(()) };
    let shown = report.shown[*place].forecast.repairs();
    let is_shown = |repair: &&Finding| {
        repair.kind == FindingKind::MissingSuccessor
            || shown.iter().any(|one| (one.kind, &one.object) == (repair.kind, &repair.object))
    };
    require(!first.is_blocked(), || format!("law 2: it was blocked only at its turn: {:?}", first.error))?;
    first
        .repairs
        .iter()
        .find(|repair| !is_shown(repair))
        .map_or(Ok(()), |repair| Err(format!("law 2: unplanned: {repair}")))
}

fn success_means_that_it_is_there(after: &Cluster, cluster: &Mutex<Cluster>, run: &Run) -> Verdict {
    for release in &run.releases {
        let history = after.history(release.name);
        let status = history.latest().map(|latest| latest.status);
        let is_skipped = history.latest().is_some_and(|latest| latest.run_id() != run.id);
        require(status == release.is_installed.then_some(Status::Deployed), || {
            format!("law 4: {} is {status:?}", release.name)
        })?;
        for thing in release.things.iter().filter(|_| release.is_installed) {
            let holds =
                after.objects.get(&thing.id()).is_some_and(|live| live.body["data"] == thing.object().body["data"]);
            let may_differ = is_skipped && after.drifted.contains(&thing.id());
            require(holds || may_differ, || format!("law 4: {} is not as {} declares it", thing.id(), release.name))?;
        }
    }
    let unsettled = plan(cluster, run).1.into_iter().find(ReleasePlan::has_work);
    unsettled.map_or(Ok(()), |plan| Err(format!("law 4: {} still has work: {:?}", plan.owner(), plan.forecast.steps)))
}

/// For a run's first try, if `atomic` has taken back its only change.
pub fn going_back_ends_where_the_run_began(before: &Cluster, after: &Cluster, report: &Report) -> Verdict {
    if !matches!(&report.executed[..], [(_, only)] if only.is_undone) {
        return Ok(());
    }
    for (id, then) in before.objects.iter().filter(|(id, _)| !id.holds_data()) {
        let now = after.objects.get(id).map(|now| &now.body["data"]);
        require(now == Some(&then.body["data"]), || format!("law 6: {id} holds {now:?}"))?;
    }
    Ok(())
}
