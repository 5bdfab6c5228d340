//! Times orch beside helmfile on generated projects, each on an API server of its own.

mod growth;
mod link;
mod measure;
mod platform;
mod preview;
mod projects;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use measure::{Usage, measure};

use crate::lab::{CLUSTERS, Lab};
use crate::programs::{HELM4, HELMFILE};
use crate::{cargo, files};

struct Job {
    name: &'static str,
    /// The folder of a generated project.
    project: &'static str,
    /// A word such as `NAME=value` sets a variable.
    arguments: &'static str,
    /// The best of this many runs counts.
    runs: usize,
}

/// In this order, since each `apply` builds on the one before.
const RACE: [Job; 6] = [
    Job { name: "list, 400 releases", project: "400", arguments: "list --skip-charts", runs: 3 },
    Job { name: "template, 60 releases", project: "60", arguments: "template", runs: 1 },
    Job { name: "first apply", project: "60", arguments: "apply", runs: 1 },
    Job { name: "apply, no change", project: "60", arguments: "apply", runs: 2 },
    Job { name: "apply, one change", project: "60", arguments: "BUMP=team0-app0 apply", runs: 1 },
    Job { name: "sync, uneven graph", project: "60", arguments: "--file graph.yaml sync", runs: 1 },
];
const CHARTS: [Job; 5] = [
    Job { name: "template", project: "platform", arguments: "template", runs: 2 },
    Job { name: "first apply", project: "platform", arguments: "apply", runs: 1 },
    Job { name: "second apply", project: "platform", arguments: "apply", runs: 1 },
    Job { name: "apply, no change", project: "platform", arguments: "apply", runs: 2 },
    Job { name: "apply, one change", project: "platform", arguments: "BUMP=2 apply", runs: 1 },
];
const FLEET_SIZE: usize = 1200;
/// Of one round trip to a cluster that is far away.
const LATENCY: Duration = Duration::from_millis(100);

type Part = fn(&Path) -> Result<()>;
const PARTS: [(&str, Part); 6] = [
    ("race", race),
    ("charts", charts),
    ("growth", growth::run),
    ("latency", latency),
    ("fleet", fleet),
    ("preview", preview::run),
];

/// With no part named, it runs all.
pub fn run(orch: Option<PathBuf>, chosen: &[String]) -> Result<()> {
    let known = PARTS.map(|(name, _)| name);
    ensure!(chosen.iter().all(|name| known.contains(&name.as_str())), "the parts of bench are {}", known.join(", "));
    let orch = match orch {
        Some(given) => std::path::absolute(given)?,
        None => cargo::build_orch(&["build", "--release"])?,
    };
    let mut parts = PARTS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|word| word == name));
    parts.try_for_each(|(_, part)| part(&orch))
}

fn command(lab: &Lab, program: &Path, project: &str, arguments: &str) -> Result<Command> {
    let mut command = lab.command(program, HELM4)?;
    let words = || arguments.split(' ');
    command.envs(words().filter_map(|word| word.split_once('='))).args(words().filter(|word| !word.contains('=')));
    command.current_dir(lab.folder().join(project));
    Ok(command)
}

fn race(orch: &Path) -> Result<()> {
    let lab = Lab::start_without_controllers(&["helmfile", "orch"])?;
    projects::teams(&lab.folder().join("60"), 60, 6, &[])?;
    projects::uneven_graph(&lab.folder().join("60"))?;
    projects::teams(&lab.folder().join("400"), 400, 20, &[])?;
    // 76 installs and one upgrade.
    compete(&lab, orch, &RACE, 77)
}

fn charts(orch: &Path) -> Result<()> {
    let lab = Lab::start_without_controllers(&["helmfile", "orch"])?;
    platform::write_and_serve(&lab.folder().join("platform"))?;
    compete(&lab, orch, &CHARTS, platform::RELEASES + 1)
}

/// Both tools must do the same work, which makes so many revisions.
fn compete(lab: &Lab, orch: &Path, jobs: &[Job], wanted: usize) -> Result<()> {
    let helmfile = HELMFILE.program("helmfile")?;
    let plugins = projects::diff_plugin(&lab.folder().join("plugins"))?;
    println!("\n| Job | helmfile | orch | Times faster |\n|---|--:|--:|--:|");
    for &Job { name, project, arguments, runs } in jobs {
        let mut theirs = command(lab, &helmfile, project, &format!("--kube-context helmfile {arguments}"))?;
        let theirs = measure(theirs.env("HELM_PLUGINS", &plugins), runs)?.seconds;
        let ours =
            measure(&mut command(lab, orch, project, &format!("--kube-context orch {arguments}"))?, runs)?.seconds;
        println!("| {name} | {theirs:.2} s | {ours:.2} s | {:.1} |", theirs / ours);
    }
    for tool in ["helmfile", "orch"] {
        let revisions = lab.api(tool).list("/api/v1/secrets?labelSelector=owner%3Dhelm")?.len();
        ensure!(revisions == wanted, "{tool} made {revisions} revisions, and not {wanted}");
    }
    Ok(())
}

/// What the slow link adds, in units of its latency, is the number of round trips in a row.
fn latency(orch: &Path) -> Result<()> {
    let lab = Lab::start_without_controllers(&["east"])?;
    projects::teams(&lab.folder().join("60"), 60, 6, &[])?;
    let (near, far) = (link::kubeconfig(&lab, Duration::ZERO, 0)?, link::kubeconfig(&lab, LATENCY, 0)?);

    // With HELM_VIA set, helm takes another way to the cluster than orch.
    let helm = lab.folder().join("helm-via");
    let program = HELM4.program("helm")?;
    files::write(
        &helm,
        format!("#!/bin/sh\nKUBECONFIG=${{HELM_VIA:-$KUBECONFIG}} exec '{}' \"$@\"", program.display()),
    )?;
    fs::set_permissions(&helm, Permissions::from_mode(0o755))?;
    let seconds = |arguments: &str, kubeconfig: &Path| {
        let mut command = command(&lab, orch, "60", arguments)?;
        measure(command.env("KUBECONFIG", kubeconfig).arg("--helm-binary").arg(&helm), 1).map(|usage| usage.seconds)
    };
    seconds("apply", &near)?;
    let helm_near = format!("HELM_VIA={} apply", near.display());

    println!("\n| 60 releases | Near | {LATENCY:?} away | Round trips in a row |\n|---|--:|--:|--:|");
    // The second change takes the first one back.
    for (name, first, second) in [
        ("diff, one change", "BUMP=team0-app0 diff", "BUMP=team0-app0 diff"),
        ("apply, no change", "apply", "apply"),
        ("apply, one change", "BUMP=team0-app0 apply", "apply"),
        ("the same without helm's share", "BUMP=team0-app0 apply", &helm_near),
    ] {
        let (near, far) = (seconds(first, &near)?, seconds(second, &far)?);
        println!("| {name} | {near:.2} s | {far:.2} s | {:.0} |", (far - near) / LATENCY.as_secs_f64());
    }
    Ok(())
}

fn fleet(orch: &Path) -> Result<()> {
    let lab = Lab::start_without_controllers(CLUSTERS)?;
    projects::teams(&lab.folder().join("fleet"), FLEET_SIZE, 30, CLUSTERS)?;
    println!("\n| {FLEET_SIZE} releases on three clusters | Time | Peak memory | API requests |\n|---|--:|--:|--:|");
    for (name, arguments) in [
        ("first apply", "apply"),
        ("no change", "apply"),
        ("one change", "BUMP=team0-app0 apply"),
        ("inventory", "inventory"),
        ("history", "history"),
    ] {
        let before = lab.requests()?;
        let Usage { seconds, megabytes, .. } = measure(&mut command(&lab, orch, "fleet", arguments)?, 1)?;
        println!("| {name} | {seconds:.2} s | {megabytes:.0} MB | {} |", lab.requests()? - before);
    }
    Ok(())
}
