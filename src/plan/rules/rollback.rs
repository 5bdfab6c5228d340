//! The way back from a run's change to a release. `atomic`, a wave and `orch rollback` all ask here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::manifest::{ObjectRef, Owner};
use crate::plan::journal::{Deed, Entry, Header, Undoing};
use crate::plan::{History, Intent, Revision, Status};

/// A change that is to be taken back.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Undo {
    pub entry: Arc<Entry>,
    /// All that go back together. Objects return from these without consent, as they are the run's own work.
    pub peers: Arc<[Owner]>,
    /// A person asks for it, so the change must not come again unasked.
    pub holds: bool,
    pub reach: Reach,
    /// The objects that may not be recreated as they were, each with the reason. The rest goes back without them.
    pub frozen: HashMap<ObjectRef, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Reach {
    #[default]
    Whole,
    /// Helm has done its part.
    Objects,
    /// The same, but a CRD lacks a former field. The entry stays open for the way back that brings it.
    ObjectsForNow,
    /// `cleanupOnFail`, which is no rollback.
    NewObjects,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WayBack {
    /// It has been undone.
    Arrived,
    Go(Intent),
    /// Helm has nothing to do, but objects may not be as they were.
    Objects,
    /// It stays as it is, for this reason.
    None(String),
}

impl WayBack {
    /// What a plan for it begins with. Nothing if there is no work.
    pub fn intent(&self, history: &History) -> Option<Intent> {
        match self {
            Self::Go(intent) => Some(*intent),
            Self::Objects => Some(Intent::Rollback(history.latest().map_or(0, |latest| latest.number))),
            Self::Arrived | Self::None(_) => None,
        }
    }
}

pub fn way_back(entry: &Entry, now: &History) -> WayBack {
    let header = &entry.header;
    match header.deed {
        _ if header.undoing == Undoing::Done => return WayBack::Arrived,
        Deed::Destroy => return WayBack::None("that run was `destroy`, which keeps nothing to go back to".to_owned()),
        Deed::FailedWave => return WayBack::Arrived,
        Deed::Deploy | Deed::Uninstall | Deed::Rollback => {}
    }
    if let Some(why) = later_work(header, now) {
        return if has_only_updated_crds(entry, now) { WayBack::Objects } else { WayBack::None(why) };
    }

    let since = revisions_since(header, now);
    let is_back = |latest: &Revision| latest.status == Status::Deployed && takes_back(header, latest, now);
    // An earlier try at going back may have marked the record of an unfinished uninstall as failed.
    let is_half_gone = |latest: &Revision| {
        let was_deployed = header.serving == Some(latest.number) && !header.unsettled;
        latest.status == Status::Uninstalling || header.deed == Deed::Uninstall && was_deployed && latest.has_failed()
    };
    let is_untouched = since.is_empty() && !now.latest().is_some_and(is_half_gone);
    let Some(serving) = header.serving else {
        return if now.is_installed() && !is_untouched { WayBack::Go(Intent::Withdraw) } else { WayBack::Objects };
    };
    if now.is_installed() && (is_untouched || since.last().is_some_and(is_back)) {
        return WayBack::Objects;
    }

    // Helm would mark it deployed, and its install hooks would then never run.
    let has_never_deployed = now.is_installed() && now.last_good().is_none() && header.deed == Deed::Deploy;
    let earlier = History(now.0[..now.0.len() - since.len()].to_vec());
    // An earlier job's way back has left a copy of what served.
    let copy = since.iter().rfind(|one| one.has_deployed() && one.undoes() == Some(&header.run));
    // A spare record must not bring back what someone else has uninstalled.
    let has_record =
        entry.record.as_ref().is_some_and(|kept| !kept.is_spare || now.is_installed() || header.uninstalls());
    match copy.or(earlier.last_good().filter(|_| header.unsettled)) {
        _ if has_never_deployed && header.unsettled => WayBack::Objects,
        _ if now.get(serving).is_some() || has_record => WayBack::Go(Intent::Rollback(serving)),
        Some(good) => WayBack::Go(Intent::Rollback(good.number)),
        None if !now.is_installed() => WayBack::None("it has been uninstalled since that run".to_owned()),
        None => WayBack::None(format!("revision {serving} is no longer in the history; raise `historyMax`")),
    }
}

/// Then no later revision stands on its work, as helm leaves `crds/` alone.
fn has_only_updated_crds(entry: &Entry, now: &History) -> bool {
    let Entry { header, objects, .. } = entry;
    let is_anothers = |next: &Revision| match &next.provenance {
        Some(provenance) => provenance.run != header.run,
        None => next.run.is_none() && header.made.is_none_or(|made| made < next.number),
    };
    let next = header.newest.as_ref().and_then(|(number, _)| now.get(number + 1));
    header.deed == Deed::Deploy
        && !objects.is_empty()
        && objects.iter().all(|former| former.id.is_crd())
        && next.is_some_and(is_anothers)
}

/// After an uninstall the numbers begin anew, so the uid tells where the change began.
pub fn revisions_since<'a>(header: &Header, now: &'a History) -> &'a [Revision] {
    let Some((number, uid)) = &header.newest else { return &now.0 };
    // The way back stores a record again that `historyMax` has taken.
    let is_spare = |record: &Revision| {
        record.status == Status::Uninstalled && header.deed != Deed::Uninstall && now.is_installed()
    };
    let is_another = |record: &Revision| record.uid != *uid && !is_spare(record);
    let is_new_life = now.get(*number).map_or(header.deed == Deed::Uninstall, is_another);
    let is_earlier = |revision: &Revision| match is_new_life {
        // The record that the way back has stored again.
        true => header.deed == Deed::Uninstall && revision.status == Status::Uninstalled,
        false => revision.number <= *number,
    };
    &now.0[now.0.iter().take_while(|revision| is_earlier(revision)).count()..]
}

/// A rollback says whose it is only once it has ended, and only with the right to patch.
pub fn takes_back(header: &Header, revision: &Revision, now: &History) -> bool {
    let is_announced = matches!(header.undoing, Undoing::Begun(number) if number <= revision.number);
    // Someone's upgrade may have got the number that was announced.
    let is_on_top = revision.labelled_as > header.newest.as_ref().map(|(number, _)| *number);
    let is_unnamed = revision.provenance.is_none() && revision.run.is_none() && !is_on_top;
    let has_failed = |before: &Revision| before.run_id() == header.run && before.status == Status::Failed;
    let is_helms_own = header.atomic && now.get(revision.number.saturating_sub(1)).is_some_and(has_failed);
    revision.undoes() == Some(&header.run)
        || is_unnamed && is_helms_own
        || is_unnamed && (header.undoing == Undoing::Begun(revision.number) || is_announced && revision.has_failed())
        || revision.status == Status::PendingRollback
}

/// What someone else has done to the release since the change, unless that has been undone in its turn.
pub fn later_work(header: &Header, now: &History) -> Option<String> {
    let since = revisions_since(header, now);
    let undone: HashSet<&str> = since.iter().filter(|one| one.has_deployed()).filter_map(Revision::undoes).collect();
    let is_explained = |revision: &&Revision| {
        let run = revision.provenance.as_ref().map(|provenance| provenance.run.as_str());
        run == Some(&header.run)
            || run.is_none() && header.made.is_some_and(|made| revision.number <= made)
            || takes_back(header, revision, now)
            || revision.undoes().or(run).is_some_and(|run| undone.contains(run))
    };
    let later = since.iter().find(|revision| !is_explained(revision))?;
    Some(format!("it has had revision {} since that run", later.number))
}

/// A first install may be the successor of what the run has uninstalled, so it stays unless all of that comes back.
pub fn spare_successors(ways: &mut [(&Header, &mut WayBack)]) {
    let is_lost =
        |(header, way): &&(&Header, &mut WayBack)| header.deed == Deed::Uninstall && matches!(way, WayBack::None(_));
    let Some(lost) = ways.iter().find(is_lost).map(|(header, _)| header.release.clone()) else { return };
    for (_, way) in ways.iter_mut().filter(|(_, way)| **way == WayBack::Go(Intent::Withdraw)) {
        **way = WayBack::None(format!("it may be the successor of {lost}, which does not come back"));
    }
}
