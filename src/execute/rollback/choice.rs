//! Gives each release its way back from the journal, or else from Helm's records.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::try_join_all;

use super::candidates::{Candidate, candidates};
use crate::diagnostic::{Diagnostic, Result};
use crate::execute::environment::EnvironmentRun;
use crate::execute::request::{Retreat, Target};
use crate::execute::tasks::{TaskId, Tasks};
use crate::plan::Intent;
use crate::plan::journal::{Entry, Header};
use crate::plan::rollback::{Undo, WayBack, spare_successors};
use crate::plan::rollback_scope::{choose_run, refusal, way_back_past};
use crate::plan::runs::{Choice, way_out_of};

/// Ends the task of each release that stays as it is. Returns the run that is undone.
pub async fn choose_ways_back(runs: &mut [EnvironmentRun]) -> Result<Option<String>> {
    let Some(context) = runs.first().map(|run| run.context().clone()) else { return Ok(None) };
    let Retreat { release, target, .. } = &context.request.retreat;
    let meant = releases_named(&Vec::from_iter(runs.iter().map(EnvironmentRun::tasks)), release.as_deref())?;
    let mut reads = Vec::new();
    for (place, (run, meant)) in runs.iter().zip(&meant).enumerate() {
        reads.push(candidates(run.tasks(), place, meant));
    }
    let candidates = Vec::from_iter(try_join_all(reads).await?.into_iter().flatten());

    let mut ways = Vec::new();
    let mut undone = None;
    match target {
        Target::Revision(_) if meant.concat().len() > 1 => {
            let error = Diagnostic::new("--to-revision is for one release, and that name fits several");
            return Err(error.hint("name one environment, and the release as NAMESPACE/NAME or CONTEXT/NAMESPACE/NAME"));
        }
        Target::Revision(number) => {
            let declared = candidates.iter().filter(|one| one.task.is_some());
            ways.extend(declared.map(|one| (one, None, WayBack::Go(Intent::Rollback(*number)))));
        }
        _ if candidates.is_empty() => {}
        _ => match chosen_run(target, &candidates)? {
            Choice::Undo(run) => {
                ways = ways_out_of(&run, &candidates).await?;
                let has_work = ways.iter().any(|(.., way)| *way != WayBack::Arrived);
                context.services.inform(match has_work {
                    true => format!("Undoing run {run}."),
                    false => format!("Run {run} is undone already. `--run` takes an earlier one of `orch history`."),
                });
                undone = Some(run);
            }
            Choice::Rollback(run) => {
                context.services.inform(format!("The newest run is a rollback itself. `--run {run}` undoes it."));
            }
        },
    }

    let peers =
        Arc::<[_]>::from_iter(ways.iter().filter_map(|(_, entry, _)| Some(entry.as_ref()?.header.release.clone())));
    let mut going = HashSet::new();
    for (one, entry, way) in ways.into_iter().filter(|(.., way)| *way != WayBack::Arrived) {
        let run = &mut runs[one.run];
        let unnamed = (one.stored.id.clone(), one.destination.clone());
        let id = one.task.unwrap_or_else(|| run.add_unnamed(unnamed, Intent::Withdraw));
        let (task, history) = (&mut run.tasks_mut()[id], &one.stored.history);
        going.insert((one.run, id));

        task.intent = way.intent(history).unwrap_or(task.intent);
        task.bound_to = history.latest().map(|latest| latest.uid.clone());
        let undo = entry.map(|entry| Undo { entry, peers: peers.clone(), holds: true, ..Undo::default() });
        task.capture.learn(|place| place.undo = undo);
        if let WayBack::None(why) = way {
            task.refuse(refusal(&why));
        }
    }
    for (place, run) in runs.iter_mut().enumerate() {
        let staying = Vec::from_iter(run.tasks().ids().filter(|id| !going.contains(&(place, *id))));
        staying.into_iter().for_each(|id| run.tasks_mut()[id].leave(None));
    }
    Ok(undone)
}

/// For each environment.
fn releases_named(environments: &[&Tasks], name: Option<&str>) -> Result<Vec<Vec<TaskId>>> {
    let is_meant = |tasks: &Tasks, id: &TaskId| name.is_none_or(|name| tasks[*id].id.answers_to(name));
    let meant =
        Vec::from_iter(environments.iter().map(|tasks| Vec::from_iter(tasks.ids().filter(|id| is_meant(tasks, id)))));
    let mut names = environments.iter().flat_map(|tasks| tasks.iter()).map(|task| &task.id.name).peekable();
    match name.filter(|_| meant.iter().all(Vec::is_empty) && names.peek().is_some()) {
        Some(name) => {
            let environment = &environments[0].context().services.options.environment;
            let error = Diagnostic::new(format!("environment `{environment}` has no release `{name}`"));
            Err(error.hint("`orch list` shows the releases").suggest(name, names))
        }
        None => Ok(meant),
    }
}

fn chosen_run(target: &Target, candidates: &[Candidate]) -> Result<Choice> {
    let histories = Vec::from_iter(candidates.iter().filter_map(Candidate::own_history));
    let journal = Vec::from_iter(candidates.iter().flat_map(Candidate::own_entries));
    let choice = choose_run(target.run(), &histories, &journal)?;

    let (Choice::Undo(run) | Choice::Rollback(run)) = &choice;
    let is_newest = |doubtful: &&Header| journal.iter().all(|own| own.began < doubtful.began);
    match candidates.iter().filter_map(|one| one.doubtful.as_ref()).find(is_newest) {
        Some(Header { run: newest, release, .. }) if target.run().is_none() && newest != run => {
            Err(Diagnostic::new(format!("cannot tell whether run {newest} is this project's"))
                .note(format!("{release} was installed again after it had moved, and took objects from its successor"))
                .hint(format!("`--run {newest}` undoes it, and `--run {run}` the run before it")))
        }
        _ => Ok(choice),
    }
}

type Way<'a> = (&'a Candidate, Option<Arc<Entry>>, WayBack);

/// For each release that `run` has changed. Two files or environments may declare one release, and it goes back once.
async fn ways_out_of<'a>(run: &str, candidates: &'a [Candidate]) -> Result<Vec<Way<'a>>> {
    let mut seen = HashSet::new();
    let mut reads = Vec::new();
    for one in candidates {
        let history = &one.stored.history;
        let newest_entry = one.journal.last().map(|header| (header.began, &header.release));
        if !seen.insert((history.latest().map(|latest| &latest.uid), newest_entry)) {
            continue;
        }
        reads.push(async move {
            let Some(place) = one.own_entries().iter().rposition(|header| header.run == run) else {
                let way = one.own_history().and_then(|history| way_out_of(run, history));
                return Ok(way.map(|way| (one, None, way)));
            };
            let entry = Arc::new(one.stored.journal_entry(&one.journal[place]).await?);
            let way = way_back_past(&one.journal[place + 1..], &entry, history);
            Ok::<_, Diagnostic>(Some((one, Some(entry), way)))
        });
    }

    let mut ways = Vec::from_iter(try_join_all(reads).await?.into_iter().flatten());
    spare_successors(&mut Vec::from_iter(
        ways.iter_mut().filter_map(|(_, entry, way)| Some((&entry.as_ref()?.header, way))),
    ));
    Ok(ways)
}
