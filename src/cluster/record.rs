//! The body of one Helm record.

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::record_metadata::Metadata;
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::Manifest;
use crate::plan::chart_reads::{Reads, includes_foreign_template};
use crate::plan::journal::KeptRecord;
use crate::plan::lookup_reach::LookupReach;
use crate::plan::{Revision, Status};

/// A record holds a megabyte at most, so no honest one unpacks to more than this.
const UNPACKED_LIMIT: u64 = 128 << 20;

#[derive(Clone, Debug)]
pub struct Record {
    /// Such as `Secret web/sh.helm.release.v1.api.v7`.
    pub label: String,
    pub revision: Revision,
    /// Helm's JSON, with every field that orch does not know.
    pub release: Json,
}

/// The fields of Helm's release that a record is asked for. Go writes an empty list as null.
#[derive(Default, Deserialize)]
struct Body<'a> {
    #[serde(borrow)]
    info: Info<'a>,
    manifest: Option<&'a str>,
    hooks: Option<Vec<Hook<'a>>>,
    chart: Option<Chart<'a>>,
    apply_method: Option<&'a str>,
}

#[derive(Default, Deserialize)]
struct Info<'a> {
    status: Option<&'a str>,
    last_deployed: Option<&'a str>,
    deleted: Option<&'a str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hook<'a> {
    path: &'a str,
    manifest: &'a str,
}

#[derive(Deserialize)]
struct Chart<'a> {
    #[serde(borrow)]
    metadata: Option<ChartMetadata<'a>>,
    templates: Option<Vec<Template<'a>>>,
}

#[derive(Deserialize)]
struct ChartMetadata<'a> {
    version: Option<&'a str>,
    dependencies: Option<Vec<serde::de::IgnoredAny>>,
}

#[derive(Deserialize)]
struct Template<'a> {
    /// In base64.
    data: Option<&'a str>,
}

impl<'a> Body<'a> {
    /// [`unpack`] has refused a release that does not fit.
    fn of(release: &'a Json) -> Self {
        Self::deserialize(release).unwrap_or_default()
    }
}

impl Record {
    pub fn new(label: String, mut revision: Revision, release: Json) -> Self {
        let info = Body::of(&release).info;
        let began = if revision.status == Status::Uninstalling { info.deleted } else { info.last_deployed };
        let began = began.and_then(|time| time.parse::<Timestamp>().ok()).filter(|time| time.as_second() > 0);
        // Only a record outside the cluster has no time by the server's clock.
        if revision.created == Timestamp::default() {
            revision.changed = began.unwrap_or(revision.changed);
        }
        Self { label, revision, release }
    }

    /// With the labels that say which of its values are secret.
    pub fn of_kept(label: String, revision: &Revision, kept: &KeptRecord) -> Self {
        let metadata = json!({"name": format!("sh.helm.release.v1.kept.v{}", revision.number), "labels": kept.labels});
        let read = Metadata::deserialize(metadata).ok().and_then(Metadata::revision).map(|(_, read)| read);
        Self::new(
            label,
            Revision { status: revision.status, ..read.unwrap_or_else(|| revision.clone()) },
            kept.release.clone(),
        )
    }

    pub(super) fn corrupt(label: &str, cause: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::new(format!("Helm's release {label} is corrupt: {cause}"))
            .hint("orch leaves it as it is; restore it from a backup, or delete it to go on from the revision before")
    }

    pub fn manifest(&self, namespace: &str) -> Result<Manifest> {
        Manifest::parse(&self.manifest_with_hooks(), namespace)
            .map_err(|error| Self::corrupt(&self.label, error.message()))
    }

    /// Its objects and hooks, spelled as `helm template` prints them.
    pub fn manifest_with_hooks(&self) -> String {
        let mut all = self.manifest_text().to_owned();
        for hook in Body::of(&self.release).hooks.unwrap_or_default() {
            let separator = if all.ends_with('\n') { "" } else { "\n" };
            all.extend([separator, "---\n# Source: ", hook.path, "\n", hook.manifest, "\n"]);
        }
        all
    }

    pub fn manifest_text(&self) -> &str {
        Body::of(&self.release).manifest.unwrap_or_default()
    }

    pub(super) fn stored_status(&self) -> Option<&str> {
        Body::of(&self.release).info.status
    }

    pub fn chart_version(&self) -> Option<String> {
        Body::of(&self.release).chart?.metadata?.version.map(str::to_owned)
    }

    /// Whether a template of its chart may `lookup` a Secret. A record holds no subchart, so any subchart may, unless
    /// orch has noted otherwise.
    pub fn chart_looks_up_secrets(&self) -> bool {
        let Some(chart) = Body::of(&self.release).chart else { return self.revision.looks_up_secrets == Some(true) };
        let templates = chart.templates.iter().flatten();
        let templates =
            Vec::from_iter(templates.map(|one| STANDARD.decode(one.data.unwrap_or_default()).unwrap_or_default()));
        let mut reads = Reads::default();
        templates.iter().for_each(|template| reads.scan(template));

        let has_subchart = || {
            let is_subcharts = |line: &str| {
                line.strip_prefix("# Source: ").is_some_and(|path| path.split('/').nth(1) == Some("charts"))
            };
            chart
                .metadata
                .as_ref()
                .and_then(|metadata| metadata.dependencies.as_ref())
                .is_some_and(|all| !all.is_empty())
                || self.manifest_text().lines().any(is_subcharts)
                || includes_foreign_template(&templates)
        };
        reads.secrets || self.revision.looks_up_secrets.unwrap_or_else(has_subchart)
    }

    pub fn lookup_reach(&self) -> LookupReach {
        let mut texts = self.chart_files();
        texts.extend(
            [&self.release["config"], &self.release["chart"]["values"]].map(|one| one.to_string().into_bytes()),
        );
        LookupReach::of(&Vec::from_iter(texts.iter().map(Vec::as_slice)))
    }

    /// The content of its chart's templates and other files.
    pub fn chart_files(&self) -> Vec<Vec<u8>> {
        let listed = ["templates", "files"].into_iter().filter_map(|part| self.release["chart"][part].as_array());
        listed.flatten().filter_map(|file| STANDARD.decode(file["data"].as_str()?).ok()).collect()
    }

    pub fn is_applied_server_side(&self) -> bool {
        Body::of(&self.release).apply_method == Some("ssa")
    }
}

/// Helm's own encoding: JSON, gzipped, in base64.
pub(super) fn pack(content: &Json) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    // Writing to memory cannot fail.
    let packed = encoder.write_all(content.to_string().as_bytes()).and_then(|()| encoder.finish());
    STANDARD.encode(packed.unwrap_or_default())
}

pub(super) fn unpack(packed: &[u8]) -> Result<Json, String> {
    let release = unpack_json(packed)?;
    if Body::deserialize(&release).is_ok() { Ok(release) } else { Err("it holds no release".to_owned()) }
}

pub(super) fn unpack_json(packed: &[u8]) -> Result<Json, String> {
    let mut bytes = STANDARD.decode(packed.trim_ascii()).map_err(|_| "it is not base64")?;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        let mut unpacked = Vec::new();
        let mut reader = MultiGzDecoder::new(bytes.as_slice()).take(UNPACKED_LIMIT);
        reader.read_to_end(&mut unpacked).map_err(|error| format!("it cannot be unpacked ({error})"))?;
        bytes = unpacked;
    }
    serde_json::from_slice(&bytes).map_err(|error| format!("it is not JSON ({error})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_fields_survive_packing() {
        let release = json!({"info": {"status": "deployed"}, "future": [1.5, 9_007_199_254_740_993_u64]});
        assert_eq!(unpack(pack(&release).as_bytes()), Ok(release));
    }

    #[test]
    fn an_operation_is_as_old_as_the_body_says_and_else_as_the_label() {
        let changed = |status, deleted: &str| {
            let revision = Revision { status, changed: Timestamp::from_second(9).unwrap(), ..Revision::default() };
            let release = json!({"info": {"last_deployed": "1970-01-01T00:00:01Z", "deleted": deleted}});
            Record::new(String::new(), revision, release).revision.changed.as_second()
        };
        assert_eq!(changed(Status::PendingUpgrade, ""), 1);
        assert_eq!(changed(Status::Uninstalling, "1970-01-01T00:00:05Z"), 5);
        assert_eq!(changed(Status::Uninstalling, "0001-01-01T00:00:00Z"), 9);
    }

    #[test]
    fn damage_is_named() {
        let cut = pack(&json!({"info": {}}));
        assert!(unpack(&cut.as_bytes()[..20]).unwrap_err().starts_with("it cannot be unpacked"));
        assert_eq!(unpack(b"!").unwrap_err(), "it is not base64");
        assert_eq!(unpack(pack(&json!([])).as_bytes()).unwrap_err(), "it holds no release");
    }
}
