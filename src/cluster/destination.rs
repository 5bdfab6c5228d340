//! Keeps a release on the cluster that was chosen for it, whatever happens to the kubeconfig later.

use std::fmt;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::route::Route;
use super::{Access, Clusters};
use crate::diagnostic::Result;

/// Where the kubeconfig led at one moment.
#[derive(Clone)]
pub struct Destination {
    access: Access,
    route: Arc<Route>,
}

/// Tells a cluster from any other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    /// The uid of `kube-system`.
    Uid(String),
    /// Without the right to read that, a digest of the server's address and authority.
    Address(String),
}

impl Identity {
    /// Only two uids tell clusters apart, since one cluster may have several addresses.
    pub fn may_be(&self, other: &Self) -> bool {
        self == other || !matches!((self, other), (Self::Uid(_), Self::Uid(_)))
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Uid(text) | Self::Address(text)) = self;
        out.write_str(text)
    }
}

impl Destination {
    pub fn context(&self) -> &str {
        &self.route.context
    }

    pub fn default_namespace(&self) -> &str {
        &self.route.namespace
    }

    pub fn server(&self) -> &str {
        &self.route.server
    }

    /// A kubeconfig with this context alone. It holds credentials.
    pub fn kubeconfig(&self) -> String {
        let route = &self.route;
        let name = if route.context.is_empty() { "orch" } else { &route.context };
        let mut user = json!(route.user);
        if let Some(provider) = &route.user.auth_provider {
            user["auth-provider"]["config"] = json!(provider.config);
        }
        let own = format!("{name} as captured by orch");
        let context: Json = json!({"cluster": own, "user": own, "namespace": route.namespace});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": context}],
            "clusters": [{"name": own, "cluster": route.cluster}],
            "users": [{"name": own, "user": user}],
        });
        config.to_string()
    }
}

/// Credentials may renew, and so do not count.
impl PartialEq for Destination {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|one| (&one.route.context, &one.route.namespace, &one.route.authority));
        ours == theirs
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.route.label())
    }
}

impl Clusters {
    /// Where the kubeconfig leads now.
    pub fn destination(&self, access: &Access) -> Result<Destination> {
        Ok(Destination { access: access.clone(), route: self.kubeconfigs.route(access)? })
    }

    /// The same context as the kubeconfig has it now, with its present credentials, if it still means that cluster.
    fn renewed(&self, destination: &Destination) -> Option<Arc<Route>> {
        let route = self.kubeconfigs.route(&destination.access.clone().in_context(destination.context())).ok()?;
        (route.authority == destination.route.authority).then_some(route)
    }

    /// Whether helm would not get there by the context's name any more.
    pub fn is_displaced(&self, destination: &Destination) -> bool {
        self.renewed(destination).is_none()
    }

    pub(super) fn route_to(&self, destination: &Destination) -> Arc<Route> {
        self.renewed(destination).unwrap_or_else(|| destination.route.clone())
    }

    /// Equal for two destinations that share a connection.
    pub fn connection_key(&self, destination: &Destination) -> String {
        self.route_to(destination).key.clone()
    }
}
