//! Tells each plan what the other releases of the run mean for it: what they still want, and what they do first.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::list::{TaskId, Tasks};
use super::progress::{OtherEnvironments, Progress};
use super::task::Task;
use super::{planning, residents};
use crate::cluster::Identity;
use crate::diagnostic::{Diagnostic, Result};
use crate::execute::files::StateFiles;
use crate::execute::planning::Planned;
use crate::manifest::{ObjectRef, Owner};
use crate::plan::ahead::{Earlier, Precedents};
use crate::plan::neighbours::{ClusterIdentity, Due, Takers, learn_of_deletions, shared_creations};
use crate::plan::schedule::order;
use crate::plan::schedule::replan::Outdated;
use crate::plan::wish::Neighbourhood;
use crate::plan::{Ahead, Wish};

/// The releases that create each object which several create.
type Creators = HashMap<ObjectRef, Vec<TaskId>>;

pub async fn relate_plans(tasks: &mut Tasks, files: &StateFiles, others: &OtherEnvironments) {
    let mut informed = Vec::new();
    for (id, wishes) in find_wishes(Progress { files, tasks, others }).await {
        match wishes {
            Ok(wishes) => {
                informed.extend(tasks[id].capture.learn(|place| place.neighbours.wishes = wishes).then_some(id))
            }
            Err(error) => tasks[id].refuse(error),
        }
    }
    plan_again(tasks, &informed).await;

    // What the others delete is sure only now.
    let informed = find_deletions(tasks, files, others);
    plan_again(tasks, &informed).await;

    judge(tasks, files, others);
    note_unwanted_data(tasks);
}

fn note_unwanted_data(tasks: &mut Tasks) {
    let open = tasks.due_plans().filter(|(id, _)| !tasks[*id].has_started);
    for (id, unwanted) in Vec::from_iter(open.map(|(id, plan)| (id, plan.data_that_goes().cloned().collect()))) {
        tasks[id].capture.learn(|place| place.neighbours.unwanted = unwanted);
    }
}

async fn plan_again(tasks: &mut Tasks, ids: &[TaskId]) {
    ids.iter().for_each(|id| tasks[*id].drop_plan(Outdated::Neighbours));
    planning::plan_all(tasks, ids).await;
}

/// Returns the releases that have learned something.
fn find_deletions(tasks: &mut Tasks, files: &StateFiles, others: &OtherEnvironments) -> Vec<TaskId> {
    let plans = Vec::from_iter(tasks.due_plans().map(|(id, plan)| (id, plan.clone())));
    let mut informed = Vec::new();
    for (id, plan) in &plans {
        if tasks[*id].has_started || plan.held_objects().next().is_none() {
            continue;
        }
        let late = HashSet::<TaskId>::from_iter(residents::planned_later(Progress { files, tasks, others }, *id));
        let due =
            Vec::from_iter(plans.iter().filter(|(other, _)| !late.contains(other)).map(|(_, plan)| plan.as_due()));
        if tasks[*id].capture.learn(|place| learn_of_deletions(plan.as_due(), &due, &mut place.neighbours)) {
            informed.push(*id);
        }
    }
    informed
}

/// What the others want of the objects that each release lets go of.
async fn find_wishes(progress: Progress<'_>) -> Vec<(TaskId, Result<HashMap<ObjectRef, Wish>>)> {
    let plans = Vec::from_iter(progress.tasks.due_plans());
    let due = Vec::from_iter(plans.iter().map(|(_, plan)| plan.as_due()));
    let takers = Takers::among(&Vec::from_iter(progress.others.residents.takers().chain(due.iter().copied())));

    let nobody = Ok(Neighbourhood::default());
    let mut known: Vec<(&Identity, Result<Neighbourhood>)> = Vec::new();
    let mut all = Vec::new();
    for (id, planned) in plans {
        let task = &progress.tasks[id];
        let Some(input) = task.input().filter(|_| !task.has_started) else { continue };
        let (release, cluster) = (planned.as_due(), planned.cluster());
        let asks_for = takers.open_questions(release).first().map(|departure| &departure.id);
        if asks_for.is_some() && !known.iter().any(|(other, _)| other.is(cluster)) {
            let beside = Vec::from_iter(due.iter().copied().filter(|other| other.cluster.is(cluster)));
            let leaving = Vec::from_iter(beside.iter().flat_map(|other| takers.open_questions(*other)));
            known.push((cluster, residents::neighbourhood(progress, input, &beside, &leaving).await));
        }

        let found = asks_for.and_then(|_| known.iter().find(|(other, _)| other.is(cluster)));
        let wishes = match found.map_or(&nobody, |(_, neighbourhood)| neighbourhood) {
            Ok(neighbourhood) => {
                let mut neighbourhood = Cow::Borrowed(neighbourhood);
                if asks_for.is_some() {
                    let Neighbourhood { releases, unknown, .. } = residents::at_turn(progress, id, cluster).await;
                    if !releases.is_empty() || !unknown.is_empty() {
                        neighbourhood.to_mut().releases.extend(releases);
                        neighbourhood.to_mut().unknown.extend(unknown);
                    }
                }
                takers.wishes(release, &neighbourhood).map_err(hidden_release)
            }
            Err(error) => Err(undecided(error.clone(), asks_for)),
        };
        all.push((id, wishes.map(|wishes| without_late_takers(progress, id, wishes))));
    }
    all
}

/// A run cannot spare an object for a release whose file it has yet to read, so its plan must show the deletion. Data is
/// spared in doubt, and a saved plan tells the run of all but leftovers.
fn without_late_takers(
    progress: Progress,
    id: TaskId,
    mut wishes: HashMap<ObjectRef, Wish>,
) -> HashMap<ObjectRef, Wish> {
    let tasks = progress.tasks;
    let is_saved = tasks.context().request.save_to.is_some();
    let Some(plan) = tasks[id].plan().filter(|_| !wishes.is_empty()) else { return wishes };

    let late = residents::planned_later(progress, id);
    let late: HashSet<&Owner> = late.iter().filter_map(|id| Some(tasks[*id].plan()?.owner())).collect();
    for departure in plan.departures.iter().filter(|one| one.data.is_none() && (!is_saved || one.uid.is_none())) {
        if matches!(wishes.get(&departure.id), Some(Wish::Transfer(taker)) if late.contains(taker)) {
            wishes.remove(&departure.id);
        }
    }
    wishes
}

/// Gives the troubles of each declared release their verdicts, knowing what runs before it.
fn judge(tasks: &mut Tasks, files: &StateFiles, others: &OtherEnvironments) {
    let (ids, due): (Vec<TaskId>, Vec<Due<Identity>>) = tasks.due_plans().map(|(id, plan)| (id, plan.as_due())).unzip();
    let by_id =
        |(object, places): (ObjectRef, Vec<usize>)| (object, places.into_iter().map(|place| ids[place]).collect());
    let creators: Creators = shared_creations(&due).into_iter().map(by_id).collect();
    let colliding: HashSet<TaskId> = creators.values().flatten().copied().collect();

    for id in ids {
        let may_differ = |plan: &&Arc<Planned>| {
            let follows_a_wave = others.earlier_waves.last_on(plan.cluster()).is_some();
            let holds_a_namespace = plan.effects.creates.iter().any(ObjectRef::is_namespace);
            plan.depends_on_what_is_ahead() || colliding.contains(&id) || holds_a_namespace || follows_a_wave
        };
        let is_open = tasks[id].node.is_some() && !tasks[id].has_started;
        let Some(plan) = tasks[id].plan().filter(|_| is_open).filter(may_differ) else { continue };
        let ahead = ahead_of(Progress { files, tasks, others }, id, plan, &creators);

        let task = &mut tasks[id];
        // The hooks of earlier releases may make a namespace or bring kinds as well.
        if ahead.hooks && task.is_blocked() {
            task.capture.learn(|place| place.hooks_come_first = true);
        }
        task.capture.learn(|place| place.neighbours.withheld_crds.clone_from(&ahead.withheld_crds));
        task.judge(ahead);
    }
}

fn ahead_of(progress: Progress, id: TaskId, plan: &Planned, creators: &Creators) -> Ahead {
    let tasks = progress.tasks;
    let before = Vec::from_iter(order::before(&progress, id).into_iter().map(|other| &tasks[other]));
    let precedents = Precedents {
        releases: before.iter().copied().filter(|other| other.is_due()).map(as_earlier).collect(),
        plans: before.iter().filter_map(|other| Some(other.plan()?.as_due())).collect(),
        waves: &progress.others.earlier_waves,
        follows_programs: order::follows_programs(&progress, id),
        asks_outside: tasks.context().services.world.activity.has_asked_outside(),
    };

    precedents.ahead_of(plan.as_due(), |object| {
        let first = creators.get(object)?.iter().filter(|other| order::creates_first(&progress, **other, id));
        let rivals = first.filter_map(|other| tasks[*other].plan()).filter(|other| other.cluster().is(plan.cluster()));
        rivals.map(|other| other.owner()).find(|owner| *owner != plan.owner()).cloned()
    })
}

fn as_earlier(task: &Task) -> Earlier<'_, Identity> {
    Earlier { due: task.plan().map(|plan| plan.as_due()), runs_hooks: task.runs_hooks() }
}

fn hidden_release((object, owner): (&ObjectRef, Owner)) -> Diagnostic {
    let error = Diagnostic::new(format!("the revisions of release {owner} may not be read"));
    undecided(error.hint("run this change with the right to read them"), Some(object))
}

fn undecided(error: Diagnostic, object: Option<&ObjectRef>) -> Diagnostic {
    object.into_iter().fold(error, |error, object| error.context(format_args!("cannot tell who still needs {object}")))
}
