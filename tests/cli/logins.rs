//! Auth plugins against a real API server.

use serde_json::{Value as Json, json};

use crate::support::{Helm, Project};

/// Logs in with a plugin that runs `script`, in which `$token` is the administrator's and `give` prints a token.
fn log_in_by(project: &mut Project, script: &str) {
    let view = project.kubectl("config view --raw --minify --output json").succeeds().stdout;
    let token = serde_json::from_str::<Json>(&view).unwrap()["users"][0]["user"]["token"].clone();
    let version = "client.authentication.k8s.io/v1";
    let give = format!(
        r#"give() {{ echo '{{"apiVersion": "{version}", "kind": "ExecCredential", "status": {{"token": "'$1'"}}}}'; }}"#
    );
    project.write("login", format!("#!/bin/sh\ntoken={token}\n{give}\n{script}"));
    project
        .log_in(|_| json!({"exec": {"apiVersion": version, "command": "./login", "interactiveMode": "IfAvailable"}}));
}

#[test]
fn a_refused_token_is_replaced_once_and_what_the_plugin_says_is_shown() {
    let mut project = Project::on_clusters(Helm::V4);
    log_in_by(
        &mut project,
        "echo 'open the browser' >&2; if [ -e asked ]; then give $token; else give stale; fi; echo >> asked",
    );
    project.declare_app(&[], json!({"installed": false})).orch("diff").succeeds().mentions("open the browser");
    assert_eq!(project.read("asked").len(), 2);
}

#[test]
#[cfg(target_os = "linux")]
fn nothing_is_drawn_over_the_question_of_a_plugin() {
    let mut project = Project::on_clusters(Helm::V4);
    log_in_by(&mut project, "printf 'Code: ' >&2; sleep 1; printf 123456 >&2; give $token");
    project.set("TERM", "xterm").declare_app(&[], json!({"installed": false}));
    let command = format!("stty rows 24 cols 80; {} diff", env!("CARGO_BIN_EXE_orch"));
    project.run("script", &["-qec", &command, "/dev/null"]).succeeds().mentions("Code: 123456");
}
