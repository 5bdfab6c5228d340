//! What Helm 3 writes, in its order.

use std::sync::Arc;

use serde_json::Value as Json;

use super::cluster::{Cluster, Record, owner};
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::{Manifest, Object};
use crate::plan::runs::Provenance;
use crate::plan::{Revision, Status};

pub struct Helm<'a> {
    pub cluster: &'a mut Cluster,
    pub release: &'a str,
    pub waits: bool,
}

pub struct Upgrade {
    pub manifest: Arc<Manifest>,
    pub run: String,
    pub takes_ownership: bool,
    pub is_atomic: bool,
}

fn lists(manifest: &Manifest, object: &Object) -> bool {
    manifest.objects.iter().any(|listed| listed.id == object.id)
}

impl Helm<'_> {
    pub fn upgrade(&mut self, Upgrade { manifest, run, takes_ownership, is_atomic }: Upgrade) -> Result<()> {
        let history = self.cluster.history(self.release);
        if history.latest().is_some_and(|latest| latest.status.is_unfinished()) {
            return Err(Diagnostic::new("another operation is in progress"));
        }
        let base = self.cluster.base(self.release);
        for new in manifest.objects.iter().filter(|object| !lists(&base, object) && !takes_ownership) {
            if self.cluster.objects.get(&new.id).is_some_and(|live| live.release() != Some(self.release)) {
                return Err(Diagnostic::new(format!("{} exists and cannot be imported", new.id)));
            }
        }

        let status = if history.is_installed() { Status::PendingUpgrade } else { Status::PendingInstall };
        let number = self.begin(status, &manifest, Some(run))?;
        let Err(error) = self.update(&base, &manifest) else {
            if let Some(base) = history.base() {
                self.set_status(base.number, Status::Superseded)?;
            }
            return self.set_status(number, Status::Deployed);
        };

        self.set_status(number, Status::Failed)?;
        let good = history.0.iter().rfind(|revision| matches!(revision.status, Status::Deployed | Status::Superseded));
        match good {
            _ if !is_atomic => {}
            _ if !history.is_installed() => self.uninstall()?,
            Some(good) => self.rollback(good.number)?,
            None => {}
        }
        Err(error)
    }

    pub fn rollback(&mut self, target: u32) -> Result<()> {
        let history = self.cluster.history(self.release);
        let manifest_of = |number| self.cluster.record(self.release, number).unwrap().manifest.clone();
        let newest = history.latest().unwrap().number;
        let (current, manifest) = (manifest_of(newest), manifest_of(target));

        let number = self.begin(Status::PendingRollback, &manifest, None)?;
        let unlisted =
            manifest.objects.iter().find(|one| !lists(&current, one) && self.cluster.objects.contains_key(&one.id));
        let updated = match unlisted {
            Some(object) => Err(Diagnostic::new(format!("no {} found", object.id))),
            None => self.update(&current, &manifest),
        };
        if updated.is_err() {
            self.set_status(newest, Status::Superseded)?;
            return self.set_status(number, Status::Failed).and(updated);
        }
        for deployed in history.0.iter().filter(|revision| revision.status == Status::Deployed) {
            self.set_status(deployed.number, Status::Superseded)?;
        }
        self.set_status(number, Status::Deployed)
    }

    pub fn uninstall(&mut self) -> Result<()> {
        let Record { revision, manifest } = self.cluster.records[self.release].last().unwrap().clone();
        self.set_status(revision.number, Status::Uninstalling)?;
        for object in manifest.objects.iter().filter(|object| !object.is_kept()) {
            self.cluster.delete(&object.id, self.release)?;
        }
        while !self.cluster.records[self.release].is_empty() {
            self.cluster.write()?;
            self.cluster.records.get_mut(self.release).unwrap().remove(0);
        }
        Ok(())
    }

    fn begin(&mut self, status: Status, manifest: &Arc<Manifest>, run: Option<String>) -> Result<u32> {
        self.cluster.write()?;
        let (number, now) = (self.cluster.history(self.release).next_number(), self.cluster.now());
        let uid = self.cluster.writes.to_string();
        let provenance = run.clone().map(|run| Provenance { run, ..Provenance::default() });
        let revision =
            Revision { number, status, uid, created: now, changed: now, run, provenance, ..Revision::default() };
        self.cluster
            .records
            .entry(self.release.to_owned())
            .or_default()
            .push(Record { revision, manifest: manifest.clone() });
        Ok(number)
    }

    /// Helm writes the whole record, which drops its annotations.
    fn set_status(&mut self, number: u32, status: Status) -> Result<()> {
        let now = self.cluster.now();
        self.cluster.change_record(self.release, number, |Record { revision, .. }| {
            (revision.status, revision.changed, revision.swept, revision.incomplete) = (status, now, false, false);
        })
    }

    fn update(&mut self, old: &Manifest, new: &Manifest) -> Result<()> {
        let mut refused = None;
        for object in &new.objects {
            let mut body = object.owned_by(&owner(self.release));
            let Some(live) = self.cluster.objects.get(&object.id) else {
                self.cluster.create(&object.id, body, Some(self.release))?;
                continue;
            };
            if live.refuses(&body) {
                refused = Some(Diagnostic::new(format!("cannot patch {}", object.id)));
                continue;
            }

            if !object.is_kept() && old.objects.iter().any(|former| former.id == object.id && former.is_kept()) {
                body["metadata"]["annotations"]["helm.sh/resource-policy"] = Json::Null;
            }
            self.cluster.write()?;
            json_patch::merge(&mut self.cluster.objects.get_mut(&object.id).unwrap().body, &body);
        }
        refused.map_or(Ok(()), Err)?;

        for dropped in old.objects.iter().filter(|object| !lists(new, object)) {
            if self.cluster.objects.get(&dropped.id).is_some_and(|live| !live.is_kept()) {
                self.cluster.delete(&dropped.id, self.release)?;
            }
        }
        match self.waits && new.objects.iter().any(|object| object.id.name == "broken") {
            true => Err(Diagnostic::new("timed out waiting for broken")),
            false => Ok(()),
        }
    }
}
