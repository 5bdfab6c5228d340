//! What a saved plan shows of one release, and whether a later plan keeps within that.

use serde::{Deserialize, Serialize};

use super::AGAIN;
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::ObjectRef;
use crate::plan::{Finding, FindingKind, Problem, ReleasePlan, Situation};

/// A repair or a deletion, without its words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reviewed {
    pub kind: FindingKind,
    pub object: Option<ObjectRef>,
}

/// What a reviewer must have seen.
#[derive(Clone, Copy, PartialEq)]
enum Weight {
    /// Whose the object is may change with the plan's own earlier steps.
    Takes,
    Replaces,
    Overwrites,
    UpdatesCrd,
    GrowsClaim,
    DeletesData,
    /// It removes what a failed revision left, which may be the plan's own.
    Sweeps,
}

impl FindingKind {
    /// Nothing for what only tidies Helm's records, keeps or waits, or brings about the reviewed manifest.
    #[deny(clippy::wildcard_enum_match_arm)]
    fn weight(self) -> Option<Weight> {
        match self {
            Self::OwnedByAnotherRelease | Self::Unowned | Self::AlsoCreated => Some(Weight::Takes),
            Self::ImmutableField | Self::Unpatchable | Self::HookInTheWay | Self::HoldsUpSuccessor | Self::StuckPod => {
                Some(Weight::Replaces)
            }
            Self::FieldConflict => Some(Weight::Overwrites),
            Self::OutdatedCrd => Some(Weight::UpdatesCrd),
            Self::ClaimSize => Some(Weight::GrowsClaim),
            Self::DataLoss => Some(Weight::DeletesData),
            Self::Leftover => Some(Weight::Sweeps),
            Self::Check
            | Self::MissingImage
            | Self::AbandonedRevision
            | Self::SecondDeployedRevision
            | Self::UnrecordedInstall
            | Self::NamespaceMissing
            | Self::NamespaceTerminating
            | Self::RemovedApi
            | Self::RecordTooLarge
            | Self::Slip
            | Self::SkippedInstallHooks
            | Self::ApplyMethod
            | Self::HarmfulAtomic
            | Self::OwnerUnknown
            | Self::Unlisted
            | Self::UnknownKind
            | Self::CrdBeforeHelm
            | Self::CrdChange
            | Self::PrunedField
            | Self::StaleReaders
            | Self::EndlessWait
            | Self::MissingSuccessor
            | Self::DefaultsInTheWay
            | Self::Refused
            | Self::Unchecked
            | Self::Terminating
            | Self::Scale
            | Self::MissedByPatch
            | Self::StrayFields
            | Self::HarmfulCleanup
            | Self::RolledBack
            | Self::Restoration
            | Self::HookOnLiveObjects
            | Self::Kept
            | Self::Indispensable => None,
        }
    }
}

impl ReleasePlan {
    /// As a saved plan holds them. What a blocker says has been reviewed too, and a later run may bring the consent.
    pub fn to_review(&self) -> Vec<Reviewed> {
        let mut findings = [self.forecast.repairs(), self.forecast.deletes(), self.forecast.blockers()].concat();
        for (trouble, _) in &self.forecast.remarks {
            let is_shown = trouble.awaits_certainty
                || trouble.problem.cure(false).is_some()
                || matches!(
                    trouble.problem,
                    Problem::AlsoCreated { .. } | Problem::Unpatchable { .. } | Problem::SmallClaim { .. }
                );
            findings.extend((is_shown && self.has_work()).then(|| Finding::of(trouble, String::new())));
        }
        findings.into_iter().map(|Finding { kind, object, .. }| Reviewed { kind, object }).collect()
    }

    /// Fails if it would do what the saved plan that is being applied does not show.
    pub fn keep_to_review(&self) -> Result<()> {
        let Some(reviewed) = &self.situation.release.reviewed else { return Ok(()) };
        let shows = |weight, finding: &Finding| {
            reviewed.iter().any(|one| one.kind.weight() == Some(weight) && one.object == finding.object)
        };
        let is_unreviewed = |finding: &Finding| match finding.kind.weight() {
            None => false,
            Some(_) if self.is_left_by_saved_plan(finding) => false,
            // Taking an object has covered its fields, until a first try has made it the release's.
            Some(Weight::Overwrites) if shows(Weight::Takes, finding) && self.is_begun_by_saved_plan() => false,
            Some(weight) => !shows(weight, finding),
        };
        // The consent that such a blocker asks for would not be enough.
        let repairs = [self.forecast.repairs(), self.forecast.blockers()].concat();
        let repairs = repairs.into_iter().filter(is_unreviewed).map(|repair| repair.text);
        let deletes =
            self.forecast.deletes().into_iter().filter(is_unreviewed).map(|data| format!("it deletes {data}"));
        let lines =
            Vec::from_iter(repairs.chain(deletes).map(|line| format!("{}: not in the plan: {line}", self.owner())));
        if lines.is_empty() {
            return Ok(());
        }
        Err(Diagnostic::new("the saved plan is stale").note(lines.join("\n")).hint(AGAIN))
    }

    /// Whether it clears away what an earlier try of the same plan may have left.
    fn is_left_by_saved_plan(&self, finding: &Finding) -> bool {
        let Situation { reinstalls, wanted, apis, .. } = &self.situation;
        let is_left = match finding.kind {
            FindingKind::Leftover | FindingKind::HookInTheWay | FindingKind::StuckPod => true,
            FindingKind::DataLoss => {
                *reinstalls && wanted.hooks.iter().any(|hook| finding.object == Some(apis.canonical(&hook.id)))
            }
            _ => false,
        };
        is_left && self.is_begun_by_saved_plan()
    }
}
