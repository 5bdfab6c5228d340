//! Keeps a release on the cluster that was chosen for it, whatever happens to the kubeconfig later.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::client::Client;
use super::route::Route;
use super::{Access, Cluster, Clusters, Identity, locked};
use crate::diagnostic::Result;
use crate::plan::neighbours::ClusterIdentity;

/// Where the kubeconfig led at one moment.
#[derive(Clone)]
pub struct Destination {
    access: Access,
    route: Arc<Route>,
}

impl Destination {
    pub fn context(&self) -> &str {
        &self.route.context
    }

    pub fn default_namespace(&self) -> &str {
        &self.route.namespace
    }

    /// Equal, and with the same credentials too.
    pub fn is_exactly(&self, other: &Self) -> bool {
        self == other && self.route.way.login == other.route.way.login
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
        let [ours, theirs] = [self, other].map(|one| (&one.route.context, &one.route.namespace));
        ours == theirs && self.route.way.may_be_renewal_of(&other.route.way)
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.route.label())
    }
}

fn renewal(destination: &Destination, present: &Route) -> [String; 2] {
    [destination.route.key.clone(), present.key.clone()]
}

impl Clusters {
    /// Where the kubeconfig leads now.
    pub fn destination(&self, access: &Access) -> Result<Destination> {
        Ok(Destination { access: access.clone(), route: self.kubeconfigs.route(access)? })
    }

    /// Connects once. A failure is remembered, so that many releases do not each wait for it.
    pub async fn connect(&self, destination: &Destination) -> Result<Arc<Cluster>> {
        self.connect_and_list(destination, &HashSet::new()).await
    }

    pub(super) async fn connect_and_list(
        &self,
        destination: &Destination,
        namespaces: &HashSet<String>,
    ) -> Result<Arc<Cluster>> {
        if let Some(present) = self.present_route(destination)
            && present.way.login != destination.route.way.login
        {
            let verdict = locked(&self.renewals).entry(renewal(destination, &present)).or_default().clone();
            verdict.get_or_try_init(|| self.is_renewal(destination, present)).await?;
        }
        self.connect_by(self.route_to(destination), namespaces).await
    }

    /// Behind a gateway, another token may mean another cluster. In doubt, the former one counts while it works.
    async fn is_renewal(&self, destination: &Destination, present: Arc<Route>) -> Result<bool> {
        let former = match self.connect_by(destination.route.clone(), &HashSet::new()).await {
            Ok(former) => former,
            Err(error) => {
                let answer = Identity::ask(&Client::new(&destination.route).await?, &destination.route.way).await;
                return if answer.is_err_and(|refusal| refusal.code == 401) { Ok(true) } else { Err(error) };
            }
        };
        if former.identity.is_certain() {
            return Ok(self.connect_by(present, &HashSet::new()).await?.identity.is(&former.identity));
        }
        match Identity::ask(&former.client, &destination.route.way).await {
            Err(error) if error.code == 401 => Ok(true),
            outcome => Ok(outcome.map(|_| false)?),
        }
    }

    /// The same context as the kubeconfig has it now, if no more than its credentials have changed.
    fn present_route(&self, destination: &Destination) -> Option<Arc<Route>> {
        let route = self.kubeconfigs.route(&destination.access.clone().in_context(destination.context())).ok()?;
        route.way.may_be_renewal_of(&destination.route.way).then_some(route)
    }

    /// That route, unless its credentials have turned out to lead elsewhere.
    fn renewed(&self, destination: &Destination) -> Option<Arc<Route>> {
        let present = self.present_route(destination)?;
        let verdict = locked(&self.renewals).get(&renewal(destination, &present)).and_then(|cell| cell.get().copied());
        verdict.unwrap_or(true).then_some(present)
    }

    /// As far as it is known without a request.
    pub fn known_identity(&self, destination: &Destination) -> Identity {
        let connected = locked(&self.connections)
            .get(&destination.route.key)
            .and_then(|connection| connection.get()?.0.as_ref().ok().map(|cluster| cluster.identity.clone()));
        connected.unwrap_or_else(|| Identity::by_way(&destination.route.way))
    }

    /// Whether helm would not get there by the context's name any more.
    pub fn is_displaced(&self, destination: &Destination) -> bool {
        self.renewed(destination).is_none()
    }

    fn route_to(&self, destination: &Destination) -> Arc<Route> {
        self.renewed(destination).unwrap_or_else(|| destination.route.clone())
    }

    /// Equal for two destinations that share a connection.
    pub fn connection_key(&self, destination: &Destination) -> String {
        self.route_to(destination).key.clone()
    }
}
