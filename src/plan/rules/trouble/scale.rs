//! Changes that would cost a workload its replicas, or the claims of those that go.

use crate::manifest::{LiveObject, Object, Scale, WorkloadSpec, managers};
use crate::plan::deletion::{Data, claims_of};
use crate::plan::{Facts, Goal, Intent, ObjectFacts, Problem, Status};

const WHEN_SCALED: &str = "/spec/persistentVolumeClaimRetentionPolicy/whenScaled";

pub fn scale_change(facts: &Facts, object: &ObjectFacts, wanted: &Object, live: &LiveObject) -> Option<Problem> {
    let replicas = Scale::of(&live.body).replicas().filter(|_| object.id.is_scalable())?;
    // A server-side apply also removes what a failed revision set.
    let is_managed = facts.method.server_side && managers::helm_manages_replicas(live);
    let was_set = is_managed || object.stored.is_some_and(|stored| Scale::of(&stored.body) != Scale::Unset);

    // A replacement that sets no replicas gets the default.
    match Scale::of(&wanted.body).replicas().or(facts.method.replaces.then_some(1)) {
        None if was_set && replicas != 1 => Some(Problem::ScaleHandedOver { replicas }),
        Some(fewer) if fewer < replicas => {
            let spec: WorkloadSpec = wanted.spec();
            // A policy that someone else has set stays, unless the chart has a word on it.
            let is_silent = |one: &Object| one.body.pointer(WHEN_SCALED).is_none();
            let is_left = object.earlier_versions().chain([wanted]).all(is_silent) && !facts.method.replaces;
            let in_force = if is_left { &live.spec() } else { &spec };
            let claims = claims_of(&object.id, &spec).filter(|_| in_force.deletes_claims_when_scaled())?;
            let can_keep = matches!(facts.intent, Intent::Rollback(_)) && !facts.method.replaces;
            Some(if can_keep {
                Problem::ScaleHoldsClaims { replicas }
            } else {
                Problem::DataLoss(Data::Claims(claims))
            })
        }
        _ => None,
    }
}

pub(super) fn pinned_scale(facts: &Facts, object: &ObjectFacts, wanted: &Object, live: &LiveObject) -> Option<Problem> {
    let former = Scale::of(&live.body).replicas().filter(|_| object.id.is_scalable())?;
    let was_free = Scale::of(&object.stored?.body) == Scale::Unset;
    let shrinks = Scale::of(&wanted.body).replicas()? < former;
    (was_free && shrinks && facts.intent.goal() == Goal::Present).then_some(Problem::ScalePinned { former })
}

/// A note is void once a later revision has deployed, or the release was uninstalled.
pub(super) fn lost_scale(facts: &Facts, object: &ObjectFacts, wanted: &Object) -> Option<Problem> {
    let revisions = &facts.history.0;
    let last_success = revisions.iter().rposition(|revision| !revision.has_failed()).unwrap_or(0);
    let mut recent =
        revisions[last_success..].iter().rev().take_while(|revision| revision.status != Status::Uninstalled);
    let noted = recent.find_map(|revision| revision.scales.get(&object.id.to_string()));
    let replicas = *noted.filter(|_| Scale::of(&wanted.body) == Scale::Unset)?;
    Some(Problem::ScaleLost { replicas })
}
