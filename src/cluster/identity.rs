//! Tells whether two contexts lead to one cluster.
//!
//! The uid of `kube-system` settles it. Without the right to read that, only the way there is known, and that leaves
//! doubt: one cluster has many accounts, and a gateway picks one of many clusters by the account.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube::api::GetParams;
use kube::core::PartialObjectMeta;

use super::client::Client;
use super::way::Way;
use super::{Address, ApiError};
use crate::plan::neighbours::ClusterIdentity;

#[derive(Clone, Debug)]
pub struct Identity {
    uid: Option<String>,
    way: Arc<Way>,
}

impl Identity {
    pub(super) async fn ask(client: &Client, way: &Arc<Way>) -> Result<Self, ApiError> {
        let system = Address::of::<Namespace>("", "kube-system");
        let request = system.requests().get_metadata(&system.id.name, &GetParams::default());
        let uid = match client.find::<PartialObjectMeta>(request).await {
            Ok(found) => found.and_then(|namespace| namespace.metadata.uid),
            Err(error) if error.is_forbidden() => None,
            Err(error) => return Err(error),
        };
        Ok(Self { uid, way: way.clone() })
    }

    /// Of a cluster that has not been asked.
    pub(super) fn by_way(way: &Arc<Way>) -> Self {
        Self { uid: None, way: way.clone() }
    }

    fn by_uid(&self, other: &Self) -> Option<bool> {
        Some(self.uid.as_ref()? == other.uid.as_ref()?)
    }

    pub fn is_certain(&self) -> bool {
        self.uid.is_some()
    }

    /// What a saved plan notes. It must hold in another job, and so owes nothing to the login.
    pub fn lasting(&self) -> &str {
        self.uid.as_deref().unwrap_or(self.as_written())
    }

    pub fn as_written(&self) -> &str {
        &self.way.as_written
    }
}

impl ClusterIdentity for Identity {
    fn is(&self, other: &Self) -> bool {
        self.by_uid(other).unwrap_or_else(|| self.way.is_same_as(&other.way))
    }

    fn resembles(&self, other: &Self) -> bool {
        self.by_uid(other).unwrap_or_else(|| self.way.resembles(&other.way))
    }

    fn differs_from(&self, other: &Self) -> bool {
        self.by_uid(other) == Some(false)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::super::Access;
    use super::super::route::Kubeconfigs;
    use super::*;
    use crate::fetch::testing::Bench;

    /// `changes` are to the context's name, cluster and user.
    fn identity(uid: Option<&str>, changes: &Json) -> Identity {
        let cluster = json!({"server": "https://127.0.0.1:1/k8s", "certificate-authority-data": "Q0E="});
        let mut entries = json!({"name": "a", "cluster": cluster, "user": {"token": "one"}});
        json_patch::merge(&mut entries, changes);
        let config = json!({
            "current-context": entries["name"],
            "contexts": [{"name": entries["name"], "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": entries["cluster"]}],
            "users": [{"name": "u", "user": entries["user"]}],
        });

        let mut bench = Bench::new();
        bench.write("kubeconfig", &config.to_string());
        bench.set("KUBECONFIG", "kubeconfig");
        let route = Kubeconfigs::new(bench.surroundings.clone()).route(&Access::default()).unwrap();
        Identity { uid: uid.map(str::to_owned), way: route.way.clone() }
    }

    #[test]
    fn uids_decide_and_without_them_only_the_very_same_way_is_the_same_cluster() {
        let elsewhere = json!({"server": "https://127.0.0.1:2/k8s", "certificate-authority-data": "WA=="});
        for (changes, is, resembles) in [
            (json!({"name": "b"}), true, true),
            (json!({"cluster": {"server": "https://127.0.0.1:1/k8s/"}}), true, true),
            (json!({"user": {"token": "two"}}), false, true),
            (json!({"user": {"client-certificate-data": "WA=="}}), false, true),
            (json!({"user": {"as-groups": ["west"]}}), false, true),
            (json!({"user": {"exec": {"command": "tsh", "args": ["west"]}}}), false, true),
            (json!({"cluster": {"tls-server-name": "west"}}), false, true),
            (json!({"cluster": {"server": "https://localhost:1/k8s"}}), false, true),
            (json!({"cluster": {"server": "https://127.0.0.1:1/west"}}), false, false),
            (json!({"cluster": elsewhere}), false, false),
        ] {
            let likeness = |uids: [Option<&str>; 2]| {
                let (first, second) = (identity(uids[0], &json!({})), identity(uids[1], &changes));
                (first.is(&second), first.resembles(&second), first.differs_from(&second))
            };
            assert_eq!(likeness([None, None]), (is, resembles, false), "{changes}");
            assert_eq!(likeness([Some("1"), None]), (is, resembles, false), "{changes}");
            assert_eq!(likeness([Some("1"), Some("1")]), (true, true, false), "{changes}");
            assert_eq!(likeness([Some("1"), Some("2")]), (false, false, true), "{changes}");
        }
    }
}
