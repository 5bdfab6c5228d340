//! The arguments that users pass straight to helm are honoured, or refused before the first change.

use serde_json::{Value as Json, json};

use crate::support::objects::{config_map, state_file};
use crate::support::{Helm, Project};

fn declare(project: &Project, defaults: Json, release: Json) -> &Project {
    project.write("helmfile.yaml", state_file(json!({"helmDefaults": defaults, "releases": [release]})))
}

with_each_helm! {
    fn an_argument_that_cannot_be_honoured_changes_nothing(project: Project) {
        project.declare_app(&[config_map("app", "one")], json!({}));
        for arguments in ["--args=--help", "--sync-args=--output=json", "--args=--install=false"] {
            project.orch(&format!("sync {arguments}")).exits(1).mentions("is refused among helm's arguments");
        }
        assert_eq!(project.writes(), 1, "only the namespace was made");
    }

    fn arguments_for_the_download_stop_no_other_command(project: Project) {
        let app = project.release("app", &[config_map("app", "one")], json!({}));
        let args = ["--insecure-skip-tls-verify", "--username=ci", "--password=grey-heron-77", "--devel"];
        declare(&project, json!({"args": args}), app).orch("--debug apply").succeeds().omits("grey-heron-77");
        project.orch("status").succeeds();
        project.orch("destroy").succeeds();
        assert_eq!(project.history("app"), [""; 0]);
    }
}

#[test]
fn each_impersonated_group_counts() {
    let project = Project::on_clusters(Helm::V4);
    project.kubectl("create rolebinding ci --clusterrole cluster-admin --group deployers").succeeds();
    let app = project.release("app", &[config_map("app", "one")], json!({"createNamespace": false}));
    let args = ["--kube-as-user=ci", "--kube-as-group=deployers", "--kube-as-group=readers"];
    declare(&project, json!({"args": args}), app).orch("apply").succeeds();
    assert_eq!(project.value("app"), "one");
}

#[test]
fn a_kubeconfig_among_the_sync_args_leads_every_command_to_its_cluster() {
    let project = Project::on_clusters(Helm::V4);
    let west = project.kubectl("config view --raw --flatten --minify --context west").succeeds().stdout;
    project.write("sub/west.config", west).write("helmfile.yaml", "helmfiles: [sub/apps.yaml]");
    for value in ["good", "bad"] {
        let releases = [project.release("app", &[config_map("app", value)], json!({}))];
        let state = json!({"helmDefaults": {"syncArgs": ["--kubeconfig=west.config"]}, "releases": releases});
        project.write("sub/apps.yaml", state_file(state)).orch("apply").succeeds();
    }
    project.orch("rollback").succeeds();
    assert_eq!(project.value("app --context west"), "good");
}

#[test]
fn the_plan_resets_the_values_that_an_argument_resets() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "one")]);
    let app = project.release("app", &[], json!({"values": [], "reuseValues": true}));
    declare(&project, json!({}), app).orch("diff --detailed-exitcode").succeeds();
    project.orch("diff --detailed-exitcode --args=--reset-values").exits(2).mentions("ConfigMap/app");
}

#[test]
fn a_relative_kubeconfig_leads_where_it_does_under_helmfile_or_is_refused() {
    let project = Project::on_clusters(Helm::V4);
    for (path, context) in [("config", "east"), ("sub/config", "west")] {
        project.write(
            path,
            project.kubectl(&format!("config view --raw --flatten --minify --context {context}")).succeeds().stdout,
        );
    }
    let releases = [project.release("app", &[config_map("app", "one")], json!({}))];
    project
        .write("sub/apps.yaml", state_file(json!({"releases": releases})))
        .write("helmfile.yaml", "helmfiles: [sub/apps.yaml]");

    project.orch("--kubeconfig config apply").exits(1).mentions("sub/config");
    project.orch("--kubeconfig config --file sub/apps.yaml apply").succeeds();
    assert_eq!([project.exists("configmap/app"), project.exists("configmap/app --context west")], [false, true]);
}
