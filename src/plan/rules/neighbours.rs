//! What the planned releases of a run mean for each other.

use std::collections::{HashMap, HashSet};

use crate::manifest::{Object, ObjectRef, Owner};
use crate::plan::wish::Neighbourhood;
use crate::plan::{Action, Departure, FindingKind, Goal, Neighbours, Problem, ReleasePlan, Wish};

/// Tells clusters apart, as far as that can be done.
pub trait ClusterIdentity: Clone {
    /// Surely one cluster. Nothing is skipped or refused as a duplicate on less.
    fn is(&self, other: &Self) -> bool;
    /// One cluster, or so alike that what happens on either must be allowed for on the other.
    fn resembles(&self, other: &Self) -> bool;
    /// Surely two clusters. `--prune` uninstalls no namesake on less.
    fn differs_from(&self, other: &Self) -> bool;
}

/// A release whose work is still ahead.
#[derive(Debug)]
pub struct Due<'a, C> {
    pub cluster: &'a C,
    pub plan: &'a ReleasePlan,
}

impl<C> Clone for Due<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for Due<'_, C> {}

/// The releases that will take an object over, make it anew, or put a hook in its place.
pub struct Takers<'a, C> {
    by_transfer: HashMap<(&'a Owner, &'a ObjectRef), Vec<Due<'a, C>>>,
    anew: HashMap<&'a ObjectRef, Vec<Due<'a, C>>>,
}

impl<'a, C: ClusterIdentity> Takers<'a, C> {
    pub fn among(releases: &[Due<'a, C>]) -> Self {
        let mut takers = Self { by_transfer: HashMap::new(), anew: HashMap::new() };
        for release in releases {
            for (object, owner) in release.plan.transfers() {
                takers.by_transfer.entry((owner, object)).or_default().push(*release);
            }
            let ReleasePlan { effects, troubles, .. } = release.plan;
            let going =
                troubles.iter().filter(|one| matches!(one.problem, Problem::Terminating { holds_up_helm: true, .. }));
            for object in going.filter_map(|one| one.object.as_ref()).chain(&effects.creates).chain(&effects.replaces) {
                takers.anew.entry(object).or_default().push(*release);
            }
        }
        takers
    }

    fn of(&self, object: &'a ObjectRef, giver: Due<'a, C>) -> Option<&'a Owner> {
        let by_transfer = self.by_transfer.get(&(giver.plan.owner(), object)).into_iter().flatten().rev();
        let anew = self.anew.get(object).into_iter().flatten().rev();
        let is_taker =
            |other: &&Due<C>| other.plan.owner() != giver.plan.owner() && other.cluster.resembles(giver.cluster);
        by_transfer.chain(anew).find(is_taker).map(|taker| taker.plan.owner())
    }

    /// The departures of a release about which [`Self::wishes`] needs to know its neighbourhood.
    pub fn open_questions(&self, release: Due<'a, C>) -> Vec<&'a Departure> {
        let is_open =
            |one: &&'a Departure| (one.data.is_some() || one.may_be_shared) && self.of(&one.id, release).is_none();
        release.plan.departures.iter().filter(is_open).collect()
    }

    /// What others want of all that a release lets go of. The error names an object, and a release that may need it
    /// and whose records RBAC hides.
    pub fn wishes(
        &self,
        release: Due<'a, C>,
        neighbourhood: &Neighbourhood,
    ) -> Result<HashMap<ObjectRef, Wish>, (&'a ObjectRef, Owner)> {
        let plan = release.plan;
        // What has been wished for no longer shows as a question. What was unknown may be known by now.
        let mut wishes = plan.situation.release.neighbours.wishes.clone();
        wishes.retain(|_, wish| !matches!(wish, Wish::Unknown(_)));

        for departure in &plan.departures {
            wishes.extend(
                self.of(&departure.id, release).map(|taker| (departure.id.clone(), Wish::Transfer(taker.clone()))),
            );
        }
        // A release that drops an object and stays is among the neighbours too.
        let own = Some(plan.owner()).filter(|_| plan.situation.goal() != Goal::Absent);
        for departure in self.open_questions(release) {
            let wish = neighbourhood.wish_for(departure, own).map_err(|hidden| (&departure.id, hidden))?;
            wishes.extend(wish.map(|wish| (departure.id.clone(), wish)));
        }
        let reviewed = plan.situation.release.reviewed.iter().flatten().filter(|one| one.kind == FindingKind::Kept);
        let kept: HashSet<_> = reviewed.filter_map(|one| one.object.as_ref()).collect();
        // What helm itself keeps needs no wish, and may be a blocker without one.
        let is_kept_anyway = |departure: &Departure| departure.data.as_ref().is_some_and(Object::is_kept);
        for departure in plan.departures.iter().filter(|one| kept.contains(&one.id) && !is_kept_anyway(one)) {
            wishes.entry(departure.id.clone()).or_insert(Wish::Reviewed);
        }
        Ok(wishes)
    }
}

/// Tells a release that would take objects along with a CRD or Namespace which of those the others delete anyway.
pub fn learn_of_deletions<C: ClusterIdentity>(release: Due<C>, all: &[Due<C>], known: &mut Neighbours) {
    let held: HashSet<_> = release.plan.held_objects().map(|object| &object.namespace).collect();
    let others = all.iter().filter(|other| !held.is_empty() && other.cluster.is(release.cluster));

    for Due { plan, .. } in others.filter(|other| other.plan.owner() != release.plan.owner()) {
        known.deleted.extend(plan.effects.deletes.iter().filter(|object| held.contains(&object.namespace)).cloned());
        known.uninstalled.extend((plan.action == Action::Uninstall).then(|| plan.owner().clone()));
    }
}

/// The objects that several releases create or adopt on one cluster, each with the places of those in `releases`.
pub fn shared_creations<C: ClusterIdentity>(releases: &[Due<C>]) -> HashMap<ObjectRef, Vec<usize>> {
    let mut creators: HashMap<&ObjectRef, Vec<usize>> = HashMap::new();
    for (place, release) in releases.iter().enumerate() {
        for object in release.plan.effects.claims() {
            creators.entry(object).or_default().push(place);
        }
    }

    let shared = creators.into_iter().filter_map(|(object, all)| {
        let has_rival =
            |one: &usize| all.iter().any(|other| other != one && releases[*other].cluster.is(releases[*one].cluster));
        let rivals = Vec::from_iter(all.iter().copied().filter(has_rival));
        (!rivals.is_empty()).then(|| (object.clone(), rivals))
    });
    shared.collect()
}
