//! What must hold once a run has converged.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde_json::Value as Json;

use super::project::Project;
use crate::lab::{Api, text};

pub struct Checker {
    api: Api,
    /// Every workload and claim that was ever seen.
    uids: BTreeMap<String, String>,
}

impl Checker {
    pub fn new(api: Api) -> Self {
        Self { api, uids: BTreeMap::new() }
    }

    pub fn check(&mut self, project: &Project) -> Result<()> {
        self.check_records(project)?;
        let (mut live, mut uids) = (BTreeSet::new(), BTreeMap::new());
        for (group, kind) in [
            ("api", "ConfigMap"),
            ("api", "PersistentVolumeClaim"),
            ("apis/apps", "Deployment"),
            ("apis/apps", "StatefulSet"),
        ] {
            for object in
                self.api.list(&format!("/{group}/v1/namespaces/{}/{}s", project.namespace, kind.to_lowercase()))?
            {
                if kind != "ConfigMap" {
                    uids.insert(
                        format!("{kind}/{}", text(&object, "/metadata/name")),
                        text(&object, "/metadata/uid").to_owned(),
                    );
                }
                if kind != "PersistentVolumeClaim" {
                    live.insert(describe(kind, &object));
                }
            }
        }
        let wanted = project.releases.iter().flat_map(|release| release.objects());
        let wanted: BTreeSet<_> = wanted.map(|object| describe(text(&object, "/kind"), &object)).collect();
        let (missing, extra) = (Vec::from_iter(wanted.difference(&live)), Vec::from_iter(live.difference(&wanted)));
        ensure!(live == wanted, "the cluster lacks {missing:?}, and still holds {extra:?}");
        for (name, uid) in &self.uids {
            ensure!(uids.get(name) == Some(uid), "{name} was deleted");
        }
        self.uids = uids;
        Ok(())
    }

    fn check_records(&self, project: &Project) -> Result<()> {
        let mut records =
            self.api.list(&format!("/api/v1/namespaces/{}/secrets?labelSelector=owner%3Dhelm", project.namespace))?;
        records.sort_by_key(|record| text(record, "/metadata/labels/version").parse::<u32>().ok());
        for name in project.releases.iter().map(|release| release.name()) {
            let own = records.iter().filter(|record| text(record, "/metadata/labels/name") == name);
            let history: Vec<_> = own.map(|record| text(record, "/metadata/labels/status")).collect();
            let is_clean = matches!(history.as_slice(), [earlier @ .., "deployed"]
                if earlier.iter().all(|status| ["superseded", "failed"].contains(status)));
            ensure!(is_clean, "{name} is not cleanly deployed: {history:?}");
        }
        Ok(())
    }
}

/// An object with the version that it has reached.
fn describe(kind: &str, object: &Json) -> String {
    let [name, data, image] =
        ["/metadata/name", "/data/version", "/spec/template/spec/containers/0/image"].map(|at| text(object, at));
    format!("{kind}/{name} {data}{image}")
}
