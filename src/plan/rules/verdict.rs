//! Whether a trouble is repaired, blocks, waits for the release's turn, or is only worth a word.

use std::collections::{HashMap, HashSet};

use crate::manifest::{Manifest, Object, ObjectRef, Owner};
use crate::plan::reversal::Reversal;
use crate::plan::{Consent, CrdFacts, CrdState, Fact, Facts, Live, Policy, Problem, Protection, Trouble, WithheldCrds};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Repair,
    Block,
    /// It would block, but something that comes first may clear it.
    Defer(Clearer),
    Notice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clearer {
    ChartHook,
    /// The object may be named after the revision, which `helm template` does not know.
    Revision,
    Hook,
    /// Whoever is changing the release now.
    Wait,
    /// An earlier release drops the object.
    Drop,
    /// An earlier release brings the CRD.
    Crd,
    EarlierChanges,
}

/// What one release's plan does to its cluster.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    pub creates: Vec<ObjectRef>,
    /// These exist, and no release owns them yet.
    pub adopts: Vec<ObjectRef>,
    pub changes: Vec<ObjectRef>,
    pub deletes: Vec<ObjectRef>,
    /// The hooks for which helm deletes whatever has their name.
    pub replaces: Vec<ObjectRef>,
    /// The namespace that it creates for itself, and that its chart does not hold.
    pub bare_namespace: Option<ObjectRef>,
    /// The group and kind of each CRD that it brings.
    pub kinds: Vec<(String, String)>,
    /// It deploys a workload or work for an operator, which may create anything.
    pub starts_programs: bool,
}

impl Effects {
    pub fn of(facts: &Facts, troubles: &[Trouble], wanted: &Manifest) -> Self {
        let is_kept = |trouble: &&Trouble| {
            matches!(
                trouble.problem,
                Problem::Endangered(_)
                    | Problem::Stays
                    | Problem::LeftBehind
                    | Problem::Leftover { deletion: Err(_), .. }
            )
        };
        let kept: HashSet<_> = troubles.iter().filter(is_kept).filter_map(|trouble| trouble.object.as_ref()).collect();

        let mut effects = Self::default();
        for object in &facts.objects {
            match (object.stored, object.wanted) {
                (_, None) if !kept.contains(&object.id) => effects.deletes.push(object.id.clone()),
                (None, Some(_)) if object.live == Live::Absent => effects.creates.push(object.id.clone()),
                (_, Some(_)) if object.may_change() => effects.changes.push(object.id.clone()),
                _ => {}
            }
        }
        let unowned = troubles.iter().filter(|trouble| matches!(trouble.problem, Problem::Unowned { .. }));
        effects.adopts = unowned.filter_map(|trouble| trouble.object.clone()).collect();
        let missing = troubles.iter().find(|trouble| trouble.problem == Problem::NamespaceMissing);
        effects.bare_namespace =
            missing.and_then(|trouble| trouble.object.clone()).filter(|id| !effects.creates.contains(id));
        effects.changes.extend(facts.hooks.iter().map(|hook| hook.id.clone()));
        let replacing = facts.hooks.iter().filter(|hook| hook.wanted.is_some_and(Object::is_deleted_before_it_runs));
        effects.replaces = replacing.map(|hook| hook.id.clone()).collect();
        effects.changes.extend(facts.crds.iter().filter(|crd| facts.will_write(crd)).map(|crd| crd.id.clone()));

        let stays_away = |crd: &Object| {
            let is_absent = |one: &&CrdFacts| matches!(one.state, CrdState::Absent { .. }) && !facts.will_write(one);
            facts.crds.iter().filter(is_absent).any(|one| one.id.name == crd.id.name)
        };
        let kinds =
            wanted.crds.iter().filter(|crd| !stays_away(crd)).chain(wanted.deployed()).filter_map(Object::defines);
        effects.kinds = kinds.map(|(group, kind)| (group.to_owned(), kind.to_owned())).collect();
        effects.starts_programs = wanted.deployed().any(Object::starts_programs);
        effects
    }

    /// What has no owner now, and will be this release's.
    pub fn claims(&self) -> impl Iterator<Item = &ObjectRef> {
        self.creates.iter().chain(&self.adopts)
    }
}

/// What runs before a release. At its own turn, nothing does.
#[derive(Clone, Debug, Default)]
pub struct Ahead {
    /// A hook of a state file, which may do anything.
    pub hooks: bool,
    /// An operation on the release is under way.
    pub wait: bool,
    /// An earlier file starts programs, which run by the time that helmfile would look at this one.
    pub programs: bool,
    /// Earlier changes may give its `lookup`s, commands or references other answers.
    pub new_answers: bool,
    /// helmfile would not check its kinds before its turn either.
    pub unvalidated: bool,
    pub changed: HashSet<ObjectRef>,
    pub deleted: HashSet<ObjectRef>,
    /// They will exist, and no release will own them.
    pub bare_namespaces: HashSet<ObjectRef>,
    /// What earlier releases of a rollback take back.
    pub undone: HashSet<ObjectRef>,
    pub kinds: HashSet<(String, String)>,
    /// The objects new to this release that another one creates or adopts, earlier or at the same time.
    pub created: HashMap<ObjectRef, Owner>,
    pub withheld_crds: WithheldCrds,
}

impl Ahead {
    pub fn add(&mut self, effects: &Effects) {
        self.changed.extend(effects.creates.iter().chain(&effects.changes).chain(&effects.deletes).cloned());
        self.deleted.extend(effects.deletes.iter().cloned());
        self.bare_namespaces.extend(effects.bare_namespace.clone());
        self.kinds.extend(effects.kinds.iter().cloned());
    }
}

pub fn verdict(trouble: &Trouble, policy: &Policy, ahead: &Ahead) -> Verdict {
    if has_consent(trouble, policy) && trouble.problem.cure(policy.shares_objects).is_some() {
        return Verdict::Repair;
    }
    if !stops_release(trouble, policy) {
        return Verdict::Notice;
    }
    clearer(trouble, ahead).map_or(Verdict::Block, Verdict::Defer)
}

/// The objects that a release will take from others. One that it can neither change nor recreate is left for its owner to
/// delete. But a former name goes last, and would then seem to leave the object's claims behind.
pub fn transfers<'a>(troubles: &'a [Trouble], policy: &Policy) -> Vec<(&'a ObjectRef, &'a Owner)> {
    let frozen = troubles.iter().filter(|trouble| matches!(trouble.problem, Problem::Immutable { .. }));
    let frozen: HashMap<_, _> = frozen.filter_map(|trouble| Some((trouble.object.as_ref()?, trouble))).collect();
    let is_recreated = |trouble: &Trouble, owner: &Owner| {
        has_consent(trouble, policy) && (trouble.problem.cure(false).is_some() || policy.moved_from.contains(owner))
    };
    let taken = troubles.iter().filter(|trouble| has_consent(trouble, policy));
    let taken = taken.filter_map(|trouble| match (&trouble.object, &trouble.problem) {
        (Some(object), Problem::Foreign { owner }) => Some((object, owner)),
        _ => None,
    });
    taken.filter(|(object, owner)| frozen.get(object).is_none_or(|trouble| is_recreated(trouble, owner))).collect()
}

#[deny(clippy::wildcard_enum_match_arm)]
pub fn has_consent(trouble: &Trouble, policy: &Policy) -> bool {
    let allows = |consent| is_allowed(consent, trouble, policy);
    let may_take_from = |owner| allows(Consent::Transfer) || policy.moved_from.contains(owner);
    let is_stateful = trouble.object.as_ref().is_some_and(ObjectRef::is_stateful_set);
    match &trouble.problem {
        Problem::OutdatedCrd { .. } => allows(Consent::UpgradeCrds),
        Problem::HoldsUpSuccessor { .. } => allows(Consent::Recreate),
        Problem::OtherChoice(_) => allows(Consent::Overwrite),
        Problem::Foreign { owner } => may_take_from(owner),
        Problem::Unowned { former } => allows(Consent::Adopt) || former.as_ref().is_some_and(may_take_from),
        Problem::Immutable { .. } => allows(Consent::Recreate) || policy.reinstall_if_forbidden && is_stateful,
        Problem::StuckPod { is_undone: true, .. } => true,
        Problem::HookInTheWay(_) | Problem::StuckPod { .. } => allows(Consent::Recreate),
        Problem::Conflict { is_taken, .. } => *is_taken || allows(Consent::Overwrite),
        Problem::Held { .. } => allows(Consent::Redeploy),
        Problem::Undoing(reversal) => !matches!(reversal, Reversal::Recreate(..)) || allows(Consent::Recreate),
        // These cures lose nothing, and touch only what the release itself has made.
        Problem::NamespaceMissing
        | Problem::RemovedApi(_)
        | Problem::SkippedInstallHooks
        | Problem::NeedsClientSide { .. }
        | Problem::IdleForceConflicts
        | Problem::HarmfulAtomic { .. }
        | Problem::Unlisted
        | Problem::DefaultsInTheWay(_)
        | Problem::Terminating { .. }
        | Problem::ScaleHandedOver { .. }
        | Problem::ScaleHoldsClaims { .. }
        | Problem::ScaleLost { .. }
        | Problem::MayBeMissed { .. }
        | Problem::Missed(_)
        | Problem::StrayFields(_)
        | Problem::Leftover { .. }
        | Problem::HarmfulCleanup
        | Problem::NeedlessDeleteHook
        | Problem::OverwritesCrds
        | Problem::CrdComesFirst { .. }
        | Problem::SmallClaim { .. }
        | Problem::EndlessWait { .. }
        | Problem::Endangered(_) => true,
        // These have no cure.
        Problem::NamespaceTerminating
        | Problem::PartialDiscovery { .. }
        | Problem::RecordTooLarge { .. }
        | Problem::Slip { .. }
        | Problem::OwnerUnknown
        | Problem::AlsoCreated { .. }
        | Problem::UnknownKind { .. }
        | Problem::Refused { .. }
        | Problem::Unpatchable { .. }
        | Problem::Unchecked { .. }
        | Problem::ScalePinned { .. }
        | Problem::Indispensable(_)
        | Problem::Stays
        | Problem::DataLoss(_)
        | Problem::NotUndone(_)
        | Problem::HookOnLiveObjects
        | Problem::HookReplacesData
        | Problem::LeftBehind
        | Problem::DataInUse { .. }
        | Problem::CrdLoss { .. }
        | Problem::CrdChanges(_)
        | Problem::Pruned(_)
        | Problem::StaleReaders(_)
        | Problem::Unmended(_)
        | Problem::DataBecomesHook => false,
    }
}

/// For a problem that is not repaired: whether helm would fail, or do harm, while it stands.
#[deny(clippy::wildcard_enum_match_arm)]
fn stops_release(trouble: &Trouble, policy: &Policy) -> bool {
    let allows = |consent| is_allowed(consent, trouble, policy);
    match &trouble.problem {
        Problem::DataLoss(_) => policy.protect == Protection::All && !allows(Consent::DeleteData),
        Problem::DataInUse { .. } | Problem::CrdLoss { .. } => {
            policy.protect != Protection::Off && !allows(Consent::DeleteData)
        }
        Problem::OutdatedCrd { holds_up_helm, .. } => *holds_up_helm && !allows(Consent::Unchecked),
        Problem::Pruned(_) | Problem::HoldsUpSuccessor { .. } | Problem::OtherChoice(_) => !allows(Consent::Unchecked),
        Problem::CrdChanges(_) | Problem::SmallClaim { .. } | Problem::StaleReaders(_) | Problem::Unmended(_) => false,
        Problem::DataBecomesHook | Problem::HookReplacesData | Problem::LeftBehind => !allows(Consent::DeleteData),
        Problem::Unpatchable { recreation: Some(Ok(())), .. } if allows(Consent::Recreate) => false,
        Problem::Refused { .. }
        | Problem::Unpatchable { .. }
        | Problem::RecordTooLarge { .. }
        | Problem::Slip { .. }
        | Problem::HookInTheWay(_) => !allows(Consent::Unchecked),
        Problem::StuckPod { is_hopeless, .. } => *is_hopeless && !allows(Consent::Unchecked),
        Problem::OwnerUnknown | Problem::AlsoCreated { .. } => !allows(Consent::Transfer),
        Problem::PartialDiscovery { .. }
        | Problem::Unchecked { .. }
        | Problem::Terminating { .. }
        | Problem::ScalePinned { .. }
        | Problem::Leftover { .. }
        | Problem::NotUndone(_)
        | Problem::HookOnLiveObjects
        | Problem::Stays => false,
        Problem::NamespaceMissing
        | Problem::NamespaceTerminating
        | Problem::RemovedApi(_)
        | Problem::SkippedInstallHooks
        | Problem::NeedsClientSide { .. }
        | Problem::IdleForceConflicts
        | Problem::HarmfulAtomic { .. }
        | Problem::Foreign { .. }
        | Problem::Unowned { .. }
        | Problem::Unlisted
        | Problem::UnknownKind { .. }
        | Problem::Immutable { .. }
        | Problem::Conflict { .. }
        | Problem::DefaultsInTheWay(_)
        | Problem::ScaleHandedOver { .. }
        | Problem::ScaleHoldsClaims { .. }
        | Problem::ScaleLost { .. }
        | Problem::MayBeMissed { .. }
        | Problem::Missed(_)
        | Problem::StrayFields(_)
        | Problem::Endangered(_)
        | Problem::HarmfulCleanup
        | Problem::Held { .. }
        | Problem::Undoing(_)
        | Problem::NeedlessDeleteHook
        | Problem::OverwritesCrds
        | Problem::CrdComesFirst { .. }
        | Problem::EndlessWait { .. }
        | Problem::Indispensable(_) => true,
    }
}

/// Consent for a StatefulSet covers its stuck pods, whose names nobody knows in advance.
fn is_allowed(consent: Consent, trouble: &Trouble, policy: &Policy) -> bool {
    policy.allows(consent, trouble.object.as_ref())
        || matches!(&trouble.problem, Problem::StuckPod { set, .. } if policy.allows(consent, Some(set)))
}

fn clearer(trouble: &Trouble, ahead: &Ahead) -> Option<Clearer> {
    let by_earlier_release =
        trouble.object.as_ref().and_then(|object| cleared_by_release(object, &trouble.problem, ahead));
    match trouble.problem {
        Problem::CrdLoss { users: Fact::Known(ref users), .. }
            if users.iter().all(|user| ahead.undone.contains(user)) =>
        {
            Some(Clearer::EarlierChanges)
        }
        // These lack a decision of the user's, which nothing in the run can make.
        Problem::DataLoss(_)
        | Problem::DataInUse { .. }
        | Problem::CrdLoss { .. }
        | Problem::DataBecomesHook
        | Problem::Indispensable(_)
        | Problem::OwnerUnknown
        | Problem::Held { .. }
        | Problem::LeftBehind
        | Problem::HookReplacesData
        | Problem::NeedsClientSide { .. }
        | Problem::RecordTooLarge { .. } => None,
        _ if trouble.cleared_by.is_some() => trouble.cleared_by,
        _ if ahead.hooks => Some(Clearer::Hook),
        _ if ahead.wait => Some(Clearer::Wait),
        _ => by_earlier_release,
    }
}

fn cleared_by_release(object: &ObjectRef, problem: &Problem, ahead: &Ahead) -> Option<Clearer> {
    match problem {
        Problem::UnknownKind { .. } if ahead.kinds.contains(&(object.group.clone(), object.kind.clone())) => {
            Some(Clearer::Crd)
        }
        Problem::UnknownKind { .. } => {
            (ahead.unvalidated || ahead.programs && !object.is_built_in()).then_some(Clearer::EarlierChanges)
        }
        Problem::AlsoCreated { .. } => None,
        Problem::OutdatedCrd { .. } => ahead.changed.contains(object).then_some(Clearer::EarlierChanges),
        Problem::Pruned(_) => {
            let updates_crd = |other: &ObjectRef| other.is_crd() && governs(other, object, "");
            (ahead.programs || ahead.changed.iter().any(updates_crd)).then_some(Clearer::EarlierChanges)
        }
        _ if ahead.deleted.contains(object) => Some(Clearer::Drop),
        Problem::Refused { message, by_other_objects } => {
            let is_governed = || ahead.programs || ahead.changed.iter().any(|other| governs(other, object, message));
            let may_render_otherwise = ahead.new_answers && ahead.withheld_crds.behind(object, problem).is_none();
            (may_render_otherwise || *by_other_objects && is_governed()).then_some(Clearer::EarlierChanges)
        }
        _ => None,
    }
}

/// Whether a change to `other` can change the API server's mind about `object`, which it refused with `message`.
pub fn governs(other: &ObjectRef, object: &ObjectRef, message: &str) -> bool {
    let is_beside = other.namespace == object.namespace;
    match other.kind.as_str() {
        "CustomResourceDefinition" => other.name.split_once('.').is_some_and(|(_, group)| group == object.group),
        "Namespace" => other.name == object.namespace,
        "ResourceQuota" | "LimitRange" => is_beside,
        "StorageClass" => object.kind == "PersistentVolumeClaim",
        "PriorityClass" | "RuntimeClass" | "ServiceAccount" => message.contains(&other.name),
        "Service" if message.contains("already allocated") => true,
        kind if kind.starts_with("Mutating") || kind.starts_with("ValidatingAdmissionPolicy") => true,
        // A policy may take its parameters from any object.
        kind => {
            let shares_quota = is_beside && kind == object.kind && message.contains("exceeded quota");
            shares_quota || !other.is_built_in() && message.contains("ValidatingAdmissionPolicy")
        }
    }
}
