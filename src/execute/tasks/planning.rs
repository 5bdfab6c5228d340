//! Captures the inputs of tasks and has them planned, side by side.

use std::sync::Arc;

use futures::StreamExt;

use super::list::{TaskId, Tasks};
use super::progress::{OtherEnvironments, Progress};
use super::task::{State, Task};
use crate::cluster::marks;
use crate::diagnostic::{Diagnostic, Result};
use crate::execute::files::StateFiles;
use crate::execute::request::Context;
use crate::execute::{planning, provenance, prune};
use crate::plan::journal::Author;
use crate::plan::schedule::Mode;
use crate::plan::schedule::order::Cures;
use crate::plan::schedule::replan::{Outdated, reason_to_replan};
use crate::plan::{Goal, Intent};
use crate::project::Services;
use crate::project::capture::{self, Captured, Reach};
use crate::project::visit::at_once;
use crate::state::Commands;

/// What to do about the chart when an input is captured again.
#[derive(Clone, Copy, PartialEq)]
pub enum ChartUse {
    Fetch,
    /// Use the one that was captured, if there is one.
    Keep,
    /// The same, but a generated chart is made anew from the new values.
    KeepUnlessGenerated,
}

/// Captures the input if it is missing or may be out of date. One that comes out differently loses its plan.
pub async fn capture(task: &mut Task, context: &Context, chart_use: ChartUse, commands: Commands) -> Result<()> {
    let activity = &context.services.world.activity;
    let is_current = task.capture.is_current(|then| activity.may_differ_since(then));
    let Some(node) = task.node.clone().filter(|_| !is_current) else { return Ok(()) };

    if let Some([taken, other]) = context.services.surroundings.rival_kubeconfig(&node.file.place.working_folder) {
        let error = Diagnostic::new(format!(
            "the kubeconfig is {}, and helmfile would take {}",
            taken.display(),
            other.display()
        ));
        return Err(error
            .at(node.origin())
            .hint("give an absolute path, or deploy this state file on its own with --file"));
    }

    let now = activity.now();
    let needs_chart = task.intent.goal() == Goal::Present;
    let is_generated = |captured: &Captured| captured.chart.as_ref().is_some_and(|chart| chart.generated);
    let kept = task.capture.get().cloned().filter(|captured| {
        chart_use == ChartUse::Keep || chart_use == ChartUse::KeepUnlessGenerated && !is_generated(captured)
    });
    // A plan that was made with the chart must not lose it.
    let has_chart = task.capture.get().is_some_and(|captured| captured.promised.is_none());
    let reach = if task.intent == Intent::Apply && !has_chart { Reach::ClusterIfChanged } else { Reach::Cluster };
    let capture = move |services: &Services| {
        if needs_chart {
            capture::prepare(services, &node, reach, commands, kept.as_deref())
        } else {
            capture::address(services, &node)
        }
    };
    let captured = context.services.compute(capture).await?;

    adopt(task, captured, context);
    task.capture.note_read_at(now);
    Ok(())
}

/// Takes `captured` as the task's input, with what the run knows of the release.
pub fn adopt(task: &mut Task, mut captured: Captured, context: &Context) {
    let Context { services, request, environment, wave, project, .. } = context;
    let input = &mut captured.input;
    input.destination = input.destination.take().or_else(|| services.engine.destination(&input.access()).ok());
    input.is_sent_back = request.mode == Mode::Rollback;
    input.is_in_wave = wave.is_some();
    input.author = Author {
        shared_run: provenance::shared_id(services),
        environment: environment.clone(),
        wave: wave.clone(),
        project: project.as_deref().map(marks::short_digest),
        destroys: request.mode == Mode::Destroy,
    };
    input.mark = task.node.as_ref().and_then(|node| prune::mark(context, node));
    input.reviewed = services.saved_plan.as_ref().and_then(|plan| plan.reviewed(environment, &task.id));

    let is_same = task.capture.get().is_some_and(|earlier| earlier.equals(&captured));
    task.capture.set(Arc::new(captured));
    if !is_same || matches!(task.state(), State::Unplannable(_)) {
        task.drop_plan(Outdated::Input);
    }
}

/// Makes the plan if there is none.
pub async fn plan(task: &mut Task, context: &Context) -> Result<()> {
    let Some(mut captured) = task.capture.get().cloned().filter(|_| task.awaits_plan()) else { return Ok(()) };
    let services = &context.services;
    let now = services.world.activity.now();

    let mut skipped = None;
    if let Some(node) = task.node.clone().filter(|_| captured.promised.is_some()) {
        skipped = planning::plan_without_chart(&services.engine, &captured.input).await?;
        skipped = skipped.filter(|_| task.intent == Intent::Apply);
        if skipped.is_none() {
            captured = Arc::new(services.compute(move |services| captured.fetched(services, &node)).await?);
            task.capture.set(captured.clone());
        }
    }
    let plan = match skipped {
        Some(plan) => plan,
        None => planning::plan(&services.engine, &captured.input, task.intent).await?,
    };
    task.set_plan(Arc::new(plan));
    task.planned_at = now;
    Ok(())
}

pub async fn capture_all(tasks: &mut Tasks, ids: &[TaskId], chart_use: ChartUse, commands: Commands) {
    tasks.context().services.world.forget_what_programs_may_have_changed();
    let ids = Vec::from_iter(ids.iter().copied().filter(|id| tasks[*id].ending().is_none()));
    let capture = move |mut task: Task, context: Arc<Context>| async move {
        (capture(&mut task, &context, chart_use, commands).await, task)
    };
    side_by_side(tasks, &ids, capture).await;
}

/// Plans those that have no plan.
pub async fn plan_all(tasks: &mut Tasks, ids: &[TaskId]) {
    let ids = Vec::from_iter(ids.iter().copied().filter(|id| tasks[*id].awaits_plan()));
    let releases = Vec::from_iter(ids.iter().map(|id| tasks[*id].id.clone()));
    tasks.context().services.engine.preload(&releases).await;
    side_by_side(tasks, &ids, |mut task, context| async move { (plan(&mut task, &context).await, task) }).await;
}

/// Looks at the clusters anew if anything has happened, and plans the tasks that have no plan which still holds.
pub async fn plan_anew(tasks: &mut Tasks, ids: &[TaskId]) {
    let services = tasks.context().services.clone();
    let now = services.world.activity.now();
    let is_refreshed = services.refresh_clusters(ids.iter().filter_map(|id| tasks[*id].input())).await;

    for id in ids {
        let task = &mut tasks[*id];
        let State::Planned(plan) = task.state() else { continue };
        // A plan that is made anew meets the same failure, and reports it with its release.
        let failure = (!is_refreshed).then_some(Outdated::NoAnswer);
        if let Some(why) = reason_to_replan(plan, task.planned_at, now, || plan.chart_reads_differ()).or(failure) {
            task.drop_plan(why);
        }
    }
    plan_all(tasks, ids).await;
}

/// A failure stays with its task.
async fn side_by_side<F>(tasks: &mut Tasks, ids: &[TaskId], work: impl Fn(Task, Arc<Context>) -> F)
where
    F: Future<Output = (Result<()>, Task)> + Send + 'static,
{
    let context = tasks.context();
    let start = |id: &TaskId| {
        let id = *id;
        let (work, services) = (work(tasks[id].clone(), context.clone()), context.services.clone());
        let working = tokio::spawn(async move {
            let _room = services.capacity.planning.acquire().await;
            work.await
        });
        async move { (id, working.await) }
    };
    let at_once = at_once(&context.services);
    let results: Vec<_> = futures::stream::iter(ids.iter().map(start)).buffer_unordered(at_once).collect().await;

    for (id, result) in results {
        match result {
            Ok((Ok(()), task)) => tasks[id] = task,
            Ok((Err(error), task)) => {
                tasks[id] = task;
                tasks[id].refuse(error);
            }
            Err(panic) => tasks[id].refuse(Diagnostic::new(panic.to_string())),
        }
    }
}

/// Leaves a release for its turn, if what runs before it may cure its failure.
pub fn put_off(tasks: &mut Tasks, files: &StateFiles, others: &OtherEnvironments) {
    let context = tasks.context();
    let mut cures = Cures::new(context.request.mode, context.services.flags.diff.skip_diff_on_install);
    for id in Vec::from_iter(tasks.ids()) {
        if let State::Unplannable(error) = tasks[id].state().clone()
            && let Some(after) = cures.find(&Progress { files, tasks, others }, id, &error)
        {
            tasks[id].put_off(after, error);
        }
    }
}
