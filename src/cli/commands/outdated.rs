//! `orch outdated`

use clap::Args;

use super::FindingFlags;
use crate::cli::{Invocation, Status};
use crate::diagnostic::{Diagnostic, Result, mask};
use crate::fetch::side_by_side;
use crate::graph::Node;
use crate::project::capture;
use crate::project::flags::Flags;
use crate::project::visit::{HookLevel, Visit};
use crate::project::{Services, Workspace, environments};
use crate::report::findings;
use crate::source::Versions;

pub const EXAMPLES: &str = "\
Examples:
  orch -e prod outdated                       Show the charts that have a newer version
  orch -e '*' outdated --detailed-exitcode    The same for every environment, for a scheduled job";

const VISIT: Visit = Visit { command: "outdated", needs: None, hooks: HookLevel::None };

/// It keeps no release, since that would keep the values of every environment.
#[derive(Default)]
struct Found {
    behind: findings::Outdated,
    checked: usize,
    has_releases: bool,
    failures: Vec<Diagnostic>,
}

#[derive(Args)]
pub struct Outdated {
    #[command(flatten)]
    flags: FindingFlags,
}

impl Outdated {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let services = invocation.start(Flags::default())?;
        let environments = environments::chosen(&services).await?;

        let mut found = Found::default();
        let mut last_workspace = None;
        for environment in &environments {
            let look_up = async |workspace: &Workspace, slots: &[usize]| {
                let nodes: Vec<Node> = slots.iter().flat_map(|slot| workspace.wanted(*slot)).cloned().collect();
                let look_up = move |services: &Services| {
                    let versions =
                        |node: &Node| services.world.sources.versions(&capture::chart_request(services, node));
                    Ok(side_by_side(&nodes, |node| (node.clone(), versions(node))))
                };
                services.compute(look_up).await?.into_iter().for_each(|(node, versions)| found.add(&node, versions));
                Ok(())
            };
            match VISIT.files_of(environment, &services, look_up).await {
                Ok(workspace) => last_workspace = Some(workspace),
                Err(error) if error.is_cancellation() => return Err(error),
                Err(error) => found.failures.push(error.context(format_args!("environment `{environment}`"))),
            }
        }

        let Found { behind: mut report, checked, has_releases, failures } = found;
        if let Some(workspace) = last_workspace.filter(|_| !has_releases && failures.is_empty())
            && invocation.status_of(&workspace) == Status::NoMatch
        {
            return Ok(Status::NoMatch);
        }

        for failure in &failures {
            invocation.console.error(&invocation.about_all(), failure);
            report.errors.push(mask::apply(&failure.to_string()).into_owned());
        }

        let behind = report.releases.len();
        let table = if behind == 0 { String::new() } else { report.table(&environments) + "\n" };
        let text = format!("{table}Releases with a published chart: {checked}. Behind: {behind}.\n");
        let status = self.flags.print(invocation, &report, &text, behind);
        Ok(if failures.is_empty() { status } else { Status::Failed })
    }
}

impl Found {
    fn add(&mut self, node: &Node, versions: Result<Option<Versions>>) {
        self.has_releases = true;
        self.checked += usize::from(matches!(versions, Ok(Some(_))));
        match versions {
            Ok(Some(versions)) if versions.newest != versions.current => self.behind.add(node, versions),
            Ok(_) => {}
            Err(error) => self.failures.push(error.context(&node.id)),
        }
    }
}
