//! The one pipeline of `diff`, `apply`, `sync`, `destroy` and each environment of a rollout.

mod approval;
mod blockers;
mod file_turn;
mod planning;
mod prune;
mod scheduler;
mod task;
mod turn;
mod undo;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

pub(super) use approval::approve;
use indexmap::IndexMap;

use self::task::Task;
use super::project::disk::Pins;
use super::project::hooks::{Hooks, Moment};
use super::{Services, Summary, UnknownFile, Workspace};
use crate::diagnostic::Diagnostic;
use crate::graph::{NeedsPolicy, ReleaseId, Shard, explain_no_match};
use crate::state::{FileKey, StateFile};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Diff,
    Apply,
    Sync,
    Destroy,
}

impl Mode {
    /// `.HelmfileCommand`, outside the steps of a release.
    pub fn command(self) -> &'static str {
        match self {
            Self::Diff => "diff",
            Self::Apply => "apply",
            Self::Sync => "sync",
            Self::Destroy => "destroy",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub mode: Mode,
    pub needs: NeedsPolicy,
    pub shard: Option<Shard>,
    pub keep_going: bool,
    pub prune: bool,
    /// `destroy --skip-charts`, which also skips the `prepare` hooks and the global `cleanup`.
    pub skip_charts: bool,
    pub save_to: Option<PathBuf>,
}

/// What the tasks of one environment share.
struct Context {
    services: Arc<Services>,
    hooks: Arc<Hooks>,
    request: Request,
    environment: String,
    wave: Option<String>,
    /// Says whose releases these are, for `--prune`.
    mark: Option<String>,
}

#[derive(Default)]
struct FileState {
    /// Set once its `prepare` hooks have succeeded, until its global `cleanup` has run.
    to_clean: Option<Arc<StateFile>>,
    has_prepare_hooks: bool,
    /// What its own and earlier `prepare` hooks wrote, which later ones may have overwritten since.
    pins: Pins,
    /// Why it could not be planned, and what may yet cure that.
    unknown: Option<(Diagnostic, String)>,
    started: bool,
}

pub(super) struct EnvironmentRun {
    context: Arc<Context>,
    workspace: Workspace,
    /// Entries are only added, so an index names a file or task for the whole run.
    files: IndexMap<FileKey, FileState>,
    tasks: IndexMap<(FileKey, ReleaseId), Task>,
    /// The task of each node of the graph.
    task_of: Vec<Option<usize>>,
    /// The tasks that changed something, in the order in which they finished.
    changed: Vec<usize>,
    errors: Vec<Diagnostic>,
    /// When the plan was complete, and when each context's APIs were last discovered.
    planned_at: Moment,
    discovered_at: HashMap<String, Moment>,
    executed: bool,
}

pub async fn deploy(services: &Arc<Services>, request: Request) -> Summary {
    let mut deployment = match EnvironmentRun::load(services, request, &services.options.environment, None).await {
        Ok(deployment) => deployment,
        Err(error) => return error.into(),
    };
    deployment.plan().await;
    let is_whole = deployment.context.request.shard.is_none();
    match approve(&[&deployment], is_whole).await {
        Ok(true) => deployment.execute().await,
        Ok(false) => {}
        Err(error) => deployment.errors.push(error),
    }
    deployment.finish().await
}

impl EnvironmentRun {
    /// The tasks in helmfile's order, and those of `--prune` last.
    fn tasks(&self) -> impl Iterator<Item = &Task> {
        let nodes = (0..self.workspace.project.slots.len()).flat_map(|slot| self.workspace.selected(slot));
        let named = nodes.filter_map(|node| self.task_of[*node]).map(|number| &self.tasks[number]);
        named.chain(self.tasks.values().filter(|task| task.node.is_none()))
    }

    /// The numbers of a file's tasks, in helmfile's order.
    fn tasks_of(&self, slot: usize) -> Vec<usize> {
        self.workspace.selected(slot).iter().filter_map(|node| self.task_of[*node]).collect()
    }

    fn file_mut(&mut self, slot: usize) -> &mut FileState {
        self.files.entry(self.workspace.key(slot).clone()).or_default()
    }

    fn file(&self, slot: usize) -> Option<&FileState> {
        self.files.get(self.workspace.key(slot))
    }

    pub fn has_failed(&self) -> bool {
        !self.errors.is_empty() || self.tasks().any(|task| task.error.is_some())
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn summary(&self) -> Summary {
        let unknown = |(slot, state): (usize, &crate::state::Slot)| {
            let (cause, known_after) = self.file(slot)?.unknown.clone()?;
            Some(UnknownFile { name: state.name.clone(), known_after, cause })
        };
        let unknown_files: Vec<_> = self.workspace.project.slots.iter().enumerate().filter_map(unknown).collect();
        let is_empty = self.tasks().next().is_none() && unknown_files.is_empty() && self.errors.is_empty();
        // A shard may be left with nothing, when there are more jobs than parts.
        let is_spare = self.context.request.shard.is_some() && self.workspace.had_selected;
        Summary {
            records: self.tasks().map(|task| task.record(&self.context)).collect(),
            unknown_files,
            errors: self.errors.clone(),
            no_match: (is_empty && !is_spare)
                .then(|| explain_no_match(&self.workspace.project, &self.workspace.options)),
            executed: self.executed,
        }
    }

    /// Runs the cleanup hooks that are still due, and gives each release its outcome.
    pub async fn finish(mut self) -> Summary {
        let Context { hooks, request, services, .. } = &*self.context.clone();
        for slot in self.workspace.slots_in_turn() {
            if let Some(closing) = self.closing(slot) {
                self.errors.extend(closing.run(hooks, request.mode).await.err());
            }
        }
        if request.mode != Mode::Diff {
            self.tasks.values_mut().for_each(Task::give_up);
        }
        if services.cancel.is_stopped() {
            self.errors.retain(|error| !error.is_cancellation());
            self.errors.push(Diagnostic::new("the run was stopped by a signal").hint("run it again to finish the job"));
        }
        self.summary()
    }
}
