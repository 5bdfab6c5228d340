//! One rule for every CRD that a chart brings. The plan says what it gains and loses, a release that needs it gets it
//! first or is blocked, and taking away what objects use is deleting data.

use std::collections::BTreeSet;

use crate::manifest::{CrdPart, ObjectRef, some_parts};
use crate::plan::{
    Consent, CrdFacts, CrdState, CrdUpdate, CrdUse, Fact, Facts, Ground, Intent, Live, ObjectFacts, Problem, Refusal,
    Trouble,
};

impl Facts<'_> {
    /// Whether the cluster will have this CRD from `crds/` anew by the time that helm applies the release's objects.
    pub fn will_write(&self, crd: &CrdFacts) -> bool {
        let is_allowed = self.policy.allows(Consent::UpgradeCrds, Some(&crd.id));
        match &crd.state {
            CrdState::Absent { .. } | CrdState::Terminating { .. } => is_allowed || self.installs(),
            CrdState::Differs { obstacle, .. } => is_allowed && obstacle.is_none(),
            CrdState::Unchecked { .. } | CrdState::Same => false,
        }
    }
}

/// From `crds/`, for the kind of `object`.
fn update_for<'f>(facts: &'f Facts, object: &ObjectRef) -> Option<&'f CrdUpdate> {
    facts.crds.iter().find_map(|crd| match &crd.state {
        CrdState::Differs { update, .. } if object.is(&crd.kind.0, &crd.kind.1) => Some(update),
        _ => None,
    })
}

/// Whether the chart's CRD may take what the cluster's refuses. Of a field that is known, and of a value it is not.
pub(super) fn explains(facts: &Facts, object: &ObjectFacts, refusal: &Refusal) -> bool {
    let Some(update) = update_for(facts, &object.id).filter(|_| refusal.ground() == Ground::Invalid) else {
        return false;
    };
    !Refusal::names_unknown_field(&refusal.message) || update.needed_by.iter().any(|need| need.object == object.id)
}

/// Helm 3 creates those that are missing at an install, and never updates one. Helm 4 applies them all at an install.
pub(super) fn of_folder(facts: &Facts) -> Vec<Trouble> {
    let would_overwrite =
        facts.installs() && facts.method.server_side && facts.crds.iter().any(|crd| crd.is_another_copy);
    let mut found = Vec::from_iter(would_overwrite.then(|| Trouble::of_release(Problem::OverwritesCrds)));

    for crd in &facts.crds {
        let problems = match &crd.state {
            CrdState::Same => Vec::new(),
            CrdState::Absent { .. } if facts.installs() => {
                Vec::from_iter(would_overwrite.then_some(Problem::CrdComesFirst { needed_by: None }))
            }
            // An install would find it there, and so not create it.
            CrdState::Terminating { uid } => {
                let waiting = Problem::Terminating { uid: uid.clone(), holds_up_helm: facts.installs() };
                [waiting]
                    .into_iter()
                    .chain(would_overwrite.then_some(Problem::CrdComesFirst { needed_by: None }))
                    .collect()
            }
            CrdState::Absent { needed_by } => {
                let holds_up_helm = facts.runs_helm && !needed_by.is_empty();
                let update = CrdUpdate::losing_nothing(needed_by.clone());
                vec![Problem::OutdatedCrd { missing: true, update: Box::new(update), obstacle: None, holds_up_helm }]
            }
            CrdState::Differs { update, obstacle } => outdated(facts, crd, update, obstacle.clone()),
            CrdState::Unchecked { message, lacks_rights } => {
                vec![Problem::Unchecked { message: message.clone(), lacks_rights: *lacks_rights }]
            }
        };
        found.extend(problems.into_iter().map(|problem| Trouble::of(&crd.id, problem)));
    }
    found
}

fn outdated(facts: &Facts, crd: &CrdFacts, update: &CrdUpdate, obstacle: Option<String>) -> Vec<Problem> {
    // The chart's may also take a value that the cluster's refuses.
    let mut update = Box::new(update.clone());
    for object in facts.objects.iter().chain(&facts.hooks) {
        let mut refusals = object.create.refusal().into_iter().chain(object.update.refusal());
        let is_refused = refusals.any(|refusal| !refusal.is_about_immutability() && explains(facts, object, refusal));
        let is_its_own = object.id.is(&crd.kind.0, &crd.kind.1);
        if is_refused && is_its_own && update.needed_by.iter().all(|need| need.object != object.id) {
            update.needed_by.push(CrdUse { object: object.id.clone(), parts: BTreeSet::new() });
        }
    }

    let loss = loss(&update).filter(|_| facts.will_write(crd));
    let holds_up_helm = facts.runs_helm && !update.needed_by.is_empty();
    [Problem::OutdatedCrd { missing: false, update, obstacle, holds_up_helm }].into_iter().chain(loss).collect()
}

fn loss(update: &CrdUpdate) -> Option<Problem> {
    let parts = match &update.users {
        Fact::Known(users) => users.iter().flat_map(|user| user.parts.iter().cloned()).collect(),
        Fact::Forbidden => update.change.losses.clone(),
    };
    let users = update.users.clone().map(|users| users.into_iter().map(|user| user.object).collect());
    (!parts.is_empty()).then_some(Problem::CrdLoss { parts, users })
}

/// Helm writes a CRD among the templates before the objects of its kind, but looks for all kinds before it begins.
pub(super) fn of_template(facts: &Facts, crd: &ObjectFacts) -> Vec<Trouble> {
    let Some(update) = &crd.crd else { return Vec::new() };
    let mut problems = Vec::from_iter((!update.change.is_empty()).then(|| Problem::CrdChanges(update.clone().into())));
    problems.extend(loss(update));

    let lacks_version = |need: &&CrdUse| need.parts.iter().any(|part| matches!(part, CrdPart::Version(_)));
    let is_hook = crd.wanted.is_some_and(|wanted| wanted.hook_events().next().is_some());
    let first = update.needed_by.iter().find(lacks_version).filter(|_| !is_hook);
    problems.extend(first.map(|need| Problem::CrdComesFirst { needed_by: Some(need.object.clone()) }));
    // Helm's rollback refuses an object that exists by then, and that the newest revision lacks.
    let is_unlisted = crd.live == Live::Absent && crd.stored.is_none() && matches!(facts.intent, Intent::Rollback(_));
    problems.extend((first.is_some() && is_unlisted).then_some(Problem::Unlisted));
    let mut found = Vec::from_iter(problems.into_iter().map(|problem| Trouble::of(&crd.id, problem)));

    // The API server takes a moment to go by the new schema, and says nothing of what it drops meanwhile.
    for need in update.needed_by.iter().filter(|need| !facts.method.server_side && !lacks_version(need)) {
        let what = format!("{}, which its CRD is only now gaining", some_parts(&need.parts));
        found.push(Trouble::of(&need.object, Problem::MayBeMissed { what }));
    }
    found
}

/// Fields that are new to the object, and that neither the cluster's CRD nor one of the chart's has.
pub(super) fn pruned(facts: &Facts, object: &ObjectFacts) -> Option<Problem> {
    let needs = update_for(facts, &object.id).into_iter().flat_map(|update| &update.needed_by);
    let coming: BTreeSet<_> =
        needs.filter(|need| need.object == object.id).flat_map(|need| need.parts.clone()).collect();
    let parts = &object.pruned - &coming;
    (!parts.is_empty()).then_some(Problem::Pruned(parts))
}
