//! Kubernetes objects for `charts/raw`. A pod whose image holds `broken` never becomes ready.

use serde_json::{Value as Json, json};

pub fn object(api_version: &str, kind: &str, name: &str, mut rest: Json) -> Json {
    (rest["apiVersion"], rest["kind"], rest["metadata"]["name"]) = (api_version.into(), kind.into(), name.into());
    rest
}

pub fn config_map(name: &str, value: &str) -> Json {
    object("v1", "ConfigMap", name, json!({"data": {"value": value}}))
}

fn pod_template(name: &str, image: &str) -> Json {
    json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": image}]}})
}

pub fn deployment(name: &str, image: &str) -> Json {
    let spec =
        json!({"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": pod_template(name, image)});
    object("apps/v1", "Deployment", name, json!({"spec": spec}))
}

pub fn claim(name: &str, size: &str) -> Json {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
}

pub fn stateful_set(name: &str, size: &str) -> Json {
    let mut set = object("apps/v1", "StatefulSet", name, deployment(name, "db:1"));
    (set["spec"]["serviceName"], set["spec"]["volumeClaimTemplates"]) = (name.into(), json!([claim("data", size)]));
    set
}

pub fn job(name: &str, image: &str) -> Json {
    let mut template = pod_template(name, image);
    template["spec"]["restartPolicy"] = "Never".into();
    object("batch/v1", "Job", name, json!({"spec": {"backoffLimit": 0, "template": template}}))
}

/// Defines the kind `Widget` in `group`, with one string field.
pub fn crd(group: &str, version: &str, field: &str) -> Json {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {field: {"type": "string"}}}});
    let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": versions});
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("widgets.{group}"), json!({"spec": spec}))
}

/// Makes it a hook of the chart.
pub fn as_hook(mut object: Json, events: &str) -> Json {
    object["metadata"]["annotations"] = json!({"helm.sh/hook": events});
    object
}

/// A hook of the state file.
pub fn hook(event: &str, script: &str) -> Json {
    json!({"events": [event], "command": "sh", "args": ["-c", script]})
}

/// helmfile wants the keys of a state file unquoted, at the start of a line.
pub fn state_file(keys: Json) -> String {
    keys.as_object().unwrap().iter().map(|(key, value)| format!("{key}: {value}\n")).collect()
}
