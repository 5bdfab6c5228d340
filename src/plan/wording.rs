//! The words for troubles, repairs and plans. A repair reads the same in a plan and in the report of what was done.

use std::fmt;

use super::deletion::{Data, Reason};
use super::rules::verdict::{Clearer, Verdict};
use super::{Cure, Fact, Finding, FindingKind, Forecast, Problem, Refusal, Step, Trouble, Unmended, Unserved, Wish};
use crate::manifest::{some_of, some_parts};

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Data(Data::Itself | Data::Stranded(_)) => write!(out, "it may hold data"),
            Self::Data(Data::Kept) => write!(out, "it has `helm.sh/resource-policy: keep`"),
            Self::Data(Data::Claims(claims)) => write!(out, "its volume claims {} would go with it", claims.join(", ")),
            Self::Data(Data::Dependents(owned)) => write!(out, "{} would go with it", owned.join(", ")),
            Self::Data(Data::UnknownClaims) => write!(out, "it may own volume claims, which may not be listed"),
            Self::Data(Data::Content) => write!(out, "the chart keeps its content with `lookup`"),
            Self::Wanted(Wish::Crds) => write!(out, "the chart now has it under crds/"),
            Self::Wanted(Wish::Hook) => write!(out, "the chart now has it as a hook"),
            Self::Wanted(Wish::OwnUse) => write!(out, "the release still uses it"),
            Self::Wanted(Wish::Holds(kept)) => write!(out, "{kept} would go with it, and is to be kept"),
            Self::Wanted(Wish::Use(other) | Wish::Shared(other)) => write!(out, "release {other} still needs it"),
            Self::Wanted(Wish::Unknown(file)) => write!(out, "{file} may need it, and is not known yet"),
            Self::Wanted(Wish::Unasked) => write!(out, "that was not planned, and another release may need it"),
            Self::Wanted(Wish::Transfer(other)) => write!(out, "release {other} takes it over"),
            Self::Wanted(Wish::Reviewed) => write!(out, "the saved plan keeps it"),
            Self::Owned(owner) => write!(out, "it belongs to release {owner}"),
            Self::ReplacedByHook => write!(out, "a hook has taken its place"),
            Self::NotCreated => write!(out, "it may have been there before the release"),
            Self::Unseen => write!(out, "it may not be read"),
            Self::CustomResource => write!(out, "deleting a custom resource may delete what it stands for"),
        }
    }
}

/// What is wrong.
impl fmt::Display for Trouble {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let object = self.object.as_ref().map(ToString::to_string).unwrap_or_default();
        match &self.problem {
            Problem::NamespaceMissing => write!(out, "{object} does not exist"),
            Problem::NamespaceTerminating => write!(out, "{object} is being deleted"),
            Problem::RemovedApi(Unserved { revision, kind, from, .. }) => {
                write!(out, "revision {revision} holds {kind} in the removed API {from}")
            }
            Problem::PartialDiscovery { unserved: Unserved { revision, kind, from, .. }, .. } => {
                write!(out, "the cluster does not list {kind} in {from}, which revision {revision} holds")
            }
            Problem::Slip { what, .. } => out.write_str(what),
            Problem::RecordTooLarge { size, .. } => {
                write!(out, "Helm would store {} kB for this revision, and a Secret holds 1 MiB", size / 1000)
            }
            Problem::SkippedInstallHooks => {
                write!(out, "the first install failed before its pre-install and post-install hooks had all run")
            }
            Problem::NeedsClientSide { why, .. } => write!(out, "{why}, which a server-side apply refuses"),
            Problem::IdleForceConflicts => {
                write!(out, "`forceConflicts` needs `serverSide`, which this release is not")
            }
            Problem::HarmfulAtomic { reason: Some(reason) } => {
                write!(out, "under `atomic`, helm's rollback would delete {object}, though {reason}")
            }
            Problem::HarmfulAtomic { reason: None } => write!(out, "under `atomic`, helm cannot roll {object} back"),
            Problem::HarmfulCleanup => write!(out, "under `cleanupOnFail`, helm would delete {object} after a failure"),
            Problem::Held { run } => write!(out, "this change was rolled back after run {run}"),
            Problem::Undoing(reversal) => out.write_str(&reversal.words(&object).unwrap_or_default().0),
            Problem::NotUndone(why) => write!(out, "{object} stays as it is, because {why}"),
            Problem::NeedlessDeleteHook => {
                write!(out, "the delete hook {object} would run against objects that live on")
            }
            Problem::HookOnLiveObjects => {
                write!(out, "the install hook {object} runs against objects that are there already")
            }
            Problem::HookReplacesData => write!(out, "the content of {object}, which an install hook makes anew"),
            Problem::Foreign { owner } => write!(out, "{object} belongs to release {owner}"),
            Problem::Unowned { former: Some(former) } => write!(out, "{object} was left behind by release {former}"),
            Problem::Unowned { former: None } => write!(out, "{object} exists, and no release owns it"),
            Problem::OwnerUnknown => write!(out, "the owner of {object} is not known"),
            Problem::Unlisted => write!(out, "{object} exists, and the newest revision lacks it"),
            Problem::AlsoCreated { by } => write!(out, "{object} is also created by release {by}"),
            Problem::UnknownKind { api_version } => {
                let kind = self.object.as_ref().map_or("", |object| &object.kind);
                write!(out, "{object}: no matches for kind \"{kind}\" in version \"{api_version}\"")
            }
            Problem::OutdatedCrd { missing, update, .. } => {
                match missing {
                    true => write!(out, "{object} from crds/ is not in the cluster")?,
                    false if update.change.is_empty() => write!(out, "{object} in crds/ differs from the cluster's")?,
                    false => write!(out, "{object} in crds/ {}", update.change)?,
                }
                match &update.needed_by[..] {
                    [] => Ok(()),
                    [need, ..] if need.parts.is_empty() => write!(out, "; without that, {} is refused", need.object),
                    [need, ..] => write!(out, "; {} needs {}", need.object, some_parts(&need.parts)),
                }
            }
            Problem::OverwritesCrds => write!(out, "helm would apply crds/ over the cluster's own CRDs"),
            Problem::CrdComesFirst { needed_by: Some(user) } => write!(out, "helm cannot read {user} without {object}"),
            Problem::CrdComesFirst { needed_by: None } => write!(out, "{object} from crds/ is not in the cluster"),
            Problem::CrdChanges(update) => write!(out, "{object} {}", update.change),
            Problem::Pruned(parts) => {
                write!(out, "{object}: the cluster would drop {}, which its CRD lacks", some_parts(parts))
            }
            Problem::HoldsUpSuccessor { successor, message, .. } => {
                write!(out, "the cluster refuses {successor} while {object} exists ({message})")
            }
            Problem::OtherChoice(fix) => {
                write!(out, "{object}: someone has set {}, which excludes what the chart sets", fix.fields.join(", "))
            }
            Problem::SmallClaim { size, wanted, growth: Ok(_) } => {
                write!(out, "{object} has {size}, and its template {wanted}")
            }
            Problem::SmallClaim { size, wanted, growth: Err(why) } => {
                write!(out, "{object} keeps {size}, and cannot grow to {wanted}: {why}")
            }
            Problem::StaleReaders(readers) => {
                write!(out, "{object} changes, and the pods of {} keep what they have read of it", some_of(readers))
            }
            Problem::EndlessWait { why } => write!(out, "Helm 4 would wait in vain for {object}, which {why}"),
            Problem::DataInUse { holds: Fact::Forbidden } => write!(out, "{object}, whose contents cannot be listed"),
            Problem::DataInUse { holds: Fact::Known(held) } if held.iter().eq(&self.object) => {
                write!(out, "{object}, which is bound")
            }
            Problem::DataInUse { holds: Fact::Known(held) } => write!(out, "what {object} holds: {}", some_of(held)),
            Problem::CrdLoss { parts, users: Fact::Known(users) } => {
                write!(out, "{} of {object}, in use by {}", some_parts(parts), some_of(users))
            }
            Problem::CrdLoss { parts, users: Fact::Forbidden } => {
                write!(out, "{} of {object}, whose objects may not be listed", some_parts(parts))
            }
            Problem::Immutable { fields, .. } => write!(out, "{object}: {} cannot change", fields.join(", ")),
            Problem::Conflict { managers, fields, .. } => {
                write!(out, "{object}: {} is now managed by {}", fields.join(", "), managers.join(", "))
            }
            Problem::DefaultsInTheWay(fix) => {
                write!(out, "{object}: the cluster's {} does not go with the chart's change", fix.fields.join(", "))
            }
            Problem::Refused { message, .. } => write!(out, "the cluster refuses {object}: {message}"),
            Problem::Unpatchable { entry, .. } => {
                write!(out, "{object}: {entry} is listed twice, and helm's patch cannot keep the two apart")
            }
            Problem::Unchecked { message, .. } => write!(out, "{object} could not be checked: {message}"),
            Problem::Terminating { .. } => write!(out, "{object} is being deleted"),
            Problem::HookInTheWay(_) => write!(out, "the hook {object} exists already"),
            Problem::ScaleHandedOver { replicas } => {
                write!(out, "{object} runs {replicas} replicas, and the chart no longer sets them")
            }
            Problem::ScalePinned { former } => {
                write!(out, "{object} runs {former} replicas, and the chart now sets fewer")
            }
            Problem::ScaleHoldsClaims { replicas } => {
                write!(out, "{object} runs {replicas} replicas, and would lose volume claims with fewer")
            }
            Problem::ScaleLost { replicas } => {
                write!(out, "{object} ran {replicas} replicas when a killed run deleted it")
            }
            Problem::StuckPod { set, state, .. } => write!(out, "{object} is in {state}, so {set} will not replace it"),
            Problem::MayBeMissed { what } => write!(out, "{object}: helm's patch can miss {what}"),
            Problem::Missed(fix) => write!(out, "{object}: helm's patch missed {}", fix.fields.join(", ")),
            Problem::Unmended(Unmended { fields, refusal }) => {
                write!(
                    out,
                    "{object}: helm's patch missed {}, which the cluster refuses: {}",
                    some_of(fields),
                    refusal.shown
                )
            }
            Problem::StrayFields(fix) => {
                write!(out, "{object}: only a failed revision set {}", fix.fields.join(", "))
            }
            Problem::Leftover { revision, .. } => write!(out, "{object} was left by failed revision {revision}"),
            Problem::Endangered(reason) | Problem::Indispensable(reason) => {
                write!(out, "helm would delete {object}, though {reason}")
            }
            Problem::LeftBehind => write!(out, "{object} stays, and the renamed release starts without it"),
            Problem::Stays => write!(out, "{object} leaves the release"),
            Problem::DataLoss(Data::Claims(claims)) => {
                write!(out, "the volume claims {} of {object}", claims.join(", "))
            }
            Problem::DataLoss(Data::Stranded(claims)) => {
                write!(out, "{object}, whose volume claims {} cannot follow to the new name", claims.join(", "))
            }
            Problem::DataLoss(Data::Dependents(owned)) => write!(out, "{object}, and with it {}", owned.join(", ")),
            Problem::DataLoss(Data::UnknownClaims) => write!(out, "{object}, with any volume claims that it owns"),
            Problem::DataLoss(Data::Content) => write!(out, "{object}, whose content the chart keeps with `lookup`"),
            Problem::DataLoss(_) | Problem::DataBecomesHook => write!(out, "{object}, with all that it holds"),
        }
    }
}

impl Trouble {
    /// What is wrong, and what the user can do about it.
    pub fn with_advice(&self) -> String {
        let is_stateful = self.object.as_ref().is_some_and(|object| object.is_stateful_set());
        let advice = match &self.problem {
            Problem::DataLoss(_) | Problem::DataInUse { .. } | Problem::CrdLoss { .. } => {
                return format!("this deletes {self}; --allow delete-data lets it go");
            }
            Problem::DataBecomesHook => {
                return format!(
                    "this deletes {self}, as it becomes a hook; remove the hook annotation, or --allow delete-data lets it go"
                );
            }
            Problem::HookReplacesData => {
                return format!(
                    "this deletes {self}; `noHooks: true` for this run keeps it, or --allow delete-data lets it go"
                );
            }
            Problem::LeftBehind => "have the new name render or mount it, or --allow delete-data goes on without it",
            Problem::Held { .. } => "change the files, or --allow redeploy deploys it again",
            Problem::Undoing(_) => "--allow recreate deletes and creates it",
            Problem::NamespaceTerminating => {
                "run the command again once it is gone, and check its finalizers if it stays"
            }
            Problem::PartialDiscovery { silent, .. } => &format!(
                "the stored manifest is left alone while discovery is partial, because {} does not answer",
                silent.join(", ")
            ),
            Problem::Slip { advice, .. } => &format!("{advice}, or --allow unchecked deploys it as helmfile would"),
            Problem::RecordTooLarge { largest, .. } => {
                let files: Vec<_> = largest.iter().map(|(path, size)| format!("{path} ({} kB)", size / 1000)).collect();
                &format!("the largest files are {}, and .helmignore can leave one out", files.join(", "))
            }
            Problem::NeedsClientSide { .. } => "set `serverSide` to \"false\" or \"auto\"",
            Problem::Foreign { .. } => "--allow transfer moves it to this release",
            Problem::Unowned { .. } => "--allow adopt takes it over",
            Problem::OwnerUnknown => {
                "nothing is adopted, since helm would take that object too: grant the right to read it"
            }
            Problem::AlsoCreated { .. } => "drop it from one chart, or --allow transfer moves it here",
            Problem::UnknownKind { .. } if self.object.as_ref().is_some_and(|object| object.is_built_in()) => {
                "use a version of the chart that is made for this version of Kubernetes"
            }
            Problem::UnknownKind { .. } => {
                "install its CRD first, with `needs`, and if an operator makes that CRD, also set `disableValidation`"
            }
            Problem::Pruned(_) => {
                "update or roll back the CRD first, or correct the field; --allow unchecked deploys without it"
            }
            Problem::HoldsUpSuccessor { deletion: Err(obstacle), .. } => {
                &format!("it is not deleted first while {obstacle}")
            }
            Problem::HoldsUpSuccessor { .. } => "--allow recreate deletes it first",
            Problem::Unmended(unmended) if unmended.refusal.is_denial() => {
                "have the cluster allow that and apply again, or put the chart back as it was"
            }
            Problem::OtherChoice(_) => "--allow overwrite replaces it",
            Problem::StaleReaders(_) => "restart them, or put a checksum of it into their pod template",
            Problem::OutdatedCrd { obstacle: Some(obstacle), .. } => &format!("it is left alone, because {obstacle}"),
            Problem::OutdatedCrd { update, .. } if update.users != Fact::none() => {
                "objects may use what it loses, so only --allow upgrade-crds,delete-data applies it"
            }
            Problem::OutdatedCrd { .. } => "only --allow upgrade-crds applies it",
            Problem::Immutable { deletion: Err(obstacle), .. }
            | Problem::Unpatchable { recreation: Some(Err(obstacle)), .. } => {
                &format!("it is never recreated while {obstacle}, so undo the change or replace it by hand")
            }
            Problem::Immutable { deletion: Ok(deletion), .. } if is_stateful && !deletion.orphans_dependents() => {
                "--allow recreate replaces it and its pods, and keeps its volumes"
            }
            Problem::Immutable { .. } if is_stateful => "--allow recreate keeps its pods and volumes",
            Problem::Immutable { .. } => "--allow recreate deletes and creates it",
            Problem::Conflict { .. } => "--allow overwrite sets the chart's value",
            Problem::Unpatchable { recreation: Some(Ok(())), .. } => "--allow recreate deletes and creates it",
            Problem::Unpatchable { .. } => "list it once, or both entries side by side",
            Problem::Refused { message, .. } if Refusal::names_unknown_field(message) => {
                "correct the field, or set `serverSide: \"false\"`, under which the cluster drops it"
            }
            Problem::Refused { .. } => "helm would fail on it too, so correct that first",
            Problem::Terminating { .. } => "a finalizer holds it, and it will be gone once that lets go",
            Problem::HookInTheWay(Err(reason)) | Problem::StuckPod { deletion: Err(reason), .. } => {
                &format!("it is kept, because {reason}: remove it by hand")
            }
            Problem::HookInTheWay(_) => "--allow recreate deletes it first",
            Problem::StuckPod { .. } => "--allow recreate deletes the pod once the change is in",
            Problem::Leftover { deletion: Err(reason), .. } => &format!("it is kept, because {reason}"),
            Problem::Stays => "it stays in the cluster, as it has `helm.sh/resource-policy: keep`",
            _ => return self.to_string(),
        };
        format!("{self}; {advice}")
    }

    /// The trouble and its `cure`. Nothing, if another repair says it all.
    pub fn with_cure(&self, cure: &Cure) -> Option<String> {
        let is_stateful = self.object.as_ref().is_some_and(|object| object.is_stateful_set());
        let action = match &self.problem {
            Problem::Conflict { is_taken: true, .. } => return None,
            Problem::NamespaceMissing => "create it",
            Problem::HarmfulCleanup => "it is off, and orch deletes what is new itself",
            Problem::Held { .. } => "deploy it again",
            Problem::Undoing(reversal) => reversal.words(&"")?.1,
            Problem::NeedlessDeleteHook => "uninstall without hooks",
            Problem::RemovedApi(Unserved { to: Some(to), .. }) => &format!("rewrite the stored manifest to {to}"),
            Problem::RemovedApi(_) => "the kind is gone, so drop it from the stored manifest",
            Problem::SkippedInstallHooks => "install again, as an upgrade would skip them",
            Problem::NeedsClientSide { .. } => "patch on the client side, as with `serverSide: false`",
            Problem::IdleForceConflicts => "leave it out, as a client-side patch overwrites anyway",
            Problem::HarmfulAtomic { .. } => "`atomic` is off, and after a failure orch rolls back itself",
            Problem::Foreign { owner } if *cure == Cure::Flags => &format!("take it, though {owner} still lists it"),
            Problem::Foreign { .. } => "transfer it",
            Problem::Unowned { .. } => "adopt it",
            Problem::Unlisted => "add it to that revision's manifest",
            Problem::OutdatedCrd { .. } => "apply the chart's",
            Problem::OverwritesCrds => "install with --skip-crds",
            Problem::CrdComesFirst { .. } => "apply it first",
            Problem::HoldsUpSuccessor { .. } => "delete it first",
            Problem::OtherChoice(_) => "replace it",
            Problem::SmallClaim { .. } => "grow it",
            Problem::EndlessWait { .. } => "use --wait=legacy, and orch waits for the rest",
            Problem::Immutable { deletion: Ok(deletion), .. } if is_stateful && !deletion.orphans_dependents() => {
                "recreate it and its pods, and keep its volumes"
            }
            Problem::Immutable { .. } if is_stateful => "recreate it, and keep its pods and volumes",
            Problem::Immutable { .. } => "recreate it",
            Problem::Conflict { .. } => "overwrite it",
            Problem::DefaultsInTheWay(_) => "clear that",
            Problem::Terminating { .. } => "wait until it is gone",
            Problem::HookInTheWay(_) | Problem::Leftover { .. } => "delete it",
            Problem::ScaleHandedOver { .. } | Problem::ScaleHoldsClaims { .. } => "keep that scale",
            Problem::ScaleLost { .. } => "create it at that scale",
            Problem::StuckPod { .. } => "delete it once the change is in",
            Problem::MayBeMissed { .. } => "compare afterwards, and fix that",
            Problem::Missed(_) => "set it as the chart has it",
            Problem::StrayFields(_) => "remove that",
            Problem::Endangered(_) => "take it out of the release, and keep it",
            _ => return None,
        };
        Some(format!("{self}: {action}"))
    }
}

impl Step {
    /// One for each thing that it mends. Creating the namespace is what helm would do, and no repair.
    pub fn repairs(&self) -> Vec<Finding> {
        match self {
            Self::Supersede(revisions) => {
                let line = |number| format!("revision {number} is deployed beside a newer one: mark it superseded");
                let finding = |number| Finding::of_release(FindingKind::SecondDeployedRevision, line(number));
                revisions.iter().map(finding).collect()
            }
            Self::Unlock { why, .. } => {
                vec![Finding::of_release(FindingKind::AbandonedRevision, format!("{why}: mark it failed"))]
            }
            Self::Repair(repair) if repair.cure != Cure::CreateNamespace => {
                let finding = |trouble: &Trouble| Some(Finding::of(trouble, trouble.with_cure(&repair.cure)?));
                let mut findings = Vec::from_iter(repair.troubles.iter().filter_map(finding));
                findings.dedup();
                findings
            }
            _ => Vec::new(),
        }
    }
}

impl Forecast {
    pub fn repairs(&self) -> Vec<Finding> {
        self.steps.iter().flat_map(Step::repairs).collect()
    }

    /// What is wrong and what to do, with the `--allow` flag if there is one.
    pub fn blockers(&self) -> Vec<Finding> {
        self.blockers.iter().map(|trouble| Finding::of(trouble, trouble.with_advice())).collect()
    }

    /// Each piece of data that goes.
    pub fn deletes(&self) -> Vec<Finding> {
        let losses = self.remarks.iter().map(|(trouble, _)| trouble).filter(|trouble| trouble.problem.deletes_data());
        losses.map(|trouble| Finding::of(trouble, trouble.to_string())).collect()
    }

    pub fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        for step in &self.steps {
            match step {
                Step::Wait(who) => notices.push(who.clone()),
                Step::Repair(repair) if repair.cure == Cure::CreateNamespace => {
                    notices.extend(repair.troubles.iter().filter_map(|trouble| trouble.with_cure(&repair.cure)));
                }
                _ => {}
            }
        }
        notices.extend(self.remarks.iter().filter_map(|(trouble, verdict)| notice(trouble, *verdict)));
        notices
    }
}

fn notice(trouble: &Trouble, verdict: Verdict) -> Option<String> {
    let Verdict::Defer(clearer) = verdict else {
        return match trouble.problem {
            // These have a list or a warning of their own.
            Problem::Unchecked { .. } | Problem::OwnerUnknown => None,
            _ if trouble.problem.deletes_data() => None,
            Problem::Unpatchable { recreation: Some(Ok(())), .. } => Some(trouble.with_advice()),
            Problem::Pruned(_) => Some(format!("{trouble}; the object goes without")),
            Problem::Refused { .. }
            | Problem::Unpatchable { .. }
            | Problem::RecordTooLarge { .. }
            | Problem::Slip { .. } => Some(format!("{trouble}; helm runs anyway")),
            Problem::AlsoCreated { .. } => Some(format!("{trouble}; it is taken over when this release is deployed")),
            _ => Some(trouble.with_advice()),
        };
    };
    Some(match clearer {
        Clearer::ChartHook => format!("unless the chart's own hook clears it first: {}", trouble.with_advice()),
        Clearer::Revision => format!("unless it is named after the revision: {}", trouble.with_advice()),
        Clearer::Hook => format!("unless a hook clears it first: {}", trouble.with_advice()),
        Clearer::Wait => format!("if it still holds after the wait: {}", trouble.with_advice()),
        Clearer::Drop => format!("{trouble}, but an earlier release drops it"),
        Clearer::Crd => format!("{} is not validated: an earlier release brings its CRD", trouble.object.as_ref()?),
        Clearer::EarlierChanges => format!("{trouble}, so far; it is checked again just before it is deployed"),
    })
}
