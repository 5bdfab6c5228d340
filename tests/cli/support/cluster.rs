//! Stages and inspects a project's namespace with plain helm and kubectl.

use std::io::Write;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value as Json, json};

use super::objects::deployment;
use super::{Outcome, Project, Running};

#[derive(Clone, Copy)]
pub enum Helm {
    Oldest,
    V3,
    V4,
}

fn provided(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: use `cargo xtask test`"))
}

/// The text in a key of a revision's Secret, or of a journal entry's.
pub fn unpacked(data: &Json) -> String {
    let packed = STANDARD.decode(STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap();
    std::io::read_to_string(flate2::read::GzDecoder::new(packed.as_slice())).unwrap()
}

impl Project {
    /// With the contexts `east` (the current one), `west` and `north`. The namespace exists on `east`.
    pub fn on_clusters(helm: Helm) -> Self {
        Self::with_kubeconfig(provided("ORCH_TEST_KUBECONFIG"), helm)
    }

    /// With the oldest supported Kubernetes as the current context.
    pub fn on_oldest_cluster(helm: Helm) -> Self {
        let kubeconfig = Path::new(&provided("ORCH_TEST_KUBECONFIG")).with_file_name("old/kubeconfig");
        Self::with_kubeconfig(kubeconfig.display().to_string(), helm)
    }

    fn with_kubeconfig(kubeconfig: String, helm: Helm) -> Self {
        let mut project = Self::new();
        project.set("KUBECONFIG", &kubeconfig).use_helm(helm);
        project.administrator = kubeconfig;
        project.kubectl(&format!("create namespace {}", project.namespace)).succeeds();
        project
    }

    /// Chooses the `helm` on `PATH`.
    pub fn use_helm(&self, helm: Helm) {
        let program = provided(match helm {
            Helm::Oldest => "ORCH_TEST_HELM_OLDEST",
            Helm::V3 => "ORCH_TEST_HELM3",
            Helm::V4 => "ORCH_TEST_HELM4",
        });
        let _ = std::fs::remove_file(self.beside("bin/helm"));
        std::os::unix::fs::symlink(program, self.beside("bin/helm")).unwrap();
    }

    /// Changes the credentials that orch uses. The user `nobody` has no rights until a test binds some.
    pub fn log_in(&mut self, choose: impl Fn(&Json) -> Json) {
        let mut config: Json =
            serde_json::from_slice(&std::fs::read(provided("ORCH_TEST_KUBECONFIG")).unwrap()).unwrap();
        let nobody = config["users"].as_array().unwrap().iter().find(|user| user["name"] == "nobody").unwrap();
        config["users"] = json!([{"name": "admin", "user": choose(&nobody["user"])}]);
        let path = self.write("kubeconfig", config).path("kubeconfig");
        self.set("KUBECONFIG", path.to_str().unwrap());
    }

    fn start_in_namespace(&self, program: &str, arguments: &str) -> Running {
        let mut command = self.command(program);
        command.env("KUBECONFIG", &self.administrator);
        Running::start(command.args(["--namespace", &self.namespace]).args(arguments.split_whitespace()))
    }

    /// As the administrator, in the test's namespace. `arguments` is split at spaces.
    pub fn kubectl(&self, arguments: &str) -> Outcome {
        self.start_in_namespace("kubectl", arguments).finish()
    }

    /// As the administrator, in the test's namespace. `arguments` is split at spaces.
    pub fn helm(&self, arguments: &str) -> Outcome {
        self.start_in_namespace("helm", arguments).finish()
    }

    pub fn create(&self, object: &Json) {
        self.write("by-hand.json", object).kubectl("create --validate=false --filename by-hand.json").succeeds();
    }

    /// An object such as `deployment/app`, or null. Add ` --context west` for another cluster.
    pub fn get(&self, object: &str) -> Json {
        let found = self.kubectl(&format!("get {object} --ignore-not-found --output json")).succeeds();
        serde_json::from_str(&found.stdout).unwrap_or_default()
    }

    pub fn exists(&self, object: &str) -> bool {
        let found = self.get(object);
        found.is_object() && found["metadata"]["deletionTimestamp"].is_null()
    }

    #[track_caller]
    pub fn uid(&self, object: &str) -> String {
        self.get(object)["metadata"]["uid"].as_str().unwrap_or_else(|| panic!("{object} does not exist")).to_owned()
    }

    /// What a ConfigMap of `objects::config_map` holds, or null.
    pub fn value(&self, name: &str) -> Json {
        self.get(&format!("configmap/{name}"))["data"]["value"].clone()
    }

    /// The status of each revision, oldest first. Add ` --context west` for another cluster.
    pub fn history(&self, release: &str) -> Vec<String> {
        let listed = self.get(&format!("secrets,configmaps --selector owner=helm,name={release}"));
        let mut labels: Vec<_> =
            listed["items"].as_array().into_iter().flatten().map(|item| &item["metadata"]["labels"]).collect();
        labels.sort_by_key(|labels| labels["version"].as_str().unwrap().parse::<u32>().unwrap());
        labels.iter().map(|labels| labels["status"].as_str().unwrap().to_owned()).collect()
    }

    fn start_upgrade(&self, release: &str, resources: &[Json], flags: &str) -> Running {
        self.write("by-hand.yaml", json!({"resources": resources}));
        self.start_in_namespace(
            "helm",
            &format!("upgrade --install {release} charts/raw --values by-hand.yaml {flags}"),
        )
    }

    pub fn upgrade_with_helm(&self, release: &str, resources: &[Json]) {
        self.start_upgrade(release, resources, "").finish().succeeds();
    }

    /// A plain helm that has made its objects, and waits for the Deployment `hangs`.
    pub fn hanging_helm(&self, release: &str, resources: &[Json]) -> Running {
        let helm = self.start_upgrade(release, &[resources, &[deployment("hangs", "broken")]].concat(), "--wait");
        helm.until("its objects exist", || self.exists("deployment/hangs"))
    }

    /// Changes a stored revision, to stage what takes an older cluster or bad luck.
    pub fn edit_record(&self, release: &str, revision: u32, edit: impl FnOnce(&mut Json)) {
        let name = format!("secret/sh.helm.release.v1.{release}.v{revision}");
        let mut record: Json = serde_json::from_str(&unpacked(&self.get(&name)["data"]["release"])).unwrap();
        edit(&mut record);
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(record.to_string().as_bytes()).unwrap();
        let data = STANDARD.encode(STANDARD.encode(packer.finish().unwrap()));
        self.patch(
            &name,
            json!({"metadata": {"labels": {"status": record["info"]["status"]}}, "data": {"release": data}}),
        );
    }

    /// A merge patch, by the field manager `by-hand`.
    pub fn patch(&self, object: &str, patch: Json) {
        self.write("patch.json", patch);
        self.kubectl(&format!("patch {object} --type merge --patch-file patch.json --field-manager by-hand"))
            .succeeds();
    }

    /// How many requests have changed something in the namespace on `east`.
    pub fn writes(&self) -> usize {
        let log =
            std::fs::read_to_string(Path::new(&provided("ORCH_TEST_KUBECONFIG")).with_file_name("east/audit.log"))
                .unwrap();
        let ours = log.lines().filter(|line| line.contains(&self.namespace) && !line.contains("dryRun="));
        let events = ours.filter_map(|line| serde_json::from_str::<Json>(line).ok());
        events.filter(|event| ["create", "update", "patch", "delete"].iter().any(|verb| event["verb"] == *verb)).count()
    }
}
