//! `orch rollback`: takes the environments of a run back, the last change first.

mod candidates;
mod choice;

use std::sync::Arc;

use futures::StreamExt;

use super::approval::{Extent, approve};
use super::environment::{EnvironmentRun, finish_all};
use super::provenance;
use super::request::Request;
use super::rollout::in_order_of_waves;
use super::tasks::{Progress, Task, TaskId, Tasks, turn};
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::schedule::files::Turn;
use crate::plan::schedule::rollback::{Going, ahead_on, in_batches, is_held_back};
use crate::plan::{Intent, Summary, Trouble};
use crate::project::{Services, environments};

/// One environment's releases, in the batches in which they go back.
type Order = Vec<Vec<TaskId>>;

pub async fn roll_back(services: &Arc<Services>, request: Request) -> Summary {
    let mut runs = match load(services, &request).await {
        Ok(runs) => runs,
        Err(error) => return error.into(),
    };
    let outcome = go_back(services, &mut runs).await;

    let mut summary = Summary::default();
    finish_all(runs, &mut summary).await;
    summary.errors.extend(outcome.err().filter(|_| !services.cancel.is_stopped()));
    if !summary.errors.is_empty() {
        summary.no_match = None;
    }
    summary
}

/// In reverse order of their waves.
async fn load(services: &Arc<Services>, request: &Request) -> Result<Vec<EnvironmentRun>> {
    let mut names = environments::chosen(services).await?;
    in_order_of_waves(services, &mut names);

    let mut runs = Vec::new();
    for name in names.iter().rev() {
        runs.push(EnvironmentRun::load_alone(services, request.clone(), name).await?);
    }
    Ok(runs)
}

async fn go_back(services: &Services, runs: &mut [EnvironmentRun]) -> Result<()> {
    for run in &mut *runs {
        run.capture(Turn::Come).await;
    }
    if runs.iter().any(|run| !run.errors().is_empty()) {
        return Ok(());
    }

    let undone = choice::choose_ways_back(runs).await?;
    let mut orders = Vec::new();
    for run in &mut *runs {
        run.plan().await;
        leave_indispensable_installs(run.tasks_mut());
        orders.push(order(run.progress()));
    }
    look_ahead(runs, &orders);
    if !approve(&Vec::from_iter(&*runs), Extent::Whole).await? {
        return Ok(());
    }

    provenance::announce(services, &Vec::from_iter(runs.iter().map(EnvironmentRun::tasks)), undone).await;
    for (run, order) in runs.iter_mut().zip(&orders) {
        execute(run, order).await;
    }
    Ok(())
}

/// Uninstalling it would delete what a rollback never may, and that is no reason to leave the others broken.
fn leave_indispensable_installs(tasks: &mut Tasks) {
    for id in Vec::from_iter(tasks.ids()) {
        let task = &mut tasks[id];
        let plan = task.plan().filter(|_| task.intent == Intent::Withdraw);
        if let Some(reason) = plan.and_then(|plan| plan.troubles.iter().find_map(Trouble::why_install_stays)) {
            task.leave(Some(reason));
        }
    }
}

fn order(progress: Progress) -> Order {
    let going = |id: TaskId| {
        let task = &progress.tasks[id];
        let entry = task.capture.place().undo.as_ref().map(|undo| &*undo.entry);
        task.is_due().then(|| Going { id, entry, plan: task.plan().map(|planned| &planned.plan) })
    };
    in_batches(&progress, progress.tasks.ids().filter_map(going).collect())
}

/// What goes back first may clear the way for what follows.
fn look_ahead(runs: &mut [EnvironmentRun], orders: &[Order]) {
    let mut earlier: Vec<(usize, TaskId)> = Vec::new();
    for (place, batch) in orders.iter().enumerate().flat_map(|(place, order)| order.iter().map(move |one| (place, one)))
    {
        for id in batch {
            if let Some(plan) = runs[place].tasks()[*id].plan().filter(|plan| plan.depends_on_what_is_ahead()) {
                let plans = earlier.iter().filter_map(|(run, id)| runs[*run].tasks()[*id].plan());
                let ahead = ahead_on(plan.cluster(), plans.map(|other| other.as_due()));
                runs[place].tasks_mut()[*id].judge(ahead);
            }
        }
        earlier.extend(batch.iter().map(|id| (place, *id)));
    }
}

async fn execute(run: &mut EnvironmentRun, order: &Order) {
    run.begin();
    let context = run.context().clone();
    let mut failed = Vec::from_iter(run.tasks().ids().filter(|id| run.tasks()[*id].error().is_some()));
    for batch in order {
        let (held_back, viable): (Vec<TaskId>, Vec<TaskId>) =
            batch.iter().partition(|id| is_held_back(&run.progress(), **id, &failed));
        failed.extend(held_back);

        let tasks = Vec::from_iter(viable.into_iter().map(|id| (id, run.tasks()[id].clone())));
        let take = |(id, task): (TaskId, Task)| {
            let context = context.clone();
            tokio::spawn(async move {
                let _room = context.services.capacity.in_flight.acquire().await;
                (id, if context.services.is_halted() { None } else { Some(turn::take(task, &context).await) })
            })
        };
        let mut turns =
            futures::stream::iter(tasks).map(take).buffer_unordered(context.services.capacity.most_in_flight);
        while let Some(ended) = turns.next().await {
            match ended {
                Ok((id, Some(task))) => failed.extend((!run.tasks_mut().end_turn(id, task)).then_some(id)),
                Ok((_, None)) => {}
                Err(panic) => run.fail(Diagnostic::new(panic.to_string())),
            }
        }
    }
}
