//! Finds the troubles in what was observed. Whether one blocks is for `verdict` to say.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value as Json;

use super::deletion::{Cause, Data, Reason, claims_deleted, claims_of, data_in, is_hook, reason_to_keep};
use super::verdict::{Clearer, governs};
use super::{
    CrdFacts, CrdState, Facts, Goal, Ground, History, Intent, Live, ObjectFacts, Ownership, Problem, Refusal, Status,
    Trouble, Wish, recreation,
};
use crate::manifest::{Object, ObjectRef, drift, images, is_kept, items, owner_of, repeats, successor, text};

/// What a Secret or ConfigMap may hold.
const LARGEST_RECORD: usize = 1 << 20;
/// Only another image ends these.
const BAD_IMAGE: [&str; 3] = ["ImagePullBackOff", "ErrImagePull", "InvalidImageName"];
const BAD_START: [&str; 3] = ["CrashLoopBackOff", "CreateContainerConfigError", "RunContainerError"];

pub fn troubles(facts: &Facts) -> Vec<Trouble> {
    let mut found: Vec<Trouble> = of_release(facts).into_iter().map(Trouble::of_release).collect();
    found.extend(facts.namespace.iter().filter_map(|namespace| of_namespace(facts, namespace)));
    found.extend(facts.crds.iter().filter_map(|crd| of_crd(facts, crd)));
    for object in &facts.unknown_kinds {
        found.push(Trouble::of(&object.id, Problem::UnknownKind { api_version: object.api_version.clone() }));
    }
    let handed_to_hooks: BTreeSet<&ObjectRef> =
        facts.objects.iter().filter(|object| makes_way_for_hook(facts, object)).map(|object| &object.id).collect();
    for object in &facts.objects {
        let problems = if handed_to_hooks.contains(&object.id) {
            Vec::from_iter(harmful_atomic(facts, object, true))
        } else {
            of_object(facts, object)
        };
        found.extend(problems.into_iter().map(|problem| Trouble::of(&object.id, problem)));
        found.extend(stuck_pods(facts, object));
    }
    for hook in facts.hooks.iter().filter(|hook| !handed_to_hooks.contains(&hook.id)) {
        found.extend(of_hook(facts, hook).into_iter().map(|problem| Trouble::of(&hook.id, problem)));
    }

    relate(facts, &mut found);
    found
}

/// What troubles mean for each other.
fn relate(facts: &Facts, found: &mut Vec<Trouble>) {
    // Helm's flags for taking an object cover the whole release, with every owner and every conflict.
    let takes = found.iter().any(|trouble| trouble.problem.is_about_ownership());
    found.retain(|trouble| takes || trouble.problem != Problem::OwnerUnknown);

    // It holds for every new object alike, so one stands for all.
    let for_successor = Problem::HarmfulAtomic { reason: Some(Reason::Successor) };
    let mut is_said = false;
    found.retain(|trouble| trouble.problem != for_successor || !std::mem::replace(&mut is_said, true));

    let is_doubt = |trouble: &&Trouble| {
        matches!(trouble.problem, Problem::Refused { .. } | Problem::Unpatchable { .. } | Problem::Unchecked { .. })
    };
    let doubt = found.iter().filter(is_doubt).find_map(|trouble| trouble.object.clone().filter(|id| !id.is_crd()));
    for trouble in found.iter_mut() {
        if let Some(doubt) = &doubt {
            recreation::rule_out(&mut trouble.problem, &doubt.to_string());
        }
        // Helm checks ownership and kinds before it runs a chart's hooks.
        let follows_chart_hook = facts.hook_comes_first
            && match trouble.problem {
                Problem::Immutable { .. } | Problem::Unpatchable { .. } | Problem::StuckPod { .. } => true,
                Problem::HookInTheWay { .. } => facts.hooks.iter().any(|other| {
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
    if facts.reinstalls {
        found.push(Problem::SkippedInstallHooks);
    }
    if facts.intent.goal() != Goal::Absent {
        found.extend(facts.method.problems.iter().cloned());
    }
    found
}

/// Whether a release that never deployed has a hook which only an install runs, and which has yet to do its work.
/// `latest` is Helm's JSON of the newest revision, and `wanted` the chart's hooks as they are now, if known.
pub fn skips_install_hooks(history: &History, latest: &Json, wanted: &[Object]) -> bool {
    fn events(hook: &Json) -> Vec<&str> {
        items(hook, "/events").iter().filter_map(Json::as_str).collect()
    }
    let only_installs = |events: Vec<&str>| {
        let pairs = [("pre-install", "pre-upgrade"), ("post-install", "post-upgrade")];
        pairs.iter().any(|(install, upgrade)| events.contains(install) && !events.contains(upgrade))
    };
    let is_open = |hook: &Json| hook["last_run"]["phase"] != "Succeeded";

    let hooks = items(latest, "/hooks");
    // Then no object was applied, and the hook that failed may need the others as they are now.
    let stopped_early = hooks.iter().any(|hook| events(hook).contains(&"pre-install") && is_open(hook));
    let stored: Vec<&Json> = hooks.iter().filter(|hook| only_installs(events(hook))).collect();
    // By number, since a hook's name may be random.
    let has_gained = wanted.iter().filter(|hook| only_installs(hook.hook_events().collect())).count() > stored.len();
    let is_skipped = has_gained || stored.iter().any(|hook| stopped_early || is_open(hook));

    // Helm writes Go's zero time until an uninstall begins.
    let was_uninstalled = !matches!(text(latest, "/info/deleted"), "" | "0001-01-01T00:00:00Z");
    let never_deployed =
        history.0.iter().all(|revision| revision.has_failed() && revision.status != Status::Uninstalling);
    never_deployed && !was_uninstalled && is_skipped
}

fn of_namespace(facts: &Facts, namespace: &ObjectFacts) -> Option<Trouble> {
    let problem = match namespace.live {
        Live::Absent if facts.creates_namespace => Problem::NamespaceMissing,
        _ if namespace.is_terminating() => Problem::NamespaceTerminating,
        _ => return None,
    };
    Some(Trouble::of(&namespace.id, problem))
}

fn of_crd(facts: &Facts, crd: &CrdFacts) -> Option<Trouble> {
    let outdated = |obstacle| Problem::OutdatedCrd { missing: false, obstacle };
    let problem = match &crd.state {
        // An install creates it.
        CrdState::Absent if !facts.history.is_installed() || facts.reinstalls => return None,
        CrdState::Same => return None,
        // An install would find it there, and so not create it.
        CrdState::Terminating { uid } => {
            Problem::Terminating { uid: uid.clone(), holds_up_helm: !facts.history.is_installed() || facts.reinstalls }
        }
        CrdState::Absent => Problem::OutdatedCrd { missing: true, obstacle: None },
        CrdState::Differs { other_owner } => {
            outdated(other_owner.as_ref().map(|owner| format!("it belongs to release {owner}")))
        }
        CrdState::StoresDroppedVersion(version) => {
            outdated(Some(format!("the chart's drops the stored version {version}")))
        }
        CrdState::Unchecked(refusal) => unchecked(refusal),
    };
    Some(Trouble::of(&crd.id, problem))
}

fn of_object(facts: &Facts, object: &ObjectFacts) -> Vec<Problem> {
    let mut found = match (object.wanted, object.stored) {
        (Some(wanted), _) if facts.runs_helm => of_wanted(facts, object, wanted),
        (Some(_), _) => Vec::new(),
        (None, Some(_)) if facts.runs_helm => {
            let problem = of_departing(facts, object);
            // Helm would go back to a record from which the object has been taken.
            let becomes_hook = problem == Some(Problem::Endangered(Reason::Wanted(Wish::Hook)));
            problem.into_iter().chain(harmful_atomic(facts, object, becomes_hook).filter(|_| becomes_hook)).collect()
        }
        (None, Some(_)) => Vec::new(),
        (None, None) => Vec::from_iter(leftover(object)),
    };
    found.extend(object.strays.clone().map(Problem::StrayFields));
    found.extend(object.missed.clone().map(Problem::Missed));
    found
}

fn leftover(object: &ObjectFacts) -> Option<Problem> {
    let is_ours = object.lasting().is_some() && object.ownership == Ownership::Ours;
    match &object.live {
        Live::Forbidden(message) => Some(Problem::Unchecked { message: message.clone(), lacks_rights: true }),
        _ if is_ours => Some(Problem::Leftover {
            uid: object.uid(),
            revision: object.failed_revision?,
            spared: reason_to_keep(object, Cause::Sweep),
        }),
        _ => None,
    }
}

/// An object that helm will delete, unless orch steps in.
fn of_departing(facts: &Facts, object: &ObjectFacts) -> Option<Problem> {
    let goal = facts.intent.goal();
    // Nobody has ever had what only a failed first install lists, so nobody is dropping it.
    let sweeps = goal == Goal::Present && facts.history.last_good().is_none() && !facts.records_elsewhere;
    let cause = if sweeps { Cause::Sweep } else { facts.intent.cause() };

    let Some(reason) = reason_to_keep(object, cause).or_else(|| holds_withdrawn_claims(facts, object)) else {
        let stranded = || claims_of(object.lasting()?).filter(|_| facts.intent == Intent::Retire).map(Data::Stranded);
        let is_there = object.live != Live::Absent && !object.is_terminating();
        return data_in(object).or_else(stranded).filter(|_| is_there).map(Problem::DataLoss);
    };
    Some(match reason {
        Reason::Data(Data::Kept) if is_kept_by_helm(object, goal) => Problem::Stays,
        // Without some of its objects, a first install is of no more use than with them.
        _ if facts.intent == Intent::Withdraw => Problem::Indispensable(reason),
        _ if facts.records_elsewhere => Problem::Indispensable(reason),
        _ => Problem::Endangered(reason),
    })
}

/// An uninstall would leave a StatefulSet's claims behind with no release to account for them.
fn holds_withdrawn_claims(facts: &Facts, object: &ObjectFacts) -> Option<Reason> {
    claims_of(object.lasting()?).filter(|_| facts.intent == Intent::Withdraw).map(Data::Stranded).map(Reason::Data)
}

/// An uninstall goes by the stored manifest, and an upgrade or rollback by the live object, to the letter.
fn is_kept_by_helm(object: &ObjectFacts, goal: Goal) -> bool {
    match goal {
        Goal::Absent => object.stored.is_some_and(|stored| is_kept(&stored.body)),
        _ => object.lasting().is_none_or(|live| live["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"),
    }
}

fn of_wanted(facts: &Facts, object: &ObjectFacts, wanted: &Object) -> Vec<Problem> {
    let mut found = Vec::new();
    match &object.live {
        Live::Forbidden(message) => {
            found.push(Problem::Unchecked { message: message.clone(), lacks_rights: true });
            found.extend(object.stored.is_none().then_some(Problem::OwnerUnknown));
        }
        Live::Absent => {
            found.extend(object.create.refusal().and_then(|refusal| refused(facts, object, refusal)));
            found.extend(lost_scale(facts, object, wanted));
        }
        Live::Present(_) if object.is_terminating() => {
            // What a finalizer holds may be in use for good, and helm updates it all the same.
            let may_be_recreated =
                !object.id.holds_data() && facts.history.0.iter().any(|revision| revision.incomplete);
            let holds_up_helm = object.stored.is_none() || may_be_recreated;
            found.push(Problem::Terminating { uid: object.uid(), holds_up_helm });
            found.extend(lost_scale(facts, object, wanted));
        }
        Live::Present(live) => found = of_existing(facts, object, wanted, live),
    }

    let is_recreated = found.iter().any(|problem| matches!(problem, Problem::Immutable { .. }));
    let is_beyond_helm = is_recreated || object.stored.is_some_and(|stored| cannot_patch_back(facts, stored, wanted));
    found.extend(harmful_atomic(facts, object, is_beyond_helm));
    found
}

/// Going back would leave a Secret's new key, or delete both entries of a list that has gained a twin.
fn cannot_patch_back(facts: &Facts, stored: &Object, wanted: &Object) -> bool {
    let gains_twin = || repeats::count_of_twins(wanted) > repeats::count_of_twins(stored);
    repeats::dropped_secret_key(wanted, stored).is_some() || facts.atomic && facts.method.patches() && gains_twin()
}

fn of_existing(facts: &Facts, object: &ObjectFacts, wanted: &Object, live: &Json) -> Vec<Problem> {
    let mut found = Vec::new();

    // Helm asks who owns an object only when it is new to the release.
    if object.stored.is_none() {
        found.extend(match object.ownership.clone() {
            Ownership::Ours => None,
            Ownership::Nobody if object.is_undone_hook && is_hook(live) => None,
            Ownership::Nobody => Some(Problem::Unowned { former: None }),
            Ownership::Former(owner) => Some(Problem::Unowned { former: Some(owner) }),
            Ownership::Other(owner) => Some(Problem::Foreign { owner }),
        });
    }
    let is_taken = !found.is_empty();
    if object.stored.is_none() && matches!(facts.intent.goal(), Goal::Revision(_)) {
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
        found.extend(match &object.defaults {
            Some(fix) => Some(Problem::DefaultsInTheWay(fix.clone())),
            None => refusal.and_then(|refusal| refused(facts, object, refusal)),
        });
    }
    if is_patched {
        found.extend(object.flaw.as_ref().map(|flaw| recreation::unpatchable(facts, object, wanted, live, flaw)));
        found.extend(may_be_missed(facts, object, wanted, live));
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

    // Helm applies quotas, accounts and CRDs before what depends on them.
    let changed = facts.objects.iter().chain(&facts.hooks).filter(|other| other.changes() && other.id != object.id);
    let crds = facts.crds.iter().filter(|crd| !matches!(crd.state, CrdState::Same));
    let mut own_changes = changed.map(|other| &other.id).chain(crds.map(|crd| &crd.id));
    let is_plainly_invalid = refusal.ground() == Ground::Invalid && object.id.is_built_in();
    if !is_plainly_invalid && own_changes.any(|other| governs(other, &object.id, &refusal.shown)) {
        return None;
    }
    Some(Problem::Refused { message: refusal.shown.clone(), by_other_objects })
}

fn unchecked(refusal: &Refusal) -> Problem {
    Problem::Unchecked { message: refusal.shown.clone(), lacks_rights: refusal.ground() == Ground::Rights }
}

fn may_be_missed(facts: &Facts, object: &ObjectFacts, wanted: &Object, live: &Json) -> Option<Problem> {
    let patches = facts.method.patches();
    let what = if !object.id.is_built_in() {
        // The patch for a custom resource comes from the two manifests, whatever the cluster holds.
        let may_have_strayed = object.stored.is_none() || facts.history.is_unsettled() || !object.changes();
        (patches && may_have_strayed && drift::differs(wanted, live)).then(|| "what differs only in the cluster".into())
    } else if let Some(key) = object.stored.and_then(|stored| repeats::dropped_secret_key(stored, wanted)) {
        Some(format!("the dropped key {key}"))
    } else {
        let entry = object.stored.into_iter().chain([wanted]).find_map(repeats::confuses_patch);
        entry.filter(|_| patches && object.changes()).map(|entry| format!("{entry}, which is listed twice"))
    };
    what.map(|what| Problem::MayBeMissed { what })
}

fn scale_change(facts: &Facts, object: &ObjectFacts, wanted: &Object, live: &Json) -> Option<Problem> {
    let replicas = live["spec"]["replicas"].as_i64().filter(|_| object.id.is_scalable())?;
    // A server-side apply also removes what a failed revision set.
    let is_managed = facts.method.server_side && !successor::releasing_replicas(live).is_empty();
    let was_set = is_managed || object.stored.is_some_and(|stored| !stored.body["spec"]["replicas"].is_null());

    // A replacement that sets no replicas gets the default.
    match wanted.body["spec"]["replicas"].as_i64().or(facts.method.replaces.then_some(1)) {
        None if was_set && replicas != 1 => Some(Problem::ScaleHandedOver { replicas }),
        Some(fewer) if fewer < replicas => {
            let claims = claims_deleted(&wanted.body, "whenScaled")?;
            let can_keep = matches!(facts.intent, Intent::Rollback(_)) && !facts.method.replaces;
            Some(if can_keep {
                Problem::ScaleHoldsClaims { replicas }
            } else {
                Problem::DataLoss(Data::Claims(claims))
            })
        }
        _ => None,
    }
}

fn pinned_scale(facts: &Facts, object: &ObjectFacts, wanted: &Object, live: &Json) -> Option<Problem> {
    let former = live["spec"]["replicas"].as_i64().filter(|_| object.id.is_scalable())?;
    let was_free = object.stored?.body["spec"]["replicas"].is_null();
    let shrinks = wanted.body["spec"]["replicas"].as_i64()? < former;
    (was_free && shrinks && facts.intent.goal() == Goal::Present).then_some(Problem::ScalePinned { former })
}

/// A note is void once a later revision has deployed, or the release was uninstalled.
fn lost_scale(facts: &Facts, object: &ObjectFacts, wanted: &Object) -> Option<Problem> {
    let revisions = &facts.history.0;
    let last_success = revisions.iter().rposition(|revision| !revision.has_failed()).unwrap_or(0);
    let mut recent =
        revisions[last_success..].iter().rev().take_while(|revision| revision.status != Status::Uninstalled);
    let noted = recent.find_map(|revision| revision.scales.get(&object.id.to_string()));
    let replicas = *noted.filter(|_| wanted.body["spec"]["replicas"].is_null())?;
    Some(Problem::ScaleLost { replicas })
}

/// Helm's own rollback deletes all that is new to the revision, and cannot undo a change that `is_beyond_helm`.
fn harmful_atomic(facts: &Facts, object: &ObjectFacts, is_beyond_helm: bool) -> Option<Problem> {
    let installs = !facts.history.is_installed() || facts.reinstalls;
    if !facts.atomic || facts.intent.goal() != Goal::Present || !installs && facts.history.last_good().is_none() {
        return None;
    }
    if object.stored.is_some() {
        return is_beyond_helm.then_some(Problem::HarmfulAtomic { reason: None });
    }

    // Without `protect`, what this very revision creates goes with it, as the user has asked.
    let fresh_data = || (facts.protects_data && object.id.holds_data()).then_some(Reason::Data(Data::Itself));
    let successor = || object.is_successor.then_some(Reason::Successor);
    let reason = reason_to_keep(object, Cause::Atomic).or_else(fresh_data).or_else(successor)?;
    let is_kept_anyway = object.wanted.is_some_and(|wanted| is_kept(&wanted.body));
    (!is_kept_anyway).then_some(Problem::HarmfulAtomic { reason: Some(reason) })
}

/// A StatefulSet replaces a pod only once it is ready, so one that cannot start stays as it is.
fn stuck_pods(facts: &Facts, set: &ObjectFacts) -> Vec<Trouble> {
    let Some(wanted) = set.wanted else { return Vec::new() };
    let spec = &wanted.body["spec"];
    let is_held_back = spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64().is_some_and(|count| count > 0);
    if spec["updateStrategy"]["type"] == "OnDelete" || spec["podManagementPolicy"] == "Parallel" || is_held_back {
        return Vec::new();
    }

    let template_changes = set.stored.is_none_or(|stored| stored.body["spec"]["template"] != spec["template"]);
    let wanted_images = images(&spec["template"]);
    let settled = set.lasting().filter(|live| !drift::differs(wanted, live));
    let newest = settled.and_then(|live| live["status"]["updateRevision"].as_str());
    let undone_since = set.listed_since.filter(|_| matches!(facts.intent, Intent::Rollback(_)));

    let stuck = |pod: &Json| {
        let (container, state) = failure_to_start(pod)?;
        let image = |template: &Json| {
            let containers = items(template, "/spec/initContainers").iter().chain(items(template, "/spec/containers"));
            containers.into_iter().find(|one| one["name"] == *container).map(|one| one["image"].clone())
        };
        let gets_other_image = image(&spec["template"]).is_some_and(|other| Some(other) != image(pod));
        let is_outdated = newest.is_some_and(|newest| pod["metadata"]["labels"]["controller-revision-hash"] != newest);
        let created = text(pod, "/metadata/creationTimestamp").parse::<Timestamp>().ok();

        let problem = Problem::StuckPod {
            uid: text(pod, "/metadata/uid").to_owned(),
            set: set.id.clone(),
            images: wanted_images.clone(),
            state: state.to_owned(),
            is_hopeless: gets_other_image && BAD_IMAGE.contains(&state),
            is_undone: created.zip(undone_since).is_some_and(|(created, since)| created >= since),
        };
        let id = set.id.pod(text(pod, "/metadata/name"));
        (template_changes || gets_other_image || is_outdated).then(|| Trouble::of(&id, problem))
    };
    set.pods.iter().filter_map(stuck).collect()
}

/// The name of the container that is at fault, if one is, and the state that the pod is in.
fn failure_to_start(pod: &Json) -> Option<(&Json, &str)> {
    let mut statuses =
        items(pod, "/status/initContainerStatuses").iter().chain(items(pod, "/status/containerStatuses"));
    let of_container = statuses.find_map(|status| {
        let state = text(status, "/state/waiting/reason");
        (BAD_IMAGE.contains(&state) || BAD_START.contains(&state)).then_some((&status["name"], state))
    });
    let is_unscheduled = |condition: &Json| condition["type"] == "PodScheduled" && condition["status"] == "False";
    let is_pending = pod["status"]["phase"] == "Pending" || items(pod, "/status/conditions").iter().any(is_unscheduled);
    of_container.or(is_pending.then_some((&Json::Null, "Pending")))
}

/// For a hook, `stored` is set if the stored revision has it as an ordinary object.
fn of_hook(facts: &Facts, hook: &ObjectFacts) -> Option<Problem> {
    let wanted = hook.wanted?;
    // An uninstall may itself clear what refuses a hook.
    let refused_anew = |live: &Json| {
        let refusal = hook.create.refusal().filter(|_| facts.intent.goal() != Goal::Absent)?;
        (!refusal.ends_with_the_deletion_of(&hook.id, live, &wanted.body)).then(|| refused(facts, hook, refusal))?
    };

    let live = match &hook.live {
        Live::Forbidden(message) => return Some(Problem::Unchecked { message: message.clone(), lacks_rights: true }),
        Live::Absent => return refused_anew(&Json::Null),
        Live::Present(live) => live,
    };
    if wanted.is_deleted_before_it_runs() && !hook.id.is_crd() {
        return lost_with_hook(hook, wanted).or_else(|| refused_anew(live));
    }

    // A server-side apply takes an existing object, but a Job or Pod that has failed stays failed.
    let has_failed = live["status"]["phase"] == "Failed"
        || items(live, "/status/conditions").iter().any(|one| one["type"] == "Failed" && one["status"] == "True");
    if facts.method.server_side && !has_failed && hook.update.refusal().is_none() && hook.conflicts.is_none() {
        return lost_with_hook(hook, wanted).filter(|_| wanted.is_deleted_after_it_ran());
    }
    if hook.is_terminating() {
        return Some(Problem::Terminating { uid: hook.uid(), holds_up_helm: true });
    }
    // Unlike a StatefulSet that is recreated, a hook is deleted with all that it owns.
    let reason = data_in(hook).map(Reason::Data).or_else(|| reason_to_keep(hook, Cause::Recreate));
    Some(Problem::HookInTheWay { uid: hook.uid(), reason: reason.or((!is_hook(live)).then_some(Reason::NotCreated)) })
}

/// An object has become a hook that needs its name free, and runs only once the upgrade has deleted the object.
fn makes_way_for_hook(facts: &Facts, object: &ObjectFacts) -> bool {
    let is_dropped = object.stored.is_some() && object.wish == Some(Wish::Hook) && object.ownership == Ownership::Ours;
    let upgrades = facts.intent.goal() == Goal::Present && facts.history.last_good().is_some();
    let comes_after = |hook: &ObjectFacts| {
        let is_late = hook.wanted.is_some_and(|wanted| wanted.hook_events().all(|event| event != "pre-upgrade"));
        is_late && matches!(of_hook(facts, hook), Some(Problem::HookInTheWay { reason: Some(Reason::NotCreated), .. }))
    };
    let hook = || facts.hooks.iter().find(|hook| hook.id == object.id);
    is_dropped && upgrades && data_in(object).is_none() && hook().is_some_and(comes_after)
}

/// What is lost if helm deletes the live object in a hook's place, which `resource-policy` does not prevent.
fn lost_with_hook(hook: &ObjectFacts, wanted: &Object) -> Option<Problem> {
    // Helm never deletes a hook that is a CRD.
    let live = hook.lasting().filter(|_| !hook.id.is_crd())?;
    let data =
        if hook.id.holds_data() { Data::Itself } else { data_in(&ObjectFacts { wanted: None, ..hook.clone() })? };
    match data {
        // The chart has always had this one replaced.
        Data::Kept | Data::Content | Data::UnknownClaims if is_hook(live) && hook.stored.is_none() => None,
        // It was put there for the hook, which has read it and brings it back.
        Data::Content if hook.stored.is_none() && owner_of(live).is_none() && carries_over(wanted, live) => None,
        Data::UnknownClaims => Some(Problem::DataLoss(data)),
        _ if hook.stored.is_some() || !is_hook(live) => Some(Problem::DataBecomesHook),
        _ => Some(Problem::DataLoss(data)),
    }
}

fn carries_over(hook: &Object, secret: &Json) -> bool {
    let successor = drift::wanted(hook);
    let mut entries = secret["data"].as_object().into_iter().flatten();
    !hook.is_deleted_after_it_ran() && entries.all(|(key, value)| successor["data"][key] == *value)
}
