//! Plays the steps of one history, and has each judged.

mod others;
mod process;
mod runs;

use std::fmt::Write as _;

use anyhow::Result;
use others::Others;
use runs::{PROJECT, Runner};

use super::judge::{Breach, Evidence, Judge, Snapshot, twin};
use super::model::{Command, History, Repository, Run, Step, Upset};
use super::stage::{Side, Site, Stage};
use crate::files;

#[derive(Default)]
pub struct Outcome {
    /// The first of each kind, with the number of its step.
    pub breaches: Vec<(usize, Breach)>,
    pub counts: Counts,
}

/// Only what really struck is counted.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub runs: usize,
    pub successes: usize,
    pub faults: usize,
    pub kills: usize,
    pub freezes: usize,
    pub races: usize,
    pub twin_runs: usize,
}

struct Player<'a> {
    history: &'a History,
    site: &'a Site<'a>,
    /// helmfile's site, for as long as it holds what orch's does.
    twin: Option<Site<'a>>,
    repository: Repository,
    judge: Judge,
    journal: String,
    counts: Counts,
}

/// `label` names the folder in which a history that breaks a law is kept.
pub fn history(stage: &Stage, history: &History, label: &str) -> Result<Outcome> {
    let site = stage.site(history.project.layout, Side::Orch)?;
    let mut player = Player {
        history,
        site: &site,
        twin: history.has_twin.then(|| stage.site(history.project.layout, Side::Twin)).transpose()?,
        repository: Repository::new(history.project.clone()),
        judge: Judge::default(),
        journal: history.to_string(),
        counts: Counts::default(),
    };

    let mut breaches: Vec<(usize, Breach)> = Vec::new();
    for (step, number) in history.steps.iter().zip(1..) {
        writeln!(player.journal, "\n=== {number}. {step}")?;
        for breach in player.step(step)? {
            writeln!(player.journal, "!!! {breach}")?;
            if !breaches.iter().any(|(_, known)| known.kind == breach.kind) {
                breaches.push((number, breach));
            }
        }
    }

    if let Some(keep) = stage.options.keep.as_ref().filter(|_| !breaches.is_empty()) {
        let folder = keep.join(format!("{}-{label}", stage.options.seed));
        files::write(&folder.join("journal.txt"), &player.journal)?;
        files::copy_folder(&site.folder.join(PROJECT), &folder.join(PROJECT))?;
    }
    Ok(Outcome { breaches, counts: player.counts })
}

impl Player<'_> {
    fn step(&mut self, step: &Step) -> Result<Vec<Breach>> {
        let project = &self.repository.project;
        let sites = std::iter::once(self.site).chain(&self.twin).map(|site| Others { site, project });
        match step {
            Step::Orch(run) => return self.run(run),
            Step::Edit(edit) => {
                self.repository.edit(edit);
                return Ok(Vec::new());
            }
            Step::Hand { cluster, release, object, act } => {
                for refusal in sites.filter_map(|others| others.by_hand(*cluster, release, object, *act).err()) {
                    writeln!(self.journal, "{refusal:#}")?;
                }
            }
            Step::Helm { cluster, release, helm, act } => {
                for others in sites {
                    write!(self.journal, "{}", others.by_helm(*cluster, release, *helm, *act)?)?;
                }
            }
        }

        let after = Snapshot::take(self.site, self.judge.snapshot())?;
        write!(self.journal, "{after}")?;
        self.judge.note_others(step, after);
        Ok(Vec::new())
    }

    fn run(&mut self, run: &Run) -> Result<Vec<Breach>> {
        self.repository.commit();
        let helm = self.history.helm;
        let evidence = Runner { site: self.site, helm, run }.orch(&mut self.repository.project)?;
        let after = Snapshot::take(self.site, self.judge.snapshot())?;
        write!(self.journal, "{evidence}{after}")?;
        self.counts.add_run(&evidence);

        let project = &self.repository.project;
        let mut breaches = self.judge.judge(run, project, &self.site.namespace, &evidence, after);
        if let Some(site) = self.twin.as_ref().filter(|_| !matches!(run.command, Command::Inspect(_))) {
            let ending = Runner { site, helm, run }.helmfile(project)?;
            let theirs = Snapshot::take(site, &Snapshot::default())?;
            write!(self.journal, "--- helmfile\n{ending}{theirs}")?;
            self.counts.twin_runs += 1;

            let ours = twin::Side {
                ending: &evidence.ending,
                snapshot: self.judge.snapshot(),
                namespace: &self.site.namespace,
            };
            let theirs = twin::Side { ending: &ending, snapshot: &theirs, namespace: &site.namespace };
            breaches.extend(twin::compare(run, project, &ours, &theirs));
            if !twin::are_level(&ours, &theirs) {
                self.twin = None;
            }
        }
        Ok(breaches)
    }
}

impl Counts {
    fn add_run(&mut self, evidence: &Evidence) {
        self.runs += 1;
        self.successes += usize::from(evidence.ending.is_success());
        self.faults += evidence.strikes.iter().filter(|strike| !strike.is_repeat).count();
        self.kills += usize::from(matches!(evidence.upset, Some(Upset::Kill | Upset::KillInRace)));
        self.freezes += usize::from(matches!(evidence.upset, Some(Upset::Freeze | Upset::Overtake)));
        self.races += usize::from(evidence.rival.is_some());
    }

    pub fn add(&mut self, other: Self) {
        self.runs += other.runs;
        self.successes += other.successes;
        self.faults += other.faults;
        self.kills += other.kills;
        self.freezes += other.freezes;
        self.races += other.races;
        self.twin_runs += other.twin_runs;
    }
}
