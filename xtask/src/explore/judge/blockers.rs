//! Law 2, for blockers: each names a way out, and that way works.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::case::Case;
use super::evidence::blockers;
use super::snapshot::Key;
use super::{Docket, mentions, place_of};
use crate::explore::model::{Command, Consent, Trait};
use crate::lab::text;

charges! {
    STILL_BLOCKED = 2 "a blocker stays though its way out was taken";
    UNFOUNDED = 3 "a run is blocked with no way out, though nothing is in its way";
}

/// What the blockers of a run ask of a person.
#[derive(Default)]
pub struct WayOut {
    pub blockers: Vec<String>,
    pub consents: BTreeSet<Consent>,
    /// Objects to delete by hand.
    pub removals: BTreeSet<Key>,
    /// The invalid objects in the charts are to be corrected.
    pub mends: bool,
    /// The claims that would shrink, and are to get their size back.
    pub enlargements: BTreeSet<u32>,
}

pub fn check(case: &Case, docket: &mut Docket) {
    if !case.is_calm() || !case.run.changes() {
        return;
    }
    let placed = |entry| blockers(entry).into_iter().map(move |blocker| with_environment(entry, blocker));
    let blockers: Vec<_> = case.evidence.ending.releases().flat_map(placed).collect();
    let is_given =
        |blocker: &str| consents_in(blocker).next().is_some() && consents_in(blocker).all(|one| case.run.allows(one));
    let has_stayed = |blocker: &&String| is_given(blocker) || case.evidence.lifted.contains(blocker);
    if !blockers.is_empty() || !case.evidence.lifted.is_empty() {
        docket.weigh(STILL_BLOCKED, blockers.iter().find(has_stayed));
    }

    // Law 6 says when a rollback may be refused.
    if case.run.command != Command::Rollback && !case.lacks_what_it_needs() {
        let is_stuck = case.evidence.ending.is_blocked() && advice(case).is_none();
        docket.weigh(UNFOUNDED, is_stuck.then(|| case.evidence.ending.complaint()));
    }
}

/// Nothing if the run was not blocked, if some blocker names no way out that is new, or if a new plan is needed too.
pub fn way_out(case: &Case) -> Option<WayOut> {
    let is_by_hand = |way: &WayOut| way.mends || !way.enlargements.is_empty() || !way.removals.is_empty();
    let is_new = |way: &WayOut| is_by_hand(way) || !way.consents.is_subset(&case.run.consents);
    let needs_a_new_plan = case.evidence.ending.complaint().contains("make a new plan");
    advice(case).filter(|way| case.is_calm() && case.run.changes() && is_new(way) && !needs_a_new_plan)
}

fn advice(case: &Case) -> Option<WayOut> {
    let objects: Vec<_> = case.deployed().into_iter().flat_map(|target| case.objects(&target)).collect();

    let mut way = WayOut::default();
    for entry in case.evidence.ending.releases() {
        let is_near = |key: &Key| entry["environment"] == case.project.layout.environment_on(key.0);
        for blocker in blockers(entry) {
            way.blockers.push(with_environment(entry, blocker));
            let mut named =
                objects.iter().filter(|(key, _)| blocker.contains("correct that") && mentions(blocker, &key.1));
            if named.clone().any(|(_, object)| object.is(Trait::Invalid)) {
                way.mends = true;
            } else if let Some((_, claim)) = named.find(|(key, object)| case.would_shrink(key, object)) {
                way.enlargements.insert(claim.id);
            } else if consents_in(blocker).next().is_some() {
                way.consents.extend(consents_in(blocker));
            } else if blocker.contains("by hand") {
                let named = case.after.objects.keys().filter(|key| is_near(key));
                let (_, first) = named.filter_map(|key| Some((place_of(blocker, &key.1)?, key))).min()?;
                way.removals.insert(first.clone());
            } else {
                return None;
            }
        }
    }
    (!way.blockers.is_empty()).then_some(way)
}

/// What was done by hand on one cluster lifts nothing on the other.
fn with_environment(entry: &Json, blocker: &str) -> String {
    format!("{}: {blocker}", text(entry, "/environment"))
}

fn consents_in(blocker: &str) -> impl Iterator<Item = Consent> {
    let words = blocker.split("--allow ").skip(1).filter_map(|rest| rest.split([' ', ';', '`']).next());
    words.flat_map(|list| list.split(',')).filter_map(Consent::named)
}
