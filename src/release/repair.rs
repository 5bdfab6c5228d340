//! Makes one repair. Each is ordered so that orch can be killed between any two of its writes.

use serde_json::{Value as Json, json};

use super::survey::Survey;
use super::target::Target;
use crate::cluster::{Address, Record, Write, marks};
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::rewrite::{self, Edit};
use crate::manifest::{Object, ObjectRef};
use crate::plan::{Repair, Status, Trouble};

impl Target<'_> {
    pub async fn repair(&self, survey: &Survey, repair: &Repair) -> Result<()> {
        let trouble = match repair {
            Repair::Unlock { revision, why } => return self.unlock(survey, *revision, why).await,
            Repair::Mend(trouble) => trouble,
        };
        match trouble {
            Trouble::RemovedApi { revision, kind, from, to } => {
                let edit = to.clone().map_or(Edit::Remove, Edit::SetApiVersion);
                let choose = |object: &Object| {
                    if object.id.kind == *kind && object.api_version == *from { edit.clone() } else { Edit::Keep }
                };
                self.edit_record(*revision, &format!("the record before {kind} in {from} was mapped"), choose).await
            }
            Trouble::OutdatedCrd { object, .. } => self.upgrade_crd(survey, object).await,
            Trouble::Foreign { object, owner } => self.take_from(owner, object).await,
            Trouble::Immutable { object, uid, .. } => self.delete_for_recreation(survey, object, uid).await,
            Trouble::Leftover { object, uid, .. } => self.sweep(object, uid).await,
            Trouble::StrayFields { object, patch, .. } => {
                Ok(self.cluster.write(&self.locate(object)?, Write::JsonPatch, patch).await.map(drop)?)
            }
            // A flag makes helm do these.
            Trouble::Unowned { .. } | Trouble::Conflict { .. } | Trouble::UnknownKind { .. } => Ok(()),
        }
    }

    pub fn locate(&self, object: &ObjectRef) -> Result<Address> {
        self.cluster
            .apis()
            .anywhere(object)
            .ok_or_else(|| Diagnostic::new(format!("the cluster does not serve {object}")))
    }

    /// A rollback leaves behind the pending record that it was meant to cure, so there may be several.
    async fn unlock(&self, survey: &Survey, number: u32, why: &str) -> Result<()> {
        for judged in survey.observed.history.0.iter().filter(|one| one.status.is_unfinished() && one.number <= number)
        {
            let mut record = self.load(judged).await?;
            // The precondition is the record as it was when it was found dead.
            record.revision = judged.clone();
            let info = &mut record.release["info"];
            let before = info["description"].as_str().unwrap_or_default();
            info["description"] = format!("Marked failed by orch: {why} ({before})").into();
            info["status"] = Status::Failed.to_string().into();
            self.records()?.rewrite(&self.id, &record).await?;
        }
        Ok(())
    }

    async fn edit_record(&self, number: u32, backup: &str, choose: impl Fn(&Object) -> Edit) -> Result<()> {
        let Some(record) = self.records()?.load(&self.id, number).await? else { return Ok(()) };
        match rewrite::edit(record.manifest_text(), &self.id.namespace, choose)? {
            Some(edited) => self.replace_manifest(record, edited, backup).await,
            None => Ok(()),
        }
    }

    /// Keeps the former record beside the new one.
    pub async fn replace_manifest(&self, mut record: Record, manifest: String, backup: &str) -> Result<()> {
        let records = self.records()?;
        records.back_up(&self.id, Some(&record.revision), backup, &record.release).await?;
        record.release["manifest"] = manifest.into();
        Ok(records.rewrite(&self.id, &record).await?)
    }

    /// Makes a stored revision forget `objects`, so that helm does not delete them.
    pub async fn disown(&self, number: u32, objects: &[ObjectRef]) -> Result<()> {
        let apis = self.cluster.apis();
        let choose =
            |object: &Object| if objects.contains(&apis.canonical(&object.id)) { Edit::Remove } else { Edit::Keep };
        let names: Vec<_> = objects.iter().map(ToString::to_string).collect();
        self.edit_record(number, &format!("the record before it gave up {}", names.join(", ")), choose).await
    }

    pub async fn back_up_object(&self, survey: &Survey, object: &ObjectRef, live: &Json) -> Result<()> {
        // Before a first install there is no record to keep it beside, so it stands alone.
        let beside = survey.observed.history.latest();
        Ok(self.records()?.back_up(&self.id, beside, &format!("{object} before it was replaced"), live).await?)
    }

    async fn delete_for_recreation(&self, survey: &Survey, object: &ObjectRef, uid: &str) -> Result<()> {
        let address = self.locate(object)?;
        let Some(live) = self.cluster.get(&address).await? else { return Ok(()) };
        self.back_up_object(survey, object, &live).await?;
        self.delete_until_helm_runs(&address, uid).await
    }

    /// First notes on the record that an object is missing. Else a killed run, followed by a change back to
    /// the deployed values, would see nothing to do.
    pub async fn delete_until_helm_runs(&self, address: &Address, uid: &str) -> Result<()> {
        if let Some(latest) = self.history().await?.latest().filter(|latest| !latest.incomplete) {
            let note = json!({"metadata": {"annotations": {marks::INCOMPLETE: address.id.to_string()}}});
            self.records()?.patch(&self.id, latest, note).await?;
        }
        self.cluster.delete(address, uid, address.id.is("apps", "StatefulSet")).await?;
        self.await_deletion(address, uid).await
    }

    pub async fn await_deletion(&self, address: &Address, uid: &str) -> Result<()> {
        let mut patience = self.patience(self.input.settings.patience());
        while let Some(live) = self.cluster.get(address).await?.filter(|live| live["metadata"]["uid"] == uid) {
            let why = format!("{} is still being deleted (finalizers: {})", address.id, live["metadata"]["finalizers"]);
            if !patience.wait(&why).await? {
                return Err(Diagnostic::new(why).hint("once it is gone, run the command again"));
            }
        }
        Ok(())
    }
}
