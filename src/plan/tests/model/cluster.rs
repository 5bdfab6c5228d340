//! A cluster with one namespace, and a ledger of what has happened to its objects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::story::{NAMESPACE, Sort, Thing};
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::{Manifest, ObjectRef, Owner};
use crate::plan::journal::Entry;
use crate::plan::{Apis, Claim, History, Revision};

pub static APIS: LazyLock<Arc<Apis>> = LazyLock::new(|| {
    let mut apis = Apis::default();
    apis.add("v1", "ConfigMap", "configmaps", true);
    apis.add("v1", "PersistentVolumeClaim", "persistentvolumeclaims", true);
    apis.add("apps/v1", "Deployment", "deployments", true);
    apis.complete();
    Arc::new(apis)
});

#[derive(Clone, Debug)]
pub struct Live {
    pub body: Json,
    /// The release that created it. A person did, if there is none.
    pub maker: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub revision: Revision,
    pub manifest: Arc<Manifest>,
}

#[derive(Clone, Debug)]
pub struct Deleted {
    pub id: ObjectRef,
    pub live: Live,
    pub by: String,
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub objects: BTreeMap<ObjectRef, Live>,
    pub records: BTreeMap<String, Vec<Record>>,
    /// What each release's Lease says that helm was last started for.
    pub claims: BTreeMap<String, Claim>,
    /// Each release's entries, oldest first.
    pub journal: BTreeMap<String, Vec<Entry>>,
    /// Each takes a second.
    pub writes: usize,
    pub dies_at: Option<usize>,
    pub deleted: Vec<Deleted>,
    /// What a person has ever deleted or edited.
    pub drifted: BTreeSet<ObjectRef>,
}

pub fn owner(name: &str) -> Owner {
    Owner { namespace: NAMESPACE.into(), name: name.into() }
}

impl Live {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.body["metadata"]["annotations"][key].as_str()
    }

    pub fn release(&self) -> Option<&str> {
        self.annotation("meta.helm.sh/release-name")
    }

    pub fn is_kept(&self) -> bool {
        self.annotation("helm.sh/resource-policy").is_some()
    }

    pub fn refuses(&self, change: &Json) -> bool {
        self.body["immutable"] == true && !change["data"].is_null() && change["data"] != self.body["data"]
    }
}

impl Cluster {
    pub fn now(&self) -> Timestamp {
        Timestamp::from_second(1_000_000 + self.writes as i64).unwrap()
    }

    pub fn is_dead(&self) -> bool {
        self.dies_at.is_some_and(|last| self.writes >= last)
    }

    /// Precedes every write.
    pub fn write(&mut self) -> Result<()> {
        self.writes += usize::from(!self.is_dead());
        if self.is_dead() { Err(Diagnostic::cancelled()) } else { Ok(()) }
    }

    pub fn create(&mut self, id: &ObjectRef, mut body: Json, maker: Option<&str>) -> Result<()> {
        self.write()?;
        assert!(!self.objects.contains_key(id), "{id} exists");
        let (uid, created) = (self.writes.to_string(), self.now().to_string());
        json_patch::merge(
            &mut body,
            &json!({"metadata": {"namespace": NAMESPACE, "uid": uid, "creationTimestamp": created}}),
        );
        self.objects.insert(id.clone(), Live { body, maker: maker.map(str::to_owned) });
        Ok(())
    }

    pub fn create_by_hand(&mut self, thing: &Thing) {
        if !self.objects.contains_key(&thing.id()) {
            self.create(&thing.id(), thing.object().body, None).unwrap();
        }
    }

    pub fn meddle(&mut self, thing: &Thing, deletes: bool) {
        let (id, edit) = (thing.id(), json!({"data": {"value": "edited"}}));
        match self.objects.get_mut(&id) {
            Some(_) if deletes => self.delete(&id, "a person").unwrap(),
            Some(live) if thing.sort == Sort::Settings => json_patch::merge(&mut live.body, &edit),
            _ => return,
        }
        self.drifted.insert(id);
    }

    pub fn delete(&mut self, id: &ObjectRef, by: &str) -> Result<()> {
        self.write()?;
        self.deleted.extend(self.objects.remove(id).map(|live| Deleted { id: id.clone(), live, by: by.to_owned() }));
        Ok(())
    }

    pub fn history(&self, release: &str) -> History {
        History(self.records.get(release).into_iter().flatten().map(|record| record.revision.clone()).collect())
    }

    pub fn record(&self, release: &str, number: u32) -> Option<&Record> {
        self.records.get(release)?.iter().find(|record| record.revision.number == number)
    }

    pub fn change_record(&mut self, release: &str, number: u32, change: impl FnOnce(&mut Record)) -> Result<()> {
        self.write()?;
        let mut records = self.records.get_mut(release).into_iter().flatten();
        if let Some(record) = records.find(|record| record.revision.number == number) {
            change(record);
        }
        Ok(())
    }

    pub fn change_journal(&mut self, release: &str) -> Result<&mut Vec<Entry>> {
        self.write()?;
        Ok(self.journal.entry(release.to_owned()).or_default())
    }

    /// What helm's next upgrade starts from.
    pub fn base(&self, release: &str) -> Arc<Manifest> {
        let base = self.history(release).base().and_then(|base| self.record(release, base.number));
        base.map(|record| record.manifest.clone()).unwrap_or_default()
    }
}
