//! Takes a wave back that has failed, with all that earlier jobs of its run have done to it.

use std::cmp::Reverse;
use std::sync::Arc;

use futures::future::join_all;

use crate::diagnostic::Result;
use crate::execute::environment::EnvironmentRun;
use crate::execute::tasks::{TaskId, Tasks};
use crate::execute::{change, provenance};
use crate::plan::back_order::{Part, order};
use crate::plan::journal::{Entry, Undoing};
use crate::plan::neighbours::ClusterIdentity;
use crate::plan::rollback::{Undo, WayBack, spare_successors, way_back};
use crate::plan::{Intent, Outcome};
use crate::project::{Event, Services};

/// A change of the wave.
#[derive(Clone)]
pub struct Change {
    /// The place of its environment.
    run: usize,
    task: TaskId,
    entry: Arc<Entry>,
    way: WayBack,
}

/// In the order in which they go back.
pub async fn changes(services: &Services, runs: &mut [EnvironmentRun]) -> Vec<Change> {
    provenance::announce(services, &Vec::from_iter(runs.iter().map(EnvironmentRun::tasks)), None).await;
    let mut reads = Vec::new();
    for (place, tasks) in runs.iter().map(EnvironmentRun::tasks).enumerate() {
        for task in tasks.all_ids().filter(|id| !tasks[*id].goes_last) {
            reads.push(async move { (place, task, change_of(tasks, task).await) });
        }
    }

    let mut changes: Vec<Change> = Vec::new();
    for (run, task, found) in join_all(reads).await {
        match found {
            Ok(Some((entry, way))) => changes.push(Change { run, task, entry, way }),
            Ok(None) => {}
            Err(error) => {
                let error = error.context(format_args!("cannot roll back {}", runs[run].tasks()[task].id));
                runs[run].fail(error);
            }
        }
    }

    // Two files may declare one release. It goes back once, by its newest entry.
    changes.sort_by_key(|change| Reverse((change.entry.header.began, change.entry.header.number)));
    changes.dedup_by_key(|change| (change.entry.header.began, change.entry.header.release.clone()));
    spare_successors(&mut Vec::from_iter(changes.iter_mut().map(|change| (&change.entry.header, &mut change.way))));

    let plan_of = |index: usize| runs[changes[index].run].tasks()[changes[index].task].plan();
    let part = |index: usize| Part::of(Some(&changes[index].entry), plan_of(index).map(|planned| &planned.plan));
    let are_beside = |one, other| {
        plan_of(one).zip(plan_of(other)).is_none_or(|(one, other)| one.cluster().resembles(other.cluster()))
    };
    let order = order(&Vec::from_iter((0..changes.len()).map(part)), are_beside);
    order.into_iter().map(|index| changes[index].clone()).collect()
}

/// The entry that this job has in memory, or else the one that an earlier job of the wave has stored.
async fn change_of(tasks: &Tasks, id: TaskId) -> Result<Option<(Arc<Entry>, WayBack)>> {
    let (task, engine) = (&tasks[id], &tasks.context().services.engine);
    let own = task.executed().and_then(|executed| executed.entry.clone());
    let may_be_resumed = provenance::shared_id(&tasks.context().services).is_some() && task.plan().is_some();
    let Some(input) = task.input().filter(|_| own.is_some() || may_be_resumed) else { return Ok(None) };
    let release = engine.open(input).await?;

    let entry = match (own, &release.cluster.records) {
        (Some(entry), _) => entry,
        (None, Some(records)) if !release.settings.is_dry_run => {
            let journal = records.journal();
            let headers = journal.list(&release.id.namespace, Some(&release.id.name)).await?;
            let is_ours = |run_id: &String| engine.provenance.get().is_some_and(|own| own.run == *run_id);
            match headers.iter().rfind(|header| header.is_a_change()) {
                Some(header)
                    if is_ours(&header.run)
                        && header.wave == tasks.context().wave
                        && header.undoing != Undoing::Done =>
                {
                    Arc::new(journal.load(header).await?)
                }
                _ => return Ok(None),
            }
        }
        (None, _) => return Ok(None),
    };
    let way = way_back(&entry, &release.history().await?);
    Ok(Some((entry, way)))
}

pub async fn roll_back(services: &Services, runs: &mut [EnvironmentRun], changes: &[Change]) {
    let peers = Arc::<[_]>::from_iter(changes.iter().map(|change| change.entry.header.release.clone()));
    for Change { run, task: id, entry, way } in changes.iter().filter(|_| !services.cancel.is_stopped()) {
        let run = &mut runs[*run];
        let task = &mut run.tasks_mut()[*id];
        task.give_up();
        let Some(input) = task.input().cloned() else { continue };

        let outcome = match way {
            WayBack::None(why) => Ok(change::RolledBack { remarks: vec![why.clone()], ..Default::default() }),
            // `atomic` has been there.
            WayBack::Arrived => {
                let undone = task.executed().is_some_and(|executed| executed.is_undone);
                Ok(change::RolledBack {
                    undone,
                    revision: task.ending().and_then(|ending| ending.revision),
                    ..Default::default()
                })
            }
            WayBack::Go(_) | WayBack::Objects => {
                services.tell(Event::Doing(&task.id, "rolling back"));
                let undo = Undo { entry: entry.clone(), peers: peers.clone(), ..Undo::default() };
                Box::pin(change::roll_back(&services.engine, input, undo)).await
            }
        };

        let has_hooks = task.node.as_ref().is_some_and(|node| !node.release.spec.hooks.is_empty());
        let (name, is_removed) = (task.id.to_string(), *way == WayBack::Go(Intent::Withdraw));
        let Some(ending) = task.ending_mut() else { continue };
        let mut second_failure = None;
        match outcome {
            Ok(done) => {
                ending.remarks.extend(done.remarks);
                if done.undone {
                    ending.outcome = Outcome::RolledBack;
                    ending.revision = done.revision.filter(|_| !is_removed);
                }
            }
            Err(error) if ending.error.is_none() => ending.fail(error.context("cannot roll back")),
            Err(error) => second_failure = Some(error.context(format_args!("cannot roll back {name}"))),
        }
        if has_hooks {
            ending.remarks.push("what its hooks have done is not undone".to_owned());
        }
        if let Some(error) = second_failure {
            run.fail(error);
        }
        run.tasks().tell_finished(*id);
    }
}
