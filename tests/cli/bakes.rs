//! What a wave watches, and what it answers for.

use std::net::TcpListener;

use serde_json::{Value as Json, json};

use crate::sources::site::Site;
use crate::support::objects::{config_map, deployment};
use crate::support::{Helm, Project, Running, eventually};

/// The waves `canary`, with these further keys, and `world`. A failed one is rolled back.
fn declare(project: &Project, releases: &[Json], mut canary: Json) {
    let environments = json!({"canary": {"kubeContext": "east"}, "world": {"kubeContext": "west"}});
    project.write("helmfile.yaml", format!("environments: {environments}\n---\nreleases: {}", json!(releases)));
    (canary["name"], canary["environments"]) = (json!("canary"), json!("canary"));
    let waves = json!([canary, {"name": "world", "environments": "world"}]);
    project.write("orch.yaml", json!({"rollout": {"onFailure": "rollback", "waves": waves}}));
}

fn revisions(project: &Project, release: &str) -> [usize; 2] {
    ["east", "west"].map(|context| project.history(&format!("{release} --context {context}")).len())
}

/// Changes the status of the one pod, as its kubelet would.
fn patch_pod(project: &Project, field: &str, value: Json) {
    let mut name = String::new();
    eventually("a pod with a status", || {
        let pod = &project.get("pods")["items"][0];
        name = pod["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        pod["status"]["containerStatuses"].is_array()
    });
    let patch = json!([{"op": "replace", "path": format!("/status/{field}"), "value": value}]);
    project.kubectl(&format!("patch pod {name} --subresource status --type json --patch {patch}")).succeeds();
}

#[test]
fn a_restart_ends_the_bake_at_once() {
    let project = Project::on_clusters(Helm::V4);
    declare(&project, &[project.release("app", &[deployment("app", "app:1")], json!({}))], json!({"bake": "1h"}));
    let running = project.start_orch("rollout").until_it_says("baking");
    patch_pod(&project, "containerStatuses/0/restartCount", json!(1));
    running.finish().exits(1).mentions("during the bake, container").mentions("1 rolled back");
    assert_eq!(revisions(&project, "app"), [0, 0]);
}

#[test]
fn a_rerun_bakes_again_what_has_restarted_while_nobody_watched() {
    let project = Project::on_clusters(Helm::V4);
    declare(&project, &[project.release("app", &[deployment("app", "app:1")], json!({}))], json!({"bake": "1h"}));
    project.orch("-e canary apply").succeeds();
    patch_pod(&project, "containerStatuses/0/restartCount", json!(1));
    drop(project.start_orch("rollout").until_it_says("baking for 1h"));
}

#[test]
fn a_watch_sends_its_token_and_nothing_is_deployed_without_it() {
    let mut project = Project::on_clusters(Helm::V4);
    let server = Site::new(|_, head| match head.lines().any(|line| line == "authorization: Bearer tawny-feather") {
        true => (
            "200 OK".into(),
            json!({"status": "success", "data": {"resultType": "scalar", "result": [1, "0"]}}).to_string().into(),
        ),
        false => ("401 Unauthorized".into(), json!({"error": head}).to_string().into()),
    });
    let watch = json!({"prometheus": server.url, "token": "ref+envsubst://$TOKEN", "query": "errors", "max": 1});
    declare(&project, &[project.release("app", &[config_map("app", "one")], json!({}))], json!({"watch": [watch]}));
    project.orch("rollout --skip world").exits(1).mentions("wave `canary` cannot be watched");
    assert_eq!(revisions(&project, "app"), [0, 0]);

    project
        .set("TOKEN", "expired-feather")
        .orch("--debug rollout --skip world")
        .exits(1)
        .mentions("401")
        .omits("feather");
    project.set("TOKEN", "tawny-feather\n").orch("rollout --skip world").succeeds();
    assert_eq!(revisions(&project, "app"), [1, 0]);
}

with_each_helm! {
    fn a_pod_in_back_off_ends_the_wait_of_helm(project: Project) {
        let app = project.release("app", &[deployment("app", "broken:1")], json!({"wait": true, "timeout": 3600}));
        declare(&project, &[app], json!({}));
        let running = project.start_orch("rollout");
        patch_pod(&project, "conditions/0/lastTransitionTime", json!("2020-01-01T00:00:00Z"));
        running.finish().exits(1).mentions("in ImagePullBackOff for two minutes");
        assert_eq!(revisions(&project, "app"), [0, 0]);
    }
}

#[test]
fn a_release_that_was_unwell_fails_a_wave_only_if_a_later_one_would_get_it() {
    let project = Project::on_clusters(Helm::V4);
    let unwell = project.release("batch", &[deployment("batch", "broken:1")], json!({"timeout": 1}));
    declare(&project, std::slice::from_ref(&unwell), json!({}));
    project.orch("-e canary apply").succeeds();
    project.orch("rollout").exits(1).mentions("a later wave may change it");
    assert_eq!(revisions(&project, "batch"), [1, 0]);

    declare(&project, &[unwell, project.release("app", &[config_map("app", "one")], json!({}))], json!({}));
    project.orch("rollout --skip wrold").exits(1).mentions("did you mean `world`");
    let passed = project.orch("rollout --skip world --report r.json --report r.md --report r.xml").succeeds();
    passed.mentions("unwell before the wave: Deployment/batch is not ready").omits("Happy Helming").omits("STATUS");
    assert_eq!(revisions(&project, "app"), [1, 0]);
    assert!(["r.json", "r.md", "r.xml"].iter().all(|report| project.read(report).contains("world")));

    let inventory: Json =
        serde_json::from_str(&project.orch("-e canary inventory --output json").succeeds().stdout).unwrap();
    let row = |row: &Json| json!([row["name"], row["images"], row["healthy"]]);
    let rows: Json = inventory["releases"].as_array().unwrap().iter().map(row).collect();
    assert_eq!(rows, json!([["batch", ["broken:1"], false], ["app", [], true]]));
}

#[test]
fn prometheus_fails_a_wave_or_halts_it_by_its_silence() {
    let project = Project::on_clusters(Helm::V4);
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let key = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=a -keyout key.pem -out ca.pem";
    project.run("sh", &["-c", &format!("{key} -addext subjectAltName=IP:127.0.0.1")]).succeeds();
    project.write("web.yaml", "tls_server_config: {cert_file: ca.pem, key_file: key.pem}").write("prometheus.yml", "");
    let flags = ["--web.config.file=web.yaml".to_owned(), format!("--web.listen-address={address}")];
    let server = Running::start(project.command("prometheus").args(flags)).until_it_says("ready to receive");

    let roll_out = |value: &str, query: &str, bake: &str| {
        let watch = json!({"prometheus": format!("https://{address}"), "caFile": "ca.pem", "query": query, "max": 0.01, "every": "1s"});
        let app = project.release("app", &[config_map("app", value)], json!({}));
        declare(&project, &[app], json!({"bake": bake, "watch": [watch]}));
        project.orch("rollout --skip world")
    };
    roll_out("good", "vector(0.001)", "1s").succeeds();
    roll_out("bad", "vector(0.5)", "1h").exits(1).mentions("`vector(0.5)` is 0.5, which is above 0.01");
    roll_out("bad", "no_such_series", "0s").exits(1).mentions("gives no data");
    assert_eq!(project.value("app"), "good");

    drop(server);
    roll_out("unknown", "vector(0)", "1h").exits(1).mentions("cannot ask for").mentions("nothing is rolled back");
    assert_eq!(project.value("app"), "unknown");
}

#[test]
fn history_tells_what_failed_and_was_undone_and_what_was_not_committed() {
    let project = Project::on_clusters(Helm::V4);
    let app = |value| [project.release("app", &[config_map("app", value)], json!({}))];
    declare(&project, &app("one"), json!({"gate": ["false"]}));
    let commit = "git init -q . && git add -A && git -c user.name=a -c user.email=a@example.com commit -qm first && touch plan.json";
    project.run("sh", &["-c", commit]).succeeds();
    project.orch("-e canary apply").succeeds();
    declare(&project, &app("two"), json!({"gate": ["false"]}));
    project.orch("rollout").exits(1);

    let history: Json =
        serde_json::from_str(&project.orch("-e canary history --output json").succeeds().stdout).unwrap();
    let row = |run: &Json| {
        json!([run["uncommitted"], run["failed"], run["undoneBy"] == run["id"], run["releases"][0]["versionAfter"]])
    };
    let rows: Json = history["runs"].as_array().unwrap().iter().map(row).collect();
    assert_eq!(rows, json!([[true, true, true, "1.0.0"], [false, false, false, "1.0.0"]]));
    project.orch("-e canary history --max 1").succeeds().mentions("1 run, and 1 older");

    // Helm's status of a revision that only its gate refuses stays `deployed`.
    project.write("orch.yaml", "rollout: {waves: [{name: all, environments: canary, gate: ['false']}]}");
    project.orch("rollout").exits(1);
    project.orch("-e canary history --max 1").succeeds().mentions("FAILED").omits("undone");

    let writes = project.writes();
    project.orch("-e canary destroy --dry-run").succeeds().mentions("ConfigMap/app").mentions("1 to uninstall");
    assert_eq!(project.writes(), writes);
}
