//! The releases that go although no state file says so: those that `moved` renames, and those of `--prune`.

use std::collections::BTreeSet;

use super::EnvironmentRun;
use crate::diagnostic::{Diagnostic, Result};
use crate::execute::prune;
use crate::execute::tasks::{planning, removals, residents, turn};
use crate::graph::ReleaseId;
use crate::plan::Intent;
use crate::plan::prune::Coverage;
use crate::plan::schedule::order::{self, Releases};

impl EnvironmentRun {
    pub(super) async fn plan_removals(&mut self) -> Result<()> {
        let (context, is_waiting) = (self.context().clone(), self.files.is_waiting());
        let mut ids = Vec::new();
        if is_waiting || context.wave.is_some() {
            ids = removals::postpone_former_names(&mut self.tasks);
        }
        for former in removals::former_names(self.progress()).await? {
            ids.push(self.add_unnamed(former, Intent::Retire));
        }

        if context.request.prune && is_waiting {
            // They are planned with the last part, once every file has named its releases.
            let workspace = self.files.workspace();
            prune::check_files(workspace, workspace.project.slots.iter().filter(|slot| slot.error().is_none()))?;
        } else if context.request.prune {
            for unnamed in self.releases_to_prune().await? {
                ids.push(self.add_unnamed((unnamed, None), Intent::Prune));
            }
        }

        ids.sort_unstable();
        ids.dedup();
        planning::plan_all(&mut self.tasks, &ids).await;
        Ok(())
    }

    pub(super) fn has_unknown_file(&self) -> bool {
        self.files.is_waiting() || !self.errors.is_empty()
    }

    async fn releases_to_prune(&self) -> Result<BTreeSet<ReleaseId>> {
        let coverage =
            Coverage { asked_early: self.file_asked_early(), ..prune::coverage(&self.tasks, self.has_unknown_file()) };
        prune::releases_to_prune(self.files.workspace(), &coverage).await
    }

    fn file_asked_early(&self) -> Option<String> {
        let (progress, workspace) = (self.progress(), self.files.workspace());
        let changing = self.tasks.due_plans().find_map(|(id, _)| progress.file_of(id))?;
        let late = residents::read_later(progress, Some(changing));
        late.into_iter().find(|slot| workspace.has_run_commands(*slot)).map(|slot| self.files.name(slot).to_owned())
    }

    /// Comes last, and only if all else has succeeded: a release may have handed its work to another.
    pub async fn remove_unnamed(&mut self) {
        let removed = self.try_to_remove_unnamed().await;
        self.errors.extend(removed.err());
    }

    async fn try_to_remove_unnamed(&mut self) -> Result<()> {
        let context = self.context().clone();
        let mut ids = Vec::from_iter(self.tasks.all_ids().filter(|id| self.tasks[*id].node.is_none()));
        if ids.is_empty() || self.has_failed() || context.services.is_halted() {
            return Ok(());
        }

        // Files that were read again may name more releases, and another project may have taken one over.
        let prunes = ids.iter().any(|id| self.tasks[*id].intent == Intent::Prune);
        let still_unnamed = if prunes { self.releases_to_prune().await? } else { BTreeSet::new() };
        // And a hook may have sent a new name to another cluster than was planned.
        let still_former = removals::former_names(self.progress()).await?;
        self.relate_plans().await;

        ids.sort_by_cached_key(|id| {
            let task = &self.tasks[*id];
            order::rank_among_last(task.goes_last, task.plan().map(|planned| &planned.plan))
        });
        for id in ids {
            let task = self.tasks[id].clone();
            let place = (task.id.clone(), task.input().and_then(|input| input.destination.clone()));
            let is_due = task.goes_last || still_former.contains(&place) || still_unnamed.contains(&task.id);
            if task.error().is_some() {
                self.tasks.tell_finished(id);
            } else if is_due && task.has_work() && !context.services.is_halted() {
                let context = context.clone();
                let ended = tokio::spawn(async move { turn::take(task, &context).await }).await;
                self.tasks.end_turn(id, ended.map_err(|panic| Diagnostic::new(panic.to_string()))?);
            }
        }
        Ok(())
    }
}
