//! The labels and annotations that orch stores. Each name ends in the version of its format.

use std::collections::BTreeSet;

/// Each has eight characters.
pub const DIGESTS_IN_A_LABEL: usize = 7;

/// Label on a record: `RUN.REVISION`. Helm carries labels over, so the number says which revision is meant.
pub const RUN: &str = "orch/run-v1";
/// Label on a record: `ID.REVISION`. All revisions of one command share the id, which `orch history` shows.
pub const COMMAND: &str = "orch/command-v1";
/// Label on a record: `COMMIT.REVISION`.
pub const COMMIT: &str = "orch/commit-v1";
/// Label on a record: `true.REVISION`, if the project's files differed from that commit.
pub const UNCOMMITTED: &str = "orch/uncommitted-v1";
/// Label on a record: `true.REVISION`, if helm has deployed it, and its run has failed afterwards.
pub const FAILED: &str = "orch/failed-v1";
/// Labels on a record: `NAME.REVISION` and `VERSION.REVISION` of its chart, with `_` for `+`.
pub const CHART: [&str; 2] = ["orch/chart-name-v1", "orch/chart-version-v1"];
/// Label on a rollback's record: `ID.REVISION`, with the id of the command whose change it takes back.
pub const UNDOES: &str = "orch/undoes-v1";
/// Label on a record: `PLAN.REVISION`.
pub const PLAN: &str = "orch/plan-v1";
/// Label on a record: whose release this is, for `--prune`.
pub const PROJECT: &str = "orch/project-v1";
/// Label on a record: `NAMING.REVISION`, which says where the release's name came from.
pub const NAMING: &str = "orch/naming-v1";
/// Annotation on a deployed record whose name is computed: what it may have come from, as JSON.
pub const NAME_SOURCES: &str = "orch/name-sources-v1";
/// Label on a record: `true.REVISION`, until its objects were compared with what helm's patch may have missed.
pub const UNCOMPARED: &str = "orch/uncompared-v1";
/// Label on a record: `helm`, once orch's render has differed from helm's. Helm carries it over.
pub const RENDERER: &str = "orch/renderer-v1";
/// Label on a record: `true.REVISION` or `false.REVISION`, for whether its chart or a subchart may `lookup` a Secret.
pub const LOOKS_UP: &str = "orch/looks-up-v1";
/// Annotation on a deployed record, as JSON. Helm drops annotations whenever it writes the record.
pub const FINGERPRINT: &str = "orch/fingerprint-v2";
/// Annotation on a deployed record: the paths in its values that hold secrets, as JSON. It is only read.
pub const SECRET_PATHS: &str = "orch/secret-paths-v1";
/// Annotation on a record whose run lost its Lease: the newest revision at the time when its helm ended.
pub const OVERTAKEN: &str = "orch/overtaken-v1";
/// Annotation on a failed record whose leftovers are dealt with.
pub const SWEPT: &str = "orch/swept-v1";
/// Annotation on a record, written before one of its objects is deleted for recreation.
pub const INCOMPLETE: &str = "orch/incomplete-v1";
/// Annotation beside that one: the replicas of each such workload, as JSON.
pub const SCALES: &str = "orch/scales-v1";
/// Label on a Lease and on an entry of the journal: the release's name.
pub const RELEASE: &str = "orch/release-v1";
/// Annotation on a Lease: the revision that its run is making, as JSON.
pub const CLAIM: &str = "orch/claim-v1";
/// Annotation on a Lease: `MACHINE.PID` of its holder.
pub const PROCESS: &str = "orch/process-v1";
/// Label on an entry of the journal, and an annotation there with its header, as JSON.
pub const JOURNAL: &str = "orch/journal-v1";

/// Labels on a record, numbered from 1: digests of the paths in its values that hold secrets, joined by dots.
pub fn secret_digests(number: usize) -> String {
    format!("orch/secret-paths-{number}-v2")
}

/// Labels on a record that `force` has made, numbered from 1: digests of the adopted objects, joined by dots.
pub fn adopted_digests(number: usize) -> String {
    format!("orch/adopted-{number}-v1")
}

/// The labels that change a record with the digests `before` into one with those `after`. One without a value goes.
pub fn digest_labels(
    name: fn(usize) -> String,
    before: &BTreeSet<String>,
    after: &BTreeSet<String>,
) -> Vec<(String, Option<String>)> {
    let after = Vec::from_iter(after.iter().map(String::as_str));
    let mut values = after.chunks(DIGESTS_IN_A_LABEL).map(|digests| digests.join("."));
    let count = before.len().max(after.len()).div_ceil(DIGESTS_IN_A_LABEL);
    (1..=count).map(|number| (name(number), values.next())).collect()
}

/// Labels on a record, numbered from 1: `PART.REVISION`. Together the parts are the CI job's address in base32.
pub fn job_part(number: usize) -> String {
    format!("orch/job-{number}-v1")
}

/// Any text as a label value.
pub fn short_digest(text: &str) -> String {
    crate::plan::digest([text])[..40].to_owned()
}
