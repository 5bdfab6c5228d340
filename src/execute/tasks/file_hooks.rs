//! The hooks that start and end a state file's turn.

use std::cmp::Reverse;
use std::sync::Arc;

use super::list::Tasks;
use super::task::Task;
use crate::diagnostic::{Diagnostic, Result};
use crate::execute::files::StateFiles;
use crate::execute::request::Context;
use crate::graph::Node;
use crate::hook::HookEvent;
use crate::plan::schedule::files::Stage;
use crate::plan::schedule::{Mode, hooks};
use crate::project::Workspace;
use crate::state::StateFile;

/// The releases whose hooks come before all work in a file.
pub struct Opening(Vec<Node>);

impl Opening {
    pub fn of(tasks: &Tasks, workspace: &Workspace, slot: usize) -> Self {
        let mode = tasks.context().request.mode;
        let mut ids = tasks.in_file(slot).to_vec();
        // helmfile's reverse order, which keeps the order of the file within each group.
        if mode == Mode::Apply {
            ids.sort_by_key(|id| Reverse(tasks.node_of(*id).map(|node| workspace.group_of(node))));
        }

        let all = Vec::from_iter(ids.iter().map(|id| for_hooks(&tasks[*id])));
        let opening = ids.iter().map(|id| &tasks[*id]).filter(|task| hooks::opens_with(mode, for_hooks(task), &all));
        Self(opening.filter_map(|task| task.node.clone()).collect())
    }

    pub async fn run(self, Context { services, hooks, request, .. }: &Context) -> Result<()> {
        for node in &self.0 {
            if request.mode == Mode::Destroy {
                hooks.clean_up_or_warn(node, "delete").await;
            } else {
                let firing = hooks.fire(node.into(), HookEvent::Preapply, "apply", None, &services.cancel);
                firing.await.map_err(|error| error.context(&node.id))?;
            }
        }
        Ok(())
    }
}

/// The `cleanup` hooks that end a file.
pub struct Closing {
    releases: Vec<Node>,
    file: Arc<StateFile>,
    error: Option<Diagnostic>,
}

impl Closing {
    /// Nothing if they are not due, or were taken before. They are told of `failure`, unless a release has its own.
    pub fn take(tasks: &Tasks, files: &mut StateFiles, slot: usize, failure: Option<&Diagnostic>) -> Option<Self> {
        let file = files.take_to_clean(slot)?;
        let (mode, started) = (tasks.context().request.mode, matches!(files.stage(slot), Stage::Started));
        let own = Vec::from_iter(tasks.in_file(slot).iter().map(|id| &tasks[*id]));

        let all = Vec::from_iter(own.iter().copied().map(for_hooks));
        let is_due = |task: &&&Task| hooks::closes_with(mode, for_hooks(task), &all, started);
        let releases = own.iter().filter(is_due).filter_map(|task| task.node.clone()).collect();

        let blocked = own.iter().find(|task| task.is_blocked() && mode != Mode::Diff && !started);
        let blocked = blocked.map(|task| Diagnostic::new(format!("release `{}` is blocked", task.id)));
        let error = own.iter().find_map(|task| task.error().cloned()).or(blocked).or_else(|| failure.cloned());
        Some(Self { releases, file, error })
    }

    pub async fn run(self, Context { hooks, request, .. }: &Context) -> Result<()> {
        for node in &self.releases {
            hooks.clean_up_or_warn(node, request.mode.command()).await;
        }
        hooks.clean_up((&self.file).into(), request.mode.command(), self.error.as_ref()).await
    }
}

fn for_hooks(task: &Task) -> hooks::Release {
    hooks::Release {
        is_planned: task.plan().is_some(),
        has_work: task.has_work(),
        uninstalls: task.uninstalls(),
        was_left_alone: task.has_succeeded() && task.executed().is_none(),
    }
}
