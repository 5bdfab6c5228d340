//! A saved plan. It holds operations and digests but no values, and binds a later run to what was reviewed.

mod explained;
mod review;
mod steady;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use explained::OwnChanges;
pub use review::Reviewed;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};
pub use steady::Steady;

use super::{Action, FindingKind};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::manifest::Manifest;

const FORMAT: &str = "orch-plan";
const VERSION: u64 = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub environment: String,
    pub release: ReleaseId,
    pub action: Action,
    /// Its repairs, and the data that it deletes. Versions 1 and 2 lack them.
    #[serde(default)]
    pub operations: Option<Vec<Reviewed>>,
    /// A digest of each edit that `--drift` undoes. Versions 1 and 2 lack them.
    #[serde(default)]
    pub drift: Option<Vec<String>>,
    /// A digest of chart, values and flags.
    pub inputs: String,
    /// A digest of the files among helm's arguments. Version 1 lacks it.
    #[serde(default)]
    pub files: Option<String>,
    /// Digests of what its chart looks up, and of the render. Absent if the plan's own changes may explain those.
    #[serde(default)]
    pub lookups: Option<[String; 2]>,
    /// The same with a digest for each lookup that they cannot explain. It counts where `lookups` is absent.
    #[serde(default)]
    pub answers: Option<(BTreeMap<String, String>, String)>,
    /// The same as `lookups` for the APIs that its chart asks for.
    #[serde(default)]
    pub apis: Option<[String; 2]>,
    /// In place of those two where helm renders, which does not tell what it read, and for a post-renderer.
    #[serde(default)]
    pub render: Option<Steady>,
    /// Absent from a check that has been made before.
    pub cluster: Option<String>,
    /// The context's name, if `cluster` stands only for an address, which several clusters may share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// The cluster's address and the context's name, for a job with other rights than the one that planned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub way: Option<[String; 2]>,
    pub revision: Option<u32>,
    /// The uid of the newest record.
    pub record: Option<String>,
    pub pruned: bool,
    #[serde(skip)]
    pub made_by_this_plan: bool,
    /// What it would deploy now.
    #[serde(skip)]
    pub manifest: Option<Arc<Manifest>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedPlan {
    format: String,
    version: u64,
    /// Tells the revisions that this plan makes from all others.
    id: String,
    created: String,
    pub drift: bool,
    pub prune: bool,
    releases: Vec<Entry>,
}

impl Entry {
    fn is_idle(&self) -> bool {
        self.action == Action::None && self.operations.as_ref().is_none_or(Vec::is_empty)
    }
}

impl SavedPlan {
    /// `id` is random.
    pub fn new(id: String, created: String, drift: bool, prune: bool, releases: Vec<Entry>) -> Self {
        Self { format: FORMAT.to_owned(), version: VERSION, id, created, drift, prune, releases }
    }

    pub fn identity(&self) -> String {
        self.id.clone()
    }

    /// Each with its environment.
    pub fn changed_releases(&self) -> impl Iterator<Item = (&str, &ReleaseId)> {
        self.releases.iter().filter(|entry| !entry.is_idle()).map(|entry| (&*entry.environment, &entry.release))
    }

    /// Those that helm is sure to be run for. What `--prune` has planned, it may yet keep.
    pub fn helm_runs_in<'a>(&'a self, environment: &'a str) -> impl Iterator<Item = &'a Entry> {
        let runs_helm = |entry: &&Entry| entry.action != Action::None && !entry.pruned;
        self.releases.iter().filter(move |entry| entry.environment == environment).filter(runs_helm)
    }

    /// With its checksum.
    pub fn document(&self) -> Json {
        let mut document = json!(self);
        document["checksum"] = checksum(&document).into();
        document
    }

    /// What it shows for a release, which two files may declare. Nothing if its format does not tell.
    pub fn reviewed(&self, environment: &str, release: &ReleaseId) -> Option<Vec<Reviewed>> {
        let is_beside =
            |entry: &&Entry| entry.environment == environment && entry.release.kube_context == release.kube_context;
        let mut shown = Vec::new();
        for entry in self.releases.iter().filter(is_beside) {
            // The update of a CRD may stand only in the blocker of another release, which needs it.
            let counts = |one: &&Reviewed| entry.release == *release || one.kind == FindingKind::OutdatedCrd;
            shown.extend(entry.operations.iter().flatten().filter(counts).cloned());
        }
        (self.version >= 3).then_some(shown)
    }

    /// The releases of `environments`, changed or not.
    pub fn releases_of<'a>(&'a self, environments: &'a [String]) -> impl Iterator<Item = &'a ReleaseId> {
        self.releases.iter().filter(|entry| environments.contains(&entry.environment)).map(|entry| &entry.release)
    }

    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        let refuse = |cause: String| Diagnostic::new(format!("the plan {name} {cause}")).hint(AGAIN);
        let parsed = serde_json::from_slice::<Json>(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes));
        let mut document = parsed.map_err(|error| match error.is_eof() {
            true => refuse("is cut short".to_owned()),
            false => refuse(format!("is damaged: {error}")),
        })?;
        if let Some(version) = document["version"].as_u64().filter(|version| *version > VERSION) {
            let error = refuse(format!("has the later format version {version}, and this orch reads up to {VERSION}"));
            return Err(error.hint("apply it with the orch that made it"));
        }
        if document["format"] != FORMAT {
            return Err(refuse("is not a plan of orch".to_owned()));
        }
        let stated = document.as_object_mut().and_then(|fields| fields.remove("checksum"));
        if stated != Some(checksum(&document).into()) {
            return Err(refuse("was edited or damaged: its checksum does not match".to_owned()));
        }
        serde_json::from_value(document).map_err(|error| refuse(format!("is damaged: {error}")))
    }

    /// Fails with every release of `present` that has moved, and every other one for which `is_missed` holds.
    pub fn check(&self, present: &[Entry], is_missed: impl Fn(&Entry) -> bool) -> Result<()> {
        let same = |a: &Entry, b: &Entry| (&a.environment, &a.release) == (&b.environment, &b.release);
        let moved = present.iter().filter_map(|now| {
            // Two files may declare one release, so there can be several.
            let causes: Option<Vec<_>> =
                self.releases.iter().filter(|then| same(then, now)).map(|then| movement(then, now)).collect();
            let unknown = || (!now.is_idle()).then(|| "it is not in the plan".to_owned());
            Some((now, causes?.pop().or_else(unknown)?))
        });
        let is_gone = |then: &&Entry| {
            !then.pruned && !then.is_idle() && is_missed(then) && !present.iter().any(|now| same(then, now))
        };
        let gone = self.releases.iter().filter(is_gone).map(|then| (then, "it is no longer selected".to_owned()));
        let lines: Vec<String> = moved
            .chain(gone)
            .map(|(entry, cause)| format!("{} in {}: {cause}", entry.release, entry.environment))
            .collect();
        if lines.is_empty() {
            return Ok(());
        }
        Err(Diagnostic::new("the saved plan is stale").note(lines.join("\n")).hint(AGAIN))
    }
}

const AGAIN: &str = "make a new plan with `orch diff --out FILE`, or `orch rollout --dry-run --out FILE`";

/// Keys are sorted at every depth, so that a tool which only reformats the file does no harm.
fn checksum(document: &Json) -> String {
    let mut document = document.clone();
    document.sort_all_objects();
    hex::encode(Sha256::digest(document.to_string()))
}

fn movement(then: &Entry, now: &Entry) -> Option<String> {
    let revision = |entry: &Entry| entry.revision.map_or_else(|| "none".to_owned(), |number| number.to_string());
    let is_removed = then.action == Action::Uninstall && now.action == Action::None;
    // A record's uid shows that the cluster is the same, whatever the context is called.
    let is_in_doubt = then.record.is_none() && then.context.iter().zip(&now.context).any(|(old, new)| old != new);
    // Only one of the two may read what names the cluster.
    let goes_the_same_way =
        then.context.is_some() != now.context.is_some() && then.way.is_some() && then.way == now.way;
    let differs = |old: &Option<[String; 2]>, new: &Option<[String; 2]>| {
        old.iter().zip(new).any(|(old, new)| old[0] != new[0] && old[1] != new[1])
    };
    let is_unbound = then.lookups.is_none() || now.lookups.is_none();
    let has_other_answer = then.answers.iter().zip(&now.answers).any(|((old, reviewed), (new, render))| {
        reviewed != render && new.iter().any(|(asked, new)| old.get(asked).is_some_and(|old| old != new))
    });
    let renders_otherwise = then.render.iter().zip(&now.manifest).any(|(reviewed, new)| !reviewed.holds_for(new));
    let has_new_drift = then.drift.iter().zip(&now.drift).any(|(old, new)| new.iter().any(|edit| !old.contains(edit)));

    if then.is_idle() && now.is_idle() {
        None
    } else if now.cluster.is_some() && now.cluster != then.cluster && !goes_the_same_way {
        Some("its context now leads to another cluster".to_owned())
    } else if is_in_doubt {
        Some("it was planned on another context, and without the right to read the namespace kube-system that may be another cluster".to_owned())
    } else if now.inputs != then.inputs {
        Some("its chart, values or flags have changed".to_owned())
    } else if then.files.is_some() && now.files != then.files {
        Some("a file among helm's arguments has changed".to_owned())
    } else if is_removed || now.made_by_this_plan && !renders_otherwise {
        None
    } else if (now.revision, &now.record) != (then.revision, &then.record) && !now.made_by_this_plan {
        Some(format!("someone else has changed it: its revision was {} and is {}", revision(then), revision(now)))
    } else if differs(&then.lookups, &now.lookups) || is_unbound && has_other_answer {
        Some("an object that its chart looks up has changed".to_owned())
    } else if differs(&then.apis, &now.apis) {
        Some("an API that its chart asks for has come or gone".to_owned())
    } else if renders_otherwise {
        Some(
            "it renders differently: its post-renderer, or an object or API that its chart looks up, has changed"
                .to_owned(),
        )
    } else if has_new_drift {
        Some("one of its objects has been edited since".to_owned())
    } else {
        (then.action == Action::None && now.action != Action::None).then(|| "it had no change, and now has".to_owned())
    }
}

#[cfg(test)]
mod tests;
