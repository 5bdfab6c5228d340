//! Where helm's own rollback or clean-up would end elsewhere than where the run began. Its flag is then taken off.

use serde_json::Value as Json;

use crate::manifest::{LiveObject, Object, Scale, WorkloadSpec, drift, repeats, strays};
use crate::plan::deletion::{Cause, Data, Reason, reason_to_keep};
use crate::plan::{Facts, Goal, Live, ObjectFacts, Problem, Status, Trouble};

const STORAGE: &str = "/spec/resources/requests/storage";

/// `found` are the release's other troubles.
pub(super) fn of_failure(facts: &Facts, found: &[Trouble]) -> Vec<Trouble> {
    if !facts.runs_helm || facts.intent.goal() != Goal::Present || facts.records_elsewhere {
        return Vec::new();
    }
    let is_recreated = |object: &ObjectFacts| {
        found.iter().any(|one| {
            one.object.as_ref() == Some(&object.id)
                && matches!(one.problem, Problem::Immutable { .. } | Problem::HoldsUpSuccessor { .. })
        })
    };
    let installs = facts.installs();

    let mut troubles = Vec::new();
    if facts.atomic && (installs || facts.history.last_good().is_some()) {
        let reasons = facts.objects.iter().filter_map(|object| Some((object, reason_against_deleting(facts, object)?)));
        troubles.extend(
            reasons.map(|(object, reason)| Trouble::of(&object.id, Problem::HarmfulAtomic { reason: Some(reason) })),
        );
        // Helm rolls back to the newest that is deployed or superseded. A rollback that fails supersedes a failed one.
        let mut newest_first = facts.history.0.iter().rev().map(|revision| revision.status);
        let helms_aim = newest_first.find(|status| matches!(status, Status::Deployed | Status::Superseded));
        let goes_astray = !installs && helms_aim != Some(Status::Deployed);
        // One stands for all.
        let is_beyond = |object: &&ObjectFacts| goes_astray || is_beyond_helm(facts, object) || is_recreated(object);
        let beyond = facts.objects.iter().find(is_beyond);
        troubles.extend(beyond.map(|object| Trouble::of(&object.id, Problem::HarmfulAtomic { reason: None })));
    }
    if facts.cleans_up && !installs {
        let spared = facts.objects.iter().find(|object| is_recreated(object) || outlives_cleanup(facts, object));
        troubles.extend(spared.map(|object| Trouble::of(&object.id, Problem::HarmfulCleanup)));
    }
    troubles
}

/// Helm's rollback deletes all that is new to the revision.
fn reason_against_deleting(facts: &Facts, object: &ObjectFacts) -> Option<Reason> {
    object.wanted.filter(|wanted| object.stored.is_none() && !wanted.is_kept())?;
    reason_to_keep(object, Cause::Atomic).or_else(|| is_precious(facts, object).then_some(Reason::Data(Data::Itself)))
}

/// Without `protect`, a claim that this very revision creates goes with it, as the user has asked. But others may have
/// put something into a new Namespace or CRD meanwhile.
fn is_precious(facts: &Facts, object: &ObjectFacts) -> bool {
    object.id.is_namespace() || object.id.is_crd() || facts.protects_data && object.id.holds_data()
}

fn is_beyond_helm(facts: &Facts, object: &ObjectFacts) -> bool {
    let has_failed = facts.history.latest().is_some_and(|latest| latest.has_failed());
    let live = object.lasting();
    let has_strayed = |stored: &Object| live.is_some_and(|live| drift::differs(stored, &live.body));
    match (object.stored, object.wanted) {
        // Helm 3 fails on what the upgrade has dropped and not deleted. What a repair takes out of the record stays out.
        (Some(_), None) => live.is_some() && (!facts.is_helm4 || object.wish.is_some()),
        (Some(stored), Some(wanted)) => {
            let size = |object: &Object| object.body.pointer(STORAGE).cloned();
            let is_free = |object: &Object| Scale::of(&object.body) == Scale::Unset;
            let has_scale_to_lose = live.is_some_and(|live| Scale::of(&live.body).replicas() != Some(1));
            cannot_patch_back(facts, stored, wanted)
                // Without the field, it would go back to one replica.
                || object.id.is_scalable() && is_free(stored) && !is_free(wanted) && has_scale_to_lose
                || has_lost_dropped_field(stored, wanted, live)
                // Objects may come to use what a CRD gains.
                || object.crd.as_ref().is_some_and(|update| !update.change.gains.is_empty())
                // Made anew, it may differ in a field that cannot change.
                || object.live == Live::Absent && object.changes()
                || object.id.is("", "PersistentVolumeClaim") && size(stored) != size(wanted)
                // A failed revision may serve, and a password may have been changed.
                || (has_failed || object.id.is("", "Secret")) && has_strayed(stored)
        }
        (None, _) => has_failed && !facts.reinstalls && object.failed_revision.is_some() && live.is_some(),
    }
}

/// A custom resource lacks what the chart is yet to drop, so its CRD may have lost that field earlier in the run.
fn has_lost_dropped_field(stored: &Object, wanted: &Object, live: Option<&LiveObject>) -> bool {
    let dropped_from = |body: Json| strays::find(std::slice::from_ref(stored), &[wanted], body).fields.len();
    !stored.id.is_built_in()
        && live.is_some_and(|live| dropped_from(live.body.clone()) < dropped_from(drift::wanted(stored)))
}

/// Going back would leave a Secret's new key, or delete both entries of a list that has gained a twin.
fn cannot_patch_back(facts: &Facts, stored: &Object, wanted: &Object) -> bool {
    let gains_twin = || repeats::count_of_twins(wanted) > repeats::count_of_twins(stored);
    repeats::dropped_secret_key(wanted, stored).is_some() || facts.method.patches() && gains_twin()
}

/// Helm's clean-up deletes all that it has created, whatever its `resource-policy`, and with all that it owns.
fn outlives_cleanup(facts: &Facts, object: &ObjectFacts) -> bool {
    let Some(wanted) = object.wanted.filter(|_| object.live == Live::Absent || object.is_terminating()) else {
        return false;
    };
    let may_take_over = object.id.is_stateful_set() && wanted.spec::<WorkloadSpec>().deletes_claims_when_deleted();
    object.stored.is_some() || wanted.is_kept() || may_take_over || is_precious(facts, object)
}
