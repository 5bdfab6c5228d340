//! The JSON report, and the JSON form of a diff. Text is masked before it is escaped.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::excerpt::excerpt;
use super::words;
use crate::diagnostic::Diagnostic;
use crate::manifest::{Change, ObjectDiff, ObjectRef};
use crate::plan::{Action, Because, Finding, FindingKind, Outcome, ReleaseReport, Summary};
use crate::secrecy::About;

const VERSION: u32 = 1;

/// What a run of orch planned and did. Later releases may add fields.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    version: u32,
    command: &'a str,
    releases: Vec<Release<'a>>,
    /// State files that could not be evaluated before earlier changes.
    unknown_files: Vec<&'a str>,
    /// The environments that `rollout --skip` left out.
    skipped_environments: &'a [String],
    /// Failures that belong to no one release.
    errors: Vec<String>,
    warnings: Vec<Remark>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Remark {
    message: String,
    /// The `file:line` that it is about.
    at: Option<String>,
}

impl From<&Diagnostic> for Remark {
    fn from(diagnostic: &Diagnostic) -> Self {
        let at = Some(diagnostic.origin()).filter(|origin| origin.is_known()).map(ToString::to_string);
        let text = diagnostic.to_string();
        let message = at.as_ref().and_then(|at| text.strip_prefix(&format!("{at}: "))).unwrap_or(&text);
        Self { message: excerpt(message), at: at.map(excerpt) }
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Release<'a> {
    name: &'a str,
    namespace: &'a str,
    kube_context: &'a str,
    environment: &'a str,
    wave: Option<&'a str>,
    action: Action,
    outcome: Outcome,
    chart: &'a str,
    chart_version: &'a str,
    because: Vec<Because>,
    /// The changed objects, as `Kind/name in namespace (apiVersion): change`.
    objects: Vec<String>,
    /// Each piece of data that the change deletes.
    deletes: Vec<String>,
    repairs: Vec<String>,
    blockers: Vec<String>,
    /// The same three lists, each entry with its kind and object.
    details: Details,
    notices: Vec<String>,
    known_after: Option<&'a str>,
    error: Option<String>,
    revision: Option<u32>,
    seconds: f64,
}

#[derive(Serialize, JsonSchema)]
struct Details {
    deletes: Vec<Detail>,
    repairs: Vec<Detail>,
    blockers: Vec<Detail>,
}

#[derive(Serialize, JsonSchema)]
struct Detail {
    kind: FindingKind,
    /// Null if it is about the release as a whole.
    object: Option<ObjectRef>,
    message: String,
}

fn details(findings: &[Finding]) -> Vec<Detail> {
    let masked = |object: &ObjectRef| ObjectRef { name: excerpt(&object.name), ..object.clone() };
    let detail = |Finding { kind, object, text }: &Finding| Detail {
        kind: *kind,
        object: object.as_ref().map(masked),
        message: excerpt(text),
    };
    findings.iter().map(detail).collect()
}

pub fn schema() -> Json {
    schemars::schema_for!(Report).to_value()
}

fn release(record: &ReleaseReport) -> Release<'_> {
    let all = |findings: &[Finding]| findings.iter().map(excerpt).collect();
    let blockers = (!record.blockers.is_empty()).then(|| excerpt(Finding::texts(&record.blockers).join("\n")));
    Release {
        name: &record.target.name,
        namespace: &record.target.namespace,
        kube_context: &record.target.kube_context,
        environment: &record.environment,
        wave: record.wave.as_deref(),
        action: record.action,
        outcome: record.outcome,
        chart: &record.chart,
        chart_version: &record.version,
        because: record.because.iter().map(|why| why.clone().reworded(|text| excerpt(text))).collect(),
        objects: record.diffs.iter().map(words::object_heading).map(excerpt).collect(),
        deletes: all(&record.deletes),
        repairs: all(&record.repairs),
        blockers: all(&record.blockers),
        details: Details {
            deletes: details(&record.deletes),
            repairs: details(&record.repairs),
            blockers: details(&record.blockers),
        },
        notices: record.notices.iter().map(excerpt).collect(),
        known_after: record.known_after.as_deref(),
        error: record.error.as_ref().map(excerpt).or(blockers),
        revision: record.revision,
        seconds: (record.seconds * 1000.0).round() / 1000.0,
    }
}

pub fn report(command: &str, summary: &Summary) -> String {
    serde_json::to_string_pretty(&whole(command, summary)).unwrap_or_default() + "\n"
}

/// The report, with whole objects in place of their headings.
pub fn for_checks(summary: &Summary, about: &About) -> String {
    let mut report = json!(whole("plan", summary));
    for (release, record) in report["releases"].as_array_mut().into_iter().flatten().zip(&summary.records) {
        release["objects"] = json!(record.objects);
        about.hide_in_json(&mut release["objects"]);
    }
    format!("{report}\n")
}

fn whole<'a>(command: &'a str, summary: &'a Summary) -> Report<'a> {
    Report {
        version: VERSION,
        command,
        releases: summary.records.iter().map(release).collect(),
        unknown_files: summary.unknown_files.iter().map(|file| file.name.as_str()).collect(),
        skipped_environments: &summary.skipped,
        errors: summary.errors.iter().map(excerpt).collect(),
        warnings: summary.warnings.iter().map(Remark::from).collect(),
    }
}

/// One line, with the fields and words of helm-diff's `--output json`, and the release besides.
pub fn changed_objects(summary: &Summary) -> String {
    let object = |record: &ReleaseReport, diff: &ObjectDiff| {
        let change = match diff.change {
            Change::Added | Change::Missing => "ADD",
            Change::Removed => "REMOVE",
            Change::Changed | Change::Drifted => "MODIFY",
        };
        let api = diff.api_version.split('/').next();
        json!({
            "api": api, "kind": diff.kind, "namespace": diff.namespace, "name": excerpt(&diff.name), "change": change,
            "release": record.target.to_string(),
        })
    };
    let objects = summary.records.iter().flat_map(|record| record.diffs.iter().map(move |diff| object(record, diff)));
    format!("{}\n", objects.collect::<Json>())
}
