//! Shows a plan, and decides whether it may be carried out.

use super::environment::EnvironmentRun;
use super::provenance;
use super::request::Context;
use super::tasks::binding;
pub use super::tasks::binding::Extent;
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::Summary;
use crate::plan::schedule::Mode;
use crate::project::{Event, Services, saved_plan};

/// Whether to go on and make changes.
pub async fn approve(runs: &[&EnvironmentRun], extent: Extent) -> Result<bool> {
    let environments = Vec::from_iter(runs.iter().map(|run| run.tasks()));
    let Some(Context { services, request, .. }) = environments.first().map(|first| &**first.context()) else {
        return Ok(false);
    };
    let mut summary = Summary::default();
    runs.iter().for_each(|run| summary.absorb(run.summary()));
    // The next job expects a plan, even an empty one.
    let is_idle = summary.records.is_empty() && !summary.has_work() && request.save_to.is_none();
    if !summary.errors.is_empty() || is_idle || services.cancel.is_stopped() {
        return Ok(false);
    }

    services.tell(Event::Planned(&summary));
    let is_stopped = environments.iter().any(|tasks| tasks.iter().any(|task| task.stops_the_run(tasks.context())));
    if summary.has_failed() && (is_stopped || request.only_plans()) {
        return Ok(false);
    }
    if let Some(path) = &request.save_to {
        refuse_unknown(&summary)?;
        let plan = binding::saved_plan(&environments, services.drift, request.prune).await?;
        saved_plan::write(&plan, &services.surroundings.folder.join(path))?;
        services.inform(format!("The plan is saved in {}.", path.display()));
    }
    if request.only_plans() {
        return Ok(false);
    }

    if let Some(plan) = &services.saved_plan {
        // What only waits for its turn is held to the plan then.
        if !runs.iter().any(|run| run.files().awaits_turn()) {
            refuse_unknown(&summary)?;
        }
        let extent = if summary.has_failed() { Extent::Part } else { extent };
        binding::check(plan, &Vec::from_iter(runs.iter().map(|run| run.progress())), extent)?;
    }
    if summary.is_blocked() || summary.has_work() && !confirm(services, "Make these changes?").await? {
        return Ok(false);
    }
    // A rollback does that itself, and says which run it undoes.
    if summary.has_work() && request.mode != Mode::Rollback {
        provenance::announce(services, &environments, None).await;
    }
    Ok(true)
}

/// Asks under `--interactive`, and is otherwise a yes.
pub async fn confirm(services: &Services, question: &'static str) -> Result<bool> {
    if !services.flags.interactive {
        return Ok(true);
    }
    let observer = services.observer.clone();
    let answer =
        services.cancel.unless_stopped(tokio::task::spawn_blocking(move || observer.confirm(question))).await?;
    answer.map_err(|error| Diagnostic::new(error.to_string()))?
}

fn refuse_unknown(summary: &Summary) -> Result<()> {
    let files = summary.unknown_files.iter().map(|file| (file.name.clone(), &file.known_after));
    let releases =
        summary.records.iter().filter_map(|record| Some((record.id.to_string(), record.known_after.as_ref()?)));
    match files.chain(releases).next() {
        Some((name, after)) => {
            Err(Diagnostic::new(format!("a saved plan cannot cover {name}, which is known only after {after}"))
                .hint("apply that first, or apply without a saved plan"))
        }
        None => Ok(()),
    }
}
