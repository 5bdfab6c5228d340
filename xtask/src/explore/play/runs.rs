//! Plays one run of orch with all that befalls it, or the same run of helmfile.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command as Program;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::others::Others;
use super::process::{OUTPUT, Process, REPORTS};
use crate::explore::checkout::{AT_GATE, Checkout, INPUTS};
use crate::explore::judge::{Ending, Evidence, Meddling, Snapshot};
use crate::explore::model::{
    Act, ByHand, Command, FROM_VARIABLE, Kind, Machine, Pause, Plan, Project, Run, Setting, Upset,
};
use crate::explore::proxy::{Mischief, Port, Proxy};
use crate::explore::stage::Site;

/// The checkout that most runs use. Each has its machine's home beside it.
pub const USUAL: &str = "usual/project";
const RIVAL: &str = "usual/rival";
const FRESH: &str = "fresh/project";
const BAKE_BEGINS: &str = "baking";
/// orch rounds the time up that it announces.
const LEAST_BAKE: Duration = Duration::from_secs(1);

pub struct Runner<'a> {
    pub site: &'a Site<'a>,
    pub orch: &'a Path,
    pub run: &'a Run,
}

impl Runner<'_> {
    /// A change of values in the middle of the run stays in `project`.
    pub fn orch(&self, project: &mut Project) -> Result<Evidence> {
        let folder = self.folder();
        if self.run.machine == Machine::Fresh {
            let _ = folder.parent().map(fs::remove_dir_all);
        }
        let proxy = self.check_out(&folder, project, Port::Usual)?;
        let mut evidence = Evidence::new(project.clone());
        if self.run.is_previewed {
            evidence.preview = Some(self.start(&folder, &self.run.preview_words(), project)?.finish()?);
            evidence.preview_writes = proxy.take_writes(self.site)?;
        }

        proxy.set(Mischief::new(&self.run.faults, self.run.upset.map(|(_, moment)| moment)));
        match &self.run.meddling {
            Some((pause, act)) => self.meddle(*pause, act, project, &mut evidence)?,
            None => self.disturb(&proxy, project, &mut evidence)?,
        }
        proxy.close();

        evidence.strikes = proxy.strikes();
        evidence.writes.extend(proxy.take_writes(self.site)?);
        if self.run.plan == Plan::Save {
            evidence.saved_plan = fs::read_to_string(folder.join(self.run.plan_file())).ok();
        }
        if let Some(machine) = folder.parent() {
            evidence.open_files = open_files(machine);
        }
        Ok(evidence)
    }

    /// Without the plugin helm-diff there is no `apply`, and `sync` deploys the same.
    pub fn helmfile(&self, project: &Project) -> Result<Ending> {
        let folder = self.folder();
        let proxy = self.check_out(&folder, project, Port::Usual)?;
        let mut helmfile = self.site.command("helmfile", self.run.helm, &folder)?;
        self.choose(&mut helmfile, project);
        helmfile.args(["--environment", self.run.environment]);
        // It would skip its repositories too.
        if !project.releases.iter().any(|release| release.has(Setting::Published)) {
            helmfile.arg("--skip-deps");
        }
        helmfile.arg(if self.run.command == Command::Destroy { "destroy" } else { "sync" });
        let ending = Process::start(&mut helmfile)?.finish()?;
        proxy.take_writes(self.site)?;
        Ok(ending)
    }

    pub fn lacks_its_plan(&self) -> bool {
        self.run.plan == Plan::Follow && !self.folder().join(self.run.plan_file()).exists()
    }

    fn folder(&self) -> PathBuf {
        self.site.folder.join(if self.run.machine == Machine::Fresh { FRESH } else { USUAL })
    }

    /// orch stands still while the person acts, so that what each did can be told apart.
    fn meddle(&self, pause: Pause, act: &Act, project: &Project, evidence: &mut Evidence) -> Result<()> {
        let folder = self.folder();
        let mut orch = self.start(&folder, &self.run.words(), project)?;
        let output = || fs::read_to_string(folder.join(OUTPUT)).unwrap_or_default();
        let before_pause = Cell::new(Instant::now());
        let has_paused = || {
            let now = Instant::now();
            let has_paused =
                if pause == Pause::Bake { output().contains(BAKE_BEGINS) } else { folder.join(AT_GATE).exists() };
            if !has_paused {
                before_pause.set(now);
            }
            has_paused
        };

        if orch.runs_until(has_paused)? {
            let frozen_at = orch.freeze()?;
            let is_baking = output().contains(&format!("wave {}: {BAKE_BEGINS} for 2s", self.run.environment))
                && frozen_at.duration_since(before_pause.get()) < LEAST_BAKE;
            let before = Snapshot::take(self.site, &Snapshot::default())?;
            let told = Others { site: self.site, project }.act(act)?;
            let after = Snapshot::take(self.site, &before)?;
            let restarted = match act {
                Act::Hand { cluster, release, act: ByHand::Crash, .. } if is_baking && told.is_empty() => {
                    Some((*cluster, project.name(release)))
                }
                _ => None,
            };
            evidence.meddling = Some(Meddling { act: act.clone(), told, restarted, before, after });
            let _ = fs::remove_file(folder.join(AT_GATE));
            orch.thaw();
        }
        evidence.ending = orch.finish()?;
        Ok(())
    }

    fn disturb(&self, proxy: &Proxy, project: &mut Project, evidence: &mut Evidence) -> Result<()> {
        let upset = self.run.upset.map(|(upset, _)| upset);
        let mut rival = (upset == Some(Upset::KillInRace)).then(|| self.start_rival(project)).transpose()?;
        let mut victim = self.start(&self.folder(), &self.run.words(), project)?;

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
        let folder = self.site.folder.join(RIVAL);
        let proxy = self.check_out(&folder, project, Port::Own)?;
        let mut orch = self.command(&folder, &self.run.words(), project)?;
        Ok((Process::start(orch.env("GITHUB_RUN_ID", format!("9000{}", self.run.pipeline)))?, proxy))
    }

    fn check_out(&self, folder: &Path, project: &Project, port: Port) -> Result<Proxy> {
        let proxy = Proxy::open(self.site, self.run.account, port)?;
        let checkout = Checkout { site: self.site, folder, project };
        checkout.write()?;
        checkout.write_kubeconfigs(&proxy.addresses)?;
        Others { site: self.site, project }.publish()?;
        Ok(proxy)
    }

    fn start(&self, folder: &Path, words: &str, project: &Project) -> Result<Process> {
        Process::start(&mut self.command(folder, words, project)?)
    }

    fn command(&self, folder: &Path, words: &str, project: &Project) -> Result<Program> {
        let run = self.run;
        let mut orch = self.site.command(self.orch, run.helm, folder)?;
        self.choose(&mut orch, project);
        let paused_gate = if matches!(run.meddling, Some((Pause::Gate, _))) { run.environment } else { "" };
        orch.env("FAILING_GATE", run.command.failing_gate().unwrap_or_default()).env("PAUSED_GATE", paused_gate);
        orch.env("GITHUB_SERVER_URL", "https://ci.example.com").env("GITHUB_REPOSITORY", "shop/deploy");
        orch.env("GITHUB_RUN_ID", run.pipeline.to_string());

        orch.args(words.split(' ').map(|word| self.spelled(word, project))).args(run.options());
        if !run.command.is_inspection() {
            orch.args(REPORTS.map(|report| format!("--report={report}"))).arg("--lock-timeout=90s");
        }
        Ok(orch)
    }

    fn spelled(&self, word: &str, project: &Project) -> String {
        let Command::Inspect { about, .. } = self.run.command else { return word.to_owned() };
        let Some(release) = project.release(about) else { return word.to_owned() };
        let object = release.objects.iter().find(|one| one.kind == Kind::Secret).unwrap_or(&release.objects[0]);
        let name = object.kind.object_name(object.id, &project.suffix(release), &self.site.namespace);
        word.replace("RELEASE", &project.name(release)).replace("OBJECT", &format!("{}/{name}", object.kind.name()))
    }

    fn choose(&self, program: &mut Program, project: &Project) {
        program.env("COPY", project.copy.to_string()).env("KEY", FROM_VARIABLE);
        if let Some(id) = self.run.only {
            let name = project.release(id).map_or(format!("app{id}"), |release| project.name(release));
            program.arg(format!("--selector=name={name}"));
        }
    }
}

/// The path and text of each file that others than its owner can read. The team's own secret files are left out, and so
/// is what is judged as output.
fn open_files(path: &Path) -> Vec<(PathBuf, String)> {
    let is_open = fs::symlink_metadata(path).is_ok_and(|found| found.permissions().mode() & 0o044 != 0);
    if !is_open || [INPUTS, OUTPUT].iter().chain(&REPORTS).any(|name| path.ends_with(name)) {
        return Vec::new();
    }
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| open_files(&entry.path())).collect(),
        Err(_) => fs::read_to_string(path).into_iter().map(|text| (path.to_owned(), text)).collect(),
    }
}
