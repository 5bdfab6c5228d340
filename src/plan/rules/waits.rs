//! What orch waits for around helm, since helm does not.

use std::collections::HashSet;

use crate::manifest::workload::pod_template;
use crate::manifest::{LiveObject, Manifest, Object, ObjectRef, Readiness, readiness, waiting};
use crate::plan::{Problem, Refusal, ReleasePlan, Situation, Trouble};

#[derive(Clone, Debug, PartialEq)]
pub struct Awaited {
    pub id: ObjectRef,
    pub until: Until,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Until {
    Ready,
    FirstNewPod,
}

impl Awaited {
    /// Whether a missing object is a fault is for verification to say.
    pub fn state(&self, live: Option<&LiveObject>) -> Readiness {
        match (live, self.until) {
            (None, _) => Readiness::Ready,
            (Some(live), Until::Ready) => readiness(&self.id, live, false),
            (Some(live), Until::FirstNewPod) => waiting::first_new_pod(&self.id, live),
        }
    }
}

/// What `wait` promises, and helm's polling leaves open. Where that stands in for Helm 4's own wait, nothing less is
/// asked of the objects than that would have.
pub fn after_helm(plan: &ReleasePlan) -> Vec<Awaited> {
    if plan.situation.goes_back_to_trouble() {
        return Vec::new();
    }
    let Situation { release, base, wanted, .. } = &plan.situation;
    let stands_in = plan.troubles.iter().any(|trouble| matches!(trouble.problem, Problem::EndlessWait { .. }));
    let polls = release.settings.waits && !plan.situation.waits_by_watching();

    let until = |object: &Object| {
        let is_old = |old: &Object| old.id == object.id && pod_template(&old.body) == pod_template(&object.body);
        if stands_in {
            (object.starts_programs() && !release.policy.ignores_health_of(&object.id)).then_some(Until::Ready)
        } else {
            let is_new = || plan.situation.history.is_unsettled() || !base.objects.iter().any(is_old);
            (polls && waiting::may_pass_with_no_pod(object) && is_new()).then_some(Until::FirstNewPod)
        }
    };
    wanted.objects.iter().filter_map(|object| Some(Awaited { id: object.id.clone(), until: until(object)? })).collect()
}

/// Where helm has not waited on the way back: the workloads that were ready before the run. An edit that orch restores
/// after helm may be what made them so.
pub fn after_going_back(plan: &ReleasePlan) -> Vec<Awaited> {
    let Situation { release, wanted, apis, .. } = &plan.situation;
    let is_due = release.settings.waits && plan.situation.goes_back_to_trouble();
    let Some(undo) = release.undo.as_ref().filter(|undo| is_due && !undo.entry.header.unsettled) else {
        return Vec::new();
    };
    let was_ready = |id: &&ObjectRef| id.keeps_pods() && !undo.entry.unready.contains(&apis.canonical(id));
    let ids = wanted.objects.iter().map(|object| &object.id).filter(was_ready);
    ids.map(|id| Awaited { id: id.clone(), until: Until::Ready }).collect()
}

/// One object of each kind and namespace that helm will write, if a webhook may not be up yet.
pub fn webhook_probes(plan: &ReleasePlan, follows_a_new_webhook: bool) -> Vec<&Object> {
    let has_met_one = |trouble: &Trouble| matches!(&trouble.problem, Problem::Unchecked { message, .. } if Refusal::names_silent_webhook(message));
    if !follows_a_new_webhook && !plan.troubles.iter().any(has_met_one) {
        return Vec::new();
    }

    let Situation { apis, wanted, .. } = &plan.situation;
    let written: HashSet<_> = plan.effects.creates.iter().chain(&plan.effects.changes).collect();
    let mut kinds = HashSet::new();
    let is_probe = |object: &&Object| {
        let ObjectRef { namespace, kind, group, .. } = object.id.clone();
        !object.id.is_crd() && written.contains(&apis.canonical(&object.id)) && kinds.insert((namespace, kind, group))
    };
    wanted.deployed().filter(is_probe).collect()
}

pub fn webhooks_of(manifest: &Manifest) -> impl Iterator<Item = &str> {
    let configurations = manifest.deployed().filter(|object| object.id.group == "admissionregistration.k8s.io");
    configurations
        .filter_map(|object| object.body["webhooks"].as_array())
        .flatten()
        .filter_map(|hook| hook["name"].as_str())
}

/// The change may be just what mends the release's own webhook.
pub fn brings_webhook(plan: &ReleasePlan, name: &str) -> bool {
    plan.situation.manifests().into_iter().flat_map(webhooks_of).any(|own| own == name)
}
