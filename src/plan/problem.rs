//! What can stand in a release's way, and the write or flag that cures each.

use std::collections::BTreeSet;

use super::deletion::{Data, Deletion, Reason};
use super::reversal::Reversal;
use super::rules::verdict::Clearer;
use super::{CrdUpdate, Fact, Fix, Unmended, Unserved};
use crate::manifest::{CrdPart, ObjectRef, Owner};

#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    /// Absent if it is about the release as a whole.
    pub object: Option<ObjectRef>,
    pub problem: Problem,
    /// What may yet clear it once helm runs.
    pub cleared_by: Option<Clearer>,
    /// Only a doubt about another object rules out its cure.
    pub awaits_certainty: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    // The release and its records.
    NamespaceMissing,
    NamespaceTerminating,
    RemovedApi(Unserved),
    /// The API may only seem removed, because these do not answer.
    PartialDiscovery {
        unserved: Unserved,
        silent: Vec<String>,
    },
    RecordTooLarge {
        size: usize,
        largest: Vec<(String, usize)>,
    },
    /// The chart would newly read what nobody can have meant, such as `<no value>`.
    Slip {
        what: String,
        advice: &'static str,
    },
    /// The first install failed before all its install hooks had run, and an upgrade runs none.
    SkippedInstallHooks,
    /// A server-side apply would fail. The user may have insisted on one.
    NeedsClientSide {
        why: String,
        is_ruled_out: bool,
    },
    IdleForceConflicts,
    /// Helm's own rollback would delete this object for all the `reason`, or fail on it.
    HarmfulAtomic {
        reason: Option<Reason>,
    },

    /// Helm's own clean-up after a failure would delete this object, which must stay.
    HarmfulCleanup,

    // Going back.
    /// A person has taken this very change back, when this run had made it.
    Held {
        run: String,
    },
    /// It is not as it was before the run that is being undone.
    Undoing(Reversal),
    /// It stays as that run has left it, for this reason.
    NotUndone(String),

    // Hooks that would run against what is live.
    /// A delete hook of a release whose objects live on.
    NeedlessDeleteHook,
    /// An install hook of a release that takes over from an earlier one.
    HookOnLiveObjects,
    /// The same, and it replaces the Secret or data that it made then.
    HookReplacesData,

    // Who an object belongs to.
    Foreign {
        owner: Owner,
    },
    /// It may still name a `former` owner that was uninstalled.
    Unowned {
        former: Option<Owner>,
    },
    /// It may not be read, and helm would take it with the others.
    OwnerUnknown,
    /// It exists, and the revision from which helm rolls back does not list it.
    Unlisted,
    /// Another release of the run is about to create it too.
    AlsoCreated {
        by: Owner,
    },

    // What the cluster says to helm's request.
    UnknownKind {
        api_version: String,
    },
    /// An `obstacle` forbids the update.
    OutdatedCrd {
        missing: bool,
        update: Box<CrdUpdate>,
        obstacle: Option<String>,
        /// Helm would fail without it, or the cluster would drop fields.
        holds_up_helm: bool,
    },
    /// Helm 4's install would apply all of `crds/` over what is there.
    OverwritesCrds,
    /// It must be there before helm runs: for an object of the release, or else since helm is to skip `crds/`.
    CrdComesFirst {
        needed_by: Option<ObjectRef>,
    },
    /// Helm updates it, as it is among the templates.
    CrdChanges(Box<CrdUpdate>),
    /// The cluster would drop these new fields of a custom resource.
    Pruned(BTreeSet<CrdPart>),
    /// The cluster refuses its `successor` while it exists, and helm deletes it only afterwards.
    HoldsUpSuccessor {
        successor: ObjectRef,
        message: String,
        deletion: Result<Deletion, String>,
    },
    /// Someone has set a field that excludes the chart's.
    OtherChoice(Fix),
    /// With its `deletion`, or what forbids recreating it. Its successor must start at `scale`.
    Immutable {
        fields: Vec<String>,
        deletion: Result<Deletion, String>,
        scale: Option<i64>,
    },
    /// If the object `is_taken` over, the consent to that covers its fields.
    Conflict {
        managers: Vec<String>,
        fields: Vec<String>,
        is_taken: bool,
    },
    /// The cluster has filled in fields that do not go with the new ones.
    DefaultsInTheWay(Fix),
    /// With `by_other_objects`, the refusal rests on a quota, a policy, a schema or the like.
    Refused {
        message: String,
        by_other_objects: bool,
    },
    /// A client-side patch fails on this `entry` of a list, since it is there twice.
    Unpatchable {
        entry: String,
        /// Where the chart cannot avoid the repeat: whether the object may be recreated, or what forbids that.
        recreation: Option<Result<(), String>>,
    },
    /// A check could not be made, or says nothing sure.
    Unchecked {
        message: String,
        lacks_rights: bool,
    },
    Terminating {
        uid: String,
        holds_up_helm: bool,
    },
    /// An earlier run of the hook is still there, and helm would not delete it first.
    HookInTheWay(Result<Deletion, Reason>),

    // What helm would do that nobody asked for, or leave undone.
    /// The chart no longer sets `replicas`, so helm would reset them.
    ScaleHandedOver {
        replicas: i64,
    },
    /// The chart begins to set fewer replicas than the `former` ones, to which a rollback must return.
    ScalePinned {
        former: i64,
    },
    /// A rollback would scale it down, and its retention policy would then delete claims.
    ScaleHoldsClaims {
        replicas: i64,
    },
    /// A killed run deleted it for recreation at this scale.
    ScaleLost {
        replicas: i64,
    },
    /// Its StatefulSet waits for it to be ready before it replaces it.
    StuckPod {
        deletion: Result<Deletion, Reason>,
        set: ObjectRef,
        images: Vec<String>,
        state: String,
        is_hopeless: bool,
        /// It was made for a revision that is being rolled back.
        is_undone: bool,
    },
    /// Helm's patch is known to miss such a change.
    MayBeMissed {
        what: String,
    },
    Missed(Fix),
    Unmended(Unmended),
    /// Only a failed revision set these fields, and helm would leave them.
    StrayFields(Fix),
    /// A StatefulSet's claim has less than its template. With its `growth`, or why it cannot grow.
    SmallClaim {
        size: String,
        wanted: String,
        growth: Result<Fix, String>,
    },
    /// It changes, and the pods of these workloads go on with what they have read of it.
    StaleReaders(Vec<ObjectRef>),
    /// Helm 4 would wait for it until the timeout.
    EndlessWait {
        why: &'static str,
    },

    // What goes, and what stays.
    /// Only a failed revision created it.
    Leftover {
        revision: u32,
        deletion: Result<Deletion, Reason>,
    },
    /// Helm would delete it, and must not.
    Endangered(Reason),
    /// The same, where the release cannot go without it.
    Indispensable(Reason),
    /// The release lets go of it, and helm itself keeps it.
    Stays,
    /// It is a claim that stays, and that the renamed release starts without.
    LeftBehind,
    /// The user's change deletes data.
    DataLoss(Data),
    /// The same, and it still `holds` these bound claims or objects.
    DataInUse {
        holds: Fact<Vec<ObjectRef>>,
    },
    /// A CRD loses `parts` that these objects use.
    CrdLoss {
        parts: BTreeSet<CrdPart>,
        users: Fact<Vec<ObjectRef>>,
    },
    /// It is data that becomes a hook, which helm deletes before it runs.
    DataBecomesHook,
}

/// What ends a problem. [`super::operation`] turns it into writes.
#[derive(Clone, Debug, PartialEq)]
pub enum Cure {
    CreateNamespace,
    AwaitDeletion {
        uid: String,
    },
    MapApi(Unserved),
    ApplyCrd,
    /// Takes objects out of the release's records, so that helm does not delete them.
    Disown,
    /// Takes objects out of another release's records.
    TakeFrom(Owner),
    /// Adds objects to the newest record.
    List,
    /// Makes helm forget that it ever set `replicas`.
    ReleaseScale,
    /// The same, also for the revision to go back to.
    KeepScale,
    Patch(Fix),
    /// Changes how helm is run. [`HelmOptions`] says how.
    Flags,
    DeleteHook(Deletion),
    /// Creates the successor of a workload at the former scale, with the former pods.
    StandIn {
        replicas: i64,
    },
    Recreate {
        deletion: Deletion,
        scale: Option<i64>,
    },
    Sweep(Deletion),
    Reverse(Reversal),
}

impl Problem {
    /// What orch does about it, given consent.
    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn cure(&self, shares_objects: bool) -> Option<Cure> {
        Some(match self {
            Self::NamespaceMissing => Cure::CreateNamespace,
            Self::Terminating { uid, holds_up_helm: true } => Cure::AwaitDeletion { uid: uid.clone() },
            Self::RemovedApi(unserved) => Cure::MapApi(unserved.clone()),
            Self::OutdatedCrd { obstacle: None, .. } | Self::CrdComesFirst { .. } => Cure::ApplyCrd,
            Self::OverwritesCrds | Self::EndlessWait { .. } => Cure::Flags,
            Self::OtherChoice(fix) | Self::SmallClaim { growth: Ok(fix), .. } => Cure::Patch(fix.clone()),
            Self::HoldsUpSuccessor { deletion: Ok(deletion), .. } => {
                Cure::Recreate { deletion: deletion.clone(), scale: None }
            }
            Self::Endangered(_) => Cure::Disown,
            Self::Foreign { .. } if shares_objects => Cure::Flags,
            Self::Foreign { owner } => Cure::TakeFrom(owner.clone()),
            Self::Unlisted => Cure::List,
            Self::ScaleHandedOver { .. } => Cure::ReleaseScale,
            Self::ScaleHoldsClaims { .. } => Cure::KeepScale,
            Self::DefaultsInTheWay(fix) | Self::StrayFields(fix) | Self::Missed(fix) => Cure::Patch(fix.clone()),
            Self::SkippedInstallHooks
            | Self::NeedsClientSide { is_ruled_out: false, .. }
            | Self::IdleForceConflicts
            | Self::HarmfulAtomic { .. }
            | Self::HarmfulCleanup
            | Self::Held { .. }
            | Self::NeedlessDeleteHook
            | Self::Unowned { .. }
            | Self::Conflict { .. }
            | Self::StuckPod { deletion: Ok(_), .. }
            | Self::MayBeMissed { .. } => Cure::Flags,
            Self::HookInTheWay(Ok(deletion)) => Cure::DeleteHook(deletion.clone()),
            Self::ScaleLost { replicas } => Cure::StandIn { replicas: *replicas },
            Self::Immutable { deletion: Ok(deletion), scale, .. } => {
                Cure::Recreate { deletion: deletion.clone(), scale: *scale }
            }
            Self::Leftover { deletion: Ok(deletion), .. } => Cure::Sweep(deletion.clone()),
            Self::Undoing(reversal) => Cure::Reverse(reversal.clone()),
            Self::NamespaceTerminating
            | Self::NotUndone(_)
            | Self::LeftBehind
            | Self::HookOnLiveObjects
            | Self::HookReplacesData
            | Self::PartialDiscovery { .. }
            | Self::RecordTooLarge { .. }
            | Self::Slip { .. }
            | Self::NeedsClientSide { is_ruled_out: true, .. }
            | Self::OwnerUnknown
            | Self::AlsoCreated { .. }
            | Self::UnknownKind { .. }
            | Self::OutdatedCrd { obstacle: Some(_), .. }
            | Self::CrdChanges(_)
            | Self::CrdLoss { .. }
            | Self::Pruned(_)
            | Self::HoldsUpSuccessor { deletion: Err(_), .. }
            | Self::SmallClaim { growth: Err(_), .. }
            | Self::StaleReaders(_)
            | Self::Unmended(_)
            | Self::DataInUse { .. }
            | Self::Immutable { deletion: Err(_), .. }
            | Self::Refused { .. }
            | Self::Unpatchable { .. }
            | Self::Unchecked { .. }
            | Self::Terminating { holds_up_helm: false, .. }
            | Self::HookInTheWay(Err(_))
            | Self::ScalePinned { .. }
            | Self::StuckPod { deletion: Err(_), .. }
            | Self::Leftover { deletion: Err(_), .. }
            | Self::Indispensable(_)
            | Self::Stays
            | Self::DataLoss(_)
            | Self::DataBecomesHook => return None,
        })
    }

    /// Whether it is a leftover that stays.
    pub fn is_spared(&self) -> bool {
        matches!(self, Self::Leftover { deletion: Err(_), .. })
    }

    /// Whether the release fails for it after helm. A field on which its kind insists is only named.
    pub fn belies_success(&self) -> bool {
        matches!(self, Self::Unmended(unmended) if unmended.refusal.is_denial())
    }

    pub fn deletes_data(&self) -> bool {
        matches!(
            self,
            Self::DataLoss(_)
                | Self::DataInUse { .. }
                | Self::CrdLoss { .. }
                | Self::DataBecomesHook
                | Self::HookReplacesData
        )
    }

    pub fn is_about_ownership(&self) -> bool {
        matches!(self, Self::Foreign { .. } | Self::Unowned { .. })
    }
}

impl Cure {
    /// Lower ones come first. Two releases that swap objects must each let go before they take, and deleting
    /// comes last, so that an object is missing for as short a time as can be.
    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::CreateNamespace => 0,
            Self::AwaitDeletion { .. } => 1,
            Self::MapApi(_) | Self::ApplyCrd | Self::Flags => 2,
            Self::Disown => 3,
            Self::TakeFrom(_) | Self::List => 4,
            Self::ReleaseScale | Self::KeepScale | Self::Patch(_) => 5,
            Self::DeleteHook(_) | Self::StandIn { .. } | Self::Sweep(_) => 6,
            Self::Recreate { .. } => 7,
            Self::Reverse(reversal) => reversal.rank(),
        }
    }
}

impl Trouble {
    /// Whether helm may fail on its object, and so not get to the others.
    pub fn is_doubt(&self) -> bool {
        matches!(self.problem, Problem::Refused { .. } | Problem::Unpatchable { .. } | Problem::Unchecked { .. })
            && self.object.as_ref().is_some_and(|id| !id.is_crd())
    }

    pub fn of_release(problem: Problem) -> Self {
        Self { object: None, problem, cleared_by: None, awaits_certainty: false }
    }

    /// For what keeps a first install from being taken back.
    pub fn why_install_stays(&self) -> Option<String> {
        match (&self.object, &self.problem) {
            (Some(object), Problem::Indispensable(reason)) => {
                Some(format!("the first install stays in place for {object}: {reason}"))
            }
            _ => None,
        }
    }

    /// Whether a later run must look at it again, also after helm has succeeded.
    pub fn is_unresolved(&self) -> bool {
        matches!(
            self.problem,
            Problem::OutdatedCrd { .. } | Problem::Unchecked { .. } | Problem::Terminating { holds_up_helm: false, .. }
        )
    }

    pub fn of(object: &ObjectRef, problem: Problem) -> Self {
        Self { object: Some(object.clone()), problem, cleared_by: None, awaits_certainty: false }
    }
}

/// How helm is run, beyond the user's own settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HelmOptions {
    pub take_ownership: bool,
    pub force_conflicts: bool,
    pub drop_force_conflicts: bool,
    pub client_side: bool,
    pub skip_crds: bool,
    /// `--wait=legacy`.
    pub waits_by_polling: bool,
    /// `helm install --replace`, in place of an upgrade.
    pub reinstall: bool,
    /// `atomic` is off, and orch goes back by itself.
    pub own_rollback: bool,
    /// `cleanupOnFail` is off, and orch deletes by itself what it may.
    pub own_cleanup: bool,
    pub no_hooks: bool,
    /// What it goes back to was not ready before the run either.
    pub no_wait: bool,
    /// The objects to compare with the chart afterwards.
    pub to_compare: Vec<ObjectRef>,
    /// Deleted while helm runs, since it may wait for them.
    pub stuck_pods: Vec<StuckPod>,
}

/// A pod that goes as soon as its StatefulSet has these images.
#[derive(Clone, Debug, PartialEq)]
pub struct StuckPod {
    pub deletion: Deletion,
    pub set: ObjectRef,
    pub images: Vec<String>,
}

impl HelmOptions {
    pub fn after(mended: &[Trouble]) -> Self {
        let mut options = Self::default();
        for trouble in mended {
            match &trouble.problem {
                Problem::Foreign { .. } | Problem::Unowned { .. } => options.take_ownership = true,
                Problem::Conflict { .. } => options.force_conflicts = true,
                Problem::IdleForceConflicts => options.drop_force_conflicts = true,
                Problem::NeedsClientSide { .. } => options.client_side = true,
                Problem::OverwritesCrds => options.skip_crds = true,
                Problem::EndlessWait { .. } => options.waits_by_polling = true,
                // A client-side patch sends no field again that the former CRD has dropped.
                Problem::OutdatedCrd { missing: false, update, .. } => {
                    options.to_compare.extend(update.needed_by.iter().map(|need| need.object.clone()));
                }
                Problem::SkippedInstallHooks => options.reinstall = true,
                Problem::HarmfulAtomic { .. } => options.own_rollback = true,
                Problem::HarmfulCleanup => options.own_cleanup = true,
                Problem::NeedlessDeleteHook => options.no_hooks = true,
                Problem::MayBeMissed { .. } => options.to_compare.extend(trouble.object.clone()),
                Problem::StuckPod { deletion: Ok(deletion), set, images, .. } => {
                    let (deletion, set, images) = (deletion.clone(), set.clone(), images.clone());
                    options.stuck_pods.push(StuckPod { deletion, set, images });
                }
                _ => {}
            }
        }
        options
    }
}
