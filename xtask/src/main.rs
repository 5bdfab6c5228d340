//! The project's own tasks: local clusters, tests, the demo, the explorer, the benchmark and releases.

mod bench;
mod cargo;
mod demo;
mod deny;
mod dist;
mod explore;
mod files;
mod lab;
mod programs;
mod test;

use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;

use anyhow::{Context, Result, bail};

const USAGE: &str = "\
Usage: cargo xtask TASK

  demo                           Deploy the examples to local clusters, and clean up
  cluster                        Start the clusters east, west and north, and keep them until Ctrl-C
  test [ARGUMENT…]               Run every test. Arguments, such as a filter, go to `cargo test`
  explore [--seed N] [OPTION…]   Play generated histories, and check the laws after each step
      --histories N              How many (50)
      --from N                   The number of the first (1)
      --only N[,N…]              Replay these histories of the seed
      --keep FOLDER              Keep the project and the journal of each history that breaks a law
      --no-shrink                Show each breach with all the steps that led to it
      --jobs N                   How many side by side (ten for each core)
      --orch PATH                The program to judge, also for chaos (a debug build)
  chaos [--seed N] [--kills N]   Kill `orch apply` at random moments (50 times), and check that it converges
  bench [--orch PATH] [PART…]    Time a release build: race (beside helmfile), charts, growth, latency, fleet, preview
  deny                           Check the licences, sources and doubled versions of the dependencies
  dist [OPTION…]                 Pack a static release build and an OCI image, with checksums, into target/dist
      --orch PATH                Pack this static build instead
      --try                      Run the program in an empty root folder, and apply a project from inside the image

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
        "deny" if words.is_empty() => deny::run(),
        "dist" => {
            let orch = take_option(&mut words, "--orch")?;
            anyhow::ensure!(
                words.is_empty() || words == ["--try"],
                "this task does not take `{}`\n\n{USAGE}",
                words.join(" ")
            );
            dist::run(dist::Options { orch, tries: !words.is_empty() })
        }
        "cluster" if words.is_empty() => lab::keep_running(),
        "explore" => {
            let numbers = chosen_histories(&mut words)?;
            let options = explorer_options(words)?;
            explore::run(&mut lab::Lab::start(explore::CLUSTERS)?, &options, &numbers)
        }
        "chaos" => {
            let kills = take_option(&mut words, "--kills")?.unwrap_or(50);
            let options = explorer_options(words)?;
            explore::chaos::run(&mut lab::Lab::start(&explore::CLUSTERS[..1])?, &options, kills)
        }
        "bench" => bench::run(take_option(&mut words, "--orch")?, &words),
        "help" | "--help" | "-h" => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("there is no task `{}`\n\n{USAGE}", [vec![task], words].concat().join(" ")),
    }
}

fn chosen_histories(words: &mut Vec<String>) -> Result<Vec<usize>> {
    if let Some(list) = take_option::<String>(words, "--only")? {
        return list.split(',').map(|number| number.parse().context("--only needs numbers")).collect();
    }
    let count = take_option(words, "--histories")?.unwrap_or(50);
    let first = take_option(words, "--from")?.unwrap_or(1);
    Ok((first..=usize::MAX).take(count).collect())
}

fn explorer_options(mut words: Vec<String>) -> Result<explore::Options> {
    let seed = take_option(&mut words, "--seed")?.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let jobs = take_option(&mut words, "--jobs")?;
    let keep = take_option(&mut words, "--keep")?;
    let orch = take_option::<PathBuf>(&mut words, "--orch")?;
    let shrinks = words.extract_if(.., |word| word == "--no-shrink").count() == 0;
    anyhow::ensure!(words.is_empty(), "this task does not take `{}`\n\n{USAGE}", words.join(" "));

    let orch = match orch {
        Some(path) => path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?,
        None => cargo::build_orch(&["build"])?,
    };
    Ok(explore::Options { orch, seed, jobs, keep, shrinks })
}

fn take_option<T: FromStr>(words: &mut Vec<String>, name: &str) -> Result<Option<T>> {
    let Some(place) = words.iter().position(|word| word == name) else { return Ok(None) };
    let value = words.get(place + 1).and_then(|value| value.parse().ok());
    let value = value.with_context(|| format!("{name} needs a valid value\n\n{USAGE}"))?;
    words.drain(place..=place + 1);
    Ok(Some(value))
}
