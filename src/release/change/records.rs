//! Edits Helm's records, so that helm can go on, or leaves an object alone.

use std::collections::HashSet;

use crate::cluster::Record;
use crate::diagnostic::Result;
use crate::manifest::rewrite::{self, Edit};
use crate::manifest::{Manifest, Object, ObjectRef, Owner};
use crate::plan::deletion::Reason;
use crate::plan::{Goal, History, Problem, Revision, Status, Trouble, Unserved, Wish};
use crate::release::LockedRelease;
use crate::release::handle::Release;

/// The revisions from which helm may yet compute deletions.
fn in_use(history: &History) -> impl Iterator<Item = &Revision> {
    history.0.iter().filter(|revision| revision.status != Status::Superseded || Some(*revision) == history.latest())
}

impl LockedRelease<'_> {
    /// A rollback leaves behind the pending record that it was meant to cure, so there may be several.
    pub(super) async fn unlock(&self, history: &History, up_to: u32, why: &str) -> Result<()> {
        for judged in history.abandoned(up_to) {
            let mut record = self.load(judged).await?;
            // The precondition is the record as it was when it was found dead.
            record.revision = history.unlocked(judged);
            let info = &mut record.release["info"];
            let before = info["description"].as_str().unwrap_or_default();
            info["description"] = format!("Marked failed by orch: {why} ({before})").into();
            self.store_as(Status::Failed, record).await?;
        }
        Ok(())
    }

    /// `helm install` succeeds even if its last write fails, which leaves the release stuck for every later helm.
    pub(super) async fn record_install(&self, revision: &Revision) -> Result<()> {
        let recording = async {
            let mut record = self.load(revision).await?;
            record.release["info"]["description"] = "Install complete".into();
            self.store_as(Status::Deployed, record).await
        };
        recording.await.map_err(|error| error.context("helm has installed it, but left it pending-install"))
    }

    pub(super) async fn supersede(&self, history: &History, revisions: &[u32]) -> Result<()> {
        for number in revisions {
            let Some(revision) = history.get(*number) else { continue };
            self.store_as(Status::Superseded, self.load(revision).await?).await?;
        }
        Ok(())
    }

    async fn store_as(&self, status: Status, mut record: Record) -> Result<()> {
        record.release["info"]["status"] = status.to_string().into();
        Ok(self.records()?.rewrite(&self.id, &record).await?)
    }

    pub(super) async fn map_api(&self, Unserved { revision, kind, from, to }: &Unserved) -> Result<()> {
        let edit = to.clone().map_or(Edit::Remove, Edit::SetApiVersion);
        let choose = |object: &Object| {
            if object.id.kind == *kind && object.api_version == *from { edit.clone() } else { Edit::Keep }
        };
        self.edit_record(*revision, &format!("the revision before {kind} in {from} was mapped"), choose).await
    }

    /// Makes the stored revisions forget `objects`, so that helm does not delete them.
    pub(super) async fn disown(&self, history: &History, goal: Goal, objects: &[ObjectRef]) -> Result<()> {
        let backup = match objects {
            [only] => format!("the revision before it gave up {only}"),
            _ => format!("the revision before it gave up {} objects", objects.len()),
        };
        for revision in in_use(history).filter(|revision| goal != Goal::Revision(revision.number)) {
            self.edit_objects(revision.number, objects, Edit::Remove, &backup).await?;
        }
        Ok(())
    }

    /// The objects keep naming their former owner until helm has run, so a killed run meets the same trouble again.
    pub(super) async fn take_from(&self, owner: &Owner, objects: &[ObjectRef]) -> Result<()> {
        let former = Release { id: self.id_of(owner), ..Release::clone(self) };
        let taking = async {
            // Else two releases that swap objects would each wait for the other's Lease.
            if !lists_any(&former, objects).await? {
                return Ok(());
            }
            let former = former.lock(Goal::Absent, None).await?;
            let outcome = former.disown(&former.sight().0, Goal::Present, objects).await;
            former.free().await;
            outcome
        };
        taking.await.map_err(|error| error.context(format!("release {owner}")))
    }

    /// Puts back into `target` what the run took out of it and a rollback must restore: an object that became a hook,
    /// or went to a release that has let go of it again. `former` is its manifest before the run.
    pub(super) async fn reclaim(
        &self,
        target: &Revision,
        former: &Manifest,
        mended: &[Trouble],
    ) -> Result<Vec<ObjectRef>> {
        let mut objects = Vec::new();
        for trouble in mended {
            let (Some(object), Problem::Endangered(Reason::Wanted(wish))) = (&trouble.object, &trouble.problem) else {
                continue;
            };
            let is_free = match wish {
                Wish::Transfer(taker) => {
                    let taker = Release { id: self.id_of(taker), ..Release::clone(self) };
                    !lists_any(&taker, std::slice::from_ref(object)).await?
                }
                other => *other == Wish::Hook,
            };
            objects.extend(is_free.then(|| object.clone()));
        }

        if !objects.is_empty() {
            self.list(target, former, &objects).await?;
        }
        Ok(objects)
    }

    /// Helm 3 refuses to roll back an object that exists and that the newest revision lacks. That is so when an
    /// upgrade failed before its deletions, or the object was kept.
    pub(super) async fn list(&self, revision: &Revision, wanted: &Manifest, objects: &[ObjectRef]) -> Result<()> {
        let record = self.load(revision).await?;
        let apis = self.cluster.apis();

        let mut manifest = record.manifest_text().trim_end().to_owned();
        let listed = record.manifest(&self.id.namespace)?.objects;
        let is_missing =
            |id: ObjectRef| objects.contains(&id) && listed.iter().all(|one| apis.canonical(&one.id) != id);
        for object in wanted.objects.iter().filter(|object| is_missing(apis.canonical(&object.id))) {
            manifest += &format!("\n---\n{}\n", object.text);
        }
        // The target revision may have held it in an API that has been removed since.
        let served = |object: &Object| match apis.anywhere(&object.id) {
            Some(address) if apis.exactly(object).is_none() => Edit::SetApiVersion(address.api_version),
            _ => Edit::Keep,
        };
        let manifest = rewrite::edit(&manifest, &self.id.namespace, served)?.unwrap_or(manifest);
        self.replace_manifest(record, manifest, "the revision before it listed what it had not deleted").await
    }

    pub(super) async fn edit_objects(
        &self,
        revision: u32,
        objects: &[ObjectRef],
        edit: Edit,
        backup: &str,
    ) -> Result<()> {
        let apis = self.cluster.apis();
        let objects: HashSet<_> = objects.iter().collect();
        let choose =
            |object: &Object| if objects.contains(&apis.canonical(&object.id)) { edit.clone() } else { Edit::Keep };
        self.edit_record(revision, backup, choose).await
    }

    async fn edit_record(&self, revision: u32, backup: &str, choose: impl Fn(&Object) -> Edit) -> Result<()> {
        let Some(record) = self.records()?.load(&self.id, revision).await? else { return Ok(()) };
        match rewrite::edit(record.manifest_text(), &self.id.namespace, choose)? {
            Some(edited) => self.replace_manifest(record, edited, backup).await,
            None => Ok(()),
        }
    }

    /// Keeps the former record beside the new one.
    async fn replace_manifest(&self, mut record: Record, manifest: String, backup: &str) -> Result<()> {
        let records = self.records()?;
        records.back_up(&self.id, Some(&record.revision), backup, &record.release).await?;
        record.release["manifest"] = manifest.into();
        Ok(records.rewrite(&self.id, &record).await?)
    }
}

async fn lists_any(release: &Release<'_>, objects: &[ObjectRef]) -> Result<bool> {
    let apis = release.cluster.apis();
    let objects: HashSet<_> = objects.iter().collect();
    for revision in in_use(&release.history().await?) {
        let Some(record) = release.records()?.load(&release.id, revision.number).await? else { continue };
        let manifest = record.manifest(&release.id.namespace)?;
        if manifest.objects.iter().any(|listed| objects.contains(&apis.canonical(&listed.id))) {
            return Ok(true);
        }
    }
    Ok(false)
}
