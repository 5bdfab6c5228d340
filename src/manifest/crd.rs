//! What a CustomResourceDefinition defines. The published type would copy its schemas, which may be a megabyte.

use serde::Deserialize;
use serde_json::{Value as Json, json};

/// Someone else injects the authority of a conversion webhook.
pub const AUTHORITY: &str = "/spec/conversion/webhook/clientConfig/caBundle";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CrdSpec<'a> {
    pub group: &'a str,
    pub names: Names<'a>,
    versions: Vec<Version<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Names<'a> {
    pub kind: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version<'a> {
    name: &'a str,
    served: bool,
}

impl CrdSpec<'_> {
    pub fn has_version(&self, name: &str) -> bool {
        self.versions.iter().any(|version| version.name == name)
    }

    /// Each as `GROUP/VERSION`.
    pub fn served_apis(&self) -> impl Iterator<Item = String> {
        self.versions.iter().filter(|version| version.served).map(|version| format!("{}/{}", self.group, version.name))
    }
}

/// A CRD's `spec` with what the API server fills in and leaves out.
pub fn with_defaults(spec: &Json) -> Json {
    let mut spec = spec.clone();
    let Some(fields) = spec.as_object_mut() else { return spec };
    fields.entry("conversion").or_insert_with(|| json!({"strategy": "None"}));
    fields.retain(|name, value| name != "preserveUnknownFields" || *value != false);
    if let Some(names) = fields.get_mut("names").and_then(Json::as_object_mut) {
        let kind = names.get("kind").and_then(Json::as_str).unwrap_or_default().to_owned();
        names.entry("singular").or_insert_with(|| kind.to_lowercase().into());
        names.entry("listKind").or_insert_with(|| format!("{kind}List").into());
    }
    spec
}
