//! Whole plans, pinned, and the settings that change what a plan renders.

use std::path::Path;

use serde_json::json;

use crate::losses::relabelled;
use crate::support::objects::{claim, config_map, deployment, state_file};
use crate::support::{Helm, Project};

/// Compares with a file in `testdata/plans`. With `ORCH_TEST_BLESS` set, it writes that file.
#[track_caller]
fn assert_plan(project: &Project, arguments: &str, name: &str) {
    let plan = project.orch(arguments).succeeds().stdout.replace(&project.namespace, "test-00000000");
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/plans").join(name);
    if std::env::var_os("ORCH_TEST_BLESS").is_some() {
        std::fs::write(&path, &plan).unwrap();
    }
    assert_eq!(plan, std::fs::read_to_string(path).unwrap());
}

#[test]
fn a_plan_with_every_kind_of_line_is_as_pinned() {
    let project = Project::on_clusters(Helm::V4);
    let mut kept = config_map("kept", "one");
    kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    project.upgrade_with_helm("app", &[deployment("app", "app:1"), claim("scratch", "1Gi"), kept]);
    project.upgrade_with_helm("old", &[claim("disk", "1Gi"), config_map("old", "one")]);
    project.create(&config_map("by-hand", "one"));
    project.declare(&[
        project.release("app", &[relabelled("app:2"), config_map("by-hand", "two")], json!({"atomic": true})),
        project.release("old", &[], json!({"installed": false})),
        project.release("new", &[claim("disk", "1Gi")], json!({})),
    ]);
    assert_plan(&project, "diff --suppress-diff", "blocked.txt");
    assert_plan(&project, "diff --allow adopt,recreate,transfer", "repaired.txt");
}

#[test]
fn reused_values_are_part_of_the_plan() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "one")]);
    project.declare_app(&[], json!({"values": [], "reuseValues": true})).orch("diff --detailed-exitcode").succeeds();
    project.orch("diff --reset-values").succeeds().mentions("ConfigMap/app");
}

#[test]
fn a_post_renderer_is_part_of_the_plan_and_is_never_skipped() {
    let project = Project::on_clusters(Helm::V3);
    project.declare_app(&[config_map("app", "MARK")], json!({"postRenderer": "./rewrite.sh"}));
    for word in ["first", "second"] {
        project.write("rewrite.sh", format!("#!/bin/sh\nsed s/MARK/{word}/"));
        project.orch("apply").succeeds().mentions(&format!("+   value: {word}"));
        assert_eq!(project.value("app"), word);
    }
}

#[test]
fn diff_args_replace_those_of_helm_defaults() {
    let project = Project::on_clusters(Helm::V4);
    let app = project.release("app", &[config_map("app", "visible")], json!({}));
    project.write(
        "helmfile.yaml",
        state_file(json!({"helmDefaults": {"diffArgs": ["--suppress=ConfigMap"]}, "releases": [app]})),
    );
    project.orch("diff").succeeds().omits("visible");
    project.orch("diff --diff-args=--no-hooks").succeeds().mentions("visible");
}

#[test]
fn debug_tells_requests_verdicts_and_why_a_release_is_not_skipped() {
    let project = Project::on_clusters(Helm::V4);
    project.create(&config_map("app", "by hand"));
    let plan = project.declare_app(&[config_map("app", "one")], json!({})).orch("--debug diff").succeeds();
    plan.mentions("/configmaps/app").mentions("verdict Block").mentions("not skipped, as it is not installed");
}
