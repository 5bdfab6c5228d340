//! What a rollout does to an environment that it has applied: check it again.

use std::time::Duration;

use futures::StreamExt;

use crate::execute::tasks::{TaskId, Tasks};
use crate::execute::verify;
use crate::plan::wave;
use crate::project::visit::at_once;

/// How long all releases have been as they are.
pub fn age(tasks: &Tasks) -> Duration {
    let newest = tasks.iter().filter_map(|task| Some(task.plan()?.latest()?.changed)).max();
    match newest {
        _ if tasks.all_ids().any(|id| tasks[id].executed().is_some()) => Duration::ZERO,
        Some(changed) => jiff::Timestamp::now().duration_since(changed).try_into().unwrap_or_default(),
        None => Duration::MAX,
    }
}

/// Verifies every installed release that the wave answers for, changed or not.
pub async fn verify(tasks: &mut Tasks) {
    let services = tasks.context().services.clone();
    let counts = |id: &TaskId| {
        let task = &tasks[*id];
        task.has_succeeded() && !task.uninstalls() && wave::answers_for(task.stake(), &task.health_before)
    };
    let verify = |id: TaskId| {
        let task = &tasks[id];
        let engine = &services.engine;
        async move { Some((id, verify::verify(engine, task.input()?, &task.workloads).await.err()?)) }
    };
    let checks = futures::stream::iter(tasks.all_ids().filter(counts).map(verify));
    let failures: Vec<_> = checks.buffer_unordered(at_once(&services)).collect().await;

    for (id, error) in failures.into_iter().flatten().filter(|_| !services.cancel.is_stopped()) {
        if let Some(ending) = tasks[id].ending_mut() {
            ending.fail(error);
        }
    }
}
