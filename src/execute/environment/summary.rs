//! What was planned for an environment, and what became of it.

use super::EnvironmentRun;
use crate::diagnostic::Diagnostic;
use crate::execute::files::Waiting;
use crate::execute::marks::Marks;
use crate::execute::request::Context;
use crate::execute::survey::read_all;
use crate::execute::tasks::file_hooks::Closing;
use crate::execute::tasks::{Task, Tasks};
use crate::graph::explain_no_match;
use crate::plan::schedule::waves::is_known_failure;
use crate::plan::{Action, Summary, UnknownFile};

impl EnvironmentRun {
    pub fn summary(&self) -> Summary {
        let (workspace, request) = (self.files.workspace(), &self.context().request);
        // A file that only names others has nothing to tell.
        let has_news =
            |file: &Waiting| !workspace.selected(file.slot).is_empty() || workspace.fault(file.slot).is_some();
        let unknown = |Waiting { slot, cause, after }| UnknownFile {
            name: self.files.name(slot).to_owned(),
            known_after: after.to_owned(),
            cause: cause.clone(),
        };
        let unknown_files = Vec::from_iter(self.files.waiting().filter(has_news).map(unknown));

        let records = self.tasks.reports(&Vec::from_iter(self.tasks.ids()));
        let is_empty = records.is_empty() && unknown_files.is_empty() && self.errors.is_empty();
        // A shard may be left with nothing, when there are more jobs than parts.
        let is_spare = request.shard.is_some() && workspace.had_selected;
        Summary {
            records,
            unknown_files,
            skipped: request.skipped.clone(),
            errors: self.errors.clone(),
            warnings: Vec::new(),
            no_match: (is_empty && !is_spare).then(|| explain_no_match(&workspace.project, &workspace.options)),
            executed: self.is_under_way,
        }
    }

    /// Runs the cleanup hooks that are still due, and gives each release its outcome.
    pub async fn finish(mut self) -> Summary {
        let context = self.context().clone();
        let Context { request, services, .. } = &*context;
        for slot in self.files.workspace().slots_in_turn() {
            if let Some(closing) = Closing::take(&self.tasks, &mut self.files, slot, self.errors.first()) {
                self.errors.extend(closing.run(&context).await.err());
            }
        }

        if !request.only_plans() {
            for id in self.tasks.all_ids() {
                self.tasks[id].give_up();
            }
        }
        note_failures(&self.tasks, |task| task.error().is_some_and(is_known_failure)).await;
        if services.cancel.is_stopped() {
            self.errors.retain(|error| !error.is_cancellation());
            self.errors.push(Diagnostic::new("the run was stopped by a signal").hint("run it again to finish the job"));
        }
        self.summary()
    }
}

/// Adds each of the runs to `all`. That nothing was selected is told only if that holds for every one.
pub async fn finish_all(runs: impl IntoIterator<Item = EnvironmentRun>, all: &mut Summary) {
    let mut no_match = None;
    for run in runs {
        let mut part = run.finish().await;
        no_match = no_match.or(part.no_match.take());
        all.absorb(part);
    }
    all.no_match = no_match.filter(|_| all.records.is_empty());
}

/// Marks the revisions that this run has made for the releases that it `blames`.
pub async fn note_failures(tasks: &Tasks, blames: impl Fn(&Task) -> bool) {
    let services = &tasks.context().services;
    let note = async |task: &Task| {
        let made = task
            .executed()
            .filter(|executed| matches!(executed.action(), Action::Install | Action::Upgrade))?
            .revision()?;
        Marks::of(&services.engine.open(task.input()?).await.ok()?)?.note_failure(made).await;
        Some(())
    };
    let _ = services.cancel.unless_stopped(read_all(tasks.iter().filter(|task| blames(task)).map(note))).await;
}
