//! Secrets and ConfigMaps of a cluster.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::Value as Json;

use super::reference::{Reference, entry};
use super::{Client, bytes_value};
use crate::cluster::{Access, Address, ApiError, Cluster, Clusters};
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Diagnostic, Result};
use crate::process::Surroundings;
use crate::value::Value;

/// vals knows nothing of `HELM_KUBECONTEXT` and its kin, which would lead to another cluster or user.
fn without_helms_settings(surroundings: &Surroundings) -> Surroundings {
    let helms = surroundings.variables().keys().filter(|name| name.starts_with("HELM_"));
    helms.fold(surroundings.clone(), |rest, name| rest.with_variable(name, ""))
}

pub(super) struct Kubernetes {
    client: Arc<Client>,
    clusters: Clusters,
}

impl Kubernetes {
    pub fn new(client: Arc<Client>) -> Self {
        Self { clusters: Clusters::new(&without_helms_settings(&client.outside.surroundings)), client }
    }

    pub fn forget_failures(&self) {
        self.clusters.forget_failures();
    }

    pub fn get(&self, reference: &Reference, secrets: &Resolved) -> Result<Value> {
        let parts: Vec<&str> = reference.path.split('/').collect();
        let (["v1", kind @ ("Secret" | "ConfigMap"), namespace, name, key @ ..], 4..=5) =
            (parts.as_slice(), parts.len())
        else {
            return Err(Diagnostic::new("its path has the wrong form")
                .hint("write `v1/Secret/NAMESPACE/NAME/KEY`, or the same with `ConfigMap`"));
        };
        let data = self.client.fetched.get(reference.cache_key("map", &parts[..4].join("/")), || {
            self.object_data(reference, kind, namespace, name)
        })?;
        match key {
            [key] => entry(&data, key).cloned(),
            _ if !reference.fragment.is_empty() => reference.select(&data),
            _ => {
                data.add_to(secrets);
                Ok(Json::from(&data).to_string().into())
            }
        }
    }

    fn object_data(&self, reference: &Reference, kind: &str, namespace: &str, name: &str) -> Result<Value> {
        // A kubeconfig with nothing in it leads to the pod's own service account.
        let in_cluster = reference.parameters.contains_key("inCluster");
        let kubeconfig = if in_cluster { Some("/dev/null") } else { reference.parameter("kubeConfigPath") };
        let kubeconfig = kubeconfig.map(|path| reference.folder.join(path).to_string_lossy().into_owned());
        let context = reference.parameter("kubeContext").filter(|_| !in_cluster).unwrap_or_default();
        let access = Access::new(context, |flag| kubeconfig.clone().filter(|_| flag == "--kubeconfig"));
        let read = async { Ok(data_of(&*self.clusters.get(&access).await?, kind, namespace, name).await?) };
        let missing = || Diagnostic::new(format!("there is no {kind} `{name}` in the namespace `{namespace}`"));
        let data = self.client.outside.wait(read)?.ok_or_else(missing)?;
        Ok(data.iter().map(|(key, bytes)| (key.as_str(), bytes_value(bytes.clone()))).collect())
    }
}

/// Nothing if the object does not exist.
async fn data_of(
    cluster: &Cluster,
    kind: &str,
    namespace: &str,
    name: &str,
) -> Result<Option<Vec<(String, Vec<u8>)>>, ApiError> {
    if kind == "Secret" {
        let secret = cluster.get_as::<Secret>(&Address::of::<Secret>(namespace, name)).await?;
        return Ok(secret.map(|secret| secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect()));
    }
    let map = cluster.get_as::<ConfigMap>(&Address::of::<ConfigMap>(namespace, name)).await?;
    Ok(map.map(|map| map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes())).collect()))
}
