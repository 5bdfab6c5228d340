//! Reads, writes and dry runs of single objects.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use kube::api::{DeleteParams, GetParams, LogParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::core::PartialObjectMeta;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value as Json;

use super::client::Built;
use super::connection::Manner;
use super::{Address, ApiError, AskedOnce, Cluster, Depth, Selection, Warnings, Write, locked};

/// The field managers of Helm's writes and of orch's own.
const HELM: &str = "helm";
pub(super) const ORCH: &str = "orch";

const LOG_LINES: i64 = 15;
const LOG_BYTES: i64 = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Stored,
    DryRun,
}

impl Cluster {
    /// The object, or without a name the list in one piece, as a chart's `lookup` gets it.
    pub async fn look_up(&self, address: &Address, depth: Depth) -> Result<Option<Json>, ApiError> {
        let mut all = Selection::kind_of(address);
        all.depth = depth;
        let request = match (address.id.name.as_str(), depth) {
            ("", _) => all.list(&all.list_params()),
            (name, Depth::Whole) => all.requests.get(name, &GetParams::default()),
            (name, Depth::Metadata) => all.requests.get_metadata(name, &GetParams::default()),
        };
        self.client.find(request).await
    }

    pub async fn get(&self, address: &Address) -> Result<Option<Json>, ApiError> {
        let found: Option<Json> = self.client.get(address).await?;
        if found.is_some() {
            let _ = self.deprecated_kind(address).set(self.kinds_deprecations_at(address));
        }
        Ok(found)
    }

    pub async fn get_as<T: DeserializeOwned>(&self, address: &Address) -> Result<Option<T>, ApiError> {
        self.client.get(address).await
    }

    /// The warnings that the server has given in its answers about this object.
    pub fn deprecations_of(&self, address: &Address) -> BTreeSet<String> {
        let read = address.requests().get(&address.id.name, &GetParams::default());
        read.map(|read| self.client.connection().deprecations_of(read.uri().path())).unwrap_or_default()
    }

    /// Those about its API version and kind, for which one object is read in a run.
    pub async fn deprecations_of_kind(&self, address: &Address) -> BTreeSet<String> {
        let asking = || async {
            // The warning comes with any answer.
            let _ = self.look_up(address, Depth::Metadata).await;
            self.kinds_deprecations_at(address)
        };
        self.deprecated_kind(address).get_or_init(asking).await.clone()
    }

    fn deprecated_kind(&self, address: &Address) -> AskedOnce<Warnings> {
        let kind = (address.api_version.clone(), address.id.kind.clone());
        locked(&self.deprecated_kinds).entry(kind).or_default().clone()
    }

    fn kinds_deprecations_at(&self, address: &Address) -> Warnings {
        let is_about_a_field =
            |warning: &String| ["spec.", "metadata.", "annotation "].iter().any(|part| warning.starts_with(part));
        self.deprecations_of(address).into_iter().filter(|warning| !is_about_a_field(warning)).collect()
    }

    pub fn note_new_webhook(&self) {
        self.has_new_webhook.store(true, Ordering::Relaxed);
    }

    pub fn has_new_webhook(&self) -> bool {
        self.has_new_webhook.load(Ordering::Relaxed)
    }

    pub async fn select<T: DeserializeOwned + Clone>(&self, selection: &Selection) -> Result<Vec<T>, ApiError> {
        Ok(self.client.list(selection, Some).await?.items)
    }

    /// Without the managed fields, which are most of it.
    pub async fn select_metadata(&self, selection: &Selection) -> Result<Vec<ObjectMeta>, ApiError> {
        let slim = |item: PartialObjectMeta| Some(ObjectMeta { managed_fields: None, ..item.metadata });
        Ok(self.client.list(&selection.clone().metadata_only(), slim).await?.items)
    }

    pub(super) async fn write(&self, address: &Address, how: Write, body: &Json) -> Result<Json, ApiError> {
        self.client.send(write_request(address, how, body, Effect::Stored)).await
    }

    /// The object as it would be after the write.
    pub async fn dry_run(&self, address: &Address, how: Write, body: &Json) -> Result<Json, ApiError> {
        self.client.send(write_request(address, how, body, Effect::DryRun)).await
    }

    /// Under orch's name.
    pub(super) async fn patch(&self, address: &Address, patch: &json_patch::Patch) -> Result<Json, ApiError> {
        self.client.send(patch_request(address, &Patch::Json(patch.clone()), &params(ORCH, Effect::Stored))).await
    }

    /// The object as it would be after Helm had sent `patch`.
    pub async fn dry_run_patch(&self, address: &Address, patch: &json_patch::Patch) -> Result<Json, ApiError> {
        self.client.send(patch_request(address, &Patch::Json(patch.clone()), &params(HELM, Effect::DryRun))).await
    }

    /// Deletes the object only if it is still the one with `uid`. With `orphan`, what it owns stays.
    pub(super) async fn delete(&self, address: &Address, uid: &str, orphan: bool) -> Result<(), ApiError> {
        let params = if orphan { DeleteParams::orphan() } else { DeleteParams::background() };
        let params = params.preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
        self.client.find::<IgnoredAny>(address.requests().delete(&address.id.name, &params)).await.map(drop)
    }

    /// The last lines that a container printed, in this run or the one before.
    pub async fn log_tail(&self, pod: &Address, container: &str, previous: bool) -> Result<String, ApiError> {
        let params = LogParams {
            container: Some(container.to_owned()),
            previous,
            tail_lines: Some(LOG_LINES),
            limit_bytes: Some(LOG_BYTES),
            ..LogParams::default()
        };
        let log = self.client.in_manner(Manner::Optional).send_raw(pod.requests().logs(&pod.id.name, &params)).await?;
        Ok(String::from_utf8_lossy(&log).into_owned())
    }
}

fn params(manager: &str, effect: Effect) -> PatchParams {
    PatchParams { dry_run: effect == Effect::DryRun, field_manager: Some(manager.to_owned()), ..PatchParams::default() }
}

fn patch_request(address: &Address, patch: &Patch<Json>, params: &PatchParams) -> Built {
    address.requests().patch(&address.id.name, params, patch)
}

fn write_request(address: &Address, how: Write, body: &Json, effect: Effect) -> Built {
    // Clients drop the namespace that a chart gives to a kind without one.
    let mut body = body.clone();
    if let Some(metadata) = body.get_mut("metadata").and_then(Json::as_object_mut) {
        metadata.remove("namespace");
    }

    let as_helm = params(HELM, effect);
    let whole = PostParams { dry_run: as_helm.dry_run, field_manager: as_helm.field_manager.clone() };
    match how {
        Write::Create => address.requests().create(&whole, body.to_string().into()),
        Write::Replace => address.requests().replace(&address.id.name, &whole, body.to_string().into()),
        Write::MergePatch => patch_request(address, &Patch::Merge(body), &as_helm),
        Write::Apply { force } => patch_request(address, &Patch::Apply(body), &PatchParams { force, ..as_helm }),
        Write::OwnMergePatch => patch_request(address, &Patch::Merge(body), &params(ORCH, effect)),
    }
}
