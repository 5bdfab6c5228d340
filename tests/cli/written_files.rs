//! The files of `template --output-dir` and `write-values`, and post-renderers.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::objects::config_map;
use crate::support::{Helm, Project};

const TO_FILES: &str = "template --output-dir out --output-dir-template {{.OutputDir}}/{{.Release.Name}}";

fn is_private(project: &Project, path: &str) -> bool {
    project.path(path).metadata().unwrap().permissions().mode() & 0o077 == 0
}

#[test]
fn a_file_becomes_private_once_it_holds_a_secret() {
    let project = Project::new();
    project.write("word", "tawny-feather");
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "app"}});
    for (object, want) in [
        (config_map("app", "open"), [false, false]),
        (secret, [false, true]),
        (config_map("app", "ref+file://word"), [true, true]),
    ] {
        let files = ["out/values.yaml", "out/app/raw/templates/all.yaml"];
        for file in files {
            std::fs::set_permissions(project.write(file, "").path(file), PermissionsExt::from_mode(0o644)).unwrap();
        }
        project.declare_app(&[object], json!({})).orch(TO_FILES).succeeds();
        project.orch("write-values --output-file-template out/values.yaml").succeeds();
        assert_eq!(files.map(|file| is_private(&project, file)), want);
    }
}

#[test]
fn a_run_that_fails_leaves_nothing_of_what_another_helm_was_writing() {
    const HELM: &str = r#"#!/bin/sh
[ $1 = template ] || exec helm "$@"
case "$*" in *failing*) until [ -e began ]; do sleep 0.1; done; exit 1;; esac
for word; do case $word in --output-dir=*) folder=${word#*=};; esac; done
while :; do mkdir -p $folder/raw; echo secret > $folder/raw/all.yaml; touch began; done"#;
    let mut project = Project::new();
    let temporary = project.beside("temporary");
    project.set("HELMFILE_TEMPDIR", temporary.to_str().unwrap()).write("busy", HELM);
    project.declare(&["failing", "writing"].map(|name| project.release(name, &[], json!({}))));
    project.orch(&format!("--helm-binary ./busy {TO_FILES}")).exits(1);

    let left = std::fs::read_dir(temporary).unwrap().flatten();
    assert_eq!(left.filter(|folder| folder.path().join("raw/all.yaml").exists()).count(), 0);
}

#[test]
fn a_second_run_leaves_the_same_files() {
    let (project, mut hook) = (Project::new(), config_map("hook", "one"));
    hook["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-upgrade"});
    project.declare_app(&[hook], json!({}));
    for _ in 0..2 {
        project.orch(TO_FILES).succeeds().mentions("project/out/app/raw/templates/all.yaml");
        assert_eq!(project.read("out/app/raw/templates/all.yaml").matches("kind: ConfigMap").count(), 1);
    }
}

#[test]
fn a_program_post_renders_the_files_with_either_helm() {
    for helm in [Helm::V3, Helm::V4] {
        let project = Project::on_clusters(helm);
        project.write("my tools/stamp.sh", "#!/bin/sh\nsed s/MARK/$1/");
        let settings = json!({"postRenderer": "./my tools/stamp.sh", "postRendererArgs": ["stamped"]});
        project.declare_app(&[config_map("app", "MARK")], settings).orch(TO_FILES).succeeds();
        assert!(project.read("out/app/raw/templates/all.yaml").contains("value: stamped"));
    }
}

#[test]
fn under_helm_4_a_script_stands_for_the_installed_plugin_of_its_name() {
    let mut project = Project::on_clusters(Helm::V4);
    let command = json!({"platformCommand": [{"command": "sed s/MARK/plugin/"}]});
    let plugin = json!({
        "apiVersion": "v1", "type": "postrenderer/v1", "name": "stamp", "version": "1.0.0",
        "runtime": "subprocess", "runtimeConfig": command,
    });
    project.set("HELM_PLUGINS", "plugins").write("plugins/any/plugin.yaml", plugin);
    project.write("stamp.sh", "#!/bin/sh\nsed s/MARK/script/");
    project.declare_app(&[config_map("app", "MARK")], json!({"postRenderer": "./stamp.sh"}));
    project.orch("template").succeeds().mentions("value: plugin");
}
