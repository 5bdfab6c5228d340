//! One `apply` of one state file, by the same rules and the same schedule as on a real cluster.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;

use super::access::Access;
use super::cluster::{APIS, Cluster, owner};
use super::story::{Declared, RELEASES, Run, Thing};
use crate::graph::{Direction, Outline, Step};
use crate::manifest::Manifest;
use crate::plan::ahead::{Earlier, EarlierWaves, Precedents};
use crate::plan::neighbours::{ClusterIdentity, Due, Takers};
use crate::plan::schedule::releases::{Command, Event, Schedule};
use crate::plan::wish::{Neighbour, Neighbourhood};
use crate::plan::{
    Declaration, Effective, Executed, Executor, Intent, Policy, Protection, ReleasePlan, Situation, change, observe,
};

#[derive(Clone)]
struct OneCluster;

impl ClusterIdentity for OneCluster {
    fn is(&self, _: &Self) -> bool {
        true
    }

    fn resembles(&self, _: &Self) -> bool {
        true
    }

    fn differs_from(&self, _: &Self) -> bool {
        false
    }
}

#[derive(Debug, PartialEq)]
pub enum End {
    Succeeded,
    Blocked,
    Failed(String),
    Killed,
}

pub struct Report {
    pub shown: Vec<ReleasePlan>,
    /// Each with the place of its release, in the order of their turns.
    pub executed: Vec<(usize, Executed)>,
    pub end: End,
}

pub fn access<'a>(cluster: &'a Mutex<Cluster>, run: &Run, release: &Declared) -> Access<'a> {
    let declaration = Declaration {
        owner: owner(release.name),
        settings: Effective {
            timeout: Duration::from_secs(300),
            rolls_back: release.is_atomic,
            ..Effective::default()
        },
        policy: Policy {
            allow: run.allow.iter().copied().collect(),
            protect: Protection::of([run.protects]),
            moved_from: (run.has_moved && release.is_installed).then(|| owner(RELEASES[0])).into_iter().collect(),
            ..Policy::default()
        },
        ..Declaration::default()
    };
    let chart = Manifest { objects: release.things.iter().map(Thing::object).collect(), ..Manifest::default() };
    Access { cluster, declaration: Arc::new(declaration), chart: Arc::new(chart), run: run.id.clone() }
}

fn plan_one(access: &Access, run: &Run, release: &Declared) -> ReleasePlan {
    let removal = if run.has_moved { Intent::Retire } else { Intent::Uninstall };
    let intent = if release.is_installed { Intent::Apply } else { removal };
    let seen = access.seen();
    let situation =
        Situation { lease: seen.lease, ..Situation::new(access.declaration(), intent, APIS.clone(), seen.history) };
    let mut plan = observe::observe(access, situation).now_or_never().unwrap().unwrap();
    plan.shed();
    plan
}

fn due(plan: &ReleasePlan) -> Due<'_, OneCluster> {
    Due { cluster: &OneCluster, plan }
}

/// What `diff` shows.
pub fn plan<'a>(cluster: &'a Mutex<Cluster>, run: &Run) -> (Vec<Access<'a>>, Vec<ReleasePlan>) {
    let mut accesses = Vec::from_iter(run.releases.iter().map(|release| access(cluster, run, release)));
    let mut plans =
        Vec::from_iter(accesses.iter().zip(&run.releases).map(|(access, release)| plan_one(access, run, release)));

    let mut neighbourhood = Neighbourhood::default();
    for (release, plan) in run.releases.iter().zip(&plans).filter(|(release, _)| release.is_installed) {
        let deployed = cluster.lock().unwrap().base(release.name);
        let manifest = Some(plan.manifest().unwrap_or(&deployed).clone());
        neighbourhood.releases.push(Neighbour { owner: owner(release.name), manifest, deployed });
    }
    let takers = Takers::among(&Vec::from_iter(plans.iter().map(due)));
    let wishes: Vec<HashMap<_, _>> =
        plans.iter().map(|plan| takers.wishes(due(plan), &neighbourhood).unwrap()).collect();
    for (place, wishes) in wishes.into_iter().enumerate().filter(|(_, wishes)| !wishes.is_empty()) {
        Arc::make_mut(&mut accesses[place].declaration).neighbours.wishes = wishes;
        plans[place] = plan_one(&accesses[place], run, &run.releases[place]);
    }

    for place in 0..plans.len() {
        let comes_first = |other: &usize| {
            *other != place
                && plans[*other].has_work()
                && match run.has_moved {
                    true => *other > place,
                    false => !run.releases[*other].is_installed || run.has_need && *other < place,
                }
        };
        let earlier = (0..plans.len())
            .filter(comes_first)
            .map(|other| Earlier { due: Some(due(&plans[other])), runs_hooks: false });
        let precedents = Precedents {
            releases: earlier.collect(),
            plans: Vec::new(),
            waves: &EarlierWaves::default(),
            follows_programs: false,
            asks_outside: false,
        };
        let ahead = precedents.ahead_of(due(&plans[place]), |_| None);
        plans[place].judge(ahead);
        Arc::make_mut(&mut accesses[place].declaration).neighbours.unwanted =
            plans[place].data_that_goes().cloned().collect();
    }
    (accesses, plans)
}

pub fn apply(cluster: &Mutex<Cluster>, run: &Run) -> Report {
    let (accesses, shown) = plan(cluster, run);
    let mut report = Report { shown, executed: Vec::new(), end: End::Succeeded };
    if report.shown.iter().any(ReleasePlan::is_blocked) {
        return Report { end: End::Blocked, ..report };
    }
    let writes = cluster.lock().unwrap().writes;
    cluster.lock().unwrap().dies_at = run.killed_at.map(|write| writes + write);

    let mut schedule = Schedule::new(run.releases.len());
    let mut commands = schedule.next(Event::Reshaped { outline: outline(run), waiting: HashSet::new() });
    while !commands.is_empty() {
        let (step, succeeded) = match commands.remove(if run.is_reversed { commands.len() - 1 } else { 0 }) {
            Command::OpenFile(file) => (Step::Start(file), true),
            Command::CloseFile(file) => (Step::End(file), true),
            Command::TakeTurn(place, step) => (step, take_turn(&accesses[place], place, &mut report)),
            Command::Skip(_) | Command::PlanNextPart => continue,
        };
        if !succeeded {
            commands.extend(schedule.next(Event::Halted));
        }
        commands.extend(schedule.next(Event::Finished { step, succeeded }));
    }

    let mut cluster = cluster.lock().unwrap();
    if cluster.is_dead() {
        report.end = End::Killed;
    }
    cluster.dies_at = None;
    report
}

fn outline(run: &Run) -> Outline {
    let mut outline = Outline::default();
    outline.add_file(0, Vec::new());
    for (place, release) in run.releases.iter().enumerate() {
        // A former name goes last.
        let direction = if release.is_installed || run.has_moved { Direction::Up } else { Direction::Down };
        let waits = if place == 0 { run.has_moved } else { run.has_need };
        let needs = Vec::from_iter(waits.then_some(1 - place));
        outline.add_release(0, Some((place, direction)), needs.len(), needs);
    }
    outline
}

/// Returns whether it has succeeded.
fn take_turn(access: &Access, place: usize, report: &mut Report) -> bool {
    if !report.shown[place].has_work() {
        return true;
    }
    let executed = change::carry_out(access, &report.shown[place]).now_or_never().unwrap();
    let end = executed
        .error
        .as_ref()
        .map(|error| if executed.is_blocked() { End::Blocked } else { End::Failed(error.to_string()) });
    report.executed.push((place, executed));
    end.map(|end| report.end = end).is_none()
}
