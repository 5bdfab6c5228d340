//! The way back for a CRD. Helm's rollback leaves alone one from `crds/`, and one that the run has adopted.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use super::{Reader, back, crds};
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::crd_change::{breaks_new_rules, lacks_for, used_by};
use crate::manifest::{
    Address, CrdChange, CrdPart, LiveObject, Metadata, Object, crd_revert, revert, some_of, some_parts,
};
use crate::plan::journal::{Entry, Former};
use crate::plan::reversal::{self, Reversal};
use crate::plan::{Consent, CrdUpdate, Fact, Fix, Live, ObjectFacts, Patch, Problem, ReleasePlan, Situation, Trouble};

/// A CRD as the way back is to leave it.
struct Reverted {
    crd: Object,
    /// What applying it means for the objects of its kind.
    update: CrdUpdate,
    /// Says what it keeps that it did not have before the run.
    remark: Option<String>,
}

/// Has the rule for CRDs apply those before helm that the objects of the former revision need.
pub(super) async fn bring_needed(reader: &dyn Reader, situation: &mut Situation, entry: &Entry) -> Result<()> {
    let mut needed = Vec::new();
    for (former, _, live) in changed(reader, situation, entry).await? {
        if is_the_runs(former, &live) {
            let Reverted { crd, update, .. } = reverted(reader, situation, &[], former, &live).await?;
            let is_its_own = |one: &&Object| crd.defines().is_some_and(|(group, kind)| one.id.is(group, kind));
            let is_refused = |one: &Object| breaks_new_rules(&one.body, [&crd.body, &live.body]);
            let is_needed =
                !update.needed_by.is_empty() || situation.wanted.deployed().filter(is_its_own).any(is_refused);
            needed.extend(is_needed.then_some(crd));
        }
    }

    if !needed.is_empty() {
        // It is the run's own work.
        Arc::make_mut(&mut situation.release).policy.allow.insert(Consent::UpgradeCrds);
        Arc::make_mut(&mut situation.wanted).crds = needed;
    }
    Ok(())
}

/// Has each CRD among the templates keep what objects have come to use. Returns a remark for each that does. A person
/// who `is_asking` for the rollback can decide on the loss of a field.
pub(super) async fn keep_used(reader: &dyn Reader, situation: &mut Situation, is_asking: bool) -> Result<Vec<String>> {
    let mut remarks = Vec::new();
    for (place, listed) in situation.wanted.clone().objects.iter().enumerate().filter(|(_, one)| one.id.is_crd()) {
        let Some(address) = situation.apis.exactly(listed) else { continue };
        let Live::Present(live) = reader.object(&address).await? else { continue };
        let may_lose = situation.release.policy.allows(Consent::DeleteData, Some(&address.id));
        let former = Former { id: address.id, live: listed.body.clone(), ..Former::default() };
        let Reverted { crd, update, remark } = reverted(reader, situation, &[], &former, &live).await?;

        let mut used = update.users.known().into_iter().flatten().flat_map(|user| user.parts);
        let stored = crds::dropped_stored_version(listed, &live).map(CrdPart::Version);
        let lacking = CrdChange::between(&listed.body, &live.body).losses;
        if let Some(version) = stored.as_ref().filter(|_| !lacking.is_empty()) {
            let why = format!(
                "{} stores objects in its {version}, and so cannot get back {}",
                former.id,
                some_parts(&lacking)
            );
            return Err(
                Diagnostic::new(format!("the rollback is blocked: {why}")).hint("deploy a chart whose CRD has both")
            );
        }
        let may_stay = !may_lose && lacking.is_empty();
        let version = stored.or_else(|| used.find(|part| matches!(part, CrdPart::Version(_)) && may_stay));
        let (kept, remark) = match (version, remark) {
            (Some(version), _) => (&live.body, format!("{} stays as it is, since its {version} is in use", former.id)),
            (None, Some(remark)) if !is_asking && !may_lose => (&crd.body, remark),
            (None, _) => continue,
        };
        Arc::make_mut(&mut situation.wanted).objects[place] =
            revert::with_content(listed, &json!({"spec": kept["spec"]}));
        remarks.push(remark);
    }
    Ok(remarks)
}

/// The others follow helm, which may yet have to read objects in what the CRD is to lose.
pub(super) async fn restore(reader: &dyn Reader, plan: &mut ReleasePlan, entry: &Entry) -> Result<()> {
    for (former, address, live) in changed(reader, &plan.situation, entry).await? {
        let Reverted { crd, update, remark } = reverted(reader, &plan.situation, &plan.troubles, former, &live).await?;
        let mut content = revert::content(&live.body);
        content["spec"] = crd.body["spec"].clone();
        let Some(fix) = reversal::fix(&live, &content) else {
            plan.notices.extend(remark);
            continue;
        };

        let obstacle = match (&update.users, &fix.patch) {
            _ if !is_the_runs(former, &live) => Some("someone else has changed it since that run".to_owned()),
            (Fact::Forbidden, _) => Some("the objects that may use what it has gained cannot be listed".to_owned()),
            (Fact::Known(users), _) if !users.is_empty() => {
                Some(format!("what it has gained is in use ({})", some_of(users.iter().map(|user| &user.object))))
            }
            (_, Patch::Json(patch)) => reader.dry_run_patch(&address, patch).await?.err().map(|refusal| refusal.shown),
            (_, Patch::Merge(_)) => None,
        };
        plan.notices.extend(remark.filter(|_| obstacle.is_none()));
        let problem = obstacle.map_or(Problem::Undoing(Reversal::Fields(fix)), Problem::NotUndone);
        // One that only gains goes ahead of the objects, which may need that.
        let place = if update.change.losses.is_empty() { 0 } else { plan.troubles.len() };
        plan.troubles.insert(place, Trouble::of(&former.id, problem));
    }
    Ok(())
}

/// Finds the custom resources that cannot get a former field, as another release has taken that from their CRD.
pub(super) async fn find_lost_fields(reader: &dyn Reader, plan: &mut ReleasePlan, entry: &Entry) -> Result<()> {
    let Situation { apis, wanted, .. } = &plan.situation;
    let mut covered: HashSet<_> = plan.restored().filter(|id| id.is_crd()).cloned().collect();
    // What helm is yet to write has had the checks of an upgrade.
    if plan.situation.helm_step().is_some() {
        covered.extend(wanted.objects.iter().chain(&wanted.crds).map(|object| apis.canonical(&object.id)));
    }

    let mut crds = HashMap::new();
    for former in entry.objects.iter().filter(|former| !former.id.is_built_in() && !covered.contains(&former.id)) {
        let Some(address) = apis.anywhere(&former.id).map(|kind| kind.crd()) else { continue };
        if !crds.contains_key(&address.id) && !covered.contains(&address.id) {
            crds.insert(address.id.clone(), reader.object(&address).await?);
        }
        // An account that may not read it has not changed it either.
        let Some(Live::Present(crd)) = crds.get(&address.id) else { continue };

        let mut lost = lacks_for(&crd.body, &former.live);
        lost.retain(|part| matches!(part, CrdPart::Field(_)));
        if lost.is_empty() {
            continue;
        }
        let live = back::read(reader, apis.anywhere(&former.id)).await?;
        if matches!(&live, Live::Present(live) if reversal::has_moved_on(former, plan.owner(), live)) {
            continue;
        }
        // Someone has gone back without the field already, and going back twice is going back once.
        if entry.header.held && plan.situation.helm_step().is_none() {
            plan.policy.allow_on(Consent::Unchecked, &former.id);
        }
        plan.troubles.push(Trouble::of(&former.id, Problem::Pruned(lost)));
    }
    Ok(())
}

/// Those that define their kind otherwise than before the run.
async fn changed<'e>(
    reader: &dyn Reader,
    situation: &Situation,
    entry: &'e Entry,
) -> Result<Vec<(&'e Former, Address, LiveObject)>> {
    let was_ours = |former: &Former| former.is_of(&situation.release.owner);
    let is_applied = |former: &Former| {
        let listed = situation.wanted.objects.iter().filter(|_| was_ours(former));
        listed.chain(&situation.wanted.crds).any(|one| one.id.is_crd() && one.id.name == former.id.name)
    };
    let is_meant = |former: &&Former| former.id.is_crd() && former.live.is_object() && !is_applied(former);

    let mut found = Vec::new();
    for former in entry.objects.iter().filter(is_meant) {
        if let Some(address) = situation.apis.anywhere(&former.id)
            && let Live::Present(live) = reader.object(&address).await?
            && !live.is_terminating()
            && live.body["spec"] != former.live["spec"]
        {
            found.push((former, address, live));
        }
    }
    Ok(found)
}

fn is_the_runs(former: &Former, live: &LiveObject) -> bool {
    former.written.iter().any(|written| crd_revert::is_as_written(&former.id, &live.body, written))
}

/// `earlier` is what the way back does first.
async fn reverted(
    reader: &dyn Reader,
    situation: &Situation,
    earlier: &[Trouble],
    former: &Former,
    live: &LiveObject,
) -> Result<Reverted> {
    // Its labels and annotations go back as those of any object do.
    let mut aim = former.live.clone();
    aim["metadata"] = live.body["metadata"].clone();
    let mut remarks = Vec::new();
    // Without what the run has written, its own edits would pass for someone else's.
    if !former.written.is_empty() {
        for key in crd_revert::later_edits(&live.body, &former.live, &former.written) {
            aim["spec"][key] = live.body["spec"][key].clone();
            remarks.push(format!("spec.{key}, as someone else has changed that since the run"));
        }
    }

    let mut crd = crd_revert::reverted(&former.id, &aim, &live.body, &BTreeSet::new());
    let mut update = update_to(reader, situation, earlier, &crd, live).await?;
    let users = update.users.clone().known().unwrap_or_default();
    if !users.is_empty() {
        let used = BTreeSet::from_iter(users.iter().flat_map(|user| user.parts.iter().cloned()));
        crd = crd_revert::reverted(&former.id, &aim, &live.body, &used);
        update = update_to(reader, situation, earlier, &crd, live).await?;
        let users = some_of(users.iter().map(|user| &user.object));
        remarks.push(format!("{}, as that is in use ({users})", some_of(&used)));
    }
    let remark = (!remarks.is_empty()).then(|| format!("{} keeps {}", former.id, remarks.join(", and ")));
    Ok(Reverted { crd, update, remark })
}

async fn update_to(
    reader: &dyn Reader,
    situation: &Situation,
    earlier: &[Trouble],
    crd: &Object,
    live: &LiveObject,
) -> Result<CrdUpdate> {
    let facts = ObjectFacts { wanted: Some(crd), live: Live::Present(live.clone()), ..ObjectFacts::default() };
    let mut update =
        crds::of_template(reader, situation, &facts).await?.unwrap_or_else(|| CrdUpdate::losing_nothing(Vec::new()));
    let Fact::Known(users) = &mut update.users else { return Ok(update) };

    // An object that goes, or gives those fields up, is no user any more.
    for Trouble { object, problem, .. } in earlier {
        let Some(place) = users.iter().position(|user| Some(&user.object) == object.as_ref()) else { continue };
        let is_over = match (problem, situation.apis.anywhere(&users[place].object)) {
            (Problem::Undoing(Reversal::Remove(_) | Reversal::Recreate(..)), _) => true,
            (Problem::Undoing(Reversal::Fields(Fix { patch: Patch::Json(patch), .. })), Some(address)) => {
                let patched = reader.dry_run_patch(&address, patch).await?;
                patched.is_ok_and(|body| used_by(&body, &address.api_version, [&live.body, &crd.body]).is_empty())
            }
            _ => false,
        };
        if is_over {
            users.remove(place);
        }
    }
    Ok(update)
}
