//! Finds out what a wave answers for: which of its releases are unwell already, and which some wave changes.

use futures::StreamExt;

use crate::execute::tasks::{Progress, TaskId, Tasks};
use crate::execute::verify::Verifier;
use crate::plan::stakes::LaterWaves;
use crate::plan::wave::Health;
use crate::project::Services;
use crate::project::visit::at_once;

/// For the `environments` that other jobs will deploy.
pub fn of_other_jobs(services: &Services, environments: &[String]) -> LaterWaves {
    let mut later = LaterWaves::default();
    match &services.saved_plan {
        Some(plan) => {
            let is_theirs = |(environment, _): &(&str, _)| environments.iter().any(|one| one == environment);
            plan.changed_releases().filter(is_theirs).for_each(|(_, id)| later.add_changed(id));
        }
        None if environments.is_empty() => {}
        None => later.add_unknown(),
    }
    later
}

pub fn add(later: &mut LaterWaves, Progress { files, tasks, .. }: Progress) {
    if files.is_waiting() {
        later.add_unknown();
    }
    tasks.iter().filter(|task| task.has_work()).for_each(|task| later.add_changed(&task.id));
    later.add_planned(tasks.iter().filter_map(|task| Some((task.node.clone()?, task.has_work()))).collect());
}

/// Gives each release its stake, as far as the later waves decide that.
pub fn inform(tasks: &mut Tasks, later: &LaterWaves) {
    let (ids, nodes): (Vec<_>, Vec<_>) = tasks.ids().filter_map(|id| Some((id, tasks[id].node.as_ref()?))).unzip();
    for (id, is_changed) in ids.into_iter().zip(later.may_change(&nodes)) {
        tasks[id].is_changed_later = is_changed;
    }
}

/// Looks once at each installed release, and waits for nothing.
pub async fn note_health(tasks: &mut Tasks) {
    let services = tasks.context().services.clone();
    let look = |id: TaskId| {
        let (task, engine) = (&tasks[id], &services.engine);
        async move {
            let deployed = task.plan().filter(|_| !task.uninstalls())?.situation.history.deployed()?;
            let release = engine.open(task.input()?).await.ok()?;
            Some((id, Verifier { release: &release }.health_of(deployed).await.unwrap_or(Health::Unknown)))
        }
    };
    let looks = futures::stream::iter(tasks.ids().map(look)).buffer_unordered(at_once(&services));
    let found: Vec<_> = services.cancel.unless_stopped(looks.collect()).await.unwrap_or_default();

    for (id, health) in found.into_iter().flatten() {
        tasks[id].health_before = health;
    }
}
