//! Gives each release its way back from the journal, or else from Helm's records.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::try_join_all;

use crate::cluster::{Destination, marks};
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::{Stored, filled_in};
use crate::execute::environment::EnvironmentRun;
use crate::execute::request::{Retreat, Target};
use crate::execute::tasks::{TaskId, Tasks};
use crate::graph::ReleaseId;
use crate::manifest::Owner;
use crate::plan::journal::{Entry, Header};
use crate::plan::moves::{Ages, Move};
use crate::plan::rollback::{Undo, WayBack, spare_successors};
use crate::plan::rollback_scope::{Scope, choose_run, refusal, way_back_past};
use crate::plan::runs::{Choice, way_out_of};
use crate::plan::{History, Intent};

/// A release that a run may have changed.
struct Candidate {
    /// The place of its environment.
    run: usize,
    /// Absent if no state file names it.
    task: Option<TaskId>,
    destination: Option<Destination>,
    stored: Stored,
    journal: Vec<Header>,
    /// Someone else has installed it under a former name of one of ours. Its history is not ours to undo, nor is the
    /// journal from this place on.
    namesake_from: Option<usize>,
}

impl Candidate {
    fn new(run: usize, task: Option<TaskId>, destination: Option<Destination>, stored: Stored) -> Self {
        Self { run, task, destination, stored, journal: Vec::new(), namesake_from: None }
    }

    fn own_history(&self) -> Option<&History> {
        self.namesake_from.is_none().then_some(&self.stored.history)
    }

    fn own_entries(&self) -> &[Header] {
        &self.journal[..self.namesake_from.unwrap_or(self.journal.len())]
    }
}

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

/// The releases that are meant, their former names, and those of the project that its files no longer name.
async fn candidates(tasks: &Tasks, place: usize, meant: &[TaskId]) -> Result<Vec<Candidate>> {
    let (context, engine) = (tasks.context(), &tasks.context().services.engine);
    engine.preload(&Vec::from_iter(meant.iter().map(|id| tasks[*id].id.clone()))).await;
    let mut reads = Vec::new();
    for id in meant {
        let task = &tasks[*id];
        let unknown = || task.error().cloned().unwrap_or_else(|| Diagnostic::new("its cluster is not known"));
        let input = task.input().ok_or_else(unknown)?;
        reads.push(async move {
            let stored = engine.stored(input).await?;
            Ok::<_, Diagnostic>(Candidate::new(place, Some(*id), input.destination.clone(), stored))
        });
    }
    let mut found = try_join_all(reads).await?;

    let is_whole = context.request.retreat.release.is_none() && context.services.options.selectors.is_empty();
    let own_project = context.project.as_deref().map(marks::short_digest);
    let project = if is_whole { own_project.as_deref() } else { None };
    let mut pending = Vec::from_iter(0..found.len());
    while let Some(next) = pending.first().copied() {
        let mut beside =
            Vec::from_iter(pending.extract_if(.., |index| found[*index].stored.is_beside(&found[next].stored)));
        let moves = try_join_all(beside.iter().map(|index| moves_to(tasks, &found[*index]))).await?.concat();
        let former = Vec::from_iter(moves.iter().map(|moved| moved.from.clone()));
        let named = Vec::from_iter(beside.iter().map(|index| owner_of(&found[*index].stored.id)));

        let (first, destination) = (&found[beside[0]].stored, found[beside[0]].destination.clone());
        let namespaces = named.iter().chain(&former).map(|release| release.namespace.as_str()).collect();
        let journal = first.journals(&namespaces, project.is_some()).await?;
        let mut unnamed = Vec::new();
        for release in (Scope { named: &named, former_names: &former, project }).unnamed(&journal) {
            unnamed.push(first.of_neighbour(release).await?);
        }

        beside.extend(found.len()..found.len() + unnamed.len());
        found.extend(unnamed.into_iter().map(|stored| Candidate::new(place, None, destination.clone(), stored)));
        for index in beside {
            let one = &mut found[index];
            let release = owner_of(&one.stored.id);
            one.journal =
                journal.iter().filter(|header| header.release == release && header.is_a_change()).cloned().collect();
            if one.task.is_none()
                && let Some(moved) = moves.iter().find(|moved| moved.from == release)
            {
                one.namesake_from = moved.start_of_namesake(&one.journal, own_project.as_deref());
            }
        }
    }
    Ok(found)
}

async fn moves_to(tasks: &Tasks, present: &Candidate) -> Result<Vec<Move>> {
    let services = &tasks.context().services;
    let (Some(id), Some(destination)) = (present.task, &present.destination) else { return Ok(Vec::new()) };
    let to = &present.stored.id;
    let mut found = Vec::new();
    for (from, _) in services.config.moves_to(&tasks[id].id) {
        let from = filled_in(&from, destination);
        let [former, present] = [&from, to].map(|id| services.engine.installed_at(id, destination));
        let (former, present) = futures::try_join!(former, present)?;
        found.push(Move { from: owner_of(&from), to: owner_of(to), ages: Ages { former, present } });
    }
    Ok(found)
}

fn owner_of(id: &ReleaseId) -> Owner {
    Owner { namespace: id.namespace.clone(), name: id.name.clone() }
}

fn chosen_run(target: &Target, candidates: &[Candidate]) -> Result<Choice> {
    let histories = Vec::from_iter(candidates.iter().filter_map(Candidate::own_history));
    let journal = Vec::from_iter(candidates.iter().flat_map(Candidate::own_entries));
    let asked_for = if let Target::BeforeRun(id) = target { Some(id.as_str()) } else { None };
    choose_run(asked_for, &histories, &journal)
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
