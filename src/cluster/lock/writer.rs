//! Every request that changes an object or the body of a record.

use serde_json::Value as Json;

use crate::cluster::{Address, ApiError, Cluster, Record, Records, Write};
use crate::graph::ReleaseId;
use crate::manifest::Owner;
use crate::plan::deletion::Deletion;
use crate::plan::journal::KeptRecord;

/// Only a [`super::Lock`] makes one. Helm's changing verbs ask for it too.
pub struct Writer<'a> {
    cluster: &'a Cluster,
    release: &'a ReleaseId,
}

impl<'a> Writer<'a> {
    pub(super) fn new(cluster: &'a Cluster, release: &'a ReleaseId) -> Self {
        Self { cluster, release }
    }

    pub async fn write(&self, address: &Address, how: Write, body: &Json) -> Result<Json, ApiError> {
        self.cluster.write(address, how, body).await
    }

    /// Under orch's name.
    pub async fn patch(&self, address: &Address, patch: &json_patch::Patch) -> Result<Json, ApiError> {
        self.cluster.patch(address, patch).await
    }

    pub async fn delete(&self, address: &Address, deletion: &Deletion) -> Result<(), ApiError> {
        self.cluster.delete(address, deletion.uid(), deletion.orphans_dependents()).await
    }

    pub async fn rewrite(
        &self,
        records: &Records,
        record: &Record,
        labels: &[(String, Option<String>)],
    ) -> Result<(), ApiError> {
        records.rewrite(self.release, record, labels).await
    }

    /// Stores a record again that an uninstall has deleted.
    pub async fn restore_record(&self, records: &Records, number: u32, kept: &KeptRecord) -> Result<(), ApiError> {
        let release = Owner { namespace: self.release.namespace.clone(), name: self.release.name.clone() };
        records.journal().restore_record(&release, number, kept).await
    }
}
