//! One object in a cluster.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use crate::explore::model::{Encoding, GENERATED, Kind, WORD};
use crate::lab::{cannot_start, text};

pub const REPLICAS: &str = "/spec/replicas";
pub const STORAGE: &str = "/spec/resources/requests/storage";
/// Where the CRD declares the field that it gains and loses.
pub const SIZE_SCHEMA: &str = "/schema/openAPIV3Schema/properties/spec/properties/size";

pub struct Live {
    pub kind: Kind,
    pub body: Json,
}

/// Each value by its path. An entry of a list goes by its name where it has one, as their order may change.
pub type Fields = BTreeMap<String, Json>;

impl Live {
    pub fn uid(&self) -> &str {
        text(&self.body, "/metadata/uid")
    }

    pub fn namespace(&self) -> &str {
        text(&self.body, "/metadata/namespace")
    }

    pub fn word(&self) -> &str {
        text(&self.body, WORD)
    }

    /// The release that Helm's annotation names.
    pub fn owner(&self) -> Option<&str> {
        self.annotation("meta.helm.sh/release-name")
    }

    pub fn is_hook(&self) -> bool {
        self.annotation("helm.sh/hook").is_some() && self.owner().is_none()
    }

    /// Leaving aside the claims that it may own.
    pub fn is_data(&self) -> bool {
        matches!(self.kind, Kind::Claim | Kind::Definition | Kind::Namespace)
            || self.annotation("helm.sh/resource-policy").is_some()
            || self.body.pointer(GENERATED).is_some()
            || self.drops_claims()
    }

    pub fn is_bound(&self) -> bool {
        self.kind == Kind::Claim && self.body["status"]["phase"] == "Bound"
    }

    pub fn drops_claims(&self) -> bool {
        self.body["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
    }

    pub fn declares_size(&self) -> bool {
        self.body["spec"]["versions"][0].pointer(SIZE_SCHEMA).is_some()
    }

    pub fn is_broken(&self) -> bool {
        cannot_start(&self.body["spec"]["template"])
    }

    pub fn replicas(&self) -> Option<u64> {
        self.body.pointer(REPLICAS)?.as_u64()
    }

    /// The name of the StatefulSet that a claim is for, or of the object that owns it.
    pub fn holder(&self) -> Option<&str> {
        let owner = || self.body["metadata"]["ownerReferences"][0]["name"].as_str();
        self.set_and_ordinal().map(|(set, _)| set).or_else(owner)
    }

    /// The number of the pod that a claim is for.
    pub fn ordinal(&self) -> Option<u64> {
        self.set_and_ordinal()?.1.parse().ok()
    }

    pub fn fields(&self) -> Fields {
        fields_of(&self.body)
    }

    fn set_and_ordinal(&self) -> Option<(&str, &str)> {
        text(&self.body, "/metadata/name").strip_prefix("data-")?.rsplit_once('-')
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self.body["metadata"]["annotations"][name].as_str()
    }
}

/// What a chart, helm or a person has set. Left out are orch's marks, and what the cluster gives each new object anew.
pub fn fields_of(object: &Json) -> Fields {
    let metadata = json!({"annotations": object["metadata"]["annotations"], "labels": object["metadata"]["labels"]});
    let mut fields = Fields::new();
    flatten(&metadata, "/metadata", &mut fields);
    for part in ["spec", "data", "type", "immutable"] {
        flatten(&object[part], &format!("/{part}"), &mut fields);
    }

    let is_mark =
        |path: &str| path.contains("/orch/") || (path.contains("/annotations/") && path.contains("kubernetes.io/"));
    // A Job with no labels of its own gets those that the cluster has put on its pods.
    let is_assigned = |path: &str, value: &Json| {
        path.contains("controller-uid")
            || path.ends_with("job-name")
            || (path.contains("/clusterIP") && value != "None")
    };
    fields.retain(|path, value| !is_mark(path) && !is_assigned(path, value));
    fields
}

fn flatten(value: &Json, path: &str, fields: &mut Fields) {
    match value {
        Json::Null => {}
        Json::Object(entries) => entries.iter().for_each(|(name, one)| flatten(one, &format!("{path}/{name}"), fields)),
        Json::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let name = item["name"].as_str().map_or(index.to_string(), str::to_owned);
                flatten(item, &format!("{path}/{name}"), fields);
            }
        }
        _ => drop(fields.insert(path.to_owned(), value.clone())),
    }
}

/// A manifest as the API server gives it back.
pub fn as_served(mut manifest: Json) -> Json {
    let Some(fields) = manifest.as_object_mut() else { return manifest };
    fields.retain(|name, _| name != "apiVersion" && name != "kind");
    if let Some(Json::Object(texts)) = fields.remove("stringData") {
        for (name, text) in texts {
            manifest["data"][name] = Encoding::Base64.encode(text.as_str().unwrap_or_default()).into();
        }
    }
    manifest
}
