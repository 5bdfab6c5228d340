//! Plans every release before the first change.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use futures::{FutureExt, StreamExt};

use super::task::{ChartUse, Task};
use super::{Context, EnvironmentRun, Mode, Request, prune};
use crate::diagnostic::{Diagnostic, Result};
use crate::hook::HookEvent;
use crate::run::config::Order;
use crate::run::project::disk::Pins;
use crate::run::project::hooks::{Moment, Subject};
use crate::run::project::workspace::Selection;
use crate::run::visit::at_once;
use crate::run::{Event, Services, Workspace, settings};

impl EnvironmentRun {
    pub async fn load(
        services: &Arc<Services>,
        request: Request,
        environment: &str,
        wave: Option<&str>,
    ) -> Result<Self> {
        if request.prune {
            prune::check_request(services, &request)?;
        }
        let selection =
            Selection { needs: Some(request.needs), shard: request.shard, reversed: request.mode == Mode::Destroy };
        let workspace = Workspace::load(services, environment, selection).await?;
        let context = Context {
            services: services.clone(),
            hooks: workspace.hooks.clone(),
            request,
            environment: environment.to_owned(),
            wave: wave.map(str::to_owned),
            mark: prune::mark(services, environment),
        };
        let mut deployment = Self {
            context: Arc::new(context),
            workspace,
            files: Default::default(),
            tasks: Default::default(),
            task_of: Vec::new(),
            changed: Vec::new(),
            errors: Vec::new(),
            planned_at: Moment::default(),
            discovered_at: HashMap::new(),
            executed: false,
        };
        deployment.follow_graph();
        Ok(deployment)
    }

    pub fn has_prepare_hooks(&self) -> bool {
        (0..self.workspace.project.slots.len()).any(|slot| prepares(&self.workspace, slot))
    }

    /// Failures end up in the summary.
    pub async fn plan(&mut self) {
        let services = self.context.services.clone();
        services.tell(Event::Busy("planning"));
        if let Err(error) = self.plan_all().await {
            self.errors.push(error);
        }
        self.planned_at = self.workspace.settle();
        services.tell(Event::Busy(""));
    }

    async fn plan_all(&mut self) -> Result<()> {
        let (mut visited, mut pins) = (HashSet::new(), Pins::new());
        loop {
            let batch = self.workspace.next_batch(&mut visited, prepares).await?;
            self.follow_graph();
            let faults = batch.iter().filter_map(|slot| self.workspace.fault(*slot));
            if let Some(fault) = faults.into_iter().find(|fault| !fault.is_volatile()) {
                return Err(fault);
            }
            if batch.is_empty() {
                break;
            }
            let (began, mut failures) = (SystemTime::now(), Vec::new());
            let mut numbers = Vec::new();
            for slot in &batch {
                match self.prepare_file(*slot).await {
                    Ok(()) => numbers.extend(self.tasks_of(*slot)),
                    Err(error) => failures.push((*slot, error)),
                }
            }
            self.plan_tasks(&numbers, self.chart_use(batch[0])).await;
            if prepares(&self.workspace, batch[0]) {
                pins.extend(self.context.services.world.disk.written_since(began));
            }
            batch.iter().for_each(|slot| self.file_mut(*slot).pins.clone_from(&pins));
            failures.into_iter().try_for_each(|(slot, error)| self.put_off_file(slot, error))?;
        }
        self.put_off_releases();
        self.reconsider_blockers().await;
        self.find_collisions();
        self.warn_of_twins();
        if self.context.request.prune {
            self.plan_pruning().await?;
        }
        Ok(())
    }

    /// Gives each selected node of the graph its task.
    pub(super) fn follow_graph(&mut self) {
        let graph = self.workspace.graph.clone();
        let twins: HashSet<usize> = graph.twins.iter().map(|(_, later)| *later).collect();
        self.task_of = vec![None; graph.nodes().count()];
        for slot in 0..self.workspace.project.slots.len() {
            let (key, started) = (self.workspace.key(slot).clone(), self.file_mut(slot).started);
            let selected = self.workspace.selected(slot);
            let preapplies = matches!(self.context.request.mode, Mode::Apply | Mode::Diff)
                && selected.iter().any(|index| Subject::from(graph.node(*index)).listens(HookEvent::Preapply));
            for index in selected {
                let (node, key) = (graph.node(*index), (key.clone(), graph.node(*index).id.clone()));
                if !started {
                    let task = self
                        .tasks
                        .entry(key.clone())
                        .or_insert_with(|| Task { id: node.id.clone(), ..Task::default() });
                    task.redeclared |= task.node.as_ref().is_some_and(|old| !Arc::ptr_eq(&old.release, &node.release));
                    task.hooks_come_first |= preapplies || Subject::from(node).listens(HookEvent::Presync);
                    let needs = graph.needs_of(*index).map(|need| graph.node(need)).filter(|need| need.selected);
                    (task.node, task.is_twin) = (Some(node.clone()), twins.contains(index));
                    task.needs = needs.map(|need| need.id.clone()).collect();
                }
                self.task_of[*index] = self.tasks.get_index_of(&key);
            }
        }
    }

    /// Runs the file's `prepare` hooks that have not run yet.
    pub(super) async fn prepare_file(&mut self, slot: usize) -> Result<()> {
        if let Some(fault) = self.workspace.fault(slot) {
            return Err(fault);
        }
        let Context { services, hooks, request, .. } = &*self.context.clone();
        if request.skip_charts {
            return Ok(());
        }
        for subject in self.workspace.hook_subjects(slot) {
            hooks.prepare(self.workspace.key(slot), subject, request.mode.command()).await?;
        }
        self.workspace.wanted(slot).for_each(|node| settings::warn_of_idle_settings(services, node));
        let (file, has_hooks) = (self.workspace.project.slots[slot].file().cloned(), prepares(&self.workspace, slot));
        let state = self.file_mut(slot);
        (state.to_clean, state.has_prepare_hooks, state.unknown) = (file, has_hooks, None);
        Ok(())
    }

    /// Hooks of later files, or of other environments, all run before this file's releases do.
    fn chart_use(&self, slot: usize) -> ChartUse {
        let mut later = slot + 1..self.workspace.project.slots.len();
        let has_rivals = self.context.wave.is_some() || later.any(|other| prepares(&self.workspace, other));
        let may_be_made_by_a_hook = self.context.hooks.now().hooks > 0;
        if has_rivals && may_be_made_by_a_hook { ChartUse::Shelter } else { ChartUse::Fetch }
    }

    /// Brings the job and plan of each task up to date. A failure stays with its task.
    pub(super) async fn plan_tasks(&mut self, numbers: &[usize], chart_use: ChartUse) {
        let services = self.context.services.clone();
        let unplanned = numbers.iter().map(|number| &self.tasks[*number]).filter(|task| task.plan.is_none());
        let (ids, lister): (Vec<_>, _) = (unplanned.map(|task| task.id.clone()).collect(), services.clone());
        let listed = tokio::spawn(async move { lister.engine.preload(&ids).await }).map(drop).shared();
        let start = |number: &usize| {
            let (number, mut task, context, listed) =
                (*number, self.tasks[*number].clone(), self.context.clone(), listed.clone());
            tokio::spawn(async move {
                let planning = async {
                    task.prepare(&context, chart_use).await?;
                    listed.await;
                    task.plan(&context).await
                };
                task.error = planning.await.err();
                (number, task)
            })
        };
        let planned: Vec<_> =
            futures::stream::iter(numbers.iter().map(start)).buffer_unordered(at_once(&services)).collect().await;
        for result in planned {
            match result {
                Ok((number, task)) => self.tasks[number] = task,
                Err(error) => self.errors.push(Diagnostic::new(error.to_string())),
            }
        }
    }

    /// The files that are applied before this one starts, the nearest first.
    pub(super) fn files_before(&self, slot: usize) -> Vec<usize> {
        let ordered = self.context.services.config.order == Order::Files && self.context.request.mode != Mode::Destroy;
        let (mut found, mut pending) = (std::collections::BTreeSet::new(), vec![slot]);
        while let Some(next) = pending.pop().filter(|_| ordered) {
            pending.extend(self.workspace.project.slots[next].after.iter().filter(|earlier| found.insert(**earlier)));
        }
        found.into_iter().rev().collect()
    }

    /// The nearest earlier file whose changes are due.
    fn due_before(&self, slot: usize) -> Option<String> {
        let is_due = |earlier: &usize| {
            self.file(*earlier).is_some_and(|file| file.unknown.is_some())
                || self.tasks_of(*earlier).iter().any(|number| self.tasks[*number].is_due())
        };
        self.files_before(slot)
            .into_iter()
            .find(is_due)
            .map(|earlier| self.workspace.project.slots[earlier].name.clone())
    }

    fn put_off_file(&mut self, slot: usize, error: Diagnostic) -> Result<()> {
        let Some(after) = self.due_before(slot).filter(|_| error.is_volatile()) else { return Err(error) };
        self.tasks_of(slot).into_iter().for_each(|number| self.tasks[number].known_after = Some(after.clone()));
        self.file_mut(slot).unknown = Some((error, after));
        Ok(())
    }

    /// Leaves a release for its turn, if what runs before it may cure its failure.
    pub(super) fn put_off_releases(&mut self) {
        let (graph, context) = (self.workspace.graph.clone(), self.context.clone());
        // These do not look at a release before its turn in helmfile either.
        let is_lenient = context.request.mode == Mode::Sync || context.services.flags.diff.skip_diff_on_install;
        for index in graph.selected_in_order() {
            let Some(number) = self.task_of[index] else { continue };
            let (node, task) = (graph.node(index), &self.tasks[number]);
            let Some(error) = task.error.clone().filter(|error| error.is_volatile() && task.outcome.is_none()) else {
                continue;
            };
            let is_due = |need: &usize| {
                (is_lenient || graph.node(*need).slot != node.slot)
                    && self.task_of[*need].is_some_and(|number| self.tasks[number].is_due())
            };
            let need =
                || graph.all_needs_of(index).into_iter().find(is_due).map(|need| graph.node(need).id.to_string());
            let hooks = || {
                (context.request.mode == Mode::Sync && task.hooks_come_first).then(|| "its presync hooks".to_owned())
            };
            if let Some(after) = self.due_before(node.slot).or_else(need).or_else(hooks) {
                let task = &mut self.tasks[number];
                (task.known_after, task.error) = (Some(after), None);
                task.remarks = vec![format!("for now, {}", error.message())];
            }
        }
    }

    fn warn_of_twins(&self) {
        let graph = &self.workspace.graph;
        for (first, second) in graph.twins.iter().map(|(first, second)| (graph.node(*first), graph.node(*second))) {
            let warning = Diagnostic::new(format!("release `{}` is also declared at {}", second.id, first.origin()));
            self.context
                .services
                .warn(warning.at(second.origin()).hint("both are applied, in file order, and the later one stays"));
        }
    }
}

fn prepares(workspace: &Workspace, slot: usize) -> bool {
    workspace.hook_subjects(slot).iter().any(|subject| subject.listens(HookEvent::Prepare))
}
