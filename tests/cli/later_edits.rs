//! Going back spares what people have changed since the run, and one object does not hold up the rest.

use serde_json::{Value as Json, json};

use crate::losses::{image, relabelled};
use crate::rollbacks::declare_wave;
use crate::support::objects::{as_hook, config_map, deployment, job, object};
use crate::support::{Helm, Project};

/// A Secret that its chart may keep by `lookup`.
fn login(project: &Project, data: Json) -> Json {
    project.write("charts/raw/templates/keep.yaml", "{{ $_ := lookup `v1` `Secret` .Release.Namespace `login` }}");
    object("v1", "Secret", "login", json!({"data": data}))
}

fn scaled(mut workload: Json, replicas: Json) -> Json {
    workload["spec"]["replicas"] = replicas;
    workload
}

with_each_helm! {
    fn a_rotated_password_stays_though_the_run_has_added_a_key(project: Project) {
        for data in [json!({"word": "b25l"}), json!({"word": "b25l", "new": "b25l"})] {
            project.declare_app(&[login(&project, data)], json!({})).orch("apply").succeeds();
        }
        project.patch("secret/login", json!({"data": {"word": "dHdv"}}));
        project.orch("rollback").succeeds();
        assert_eq!(project.get("secret/login")["data"], json!({"word": "dHdv"}));
    }

    fn a_rotated_password_stays_though_the_run_has_moved_its_secret(project: Project) {
        let secret = [login(&project, json!({"word": "b25l"}))];
        let declare = |given: &[Json], taken: &[Json]| {
            let taker = project.release("taker", taken, json!({"needs": ["giver"]}));
            project.declare(&[project.release("giver", given, json!({})), taker])
        };
        declare(&secret, &[]).orch("apply").succeeds();
        declare(&[], &secret).orch("apply --allow transfer").succeeds();
        project.patch("secret/login", json!({"data": {"word": "dHdv"}}));
        project.orch("rollback").succeeds();
        assert_eq!(project.get("secret/login")["data"]["word"], "dHdv");
    }

    fn a_scale_stays_that_someone_has_set_since(project: Project) {
        project.declare_app(&[scaled(deployment("app", "app:1"), json!(1))], json!({})).orch("apply").succeeds();
        for (replicas, by_hand) in [(json!(1), 3), (Json::Null, 2)] {
            let mut changed = scaled(deployment("app", "app:2"), replicas);
            changed["spec"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
            project.declare_app(&[changed], json!({})).orch("apply --allow overwrite").succeeds();
            project.kubectl(&format!("scale deployment/app --replicas {by_hand}")).succeeds();
            project.orch("rollback").succeeds();
            assert_eq!(project.get("deployment/app")["spec"]["replicas"], by_hand);
            assert_eq!(image(&project, "deployment/app"), "app:1");
        }
    }

    fn a_wave_recreates_unasked_what_its_hook_has_replaced(project: Project) {
        let service = object("v1", "Service", "web", json!({"spec": {"ports": [{"port": 80}]}}));
        project.upgrade_with_helm("app", &[service.clone(), job("once", "job:1")]);
        let mut headless = service;
        headless["spec"]["clusterIP"] = "None".into();
        let hooks = [headless, job("once", "job:2")].map(|hook| as_hook(hook, "pre-upgrade"));
        declare_wave(&project, &[project.release("app", &hooks, json!({}))]);

        project.orch("rollout").exits(1).mentions("rolled back");
        assert_ne!(project.get("service/web")["spec"]["clusterIP"], "None");
        assert_eq!(image(&project, "job/once"), "job:1");
    }
}

#[test]
fn a_wave_goes_back_without_the_object_that_may_not_be_recreated() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[deployment("app", "app:1"), config_map("app", "one")]);
    declare_wave(&project, &[project.release("app", &[relabelled("app:2"), config_map("app", "two")], json!({}))]);
    let gate = format!(
        "kubectl annotate --namespace {} deployment/app helm.sh/resource-policy=keep; false",
        project.namespace
    );
    let waves = json!([{"name": "all", "environments": "default", "gate": ["sh", "-c", gate]}]);
    project.write("orch.yaml", json!({"rollout": {"onFailure": "rollback", "waves": waves}}));

    project.orch("rollout --allow recreate").exits(1).mentions("Deployment/app stays as it is");
    assert_eq!([image(&project, "deployment/app"), project.value("app")], ["app:2", "one"]);
}

#[test]
fn a_recreated_workload_gets_back_the_scale_that_it_had_been_given_by_hand() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[scaled(deployment("app", "app:1"), json!(1))]);
    project.kubectl("scale deployment/app --replicas 3").succeeds();
    let mut free = relabelled("app:2");
    free["spec"].as_object_mut().unwrap().remove("replicas");
    project.declare_app(&[free], json!({})).orch("apply --allow recreate").succeeds();

    project.orch("rollback --allow recreate").succeeds();
    assert_eq!(project.get("deployment/app")["spec"]["replicas"], 3);
}

#[test]
fn helm_does_not_delete_the_hook_that_has_the_name_of_an_object_that_was_gone() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "one")]);
    project.kubectl("delete configmap/app").succeeds();
    project.declare_app(&[as_hook(config_map("app", "two"), "pre-upgrade")], json!({})).orch("apply").succeeds();
    assert_eq!(project.value("app"), "two");
}

#[test]
fn an_object_that_a_run_has_deleted_comes_back_with_the_keys_that_people_had_added() {
    let project = Project::on_clusters(Helm::V4);
    let objects = [config_map("app", "one"), object("v1", "Secret", "login", json!({"stringData": {"user": "app"}}))];
    project.declare_app(&objects, json!({})).orch("apply").succeeds();
    project.patch("configmap/app", json!({"data": {"extra": "mine"}}));
    project.patch("secret/login", json!({"data": {"token": "bWluZQ=="}}));

    for settings in [json!({}), json!({"installed": false})] {
        project.declare_app(&[], settings).orch("apply").succeeds();
        project.orch("rollback").succeeds();
        assert_eq!(project.get("configmap/app")["data"], json!({"value": "one", "extra": "mine"}));
        assert_eq!(project.get("secret/login")["data"]["token"], "bWluZQ==");
    }
}
