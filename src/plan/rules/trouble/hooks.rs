//! A chart's hooks: those that Helm would skip, what is in their way, and what they would delete.

use serde::Deserialize;
use serde_json::Value as Json;

use super::{refused, unseen};
use crate::manifest::{CommonStatus, LiveObject, Metadata, Object, SecretData, drift, read, read_exactly};
use crate::plan::deletion::{Cause, Data, Reason, data_in, deletion};
use crate::plan::{Facts, Goal, History, Intent, Live, ObjectFacts, Ownership, Problem, Status, Wish};

/// What Helm's JSON of a revision says of its hooks.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredRevision<'a> {
    #[serde(borrow)]
    hooks: Vec<StoredHook<'a>>,
    info: Info<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Info<'a> {
    deleted: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredHook<'a> {
    kind: &'a str,
    name: &'a str,
    #[serde(borrow)]
    events: Vec<&'a str>,
    last_run: LastRun<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LastRun<'a> {
    phase: &'a str,
}

/// Whether a release that never deployed has a hook which only an install runs, and which has yet to do its work.
/// `latest` is Helm's JSON of the newest revision, and `wanted` the chart's hooks as they are now, if known.
pub fn skips_install_hooks(history: &History, latest: &Json, wanted: &[Object]) -> bool {
    let StoredRevision { hooks, info } = read(latest);
    // The hook that failed may need the others as they are now.
    let stopped_early = has_stopped_early(&hooks);
    let stored: Vec<&StoredHook> = hooks.iter().filter(|hook| only_installs(&hook.events)).collect();
    // By number, since a hook's name may be random.
    let has_gained =
        wanted.iter().filter(|hook| only_installs(&Vec::from_iter(hook.hook_events()))).count() > stored.len();
    let is_skipped = has_gained || stored.iter().any(|hook| stopped_early || is_open(hook));

    // Helm writes Go's zero time until an uninstall begins.
    let was_uninstalled = !matches!(info.deleted, "" | "0001-01-01T00:00:00Z");
    let never_deployed =
        history.0.iter().all(|revision| revision.has_failed() && revision.status != Status::Uninstalling);
    never_deployed && !was_uninstalled && is_skipped
}

fn only_installs(events: &[&str]) -> bool {
    let pairs = [("pre-install", "pre-upgrade"), ("post-install", "post-upgrade")];
    pairs.iter().any(|(install, upgrade)| events.contains(install) && !events.contains(upgrade))
}

fn is_open(hook: &StoredHook) -> bool {
    hook.last_run.phase != "Succeeded"
}

/// Whether the install ended before it applied any object.
fn has_stopped_early(hooks: &[StoredHook]) -> bool {
    hooks.iter().any(|hook| hook.events.contains(&"pre-install") && is_open(hook))
}

/// Whether it is a Secret or data that only an install makes, and that stays afterwards.
fn is_made_once(hook: &Object) -> bool {
    let is_data = hook.id.is("", "Secret") || hook.id.holds_data() && !hook.id.is_crd();
    is_data && only_installs(&Vec::from_iter(hook.hook_events())) && !hook.is_deleted_after_it_ran()
}

/// Whether installing again, with the hooks `wanted`, would replace what a `stored` one has made for objects that run.
pub fn replaces_live_data(latest: &Json, stored: &[Object], wanted: &[Object]) -> bool {
    let StoredRevision { hooks, .. } = read(latest);
    let has_run =
        |hook: &Object| hooks.iter().any(|one| one.kind == hook.id.kind && one.name == hook.id.name && !is_open(one));
    let is_replaced = |hook: &Object| match hook.id.holds_data() {
        true => hook.is_deleted_before_it_runs(),
        false => stored.iter().any(|former| former.id == hook.id && former.body != hook.body),
    };
    !has_stopped_early(&hooks) && wanted.iter().any(|hook| is_made_once(hook) && has_run(hook) && is_replaced(hook))
}

/// Helm takes a release's two names for an uninstall and an install, though its objects live on. `problem` is what
/// stands in the hook's way otherwise.
pub(super) fn on_live_objects(facts: &Facts, hook: &ObjectFacts, problem: Option<Problem>) -> Option<Problem> {
    let gives_back = facts.intent == Intent::Withdraw && facts.objects.iter().any(|object| object.was_there_before);
    if facts.intent == Intent::Retire || gives_back {
        return Some(Problem::NeedlessDeleteHook);
    }

    let wanted = hook.wanted?;
    // An upgrade would not run it, so only the repair would delete that.
    if facts.reinstalls && is_made_once(wanted) && problem == Some(Problem::DataLoss(Data::Itself)) {
        return Some(Problem::HookReplacesData);
    }
    let installs =
        facts.intent.goal() == Goal::Present && (facts.reinstalls || facts.is_renamed && !facts.history.is_installed());
    if !installs || facts.objects.iter().all(|object| object.lasting().is_none()) {
        return problem;
    }
    let is_replaced = |live: &LiveObject| match hook.id.holds_data() {
        true => wanted.is_deleted_before_it_runs(),
        false => !carries_over(wanted, live),
    };
    if !facts.reinstalls && is_made_once(wanted) && hook.lasting().is_some_and(is_replaced) {
        return Some(Problem::HookReplacesData);
    }
    let only_now = only_installs(&Vec::from_iter(wanted.hook_events()));
    problem.or((only_now && wanted.starts_programs()).then_some(Problem::HookOnLiveObjects))
}

/// For a hook, `stored` is set if the stored revision has it as an ordinary object.
pub(super) fn of_hook(facts: &Facts, hook: &ObjectFacts) -> Option<Problem> {
    let wanted = hook.wanted?;
    // An uninstall may itself clear what refuses a hook.
    let refused_anew = |live: &Json| {
        let refusal = hook.create.refusal().filter(|_| facts.intent.goal() != Goal::Absent)?;
        (!refusal.ends_with_the_deletion_of(&hook.id, live, &wanted.body)).then(|| refused(facts, hook, refusal))?
    };

    let live = match &hook.live {
        Live::Unread | Live::Forbidden(_) => return unseen(hook),
        Live::Absent => return refused_anew(&Json::Null),
        Live::Present(live) => live,
    };
    if wanted.is_deleted_before_it_runs() && !hook.id.is_crd() {
        return lost_with_hook(hook, wanted).or_else(|| refused_anew(&live.body));
    }

    // A server-side apply takes an existing object, but a Job or Pod that has failed stays failed.
    let status: CommonStatus = live.status();
    let has_failed = status.phase == "Failed" || status.holds("Failed");
    if facts.method.server_side && !has_failed && hook.update.refusal().is_none() && hook.conflicts.is_none() {
        return lost_with_hook(hook, wanted).filter(|_| wanted.is_deleted_after_it_ran());
    }
    if hook.is_terminating() {
        return Some(Problem::Terminating { uid: hook.uid(), holds_up_helm: true });
    }
    Some(Problem::HookInTheWay(deletion(hook, Cause::MakeWayForHook)))
}

/// An object has become a hook that needs its name free, and runs only once the upgrade has deleted the object.
pub(super) fn makes_way_for_hook(facts: &Facts, object: &ObjectFacts) -> bool {
    let is_dropped = object.stored.is_some() && object.wish == Some(Wish::Hook) && object.ownership == Ownership::Ours;
    let upgrades = facts.intent.goal() == Goal::Present && facts.history.last_good().is_some();
    let comes_after = |hook: &ObjectFacts| {
        let is_late = hook.wanted.is_some_and(|wanted| wanted.hook_events().all(|event| event != "pre-upgrade"));
        is_late && matches!(of_hook(facts, hook), Some(Problem::HookInTheWay(Err(Reason::NotCreated))))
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
        Data::Kept | Data::Content | Data::UnknownClaims if live.is_hook() && hook.stored.is_none() => None,
        // It was put there for the hook, which has read it and brings it back.
        Data::Content if hook.stored.is_none() && live.release().is_none() && carries_over(wanted, live) => None,
        Data::UnknownClaims => Some(Problem::DataLoss(data)),
        _ if hook.stored.is_some() || !live.is_hook() => Some(Problem::DataBecomesHook),
        _ => Some(Problem::DataLoss(data)),
    }
}

fn carries_over(hook: &Object, secret: &LiveObject) -> bool {
    let written = drift::wanted(hook);
    let successor: SecretData = read(&written);
    let is_carried = |held: SecretData| held.data.iter().all(|(key, value)| successor.data.get(key) == Some(value));
    !hook.is_deleted_after_it_ran() && read_exactly(&secret.body).is_some_and(is_carried)
}
