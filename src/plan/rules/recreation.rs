//! Whether deleting an object and creating it anew leaves nothing worse than it is.

use std::collections::BTreeSet;

use super::trouble::scale_change;
use crate::manifest::unpatchable::Flaw;
use crate::manifest::{LiveObject, Object, Scale, drift, workload};
use crate::plan::deletion::{Cause, Deletion, deletion};
use crate::plan::{Consent, DryRun, Facts, Ground, ObjectFacts, Problem, Refusal};

/// What may change in a StatefulSet. Its refusal lists these, and not the field that is at fault.
const MUTABLE_IN_STATEFUL_SET: [&str; 7] = [
    "replicas",
    "ordinals",
    "template",
    "updateStrategy",
    "revisionHistoryLimit",
    "persistentVolumeClaimRetentionPolicy",
    "minReadySeconds",
];

/// For an object whose `fields` cannot change in place.
pub fn immutable(
    facts: &Facts,
    object: &ObjectFacts,
    wanted: &Object,
    live: &LiveObject,
    fields: Vec<String>,
) -> Problem {
    let scale = Scale::of(&live.body).replicas().filter(|_| object.id.is_scalable());
    // Another repair takes the scale out of the revision, where claims depend on it.
    let is_held = matches!(scale_change(facts, object, wanted, live), Some(Problem::ScaleHoldsClaims { .. }));
    let sets_scale = Scale::of(&wanted.body) != Scale::Unset && !is_held || facts.method.replaces;
    // The way back restores the scale after helm, which is too late only for a StatefulSet's claims.
    let is_restored = object.was_there_before && !object.id.is_stateful_set();
    Problem::Immutable {
        fields,
        deletion: clearance(facts, object, wanted, live, scale.filter(|_| sets_scale && !is_restored)),
        scale: scale.filter(|replicas| *replicas != 1 && !sets_scale),
    }
}

/// Unlike an immutable field, a `flaw` does not stop a rollback that lacks consent: helm still restores the rest.
pub fn unpatchable(facts: &Facts, object: &ObjectFacts, wanted: &Object, live: &LiveObject, flaw: &Flaw) -> Problem {
    let (Flaw::Order(entry) | Flaw::Ports(entry)) = flaw;
    // An account that may only read cannot tell what forbids it. The one that deploys will.
    let is_checked = object.update.refusal().is_none_or(|refusal| refusal.ground() != Ground::Rights);
    let cleared = || if is_checked { clearance(facts, object, wanted, live, None).map(drop) } else { Ok(()) };
    let recreation = matches!(flaw, Flaw::Ports(_)).then(cleared);
    if is_checked && recreation == Some(Ok(())) && facts.policy.allows(Consent::Recreate, Some(&object.id)) {
        return immutable(facts, object, wanted, live, vec![format!("{entry}, which is listed twice,")]);
    }
    Problem::Unpatchable { entry: entry.clone(), recreation }
}

/// The deletion, or what forbids it. `overridden_scale` is the live one, if helm will set its own.
fn clearance(
    facts: &Facts,
    object: &ObjectFacts,
    wanted: &Object,
    live: &LiveObject,
    overridden_scale: Option<i64>,
) -> Result<Deletion, String> {
    let strands_pods = object.id.is_stateful_set() && !workload::takes_over_pods(&wanted.body, &live.body);
    let may_lose_pods = facts.is_renamed && object.stored.is_none() || object.was_missing;
    let cause = if strands_pods && may_lose_pods { Cause::RecreateWithPods } else { Cause::Recreate };
    let deletion = deletion(object, cause).map_err(|reason| reason.to_string())?;
    if strands_pods && !may_lose_pods {
        return Err("its successor's selector would not take over the pods".to_owned());
    }
    obstacle(object, wanted, live, overridden_scale).map_or(Ok(deletion), Err)
}

fn obstacle(object: &ObjectFacts, wanted: &Object, live: &LiveObject, overridden_scale: Option<i64>) -> Option<String> {
    match &object.create {
        DryRun::NotMade => return Some("its successor could not be checked".to_owned()),
        DryRun::Refused(refusal) if !refusal.ends_with_the_deletion_of(&object.id, &live.body, &wanted.body) => {
            return Some(format!("the cluster would refuse its successor ({})", refusal.shown));
        }
        _ => {}
    }

    let replicas = |object: &Object| Scale::of(&object.body).replicas().unwrap_or(1);
    let is_scaled_on_purpose = object.stored.is_some_and(|stored| replicas(stored) != replicas(wanted));
    let lost = overridden_scale.filter(|scale| *scale > replicas(wanted) && !is_scaled_on_purpose)?;
    Some(format!("it runs {lost} replicas, and its successor would have {}", replicas(wanted)))
}

/// For an object whose update met `refusal`, which is about an immutable field.
pub fn frozen_fields(wanted: &Object, live: &LiveObject, refusal: &Refusal) -> Vec<String> {
    let mut fields = BTreeSet::new();
    if wanted.id.is_stateful_set() {
        let found = drift::found(wanted, &live.body);
        for (key, value) in wanted.body["spec"].as_object().into_iter().flatten() {
            if found["spec"][key] != *value && !MUTABLE_IN_STATEFUL_SET.contains(&key.as_str()) {
                fields.insert(key.clone());
            }
        }
        let claims = "volumeClaimTemplates";
        if wanted.body["spec"][claims].is_null() && !live.body["spec"][claims].is_null() {
            fields.insert(claims.to_owned());
        }
    }
    if fields.is_empty() {
        fields.extend(refusal.immutable_fields().cloned());
    }
    if fields.is_empty() { vec!["a field".to_owned()] } else { fields.into_iter().collect() }
}

/// Deleting is safe only if helm then gets as far as creating the successor. `doubt` is what says otherwise.
/// Returns whether there was a deletion to rule out.
pub fn rule_out(problem: &mut Problem, doubt: &str) -> bool {
    if let Problem::Immutable { deletion: deletion @ Ok(_), .. }
    | Problem::HoldsUpSuccessor { deletion: deletion @ Ok(_), .. } = problem
    {
        *deletion = Err(format!("helm may fail on {doubt} before it creates the successor"));
        return true;
    }
    false
}
