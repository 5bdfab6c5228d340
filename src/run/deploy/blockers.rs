//! What the releases of one run do to each other's blockers: clear them, or cause them.

use std::collections::HashMap;
use std::sync::Arc;

use super::task::{ChartUse, Task};
use super::{EnvironmentRun, Mode};
use crate::hook::HookEvent;
use crate::release::Intent;
use crate::run::project::hooks::Subject;

impl Task {
    /// Whether its turn runs a hook, which may do anything.
    fn has_clearing_hooks(&self, mode: Mode) -> bool {
        use HookEvent::{Postsync, Postuninstall, Preapply, Presync, Preuninstall};
        let uninstalling: &[_] =
            if self.intent(mode) == Intent::Uninstall { &[Preuninstall, Postuninstall] } else { &[] };
        let mut events = [Preapply, Presync, Postsync].iter().chain(uninstalling);
        self.node.as_ref().map(Subject::from).is_some_and(|subject| events.any(|event| subject.listens(*event)))
    }
}

impl EnvironmentRun {
    /// The tasks that are sure to finish before this node's starts.
    fn tasks_before(&self, index: usize) -> Vec<usize> {
        let (graph, mode) = (&self.workspace.graph, self.context.request.mode);
        let (slot, one_at_a_time) = (graph.node(index).slot, self.context.services.flags.concurrency == 1);
        let siblings = self.workspace.selected(slot);
        let uninstalls = siblings.iter().filter(|other| {
            self.task_of[**other].is_some_and(|number| self.tasks[number].intent(mode) == Intent::Uninstall)
        });
        let in_line = siblings.iter().take_while(|other| one_at_a_time && **other != index);
        let nodes = graph.all_needs_of(index).into_iter().chain(uninstalls.chain(in_line).copied());
        let files = self.files_before(slot).into_iter().flat_map(|earlier| self.tasks_of(earlier));
        nodes.filter(|other| *other != index).filter_map(|other| self.task_of[other]).chain(files).collect()
    }

    /// helmfile looks at a file only once the earlier ones run, and those may have registered kinds by then.
    fn follows_an_operator(&self, index: usize) -> bool {
        let files = self.files_before(self.workspace.graph.node(index).slot);
        let mut tasks = files.into_iter().flat_map(|slot| self.tasks_of(slot)).map(|number| &self.tasks[number]);
        tasks.any(|task| task.is_due() && task.plan.as_ref().is_none_or(|plan| plan.may_register_kinds()))
    }

    /// A blocker that something earlier in this run may clear is only a notice.
    pub(super) async fn reconsider_blockers(&mut self) {
        let (mode, mut to_plan_again) = (self.context.request.mode, Vec::new());
        for (index, number) in self.task_of.clone().into_iter().enumerate() {
            let Some(number) =
                number.filter(|number| self.tasks[*number].is_blocked() && self.tasks[*number].outcome.is_none())
            else {
                continue;
            };
            let earlier = self.tasks_before(index).into_iter().map(|other| self.tasks[other].clone());
            let earlier: Vec<Task> = earlier.filter(Task::is_due).collect();
            let follows_an_operator = self.follows_an_operator(index);
            let task = &mut self.tasks[number];
            if let Some(plan) = &mut task.plan {
                Arc::make_mut(plan).reconsider(earlier.iter().filter_map(|other| other.plan.as_deref()));
                if follows_an_operator {
                    Arc::make_mut(plan).put_off_unknown_kinds();
                }
            }
            if task.is_blocked() && earlier.iter().any(|other| other.has_clearing_hooks(mode)) {
                task.prepared.iter_mut().for_each(|prepared| Arc::make_mut(prepared).input.hooks_come_first = true);
                (task.hooks_come_first, task.plan, task.prepared_at) = (true, None, self.context.hooks.now());
                to_plan_again.push(number);
            }
        }
        self.plan_tasks(&to_plan_again, ChartUse::Keep).await;
    }

    /// Blocks a release that would meet an object which an earlier one is about to create.
    pub(super) fn find_collisions(&mut self) {
        let plan_of =
            |(index, number): (usize, &Option<usize>)| Some((index, (*number)?, self.tasks[(*number)?].plan.clone()?));
        let plans: Vec<_> = self.task_of.iter().enumerate().filter_map(plan_of).collect();
        let mut makers: HashMap<_, Vec<_>> = HashMap::new();
        for entry @ (.., plan) in &plans {
            plan.adds().for_each(|object| makers.entry(object).or_default().push(entry));
        }
        for (index, number, plan) in &plans {
            for key in plan.adds().filter(|key| makers[key].len() > 1) {
                let earlier = self.tasks_before(*index);
                let has_hooks = |other: &usize| self.tasks[*other].has_clearing_hooks(self.context.request.mode);
                let may_be_cleared = self.tasks[*number].hooks_come_first || earlier.iter().any(has_hooks);
                let first = makers[&key].iter().find(|(_, other, _)| earlier.contains(other) && !may_be_cleared);
                if let (Some((.., first)), Some(own)) = (first, &mut self.tasks[*number].plan) {
                    Arc::make_mut(own).collide(first, key.1);
                }
            }
        }
    }
}
