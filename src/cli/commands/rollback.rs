//! `orch rollback`

use clap::Args;

use super::Concurrency;
use super::deploying::Ending;
use crate::cli::invocation::Scrutiny;
use crate::cli::{Invocation, Status};
use crate::diagnostic::Result;
use crate::execute::{Request, Retreat, Target, roll_back};
use crate::plan::ReleaseReport;
use crate::plan::schedule::Mode;
use crate::project::flags::{DiffFlags, Flags, RepairFlags};
use crate::report::ReportFile;

pub const EXAMPLES: &str = "\
Examples:
  orch -e prod rollback --dry-run             Show what undoing the newest run would change
  orch -e prod rollback                       Undo it
  orch -e '*' rollback                        Undo it in every environment, the last wave first
  orch -e prod rollback api --to-revision 7   Take one release to a revision of its history";

const AFTERWARDS: &str = "A rollback does not undo hooks, and brings back no deleted data. Deploying the same \
                          change again is blocked until the files change, or --allow redeploy.";

#[derive(Args)]
pub struct Rollback {
    /// Only this release: NAME, NAMESPACE/NAME or CONTEXT/NAMESPACE/NAME
    release: Option<String>,
    /// Undo this run of `orch history` [default: the newest run of orch]
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Take RELEASE to this revision, whoever has changed it since
    #[arg(long, value_name = "N", requires = "release", conflicts_with = "run")]
    to_revision: Option<u32>,
    /// Show the plan, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Exit with 2 if there are changes
    #[arg(long)]
    detailed_exitcode: bool,
    /// Wait until each release's objects work, and fail it if they do not
    #[arg(long)]
    verify: bool,
    /// After a failure, go on with all that does not depend on it
    #[arg(long)]
    keep_going: bool,
    /// Write a report, also after a failure: .json, .md or .xml (JUnit)
    #[arg(long, value_name = "FILE")]
    report: Vec<ReportFile>,
    #[command(flatten)]
    concurrency: Concurrency,
    #[command(flatten)]
    repair: RepairFlags,
    #[command(flatten)]
    diff: DiffFlags,
}

impl Rollback {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let flags =
            Flags { concurrency: self.concurrency.limit, repair: self.repair, diff: self.diff, ..Flags::default() };
        let target = self.to_revision.map(Target::Revision).or(self.run.map(Target::BeforeRun)).unwrap_or_default();
        let retreat = Retreat { release: self.release, target, is_dry_run: self.dry_run };
        let request = Request { mode: Mode::Rollback, retreat, keep_going: self.keep_going, ..Request::default() };

        let scrutiny = Scrutiny { drift: false, verify: self.verify, saved_plan: None };
        let summary = async {
            let services = invocation.start_with(flags, scrutiny)?;
            let summary = roll_back(&services, request).await;
            if summary.records.iter().any(ReleaseReport::has_work) {
                services.inform(AFTERWARDS);
            }
            Ok(summary)
        };
        let summary = summary.await;

        let mode = if self.dry_run { Mode::Diff } else { Mode::Rollback };
        let ending =
            Ending { command: "rollback", mode, detailed_exitcode: self.detailed_exitcode, reports: &self.report };
        Ok(ending.conclude(invocation, summary))
    }
}
