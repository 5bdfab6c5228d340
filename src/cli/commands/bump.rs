//! `orch bump`

use clap::Args;

use super::OutputFlags;
use crate::cli::{Invocation, Status};
use crate::diagnostic::{Diagnostic, Result};
use crate::migrate::FileChange;
use crate::project::flags::Flags;
use crate::project::{Services, environments};
use crate::promotion::{self, Proposal};
use crate::report::edits::Edits;

pub const EXAMPLES: &str = "\
Examples:
  orch -e staging bump db                   Show the edit for the newest chart in its major, and what that chart changes
  orch -e 'eu-*' bump db 17.1.0 --write     Take several environments to one version";

#[derive(Args)]
pub struct Bump {
    /// The release, as NAME or NAMESPACE/NAME
    release: String,
    /// The chart's new version [default: the newest in its major]
    #[arg(id = "chart_version", value_name = "VERSION")]
    version: Option<String>,
    #[command(flatten)]
    flags: EditFlags,
}

/// For a command that edits the project's files.
#[derive(Args)]
pub(super) struct EditFlags {
    /// Make the edit, unless another environment would change
    #[arg(long)]
    write: bool,
    #[command(flatten)]
    output: OutputFlags,
}

impl Bump {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let Self { release, version, flags } = self;
        let services = invocation.start(Flags { offline: true, ..Flags::default() })?;
        let (environments, name) = (environments::chosen(&services).await?, release.clone());
        let bump = move |services: &Services| promotion::bump(services, &environments, &name, version.as_deref());
        let Some((proposal, pairs)) = services.compute(bump).await? else {
            let reason = Diagnostic::new(format!("no selected release is named `{release}`"));
            return Ok(invocation.no_match(&reason.hint("`orch list` shows the releases of an environment")));
        };

        let mut report = Edits::new(&proposal, &*services.world);
        for pair in &pairs {
            report.add_news(pair, services.cancel.unless_stopped(pair.compare(&services)).await?);
        }
        flags.conclude(invocation, &proposal, report)
    }
}

impl EditFlags {
    pub fn conclude(&self, invocation: &Invocation, proposal: &Proposal, mut report: Edits) -> Result<Status> {
        if self.write {
            FileChange::write_all(&proposal.files)?;
            report.note_written();
        }
        self.output.print(invocation, &report, &report.text());
        Ok(Status::Done)
    }
}
