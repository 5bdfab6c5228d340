//! Works out which facts the rules need for a release, asks a [`Reader`] for them, and gives the plan.

mod back;
mod back_aim;
mod back_crds;
mod contents;
mod crds;
mod dependents;
mod disowned;
mod drift;
mod fixes;
mod listing;
mod missed;
mod objects;
mod reader;
mod revisions;
mod workloads;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
pub use objects::ownership;
pub use reader::{Reader, RecordSize, Reply, Stored, Tried};
pub use revisions::{Undone, load_latest};

use self::objects::Inquiry;
use self::revisions::Revisions;
use super::deletion::Reason;
use super::survivors::{Survival, survival};
use super::{
    Ahead, Consent, Facts, Goal, HelmStep, History, Intent, Live, ObjectFacts, Patched, Problem, Protection,
    ReleasePlan, Rendered, Revision, Situation, Stage, Trouble, Wish,
};
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::{Address, Manifest, Object, ObjectRef, strays};

/// `situation` is a new one. The error is `volatile` if earlier changes may cure it.
pub async fn observe(reader: &dyn Reader, situation: Situation) -> Result<ReleasePlan> {
    match &situation.release.clone().undo {
        Some(undo) => Box::pin(back::observe(reader, situation, undo)).await,
        None => observe_release(reader, situation).await,
    }
}

async fn observe_release(reader: &dyn Reader, mut situation: Situation) -> Result<ReleasePlan> {
    let stored = Revisions::load(reader, situation.goal(), &mut situation.history).await?;
    situation.outdated = matches!(situation.intent, Intent::Sync | Intent::Rollback(_));
    stored.describe_base(&mut situation)?;

    if situation.goal() == Goal::Present {
        situation.inputs = reader.inputs();
        match render(reader, &mut situation, &stored).await? {
            Ok((manifest, render)) => (situation.wanted, situation.render) = (manifest, Some(render)),
            Err(error) => {
                let journal = reader.journal().await?;
                return Ok(unrendered(reader, situation, error)?.with_journal(journal));
            }
        }
    }
    situation.apis = reader.apis();
    stored.describe_target(&mut situation)?;
    let (edits, remarks) = match &situation.release.clone().undo {
        Some(undo) => Box::pin(back_aim::aim(reader, &mut situation, undo)).await?,
        None => Default::default(),
    };
    stored.describe_method(&mut situation);

    let mut diffs = Vec::new();
    let mut drift = drift::Drift::default();
    if situation.stage.compares() && !is_done_by_saved_plan(&situation) {
        diffs =
            reader.diff(situation.base.clone(), situation.wanted.clone(), listing::diff_options(&situation)).await?;
    }
    if situation.stage.compares() && situation.release.checks_drift && situation.goal() == Goal::Present {
        drift = drift::find(reader, &situation).await?;
    }
    diffs.extend(drift.diffs);
    situation.outdated |= !diffs.is_empty();

    revisions::recall(reader, &mut situation).await?;
    let may_write = situation.helm_step().is_some() || situation.stage != Stage::Plan;
    let journal =
        async { if may_write && situation.release.undo.is_none() { reader.journal().await } else { Ok(Vec::new()) } };
    let (mut plan, journal) = futures::try_join!(Box::pin(conclude(reader, &situation)), journal)?;
    diffs.extend(crds::diffs(&plan));
    plan.notices = [drift.notices, remarks, skipped_hooks(&situation, &stored), undecided_data(&plan)].concat();
    (plan.diffs, plan.drift) = (diffs, drift.digests);
    plan.troubles.extend(edits);
    Ok(plan.with_journal(journal))
}

/// Reads each object that helm was to change. It needs no record, and so takes no time beside the read of that.
pub async fn patched(reader: &dyn Reader, plan: &ReleasePlan, suspects: &[ObjectRef]) -> Result<Patched> {
    let (before, mut reads) = (&plan.situation, Vec::new());
    let named = strays::changed(&before.base, &before.wanted).filter(|[_, new]| !new.id.name.is_empty());
    for address in named.filter_map(|[_, new]| before.apis.exactly(new)) {
        reads.push(async move { reader.object(&address).await.map(|live| (address.id, live)) });
    }
    let found = try_join_all(reads).await?.into_iter().collect();
    let mut replaced = before.base.clone();
    for former in &plan.disowned {
        // It goes before what a failed first install lists.
        Arc::make_mut(&mut replaced).objects.insert(0, former.clone());
    }
    Ok(Patched { replaced, suspects: suspects.to_vec(), found })
}

/// The objects that helm was to delete, and that are still there.
pub async fn survivors(reader: &dyn Reader, before: &ReleasePlan) -> Result<Vec<(ObjectRef, Survival)>> {
    let (apis, mut reads) = (reader.apis(), Vec::new());
    for departure in before.departures.iter().filter(|departure| !departure.stays && departure.uid.is_some()) {
        let Some(address) = apis.anywhere(&departure.id) else { continue };
        reads.push(async move {
            let found = survival(departure, &reader.object(&address).await?, before.situation.goal());
            Ok::<_, Diagnostic>(found.map(|found| (address.id, found)))
        });
    }
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

/// What is left to do once helm has made `deployed` out of what `before` found.
pub async fn aftermath(
    reader: &dyn Reader,
    before: &ReleasePlan,
    history: History,
    deployed: Arc<Manifest>,
    patched: Patched,
) -> Result<ReleasePlan> {
    let mut situation = Situation {
        stage: Stage::Turn { rechecks_new_objects: false },
        base: deployed.clone(),
        wanted: deployed,
        method: before.situation.method.clone(),
        stored_chart_looks_up: before.situation.may_look_up_secrets(),
        ..Situation::new(before.situation.release.clone(), Intent::Apply, reader.apis(), history)
    };
    situation.undone = Undone::load(reader, &situation).await?;
    situation.patched = Some(Arc::new(patched));
    let mut plan = Box::pin(conclude(reader, &situation)).await?;

    // The only record that told of a leftover may be gone under `historyMax`, or be a good one that no longer counts.
    let known = situation.undone.listings().map(|listing| listing.object).chain(situation.base.deployed());
    let known: HashSet<_> = known.map(|object| situation.apis.canonical(&object.id)).collect();
    let is_forgotten = |trouble: &&Trouble| {
        let Problem::Leftover { revision, .. } = &trouble.problem else { return false };
        let is_due = before.situation.goal() == Goal::Present || situation.history.get(*revision).is_none();
        is_due && trouble.object.as_ref().is_some_and(|id| !known.contains(id))
    };
    let forgotten = Vec::from_iter(before.troubles.iter().filter(is_forgotten).cloned());
    plan.troubles.extend(forgotten);
    // The journal has what is swept from before helm ran.
    plan.start = None;
    plan.judge(Ahead::default());
    Ok(plan)
}

async fn render(
    reader: &dyn Reader,
    situation: &mut Situation,
    stored: &Revisions,
) -> Result<Result<(Arc<Manifest>, Rendered)>> {
    situation.reinstalls = stored.must_install_again(situation, &[]);
    let base = stored.base().map(|base| &base.revision).filter(|_| !situation.reinstalls);
    let rendered = reader.render(situation, base).await?;

    // Only a render shows an install hook that the chart has gained.
    let hooks = rendered.as_ref().map_or(&[][..], |(manifest, _)| &manifest.hooks);
    let reinstalls = stored.must_install_again(situation, hooks) && !stored.has_live_data_in(situation, hooks);
    if reinstalls == situation.reinstalls {
        return Ok(rendered);
    }
    situation.reinstalls = reinstalls;
    reader.render(situation, stored.base().map(|base| &base.revision).filter(|_| !reinstalls)).await
}

/// Where a first install is not made again for the sake of its data, it is upgraded as under helmfile.
fn skipped_hooks(situation: &Situation, stored: &Revisions) -> Vec<String> {
    let is_skipped = situation.goal() == Goal::Present
        && !situation.reinstalls
        && stored.must_install_again(situation, &situation.wanted.hooks);
    let notice = "the first install failed before its hooks had all run, and they are skipped now: installing again \
                  would replace the data that one of them has made";
    Vec::from_iter(is_skipped.then(|| notice.to_owned()))
}

/// A former name goes last, when every file has been read.
fn undecided_data(plan: &ReleasePlan) -> Vec<String> {
    let is_undecided =
        |trouble: &&Trouble| matches!(trouble.problem, Problem::Endangered(Reason::Wanted(Wish::Unknown(_))));
    let undecided = plan.troubles.iter().filter(|_| plan.situation.intent == Intent::Retire).filter(is_undecided);
    let notice =
        |object| format!("{object} is deleted after all, with the usual consent, if nothing needs it in the end");
    undecided.filter_map(|trouble| trouble.object.as_ref()).map(notice).collect()
}

/// Helm has the last word on a chart that does not render. But then nothing tells what it would delete, so at its turn
/// a release that holds data needs a render.
fn unrendered(reader: &dyn Reader, situation: Situation, error: Diagnostic) -> Result<ReleasePlan> {
    let holds_data = situation.base.objects.iter().any(|one| one.id.holds_data() || one.id.is_stateful_set());
    let is_lenient = match situation.stage {
        Stage::Plan => situation.intent == Intent::Sync,
        Stage::Overtaken => situation.intent == Intent::Sync && !holds_data,
        Stage::Turn { .. } => !holds_data,
    };
    if !is_lenient {
        return Err(error);
    }
    let mut plan = ReleasePlan::of_records(situation, reader.now());
    plan.notices
        .push(format!("the chart does not render yet, so it is checked again just before it is deployed: {error}"));
    Ok(plan)
}

/// An upgrade that the plan has made is not made again, though the chart may render differently each time. But a
/// way back that left the revision in place may have taken objects out of it.
fn is_done_by_saved_plan(Situation { release, intent, history, .. }: &Situation) -> bool {
    let is_done = |latest: &Revision| {
        latest.is_healthy() && latest.run.is_some() && !latest.is_edited && release.is_by_saved_plan(latest)
    };
    *intent == Intent::Apply && !release.is_declared_twice && history.latest().is_some_and(is_done)
}

async fn conclude(reader: &dyn Reader, situation: &Situation) -> Result<ReleasePlan> {
    let mut facts = gather(reader, situation).await?;
    let mut plan = ReleasePlan::of_facts(situation, &facts, reader.now());
    let is_guarded = plan.policy.protect == Protection::InUse && !plan.policy.allow.contains(&Consent::DeleteData);
    if is_guarded && plan.troubles.iter().any(|trouble| matches!(trouble.problem, Problem::DataLoss(_))) {
        contents::read(reader, &plan, &mut facts).await?;
        plan = ReleasePlan::of_facts(situation, &facts, reader.now());
    }
    for trouble in &plan.troubles {
        tracing::debug!("{}: {trouble}", plan.owner());
        if let (Problem::Unchecked { message, lacks_rights }, Some(object)) = (&trouble.problem, &trouble.object) {
            warn_of_unchecked(reader, object, message, *lacks_rights);
        }
    }
    Ok(plan)
}

async fn gather<'a>(reader: &dyn Reader, situation: &'a Situation) -> Result<Facts<'a>> {
    let release = &situation.release;
    let hooks = listing::hooks_to_run(situation);
    let is_own_namespace = |hook: &&Object| hook.id.is_namespace() && hook.id.name == release.owner.namespace;
    let mut facts = Facts {
        intent: situation.intent,
        history: situation.history.clone(),
        method: situation.method.clone(),
        runs_helm: situation.helm_step().is_some(),
        atomic: release.settings.rolls_back && !release.records_elsewhere,
        cleans_up: release.settings.cleans_up,
        is_helm4: release.is_helm4,
        is_renamed: !release.policy.moved_from.is_empty(),
        protects_data: release.policy.protect == Protection::All,
        waits_by_watching: situation.waits_by_watching(),
        outlasts_jobs_by: if release.settings.waits_for_jobs { Duration::ZERO } else { release.settings.timeout },
        policy: release.policy.clone(),
        reinstalls: situation.reinstalls,
        records_elsewhere: release.records_elsewhere,
        hook_comes_first: hooks.iter().any(|hook| listing::runs_at(situation, "pre", hook)),
        assumes_revision_one: situation.render.is_some_and(|render| render.assumes_revision_one),
        creates_namespace: release.settings.creates_namespace
            && !hooks.iter().any(is_own_namespace)
            && (!situation.render.is_some_and(|render| render.may_look_up_namespaces)
                || situation.wanted.objects.iter().any(|object| is_own_namespace(&object))),
        unserved: situation.unserved.clone(),
        silent_apis: situation.apis.silent.clone(),
        ..Facts::default()
    };

    if facts.runs_helm && situation.render.is_some() {
        facts.slips = reader.new_slips(situation).await?;
    }

    let mut listed = listing::objects(situation);
    // With repairs off, all that counts is what helm would delete.
    if release.records_elsewhere {
        listed.retain(|(_, object)| object.wanted.is_none());
        facts.objects = Inquiry::new(reader, situation, None).objects(listed).await?;
        return Ok(facts);
    }

    facts.namespace = read_namespace(reader, situation).await?;
    let missing = facts.namespace.as_ref().filter(|namespace| namespace.live == Live::Absent);
    let inquiry = Inquiry::new(reader, situation, missing.map(|namespace| namespace.id.name.clone()));
    let mut hook_reads = Vec::new();
    for (address, hook) in listing::hooks(situation, &hooks) {
        hook_reads.push(inquiry.hook(address, hook));
    }
    let is_sized = facts.runs_helm && situation.render.is_some() && situation.checks_new_objects();
    let record_size = async { if is_sized { reader.record_size(situation.wanted.clone()).await } else { Ok(None) } };

    (facts.objects, facts.hooks, facts.crds, facts.record_size) = futures::try_join!(
        inquiry.objects(listed),
        try_join_all(hook_reads),
        crds::of_folder(reader, situation),
        record_size
    )?;
    facts.unknown_kinds = listing::unknown_kinds(situation, &hooks);
    if facts.runs_helm {
        crds::consult(reader, situation, &mut facts).await?;
    }
    if facts.runs_helm && situation.stage == Stage::Plan {
        workloads::find_readers(reader, &mut facts).await?;
    }
    Ok(facts)
}

/// Only a first install can find its namespace missing, and one that is going takes the records with it.
async fn read_namespace<'a>(reader: &dyn Reader, situation: &Situation) -> Result<Option<ObjectFacts<'a>>> {
    let address = Address::namespace(&situation.release.owner.namespace);
    let live = match situation.has_namespace {
        _ if situation.helm_step() != Some(HelmStep::Install) => return Ok(None),
        Some(true) => return Ok(None),
        Some(false) => Live::Absent,
        None => reader.namespace(&address).await?,
    };
    Ok(Some(ObjectFacts { id: address.id, live, ..ObjectFacts::default() }))
}

fn warn_of_unchecked(reader: &dyn Reader, object: &ObjectRef, message: &str, lacks_rights: bool) {
    let warning = |text: String| Diagnostic::new(text).note(message);
    match (lacks_rights, object.is_crd()) {
        (true, true) => reader.warn_for_cluster(warning("no right to check the chart's CRDs".to_owned())),
        (true, false) => reader
            .warn_for_cluster(warning(format!("no right to check {} objects first, so helm runs anyway", object.kind))),
        (false, _) => reader.warn(warning(format!("the dry run of {object} failed, and helm may too"))),
    }
}
