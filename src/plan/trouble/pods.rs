//! Pods that hold up the rollout of a StatefulSet.

use jiff::Timestamp;
use serde_json::Value as Json;

use crate::manifest::{drift, images, items, text};
use crate::plan::{Facts, Intent, ObjectFacts, Problem, Trouble};

/// Only another image ends these.
const BAD_IMAGE: [&str; 3] = ["ImagePullBackOff", "ErrImagePull", "InvalidImageName"];
const BAD_START: [&str; 3] = ["CrashLoopBackOff", "CreateContainerConfigError", "RunContainerError"];

/// A StatefulSet replaces a pod only once it is ready, so one that cannot start stays as it is.
pub(super) fn stuck_pods(facts: &Facts, set: &ObjectFacts) -> Vec<Trouble> {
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
