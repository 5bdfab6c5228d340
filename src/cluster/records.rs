//! Helm's records in Secrets or ConfigMaps: listed by their metadata, and read in full only on demand.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures::future::join_all;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Patch, PatchParams};
use kube::core::Selector;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value as Json, json};
use tokio::sync::OnceCell;

use super::client::Client;
use super::objects::ORCH;
use super::record::{Record, pack, unpack};
use super::record_metadata::Metadata;
use super::{Address, ApiError, Journal, Selection, Watch, locked, marks};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::manifest::Manifest;
use crate::plan::{History, Revision};

/// From this many namespaces on, one list across the cluster is cheaper than one for each.
const MANY_NAMESPACES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Secret,
    ConfigMap,
    /// The records are not in the cluster, so only helm can read them.
    Elsewhere,
}

impl Driver {
    pub fn named(name: &str) -> Result<Self> {
        match name {
            "" | "secret" | "secrets" => Ok(Self::Secret),
            "configmap" | "configmaps" => Ok(Self::ConfigMap),
            "sql" | "memory" => Ok(Self::Elsewhere),
            _ => Err(Diagnostic::new(format!("HELM_DRIVER is `{name}`")).hint("use `secret`, `configmap` or `sql`")),
        }
    }
}

/// By namespace and name.
type Listing = BTreeMap<(String, String), History>;
type SharedListing = Arc<OnceCell<Result<Arc<Listing>, ApiError>>>;

pub struct Records {
    client: Client,
    kind: Kind,
    by_namespace: Mutex<HashMap<String, SharedListing>>,
    is_confined_to_namespaces: AtomicBool,
    /// Releases for which the listings may be out of date.
    touched: Mutex<HashSet<(String, String)>>,
    /// The namespaces from which old entries of the journal have been deleted.
    expired: Mutex<HashSet<String>>,
}

/// What holds a record.
#[derive(Clone, Copy)]
enum Kind {
    Secret,
    ConfigMap,
}

#[derive(Clone, Deserialize)]
struct Listed {
    metadata: Metadata,
}

/// `Packed` is the type of a value in its kind's `data`.
#[derive(Deserialize)]
struct Stored<Packed> {
    metadata: Metadata,
    data: Option<Data<Packed>>,
}

#[derive(Deserialize)]
struct Data<Packed> {
    release: Option<Packed>,
}

fn key(release: &ReleaseId) -> (String, String) {
    (release.namespace.clone(), release.name.clone())
}

fn marked_in(listing: &Listing, mark: &str) -> Vec<((String, String), Revision)> {
    let installed = listing.iter().filter(|(_, history)| history.is_installed());
    let newest = installed.filter_map(|(key, history)| Some((key, history.latest()?)));
    let marked = newest.filter(|(_, latest)| latest.mark.as_deref() == Some(mark));
    marked.map(|(key, latest)| (key.clone(), latest.clone())).collect()
}

impl Records {
    pub(super) fn new(client: Client, driver: Driver) -> Option<Self> {
        let kind = match driver {
            Driver::Secret => Kind::Secret,
            Driver::ConfigMap => Kind::ConfigMap,
            Driver::Elsewhere => return None,
        };
        Some(Self {
            client,
            kind,
            by_namespace: Mutex::default(),
            is_confined_to_namespaces: AtomicBool::default(),
            touched: Mutex::default(),
            expired: Mutex::default(),
        })
    }

    fn named(&self, namespace: &str, name: &str) -> Address {
        match self.kind {
            Kind::Secret => Address::of::<Secret>(namespace, name),
            Kind::ConfigMap => Address::of::<ConfigMap>(namespace, name),
        }
    }

    pub(super) fn address(&self, release: &ReleaseId, number: u32) -> Address {
        self.named(&release.namespace, &format!("sh.helm.release.v1.{}.v{number}", release.name))
    }

    /// An empty namespace stands for all.
    fn selection(&self, namespace: &str, release: Option<&str>) -> Selection {
        let labels = [("owner", "helm")].into_iter().chain(release.map(|name| ("name", name)));
        let labels: Selector = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        Selection::kind_of(&self.named(namespace, "")).labels(&labels).metadata_only()
    }

    /// Tells when the release's history may have changed.
    pub fn watch(&self, release: &ReleaseId) -> Watch<IgnoredAny> {
        Watch::new(self.client.clone(), self.selection(&release.namespace, Some(&release.name)), None)
    }

    async fn list(&self, namespace: &str, release: Option<&str>) -> Result<Listing, ApiError> {
        let selection = self.selection(namespace, release);
        let mut listing = Listing::new();
        for (release, revision) in self.client.list(&selection, |item: Listed| item.metadata.revision()).await?.items {
            listing.entry(release).or_default().0.push(revision);
        }
        listing.values_mut().for_each(|history| history.0.sort_by_key(|revision| revision.number));
        Ok(listing)
    }

    /// Lists across the cluster if that pays and is allowed. Otherwise each namespace is listed when needed.
    pub async fn preload(&self, mut namespaces: HashSet<String>) {
        namespaces.retain(|namespace| !locked(&self.by_namespace).contains_key(namespace));
        if namespaces.len() < MANY_NAMESPACES || self.is_confined_to_namespaces.load(Ordering::Relaxed) {
            return;
        }
        match self.list("", None).await {
            Ok(listing) => {
                let shared = Arc::new(OnceCell::from(Ok(Arc::new(listing))));
                locked(&self.by_namespace).extend(namespaces.into_iter().map(|namespace| (namespace, shared.clone())));
            }
            Err(error) => self.is_confined_to_namespaces.store(error.is_forbidden(), Ordering::Relaxed),
        }
    }

    /// As `preload`, but a few namespaces are listed at once too.
    pub(super) async fn list_at_first_contact(&self, namespaces: &HashSet<String>) {
        if namespaces.len() >= MANY_NAMESPACES {
            return self.preload(namespaces.clone()).await;
        }
        let listings = join_all(namespaces.iter().map(|namespace| self.list(namespace, None))).await;
        // A server that had yet to answer was not waited for as long as it will be.
        let is_answer = |listed: &Result<_, ApiError>| listed.as_ref().err().is_none_or(|error| error.code != 0);
        for (namespace, listed) in namespaces.iter().zip(listings).filter(|(_, listed)| is_answer(listed)) {
            locked(&self.by_namespace).insert(namespace.clone(), Arc::new(listed.map(Arc::new).into()));
        }
    }

    pub fn forget_listings(&self) {
        locked(&self.by_namespace).clear();
    }

    /// From the listing of its namespace, which costs no request of its own.
    pub async fn listed_history(&self, release: &ReleaseId) -> Result<History, ApiError> {
        if locked(&self.touched).contains(&key(release)) {
            return self.history(release).await;
        }
        let shared = locked(&self.by_namespace).entry(release.namespace.clone()).or_default().clone();
        let listing = shared.get_or_init(|| async { self.list(&release.namespace, None).await.map(Arc::new) }).await;
        Ok(listing.clone()?.get(&key(release)).cloned().unwrap_or_default())
    }

    /// As it is now.
    pub async fn history(&self, release: &ReleaseId) -> Result<History, ApiError> {
        locked(&self.touched).insert(key(release));
        let mut listing = self.list(&release.namespace, Some(&release.name)).await?;
        Ok(listing.remove(&key(release)).unwrap_or_default())
    }

    /// The names of the releases that are installed in `namespace` now.
    pub async fn installed_in(&self, namespace: &str) -> Result<Vec<String>, ApiError> {
        let installed = self.list(namespace, None).await?.into_iter().filter(|(_, history)| history.is_installed());
        Ok(installed.map(|((_, name), _)| name).collect())
    }

    /// The namespace and name of each installed release whose newest revision carries `mark`, with that revision.
    pub async fn marked(&self, namespace: &str, mark: &str) -> Result<Vec<((String, String), Revision)>, ApiError> {
        Ok(marked_in(&self.list(namespace, None).await?, mark))
    }

    /// The same among the records that this run has listed anyway.
    pub fn marked_among_listed(&self, mark: &str) -> Vec<((String, String), Revision)> {
        let mut listings: Vec<Arc<Listing>> =
            locked(&self.by_namespace).values().filter_map(|shared| shared.get()?.clone().ok()).collect();
        listings.sort_by_key(Arc::as_ptr);
        listings.dedup_by_key(|listing| Arc::as_ptr(listing));
        listings.iter().flat_map(|listing| marked_in(listing, mark)).collect()
    }

    /// What helm's next upgrade starts from.
    pub async fn base_manifest(&self, release: &ReleaseId, history: &History) -> Result<Manifest> {
        let Some(base) = history.base() else { return Ok(Manifest::default()) };
        let record = self.load(release, base.number).await?;
        Ok(record.map(|record| record.manifest(&release.namespace)).transpose()?.unwrap_or_default())
    }

    /// `None` if the record has gone since it was listed.
    pub async fn load(&self, release: &ReleaseId, number: u32) -> Result<Option<Record>> {
        let address = self.address(release, number);
        let stored = match self.kind {
            Kind::Secret => self.read(&address, |packed: ByteString| packed.0).await?,
            Kind::ConfigMap => self.read(&address, String::into_bytes).await?,
        };
        let Some((metadata, packed)) = stored else { return Ok(None) };

        let label = format!("{} {}/{}", address.id.kind, release.namespace, address.id.name);
        let (_, revision) = metadata.revision().ok_or_else(|| Record::corrupt(&label, "its metadata is not Helm's"))?;
        let body = unpack(&packed).map_err(|cause| Record::corrupt(&label, cause))?;
        Ok(Some(Record::new(label, revision, body)))
    }

    async fn read<Packed: DeserializeOwned>(
        &self,
        address: &Address,
        bytes: fn(Packed) -> Vec<u8>,
    ) -> Result<Option<(Metadata, Vec<u8>)>, ApiError> {
        let stored = self.client.get::<Stored<Packed>>(address).await?;
        Ok(stored.map(|Stored { metadata, data }| {
            (metadata, data.and_then(|data| data.release).map_or_else(Vec::new, bytes))
        }))
    }

    fn data(&self, content: &Json) -> Json {
        match self.kind {
            Kind::Secret => json!({"release": ByteString(pack(content).into())}),
            Kind::ConfigMap => json!({"release": pack(content)}),
        }
    }

    /// Merges labels and annotations, unless the record has changed since `revision` was read.
    pub async fn mark(&self, release: &ReleaseId, revision: &Revision, metadata: Json) -> Result<(), ApiError> {
        self.patch(release, revision, json!({"metadata": metadata})).await
    }

    async fn patch(&self, release: &ReleaseId, revision: &Revision, mut patch: Json) -> Result<(), ApiError> {
        locked(&self.touched).insert(key(release));
        patch["metadata"]["resourceVersion"] = revision.resource_version.as_str().into();
        let address = self.address(release, revision.number);
        let params = PatchParams { field_manager: Some(ORCH.to_owned()), ..PatchParams::default() };
        let request = address.requests().patch(&address.id.name, &params, &Patch::Merge(patch));
        self.client.send::<IgnoredAny>(request).await.map(drop)
    }

    /// Stores a changed body. The status stands in a label too, and the fingerprint no longer holds.
    pub(super) async fn rewrite(
        &self,
        release: &ReleaseId,
        record: &Record,
        more_labels: &[(String, Option<String>)],
    ) -> Result<(), ApiError> {
        let mut labels = Json::from_iter(more_labels.iter().cloned());
        labels["status"] = json!(record.stored_status());
        let overtaken_by = record.revision.overtaken_by.map(|number| number.to_string());
        let annotations = json!({marks::FINGERPRINT: null, marks::OVERTAKEN: overtaken_by});
        let metadata = json!({"labels": labels, "annotations": annotations});
        let patch = json!({"metadata": metadata, "data": self.data(&record.release)});
        self.patch(release, &record.revision, patch).await
    }

    pub fn journal(&self) -> Journal {
        let kind = match self.kind {
            Kind::Secret => Address::of::<Secret>,
            Kind::ConfigMap => Address::of::<ConfigMap>,
        };
        Journal { client: self.client.clone(), kind }
    }

    /// Once in a run for each namespace. What fails is left to a later run.
    pub async fn expire_journal(&self, namespace: &str, now: jiff::Timestamp) {
        if locked(&self.expired).insert(namespace.to_owned()) {
            let _ = self.journal().expire(namespace, now).await;
        }
    }
}
