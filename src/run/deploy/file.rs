//! The start and end of a state file's turn, with the hooks around its releases.

use std::sync::Arc;

use super::replan::Replanned;
use super::task::Task;
use super::{Context, EnvironmentRun, Mode};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::Node;
use crate::hook::HookEvent;
use crate::run::project::hooks::Hooks;
use crate::state::StateFile;

pub enum Opening {
    /// The project was read again, so the steps must be worked out anew.
    Reshaped,
    Ready(FirstHooks),
}

/// The releases whose hooks come before all work in a file.
pub struct FirstHooks(Vec<Node>);

impl FirstHooks {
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
    pub async fn run(self, hooks: &Hooks, mode: Mode) -> Result<()> {
        for node in &self.releases {
            hooks.clean_up_or_warn(node, mode.command()).await;
        }
        hooks.clean_up((&self.file).into(), mode.command(), self.error.as_ref()).await
    }
}

impl EnvironmentRun {
    pub(super) async fn open_file(&mut self, slot: usize) -> Result<Opening> {
        let context = self.context.clone();
        let world = &context.services.world;
        let is_unknown = self.file(slot).is_some_and(|file| file.unknown.is_some());
        let has_news = world.activity.now().has_news_since(self.planned_at);
        if !context.request.mode.goes_backward() && (is_unknown || has_news || self.may_prepare_again(slot)) {
            self.follow_earlier_hooks(slot)?;
            // Earlier releases may have filled a secret store.
            if has_news && !self.workspace.selected(slot).is_empty() || is_unknown {
                world.secrets.forget();
            }
            if self.workspace.is_stale(slot) {
                let pins = self.file_mut(slot).pins.clone();
                let begun = self.files.iter().filter(|(_, file)| file.started).map(|(key, _)| key);
                context.services.with_pins(&pins, self.workspace.read_again(slot, begun)).await?;
                self.follow_graph();
                return Ok(Opening::Reshaped);
            }
            self.file_mut(slot).unknown = None;
            if let Replanned::Prepared = self.plan_again(slot).await? {
                return Ok(Opening::Reshaped);
            }
        }

        self.file_mut(slot).started = true;
        self.aim_hooks(slot)?;
        let tasks: Vec<&Task> = self.tasks_of(slot).into_iter().map(|id| &self.tasks[id]).collect();
        let nodes = match context.request.mode {
            Mode::Apply if tasks.iter().any(|task| task.has_work()) => self.last_group_first(slot),
            Mode::Destroy => {
                tasks.iter().filter(|task| !task.has_work()).filter_map(|task| task.node.clone()).collect()
            }
            _ => Vec::new(),
        };
        Ok(Opening::Ready(FirstHooks(nodes)))
    }

    /// helmfile's reverse order, which keeps the order of the file within each group.
    fn last_group_first(&self, slot: usize) -> Vec<Node> {
        let mut order = self.workspace.selected(slot).to_vec();
        order.sort_by_key(|node| std::cmp::Reverse(self.workspace.group_of(*node)));
        order.into_iter().filter_map(|node| self.tasks[self.task_of[node]?].node.clone()).collect()
    }

    /// The end of a file at its own turn. It waits for the end of the run if it could take away what the
    /// `prepare` hooks of another file have already put in place. A context that it chose must be given back in time.
    pub(super) fn early_closing(&mut self, slot: usize) -> Option<Closing> {
        let key = self.workspace.key(slot);
        let is_waiting =
            |(other, file): (_, &super::FileState)| other != key && file.has_prepare_hooks && file.to_clean.is_some();
        let cleans_up = self.workspace.hook_subjects(slot).iter().any(|subject| subject.listens(HookEvent::Cleanup));
        let has_rivals = cleans_up && (self.context.wave.is_some() || self.files.iter().any(is_waiting));
        let switches_context = self.file(slot).is_some_and(|file| file.switches_context);
        let is_done = self.tasks_of(slot).iter().all(|id| self.tasks[*id].ending().is_some());
        if is_done && (!has_rivals || switches_context) { self.closing(slot) } else { None }
    }

    pub(super) fn closing(&mut self, slot: usize) -> Option<Closing> {
        let (mode, state) = (self.context.request.mode, self.file_mut(slot));
        let (file, started) = (state.to_clean.take()?, state.started);
        let tasks: Vec<&Task> = self.tasks_of(slot).into_iter().map(|id| &self.tasks[id]).collect();
        let was_left_alone = |task: &Task| task.has_succeeded() && task.executed().is_none();
        let is_due = |task: &&&Task| match mode {
            Mode::Diff => task.plan().is_some() && !task.uninstalls(),
            Mode::Apply => started && was_left_alone(task) && tasks.iter().any(|task| task.has_work()),
            Mode::Sync => started && was_left_alone(task),
            Mode::Destroy | Mode::Rollback => false,
        };
        let releases = tasks.iter().filter(is_due).filter_map(|task| task.node.clone()).collect();
        let blocked = tasks.iter().find(|task| task.is_blocked() && mode != Mode::Diff && !started);
        let blocked = blocked.map(|task| Diagnostic::new(format!("release `{}` is blocked", task.id)));
        let error =
            tasks.iter().find_map(|task| task.error().cloned()).or(blocked).or_else(|| self.errors.first().cloned());
        Some(Closing { releases, file, error })
    }
}
