//! What follows a success: waiting for kinds, sweeping, mending what helm's patch missed, and marking the records.

use std::time::Duration;

use super::steps::{Progress, Steps};
use super::{AwaitedKind, Earns, Executor};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::manifest::{CrdSpec, Object, ObjectRef, some_of};
use crate::plan::observe::{aftermath, load_latest, patched, survivors};
use crate::plan::survivors::Survival;
use crate::plan::waits::Awaited;
use crate::plan::{
    Finding, FindingKind, Goal, HelmOptions, HelmStep, History, Operation, Problem, ReleasePlan, Situation, Trouble,
    operation,
};

pub const ESTABLISHED_WITHIN: Duration = Duration::from_secs(60);
/// A kind goes once its objects have, which a finalizer can hold up for good.
const GONE_WITHIN: Duration = Duration::from_secs(10);

pub(super) async fn finish(steps: &mut Steps<'_>, before: &ReleasePlan, progress: Progress) -> Result<()> {
    if steps.done.is_rehearsal || steps.executor.is_stopped() {
        return Ok(());
    }
    let to_compare = HelmOptions::after(&steps.done.troubles).to_compare;
    let history = match progress {
        Progress::RanHelm(history) => history,
        Progress::Done | Progress::Overtaken | Progress::Stale => None,
    };
    let error = match settle(steps, before, history, &to_compare).await {
        Ok(untrue) if untrue.is_empty() => return Ok(()),
        // A way back goes on with the rest.
        Ok(untrue) if before.situation.goal() != Goal::Present => Diagnostic::new(untrue.join("\n")),
        Ok(untrue) => return Err(Diagnostic::new(format!("helm has succeeded, but {}", untrue.join("\n")))),
        // The release is deployed, so only a doubt about its objects can still fail it.
        Err(error) if !to_compare.is_empty() || before.situation.drops_fields() => return Err(error),
        Err(error) => error,
    };
    steps.executor.reader().warn(error);
    Ok(())
}

/// Waits for what helm's own wait has passed over. If that fails, the revision counts as if helm had failed.
pub(super) async fn await_ready(steps: &mut Steps<'_>, plan: &ReleasePlan, awaited: Vec<Awaited>) -> Result<()> {
    let Some(first) = awaited.first().filter(|_| steps.done.step.is_some() && !steps.done.is_rehearsal) else {
        return Ok(());
    };
    let note = Operation::NoteIncomplete { object: first.id.clone(), scale: None };
    let Err(error) = steps.executor.perform(&Operation::AwaitReady(awaited), plan).await else { return Ok(()) };

    // Without the note, the next run finds no change, and succeeds.
    if let Err(failure) = steps.executor.perform(&note, plan).await {
        return Err(error.note(failure.message()));
    }
    if plan.situation.release.settings.rolls_back
        && plan.situation.goal() == Goal::Present
        && error.kind() != Kind::Unreadable
    {
        steps.done.troubles.push(Trouble::of_release(Problem::HarmfulAtomic { reason: None }));
    }
    Err(error)
}

/// Returns what the cluster has otherwise than the chart, in spite of all.
async fn settle(
    steps: &mut Steps<'_>,
    before: &ReleasePlan,
    history: Option<History>,
    to_compare: &[ObjectRef],
) -> Result<Vec<String>> {
    let (executor, reader) = (steps.executor, steps.executor.reader());
    if let Some(step) = steps.done.step {
        follow_kinds(executor, before, step).await?;
    }
    let has_run_helm = steps.done.step.is_some();
    let survivors = async { if has_run_helm { survivors(reader, before).await } else { Ok(Vec::new()) } };
    let (survivors, after) = futures::join!(survivors, Box::pin(mend(steps, before, history, to_compare)));
    let after = after?;

    let troubles = after.iter().flat_map(|after| &after.troubles);
    let belying = troubles.filter(|trouble| trouble.problem.belies_success());
    let mut untrue = Vec::from_iter(belying.map(Trouble::with_advice));
    let mut undeleted = Vec::new();
    for (object, survival) in survivors? {
        // Helm's own render may have kept it.
        let is_listed =
            |Situation { base, apis, .. }: &Situation| base.deployed().any(|one| apis.canonical(&one.id) == object);
        match survival {
            Survival::Held { finalizers } => {
                let held = format!("{object} is still being deleted, and waits for {}", some_of(finalizers));
                reader.warn(Diagnostic::new(held).hint("if it stays, check the controller behind that finalizer"));
            }
            Survival::Undeleted if after.as_ref().is_some_and(|after| !is_listed(&after.situation)) => {
                untrue.push(format!("{object} has left the chart and was not deleted; delete it by hand to see why"));
                undeleted.push(object);
            }
            Survival::Undeleted if steps.has_lost_records => {
                untrue
                    .push(format!("{object} stays, as the release's records went before helm ran; delete it by hand"));
            }
            // An uninstall fails on a refusal, so what it leaves is left on purpose.
            Survival::Undeleted => {}
        }
    }

    if let Some(after) = after.filter(|_| before.situation.goal() == Goal::Present)
        && let Err(error) = list_again(steps, before, &after, &undeleted).await
    {
        untrue.push(error.message().to_owned());
    }
    Ok(untrue)
}

/// Else the next run would find no change, and succeed. But the new revision could not mask the secrets of the former.
async fn list_again(
    steps: &mut Steps<'_>,
    before: &ReleasePlan,
    after: &ReleasePlan,
    undeleted: &[ObjectRef],
) -> Result<()> {
    let Situation { release, base, apis, .. } = &before.situation;
    let is_masked =
        |object: &&Object| object.id.is("", "Secret") || release.secrets.hide_quoted(&object.text) == object.text;
    let stored = base.objects.iter().filter(|one| undeleted.contains(&apis.canonical(&one.id)));
    let objects = Vec::from_iter(stored.filter(is_masked).map(|one| apis.canonical(&one.id)));
    let Some(latest) = after.latest().filter(|_| !objects.is_empty()) else { return Ok(()) };

    steps.executor.perform(&operation::list(latest, base, &objects, apis), after).await?;
    for object in objects {
        let text =
            format!("helm has left {object}: keep it in revision {}, so that the next run tries again", latest.number);
        steps.note_repair(Finding { kind: FindingKind::Unlisted, object: Some(object), text });
    }
    Ok(())
}

/// Returns what is left of the plan after helm, unless there is no revision to compare with.
async fn mend(
    steps: &mut Steps<'_>,
    before: &ReleasePlan,
    mut history: Option<History>,
    to_compare: &[ObjectRef],
) -> Result<Option<ReleasePlan>> {
    let (executor, reader) = (steps.executor, steps.executor.reader());
    if before.situation.goal() == Goal::Absent || before.situation.release.records_elsewhere {
        return Ok(None);
    }

    let mut after = loop {
        let mut history = match history.take() {
            Some(history) => history,
            None => reader.history().await?,
        };
        let (deployed, patched) =
            futures::try_join!(load_latest(reader, &mut history), patched(reader, before, to_compare))?;
        let Some(deployed) = deployed else { return Ok(None) };
        history.note_finished_in(&before.situation.history);

        // Helm's own render counts from here on, since a chart may render differently each time.
        let after = Box::pin(aftermath(reader, before, history, deployed.manifest?, patched)).await?;
        if after.situation.helm_step().is_some() {
            return Ok(None);
        }
        steps.has_left_something = false;
        if !matches!(steps.take(&after).await?, Progress::Stale) {
            break after;
        }
    };

    // What the steps have cured is no longer open.
    after.troubles.retain(|trouble| !steps.done.troubles.contains(trouble));
    after.searched = after.searched.filter(|_| !steps.has_left_something);
    for spared in after.troubles.iter().filter(|trouble| trouble.problem.is_spared()) {
        reader.warn(Diagnostic::new(spared.with_advice()).hint("delete it by hand if it is not needed"));
    }
    let unmended = after.troubles.iter().filter(|trouble| matches!(trouble.problem, Problem::Unmended(_)));
    let (belying, insisted): (Vec<_>, Vec<_>) = unmended.partition(|trouble| trouble.problem.belies_success());
    insisted.into_iter().for_each(|trouble| reader.warn(Diagnostic::new(trouble.with_advice())));

    // Without the stamp, the next run compares again.
    if belying.is_empty() {
        executor.stamp(&after, earnings(before, &after, &steps.done.troubles)).await;
    }
    note_unmet(executor, before).await?;
    Ok(Some(after))
}

fn earnings(before: &ReleasePlan, after: &ReleasePlan, mended: &[Trouble]) -> Earns {
    let is_open = |trouble: &Trouble| {
        trouble.object.as_ref().is_some_and(ObjectRef::is_crd) && trouble.is_unresolved() && !mended.contains(trouble)
    };
    match before.situation.render {
        None => Earns::Nothing,
        Some(_) if after.is_closed() && before.notices.is_empty() && !before.troubles.iter().any(is_open) => {
            Earns::Fingerprint
        }
        Some(_) => Earns::Trust,
    }
}

/// The kinds of a CRD, which are discovered once it is `Established`.
pub fn kinds_of(crd: &Object) -> Vec<AwaitedKind> {
    let spec: CrdSpec = crd.spec();
    let why = format!("{} is not established yet", crd.id);
    let kind = |api| AwaitedKind::Served { api: format!("{api}/{}", spec.names.kind), why: why.clone() };
    spec.served_apis().map(kind).collect()
}

/// So that the releases which follow find the kinds as they are now.
async fn follow_kinds(executor: &dyn Executor, plan: &ReleasePlan, step: HelmStep) -> Result<()> {
    let wanted = &plan.situation.wanted;
    let installed = wanted.crds.iter().filter(|_| step == HelmStep::Install);
    let coming = Vec::from_iter(installed.chain(&wanted.objects).filter(|one| one.id.is_crd()).flat_map(kinds_of));
    if let Some(AwaitedKind::Served { why, .. }) = executor.await_kinds(&coming, ESTABLISHED_WITHIN).await? {
        executor.reader().warn(Diagnostic::new(why.as_str()));
    }

    let deleted = plan.departures.iter().filter(|departure| !departure.stays);
    let gone = |(group, kind): (&str, &str)| {
        AwaitedKind::Gone(ObjectRef { group: group.to_owned(), kind: kind.to_owned(), ..ObjectRef::default() })
    };
    let going = Vec::from_iter(deleted.filter_map(|departure| departure.data.as_ref()?.defines()).map(gone));
    executor.await_kinds(&going, GONE_WITHIN).await.map(drop)
}

/// Helm has updated an object that a finalizer still holds, or with a field that its CRD lacks. Only another upgrade
/// brings that back once it can be had.
async fn note_unmet(executor: &dyn Executor, plan: &ReleasePlan) -> Result<()> {
    let wanted = &plan.situation.wanted.objects;
    let is_listed = |id: &&ObjectRef| wanted.iter().any(|one| one.id.kind == id.kind && one.id.name == id.name);
    let unmet = plan.troubles.iter().find_map(|trouble| match trouble.problem {
        Problem::Terminating { holds_up_helm: false, .. } | Problem::Pruned(_) => {
            trouble.object.as_ref().filter(is_listed)
        }
        _ => None,
    });
    let Some(object) = unmet.cloned() else { return Ok(()) };
    executor.perform(&Operation::NoteIncomplete { object, scale: None }, plan).await.map(drop)
}
