//! The tasks of one environment, and the place of each in its project.

use std::collections::HashSet;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use indexmap::IndexMap;

use super::report;
use super::task::Task;
use crate::cluster::Destination;
use crate::diagnostic::Diagnostic;
use crate::execute::files::StateFiles;
use crate::execute::planning::Planned;
use crate::execute::request::Context;
use crate::graph::{Node, ReleaseId};
use crate::hook::HookEvent;
use crate::plan::schedule::Mode;
use crate::plan::schedule::files::Stage;
use crate::plan::{Intent, ReleaseReport};
use crate::project::Event;
use crate::project::hooks::Subject;
use crate::project::workspace::Reread;

/// Tasks are only added, so it names one for the whole run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskId(usize);

/// The scheduler's steps carry plain numbers.
impl From<TaskId> for usize {
    fn from(id: TaskId) -> Self {
        id.0
    }
}

/// What tells apart two tasks with one release id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    /// The number of the file that names it.
    File(usize),
    /// Its place among the destinations. Hooks may lead one context to several clusters.
    Cluster(usize),
}

pub struct Tasks {
    context: Arc<Context>,
    /// Each with the index of its node in the present graph, if it has one.
    all: IndexMap<(Holder, ReleaseId), (Task, Option<usize>)>,
    /// Of the tasks that no state file names.
    destinations: Vec<Option<Destination>>,
    /// For each node of the graph.
    of_node: Vec<Option<TaskId>>,
    /// For each slot, in helmfile's order.
    of_file: Vec<Vec<TaskId>>,
    /// Pairs that are one release, the earlier first.
    twins: Vec<(TaskId, TaskId)>,
}

impl Tasks {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            all: IndexMap::new(),
            destinations: Vec::new(),
            of_node: Vec::new(),
            of_file: Vec::new(),
            twins: Vec::new(),
        }
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Gives each selected node of the graph its task.
    pub fn follow(&mut self, files: &StateFiles, reread: Reread) {
        let graph = &files.workspace().graph;
        let slots = match reread {
            Reread::Slots(slots) => slots,
            Reread::Project => {
                self.all.values_mut().for_each(|(_, node)| *node = None);
                self.of_node.clear();
                self.of_file = vec![Vec::new(); files.numbers().len()];
                (0..self.of_file.len()).collect()
            }
        };

        self.of_node.resize(graph.nodes().count(), None);
        let twins = graph.twins.iter().map(|(_, later)| *later).collect();
        for slot in slots {
            self.follow_file(files, slot, &twins);
        }
    }

    fn follow_file(&mut self, files: &StateFiles, slot: usize, twins: &HashSet<usize>) {
        let (graph, selected) = (&files.workspace().graph, files.workspace().selected(slot));
        let mode = self.context.request.mode;
        let has_started = matches!(files.stage(slot), Stage::Passed | Stage::Started);
        let listens = |index: usize, event| Subject::from(graph.node(index)).listens(event);
        let preapplies = matches!(mode, Mode::Apply | Mode::Diff)
            && selected.iter().any(|index| listens(*index, HookEvent::Preapply));

        self.of_file[slot].clear();
        for &index in selected {
            let node = graph.node(index);
            let key = (Holder::File(files.numbers()[slot]), node.id.clone());
            if !has_started {
                let intent = intent_of(&self.context, node);
                let (task, _) =
                    self.all.entry(key.clone()).or_insert_with(|| (Task::new(node.id.clone(), intent), None));
                if task.node.as_ref().is_some_and(|old| !Arc::ptr_eq(&old.release, &node.release)) {
                    task.capture.outdate();
                }
                let needs = graph.needs_of(index).map(|need| graph.node(need)).filter(|need| need.selected);
                task.needs = needs.map(|need| need.id.clone()).collect();
                task.capture.learn(|place| {
                    place.hooks_come_first |=
                        preapplies || mode != Mode::Rollback && listens(index, HookEvent::Presync);
                    place.is_twin |= twins.contains(&index);
                });
                (task.intent, task.node) = (intent, Some(node.clone()));
            }
            if let Some((number, _, (_, own_node))) = self.all.get_full_mut(&key) {
                (*own_node, self.of_node[index]) = (Some(index), Some(TaskId(number)));
                self.of_file[slot].push(TaskId(number));
            }
        }
    }

    /// For a release that no state file names. A task that it has already is kept.
    pub fn add_unnamed(&mut self, task: Task) -> TaskId {
        let destination = task.input().and_then(|input| input.destination.clone());
        let known = self.destinations.iter().position(|other| *other == destination);
        let place = known.unwrap_or_else(|| {
            self.destinations.push(destination);
            self.destinations.len() - 1
        });

        let entry = self.all.entry((Holder::Cluster(place), task.id.clone()));
        let id = TaskId(entry.index());
        entry.or_insert((task, None));
        id
    }

    /// Also those that no longer count.
    pub fn all_ids(&self) -> impl Iterator<Item = TaskId> + use<> {
        (0..self.all.len()).map(TaskId)
    }

    /// In helmfile's order, and those that no state file names last. A former name that is gone is left out.
    pub fn ids(&self) -> impl Iterator<Item = TaskId> {
        let is_removal = |id: &TaskId| {
            let task = &self[*id];
            task.node.is_none() && (task.plan().is_none() || task.has_work() || task.executed().is_some())
        };
        let declared = self.of_file.iter().flatten().copied().filter(|id| !self[*id].goes_last);
        declared.chain(self.all_ids().filter(is_removal))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Task> {
        self.ids().map(|id| &self[id])
    }

    pub fn in_file(&self, slot: usize) -> &[TaskId] {
        &self.of_file[slot]
    }

    pub fn in_files(&self, slots: &[usize]) -> Vec<TaskId> {
        slots.iter().flat_map(|slot| self.in_file(*slot)).copied().collect()
    }

    pub fn have_ended_in(&self, slot: usize) -> bool {
        self.in_file(slot).iter().all(|id| self[*id].ending().is_some())
    }

    /// For each node of the graph.
    pub fn by_node(&self) -> &[Option<TaskId>] {
        &self.of_node
    }

    pub fn node_of(&self, id: TaskId) -> Option<usize> {
        self.all[id.0].1
    }

    pub fn numbered(&self, number: usize) -> Option<TaskId> {
        (number < self.all.len()).then_some(TaskId(number))
    }

    pub fn twins(&self) -> &[(TaskId, TaskId)] {
        &self.twins
    }

    pub fn set_twins(&mut self, twins: Vec<(TaskId, TaskId)>) {
        self.twins = twins;
    }

    pub fn due_plans(&self) -> impl Iterator<Item = (TaskId, &Arc<Planned>)> {
        self.ids().filter(|id| self[*id].is_due()).filter_map(|id| Some((id, self[id].plan()?)))
    }

    pub fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.iter().filter_map(Task::error)
    }

    pub fn reports(&self, ids: &[TaskId]) -> Vec<ReleaseReport> {
        ids.iter().map(|id| report(&self[*id], &self.context)).collect()
    }

    pub fn tell_finished(&self, id: TaskId) {
        self.context.services.tell(Event::Finished(&report(&self[id], &self.context)));
    }

    /// Takes the task as its turn has left it. Returns whether it has succeeded.
    pub fn end_turn(&mut self, id: TaskId, task: Task) -> bool {
        if self.context.services.saved_plan.is_some() && task.executed().is_some() {
            self.context.shared.note_carried_out(task.plan());
        }
        self[id] = task;
        self.tell_finished(id);
        self[id].has_succeeded()
    }
}

fn intent_of(Context { services, request, .. }: &Context, node: &Node) -> Intent {
    match request.mode {
        Mode::Destroy => Intent::Uninstall,
        // Its history decides, once its cluster is known.
        Mode::Rollback => Intent::Rollback(0),
        _ if !node.release.is_installed() && services.config.is_moved(&node.id) => Intent::Retire,
        _ if !node.release.is_installed() => Intent::Uninstall,
        Mode::Sync => Intent::Sync,
        Mode::Diff | Mode::Apply => Intent::Apply,
    }
}

impl Index<TaskId> for Tasks {
    type Output = Task;

    fn index(&self, id: TaskId) -> &Task {
        &self.all[id.0].0
    }
}

impl IndexMut<TaskId> for Tasks {
    fn index_mut(&mut self, id: TaskId) -> &mut Task {
        &mut self.all[id.0].0
    }
}
