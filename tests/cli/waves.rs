//! Waves that share a cluster know what the others do there.

use serde_json::{Value as Json, json};

use crate::support::objects::{claim, config_map, crd, deployment, hook, object, state_file};
use crate::support::{Helm, Project};

/// The waves `a` and `b`, each with one environment that has these keys.
fn declare_waves(project: &Project, first: Json, second: Json) -> &Project {
    let [first, second] = [first, second].map(state_file);
    let keys = format!("{{{{ if eq .Environment.Name `a` }}}}\n{first}\n{{{{ else }}}}\n{second}\n{{{{ end }}}}");
    project.write("helmfile.yaml.gotmpl", format!("environments: {{a: {{}}, b: {{}}}}\n---\n{keys}"));
    let waves = json!([{"name": "a", "environments": "a"}, {"name": "b", "environments": "b"}]);
    project.write("orch.yaml", json!({"rollout": {"waves": waves}}))
}

fn only(project: &Project, name: &str, objects: &[Json]) -> Json {
    json!({"releases": [project.release(name, objects, json!({}))]})
}

#[test]
fn a_wave_keeps_the_claim_that_a_later_wave_mounts() {
    let project = Project::on_clusters(Helm::V4);
    let mut user = deployment("user", "app:1");
    user["spec"]["replicas"] = json!(0);
    user["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "a", "persistentVolumeClaim": {"claimName": "disk"}}]);
    project.upgrade_with_helm("old", &[claim("disk", "1Gi")]);
    let first = json!({"releases": [project.release("old", &[], json!({"installed": false}))]});
    declare_waves(&project, first, only(&project, "user", &[user])).orch("rollout").succeeds();
    assert!(project.exists("pvc/disk"));
}

#[test]
fn a_wave_may_use_a_kind_that_an_earlier_one_brings_and_an_object_that_it_drops() {
    let project = Project::on_clusters(Helm::V4);
    let group = format!("{}.example.com", project.namespace);
    project.upgrade_with_helm("one", &[config_map("moving", "old")]);
    let widget = object(&format!("{group}/v1"), "Widget", "a", json!({}));
    let first = only(&project, "one", &[crd(&group, "v1", "size")]);
    let second = only(&project, "two", &[widget, config_map("moving", "new")]);
    declare_waves(&project, first, second).orch("rollout").succeeds();
    assert!(project.exists(&format!("widgets.{group}/a")));
    assert_eq!(project.value("moving"), "new");
}

#[test]
fn two_waves_that_create_one_object_are_refused_before_any_change() {
    let project = Project::on_clusters(Helm::V4);
    let [first, second] = ["one", "two"].map(|name| only(&project, name, &[config_map("shared", name)]));
    declare_waves(&project, first, second).orch("rollout").exits(1).mentions("ConfigMap/shared");
    assert_eq!(project.history("one"), [""; 0]);
}

#[test]
fn a_prepare_hook_waits_for_an_earlier_wave_only_if_that_changes_its_cluster() {
    let project = Project::on_clusters(Helm::V4);
    let declare = |wanted: &str, context: &str| {
        let asking = hook("prepare", &format!("kubectl get configmap {wanted} --namespace {}", project.namespace));
        let second =
            json!({"hooks": [asking], "releases": [project.release("two", &[], json!({"kubeContext": context}))]});
        declare_waves(&project, only(&project, "one", &[config_map("base", "one")]), second)
    };
    declare("base", "west").orch("rollout").exits(1);
    assert_eq!(project.history("one"), [""; 0]);

    declare("base", "east").orch("rollout").succeeds().mentions("wave a");
    assert_eq!(project.history("two"), ["deployed"]);
    declare("missing", "east").orch("rollout --dry-run").exits(1);
}
