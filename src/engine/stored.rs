//! Reads what Helm has stored of a release, with no chart, no values and no helm.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::try_join_all;
use serde::Deserialize;

use super::{Engine, Input};
use crate::cluster::{Cluster, Records};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::manifest::{Manifest, Owner, read};
use crate::plan::History;
use crate::plan::journal::{Entry, Header};

pub struct Stored {
    /// With the kubeconfig's defaults filled in.
    pub id: ReleaseId,
    pub history: History,
    pub cluster: Arc<Cluster>,
}

/// The chart of one revision.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredChart {
    pub name: String,
    pub version: String,
    pub app_version: String,
}

fn records_of(cluster: &Cluster) -> Result<&Records> {
    cluster.records.as_ref().ok_or_else(|| {
        Diagnostic::new("this command needs Helm's release Secrets in the cluster")
            .hint("it does not work with HELM_DRIVER=sql")
    })
}

impl Engine {
    pub async fn stored(&self, input: &Input) -> Result<Stored> {
        let cluster = self.cluster(&self.destination_of(input)?).await?;
        let id = self.target_of(input)?;
        let history = self.cancel.unless_stopped(records_of(&cluster)?.listed_history(&id)).await??;
        Ok(Stored { id, history, cluster })
    }
}

impl Stored {
    /// Nothing if the record has gone since it was listed. Where its labels tell the chart, the app's version is empty.
    pub async fn chart(&self, revision: u32) -> Result<Option<StoredChart>> {
        if let Some([name, version]) = self.history.get(revision).and_then(|revision| revision.chart.clone()) {
            return Ok(Some(StoredChart { name, version, ..StoredChart::default() }));
        }
        let record = records_of(&self.cluster)?.load(&self.id, revision).await?;
        Ok(record.map(|record| read(&record.release["chart"]["metadata"])))
    }

    /// The chart and the objects of one revision.
    pub async fn content(&self, revision: u32) -> Result<Option<(StoredChart, Manifest)>> {
        let Some(record) = records_of(&self.cluster)?.load(&self.id, revision).await? else { return Ok(None) };
        Ok(Some((read(&record.release["chart"]["metadata"]), record.manifest(&self.id.namespace)?)))
    }

    /// What helm's next upgrade starts from.
    pub async fn manifest(&self) -> Result<Manifest> {
        records_of(&self.cluster)?.base_manifest(&self.id, &self.history).await
    }

    /// Two files may each log in to a cluster of their own under one name for the context.
    pub fn is_beside(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.cluster, &other.cluster) && self.id.kube_context == other.id.kube_context
    }

    /// Another release on the same cluster.
    pub async fn of_neighbour(&self, release: &Owner) -> Result<Self> {
        let id = ReleaseId { namespace: release.namespace.clone(), name: release.name.clone(), ..self.id.clone() };
        Ok(Self { history: records_of(&self.cluster)?.listed_history(&id).await?, id, cluster: self.cluster.clone() })
    }

    /// The journal of all releases in `namespaces` of its cluster, each release's oldest first. With `everywhere` it
    /// covers the other namespaces too, if RBAC allows.
    pub async fn journals(&self, namespaces: &BTreeSet<&str>, everywhere: bool) -> Result<Vec<Header>> {
        let journal = records_of(&self.cluster)?.journal();
        if everywhere {
            match journal.list("", None).await {
                Err(error) if error.is_forbidden() => {}
                listed => return Ok(listed?),
            }
        }
        let mut lists = Vec::new();
        for namespace in namespaces {
            lists.push(journal.list(namespace, None));
        }
        Ok(try_join_all(lists).await?.concat())
    }

    pub async fn journal_entry(&self, header: &Header) -> Result<Entry> {
        records_of(&self.cluster)?.journal().load(header).await
    }

    /// What a chart finds in `.Capabilities.APIVersions` today.
    pub fn capabilities(&self) -> Vec<String> {
        self.cluster.apis().capabilities().to_vec()
    }
}
