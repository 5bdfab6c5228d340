//! Law 3, by comparison: helmfile has taken the same steps on clusters of its own.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::evidence::{Ending, lines};
use super::snapshot::{Key, Snapshot};
use super::{Breach, Charge};
use crate::explore::model::{Flag, GENERATED, Project, Run};

const REFUSES: Charge = Charge::new(3, "orch fails where helmfile deploys");
const DIFFERS: Charge = Charge::new(3, "orch deploys another manifest than helmfile");
/// The blockers that a law calls for or `docs/migration.md` lists, where helm alone would go ahead.
const LAWFUL_BLOCKERS: &[&str] = &["--allow delete-data", "--allow transfer", "will not replace it"];

pub struct Side<'a> {
    pub ending: &'a Ending,
    pub snapshot: &'a Snapshot,
    pub namespace: &'a str,
}

pub fn compare(run: &Run, project: &Project, ours: &Side, theirs: &Side) -> Option<Breach> {
    if !theirs.ending.is_success() {
        return None;
    }
    if !ours.ending.is_success() {
        let mut blockers = ours.ending.releases().flat_map(|entry| lines(entry, "blockers"));
        let is_lawful = ours.ending.is_blocked()
            && (run.has(Flag::Drift) || blockers.all(|line| LAWFUL_BLOCKERS.iter().any(|known| line.contains(known))));
        let cannot_prune = run.has(Flag::Prune) && project.lacks_file;
        return (!is_lawful && !cannot_prune).then(|| REFUSES.of(ours.ending.complaint()));
    }

    let [ours, theirs] = [ours, theirs].map(Side::manifests);
    let differing = project.targets().into_iter().find(|target| {
        let key = (target.cluster, target.name.clone());
        target.environment == run.environment
            && run.only.is_none_or(|id| id == target.release.id)
            && ours.get(&key) != theirs.get(&key)
    });
    differing.map(|target| DIFFERS.of(target.name))
}

/// Whether both have the same releases and objects, so that the next step is a fair comparison.
pub fn are_level(ours: &Side, theirs: &Side) -> bool {
    ours.manifests() == theirs.manifests() && ours.outline() == theirs.outline()
}

impl Side<'_> {
    /// Each deployed manifest, without its namespace and its random values.
    fn manifests(&self) -> BTreeMap<&Key, String> {
        let plain = |object: &Json| {
            let mut object = object.clone();
            object.pointer_mut(GENERATED).map(Json::take);
            object.to_string().replace(self.namespace, "")
        };
        let manifest =
            |release| Some((release, self.snapshot.deployed(release)?.objects.values().map(plain).collect()));
        self.snapshot.releases.keys().filter_map(manifest).collect()
    }

    /// The claims of StatefulSets come in their own time, and are left out.
    fn outline(&self) -> String {
        let objects = self.snapshot.objects.iter().filter(|(_, live)| live.ordinal().is_none());
        let objects: Vec<_> = objects.map(|(key, live)| (key, live.owner(), live.word(), live.replicas())).collect();
        let releases: Vec<_> =
            self.snapshot.releases.iter().map(|(key, all)| (key, all.last().map(|one| &one.status))).collect();
        format!("{objects:?} {releases:?}").replace(self.namespace, "")
    }
}
