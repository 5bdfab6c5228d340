//! Going back, where the run began among edits by hand, missing objects or failed revisions.

use serde_json::{Value as Json, json};

use crate::journal::owner;
use crate::losses::{image, relabelled};
use crate::support::objects::{as_hook, claim, config_map, deployment, job, object, stateful_set};
use crate::support::{Helm, Project};

fn failing_wave() -> Json {
    json!({"rollout": {"onFailure": "rollback", "waves": [{"name": "all", "environments": "default", "gate": ["false"]}]}})
}

#[test]
fn what_a_run_has_made_anew_does_not_stop_the_way_back() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "good"), claim("disk", "1Gi"), deployment("app", "app:1")]);
    project.kubectl("delete pvc/disk deployment/app").succeeds();
    let mut disk = claim("disk", "1Gi");
    disk["spec"]["accessModes"] = json!(["ReadWriteMany"]);
    project.declare_app(&[config_map("app", "bad"), disk, relabelled("app:2")], json!({})).orch("apply").succeeds();

    let disk = project.uid("pvc/disk");
    project.orch("rollback").exits(1).mentions("--allow recreate");
    project.orch("rollback --allow recreate").succeeds().mentions("PersistentVolumeClaim/disk stays");
    assert_eq!([project.value("app"), image(&project, "deployment/app")], ["good", "app:1"]);
    assert_eq!(project.uid("pvc/disk"), disk);
}

#[test]
fn a_stateful_set_that_was_made_anew_goes_back_with_its_pods_unless_its_claims_would_go_too() {
    let project = Project::on_clusters(Helm::V4);
    let set = |name: &str, label: &str, when_deleted: &str| {
        let mut set = stateful_set(name, "1Gi");
        set["spec"]["selector"]["matchLabels"] = json!({name: label});
        set["spec"]["template"]["metadata"]["labels"] = json!({name: label});
        set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": when_deleted});
        set
    };
    let sets = |label| [set("db", label, "Retain"), set("cache", label, "Delete")];
    project.upgrade_with_helm("app", &sets("former"));
    project.kubectl("delete statefulset/db statefulset/cache").succeeds();
    project.declare_app(&sets("new"), json!({})).orch("apply").succeeds();

    project.orch("rollback --allow recreate").succeeds().mentions("StatefulSet/cache stays");
    let label =
        |name: &str| project.get(&format!("statefulset/{name}"))["spec"]["selector"]["matchLabels"][name].take();
    assert_eq!([label("db"), label("cache")], ["former", "new"]);
}

/// `old` has the Secret `login` of this `kind`, and keeps it by `lookup`. `new` is to replace it, with an opaque one.
fn replace_release(project: &Project, kind: &str) {
    let login = |kind: &str| object("v1", "Secret", "login", json!({"type": kind, "stringData": {"word": "one"}}));
    project.write("charts/raw/templates/keep.yaml", "{{ $_ := lookup `v1` `Secret` .Release.Namespace `login` }}");
    let old = project.release("old", &[login(kind), config_map("shared", "good")], json!({}));
    project.declare(&[old]).orch("apply").succeeds();

    let new = project.release("new", &[login("Opaque"), config_map("shared", "bad")], json!({}));
    project.declare(&[project.release("old", &[], json!({"installed": false})), new]);
}

#[test]
fn a_release_that_comes_back_leaves_a_secret_that_it_had_lost_with_its_successor() {
    let project = Project::on_clusters(Helm::V4);
    replace_release(&project, "example.com/login");
    project.kubectl("delete secret/login").succeeds();
    project.orch("apply").succeeds();
    let uid = project.uid("secret/login");
    project.orch("rollback --allow recreate").succeeds().mentions("Secret/login stays as release");
    assert_eq!((project.uid("secret/login"), project.value("shared")), (uid, json!("good")));
}

#[test]
fn a_wave_brings_a_release_back_past_what_a_successor_that_stays_has_made() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("old", &[deployment("app", "app:1")]);
    let new = project.release("new", &[relabelled("app:2"), claim("disk", "1Gi")], json!({}));
    project.declare(&[project.release("old", &[], json!({"installed": false})), new]);
    project.write("orch.yaml", failing_wave()).orch("rollout").exits(1).mentions("the first install stays");
    assert_eq!([image(&project, "deployment/app"), owner(&project, "deployment/app")], ["app:1", "old"]);
}

#[test]
fn an_edit_from_before_the_run_comes_back_with_its_release_and_needs_no_consent() {
    let project = Project::on_clusters(Helm::V4);
    replace_release(&project, "Opaque");
    project.patch("configmap/shared", json!({"data": {"value": "edited"}}));
    project.write("orch.yaml", json!({"rollout": {"waves": [{"name": "all", "environments": "default"}]}}));
    project.orch("rollout --allow transfer,overwrite").succeeds();
    project.orch("rollback").succeeds();
    assert_eq!([project.value("shared"), owner(&project, "configmap/shared")], ["edited", "old"]);
}

#[test]
fn the_way_back_does_not_wait_for_what_was_not_ready_before() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[deployment("app", "broken")]);
    project.declare_app(&[], json!({"installed": false, "wait": true, "timeout": 20})).orch("apply").succeeds();
    project.orch("rollback").succeeds();
    assert_eq!(project.history("app").last().unwrap(), "deployed");
}

#[test]
fn the_way_back_waits_only_once_the_edit_is_back_that_had_made_a_workload_ready() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[deployment("web", "broken"), deployment("worker", "broken")]);
    project.kubectl("set image deployment/web main=web:mended").succeeds();
    project.kubectl("rollout status deployment/web").succeeds();
    let objects = [deployment("web", "web:2"), deployment("worker", "worker:2")];
    project.declare_app(&objects, json!({"wait": true, "timeout": 30})).orch("apply").succeeds();
    project.orch("rollback").succeeds();
    assert_eq!(image(&project, "deployment/web"), "web:mended");
}

#[test]
fn an_immutable_field_goes_back_to_what_was_live_though_helms_failed_rollback_says_otherwise() {
    let project = Project::on_clusters(Helm::V3);
    let sealed = |value| {
        let mut sealed = config_map("sealed", value);
        (sealed["immutable"], sealed["metadata"]["labels"]) = (true.into(), json!({"team": "shop"}));
        sealed
    };
    for value in ["one", "two"] {
        project.declare_app(&[sealed(value)], json!({})).orch("apply --allow recreate").succeeds();
    }
    project.helm("rollback app 1").exits(1);
    project.kubectl("label configmap/sealed team=other --overwrite").succeeds();

    project.declare_app(&[sealed("three")], json!({})).orch("apply --allow recreate").succeeds();
    project.orch("rollback --allow recreate").succeeds();
    assert_eq!(project.value("sealed"), "two");
}

#[test]
fn a_scale_that_the_run_has_left_to_others_stays_whenever_they_have_set_it() {
    let project = Project::on_clusters(Helm::V4);
    let mut app = deployment("app", "app:1");
    project.declare_app(std::slice::from_ref(&app), json!({})).orch("apply").succeeds();
    project.kubectl("scale deployment/app --replicas 2").succeeds();
    app["spec"].as_object_mut().unwrap().remove("replicas");
    project.declare_app(&[app], json!({})).orch("apply").succeeds();
    project.orch("rollback").succeeds();
    assert_eq!(project.get("deployment/app")["spec"]["replicas"], 2);

    project.orch("apply --allow redeploy").succeeds();
    project.kubectl("scale deployment/app --replicas 5").succeeds();
    project.orch("rollback").succeeds().mentions("keeps the scale");
    assert_eq!(project.get("deployment/app")["spec"]["replicas"], 5);
}

#[test]
fn atomic_goes_back_past_an_object_that_was_made_anew_and_a_revision_that_never_deployed() {
    let project = Project::on_clusters(Helm::V3);
    let failing = as_hook(job("notify", "broken"), "post-upgrade");
    project.upgrade_with_helm("app", &[config_map("app", "one"), deployment("app", "app:1")]);
    project.kubectl("delete deployment/app").succeeds();
    let objects = [config_map("app", "two"), relabelled("app:2"), config_map("new", "two"), failing.clone()];
    project.declare_app(&objects, json!({"atomic": true})).orch("apply").exits(1).mentions("has been rolled back");
    assert_eq!([project.value("app"), image(&project, "deployment/app")], ["one", "app:1"]);
    assert!(!project.exists("configmap/new"));

    // This is what a rollback of helm's leaves, if it fails.
    let serving = [config_map("app", "one"), deployment("app", "app:1")];
    let objects = [&serving[..], &[config_map("new", "two"), failing.clone()]].concat();
    project.declare_app(&objects, json!({})).orch("apply").exits(1);
    project.kubectl("delete configmap/new").succeeds();
    project.edit_record("app", 4, |record| record["info"]["status"] = "superseded".into());
    project.declare_app(&[&serving[..], &[failing]].concat(), json!({"atomic": true})).orch("apply").exits(1);
    assert!(!project.exists("configmap/new"));
}

#[test]
fn atomic_goes_back_to_a_failed_revision_that_serves() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[config_map("app", "one")]);
    let objects = |value| [config_map("app", value), as_hook(job("notify", "broken"), "post-upgrade")];
    project.declare_app(&objects("two"), json!({})).orch("apply").exits(1);
    project
        .declare_app(&objects("three"), json!({"atomic": true}))
        .orch("apply")
        .exits(1)
        .mentions("has been rolled back");
    assert_eq!(project.value("app"), "two");
    project.declare_app(&objects("two"), json!({})).orch("diff --detailed-exitcode").exits(2);
}

#[test]
fn atomic_goes_back_to_a_first_install_that_never_deployed() {
    let project = Project::on_clusters(Helm::V4);
    let failing = as_hook(job("check", "broken"), "post-install,post-upgrade");
    let mut first = config_map("app", "one");
    first["data"]["dropped"] = "one".into();
    project.declare_app(&[first.clone(), config_map("late", "one"), failing.clone()], json!({})).orch("apply").exits(1);
    project.kubectl("delete configmap/late").succeeds();

    project.declare_app(&[config_map("app", "two"), config_map("late", "two"), failing], json!({"atomic": true}));
    project.orch("apply").exits(1).mentions("has been rolled back");
    assert_eq!((&project.get("configmap/app")["data"], project.exists("configmap/late")), (&first["data"], false));
}

#[test]
fn the_way_back_does_not_wait_for_what_had_no_pods() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[deployment("idle", "broken"), deployment("gone", "broken")]);
    project.kubectl("scale deployment/idle --replicas 0").succeeds();
    project.kubectl("delete deployment/gone").succeeds();
    let objects = [deployment("idle", "app:2"), deployment("gone", "app:2")];
    project.declare_app(&objects, json!({"wait": true, "timeout": 30})).orch("apply").succeeds();
    project.orch("rollback").succeeds();
    assert_eq!(project.get("deployment/idle")["spec"]["replicas"], 0);
}

#[test]
fn a_rollback_that_was_killed_after_helm_is_finished_by_the_next() {
    let project = Project::on_clusters(Helm::V4);
    let login = |data: Json| object("v1", "Secret", "login", json!({"stringData": data}));
    project.upgrade_with_helm("app", &[login(json!({"a": "one"}))]);
    let failing = [login(json!({"a": "two"})), as_hook(job("check", "broken"), "post-upgrade")];
    project.declare_app(&failing, json!({})).orch("apply").exits(1);
    project.declare_app(&[login(json!({"a": "two", "b": "new"}))], json!({})).orch("apply").succeeds();

    project.write("fatal", "#!/bin/sh\nhelm \"$@\" || exit\n[ $1 != rollback ] || kill -9 $PPID");
    project.orch("--helm-binary ./fatal rollback");
    project.kubectl("delete lease --all").succeeds();
    project.orch("rollback").succeeds();
    assert_eq!(project.get("secret/login")["data"], json!({"a": "dHdv"}));
    project.declare_app(&failing, json!({})).orch("diff --detailed-exitcode").exits(2).mentions("incomplete");
}

#[test]
fn an_adopted_service_that_was_made_headless_gets_its_address_back() {
    let project = Project::on_clusters(Helm::V3);
    let mut service = object("v1", "Service", "app", json!({"spec": {"ports": [{"port": 80}]}}));
    project.upgrade_with_helm("app", &[]);
    project.create(&service);
    service["spec"]["clusterIP"] = "None".into();
    project.write("orch.yaml", failing_wave()).declare_app(&[service], json!({}));
    project.orch("rollout --allow adopt,recreate").exits(1).mentions("rolled back");
    assert_ne!(project.get("service/app")["spec"]["clusterIP"], "None");
}

#[test]
fn a_failed_revision_that_never_got_to_an_edited_object_is_not_taken_for_what_served() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[deployment("app", "app:1")]);
    project.kubectl("scale deployment/app --replicas 2").succeeds();
    let mut never = deployment("app", "app:never");
    never["spec"].as_object_mut().unwrap().remove("replicas");
    project.declare_app(&[never, as_hook(job("check", "broken"), "pre-upgrade")], json!({})).orch("apply").exits(1);

    project.declare_app(&[deployment("app", "app:3")], json!({})).orch("apply").succeeds();
    project.orch("rollback").succeeds();
    project.helm("get manifest app").succeeds().mentions("app:1").omits("never");
}

#[test]
fn a_wave_that_was_killed_on_its_way_back_resumes_and_still_knows_where_it_began() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[config_map("app", "good")]);
    project.create(&config_map("adopted", "good"));
    project.declare_app(&[config_map("app", "bad"), config_map("adopted", "bad")], json!({}));
    project.write("fatal", "#!/bin/sh\nhelm \"$@\" || exit\n[ $1 != rollback ] || ! mkdir once || kill -9 $PPID");
    let rollout = |rest: &str| project.orch(&format!("--helm-binary ./fatal rollout --allow adopt {rest}"));
    project.write("orch.yaml", failing_wave());
    rollout("--dry-run --out plan.json").succeeds();
    rollout("--plan plan.json");
    project.kubectl("delete lease --all").succeeds();

    rollout("--plan plan.json").exits(1).mentions("stopped at the gate");
    assert_eq!([project.value("app"), project.value("adopted")], ["good", "good"]);
    assert_eq!(owner(&project, "configmap/adopted"), Json::Null);
}

#[test]
fn what_a_failed_first_install_never_made_does_not_come_back_with_its_former_name() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("old", &[deployment("app", "app:1")]);
    project.edit_record("old", 1, |record| record["info"]["status"] = "failed".into());
    project.kubectl("delete deployment/app").succeeds();
    project.declare(&[project.release("new", &[relabelled("app:2")], json!({}))]);
    project.write("orch.yaml", "moved: [{from: old, to: new}]").orch("apply").succeeds();

    project.orch("rollback").succeeds();
    assert_eq!((project.exists("deployment/app"), project.history("new").len()), (false, 0));
}

#[test]
fn what_a_killed_uninstall_had_deleted_does_not_come_back_with_the_rest() {
    let project = Project::on_clusters(Helm::V4);
    for value in ["one", "two"] {
        project.upgrade_with_helm("app", &[config_map("gone", value), config_map("left", value)]);
    }
    project.edit_record("app", 2, |record| record["info"]["status"] = "uninstalling".into());
    project.kubectl("delete configmap/gone").succeeds();
    project.declare_app(&[], json!({"installed": false})).orch("apply").succeeds();

    project.orch("rollback").succeeds();
    assert_eq!([project.value("gone"), project.value("left")], [Json::Null, "two".into()]);
}

#[test]
fn an_object_that_someone_has_made_in_the_place_of_a_failed_first_installs_is_theirs_again() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[deployment("app", "app:1")]);
    project.edit_record("app", 1, |record| record["info"]["status"] = "failed".into());
    project.kubectl("delete deployment/app").succeeds();
    project.create(&relabelled("by-hand:1"));
    project.declare_app(&[deployment("app", "app:2")], json!({})).orch("apply --allow recreate").succeeds();

    project.orch("rollback --allow recreate").succeeds();
    assert_eq!(
        [image(&project, "deployment/app"), owner(&project, "deployment/app")],
        ["by-hand:1".into(), Json::Null]
    );
}

#[test]
fn undoing_an_uninstall_does_not_make_what_a_failed_revision_never_got_to() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "one")]);
    let objects = [config_map("app", "two"), config_map("new", "one"), as_hook(job("check", "broken"), "pre-upgrade")];
    project.declare_app(&objects, json!({})).orch("apply").exits(1);
    project.declare_app(&[], json!({"installed": false})).orch("apply").succeeds();

    project.orch("rollback").succeeds();
    assert_eq!([project.value("app"), project.value("new")], ["one".into(), Json::Null]);
}

#[test]
fn an_object_that_two_releases_list_names_its_former_one_again() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[config_map("shared", "same")]);
    project.kubectl("delete configmap/shared").succeeds();
    project.upgrade_with_helm("other", &[config_map("shared", "same")]);
    project.declare_app(&[config_map("shared", "same"), config_map("app", "one")], json!({})).orch("apply").succeeds();

    project.orch("rollback").succeeds();
    assert_eq!(owner(&project, "configmap/shared"), "other");
}

#[test]
fn an_object_that_another_release_has_made_anew_to_keep_comes_back_without_that_ones_fields() {
    let project = Project::on_clusters(Helm::V3);
    let declare = |given: &[Json], taken: &[Json]| {
        let taker = project.release("taker", taken, json!({"needs": ["giver"]}));
        project.declare(&[project.release("giver", given, json!({})), taker])
    };
    project.upgrade_with_helm("giver", &[config_map("moved", "one")]);
    let mut kept = config_map("moved", "two");
    kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    kept["data"]["extra"] = "more".into();
    declare(&[], &[kept]).orch("apply").succeeds();

    project.orch("rollback").succeeds();
    let live = project.get("configmap/moved");
    assert_eq!(live["data"], json!({"value": "one"}));
    assert_eq!(live["metadata"]["annotations"]["helm.sh/resource-policy"], Json::Null);
}
