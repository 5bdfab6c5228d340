//! Patches for what helm's own request would get wrong. Each counts only if a dry run shows that it works.

use serde_json::Value as Json;

use super::Reader;
use crate::diagnostic::Result;
use crate::manifest::strays::{self, Strays};
use crate::manifest::{Address, LiveObject, Metadata, Object, alternatives, successor, unmet};
use crate::plan::{DryRun, Fix, Goal, Ground, ObjectFacts, Ownership, Patch, Refusal, Situation};

/// Clears the defaults for which the update to `wanted` met `refusal`.
pub async fn for_defaults(
    reader: &dyn Reader,
    address: &Address,
    refusal: &Refusal,
    wanted: &Json,
    live: &Json,
) -> Result<Option<Fix>> {
    if refusal.ground() != Ground::Invalid || !address.id.is_built_in() {
        return Ok(None);
    }
    let fields: Vec<&str> = refusal.causes.iter().map(|(field, _)| field.as_str()).collect();
    let clearing = successor::without_defaults(&fields, wanted, live).unwrap_or_default();
    accepted(reader, address, clearing, |_| true).await
}

/// Notes the patch that removes fields which only the object's [attempts](ObjectFacts::attempts) have, or that those
/// cannot change. A server-side apply removes them by itself, except in a Secret.
pub async fn note_stray_fields(
    reader: &dyn Reader,
    situation: &Situation,
    address: &Address,
    facts: &mut ObjectFacts<'_>,
    live: &LiveObject,
) -> Result<()> {
    let stay = !situation.method.server_side || address.id.is("", "Secret");
    let is_ours = facts.ownership == Ownership::Ours || facts.is_undone_hook && live.is_hook();
    let Some(wanted) = facts.wanted else { return Ok(()) };
    let is_data = address.id.holds_data() || live.is_kept() && wanted.is_kept() && situation.goal() == Goal::Present;
    if facts.attempts.is_empty() || !stay || !is_ours || is_data {
        return Ok(());
    }

    let known: Vec<&Object> = facts.stored.into_iter().chain([wanted]).collect();
    let attempts = facts.attempts.iter().copied().filter(|object| object.api_version == wanted.api_version);
    let attempts = Vec::from_iter(attempts.cloned());
    let found = strays::find(&attempts, &known, live.body.clone());
    if found.fields.is_empty() {
        return Ok(());
    }

    // What the cluster refuses to remove, or fills in again, is no repair.
    let is_effective = |patched| strays::find(&attempts, &known, patched).fields != found.fields;
    let may_have_set_it = facts.may_be_made_by_attempt() || live.body["immutable"] == true;
    let can_be_recreated = !(address.id.is("", "Secret") && facts.is_looked_up);
    let patch = json_patch::Patch(found.patch.clone());
    match reader.dry_run_patch(address, &patch).await?.map(is_effective) {
        Ok(true) => facts.strays = Some(Fix { fields: found.fields.clone(), patch: Patch::Json(patch) }),
        Err(refusal) if may_have_set_it && can_be_recreated && refusal.is_about_immutability() => {
            facts.update = DryRun::Refused(refusal);
        }
        // It may have taken the place of what the object cannot do without, such as a Service's only port.
        Ok(false) | Err(_) => {
            let displaced = unmet::find(known[0], known[0], &found.applied_to(&live.body).into());
            let restoring = unmet::setting(displaced.iter().filter(|field| field.is_absent)).patch;
            if !restoring.is_empty() {
                let swap = Strays { fields: found.fields.clone(), patch: [&found.patch[..], &restoring].concat() };
                facts.strays = accepted(reader, address, swap, is_effective).await?;
            }
        }
    }
    Ok(())
}

/// Puts the chart's choice in the place of someone else's, for which the update to `wanted` met `refusal`.
pub async fn for_alternatives(
    reader: &dyn Reader,
    address: &Address,
    refusal: &Refusal,
    facts: &ObjectFacts<'_>,
    live: &Json,
) -> Result<Option<Fix>> {
    let is_invalid = refusal.ground() == Ground::Invalid && address.id.is_built_in();
    let Some(wanted) = facts.wanted.filter(|_| is_invalid) else { return Ok(None) };
    accepted(reader, address, alternatives::replaced(facts.stored, wanted, live), |_| true).await
}

/// The patch, if the cluster takes it and the result is `effective`.
async fn accepted(
    reader: &dyn Reader,
    address: &Address,
    change: Strays,
    effective: impl Fn(Json) -> bool,
) -> Result<Option<Fix>> {
    if change.fields.is_empty() {
        return Ok(None);
    }
    let patch = json_patch::Patch(change.patch);
    let is_effective = reader.dry_run_patch(address, &patch).await?.is_ok_and(effective);
    Ok(is_effective.then_some(Fix { fields: change.fields, patch: Patch::Json(patch) }))
}
