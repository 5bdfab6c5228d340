//! Writes a project to a folder, as a checkout of its commit would.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::model::{Blanks, Cluster, Fill, Layout, Project, Release, Role, Setting, Source, Trait};
use crate::files;

/// The ConfigMap that charts look up.
pub const LOOKED_UP: &str = "shared";
const ENVIRONMENT: &str = "{{ .Environment.Name }}";
const STATE_FILES: [&str; 2] = ["first.yaml.gotmpl", "second.yaml.gotmpl"];
/// In seconds. The short one is for a release that cannot become ready anyway.
const TIMEOUTS: [u32; 2] = [60, 5];

pub struct Checkout<'a> {
    pub folder: &'a Path,
    pub namespace: &'a str,
    pub project: &'a Project,
}

impl Checkout<'_> {
    /// What hooks have written stays, as it does on a machine that keeps its workspace.
    pub fn write(&self) -> Result<()> {
        let top = json!({"missingFileHandler": "Warn", "helmfiles": &STATE_FILES[..self.files()]});
        self.write_state_file("helmfile.yaml", &top)?;
        for (file, name) in STATE_FILES.iter().enumerate().take(self.files()) {
            self.write_state_file(name, &self.state(file))?;
        }
        if self.project.lacks_file && self.files() == 2 {
            fs::remove_file(self.folder.join(STATE_FILES[1]))?;
        }

        self.write_yaml("orch.yaml", &self.settings())?;
        self.write_yaml("shared.yaml", &json!({"sharedWord": self.project.shared_word()}))?;
        for release in &self.project.releases {
            let word = match release.source {
                Source::Arguments => "{{ .Values.sharedWord }}".to_owned(),
                Source::Lookup => {
                    format!(
                        "{{{{ dig `data` `word` `none` (lookup `v1` `ConfigMap` .Release.Namespace `{LOOKED_UP}`) }}}}"
                    )
                }
                _ => "{{ .Values.word }}".to_owned(),
            };
            self.write_chart(release, word)?;
            self.write_inputs(release)?;
        }
        Ok(())
    }

    /// Returns its path in the folder.
    pub fn write_chart(&self, release: &Release, word: String) -> Result<String> {
        let chart = chart_path(release);
        if self.folder.join(&chart).exists() {
            fs::remove_dir_all(self.folder.join(&chart))?;
        }
        self.write_yaml(
            &format!("{chart}/Chart.yaml"),
            &json!({"apiVersion": "v2", "name": "app", "version": "1.0.0"}),
        )?;

        let fill =
            Fill { namespace: self.namespace, suffix: self.project.suffix(release), word, blanks: Blanks::Expressions };
        for object in &release.objects {
            let place = if object.role == Role::CrdFile { "crds" } else { "templates" };
            self.write_yaml(&format!("{chart}/{place}/{}.yaml", object.id), &object.manifest(&fill))?;
        }
        Ok(chart)
    }

    /// `kubeconfig` has a context for each cluster. Each `login-CLUSTER` has only one, and always of the same name.
    pub fn write_kubeconfigs(&self, addresses: &[(Cluster, SocketAddr)]) -> Result<()> {
        let named: Vec<_> = addresses.iter().map(|(cluster, address)| (cluster.name(), *address)).collect();
        for (name, address) in &named {
            self.write_kubeconfig(&format!("login-{name}"), &[("login", *address)])?;
        }
        self.write_kubeconfig("kubeconfig", &named)
    }

    fn write_kubeconfig(&self, file: &str, contexts: &[(&str, SocketAddr)]) -> Result<()> {
        let cluster =
            |(name, address): &(&str, _)| json!({"name": name, "cluster": {"server": format!("http://{address}")}});
        let context = |(name, _): &(&str, _)| json!({"name": name, "context": {"cluster": name, "user": "team"}});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": contexts[0].0,
            "clusters": contexts.iter().map(cluster).collect::<Json>(),
            "contexts": contexts.iter().map(context).collect::<Json>(),
            "users": [{"name": "team", "user": {}}],
        });
        files::write(&self.folder.join(file), config)
    }

    fn files(&self) -> usize {
        if self.project.lacks_file || self.project.releases.iter().any(|release| release.file == 1) { 2 } else { 1 }
    }

    fn write_state_file(&self, name: &str, state: &Json) -> Result<()> {
        let environments = match self.project.layout {
            Layout::Environments => json!({"one": {"kubeContext": "east"}, "two": {"kubeContext": "west"}}),
            _ => json!({"one": {}}),
        };
        let parts = [serde_yaml::to_string(&json!({"environments": environments}))?, serde_yaml::to_string(state)?];
        files::write(&self.folder.join(name), parts.join("---\n"))
    }

    fn state(&self, file: usize) -> Json {
        let releases = || self.project.releases.iter().filter(|release| release.file == file);
        let uses = |source| releases().any(|release| release.source == source);
        let mut state = json!({
            "helmDefaults": {"createNamespace": false},
            "releases": releases().map(|release| self.declaration(release)).collect::<Json>(),
        });
        if uses(Source::Arguments) {
            state["helmDefaults"]["syncArgs"] = json!(["--values=shared.yaml"]);
            state["helmDefaults"]["diffArgs"] = json!(["--values=shared.yaml"]);
        }

        let mut scripts = Vec::new();
        if uses(Source::PreparedValues) || uses(Source::PreparedSet) {
            let word = self.project.prepared_word(file, ENVIRONMENT);
            scripts.push(format!("echo word: {word} >prepared.yaml; printf {word} >prepared.txt"));
        }
        if self.project.layout == Layout::Logins {
            scripts.push(format!("cp login-{} kubeconfig", Layout::Logins.cluster(file, "").name()));
        }
        if !scripts.is_empty() {
            state["hooks"] = scripts.iter().map(|script| hook("prepare", script)).collect();
        }
        state
    }

    fn declaration(&self, release: &Release) -> Json {
        let name = |release: &Release| {
            let copy = if release.has(Setting::Copied) { "-{{ requiredEnv `COPY` }}" } else { "" };
            format!("app{}{copy}", release.id)
        };
        let mut entry = json!({
            "name": name(release),
            "namespace": self.namespace,
            "chart": chart_path(release),
            "timeout": TIMEOUTS[usize::from(release.has_object_that_is(Trait::Broken))],
            "disableOpenAPIValidation": !self.project.validates,
        });
        if let Some(need) = self.project.need(release) {
            entry["needs"] = json!([format!("{}/{}", self.namespace, name(need))]);
        }
        if let Some(context) = self.context(release) {
            entry["kubeContext"] = context.into();
        }
        for setting in &release.settings {
            match setting {
                Setting::Atomic => entry["atomic"] = true.into(),
                Setting::Wait => entry["wait"] = true.into(),
                Setting::ShortHistory => entry["historyMax"] = 2.into(),
                Setting::Uninstalled => entry["installed"] = false.into(),
                Setting::Copied | Setting::Secret => {}
            }
        }
        self.declare_values(release, &mut entry);
        entry
    }

    fn declare_values(&self, release: &Release, entry: &mut Json) {
        let reference = format!("ref+file://inputs/{}.password", release.id);
        let password = if release.has(Setting::Secret) { reference } else { release.password() };
        let mut values = vec![json!({"password": password})];

        let word = self.project.word(release, ENVIRONMENT);
        let own = input_path(release, ENVIRONMENT);
        match release.source {
            Source::Inline => values.push(json!({"word": word})),
            Source::ValuesFile => values.push(format!("{own}.yaml").into()),
            Source::Exec => {
                let path = format!("(printf `{}` .Environment.Name)", input_path(release, "%s"));
                values.push(json!({"word": format!("{{{{ exec `cat` (list {path}) }}}}")}));
            }
            Source::PreparedValues => values.push("prepared.yaml".into()),
            Source::PreparedSet => entry["set"] = json!([{"name": "word", "file": "prepared.txt"}]),
            Source::Presync => {
                entry["set"] = json!([{"name": "word", "file": own}]);
                entry["hooks"] = json!([hook("presync", &format!("printf {word} >{own}"))]);
            }
            Source::Arguments | Source::Lookup => {}
        }
        entry["values"] = values.into();
    }

    fn write_inputs(&self, release: &Release) -> Result<()> {
        if release.has(Setting::Secret) {
            files::write(&self.folder.join(format!("inputs/{}.password", release.id)), release.password())?;
        }
        for environment in self.project.layout.environments() {
            let word = self.project.word(release, environment);
            let own = input_path(release, environment);
            let path = self.folder.join(&own);
            match release.source {
                Source::ValuesFile => self.write_yaml(&format!("{own}.yaml"), &json!({"word": word}))?,
                Source::Exec => files::write(&path, word)?,
                // `presync` runs only once a diff has shown a change.
                Source::Presync if fs::read_to_string(&path).ok().as_ref() != Some(&word) => {
                    files::write(&path, format!("before-presync.{word}"))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn context(&self, release: &Release) -> Option<&'static str> {
        (self.project.layout == Layout::Contexts && release.file == 1).then_some(Cluster::West.name())
    }

    fn settings(&self) -> Json {
        let gate = ["sh", "-c", r#"test "$ORCH_WAVE" != "$FAILING_GATE""#];
        let wave = |name: &&str| json!({"name": name, "environments": [name], "gate": gate});
        let waves: Json = self.project.layout.environments().iter().map(wave).collect();
        let mut settings = json!({"project": self.namespace, "rollout": {"onFailure": "rollback", "waves": waves}});
        if self.project.is_protected {
            settings["policies"] = json!([{"protect": true}]);
        }

        let spelled = |release: &Release| {
            let context = self.context(release).map(|context| format!("{context}/")).unwrap_or_default();
            format!("{context}{}/{}", self.namespace, self.project.name(release))
        };
        let moves: Vec<_> =
            self.project.moves().map(|(from, to)| json!({"from": spelled(from), "to": spelled(to)})).collect();
        if !moves.is_empty() {
            settings["moved"] = moves.into();
        }
        settings
    }

    fn write_yaml(&self, path: &str, content: &Json) -> Result<()> {
        files::write(&self.folder.join(path), serde_yaml::to_string(content)?)
    }
}

fn chart_path(release: &Release) -> String {
    format!("./charts/app{}", release.id)
}

fn input_path(release: &Release, environment: &str) -> String {
    format!("inputs/{}-{environment}", release.id)
}

fn hook(event: &str, script: &str) -> Json {
    json!({"events": [event], "command": "sh", "args": ["-c", script]})
}
