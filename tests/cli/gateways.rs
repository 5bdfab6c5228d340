//! Clusters that share the address of a gateway, and proxies that answer in a cluster's place.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::support::objects::{claim, config_map, deployment, hook, state_file};
use crate::support::{Fate, Gateway, Helm, Project};

#[derive(Clone, Copy, PartialEq)]
enum Account {
    Administrator,
    /// It may not read the namespace `kube-system`.
    Confined,
}

fn behind_one_address(account: Account) -> (Project, Gateway) {
    let mut project = Project::on_clusters(Helm::V4);
    let gateway = Gateway::in_front_of_all(&mut project, &["east", "west"]);
    gateway.refuse(move |line| (account == Account::Confined && line.contains("/kube-system")).then_some(403));
    (project, gateway)
}

fn on(context: &str, project: &Project, name: &str, objects: &[Json]) -> Json {
    project.release(name, objects, json!({"kubeContext": context}))
}

fn values(project: &Project) -> [Json; 2] {
    ["east", "west"].map(|context| project.value(&format!("app --context {context}")))
}

#[test]
fn namesakes_on_two_clusters_are_two_releases_and_both_go_back() {
    for account in [Account::Administrator, Account::Confined] {
        let (project, _gateway) = behind_one_address(account);
        for value in ["good", "bad"] {
            let releases = ["east", "west"].map(|context| on(context, &project, "app", &[config_map("app", value)]));
            project.declare(&releases).orch("apply").succeeds().omits("also declared");
        }
        project.orch("rollback").succeeds();
        assert_eq!(values(&project), ["good", "good"]);
    }
}

#[test]
fn two_releases_collide_over_an_object_only_on_one_cluster() {
    for account in [Account::Administrator, Account::Confined] {
        let (project, _gateway) = behind_one_address(account);
        let rivals = |contexts: [&str; 2]| contexts.map(|name| on(name, &project, name, &[config_map("app", name)]));
        project.declare(&rivals(["east", "east-again"])).orch("apply").exits(1).mentions("ConfigMap/app");
        assert_eq!(project.history("east"), [""; 0]);

        project.declare(&rivals(["east", "west"])).orch("apply").succeeds();
        assert_eq!(values(&project), ["east", "west"]);
    }
}

#[test]
fn environments_claim_one_release_only_on_one_cluster() {
    let (project, _gateway) = behind_one_address(Account::Confined);
    let waves = json!([{"name": "a", "environments": "a"}, {"name": "b", "environments": "b"}]);
    project.write("orch.yaml", json!({"rollout": {"waves": waves}}));
    let roll_out = |second: &str| {
        let environments = json!({"environments": {"a": {"kubeContext": "east"}, "b": {"kubeContext": second}}});
        let releases = json!({"releases": [project.release("app", &[config_map("app", "one")], json!({}))]});
        project.write("helmfile.yaml", format!("{}---\n{}", state_file(environments), state_file(releases)));
        project.orch("rollout")
    };

    roll_out("east-again").exits(1).mentions("both claim");
    roll_out("west").succeeds();
    assert_eq!(values(&project), ["one", "one"]);
}

#[test]
fn a_claim_stays_for_a_release_that_may_be_on_the_same_cluster() {
    let mut user = deployment("user", "app:1");
    user["spec"]["replicas"] = json!(0);
    user["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "a", "persistentVolumeClaim": {"claimName": "disk"}}]);
    for (account, stays) in [(Account::Administrator, false), (Account::Confined, true)] {
        let (project, _gateway) = behind_one_address(account);
        project.upgrade_with_helm("old", &[claim("disk", "1Gi")]);
        let old = project.release("old", &[], json!({"installed": false}));
        project.declare(&[old, on("west", &project, "user", &[user.clone()])]).orch("apply").succeeds();
        assert_eq!(project.exists("pvc/disk"), stays);
    }
}

#[test]
fn a_release_that_has_moved_is_not_removed_while_another_context_of_its_cluster_declares_it() {
    let (project, _gateway) = behind_one_address(Account::Administrator);
    project.upgrade_with_helm("old", &[config_map("old", "one")]);
    let [from, to] = ["old", "new"].map(|name| format!("{}/{name}", project.namespace));
    project.write("orch.yaml", json!({"moved": [{"from": from, "to": to}]}));
    let with_old_on = |context| [on("east", &project, "new", &[]), on(context, &project, "old", &[])];

    project.declare(&with_old_on("east-again")).orch("diff").exits(1).mentions("has moved, and is still declared");
    project.declare(&with_old_on("west")).orch("apply").succeeds();
    assert_eq!([project.history("old"), project.history("old --context west")], [vec![], vec!["deployed"]]);
}

#[test]
fn a_saved_plan_is_not_applied_to_another_cluster_at_the_same_address() {
    for account in [Account::Administrator, Account::Confined] {
        let (project, _gateway) = behind_one_address(account);
        project.declare_app(&[config_map("app", "one")], json!({})).orch("diff --out plan.json").succeeds();
        project.run("kubectl", &["config", "use-context", "west"]).succeeds();
        project.orch("apply --plan plan.json").exits(1).mentions("another cluster");

        project.run("kubectl", &["config", "use-context", "east"]).succeeds();
        project.orch("apply --plan plan.json").succeeds();
        assert_eq!(values(&project), [json!("one"), Json::Null]);
    }
}

#[test]
fn a_saved_plan_does_not_follow_a_hook_to_another_cluster() {
    let (project, gateway) = behind_one_address(Account::Administrator);
    let log_in = hook("postsync", &format!("kubectl config set-cluster all --server http://west@{}", gateway.address));
    let first = project.release("first", &[], json!({"hooks": [log_in]}));
    project.declare(&[first, project.release("app", &[config_map("app", "one")], json!({"needs": ["first"]}))]);
    project.orch("diff --out plan.json").succeeds();
    project.orch("apply --plan plan.json").exits(1).mentions("another cluster");
    assert_eq!(values(&project), [Json::Null, Json::Null]);
}

#[test]
fn a_gateway_that_refuses_the_system_namespace_in_its_own_way_stops_no_plan() {
    let mut project = Project::on_clusters(Helm::V4);
    let gateway = Gateway::in_front_of(&mut project);
    project.declare_app(&[config_map("app", "one")], json!({}));
    for code in [401, 405] {
        gateway.refuse(move |line| line.contains("/kube-system").then_some(code));
        project.orch("diff --detailed-exitcode").exits(2);
    }
}

#[test]
fn each_file_stays_on_the_cluster_that_its_hook_has_logged_in_to() {
    for account in [Account::Administrator, Account::Confined] {
        let (project, gateway) = behind_one_address(account);
        for cluster in ["east", "west"] {
            let server = format!("http://{cluster}@{}", gateway.address);
            let log_in = hook("prepare", &format!("kubectl config set-cluster all --server {server}"));
            let releases = [project.release("app", &[config_map("app", cluster)], json!({}))];
            project.write(&format!("{cluster}.yaml"), state_file(json!({"hooks": [log_in], "releases": releases})));
        }
        project.write("helmfile.yaml", "helmfiles: [east.yaml, west.yaml]").orch("apply").succeeds();
        assert_eq!(values(&project), ["east", "west"]);
    }
}

#[test]
fn a_rollback_reads_the_journal_of_each_cluster_that_a_hook_has_logged_in_to() {
    let (project, gateway) = behind_one_address(Account::Administrator);
    for installed in [true, false] {
        for cluster in ["east", "west"] {
            let server = format!("http://{cluster}@{}", gateway.address);
            let log_in = hook("prepare", &format!("kubectl config set-cluster all --server {server}"));
            let releases = [project.release(cluster, &[config_map("app", cluster)], json!({"installed": installed}))];
            project.write(&format!("{cluster}.yaml"), state_file(json!({"hooks": [log_in], "releases": releases})));
        }
        project.write("helmfile.yaml", "helmfiles: [east.yaml, west.yaml]").orch("apply").succeeds();
    }
    project.orch("rollback").succeeds();
    assert_eq!(values(&project), ["east", "west"]);
}

#[test]
fn a_proxy_that_lets_only_reads_pass_blocks_no_plan() {
    let mut project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("app", &[config_map("app", "one")]);
    let gateway = Gateway::in_front_of(&mut project);
    gateway.decide(|seen| if seen.line.starts_with("GET") { Fate::Passed } else { Fate::Barred(403) });
    project.declare_app(&[config_map("app", "two"), config_map("new", "one")], json!({}));
    project.orch("diff --detailed-exitcode").exits(2).omits("blocked");
}

#[test]
fn a_server_with_few_seats_gets_its_plan_made() {
    let mut project = Project::on_clusters(Helm::V4);
    let gateway = Gateway::in_front_of(&mut project);
    let in_flight = AtomicUsize::new(0);
    gateway.decide(move |_| {
        let has_seat = in_flight.fetch_add(1, Ordering::Relaxed) < 2;
        std::thread::sleep(Duration::from_millis(if has_seat { 20 } else { 0 }));
        in_flight.fetch_sub(1, Ordering::Relaxed);
        if has_seat { Fate::Passed } else { Fate::Refused(429) }
    });
    let maps = Vec::from_iter((0..40).map(|number| config_map(&format!("map{number}"), "one")));
    project.declare_app(&maps, json!({})).orch("diff --detailed-exitcode").exits(2).omits("warning");
}

#[test]
fn an_api_that_hangs_stops_no_plan_on_a_cluster_without_aggregated_discovery() {
    let mut project = Project::on_oldest_cluster(Helm::V4);
    let context = project.kubectl("config current-context").succeeds().stdout;
    let gateway = Gateway::in_front_of_all(&mut project, &[context.trim()]);
    gateway.decide(|seen| {
        if seen.is_from_orch && seen.line.starts_with("GET /apis/node.k8s.io/v1 ") {
            std::thread::sleep(Duration::from_secs(300));
        }
        Fate::Passed
    });
    project.declare_app(&[config_map("app", "one")], json!({})).orch("diff --detailed-exitcode").exits(2);
}

#[test]
fn a_repair_that_meets_a_changed_object_looks_again() {
    let mut project = Project::on_clusters(Helm::V4);
    let mut app = deployment("app", "app:1");
    project.upgrade_with_helm("app", std::slice::from_ref(&app));
    app["spec"]["strategy"] = json!({"type": "Recreate"});
    let gateway = Gateway::in_front_of(&mut project);
    let (refusals, refused) = std::sync::mpsc::channel();
    let mut refusals = Some(refusals);
    gateway.refuse(move |request| {
        let is_repair =
            request.starts_with("PATCH") && request.contains("deployments/app") && !request.contains("dryRun");
        refusals.take_if(|_| is_repair).map(|refusals| refusals.send(()).unwrap()).and(Some(409))
    });
    project.declare_app(&[app], json!({})).orch("apply").succeeds();
    assert!(refused.try_recv().is_ok());
    assert_eq!(project.get("deployment/app")["spec"]["strategy"], json!({"type": "Recreate"}));
}
