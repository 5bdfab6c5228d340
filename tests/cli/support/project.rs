//! A project in a temporary folder, and the environment that programs get in it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value as Json, json};
use tempfile::TempDir;

use super::{Outcome, Running};

pub struct Project {
    /// Holds the project, the home folder and `bin`.
    scratch: TempDir,
    variables: BTreeMap<String, String>,
    /// No other test uses it.
    pub namespace: String,
    /// The kubeconfig with which a test stages and inspects.
    pub(super) administrator: String,
}

impl Project {
    /// It reaches no cluster, and holds only `charts/raw`, which deploys the objects in its value `resources`.
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let namespace = format!("test-{:08x}", rand::random::<u32>());
        let mut project = Self { scratch, variables: BTreeMap::new(), namespace, administrator: String::new() };
        let [home, bin] = ["home", "bin"].map(|name| project.beside(name).display().to_string());
        fs::create_dir(&home).and_then(|()| fs::create_dir(&bin)).unwrap();
        project.set("HOME", &home).set("PATH", &format!("{bin}:{}", std::env::var("PATH").unwrap()));
        project.set("NO_COLOR", "1").set("TZ", "UTC").set("AWS_EC2_METADATA_DISABLED", "true");
        project.write("charts/raw/Chart.yaml", "apiVersion: v2\nname: raw\nversion: 1.0.0\n");
        project.write(
            "charts/raw/templates/all.yaml",
            "{{- range .Values.resources }}\n---\n{{ toYaml . }}\n{{- end }}\n",
        );
        project
    }

    /// A path outside the project, which goes away with it.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.scratch.path().canonicalize().unwrap().join(name)
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.beside("project").join(relative)
    }

    /// Sets an environment variable.
    pub fn set(&mut self, name: &str, value: &str) -> &mut Self {
        self.variables.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Takes text or JSON. A file that begins with `#!` can be run.
    pub fn write(&self, relative: &str, content: impl ToString) -> &Self {
        let (path, content) = (self.path(relative), content.to_string());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, &content).unwrap();
        if content.starts_with("#!") {
            fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
        }
        self
    }

    /// A missing file reads as empty.
    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    /// Copies in the content of a folder of this repository.
    pub fn copy(&self, folder: &str) -> &Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join(".");
        self.run("cp", &["-R", source.to_str().unwrap(), "."]).succeeds();
        self
    }

    /// A release of `charts/raw` in the test's namespace. `settings` is an object of further keys.
    pub fn release(&self, name: &str, resources: &[Json], settings: Json) -> Json {
        let (chart, values) = (self.path("charts/raw"), json!([{"resources": resources}]));
        let mut release = json!({"name": name, "namespace": self.namespace, "chart": chart, "values": values});
        settings.as_object().unwrap().iter().for_each(|(key, value)| release[key] = value.clone());
        release
    }

    /// Writes `helmfile.yaml`.
    pub fn declare(&self, releases: &[Json]) -> &Self {
        self.write("helmfile.yaml", format!("releases: {}", json!(releases)))
    }

    /// Writes `helmfile.yaml` with the one release `app`.
    pub fn declare_app(&self, resources: &[Json], settings: Json) -> &Self {
        self.declare(&[self.release("app", resources, settings)])
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env_clear().envs(&self.variables);
        command
    }

    #[track_caller]
    pub fn run(&self, program: &str, arguments: &[&str]) -> Outcome {
        Running::start(self.command(program).args(arguments)).finish()
    }

    /// `arguments` is split at spaces.
    pub fn start_orch(&self, arguments: &str) -> Running {
        Running::start(self.command(env!("CARGO_BIN_EXE_orch")).args(arguments.split_whitespace()))
    }

    /// `arguments` is split at spaces.
    #[track_caller]
    pub fn orch(&self, arguments: &str) -> Outcome {
        self.start_orch(arguments).finish()
    }
}
