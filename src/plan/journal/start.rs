//! Where a change begins: what serves, and the objects that helm's rollback alone would not restore.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use serde_json::{Value as Json, json};

use super::Former;

use crate::manifest::{
    LiveObject, Metadata, Object, ObjectRef, RELEASE_NAME, RELEASE_NAMESPACE, Readiness, Scale, drift, managers,
    readiness, repeats, revert, rewrite,
};
use crate::plan::deletion::{Data, ORIGIN, data_in, is_adopted};
use crate::plan::{CrdFacts, CrdState, Facts, Goal, Live, ObjectFacts, Ownership, Situation, Trouble};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Start {
    pub serving: Option<u32>,
    pub is_unsettled: bool,
    pub unready: Vec<ObjectRef>,
    pub manifest: Option<String>,
    pub objects: Vec<Former>,
    pub created: Vec<ObjectRef>,
    pub lasting: Vec<Object>,
    pub missing: Vec<ObjectRef>,
}

impl Start {
    /// As far as the records tell.
    pub fn of_records(situation: &Situation) -> Self {
        let history = &situation.history;
        let serving = history.last_good().or(history.latest()).filter(|_| history.is_installed());
        let is_unsettled = serving.is_some_and(|revision| revision.has_failed() || revision.incomplete);
        Self { serving: serving.map(|revision| revision.number), is_unsettled, ..Self::default() }
    }

    pub fn of_facts(situation: &Situation, facts: &Facts, troubles: &[Trouble]) -> Self {
        let mut start = Self::of_records(situation);
        let base = situation.history.base_for(situation.goal());
        let is_base = base.map(|base| base.number) == start.serving;
        // A repair may edit the record.
        if is_base && start.serving.is_some() && !troubles.is_empty() {
            start.manifest = Some(rewrite::text_of(&situation.base.objects));
        }
        let unserved = if facts.runs_helm { start.allow_for_failures(situation, facts) } else { HashSet::new() };

        let troubled: HashSet<_> = troubles.iter().filter_map(|trouble| trouble.object.as_ref()).collect();
        let hooks: HashMap<_, _> = facts.hooks.iter().filter_map(|hook| Some((&hook.id, hook.wanted?))).collect();
        let listed: HashSet<_> = facts.objects.iter().map(|object| &object.id).collect();
        let is_no_hook_yet = |hook: &&ObjectFacts| hook.lasting().is_some_and(|live| !live.is_hook());
        let replaced = facts.hooks.iter().filter(is_no_hook_yet).filter(|hook| !listed.contains(&hook.id));

        for object in facts.objects.iter().chain(replaced) {
            let is_troubled = troubled.contains(&object.id);
            let is_made_by_another = matches!(object.ownership, Ownership::Other(_)) && !is_adopted(object);
            if (object.live == Live::Absent || object.wanted.is_none() && is_made_by_another) && facts.runs_helm {
                let is_new = object.stored.is_none() || unserved.contains(&object.id);
                match (object.stored, object.wanted) {
                    (_, Some(wanted)) if is_new => {
                        start.created.push(object.id.clone());
                        start.lasting.extend(outlasts_way_back(object).then(|| wanted.clone()));
                    }
                    (Some(_), _) => start.missing.push(object.id.clone()),
                    (None, _) => {}
                }
            }
            if object.stored.is_some() && object.id.keeps_pods() && !has_ready_pods(object) {
                start.unready.push(object.id.clone());
            }
            let Some(live) = object.lasting() else { continue };
            let is_beyond_helm = || match object.stored {
                Some(stored) => {
                    // A second try at going back leaves what the first has missed of data.
                    let is_data = object.id.holds_data() && !object.id.is_crd();
                    (object.id.is_scalable() || is_data) && object.changes()
                        || object.wanted.is_some_and(|wanted| repeats::dropped_secret_key(wanted, stored).is_some())
                        // It may have fields that no manifest names.
                        || is_adopted(object) && object.changes()
                        || object.wanted.is_none() && managers::has_others_fields(live)
                        || object.ownership != Ownership::Ours
                        || situation.history.is_unsettled()
                        || drift::differs(stored, &live.body)
                }
                None => true,
            };
            if is_troubled || facts.runs_helm && is_beyond_helm() {
                let written = written(situation, object, hooks.get(&object.id).copied());
                let earlier = object.earlier_versions().filter(|_| !object.id.is_crd());
                let served = earlier.map(|version| revert::written_by(version, &situation.release.owner)).collect();
                let disowned = object.disowned.as_ref().map(|version| version.text.clone());
                start.objects.push(Former { written, served, disowned, ..Former::of(&object.id, live) });
            }
        }

        let is_new = |crd: &&CrdFacts| matches!(crd.state, CrdState::Absent { .. }) && facts.will_write(crd);
        start.created.extend(facts.crds.iter().filter(is_new).map(|crd| crd.id.clone()).filter(ObjectRef::is_crd));
        start
    }

    /// A revision that has failed may serve, in whole or in part. Then the way back leads to it, and to each object in
    /// the version that is live. Going back to the last good one would undo more than the run has done. Returns the
    /// objects that are no part of what serves.
    fn allow_for_failures<'f>(&mut self, situation: &Situation, facts: &'f Facts) -> HashSet<&'f ObjectRef> {
        let history = &situation.history;
        let Some(latest) = history.latest().filter(|latest| latest.has_failed()) else { return HashSet::new() };

        let mut attempts: HashMap<ObjectRef, Vec<&Object>> = HashMap::new();
        for listing in situation.undone.listings() {
            attempts.entry(situation.apis.canonical(&listing.object.id)).or_default().push(listing.object);
        }
        let mut serving = Vec::new();
        let mut unserved = HashSet::new();
        let has_deployed = history.last_good().is_some();
        // A helm that was killed between its last two writes leaves none deployed, and the next starts from the newest.
        let starts_from_serving = history.base().map(|base| base.number) == self.serving;
        let mut is_as_stored = has_deployed && starts_from_serving && situation.goal() == Goal::Present;
        let was_whole = history.base_for(situation.goal()).is_some_and(|base| !base.has_failed());
        for object in &facts.objects {
            let attempted = attempts.get(&object.id).map_or(&[][..], Vec::as_slice);
            let is_gone = object.live == Live::Absent || matches!(object.ownership, Ownership::Other(_));
            let version = match object.lasting() {
                Some(live) if object.ownership == Ownership::Ours => live_version(object.stored, attempted, live),
                // helm has never got to it, or an uninstall has deleted it.
                _ if !was_whole && !matches!(object.live, Live::Forbidden(_)) => None,
                // A failed revision has dropped it. If one lists it, a person has deleted it.
                _ if is_gone && attempted.is_empty() => None,
                _ => object.stored,
            };
            is_as_stored &= version == object.stored;
            match version {
                Some(version) => serving.push(version.clone()),
                None => _ = unserved.insert(&object.id),
            }
        }

        if !is_as_stored {
            let has_anything = !serving.is_empty() || has_deployed;
            self.serving = has_anything.then_some(latest.number);
            self.is_unsettled = has_anything;
            self.manifest = has_anything.then(|| rewrite::text_of(&serving));
        }
        unserved
    }
}

/// It may not be deleted, but has no content that must stay with it.
fn outlasts_way_back(new: &ObjectFacts) -> bool {
    let is_content = new.id.holds_data() || new.id.is("", "Secret") && new.is_looked_up;
    !is_content && matches!(data_in(new), Some(Data::Kept | Data::Claims(_)))
}

fn has_ready_pods(workload: &ObjectFacts) -> bool {
    let is_ready = |live: &&LiveObject| readiness(&workload.id, live, false) == Readiness::Ready;
    workload.lasting().filter(is_ready).is_some_and(|live| Scale::of(&live.body).replicas() != Some(0))
}

/// The one that is nearest to the live object, which someone may have edited since. Of two that are as near, the one
/// that says more is the one that was applied.
fn live_version<'a>(stored: Option<&'a Object>, attempted: &[&'a Object], live: &LiveObject) -> Option<&'a Object> {
    // One that says less is near to anything, though helm may never have got to it.
    let has_left_a_trace = |version: &&Object| {
        let (own, found) = (drift::wanted(version), drift::found(version, &live.body));
        let is_live = |path: &str| own.pointer(path).is_some_and(|value| found.pointer(path) == Some(value));
        let changes = stored.map(|stored| json_patch::diff(&drift::wanted(stored), &own));
        found == own || changes.is_none_or(|changes| changes.iter().any(|change| is_live(change.path().as_str())))
    };
    attempted.iter().copied().filter(has_left_a_trace).chain(stored).max_by_key(|version| {
        let found = drift::found(version, &live.body);
        (Reverse(json_patch::diff(&found, &drift::wanted(version)).len()), found.to_string().len())
    })
}

/// What the run sends, with the marks of helm and orch.
fn written(situation: &Situation, object: &ObjectFacts, as_hook: Option<&Object>) -> Vec<Json> {
    let owned = |wanted: &Object| {
        let mut content = revert::written_by(wanted, &situation.release.owner);
        if object.stored.is_none() && situation.goal() == Goal::Present {
            json_patch::merge(&mut content, &json!({"metadata": {"annotations": {ORIGIN: "adopted"}}}));
        }
        content
    };
    object.wanted.map(owned).into_iter().chain(as_hook.map(revert::written)).collect()
}

impl Former {
    pub fn of(id: &ObjectRef, live: &LiveObject) -> Self {
        let mut body = live.body.clone();
        body.as_object_mut().map(|fields| fields.remove("status"));
        Self { id: id.clone(), live: body, ..Self::default() }
    }

    /// Only whose the object is, and who manages its fields.
    pub fn without_content(id: &ObjectRef, live: &LiveObject) -> Self {
        let mut body = json!({"metadata": {"managedFields": live.body["metadata"]["managedFields"]}});
        for name in [RELEASE_NAME, RELEASE_NAMESPACE, ORIGIN] {
            if let Some(value) = live.annotation(name) {
                body["metadata"]["annotations"][name] = value.into();
            }
        }
        Self { id: id.clone(), live: body, ..Self::default() }
    }

    pub fn has_content(&self) -> bool {
        self.live["kind"].is_string()
    }
}
