//! What a build of orch knows. An older one is not judged for refusing a command, a consent or a key that came later.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::model::{Edit, Farewell, History, Step};
use crate::files;
use crate::lab::Lab;
use crate::programs::HELM4;

pub struct Abilities {
    help: String,
    apply_help: String,
    knows_protect: bool,
    knows_moved: bool,
}

impl Abilities {
    pub fn of(orch: &Path, lab: &Lab) -> Result<Self> {
        let folder = lab.folder().join("abilities");
        files::write(&folder.join("helmfile.yaml"), "releases: [{name: b, namespace: n, chart: ./chart}]")?;
        let ask = |words: &[&str]| {
            let output = lab.command(orch, HELM4)?.args(words).current_dir(&folder).output();
            output.with_context(|| format!("cannot run {}", orch.display()))
        };
        let accepts = |settings: &str| -> Result<bool> {
            files::write(&folder.join("orch.yaml"), settings)?;
            let answer = ask(&["list"])?;
            Ok(answer.status.success() && answer.stderr.is_empty())
        };

        // Without any command, every history would be empty, and so pass.
        let help = String::from_utf8(ask(&["--help"])?.stdout)?;
        ensure!(lists(&help, "apply"), "`{} --help` does not list `apply`", orch.display());

        Ok(Self {
            help,
            apply_help: String::from_utf8(ask(&["apply", "--help"])?.stdout)?,
            knows_protect: accepts("policies: [{protect: true}]")?,
            knows_moved: accepts("moved: [{from: n/a, to: n/b}]")?,
        })
    }

    /// The keys of `orch.yaml` that histories must do without.
    pub fn unknown_keys(&self) -> Vec<&'static str> {
        let keys = [("protect", self.knows_protect), ("moved", self.knows_moved)];
        keys.into_iter().filter(|(_, is_known)| !is_known).map(|(key, _)| key).collect()
    }

    pub fn fit(&self, history: &History) -> History {
        let mut history = history.clone();
        history.project.is_protected &= self.knows_protect;
        history.steps.retain_mut(|step| match step {
            Step::Orch(run) => {
                run.consents.retain(|consent| self.apply_help.contains(consent.word()));
                run.command.words().split(' ').next().is_some_and(|command| lists(&self.help, command))
            }
            Step::Edit(Edit::Rename { farewell: farewell @ Farewell::Moved, .. }) if !self.knows_moved => {
                *farewell = Farewell::Forgotten;
                true
            }
            _ => true,
        });
        history
    }
}

fn lists(help: &str, command: &str) -> bool {
    help.lines().any(|line| line.split_whitespace().next() == Some(command))
}
