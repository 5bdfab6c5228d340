//! Answers the questions of `plan` from the model, and performs its operations there.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::future::{BoxFuture, ready};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value as Json, json};

use super::cluster::{APIS, Cluster, Record};
use super::helm::{Helm, Upgrade};
use super::story::NAMESPACE;
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::{
    Address, Change, DiffOptions, LiveObject, Manifest, Metadata, Object, ObjectDiff, ObjectRef, Owner, successor,
};
use crate::plan::change::{AwaitedKind, Earns, HelmEnd, Performed, Seen};
use crate::plan::deletion::ORIGIN;
use crate::plan::journal::{Entry, Header, KeptRecord};
use crate::plan::observe::{RecordSize, Stored, Tried};
use crate::plan::runs::Provenance;
use crate::plan::*;

/// One release in one run.
pub struct Access<'a> {
    pub cluster: &'a Mutex<Cluster>,
    pub declaration: Arc<Declaration>,
    pub chart: Arc<Manifest>,
    pub run: String,
}

fn reply<'a, T: Send + 'a>(answer: T) -> Reply<'a, T> {
    Box::pin(ready(Ok(answer)))
}

fn refusal(code: u16, reason: &str, message: &str) -> Tried {
    Err(Refusal { code, reason: reason.into(), message: message.into(), shown: message.into(), causes: Vec::new() })
}

fn text_of(manifest: &Manifest) -> String {
    manifest.objects.iter().map(|object| format!("---\n{}\n", object.text)).collect()
}

/// The copy that an uninstall has left in the journal.
fn kept_record(entry: &Entry, number: u32) -> Record {
    let manifest = Manifest::parse(entry.record.as_ref().unwrap().release.as_str().unwrap(), NAMESPACE).unwrap();
    Record {
        revision: Revision { number, status: Status::Uninstalled, ..Revision::default() },
        manifest: Arc::new(manifest),
    }
}

impl Access<'_> {
    fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock().unwrap()
    }

    fn name(&self) -> &str {
        &self.declaration.owner.name
    }
}

impl Reader for Access<'_> {
    fn now(&self) -> Timestamp {
        self.cluster().now()
    }

    fn apis(&self) -> Arc<Apis> {
        APIS.clone()
    }

    fn history(&self) -> Reply<'_, History> {
        reply(self.cluster().history(self.name()))
    }

    fn revision<'a>(&'a self, revision: &'a Revision) -> Reply<'a, Stored> {
        let stored = self.cluster().record(self.name(), revision.number).cloned();
        let record =
            stored.unwrap_or_else(|| kept_record(&self.declaration.undo.as_ref().unwrap().entry, revision.number));
        reply(Stored {
            revision: record.revision,
            manifest: Ok(record.manifest),
            chart_version: None,
            is_applied_server_side: false,
            looks_up_secrets: false,
            progress: Json::Null,
        })
    }

    fn is_installed<'a>(&'a self, other: &'a Owner) -> Reply<'a, Fact<bool>> {
        reply(Fact::Known(self.cluster().history(&other.name).is_installed()))
    }

    fn listed_by<'a>(&'a self, other: &'a Owner, objects: &'a [ObjectRef]) -> Reply<'a, Vec<Object>> {
        let cluster = self.cluster();
        let history = cluster.history(&other.name);
        let listed =
            history.in_use().flat_map(|one| &cluster.record(&other.name, one.number).unwrap().manifest.objects);
        reply(listed.filter(|object| objects.contains(&object.id)).cloned().collect())
    }

    fn journal(&self) -> Reply<'_, Vec<Header>> {
        reply(self.cluster().journal.get(self.name()).into_iter().flatten().map(|one| one.header.clone()).collect())
    }

    fn journal_of<'a>(&'a self, release: &'a Owner) -> Reply<'a, Vec<Header>> {
        reply(self.cluster().journal.get(&release.name).into_iter().flatten().map(|one| one.header.clone()).collect())
    }

    fn journal_entry<'a>(&'a self, header: &'a Header) -> Reply<'a, Entry> {
        reply(
            self.cluster().journal[&header.release.name]
                .iter()
                .find(|one| one.header.number == header.number)
                .unwrap()
                .clone(),
        )
    }

    fn copy_of_record(&self, number: u32) -> Reply<'_, Option<KeptRecord>> {
        let copy = |record: &Record| KeptRecord { release: text_of(&record.manifest).into(), ..KeptRecord::default() };
        reply(self.cluster().record(self.name(), number).map(copy))
    }

    fn inputs(&self) -> String {
        self.chart.objects.iter().map(|object| object.text.as_str()).collect()
    }

    fn new_slips<'a>(&'a self, _: &'a Situation) -> Reply<'a, Vec<Problem>> {
        reply(Vec::new())
    }

    fn render<'a>(&'a self, _: &'a Situation, _: Option<&'a Revision>) -> Reply<'a, Result<(Arc<Manifest>, Rendered)>> {
        reply(Ok((self.chart.clone(), Rendered::default())))
    }

    fn diff(&self, old: Arc<Manifest>, new: Arc<Manifest>, _: DiffOptions) -> Reply<'_, Vec<ObjectDiff>> {
        let is_in =
            |manifest: &Manifest, object: &Object| manifest.objects.iter().any(|other| other.body == object.body);
        let differing = old.objects.iter().chain(&new.objects).filter(|one| !is_in(&old, one) || !is_in(&new, one));
        let diff = |Object { id, api_version, .. }: &Object| ObjectDiff {
            api_version: api_version.clone(),
            kind: id.kind.clone(),
            namespace: id.namespace.clone(),
            name: id.name.clone(),
            change: Change::Changed,
            gist: Default::default(),
            lines: Vec::new(),
        };
        reply(differing.map(diff).collect())
    }

    fn record_size(&self, _: Arc<Manifest>) -> Reply<'_, Option<RecordSize>> {
        reply(None)
    }

    fn object<'a>(&'a self, address: &'a Address) -> Reply<'a, Live> {
        reply(
            self.cluster()
                .objects
                .get(&address.id)
                .map_or(Live::Absent, |live| Live::Present(live.body.clone().into())),
        )
    }

    fn namespace<'a>(&'a self, _: &'a Address) -> Reply<'a, Live> {
        reply(Live::Present(json!({"metadata": {"name": NAMESPACE}}).into()))
    }

    fn list<'a>(&'a self, kind: &'a Address) -> Reply<'a, Fact<Vec<LiveObject>>> {
        let cluster = self.cluster();
        let of_kind = cluster.objects.iter().filter(|(id, _)| id.kind == kind.id.kind);
        reply(Fact::Known(of_kind.map(|(_, live)| live.body.clone().into()).collect()))
    }

    fn list_metadata<'a>(&'a self, kind: &'a Address) -> Reply<'a, Fact<Vec<ObjectMeta>>> {
        Box::pin(async move {
            let Fact::Known(listed) = self.list(kind).await? else { return Ok(Fact::Forbidden) };
            Ok(Fact::Known(listed.into_iter().map(|live| *live.metadata).collect()))
        })
    }

    fn dry_run<'a>(&'a self, address: &'a Address, how: Write, body: &'a Json) -> Reply<'a, Tried> {
        reply(match (self.cluster().objects.get(&address.id), how) {
            (None, Write::Create) => Ok(body.clone()),
            (None, _) => refusal(404, "NotFound", "not found"),
            (Some(_), Write::Create) => refusal(409, "AlreadyExists", "already exists"),
            (Some(live), _) if live.refuses(body) => refusal(422, "Invalid", "data: field is immutable"),
            (Some(live), _) => {
                let mut patched = live.body.clone();
                json_patch::merge(&mut patched, body);
                Ok(patched)
            }
        })
    }

    fn dry_run_patch<'a>(&'a self, address: &'a Address, patch: &'a json_patch::Patch) -> Reply<'a, Tried> {
        reply(patched(&self.cluster(), &address.id, patch))
    }

    fn warn(&self, _: Diagnostic) {}

    fn warn_for_cluster(&self, _: Diagnostic) {}
}

fn patched(cluster: &Cluster, id: &ObjectRef, patch: &json_patch::Patch) -> Tried {
    let Some(live) = cluster.objects.get(id) else { return refusal(404, "NotFound", "not found") };
    let mut body = live.body.clone();
    match json_patch::patch(&mut body, patch) {
        Ok(()) if live.refuses(&body) => refusal(422, "Invalid", "data: field is immutable"),
        Ok(()) => Ok(body),
        Err(_) => refusal(422, "Invalid", "the server rejected our request"),
    }
}

impl Executor for Access<'_> {
    fn reader(&self) -> &dyn Reader {
        self
    }

    fn declaration(&self) -> Arc<Declaration> {
        self.declaration.clone()
    }

    fn await_turn(&self, _: Goal, _: Option<u32>) -> Reply<'_, ()> {
        reply(())
    }

    fn seen(&self) -> Seen {
        let cluster = self.cluster();
        let claim =
            cluster.claims.get(self.name()).map(|claim| Claim { until: cluster.now().as_second(), ..claim.clone() });
        Seen {
            history: cluster.history(self.name()),
            lease: LeaseState { holder: None, claim },
            has_namespace: Some(true),
        }
    }

    fn run(&self) -> String {
        self.run.clone()
    }

    fn provenance(&self) -> (Provenance, i64) {
        (Provenance { run: self.run(), ..Provenance::default() }, self.now().as_microsecond())
    }

    fn loss(&self) -> Option<Diagnostic> {
        None
    }

    fn is_stopped(&self) -> bool {
        self.cluster().is_dead()
    }

    fn rediscover(&self) -> Reply<'_, ()> {
        reply(())
    }

    fn await_kinds<'a>(&'a self, _: &'a [AwaitedKind], _: Duration) -> Reply<'a, Option<&'a AwaitedKind>> {
        reply(None)
    }

    fn perform<'a>(&'a self, operation: &'a Operation, plan: &'a ReleasePlan) -> Reply<'a, Performed> {
        Box::pin(ready(self.perform_on(&mut self.cluster(), self.name(), operation, plan)))
    }

    fn stamp<'a>(&'a self, after: &'a ReleasePlan, _: Earns) -> BoxFuture<'a, ()> {
        for failed in after.searched.iter().flatten() {
            let _ = self.cluster().change_record(self.name(), *failed, |record| record.revision.swept = true);
        }
        Box::pin(ready(()))
    }

    fn tell_of_repair(&self, _: &Finding) {}

    fn hide_secrets<'a>(&'a self, _: &'a Situation, error: Diagnostic) -> BoxFuture<'a, Diagnostic> {
        Box::pin(ready(error))
    }
}

impl Access<'_> {
    fn perform_on(
        &self,
        cluster: &mut Cluster,
        release: &str,
        operation: &Operation,
        plan: &ReleasePlan,
    ) -> Result<Performed> {
        let mut mark =
            |number, status| cluster.change_record(release, number, |record| record.revision.status = status);
        match operation {
            Operation::MarkFailed { revision, .. } => mark(revision.number, Status::Failed)?,
            Operation::MarkSuperseded(number) => mark(*number, Status::Superseded)?,
            Operation::MarkDeployed(number) => mark(*number, Status::Deployed)?,
            Operation::EditRecord { revision, edit } => {
                let text = text_of(&cluster.record(release, *revision).unwrap().manifest);
                if let Some(edited) = edit.apply(&text, NAMESPACE, &APIS)? {
                    let manifest = Arc::new(Manifest::parse(&edited, NAMESPACE)?);
                    cluster.change_record(release, *revision, |record| record.manifest = manifest)?;
                }
            }
            Operation::RestoreRecord { revision, entry } => {
                cluster.write()?;
                let mut record = kept_record(entry, *revision);
                (record.revision.uid, record.revision.created) = (cluster.writes.to_string(), cluster.now());
                let records = cluster.records.entry(release.to_owned()).or_default();
                records.push(record);
                records.sort_by_key(|record| record.revision.number);
            }
            Operation::TakeFrom { owner, objects } => {
                for edit in operation::disown(&cluster.history(&owner.name), Goal::Present, objects) {
                    self.perform_on(cluster, &owner.name, &edit, plan)?;
                }
            }
            Operation::GiveTo { owner, text, run } => {
                let objects = Manifest::parse(text, NAMESPACE)?.objects;
                for edit in operation::list_returned(&cluster.history(&owner.name), run, &objects) {
                    self.perform_on(cluster, &owner.name, &edit, plan)?;
                }
            }

            Operation::NoteOrigins(origins) => {
                for (object, origin) in origins {
                    cluster.write()?;
                    let live = cluster.objects.get_mut(object).into_iter();
                    live.for_each(|live| {
                        json_patch::merge(&mut live.body, &json!({"metadata": {"annotations": {ORIGIN: origin}}}))
                    });
                }
            }
            Operation::NoteIncomplete { .. } => {
                let latest = cluster.history(release).next_number() - 1;
                cluster.change_record(release, latest, |record| record.revision.incomplete = true)?;
            }
            Operation::ForgetFingerprint => {}
            Operation::NoteRollback(revision) => {
                let undone = self.declaration.undo.as_ref().map_or(&self.run, |undo| &undo.entry.header.run);
                let own = Provenance { run: self.run(), undoes: Some(undone.clone()), ..Provenance::default() };
                cluster.change_record(release, revision.number, |record| record.revision.provenance = Some(own))?;
            }
            Operation::Journal { header, entry, drops, replaces } => {
                let header = Header { stored_at: cluster.now(), made: None, ..header.clone() };
                let entries = cluster.change_journal(release)?;
                entries.retain(|one| !drops.contains(&one.header.number) && Some(one.header.number) != *replaces);
                entries.push(Entry { header, ..Entry::clone(entry) });
            }
            Operation::NoteUndoing(header) => {
                for one in cluster.change_journal(release)?.iter_mut().filter(|one| one.header.number == header.number)
                {
                    (one.header.undoing, one.header.held) = (header.undoing, header.held);
                }
            }
            Operation::ForgetEntry(number) => {
                cluster.change_journal(release)?.retain(|one| one.header.number != *number)
            }

            Operation::Patch { object, patch: Patch::Json(patch) } => {
                let body = patched(cluster, object, patch).map_err(|refusal| Diagnostic::new(refusal.message))?;
                cluster.write()?;
                cluster.objects.get_mut(object).unwrap().body = body;
            }
            Operation::Patch { object, patch: Patch::Merge(patch) } => {
                cluster.write()?;
                json_patch::merge(&mut cluster.objects.get_mut(object).unwrap().body, patch);
            }
            Operation::Delete(deletion) => {
                let live = LiveObject::from(cluster.objects[deletion.object()].body.clone());
                assert_eq!(live.uid(), deletion.uid());
                cluster.delete(deletion.object(), release)?;
            }
            Operation::AwaitDeletion { .. } | Operation::AwaitReady(_) | Operation::Confirm { .. } => {}
            Operation::Restore { object, .. } if cluster.objects.contains_key(object) => {
                return Ok(Performed::Needless);
            }
            Operation::Restore { object, live } => {
                let maker = cluster
                    .deleted
                    .iter()
                    .rfind(|deleted| deleted.id == *object)
                    .and_then(|one| one.live.maker.clone());
                cluster.create(object, successor::restorable(object, live), maker.as_deref())?;
            }
            Operation::Helm { step, options } => return self.run_helm(cluster, *step, options, plan),
            other => panic!("no story calls for {other:?}"),
        }
        Ok(Performed::Done)
    }

    fn run_helm(
        &self,
        cluster: &mut Cluster,
        step: HelmStep,
        options: &HelmOptions,
        plan: &ReleasePlan,
    ) -> Result<Performed> {
        let is_atomic = self.declaration.settings.rolls_back && !options.own_rollback;
        let operation = match step {
            HelmStep::Uninstall => Work::Uninstall,
            HelmStep::Rollback(_) => Work::Rollback,
            _ if is_atomic => Work::AtomicUpgrade,
            _ => Work::Upgrade,
        };
        cluster.write()?;
        let revision = step.revision_after(&plan.situation.history);
        cluster.claims.insert(self.name().to_owned(), Claim { run: self.run(), revision, operation, until: 0 });

        let mut helm = Helm { cluster, release: self.name(), waits: !options.no_wait };
        let outcome = match step {
            HelmStep::Uninstall => helm.uninstall(),
            HelmStep::Rollback(target) => helm.rollback(target),
            HelmStep::Install | HelmStep::Upgrade => {
                let takes_ownership = options.take_ownership;
                helm.upgrade(Upgrade { manifest: self.chart.clone(), run: self.run(), takes_ownership, is_atomic })
            }
        };
        let history = Some(cluster.history(self.name()));
        Ok(Performed::RanHelm(Box::new(HelmEnd { outcome: outcome.map(|()| String::new()), history, loss: None })))
    }
}
