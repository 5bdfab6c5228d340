//! `orch history`

use std::collections::HashMap;

use clap::Args;

use super::OutputFlags;
use crate::cli::{Invocation, Status};
use crate::diagnostic::Result;
use crate::execute::survey::{Scope, Survey, read_all};
use crate::execute::survey_journal::{Extent, journals};
use crate::plan::runs::{runs, with_uninstalls};
use crate::project::flags::Flags;
use crate::report::deployed;

pub const EXAMPLES: &str = "\
Examples:
  orch -e prod history                   Show the runs that changed something, newest first
  orch -e '*' history api --max 5        The last five that changed one release, anywhere";

#[derive(Args)]
pub struct History {
    /// Only this release: NAME, NAMESPACE/NAME or CONTEXT/NAMESPACE/NAME
    release: Option<String>,
    /// Show only so many of the newest runs; 0 shows all that Helm has kept
    #[arg(long, value_name = "N", default_value_t = 20)]
    max: usize,
    #[command(flatten)]
    output: OutputFlags,
}

impl History {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let services = invocation.start(Flags::default())?;
        let mut survey =
            Survey::take(&services, Scope { release: self.release.as_deref(), with_orphans: false }).await?;
        if let Some(reason) = &survey.no_match {
            return Ok(invocation.no_match(reason));
        }

        let releases = std::mem::take(&mut survey.releases);
        let is_whole = self.release.is_none() && services.options.selectors.is_empty();
        let reading = journals(&services, &releases, if is_whole { Extent::Project } else { Extent::Surveyed });
        let journal = services.cancel.unless_stopped(reading).await?;
        let journal = Vec::from_iter(journal.into_iter().filter_map(|part| survey.note(part)).flatten());

        let runs = runs(&Vec::from_iter(releases.iter().map(|one| &one.stored.history)));
        let mut runs = with_uninstalls(runs, &Vec::from_iter(journal.iter().map(|one| &one.header)));
        let older = runs.split_off(if self.max == 0 { runs.len() } else { self.max.min(runs.len()) }).len();

        // Each revision's chart, and that of the revision which it replaced.
        let mut wanted = Vec::new();
        for (release, revision) in runs.iter().flat_map(|run| &run.revisions) {
            let replaced = releases[*release].stored.history.replaced_by(revision.number);
            wanted.extend(replaced.into_iter().chain([*revision]).map(|one| (*release, one.number)));
        }
        wanted.sort_unstable();
        wanted.dedup();
        let read = async |key: (usize, u32)| Ok(releases[key.0].stored.chart(key.1).await?.map(|chart| (key, chart)));
        let charts = services.cancel.unless_stopped(read_all(wanted.into_iter().map(read))).await?;
        let charts: HashMap<_, _> = charts.into_iter().filter_map(|chart| survey.note(chart)?).collect();

        let report = deployed::Runs::new(&runs, older, &releases, &journal, &charts, &survey.errors);
        self.output.print(invocation, &report, &report.text(&survey.environments));
        Ok(super::status_after(invocation, &survey.errors, Status::Done))
    }
}
