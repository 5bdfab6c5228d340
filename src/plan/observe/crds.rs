//! Compares each CRD that a chart brings with the cluster's, and finds the objects for which the difference matters.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionStatus;
use serde_json::Value as Json;

use super::Reader;
use crate::diagnostic::Result;
use crate::manifest::crd::{AUTHORITY, with_defaults};
use crate::manifest::crd_change::{lacks_for, used_by};
use crate::manifest::{
    Address, Change, CrdChange, CrdPart, CrdSpec, Gist, Line, LiveObject, Metadata, Object, ObjectDiff, ObjectRef,
    drift, waiting,
};
use crate::plan::{
    Consent, CrdFacts, CrdState, CrdUpdate, CrdUse, DryRun, Fact, Facts, Ground, Live, ObjectFacts, Problem,
    ReleasePlan, Situation, Stage, Trouble, Write,
};

/// Those under `crds/`. Other kinds in that folder matter only where orch may have to create them in helm's place.
pub async fn of_folder(reader: &dyn Reader, situation: &Situation) -> Result<Vec<CrdFacts>> {
    let is_applied_by_helm = situation.installs() && situation.method.server_side;
    // Of two subcharts that bring the same CRD, the first wins, as at an install.
    let mut seen = HashSet::new();
    let mut reads = Vec::new();
    for crd in
        situation.wanted.crds.iter().filter(|crd| (crd.id.is_crd() || is_applied_by_helm) && seen.insert(&crd.id))
    {
        reads.extend(situation.apis.exactly(crd).map(|address| compare(reader, situation, crd, address)));
    }
    try_join_all(reads).await
}

async fn compare(reader: &dyn Reader, situation: &Situation, crd: &Object, address: Address) -> Result<CrdFacts> {
    let live = reader.object(&address).await?;
    let state = match &live {
        Live::Present(live) if live.is_terminating() => CrdState::Terminating { uid: live.uid().to_owned() },
        Live::Present(live) => state(reader, situation, crd, &address, live).await?,
        Live::Absent => CrdState::Absent { needed_by: needs(situation, crd, &Json::Null) },
        Live::Forbidden(message) => CrdState::Unchecked { message: message.clone(), lacks_rights: true },
        Live::Unread => CrdState::Unchecked { message: "it was not read".to_owned(), lacks_rights: false },
    };
    let is_another_copy = match &live {
        Live::Present(live) => {
            // Helm's apply would also remove what it has set for a release, such as `resource-policy`.
            let differs = !matches!(state, CrdState::Same) || drift::differs(crd, &live.body);
            situation.installs() && (differs || live.release().is_some())
        }
        Live::Absent | Live::Forbidden(_) | Live::Unread => false,
    };
    let kind = crd.defines().map(|(group, kind)| (group.to_owned(), kind.to_owned())).unwrap_or_default();
    Ok(CrdFacts { id: address.id, kind, state, is_another_copy })
}

async fn state(
    reader: &dyn Reader,
    situation: &Situation,
    crd: &Object,
    address: &Address,
    live: &LiveObject,
) -> Result<CrdState> {
    // A dry run of a large CRD costs the API server most of a second.
    if !crd.id.is_crd() || live.body["spec"] == with_defaults(&crd.body["spec"]) {
        return Ok(CrdState::Same);
    }

    let mut obstacle =
        dropped_stored_version(crd, live).map(|version| format!("the chart's drops the stored version {version}"));
    let update = update(reader, situation, crd, live).await?;

    let is_due = situation.release.policy.allows(Consent::UpgradeCrds, Some(&address.id)) || update.change.is_empty();
    if obstacle.is_none() && is_due {
        match reader.dry_run(address, Write::Apply { force: true }, &crd.body).await? {
            Ok(applied) if has_spec_of(applied.clone(), live) => return Ok(CrdState::Same),
            Ok(_) => {}
            Err(refusal) if update.needed_by.is_empty() => {
                let lacks_rights = refusal.ground() == Ground::Rights;
                return Ok(CrdState::Unchecked { lacks_rights, message: refusal.shown });
            }
            Err(refusal) => obstacle = Some(format!("the cluster refuses the chart's ({})", refusal.shown)),
        }
    }

    // Helm's annotations outlast a release, and anyone can write them.
    let release = &situation.release;
    let other = live.release().filter(|owner| *owner != release.owner && !release.policy.moved_from.contains(owner));
    if obstacle.is_none()
        && let Some(owner) = other
        && !reader.listed_by(&owner, std::slice::from_ref(&address.id)).await.is_ok_and(|listed| listed.is_empty())
    {
        obstacle = Some(format!("it belongs to release {owner}"));
    }
    Ok(CrdState::Differs { update, obstacle })
}

/// The API server takes no CRD without it.
pub fn dropped_stored_version(crd: &Object, live: &LiveObject) -> Option<String> {
    let wanted: CrdSpec = crd.spec();
    let stored = live.status::<CustomResourceDefinitionStatus>().stored_versions.unwrap_or_default();
    stored.into_iter().find(|version| !wanted.has_version(version))
}

fn has_spec_of(mut applied: Json, live: &LiveObject) -> bool {
    if let (Some(theirs), Some(ours)) = (live.body.pointer(AUTHORITY), applied.pointer_mut(AUTHORITY)) {
        *ours = theirs.clone();
    }
    applied["spec"] == live.body["spec"]
}

/// Every field and version of each CRD from `crds/` that is to be applied, or has to be.
pub fn diffs(plan: &ReleasePlan) -> Vec<ObjectDiff> {
    let diff = |trouble: &Trouble| {
        let (Some(id), Problem::OutdatedCrd { update, holds_up_helm, .. }) = (&trouble.object, &trouble.problem) else {
            return None;
        };
        let losses = update.change.losses.iter().map(|part| Line::Removed(part.to_string()));
        let lines = Vec::from_iter(losses.chain(update.change.gains.iter().map(|part| Line::Added(part.to_string()))));
        let is_due = *holds_up_helm
            || plan.policy.allows(Consent::UpgradeCrds, Some(id)) && trouble.problem.cure(false).is_some();
        (is_due && !lines.is_empty() && plan.situation.stage == Stage::Plan).then(|| ObjectDiff {
            api_version: format!("{}/v1", id.group),
            kind: id.kind.clone(),
            namespace: String::new(),
            name: id.name.clone(),
            change: Change::Changed,
            gist: Gist::default(),
            lines,
        })
    };
    plan.troubles.iter().filter_map(diff).collect()
}

/// For a CRD among the templates, which helm itself writes.
pub async fn of_template(
    reader: &dyn Reader,
    situation: &Situation,
    facts: &ObjectFacts<'_>,
) -> Result<Option<CrdUpdate>> {
    let Some(crd) = facts.wanted.filter(|wanted| wanted.id.is_crd()) else { return Ok(None) };
    Ok(match facts.lasting() {
        Some(live) => Some(update(reader, situation, crd, live).await?),
        None => {
            Some(CrdUpdate::losing_nothing(needs(situation, crd, &Json::Null))).filter(|_| facts.live == Live::Absent)
        }
    })
}

async fn update(reader: &dyn Reader, situation: &Situation, crd: &Object, live: &LiveObject) -> Result<CrdUpdate> {
    let change = CrdChange::between(&live.body, &crd.body);
    let users = if change.losses.is_empty() { Fact::none() } else { users(reader, situation, crd, live).await? };
    Ok(CrdUpdate { change, needed_by: needs(situation, crd, &live.body), users })
}

/// The release's objects for which `crd` has what the `live` one lacks.
fn needs(situation: &Situation, crd: &Object, live: &Json) -> Vec<CrdUse> {
    let Some((group, kind)) = crd.defines() else { return Vec::new() };
    let need = |object: &Object| {
        let parts = &lacks_for(live, &object.body) - &lacks_for(&crd.body, &object.body);
        (!parts.is_empty()).then(|| CrdUse { object: situation.apis.canonical(&object.id), parts })
    };
    situation.wanted.deployed().filter(|object| object.id.is(group, kind)).filter_map(need).collect()
}

/// The cluster's objects that use what `crd` lacks. What the release itself has set, and drops with it, is no loss.
async fn users(
    reader: &dyn Reader,
    situation: &Situation,
    crd: &Object,
    live: &LiveObject,
) -> Result<Fact<Vec<CrdUse>>> {
    let spec: CrdSpec = live.spec();
    let of_its_kind = |objects: &'_ [Object]| -> HashMap<ObjectRef, BTreeSet<_>> {
        let own = objects.iter().filter(|object| object.id.is(spec.group, spec.names.kind));
        own.map(|object| (situation.apis.canonical(&object.id), lacks_for(&crd.body, &object.body))).collect()
    };
    let (stored, wanted) = (of_its_kind(&situation.base.objects), of_its_kind(&situation.wanted.objects));

    let mut found = Vec::<CrdUse>::new();
    let mut named = HashSet::new();
    for kind in situation.apis.kinds_of(&spec) {
        let Fact::Known(listed) = reader.list(&kind).await? else { return Ok(Fact::Forbidden) };
        for one in listed.iter().filter(|one| !one.is_terminating()) {
            let object = ObjectRef { namespace: one.namespace().into(), name: one.name().into(), ..kind.id.clone() };
            let mut parts = used_by(&one.body, &kind.api_version, [&live.body, &crd.body]);
            match (stored.get(&object), wanted.get(&object)) {
                (Some(_), None) if !one.is_kept() => parts.clear(),
                (Some(before), Some(after)) => parts = &parts - &(before - after),
                _ => {}
            }
            if !parts.is_empty() && named.insert(object.clone()) {
                found.push(CrdUse { object, parts });
            }
        }
    }
    Ok(Fact::Known(found))
}

/// Asks the cluster's CRD about those custom resources of which a dry run leaves a doubt. It may be a megabyte.
pub async fn consult(reader: &dyn Reader, situation: &Situation, facts: &mut Facts<'_>) -> Result<()> {
    let (watches, patches) = (facts.waits_by_watching, !facts.method.server_side);
    let mut read: HashMap<String, Live> = HashMap::new();
    for object in facts.objects.iter_mut().filter(|object| !object.id.is_built_in()) {
        let Some((wanted, address)) = object.wanted.and_then(|one| Some((one, situation.apis.exactly(one)?))) else {
            continue;
        };
        let is_own_kind = |crd: &Object| crd.defines().is_some_and(|(group, kind)| wanted.id.is(group, kind));
        let is_untried = object.live == Live::Absent && object.create == DryRun::NotMade;
        let is_doubtful = object.is_altered && patches || object.is_frozen();
        let may_be_pruned = (is_doubtful || is_untried && situation.checks_new_objects())
            && !situation.wanted.deployed().any(is_own_kind);
        let has_no_status = object.lasting().is_none_or(|live| live.body["status"].is_null());
        if !(may_be_pruned || watches && has_no_status) {
            continue;
        }

        let address = address.crd();
        if !read.contains_key(&address.id.name) {
            read.insert(address.id.name.clone(), reader.object(&address).await?);
        }
        let Live::Present(crd) = &read[&address.id.name] else { continue };
        object.will_confuse_wait = waiting::will_have_generation_as_text(wanted, &crd.body);
        if may_be_pruned {
            let known = object.stored.map(|stored| lacks_for(&crd.body, &stored.body)).unwrap_or_default();
            object.pruned = &lacks_for(&crd.body, &wanted.body) - &known;
            // The cluster refuses these aloud.
            object.pruned.retain(|part| !matches!(part, CrdPart::Typed(..)));
        }
    }
    Ok(())
}
