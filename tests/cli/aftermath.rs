//! Exit 0 means that the cluster holds what the chart says, and that nothing beside it was harmed.

use serde_json::{Value as Json, json};

use crate::crds::{colour, colourfast_widgets, widget};
use crate::support::objects::{as_hook, claim, config_map, crd, deployment, job, object, stateful_set};
use crate::support::{Helm, Project, eventually};

fn app_with(pod: Json, env: Json) -> Json {
    let mut app = deployment("app", "app:1");
    json_patch::merge(&mut app["spec"]["template"]["spec"], &pod);
    app["spec"]["template"]["spec"]["containers"][0]["env"] = env;
    app
}

fn pod(project: &Project) -> Json {
    project.get("deployment/app")["spec"]["template"]["spec"].take()
}

fn bind(project: &Project, claim: &str) {
    project.patch(&format!("pvc/{claim}"), json!({"spec": {"volumeName": project.namespace}}));
    project.patch(&format!("pvc/{claim} --subresource status"), json!({"status": {"phase": "Bound"}}));
}

with_each_helm! {
    fn a_dropped_field_goes_whoever_else_holds_on_to_it(project: Project) {
        let former = app_with(json!({"serviceAccountName": "privileged"}), json!([{"name": "DEBUG", "value": "1"}]));
        project.create(&former);
        project.declare_app(&[former], json!({})).orch("apply --allow adopt").succeeds();
        project.kubectl("set env deployment/app REGION=north THEIRS=1").succeeds();

        let region = json!({"name": "REGION", "valueFrom": {"configMapKeyRef": {"name": "app", "key": "value"}}});
        project.declare_app(&[config_map("app", "one"), app_with(json!({}), json!([region]))], json!({}));
        project.orch("apply").exits(1).mentions("env[REGION].value").mentions("--allow overwrite");
        project.orch("apply --allow overwrite").succeeds();

        let pod = pod(&project);
        assert_eq!(pod["containers"][0]["env"], json!([region, {"name": "THEIRS", "value": "1"}]));
        assert_eq!(pod["serviceAccountName"], Json::Null);
    }
}

#[test]
fn what_holds_something_goes_only_with_consent() {
    let project = Project::on_clusters(Helm::V4);
    let team = format!("{}-team", project.namespace);
    let namespace = object("v1", "Namespace", &team, json!({"metadata": {"labels": {"tier": "a"}}}));
    let base = |objects: &[Json]| project.release("base", objects, json!({}));
    let tenant = |settings| project.release("tenant", &[config_map("own", "one")], settings);
    let in_team = tenant(json!({"namespace": team, "needs": [format!("{}/base", project.namespace)]}));
    project.declare(&[base(&[namespace, claim("disk", "1Gi"), claim("idle", "1Gi")]), in_team]);
    project.orch("apply").succeeds();
    assert_eq!(project.get(&format!("namespace/{team}"))["metadata"]["labels"]["tier"], "a");

    bind(&project, "disk");
    project.kubectl(&format!("create configmap theirs --namespace {team}")).succeeds();
    project.declare(&[base(&[]), tenant(json!({"namespace": team, "installed": false}))]);
    let refusal = project.orch("apply --suppress-diff").exits(1).mentions("ConfigMap/theirs; --allow delete-data");
    refusal.mentions("disk, which is bound; --allow delete-data").omits("idle, which is bound");

    project.write("orch.yaml", "policies: [{protect: false}]").orch("apply").succeeds();
    assert!(!project.exists("pvc/disk"));
}

#[test]
fn claims_grow_with_their_template_or_the_run_names_their_size() {
    let project = Project::on_clusters(Helm::V3);
    let class = json!({"provisioner": "example.com/disk", "allowVolumeExpansion": true});
    project.create(&object("storage.k8s.io/v1", "StorageClass", &project.namespace, class));
    let declare = |size| {
        let mut set = stateful_set("db", size);
        set["spec"]["replicas"] = 2.into();
        set["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"] = project.namespace.clone().into();
        project.declare_app(&[set], json!({}))
    };
    declare("1Gi").orch("apply").succeeds();
    eventually("both claims exist", || project.exists("pvc/data-db-1"));
    bind(&project, "data-db-0");

    declare("2Gi").orch("apply --allow recreate --suppress-diff").succeeds().mentions("data-db-1 keeps 1Gi");
    assert_eq!(project.get("pvc/data-db-0")["spec"]["resources"]["requests"]["storage"], "2Gi");
}

#[test]
fn helm_3s_wait_does_not_pass_with_no_pod() {
    let project = Project::on_clusters(Helm::V3);
    let declare = |image, timeout: u32| {
        let mut app = deployment("app", image);
        app["spec"]["strategy"] = json!({"rollingUpdate": {"maxUnavailable": 1}});
        project.declare_app(&[app], json!({"atomic": true, "timeout": timeout}))
    };
    declare("app:1", 60).orch("apply").succeeds();
    declare("broken", 6).orch("apply").exits(1).mentions("Deployment/app");
    assert_eq!(pod(&project)["containers"][0]["image"], "app:1");
}

#[test]
fn a_job_that_expires_does_not_hold_up_helm_4s_wait() {
    let project = Project::on_clusters(Helm::V4);
    let mut seed = job("seed", "seed:1");
    seed["spec"]["ttlSecondsAfterFinished"] = 0.into();
    project.declare_app(&[seed], json!({"wait": true})).orch("apply").succeeds().mentions("--wait=legacy");
}

#[test]
fn a_renamed_service_gets_the_node_port_of_its_former_self() {
    let project = Project::on_clusters(Helm::V4);
    let service = |name, port| {
        object("v1", "Service", name, json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}}))
    };
    project.upgrade_with_helm("app", &[service("old", Json::Null)]);
    let port = project.get("service/old")["spec"]["ports"][0]["nodePort"].take();

    project.declare_app(&[service("new", port.clone())], json!({})).orch("apply").exits(1).mentions("--allow recreate");
    project.orch("apply --allow recreate").succeeds();
    assert_eq!(project.get("service/new")["spec"]["ports"][0]["nodePort"], port);
}

#[test]
fn a_delete_hook_in_a_removed_api_is_left_out_and_the_others_run() {
    let project = Project::on_clusters(Helm::V4);
    let hooks = [object("policy/v1beta1", "PodSecurityPolicy", "gone", json!({})), config_map("ran", "yes")];
    let hooks = hooks.map(|hook| crate::support::objects::as_hook(hook, "pre-delete"));
    project.upgrade_with_helm("app", &hooks);

    project.declare_app(&[], json!({})).orch("destroy").succeeds();
    assert_eq!((project.history("app").len(), project.value("ran")), (0, json!("yes")));
}

#[test]
fn a_plan_names_pods_that_keep_a_former_secret_and_an_api_that_is_deprecated() {
    let project = Project::on_clusters(Helm::V4);
    let declare = |token: &str| {
        let secret = object("v1", "Secret", "login", json!({"stringData": {"TOKEN": token}}));
        project.declare_app(&[secret, object("v1", "Endpoints", "legacy", json!({}))], json!({}))
    };
    let mut reader = deployment("reader", "app:1");
    reader["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "login"}}]);
    project.create(&reader);

    declare("first-token").orch("apply").succeeds();
    project.orch("apply").succeeds().mentions("deprecated");
    project.orch("diff").succeeds().mentions("deprecated");
    declare("second-token").orch("diff").succeeds().mentions("Deployment/reader");
}

#[test]
fn any_change_that_has_not_arrived_is_made_unless_someone_has_set_the_field_since() {
    let project = Project::on_clusters(Helm::V3);
    let declare = |value: &str, cpu: f64| {
        let mut app = deployment("app", "app:1");
        app["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": cpu}});
        project.declare_app(&[config_map("missed", value), config_map("taken", value), app], json!({}))
    };
    declare("one", 0.25).orch("apply").succeeds();

    // The pause makes the objects older than the revision.
    let undo = |name: &str, manager: &str| {
        let namespace = &project.namespace;
        format!(r#"kubectl patch cm {name} -n {namespace} --field-manager {manager} -p '{{"data":{{"value":"old"}}}}'"#)
    };
    let (missed, taken) = (undo("missed", "helm"), undo("taken", "operator"));
    project.write(
        "lossy",
        format!("#!/bin/sh\n[ $1 = upgrade ] || exec helm \"$@\"\nsleep 1; helm \"$@\" && {missed} && {taken}"),
    );
    let run = declare("two", 0.5).orch("--helm-binary ./lossy apply --suppress-diff").succeeds();
    run.mentions("ConfigMap/missed: helm's patch missed data.value").omits("Deployment/app: helm's patch");
    assert_eq!([project.value("missed"), project.value("taken")], ["two", "old"]);
}

#[test]
fn a_custom_resource_gets_what_its_chart_says_but_for_what_its_controller_has_set() {
    let project = Project::on_clusters(Helm::V3);
    let group = format!("{}.example.com", project.namespace);
    let mut kind = crd(&group, "v1", "size");
    kind["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-preserve-unknown-fields"] = true.into();
    let widget =
        |size| object(&format!("{group}/v1"), "Widget", "mine", json!({"size": size, "mode": "a", "shards": 1}));
    project.declare_app(&[kind.clone(), widget("small")], json!({})).orch("apply").succeeds();

    let name = format!("widgets.{group}/mine");
    project.patch(&name, json!({"mode": "edited"}));
    let scaled = json!({"shards": 5, "status": {"shards": 5}});
    project.kubectl(&format!("patch {name} --type merge --field-manager operator --patch {scaled}")).succeeds();
    project.declare_app(&[kind, widget("big")], json!({})).orch("apply").succeeds().mentions("can miss mode:");
    let live = project.get(&name);
    assert_eq!(json!([live["size"], live["mode"], live["shards"]]), json!(["big", "a", 5]));
}

/// Refuses each `operation` on a ConfigMap of the project for which `allowed` does not hold.
fn forbid(project: &Project, operation: &str, allowed: &str, probe: &str) {
    let (api, name) = ("admissionregistration.k8s.io/v1", &project.namespace);
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": [operation]});
    let within = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let constraints = json!({"resourceRules": [rule], "namespaceSelector": within});
    let policy = json!({"spec": {"matchConstraints": constraints, "validations": [{"expression": allowed}]}});
    project.create(&object(api, "ValidatingAdmissionPolicy", name, policy));
    let binding = json!({"spec": {"policyName": name, "validationActions": ["Deny"]}});
    project.create(&object(api, "ValidatingAdmissionPolicyBinding", name, binding));
    eventually("the policy holds", || project.kubectl(&format!("{probe} --dry-run=server")).status != Some(0));
}

#[test]
fn a_dropped_field_that_may_not_go_fails_the_release_and_goes_once_it_may() {
    let project = Project::on_clusters(Helm::V4);
    let mut former = config_map("app", "one");
    former["data"]["debug"] = "yes".into();
    project.create(&former);
    project.declare_app(&[former], json!({})).orch("apply --allow adopt").succeeds();
    forbid(&project, "UPDATE", "'debug' in object.data", r#"patch cm app --patch {"data":{"debug":null}}"#);

    project.declare_app(&[config_map("app", "one")], json!({}));
    project.orch("apply --suppress-diff").exits(1).mentions("the removal of data.debug, which the cluster refuses");
    project.orch("apply").mentions("the removal of data.debug");
    project.kubectl(&format!("delete validatingadmissionpolicybinding {}", project.namespace)).succeeds();
    eventually("it goes", || {
        project.orch("apply").status == Some(0) && project.get("cm/app")["data"]["debug"].is_null()
    });
}

#[test]
fn a_dropped_object_that_is_still_there_is_named() {
    let project = Project::on_clusters(Helm::V3);
    let mut held = config_map("held", "one");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    project.upgrade_with_helm("app", &[held, config_map("guarded", "one")]);
    project.declare_app(&[config_map("guarded", "one")], json!({}));
    project.orch("apply").succeeds().mentions("ConfigMap/held is still being deleted, and waits for example.com/hold");

    forbid(&project, "DELETE", "false", "delete cm guarded");
    project
        .declare_app(&[], json!({}))
        .orch("apply")
        .exits(1)
        .mentions("ConfigMap/guarded has left the chart")
        .mentions("keep it in revision 3");
    project.orch("apply").exits(1).mentions("ConfigMap/guarded has left the chart");
}

#[test]
fn the_dry_run_is_of_the_object_without_what_a_failed_revision_left() {
    let project = Project::on_clusters(Helm::V3);
    let declare = |image, port: u16, settings| {
        let mut app = deployment("app", image);
        app["spec"]["template"]["spec"]["containers"][0]["ports"] = json!([{"name": "http", "containerPort": port}]);
        let service = object("v1", "Service", "app", json!({"spec": {"ports": [{"name": "http", "port": port}]}}));
        project.declare_app(&[app, service], settings)
    };
    declare("app:1", 80, json!({})).orch("apply").succeeds();
    declare("broken", 8080, json!({"wait": true, "timeout": 1})).orch("apply").exits(1);
    declare("app:2", 9090, json!({})).orch("apply").succeeds();

    assert_eq!(
        pod(&project)["containers"][0]["ports"],
        json!([{"name": "http", "containerPort": 9090, "protocol": "TCP"}])
    );
    let ports = json!([{"name": "http", "port": 9090, "protocol": "TCP", "targetPort": 9090}]);
    assert_eq!(project.get("service/app")["spec"]["ports"], ports);
}

#[test]
fn a_service_stops_being_headless_only_by_recreation() {
    let project = Project::on_clusters(Helm::V4);
    let service = |spec| object("v1", "Service", "app", json!({"spec": spec}));
    project.upgrade_with_helm("app", &[service(json!({"clusterIP": "None", "ports": [{"port": 80}]}))]);
    project.declare_app(&[service(json!({"ports": [{"port": 80}]}))], json!({}));
    project.orch("apply").exits(1).mentions("spec.clusterIP cannot change; --allow recreate");
    project.orch("apply --allow recreate").succeeds();
    assert_ne!(project.get("service/app")["spec"]["clusterIP"], "None");
}

/// Deploys `good`, has a revision fail once it has applied `bad`, and declares `good` again.
fn revert_after_failure<'a>(project: &'a Project, good: &[Json], bad: &[Json]) -> &'a Project {
    project.declare_app(good, json!({})).orch("apply").succeeds();
    let failing = [bad, &[as_hook(job("check", "broken"), "post-upgrade")]].concat();
    project.declare_app(&failing, json!({})).orch("apply --allow recreate").exits(1).mentions("post-upgrade");
    project.declare_app(good, json!({}))
}

with_each_helm! {
    fn what_a_failed_revision_has_set_for_good_goes_by_recreation(project: Project) {
        project.write("charts/raw/crds/widgets.yaml", colourfast_widgets(&project, &[]));
        let objects = |data: Json, address: Json, colour: &str| {
            let mut service = object("v1", "Service", "app", json!({"spec": {"ports": [{"port": 80}]}}));
            json_patch::merge(&mut service["spec"], &json!({"clusterIP": address}));
            let sealed = object("v1", "ConfigMap", "sealed", json!({"immutable": true, "data": data}));
            [sealed, service, widget(&project, "mine", json!({"colour": colour}))]
        };
        let good = objects(json!({"a": "1"}), Json::Null, "red");
        revert_after_failure(&project, &good, &objects(json!({"a": "1", "b": "2"}), json!("None"), "blue"));

        project.orch("apply").exits(1).mentions("--allow recreate");
        project.orch("apply --allow recreate").succeeds();
        assert_eq!([project.get("configmap/sealed")["data"].take(), colour(&project, "mine")], [json!({"a": "1"}), json!("red")]);
        assert_ne!(project.get("service/app")["spec"]["clusterIP"], "None");
    }

    fn an_object_that_a_failed_revision_has_made_a_hook_is_the_releases_again(project: Project) {
        let mut hook = as_hook(config_map("app", "two"), "pre-upgrade");
        hook["data"]["extra"] = "two".into();
        revert_after_failure(&project, &[config_map("app", "one")], &[hook]).orch("apply").succeeds();
        let live = project.get("configmap/app");
        assert_eq!([&live["data"], &live["metadata"]["annotations"]["helm.sh/hook"]], [&json!({"value": "one"}), &Json::Null]);
    }
}

#[test]
fn entries_that_share_a_key_are_as_the_chart_has_them_after_a_failed_revision() {
    let project = Project::on_clusters(Helm::V3);
    let service = |name: &str, protocols: &[&str]| {
        let port = |protocol: &&str| json!({"name": protocol.to_lowercase(), "port": 53, "protocol": protocol});
        object("v1", "Service", name, json!({"spec": {"ports": Vec::from_iter(protocols.iter().map(port))}}))
    };
    let [first, second, extra] =
        [("A", "1"), ("A", "2"), ("B", "1")].map(|(name, value)| json!({"name": name, "value": value}));
    let good = [service("dns", &["TCP", "UDP"]), app_with(json!({}), json!([first, second]))];
    let bad =
        [service("dns", &["TCP"]), service("new", &["TCP", "UDP"]), app_with(json!({}), json!([first, second, extra]))];
    revert_after_failure(&project, &good, &bad)
        .declare_app(&[&good[..], &[service("new", &["TCP"])]].concat(), json!({}));

    project.orch("apply").succeeds();
    assert_eq!(project.get("service/new")["spec"]["ports"][1], Json::Null);
    assert_eq!(project.get("service/dns")["spec"]["ports"][1]["protocol"], "UDP");
    assert_eq!(pod(&project)["containers"][0]["env"], json!([first, second]));
}

#[test]
fn a_retention_policy_that_was_set_by_hand_counts_when_the_chart_scales_down() {
    let project = Project::on_clusters(Helm::V4);
    let mut set = stateful_set("db", "1Gi");
    set["spec"]["replicas"] = 2.into();
    project.upgrade_with_helm("app", &[set]);
    project
        .patch("statefulset/db", json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}}));
    project.write("orch.yaml", "policies: [{protect: true}]").declare_app(&[stateful_set("db", "1Gi")], json!({}));
    project.orch("apply").exits(1).mentions("data-db-*").mentions("--allow delete-data");
}
