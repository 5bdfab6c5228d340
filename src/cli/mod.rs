//! The command line: one file for each command.

mod arguments;
mod commands;
mod global;
mod invocation;
mod manifest_files;
mod output_file;
mod path_template;
mod refused;

use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser};

use self::commands::Command;
use self::global::GlobalFlags;
use self::invocation::Invocation;
use crate::diagnostic::{Diagnostic, Result, limits};
use crate::process::{self, Surroundings};
use crate::report::{Console, Verbosity, trace_to};
use crate::secrecy::RunSecrets;

const EXAMPLES: &str = "\
Examples:
  orch -e prod diff                  Show what would change in the environment prod
  orch -e prod -l tier=web apply     Apply the changes to the releases with that label
  orch apply --allow recreate        Also recreate objects whose immutable fields changed
  orch explain api image.tag         Show which file and line set a value
  orch rollout --report plan.md      Apply the waves of orch.yaml, and write a report

Exit status: 0 done, 1 failed or blocked, 2 changes under --detailed-exitcode, 3 no matching release.";

/// A declarative orchestrator for Helm releases, which reads helmfiles
#[derive(Parser)]
#[command(
    name = "orch",
    version,
    disable_version_flag = true,
    args_override_self = true,
    arg_required_else_help = true
)]
#[command(after_help = EXAMPLES, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the version
    #[arg(short = 'v', long, action = clap::ArgAction::Version)]
    version: Option<bool>,
    #[command(flatten)]
    global: GlobalFlags,
}

fn definition() -> clap::Command {
    commands::with_grouped_help(Cli::command())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Status {
    Done = 0,
    Failed = 1,
    Changes = 2,
    NoMatch = 3,
}

pub fn main() -> ExitCode {
    process::raise_open_files();
    let secrets = RunSecrets::default();
    let status = match Surroundings::of_this_process() {
        Ok(surroundings) => run(surroundings, &secrets),
        Err(error) => {
            let console = Console::new(&Surroundings::default(), Default::default(), None);
            console.error(&secrets.about_all(), &Diagnostic::new(format!("cannot tell the working folder: {error}")));
            Status::Failed
        }
    };
    process::screen::close();
    ExitCode::from(status as u8)
}

fn run(surroundings: Surroundings, secrets: &RunSecrets) -> Status {
    let (Cli { command, global, .. }, matches) = match arguments::parse(std::env::args_os().collect()) {
        Ok(parsed) => parsed,
        Err(error) => {
            let _ = error.print();
            // clap's own 2 would read as "there are changes".
            return if error.use_stderr() { Status::Failed } else { Status::Done };
        }
    };
    if surroundings.variable("TZ").is_some() {
        crate::template::name_local_zone();
    }
    let global = global.with_variables(&surroundings, &matches);
    let console = Arc::new(Console::new(&surroundings, global.verbosity(), global.colour()));
    if global.verbosity() == Verbosity::Debug {
        trace_to(&console, secrets.about_all());
    }
    let outcome = refused::check(&matches, &surroundings).and_then(|()| {
        let runtime = start_threads()?;
        let outcome = runtime.block_on(async {
            let mut invocation = Invocation::new(surroundings, global, console.clone(), secrets.clone())?;
            let outcome = command.run(&mut invocation).await;
            invocation.close();
            outcome
        });
        // Nothing that still runs matters, and freeing a large project takes longer than listing it.
        std::mem::forget(runtime);
        outcome
    });
    outcome.and_then(|status| console.take_failure().map_or(Ok(status), Err)).unwrap_or_else(|error| {
        console.error(&secrets.about_all(), &error);
        Status::Failed
    })
}

fn start_threads() -> Result<tokio::runtime::Runtime> {
    let cannot = |error: &dyn std::error::Error| Diagnostic::new(format!("cannot start threads: {error}"));
    // Evaluation also waits for commands, secrets and charts, so a small machine gets more threads than cores.
    let threads = std::thread::available_parallelism().map_or(1, usize::from).clamp(8, 32);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(limits::STACK_SIZE).panic_handler(drop);
    pool.build_global().map_err(|error| cannot(&error))?;
    tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(8 << 20)
        .enable_all()
        .build()
        .map_err(|error| cannot(&error))
}
