//! What `diff`, `apply`, `sync`, `destroy` and `rollout` share: their flags, and how they end.

use std::path::Path;
use std::sync::Arc;

use clap::{Args, ValueEnum};

use super::HelmFlags;
use crate::cli::invocation::Scrutiny;
use crate::cli::{Invocation, Status};
use crate::diagnostic::{Diagnostic, Result};
use crate::execute::Request;
use crate::graph::Shard;
use crate::plan::schedule::Mode;
use crate::plan::{Action, ReleaseReport, Summary};
use crate::project::Services;
use crate::project::flags::{DiffFlags, Flags, NeedsFlags, RenderFlags, RepairFlags, UpgradeFlags, ValueFlags};
use crate::project::saved_plan;
use crate::report::{ReportFile, write_reports, write_step_summary};

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Running")]
pub struct RunFlags {
    #[command(flatten)]
    pub helm: HelmFlags,
    /// After a failure, go on with all that does not depend on it
    #[arg(long)]
    pub keep_going: bool,
    /// Take one CI job's share of the work, counted from 1
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Write a report, also after a failure: .json, .md or .xml (JUnit)
    #[arg(long, value_name = "FILE")]
    pub report: Vec<ReportFile>,
    /// What an uninstall does to dependent objects
    #[arg(long, value_name = "HOW", value_parser = ["background", "foreground", "orphan"])]
    pub cascade: Option<String>,
}

impl RunFlags {
    pub fn flags(&self) -> Flags {
        Flags { cascade: self.cascade.clone(), ..self.helm.clone().into() }
    }

    pub fn request(&self, mode: Mode) -> Request {
        Request { mode, shard: self.shard, keep_going: self.keep_going, ..Request::default() }
    }
}

/// The flags of every command that plans upgrades. `diff` takes them all, since a saved plan depends on them.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Plan")]
pub struct PlanFlags {
    /// Exit with 2 if there are changes
    #[arg(long)]
    pub detailed_exitcode: bool,
    /// Also compare the live objects, and restore those that were edited or deleted
    #[arg(long)]
    drift: bool,
    /// Also uninstall the releases that this project once applied and no longer names
    #[arg(long)]
    prune: bool,
    #[arg(long, hide = true, alias = "retain-values-files")]
    skip_cleanup: bool,
    #[command(flatten)]
    pub run: RunFlags,
    #[command(flatten)]
    repair: RepairFlags,
    #[command(flatten)]
    pub needs: NeedsFlags,
    #[command(flatten)]
    values: ValueFlags,
    #[command(flatten)]
    diff: DiffFlags,
    #[command(flatten)]
    render: RenderFlags,
    #[command(flatten)]
    upgrade: UpgradeFlags,
}

impl PlanFlags {
    pub fn flags(&self) -> Flags {
        let Self { repair, values, diff, render, upgrade, .. } = self.clone();
        Flags { repair, values, diff, render, upgrade, ..self.run.flags() }
    }

    /// A saved plan brings its own `--drift` and `--prune`.
    pub fn start(
        &self,
        invocation: &mut Invocation,
        mode: Mode,
        verify: bool,
        plan: Option<&Path>,
    ) -> Result<(Arc<Services>, Request)> {
        let saved_plan = plan.map(saved_plan::read).transpose()?;
        let drift = self.drift || saved_plan.as_ref().is_some_and(|plan| plan.drift);
        let prune = self.prune || saved_plan.as_ref().is_some_and(|plan| plan.prune);
        let flags = self.flags();
        let services = invocation.start_with(flags, Scrutiny { drift, verify, saved_plan })?;
        services.warm_up_helm();
        Ok((services, Request { needs: self.needs.policy(), prune, ..self.run.request(mode) }))
    }
}

/// The least grave finding that fails a command which changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum FailOn {
    Blocker,
    Warning,
}

pub struct Ending<'a> {
    pub command: &'static str,
    pub mode: Mode,
    pub detailed_exitcode: bool,
    pub reports: &'a [ReportFile],
}

impl Ending<'_> {
    /// Prints the summary, writes the reports, and gives the exit status.
    pub fn conclude(&self, invocation: &Invocation, summary: Result<Summary>) -> Status {
        self.conclude_failing_on(None, invocation, summary)
    }

    pub fn conclude_failing_on(
        &self,
        fail_on: Option<FailOn>,
        invocation: &Invocation,
        summary: Result<Summary>,
    ) -> Status {
        let console = &invocation.console;
        let summary = Summary { warnings: console.warnings(), ..summary.unwrap_or_else(Summary::from) };
        let summary = invocation.secrets.masked(summary);
        match invocation.progress() {
            Some(progress) => progress.conclude(&summary, self.mode == Mode::Diff),
            None => summary.errors.iter().for_each(|error| console.error(&invocation.about_all(), error)),
        }
        let unwritten = write_reports(self.reports, self.command, &summary, &invocation.surroundings);
        unwritten.iter().for_each(|error| console.error(&invocation.about_all(), error));
        if let Err(warning) = write_step_summary(self.command, &summary, &invocation.surroundings) {
            console.warning(&invocation.about_all(), &warning);
        }
        let is_blocked = summary.is_blocked() && self.mode != Mode::Diff;
        if is_blocked && !summary.executed {
            let error = Diagnostic::new("the plan is blocked, so nothing was changed");
            let blockers = summary
                .records
                .iter()
                .flat_map(|record| record.blockers.iter().map(move |text| format!("{}: {text}", record.target)));
            console.error(&invocation.about_all(), &blockers.fold(error, Diagnostic::note));
        }
        let finding = match fail_on {
            Some(_) if summary.is_blocked() => Some("a blocker"),
            Some(FailOn::Warning) if !summary.warnings.is_empty() => Some("a warning"),
            _ => None,
        };
        if let Some(finding) = finding {
            console.error(
                &invocation.about_all(),
                &Diagnostic::new(format!("the plan has {finding}, and --fail-on is given")),
            );
            return Status::Failed;
        }
        // `sync` upgrades every release, so there an upgrade is no news by itself.
        let is_change = |record: &ReleaseReport| {
            let is_routine = self.mode == Mode::Sync && record.action == Action::Upgrade;
            record.has_work() && !(is_routine && record.diffs.is_empty() && record.repairs.is_empty())
        };
        let has_changes = !summary.unknown_files.is_empty() || summary.records.iter().any(is_change);
        match &summary.no_match {
            _ if summary.has_failed() || is_blocked || !unwritten.is_empty() => Status::Failed,
            Some(reason) => invocation.no_match(reason),
            None if self.detailed_exitcode && has_changes => Status::Changes,
            None => Status::Done,
        }
    }
}
