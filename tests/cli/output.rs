//! What a chart or a hook says stays text, and what nobody reads holds nothing up.

use std::process::Stdio;

use serde_json::json;

use crate::support::objects::{config_map, hook, state_file};
use crate::support::{Helm, Project, eventually};

#[test]
fn neither_a_chart_nor_a_hook_commands_the_log_or_the_terminal() {
    let mut project = Project::on_clusters(Helm::V4);
    project.set("GITHUB_ACTIONS", "true").write("charts/raw/templates/NOTES.txt", "##[error]notes\n::add-mask::notes");
    let mut loud = hook("postsync", r"printf '\033]0;title\007\033[8m\n::error::hook\n'");
    loud["showlogs"] = true.into();
    project.declare_app(&[config_map("app", "one\n::error::diff\n")], json!({"hooks": [loud]}));

    let output =
        project.orch("--color apply").succeeds().mentions("\n::endgroup::").mentions("\x1b[32m").mentions("hook");
    let output = output.omits("##[").omits("\x1b]").omits("\x1b[8m").output();
    let commands = output.lines().filter(|line| line.trim_start().starts_with("::"));
    assert_eq!(Vec::from_iter(commands.filter(|line| !line.contains("group::"))), [""; 0]);
}

#[test]
fn a_run_goes_on_while_nobody_reads_it_and_loses_none_of_its_output() {
    let project = Project::on_clusters(Helm::V4);
    let mut loud = hook("postsync", "seq 200000");
    loud["showlogs"] = true.into();
    let first = project.release("first", &[], json!({"hooks": [loud]}));
    let second = project.release("second", &[], json!({"needs": ["first"]}));
    project.declare(&[first, second]);

    let mut command = project.command(env!("CARGO_BIN_EXE_orch"));
    let orch = command.arg("sync").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the second release", || project.history("second") == ["deployed"]);
    let output = orch.wait_with_output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        output.status.success() && printed.contains(" 200000\n"),
        "{}",
        &printed[printed.len().saturating_sub(999)..]
    );
}

#[test]
fn a_name_cannot_lead_a_file_out_of_its_folder() {
    let project = Project::new();
    project.declare(&[project.release("../../escaped", &[], json!({}))]);
    for command in ["write-values", "template --output-dir out", "fetch --output-dir out"] {
        project.orch(command).exits(1).mentions("would lead out of");
    }
    assert!(!project.beside("escaped.yaml").exists());
}

#[test]
fn a_low_limit_on_open_files_is_raised_for_orch_and_not_for_its_children() {
    let project = Project::new();
    let values: Vec<_> = (0..8).map(|number| json!({format!("key{number}"): number})).collect();
    let releases = (0..12).map(|number| project.release(&format!("app{number}"), &[], json!({"values": values})));
    let state = json!({"hooks": [hook("prepare", "ulimit -n > limit")], "releases": Vec::from_iter(releases)});
    project.write("helmfile.yaml", state_file(state));
    project.run("sh", &["-c", "ulimit -Sn 32 && exec \"$0\" template", env!("CARGO_BIN_EXE_orch")]).succeeds();
    assert_eq!(project.read("limit"), "32\n");
    project.run("sh", &["-c", "ulimit -n 100 && exec \"$0\" template", env!("CARGO_BIN_EXE_orch")]).succeeds();
}

#[test]
fn a_plan_for_a_hundred_clusters_fits_in_1024_open_files() {
    let mut project = Project::on_clusters(Helm::V4);
    let mut config: serde_json::Value =
        serde_json::from_str(&project.kubectl("config view --raw --minify --output json").succeeds().stdout).unwrap();
    let east = config["contexts"][0]["context"].clone();
    config["contexts"] = (0..100).map(|number| json!({"name": format!("zone{number}"), "context": east})).collect();
    config["current-context"] = "zone0".into();
    let path = project.write("kubeconfig", config).path("kubeconfig");
    project.set("KUBECONFIG", path.to_str().unwrap());

    let release = |number: usize| {
        let objects = Vec::from_iter((0..12).map(|index| config_map(&format!("app{number}-{index}"), "a")));
        project.release(&format!("app{number}"), &objects, json!({"kubeContext": format!("zone{number}")}))
    };
    project.declare(&Vec::from_iter((0..100).map(release)));
    let script = "ulimit -n 1024 && exec \"$0\" diff --suppress-diff";
    project
        .run("sh", &["-c", script, env!("CARGO_BIN_EXE_orch")])
        .succeeds()
        .mentions("100 to install")
        .omits("open files");
}

#[test]
fn a_report_holds_the_start_and_the_end_of_a_long_failure() {
    let project = Project::on_clusters(Helm::V4);
    project.declare_app(&[], json!({"hooks": [hook("presync", "seq 1000000 1200000; exit 1")]}));
    project.orch("sync --report a.json --report a.xml --report a.md").exits(1).mentions("1100000");
    for report in ["a.json", "a.xml", "a.md"].map(|name| project.read(name)) {
        assert!(
            report.len() < 64 << 10 && report.contains("1000000") && report.contains("1200000"),
            "{}",
            report.len()
        );
    }
}

#[test]
fn a_step_summary_that_cannot_be_written_fails_no_deployment() {
    let mut project = Project::on_clusters(Helm::V4);
    project.set("GITHUB_STEP_SUMMARY", "helmfile.yaml/summary").declare_app(&[], json!({}));
    project.orch("sync").succeeds().mentions("warning: cannot write");
    project.orch("diff --report helmfile.yaml/plan.md").exits(1);
}

#[test]
fn one_signal_ends_a_run_that_waits_for_stdin() {
    use std::io::Write;

    let project = Project::new();
    let mut command = project.command(env!("CARGO_BIN_EXE_orch"));
    let mut orch = command.args(["-f", "-", "list"]).stdin(std::process::Stdio::piped()).spawn().unwrap();
    // More than a pipe holds, so orch has begun to read.
    let mut stdin = orch.stdin.take().unwrap();
    stdin.write_all(&vec![b'\n'; 1 << 20]).unwrap();
    project.run("sh", &["-c", &format!("kill {}", orch.id())]).succeeds();
    assert_eq!(orch.wait().unwrap().code(), Some(130));
}
