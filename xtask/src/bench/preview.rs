//! Times `diff --against` for one changed value in a project with many environments. It needs no cluster.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Map, Value as Json, json};

use super::measure::{Usage, measure};
use super::projects;
use crate::files;
use crate::programs::HELM4;

const RELEASES: usize = 150;
const ENVIRONMENTS: usize = 12;

pub fn run(orch: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (folder, report) = (scratch.path().join("project"), scratch.path().join("report.json"));
    projects::teams(&folder, RELEASES, 10, &[])?;
    let environment = |number| (format!("cluster{number}"), json!({"values": ["../values.yaml"]}));
    let environments = format!("environments: {}\n", json!(Map::from_iter((0..ENVIRONMENTS).map(environment))));
    files::write(&folder.join("environments.yaml"), environments)?;
    // A file that lacks an environment is skipped, with all that it names.
    let names = Map::from_iter((0..ENVIRONMENTS).map(|number| (format!("cluster{number}"), json!({}))));
    let top = format!("environments: {}\n---\nhelmfiles: [teams/*.yaml.gotmpl]\n", json!(names));
    files::write(&folder.join("helmfile.yaml"), top)?;

    for arguments in ["init --initial-branch main", "add --all", "commit --message base"] {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=ci", "-c", "user.email=ci@example.com"]).args(arguments.split(' '));
        ensure!(git.current_dir(&folder).output()?.status.success(), "git {arguments} failed");
    }
    let values = std::fs::read_to_string(folder.join("values.yaml"))?;
    files::write(&folder.join("values.yaml"), values.replace("\"1.7.0\"", "\"2.0.0\""))?;

    let mut diff = Command::new(orch);
    diff.args(["-e", "*", "diff", "--against", "main", "--helm-binary"]).arg(HELM4.program("helm")?);
    let Usage { seconds, processor_seconds, megabytes } =
        measure(diff.arg("--report").arg(&report).current_dir(&folder), 3)?;

    let report: Json = serde_json::from_slice(&std::fs::read(report)?)?;
    let changed = report["releases"].as_array().into_iter().flatten().filter(|release| release["action"] != "none");
    ensure!(changed.count() == ENVIRONMENTS, "the diff does not show one change in each environment");
    println!("\n| diff --against, one changed value | Time | Processor time | Peak memory |\n|---|--:|--:|--:|");
    println!(
        "| {RELEASES} releases in {ENVIRONMENTS} environments | {seconds:.2} s | {processor_seconds:.2} s | {megabytes:.0} MB |"
    );
    Ok(())
}
