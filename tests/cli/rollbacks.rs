//! A wave's rollback ends with what ran before, and `--prune` keeps what it cannot be sure of.

use serde_json::{Value as Json, json};

use crate::losses::{create_owned, image, relabelled};
use crate::support::objects::{as_hook, claim, config_map, deployment, hook, job, object, state_file, stateful_set};
use crate::support::{Gateway, Helm, Project, eventually};
use crate::traps::dns;

/// One wave on `east`, whose gate passes once the file `approved` exists.
pub fn declare_wave(project: &Project, releases: &[Json]) {
    let waves =
        json!([{"name": "all", "environments": "default", "gate": ["sh", "-c", "touch gated; test -e approved"]}]);
    project.write(
        "orch.yaml",
        json!({"project": project.namespace, "rollout": {"onFailure": "rollback", "waves": waves}}),
    );
    project.declare(releases);
}

/// A StatefulSet whose claims go with the pods that are scaled away.
fn dropping_claims(name: &str, size: &str, replicas: Json) -> Json {
    let mut set = stateful_set(name, size);
    set["spec"]["replicas"] = replicas;
    set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenScaled": "Delete"});
    set["spec"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    set
}

with_each_helm! {
    fn a_rename_whose_wave_fails_ends_with_what_ran_before_and_the_rerun_finishes_it(project: Project) {
        project.upgrade_with_helm("old", &[deployment("app", "app:1"), config_map("app", "one")]);
        declare_wave(&project, &[project.release("new", &[deployment("app", "app:2"), config_map("app", "two")], json!({}))]);
        let mut config: Json = serde_json::from_str(&project.read("orch.yaml")).unwrap();
        config["moved"] = json!([{"from": format!("{}/old", project.namespace), "to": format!("{}/new", project.namespace)}]);
        project.write("orch.yaml", config).orch("rollout").exits(1);
        assert_eq!([image(&project, "deployment/app"), project.value("app")], ["app:1", "one"]);

        project.write("approved", "").orch("rollout").succeeds();
        assert_eq!([image(&project, "deployment/app"), project.value("app")], ["app:2", "two"]);
        assert_eq!(project.history("old"), [""; 0]);
    }

    fn a_rollback_keeps_a_new_claim_and_recreates_the_former_object(project: Project) {
        project.upgrade_with_helm("app", &[deployment("app", "app:1")]);
        let objects = [relabelled("app:2"), claim("disk", "1Gi"), config_map("new", "one")];
        declare_wave(&project, &[project.release("app", &objects, json!({}))]);
        project.orch("rollout --allow recreate").exits(1).mentions("1 rolled back").mentions("PersistentVolumeClaim/disk");
        assert_eq!(image(&project, "deployment/app"), "app:1");
        assert_eq!([project.exists("pvc/disk"), project.exists("configmap/new")], [true, false]);
    }

    fn atomic_brings_back_what_became_a_hook_and_takes_back_a_secrets_key(project: Project) {
        let secret = |keys: Json| object("v1", "Secret", "login", json!({"stringData": keys}));
        project.upgrade_with_helm("app", &[config_map("gone", "one"), config_map("replaced", "one"), secret(json!({"user": "a"}))]);
        let mut gone = as_hook(config_map("gone", "two"), "pre-upgrade");
        gone["metadata"]["annotations"]["helm.sh/hook-delete-policy"] = "before-hook-creation,hook-succeeded".into();
        let replaced = as_hook(config_map("replaced", "two"), "pre-upgrade");
        let objects = [gone, replaced, secret(json!({"user": "a", "token": "b"})), deployment("app", "broken")];
        project.declare_app(&objects, json!({"atomic": true, "timeout": 4})).orch("apply").exits(1).mentions("has been rolled back");
        assert_eq!([project.value("gone"), project.value("replaced")], ["one", "one"]);
        assert_eq!(project.get("secret/login")["data"], json!({"user": "YQ=="}));
    }

    fn a_stateful_set_that_is_recreated_on_the_way_back_keeps_the_scale_that_its_claims_need(project: Project) {
        for (name, is_adopted) in [("own", false), ("adopted", true)] {
            let (small, large) = (dropping_claims(name, "1Gi", 1.into()), dropping_claims(name, "2Gi", 2.into()));
            project.upgrade_with_helm(name, &Vec::from_iter((!is_adopted).then(|| small.clone())));
            if is_adopted {
                project.create(&small);
            }
            project.declare(&[project.release(name, &[large], json!({"wait": true}))]);
            project.orch("apply --allow adopt,recreate").succeeds();
            let uid = project.uid(&format!("pvc/data-{name}-1"));

            project.orch("rollback --allow recreate").succeeds();
            let spec = project.get(&format!("statefulset/{name}"))["spec"].take();
            let size = &spec["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"];
            assert_eq!((&spec["replicas"], size), (&json!(2), &json!("1Gi")), "{name}");
            assert_eq!(project.uid(&format!("pvc/data-{name}-1")), uid);
        }
    }

    fn atomic_keeps_the_scale_that_the_failed_revision_has_begun_to_set(project: Project) {
        project.upgrade_with_helm("app", &[dropping_claims("db", "1Gi", Json::Null)]);
        project.kubectl("scale statefulset/db --replicas 2").succeeds();
        eventually("the second claim", || project.exists("pvc/data-db-1"));
        let uid = project.uid("pvc/data-db-1");

        let objects = [dropping_claims("db", "1Gi", 2.into()), deployment("app", "broken")];
        project.declare_app(&objects, json!({"atomic": true, "timeout": 3})).orch("apply").exits(1);
        assert_eq!(project.get("statefulset/db")["spec"]["replicas"], 2);
        assert_eq!(project.uid("pvc/data-db-1"), uid);
    }

    fn a_rollback_deletes_no_claim_by_scaling_down_and_returns_to_a_scale_that_the_chart_left_open(project: Project) {
        let set = |replicas: i64, image: &str| {
            let mut set = stateful_set("db", "1Gi");
            set["spec"]["replicas"] = replicas.into();
            set["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
            set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenScaled": "Delete"});
            set
        };
        let mut autoscaled = deployment("app", "app:1");
        autoscaled["spec"].as_object_mut().unwrap().remove("replicas");
        project.upgrade_with_helm("app", &[set(1, "db:1"), autoscaled]);
        project.kubectl("scale deployment/app --replicas 3").succeeds();
        declare_wave(&project, &[project.release("app", &[set(2, "db:2"), deployment("app", "app:2")], json!({}))]);
        project.orch("rollout --allow overwrite").exits(1).mentions("1 rolled back");
        assert_eq!([image(&project, "statefulset/db"), image(&project, "deployment/app")], ["db:1", "app:1"]);
        assert_eq!(["statefulset/db", "deployment/app"].map(|one| project.get(one)["spec"]["replicas"].take()), [2, 3]);
    }
}

#[test]
fn a_wave_goes_back_though_its_namespace_takes_longer_to_go_than_the_timeout() {
    let project = Project::on_clusters(Helm::V4);
    let annex = format!("{}-annex", project.namespace);
    project.upgrade_with_helm("app", &[object("v1", "Namespace", &annex, json!({}))]);
    declare_wave(&project, &[project.release("app", &[config_map("new", "one")], json!({"timeout": 1}))]);

    project.orch("rollout").exits(1).mentions("1 rolled back");
    assert_eq!([project.exists(&format!("namespace/{annex}")), project.exists("configmap/new")], [true, false]);
}

#[test]
fn data_that_was_missing_and_stays_after_atomic_is_named() {
    let project = Project::on_clusters(Helm::V4);
    let mut kept = config_map("kept", "one");
    kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    project.upgrade_with_helm("app", &[kept.clone(), deployment("app", "app:1")]);
    project.kubectl("delete configmap/kept").succeeds();

    project.declare_app(&[kept, deployment("app", "broken")], json!({"atomic": true, "timeout": 3}));
    project.orch("apply").exits(1).mentions("ConfigMap/kept stays, as it was missing before that run");
}

#[test]
fn a_rollback_replaces_the_pod_that_the_wave_left_stuck() {
    let project = Project::on_clusters(Helm::V4);
    let set = |image| [object("apps/v1", "StatefulSet", "db", deployment("db", image))];
    project.upgrade_with_helm("app", &set("db:1"));
    eventually("the pod", || project.get("statefulset/db")["status"]["readyReplicas"] == 1);
    declare_wave(&project, &[project.release("app", &set("broken"), json!({"timeout": 6}))]);
    project.orch("rollout").exits(1).mentions("Pod/db-0 is in");
    eventually("the former image", || {
        project.exists("pod/db-0") && project.get("pod/db-0")["spec"]["containers"][0]["image"] == "db:1"
    });
}

#[test]
fn a_rollback_gives_back_what_was_transferred_and_restores_what_was_adopted() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("one", &[config_map("moving", "old")]);
    project.upgrade_with_helm("two", &[]);
    project.create(&config_map("found", "old"));
    let two =
        project.release("two", &[config_map("moving", "new"), config_map("found", "new")], json!({"needs": ["one"]}));
    declare_wave(&project, &[project.release("one", &[], json!({})), two]);
    project.orch("rollout --allow transfer,adopt").exits(1).mentions("give it its former content");
    assert_eq!([project.value("moving"), project.value("found")], ["old", "old"]);
    assert_eq!(project.get("configmap/moving")["metadata"]["annotations"]["meta.helm.sh/release-name"], "one");
}

#[test]
fn an_uninstall_waits_for_the_gate_unless_its_place_is_needed_and_then_comes_back() {
    for (successor, is_untouched) in [("other", true), ("app", false)] {
        let project = Project::on_clusters(Helm::V3);
        project.upgrade_with_helm("old", &[config_map("app", "one")]);
        let uid = project.uid("configmap/app");
        let old = project.release("old", &[], json!({"installed": false}));
        declare_wave(&project, &[old, project.release("new", &[config_map(successor, "two")], json!({}))]);
        project.orch("rollout").exits(1);
        assert_eq!((project.value("app"), project.history("new").len()), (json!("one"), 0), "{successor}");
        assert_eq!(project.uid("configmap/app") == uid, is_untouched);

        project.write("approved", "").orch("rollout").succeeds();
        assert_eq!((project.value(successor), project.history("old").len()), (json!("two"), 0));
    }
}

#[test]
fn former_names_on_the_clusters_that_hooks_choose_each_go_after_the_gate_and_run_their_hooks() {
    let mut project = Project::on_clusters(Helm::V4);
    let own = project.kubectl("config view --raw --flatten").succeeds().stdout;
    let path = project.write("kubeconfig", own).path("kubeconfig");
    project.set("KUBECONFIG", path.to_str().unwrap());
    let declare = |releases: &[Json]| {
        for context in ["east", "west"] {
            let hooks = [hook("prepare", &format!("kubectl config use-context {context}"))];
            project.write(&format!("{context}.yaml"), state_file(json!({"hooks": hooks, "releases": releases})));
        }
        project.write("helmfile.yaml", "helmfiles: [east.yaml, west.yaml]")
    };
    let other =
        |is_installed| project.release("other", &[config_map("other", "one")], json!({"installed": is_installed}));
    declare(&[project.release("old", &[], json!({})), other(true)]).orch("apply").succeeds();
    let uid = project.uid("configmap/other --context west");

    declare_wave(&project, &[]);
    let mut config: Json = serde_json::from_str(&project.read("orch.yaml")).unwrap();
    config["moved"] =
        json!([{"from": format!("{}/old", project.namespace), "to": format!("{}/new", project.namespace)}]);
    let hooks = [hook("preuninstall", "test -e gated && echo ran >> hooks")];
    let old = project.release("old", &[], json!({"installed": false, "hooks": hooks}));
    declare(&[old, project.release("new", &[], json!({})), other(false)]).write("orch.yaml", config);
    project.orch("rollout").exits(1);
    assert_eq!(project.uid("configmap/other --context west"), uid);

    project.write("approved", "").orch("rollout").succeeds();
    let places = ["old --context east", "old --context west", "new --context east", "new --context west"];
    assert_eq!(places.map(|release| project.history(release).len()), [0, 0, 1, 1]);
    assert_eq!(["east", "west"].map(|context| project.history(&format!("other --context {context}")).len()), [0, 0]);
    assert_eq!(project.read("hooks"), "ran\nran\n");
}

#[test]
fn a_service_that_helm_cannot_patch_back_does_not_stop_the_rollback_of_the_rest() {
    for (consent, ports) in [("", 2), ("--allow recreate", 1)] {
        let project = Project::on_clusters(Helm::V3);
        project.upgrade_with_helm("app", &[dns(&["TCP"]), config_map("app", "one")]);
        let objects = [dns(&["TCP", "UDP"]), config_map("app", "two")];
        declare_wave(&project, &[project.release("app", &objects, json!({}))]);
        project.orch(format!("rollout {consent}").trim()).exits(1);
        assert_eq!(project.value("app"), "one", "{consent}");
        assert_eq!(project.get("service/dns")["spec"]["ports"].as_array().unwrap().len(), ports, "{consent}");
    }
}

#[test]
fn after_the_gate_a_release_goes_before_the_pruned_one_that_takes_its_namespace_along() {
    let project = Project::on_clusters(Helm::V4);
    let annex = format!("{}-annex", project.namespace);
    let host = project.release("host", &[object("v1", "Namespace", &annex, json!({}))], json!({}));
    let guest = |settings: Json| {
        let mut guest = project.release("guest", &[config_map("guest", "one")], settings);
        guest["namespace"] = annex.as_str().into();
        guest
    };
    declare_wave(&project, &[host, guest(json!({"needs": [format!("{}/host", project.namespace)]}))]);
    project.write("approved", "").orch("apply").succeeds();

    declare_wave(&project, &[guest(json!({"installed": false}))]);
    let run = project.orch("rollout --prune --allow delete-data");
    run.succeeds().mentions("2 uninstalled").omits("cannot store the journal");
}

#[test]
fn a_new_secret_that_the_chart_keeps_outlives_a_rollback_to_a_chart_without_it() {
    let project = Project::on_clusters(Helm::V4);
    project.declare_app(&[config_map("app", "one")], json!({})).orch("apply").succeeds();
    let word = "{{ dig `data` `word` `YQ==` (lookup `v1` `Secret` .Release.Namespace `login`) }}";
    project.write("charts/raw/templates/login.yaml", object("v1", "Secret", "login", json!({"data": {"word": word}})));
    project.declare_app(&[config_map("app", "two")], json!({})).orch("apply").succeeds();

    project.orch("rollback").succeeds();
    assert_eq!((project.value("app"), project.exists("secret/login")), (json!("one"), true));
}

#[test]
fn pruning_waits_for_the_gate() {
    let project = Project::on_clusters(Helm::V4);
    declare_wave(&project, &[project.release("old", &[], json!({}))]);
    project.orch("apply").succeeds();
    declare_wave(&project, &[project.release("new", &[], json!({}))]);
    project.orch("rollout --prune").exits(1);
    assert_eq!([project.history("old").len(), project.history("new").len()], [1, 0]);
    project.write("approved", "").orch("rollout --prune").succeeds();
    assert_eq!([project.history("old").len(), project.history("new").len()], [0, 1]);
}

#[test]
fn a_rollback_that_fails_is_in_the_report() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[as_hook(job("undo", "broken"), "pre-rollback")]);
    declare_wave(&project, &[project.release("app", &[config_map("app", "two")], json!({}))]);
    project.orch("rollout --report report.json").exits(1);
    let release = serde_json::from_str::<Json>(&project.read("report.json")).unwrap()["releases"][0].take();
    assert_eq!(release["outcome"], "failed");
    assert!(release["error"].as_str().unwrap().starts_with("cannot roll back"), "{release}");
}

#[test]
fn a_job_that_is_named_after_the_revision_needs_no_recreating_after_a_rollback() {
    let project = Project::on_clusters(Helm::V4);
    for version in 1..=3 {
        project.write(
            "charts/raw/templates/job.yaml",
            job("migrate-{{ .Release.Revision }}", &format!("migrate:{version}")),
        );
        project.declare_app(&[], json!({})).orch("apply").succeeds();
        if version == 2 {
            project.helm("rollback app 1").succeeds();
        }
    }
    assert_eq!(image(&project, "job/migrate-4"), "migrate:3");
}

#[test]
fn a_wave_that_cannot_be_verified_is_not_rolled_back() {
    let mut project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "one")]);
    declare_wave(&project, &[project.release("app", &[config_map("app", "two")], json!({"timeout": 1}))]);
    let gateway = Gateway::in_front_of(&mut project);
    let mut is_deployed = false;
    gateway.refuse(move |request| {
        is_deployed |= request.contains("sh.helm.release.v1.app.v2");
        (is_deployed && request.contains("configmaps/app")).then_some(501)
    });
    project.orch("rollout").exits(1).mentions("nothing is rolled back");
    assert_eq!(project.value("app"), "two");
}

#[test]
fn prune_removes_only_what_was_dropped_under_the_same_variables() {
    let mut project = Project::on_clusters(Helm::V4);
    let declare = |project: &Project, names: &[&str]| {
        let releases: Vec<_> = names.iter().map(|name| project.release(name, &[], json!({}))).collect();
        project.write("helmfile.yaml.gotmpl", format!("releases: {}", json!(releases)));
    };
    project.write("orch.yaml", json!({"project": project.namespace}));
    declare(&project, &["app-{{ env `REVIEW` }}", "db-{{ env `REVIEW` }}", "dropped", "handed-over"]);
    project.set("REVIEW", "one").orch("apply").succeeds();
    project.upgrade_with_helm("handed-over", &[config_map("theirs", "one")]);

    declare(&project, &["app-{{ env `REVIEW` }}"]);
    let left = |project: &Project| {
        ["app-one", "db-one", "dropped", "handed-over"].map(|name| !project.history(name).is_empty())
    };
    project.set("REVIEW", "two").orch("apply --prune").succeeds().mentions("another tool has deployed it since");
    assert_eq!(left(&project), [true, true, true, true]);
    project.set("REVIEW", "one").orch("apply --prune").succeeds();
    assert_eq!(left(&project), [true, false, false, true]);
}

#[test]
fn prune_keeps_everything_when_a_values_file_is_skipped() {
    let project = Project::on_clusters(Helm::V4);
    project.write("orch.yaml", json!({"project": project.namespace}));
    project.declare(&[project.release("dropped", &[], json!({}))]).orch("apply").succeeds();
    project.declare_app(&[], json!({"values": ["missing.yaml"], "missingFileHandler": "Warn"}));
    project.orch("apply --prune").succeeds().mentions("--prune keeps everything");
    assert_eq!(project.history("dropped"), ["deployed"]);
}

#[test]
fn the_summary_of_a_rollback_names_the_data_that_an_undone_install_does_not_bring_back() {
    let project = Project::on_clusters(Helm::V4);
    project.create(&claim("disk", "1Gi"));
    let replacement = as_hook(claim("disk", "1Gi"), "pre-install");
    project.declare_app(&[config_map("app", "one"), replacement], json!({}));
    project.orch("apply --allow delete-data").succeeds();

    let printed = project.orch("rollback").succeeds().stdout;
    let (_, summary) = printed.rsplit_once("uninstalled  ").unwrap();
    assert!(summary.contains("the data of PersistentVolumeClaim/disk does not come back"), "{printed}");
}

#[test]
fn a_rollback_names_a_way_out_for_a_renamed_workload_that_has_come_to_own_a_claim() {
    let project = Project::on_clusters(Helm::V4);
    project.declare(&[project.release("old", &[deployment("app", "app:1")], json!({}))]).orch("apply").succeeds();
    project.declare_app(&[relabelled("app:2")], json!({})).write("orch.yaml", "moved: [{from: old, to: app}]");
    project.orch("apply --allow recreate").succeeds();
    create_owned(&project, claim("disk", "1Gi"), &relabelled("app:2"));

    let refusal = project.orch("rollback --allow recreate").exits(1);
    refusal.mentions("spec.selector cannot change").mentions("claims disk would go").mentions("replace it by hand");
    assert_eq!(image(&project, "deployment/app"), "app:2");

    project.kubectl("delete deployment/app --cascade=orphan").succeeds();
    project.orch("rollback").succeeds();
    assert_eq!((image(&project, "deployment/app"), project.exists("pvc/disk")), ("app:1".into(), true));
}
