//! Whether a wave has passed: its own revisions must be what runs, and the jobs of later waves must be able to tell.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures::future::{join_all, try_join_all};

use crate::cluster::Journal;
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::engine::{Engine, Input};
use crate::execute::provenance;
use crate::execute::tasks::{Task, Tasks};
use crate::manifest::Owner;
use crate::plan::journal::{Deed, Entry, Header, Undoing, signs_of_failure};
use crate::project::Services;

/// The run may have been told to stop.
const NOTED_WITHIN: Duration = Duration::from_secs(5);

/// Fails each release that someone has changed since this run deployed it. What was checked is then not what goes on.
pub async fn check_revisions(tasks: &mut Tasks) {
    let services = tasks.context().services.clone();
    let mut checks = Vec::new();
    for id in tasks.all_ids().filter(|id| tasks[*id].has_succeeded() && !tasks[*id].uninstalls()) {
        // What an earlier file deploys, a later one that declares it again may change.
        if tasks.twins().iter().all(|(earlier, _)| *earlier != id) {
            let (task, engine) = (&tasks[id], &services.engine);
            checks.push(async move { (id, check_revision(engine, task).await) });
        }
    }

    for (id, checked) in join_all(checks).await.into_iter().filter(|_| !services.cancel.is_stopped()) {
        if let (Err(error), Some(ending)) = (checked, tasks[id].ending_mut()) {
            ending.fail(error);
        }
    }
}

async fn check_revision(engine: &Engine, task: &Task) -> Result<()> {
    let by_earlier_job = task.plan().and_then(|plan| plan.made_by_earlier_job());
    let made = task.executed().filter(|executed| executed.has_run_helm()).and_then(|executed| executed.revision());
    let (Some(input), Some(own)) = (task.input(), made.or(by_earlier_job.map(|latest| latest.number))) else {
        return Ok(());
    };

    let history = engine.cancel.unless_stopped(engine.open(input).await?.history()).await?;
    let history = history.map_err(|error| error.of_kind(Kind::Unreadable))?;
    let now = match history.latest().filter(|_| history.is_installed()) {
        Some(latest) if latest.number == own => return Ok(()),
        Some(latest) => format!("has made revision {}", latest.number),
        None => "has uninstalled it".to_owned(),
    };
    Err(Diagnostic::new(format!("revision {own} of this wave no longer runs: someone {now}")))
}

/// Refuses the job for a wave of the saved plan while one of the `earlier` environments has failed.
pub async fn check_earlier_waves(services: &Services, earlier: &[String]) -> Result<()> {
    let (Some(plan), Some(run)) = (&services.saved_plan, provenance::shared_id(services)) else { return Ok(()) };
    let mut seen = HashSet::new();
    let releases = plan.releases_of(earlier).filter(|id| seen.insert((&id.kube_context, &id.namespace)));
    let read = async |id| {
        let stored = services.engine.stored(&Input { id, ..Input::default() }).await?;
        stored.journals(&BTreeSet::from([stored.id.namespace.as_str()]), false).await
    };

    let mut reads = Vec::new();
    for id in releases {
        reads.push(read(id.clone()));
    }
    for journal in join_all(reads).await {
        match journal {
            Ok(ref journal)
                if let Some(Header { environment, .. }) = signs_of_failure(journal, &run, earlier).first() =>
            {
                let error =
                    Diagnostic::new(format!("an earlier wave of this plan has failed or was undone, in {environment}"));
                return Err(error.hint("run that wave again with this plan, or make a new plan"));
            }
            Ok(_) => {}
            Err(error) if error.is_cancellation() => return Err(error),
            // A job often has the login to its own clusters only.
            Err(error) => services
                .warn(Diagnostic::new("cannot tell whether the earlier waves have passed").note(error.message())),
        }
    }
    Ok(())
}

/// Leaves word in each environment for the jobs of later waves, beside the first release whose namespace takes it.
pub async fn note_failure(services: &Services, environments: &[&Tasks]) {
    let Some(id) = provenance::shared_id(services).filter(|_| services.saved_plan.is_some()) else { return };
    let note = async |tasks: &Tasks| {
        for (journal, release) in journals(tasks).await {
            let Ok(headers) = journal.list(&release.namespace, Some(&release.name)).await else { continue };
            let number = headers.last().map_or(1, |last| last.number.saturating_add(1));
            let (environment, wave) = (tasks.context().environment.clone(), tasks.context().wave.clone());
            let header = Header {
                release,
                number,
                run: id.clone(),
                environment,
                wave,
                deed: Deed::FailedWave,
                ..Header::default()
            };
            if headers.iter().any(|other| is_note_of(other, tasks, &id))
                || journal.store(&header, Journal::packed(&Entry::default())).await.is_ok()
            {
                return;
            }
        }
    };
    let mut noting = Vec::new();
    for &tasks in environments {
        noting.push(note(tasks));
    }
    let _ = tokio::time::timeout(NOTED_WITHIN, join_all(noting)).await;
}

/// Takes back what an earlier job of the wave has noted.
pub async fn note_success(services: &Services, environments: &[&Tasks]) {
    let Some(id) = provenance::shared_id(services).filter(|_| services.saved_plan.is_some()) else { return };
    let mut clearing = Vec::new();
    for &tasks in environments {
        for (journal, Owner { namespace, .. }) in journals(tasks).await {
            let id = &id;
            clearing.push(async move {
                let headers = journal.list(&namespace, None).await?;
                for header in signs_of_failure(&headers, id, std::slice::from_ref(&tasks.context().environment)) {
                    match header.deed {
                        Deed::FailedWave => journal.forget(&header.release, header.number).await?,
                        // Its way back has left it in place, and this job has found nothing to change.
                        _ if !header.held && has_planned(tasks, &header.release) => {
                            journal.note(&Header { undoing: Undoing::NotBegun, ..header.clone() }).await?
                        }
                        _ => {}
                    }
                }
                Ok::<_, Diagnostic>(())
            });
        }
    }
    if let Err(error) = try_join_all(clearing).await {
        services.warn(error.context("cannot note that the wave has passed"));
    }
}

fn has_planned(tasks: &Tasks, release: &Owner) -> bool {
    tasks.iter().filter_map(Task::plan).any(|plan| plan.owner() == release)
}

fn is_note_of(header: &Header, tasks: &Tasks, id: &str) -> bool {
    header.deed == Deed::FailedWave && header.run == id && header.environment == tasks.context().environment
}

/// One for each namespace, with its first release. None if the run is to write nothing.
async fn journals(tasks: &Tasks) -> Vec<(Journal, Owner)> {
    let engine = &tasks.context().services.engine;
    let inputs = Vec::from_iter(tasks.iter().filter_map(Task::input));
    let (mut seen, mut found) = (HashSet::new(), Vec::new());
    for input in inputs.iter().filter(|_| inputs.iter().all(|input| !input.settings.effective().is_dry_run)) {
        if seen.insert((&input.id.kube_context, &input.id.namespace))
            && let Ok(release) = engine.open(input).await
            && let Some(records) = &release.cluster.records
        {
            found.push((records.journal(), release.owner()));
        }
    }
    found
}
