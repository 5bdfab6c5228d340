//! Reads, writes and dry runs of single objects.

use http::Method;
use serde_json::{Value as Json, json};

use super::request::{JSON, METADATA, Request, escape};
use super::{Address, ApiError, Cluster};

/// A write as Helm makes it, under Helm's name as field manager, or one of orch's own.
#[derive(Clone, Copy, Debug)]
pub enum Write {
    Create,
    Replace,
    MergePatch,
    JsonPatch,
    Apply { force: bool },
    OwnMergePatch,
    OwnJsonPatch,
}

/// How much of an object is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Whole,
    Metadata,
}

const ONE_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

impl Cluster {
    /// The object, or without a name the list in one piece, as a chart's `lookup` gets it.
    pub async fn look_up(&self, address: &Address, depth: Depth) -> Result<Option<Json>, ApiError> {
        let (path, metadata) =
            if address.id.name.is_empty() { (address.collection(), METADATA) } else { (address.path(), ONE_METADATA) };
        self.client.find(Request::get(path).accept(if depth == Depth::Whole { JSON } else { metadata })).await
    }

    pub async fn get(&self, address: &Address) -> Result<Option<Json>, ApiError> {
        self.client.find(Request::get(address.path())).await
    }

    /// The warnings that the server has given in its answers about this object.
    pub fn deprecations_of(&self, address: &Address) -> std::collections::BTreeSet<String> {
        self.client.deprecations_of(&address.path())
    }

    /// Every object of the address's kind and namespace that the field selector picks.
    pub async fn list(&self, kind: &Address, fields: &str) -> Result<Vec<Json>, ApiError> {
        self.client.list(&kind.collection(), &format!("fieldSelector={}", escape(fields)), JSON, Some).await
    }

    pub async fn list_metadata(&self, kind: &Address) -> Result<Vec<Json>, ApiError> {
        let slim = |item: Json| {
            let keys = ["name", "namespace", "annotations", "deletionTimestamp", "ownerReferences"];
            Some(json!({"metadata": Json::from_iter(keys.map(|key| (key, item["metadata"][key].clone())))}))
        };
        self.client.list(&kind.collection(), "", METADATA, slim).await
    }

    pub async fn write(&self, address: &Address, how: Write, body: &Json) -> Result<Json, ApiError> {
        self.client.send(request(address, how, body, "")).await
    }

    /// The object as it would be after the write.
    pub async fn dry_run(&self, address: &Address, how: Write, body: &Json) -> Result<Json, ApiError> {
        self.client.send(request(address, how, body, "&dryRun=All")).await
    }

    /// Deletes the object only if it is still the one with `uid`. With `orphan`, what it owns stays.
    pub async fn delete(&self, address: &Address, uid: &str, orphan: bool) -> Result<(), ApiError> {
        let policy = if orphan { "Orphan" } else { "Background" };
        let options = json!({"preconditions": {"uid": uid}, "propagationPolicy": policy});
        self.client.find::<Json>(Request::with_body(Method::DELETE, address.path(), &options)).await.map(drop)
    }

    /// The last lines that a container printed, in this run or the one before.
    pub async fn log_tail(&self, pod: &Address, container: &str, previous: bool) -> Result<String, ApiError> {
        let query = format!("container={}&previous={previous}&tailLines=15&limitBytes=65536", escape(container));
        let bytes =
            self.client.send_raw(Request::get(format!("{}/log?{query}", pod.path())).accept("*/*").optional()).await?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

fn request(address: &Address, how: Write, body: &Json, dry_run: &str) -> Request {
    let manager = if matches!(how, Write::OwnMergePatch | Write::OwnJsonPatch) { "orch" } else { "helm" };
    let at = |path: String, more: &str| format!("{path}?fieldManager={manager}{more}{dry_run}");
    // Clients drop the namespace that a chart gives to a kind without one.
    let mut body = body.clone();
    if let Some(metadata) = body.get_mut("metadata").and_then(Json::as_object_mut) {
        metadata.remove("namespace");
    }
    match how {
        Write::Create => Request::with_body(Method::POST, at(address.collection(), ""), &body),
        Write::Replace => Request::with_body(Method::PUT, at(address.path(), ""), &body),
        Write::MergePatch | Write::OwnMergePatch => Request::with_body(Method::PATCH, at(address.path(), ""), &body),
        Write::JsonPatch | Write::OwnJsonPatch => {
            Request::with_body(Method::PATCH, at(address.path(), ""), &body).content_type("application/json-patch+json")
        }
        Write::Apply { force } => {
            Request::with_body(Method::PATCH, at(address.path(), &format!("&force={force}")), &body)
                .content_type("application/apply-patch+yaml")
        }
    }
}
