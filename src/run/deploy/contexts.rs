//! Follows the current context as helmfile would, though the `prepare` hooks of all files have run first.

use super::routing::Routing;
use super::{Context, EnvironmentRun};
use crate::cluster::{Access, Clusters, Destination};
use crate::diagnostic::{Diagnostic, Result};
use crate::hook::HookEvent;
use crate::process::Surroundings;

/// A file's hooks have a kubeconfig of their own, which led here when they began.
pub struct Aim {
    destination: Destination,
    surroundings: Surroundings,
}

impl Aim {
    fn switched_to(&self) -> Option<Destination> {
        Clusters::new(&self.surroundings).destination(&Access::default()).ok().filter(|now| *now != self.destination)
    }
}

impl EnvironmentRun {
    /// The cluster of any declared release, selected or not.
    pub(super) fn destination_of(&self, index: usize) -> Option<Destination> {
        let services = &self.context.services;
        let node = self.workspace.graph.node(index);
        let input = self.task_of[index].and_then(|id| self.tasks[id].input());
        let routing = self.file(node.slot).and_then(|file| file.routing.as_ref());
        match (input, routing.filter(|_| node.id.kube_context.is_empty())) {
            (Some(input), _) => input.destination.clone(),
            (None, Some(routing)) => routing.destination(services, &Access::default()),
            (None, None) => services.engine.destination(&Access::context(&node.id.kube_context)).ok(),
        }
    }

    /// A later file's hook may have switched the kubeconfig, and this file's hooks must not follow it there.
    pub(super) fn aim_hooks(&mut self, slot: usize) -> Result<()> {
        let Context { services, hooks, .. } = &*self.context.clone();
        let routing = self.file(slot).and_then(|file| file.routing.as_ref());
        let cleans_up = self.workspace.hook_subjects(slot).iter().any(|subject| subject.listens(HookEvent::Cleanup));
        if let Some(destination) = routing.and_then(|routing| routing.displaced(services, &Access::default()))
            && let Some(file) = self.workspace.project.slots[slot].file()
            && (cleans_up || self.tasks_of(slot).iter().any(|id| self.tasks[*id].runs_hooks()))
        {
            let surroundings = services.engine.leading_to(&destination, services.surroundings.clone())?;
            hooks.run_in(file, surroundings.clone());
            self.file_mut(slot).aim = Some(Aim { destination, surroundings });
        }
        Ok(())
    }

    /// Where the hooks of an earlier file have switched their own kubeconfig, unless a file has chosen since.
    fn inherited_switch(&self, slot: usize) -> Option<Destination> {
        for file in [slot].into_iter().chain(self.files_before(slot)).filter_map(|slot| self.file(slot)) {
            let switch = file.aim.as_ref().and_then(Aim::switched_to);
            if switch.is_some() || file.switches_context {
                return switch;
            }
        }
        None
    }

    pub(super) fn follow_earlier_hooks(&mut self, slot: usize) -> Result<()> {
        let has_run_hooks = self.context.services.world.activity.now().hooks != self.planned_at.hooks;
        let Some(destination) = has_run_hooks.then(|| self.inherited_switch(slot)).flatten() else { return Ok(()) };
        let routing = Routing::settle(&self.context.services, &Access::default(), Some(destination.clone()));
        let has_prepare_hooks = self.file_mut(slot).has_prepare_hooks;
        for id in self.tasks_of(slot) {
            let task = &mut self.tasks[id];
            let Some(input) = task.input().filter(|input| input.access() == Access::default()) else { continue };
            // Its own hooks may have chosen the context that was current anyway.
            if has_prepare_hooks && input.destination.as_ref() != Some(&destination) {
                let message =
                    format!("the cluster of {} is in doubt, as an earlier hook has switched the context", task.id);
                return Err(Diagnostic::new(message).hint("name the cluster with `kubeContext`"));
            }
            task.routing = Some(routing.clone());
            task.captured_at = None;
        }
        self.file_mut(slot).routing = Some(routing);
        Ok(())
    }
}
