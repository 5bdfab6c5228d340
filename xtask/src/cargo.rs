//! Runs cargo on the workspace.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;

/// The top of the workspace. Cargo says where it is now, which may not be where xtask was compiled.
pub fn root() -> PathBuf {
    let own = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&own).parent().map(Path::to_owned).unwrap_or_default()
}

pub fn command() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // Some build scripts watch what `cargo run` set for xtask, and would run again.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(root());
    cargo
}

/// Runs a cargo command that builds the `orch` program, and returns its path.
pub fn build_orch(words: &[&str]) -> Result<PathBuf> {
    let mut cargo = command();
    // What follows `--` is for rustc.
    let (task, rest) = words.split_at(1);
    cargo.args(task).arg("--message-format=json-render-diagnostics").args(rest).stderr(Stdio::inherit());
    let output = cargo.output().context("cannot run cargo")?;
    ensure!(output.status.success(), "the build failed");
    let mut messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Json>().map_while(Result::ok);
    let program = messages.find_map(|message| {
        let is_program = message["target"]["name"] == "orch" && message["profile"]["test"] == false;
        message["executable"].as_str().filter(|_| is_program).map(PathBuf::from)
    });
    program.context("cargo built no program named orch")
}
