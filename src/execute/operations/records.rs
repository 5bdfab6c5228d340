//! Edits Helm's records, so that helm can go on, or leaves an object alone.

use super::unless_stale;
use crate::cluster::{Record, Writer};
use crate::diagnostic::Result;
use crate::engine::{Release, secret_paths};
use crate::plan::operation::RecordEdit;
use crate::plan::{Revision, Status};

pub async fn mark_failed(release: &Release<'_>, writer: &Writer<'_>, revision: &Revision, why: &str) -> Result<()> {
    let mut record = release.load(revision).await?;
    // The precondition is the record as it was when it was found dead.
    record.revision = revision.clone();
    let info = &mut record.release["info"];
    let before = info["description"].as_str().unwrap_or_default();
    info["description"] = format!("Marked failed by orch: {why} ({before})").into();
    store_as(release, writer, Status::Failed, record).await
}

pub async fn mark_deployed(release: &Release<'_>, writer: &Writer<'_>, number: u32) -> Result<()> {
    let mut record = release.load(&Revision { number, ..Revision::default() }).await?;
    record.release["info"]["description"] = "Install complete".into();
    store_as(release, writer, Status::Deployed, record).await
}

pub async fn mark_superseded(release: &Release<'_>, writer: &Writer<'_>, number: u32) -> Result<()> {
    let Some(record) = release.records()?.load(&release.id, number).await? else { return Ok(()) };
    store_as(release, writer, Status::Superseded, record).await
}

async fn store_as(release: &Release<'_>, writer: &Writer<'_>, status: Status, mut record: Record) -> Result<()> {
    record.release["info"]["status"] = status.to_string().into();
    writer.rewrite(release.records()?, &record, &[]).await.map_err(unless_stale)
}

pub async fn edit(release: &Release<'_>, writer: &Writer<'_>, number: u32, edit: &RecordEdit) -> Result<()> {
    let records = release.records()?;
    let Some(mut record) = records.load(&release.id, number).await? else { return Ok(()) };
    let (namespace, apis) = (&release.id.namespace, release.cluster.apis());
    let manifest = edit.apply(record.manifest_text(), namespace, &apis)?;
    let mut hooks = record.release["hooks"].as_array().cloned().unwrap_or_default();
    let has_other_hooks = edit.apply_to_hooks(&mut hooks, namespace, &apis)?;
    if manifest.is_none() && !has_other_hooks {
        return Ok(());
    }

    if let Some(manifest) = manifest {
        record.release["manifest"] = manifest.into();
    }
    if has_other_hooks {
        record.release["hooks"] = hooks.into();
    }
    let labels = match edit {
        RecordEdit::Add(objects) | RecordEdit::Set(objects) => {
            let history = records.history(&release.id).await?;
            secret_paths::labels_with_objects(objects, &release.input, &history, &record.revision)
        }
        RecordEdit::MapApi(_) | RecordEdit::Remove(_) | RecordEdit::DropReplicas(_) => Vec::new(),
    };
    writer.rewrite(records, &record, &labels).await.map_err(unless_stale)
}
