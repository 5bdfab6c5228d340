//! Takes a run back from its journal alone, as `orch rollback` or a wave's next job does, and judges that by law 6.

use std::sync::{Arc, Mutex};

use futures::FutureExt;

use super::access::Access;
use super::cluster::{APIS, Cluster, Live};
use super::laws::{Verdict, require};
use super::run::access;
use super::story::{RELEASES, Run};
use crate::manifest::ObjectRef;
use crate::plan::change::{Seen, carry_out, go_back};
use crate::plan::journal::Entry;
use crate::plan::observe::observe;
use crate::plan::rollback::{Undo, WayBack, way_back};
use crate::plan::{Executor, Revision, Situation};

#[derive(Debug, PartialEq)]
pub enum End {
    /// The run has changed nothing.
    Needless,
    Arrived,
    /// A repair lacks consent, a first install holds data, or what ran before does not become ready.
    Halfway,
    Killed,
}

/// Those that the run has stored, the last first.
fn entries_since(before: &Cluster, cluster: &Mutex<Cluster>) -> Vec<Entry> {
    let cluster = cluster.lock().unwrap();
    let is_new = |entry: &&Entry| entry.header.stored_at >= before.now();
    let mut entries = Vec::from_iter(cluster.journal.values().flatten().filter(is_new).cloned());
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.header.began));
    entries
}

/// Returns whether the change is undone.
fn by_command(access: Access, undo: &Undo) -> crate::diagnostic::Result<bool> {
    let Seen { history, lease, .. } = access.seen();
    let Some(intent) = way_back(&undo.entry, &history).intent(&history) else { return Ok(true) };
    let situation = Situation { lease, ..Situation::new(access.declaration(), intent, APIS.clone(), history) };
    let plan = observe(&access, situation).now_or_never().unwrap()?;
    if plan.is_blocked() {
        return Ok(false);
    }
    carry_out(&access, &plan).now_or_never().unwrap().error.map_or(Ok(!plan.keeps_install), Err)
}

fn take_back(before: &Cluster, cluster: &Mutex<Cluster>, run: &Run) -> Result<End, String> {
    let entries = entries_since(before, cluster);
    let peers = Arc::<[_]>::from_iter(entries.iter().map(|entry| entry.header.release.clone()));
    let mut end = if entries.is_empty() { End::Needless } else { End::Arrived };
    for entry in entries {
        let release = run.releases.iter().find(|release| release.name == entry.header.release.name).unwrap();
        if let WayBack::None(why) = way_back(&entry, &cluster.lock().unwrap().history(release.name)) {
            return Err(format!("law 6: {} is refused: {why}", release.name));
        }
        let holds = run.back.is_asked_for;
        let undo = Undo { entry: Arc::new(entry), peers: peers.clone(), holds, ..Undo::default() };
        let mut access = access(cluster, run, release);
        Arc::make_mut(&mut access.declaration).undo = Some(undo.clone());

        let outcome = match holds {
            true => by_command(Access { run: format!("undo-{}", run.id), ..access }, &undo),
            false => go_back(&access, undo).now_or_never().unwrap().map(|back| back.undone),
        };
        let is_meant = |error: String| {
            ["blocked", "cannot change", "waiting for broken"].iter().any(|cause| error.contains(cause))
        };
        match outcome {
            _ if cluster.lock().unwrap().is_dead() => return Ok(End::Killed),
            Ok(true) => {}
            Ok(false) => end = End::Halfway,
            Err(error) if is_meant(error.to_string()) => end = End::Halfway,
            Err(error) => return Err(format!("law 6: {} cannot go back: {error}", release.name)),
        }
    }
    Ok(end)
}

/// Plays on a copy of the cluster as the run has left it. The first try may be killed.
pub fn judge(before: &Cluster, after: &Cluster, run: &Run) -> Result<(End, Cluster), String> {
    let cluster = Mutex::new(after.clone());
    cluster.lock().unwrap().dies_at = run.back.killed_at.map(|write| after.writes + write);
    let mut end = take_back(before, &cluster, run)?;
    cluster.lock().unwrap().dies_at = None;
    if end == End::Killed {
        end = take_back(before, &cluster, run)?;
    }

    let back = cluster.lock().unwrap().clone();
    for deleted in &back.deleted[after.deleted.len()..] {
        let may_go = !deleted.id.holds_data() && !deleted.live.is_kept();
        require(may_go, || format!("law 1: going back deleted {}", deleted.id))?;
    }
    if RELEASES.iter().any(|release| is_first_install_with_data(before, &back, release)) {
        end = End::Halfway;
    }
    if end != End::Halfway {
        all_is_as_before(before, &back)?;
        take_back(before, &cluster, run)?;
        require(cluster.lock().unwrap().writes == back.writes, || "law 6: going back twice wrote".to_owned())?;
    }
    Ok((end, back))
}

fn is_first_install_with_data(before: &Cluster, back: &Cluster, release: &str) -> bool {
    let is_its_data =
        |(id, live): (&ObjectRef, &Live)| live.release() == Some(release) && (id.holds_data() || live.is_kept());
    before.history(release).last_good().is_none()
        && back.history(release).is_installed()
        && back.objects.iter().any(is_its_data)
}

/// The release is meant to have it, but a person or a killed repair has deleted it. Going back may bring it.
fn was_lost(before: &Cluster, id: &ObjectRef) -> bool {
    let is_listed = |release: &&str| {
        let history = before.history(release);
        let lists = |revision: Option<&Revision>| {
            let record = revision.and_then(|revision| before.record(release, revision.number));
            record.is_some_and(|record| record.manifest.objects.iter().any(|object| object.id == *id))
        };
        lists(history.deployed()) && lists(history.latest())
    };
    before.objects.get(id).is_none_or(|live| live.release().is_none()) && RELEASES.iter().any(is_listed)
}

fn all_is_as_before(before: &Cluster, back: &Cluster) -> Verdict {
    let content = |live: &Live| (live.release().map(str::to_owned), live.body["data"].clone());
    for (id, then) in before.objects.iter().filter(|(id, _)| !id.holds_data() && !was_lost(before, id)) {
        // The run has made it anew as data, and it cannot change.
        let is_new_data = |now: &Live| now.is_kept() && !then.is_kept() && now.refuses(&then.body);
        if back.objects.get(id).is_some_and(is_new_data) {
            continue;
        }
        let now = back.objects.get(id).map(content);
        require(now == Some(content(then)), || format!("law 6: after going back, {id} is {now:?}"))?;
    }
    for (id, now) in back.objects.iter().filter(|(id, _)| !before.objects.contains_key(id) && !was_lost(before, id)) {
        require(id.holds_data() || now.is_kept(), || format!("law 6: after going back, the new {id} stays"))?;
    }
    Ok(())
}
