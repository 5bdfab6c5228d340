//! Objects that two releases have a claim to.

use serde_json::{Value as Json, json};

use crate::support::objects::{claim, config_map, hook};
use crate::support::{Helm, Project};

with_each_helm! {
    fn a_transferred_object_outlives_an_owner_that_drops_it_or_is_uninstalled_first(project: Project) {
        let (disk, left, right) = (claim("disk", "1Gi"), config_map("left", "one"), config_map("right", "one"));
        project.upgrade_with_helm("gone", std::slice::from_ref(&disk));
        project.upgrade_with_helm("a", std::slice::from_ref(&left));
        project.upgrade_with_helm("b", std::slice::from_ref(&right));
        let uids = || ["pvc/disk", "configmap/left", "configmap/right"].map(|object| project.uid(object));
        let before = uids();
        project.declare(&[
            project.release("gone", &[], json!({"installed": false})),
            project.release("a", &[right, disk], json!({})),
            project.release("b", &[left], json!({})),
        ]);
        project.orch("apply --allow transfer --lock-timeout 60s").succeeds();
        assert!(uids() == before && project.exists("pvc/disk"));
        project.orch("diff --detailed-exitcode").succeeds();
    }
}

#[test]
fn two_releases_that_create_one_object_are_blocked_before_any_change() {
    let project = Project::on_clusters(Helm::V4);
    let release = |name, settings| project.release(name, &[config_map("shared", name)], settings);
    project.declare(&[release("first", json!({})), release("second", json!({"needs": ["first"]}))]);
    project.orch("apply").exits(1).mentions("ConfigMap/shared is also created by release");
    assert!(project.history("first").is_empty());
}

#[test]
fn an_uninstall_hook_may_clear_a_blocker() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("old", &[]);
    project.create(&config_map("app", "by hand"));
    let clear = hook("postuninstall", &format!("kubectl delete configmap app --namespace {}", project.namespace));
    let old = project.release("old", &[], json!({"installed": false, "hooks": [clear]}));
    project.declare(&[old, project.release("app", &[config_map("app", "one")], json!({}))]).orch("apply").succeeds();
    assert_eq!(project.value("app"), "one");
}

#[test]
fn with_narrow_rights_consent_takes_nothing_unseen_and_take_ownership_works_as_under_helmfile() {
    let mut project = Project::on_clusters(Helm::V4);
    project.kubectl("create role ci --verb * --resource secrets,configmaps").succeeds();
    project.kubectl("create rolebinding ci --role ci --user nobody").succeeds();
    let mut theirs = config_map("theirs", "one");
    theirs["metadata"]["annotations"] =
        json!({"meta.helm.sh/release-name": "other", "meta.helm.sh/release-namespace": "default"});
    [theirs, config_map("stray", "one")].iter().for_each(|object| project.create(object));
    project.log_in(Json::clone);
    project.declare_app(&[config_map("stray", "two"), claim("disk", "1Gi")], json!({"createNamespace": false}));
    project.orch("apply --allow adopt").exits(1).mentions("the owner of PersistentVolumeClaim/disk is not known");
    project.declare_app(&[config_map("theirs", "two")], json!({"createNamespace": false, "takeOwnership": true}));
    project.orch("apply").succeeds().mentions("release default/other still lists ConfigMap/theirs");
    assert_eq!([project.value("stray"), project.value("theirs")], ["one", "two"]);
}
