//! The judge's own record of who made and who changed each object.

use std::collections::{BTreeMap, BTreeSet};

use super::snapshot::{Key, Live, Snapshot};
use crate::explore::model::{ByHand, Kind, Step};

#[derive(Default)]
pub struct Ledger {
    /// By uid. An object whose maker cannot be told has no entry.
    makers: BTreeMap<String, Maker>,
    /// Objects that someone else has changed or deleted, and that orch has had no reason to restore since.
    pub drifted: BTreeSet<Key>,
    /// Objects that may hold fields which no revision of orch has set.
    pub shared: BTreeSet<Key>,
    /// The uids of the revisions that plain helm has made.
    pub foreign_revisions: BTreeSet<String>,
    /// The uids of the revisions that have been seen deployed, whatever their status is now.
    pub once_deployed: BTreeSet<String>,
}

#[derive(Debug, PartialEq)]
enum Maker {
    Hand,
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

    pub fn note_others(&mut self, step: &Step, before: &Snapshot, after: &Snapshot) {
        self.note_deployed(after);
        let content = |snapshot: &Snapshot, key| snapshot.objects.get(key).map(Live::content);
        for key in before.objects.keys().chain(after.objects.keys()) {
            if content(before, key) != content(after, key) {
                self.drifted.insert(key.clone());
                if !matches!(step, Step::Hand { act: ByHand::Edit | ByHand::Scale(_) | ByHand::Delete, .. }) {
                    self.shared.insert(key.clone());
                }
            }
        }
        for (release, revisions) in &after.releases {
            let is_new = |uid: &&String| !before.revisions(release).iter().any(|known| known.uid == **uid);
            self.foreign_revisions.extend(revisions.iter().map(|revision| &revision.uid).filter(is_new).cloned());
        }

        for (_, live) in new_objects(before, after) {
            let maker = if matches!(step, Step::Hand { .. }) { Some(Maker::Hand) } else { owner(live) };
            self.makers.extend(maker.map(|maker| (live.uid().to_owned(), maker)));
        }
    }

    pub fn note_run(&mut self, before: &Snapshot, after: &Snapshot, restored: &BTreeSet<Key>) {
        self.note_deployed(after);
        self.drifted.retain(|key| !restored.contains(key));
        for (key, live) in new_objects(before, after) {
            // What takes an adopted object's place may be its successor, or its restored self.
            if !before.objects.get(key).is_some_and(|former| self.is_adopted(former)) {
                self.makers.extend(owner(live).map(|maker| (live.uid().to_owned(), maker)));
            }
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
