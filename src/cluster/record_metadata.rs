//! What the metadata of a record says about its revision.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::marks;
use super::objects::ORCH;
use crate::plan::prune::{Authorship, Naming};
use crate::plan::{Revision, Status};

/// `ObjectMeta` would build a tree of the managed fields, for each of many thousand records.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    creation_timestamp: String,
    labels: HashMap<String, String>,
    annotations: HashMap<String, String>,
    managed_fields: Vec<Manager>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Manager {
    manager: String,
    time: String,
    #[serde(rename = "fieldsV1")]
    fields: ManagedFields,
}

#[derive(Clone, Default, Deserialize)]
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
    pub fn revision(mut self) -> Option<((String, String), Revision)> {
        let (release, number) = self.name.strip_prefix("sh.helm.release.v1.")?.rsplit_once(".v")?;
        let label = |name: &str| self.labels.get(name).map(String::as_str);
        let if_this_revision = |name: &str| Some(label(name)?.strip_suffix(number)?.strip_suffix('.')?.to_owned());
        let created = self.creation_timestamp.parse().unwrap_or_default();
        let modified = label("modifiedAt").and_then(|seconds| Timestamp::from_second(seconds.parse().ok()?).ok());
        let authors = self.managed_fields.iter().filter(|entry| entry.fields.data.is_some());
        // Without managed fields, only helm's own clock tells when it last wrote.
        let changed = self.last_write(|entry| entry.fields.data.is_some() && entry.manager != ORCH).or(modified);
        let digests = |name: fn(usize) -> String| {
            let values = (1..).map_while(|number| label(&name(number)));
            values.flat_map(|digests| digests.split('.')).map(str::to_owned).collect()
        };
        let annotation = |name: &str| self.annotations.get(name).map_or("", String::as_str);
        let naming = if_this_revision(marks::NAMING).and_then(|naming| Naming::parse(&naming));
        let is_orchs =
            if_this_revision(marks::RUN).is_some() || self.managed_fields.iter().any(|entry| entry.manager == ORCH);
        let authorship = match naming {
            Some(naming) => Authorship::Named(naming, serde_json::from_str(annotation(marks::NAME_SOURCES)).ok()),
            None if is_orchs && label(marks::NAMING).is_none() => Authorship::Unexplained,
            None => Authorship::Inherited,
        };
        let revision = Revision {
            authorship,
            scales: serde_json::from_str(annotation(marks::SCALES)).unwrap_or_default(),
            uncompared: if_this_revision(marks::UNCOMPARED).is_some(),
            // A rollback has the labels of the revision that it goes to.
            looks_up_secrets: label(marks::LOOKS_UP)
                .filter(|value| value.starts_with("true"))
                .map(|_| true)
                .or(if_this_revision(marks::LOOKS_UP).map(|_| false)),
            number: number.parse().ok()?,
            status: Status::parse(label("status").unwrap_or_default()),
            created,
            changed: changed.unwrap_or_default().max(created),
            written_by_helm: self.last_write(|entry| entry.manager.to_lowercase().starts_with("helm")),
            overtaken_by: annotation(marks::OVERTAKEN).parse().ok(),
            secret_digests: digests(marks::secret_digests),
            adopted: digests(marks::adopted_digests),
            provenance: super::provenance::read(if_this_revision),
            has_failed_later: if_this_revision(marks::FAILED).is_some(),
            chart: super::provenance::read_chart(if_this_revision),
            run: if_this_revision(marks::RUN),
            labelled_as: label(marks::RUN).and_then(|run| run.rsplit_once('.')?.1.parse().ok()),
            saved_plan: if_this_revision(marks::PLAN),
            mark: label(marks::PROJECT).map(str::to_owned),
            is_edited: authors.clone().any(|entry| entry.manager == ORCH),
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
