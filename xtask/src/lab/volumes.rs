//! Stands in for a volume provisioner: each new claim is bound at once, so that a wait for it ends.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::api::{Api, text};

/// Runs until the cluster's folder is gone.
pub fn start(api: Api) {
    std::thread::spawn(move || {
        while api.socket.exists() {
            // A new watch begins with all claims, so an error loses none.
            let _ = bind_claims(&api);
            std::thread::sleep(Duration::from_millis(200));
        }
    });
}

fn bind_claims(api: &Api) -> Result<()> {
    for event in api.watch("/api/v1/persistentvolumeclaims")? {
        if event["type"] == "ADDED" && event["object"]["status"]["phase"] == "Pending" {
            let namespace = text(&event, "/object/metadata/namespace");
            let name = text(&event, "/object/metadata/name");
            let path = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}/status");
            api.patch(&path, &json!({"status": {"phase": "Bound"}}))?;
        }
    }
    Ok(())
}
