//! `orch check`

use clap::Args;

use super::deploying::FailOn;
use super::{Format, HelmFlags, OutputFlags};
use crate::cli::{Invocation, Status};
use crate::diagnostic::Result;
use crate::preview::{self, Found, Severity};
use crate::project::flags::{Flags, ValueFlags};
use crate::report::{Verbosity, check};

pub const EXAMPLES: &str = "\
Examples:
  orch check                                  Find what is wrong in any environment
  orch -e 'eu-*' check --fail-on warning      Let a warning fail the job too";

#[derive(Args)]
pub struct Check {
    /// Exit with 1 also for a finding of this level, or a graver one
    #[arg(long, value_name = "LEVEL")]
    fail_on: Option<FailOn>,
    /// The Kubernetes version that charts see
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    helm: HelmFlags,
    #[command(flatten)]
    values: ValueFlags,
}

impl Check {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let Self { fail_on, kube_version, output, helm, values } = self;
        let found = async {
            let services = invocation.start(Flags { offline: true, kube_version, values, ..helm.into() })?;
            preview::check(&services, invocation.global.environment.as_deref()).await
        };
        let found = match found.await {
            Ok(found) => found,
            Err(error) if error.is_cancellation() => return Err(error),
            Err(error) => {
                let mut found = Found::default();
                found.add(Severity::Error, error, None);
                found
            }
        };

        let console = &invocation.console;
        output.print(invocation, &check::json(&found), &check::text(&found, console, &invocation.about_all()));
        let annotations = check::annotations(&found, &invocation.surroundings);
        match output.output {
            Format::Table => console.result(&invocation.about_all(), &annotations),
            Format::Json => console.log(&invocation.about_all(), Verbosity::Error, &annotations),
        }

        let threshold = match fail_on {
            None => Severity::Error,
            Some(FailOn::Blocker) => Severity::Blocker,
            Some(FailOn::Warning) => Severity::Warning,
        };
        Ok(match &found.no_match {
            _ if found.gravest().is_some_and(|gravest| gravest <= threshold) => Status::Failed,
            Some(reason) => invocation.no_match(reason),
            None => Status::Done,
        })
    }
}
