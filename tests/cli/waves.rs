//! Waves that share a cluster know what the others do there.

use serde_json::{Value as Json, json};

use crate::rollbacks::declare_wave;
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
fn a_wave_keeps_what_a_later_wave_takes_over() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("one", &[config_map("moving", "old")]);
    let uid = project.uid("configmap/moving");
    let two = only(&project, "two", &[config_map("moving", "new")]);
    declare_waves(&project, only(&project, "one", &[]), two).orch("rollout --allow transfer").succeeds();
    assert_eq!((project.uid("configmap/moving"), project.value("moving")), (uid, json!("new")));
}

#[test]
fn two_waves_that_create_one_object_are_refused_before_any_change() {
    let project = Project::on_clusters(Helm::V4);
    let [first, second] = ["one", "two"].map(|name| only(&project, name, &[config_map("shared", name)]));
    declare_waves(&project, first, second).orch("rollout").exits(1).mentions("ConfigMap/shared");
    assert_eq!(project.history("one"), [""; 0]);
}

#[test]
fn the_programs_of_a_wave_run_once_and_after_the_gate_before_it() {
    let project = Project::on_clusters(Helm::V4);
    let log = |word: &str| format!("echo {word} >> turns.log");
    let state = |name: &str| {
        let word = format!("{{{{ exec `sh` (list `-c` `{}`) }}}}word", log(&format!("command-{name}")));
        let hooks = ["prepare", "cleanup"].map(|event| hook(event, &log(&format!("{event}-{name}"))));
        json!({"hooks": hooks, "releases": [project.release(name, &[config_map(name, &word)], json!({}))]})
    };
    declare_waves(&project, state("one"), state("two"));
    let gated = json!({"name": "a", "environments": "a", "gate": ["sh", "-c", log("gate")]});
    project.write("orch.yaml", json!({"rollout": {"waves": [gated, {"name": "b", "environments": "b"}]}}));

    project.orch("rollout --dry-run --out plan.json").succeeds().omits("known after");
    project.write("turns.log", "").orch("rollout --plan plan.json").succeeds().mentions("known after wave a");
    let turns = "command-one prepare-one gate cleanup-one command-two prepare-two cleanup-two";
    assert_eq!(Vec::from_iter(project.read("turns.log").lines()).join(" "), turns);
    assert_eq!([project.history("one"), project.history("two")], [["deployed"]; 2]);
}

#[test]
fn two_environments_that_claim_one_release_are_refused_also_when_the_second_is_read_late() {
    let project = Project::on_clusters(Helm::V4);
    let state = |value| json!({"hooks": [hook("prepare", "true")], "releases": [project.release("app", &[config_map("app", value)], json!({}))]});
    declare_waves(&project, state("of-a"), state("of-b")).orch("rollout").exits(1).mentions("both claim the release");
    assert_eq!(project.value("app"), "of-a");
}

#[test]
fn a_wave_that_is_planned_late_keeps_the_claim_that_an_earlier_wave_mounts() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("db", &[claim("disk", "1Gi")]);
    let mut user = deployment("user", "app:1");
    user["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "a", "persistentVolumeClaim": {"claimName": "disk"}}]);
    let second = json!({"hooks": [hook("prepare", "true")], "releases": [project.release("db", &[], json!({"installed": false}))]});
    declare_waves(&project, only(&project, "user", &[user]), second).orch("rollout").succeeds();
    assert_eq!((project.exists("pvc/disk"), project.history("db").len()), (true, 0));
}

#[test]
fn an_environment_follows_the_context_that_an_earlier_one_switches_back_to() {
    let mut project = Project::on_clusters(Helm::V4);
    let own = project.kubectl("config view --raw --flatten").succeeds().stdout;
    let path = project.write("kubeconfig", own).path("kubeconfig");
    project.set("KUBECONFIG", path.to_str().unwrap());

    let mut first = only(&project, "one", &[]);
    first["hooks"] = json!(
        [("prepare", "west"), ("cleanup", "east")]
            .map(|(event, context)| hook(event, &format!("kubectl config use-context {context}")))
    );
    declare_waves(&project, first, only(&project, "two", &[]));
    project.write("orch.yaml", json!({"rollout": {"waves": [{"name": "all", "environments": ["a", "b"]}]}}));
    project.orch("rollout").succeeds();
    let places = ["one --context west", "two --context west", "two --context east"]
        .map(|release| project.history(release).len());
    assert_eq!(places, [1, 0, 1]);
}

#[test]
fn an_uninstall_does_not_wait_for_the_gate_if_an_upgrade_deletes_its_namespace() {
    let project = Project::on_clusters(Helm::V4);
    let annex = format!("{}-annex", project.namespace);
    let declare = |spaces: &[Json], installed: bool| {
        let settings =
            json!({"namespace": annex, "installed": installed, "needs": [format!("{}/spaces", project.namespace)]});
        let app = project.release("app", &[config_map("app", "one")], settings);
        declare_wave(&project, &[project.release("spaces", spaces, json!({})), app]);
    };
    declare(&[object("v1", "Namespace", &annex, json!({}))], true);
    project.orch("apply").succeeds();

    declare(&[], false);
    project.orch("rollout").exits(1).omits("skipped");
    assert!(project.exists(&format!("configmap/app --namespace {annex}")));
}
