//! One release in a run: its input, its plan and what became of it.

use std::sync::Arc;

use super::{Context, Mode};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::{Node, ReleaseId};
use crate::release::{Executed, Intent, ReleasePlan};
use crate::run::project::capture::{self, Prepared, Reach};
use crate::run::project::hooks::Moment;
use crate::run::{Action, Outcome, ReleaseReport, Services};

#[derive(Clone, Default)]
pub struct Task {
    pub id: ReleaseId,
    /// Absent for a release that `--prune` removes.
    pub node: Option<Node>,
    pub needs: Vec<ReleaseId>,
    pub prepared: Option<Arc<Prepared>>,
    pub prepared_at: Moment,
    /// Its declaration was evaluated again since it was prepared.
    pub redeclared: bool,
    pub plan: Option<Arc<ReleasePlan>>,
    pub hooks_come_first: bool,
    /// An earlier file declares the same release, and may change it.
    pub is_twin: bool,
    pub known_after: Option<String>,
    pub error: Option<Diagnostic>,
    /// Set once nothing more will happen to it.
    pub outcome: Option<Outcome>,
    pub executed: Option<Arc<Executed>>,
    pub remarks: Vec<String>,
    pub revision: Option<u32>,
    pub seconds: f64,
}

/// What to do about the chart when an input is prepared.
#[derive(Clone, Copy, PartialEq)]
pub enum ChartUse {
    Fetch,
    /// Fetch it, and copy it if it is a folder.
    Shelter,
    /// Use the one that the input has, if it has one.
    Keep,
    /// The same, but a generated chart is made anew from the new values.
    KeepUnlessGenerated,
}

impl Task {
    pub fn intent(&self, mode: Mode) -> Intent {
        match mode {
            _ if !self.node.as_ref().is_some_and(|node| node.release.is_installed()) => Intent::Uninstall,
            Mode::Destroy => Intent::Uninstall,
            Mode::Sync => Intent::Sync,
            Mode::Diff | Mode::Apply => Intent::Apply,
        }
    }

    pub fn has_work(&self) -> bool {
        self.known_after.is_some() || self.plan.as_ref().is_some_and(|plan| plan.has_work())
    }

    /// Whether its work is still ahead.
    pub fn is_due(&self) -> bool {
        self.outcome.is_none() && self.has_work()
    }

    pub fn is_blocked(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| !plan.blockers.is_empty())
    }

    /// Makes the input if it is missing or may be out of date. An input that comes out differently loses its plan.
    pub async fn prepare(&mut self, context: &Context, chart_use: ChartUse) -> Result<()> {
        let is_current =
            self.prepared.is_some() && !self.redeclared && !context.hooks.may_differ_since(self.prepared_at);
        let Some(node) = self.node.clone().filter(|_| !is_current) else { return Ok(()) };
        let (intent, now) = (self.intent(context.request.mode), context.hooks.now());
        let is_generated = |prepared: &Prepared| prepared.chart.as_ref().is_some_and(|chart| chart.generated);
        let kept = self.prepared.clone().filter(|prepared| {
            chart_use == ChartUse::Keep || chart_use == ChartUse::KeepUnlessGenerated && !is_generated(prepared)
        });
        let prepare = move |services: &Services| {
            if intent == Intent::Uninstall {
                return capture::address(services, &node);
            }
            let mut prepared = capture::prepare(services, &node, Reach::Cluster, kept.as_deref())?;
            if chart_use == ChartUse::Shelter {
                prepared.shelter_chart(services)?;
            }
            Ok(prepared)
        };
        let mut prepared = context.services.compute(prepare).await.inspect_err(|_| self.plan = None)?;
        prepared.input.mark.clone_from(&context.mark);
        (prepared.input.hooks_come_first, prepared.input.is_twin) = (self.hooks_come_first, self.is_twin);
        if !self.prepared.as_ref().is_some_and(|earlier| earlier.equals(&prepared)) {
            self.plan = None;
        }
        (self.prepared, self.prepared_at, self.redeclared) = (Some(Arc::new(prepared)), now, false);
        Ok(())
    }

    /// Makes the plan if there is none.
    pub async fn plan(&mut self, context: &Context) -> Result<()> {
        if let (Some(prepared), None) = (&self.prepared, &self.plan) {
            let plan = context.services.engine.plan(&prepared.input, self.intent(context.request.mode)).await?;
            self.plan = Some(Arc::new(plan));
        }
        if self.known_after.take().is_some() {
            self.remarks.clear();
        }
        Ok(())
    }

    /// Ends a task that will not get its turn.
    pub fn give_up(&mut self) {
        let outcome = match self.forecast() {
            Outcome::Planned => Outcome::Skipped,
            outcome => outcome,
        };
        self.outcome.get_or_insert(outcome);
    }

    fn forecast(&self) -> Outcome {
        match &self.error {
            Some(error) if error.is_cancellation() => Outcome::Skipped,
            Some(_) => Outcome::Failed,
            None if self.is_blocked() => Outcome::Blocked,
            None if self.has_work() => Outcome::Planned,
            None if self.plan.is_none() => Outcome::Skipped,
            None => Outcome::Ok,
        }
    }

    pub fn record(&self, context: &Context) -> ReleaseReport {
        let outcome = self.outcome.unwrap_or_else(|| self.forecast());
        let chart = self.prepared.as_ref().and_then(|prepared| prepared.input.chart.as_ref());
        let mut record = ReleaseReport {
            id: self.id.clone(),
            target: context.services.engine.resolve(&self.id).unwrap_or_else(|_| self.id.clone()),
            environment: context.environment.clone(),
            wave: context.wave.clone(),
            outcome,
            chart: chart.map(|chart| chart.name.clone()).unwrap_or_default(),
            version: chart.map(|chart| chart.version.clone()).unwrap_or_default(),
            known_after: self.known_after.clone(),
            needs: self.needs.clone(),
            error: self.error.clone().filter(|_| outcome != Outcome::Skipped),
            seconds: self.seconds,
            ..ReleaseReport::default()
        };
        if let Some(plan) = &self.plan {
            self.describe_plan(plan, context, &mut record);
        }
        if let Some(executed) = &self.executed {
            record.repairs.clone_from(&executed.repairs);
            record.revision = self.revision;
            record.action = if executed.action == Action::None { record.action } else { executed.action };
        }
        record.notices.extend(self.remarks.iter().cloned());
        record
    }

    fn describe_plan(&self, plan: &ReleasePlan, context: &Context, record: &mut ReleaseReport) {
        let (flags, mode) = (&context.services.flags, context.request.mode);
        (record.action, record.revision, record.old_version) = (plan.action, plan.revision, plan.old_version.clone());
        (record.diffs, record.repairs, record.notices) =
            (plan.diffs.clone(), plan.repairs.clone(), plan.notices.clone());
        if self.outcome.is_none_or(|outcome| outcome == Outcome::Blocked) && self.executed.is_none() {
            record.blockers = plan.blockers.iter().map(|blocker| blocker.message.clone()).collect();
        }
        if self.node.is_none() {
            record.notices.push("no state file names it any more".to_owned());
        }
        record.hides_diffs = flags.diff.suppress_diff
            || flags.diff.skip_diff_on_install && plan.action == Action::Install
            || self.node.as_ref().is_some_and(|node| node.release.spec.suppress_diff == Some(true))
            || mode == Mode::Destroy
            || mode == Mode::Sync && !flags.interactive;
        if record.hides_diffs || self.prepared.as_ref().is_some_and(|prepared| prepared.names_only) {
            record.diffs.iter_mut().for_each(|diff| diff.lines.clear());
        }
    }
}
