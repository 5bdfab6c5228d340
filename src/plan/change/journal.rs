//! Keeps the journal during a change: an entry before the first write, and a note before the first write back.

use std::collections::HashMap;
use std::sync::Arc;

use super::steps::Steps;
use super::{Executed, Performed};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::manifest::{Manifest, Metadata, ObjectRef, Owner, crd_revert, drift, rewrite};
use crate::plan::deletion::Cause;
use crate::plan::journal::{
    Deed, Entry, Former, Header, KeptRecord, Start, Undoing, change_digests, outdated, unfinished,
};
use crate::plan::rollback::{Reach, later_work, revisions_since, takes_back};
use crate::plan::{
    Cure, Goal, HelmOptions, History, Live, Operation, Problem, Reader, ReleasePlan, Revision, Step, Trouble,
};

const LOSS: &str =
    "`orch rollback` then goes by Helm's history, and restores nothing that was uninstalled, adopted or moved";

impl Step {
    /// Whether it makes this run the newest to have changed the release.
    pub(super) fn changes_something(&self) -> bool {
        match self {
            Self::Repair(repair) => {
                !matches!(repair.cure, Cure::Flags | Cure::CreateNamespace | Cure::AwaitDeletion { .. })
            }
            Self::Unlock { .. } | Self::Supersede(_) | Self::Helm(_) => true,
            Self::Wait(_) | Self::Blocked(_) | Self::Done => false,
        }
    }
}

impl Steps<'_> {
    /// Call it before the first write of `plan`.
    pub(super) async fn write_ahead(&mut self, plan: &ReleasePlan) -> Result<()> {
        if let Some(undo) = &plan.situation.release.undo {
            let header = &undo.entry.header;
            let undoing = match header.undoing {
                Undoing::NotBegun => Undoing::Begun(plan.situation.history.next_number()),
                begun => begun,
            };
            if undo.reach == Reach::Whole && (undoing != header.undoing || undo.holds && !header.held) {
                let note = Operation::NoteUndoing(Header { undoing, held: undo.holds, ..header.clone() });
                self.executor.perform(&note, plan).await?;
            }
            if header.unsettled && plan.situation.helm_step().is_none() {
                self.note_former_failure(plan).await;
            }
            return Ok(());
        }
        let Some(start) = &plan.start else { return Ok(()) };

        let new = self.entry_for(plan, start).await?;
        let continued = match (&self.done.entry, unfinished(&plan.journal, &new.header.run, &plan.situation.history)) {
            (Some(own), _) => Some(Entry::clone(own)),
            (None, Some(header)) if new.header.deed != Deed::Destroy && self.can_go_on(plan, header).await? => {
                Some(self.executor.reader().journal_entry(header).await?)
            }
            (None, _) => None,
        };
        let mut entry = continued.clone().unwrap_or_else(|| new.clone());
        if continued.is_some() {
            self.done.continues_a_run |= self.done.entry.is_none();
            if entry.record.is_none() && new.header.newest != entry.header.newest {
                entry.record = spare_record(self.executor.reader(), &entry.header).await?;
            }
            // A repair may edit the record, which no earlier try has done.
            if entry.manifest.is_none() && !plan.troubles.is_empty() {
                entry.manifest =
                    serving_manifest(self.executor.reader(), &entry.header, &plan.situation.history).await?;
            }
            entry.extend(new);
        }

        let is_stored = continued.as_ref() == Some(&entry) && entry.header.is_stored();
        self.done.entry = Some(Arc::new(entry));
        if is_stored { Ok(()) } else { self.store_entry(plan, Attempt::BeforeHelm).await }
    }

    /// What had failed before the run must not pass for deployed once helm has gone back to it.
    async fn note_former_failure(&self, plan: &ReleasePlan) {
        let object = ObjectRef::of_release(&plan.owner().name);
        if plan.latest().is_some_and(Revision::is_healthy)
            && let Err(error) = self.executor.perform(&Operation::NoteIncomplete { object, scale: None }, plan).await
        {
            let warning = error.context("cannot note that the revision had failed");
            self.executor.reader().warn(warning.hint("deploy it with `sync`"));
        }
    }

    /// Once the entry goes on, it no longer tells whose the revisions are that an earlier job has left on its way back.
    /// So those must be marked first.
    async fn can_go_on(&self, plan: &ReleasePlan, header: &Header) -> Result<bool> {
        if !header.may_have_gone_back() {
            return Ok(true);
        }
        let history = self.executor.reader().history().await?;
        let is_unnamed = |revision: &&Revision| revision.undoes().is_none() && takes_back(header, revision, &history);
        for revision in revisions_since(header, &history).iter().filter(is_unnamed) {
            self.executor.perform(&Operation::NoteRollback(Box::new(revision.clone())), plan).await?;
        }
        let reopened = Header { undoing: Undoing::NotBegun, ..header.clone() };
        Ok(later_work(&reopened, &self.executor.reader().history().await?).is_none())
    }

    async fn entry_for(&self, plan: &ReleasePlan, start: &Start) -> Result<Entry> {
        let (situation, reader) = (&plan.situation, self.executor.reader());
        let (author, (provenance, began)) = (&situation.release.author, self.executor.provenance());
        let deed = match situation.goal() {
            _ if situation.intent.cause() == Cause::Rollback => Deed::Rollback,
            Goal::Absent if author.destroys => Deed::Destroy,
            Goal::Absent => Deed::Uninstall,
            Goal::Present | Goal::Revision(_) => Deed::Deploy,
        };
        let header = Header {
            release: plan.owner().clone(),
            change: change_digests(&provenance.run, situation),
            run: provenance.run,
            undoes: provenance.undoes,
            environment: author.environment.clone(),
            wave: author.wave.clone(),
            project: author.project.clone(),
            moved_from: situation.release.policy.moved_from.clone(),
            began,
            deed,
            newest: plan.latest().map(|latest| (latest.number, latest.uid.clone())),
            serving: start.serving,
            unsettled: start.is_unsettled,
            atomic: deed == Deed::Deploy
                && situation.release.settings.rolls_back
                && !HelmOptions::after(&plan.troubles).own_rollback,
            held: deed == Deed::Rollback,
            ..Header::default()
        };
        if deed == Deed::Destroy {
            return Ok(Entry { header, ..Entry::default() });
        }

        let mut objects = start.objects.clone();
        add_origins(reader, plan, &mut objects).await?;
        add_hidden_fields(reader, plan, &mut objects).await?;
        let record = match start.serving.filter(|_| deed == Deed::Uninstall) {
            Some(serving) => reader.copy_of_record(serving).await?,
            None => None,
        };
        let losses = plan.troubles.iter().filter(|trouble| trouble.problem.deletes_data());
        Ok(Entry {
            header,
            manifest: start.manifest.clone(),
            objects,
            created: start.created.clone(),
            lasting: (!start.lasting.is_empty()).then(|| rewrite::text_of(&start.lasting)),
            missing: start.missing.clone(),
            lost: losses.filter_map(|trouble| trouble.object.clone()).collect(),
            bystanders: bystanders(reader, plan).await?,
            unready: start.unready.clone(),
            record,
        })
    }

    /// The release is deployed even if the cluster refuses that.
    async fn store_entry(&mut self, plan: &ReleasePlan, attempt: Attempt) -> Result<()> {
        let Some(entry) = self.done.entry.as_mut().filter(|_| !self.has_given_up_journal) else { return Ok(()) };
        let reader = self.executor.reader();
        let former = entry.header.number;
        let number = plan.journal.last().map_or(0, |last| last.number).max(former).saturating_add(1);
        let mut drops = outdated(&plan.journal, &entry.header, &plan.situation.history, reader.now());
        drops.retain(|number| *number != former);

        let header = Header { number, ..entry.header.clone() };
        let storing = Operation::Journal {
            header,
            entry: entry.clone(),
            drops,
            replaces: entry.header.is_stored().then_some(former),
        };
        let stored = self.executor.perform(&storing, plan).await;
        self.awaits_namespace = false;
        match stored {
            Ok(Performed::Done) => Arc::make_mut(entry).header.number = number,
            Ok(Performed::NoRoom) => _ = self.give_up_journal(plan).await,
            Ok(_) => {}
            Err(error) if error.is_cancellation() || self.executor.loss().is_some() => return Err(error),
            // helm has yet to make the namespace.
            Err(error) if error.kind() == Kind::Stale && attempt == Attempt::BeforeHelm => self.awaits_namespace = true,
            Err(_) if entry.header.deed == Deed::Destroy => {}
            // Else `orch rollback` would miss this change, and might undo an earlier run in its place.
            Err(error) if error.kind() == Kind::Unreadable && attempt == Attempt::BeforeHelm => {
                return Err(error.context("cannot store the journal"));
            }
            Err(error) => {
                reader.warn_for_cluster(Diagnostic::new("cannot store the journal").note(error.message()).note(LOSS))
            }
        }
        Ok(())
    }

    /// Call it once helm has ended.
    pub(super) async fn write_behind(&mut self, plan: &ReleasePlan) {
        if let Some(entry) = &mut self.done.entry {
            Arc::make_mut(entry).header.made = self.done.revision;
        }
        if self.awaits_namespace && self.done.revision.is_some() {
            let _ = self.store_entry(plan, Attempt::AfterHelm).await;
        }
    }

    /// For an account that may not read the quota, only helm's failure tells. Returns whether helm is worth another try.
    pub(super) async fn make_room(&mut self, plan: &ReleasePlan, failure: &Diagnostic) -> bool {
        let text = failure.to_string();
        let is_full = text.contains("exceeded quota") && text.contains("sh.helm.release.v1.");
        is_full
            && !self.has_given_up_journal
            && self.done.revision == plan.revision()
            && self.give_up_journal(plan).await
    }

    /// It must not use up a quota that helm or others need. Returns whether that has made room.
    async fn give_up_journal(&mut self, plan: &ReleasePlan) -> bool {
        self.has_given_up_journal = true;
        let forgotten = self.executor.perform(&Operation::ForgetJournal, plan).await;
        self.done.entry.iter_mut().for_each(|entry| Arc::make_mut(entry).header.number = 0);

        let warning = format!("namespace {} keeps no journal, as its quota is nearly used up", plan.owner().namespace);
        self.executor.reader().warn_for_cluster(Diagnostic::new(warning).note(LOSS));
        matches!(forgotten, Ok(Performed::Done))
    }

    /// A run that has failed before it changed anything must not hide the one before it from `orch rollback`.
    pub(super) async fn forget_idle_entry(&mut self, plan: &ReleasePlan) {
        let Some(header) = self.done.entry.as_ref().map(|entry| &entry.header).filter(|_| self.done.is_idle(plan))
        else {
            return;
        };
        if header.is_stored() {
            let _ = self.executor.perform(&Operation::ForgetEntry(header.number), plan).await;
        }
        self.done.entry = None;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Attempt {
    BeforeHelm,
    AfterHelm,
}

impl Executed {
    /// A first install that `atomic` has removed leaves no revision either, but has run.
    fn is_idle(&self, plan: &ReleasePlan) -> bool {
        let may_be_removed = plan.situation.installs() && plan.situation.release.settings.rolls_back;
        let newest = |history: &History| history.latest().map(|latest| latest.number);
        let is_as_before = self.revision == newest(&self.before) && plan.situation.goal() != Goal::Absent;
        is_as_before && !self.has_repaired && !self.continues_a_run && !may_be_removed
    }
}

/// Helm spares the deployed revision from `historyMax`. Once an earlier job has made one, that is no longer the one to go
/// back to.
async fn spare_record(reader: &dyn Reader, header: &Header) -> Result<Option<KeptRecord>> {
    let Some(serving) = header.serving else { return Ok(None) };
    Ok(reader.copy_of_record(serving).await?.map(|kept| KeptRecord { is_spare: true, ..kept }))
}

async fn serving_manifest(reader: &dyn Reader, header: &Header, history: &History) -> Result<Option<String>> {
    let Some(serving) = header.serving.and_then(|number| history.get(number)) else { return Ok(None) };
    Ok(Some(rewrite::text_of(&reader.revision(serving).await?.manifest?.objects)))
}

/// The custom resources of other releases that go with the CRDs that `plan` deletes.
async fn bystanders(reader: &dyn Reader, plan: &ReleasePlan) -> Result<Vec<Former>> {
    let apis = reader.apis();
    let own = plan.owner();
    let deleted_crds = plan.effects.deletes.iter().filter(|id| id.is_crd());
    let mut found = Vec::new();
    for address in Vec::from_iter(deleted_crds.filter_map(|id| apis.anywhere(id))) {
        let Live::Present(crd) = reader.object(&address).await? else { continue };
        let Some(kind) = apis.kinds_of(&crd.spec()).into_iter().next() else { continue };
        for live in reader.list(&kind).await?.known().unwrap_or_default() {
            if live.release().is_none_or(|owner| owner == *own) || live.is_terminating() {
                continue;
            }
            let id = ObjectRef { namespace: live.namespace().into(), name: live.name().into(), ..kind.id.clone() };
            // The journal is for those to read who may read the Secrets of this one namespace.
            let is_beside = id.namespace == own.namespace;
            found.push(if is_beside { Former::of(&id, &live) } else { Former::without_content(&id, &live) });
        }
    }
    Ok(found)
}

/// Reads what the facts do not hold: the text of what is taken from another release, and the CRDs that are replaced.
async fn add_origins(reader: &dyn Reader, plan: &ReleasePlan, objects: &mut Vec<Former>) -> Result<()> {
    let mut taken: HashMap<&Owner, Vec<ObjectRef>> = HashMap::new();
    for step in &plan.forecast.steps {
        let Step::Repair(repair) = step else { continue };
        if let Cure::TakeFrom(owner) = &repair.cure {
            taken.entry(owner).or_default().extend(repair.objects());
        }
        let is_replaced = |trouble: &&Trouble| matches!(trouble.problem, Problem::OutdatedCrd { missing: false, .. });
        let crds = repair
            .troubles
            .iter()
            .filter(is_replaced)
            .filter_map(|trouble| reader.apis().anywhere(trouble.object.as_ref()?));
        for address in Vec::from_iter(crds) {
            if let Live::Present(live) = reader.object(&address).await? {
                let sent = plan.situation.wanted.crds.iter().find(|crd| crd.id.name == address.id.name);
                let written = Vec::from_iter(sent.map(crd_revert::outline));
                objects.push(Former { written, ..Former::of(&address.id, &live) });
            }
        }
    }

    for (owner, ids) in taken {
        let listed = reader.listed_by(owner, &ids).await?;
        let texts: HashMap<_, _> = listed.into_iter().map(|one| (reader.apis().canonical(&one.id), one.text)).collect();
        for former in objects.iter_mut() {
            former.taken_from =
                texts.get(&former.id).map(|text| (owner.clone(), text.clone())).or(former.taken_from.take());
        }
    }
    Ok(())
}

/// An earlier release of the run may have taken a field from a resource's CRD. It was there when the run began.
async fn add_hidden_fields(reader: &dyn Reader, plan: &ReleasePlan, objects: &mut [Former]) -> Result<()> {
    let (base, apis) = (&plan.situation.base, &plan.situation.apis);
    let texts = objects.iter().filter(|former| !former.id.is_built_in()).filter_map(|one| one.taken_from.as_ref());
    let taken = texts.filter_map(|(owner, text)| Manifest::parse(text, &owner.namespace).ok());
    let taken = Vec::from_iter(taken.flat_map(|manifest| manifest.objects));

    let mut resources: HashMap<_, _> =
        objects.iter_mut().filter(|former| !former.id.is_built_in()).map(|one| (one.id.clone(), one)).collect();
    let mut crds = HashMap::new();
    for (stored, address) in
        base.objects.iter().chain(&taken).filter_map(|object| Some((object, apis.exactly(object)?)))
    {
        let Some(former) = resources.get_mut(&address.id).filter(|one| drift::differs(stored, &one.live)) else {
            continue;
        };
        let crd = address.crd();
        if !crds.contains_key(&crd.id) {
            crds.insert(crd.id.clone(), reader.object(&crd).await?);
        }
        if let Live::Present(crd) = &crds[&crd.id] {
            crd_revert::unhide(&mut former.live, &stored.body, &crd.body);
        }
    }
    Ok(())
}
