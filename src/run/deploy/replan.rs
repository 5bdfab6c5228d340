//! When a plan no longer holds, and planning a file again at its turn.

use std::sync::Arc;

use super::approval::confirm;
use super::routing::Routing;
use super::task::{ChartUse, State, Task};
use super::tasks::TaskId;
use super::{Context, EnvironmentRun};
use crate::cluster::Access;
use crate::diagnostic::{Diagnostic, Result};
use crate::hook::HookEvent;
use crate::run::project::activity::Moment;
use crate::run::project::capture::Captured;
use crate::run::project::hooks::Subject;
use crate::run::{Event, ReleaseReport, Summary};

impl Task {
    /// Why its plan must be made anew. An input that comes out differently has lost its plan already.
    pub(super) fn reason_to_replan(&self, context: &Context, now: Moment) -> Option<&'static str> {
        let State::Planned(plan) = &self.state else { return None };
        let has_changes = now.changes != self.planned_at.changes;
        if now.has_programs_since(self.planned_at) {
            Some("a hook or command has run")
        } else if has_changes && self.is_twin {
            Some("an earlier file declares it too")
        } else if has_changes && plan.depends_on_what_is_ahead() {
            Some("what stood in its way may be gone")
        } else if has_changes && !self.uninstalls() && context.services.engine.is_outdated(plan) {
            Some("what its chart reads may have changed")
        } else {
            None
        }
    }
}

pub enum Replanned {
    Done,
    /// `prepare` hooks have run again, so the file must be read again first.
    Prepared,
}

impl EnvironmentRun {
    /// Looks at the clusters anew if anything has happened, and drops the plans that this may affect.
    pub(super) async fn forget_stale_plans(&mut self, ids: &[TaskId]) {
        let context = self.context.clone();
        let now = context.services.world.activity.now();
        let is_refreshed = context.services.refresh_clusters(ids.iter().filter_map(|id| self.tasks[*id].input())).await;

        for id in ids {
            let task = &mut self.tasks[*id];
            // A plan that is made anew meets the same failure, and reports it with its release.
            let failure = (!is_refreshed && task.plan().is_some()).then_some("a cluster did not answer");
            if let Some(reason) = task.reason_to_replan(&context, now).or(failure) {
                tracing::debug!("{}: planning again, as {reason}", task.id);
                task.state = State::Unplanned;
            }
        }
    }

    /// Captures and plans a file's releases again, as far as what has happened since can have affected them.
    pub(super) async fn plan_again(&mut self, slot: usize) -> Result<Replanned> {
        let context = self.context.clone();
        let ids = self.tasks_of(slot);
        let reports: Vec<_> = ids.iter().map(|id| self.tasks[*id].report(&context)).collect();
        let earlier: Vec<_> = ids.iter().map(|id| self.tasks[*id].captured.clone()).collect();
        let shown = self.file_mut(slot).shown.get_or_insert(reports).clone();

        let was_prepared = self.file_mut(slot).to_clean.is_some();
        self.prepare_file(slot).await?;
        // Until a hook has run at some release's turn, what is on the disk is what later files have left there.
        let has_no_news = was_prepared && context.services.world.activity.now().hooks == self.planned_at.hooks;
        let chart_use =
            if has_no_news && !self.may_prepare_again(slot) { ChartUse::KeepUnlessGenerated } else { ChartUse::Fetch };
        if self.may_prepare_again(slot) {
            ids.iter().for_each(|id| self.tasks[*id].captured_at = None);
        }
        let pins = self.file_mut(slot).pins.clone();
        context.services.with_pins(&pins, self.capture_tasks(&ids, chart_use)).await;

        if self.may_prepare_again(slot) && self.was_disturbed(slot, &ids, &earlier) {
            self.prepare_again(slot, earlier).await?;
            return Ok(Replanned::Prepared);
        }
        if let Some((error, first)) = self.file_mut(slot).failed_again.take() {
            if self.inputs_differ(&ids, &first) {
                return Err(error);
            }
            let warning = "a prepare hook has failed on its second run, so what it wrote on its first is deployed";
            context.services.warn(Diagnostic::new(warning).note(error.message()));
        }

        self.forget_stale_plans(&ids).await;
        self.plan_tasks(&ids).await;
        // Both look at the whole project, which a file with nothing to do must not cost.
        if ids.iter().any(|id| self.tasks[*id].has_work() || self.tasks[*id].error().is_some()) {
            self.put_off_releases();
            self.relate_plans().await;
        }

        let is_news = |now: &ReleaseReport| !shown.iter().any(|then| then.id == now.id && then.has_plan_of(now));
        let records = ids.iter().map(|id| self.tasks[*id].report(&context)).filter(is_news).collect();
        self.accept(slot, &Summary { records, ..Summary::default() }).await?;
        Ok(Replanned::Done)
    }

    /// The files whose `prepare` hooks helmfile would have run last by now: this one, and in a rollout, where other
    /// environments' have run since, the earlier ones too.
    fn preparing_files(&self, slot: usize) -> Vec<usize> {
        let mut slots = if self.context.wave.is_some() { self.files_before(slot) } else { Vec::new() };
        slots.reverse();
        slots.push(slot);
        slots.retain(|slot| self.file(*slot).is_some_and(|file| file.has_prepare_hooks));
        slots
    }

    /// Whether other programs have run since its `prepare` hooks, and something will still read what they left.
    pub(super) fn may_prepare_again(&self, slot: usize) -> bool {
        let activity = &self.context.services.world.activity;
        let tasks: Vec<&Task> = self.tasks_of(slot).into_iter().map(|id| &self.tasks[id]).collect();
        let reads_again = activity.may_differ_since(self.planned_at)
            || tasks.iter().any(|task| task.has_work())
                && tasks.iter().any(|task| task.runs_hooks() || !task.needs.is_empty() && activity.has_asked_outside());
        let is_overtaken = self.file(slot).is_some_and(|file| {
            let has_others_since =
                |then: Moment| self.planned_at.has_programs_since(then) || activity.now().hooks != then.hooks;
            !file.is_prepared_again && file.captured_at.is_some_and(has_others_since)
        });
        reads_again && is_overtaken && !self.preparing_files(slot).is_empty() || self.was_prepared_too_early(slot)
    }

    /// helmfile runs a file's `prepare` hooks only once the earlier files are applied.
    fn was_prepared_too_early(&self, slot: usize) -> bool {
        let has_changes = self.context.services.world.activity.now().changes != self.planned_at.changes;
        has_changes
            && (self.context.wave.is_some() || !self.files_just_before(slot).is_empty())
            && self.file(slot).is_some_and(|file| file.captured_at.is_some() && !file.is_prepared_again)
            && (self.file(slot).is_some_and(|file| file.prepares_inputs) || self.prepares_from_cluster(slot))
    }

    fn prepares_from_cluster(&self, slot: usize) -> bool {
        self.workspace.hook_subjects(slot).iter().any(Subject::prepares_from_cluster)
    }

    fn inputs_differ(&self, ids: &[TaskId], earlier: &[Option<Arc<Captured>>]) -> bool {
        ids.iter().zip(earlier).any(|(id, earlier)| {
            let task = &self.tasks[*id];
            task.error().is_some()
                || !earlier.as_ref().zip(task.captured.as_ref()).is_some_and(|(old, new)| old.equals(new))
        })
    }

    /// Whether those programs have changed what the file's releases get, or what their hooks would find.
    fn was_disturbed(&self, slot: usize, ids: &[TaskId], earlier: &[Option<Arc<Captured>>]) -> bool {
        let has_hooks = ids.iter().any(|id| self.tasks[*id].runs_hooks());
        let is_overwritten = self.file(slot).is_some_and(|file| {
            let displaced = |routing: &Routing| routing.displaced(&self.context.services, &Access::default());
            !file.pins.is_empty() || file.routing.as_ref().and_then(displaced).is_some()
        });
        self.inputs_differ(ids, earlier) || has_hooks && is_overwritten || self.was_prepared_too_early(slot)
    }

    /// A hook may be one that cannot be repeated. Its failure is let pass if it leaves the `first` inputs as they were.
    async fn prepare_again(&mut self, slot: usize, first: Vec<Option<Arc<Captured>>>) -> Result<()> {
        let Context { hooks, request, services, .. } = &*self.context.clone();
        let name = &self.workspace.project.slots[slot].name;
        services.inform(format!("Running the prepare hooks of {name} again, as what they read may have changed."));
        self.file_mut(slot).is_prepared_again = true;

        for preparing in self.preparing_files(slot) {
            for subject in self.workspace.hook_subjects(preparing) {
                let firing = hooks.fire(subject, HookEvent::Prepare, request.mode.command(), None, &services.cancel);
                match firing.await {
                    Err(error) if self.prepares_from_cluster(slot) || error.is_cancellation() => return Err(error),
                    Err(error) => _ = self.file_mut(slot).failed_again.get_or_insert((error, first.clone())),
                    Ok(()) => {}
                }
            }
        }
        Ok(())
    }

    /// Holds the new plan of a file to the rules of the first.
    async fn accept(&self, slot: usize, changed: &Summary) -> Result<()> {
        let context = &self.context;
        let name = &self.workspace.project.slots[slot].name;
        if changed.has_work() {
            context.services.tell(Event::Replanned(changed));
        }

        let tasks: Vec<&Task> = self.tasks_of(slot).into_iter().map(|id| &self.tasks[id]).collect();
        tasks.iter().try_for_each(|task| task.keep_to_saved_plan(context))?;
        let has_failed = !context.request.keep_going && tasks.iter().any(|task| task.error().is_some());
        if has_failed || tasks.iter().any(|task| task.is_blocked()) {
            let error =
                Diagnostic::new(format!("{name} was not applied, because its plan failed when it was made again"));
            let kind = tasks.iter().find_map(|task| task.error()).map_or(error.kind(), Diagnostic::kind);
            return Err(error.of_kind(kind));
        }
        if changed.has_work() && !confirm(&context.services, "Make these changes too?").await? {
            return Err(Diagnostic::new(format!("{name} was not applied, because its new plan was declined")));
        }
        Ok(())
    }
}
