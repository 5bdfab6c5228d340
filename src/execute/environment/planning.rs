//! Plans all releases of a part before the first change to any.

use super::EnvironmentRun;
use crate::diagnostic::{Diagnostic, Result};
use crate::execute::prune;
use crate::execute::request::Context;
use crate::execute::tasks::{State, Task, TaskId, planning, relations, removals, twins};
use crate::plan::schedule::Mode;
use crate::plan::schedule::files::{self, Stage};
use crate::project::Event;

impl EnvironmentRun {
    /// Plans what was captured.
    pub async fn plan(&mut self) {
        if self.errors.is_empty() {
            let planned = self.plan_part().await;
            self.errors.extend(planned.err());
        }
        self.context().services.tell(Event::Busy(""));
    }

    pub(super) async fn plan_part(&mut self) -> Result<()> {
        self.check_environment()?;
        self.check_needs_in_time()?;
        let Context { services, request, wave, .. } = &*self.context().clone();
        let slots = files::captured(&self.progress());
        self.files.settle(&slots);
        self.planned_at = services.world.activity.now();
        let mut ids = self.tasks.in_files(&slots);
        ids.retain(|id| self.tasks[*id].input().is_some());
        // What the commands of the files beside it did is no news to a release.
        for id in &ids {
            self.tasks[*id].capture.note_read_at(self.planned_at);
        }

        if request.mode == Mode::Rollback {
            self.plan_anew(&Vec::from_iter(self.tasks.ids())).await;
            return Ok(());
        }
        twins::find_twins(&mut self.tasks).await;
        self.plan_anew(&ids).await;
        let declared_again = Vec::from_iter(self.tasks.twins().iter().map(|(_, later)| *later));
        planning::plan_all(&mut self.tasks, &declared_again).await;

        self.put_off_releases();
        let removals = self.plan_removals().await;
        // Or the error would come with blockers that an earlier release clears.
        self.relate_plans().await;
        removals?;
        if wave.is_some() {
            removals::postpone_uninstalls(&mut self.tasks, &self.files, &self.others);
        }
        if request.mode == Mode::Diff && !request.prune {
            prune::mention_orphans(self.files.workspace(), &self.tasks, self.has_unknown_file()).await;
        }
        Ok(())
    }

    /// A rollout takes a name on trust where only a command could tell the environments.
    fn check_environment(&self) -> Result<()> {
        let Context { wave: Some(wave), environment, .. } = &**self.context() else { return Ok(()) };
        if self.files.is_waiting() || self.files.workspace().project.slots.iter().any(|slot| slot.file().is_some()) {
            return Ok(());
        }
        Err(Diagnostic::new(format!("no state file has the environment `{environment}` of wave `{wave}`")))
    }

    /// A file with commands is read at its turn. By then it is too late for it to select a release of an earlier one.
    fn check_needs_in_time(&self) -> Result<()> {
        let progress = self.progress();
        if !self.context().request.needs.include || self.files.workspace().options.selectors.is_empty() {
            return Ok(());
        }
        let was_passed_over = |index: &usize| {
            let is_uncaptured = |task: &Task| task.input().is_none() && matches!(task.state(), State::Unplanned);
            match self.files.stage(progress.graph().node(*index).slot) {
                Stage::Unread | Stage::Waiting { .. } => false,
                Stage::Captured | Stage::Passed | Stage::Started => progress.task_at(*index).is_none_or(is_uncaptured),
            }
        };

        for (index, node) in progress.graph().nodes().enumerate().filter(|(_, node)| node.selected) {
            if let Some(need) = progress.graph().needs_of(index).find(was_passed_over) {
                let need = &progress.graph().node(need).id;
                let message = format!(
                    "release `{}` needs `{need}`, whose file's turn had passed when that became known",
                    node.id
                );
                return Err(Diagnostic::new(message).at(node.origin()).hint(format!("add `-l name={}`", need.name)));
            }
        }
        Ok(())
    }

    pub(super) async fn plan_anew(&mut self, ids: &[TaskId]) {
        if let Some(listing) = self.listing.take() {
            let _ = listing.await;
        }
        planning::plan_anew(&mut self.tasks, ids).await;
    }

    pub fn put_off_releases(&mut self) {
        planning::put_off(&mut self.tasks, &self.files, &self.others);
    }

    pub async fn relate_plans(&mut self) {
        relations::relate_plans(&mut self.tasks, &self.files, &self.others).await;
    }
}
