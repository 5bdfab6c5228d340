//! The objects about which Helm's own `--wait` is wrong.

use k8s_openapi::api::apps::v1::{DaemonSetStatus, DeploymentStatus};
use serde_json::Value as Json;

use super::crd_change::schema_of;
use super::{LiveObject, Object, ObjectRef, Readiness, WorkloadSpec, readiness};

/// Helm 3 waits for all pods but `maxUnavailable`, which may be none.
pub fn may_pass_with_no_pod(workload: &Object) -> bool {
    let spec: WorkloadSpec = workload.spec();
    if workload.id.is("apps", "DaemonSet") {
        return spec.rolls();
    }
    let (strategy, replicas) = (&workload.body["spec"]["strategy"]["rollingUpdate"], spec.replicas.unwrap_or(1));
    let (spare, surge) = (&strategy["maxUnavailable"], &strategy["maxSurge"]);
    // With no surge, a share that rounds down to no pod stands for one.
    let is_the_only_one = replicas == 1 && (*surge == 0 || *surge == "0%");
    let is_all = *spare == "100%" || spare.as_i64().is_some_and(|spare| spare >= replicas) || is_the_only_one;
    workload.id.is("apps", "Deployment") && is_all
}

/// Ready once one pod of the newest template is available, or none is wanted.
pub fn first_new_pod(id: &ObjectRef, live: &LiveObject) -> Readiness {
    let count = |pods: Option<i32>| pods.unwrap_or(0);
    let (seen, available, old) = if id.is("apps", "DaemonSet") {
        let status: DaemonSetStatus = live.status();
        let old = status.current_number_scheduled.saturating_sub(count(status.updated_number_scheduled));
        (status.observed_generation, status.number_available, old)
    } else {
        let status: DeploymentStatus = live.status();
        let old = count(status.replicas).saturating_sub(count(status.updated_replicas));
        (status.observed_generation, status.available_replicas, old)
    };
    if seen >= live.metadata.generation && count(available) > old {
        Readiness::Ready
    } else {
        readiness(id, live, false)
    }
}

/// Helm 4 never takes such a resource for ready.
pub fn has_generation_as_text(body: &Json) -> bool {
    body["status"]["observedGeneration"].is_string()
}

/// Whether its controller will give `object` such a status.
pub fn will_have_generation_as_text(object: &Object, crd: &Json) -> bool {
    let version = object.api_version.rsplit('/').next().unwrap_or_default();
    let status = schema_of(crd, version).map_or(&Json::Null, |schema| &schema["properties"]["status"]);
    status["properties"]["observedGeneration"]["type"] == "string"
        || status["default"]["observedGeneration"].is_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn workload(kind: &str, spec: Json) -> Object {
        Object::parse(&json!({"apiVersion": "apps/v1", "kind": kind, "spec": spec}).to_string(), "").unwrap().remove(0)
    }

    #[test]
    fn helm_3_waits_for_no_pod_if_all_may_be_unavailable() {
        for (replicas, spare, want) in
            [(1, json!(1), true), (2, json!(1), false), (9, json!("100%"), true), (1, json!(null), false)]
        {
            let spec = json!({"replicas": replicas, "strategy": {"rollingUpdate": {"maxUnavailable": spare}}});
            assert_eq!(may_pass_with_no_pod(&workload("Deployment", spec)), want, "{replicas} {spare}");
        }
        assert!(may_pass_with_no_pod(&workload("Deployment", json!({"strategy": {"rollingUpdate": {"maxSurge": 0}}}))));
        assert!(may_pass_with_no_pod(&workload("DaemonSet", json!({}))));
    }

    #[test]
    fn an_old_pod_does_not_pass_for_the_first_new_one() {
        for (wanted, [all, updated, available], want) in
            [(3, [3, 3, 1], true), (3, [3, 2, 1], false), (1, [1, 1, 0], false), (0, [0, 0, 0], true)]
        {
            let status = json!({"replicas": all, "updatedReplicas": updated, "availableReplicas": available});
            let live = json!({"spec": {"replicas": wanted}, "status": status}).into();
            assert_eq!(
                first_new_pod(&workload("Deployment", json!({})).id, &live) == Readiness::Ready,
                want,
                "{status}"
            );
        }
    }
}
