//! What keeps a large run within bounds changes nothing of what it does.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex};

use serde_json::{Value as Json, json};

use crate::support::objects::{config_map, hook, state_file};
use crate::support::{Fate, Gateway, Helm, Project};

fn with_chart() -> Project {
    let project = Project::new();
    project.write("chart/Chart.yaml", "{apiVersion: v2, name: demo, version: 1.0.0}");
    project.write("chart/templates/a.yaml", "shown: {{ .Release.Name }}-{{ .Values.word }}");
    project
}

fn shown(project: &Project, arguments: &str) -> String {
    let printed = project.orch(arguments).succeeds().stdout;
    Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix("shown: "))).join(" ")
}

fn release(name: &str, word: &str, needs: &[&str]) -> Json {
    json!({"name": name, "chart": "../chart", "values": [{"word": word}], "needs": needs})
}

#[test]
fn a_file_that_is_read_alone_at_its_turn_shows_all_that_a_hook_has_done_to_it() {
    let plain = json!({"releases": [release("b", "old", &[]), release("c", "old", &[])]});
    for (target, content, want) in [
        (
            "parts/2.yaml",
            json!({"releases": [release("b", "new", &[]), release("c", "old", &[])]}),
            "b-new c-old d-old",
        ),
        (
            "parts/2.yaml",
            json!({"releases": [release("b", "old", &["c"]), release("c", "old", &[])]}),
            "c-old b-old d-old",
        ),
        ("parts/2.yaml", json!({"releases": [release("x", "new", &[])]}), "x-new d-old"),
        ("parts/2.yaml", json!({"helmfiles": ["../other/child.yaml"]}), "child-old d-old"),
        ("folder/0.yaml", json!({"releases": [release("x", "new", &[])]}), "b-old c-old x-new d-old"),
        ("empty/0.yaml", json!({"releases": [release("x", "new", &[])]}), "b-old c-old x-new d-old"),
    ] {
        let project = with_chart();
        let copies = hook("prepare", &format!("cp ../next.yaml ../{target}"));
        project.write("helmfile.yaml", "helmfiles: [parts/1.yaml, parts/2.yaml, empty, folder]");
        project.write("parts/1.yaml", state_file(json!({"hooks": [copies], "releases": [release("a", "old", &[])]})));
        project
            .write("parts/2.yaml", state_file(plain.clone()))
            .write("next.yaml", state_file(content))
            .write("empty/README", "");
        project.write("folder/1.yaml", state_file(json!({"releases": [release("d", "old", &[])]})));
        project.write("other/child.yaml", state_file(json!({"releases": [release("child", "old", &[])]})));
        assert_eq!(shown(&project, "template"), format!("a-old {want}"), "{target}");
    }
}

#[test]
fn files_with_commands_join_the_graph_one_by_one_and_run_each_once() {
    let project = with_chart();
    let word = "{{ exec `sh` (list `-c` `echo >> ../runs; printf ran`) }}";
    let files = [
        vec![release("a", word, &["b"]), release("b", "plain", &[])],
        vec![release("c", word, &["a"])],
        vec![release("d", word, &["e"]), release("e", "plain", &[])],
        vec![release("f", word, &[])],
    ];
    for (number, releases) in files.into_iter().enumerate() {
        project.write(&format!("parts/{number}.yaml.gotmpl"), state_file(json!({"releases": releases})));
    }
    project.write("helmfile.yaml", "helmfiles: [parts/*]");
    assert_eq!(shown(&project, "template"), "b-plain a-ran c-ran e-plain d-ran f-ran");
    assert_eq!(project.read("runs").lines().count(), 4);
}

#[test]
fn the_ignored_keys_of_a_shared_file_share_a_warning_but_for_typos() {
    let project = with_chart();
    let services: String = (0..20).map(|number| format!("service{number:02}: 1\n")).collect();
    project.write("shared.yaml", services + "wrod: 1\n").write("chart/values.yaml", "word: a");
    project.write("helmfile.yaml", "releases: [{name: app, chart: ./chart, values: [shared.yaml]}]");
    let run = project.orch("template").succeeds().mentions("`service00` and 19 more").mentions("did you mean `word`");
    assert_eq!(run.stderr.matches("warning:").count(), 2);
}

#[test]
fn concurrency_bounds_all_environments_of_a_wave_together() {
    let project = Project::on_clusters(Helm::V4);
    let hooks = [hook("presync", "echo in >> turns; sleep 0.3"), hook("postsync", "echo out >> turns")];
    let mut release = project.release("app", &[], json!({"hooks": hooks}));
    release["name"] = json!("app-{{ .Environment.Name }}");
    let releases = state_file(json!({"releases": [release]}));
    project.write("helmfile.yaml.gotmpl", format!("environments: {{a: {{}}, b: {{}}, c: {{}}}}\n---\n{releases}"));
    project.write("orch.yaml", json!({"rollout": {"waves": [{"name": "all", "environments": ["a", "b", "c"]}]}}));
    project.orch("rollout --concurrency 1").succeeds();
    assert_eq!(project.read("turns"), "in\nout\n".repeat(3));
}

#[test]
fn later_files_that_are_planned_again_together_see_the_change_before_them() {
    let project = Project::on_clusters(Helm::V4);
    let found = r#"{{ dig "data" "value" "none" (lookup "v1" "ConfigMap" .Release.Namespace "first") }}"#;
    project.write("reader/Chart.yaml", "{apiVersion: v2, name: reader, version: 1.0.0}");
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }}}, data: {value: ";
    project.write("reader/templates/a.yaml", format!("{template}{found} }}}}"));
    for name in ["second", "third"] {
        let release = json!({"name": name, "namespace": project.namespace, "chart": "./reader"});
        project.write(&format!("{name}.yaml"), state_file(json!({"releases": [release]})));
    }
    project.write("helmfile.yaml", "helmfiles: [first.yaml, second.yaml, third.yaml]");
    for value in ["one", "two"] {
        let first = project.release("first", &[config_map("first", value)], json!({}));
        project.write("first.yaml", state_file(json!({"releases": [first]}))).orch("apply").succeeds();
        assert_eq!([project.value("second"), project.value("third")], [value; 2]);
    }
}

/// The requests of each round get their answers only once all of them are there.
#[test]
fn one_change_asks_in_eight_rounds() {
    let [records, journal, object] = ["GET owner%3Dhelm", "GET journal-v1%2C", "GET /configmaps/app "];
    let dry_run = "PATCH dryRun=All";
    let rounds = VecDeque::from([
        vec!["GET /apis ", "GET /kube-system", records],
        vec!["GET .app.v1 "],
        vec![object, journal, dry_run],
        vec!["POST /leases"],
        vec![records, "GET .app.v1 ", object, journal, dry_run],
        vec!["POST /secrets", "PUT /leases"],
        vec![records, "GET .app.v2 ", object],
        vec!["PATCH .app.v2", "DELETE /leases"],
    ]);
    let mut project = Project::on_clusters(Helm::V4);
    project.declare_app(&[config_map("app", "one")], json!({})).orch("apply").succeeds();

    let gateway = Gateway::in_front_of(&mut project);
    let state = Arc::new((Mutex::new(rounds), Condvar::new()));
    let shared = state.clone();
    gateway.decide(move |seen| {
        let (mut rounds, ended) = (shared.0.lock().unwrap(), &shared.1);
        let is_it = |request: &&str| {
            request.split_once(' ').is_some_and(|(verb, part)| seen.line.starts_with(verb) && seen.line.contains(part))
        };
        let place = rounds.front().and_then(|round| round.iter().position(is_it));
        let Some(place) = place.filter(|_| seen.is_from_orch) else { return Fate::Passed };

        let left = rounds.len();
        rounds[0].remove(place);
        if rounds[0].is_empty() {
            rounds.pop_front();
            ended.notify_all();
        }
        drop(ended.wait_while(rounds, |rounds| rounds.len() == left));
        Fate::Passed
    });

    let run = project.declare_app(&[config_map("app", "two")], json!({})).orch("apply");
    let unasked = state.0.lock().unwrap().clone();
    assert!(unasked.is_empty(), "{unasked:?}");
    run.succeeds();
    project.orch("--debug apply").succeeds().omits("not skipped");
}
