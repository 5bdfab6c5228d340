//! Plays one run of orch with all that befalls it, or the same run of helmfile.

use std::fs;
use std::process::Command as Program;

use anyhow::Result;

use super::others::Others;
use super::process::{Process, REPORT};
use crate::explore::checkout::Checkout;
use crate::explore::judge::{Ending, Evidence};
use crate::explore::model::{Command, Flag, Helm, Project, Run, Upset};
use crate::explore::proxy::{Mischief, Proxy};
use crate::explore::stage::Site;
use crate::programs::HELMFILE;

/// The folder of the checkout that most runs use.
pub const PROJECT: &str = "project";
const RIVAL: &str = "rival";
const SAVED_PLAN: &str = "saved.json";

pub struct Runner<'a> {
    pub site: &'a Site<'a>,
    pub helm: Helm,
    pub run: &'a Run,
}

impl Runner<'_> {
    /// A change of values in the middle of the run stays in `project`.
    pub fn orch(&self, project: &mut Project) -> Result<Evidence> {
        let proxy = self.check_out(PROJECT, project)?;
        let mut evidence = Evidence::new(project.clone());
        let saved_plan = self.site.folder.join(PROJECT).join(SAVED_PLAN);
        let _ = fs::remove_file(&saved_plan);

        let saves = matches!(self.run.command, Command::SavedPlan { .. });
        if saves || self.run.is_previewed {
            let words = if saves { format!("diff --out {SAVED_PLAN}") } else { "diff".to_owned() };
            evidence.preview = Some(self.start(PROJECT, &words, project)?.finish()?);
            evidence.preview_writes = proxy.take_writes(self.site)?;
        }
        if saves {
            evidence.saved_plan = fs::read_to_string(saved_plan).ok();
        }
        if let Command::SavedPlan { bumped: Some(release) } = self.run.command {
            project.bump(release);
            self.write(PROJECT, project, &proxy)?;
        }

        proxy.set(Mischief::new(&self.run.faults, self.run.upset.map(|(_, moment)| moment)));
        self.disturb(&proxy, project, &mut evidence)?;
        proxy.close();
        evidence.strikes = proxy.strikes();
        evidence.writes.extend(proxy.take_writes(self.site)?);
        Ok(evidence)
    }

    /// Without the plugin helm-diff there is no `apply`, and `sync` deploys the same.
    pub fn helmfile(&self, project: &Project) -> Result<Ending> {
        let proxy = self.check_out(PROJECT, project)?;
        let mut helmfile =
            self.site.command(HELMFILE.program("helmfile")?, self.helm, &self.site.folder.join(PROJECT))?;
        self.choose(&mut helmfile, project);
        helmfile.env("HELMFILE_UPGRADE_NOTICE_DISABLED", "true").arg("--skip-deps");
        helmfile.arg(if self.run.command == Command::Destroy { "destroy" } else { "sync" });
        let ending = Process::start(&mut helmfile)?.finish()?;
        proxy.take_writes(self.site)?;
        Ok(ending)
    }

    fn disturb(&self, proxy: &Proxy, project: &mut Project, evidence: &mut Evidence) -> Result<()> {
        let upset = self.run.upset.map(|(upset, _)| upset);
        let mut rival = (upset == Some(Upset::KillInRace)).then(|| self.start_rival(project)).transpose()?;
        let mut victim = self.start(PROJECT, self.run.command.words(), project)?;

        evidence.upset = if victim.runs_until(|| proxy.is_halted())? { upset } else { None };
        match evidence.upset {
            Some(Upset::Kill | Upset::KillInRace) => {
                victim.kill()?;
                proxy.close();
            }
            Some(Upset::Race) => rival = Some(self.start_rival(project)?),
            Some(Upset::Freeze | Upset::Overtake) => {
                victim.freeze()?;
                if upset == Some(Upset::Overtake) {
                    project.clone().releases.iter().for_each(|release| project.bump(release.id));
                }
                let (process, _) = rival.insert(self.start_rival(project)?);
                process.runs_until(|| false)?;
                victim.thaw();
            }
            None => {}
        }
        proxy.resume();

        evidence.ending = victim.finish()?;
        if let Some((process, proxy)) = rival {
            evidence.rival = Some(process.finish()?);
            evidence.writes = proxy.take_writes(self.site)?;
        }
        Ok(())
    }

    fn start_rival(&self, project: &Project) -> Result<(Process, Proxy)> {
        let proxy = self.check_out(RIVAL, project)?;
        Ok((self.start(RIVAL, self.run.command.words(), project)?, proxy))
    }

    fn check_out(&self, folder: &str, project: &Project) -> Result<Proxy> {
        let proxy = Proxy::open(self.site, Mischief::default())?;
        self.write(folder, project, &proxy)?;
        Ok(proxy)
    }

    fn write(&self, folder: &str, project: &Project, proxy: &Proxy) -> Result<()> {
        let checkout = Checkout { folder: &self.site.folder.join(folder), namespace: &self.site.namespace, project };
        checkout.write()?;
        checkout.write_kubeconfigs(&proxy.addresses)?;
        Others { site: self.site, project }.publish_word()
    }

    fn start(&self, folder: &str, words: &str, project: &Project) -> Result<Process> {
        let mut orch = self.site.command(&self.site.stage.options.orch, self.helm, &self.site.folder.join(folder))?;
        self.choose(&mut orch, project);
        orch.env("FAILING_GATE", self.run.command.failing_gate().unwrap_or_default());
        orch.args(words.split(' '));
        if !matches!(self.run.command, Command::Inspect(_)) {
            // A saved plan holds these two.
            let is_saved = |option: &String| {
                words.contains("--plan") && [Flag::Prune, Flag::Drift].iter().any(|flag| flag.word() == option)
            };
            orch.args(self.run.options().into_iter().filter(|option| !is_saved(option)));
            orch.args(["--report", REPORT, "--lock-timeout=90s"]);
        }
        Process::start(&mut orch)
    }

    fn choose(&self, program: &mut Program, project: &Project) {
        program.env("COPY", project.copy.to_string());
        if !self.run.command.words().starts_with("rollout") {
            program.args(["-e", self.run.environment]);
        }
        if let Some(id) = self.run.only {
            let name = project.release(id).map_or(format!("app{id}"), |release| project.name(release));
            program.arg(format!("--selector=name={name}"));
        }
    }
}
