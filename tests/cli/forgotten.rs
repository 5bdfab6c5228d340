//! What helm leaves because the revision that it starts from does not tell of it.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value as Json, json};

use crate::crds::{colour, widget, widgets};
use crate::support::objects::{as_hook, claim, config_map, deployment, job, object};
use crate::support::{Fate, Gateway, Helm, Project};

fn with_extra(name: &str) -> Json {
    let mut object = config_map(name, "one");
    object["data"]["extra"] = "more".into();
    object
}

#[test]
fn a_renamed_release_drops_the_field_that_its_chart_has_dropped_meanwhile() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("old", &[with_extra("app")]);
    project.declare(&[project.release("new", &[config_map("app", "one")], json!({}))]);
    project.write("orch.yaml", "moved: [{from: old, to: new}]").orch("apply").succeeds();
    assert_eq!(project.get("configmap/app")["data"], json!({"value": "one"}));

    project.orch("rollback").succeeds();
    assert_eq!(project.get("configmap/app")["data"], with_extra("app")["data"]);
}

#[test]
fn a_hook_that_becomes_an_ordinary_object_is_no_hook_any_more_until_that_is_undone() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[as_hook(with_extra("app"), "pre-install")]);
    let hook = || project.get("configmap/app")["metadata"]["annotations"]["helm.sh/hook"].clone();
    project.declare_app(&[config_map("app", "one")], json!({})).orch("apply --allow adopt").succeeds();
    assert_eq!((hook(), &project.get("configmap/app")["data"]), (Json::Null, &json!({"value": "one"})));

    project.orch("rollback").succeeds();
    assert_eq!((hook(), &project.get("configmap/app")["data"]), ("pre-install".into(), &with_extra("app")["data"]));
}

#[test]
fn what_a_failed_rollback_has_not_taken_back_goes_with_the_next_upgrade() {
    let project = Project::on_clusters(Helm::V3);
    let once = |image| job("once", image);
    project.upgrade_with_helm("app", &[config_map("app", "one"), once("job:1")]);
    project.declare_app(&[with_extra("app"), once("job:2"), config_map("new", "one")], json!({}));
    project.orch("apply --allow recreate").succeeds();
    project.helm("rollback app").exits(1);
    project.patch("configmap/app", json!({"data": {"extra": "more"}}));

    project
        .declare_app(&[config_map("app", "one"), once("job:1")], json!({}))
        .orch("apply --allow recreate")
        .succeeds();
    assert_eq!(project.get("configmap/app")["data"], json!({"value": "one"}));
    assert!(!project.exists("configmap/new"));
}

#[test]
fn an_uninstall_deletes_what_a_failed_revision_was_to_drop_but_no_data() {
    let project = Project::on_clusters(Helm::V4);
    project.declare_app(&[deployment("app", "app:1"), claim("disk", "1Gi")], json!({})).orch("apply").succeeds();
    project
        .declare_app(&[as_hook(job("check", "broken"), "pre-upgrade")], json!({"timeout": 3}))
        .orch("apply")
        .exits(1);
    project.orch("destroy").succeeds();
    assert_eq!([project.exists("deployment/app"), project.exists("pvc/disk")], [false, true]);
}

#[test]
fn an_object_stays_with_its_new_release_after_someone_has_rolled_the_former_back() {
    let project = Project::on_clusters(Helm::V4);
    let declare = |given: &[Json], taken: &[Json]| {
        let taker = project.release("taker", taken, json!({"needs": ["giver"]}));
        project.declare(&[project.release("giver", given, json!({})), taker])
    };
    declare(&[config_map("app", "one")], &[]).orch("apply").succeeds();
    declare(&[], &[config_map("app", "one")]).orch("apply").succeeds();
    project.helm("rollback giver").succeeds();
    project.orch("apply").succeeds();
    assert!(project.exists("configmap/app"));
}

#[test]
fn a_resource_that_was_adopted_before_a_kill_gets_the_charts_content() {
    let project = Project::on_clusters(Helm::V3);
    project.create(&widgets(&project, &["colour"]));
    project
        .kubectl(&format!("wait --for condition=Established crd/widgets.{}.example.com", project.namespace))
        .succeeds();
    project.create(&widget(&project, "mine", json!({"colour": "red"})));
    project.declare_app(&[widget(&project, "mine", json!({"colour": "blue"}))], json!({}));
    project.write("fatal", "#!/bin/sh\nhelm \"$@\" || exit\n[ $1 != upgrade ] || kill -9 $PPID");
    project.orch("--helm-binary ./fatal apply --allow adopt");
    project.kubectl("delete lease --all").succeeds();

    project.orch("apply").succeeds();
    assert_eq!(colour(&project, "mine"), "blue");
}

#[test]
fn an_adopted_object_comes_back_with_its_mark_and_the_field_that_no_manifest_names() {
    let project = Project::on_clusters(Helm::V4);
    project.create(&with_extra("app"));
    project.declare_app(&[config_map("app", "one")], json!({})).orch("apply --allow adopt").succeeds();
    project.declare_app(&[], json!({})).orch("apply").succeeds();

    project.orch("rollback").succeeds();
    let live = project.get("configmap/app");
    assert_eq!(live["data"], with_extra("app")["data"]);
    assert_eq!(live["metadata"]["annotations"]["orch/origin-v1"], "adopted");
}

#[test]
fn a_release_is_planned_again_whose_records_go_while_it_is_planned() {
    let mut project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "one")]);
    let (gateway, has_struck) = (Gateway::in_front_of(&mut project), AtomicBool::new(false));
    gateway.decide(move |seen| {
        match seen.line.contains("/sh.helm.release.v1.") && !has_struck.swap(true, Ordering::Relaxed) {
            true => Fate::Refused(404),
            false => Fate::Passed,
        }
    });
    project.declare_app(&[], json!({"installed": false})).orch("apply").succeeds();
    assert!(!project.exists("configmap/app"));
}

#[test]
fn helm_does_not_meet_a_claim_that_is_being_deleted_as_it_cannot_change() {
    let project = Project::on_clusters(Helm::V4);
    let mut disk = claim("disk", "1Gi");
    disk["metadata"]["finalizers"] = json!(["example.com/hold"]);
    project.upgrade_with_helm("app", std::slice::from_ref(&disk));
    project.kubectl("delete pvc/disk --wait=false").succeeds();

    disk["spec"]["accessModes"] = json!(["ReadWriteMany"]);
    project.declare_app(&[disk], json!({"timeout": 2})).orch("apply").exits(1).mentions("is still being deleted");
    assert_eq!(project.history("app"), ["deployed"]);
}

#[test]
fn a_run_that_has_lost_its_lease_has_the_next_mend_what_its_helm_may_have_deleted() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("giver", &[config_map("app", "one")]);
    project.write("slow", "#!/bin/sh\n[ $1 = upgrade ] || exec helm \"$@\"\ntouch begun\nexec sleep 100");
    let giver = project.release("giver", &[], json!({}));
    project.declare(std::slice::from_ref(&giver));
    let late = project.start_orch("--helm-binary ./slow apply").until("helm", || project.path("begun").exists());

    project.kubectl("delete configmap/app").succeeds();
    project.declare(&[project.release("taker", &[config_map("app", "one")], json!({}))]).orch("apply").succeeds();
    project.kubectl("delete configmap/app").succeeds();
    let lease = project.kubectl("get lease --output name").succeeds().stdout;
    project.patch(lease.trim(), json!({"spec": {"holderIdentity": "another"}}));
    late.finish().exits(1);

    project.orch("apply").succeeds();
    assert!(project.exists("configmap/app"));
}

#[test]
fn installing_again_replaces_the_claim_of_a_hook_only_with_consent() {
    let project = Project::on_clusters(Helm::V3);
    let declare = |image| {
        let hooks = [claim("disk", "1Gi"), job("seed", image)].map(|hook| as_hook(hook, "pre-install"));
        project.declare_app(&hooks, json!({"timeout": 20}))
    };
    declare("broken").orch("apply").exits(1);
    let uid = project.uid("pvc/disk");

    declare("job:1").orch("apply").exits(1).mentions("--allow delete-data");
    assert_eq!(project.uid("pvc/disk"), uid);
    project.orch("apply --allow delete-data").succeeds();
}

fn login(keys: &[&str]) -> Json {
    object("v1", "Secret", "login", json!({"data": Json::from_iter(keys.iter().map(|key| (*key, "b25l")))}))
}

fn failing_hook(event: &str) -> Json {
    as_hook(job("check", "broken"), event)
}

#[test]
fn a_secret_that_a_failed_revision_keeps_by_lookup_is_never_swept() {
    let keeping = "{{ $_ := lookup `v1` `Secret` .Release.Namespace `login` }}";
    for reverted in ["", keeping] {
        let project = Project::on_clusters(Helm::V4);
        project.upgrade_with_helm("app", &[]);
        project.write("charts/raw/templates/keep.yaml", keeping);
        project.declare_app(&[login(&["word"]), failing_hook("post-upgrade")], json!({})).orch("apply").exits(1);

        project.write("charts/raw/templates/keep.yaml", reverted).declare_app(&[], json!({}));
        project.orch("apply").succeeds().mentions("the chart keeps its content");
        assert!(project.exists("secret/login"));
    }
}

#[test]
fn a_failed_revisions_fields_go_from_an_object_that_only_it_has_marked_to_be_kept() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[config_map("app", "one")]);
    let mut kept = with_extra("app");
    kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    project.declare_app(&[kept, failing_hook("post-upgrade")], json!({})).orch("apply").exits(1);

    project.declare_app(&[config_map("app", "one")], json!({})).orch("apply").succeeds();
    let live = project.get("configmap/app");
    assert_eq!(live["data"], json!({"value": "one"}));
    assert_eq!(live["metadata"]["annotations"]["helm.sh/resource-policy"], Json::Null);
}

#[test]
fn a_secret_that_returns_to_its_release_drops_the_key_that_its_chart_has_dropped_meanwhile() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[login(&["word", "token"])]);
    for secret in [as_hook(login(&["word", "token"]), "pre-install"), login(&["word"])] {
        project.declare_app(&[secret], json!({})).orch("apply").succeeds();
    }
    assert_eq!(project.get("secret/login")["data"], login(&["word"])["data"]);
}

#[test]
fn a_dropped_key_goes_with_the_next_run_if_the_wait_after_helm_has_failed() {
    let project = Project::on_clusters(Helm::V3);
    let objects = |keys: Json, image: &str| {
        let mut app = deployment("app", image);
        app["spec"]["strategy"] = json!({"rollingUpdate": {"maxUnavailable": 1}});
        [object("v1", "Secret", "login", json!({"stringData": keys})), app]
    };
    project.upgrade_with_helm("app", &objects(json!({"word": "one", "token": "two"}), "app:1"));
    let waiting = json!({"wait": true, "timeout": 4});
    project.declare_app(&objects(json!({"word": "one"}), "broken"), waiting).orch("apply").exits(1);

    project.declare_app(&objects(json!({"word": "one"}), "app:2"), json!({})).orch("apply").succeeds();
    assert_eq!(project.get("secret/login")["data"], login(&["word"])["data"]);
}
