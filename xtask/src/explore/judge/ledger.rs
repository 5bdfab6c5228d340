//! The judge's own record of who made and who changed each object.

use std::collections::{BTreeMap, BTreeSet};

use super::differences::Differences;
use super::live::Live;
use super::snapshot::{Key, Snapshot};
use crate::explore::model::{Act, ByHand, Kind};

#[derive(Default)]
pub struct Ledger {
    /// By uid. An object whose maker cannot be told has no entry.
    makers: BTreeMap<String, Maker>,
    /// Objects that someone else has changed or deleted, and that orch has had no reason to restore since.
    pub drifted: BTreeSet<Key>,
    /// Objects that a run was cut off from recreating. The deployed revision is a right end for a way back.
    pub half_made: BTreeSet<Key>,
    /// Objects that may hold fields which no revision of orch has set.
    pub shared: BTreeSet<Key>,
    /// The uids of the revisions that plain helm has made.
    pub foreign_revisions: BTreeSet<String>,
    /// The uids of the revisions that have been seen deployed, whatever their status is now.
    pub once_deployed: BTreeSet<String>,
}

/// Who, other than orch, has changed a cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    /// A person who edits, scales or deletes an object.
    Editor,
    /// A person who makes one.
    Creator,
    Helm,
}

impl Author {
    pub fn of(act: &Act) -> Self {
        match act {
            Act::Hand { act: ByHand::Make | ByHand::HandOver | ByHand::GiveClaim, .. } => Self::Creator,
            Act::Hand { .. } => Self::Editor,
            Act::Helm { .. } => Self::Helm,
        }
    }
}

#[derive(Debug, PartialEq)]
enum Maker {
    /// Anyone but a release.
    Other,
    Release(String),
}

impl Ledger {
    /// Whether it is known that the release which owns it did not create it.
    pub fn is_adopted(&self, live: &Live) -> bool {
        self.makers.contains_key(live.uid()) && !self.is_made_by_owner(live)
    }

    pub fn is_made_by_owner(&self, live: &Live) -> bool {
        matches!(self.makers.get(live.uid()), Some(Maker::Release(maker)) if Some(maker.as_str()) == live.owner())
    }

    fn note_deployed(&mut self, snapshot: &Snapshot) {
        let deployed = snapshot.releases.values().flatten().filter(|revision| revision.is_deployed());
        self.once_deployed.extend(deployed.map(|revision| revision.uid.clone()));
    }

    pub fn note_others(&mut self, author: Author, before: &Snapshot, after: &Snapshot) {
        self.note_deployed(after);
        for key in Differences::between(before, after).objects() {
            self.drifted.insert(key.clone());
            if author != Author::Editor {
                self.shared.insert(key.clone());
            }
        }
        for (release, revisions) in &after.releases {
            let is_new = |uid: &&String| !before.revisions(release).iter().any(|known| known.uid == **uid);
            self.foreign_revisions.extend(revisions.iter().map(|revision| &revision.uid).filter(is_new).cloned());
        }

        for (_, live) in new_objects(before, after) {
            let maker = if author == Author::Helm { owner(live) } else { Some(Maker::Other) };
            self.makers.extend(maker.map(|maker| (live.uid().to_owned(), maker)));
        }
    }

    pub fn note_run(&mut self, before: &Snapshot, after: &Snapshot, restored: &BTreeSet<Key>) {
        self.note_deployed(after);
        self.drifted.retain(|key| !restored.contains(key));
        self.half_made.retain(|key| !restored.contains(key));
        for (key, live) in new_objects(before, after) {
            // An object that was there before its release stays so, also once it has been recreated.
            let was_there = before.objects.get(key).is_some_and(|former| self.is_adopted(former));
            let maker = if was_there { Some(Maker::Other) } else { owner(live) };
            self.makers.extend(maker.map(|maker| (live.uid().to_owned(), maker)));
        }

        for (key, former) in &before.objects {
            match after.objects.get(key) {
                Some(live) if live.owner() != former.owner() => self.shared.insert(key.clone()),
                // It may have gone with its CRD, which is no business of its own release.
                None if former.kind == Kind::Widget => self.drifted.insert(key.clone()),
                _ => false,
            };
        }
    }
}

fn owner(live: &Live) -> Option<Maker> {
    live.owner().map(|release| Maker::Release(release.to_owned()))
}

fn new_objects<'a>(before: &'a Snapshot, after: &'a Snapshot) -> impl Iterator<Item = (&'a Key, &'a Live)> {
    after.objects.iter().filter(|(key, live)| before.objects.get(key).is_none_or(|former| former.uid() != live.uid()))
}
