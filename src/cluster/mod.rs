//! Talks to Kubernetes API servers.

mod client;
mod destination;
mod discovery;
mod error;
mod kubeconfig;
mod lease;
mod login;
pub mod marks;
mod objects;
pub mod provenance;
mod record;
mod records;
mod request;
mod retry;
mod route;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use client::Client;
pub use destination::{Destination, Identity};
pub use discovery::{Address, Apis};
pub use error::ApiError;
pub use lease::{LEASE_DURATION, Lease};
pub use objects::{Depth, Write};
pub use record::Record;
pub use records::{Driver, Records};
pub use route::Access;
use route::{Kubeconfigs, Route};
use tokio::sync::OnceCell;

use crate::diagnostic::Result;
use crate::process::Surroundings;

/// Every cluster of a run, with one client for each.
pub struct Clusters {
    kubeconfigs: Kubeconfigs,
    driver: Result<Driver>,
    connections: Mutex<HashMap<String, Connection>>,
}

/// With how long the attempt took.
type Connection = Arc<OnceCell<(Result<Arc<Cluster>>, Duration)>>;

/// A cluster that took longer to fail is not tried again, or every state file would wait for it anew.
const WORTH_ANOTHER_TRY: Duration = Duration::from_secs(4);

pub struct Cluster {
    /// Empty inside a pod that has no kubeconfig.
    pub context: String,
    pub server: String,
    /// Absent if Helm keeps its records outside the cluster.
    pub records: Option<Records>,
    route: Arc<Route>,
    client: Client,
    apis: Mutex<Arc<Apis>>,
    identity: OnceCell<Identity>,
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} at {}", self.context, self.server)
    }
}

/// A panic elsewhere leaves these maps whole.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Clusters {
    pub fn new(surroundings: &Surroundings) -> Self {
        let driver = Driver::named(surroundings.variable("HELM_DRIVER").unwrap_or_default());
        Self { kubeconfigs: Kubeconfigs::new(surroundings.clone()), driver, connections: Mutex::default() }
    }

    pub async fn get(&self, access: &Access) -> Result<Arc<Cluster>> {
        self.connect(&self.destination(access)?).await
    }

    /// Connects once. A failure is remembered, so that many releases do not each wait for it.
    pub async fn connect(&self, destination: &Destination) -> Result<Arc<Cluster>> {
        let route = self.route_to(destination);
        let driver = self.driver.clone()?;
        let connection = locked(&self.connections).entry(route.key.clone()).or_default().clone();
        let connect = || async {
            let began = Instant::now();
            (Cluster::connect(route, driver).await, began.elapsed())
        };
        connection.get_or_init(connect).await.0.clone()
    }

    pub fn forget_failures(&self) {
        let failed_fast = |(outcome, took): &(Result<_>, Duration)| outcome.is_err() && *took < WORTH_ANOTHER_TRY;
        locked(&self.connections).retain(|_, connection| !connection.get().is_some_and(failed_fast));
    }
}

impl Cluster {
    async fn connect(route: Arc<Route>, driver: Driver) -> Result<Arc<Self>> {
        let client = Client::new(&route).await?;
        let apis = Mutex::new(Arc::new(client.first_contact(Apis::discover(&client)).await?));
        let records = Records::new(client.clone(), driver);
        Ok(Arc::new(Self {
            context: route.context.clone(),
            server: route.server.clone(),
            records,
            route,
            client,
            apis,
            identity: OnceCell::new(),
        }))
    }

    pub fn apis(&self) -> Arc<Apis> {
        locked(&self.apis).clone()
    }

    pub async fn rediscover(&self) -> Result<Arc<Apis>> {
        let apis = Arc::new(Apis::discover(&self.client).await?);
        *locked(&self.apis) = apis.clone();
        Ok(apis)
    }

    /// The time by the cluster's clock, which all runs share.
    pub fn now(&self) -> jiff::Timestamp {
        self.client.now()
    }

    pub async fn identity(&self) -> Result<Identity> {
        let ask = async || match self.get(&Address::namespace("kube-system")).await {
            Ok(Some(namespace)) => Ok(Identity::Uid(crate::manifest::text(&namespace, "/metadata/uid").to_owned())),
            Err(error) if !error.is_forbidden() => Err(error.into()),
            _ => Ok(Identity::Address(self.route.authority.clone())),
        };
        self.identity.get_or_try_init(ask).await.cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_that_cost_no_wait_is_forgotten() {
        let clusters = Clusters::new(&Surroundings::default());
        for (name, seconds) in [("refused", 0), ("silent", 12)] {
            let failure = (Err(crate::diagnostic::Diagnostic::new(name)), Duration::from_secs(seconds));
            locked(&clusters.connections).insert(name.to_owned(), Arc::new(failure.into()));
        }
        clusters.forget_failures();
        assert_eq!(Vec::from_iter(locked(&clusters.connections).keys()), ["silent"]);
    }
}
