//! Changes that would cost a workload its replicas, or the claims of those that go.

use serde_json::Value as Json;

use crate::manifest::{Object, successor};
use crate::plan::deletion::{Data, claims_deleted};
use crate::plan::{Facts, Goal, Intent, ObjectFacts, Problem, Status};

pub(super) fn scale_change(facts: &Facts, object: &ObjectFacts, wanted: &Object, live: &Json) -> Option<Problem> {
    let replicas = live["spec"]["replicas"].as_i64().filter(|_| object.id.is_scalable())?;
    // A server-side apply also removes what a failed revision set.
    let is_managed = facts.method.server_side && !successor::releasing_replicas(live).is_empty();
    let was_set = is_managed || object.stored.is_some_and(|stored| !stored.body["spec"]["replicas"].is_null());

    // A replacement that sets no replicas gets the default.
    match wanted.body["spec"]["replicas"].as_i64().or(facts.method.replaces.then_some(1)) {
        None if was_set && replicas != 1 => Some(Problem::ScaleHandedOver { replicas }),
        Some(fewer) if fewer < replicas => {
            let claims = claims_deleted(&wanted.body, "whenScaled")?;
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

pub(super) fn pinned_scale(facts: &Facts, object: &ObjectFacts, wanted: &Object, live: &Json) -> Option<Problem> {
    let former = live["spec"]["replicas"].as_i64().filter(|_| object.id.is_scalable())?;
    let was_free = object.stored?.body["spec"]["replicas"].is_null();
    let shrinks = wanted.body["spec"]["replicas"].as_i64()? < former;
    (was_free && shrinks && facts.intent.goal() == Goal::Present).then_some(Problem::ScalePinned { former })
}

/// A note is void once a later revision has deployed, or the release was uninstalled.
pub(super) fn lost_scale(facts: &Facts, object: &ObjectFacts, wanted: &Object) -> Option<Problem> {
    let revisions = &facts.history.0;
    let last_success = revisions.iter().rposition(|revision| !revision.has_failed()).unwrap_or(0);
    let mut recent =
        revisions[last_success..].iter().rev().take_while(|revision| revision.status != Status::Uninstalled);
    let noted = recent.find_map(|revision| revision.scales.get(&object.id.to_string()));
    let replicas = *noted.filter(|_| wanted.body["spec"]["replicas"].is_null())?;
    Some(Problem::ScaleLost { replicas })
}
