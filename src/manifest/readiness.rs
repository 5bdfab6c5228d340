//! Whether a live object does its work yet, and if not, why.

use serde_json::Value as Json;

use super::object::{ObjectRef, items, text};

#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    Ready,
    Waiting(String),
    /// Waiting longer will not help.
    Failed(String),
}

fn condition<'a>(live: &'a Json, kind: &str) -> &'a Json {
    items(live, "/status/conditions").iter().find(|condition| condition["type"] == kind).unwrap_or(&Json::Null)
}

/// Built-in kinds that are no workload are ready once they exist. A running Job counts only under `wait_for_jobs`.
pub fn readiness(id: &ObjectRef, live: &Json, wait_for_jobs: bool) -> Readiness {
    let number = |pointer: &str| live.pointer(pointer).and_then(Json::as_i64);
    let status = |field: &str| live["status"][field].as_i64().unwrap_or(0);
    let holds = |kind: &str| condition(live, kind)["status"] == "True";
    let until = |done: bool, what: &str| if done { Readiness::Ready } else { Readiness::Waiting(what.to_owned()) };
    let counted = |counts: &[(&str, i64, i64)]| match counts.iter().find(|(_, have, want)| have < want) {
        _ if status("observedGeneration") < number("/metadata/generation").unwrap_or(0) => {
            Readiness::Waiting("its controller has not seen the change".into())
        }
        Some((what, have, want)) => Readiness::Waiting(format!("{have} of {want} pods are {what}")),
        None => Readiness::Ready,
    };
    let replicas = number("/spec/replicas").unwrap_or(1);
    let rolls = text(live, "/spec/updateStrategy/type") != "OnDelete";
    match (id.group.as_str(), id.kind.as_str()) {
        ("apps", "Deployment") if live["spec"]["paused"] == true => Readiness::Ready,
        ("apps", "Deployment") => match counted(&[
            ("updated", status("updatedReplicas"), replicas.max(status("replicas"))),
            ("available", status("availableReplicas"), replicas),
        ]) {
            Readiness::Waiting(what)
                if condition(live, "Progressing")["reason"] == "ProgressDeadlineExceeded"
                    && Some(status("observedGeneration")) == number("/metadata/generation") =>
            {
                Readiness::Failed(format!("{what}, and its progress deadline has passed"))
            }
            other => other,
        },
        ("apps", "StatefulSet") => {
            let held_back = number("/spec/updateStrategy/rollingUpdate/partition").unwrap_or(0);
            let due = if rolls { replicas.saturating_sub(held_back) } else { 0 };
            counted(&[("updated", status("updatedReplicas"), due), ("ready", status("readyReplicas"), replicas)])
        }
        ("apps", "DaemonSet") => {
            let nodes = status("desiredNumberScheduled");
            let updated = ("updated", status("updatedNumberScheduled"), if rolls { nodes } else { 0 });
            counted(&[updated, ("available", status("numberAvailable"), nodes)])
        }
        ("apps", "ReplicaSet") | ("", "ReplicationController") => {
            counted(&[("ready", status("readyReplicas"), replicas)])
        }
        ("batch", "Job") if holds("Failed") => {
            Readiness::Failed(text(condition(live, "Failed"), "/message").to_owned())
        }
        ("batch", "Job") => {
            until(!wait_for_jobs || holds("Complete") || live["spec"]["suspend"] == true, "it has not finished")
        }
        ("", "Pod") if live["status"]["phase"] == "Failed" => Readiness::Failed("it failed".into()),
        ("", "Pod") => until(holds("Ready") || live["status"]["phase"] == "Succeeded", "it is not ready"),
        _ if id.is_crd() => until(holds("Established"), "it is not established"),
        _ if id.is_built_in() => Readiness::Ready,
        _ => by_conventions(live),
    }
}

/// A custom resource, by the conventions of kstatus. One that reports nothing is ready.
fn by_conventions(live: &Json) -> Readiness {
    let is_stale =
        |seen: &Json| seen.as_i64().zip(live["metadata"]["generation"].as_i64()).is_some_and(|(seen, now)| seen < now);
    let [stalled, reconciling, ready] = ["Stalled", "Reconciling", "Ready"].map(|kind| condition(live, kind));
    let told = |condition: &Json| {
        let state = format!("{} is {}", text(condition, "/type"), text(condition, "/status"));
        let parts = [&state, text(condition, "/reason"), text(condition, "/message")];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(": ")
    };
    if is_stale(&live["status"]["observedGeneration"]) {
        Readiness::Waiting("its controller has not seen the change".into())
    } else if stalled["status"] == "True" && !is_stale(&stalled["observedGeneration"]) {
        Readiness::Failed(told(stalled))
    } else if reconciling["status"] == "True" {
        Readiness::Waiting(told(reconciling))
    } else if ready.is_null() || ready["status"] == "True" {
        Readiness::Ready
    } else {
        Readiness::Waiting(told(ready))
    }
}

/// Whether `pod` belongs to `workload`, as the chart wrote that.
pub fn selects(id: &ObjectRef, workload: &Json, pod: &Json) -> bool {
    let labels = &pod["metadata"]["labels"];
    match id.kind.as_str() {
        "Pod" => pod["metadata"]["name"] == *id.name,
        "Job" => labels["job-name"] == *id.name,
        _ => workload["spec"]["template"]["metadata"]["labels"]
            .as_object()
            .is_some_and(|wanted| !wanted.is_empty() && wanted.iter().all(|(key, value)| labels[key] == *value)),
    }
}

/// What is wrong with a pod, each with the container that it is about.
pub fn pod_troubles(pod: &Json) -> Vec<(Option<String>, String)> {
    let explain = |state: &Json| {
        let code = state["exitCode"].as_i64().map(|code| format!("exit code {code}")).unwrap_or_default();
        let parts = [text(state, "/reason"), &code, text(state, "/message")];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
    };
    let mut found = Vec::new();
    for status in ["/status/initContainerStatuses", "/status/containerStatuses"].iter().flat_map(|at| items(pod, at)) {
        let (state, last) = (&status["state"], &status["lastState"]["terminated"]);
        let now = match (&state["waiting"], &state["terminated"]) {
            _ if status["ready"] == true || state["terminated"]["exitCode"] == 0 => continue,
            (known @ Json::Object(_), _) | (_, known @ Json::Object(_)) => explain(known),
            _ => "running, but not ready".to_owned(),
        };
        let before = if last.is_object() { format!(" (last run: {})", explain(last)) } else { String::new() };
        found.push((Some(text(status, "/name").to_owned()), now + &before));
    }
    let (scheduled, phase) = (condition(pod, "PodScheduled"), text(pod, "/status/phase"));
    if scheduled["status"] == "False" {
        found.push((None, explain(scheduled)));
    } else if found.is_empty() && matches!(phase, "Pending" | "Failed") {
        found.push((None, format!("{phase} {}", explain(&pod["status"])).trim_end().to_owned()));
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn deployment(status: Json) -> Readiness {
        let id = ObjectRef { group: "apps".into(), kind: "Deployment".into(), ..ObjectRef::default() };
        readiness(&id, &json!({"metadata": {"generation": 2}, "spec": {"replicas": 1}, "status": status}), false)
    }

    #[test]
    fn an_old_pod_that_still_serves_does_not_make_a_deployment_ready() {
        let status =
            |total| json!({"observedGeneration": 2, "replicas": total, "updatedReplicas": 1, "availableReplicas": 1});
        assert_eq!(deployment(status(2)), Readiness::Waiting("1 of 2 pods are updated".into()));
        assert_eq!(deployment(status(1)), Readiness::Ready);
    }

    #[test]
    fn a_status_from_before_the_change_does_not_count() {
        let status = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
        assert_eq!(deployment(status), Readiness::Waiting("its controller has not seen the change".into()));
    }

    #[test]
    fn a_custom_resource_goes_by_its_conditions() {
        let with = |kind: &str, status: &str| json!({"conditions": [{"type": kind, "status": status}]});
        for (status, want) in [
            (json!(null), "Ready"),
            (with("Ready", "True"), "Ready"),
            (with("Synced", "False"), "Ready"),
            (with("Ready", "Unknown"), "Waiting"),
            (with("Reconciling", "True"), "Waiting"),
            (json!({"observedGeneration": 1}), "Waiting"),
            (with("Stalled", "True"), "Failed"),
        ] {
            let got = by_conventions(&json!({"metadata": {"generation": 2}, "status": status}));
            assert!(format!("{got:?}").starts_with(want), "{status}: {got:?}");
        }
    }

    #[test]
    fn a_crashing_container_is_explained_with_its_last_run() {
        let (state, last) = (
            json!({"waiting": {"reason": "CrashLoopBackOff"}}),
            json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}}),
        );
        let pod = json!({"status": {"containerStatuses": [{"name": "main", "state": state, "lastState": last}]}});
        let want = "CrashLoopBackOff (last run: OOMKilled: exit code 137)";
        assert_eq!(pod_troubles(&pod), [(Some("main".to_owned()), want.to_owned())]);
    }
}
