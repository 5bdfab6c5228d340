//! The flags that helmfile gained after 1.5.2.

use serde_json::json;

use crate::support::objects::{as_hook, config_map, deployment, job, object};
use crate::support::{Helm, Project};

with_each_helm! {
    fn server_side_is_a_default_for_helm_4_and_nothing_to_helm_3(project: Project) {
        project.declare_app(&[config_map("app", "one")], json!({}));
        project.orch("apply --server-side=false --track-failed-logs --template-args=--dry-run=server").succeeds();
        project.kubectl("get configmap app --show-managed-fields -o yaml").succeeds().omits("operation: Apply");
        project.orch("sync --server-side=true").succeeds();
    }
}

#[test]
fn a_first_install_may_have_an_unknown_kind_without_validation() {
    let project = Project::on_clusters(Helm::V4);
    project.declare_app(&[object("unheard.example.com/v1", "Widget", "app", json!({}))], json!({}));
    project.orch("diff").mentions("1 blocked");
    project.orch("diff --skip-diff-validation-on-install").succeeds().mentions("Widget/app").omits("1 blocked");
}

#[test]
fn template_args_do_not_shape_the_plan_of_a_plain_chart() {
    let project = Project::on_clusters(Helm::V4);
    project.declare_app(&[config_map("app", "one")], json!({}));
    project.orch("diff --template-args=--set=resources=null").mentions("ConfigMap/app").mentions("only generated");
}

#[test]
fn a_helm_that_goes_on_after_all_is_ready_is_stopped() {
    let project = Project::on_clusters(Helm::V4);
    project.write("stuck", "#!/bin/sh\nhelm \"$@\" || exit\n[ $1 != upgrade ] || exec sleep 600");
    project.declare_app(&[deployment("app", "app:1")], json!({"trackMode": "kubedog"}));
    project.orch("-b ./stuck apply --helm-stuck-grace 1").succeeds().mentions("helm was stopped");
    assert_eq!(project.history("app"), ["deployed"]);

    let resources = [deployment("app", "app:1"), as_hook(job("never", "broken"), "post-upgrade")];
    project.declare_app(&resources, json!({"trackMode": "kubedog", "helmStuckGrace": 1, "timeout": 5}));
    project.orch("apply").exits(1).omits("helm was stopped");
    project.declare_app(&[], json!({})).orch("diff --helm-stuck-grace 1").mentions("it needs `trackMode: kubedog`");
}
