//! Deploys copies of the examples to local clusters, and shows each command.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::lab::{CLUSTERS, Lab, text};
use crate::programs::HELM4;
use crate::{cargo, files};

struct Demo {
    orch: PathBuf,
    lab: Lab,
}

pub fn run() -> Result<()> {
    HELM4.folder()?;
    let demo = Demo { orch: cargo::build_orch(&["build"])?, lab: Lab::start(CLUSTERS)? };
    let examples = demo.lab.folder().join("examples");
    files::copy_folder(&cargo::root().join("examples"), &examples)?;
    demo.shop(&examples.join("shop"))?;
    demo.fleet(&examples.join("fleet"))?;
    drop(demo);
    println!("\n# Done. The clusters are deleted; `cargo xtask cluster` starts some to keep.");
    Ok(())
}

impl Demo {
    fn shop(&self, project: &Path) -> Result<()> {
        self.step(
            "examples/shop spans two clusters. Each release starts once its needs are done.",
            project,
            "apply",
            0,
        )?;
        self.step("Nothing has changed, so helm renders nothing.", project, "apply", 0)?;
        files::replace(&project.join("environments/default.yaml"), "api: 2.4.0", "api: 2.5.0")?;
        self.step("The API goes from 2.4.0 to 2.5.0.", project, "diff --context 2 --detailed-exitcode", 2)?;
        self.step("Only what changed is upgraded.", project, "apply --suppress-diff", 0)?;
        self.expect_image("west", "shop", "api", ":2.5.0")?;
        self.step("What runs where.", project, "inventory", 0)?;
        self.step("The revisions, by the run that made them.", project, "history", 0)?;
        self.step("The newest run is undone.", project, "rollback --context 2", 0)?;
        self.expect_image("west", "shop", "api", ":2.4.0")?;
        self.step("Releases are removed in reverse order.", project, "destroy", 0)
    }

    fn fleet(&self, project: &Path) -> Result<()> {
        files::replace(&project.join("orch.yaml"), "bake: 5m", "bake: 1s")?;
        self.step(
            "examples/fleet goes to a canary first, then to the other clusters.",
            project,
            "rollout --suppress-diff",
            0,
        )?;
        files::replace(&project.join("environments/common.yaml"), "web: 1.8.0", "web: 1.9.0-broken")?;
        files::replace(&project.join("helmfile.yaml.gotmpl"), "timeout: 300", "timeout: 15")?;
        self.step(
            "This image does not exist. The canary fails, and is rolled back.",
            project,
            "rollout --context 2",
            1,
        )?;
        CLUSTERS.iter().try_for_each(|cluster| self.expect_image(cluster, "web", "web", ":1.8.0"))?;
        self.step("All three clusters run 1.8.0.", project, "-e * inventory", 0)
    }

    fn step(&self, remark: &str, project: &Path, arguments: &str, want: i32) -> Result<()> {
        println!("\n# {remark}\n$ orch {arguments}");
        let status = self.lab.command(&self.orch, HELM4)?.args(arguments.split(' ')).current_dir(project).status()?;
        ensure!(status.code() == Some(want), "`orch {arguments}` ended with {status}, and not with {want}");
        Ok(())
    }

    fn expect_image(&self, cluster: &str, namespace: &str, name: &str, tag: &str) -> Result<()> {
        let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments?fieldSelector=metadata.name%3D{name}");
        let found = self.lab.api(cluster).list(&path)?.pop().unwrap_or_default();
        let image = text(&found, "/spec/template/spec/containers/0/image");
        ensure!(image.ends_with(tag), "{cluster} runs `{image}` as {name}, and not {tag}");
        Ok(())
    }
}
