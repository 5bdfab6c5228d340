//! Law 3, by comparison: helmfile has taken the same steps on clusters of its own.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::Docket;
use super::evidence::{Ending, blockers};
use super::snapshot::{Key, Snapshot};
use crate::explore::model::{Account, Flag, GENERATED, Project, Run};

charges! {
    REFUSES = 3 "orch fails where helmfile deploys";
    DIFFERS = 3 "orch deploys another manifest than helmfile";
    OTHER_TURNS = 3 "orch runs other hooks and commands than helmfile";
}

/// The blockers that a law calls for or `docs/migration.md` lists, where helm alone would go ahead.
const LAWFUL_BLOCKERS: &[&str] = &["--allow delete-data", "--allow transfer", "will not replace it"];

pub struct Side<'a> {
    pub ending: &'a Ending,
    pub snapshot: &'a Snapshot,
    pub namespace: &'a str,
}

pub fn compare(run: &Run, project: &Project, ours: &Side, theirs: &Side, docket: &mut Docket) {
    if !theirs.ending.is_success() {
        return;
    }
    let mut blockers = ours.ending.releases().flat_map(blockers);
    let is_lawful = ours.ending.is_blocked()
        && (run.has(Flag::Drift) || blockers.all(|line| LAWFUL_BLOCKERS.iter().any(|known| line.contains(known))));
    let cannot_prune = run.has(Flag::Prune) && project.lacks_file;
    // helmfile leaves the pod on its former image, which law 4 does not call a success.
    let cannot_replace_pod =
        run.account == Account::Narrow && ours.ending.complaint().contains(r#"cannot delete resource "pods""#);
    let is_refused = !ours.ending.is_success() && !is_lawful && !cannot_prune && !cannot_replace_pod;
    docket.weigh(REFUSES, is_refused.then(|| ours.ending.complaint()));
    if !ours.ending.is_success() {
        return;
    }

    let [our_turns, their_turns] = [ours, theirs].map(|side| turns(side.ending));
    if !our_turns.is_empty() || !their_turns.is_empty() {
        docket.weigh(OTHER_TURNS, (our_turns != their_turns).then(|| format!("{our_turns:?}, not {their_turns:?}")));
    }

    let [ours, theirs] = [ours, theirs].map(|side| manifests(side.snapshot, side.namespace));
    let differing = project.targets().into_iter().find(|target| {
        let key = (target.cluster, target.name.clone());
        target.environment == run.environment
            && run.only.is_none_or(|id| id == target.release.id)
            && ours.get(&key) != theirs.get(&key)
    });
    docket.weigh(DIFFERS, differing.map(|target| target.name));
}

/// Whether both have the same releases and objects, so that the next step is a fair comparison. Each snapshot comes
/// with its namespace.
pub fn are_level(ours: (&Snapshot, &str), theirs: (&Snapshot, &str)) -> bool {
    let [ours, theirs] =
        [ours, theirs].map(|(snapshot, namespace)| (manifests(snapshot, namespace), outline(snapshot, namespace)));
    ours == theirs
}

/// Commands of one file run side by side. helmfile syncs, and so runs `presync` also for what has not changed.
fn turns(ending: &Ending) -> Vec<&String> {
    let mut turns: Vec<_> = ending.turns.iter().filter(|turn| !turn.starts_with("presync")).collect();
    turns.sort();
    turns
}

/// Each deployed manifest, without its namespace and its random values.
fn manifests<'a>(snapshot: &'a Snapshot, namespace: &str) -> BTreeMap<&'a Key, String> {
    let plain = |object: &Json| {
        let mut object = object.clone();
        object.pointer_mut(GENERATED).map(Json::take);
        object.to_string().replace(namespace, "")
    };
    let manifest = |release| Some((release, snapshot.deployed(release)?.objects.values().map(plain).collect()));
    snapshot.releases.keys().filter_map(manifest).collect()
}

/// The claims of StatefulSets come in their own time, and are left out.
fn outline(snapshot: &Snapshot, namespace: &str) -> String {
    let objects = snapshot.objects.iter().filter(|(_, live)| live.ordinal().is_none());
    let objects: Vec<_> = objects.map(|(key, live)| (key, live.owner(), live.word(), live.replicas())).collect();
    let releases: Vec<_> =
        snapshot.releases.iter().map(|(key, all)| (key, all.last().map(|one| &one.status))).collect();
    format!("{objects:?} {releases:?}").replace(namespace, "")
}
