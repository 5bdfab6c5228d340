//! A repair, a blocker or a deletion, as plans and reports name it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Problem, Trouble};
use crate::manifest::ObjectRef;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Finding {
    pub kind: FindingKind,
    /// Absent if it is about the release as a whole.
    pub object: Option<ObjectRef>,
    /// For people. No code decides on it.
    pub text: String,
}

/// What is repaired, blocks or is deleted. Later releases may add kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    AbandonedRevision,
    SecondDeployedRevision,
    UnrecordedInstall,
    NamespaceMissing,
    NamespaceTerminating,
    RemovedApi,
    RecordTooLarge,
    Slip,
    SkippedInstallHooks,
    ApplyMethod,
    HarmfulAtomic,
    OwnedByAnotherRelease,
    Unowned,
    OwnerUnknown,
    Unlisted,
    AlsoCreated,
    UnknownKind,
    OutdatedCrd,
    CrdBeforeHelm,
    CrdChange,
    PrunedField,
    HoldsUpSuccessor,
    ClaimSize,
    StaleReaders,
    EndlessWait,
    ImmutableField,
    MissingSuccessor,
    FieldConflict,
    DefaultsInTheWay,
    Refused,
    Unpatchable,
    Unchecked,
    Terminating,
    HookInTheWay,
    Scale,
    StuckPod,
    MissedByPatch,
    StrayFields,
    Leftover,
    Kept,
    Indispensable,
    DataLoss,
    Check,
    MissingImage,
    HarmfulCleanup,
    RolledBack,
    Restoration,
    HookOnLiveObjects,
}

impl Finding {
    pub fn of(trouble: &Trouble, text: String) -> Self {
        Self { kind: trouble.problem.kind(), object: trouble.object.clone(), text }
    }

    pub fn of_release(kind: FindingKind, text: String) -> Self {
        Self { kind, object: None, text }
    }

    pub fn texts(findings: &[Self]) -> Vec<String> {
        findings.iter().map(|finding| finding.text.clone()).collect()
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl Problem {
    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn kind(&self) -> FindingKind {
        match self {
            Self::NamespaceMissing => FindingKind::NamespaceMissing,
            Self::NamespaceTerminating => FindingKind::NamespaceTerminating,
            Self::RemovedApi(_) | Self::PartialDiscovery { .. } => FindingKind::RemovedApi,
            Self::RecordTooLarge { .. } => FindingKind::RecordTooLarge,
            Self::Slip { .. } => FindingKind::Slip,
            Self::SkippedInstallHooks => FindingKind::SkippedInstallHooks,
            Self::NeedsClientSide { .. } | Self::IdleForceConflicts => FindingKind::ApplyMethod,
            Self::HarmfulAtomic { .. } => FindingKind::HarmfulAtomic,
            Self::Foreign { .. } => FindingKind::OwnedByAnotherRelease,
            Self::Unowned { .. } => FindingKind::Unowned,
            Self::OwnerUnknown => FindingKind::OwnerUnknown,
            Self::Unlisted => FindingKind::Unlisted,
            Self::AlsoCreated { .. } => FindingKind::AlsoCreated,
            Self::UnknownKind { .. } => FindingKind::UnknownKind,
            Self::OutdatedCrd { .. } => FindingKind::OutdatedCrd,
            Self::OverwritesCrds | Self::CrdComesFirst { .. } => FindingKind::CrdBeforeHelm,
            Self::CrdChanges(_) => FindingKind::CrdChange,
            Self::Pruned(_) => FindingKind::PrunedField,
            Self::HoldsUpSuccessor { .. } => FindingKind::HoldsUpSuccessor,
            Self::SmallClaim { .. } => FindingKind::ClaimSize,
            Self::StaleReaders(_) => FindingKind::StaleReaders,
            Self::EndlessWait { .. } => FindingKind::EndlessWait,
            Self::Immutable { .. } => FindingKind::ImmutableField,
            Self::Conflict { .. } | Self::OtherChoice(_) => FindingKind::FieldConflict,
            Self::DefaultsInTheWay(_) => FindingKind::DefaultsInTheWay,
            Self::Refused { .. } => FindingKind::Refused,
            Self::Unpatchable { .. } => FindingKind::Unpatchable,
            Self::Unchecked { .. } => FindingKind::Unchecked,
            Self::Terminating { .. } => FindingKind::Terminating,
            Self::HookInTheWay(_) => FindingKind::HookInTheWay,
            Self::ScaleHandedOver { .. }
            | Self::ScalePinned { .. }
            | Self::ScaleHoldsClaims { .. }
            | Self::ScaleLost { .. } => FindingKind::Scale,
            Self::StuckPod { .. } => FindingKind::StuckPod,
            Self::MayBeMissed { .. } | Self::Missed(_) | Self::Unmended(_) => FindingKind::MissedByPatch,
            Self::StrayFields(_) => FindingKind::StrayFields,
            Self::Leftover { .. } => FindingKind::Leftover,
            Self::Endangered(_) | Self::Stays | Self::LeftBehind => FindingKind::Kept,
            Self::Indispensable(_) => FindingKind::Indispensable,
            Self::DataLoss(_)
            | Self::DataInUse { .. }
            | Self::CrdLoss { .. }
            | Self::DataBecomesHook
            | Self::HookReplacesData => FindingKind::DataLoss,
            Self::HarmfulCleanup => FindingKind::HarmfulCleanup,
            Self::Held { .. } => FindingKind::RolledBack,
            Self::Undoing(_) | Self::NotUndone(_) => FindingKind::Restoration,
            Self::NeedlessDeleteHook | Self::HookOnLiveObjects => FindingKind::HookOnLiveObjects,
        }
    }
}
