//! Ten releases that change at random.

use std::path::PathBuf;

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::files;

pub struct Project {
    pub folder: PathBuf,
    pub namespace: String,
    pub releases: Vec<Release>,
}

pub struct Release {
    index: usize,
    version: u32,
    /// The version that gave it one more ConfigMap, which the next change drops.
    extra: Option<u32>,
}

impl Project {
    pub fn new(folder: PathBuf, namespace: &str) -> Result<Self> {
        files::write(
            &folder.join("chart/Chart.yaml"),
            json!({"apiVersion": "v2", "name": "objects", "version": "1.0.0"}),
        )?;
        files::write(
            &folder.join("chart/templates/all.yaml"),
            "{{ range .Values.objects }}\n---\n{{ toYaml . }}\n{{ end }}",
        )?;
        files::write(
            &folder.join("orch.yaml"),
            json!({"policies": [{"selector": "sealed=yes", "allow": ["recreate"]}]}),
        )?;
        let releases = (0..10).map(|index| Release { index, version: 1, extra: None }).collect();
        Ok(Self { folder, namespace: namespace.to_owned(), releases })
    }

    /// Changes about four releases. Some go back to their former version, as after a revert.
    pub fn change(&mut self, dice: &mut Rng) -> Result<()> {
        for _ in 0..5 {
            let release = &mut self.releases[dice.usize(..10)];
            release.version =
                if release.version > 1 && dice.u8(..4) == 0 { release.version - 1 } else { release.version + 1 };
            release.extra = dice.bool().then_some(release.version);
        }
        let releases: Vec<_> = self.releases.iter().map(|release| release.declaration(&self.namespace)).collect();
        files::write(&self.folder.join("helmfile.yaml"), format!("releases: {}", json!(releases)))
    }
}

impl Release {
    pub fn name(&self) -> String {
        format!("app{}", self.index)
    }

    /// Its ConfigMap is immutable, so each change recreates it.
    fn is_sealed(&self) -> bool {
        self.index % 3 == 1
    }

    fn declaration(&self, namespace: &str) -> Json {
        json!({
            "name": self.name(),
            "namespace": namespace,
            "chart": "./chart",
            "labels": {"sealed": if self.is_sealed() { "yes" } else { "no" }},
            "needs": Vec::from_iter(self.index.checked_sub(6).map(|earlier| format!("app{earlier}"))),
            "wait": self.index == 3,
            "atomic": self.index == 4,
            "values": [{"objects": self.objects()}],
        })
    }

    pub fn objects(&self) -> Vec<Json> {
        let (name, version) = (self.name(), self.version.to_string());
        let config_map = |name: &str, immutable: bool| {
            let data = json!({"version": version});
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "immutable": immutable, "data": data})
        };
        let pod = json!({"containers": [{"name": "main", "image": format!("app:{version}")}]});
        let mut workload = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
        }});
        if self.index.is_multiple_of(5) {
            let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
            workload["kind"] = "StatefulSet".into();
            workload["spec"]["serviceName"] = name.as_str().into();
            workload["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);
        }
        let extra = self.extra.map(|since| config_map(&format!("{name}-extra{since}"), false));
        [config_map(&name, self.is_sealed()), workload].into_iter().chain(extra).collect()
    }
}
