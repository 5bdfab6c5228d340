//! Stands in for the kubelet: a pod runs, or in a Job succeeds, unless an image's name holds `broken`.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::api::{Api, text};

/// Runs until the cluster's folder is gone.
pub fn start(api: Api) {
    std::thread::spawn(move || {
        while api.socket.exists() {
            // A pod may be deleted at any moment. The next round sees what is left.
            let _ = start_pods(&api);
            std::thread::sleep(Duration::from_millis(200));
        }
    });
}

fn start_pods(api: &Api) -> Result<()> {
    let pending = api.list("/api/v1/pods?fieldSelector=status.phase%3DPending&resourceVersion=0")?;
    for pod in pending.iter().filter(|pod| pod["status"]["containerStatuses"].is_null()) {
        let (namespace, name) = (text(pod, "/metadata/namespace"), text(pod, "/metadata/name"));
        api.patch(&format!("/api/v1/namespaces/{namespace}/pods/{name}/status"), &json!({"status": status_of(pod)}))?;
    }
    Ok(())
}

fn status_of(pod: &Json) -> Json {
    let containers = pod["spec"]["containers"].as_array().map_or(&[][..], Vec::as_slice);
    let (phase, state) = match (pod["spec"]["restartPolicy"] == "Always", cannot_start(pod)) {
        (true, false) => ("Running", json!({"running": {}})),
        (true, true) => ("Pending", json!({"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}})),
        (false, false) => ("Succeeded", json!({"terminated": {"exitCode": 0, "reason": "Completed"}})),
        (false, true) => ("Failed", json!({"terminated": {"exitCode": 1, "reason": "Error"}})),
    };
    let ready = phase == "Running";
    let status = |container: &Json| {
        let (name, image) = (&container["name"], &container["image"]);
        json!({"name": name, "image": image, "imageID": "", "restartCount": 0, "ready": ready, "state": state})
    };
    let since = &pod["metadata"]["creationTimestamp"];
    json!({
        "phase": phase,
        "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": since}],
        "containerStatuses": containers.iter().map(status).collect::<Vec<_>>(),
    })
}

/// Takes a pod, or a template of one.
pub fn cannot_start(pod: &Json) -> bool {
    let mut containers = pod["spec"]["containers"].as_array().into_iter().flatten();
    containers.any(|container| text(container, "/image").contains("broken"))
}
