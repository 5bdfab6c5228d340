//! The order in which `orch rollback` takes an environment's releases back.

use std::collections::{BTreeMap, BTreeSet};

use super::order::Releases;
use crate::plan::back_order::{Part, batches, order};
use crate::plan::journal::Entry;
use crate::plan::neighbours::{ClusterIdentity, Due};
use crate::plan::{Ahead, ReleasePlan};

/// A release that goes back.
pub struct Going<'a, Id> {
    pub id: Id,
    /// Absent if it goes by Helm's history.
    pub entry: Option<&'a Entry>,
    pub plan: Option<&'a ReleasePlan>,
}

/// Those of one batch may go side by side.
pub fn in_batches<R: Releases>(all: &R, mut going: Vec<Going<R::Id>>) -> Vec<Vec<R::Id>> {
    let needs = |one: &Going<R::Id>| (one.id, BTreeSet::from_iter(all.needs_of(one.id)));
    let needs = BTreeMap::from_iter(going.iter().map(needs));
    going.sort_by_key(|one| (all.file_of(one.id), needs[&one.id].len()));

    let mut parts = Vec::from_iter(going.iter().map(|one| Part::of(one.entry, one.plan)));
    // Without the journal's times, the order is that of the files and their `needs`.
    if going.iter().any(|one| one.entry.is_none()) {
        parts.iter_mut().for_each(|part| part.began = 0);
    }

    let are_ordered = |one: usize, other: usize| {
        let (first, second) = (going[one].id, going[other].id);
        all.file_of(first) != all.file_of(second) || needs[&first].contains(&second) || needs[&second].contains(&first)
    };
    let ids = |batch: Vec<usize>| batch.into_iter().map(|index| going[index].id).collect();
    batches(&parts, order(&parts, |_, _| true), are_ordered).into_iter().map(ids).collect()
}

/// What goes back `earlier` may clear the way for a release on `cluster`.
pub fn ahead_on<'a, C: ClusterIdentity + 'a>(cluster: &C, earlier: impl Iterator<Item = Due<'a, C>>) -> Ahead {
    let mut ahead = Ahead::default();
    for Due { plan, .. } in earlier.filter(|other| other.cluster.resembles(cluster)) {
        ahead.add(&plan.effects);
        ahead.changed.extend(plan.restored().cloned());
        ahead.undone.extend(plan.effects.changes.iter().chain(&plan.effects.deletes).chain(plan.restored()).cloned());
        ahead.deleted.extend(plan.restored().cloned());
    }
    ahead
}

/// A release that could not go back keeps what it needs as new as itself.
pub fn is_held_back<R: Releases>(all: &R, release: R::Id, failed: &[R::Id]) -> bool {
    failed.iter().any(|other| all.needs_of(*other).contains(&release))
}
