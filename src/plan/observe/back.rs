//! Plans the way back from a journal entry: where helm goes, and what orch restores after it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;

use super::objects::Inquiry;
use super::{Reader, back_aim, back_crds, load_latest, observe_release};
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::{Address, LiveObject, Manifest, Metadata, Object, ObjectRef, revert, successor, workload};
use crate::plan::deletion::{Cause, Reason, data_in, deletion};
use crate::plan::journal::{Entry, Former};
use crate::plan::recreation::frozen_fields;
use crate::plan::reversal::{self, Reversal};
use crate::plan::rollback::{Reach, Undo, WayBack, revisions_since, way_back};
use crate::plan::{
    Ahead, Consent, Dependents, Fix, Goal, Ground, HelmStep, Intent, Live, ObjectFacts, Ownership, Patch, Problem,
    Refusal, ReleasePlan, Revision, Situation, Stage, Status, Trouble, Write,
};

pub(super) async fn observe(reader: &dyn Reader, mut situation: Situation, undo: &Undo) -> Result<ReleasePlan> {
    let entry = &undo.entry;
    let way = if undo.reach == Reach::Whole { way_back(entry, &situation.history) } else { WayBack::Objects };
    // A hook needed no consent to replace an object, and here nobody can be asked.
    let replaced = entry.objects.iter().filter(|former| !undo.holds && former.is_replaced_by_hook());
    for former in replaced {
        Arc::make_mut(&mut situation.release).policy.allow_on(Consent::Recreate, &former.id);
    }
    let mut notices = Vec::new();
    match way {
        WayBack::None(why) => return Err(Diagnostic::new(format!("the rollback is blocked: {why}"))),
        WayBack::Arrived => return without_helm(reader, situation).await,
        WayBack::Go(intent) => {
            situation.intent = intent;
            let plan = Box::pin(with_helm(reader, situation.clone(), undo)).await?;
            match plan.troubles.iter().find_map(Trouble::why_install_stays) {
                Some(why) => notices.push(why),
                None => return Ok(plan),
            }
        }
        WayBack::Objects => {}
    }

    let mut plan = without_helm(reader, situation).await?;
    plan.keeps_install = !notices.is_empty();
    plan.notices.extend(notices);
    if undo.reach != Reach::NewObjects {
        plan.troubles.extend(mend_record(&mut plan.situation, entry)?.map(of_release));
    }
    if !plan.keeps_install {
        remove_new_objects(reader, &mut plan, entry).await?;
    }
    if undo.reach != Reach::NewObjects {
        restore_objects(reader, &mut plan, entry).await?;
        // Before the release's turn, the CRD may yet go back.
        let may_close = !plan.lacks_crd_field() || plan.situation.stage == Stage::Plan;
        if may_close && undo.reach != Reach::ObjectsForNow {
            plan.troubles.push(of_release(Reversal::Close));
        }
    }
    plan.judge(Ahead::default());
    Ok(plan)
}

pub(super) fn of_release(reversal: Reversal) -> Trouble {
    Trouble::of_release(Problem::Undoing(reversal))
}

/// A plan that leaves the release's revisions as they are. `wanted` is what is to stay in the release.
async fn without_helm(reader: &dyn Reader, mut situation: Situation) -> Result<ReleasePlan> {
    let latest = load_latest(reader, &mut situation.history).await?;
    situation.intent = Intent::Rollback(latest.as_ref().map_or(0, |latest| latest.revision.number));
    situation.stored_chart_looks_up = latest.as_ref().is_some_and(|latest| latest.looks_up_secrets);
    situation.base = latest.map(|latest| latest.manifest).transpose()?.unwrap_or_default();
    situation.wanted = situation.base.clone();
    Ok(ReleasePlan::of_records(situation, reader.now()))
}

/// A run that made no revision may yet have edited the one that serves.
fn mend_record(situation: &mut Situation, entry: &Entry) -> Result<Option<Reversal>> {
    let is_serving = |latest: &&Revision| Some(latest.number) == entry.header.serving && !entry.header.unsettled;
    let Some(latest) = situation.history.latest().filter(is_serving) else { return Ok(None) };
    let objects = back_aim::as_it_served(situation, entry)?;
    let is_edited = objects != situation.base.objects;
    situation.wanted = Arc::new(Manifest { objects, ..Manifest::clone(&situation.base) });
    Ok(is_edited.then_some(Reversal::Manifest(latest.number)))
}

async fn with_helm(reader: &dyn Reader, mut situation: Situation, undo: &Undo) -> Result<ReleasePlan> {
    let entry = &undo.entry;
    let mut first = Vec::new();
    if let Goal::Revision(number) = situation.goal()
        && situation.history.get(number).is_none()
    {
        situation.history.0.push(Revision { number, status: Status::Uninstalled, ..Revision::default() });
        situation.history.0.sort_by_key(|revision| revision.number);
        first.push(of_release(Reversal::Record));
    }
    let mut plan = observe_release(reader, situation.clone()).await?;
    let frozen = frozen_objects(&plan, undo);
    if !frozen.is_empty() {
        Arc::make_mut(&mut situation.release).undo = Some(Undo { frozen, ..undo.clone() });
        plan = observe_release(reader, situation).await?;
    }
    plan.troubles.extend(first);
    plan.policy.moved_from.extend(undo.peers.iter().cloned());

    for trouble in &mut plan.troubles {
        if let Some(former) = trouble.object.as_ref().and_then(|id| entry.former(id))
            && let Problem::Conflict { managers, is_taken, .. } = &mut trouble.problem
            && let Live::Present(live) = read(reader, plan.situation.apis.anywhere(&former.id)).await?
        {
            *is_taken |= managers.iter().all(|manager| reversal::has_not_written_since(manager, former, &live));
        }
    }

    let found: HashSet<_> = entry.objects.iter().map(|former| &former.id).collect();
    let can_edit = !plan.situation.release.records_elsewhere;
    plan.troubles.retain_mut(|trouble| {
        let Some(id) = &trouble.object else { return true };
        match &mut trouble.problem {
            // It was the release's when the run began, and helm's rollback asks for no owner.
            Problem::Unowned { former } => return former.is_none() && !found.contains(id),
            Problem::Conflict { managers, is_taken, .. } => {
                *is_taken |= managers.iter().all(|manager| manager == "helm" || manager == "orch");
            }
            Problem::Indispensable(reason) if can_edit && !reversal::keeps_install(reason, id, &found) => {
                trouble.problem = Problem::Endangered(reason.clone());
            }
            _ => {}
        }
        true
    });
    if plan.situation.base.hooks.iter().any(|hook| hook.hook_events().any(|event| event.ends_with("-upgrade"))) {
        plan.notices.push("what the chart's upgrade hooks did is not undone".to_owned());
    }

    restore_objects(reader, &mut plan, entry).await?;
    plan.judge(Ahead::default());
    Ok(plan)
}

/// A person who asks for the rollback can replace one by hand, but that brings back no data.
fn frozen_objects(plan: &ReleasePlan, undo: &Undo) -> HashMap<ObjectRef, String> {
    let is_beyond_help = |id| !undo.holds || undo.entry.lost.contains(id) || undo.entry.missing.contains(id);
    let mut frozen = HashMap::new();
    for trouble in plan.troubles.iter().filter(|trouble| !trouble.awaits_certainty) {
        if let (Some(id), Problem::Immutable { deletion: Err(obstacle), .. }) = (&trouble.object, &trouble.problem)
            && is_beyond_help(id)
        {
            frozen.insert(id.clone(), format!("it is never recreated while {obstacle}"));
        }
    }
    frozen
}

pub(super) async fn read(reader: &dyn Reader, address: Option<Address>) -> Result<Live> {
    match address {
        Some(address) => reader.object(&address).await,
        None => Ok(Live::Absent),
    }
}

/// Before helm has run, what this adds is only shown.
async fn restore_objects(reader: &dyn Reader, plan: &mut ReleasePlan, entry: &Entry) -> Result<()> {
    let situation = &plan.situation;
    let by_id = |manifest: &'_ Manifest| -> HashMap<ObjectRef, usize> {
        manifest.objects.iter().enumerate().map(|(index, one)| (situation.apis.canonical(&one.id), index)).collect()
    };
    let (listed, inquiry) = (by_id(&situation.wanted), Inquiry::new(reader, situation, None));
    let mut restoring = Vec::new();
    for former in &entry.objects {
        let listed = listed.get(&former.id).map(|index| &situation.wanted.objects[*index]);
        restoring.push(Restoration { reader, situation, entry, former, listed, inquiry: &inquiry }.plan());
    }
    let found = try_join_all(restoring).await?;

    plan.notices.extend(entry.lost.iter().map(|id| format!("the data of {id} does not come back")));
    for (former, problems) in entry.objects.iter().zip(found) {
        plan.troubles.extend(problems.into_iter().map(|problem| Trouble::of(&former.id, problem)));
    }
    name_remade_data(reader, plan, entry).await?;
    restore_bystanders(reader, plan, entry).await?;
    back_crds::restore(reader, plan, entry).await?;
    back_crds::find_lost_fields(reader, plan, entry).await
}

/// It is new data, though the revision that the release goes back to lists it too.
async fn name_remade_data(reader: &dyn Reader, plan: &mut ReleasePlan, entry: &Entry) -> Result<()> {
    let found = try_join_all(entry.missing.iter().map(|id| read(reader, plan.situation.apis.anywhere(id)))).await?;
    for (id, live) in entry.missing.iter().zip(found) {
        let facts = ObjectFacts { live, dependents: Dependents::Found(Vec::new()), ..unlisted(&plan.situation, id) };
        let is_ours = facts.lasting().is_some_and(|live| live.release().as_ref() == Some(plan.owner()));
        if is_ours && data_in(&facts).is_some() {
            plan.notices.push(format!("{id} stays, as it was missing before that run and may hold data"));
        }
    }
    Ok(())
}

/// Those that their release still lists, since it has not been changed, or not yet been pruned.
async fn restore_bystanders(reader: &dyn Reader, plan: &mut ReleasePlan, entry: &Entry) -> Result<()> {
    for noted @ Former { id, live, .. } in &entry.bystanders {
        let address = plan.situation.apis.anywhere(id);
        let has_its_kind = address.is_some() || matches!(plan.situation.helm_step(), Some(HelmStep::Rollback(_)));
        if let Some(owner) = LiveObject::from(live.clone()).release().filter(|_| has_its_kind)
            && read(reader, address).await? == Live::Absent
            && let Some(listed) = reader.listed_by(&owner, std::slice::from_ref(id)).await?.into_iter().next()
        {
            let mut body = live.clone();
            if !noted.has_content() {
                body = listed.owned_by(&owner);
                json_patch::merge(&mut body, live);
                plan.notices.push(format!("{id} comes back as release {owner} lists it, without any edits by hand"));
            }
            plan.troubles.push(Trouble::of(id, Problem::Undoing(Reversal::Create(body))));
        }
    }
    Ok(())
}

struct Restoration<'a> {
    reader: &'a dyn Reader,
    situation: &'a Situation,
    entry: &'a Entry,
    former: &'a Former,
    /// As the revision has it at which the release ends.
    listed: Option<&'a Object>,
    inquiry: &'a Inquiry<'a, 'a>,
}

impl Restoration<'_> {
    async fn plan(mut self) -> Result<Vec<Problem>> {
        let Self { reader, situation, former, .. } = self;
        let own = &situation.release.owner;
        let is_before_helm = situation.helm_step().is_some();
        let Some(address) = self.address() else { return Ok(vec![stays("the cluster no longer serves its kind")]) };
        if former.live.is_null() {
            return Ok(Vec::from_iter(self.listed.is_none().then(|| stays("it was too large for the journal"))));
        }

        // Only a first install that stays, or one that has never deployed, still lists what it has taken.
        // What an earlier uninstall has kept names the release too.
        let was_ours = former.is_of(own) && self.entry.header.serving.is_some();
        let is_still_listed = !is_before_helm && !was_ours && self.listed.is_some() && !self.is_in_former_revision();
        // Where none has ever deployed, the newest revision is the failed run's own.
        if is_still_listed || !is_before_helm && situation.history.last_good().is_none() {
            self.listed = None;
        }
        let giver = former.taken_from.as_ref().map(|(owner, _)| owner.clone());
        let mut found = Vec::new();
        let live = match reader.object(&address).await? {
            Live::Present(live) if reversal::has_moved_on(former, own, &live) => return Ok(found),
            // A hook has replaced the data, and must not pass for that unless helm has made it the release's.
            Live::Present(live)
                if former.id.holds_data()
                    && live.is_hook()
                    && live.release().is_none()
                    && self.entry.lost.contains(&former.id)
                    && former.live["metadata"]["uid"] != live.uid() =>
            {
                return Ok(found);
            }
            Live::Present(live) if !live.is_terminating() => Some(live),
            Live::Absent => None,
            Live::Present(_) => return Ok(Vec::from_iter(self.listed.is_none().then(|| stays("it is being deleted")))),
            Live::Forbidden(_) | Live::Unread => return Ok(vec![stays("it may not be read")]),
        };
        found.extend((giver.is_some() || is_still_listed).then_some(Problem::Undoing(Reversal::Ownership(giver))));

        found.extend(match (live, self.listed.filter(|_| is_before_helm)) {
            (Some(live), Some(listed)) => {
                reversal::foreseen(former, listed, &live).map(Reversal::Fields).map(Problem::Undoing)
            }
            (Some(live), None) => self.restore(&address, &live).await?,
            (None, None) if !self.entry.lost.contains(&former.id) && !former.id.holds_data() && !self.has_expired() => {
                Some(Problem::Undoing(Reversal::Create(former.live.clone())))
            }
            (None, _) => None,
        });
        Ok(found)
    }

    /// In the version in which it was read.
    fn address(&self) -> Option<Address> {
        let (apis, id) = (&self.situation.apis, &self.former.id);
        let version = self.former.live["apiVersion"].as_str().unwrap_or_default();
        apis.named(version, &id.kind, &id.namespace, &id.name).or_else(|| apis.anywhere(id))
    }

    fn is_in_former_revision(&self) -> bool {
        let history = &self.situation.history;
        self.entry.header.serving.is_some() && history.latest().is_some_and(|latest| !latest.has_failed())
    }

    fn has_expired(&self) -> bool {
        self.former.live["spec"].get("ttlSecondsAfterFinished").is_some()
    }

    async fn restore(&self, address: &Address, live: &LiveObject) -> Result<Option<Problem>> {
        let Self { reader, former, .. } = *self;
        let listed = self.listed.map(|listed| revert::written_by(listed, &self.situation.release.owner));
        let Some(fix) = reversal::fix(live, &reversal::restored(former, listed.as_ref(), live)) else {
            return Ok(None);
        };

        let mut refusal = None;
        let whole = || reversal::fix(live, &reversal::wholly_restored(former, live)).filter(|_| self.listed.is_none());
        for fix in [Some(fix), whole()].into_iter().flatten() {
            let Fix { patch: Patch::Json(patch), .. } = &fix else { continue };
            match reader.dry_run_patch(address, patch).await? {
                Ok(patched) if revert::content(&patched) == revert::content(&live.body) => return Ok(None),
                Ok(_) => return Ok(Some(Problem::Undoing(Reversal::Fields(fix)))),
                Err(refused) => refusal = refusal.filter(Refusal::is_about_immutability).or(Some(refused)),
            }
        }

        let Some(refusal) = refusal else { return Ok(None) };
        Ok(Some(match self.listed {
            Some(_) => stays(&refusal.shown),
            None if refusal.is_about_immutability() => self.recreate(address, live, &refusal).await?,
            None if matches!(refusal.ground(), Ground::Rights | Ground::Webhook) => stays(&refusal.shown),
            None => Problem::Refused { message: refusal.shown, by_other_objects: false },
        }))
    }

    async fn recreate(&self, address: &Address, live: &LiveObject, refusal: &Refusal) -> Result<Problem> {
        let Former { id, live: body, .. } = self.former;
        let strands_pods = id.is_stateful_set() && !workload::takes_over_pods(body, &live.body);
        let cause = if strands_pods { Cause::RecreateWithPods } else { Cause::Recreate };
        let creation = successor::restorable(id, &body.clone().into());
        if let Err(refusal) = self.reader.dry_run(address, Write::Create, &creation).await?
            && !refusal.ends_with_the_deletion_of(id, &live.body, &creation)
        {
            let message = format!("it must be recreated, but the cluster would refuse it ({})", refusal.shown);
            return Ok(Problem::Refused { message, by_other_objects: false });
        }

        let facts = self.inquiry.objects(vec![(address.clone(), unlisted(self.situation, id))]).await?;
        let release = &self.situation.release;
        let is_asked_for = release.undo.as_ref().is_some_and(|undo| undo.holds);
        let may_stay =
            !is_asked_for || self.entry.lost.contains(id) || release.policy.allows(Consent::Unchecked, Some(id));
        Ok(match facts.first().map_or(Err(Reason::Unseen), |facts| deletion(facts, cause)) {
            Ok(deletion) => Problem::Undoing(Reversal::Recreate(deletion, reversal::successor(self.former, live))),
            Err(reason) if may_stay => stays(&reason.to_string()),
            Err(reason) => {
                let former = Object { body: body.clone(), ..self.situation.apis.stand_in_for(id) };
                let fields = frozen_fields(&former, live, refusal);
                Problem::Immutable { fields, deletion: Err(reason.to_string()), scale: None }
            }
        })
    }
}

fn stays(why: &str) -> Problem {
    Problem::NotUndone(why.to_owned())
}

fn unlisted<'a>(situation: &Situation, id: &ObjectRef) -> ObjectFacts<'a> {
    ObjectFacts { id: id.clone(), is_looked_up: situation.may_look_up_secrets(), ..ObjectFacts::default() }
}

/// Those that helm has not deleted. The journal is the proof that the run created them.
async fn remove_new_objects(reader: &dyn Reader, plan: &mut ReleasePlan, entry: &Entry) -> Result<()> {
    let situation = &plan.situation;
    let is_deployed = situation.history.latest().is_some_and(|latest| !latest.has_failed());
    let listed = situation.wanted.objects.iter().filter(|_| is_deployed);
    let listed: HashSet<_> = listed.map(|object| situation.apis.canonical(&object.id)).collect();

    // A new Secret is of the run's chart, which helm may have left by now.
    let mut is_looked_up = situation.may_look_up_secrets();
    if entry.created.iter().any(|id| id.is("", "Secret")) {
        for revision in revisions_since(&entry.header, &situation.history) {
            is_looked_up = is_looked_up || reader.revision(revision).await?.looks_up_secrets;
        }
    }

    let sought = |id: &ObjectRef| {
        let facts = ObjectFacts { listed_since: Some(Timestamp::MIN), is_looked_up, ..unlisted(situation, id) };
        Some((situation.apis.anywhere(id)?, facts))
    };
    let new = entry.created.iter().filter(|id| !listed.contains(id)).filter_map(sought).collect();
    let found = Inquiry::new(reader, situation, None).objects(new).await?;

    // One from `crds/` names no release.
    let is_own = |facts: &ObjectFacts| facts.ownership == Ownership::Ours || facts.id.is_crd();
    let left = found.iter().filter(|facts| facts.lasting().is_some() && is_own(facts));
    let troubles = Vec::from_iter(left.map(|facts| {
        let problem = match deletion(facts, Cause::Rollback) {
            Ok(deletion) => Problem::Undoing(Reversal::Remove(deletion)),
            Err(reason) => stays(&reason.to_string()),
        };
        Trouble::of(&facts.id, problem)
    }));
    plan.troubles.extend(troubles);
    Ok(())
}
