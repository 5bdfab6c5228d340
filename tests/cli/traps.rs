//! Where plain helm fails late, or exits 0 without having done the job.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value as Json, json};

use crate::support::objects::{as_hook, claim, config_map, crd, deployment, job, object};
use crate::support::{Gateway, Helm, Project, eventually};

fn with_env(pairs: &[(&str, &str)]) -> Json {
    let mut app = deployment("app", "app:1");
    let env: Json = pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    app["spec"]["template"]["spec"]["containers"][0]["env"] = env;
    app
}

fn env(project: &Project) -> Json {
    project.get("deployment/app")["spec"]["template"]["spec"]["containers"][0]["env"].take()
}

fn database(image: &str, strategy: Option<&str>) -> Json {
    let mut set = object("apps/v1", "StatefulSet", "db", deployment("db", image));
    if let Some(strategy) = strategy {
        set["spec"]["updateStrategy"] = json!({"type": strategy});
    }
    set
}

pub fn dns(protocols: &[&str]) -> Json {
    let ports: Json =
        protocols.iter().map(|one| json!({"name": one.to_lowercase(), "port": 53, "protocol": one})).collect();
    object("v1", "Service", "dns", json!({"spec": {"ports": ports}}))
}

#[test]
fn a_service_that_helm_cannot_patch_is_recreated_with_consent() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[dns(&["TCP", "UDP"])]);
    project.declare_app(&[dns(&["TCP"])], json!({}));
    project.orch("apply").exits(1).mentions("Service/dns: ports[53]").mentions("--allow recreate");
    assert_eq!(project.history("app"), ["deployed"]);

    project.orch("apply --allow recreate").succeeds();
    let ports = json!([{"name": "tcp", "port": 53, "protocol": "TCP", "targetPort": 53}]);
    assert_eq!(project.get("service/dns")["spec"]["ports"], ports);
}

#[test]
fn a_service_that_helm_cannot_patch_and_that_is_kept_is_left_to_a_person() {
    let project = Project::on_clusters(Helm::V3);
    let kept = |mut service: Json| {
        service["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        [service]
    };
    project.upgrade_with_helm("app", &kept(dns(&["TCP", "UDP"])));
    project.declare_app(&kept(dns(&["TCP"])), json!({}));
    project.orch("apply --allow recreate").exits(1).mentions("replace it by hand").omits("list it once");

    project.kubectl("delete service/dns").succeeds();
    project.orch("apply").succeeds();
    assert_eq!(project.get("service/dns")["spec"]["ports"].as_array().unwrap().len(), 1);
}

#[test]
fn a_patch_that_contradicts_its_own_order_is_a_blocker() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[with_env(&[("MODE", "a"), ("OTHER", "1"), ("MODE", "b")])]);
    project.declare_app(&[with_env(&[("MODE", "c"), ("OTHER", "2"), ("MODE", "d")])], json!({}));
    project.orch("apply --allow recreate").exits(1).mentions("env[MODE] is listed twice");
    assert_eq!(project.history("app"), ["deployed"]);
    project.orch("apply --allow unchecked").exits(1).mentions("The order in patch list");
}

#[test]
fn nothing_is_recreated_for_a_patch_that_would_fail_on_the_stand_in() {
    let project = Project::on_clusters(Helm::V3);
    let [former, mut app] = [["a", "1", "b"], ["c", "2", "d"]].map(|[first, other, last]| {
        let mut app = with_env(&[("immutable", first), ("OTHER", other), ("immutable", last)]);
        app["spec"].as_object_mut().unwrap().remove("replicas");
        app
    });
    project.upgrade_with_helm("app", &[former]);
    project.patch("deployment/app", json!({"spec": {"replicas": 2}}));
    let uid = project.get("deployment/app")["metadata"]["uid"].take();
    project.declare_app(&[app.clone()], json!({})).orch("apply --allow recreate").exits(1).omits("cannot change");

    app["spec"]["selector"]["matchLabels"]["tier"] = "web".into();
    app["spec"]["template"]["metadata"]["labels"]["tier"] = "web".into();
    project.declare_app(&[app], json!({})).orch("apply --allow recreate").exits(1).mentions("is listed twice");
    assert_eq!(project.get("deployment/app")["metadata"]["uid"], uid);
}

#[test]
fn atomic_takes_back_a_second_protocol_and_leaves_the_first() {
    let project = Project::on_clusters(Helm::V3);
    let [former, service] = [&["TCP"][..], &["TCP", "UDP"]].map(|protocols| {
        let mut service = dns(protocols);
        service["spec"]["ports"].as_array_mut().unwrap().push(json!({"name": "web", "port": 80}));
        service
    });
    project.upgrade_with_helm("app", &[former]);
    let ports = project.get("service/dns")["spec"]["ports"].take();
    project.declare_app(&[service, deployment("hangs", "broken")], json!({"atomic": true, "timeout": 2}));
    project.orch("apply").exits(1).mentions("has been rolled back");
    assert_eq!(project.get("service/dns")["spec"]["ports"], ports);
}

#[test]
fn a_variable_that_was_listed_twice_survives_recreating_at_the_live_scale() {
    let project = Project::on_clusters(Helm::V3);
    let [former, mut app] = [&[("MODE", "a"), ("MODE", "b")][..], &[("MODE", "b")]].map(|pairs| {
        let mut app = with_env(pairs);
        app["spec"].as_object_mut().unwrap().remove("replicas");
        app
    });
    project.upgrade_with_helm("app", &[former]);
    project.patch("deployment/app", json!({"spec": {"replicas": 2}}));
    app["spec"]["selector"]["matchLabels"]["tier"] = "web".into();
    app["spec"]["template"]["metadata"]["labels"]["tier"] = "web".into();
    project.declare_app(&[app], json!({})).orch("apply --allow recreate").succeeds();
    assert_eq!(env(&project), json!([{"name": "MODE", "value": "b"}]));
}

#[test]
fn an_object_makes_way_for_the_post_upgrade_hook_that_it_becomes() {
    let project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[config_map("note", "one")]);
    let mut hook = as_hook(config_map("note", "two"), "post-upgrade");
    hook["metadata"]["annotations"]["helm.sh/hook-delete-policy"] = "hook-failed".into();
    let failing = as_hook(job("late", "broken"), "post-upgrade");
    project.declare_app(&[hook.clone(), failing], json!({"atomic": true, "timeout": 4}));
    project.orch("apply").exits(1).mentions("has been rolled back");
    assert_eq!(project.value("note"), "one");

    project.declare_app(&[hook], json!({})).orch("apply").succeeds();
    assert_eq!(project.value("note"), "two");
    project.orch("rollback").succeeds();
    assert_eq!(project.value("note"), "one");
}

#[test]
fn a_repair_outlasts_another_write_between_its_two_patches() {
    let mut project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[database("db:1", None)]);

    // The server lists the entry of an apply before orch's, which so moves to another place.
    let label =
        json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db", "labels": {"a": "b"}}});
    let mut other = project.write("label.json", label).command("kubectl");
    other.args(["apply", "--server-side", "--filename=label.json", "--namespace", &project.namespace]);
    let patches = Arc::new(AtomicUsize::new(0));
    let seen = patches.clone();
    let gateway = Gateway::in_front_of(&mut project);
    gateway.refuse(move |line| {
        if line.starts_with("PATCH") && line.contains("/statefulsets/db") && !line.contains("dryRun") {
            let is_second = seen.fetch_add(1, Ordering::Relaxed) == 1;
            assert!(!is_second || other.output().unwrap().status.success());
        }
        None
    });

    project.declare_app(&[database("db:1", Some("OnDelete"))], json!({})).orch("apply").succeeds();
    assert!(patches.load(Ordering::Relaxed) > 2, "the second patch was refused, and made anew");
    project.declare_app(&[database("db:1", Some("RollingUpdate"))], json!({})).orch("apply").succeeds();
}

with_each_helm! {
    fn what_the_patch_misses_is_mended(project: Project) {
        let objects = |keys: Json, protocols: &[&str], pairs: &[(&str, &str)]| {
            [object("v1", "Secret", "login", json!({"stringData": keys})), dns(protocols), with_env(pairs)]
        };
        let first = objects(json!({"user": "a", "token": "b"}), &["TCP"], &[("MODE", "default"), ("MODE", "slow")]);
        project.declare_app(&first, json!({})).orch("apply").succeeds();
        project.declare_app(&objects(json!({"user": "a"}), &["TCP", "UDP"], &[("MODE", "default")]), json!({}));
        project.orch("apply").succeeds();
        assert_eq!(project.get("secret/login")["data"], json!({"user": "YQ=="}));
        assert_eq!(project.get("service/dns")["spec"]["ports"][1]["protocol"], "UDP");
        assert_eq!(env(&project), json!([{"name": "MODE", "value": "default"}]));
    }

    fn a_strategy_can_change_there_and_back(project: Project) {
        let objects = |of_deployment: &str, of_set: &str| {
            let mut app = deployment("app", "app:1");
            app["spec"]["strategy"] = json!({"type": of_deployment});
            [app, database("db:1", Some(of_set))]
        };
        project.upgrade_with_helm("app", &[deployment("app", "app:1"), database("db:1", None)]);
        project.declare_app(&objects("Recreate", "OnDelete"), json!({})).orch("apply").succeeds();
        assert_eq!(project.get("deployment/app")["spec"]["strategy"], json!({"type": "Recreate"}));
        assert_eq!(project.get("statefulset/db")["spec"]["updateStrategy"], json!({"type": "OnDelete"}));
        project.declare_app(&objects("RollingUpdate", "RollingUpdate"), json!({})).orch("apply").succeeds();
    }

    fn replicas_that_the_chart_gives_up_stay_as_they_are(project: Project) {
        let mut app = deployment("app", "app:1");
        app["spec"]["replicas"] = 3.into();
        project.upgrade_with_helm("app", std::slice::from_ref(&app));
        app["spec"].as_object_mut().unwrap().remove("replicas");
        project.declare_app(&[app], json!({})).orch("apply").succeeds().mentions("keep that scale");
        assert_eq!(project.get("deployment/app")["spec"]["replicas"], 3);
    }

    fn a_release_that_never_deployed_gets_its_install_hooks(project: Project) {
        let declare = |image| project.declare_app(&[as_hook(job("setup", image), "pre-install")], json!({}));
        declare("broken").orch("apply").exits(1);
        declare("setup:1").orch("apply").succeeds();
        assert_eq!(project.get("job/setup")["status"]["succeeded"], 1);
        assert_eq!(project.history("app"), ["failed", "deployed"]);
    }

    fn a_failed_hook_that_is_in_the_way_is_deleted_with_consent(project: Project) {
        let declare = |image| {
            let mut hook = as_hook(job("migrate", image), "pre-upgrade");
            hook["metadata"]["annotations"]["helm.sh/hook-delete-policy"] = "hook-succeeded".into();
            project.declare_app(&[hook], json!({}))
        };
        project.upgrade_with_helm("app", &[]);
        declare("broken").orch("apply").exits(1);
        declare("migrate:2").orch("apply").exits(1).mentions("--allow recreate");
        project.orch("apply --allow recreate").succeeds();
        assert_eq!(project.history("app"), ["superseded", "failed", "deployed"]);
    }

    fn an_install_hook_that_comes_with_the_fix_is_run(project: Project) {
        project.declare_app(&[deployment("app", "broken")], json!({"wait": true, "timeout": 1})).orch("apply").exits(1);
        let fixed = [deployment("app", "app:1"), as_hook(job("setup", "setup:1"), "pre-install")];
        project.declare_app(&fixed, json!({})).orch("apply").succeeds();
        assert_eq!(project.get("job/setup")["status"]["succeeded"], 1);
    }

    fn a_delete_hook_that_is_in_the_way_is_deleted_with_consent(project: Project) {
        let hook = |image| {
            let mut hook = as_hook(job("farewell", image), "pre-delete");
            hook["metadata"]["annotations"]["helm.sh/hook-delete-policy"] = "hook-succeeded".into();
            hook
        };
        project.create(&hook("broken"));
        project.upgrade_with_helm("app", &[hook("farewell:1")]);
        project.declare_app(&[], json!({"installed": false})).orch("apply").exits(1).mentions("--allow recreate");
        project.orch("apply --allow recreate").succeeds();
        assert!(project.history("app").is_empty());
    }

    fn a_chart_may_hold_its_own_namespace(project: Project) {
        let own = format!("{}-own", project.namespace);
        project.declare_app(&[object("v1", "Namespace", &own, json!({}))], json!({"namespace": own})).orch("apply").succeeds();
        project.orch("diff --detailed-exitcode").succeeds();
    }
}

#[test]
fn what_a_killed_run_left_uncompared_is_mended_by_the_next() {
    let project = Project::on_clusters(Helm::V3);
    let secret = |keys: Json| [object("v1", "Secret", "login", json!({"stringData": keys}))];
    project.upgrade_with_helm("app", &secret(json!({"user": "a", "token": "b"})));
    project.write("deadly", "#!/bin/sh\nhelm \"$@\" || exit 1\n[ $1 = upgrade ] && kill -s KILL $PPID\nexit 0");
    project.declare_app(&secret(json!({"user": "a"})), json!({}));
    assert_eq!(project.orch("--helm-binary ./deadly apply").status, None);
    project.orch("apply").succeeds().mentions("the removal of token");
    assert_eq!(
        (project.get("secret/login")["data"].take(), project.history("app").len()),
        (json!({"user": "YQ=="}), 2)
    );
}

#[test]
fn what_a_killed_run_left_uncompared_is_mended_before_the_next_upgrade() {
    let project = Project::on_clusters(Helm::V4);
    let secret = |keys: Json| [object("v1", "Secret", "login", json!({"stringData": keys}))];
    project.upgrade_with_helm("app", &secret(json!({"user": "a", "token": "b"})));
    project.write("deadly", "#!/bin/sh\nhelm \"$@\" || exit 1\n[ $1 = upgrade ] && kill -s KILL $PPID\nexit 0");
    project.declare_app(&secret(json!({"user": "a"})), json!({}));
    assert_eq!(project.orch("--helm-binary ./deadly apply").status, None);
    project.edit_record("app", 2, |record| record["info"]["status"] = "failed".into());

    project.declare_app(&secret(json!({"user": "b"})), json!({})).orch("apply").succeeds();
    assert_eq!(project.get("secret/login")["data"], json!({"user": "Yg=="}));
}

#[test]
fn a_pod_that_is_stuck_on_a_bad_image_is_replaced_with_consent() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[database("broken", None)]);
    eventually("the bad pod", || project.get("pod/db-0")["status"]["containerStatuses"].is_array());
    project.declare_app(&[database("db:2", None)], json!({"wait": true}));
    project.orch("apply").exits(1).mentions("Pod/db-0").mentions("--allow recreate");
    project.orch("apply --allow recreate").succeeds();
    assert_eq!(project.get("pod/db-0")["spec"]["containers"][0]["image"], "db:2");
}

#[test]
fn a_stuck_pod_that_may_not_be_deleted_does_not_stop_the_way_back() {
    let mut project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[database("db:1", None)]);
    project.declare_app(&[database("broken", None)], json!({})).orch("apply");
    eventually("the bad pod", || project.kubectl("get pod/db-0 --output json").stdout.contains("ImagePullBackOff"));
    let gateway = Gateway::in_front_of(&mut project);
    gateway.refuse(|request| (request.starts_with("DELETE") && request.contains("/pods/")).then_some(403));
    project.orch("rollback").succeeds().mentions("Pod/db-0 stays stuck");
}

#[test]
fn a_wave_goes_back_if_a_stuck_pod_may_not_be_deleted() {
    let mut project = Project::on_clusters(Helm::V3);
    project.upgrade_with_helm("app", &[database("broken", None), config_map("app", "one")]);
    eventually("the bad pod", || project.kubectl("get pod/db-0 --output json").stdout.contains("ImagePullBackOff"));
    let gateway = Gateway::in_front_of(&mut project);
    gateway.refuse(|request| (request.starts_with("DELETE") && request.contains("/pods/")).then_some(403));

    let waves = json!([{"name": "all", "environments": "default"}]);
    project.write("orch.yaml", json!({"rollout": {"onFailure": "rollback", "waves": waves}}));
    project.declare_app(&[database("db:2", None), config_map("app", "two")], json!({}));
    project.orch("rollout --allow recreate").exits(1);
    assert_eq!(project.value("app"), "one");
}

#[test]
fn helm_4_is_given_flags_that_work_together() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "one")]);
    project
        .declare_app(&[config_map("app", "two")], json!({"force": true}))
        .orch("apply")
        .succeeds()
        .mentions("`serverSide: false`");
    project.declare_app(&[config_map("app", "three")], json!({"forceConflicts": true})).orch("apply").succeeds();
    assert_eq!(project.value("app"), "three");
}

#[test]
fn an_install_waits_for_a_claim_that_is_still_being_deleted() {
    let project = Project::on_clusters(Helm::V4);
    let mut held = claim("disk", "1Gi");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    project.upgrade_with_helm("app", &[held]);
    project.helm("uninstall app").succeeds();
    project
        .declare_app(&[claim("disk", "1Gi")], json!({"timeout": 1}))
        .orch("apply")
        .exits(1)
        .mentions("example.com/hold");
    project.patch("pvc/disk", json!({"metadata": {"finalizers": null}}));
    project.orch("apply").succeeds();
    assert!(project.exists("pvc/disk"));
}

#[test]
fn a_claim_that_was_being_deleted_during_an_upgrade_is_back_after_the_next_run() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[claim("disk", "1Gi")]);
    project.patch("pvc/disk", json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    project.kubectl("delete pvc/disk --wait=false").succeeds();
    project.declare_app(&[claim("disk", "1Gi"), config_map("app", "one")], json!({})).orch("apply").succeeds();
    project.patch("pvc/disk", json!({"metadata": {"finalizers": null}}));
    project.orch("apply").succeeds();
    assert!(project.exists("pvc/disk"));
}

#[test]
fn a_kind_and_its_last_object_can_go_in_one_run() {
    let project = Project::on_clusters(Helm::V4);
    let group = format!("{}.example.com", project.namespace);
    let declare = |kinds: &[Json], objects: &[Json]| {
        project.declare(&[
            project.release("operator", kinds, json!({})),
            project.release("app", objects, json!({"needs": ["operator"]})),
        ])
    };
    declare(&[crd(&group, "v1", "size")], &[object(&format!("{group}/v1"), "Widget", "mine", json!({}))])
        .orch("apply")
        .succeeds();
    declare(&[], &[config_map("app", "two")]).orch("apply").succeeds();
    assert_eq!(project.value("app"), "two");
}

#[test]
fn what_helm_would_fail_on_is_named_before_any_change() {
    let project = Project::on_clusters(Helm::V4);
    let first = project.release("first", &[], json!({}));
    let refusal = |objects: &[Json]| {
        project
            .declare(&[first.clone(), project.release("app", objects, json!({"needs": ["first"]}))])
            .orch("apply")
            .exits(1)
    };
    refusal(&[config_map("No_Name", "one")]).mentions("metadata.name").omits("--allow");
    refusal(&[as_hook(object("policy/v1beta1", "PodSecurityPolicy", "old", json!({})), "pre-install")])
        .mentions("no matches for kind");
    let noise: Vec<u8> = (0..1_000_000).map(|_| rand::random()).collect();
    refusal(&[config_map("large", &hex::encode(&noise[..450_000]))]).mentions("the release's values (900 kB)");
    std::fs::write(project.path("charts/raw/backup.dump"), noise).unwrap();
    refusal(&[]).mentions("backup.dump (1000 kB)");
    assert!(project.history("first").is_empty());
}
