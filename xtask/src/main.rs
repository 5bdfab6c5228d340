//! The project's own tasks: local clusters, tests, the demo, the chaos run, the benchmark and releases.

mod bench;
mod cargo;
mod chaos;
mod demo;
mod dist;
mod files;
mod lab;
mod programs;
mod test;

use std::process::ExitCode;
use std::str::FromStr;

use anyhow::{Context, Result, bail};

const USAGE: &str = "\
Usage: cargo xtask TASK

  demo                           Deploy the examples to local clusters, and clean up
  cluster                        Start the clusters east, west and north, and keep them until Ctrl-C
  test [ARGUMENT…]               Run every test. Arguments, such as a filter, go to `cargo test`
  chaos [--seed N] [--kills N]   Kill `orch apply` at random moments (50 times), and check that it converges
  bench [--orch PATH] [PART…]    Time a release build: race (beside helmfile), growth, fleet
  dist                           Pack a release build with completions, man pages and a checksum

Programs come from conda-forge, and are kept in $ORCH_PROGRAMS (default: ~/.cache/orch-programs).";

fn main() -> ExitCode {
    match run(std::env::args().skip(1).collect()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(mut words: Vec<String>) -> Result<()> {
    let task = if words.is_empty() { "help".to_owned() } else { words.remove(0) };
    match task.as_str() {
        "test" => test::run(&words),
        "demo" if words.is_empty() => demo::run(),
        "dist" if words.is_empty() => dist::run(),
        "cluster" if words.is_empty() => lab::keep_running(),
        "chaos" => {
            let seed = take_option(&mut words, "--seed")?.unwrap_or_else(|| fastrand::u64(..1_000_000));
            let kills = take_option(&mut words, "--kills")?.unwrap_or(50);
            anyhow::ensure!(words.is_empty(), "chaos does not take `{}`\n\n{USAGE}", words.join(" "));
            let orch = cargo::build_orch(&["build"])?;
            chaos::run(&orch, &lab::Lab::start(&["east"])?, seed, kills)
        }
        "bench" => bench::run(take_option(&mut words, "--orch")?, &words),
        "help" | "--help" | "-h" => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("there is no task `{}`\n\n{USAGE}", [vec![task], words].concat().join(" ")),
    }
}

fn take_option<T: FromStr>(words: &mut Vec<String>, name: &str) -> Result<Option<T>> {
    let Some(place) = words.iter().position(|word| word == name) else { return Ok(None) };
    let value = words.get(place + 1).and_then(|value| value.parse().ok());
    let value = value.with_context(|| format!("{name} needs a valid value\n\n{USAGE}"))?;
    words.drain(place..=place + 1);
    Ok(Some(value))
}
