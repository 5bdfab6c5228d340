//! Prints breaches as they are found, and the figures at the end.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::judge::Breach;
use super::model::History;
use super::play::{Counts, Outcome};
use super::stage::Stage;

const PROGRESS_EVERY: usize = 25;

pub struct Tally<'a> {
    stage: &'a Stage<'a>,
    began: Instant,
    planned: usize,
    played: usize,
    /// Histories that the explorer itself could not play to their end.
    unplayed: usize,
    pub counts: Counts,
    /// By law and kind.
    findings: BTreeMap<(u8, &'static str), Finding>,
}

/// The first breach of its kind.
pub struct Finding {
    /// Every history that has one of this kind.
    pub numbers: Vec<usize>,
    /// Up to the step of the breach.
    pub history: History,
    pub breach: Breach,
}

impl<'a> Tally<'a> {
    pub fn new(stage: &'a Stage, planned: usize) -> Self {
        println!("Playing {planned} histories of seed {}", stage.options.seed);
        for key in stage.abilities.unknown_keys() {
            println!("This orch does not know `{key}`, so no history has it");
        }
        let counts = Counts::default();
        Self { stage, began: Instant::now(), planned, played: 0, unplayed: 0, counts, findings: BTreeMap::new() }
    }

    pub fn add(&mut self, number: usize, history: &History, outcome: Result<Outcome>) {
        let seed = self.stage.options.seed;
        let outcome = outcome.unwrap_or_else(|error| {
            println!("seed {seed}, history {number} could not be played: {error:#}");
            self.unplayed += 1;
            Outcome::default()
        });
        self.played += 1;
        self.counts.add(outcome.counts);

        for (step, breach) in outcome.breaches {
            println!("seed {seed}, history {number}, step {step}: {breach}");
            let finding = self.findings.entry((breach.kind.law, breach.kind.words)).or_insert_with(|| {
                let history = History { steps: history.steps[..step].to_vec(), ..history.clone() };
                print!("{history}");
                Finding { numbers: Vec::new(), history, breach }
            });
            finding.numbers.push(number);
        }
        if self.played.is_multiple_of(PROGRESS_EVERY) {
            println!("{} of {} histories in {} s", self.played, self.planned, self.began.elapsed().as_secs());
        }
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.values()
    }

    pub fn conclude(&self) -> Result<()> {
        let Counts { runs, successes, faults, kills, freezes, races, twin_runs } = self.counts;
        println!("\n{} histories in {} s, with {runs} runs of orch", self.played, self.began.elapsed().as_secs());
        println!(
            "{successes} of them succeeded, {races} met a second run, and {twin_runs} were compared with helmfile"
        );
        println!("{faults} faults, {kills} kills and {freezes} freezes struck");
        println!(
            "Processor time: {} s in the servers, {} s in orch, helm and helmfile, {} s in the explorer",
            self.stage.lab.processor_time()?.as_secs(),
            seconds_used(libc::RUSAGE_CHILDREN),
            seconds_used(libc::RUSAGE_SELF),
        );
        for Finding { numbers, breach, .. } in self.findings() {
            println!("{}: histories {numbers:?}", breach.kind);
        }

        let seed = self.stage.options.seed;
        ensure!(
            self.findings.is_empty(),
            "{} kinds of breach; `--seed {seed} --only N` replays one",
            self.findings.len()
        );
        ensure!(self.unplayed == 0, "{} histories could not be played", self.unplayed);
        println!("No law was broken");
        Ok(())
    }
}

fn seconds_used(by: libc::c_int) -> libc::time_t {
    // SAFETY: `rusage` is plain numbers, and `getrusage` writes only to it.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(by, &raw mut usage);
        usage
    };
    usage.ru_utime.tv_sec + usage.ru_stime.tv_sec
}
