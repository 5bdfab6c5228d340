//! Rollouts, saved plans, pruning, shards and reports.

use serde_json::{Value as Json, json};

use crate::support::objects::{claim, config_map, deployment, hook, state_file};
use crate::support::{Helm, Project, eventually};

const CLUSTERS: [&str; 3] = ["east", "west", "north"];

fn declare_fleet(project: &Project, releases: &[Json], mut rollout: Json) {
    let environments = json!({"canary": {"kubeContext": "east"}, "prod-1": {"kubeContext": "west"}, "prod-2": {"kubeContext": "north"}});
    project.write("helmfile.yaml", format!("environments: {environments}\n---\nreleases: {}", json!(releases)));
    if rollout["waves"].is_null() {
        rollout["waves"] = json!([{"name": "first", "environments": ["canary"]}, {"name": "rest", "environments": ["prod-*"], "maxParallel": 1}]);
    }
    project.write("orch.yaml", json!({"rollout": rollout}));
}

fn revisions(project: &Project, release: &str) -> [usize; 3] {
    CLUSTERS.map(|context| project.history(&format!("{release} --context {context}")).len())
}

#[test]
fn a_rollout_that_is_killed_in_its_second_wave_resumes_with_its_saved_plan() {
    let project = Project::on_clusters(Helm::V4);
    let hang = hook("presync", "test {{ .Environment.Name }} != prod-2 -o -e resumed || { touch hanging; sleep 200; }");
    declare_fleet(
        &project,
        &[project.release("app", &[config_map("app", "one")], json!({"hooks": [hang]}))],
        json!({}),
    );
    project.orch("rollout --dry-run --out plan.json").succeeds().mentions("on prod-1, prod-2");
    let running = project.start_orch("rollout --plan plan.json");
    eventually("the second wave", || project.path("hanging").exists());
    drop(running);
    assert_eq!(revisions(&project, "app"), [1, 1, 0]);
    project.write("resumed", "").orch("rollout --plan plan.json").succeeds().mentions("1 installed, 2 unchanged.");
    assert_eq!(revisions(&project, "app"), [1, 1, 1]);
}

with_each_helm! {
    fn a_failed_wave_is_rolled_back_but_a_new_release_with_claims_stays(project: Project) {
        let app = |value, image| project.release("app", &[config_map("app", value), deployment("app", image)], json!({"timeout": 20, "needs": ["store", "cache"]}));
        let others = |installed: bool| [
            project.release("store", &[claim("data", "1Gi")], json!({"installed": installed})),
            project.release("cache", &[config_map("cache", "one")], json!({"installed": installed})),
        ];
        declare_fleet(&project, &[&[app("one", "app:1")][..], &others(false)].concat(), json!({}));
        project.orch("rollout --wave first").succeeds();
        let mut bad = app("two", "broken:2");
        bad["timeout"] = 3.into();
        declare_fleet(&project, &[&[bad][..], &others(true)].concat(), json!({"onFailure": "rollback"}));
        project.orch("rollout").exits(1).mentions("ImagePullBackOff").mentions("2 rolled back").mentions("the first install stays in place");
        assert_eq!((project.value("app"), project.value("cache")), (json!("one"), Json::Null));
        assert!(project.exists("pvc/data"));
        assert_eq!(revisions(&project, "app")[1..], [0, 0]);
    }
}

#[test]
fn a_rollback_takes_back_an_object_that_the_upgrade_dropped_and_did_not_delete() {
    let project = Project::on_clusters(Helm::V3);
    let mut kept = config_map("kept", "one");
    kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    project.upgrade_with_helm("app", &[config_map("app", "one"), kept]);
    let rollout =
        json!({"onFailure": "rollback", "waves": [{"name": "first", "environments": "canary", "gate": ["false"]}]});
    declare_fleet(&project, &[project.release("app", &[config_map("app", "two")], json!({}))], rollout);
    project.orch("rollout").exits(1).mentions("1 rolled back");
    assert_eq!([project.value("app"), project.value("kept")], ["one", "one"]);
}

#[test]
fn a_gate_holds_the_next_wave_and_runs_again_on_a_rerun() {
    let project = Project::on_clusters(Helm::V4);
    let gate = ["sh", "-c", "echo $ORCH_WAVE $ORCH_ENVIRONMENTS >> gate.log; test -e approved"];
    let waves =
        json!([{"name": "first", "environments": "canary", "gate": gate}, {"name": "rest", "environments": "*"}]);
    declare_fleet(&project, &[project.release("app", &[config_map("app", "one")], json!({}))], json!({"waves": waves}));
    project.orch("rollout").exits(1).mentions("gate of wave `first`");
    assert_eq!(revisions(&project, "app"), [1, 0, 0]);
    project.write("approved", "").orch("rollout").succeeds();
    assert_eq!((revisions(&project, "app"), project.read("gate.log")), ([1, 1, 1], "first canary\n".repeat(2)));
}

#[test]
fn waves_that_make_no_sense_are_refused_before_any_change() {
    let project = Project::on_clusters(Helm::V4);
    let app = |settings| [project.release("app", &[config_map("app", "one")], settings)];
    declare_fleet(&project, &app(json!({})), json!({"waves": [{"name": "all", "environments": ["canary", "eu-*"]}]}));
    project.orch("rollout").exits(1).mentions("no environment matches `eu-*`").mentions("orch.yaml:1");
    declare_fleet(&project, &app(json!({"kubeContext": "east"})), json!({}));
    project.orch("rollout").exits(1).mentions("both claim");
    project.orch("rollout --wave frist").exits(1).mentions("did you mean `first`?");
    assert_eq!(revisions(&project, "app"), [0, 0, 0]);
}

#[test]
fn a_saved_plan_is_refused_once_its_inputs_or_the_release_have_moved() {
    let project = Project::on_clusters(Helm::V4);
    project.declare_app(&[config_map("app", "reviewed")], json!({})).orch("diff --out plan.json").succeeds();
    assert!(!project.read("plan.json").contains("reviewed"));
    project.orch("apply --plan plan.json --set a=b").exits(1).mentions("values or flags have changed");
    project.upgrade_with_helm("app", &[config_map("app", "hotfix")]);
    project.orch("apply --plan plan.json").exits(1).mentions("someone else has changed it");
    assert_eq!(project.value("app"), "hotfix");
}

#[test]
fn a_saved_plan_goes_on_after_its_own_rollbacks_and_repeats_nothing_that_it_has_done() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "one")]);
    project.write("charts/raw/templates/roll.yaml", config_map("roll", "{{ randAlpha 20 }}"));
    let mut clash = config_map("clash", "one");
    clash["metadata"]["annotations"] =
        json!({"helm.sh/hook": "post-upgrade", "helm.sh/hook-delete-policy": "hook-succeeded"});
    project.create(&config_map("clash", "in the way"));
    let gate = json!([{"name": "first", "environments": "canary", "gate": ["test", "-e", "approved"]}]);
    let app = project.release("app", &[config_map("app", "two"), clash], json!({"atomic": true}));
    declare_fleet(&project, &[app], json!({"onFailure": "rollback", "waves": gate}));
    project.orch("rollout --dry-run --out plan.json").succeeds();
    project.orch("rollout --plan plan.json --allow unchecked").exits(1).mentions("post-upgrade");
    project.kubectl("delete configmap clash").succeeds();
    project.orch("rollout --plan plan.json").exits(1).mentions("gate of wave").mentions("1 rolled back");
    project.write("approved", "").orch("rollout --plan plan.json").succeeds();
    project.orch("rollout --plan plan.json --detailed-exitcode").succeeds();
    assert_eq!((project.value("app"), project.history("app").len()), (json!("two"), 6));
}

#[test]
fn prune_removes_only_what_this_project_applied_and_no_longer_names() {
    let project = Project::on_clusters(Helm::V4);
    let release = |name: &str, settings| project.release(name, &[config_map(name, "one")], settings);
    project.upgrade_with_helm("foreign", &[config_map("foreign", "one")]);
    project.write("orch.yaml", json!({"project": project.namespace}));
    project
        .write("other/orch.yaml", json!({"project": project.namespace}))
        .write("other/helmfile.yaml", state_file(json!({"releases": [release("neighbour", json!({}))]})))
        .orch("-f other/helmfile.yaml apply")
        .succeeds();
    project.declare(&["stays", "paused", "dropped"].map(|name| release(name, json!({})))).orch("apply").succeeds();
    project
        .declare(&[release("stays", json!({"kubeContext": "east"})), release("paused", json!({"condition": "false"}))]);
    for narrowing in ["-l name=stays", "--shard 1/2", "--state-values-set a=b"] {
        project.orch(&format!("apply --prune {narrowing}")).exits(1).mentions("--prune is refused");
    }
    project.orch("apply --prune --args=--dry-run").exits(1).mentions("--prune is refused");
    project.orch("diff --prune --detailed-exitcode").exits(2).mentions("dropped");
    project.orch("apply --prune").succeeds();
    let left = ["foreign", "neighbour", "stays", "paused", "dropped"].map(|name| project.history(name).len());
    assert_eq!(left, [1, 1, 1, 1, 0]);
}

#[test]
fn prune_keeps_everything_when_a_file_is_skipped_or_a_release_fails() {
    let project = Project::on_clusters(Helm::V4);
    let release = |name: &str, settings| project.release(name, &[config_map(name, "one")], settings);
    let top =
        |own: Json| state_file(json!({"helmfiles": ["team.yaml"], "missingFileHandler": "Warn", "releases": [own]}));
    project
        .write("orch.yaml", json!({"project": project.namespace}))
        .write("helmfile.yaml", top(release("top", json!({}))));
    project.write("team.yaml", state_file(json!({"releases": [release("team", json!({}))]}))).orch("apply").succeeds();
    std::fs::remove_file(project.path("team.yaml")).unwrap();
    project.orch("apply --prune").exits(1).mentions("`team.yaml` is missing");
    project.declare(&[release("top", json!({})), release("new", json!({"hooks": [hook("presync", "false")]}))]);
    project.orch("apply --prune --keep-going").exits(1);
    assert_eq!(project.history("team"), ["deployed"]);
}

#[test]
fn prune_spares_a_copy_that_only_the_default_namespace_sets_apart() {
    let (mut project, other) = (Project::on_clusters(Helm::V4), Project::on_clusters(Helm::V4));
    let own = project.namespace.clone();
    project.write("orch.yaml", json!({"project": own})).declare_app(&[], json!({"namespace": ""}));
    project.set("HELM_NAMESPACE", &other.namespace).orch("apply").succeeds();
    project.set("HELM_NAMESPACE", &own).orch("apply --prune").succeeds();
    assert_eq!([project.history("app"), other.history("app")], [["deployed"], ["deployed"]]);
    project.orch("apply --prune --args=-nelsewhere").exits(1).mentions("--prune is refused with `--namespace`");
}

#[test]
fn prune_spares_what_is_named_through_an_account_that_cannot_identify_the_cluster() {
    let mut project = Project::on_clusters(Helm::V4);
    project.kubectl("create role ci --verb * --resource secrets,configmaps").succeeds();
    project.kubectl("create rolebinding ci --role ci --user nobody").succeeds();
    let kubeconfig = project.kubectl("config view --raw").succeeds().stdout;
    let path = project.write("kubeconfig", kubeconfig).path("kubeconfig");
    project.set("KUBECONFIG", path.to_str().unwrap());
    project.run("kubectl", &["config", "set-context", "team", "--cluster=east", "--user=nobody"]).succeeds();
    let through =
        |context: &str| project.release(context, &[], json!({"kubeContext": context, "createNamespace": false}));
    project.write("orch.yaml", json!({"project": project.namespace})).declare(&[through("east"), through("team")]);
    project.orch("apply").succeeds();
    project.orch("apply --prune").succeeds();
    assert_eq!(project.history("team"), ["deployed"]);
}

#[test]
fn shards_take_every_release_once_and_keep_needs_together() {
    let project = Project::on_clusters(Helm::V4);
    let release =
        |name: &str, needs: &[&str]| project.release(name, &[config_map(name, "one")], json!({"needs": needs}));
    project.declare(&[release("db", &[]), release("api", &["db"]), release("solo", &[])]);
    let names = |shard: &str| {
        project.orch(&format!("diff --shard {shard} --report report.json")).succeeds();
        let report: Json = serde_json::from_str(&project.read("report.json")).unwrap();
        report["releases"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| one["name"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(["1/3", "2/3", "3/3"].map(names), ["db api", "solo", ""]);
    project.orch("diff --shard 3/3 --out spare.json").succeeds();
    project.orch("apply --shard 3/3 --plan spare.json").succeeds();
}

#[test]
fn reports_are_written_when_the_project_does_not_even_load() {
    let mut project = Project::new();
    project.set("GITHUB_STEP_SUMMARY", "step.md").write("helmfile.yaml", "releasez: []");
    project.orch("apply --report out/report.json --report report.xml").exits(1);
    assert!(["out/report.json", "report.xml", "step.md"].iter().all(|file| project.read(file).contains("releasez")));
}

#[test]
fn ci_logs_fold_each_releases_lines_together() {
    for (variable, opening) in [("GITHUB_ACTIONS", "::group::installed"), ("GITLAB_CI", "section_start:")] {
        let mut project = Project::on_clusters(Helm::V4);
        let mut loud = hook("presync", "echo from the hook");
        loud["showlogs"] = true.into();
        project.set(variable, "true").declare_app(&[config_map("app", "one")], json!({"hooks": [loud]}));
        let stderr = project.orch("apply").succeeds().stderr;
        assert!(stderr.split_once(opening).unwrap().1.contains("from the hook"), "{stderr}");
    }
}
