//! The releases that go although no state file says so: those that `moved` renames, and those of `--prune`.

use std::collections::BTreeSet;

use super::task::Task;
use super::tasks::TaskId;
use super::{EnvironmentRun, Mode};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::plan::Intent;
use crate::release::Input;
use crate::run::project::capture;
use crate::run::{Event, diff_options, settings};
use crate::state::FileKey;

impl EnvironmentRun {
    pub(super) async fn plan_removals(&mut self) -> Result<()> {
        let mut ids = Vec::new();
        for former in self.former_names()? {
            ids.push(self.add_removal(former, Intent::Retire));
        }
        if self.context.request.prune {
            for unnamed in self.releases_to_prune().await? {
                ids.push(self.add_removal(unnamed, Intent::Prune));
            }
        }
        ids.dedup();
        self.plan_tasks(&ids).await;
        Ok(())
    }

    /// The old name of each selected release that has moved, unless a state file still declares it as uninstalled.
    fn former_names(&self) -> Result<BTreeSet<ReleaseId>> {
        let services = &self.context.services;
        let mut former = BTreeSet::new();
        for task in self.tasks().filter(|task| !task.uninstalls() && self.context.request.mode != Mode::Destroy) {
            for (from, entry) in services.config.moves_to(&task.id) {
                let from = services.engine.resolve(&from).unwrap_or(from);
                let is_it = |id: &ReleaseId| services.engine.resolve(id).is_ok_and(|id| id == from);
                match self.workspace.graph.nodes().find(|node| is_it(&node.id) && node.release.enabled) {
                    Some(node) if node.release.is_installed() => {
                        let error = Diagnostic::new(format!(
                            "`{}` has moved, and is still declared at {}",
                            entry,
                            node.origin()
                        ));
                        return Err(error.at(&entry.origin).hint("remove that release, or this entry of `moved`"));
                    }
                    Some(node) if node.selected => {}
                    _ => _ = former.insert(from),
                }
            }
        }
        Ok(former)
    }

    fn add_removal(&mut self, id: ReleaseId, intent: Intent) -> TaskId {
        let context = self.context.clone();
        let services = &context.services;
        let file = self.workspace.project.slots.iter().rev().find_map(|slot| slot.file());
        let input = Input {
            id: id.clone(),
            helm_binary: file.map_or("", |file| capture::helm_binary(services, file)).to_owned(),
            folder: file.map(|file| file.place.working_folder.clone()).unwrap_or_default(),
            settings: crate::helm::Settings { cascade: services.flags.cascade.clone(), ..Default::default() },
            policy: settings::policy_of_unnamed(services, &id),
            diff: diff_options::general(&services.flags.diff).options,
            ..Input::default()
        };
        let mut task = Task::new(id, intent);
        task.adopt(input.into(), &context);
        self.tasks.add(&FileKey::new(), task)
    }

    /// Comes last, and only if all else has succeeded: a release may have handed its work to another.
    pub async fn remove_unnamed(&mut self) {
        let context = self.context.clone();
        let ids: Vec<TaskId> = self.tasks.ids().filter(|id| self.tasks[*id].node.is_none()).collect();
        if ids.is_empty() || self.has_failed() || context.services.is_halted() {
            return;
        }

        // Files that were read again may name more releases, and another project may have taken one over.
        let prunes = ids.iter().any(|id| self.tasks[*id].intent == Intent::Prune);
        let still_unnamed = match if prunes { self.releases_to_prune().await } else { Ok(BTreeSet::new()) } {
            Ok(unnamed) => unnamed,
            Err(error) => return self.errors.push(error),
        };
        self.relate_plans().await;
        for id in ids {
            let task = self.tasks[id].clone();
            let is_due = task.intent == Intent::Retire || still_unnamed.contains(&task.id);
            if task.error().is_some() {
                context.services.tell(Event::Finished(&task.report(&context)));
            } else if is_due && task.has_work() && !context.services.is_halted() {
                let task = task.take_turn(&context, &Default::default()).await;
                self.take_back(id, task);
            }
        }
    }
}
