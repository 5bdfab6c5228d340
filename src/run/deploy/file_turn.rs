//! The start and end of a state file's turn: planning it again, and the hooks around its releases.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::approval::confirm;
use super::task::{ChartUse, Task};
use super::{Context, EnvironmentRun, Mode};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::Node;
use crate::hook::HookEvent;
use crate::release::Intent;
use crate::run::project::hooks::Hooks;
use crate::run::{Event, Outcome, Summary};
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
        let is_unknown = self.file(slot).is_some_and(|file| file.unknown.is_some());
        if context.request.mode != Mode::Destroy && (is_unknown || context.hooks.now() != self.planned_at) {
            let pins = self.file_mut(slot).pins.clone();
            if context.services.world.has_asked_outside() && !self.workspace.selected(slot).is_empty() || is_unknown {
                context.services.world.secrets.forget();
            }
            if self.workspace.is_stale(slot) {
                let begun = self.files.iter().filter(|(_, file)| file.started).map(|(key, _)| key);
                context.services.with_pins(&pins, self.workspace.read_again(slot, begun)).await?;
                self.follow_graph();
                return Ok(Opening::Reshaped);
            }
            self.file_mut(slot).unknown = None;
            self.plan_again(slot).await?;
        }
        self.file_mut(slot).started = true;
        let tasks: Vec<&Task> = self.tasks_of(slot).into_iter().map(|number| &self.tasks[number]).collect();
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
        let (groups, mut order) = (self.workspace.graph.groups(), self.workspace.selected(slot).to_vec());
        order.sort_by_key(|node| std::cmp::Reverse(groups[*node]));
        order.into_iter().filter_map(|node| self.tasks[self.task_of[node]?].node.clone()).collect()
    }

    /// Plans again as far as earlier changes can have affected the file.
    async fn plan_again(&mut self, slot: usize) -> Result<()> {
        let (context, hooks_before) = (self.context.clone(), self.context.hooks.now().hooks);
        let was_prepared = self.file_mut(slot).to_clean.is_some();
        self.prepare_file(slot).await?;
        let numbers = self.tasks_of(slot);
        self.discover_again(&numbers).await;
        let before: Vec<_> = numbers.iter().map(|number| self.tasks[*number].record(&context)).collect();
        for number in &numbers {
            let task = &mut self.tasks[*number];
            let is_outdated = task.plan.as_ref().is_some_and(|plan| context.services.engine.is_outdated(plan));
            // Only a hook may send a release elsewhere, and not someone who switches contexts meanwhile.
            let is_rerouted = hooks_before != self.planned_at.hooks
                && (task.prepared.as_ref().zip(task.plan.as_ref()))
                    .is_some_and(|(prepared, plan)| context.services.engine.is_rerouted(&prepared.input, plan));
            if task.is_twin || is_rerouted || is_outdated && task.intent(context.request.mode) != Intent::Uninstall {
                task.plan = None;
            }
        }
        // What its hooks made up front may be gone from the disk by now.
        let keeps = was_prepared && self.file_mut(slot).has_prepare_hooks && context.hooks.now().hooks == hooks_before;
        let pins = if was_prepared { self.file_mut(slot).pins.clone() } else { Default::default() };
        let chart_use = if keeps { ChartUse::KeepUnlessGenerated } else { ChartUse::Fetch };
        context.services.with_pins(&pins, self.plan_tasks(&numbers, chart_use)).await;
        self.put_off_releases();
        self.reconsider_blockers().await;
        let after = numbers.iter().map(|number| self.tasks[*number].record(&context));
        let differs = |(old, new): &(&crate::run::ReleaseReport, crate::run::ReleaseReport)| {
            (old.action, &old.diffs, &old.blockers) != (new.action, &new.diffs, &new.blockers)
        };
        let records = before.iter().zip(after).filter(differs).map(|(_, new)| new).collect();
        self.accept(slot, &Summary { records, ..Summary::default() }).await
    }

    /// Holds the new plan of a file to the rules of the first.
    async fn accept(&self, slot: usize, changed: &Summary) -> Result<()> {
        let (context, name) = (&self.context, &self.workspace.project.slots[slot].name);
        if changed.has_work() {
            context.services.tell(Event::Replanned(changed));
        }
        let tasks: Vec<&Task> = self.tasks_of(slot).into_iter().map(|number| &self.tasks[number]).collect();
        tasks.iter().try_for_each(|task| task.keep_to_saved_plan(context))?;
        let has_failed = !context.request.keep_going && tasks.iter().any(|task| task.error.is_some());
        if has_failed || tasks.iter().any(|task| task.is_blocked()) {
            return Err(Diagnostic::new(format!("{name} was not applied, because its plan failed at its turn")));
        }
        if changed.has_work() && !confirm(&context.services, "Make these changes too?").await? {
            return Err(Diagnostic::new(format!("{name} was not applied, because its new plan was declined")));
        }
        Ok(())
    }

    async fn discover_again(&mut self, numbers: &[usize]) {
        let (now, planned_at) = (self.context.hooks.now(), self.planned_at);
        let contexts: BTreeSet<String> =
            numbers.iter().map(|number| self.tasks[*number].id.kube_context.clone()).collect();
        let is_behind =
            |context: &&String| self.discovered_at.insert((*context).clone(), now).unwrap_or(planned_at) != now;
        let behind: Vec<&String> = contexts.iter().filter(is_behind).collect();
        let engine = &self.context.services.engine;
        let failed = futures::future::join_all(behind.iter().map(|context| engine.refresh(context))).await;
        // A plan that is made anew meets the same failure, and reports it with its release.
        for (context, _) in behind.iter().zip(failed).filter(|(_, outcome)| outcome.is_err()) {
            let affected: Vec<_> =
                numbers.iter().filter(|number| self.tasks[**number].id.kube_context == **context).collect();
            affected.into_iter().for_each(|number| self.tasks[*number].plan = None);
        }
    }

    /// The end of a file at its own turn. It waits for the end of the run if it could take away what the
    /// `prepare` hooks of another file have already put in place.
    pub(super) fn early_closing(&mut self, slot: usize) -> Option<Closing> {
        let key = self.workspace.key(slot);
        let is_waiting =
            |(other, file): (_, &super::FileState)| other != key && file.has_prepare_hooks && file.to_clean.is_some();
        let has_rivals = self.files.iter().any(is_waiting) || self.context.wave.is_some();
        let is_done = self.tasks_of(slot).iter().all(|number| self.tasks[*number].outcome.is_some());
        if is_done && !has_rivals { self.closing(slot) } else { None }
    }

    pub(super) fn closing(&mut self, slot: usize) -> Option<Closing> {
        let (mode, state) = (self.context.request.mode, self.file_mut(slot));
        let (file, started) = (state.to_clean.take()?, state.started);
        let tasks: Vec<&Task> = self.tasks_of(slot).into_iter().map(|number| &self.tasks[number]).collect();
        let was_left_alone = |task: &Task| task.outcome == Some(Outcome::Ok) && task.executed.is_none();
        let is_due = |task: &&&Task| match mode {
            Mode::Diff => task.plan.is_some() && task.intent(mode) != Intent::Uninstall,
            Mode::Apply => started && was_left_alone(task) && tasks.iter().any(|task| task.has_work()),
            Mode::Sync => started && was_left_alone(task),
            Mode::Destroy => false,
        };
        let releases = tasks.iter().filter(is_due).filter_map(|task| task.node.clone()).collect();
        let blocked = tasks.iter().find(|task| task.is_blocked() && mode != Mode::Diff && !started);
        let blocked = blocked.map(|task| Diagnostic::new(format!("release `{}` is blocked", task.id)));
        let error =
            tasks.iter().find_map(|task| task.error.clone()).or(blocked).or_else(|| self.errors.first().cloned());
        Some(Closing { releases, file, error })
    }
}
