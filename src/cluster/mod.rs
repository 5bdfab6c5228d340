//! Talks to Kubernetes API servers.

mod address;
mod client;
mod connection;
mod destination;
mod discovery;
mod error;
mod identity;
mod journal;
mod kubeconfig;
mod lease;
mod lock;
mod login;
mod lost_write;
pub mod marks;
mod objects;
pub mod provenance;
mod record;
mod record_metadata;
mod records;
mod route;
mod service;
#[cfg(test)]
mod testing;
mod watch;
mod way;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

pub use address::{Depth, Selection};
use client::Client;
pub use destination::Destination;
pub use error::ApiError;
pub use identity::Identity;
pub use journal::Journal;
pub use lock::{Lock, Terms, Writer};
pub use record::Record;
pub use records::{Driver, Records};
pub use route::Access;
use route::{Kubeconfigs, Route};
use tokio::sync::OnceCell;
pub use watch::Watch;

use crate::diagnostic::Result;
pub use crate::manifest::Address;
pub use crate::plan::{Apis, Write};
use crate::process::Surroundings;

/// Every cluster of a run, with one client for each.
pub struct Clusters {
    kubeconfigs: Kubeconfigs,
    driver: Result<Driver>,
    connections: Mutex<HashMap<String, Attempt>>,
    /// Whether a context's new credentials lead where its former ones did, by the keys of the two routes.
    renewals: Mutex<HashMap<[String; 2], Arc<OnceCell<bool>>>>,
}

/// To connect, with how long it took.
type Attempt = Arc<OnceCell<(Result<Arc<Cluster>>, Duration)>>;

/// A cluster that took longer to fail is not tried again, or every state file would wait for it anew.
const WORTH_ANOTHER_TRY: Duration = Duration::from_secs(4);

type Warnings = BTreeSet<String>;

pub struct Cluster {
    /// Empty inside a pod that has no kubeconfig.
    pub context: String,
    pub server: String,
    pub identity: Identity,
    /// Absent if Helm keeps its records outside the cluster.
    pub records: Option<Records>,
    client: Client,
    /// For Leases.
    urgent: Client,
    connected_for_leases: Once,
    apis: Mutex<Arc<Apis>>,
    /// What the server says of each API version and kind that it was asked about.
    deprecated_kinds: Mutex<HashMap<(String, String), AskedOnce<Warnings>>>,
    /// This run has deployed a webhook.
    has_new_webhook: AtomicBool,
}

type AskedOnce<T> = Arc<OnceCell<T>>;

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
        Self {
            kubeconfigs: Kubeconfigs::new(surroundings.clone()),
            driver,
            connections: Mutex::default(),
            renewals: Mutex::default(),
        }
    }

    pub async fn get(&self, access: &Access) -> Result<Arc<Cluster>> {
        self.connect(&self.destination(access)?).await
    }

    /// Lists the records of these namespaces, for a new connection beside its discovery. Errors surface in `plan`.
    pub async fn preload(&self, access: &Access, namespaces: HashSet<String>) {
        let Ok(destination) = self.destination(access) else { return };
        if let Ok(cluster) = self.connect_and_list(&destination, &namespaces).await
            && let Some(records) = &cluster.records
        {
            records.preload(namespaces).await;
        }
    }

    async fn connect_by(&self, route: Arc<Route>, namespaces: &HashSet<String>) -> Result<Arc<Cluster>> {
        let driver = self.driver.clone()?;
        let connection = locked(&self.connections).entry(route.key.clone()).or_default().clone();
        let connect = || async {
            let began = Instant::now();
            (Cluster::connect(route, driver, namespaces).await, began.elapsed())
        };
        connection.get_or_init(connect).await.0.clone()
    }

    pub fn forget_failures(&self) {
        let failed_fast = |(outcome, took): &(Result<_>, Duration)| outcome.is_err() && *took < WORTH_ANOTHER_TRY;
        locked(&self.connections).retain(|_, connection| !connection.get().is_some_and(failed_fast));
    }
}

impl Cluster {
    async fn connect(route: Arc<Route>, driver: Driver, namespaces: &HashSet<String>) -> Result<Arc<Self>> {
        let client = Client::new(&route).await?;
        // A gateway may refuse this one path in a way of its own. Discovery tells whether the login works.
        let identity = async {
            match Identity::ask(&client, &route.way).await {
                Err(error) if matches!(error.code, 400..500) && !matches!(error.code, 408 | 429) => {
                    Ok(Identity::by_way(&route.way))
                }
                answer => answer,
            }
        };
        let records = Records::new(client.clone(), driver);
        let listing = async {
            if let Some(records) = &records {
                records.list_at_first_contact(namespaces).await;
            }
            Ok(())
        };
        let questions = futures::future::try_join3(Apis::discover(&client), identity, listing);
        let (apis, identity, ()) = client.first_contact(questions).await?;
        Ok(Arc::new(Self {
            context: route.context.clone(),
            server: route.server.clone(),
            identity,
            records,
            urgent: client.urgent().await?,
            connected_for_leases: Once::new(),
            client,
            apis: Mutex::new(Arc::new(apis)),
            deprecated_kinds: Mutex::default(),
            has_new_webhook: AtomicBool::default(),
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
        self.client.connection().now()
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
