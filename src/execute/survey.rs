//! Reads what is deployed in several environments, for the commands that only look.

use std::sync::Arc;

use futures::StreamExt;
use futures::future::join_all;

use super::prune::orphans;
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::{Input, Stored};
use crate::graph::{Node, ReleaseId, explain_no_match};
use crate::project::visit::{HookLevel, Visit};
use crate::project::{Services, Workspace, capture, environments};

/// Each may hold a whole record while it is read.
const AT_ONCE: usize = 32;

pub struct Surveyed {
    pub environment: String,
    /// Absent for an orphan.
    pub node: Option<Node>,
    pub stored: Stored,
}

#[derive(Default)]
pub struct Survey {
    pub environments: Vec<String>,
    pub releases: Vec<Surveyed>,
    /// An environment or a cluster that cannot be read does not hide the others.
    pub errors: Vec<Diagnostic>,
    /// Why no environment has a selected release.
    pub no_match: Option<Diagnostic>,
}

#[derive(Default)]
pub struct Scope<'a> {
    pub release: Option<&'a str>,
    pub with_orphans: bool,
}

type Wanted = (String, Option<Node>, Input);

impl Survey {
    /// It runs no hook, fetches no chart and reads no release's values.
    pub async fn take(services: &Arc<Services>, scope: Scope<'_>) -> Result<Self> {
        let mut survey = Self { environments: environments::chosen(services).await?, ..Self::default() };
        super::in_order_of_waves(services, &mut survey.environments);
        let visit = Visit { command: "list", needs: None, hooks: HookLevel::None };
        let mut workspaces = Vec::new();
        for environment in survey.environments.clone() {
            match visit.files_of(&environment, services, async |_, _| Ok(())).await {
                Ok(workspace) => workspaces.push(workspace),
                Err(error) if error.is_cancellation() => return Err(error),
                Err(error) => survey.errors.push(error.context(format_args!("environment `{environment}`"))),
            }
        }
        let why_none = workspaces.last().map(|last| match scope.release {
            Some(name) if last.had_selected => {
                Diagnostic::new(format!("there is no release `{name}`")).hint("`orch list` shows the releases")
            }
            _ => explain_no_match(&last.project, &last.options),
        });

        let mut wanted = Vec::new();
        for found in join_all(workspaces.into_iter().map(|workspace| wanted_in(services, workspace, &scope))).await {
            for one in found {
                wanted.extend(survey.note(one));
            }
        }
        survey.no_match = why_none.filter(|_| wanted.is_empty() && survey.errors.is_empty());

        let read = async |(environment, node, input): Wanted| {
            Ok(Surveyed { environment, node, stored: services.engine.stored(&input).await? })
        };
        for one in join_all(wanted.into_iter().map(read)).await {
            let found = survey.note(one);
            survey.releases.extend(found);
        }
        Ok(survey)
    }

    /// All releases of a cluster that is down fail alike, and it is named once.
    pub fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| (!self.errors.contains(&error)).then(|| self.errors.push(error))).ok()
    }
}

async fn wanted_in(services: &Arc<Services>, workspace: Workspace, scope: &Scope<'_>) -> Vec<Result<Wanted>> {
    let environment = workspace.options.environment.clone();
    let nodes = (0..workspace.project.slots.len()).flat_map(|slot| workspace.selected(slot));
    let nodes = nodes.map(|index| workspace.graph.node(*index));
    let nodes: Vec<&Node> = nodes.filter(|node| scope.release.is_none_or(|name| node.id.answers_to(name))).collect();
    services.engine.preload(&Vec::from_iter(nodes.iter().map(|node| node.id.clone()))).await;

    let declared =
        |node: &&Node| Ok((environment.clone(), Some((*node).clone()), capture::address(services, node)?.input));
    let mut wanted: Vec<Result<Wanted>> = nodes.iter().map(declared).collect();
    if scope.with_orphans {
        let orphan = |id: ReleaseId| Ok((environment.clone(), None, Input { id, ..Input::default() }));
        match orphans(&workspace).await {
            Ok(ids) => wanted.extend(ids.into_iter().map(orphan)),
            Err(error) => wanted.push(Err(error)),
        }
    }
    wanted
}

/// Runs `reads` side by side, and gives their results in order.
pub async fn read_all<T>(reads: impl IntoIterator<Item = impl Future<Output = T>>) -> Vec<T> {
    futures::stream::iter(reads).buffered(AT_ONCE).collect().await
}
