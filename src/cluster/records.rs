//! Helm's records in Secrets or ConfigMaps: listed by their metadata, and read in full only on demand.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};
use tokio::sync::OnceCell;

use super::client::Client;
use super::record::{Record, pack, unpack};
use super::request::{METADATA, Request, escape};
use super::{Address, ApiError, locked, marks};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::manifest::Manifest;
use crate::manifest::text;
use crate::plan::prune::{Authorship, Naming};
use crate::plan::{History, Revision, Status};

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
    kind: &'static str,
    by_namespace: Mutex<HashMap<String, SharedListing>>,
    /// Releases for which the listings may be out of date.
    touched: Mutex<HashSet<(String, String)>>,
}

#[derive(Deserialize)]
struct Listed {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    creation_timestamp: String,
    labels: HashMap<String, String>,
    annotations: HashMap<String, String>,
    managed_fields: Vec<Manager>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manager {
    manager: String,
    time: String,
    #[serde(rename = "fieldsV1")]
    fields: ManagedFields,
}

#[derive(Default, Deserialize)]
struct ManagedFields {
    #[serde(rename = "f:data")]
    data: Option<IgnoredAny>,
}

impl Metadata {
    /// By the server's clock.
    fn last_write(&self, counts: impl Fn(&Manager) -> bool) -> Option<Timestamp> {
        self.managed_fields.iter().filter(|entry| counts(entry)).filter_map(|entry| entry.time.parse().ok()).max()
    }

    /// The release's namespace and name, and the revision. Whatever lacks Helm's form of name is not Helm's.
    fn revision(mut self) -> Option<((String, String), Revision)> {
        let (release, number) = self.name.strip_prefix("sh.helm.release.v1.")?.rsplit_once(".v")?;
        let label = |name: &str| self.labels.get(name).map(String::as_str);
        let if_this_revision = |name: &str| Some(label(name)?.strip_suffix(number)?.strip_suffix('.')?.to_owned());
        let created = self.creation_timestamp.parse().unwrap_or_default();
        let modified = label("modifiedAt").and_then(|seconds| Timestamp::from_second(seconds.parse().ok()?).ok());
        let authors = self.managed_fields.iter().filter(|entry| entry.fields.data.is_some());
        // Without managed fields, only helm's own clock tells when it last wrote.
        let changed = self.last_write(|entry| entry.fields.data.is_some() && entry.manager != "orch").or(modified);
        let secret_digests = (1..).map_while(|number| label(&marks::secret_digests(number)));
        let annotation = |name: &str| self.annotations.get(name).map_or("", String::as_str);
        let naming = if_this_revision(marks::NAMING).and_then(|naming| Naming::parse(&naming));
        let is_orchs =
            if_this_revision(marks::RUN).is_some() || self.managed_fields.iter().any(|entry| entry.manager == "orch");
        let authorship = match naming {
            Some(naming) => Authorship::Named(naming, serde_json::from_str(annotation(marks::NAME_SOURCES)).ok()),
            None if is_orchs && label(marks::NAMING).is_none() => Authorship::Unexplained,
            None => Authorship::Inherited,
        };
        let revision = Revision {
            authorship,
            scales: serde_json::from_str(annotation(marks::SCALES)).unwrap_or_default(),
            uncompared: if_this_revision(marks::UNCOMPARED).is_some(),
            number: number.parse().ok()?,
            status: Status::parse(label("status").unwrap_or_default()),
            created,
            changed: changed.unwrap_or_default().max(created),
            written_by_helm: self.last_write(|entry| entry.manager.to_lowercase().starts_with("helm")),
            overtaken_by: annotation(marks::OVERTAKEN).parse().ok(),
            secret_digests: secret_digests.flat_map(|digests| digests.split('.')).map(str::to_owned).collect(),
            provenance: super::provenance::read(if_this_revision),
            run: if_this_revision(marks::RUN),
            saved_plan: if_this_revision(marks::PLAN),
            mark: label(marks::PROJECT).map(str::to_owned),
            authors: authors.map(|entry| format!("{} {} ", entry.manager, entry.time)).collect(),
            swept: self.annotations.contains_key(marks::SWEPT),
            incomplete: self.annotations.contains_key(marks::INCOMPLETE),
            secret_paths: self
                .annotations
                .get(marks::SECRET_PATHS)
                .and_then(|paths| serde_json::from_str(paths).ok())
                .unwrap_or_default(),
            needs_helm_to_render: label(marks::RENDERER).is_some(),
            fingerprint: self.annotations.remove(marks::FINGERPRINT),
            uid: self.uid,
            resource_version: self.resource_version,
        };
        Some(((self.namespace, release.to_owned()), revision))
    }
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
            Driver::Secret => "Secret",
            Driver::ConfigMap => "ConfigMap",
            Driver::Elsewhere => return None,
        };
        Some(Self { client, kind, by_namespace: Mutex::default(), touched: Mutex::default() })
    }

    fn address(&self, release: &ReleaseId, number: u32) -> Address {
        Address::built_in(
            "v1",
            self.kind,
            &release.namespace,
            &format!("sh.helm.release.v1.{}.v{number}", release.name),
        )
    }

    /// An empty namespace stands for all.
    async fn list(&self, namespace: &str, selector: &str) -> Result<Listing, ApiError> {
        let path = Address::built_in("v1", self.kind, namespace, "").collection();
        let query = format!("labelSelector={}", escape(&format!("owner=helm{selector}")));
        let mut listing = Listing::new();
        for (release, revision) in
            self.client.list(&path, &query, METADATA, |item: Listed| item.metadata.revision()).await?
        {
            listing.entry(release).or_default().0.push(revision);
        }
        listing.values_mut().for_each(|history| history.0.sort_by_key(|revision| revision.number));
        Ok(listing)
    }

    /// Lists across the cluster if that pays and is allowed. Otherwise each namespace is listed when needed.
    pub async fn preload(&self, mut namespaces: HashSet<String>) {
        namespaces.retain(|namespace| !locked(&self.by_namespace).contains_key(namespace));
        if namespaces.len() >= MANY_NAMESPACES
            && let Ok(listing) = self.list("", "").await
        {
            let shared = Arc::new(OnceCell::from(Ok(Arc::new(listing))));
            locked(&self.by_namespace).extend(namespaces.into_iter().map(|namespace| (namespace, shared.clone())));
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
        let listing = shared.get_or_init(|| async { self.list(&release.namespace, "").await.map(Arc::new) }).await;
        Ok(listing.clone()?.get(&key(release)).cloned().unwrap_or_default())
    }

    /// As it is now.
    pub async fn history(&self, release: &ReleaseId) -> Result<History, ApiError> {
        locked(&self.touched).insert(key(release));
        let mut listing = self.list(&release.namespace, &format!(",name={}", release.name)).await?;
        Ok(listing.remove(&key(release)).unwrap_or_default())
    }

    /// The namespace and name of each installed release whose newest revision carries `mark`, with that revision.
    pub async fn marked(&self, namespace: &str, mark: &str) -> Result<Vec<((String, String), Revision)>, ApiError> {
        Ok(marked_in(&self.list(namespace, "").await?, mark))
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
        let Some(stored) = self.client.find::<Json>(Request::get(address.path())).await? else { return Ok(None) };
        let label = format!("{} {}/{}", self.kind, release.namespace, address.id.name);
        let revision = Metadata::deserialize(&stored["metadata"]).ok().and_then(Metadata::revision);
        let (_, revision) = revision.ok_or_else(|| Record::corrupt(&label, "its metadata is not Helm's"))?;
        let data = text(&stored, "/data/release");
        let packed = if self.kind == "Secret" { STANDARD.decode(data).unwrap_or_default() } else { data.into() };
        let body = unpack(&packed).map_err(|cause| Record::corrupt(&label, cause))?;
        Ok(Some(Record::new(label, revision, body)))
    }

    fn data(&self, content: &Json) -> String {
        if self.kind == "Secret" { STANDARD.encode(pack(content)) } else { pack(content) }
    }

    /// Applies a merge patch, unless the record has changed since `revision` was read.
    pub async fn patch(&self, release: &ReleaseId, revision: &Revision, mut patch: Json) -> Result<(), ApiError> {
        locked(&self.touched).insert(key(release));
        patch["metadata"]["resourceVersion"] = revision.resource_version.as_str().into();
        let path = self.address(release, revision.number).path() + "?fieldManager=orch";
        self.client.send::<IgnoredAny>(Request::with_body(Method::PATCH, path, &patch)).await.map(drop)
    }

    /// Stores a changed body. The status stands in a label too, and the fingerprint no longer holds.
    pub async fn rewrite(&self, release: &ReleaseId, record: &Record) -> Result<(), ApiError> {
        let labels = json!({"status": record.release["info"]["status"]});
        let overtaken_by = record.revision.overtaken_by.map(|number| number.to_string());
        let annotations = json!({marks::FINGERPRINT: null, marks::OVERTAKEN: overtaken_by});
        let metadata = json!({"labels": labels, "annotations": annotations});
        let patch = json!({"metadata": metadata, "data": {"release": self.data(&record.release)}});
        self.patch(release, &record.revision, patch).await
    }

    /// Keeps `content` beside a record, and for as long as that exists.
    pub async fn back_up(
        &self,
        release: &ReleaseId,
        beside: Option<&Revision>,
        what: &str,
        content: &Json,
    ) -> Result<(), ApiError> {
        let (number, uid) = beside.map_or((0, ""), |revision| (revision.number, &revision.uid));
        let (record, unique) = (self.address(release, number), marks::short_digest(&format!("{uid}{content}")));
        let name = format!("orch.backup.v1.{}.v{number}.{}", release.name, &unique[..10]);
        let owner = beside.map(|_| json!({"apiVersion": "v1", "kind": self.kind, "name": record.id.name, "uid": uid}));
        let backup = json!({
            "metadata": {
                "name": name,
                "labels": {"owner": "orch", marks::RELEASE: release.name},
                "annotations": {marks::BACKUP: what},
                "ownerReferences": owner.as_slice(),
            },
            "data": {"release": self.data(content)},
        });
        match self.client.send::<IgnoredAny>(Request::with_body(Method::POST, record.collection(), &backup)).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }
}
