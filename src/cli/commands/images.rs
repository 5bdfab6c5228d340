//! `orch images`

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use clap::Args;
use futures::StreamExt;

use super::OutputFlags;
use crate::cli::{Invocation, Status};
use crate::diagnostic::mask::{self, MASK};
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::side_by_side;
use crate::graph::Node;
use crate::manifest;
use crate::preview;
use crate::project::flags::Flags;
use crate::project::visit::{HookLevel, Visit, at_once};
use crate::project::{Services, Workspace, capture, environments};
use crate::report::images::Images as Report;
use crate::source::Presence;

pub const EXAMPLES: &str = "\
Examples:
  orch -e '*' images --output json    List the images of the whole fleet, for a scanner or a mirror
  orch -e prod images --check         Fail if a registry lacks one";

/// Charts are rendered as for `template`, so its hooks run.
const VISIT: Visit = Visit { command: "template", needs: None, hooks: HookLevel::All };

#[derive(Args)]
pub struct Images {
    /// Ask each image's registry, and exit 1 if one is not there
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    output: OutputFlags,
}

impl Images {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let services = invocation.start(Flags { offline: true, ..Flags::default() })?;
        services.warm_up_helm();

        let (mut users, mut errors) = (BTreeMap::<String, Vec<Node>>::new(), Vec::new());
        let mut workspaces = Vec::new();
        for environment in environments::chosen(&services).await? {
            let in_environment = |error: Diagnostic| error.context(format_args!("environment `{environment}`"));
            let render = async |workspace: &Workspace, slots: &[usize]| {
                let nodes = slots.iter().flat_map(|slot| workspace.wanted(*slot));
                let renders = nodes.map(async |node| (node, images_of(&services, node.clone()).await));
                for (node, images) in
                    futures::stream::iter(renders).buffered(at_once(&services)).collect::<Vec<_>>().await
                {
                    match images {
                        Ok(images) => {
                            images.into_iter().for_each(|image| users.entry(image).or_default().push(node.clone()))
                        }
                        Err(error) if error.is_cancellation() => return Err(error),
                        Err(error) => errors.push(in_environment(error.context(&node.id))),
                    }
                }
                Ok(())
            };
            match VISIT.files_of(&environment, &services, render).await {
                Ok(workspace) => workspaces.push(workspace),
                Err(error) if error.is_cancellation() => return Err(error),
                Err(error) => errors.push(in_environment(error)),
            }
        }
        if let Some(last) =
            workspaces.last().filter(|_| errors.is_empty() && workspaces.iter().all(|one| !one.had_selected))
            && invocation.status_of(last) == Status::NoMatch
        {
            return Ok(Status::NoMatch);
        }

        let users = Arc::new(Vec::from_iter(users));
        let presences = if self.check { check(&services, users.clone()).await? } else { Vec::new() };
        let mut report = Report::default();
        report.errors = errors.iter().map(|error| mask::apply(&error.to_string()).into_owned()).collect();
        for (index, (image, nodes)) in users.iter().enumerate() {
            report.add(image, nodes, presences.get(index));
            match presences.get(index) {
                Some(Presence::Missing(reason)) => {
                    let error = Diagnostic::new(format!("the image {image} is missing: {reason}"));
                    errors.push(nodes.iter().fold(error, |error, node| error.at(node.origin())));
                }
                Some(Presence::Unknown(cause)) => {
                    services.warn(cause.clone().context(format_args!("cannot check {image}")))
                }
                Some(Presence::There) | None => {}
            }
        }
        self.output.print(invocation, &report, &report.text());
        Ok(super::status_after(invocation, &errors, Status::Done))
    }
}

async fn images_of(services: &Arc<Services>, node: Node) -> Result<BTreeSet<String>> {
    let captured = services.compute(move |services| capture::offline(services, &node)).await?;
    let manifest = preview::render(services, &captured.input).await?.manifest;
    let images = manifest::images(manifest.objects.iter().chain(&manifest.hooks));
    let shown = |image: String| match image.contains("ref+") {
        true => MASK.to_owned(),
        false => captured.input.secrets.hide(&image),
    };
    Ok(images.into_iter().map(shown).collect())
}

async fn check(services: &Arc<Services>, users: Arc<Vec<(String, Vec<Node>)>>) -> Result<Vec<Presence>> {
    let ask = move |services: &Services| {
        let find = |(image, nodes): &(String, Vec<Node>)| match nodes.first() {
            _ if image.contains(MASK) => {
                Presence::Unknown(Diagnostic::new("a secret that is not opened here names it"))
            }
            Some(node) => services.world.sources.find_image(image, &capture::chart_request(services, node)),
            None => Presence::There,
        };
        Ok(side_by_side(&users, find))
    };
    services.compute(ask).await
}
