//! One release's turn: its Lease, its hooks in helmfile's order, helm, and verification.

use std::sync::Arc;
use std::time::Instant;

use super::planning::{self, ChartUse};
use super::task::{State, Task};
use super::{binding, objections, report};
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::Input;
use crate::execute::lease::LockedRelease;
use crate::execute::planning::{Planned, look_again, plan_upgrade_anew};
use crate::execute::request::Context;
use crate::execute::verify::{Verifier, verify};
use crate::execute::{change, provenance};
use crate::graph::Node;
use crate::helm::without_receipt;
use crate::hook::HookEvent;
use crate::plan::schedule::Mode;
use crate::plan::schedule::replan::Outdated;
use crate::plan::{Action, Executed, Outcome, Summary, rollback_scope, wave};
use crate::process::Cancel;
use crate::project::Event;
use crate::project::hooks::Subject;
use crate::state::Commands;

struct Turn<'a> {
    task: Task,
    context: &'a Context,
    has_presynced: bool,
    executed: Option<Arc<Executed>>,
}

pub async fn take(task: Task, context: &Context) -> Task {
    let began = Instant::now();
    let mut turn = Turn { task, context, has_presynced: false, executed: None };
    // Its state is large, and would be copied into the frame of every caller.
    let error = Box::pin(turn.run()).await.err();

    let Turn { mut task, executed, .. } = turn;
    let outcome = match (&error, &executed) {
        (None, None) if task.has_work() => Outcome::Skipped,
        (None, _) => Outcome::Ok,
        (Some(error), None) if error.is_cancellation() => Outcome::Skipped,
        (Some(_), Some(executed)) if executed.is_blocked() => Outcome::Blocked,
        (Some(_), _) => Outcome::Failed,
    };
    task.end(outcome, error, executed, began.elapsed().as_secs_f64());
    if task.stops_the_run(context) {
        context.services.halt();
    }
    task
}

impl Turn<'_> {
    async fn run(&mut self) -> Result<()> {
        let services = &self.context.services;
        // Its presync hooks are what it is known after, and `sync` would run them in any case.
        if matches!(self.task.state(), State::PutOff { .. }) && self.context.request.mode == Mode::Sync {
            self.has_presynced = true;
            if let Err(error) = self.fire(HookEvent::Presync, None, &services.cancel).await {
                return self.wind_up(Err(error), &services.cancel).await;
            }
        }
        self.catch_up().await?;

        let (Some(captured), Some(plan)) = (self.task.capture.get().cloned(), self.task.plan().cloned()) else {
            return Err(Diagnostic::new("the release has not been planned"));
        };
        if !plan.has_work() {
            return self.leave_alone(&captured.input, &plan).await;
        }
        provenance::announce(services, &[], None).await;
        services.tell(Event::Started(&self.task.id, plan.action));
        let release = services.engine.open(&captured.input).await?;
        let mut release = LockedRelease::take_for(release, &plan).await?;
        let outcome = Box::pin(self.run_locked(&mut release, Arc::unwrap_or_clone(plan))).await;
        release.free().await;
        outcome
    }

    /// helmfile renders a release's values just before its upgrade, so they see what its needs have done.
    async fn catch_up(&mut self) -> Result<()> {
        let Self { task, context, .. } = self;
        let services = &context.services;
        let shown = task.plan().is_some().then(|| report(task, context));

        if shown.is_none() {
            // What it waited for may have filled a secret store.
            services.world.secrets.forget();
            task.capture.reopen();
        }
        let (hooks_come_first, is_twin) = (task.capture.place().hooks_come_first, task.capture.place().is_twin);
        let reads_again = hooks_come_first || !task.needs.is_empty() && context.request.mode != Mode::Rollback;
        if shown.is_none() || task.has_work() && reads_again {
            services.world.forget_what_programs_may_have_changed();
            planning::capture(task, context, ChartUse::Keep, Commands::Run).await?;
        }
        if is_twin && context.request.mode != Mode::Rollback || task.plan().is_none() {
            services.refresh_clusters(task.input()).await;
            task.drop_plan(if is_twin { Outdated::DeclaredTwice } else { Outdated::PutOff });
        }
        planning::plan(task, context).await?;

        let report = report(task, context);
        if task.has_work() && !shown.is_some_and(|shown| shown.has_plan_of(&report)) {
            services.tell(Event::Replanned(&Summary { records: vec![report], ..Summary::default() }));
        }
        Ok(())
    }

    async fn leave_alone(&self, input: &Input, plan: &Planned) -> Result<()> {
        let services = &self.context.services;
        plan.stamp(&services.engine, input).await;
        // Otherwise a failed check would pass on the next run. A rollout checks whole waves instead.
        let is_checked = services.verify && self.context.wave.is_none() || !input.policy.expect.is_empty();
        if is_checked && !self.task.uninstalls() && wave::answers_for(self.task.stake(), &self.task.health_before) {
            verify(&services.engine, input, &[]).await?;
        }
        Ok(())
    }

    async fn run_locked(&mut self, release: &mut LockedRelease<'_>, plan: Planned) -> Result<()> {
        let plan = self.keep_to(look_again(release, plan).await?)?;
        if !plan.has_work() {
            return self.leave_alone(&release.release.input, &plan).await;
        }
        if plan.action == Action::None {
            return self.execute(release, &plan).await;
        }

        let cancel = release.release.cancel.clone();
        let outcome = self.change(release, plan, &cancel).await;
        if self.context.request.mode == Mode::Destroy { outcome } else { self.wind_up(outcome, &cancel).await }
    }

    fn keep_to(&mut self, plan: Planned) -> Result<Arc<Planned>> {
        let plan = Arc::new(plan);
        self.task.set_plan(plan.clone());
        let is_overtaken = |uid: &String| plan.has_work() && plan.record_uid() != Some(uid);
        if self.task.bound_to.as_ref().is_some_and(is_overtaken) {
            return Err(rollback_scope::refusal("someone else has changed the release meanwhile"));
        }
        binding::check_task(&self.task, self.context)?;
        Ok(plan)
    }

    async fn change(&mut self, release: &mut LockedRelease<'_>, plan: Arc<Planned>, cancel: &Cancel) -> Result<()> {
        let presyncs = !self.context.request.mode.goes_backward() && !self.has_presynced;
        if plan.action != Action::Uninstall {
            let plan = if presyncs { self.presync(release, plan, cancel).await? } else { plan };
            return self.execute(release, &plan).await;
        }

        if presyncs {
            self.fire(HookEvent::Presync, None, cancel).await?;
        }
        self.fire(HookEvent::Preuninstall, None, cancel).await?;
        self.execute(release, &plan).await?;
        self.fire(HookEvent::Postuninstall, None, cancel).await
    }

    /// Runs the `presync` hooks, and then reads again what helm reads by path. Returns the plan for that.
    async fn presync(
        &mut self,
        release: &mut LockedRelease<'_>,
        plan: Arc<Planned>,
        cancel: &Cancel,
    ) -> Result<Arc<Planned>> {
        let services = &self.context.services;
        let has_hooks = |node: &Node| Subject::from(node).listens(HookEvent::Presync);
        let (Some(node), Some(before)) = (self.task.node.clone().filter(has_hooks), self.task.capture.get().cloned())
        else {
            return Ok(plan);
        };

        // The hooks of two releases may write to one path.
        let alone = if before.has_files() { Some(services.writing_files.lock().await) } else { None };
        self.fire(HookEvent::Presync, None, cancel).await?;
        let read_again = services.compute({
            let before = before.clone();
            move |services| before.with_files_read_again(services, &node)
        });
        let after = read_again.await?;
        drop(alone);

        planning::adopt(&mut self.task, after, self.context);
        let Some(input) = self.task.input().filter(|_| self.task.plan().is_none()).cloned() else { return Ok(plan) };
        if input.destination != before.input.destination {
            self.task.capture.set(before);
            self.task.set_plan(plan);
            let error =
                Diagnostic::new("a hook has switched the kubeconfig to another cluster since the release was planned");
            return Err(error.hint("name the cluster with `kubeContext`, or switch it in a `prepare` hook"));
        }
        tracing::debug!("{}: planning again, as its presync hooks have changed what helm reads", self.task.id);
        release.use_input(input);
        let plan = self.keep_to(plan_upgrade_anew(release).await?)?;
        services
            .tell(Event::Replanned(&Summary { records: vec![report(&self.task, self.context)], ..Summary::default() }));
        Ok(plan)
    }

    async fn execute(&mut self, release: &LockedRelease<'_>, plan: &Planned) -> Result<()> {
        let services = &self.context.services;
        objections::raise_at_turn(&self.task, self.context).await?;
        services.tell(Event::Doing(&self.task.id, ""));
        let verifier = Verifier { release: &release.release };
        if verifier.is_wanted() && !self.task.uninstalls() {
            self.task.workloads = verifier.workloads().await;
        }
        let executed = Box::pin(change::carry_out(release, plan)).await;
        services.world.activity.note_change();
        let has_hooks =
            |node| [HookEvent::Postsync, HookEvent::Cleanup].iter().any(|on| Subject::from(node).listens(*on));
        if verifier.is_wanted() || self.node_with_hooks().is_some_and(has_hooks) {
            release.stamp().await;
        }
        if !services.flags.live_output {
            services.tell(Event::Output(Some(&self.task.id), &without_receipt(&executed.output)));
        }

        let error = executed.error.clone();
        self.executed = Some(Arc::new(executed));
        error.map_or(Ok(()), Err)
    }

    /// `postsync`, verification and `cleanup`. The hooks run after a failure too.
    async fn wind_up(&self, outcome: Result<()>, cancel: &Cancel) -> Result<()> {
        let services = &self.context.services;
        // The first failure is the release's. helmfile only warns of these hooks around an uninstall.
        let add = |outcome: Result<()>, later: Result<()>| match (outcome, later) {
            (Ok(()), Err(error)) if !self.task.uninstalls() => Err(error),
            (outcome, Err(error)) if !cancel.is_stopped() => {
                services.warn(error.context(&self.task.id));
                outcome
            }
            (outcome, _) => outcome,
        };

        let postsync = self.fire(HookEvent::Postsync, outcome.as_ref().err(), cancel).await;
        let mut outcome = add(outcome, postsync);
        if let (Ok(()), Some(input), Some(_)) = (&outcome, self.task.input(), &self.executed)
            && !self.task.uninstalls()
        {
            services.tell(Event::Doing(&self.task.id, "verifying"));
            outcome = verify(&services.engine, input, &self.task.workloads).await;
        }
        // One that goes last has had its `cleanup` with its file.
        match self.node_with_hooks().filter(|_| !self.task.goes_last) {
            Some(node) => add(outcome, self.context.hooks.clean_up(node.into(), "sync", None).await),
            None => outcome,
        }
    }

    /// A release's hooks are written for going forward.
    fn node_with_hooks(&self) -> Option<&Node> {
        let node = self.task.node.as_ref().or(self.task.declared_as.as_ref());
        node.filter(|_| self.context.request.mode != Mode::Rollback)
    }

    async fn fire(&self, event: HookEvent, error: Option<&Diagnostic>, cancel: &Cancel) -> Result<()> {
        let Some(subject) = self.node_with_hooks().map(Subject::from) else { return Ok(()) };
        let command = if self.context.request.mode == Mode::Destroy { "delete" } else { "sync" };
        self.context.hooks.fire(subject, event, command, error, cancel).await
    }
}
