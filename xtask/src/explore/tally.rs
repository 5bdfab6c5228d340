//! Prints breaches as they are found, and the figures at the end.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::judge::{self, Breach, Charge, Docket};
use super::model::History;
use super::play::{Counts, Outcome};
use super::stage::Stage;

const PROGRESS_EVERY: usize = 25;
/// A build that refuses or fails everything loses nothing and leaks nothing. In percent of the runs that may change a release.
const LEAST_SUCCESSES: usize = 45;
/// Fewer runs may fail by chance.
const RUNS_FOR_A_SHARE: usize = 100;
/// So many histories give each charge an occasion.
const HISTORIES_FOR_ALL_CHARGES: usize = 200;

pub struct Tally<'a> {
    stage: &'a Stage<'a>,
    began: Instant,
    planned: usize,
    played: usize,
    /// Histories that the explorer itself could not play to their end.
    unplayed: usize,
    pub counts: Counts,
    docket: Docket,
    findings: BTreeMap<Charge, Finding>,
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
        let (counts, docket, findings) = Default::default();
        Self { stage, began: Instant::now(), planned, played: 0, unplayed: 0, counts, docket, findings }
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
        self.docket.add(&outcome.docket);

        for (step, breach) in outcome.breaches {
            println!("seed {seed}, history {number}, step {step}: {breach}");
            let finding = self.findings.entry(breach.kind).or_insert_with(|| {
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
        self.print_figures()?;
        self.print_charges();

        let complaints = self.complaints();
        ensure!(complaints.is_empty(), "{}", complaints.join("\n"));
        println!("No law was broken");
        Ok(())
    }

    fn complaints(&self) -> Vec<String> {
        let mut complaints = Vec::new();
        let kinds = self.findings.len();
        if kinds > 0 {
            complaints
                .push(format!("{kinds} kinds of breach; `--seed {} --only N` replays one", self.stage.options.seed));
        }
        if self.unplayed > 0 {
            complaints.push(format!("{} histories could not be played", self.unplayed));
        }

        let Counts { changing_runs, successes, .. } = self.counts;
        if changing_runs >= RUNS_FOR_A_SHARE && successes * 100 < changing_runs * LEAST_SUCCESSES {
            complaints.push(format!("only {successes} of {changing_runs} runs succeeded, and {LEAST_SUCCESSES}% must"));
        }
        if self.played >= HISTORIES_FOR_ALL_CHARGES {
            let idle = judge::charges().filter(|charge| self.docket.occasions(*charge) == 0);
            complaints.extend(idle.map(|charge| format!("this charge never applied: {charge}")));
        }
        complaints
    }

    fn print_figures(&self) -> Result<()> {
        let Counts { runs, changing_runs, successes, ways_out, faults, kills, freezes, races, meddlings, twin_runs } =
            self.counts;
        println!("\n{} histories in {} s, with {runs} runs of orch", self.played, self.began.elapsed().as_secs());
        println!("{changing_runs} of them could change a release, and {successes} of those succeeded");
        println!(
            "{ways_out} took a blocker's way out, {races} met a second run, and {twin_runs} were compared with helmfile"
        );
        println!(
            "{faults} faults, {kills} kills and {freezes} freezes struck, and a person acted in {meddlings} waves"
        );
        println!(
            "Processor time: {} s in the servers, {} s in orch, helm and helmfile, {} s in the explorer",
            self.stage.lab.processor_time()?.as_secs(),
            seconds_used(libc::RUSAGE_CHILDREN),
            seconds_used(libc::RUSAGE_SELF),
        );
        Ok(())
    }

    fn print_charges(&self) {
        println!("\nApplied  Charge, and the histories that it was brought in");
        let mut charges: Vec<_> = judge::charges().collect();
        charges.sort_by_key(|charge| charge.law);
        for charge in charges {
            let histories = self.findings.get(&charge).map(|finding| format!(": {:?}", finding.numbers));
            println!("{:>7}  {charge}{}", self.docket.occasions(charge), histories.unwrap_or_default());
        }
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
