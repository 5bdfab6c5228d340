//! Finds the troubles in what was observed. Whether one blocks is for `verdict` to say.

mod crds;
mod failure;
mod hooks;
mod pods;
mod renames;
mod scale;
mod workloads;

use std::collections::BTreeSet;

use hooks::{makes_way_for_hook, of_hook, on_live_objects};
pub use hooks::{replaces_live_data, skips_install_hooks};
pub use pods::may_have_stuck_pods;
use pods::stuck_pods;
pub(super) use scale::scale_change;
use scale::{lost_scale, pinned_scale};

use super::recreation;
use crate::manifest::{LiveObject, Metadata, Object, ObjectRef, repeats, some_of};
use crate::plan::deletion::{Cause, Data, Reason, claims_of, data_in, deletion, reason_to_keep};
use crate::plan::rules::verdict::{Clearer, governs};
use crate::plan::{Fact, Facts, Goal, Ground, Intent, Live, ObjectFacts, Ownership, Problem, Refusal, Trouble};

/// What a Secret or ConfigMap may hold.
const LARGEST_RECORD: usize = 1 << 20;

pub fn troubles(facts: &Facts) -> Vec<Trouble> {
    let mut found: Vec<Trouble> = of_release(facts).into_iter().map(Trouble::of_release).collect();
    found.extend(facts.namespace.iter().filter_map(|namespace| of_namespace(facts, namespace)));
    found.extend(crds::of_folder(facts));
    for object in &facts.unknown_kinds {
        found.push(Trouble::of(&object.id, Problem::UnknownKind { api_version: object.api_version.clone() }));
    }
    let handed_to_hooks: BTreeSet<&ObjectRef> =
        facts.objects.iter().filter(|object| makes_way_for_hook(facts, object)).map(|object| &object.id).collect();
    for object in &facts.objects {
        let problems = if handed_to_hooks.contains(&object.id) { Vec::new() } else { of_object(facts, object) };
        found.extend(problems.into_iter().map(|problem| Trouble::of(&object.id, in_use(object, problem))));
        found.extend(stuck_pods(facts, object));
        found.extend(workloads::small_claims(object));
        found.extend(crds::of_template(facts, object));
    }
    found.extend(workloads::endless_wait(facts));
    for hook in facts.hooks.iter().filter(|hook| !handed_to_hooks.contains(&hook.id)) {
        found.extend(
            on_live_objects(facts, hook, of_hook(facts, hook))
                .into_iter()
                .map(|problem| Trouble::of(&hook.id, in_use(hook, problem))),
        );
        found.extend(crds::of_template(facts, hook));
    }
    for (former, new) in facts.objects.iter().filter_map(|new| Some((renames::predecessor(facts, new)?, new))) {
        found.extend(renames::in_the_way(former, new).map(|problem| Trouble::of(&former.id, problem)));
    }

    found.extend(failure::of_failure(facts, &found));
    relate(facts, &mut found);
    found
}

/// Tells data that still holds something from other data that goes.
fn in_use(object: &ObjectFacts, problem: Problem) -> Problem {
    match (problem, &object.contents) {
        (Problem::DataLoss(_), Some(holds)) if *holds != Fact::none() => Problem::DataInUse { holds: holds.clone() },
        (problem, _) => problem,
    }
}

/// What troubles mean for each other.
fn relate(facts: &Facts, found: &mut Vec<Trouble>) {
    // Helm's flags for taking an object cover the whole release, with every owner and every conflict.
    let takes = found.iter().any(|trouble| trouble.problem.is_about_ownership());
    found.retain(|trouble| takes || trouble.problem != Problem::OwnerUnknown);

    let doubt = found.iter().find(|trouble| trouble.is_doubt()).and_then(|trouble| trouble.object.clone());
    for trouble in found.iter_mut() {
        if let Some(doubt) = &doubt {
            trouble.awaits_certainty = recreation::rule_out(&mut trouble.problem, &doubt.to_string());
        }
        // Helm checks ownership and kinds before it runs a chart's hooks.
        let follows_chart_hook = facts.hook_comes_first
            && match trouble.problem {
                Problem::Immutable { .. } | Problem::Unpatchable { .. } | Problem::StuckPod { .. } => true,
                Problem::HookInTheWay(_) => facts.hooks.iter().any(|other| {
                    Some(&other.id) != trouble.object.as_ref() && other.wanted.is_some_and(Object::starts_programs)
                }),
                Problem::Refused { by_other_objects, .. } => by_other_objects,
                Problem::Conflict { .. } => !takes,
                _ => false,
            };
        let has_a_one =
            |id: &ObjectRef| id.name.split(|letter: char| !letter.is_ascii_digit()).any(|digits| digits == "1");
        let may_be_renamed = facts.assumes_revision_one
            && matches!(trouble.problem, Problem::Immutable { .. })
            && trouble.object.as_ref().is_some_and(has_a_one);
        trouble.cleared_by =
            follows_chart_hook.then_some(Clearer::ChartHook).or(may_be_renamed.then_some(Clearer::Revision));
    }
}

fn of_release(facts: &Facts) -> Vec<Problem> {
    let mut found = Vec::new();
    if !facts.runs_helm {
        return found;
    }

    for unserved in facts.unserved.iter().cloned() {
        found.push(match facts.silent_apis.as_slice() {
            [] => Problem::RemovedApi(unserved),
            silent => Problem::PartialDiscovery { unserved, silent: silent.to_vec() },
        });
    }
    if let Some((size, largest)) = facts.record_size.clone().filter(|(size, _)| *size > LARGEST_RECORD) {
        found.push(Problem::RecordTooLarge { size, largest });
    }
    found.extend(facts.slips.iter().cloned());
    if facts.reinstalls {
        found.push(Problem::SkippedInstallHooks);
    }
    if facts.intent.goal() != Goal::Absent {
        found.extend(facts.method.problems.iter().cloned());
    }
    found
}

fn of_namespace(facts: &Facts, namespace: &ObjectFacts) -> Option<Trouble> {
    let problem = match namespace.live {
        Live::Absent if facts.creates_namespace => Problem::NamespaceMissing,
        _ if namespace.is_terminating() => Problem::NamespaceTerminating,
        _ => return None,
    };
    Some(Trouble::of(&namespace.id, problem))
}

fn of_object(facts: &Facts, object: &ObjectFacts) -> Vec<Problem> {
    let mut found = match (object.wanted, object.stored) {
        (Some(wanted), _) if facts.runs_helm => of_wanted(facts, object, wanted),
        (Some(_), _) => Vec::new(),
        (None, Some(_)) if facts.runs_helm => Vec::from_iter(of_departing(facts, object)),
        (None, Some(_)) => Vec::new(),
        (None, None) => Vec::from_iter(leftover(object)),
    };
    found.extend(object.strays.clone().map(Problem::StrayFields));
    found.extend(object.missed.clone().map(Problem::Missed));
    found.extend(object.unmended.clone().map(Problem::Unmended));
    found
}

fn leftover(object: &ObjectFacts) -> Option<Problem> {
    let is_ours = object.lasting().is_some() && object.ownership == Ownership::Ours;
    let leftover = |revision| Problem::Leftover { revision, deletion: deletion(object, Cause::Sweep) };
    unseen(object).or_else(|| object.failed_revision.filter(|_| is_ours).map(leftover))
}

fn unseen(object: &ObjectFacts) -> Option<Problem> {
    match &object.live {
        Live::Unread => Some(Problem::Unchecked { message: "it was not read".to_owned(), lacks_rights: false }),
        Live::Forbidden(message) => Some(Problem::Unchecked { message: message.clone(), lacks_rights: true }),
        Live::Absent | Live::Present(_) => None,
    }
}

/// An object that helm will delete, unless orch steps in.
fn of_departing(facts: &Facts, object: &ObjectFacts) -> Option<Problem> {
    let goal = facts.intent.goal();
    // Nobody has ever had what only a failed first install lists, so nobody is dropping it.
    let sweeps = goal == Goal::Present && facts.history.last_good().is_none() && !facts.records_elsewhere;
    let cause = if sweeps { Cause::Sweep } else { facts.intent.cause() };

    let Some(reason) = reason_to_keep(object, cause).or_else(|| holds_withdrawn_claims(facts, object)) else {
        let stranded = || {
            claims_of(&object.id, &object.lasting()?.spec())
                .filter(|_| facts.intent == Intent::Retire)
                .map(Data::Stranded)
        };
        let is_there = object.live != Live::Absent && !object.is_terminating();
        return data_in(object).or_else(stranded).filter(|_| is_there).map(Problem::DataLoss);
    };
    Some(match reason {
        Reason::Data(Data::Kept) if is_kept_by_helm(object, goal) => {
            let is_unused = object.id.is("", "PersistentVolumeClaim") && object.wish.is_none();
            let is_stranded = facts.intent == Intent::Retire && is_unused && object.ownership == Ownership::Ours;
            if is_stranded { Problem::LeftBehind } else { Problem::Stays }
        }
        // Without some of its objects, a first install is of no more use than with them.
        _ if facts.intent == Intent::Withdraw => Problem::Indispensable(reason),
        _ if facts.records_elsewhere => Problem::Indispensable(reason),
        _ => Problem::Endangered(reason),
    })
}

/// An uninstall would leave a StatefulSet's claims behind with no release to account for them.
fn holds_withdrawn_claims(facts: &Facts, object: &ObjectFacts) -> Option<Reason> {
    claims_of(&object.id, &object.lasting()?.spec())
        .filter(|_| facts.intent == Intent::Withdraw)
        .map(Data::Stranded)
        .map(Reason::Data)
}

/// An uninstall goes by the stored manifest, and an upgrade or rollback by the live object, to the letter.
fn is_kept_by_helm(object: &ObjectFacts, goal: Goal) -> bool {
    match goal {
        Goal::Absent => object.stored.is_some_and(Object::is_kept),
        _ => object.lasting().is_none_or(|live| live.resource_policy() == Some("keep")),
    }
}

fn of_wanted(facts: &Facts, object: &ObjectFacts, wanted: &Object) -> Vec<Problem> {
    let mut found = Vec::new();
    match &object.live {
        Live::Unread | Live::Forbidden(_) => {
            found.extend(unseen(object));
            found.extend(object.stored.is_none().then_some(Problem::OwnerUnknown));
        }
        Live::Absent => {
            let refusal = object.create.refusal().filter(|_| renames::predecessor(facts, object).is_none());
            found.extend(refusal.and_then(|refusal| refused(facts, object, refusal)));
            found.extend(lost_scale(facts, object, wanted));
        }
        Live::Present(live) if object.is_terminating() => {
            // What a finalizer holds may be in use for good, and helm updates it all the same.
            let is_cut_short = facts.history.0.iter().any(|revision| revision.incomplete);
            let may_be_recreated = !object.id.holds_data() && is_cut_short && !live.is_held();
            let holds_up_helm = object.stored.is_none() || object.is_frozen() || may_be_recreated;
            found.push(Problem::Terminating { uid: object.uid(), holds_up_helm });
            found.extend(lost_scale(facts, object, wanted));
        }
        Live::Present(live) => found = of_existing(facts, object, wanted, live),
    }

    found.extend(crds::pruned(facts, object));
    found.extend(workloads::stale_readers(facts, object));
    found
}

fn of_existing(facts: &Facts, object: &ObjectFacts, wanted: &Object, live: &LiveObject) -> Vec<Problem> {
    let mut found = Vec::new();

    let was_hook = object.is_undone_hook && live.is_hook();
    // Helm asks who owns an object only when it is new to the release.
    if object.stored.is_none() {
        found.extend(match object.ownership.clone() {
            Ownership::Ours => None,
            Ownership::Unread => Some(Problem::OwnerUnknown),
            Ownership::Nobody if was_hook => None,
            Ownership::Nobody => Some(Problem::Unowned { former: None }),
            Ownership::Former(owner) => Some(Problem::Unowned { former: Some(owner) }),
            Ownership::Other(owner) => Some(Problem::Foreign { owner }),
        });
    }
    let is_taken = found.iter().any(Problem::is_about_ownership);
    if object.stored.is_none() && (was_hook || matches!(facts.intent.goal(), Goal::Revision(_))) {
        found.push(Problem::Unlisted);
    }

    let refusal = object.update.refusal();
    let mut is_patched = true;
    if let Some(refusal) = refusal.filter(|refusal| refusal.is_about_immutability()) {
        let problem =
            recreation::immutable(facts, object, wanted, live, recreation::frozen_fields(wanted, live, refusal));
        // helm patches the stand-in that keeps the scale.
        is_patched = matches!(problem, Problem::Immutable { scale: Some(_), .. });
        found.push(problem);
    } else {
        found.extend(object.conflicts.as_ref().and_then(|refusal| conflict(facts, refusal, is_taken)));
        found.extend(match (&object.defaults, &object.alternatives) {
            (Some(fix), _) => Some(Problem::DefaultsInTheWay(fix.clone())),
            (None, Some(fix)) => Some(Problem::OtherChoice(fix.clone())),
            (None, None) => refusal.and_then(|refusal| refused(facts, object, refusal)),
        });
    }
    if is_patched {
        found.extend(object.flaw.as_ref().map(|flaw| recreation::unpatchable(facts, object, wanted, live, flaw)));
        found.extend(may_be_missed(facts, object, wanted));
    }
    found.extend(scale_change(facts, object, wanted, live));
    found.extend(pinned_scale(facts, object, wanted, live));
    found
}

/// Each cause reads `conflict with "MANAGER" using VERSION`.
fn conflict(facts: &Facts, refusal: &Refusal, is_taken: bool) -> Option<Problem> {
    let mut fields = BTreeSet::new();
    let mut managers = BTreeSet::new();
    for (field, message) in &refusal.causes {
        if let Some(manager) = message.split('"').nth(1).filter(|name| !(facts.method.migrates && *name == "helm")) {
            fields.insert(field.trim_start_matches('.').to_owned());
            managers.insert(manager.to_owned());
        }
    }
    (!fields.is_empty()).then(|| Problem::Conflict {
        managers: Vec::from_iter(managers),
        fields: Vec::from_iter(fields),
        is_taken,
    })
}

fn refused(facts: &Facts, object: &ObjectFacts, refusal: &Refusal) -> Option<Problem> {
    let by_other_objects = match refusal.ground() {
        Ground::Invalid => !object.id.is_built_in() || object.live != Live::Absent,
        Ground::Admission => true,
        Ground::Exists | Ground::Premature => return None,
        Ground::Rights | Ground::Webhook | Ground::Conflict | Ground::Other => return Some(unchecked(refusal)),
    };

    if crds::explains(facts, object, refusal) {
        return None;
    }

    // Helm applies quotas, accounts and CRDs before what depends on them.
    let changed = facts.objects.iter().chain(&facts.hooks).filter(|other| other.may_change() && other.id != object.id);
    let mut own_changes = changed.map(|other| &other.id);
    let is_plainly_invalid = refusal.ground() == Ground::Invalid && object.id.is_built_in();
    if !is_plainly_invalid && own_changes.any(|other| governs(other, &object.id, &refusal.shown)) {
        return None;
    }
    Some(Problem::Refused { message: refusal.shown.clone(), by_other_objects })
}

fn unchecked(refusal: &Refusal) -> Problem {
    Problem::Unchecked { message: refusal.shown.clone(), lacks_rights: refusal.ground() == Ground::Rights }
}

fn may_be_missed(facts: &Facts, object: &ObjectFacts, wanted: &Object) -> Option<Problem> {
    let what = if !object.id.is_built_in() || object.disowned.is_some() {
        (!object.strayed.is_empty()).then(|| some_of(&object.strayed))
    } else if let Some(key) = object.stored.and_then(|stored| repeats::dropped_secret_key(stored, wanted)) {
        Some(format!("the dropped key {key}"))
    } else if facts.method.patches() && object.may_change() {
        let entry = object.earlier_versions().chain([wanted]).find_map(repeats::confuses_patch);
        entry.map(|entry| format!("{entry}, which is listed twice"))
    } else {
        None
    };
    what.map(|what| Problem::MayBeMissed { what })
}
