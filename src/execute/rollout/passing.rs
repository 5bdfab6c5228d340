//! Whether a wave has passed: its own revisions must be what runs, and the jobs of later waves must be able to tell.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{join_all, try_join_all};

use crate::cluster::{ApiError, Journal};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::engine::{Engine, Input};
use crate::execute::provenance;
use crate::execute::tasks::{Task, Tasks};
use crate::graph::ReleaseId;
use crate::manifest::Owner;
use crate::plan::Action;
use crate::plan::journal::{Deed, Entry, Header, Undoing, signs_of_failure};
use crate::plan::saved::SavedPlan;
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

/// Refuses the job for a wave of the saved plan while one of the `earlier` environments has not passed.
pub async fn check_earlier_waves(services: &Services, earlier: &[String]) -> Result<()> {
    let (Some(plan), Some(run)) = (&services.saved_plan, provenance::id_of_saved_plan(services)) else { return Ok(()) };
    let mut seen = HashSet::new();
    let mut reads = Vec::new();
    for id in plan.releases_of(earlier).filter(|id| seen.insert((&id.kube_context, &id.namespace))) {
        reads.push(noted_beside(services, id, &run, earlier).boxed());
    }
    for environment in earlier {
        reads.push(not_begun(services, plan, environment).boxed());
    }

    for found in join_all(reads).await {
        match found {
            Ok(None) => {}
            Ok(Some(what)) => {
                let error = Diagnostic::new(format!("an earlier wave of this plan {what}"));
                return Err(error.hint("run that wave with this plan, or make a new plan"));
            }
            Err(error) if error.is_cancellation() => return Err(error),
            // A job often has the login to its own clusters only.
            Err(error) => services
                .warn(Diagnostic::new("cannot tell whether the earlier waves have passed").note(error.message())),
        }
    }
    Ok(())
}

/// What the journal in the namespace of `release` holds against the `earlier` environments of `run`.
async fn noted_beside(
    services: &Services,
    release: &ReleaseId,
    run: &str,
    earlier: &[String],
) -> Result<Option<String>> {
    let stored = services.engine.stored(&Input { id: release.clone(), ..Input::default() }).await?;
    let journal = stored.journals(&BTreeSet::from([stored.id.namespace.as_str()]), false).await?;
    let words = |sign: &&Header| format!("has failed, was undone or has not finished, in {}", sign.environment);
    Ok(signs_of_failure(&journal, run, earlier).first().map(words))
}

/// A job that has never started, or could not reach its cluster, leaves no note. Its releases are as they were planned.
async fn not_begun(services: &Services, plan: &SavedPlan, environment: &str) -> Result<Option<String>> {
    let mut found = None;
    for entry in plan.helm_runs_in(environment) {
        let stored = services.engine.stored(&Input { id: entry.release.clone(), ..Input::default() }).await?;
        // This job's kubeconfig may give the context another cluster.
        let is_there = entry.cluster.as_deref() == Some(stored.cluster.identity.lasting());
        if !is_there || stored.history.latest().map(|latest| &latest.uid) != entry.record.as_ref() {
            return Ok(None);
        }
        found = Some(format!("has deployed nothing in {environment}"));
    }
    Ok(found)
}

/// Call it before the first change, as a job that is killed can note nothing.
pub async fn note_start(services: &Services, environments: &[&Tasks]) -> Result<()> {
    let mut noting = Vec::new();
    for &tasks in environments.iter().filter(|tasks| tasks.iter().any(Task::is_due)) {
        noting.push(note_unpassed(services, tasks));
    }
    try_join_all(noting).await.map(drop).map_err(|error| error.context("cannot note that the wave has begun"))
}

/// A first install may have found no namespace to take the note of its start.
pub async fn note_in_new_namespaces(services: &Services, environments: &[&Tasks]) {
    let installs = |tasks: &&Tasks| tasks.iter().filter_map(Task::plan).any(|plan| plan.action == Action::Install);
    note_failure(services, &Vec::from_iter(environments.iter().copied().filter(installs))).await;
}

pub async fn note_failure(services: &Services, environments: &[&Tasks]) {
    let mut noting = Vec::new();
    for &tasks in environments {
        noting.push(note_unpassed(services, tasks));
    }
    let _ = tokio::time::timeout(NOTED_WITHIN, join_all(noting)).await;
}

/// Leaves word for the jobs of later waves, beside the first release whose namespace takes it. Only a request that gets
/// no answer is an error.
async fn note_unpassed(services: &Services, tasks: &Tasks) -> Result<()> {
    let Some(id) = provenance::id_of_saved_plan(services) else { return Ok(()) };
    let mut outcome = Ok(());
    for (journal, release) in journals(tasks).await {
        match store_note(&journal, release, tasks, &id).await {
            Ok(()) => return Ok(()),
            Err(error) if error.is_unanswered() => outcome = Err(error.into()),
            Err(_) => {}
        }
    }
    outcome
}

async fn store_note(journal: &Journal, release: Owner, tasks: &Tasks, run: &str) -> Result<(), ApiError> {
    let headers = journal.list(&release.namespace, Some(&release.name)).await?;
    if headers.iter().any(|other| is_note_of(other, tasks, run)) {
        return Ok(());
    }
    let header = Header {
        release,
        number: headers.last().map_or(1, |last| last.number.saturating_add(1)),
        run: run.to_owned(),
        environment: tasks.context().environment.clone(),
        wave: tasks.context().wave.clone(),
        deed: Deed::FailedWave,
        ..Header::default()
    };
    journal.store(&header, Journal::packed(&Entry::default())).await.map(drop)
}

/// Takes back what this and earlier jobs of the wave have noted.
pub async fn note_success(services: &Services, environments: &[&Tasks]) {
    let Some(id) = provenance::id_of_saved_plan(services) else { return };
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
