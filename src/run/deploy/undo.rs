//! What a rollout does to an environment that it has applied: check it again, or take it back.

use std::time::Duration;

use futures::StreamExt;

use super::EnvironmentRun;
use crate::graph::ReleaseId;
use crate::release::Intent;
use crate::run::visit::at_once;
use crate::run::{Action, Event, Outcome};

impl EnvironmentRun {
    /// The releases that this environment installs or removes.
    pub fn claims(&self) -> impl Iterator<Item = &ReleaseId> {
        self.tasks().filter(|task| task.plan.is_some()).map(|task| &task.id)
    }

    pub fn environment(&self) -> &str {
        &self.context.environment
    }

    /// How long all releases have been as they are.
    pub fn age(&self) -> Duration {
        let newest = self.tasks().filter_map(|task| task.plan.as_ref()?.changed_at()).max();
        match newest {
            _ if self.has_changed() => Duration::ZERO,
            Some(changed) => jiff::Timestamp::now().duration_since(changed).try_into().unwrap_or_default(),
            None => Duration::MAX,
        }
    }

    /// Verifies every installed release, changed or not.
    pub async fn verify(&mut self) {
        let context = self.context.clone();
        let is_installed = |number: &usize| {
            let task = &self.tasks[*number];
            task.outcome == Some(Outcome::Ok) && task.intent(context.request.mode) != Intent::Uninstall
        };
        let verify = |number: usize| {
            let (task, engine) = (&self.tasks[number], &context.services.engine);
            async move {
                Some((number, engine.verify(&task.prepared.as_ref()?.input, task.executed.as_deref()).await.err()?))
            }
        };
        let checks = futures::stream::iter((0..self.tasks.len()).filter(is_installed).map(verify));
        let failures: Vec<_> = checks.buffer_unordered(at_once(&context.services)).collect().await;
        for (number, error) in failures.into_iter().flatten().filter(|_| !context.services.cancel.is_stopped()) {
            (self.tasks[number].error, self.tasks[number].outcome) = (Some(error), Some(Outcome::Failed));
        }
    }

    /// Undoes what this run has changed, the last change first.
    pub async fn roll_back(&mut self) {
        let context = self.context.clone();
        for number in self.changed.iter().rev() {
            let task = &mut self.tasks[*number];
            let (Some(prepared), Some(executed)) = (&task.prepared, &task.executed) else { continue };
            if executed.action == Action::None || context.services.cancel.is_stopped() {
                continue;
            }
            context.services.tell(Event::Doing(&task.id, "rolling back"));
            match context.services.engine.rollback(&prepared.input, executed).await {
                Ok(done) => {
                    task.remarks.extend(done.remarks);
                    if done.undone {
                        (task.outcome, task.revision) = (Some(Outcome::RolledBack), done.revision);
                    }
                }
                Err(error) => {
                    match task.error {
                        None => task.error = Some(error.context("cannot roll back")),
                        Some(_) => self.errors.push(error.context(format_args!("cannot roll back {}", task.id))),
                    }
                    task.outcome = Some(Outcome::Failed);
                }
            }
            if task.node.as_ref().is_some_and(|node| !node.release.spec.hooks.is_empty()) {
                task.remarks.push("what its hooks have done is not undone".to_owned());
            }
            context.services.tell(Event::Finished(&task.record(&context)));
        }
    }
}
