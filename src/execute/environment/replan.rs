//! The plans that are made once the run is under way.

use std::collections::HashSet;

use super::EnvironmentRun;
use crate::diagnostic::{Diagnostic, Result};
use crate::execute::approval::confirm;
use crate::execute::tasks::binding::{self, Extent};
use crate::execute::tasks::planning::{ChartUse, capture_all};
use crate::execute::tasks::{State, Task, TaskId, Tasks, claims, objections};
use crate::plan::schedule::files::{Stage, Turn};
use crate::plan::schedule::replan::{Outdated, reason_to_replan};
use crate::plan::{ReleaseReport, Summary};
use crate::project::Event;
use crate::state::Commands;

#[derive(PartialEq)]
pub enum Shape {
    Same,
    /// The project was read again, so the steps must be worked out anew.
    Changed,
}

impl EnvironmentRun {
    /// Brings a file that was planned ahead up to date with what has happened since.
    pub(super) async fn catch_up(&mut self, slot: usize) -> Result<Shape> {
        let context = self.context().clone();
        let world = &context.services.world;
        let is_planned_ahead =
            matches!(self.files.stage(slot), Stage::Captured) && !context.request.mode.goes_backward();
        if !is_planned_ahead || !world.activity.now().has_news_since(self.planned_at) {
            return Ok(Shape::Same);
        }

        // Earlier releases may have filled a secret store.
        if !self.tasks.in_file(slot).is_empty() {
            world.secrets.forget();
        }
        let shape = self.read_at_its_turn(slot).await?;
        if shape == Shape::Same {
            self.plan_again(slot).await?;
        }
        Ok(shape)
    }

    /// A file that was planned ahead has had no programs, but an earlier hook may have given it some.
    async fn read_at_its_turn(&mut self, slot: usize) -> Result<Shape> {
        let workspace = self.files.workspace();
        let is_stale = workspace.is_stale(slot) && !self.files.has_met_programs(slot);
        if !is_stale && !workspace.awaits_turn(slot) {
            return workspace.fault(slot).map_or(Ok(Shape::Same), Err);
        }

        self.remember_shown(slot);
        if is_stale {
            self.read_again(slot).await?
        } else {
            self.run_commands(slot).await?
        };
        // Files that are new to the project are planned at their turn, as this one is.
        self.files.set_stages(|stage| matches!(stage, Stage::Unread), &Stage::Captured);
        Ok(Shape::Changed)
    }

    fn remember_shown(&mut self, slot: usize) {
        self.files.shown(slot).get_or_insert_with(|| self.tasks.reports(self.tasks.in_file(slot)));
    }

    /// Captures and plans a file's releases again, as far as what has happened since can have affected them.
    async fn plan_again(&mut self, slot: usize) -> Result<()> {
        let context = self.context().clone();
        let ids = self.tasks.in_files(&[slot]);
        let shown = self.files.shown(slot).take().unwrap_or_else(|| self.tasks.reports(&ids));

        // The programs of a file have run at the start of its turn, and what they gave stands.
        if !self.files.has_met_programs(slot) {
            self.files.prepare(slot).await?;
            // A patched chart was rendered against the cluster as it was before the earlier files.
            for id in &ids {
                let capture = &mut self.tasks[*id].capture;
                if capture.get().and_then(|captured| captured.chart.as_ref()).is_some_and(|chart| chart.rendered) {
                    capture.outdate();
                }
            }
            let has_hooks_run = context.services.world.activity.now().hooks != self.planned_at.hooks;
            let chart_use = if has_hooks_run { ChartUse::Fetch } else { ChartUse::KeepUnlessGenerated };
            capture_all(&mut self.tasks, &ids, chart_use, Commands::Run).await;
        }
        self.plan_with_later_files(slot).await;
        // These look at the whole project, which a file with nothing to do must not cost.
        if ids.iter().any(|id| self.tasks[*id].has_work() || self.tasks[*id].error().is_some()) {
            self.put_off_releases();
            self.relate_plans().await;
            objections::raise(&mut [&mut self.tasks]).await?;
        }

        let is_news = |now: &ReleaseReport| !shown.iter().any(|then| then.id == now.id && then.has_plan_of(now));
        let news = self.tasks.reports(&ids).into_iter().filter(is_news).collect();
        ids.iter().try_for_each(|id| binding::check_task(&self.tasks[*id], &context))?;
        accept(&self.tasks, self.files.name(slot), &ids, news).await
    }

    /// Asks again, side by side, what the charts of this file and of the next ones look up. No change comes between them.
    async fn plan_with_later_files(&mut self, slot: usize) {
        let now = self.context().services.world.activity.now();
        let must_ask = |task: &Task| match task.state() {
            State::Planned(plan) => {
                reason_to_replan(plan, task.planned_at, now, || plan.chart_reads_differ()) == Some(Outdated::ChartReads)
            }
            _ => false,
        };

        let (mut ids, mut early, mut last) = (self.tasks.in_files(&[slot]), Vec::new(), slot);
        let asks = ids.iter().any(|id| must_ask(&self.tasks[*id]));
        while asks
            && last + 1 < self.files.numbers().len()
            && !self.files.has_programs(last)
            && self.tasks.in_file(last).iter().all(|id| !self.tasks[*id].has_work())
            && matches!(self.files.stage(last + 1), Stage::Captured)
        {
            last += 1;
            self.remember_shown(last);
            let asking = self.tasks.in_file(last).iter().filter(|id| must_ask(&self.tasks[**id]));
            early.extend(asking.map(|id| (*id, self.tasks[*id].clone())));
        }

        ids.extend(early.iter().map(|(id, _)| *id));
        self.plan_anew(&ids).await;
        // A failure counts only at the release's own turn.
        for (id, before) in early {
            if self.tasks[id].plan().is_none() {
                self.tasks[id] = before;
            }
        }
    }

    /// Call it once nothing else can run. It plans the files whose turn has now come.
    pub(super) async fn plan_next_part(&mut self) -> Result<()> {
        let context = self.context().clone();
        let Some(first) = self.files.waiting().next() else { return Ok(()) };
        let name = self.files.name(first.slot).to_owned();
        let known: HashSet<TaskId> = self.tasks.ids().filter(|id| self.tasks[*id].input().is_some()).collect();
        // One that needs a release of a later file has had to wait, and keeps what its own file gave it.
        for id in &known {
            self.tasks[*id].capture.make_final();
        }

        context.services.tell(Event::Busy("planning"));
        // Earlier releases may have filled a secret store.
        context.services.world.secrets.forget();
        self.close_files().await?;
        self.capture_part(Turn::Come).await?;
        let planned = self.plan_part().await;
        context.services.tell(Event::Busy(""));
        planned?;
        objections::raise(&mut [&mut self.tasks]).await?;

        let waiting: HashSet<&TaskId> = self.files.waiting().flat_map(|file| self.tasks.in_file(file.slot)).collect();
        let is_new = |id: &TaskId| !known.contains(id) && !waiting.contains(id) && self.tasks[*id].ending().is_none();
        let ids = Vec::from_iter(self.tasks.ids().filter(is_new));
        let extent = if context.request.shard.is_some() || self.has_failed() { Extent::Part } else { Extent::Whole };
        claims::check_claims(&self.tasks).await?;
        binding::check_part(self.progress(), &ids, extent)?;
        accept(&self.tasks, &name, &ids, self.tasks.reports(&ids)).await
    }
}

/// Holds a plan that was made at the turn of the file `name` to the rules of the first.
async fn accept(tasks: &Tasks, name: &str, ids: &[TaskId], news: Vec<ReleaseReport>) -> Result<()> {
    let (context, news) = (tasks.context(), Summary { records: news, ..Summary::default() });
    if news.has_work() {
        context.services.tell(Event::Replanned(&news));
    }

    let own = Vec::from_iter(ids.iter().map(|id| &tasks[*id]));
    if own.iter().any(|task| task.stops_the_run(context) || task.is_blocked()) {
        let error = Diagnostic::new(format!("{name} was not applied, because its plan failed at its turn"));
        let kind = own.iter().find_map(|task| task.error()).map_or(error.kind(), Diagnostic::kind);
        return Err(error.of_kind(kind));
    }
    if news.has_work() && !confirm(&context.services, "Make these changes too?").await? {
        return Err(Diagnostic::new(format!("{name} was not applied, because its new plan was declined")));
    }
    Ok(())
}
