//! The oldest Helm and Kubernetes that orch supports.

use serde_json::json;

use crate::support::objects::{config_map, deployment, stateful_set};
use crate::support::{Helm, Project};

#[test]
fn the_oldest_supported_helm_adopts_renders_against_the_cluster_and_upgrades() {
    let project = Project::on_clusters(Helm::Oldest);
    project.write("charts/raw/templates/version.yaml", config_map("version", "{{ .Capabilities.KubeVersion.Major }}"));
    project.create(&config_map("app", "by hand"));
    project.declare_app(&[config_map("app", "one")], json!({})).orch("apply --allow adopt").succeeds();
    project.declare_app(&[config_map("app", "two")], json!({})).orch("apply").succeeds();
    assert_eq!([project.value("app"), project.value("version")], ["two", "1"]);
}

#[test]
fn an_older_helm_is_refused() {
    let project = Project::on_clusters(Helm::V4);
    project.write("old-helm", "#!/bin/sh\necho v3.16.4+g7877b45").declare_app(&[], json!({}));
    project.orch("--helm-binary ./old-helm apply").exits(1).mentions("Helm 3.16.4").mentions("3.17.1 or later");
}

#[test]
fn on_the_oldest_supported_kubernetes_releases_are_mended_skipped_and_checked_for_drift() {
    let project = Project::on_oldest_cluster(Helm::V3);
    project.kubectl("get --raw /version").mentions("v1.25.");
    project.create(&config_map("app", "by hand"));
    let declare = |size| project.declare_app(&[config_map("app", "one"), stateful_set("db", size)], json!({}));
    declare("1Gi").orch("apply --allow adopt --verify").succeeds();
    let hanging = [config_map("app", "one"), stateful_set("db", "1Gi"), deployment("hangs", "broken")];
    let killed = project.declare_app(&hanging, json!({"wait": true})).start_orch("apply");
    drop(killed.until("its objects exist", || project.exists("deployment/hangs")));

    let claim = project.uid("pvc/data-db-0");
    declare("2Gi").orch("apply").exits(1).mentions("--allow recreate");
    project.orch("apply --allow recreate").succeeds();
    assert_eq!(project.history("app"), ["superseded", "failed", "deployed"]);
    assert_eq!((project.uid("pvc/data-db-0"), project.exists("deployment/hangs")), (claim, false));
    project.orch("apply --debug").succeeds().omits("helm template");

    project.orch("diff --drift --detailed-exitcode").succeeds();
    project.patch("configmap/app", json!({"data": {"value": "edited"}}));
    project.orch("apply --drift").succeeds();
    assert_eq!(project.value("app"), "one");
}
