//! One release's turn: its lock, its hooks in helmfile's order, helm, and verification.

use std::sync::Arc;
use std::time::Instant;

use super::task::{ChartUse, Task};
use super::{Context, Mode};
use crate::diagnostic::{Diagnostic, Result};
use crate::hook::HookEvent;
use crate::process::Cancel;
use crate::release::{Guard, Input, Intent, ReleasePlan};
use crate::run::project::disk::Pins;
use crate::run::project::hooks::Subject;
use crate::run::{Action, Event, Outcome};

impl Task {
    pub async fn take_turn(mut self, context: &Context, pins: &Pins) -> Self {
        let began = Instant::now();
        self.error = self.run(context, pins).await.err();
        self.seconds = began.elapsed().as_secs_f64();
        self.outcome = Some(match &self.error {
            None if self.executed.is_none() && self.has_work() => Outcome::Skipped,
            None => Outcome::Ok,
            Some(error) if error.is_cancellation() && self.executed.is_none() => Outcome::Skipped,
            Some(_) if self.executed.as_ref().is_some_and(|executed| executed.blocked) => Outcome::Blocked,
            Some(_) => Outcome::Failed,
        });
        if self.error.is_some() && !context.request.keep_going {
            context.services.halt();
        }
        self
    }

    async fn run(&mut self, context: &Context, pins: &Pins) -> Result<()> {
        let services = &context.services;
        // Its presync hooks are what it is known after, and `sync` would run them in any case.
        let hooks_lead = self.known_after.is_some() && context.request.mode == Mode::Sync;
        if hooks_lead && let Err(error) = self.fire(context, HookEvent::Presync, None, &services.cancel).await {
            return self.wind_up(context, Err(error), &services.cancel).await;
        }
        self.catch_up(context, pins).await?;
        let (Some(prepared), Some(plan)) = (self.prepared.clone(), self.plan.clone()) else {
            return Err(Diagnostic::new("the release has not been planned"));
        };
        if !plan.has_work() {
            return self.leave_alone(context, &prepared.input, &plan).await;
        }
        services.tell(Event::Started(&self.id, plan.action));
        let guard = services.engine.lock(&prepared.input, &plan).await?;
        let outcome = self.run_locked(context, &prepared.input, Arc::unwrap_or_clone(plan), &guard, hooks_lead).await;
        guard.release().await;
        outcome
    }

    /// helmfile renders a release's values just before its upgrade, so they see what its needs have done.
    async fn catch_up(&mut self, context: &Context, pins: &Pins) -> Result<()> {
        let (services, earlier) = (&context.services, self.plan.clone());
        let is_unknown = self.known_after.is_some() || self.plan.is_none();
        if is_unknown || self.is_twin {
            services.world.secrets.forget();
            services.engine.refresh(&self.id.kube_context).await?;
            self.plan = None;
        }
        if is_unknown || self.has_work() && (self.hooks_come_first || !self.needs.is_empty()) {
            self.redeclared |= is_unknown;
            services.with_pins(pins, self.prepare(context, ChartUse::Keep)).await?;
        }
        self.plan(context).await?;
        let is_new = match (&earlier, &self.plan) {
            (Some(old), Some(new)) => !Arc::ptr_eq(old, new) && (old.action, &old.diffs) != (new.action, &new.diffs),
            _ => true,
        };
        if is_new && self.has_work() {
            let records = vec![self.record(context)];
            services.tell(Event::Replanned(&crate::run::Summary { records, ..Default::default() }));
        }
        Ok(())
    }

    async fn leave_alone(&self, context: &Context, input: &Input, plan: &ReleasePlan) -> Result<()> {
        let services = &context.services;
        services.engine.stamp(input, plan).await;
        // Otherwise a failed check would pass on the next run. A rollout checks whole waves instead.
        let is_checked = services.verify && context.wave.is_none() || !input.policy.expect.is_empty();
        if is_checked && self.intent(context.request.mode) != Intent::Uninstall {
            services.engine.verify(input, None).await?;
        }
        Ok(())
    }

    async fn run_locked(
        &mut self,
        context: &Context,
        input: &Input,
        plan: ReleasePlan,
        guard: &Guard,
        has_presynced: bool,
    ) -> Result<()> {
        let services = &context.services;
        let plan = Arc::new(services.engine.look_again(input, plan, guard).await?);
        self.plan = Some(plan.clone());
        self.keep_to_saved_plan(context)?;
        if !plan.has_work() {
            return self.leave_alone(context, input, &plan).await;
        }
        if plan.action == Action::None {
            return self.execute(context, input, &plan, guard).await;
        }
        let (cancel, uninstalls) = (guard.cancel(), plan.action == Action::Uninstall);
        let is_destroy = context.request.mode == Mode::Destroy;
        let changing = async {
            if !is_destroy && !has_presynced {
                self.fire(context, HookEvent::Presync, None, cancel).await?;
            }
            if uninstalls {
                self.fire(context, HookEvent::Preuninstall, None, cancel).await?;
            }
            self.execute(context, input, &plan, guard).await?;
            if uninstalls { self.fire(context, HookEvent::Postuninstall, None, cancel).await } else { Ok(()) }
        };
        let outcome = changing.await;
        if is_destroy { outcome } else { self.wind_up(context, outcome, cancel).await }
    }

    async fn execute(&mut self, context: &Context, input: &Input, plan: &ReleasePlan, guard: &Guard) -> Result<()> {
        let services = &context.services;
        services.tell(Event::Doing(&self.id, ""));
        let executed = services.engine.execute(input, plan, guard).await;
        context.hooks.note_change();
        if !services.flags.live_output {
            services.tell(Event::Output(Some(&self.id), &executed.output));
        }
        let error = executed.error.clone();
        (self.revision, self.executed) = (executed.revision, Some(Arc::new(executed)));
        error.map_or(Ok(()), Err)
    }

    /// `postsync`, verification and `cleanup`. The hooks run after a failure too.
    async fn wind_up(&self, context: &Context, outcome: Result<()>, cancel: &Cancel) -> Result<()> {
        let services = &context.services;
        let uninstalls = self.intent(context.request.mode) == Intent::Uninstall;
        // The first failure is the release's. helmfile only warns of these hooks around an uninstall.
        let add = |outcome: Result<()>, later: Result<()>| match (outcome, later) {
            (Ok(()), Err(error)) if !uninstalls => Err(error),
            (outcome, Err(error)) if !cancel.is_stopped() => {
                services.warn(error.context(&self.id));
                outcome
            }
            (outcome, _) => outcome,
        };
        let postsync = self.fire(context, HookEvent::Postsync, outcome.as_ref().err(), cancel).await;
        let mut outcome = add(outcome, postsync);
        if let (Ok(()), Some(prepared), Some(executed)) = (&outcome, &self.prepared, &self.executed) {
            services.tell(Event::Doing(&self.id, "verifying"));
            outcome = services.engine.verify(&prepared.input, Some(executed)).await;
        }
        match &self.node {
            Some(node) => add(outcome, context.hooks.clean_up(node.into(), "sync", None).await),
            None => outcome,
        }
    }

    async fn fire(
        &self,
        context: &Context,
        event: HookEvent,
        error: Option<&Diagnostic>,
        cancel: &Cancel,
    ) -> Result<()> {
        let Some(subject) = self.node.as_ref().map(Subject::from) else { return Ok(()) };
        let command = if context.request.mode == Mode::Destroy { "delete" } else { "sync" };
        context.hooks.fire(subject, event, command, error, cancel).await
    }
}
