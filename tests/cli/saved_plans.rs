//! A saved plan does what was reviewed, and nothing else.

use serde_json::json;

use crate::support::objects::{claim, config_map, job};
use crate::support::{Helm, Project};

#[test]
fn it_deletes_no_claim_that_it_showed_as_kept() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[claim("disk", "1Gi")]);
    project.kubectl("annotate pvc/disk helm.sh/resource-policy=keep").succeeds();
    project.declare_app(&[], json!({})).orch("diff --out plan.json").succeeds();
    project.kubectl("annotate pvc/disk helm.sh/resource-policy-").succeeds();
    project.orch("apply --plan plan.json").exits(1).mentions("not in the plan: it deletes");
    assert!(project.exists("pvc/disk"));
}

#[test]
fn a_blocker_that_it_did_not_show_asks_for_a_new_plan_as_well() {
    let project = Project::on_clusters(Helm::V4);
    project.declare_app(&[job("once", "app:1")], json!({})).orch("diff --out plan.json").succeeds();
    project.create(&job("once", "app:1"));
    project.orch("apply --plan plan.json").exits(1).mentions("--allow adopt").mentions("make a new plan");
}

#[test]
fn it_is_refused_once_the_post_renderer_gives_another_manifest() {
    let project = Project::on_clusters(Helm::V3);
    project.declare_app(&[config_map("app", "MARK")], json!({"postRenderer": "./rewrite.sh"}));
    project.write("rewrite.sh", "#!/bin/sh\nsed s/MARK/reviewed/").orch("diff --out plan.json").succeeds();
    project.write("rewrite.sh", "#!/bin/sh\nsed s/MARK/edited/");
    project.orch("apply --plan plan.json").exits(1).mentions("the saved plan is stale");
    assert!(project.history("app").is_empty());
}

#[test]
fn it_outlives_a_change_to_another_release_once_that_is_deployed() {
    let project = Project::on_clusters(Helm::V4);
    let release = |name, value| project.release(name, &[config_map(name, value)], json!({}));
    let declare = |mine, theirs| project.declare(&[release("mine", mine), release("theirs", theirs)]);
    declare("one", "one").orch("apply").succeeds();
    declare("two", "one").orch("diff --out plan.json").succeeds();
    declare("two", "merged").orch("apply --plan plan.json").exits(1).mentions("the saved plan is stale");
    project.orch("--selector name=theirs apply").succeeds();
    project.orch("apply --plan plan.json").succeeds();
    assert_eq!([project.value("mine"), project.value("theirs")], ["two", "merged"]);
}
