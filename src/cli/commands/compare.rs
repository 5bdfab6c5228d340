//! `orch compare`

use std::sync::Arc;

use clap::Args;
use futures::{StreamExt, TryStreamExt};
use rayon::prelude::*;

use super::FindingFlags;
use crate::cli::{Invocation, Status};
use crate::declared::{Declared, Subject};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::{Node, explain_no_match, pair};
use crate::project::capture;
use crate::project::flags::Flags;
use crate::project::secret_content::SecretContent;
use crate::project::visit::{HookLevel, Visit, at_once};
use crate::project::{Services, Workspace};
use crate::report::findings::Comparison;
use crate::state::field::Field;

pub const EXAMPLES: &str = "\
Examples:
  orch compare staging prod                Show what differs before a promotion
  orch -l name=api compare staging prod    The same for one release";

/// A file's own hooks run, since one may write a values file for each environment.
const VISIT: Visit = Visit { command: "compare", needs: None, hooks: HookLevel::Global };

#[derive(Args)]
pub struct Compare {
    /// The first environment
    #[arg(value_name = "ENV")]
    first: String,
    /// The second environment
    #[arg(value_name = "OTHER_ENV")]
    second: String,
    #[command(flatten)]
    flags: FindingFlags,
}

struct Release {
    node: Node,
    declared: Declared,
}

impl Compare {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let services = invocation.start(Flags::default())?;
        let (mut firsts, first_workspace) = releases(&services, &self.first).await?;
        let (mut seconds, second_workspace) = releases(&services, &self.second).await?;
        if !first_workspace.had_selected && !second_workspace.had_selected {
            let status = invocation.status_of(&first_workspace);
            if status != Status::Done {
                return Ok(status);
            }
        }

        let mut report = Comparison::new([self.first.clone(), self.second.clone()]);
        let [own, others] = [&firsts, &seconds].map(|all| Vec::from_iter(all.iter().map(|release| &release.node)));
        let partners = pair(&own, &others);
        hide_secret_content(&services, [&mut firsts, &mut seconds], &partners).await?;
        let mut is_paired = vec![false; seconds.len()];
        for (first, partner) in firsts.iter().zip(partners) {
            let Some(partner) = partner else {
                report.add_only(&first.node);
                continue;
            };
            is_paired[partner] = true;

            let second = &seconds[partner];
            let mut disagreements = first.declared.disagreements(&second.declared);
            // That environments have clusters of their own is no news.
            disagreements.retain(|one| one.subject == Subject::Value || one.difference.key != "kubeContext");
            report.add_pair([&first.node, &second.node], &disagreements);
        }
        let only_seconds: Vec<_> = seconds.iter().zip(is_paired).filter(|(_, is_paired)| !is_paired).collect();
        for (second, _) in &only_seconds {
            report.add_only(&second.node);
        }

        let differing = report.releases.len();
        let text =
            format!("{}Releases: {}. Different: {differing}.\n", report.text(), firsts.len() + only_seconds.len());
        Ok(self.flags.print(invocation, &report, &text, differing))
    }
}

/// Only the charts of releases whose values differ are rendered for that.
async fn hide_secret_content(
    services: &Arc<Services>,
    sides: [&mut Vec<Release>; 2],
    partners: &[Option<usize>],
) -> Result<()> {
    let pairs = partners.iter().enumerate().filter_map(|(first, second)| Some([first, (*second)?]));
    let pairs = Vec::from_iter(
        pairs.filter(|[first, second]| !sides[0][*first].declared.has_values_of(&sides[1][*second].declared)),
    );
    for (side, releases) in sides.into_iter().enumerate() {
        let finding = Vec::from_iter(pairs.iter().map(|pair| SecretContent::of(services, &releases[pair[side]].node)));
        let found: Vec<_> = futures::stream::iter(finding).buffered(at_once(services)).try_collect().await?;
        for (pair, content) in pairs.iter().zip(found) {
            content.hide_in(&mut releases[pair[side]].declared);
        }
    }
    Ok(())
}

async fn releases(services: &Arc<Services>, environment: &str) -> Result<(Vec<Release>, Workspace)> {
    let mut releases = Vec::new();
    let evaluate = async |workspace: &Workspace, slots: &[usize]| {
        let nodes: Vec<Node> = slots.iter().flat_map(|slot| workspace.wanted(*slot)).cloned().collect();
        let evaluate = move |services: &Services| {
            let one = |node: &Node| release(services, node).map_err(|error| error.context(&node.id));
            nodes.par_iter().map(one).collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()
        };
        releases.extend(services.compute(evaluate).await?);
        Ok(())
    };
    let in_environment = |error: Diagnostic| error.context(format_args!("environment `{environment}`"));
    let workspace = VISIT.files_of(environment, services, evaluate).await.map_err(in_environment)?;

    // A mistyped name would otherwise read as an environment without releases.
    if workspace.project.slots.iter().all(|slot| slot.file().is_none()) {
        return Err(explain_no_match(&workspace.project, &workspace.options));
    }
    Ok((releases, workspace))
}

fn release(services: &Services, node: &Node) -> Result<Release> {
    let node = Node { release: capture::locked(services, node)?, ..node.clone() };
    let mut declared = Declared::new(&node);
    declared.set("version", node.release.spec.version.encode());
    capture::describe(services, &node, &mut declared)?;
    Ok(Release { node, declared })
}
