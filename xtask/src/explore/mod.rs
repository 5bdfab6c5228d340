//! Plays generated histories on real clusters, and checks orch's laws after each step. See `docs/contributing.md`.

mod accounts;
mod audit;
pub mod chaos;
mod checkout;
mod commands;
mod generate;
mod judge;
mod model;
mod planted;
mod play;
mod proxy;
mod shrink;
mod stage;
mod tally;

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use model::History;
use stage::Stage;
use tally::Tally;

use crate::lab::Lab;

pub const CLUSTERS: &[&str] = &["east", "west"];
/// Most of a history's time goes by in waiting.
const JOBS_PER_CORE: usize = 10;

pub struct Options {
    pub orch: PathBuf,
    pub seed: u64,
    pub jobs: Option<usize>,
    /// Where to keep the project and the journal of each history that breaks a law.
    pub keep: Option<PathBuf>,
    pub shrinks: bool,
}

pub fn run(lab: &mut Lab, options: &Options, numbers: &[usize]) -> Result<()> {
    play_all(&Stage::new(lab, options)?, &generated(options, numbers)).conclude()
}

/// For the tests: the judge must catch each planted fault, and a few histories must show no breach.
pub fn test(lab: &mut Lab, options: &Options, numbers: &[usize]) -> Result<()> {
    let stage = Stage::new(lab, options)?;
    planted::ensure_each_is_caught(&stage)?;
    play_all(&stage, &generated(options, numbers)).conclude()
}

fn generated(options: &Options, numbers: &[usize]) -> Vec<(usize, History)> {
    numbers.iter().map(|number| (*number, generate::history(options.seed, *number))).collect()
}

/// Prints each breach as it is found, and then shrinks the first of each kind.
fn play_all<'a>(stage: &'a Stage, histories: &[(usize, History)]) -> Tally<'a> {
    let tally = Mutex::new(Tally::new(stage, histories.len()));
    side_by_side(stage, histories, |(number, history)| {
        let outcome = play::history(stage, &stage.options.orch, history, &number.to_string());
        locked(&tally).add(*number, history, outcome);
    });

    let tally = tally.into_inner().unwrap_or_else(std::sync::PoisonError::into_inner);
    if stage.options.shrinks {
        tally.findings().for_each(|finding| shrink::show(stage, finding));
    }
    tally
}

/// The results are in the order of `items`.
fn side_by_side<T: Sync, R: Send>(stage: &Stage, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let jobs = stage.options.jobs.unwrap_or(cores * JOBS_PER_CORE).max(1);
    let next = AtomicUsize::new(0);
    let results = Mutex::new(std::collections::BTreeMap::new());

    std::thread::scope(|scope| {
        for _ in 0..jobs.min(items.len()) {
            scope.spawn(|| {
                loop {
                    let index = next.fetch_add(1, Ordering::Relaxed);
                    let Some(item) = items.get(index) else { break };
                    let result = work(item);
                    locked(&results).insert(index, result);
                }
            });
        }
    });
    std::mem::take(&mut *locked(&results)).into_values().collect()
}

fn locked<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
