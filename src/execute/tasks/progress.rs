//! How far an environment has come, as the schedule in `plan` sees it.

use super::list::{TaskId, Tasks};
use super::residents::Residents;
use super::task::{State, Task};
use crate::cluster::{Access, Destination, Identity};
use crate::diagnostic::Diagnostic;
use crate::execute::files::StateFiles;
use crate::graph::Graph;
use crate::plan::ahead::EarlierWaves;
use crate::plan::schedule::files::{Files, ReleaseState, Stage};
use crate::plan::schedule::order::{Release, Releases};
use crate::project::config::Order;

/// What one environment knows of the others in its rollout.
#[derive(Default)]
pub struct OtherEnvironments {
    /// Empty once they have run.
    pub earlier_waves: EarlierWaves<Identity>,
    /// An earlier one [may switch back](StateFiles::may_switch_back) the context, so every file waits for its turn.
    pub may_switch_back: bool,
    pub residents: Residents,
}

#[derive(Clone, Copy)]
pub struct Progress<'a> {
    pub files: &'a StateFiles,
    pub tasks: &'a Tasks,
    pub others: &'a OtherEnvironments,
}

impl<'a> Progress<'a> {
    pub fn graph(&self) -> &'a Graph {
        &self.files.workspace().graph
    }

    /// Absent if the node is not selected.
    pub fn task_at(&self, node: usize) -> Option<&'a Task> {
        self.tasks.by_node()[node].map(|id| &self.tasks[id])
    }

    /// The cluster of any declared release, selected or not.
    pub fn destination_of(&self, index: usize) -> Option<Destination> {
        if let Some(input) = self.task_at(index).and_then(Task::input) {
            return input.destination.clone();
        }
        let node = self.graph().node(index);
        let current = self.files.context_at_capture(node.slot).filter(|_| node.id.kube_context.is_empty());
        let named = || self.tasks.context().services.engine.destination(&Access::context(&node.id.kube_context)).ok();
        current.cloned().or_else(named)
    }
}

impl Files for Progress<'_> {
    fn in_turn(&self) -> Vec<usize> {
        self.files.workspace().slots_in_turn()
    }

    fn name(&self, slot: usize) -> &str {
        self.files.name(slot)
    }

    fn stage(&self, slot: usize) -> &Stage {
        self.files.stage(slot)
    }

    fn is_ordered(&self) -> bool {
        let context = self.tasks.context();
        context.services.config.order == Order::Files && !context.request.mode.goes_backward()
    }

    fn just_before(&self, slot: usize) -> &[usize] {
        if self.is_ordered() { &self.files.workspace().project.slots[slot].after } else { &[] }
    }

    fn wave_before(&self, slot: usize) -> Option<String> {
        let waves = Some(&self.others.earlier_waves).filter(|waves| !waves.is_empty())?;
        let nodes = self.files.workspace().selected(slot);
        nodes.iter().filter_map(|index| self.destination_of(*index)).find_map(|destination| {
            let cluster = self.tasks.context().services.engine.known_identity(&destination);
            waves.last_on(&cluster).map(|wave| format!("wave {wave}"))
        })
    }

    fn is_stale(&self, slot: usize) -> bool {
        self.files.workspace().is_stale(slot)
    }

    fn fault(&self, slot: usize) -> Option<Diagnostic> {
        let workspace = self.files.workspace();
        workspace.fault(slot).filter(|_| !workspace.awaits_turn(slot))
    }

    fn prepares(&self, slot: usize) -> bool {
        self.files.prepares(slot)
    }

    fn has_programs(&self, slot: usize) -> bool {
        self.files.has_programs(slot)
    }

    fn may_switch_context(&self) -> bool {
        self.others.may_switch_back || self.files.may_switch_back()
    }

    fn releases(&self, slot: usize) -> Vec<ReleaseState> {
        let state = |task: &Task| match task.state() {
            State::Ended(_) => ReleaseState::Ended,
            State::Unplannable(_) => ReleaseState::Unplannable,
            _ if task.has_work() => ReleaseState::Due,
            _ => ReleaseState::Idle,
        };
        self.tasks.in_file(slot).iter().map(|id| state(&self.tasks[*id])).collect()
    }
}

impl Releases for Progress<'_> {
    type Id = TaskId;

    fn file_of(&self, id: TaskId) -> Option<usize> {
        Some(self.graph().node(self.tasks.node_of(id)?).slot)
    }

    fn in_file(&self, slot: usize) -> &[TaskId] {
        self.tasks.in_file(slot)
    }

    fn needs_of(&self, id: TaskId) -> Vec<TaskId> {
        let nodes = self.tasks.node_of(id).into_iter().flat_map(|node| self.graph().all_needs_of(node));
        nodes.filter_map(|node| self.tasks.by_node()[node]).collect()
    }

    fn name_of(&self, id: TaskId) -> String {
        self.tasks[id].id.to_string()
    }

    fn release(&self, id: TaskId) -> Release {
        let task = &self.tasks[id];
        Release {
            is_due: task.is_due(),
            is_planned: task.plan().is_some(),
            uninstalls: task.uninstalls(),
            is_twin: self.tasks.twins().iter().any(|(_, later)| *later == id),
            reads_cluster: task.plan().is_some_and(|plan| plan.reads_cluster()),
            starts_programs: task.plan().is_some_and(|plan| plan.effects.starts_programs),
            runs_hooks: task.runs_hooks(),
            hooks_come_first: task.capture.place().hooks_come_first,
        }
    }

    fn go_one_at_a_time(&self) -> bool {
        self.tasks.context().services.flags.concurrency == 1
    }
}
