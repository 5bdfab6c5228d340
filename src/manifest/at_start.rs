//! The Secrets and ConfigMaps that a workload's containers read only when they start.

use serde_json::Value as Json;

use super::repeats::list;
use super::workload::pod_template;
use super::{Object, ObjectRef, drift};

pub fn changes_content(old: &Object, new: &Object) -> bool {
    let [old, new] = [old, new].map(drift::wanted);
    old["data"] != new["data"] || old["binaryData"] != new["binaryData"]
}

/// Whether the pods of `workload` go on with the former content of `source` until someone restarts them: they take
/// variables from it, or mount a part of it by `subPath`. Other mounts follow a change.
pub fn keeps_former_content(workload: &Json, source: &ObjectRef) -> bool {
    let [whole, key, volume, name] = match source.kind.as_str() {
        "Secret" => ["secretRef", "secretKeyRef", "secret", "secretName"],
        _ => ["configMapRef", "configMapKeyRef", "configMap", "name"],
    };
    let pod = &pod_template(workload)["spec"];
    let is_frozen_mount = |mount: &Json| {
        let projects_it =
            |one: &Json| list(&one["projected"]["sources"]).iter().any(|part| part[volume]["name"] == *source.name);
        let is_it =
            |one: &Json| one["name"] == mount["name"] && (one[volume][name] == *source.name || projects_it(one));
        let is_part = |field| mount[field].as_str().is_some_and(|path| !path.is_empty());
        (is_part("subPath") || is_part("subPathExpr")) && list(&pod["volumes"]).iter().any(is_it)
    };
    let reads = |container: &Json| {
        list(&container["envFrom"]).iter().any(|entry| entry[whole]["name"] == *source.name)
            || list(&container["env"]).iter().any(|entry| entry["valueFrom"][key]["name"] == *source.name)
            || list(&container["volumeMounts"]).iter().any(is_frozen_mount)
    };
    list(&pod["containers"]).iter().chain(list(&pod["initContainers"])).any(reads) && !is_reloaded(workload)
}

/// Reloader and Wave restart a workload that asks for it.
fn is_reloaded(workload: &Json) -> bool {
    let annotations = [workload, pod_template(workload)].map(|part| part["metadata"]["annotations"].as_object());
    let asks = |key: &str| key.contains("reloader.stakater.com/") || key.starts_with("wave.pusher.com/");
    annotations.into_iter().flatten().flatten().any(|(key, value)| asks(key) && *value != "false")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn variables_and_sub_paths_are_read_once() {
        let source = ObjectRef { kind: "Secret".into(), name: "login".into(), ..ObjectRef::default() };
        let whole = json!({"envFrom": [{"secretRef": {"name": "login"}}]});
        for (container, annotations, want) in [
            (whole.clone(), json!({}), true),
            (whole, json!({"reloader.stakater.com/auto": "true"}), false),
            (json!({"env": [{"valueFrom": {"secretKeyRef": {"name": "login"}}}]}), json!({}), true),
            (json!({"envFrom": [{"configMapRef": {"name": "login"}}]}), json!({}), false),
            (json!({"volumeMounts": [{"name": "a", "subPath": "key"}]}), json!({}), true),
            (json!({"volumeMounts": [{"name": "a"}]}), json!({}), false),
            (json!({"volumeMounts": [{"name": "b", "subPathExpr": "$(KEY)"}]}), json!({}), true),
        ] {
            let projected = json!({"name": "b", "projected": {"sources": [{"secret": {"name": "login"}}]}});
            let volumes = json!([{"name": "a", "secret": {"secretName": "login"}}, projected]);
            let pod = json!({"containers": [container], "volumes": volumes});
            let workload = json!({"metadata": {"annotations": annotations}, "spec": {"template": {"spec": pod}}});
            assert_eq!(keeps_former_content(&workload, &source), want, "{workload}");
        }
    }
}
