//! A `prepare` hook or a command runs once, and only when the files before it are applied.

use serde_json::{Value as Json, json};

use crate::crds::{widget, widgets};
use crate::support::objects::{claim, config_map, hook, object, state_file};
use crate::support::{Helm, Project};

fn log(word: &str) -> String {
    format!("echo {word} >> turns.log")
}

/// A template that logs `word`, and gives it.
fn command(word: &str) -> String {
    format!("{{{{ exec `sh` (list `-c` `{}; printf {word}`) }}}}", log(word))
}

/// What has been logged since the last call.
fn turns(project: &Project) -> String {
    let words = Vec::from_iter(project.read("turns.log").lines()).join(" ");
    project.write("turns.log", "");
    words
}

fn declare_files(project: &Project, states: &[Json]) {
    let names: Vec<_> = (1..=states.len()).map(|number| format!("file{number}.yaml.gotmpl")).collect();
    for (name, state) in names.iter().zip(states) {
        project.write(name, state_file(state.clone()));
    }
    project.write("helmfile.yaml", state_file(json!({"helmfiles": names})));
}

/// It logs its upgrade and its uninstall.
fn logging(project: &Project, name: &str, value: &str, mut settings: Json) -> Json {
    settings["hooks"] = json!([hook("postsync", &log(name)), hook("postuninstall", &log(&format!("gone-{name}")))]);
    project.release(name, &[config_map(name, value)], settings)
}

#[test]
fn each_program_runs_once_at_its_turn_in_every_command() {
    let project = Project::on_clusters(Helm::V4);
    project.write("values.yaml.gotmpl", format!("word: {}", command("in-values")));
    let hooks = ["prepare", "cleanup"].map(|event| hook(event, &log(event)));
    let files = [
        json!({"releases": [logging(&project, "one", &command("first"), json!({}))]}),
        json!({"hooks": hooks, "releases": [logging(&project, "two", "plain", json!({}))]}),
        json!({"releases": [logging(&project, "three", "plain", json!({"values": ["values.yaml.gotmpl"]}))]}),
        json!({"releases": [logging(&project, "four", &command("last"), json!({}))]}),
    ];
    declare_files(&project, &files);

    let without_changes = "first prepare cleanup in-values last";
    for (arguments, want) in [
        ("template", without_changes),
        ("diff", without_changes),
        ("apply", "first one prepare two cleanup in-values three last four"),
        ("apply", without_changes),
        ("destroy", "last gone-four gone-three prepare gone-two cleanup first gone-one"),
    ] {
        project.orch(arguments).succeeds();
        assert_eq!(turns(&project), want, "{arguments}");
    }
}

#[test]
fn a_failure_or_a_blocker_stops_the_run_at_its_file() {
    let project = Project::on_clusters(Helm::V4);
    let last = json!({"hooks": [hook("prepare", &log("too-late"))], "releases": []});
    let first = |value| json!({"releases": [logging(&project, "one", value, json!({}))]});
    let second =
        |script| json!({"hooks": [hook("prepare", script)], "releases": [logging(&project, "two", "new", json!({}))]});

    declare_files(&project, &[first("old"), second("false"), last.clone()]);
    project.orch("apply --keep-going").exits(1);
    assert_eq!(turns(&project), "one");

    project.kubectl("create configmap two").succeeds();
    declare_files(&project, &[first("new"), second("true"), last]);
    project.orch("apply").exits(1).mentions("--allow adopt");
    assert_eq!((turns(&project), project.history("two").len()), ("one".to_owned(), 0));
}

#[test]
fn data_stays_while_a_waiting_file_may_need_it_and_prune_comes_with_the_last() {
    let project = Project::on_clusters(Helm::V4);
    project.write("orch.yaml", json!({"project": project.namespace}));
    let file = |objects: &[Json]| json!({"releases": [project.release("one", objects, json!({}))]});
    let later = |names: &[&str]| {
        let releases: Vec<_> = names.iter().map(|name| project.release(name, &[], json!({}))).collect();
        json!({"hooks": [hook("prepare", "true")], "releases": releases})
    };
    declare_files(&project, &[file(&[claim("disk", "1Gi")]), later(&["two", "dropped"])]);
    project.orch("apply").succeeds();

    declare_files(&project, &[file(&[]), later(&["two"])]);
    project.orch("diff --prune").succeeds().mentions("file2.yaml.gotmpl may need it").omits("deletes");
    project.orch("apply --prune").succeeds().mentions("file2.yaml.gotmpl may need it");
    assert_eq!((project.exists("pvc/disk"), project.history("dropped").len()), (true, 0));
}

#[test]
fn a_plan_keeps_the_crd_that_the_run_keeps_for_an_orphan_which_it_finds_later() {
    let project = Project::on_clusters(Helm::V4);
    project.write("orch.yaml", json!({"project": project.namespace}));
    let operator = |objects: &[Json]| project.release("operator", objects, json!({}));
    let orphan = project.release("orphan", &[widget(&project, "mine", json!({}))], json!({"needs": ["operator"]}));
    let last = json!({"hooks": [hook("prepare", "true")], "releases": []});
    declare_files(&project, &[json!({"releases": [operator(&[widgets(&project, &[])]), orphan]}), last.clone()]);
    project.orch("apply").succeeds();

    declare_files(&project, &[json!({"releases": [operator(&[])]}), last]);
    for command in ["diff --prune", "apply --prune"] {
        project.orch(command).succeeds().mentions("/orphan still needs it").omits("deletes");
    }
}

#[test]
fn a_plan_has_the_blocker_that_the_run_meets_before_it_reads_a_later_uninstall() {
    let project = Project::on_clusters(Helm::V4);
    let annex = format!("{}-annex", project.namespace);
    let declare = |objects: &[Json], is_installed: bool| {
        let settings = json!({"namespace": annex, "installed": is_installed});
        let tenant = project.release("tenant", &[config_map("tenant", "one")], settings);
        let last = json!({"hooks": [hook("prepare", "true")], "releases": [tenant]});
        declare_files(&project, &[json!({"releases": [project.release("base", objects, json!({}))]}), last]);
    };
    declare(&[object("v1", "Namespace", &annex, json!({}))], true);
    project.orch("apply").succeeds();

    declare(&[], false);
    project.orch("diff").succeeds().mentions("--allow delete-data");
    project.orch("apply").exits(1).mentions("--allow delete-data");
}

#[test]
fn a_plan_shows_the_prune_that_depends_on_a_command_which_the_run_asks_later() {
    let project = Project::on_clusters(Helm::V4);
    project.write("orch.yaml", json!({"project": project.namespace}));
    let declare = |value: &str, names: &[&str]| {
        let reading = format!("kubectl get configmap/base --namespace {} -o jsonpath={{.data}}", project.namespace);
        let word = format!("{{{{ exec `sh` (list `-c` `{reading}`) | sha256sum }}}}");
        let later = names.iter().map(|name| project.release(name, &[config_map(name, &word)], json!({})));
        let base = project.release("base", &[config_map("base", value)], json!({}));
        declare_files(&project, &[json!({"releases": [base]}), json!({"releases": Json::from_iter(later)})]);
    };
    for (value, names) in [("one", &["app", "orphan"][..]), ("two", &["app"])] {
        declare(value, names);
        project.orch("apply").succeeds();
    }
    project.orch("diff --prune").succeeds().mentions("--prune keeps");

    declare("one", &["app"]);
    project.orch("diff --prune").succeeds().mentions("--prune may yet keep").mentions("1 to uninstall");
    project.orch("apply --prune").succeeds();
    assert!(!project.exists("configmap/orphan"));
}

#[test]
fn a_saved_plan_binds_a_file_at_its_turn() {
    let project = Project::on_clusters(Helm::V4);
    let later = json!({"releases": [logging(&project, "two", "{{ exec `cat` (list `word.txt`) }}", json!({}))]});
    declare_files(&project, &[json!({"releases": [logging(&project, "one", "plain", json!({}))]}), later.clone()]);
    project.write("word.txt", "reviewed").orch("diff --out plan.json").succeeds();

    project.write("word.txt", "other").orch("apply --plan plan.json").exits(1).mentions("the saved plan is stale");
    assert_eq!(turns(&project), "one");
    project.write("file2.yaml.gotmpl", "releases: [] {{ exec `true` (list) }}");
    project.orch("apply --plan plan.json").exits(1).mentions("no longer selected");

    project.write("file2.yaml.gotmpl", state_file(later));
    project.write("word.txt", "reviewed").orch("apply --plan plan.json").succeeds();
    assert_eq!(project.value("two"), "reviewed");
}

#[test]
fn a_need_may_name_a_release_of_a_file_that_waits_for_its_turn() {
    let project = Project::on_clusters(Helm::V4);
    let needing = logging(&project, "api", "plain", json!({"needs": ["db"]}));
    let later = json!({"hooks": [hook("prepare", &log("prepare"))], "releases": [logging(&project, "db", &command("read"), json!({}))]});
    declare_files(&project, &[json!({"releases": [needing, logging(&project, "web", "plain", json!({}))]}), later]);
    project.orch("apply").succeeds();
    assert_eq!(turns(&project), "read web read prepare db api");
}

#[test]
fn shards_split_files_whose_commands_write_to_one_place() {
    let project = Project::on_clusters(Helm::V4);
    project.write("orch.yaml", json!({"order": "needs"}));
    project.write("charts/raw/templates/word.yaml", config_map("{{ .Release.Name }}", "{{ .Values.word }}"));
    let file = |name: &str| {
        let writing = format!("{{{{ exec `sh` (list `-c` `echo word: {name} > made.yaml`) }}}}made.yaml");
        json!({"releases": [project.release(name, &[], json!({"values": [writing]}))]})
    };
    declare_files(&project, &["one", "two", "three"].map(file));
    for shard in ["1/2", "2/2"] {
        project.orch(&format!("apply --shard {shard}")).succeeds();
    }
    assert_eq!(["one", "two", "three"].map(|name| project.value(name)), ["one", "two", "three"]);
}

#[test]
fn a_release_that_has_moved_hands_its_objects_to_a_file_that_waits() {
    let project = Project::on_clusters(Helm::V4);
    project.upgrade_with_helm("old", &[config_map("thing", "one")]);
    let uid = || project.kubectl("get configmap/thing -o jsonpath={.metadata.uid}").succeeds().stdout;
    let before = uid();
    let [from, to] = ["old", "new"].map(|name| format!("{}/{name}", project.namespace));
    project.write("orch.yaml", json!({"moved": [{"from": from, "to": to}]}));

    let new = project.release("new", &[config_map("thing", "two")], json!({}));
    let old = json!({"releases": [project.release("old", &[], json!({"installed": false}))]});
    declare_files(&project, &[old, json!({"hooks": [hook("prepare", "true")], "releases": [new]})]);
    project.orch("apply").succeeds();
    assert_eq!((uid(), project.value("thing"), project.history("old").len()), (before, json!("two"), 0));
}

#[test]
fn a_command_is_not_run_early_to_find_the_needs_that_its_file_selects() {
    let project = Project::on_clusters(Helm::V4);
    project.write("charts/raw/templates/word.yaml", config_map("{{ .Release.Name }}", "{{ .Values.word }}"));
    let file = |name: &str, mut settings: Json| {
        settings["values"] = json!([format!("{{{{ exec `sh` (list `-c` `touch {name}.ran`) }}}}made.yaml")]);
        json!({"hooks": [hook("prepare", &format!("echo word: {name} > made.yaml"))], "releases": [project.release(name, &[], settings)]})
    };
    declare_files(&project, &[file("db", json!({})), file("web", json!({})), file("api", json!({"needs": ["db"]}))]);
    project.write("charts/raw/templates/fault.yaml", "{{ fail `stop` }}");
    project.orch("-l name=web -l name=api apply --include-needs").exits(1);
    assert!(project.path("web.ran").exists() && !project.path("api.ran").exists());

    project.write("charts/raw/templates/fault.yaml", "");
    project.orch("-l name=web -l name=api apply --include-needs").exits(1).mentions("add `-l name=db`");
    project.orch("-l name=db -l name=web -l name=api apply --include-needs").succeeds();
    assert_eq!(["db", "web", "api"].map(|name| project.value(name)), ["db", "web", "api"]);
}

#[test]
fn a_patched_chart_of_a_later_file_finds_what_an_earlier_file_has_deployed() {
    let project = Project::on_clusters(Helm::V4);
    project.write("asking/Chart.yaml", json!({"apiVersion": "v2", "name": "asking", "version": "1.0.0"}));
    let found = "{{ dig `data` `value` `absent` (lookup `v1` `ConfigMap` .Release.Namespace `base`) }}";
    project.write("asking/templates/app.yaml", config_map("app", found));

    let patch =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app"}, "data": {"more": "patched"}});
    let app = project.release("app", &[], json!({"chart": "./asking", "strategicMergePatches": [patch]}));
    let base = project.release("base", &[config_map("base", "one")], json!({}));
    declare_files(&project, &[json!({"releases": [base]}), json!({"releases": [app]})]);
    project.orch("apply").succeeds();
    assert_eq!(project.value("app"), "one");
}
