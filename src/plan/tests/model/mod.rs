//! Whole runs against a model of a cluster and of helm, with failures and kills.
//!
//! The model knows who really made each object, and shares no rule with `plan`. `real` holds it to the truth.

mod access;
mod back;
mod cluster;
mod helm;
mod laws;
mod real;
mod run;
mod story;

use std::collections::HashSet;
use std::sync::Mutex;

use rayon::prelude::*;

use self::cluster::Cluster;
use self::story::{Run, Scene, Story};

const STORIES: u64 = 5000;

/// What the stories have come to, so that a generator which reaches nothing is found out.
#[derive(Debug, Default)]
struct Tally {
    succeeded: usize,
    blocked: usize,
    failed: usize,
    killed: usize,
    repairs: usize,
    deleted_data: usize,
    taken_back: usize,
}

fn play(story: &Story, tally: &Mutex<Tally>) -> Result<(), String> {
    let cluster = Mutex::new(Cluster::default());
    for (number, scene) in story.scenes.iter().enumerate() {
        let run = match scene {
            Scene::ByHand(thing) => {
                cluster.lock().unwrap().create_by_hand(thing);
                continue;
            }
            Scene::Meddling { thing, deletes } => {
                cluster.lock().unwrap().meddle(thing, *deletes);
                continue;
            }
            Scene::Run(run) => run,
        };
        let in_scene = |breach| format!("scene {number}: {breach}");
        let began = cluster.lock().unwrap().clone();
        let judged = |run: &Run| {
            let before = cluster.lock().unwrap().clone();
            let report = run::apply(&cluster, run);
            laws::judge(&before, &cluster, run, &report).map(|()| report).map_err(in_scene)
        };

        let report = judged(run)?;
        match report.end {
            run::End::Killed if run.is_retried => _ = judged(&Run { killed_at: None, ..run.clone() })?,
            run::End::Failed(_) => {
                laws::going_back_ends_where_the_run_began(&began, &cluster.lock().unwrap(), &report)
                    .map_err(in_scene)?;
            }
            _ => {}
        }
        let (way_back, back) = back::judge(&began, &cluster.lock().unwrap(), run).map_err(in_scene)?;
        if run.back.lasts {
            *cluster.lock().unwrap() = back;
        }

        let mut tally = tally.lock().unwrap();
        match report.end {
            run::End::Succeeded => tally.succeeded += 1,
            run::End::Blocked => tally.blocked += 1,
            run::End::Failed(_) => tally.failed += 1,
            run::End::Killed => tally.killed += 1,
        }
        tally.taken_back += usize::from(way_back == back::End::Arrived);
        tally.repairs += report.executed.iter().map(|(_, done)| done.repairs.len()).sum::<usize>();
        tally.deleted_data += report.executed.iter().map(|(_, done)| done.deletes.len()).sum::<usize>();
    }
    Ok(())
}

#[test]
fn the_laws_hold_in_every_story() {
    let tally = Mutex::default();
    let breach = |seed| play(&Story::of(seed), &tally).err().map(|breach| (Story::of(seed), seed, breach));
    let mut breaches: Vec<_> = (0..STORIES).into_par_iter().filter_map(breach).collect();
    breaches.sort_by_key(|(story, ..)| story.to_string().len());
    let mut kinds = HashSet::new();
    let of_each_kind =
        breaches.iter().filter(|(.., breach)| kinds.insert(breach.split_once(": ").map(|(_, kind)| kind)));
    let shortest = of_each_kind.take(20).map(|(story, seed, breach)| format!("seed {seed}, {breach}\n{story}"));
    assert!(breaches.is_empty(), "{} breaches:\n{}", breaches.len(), Vec::from_iter(shortest).join("\n"));

    let tally: Tally = tally.into_inner().unwrap();
    let Tally { succeeded, blocked, failed, killed, repairs, deleted_data, taken_back } = tally;
    let counts = [succeeded, blocked, failed, killed, repairs, deleted_data, taken_back];
    assert!(counts.iter().all(|count| *count >= 100), "{tally:?}");
}
