//! The Lease that says who is changing a release.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{self as coordination, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, DeleteParams, ObjectMeta, PostParams, Preconditions, ResourceExt};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Address, ApiError, Cluster, Watch, marks};
use crate::graph::ReleaseId;
use crate::plan::{Claim, LeaseState};
use crate::process;

/// A Lease lapses this long after its last renewal.
pub const LEASE_DURATION: Duration = Duration::from_secs(20);
/// Nobody could renew while the API server was away, so a holder gets this long after its return.
const GRACE_AFTER_OUTAGE: Duration = Duration::from_secs(10);

/// Equal for two processes only if each can tell whether the other exists.
static MACHINE: LazyLock<Option<String>> =
    LazyLock::new(|| process::process_space().as_deref().map(marks::short_digest));

#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct Lease(coordination::Lease);

impl Lease {
    pub fn holder(&self) -> &str {
        self.0.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self.0.annotations().get(name).map(String::as_str)
    }

    fn has_lapsed(&self, now: Timestamp) -> bool {
        let Some(LeaseSpec { renew_time: Some(renewed), lease_duration_seconds: Some(lasts), .. }) = &self.0.spec
        else {
            return true;
        };
        now.as_millisecond() - renewed.0.as_millisecond() >= i64::from(*lasts) * 1000
    }

    /// On the holder's own machine there is no need to wait for the lapse.
    fn is_holder_gone(&self) -> bool {
        self.annotation(marks::PROCESS).and_then(|text| text.split_once('.')).is_some_and(|(machine, pid)| {
            MACHINE.as_deref() == Some(machine) && pid.parse().is_ok_and(process::process_is_gone)
        })
    }
}

fn name(release: &ReleaseId) -> String {
    format!("orch.{}", release.name)
}

fn leases(kube: kube::Client, release: &ReleaseId) -> Api<coordination::Lease> {
    Api::namespaced(kube, &release.namespace)
}

fn address(release: &ReleaseId) -> Address {
    Address::of::<coordination::Lease>(&release.namespace, &name(release))
}

impl Cluster {
    /// Opens their own connection in the background, once, so that the first Lease need not wait for that.
    pub fn connect_for_leases(&self) {
        self.connected_for_leases.call_once(|| {
            let urgent = self.urgent.clone();
            tokio::spawn(async move { urgent.call(async |kube| kube.apiserver_version().await).await.is_ok() });
        });
    }

    pub async fn lease(&self, release: &ReleaseId) -> Result<Option<Lease>, ApiError> {
        self.urgent.get(&address(release)).await
    }

    pub fn watch_lease(&self, release: &ReleaseId) -> Watch<Lease> {
        self.watch_one(&address(release))
    }

    /// Whether the server can read from its storage just now, as another run needs it to.
    pub async fn is_serving(&self, release: &ReleaseId) -> bool {
        let Some(records) = &self.records else { return false };
        // No revision has the number zero, so this reads nothing.
        self.urgent.get::<IgnoredAny>(&records.address(release, 0)).await.is_ok()
    }

    /// Who holds it now, and what its run has claimed.
    pub fn state_of(&self, lease: &Lease) -> LeaseState {
        let now = self.now();
        let has_lapsed = lease.has_lapsed(now) && !self.client.connection().was_away_within(GRACE_AFTER_OUTAGE);
        let is_held = !lease.holder().is_empty() && !has_lapsed && !lease.is_holder_gone();
        let claim = lease.annotation(marks::CLAIM).and_then(|claim| serde_json::from_str::<Claim>(claim).ok());
        LeaseState {
            holder: is_held.then(|| lease.holder().to_owned()),
            claim: claim.map(|claim| Claim { until: claim.until.min(now.as_second()), ..claim }),
        }
    }

    /// Creates the Lease, or replaces `previous` if nobody else has. With no holder it is free, and keeps `claim`.
    pub(super) async fn write_lease(
        &self,
        release: &ReleaseId,
        previous: Option<&Lease>,
        holder: Option<&str>,
        claim: Option<&Claim>,
    ) -> Result<Lease, ApiError> {
        let claim = claim.map(|claim| (marks::CLAIM.to_owned(), json!(claim).to_string()));
        let process = MACHINE.as_ref().map(|machine| format!("{machine}.{}", std::process::id()));
        let process = process.map(|process| (marks::PROCESS.to_owned(), process));
        let metadata = ObjectMeta {
            name: Some(name(release)),
            labels: Some([(marks::RELEASE.to_owned(), release.name.clone())].into()),
            annotations: Some(claim.into_iter().chain(process).collect()),
            // Without the uid, the server would create a Lease that was deleted anew.
            uid: previous.and_then(|previous| previous.0.uid()),
            resource_version: previous.and_then(|previous| previous.0.resource_version()),
            ..ObjectMeta::default()
        };
        let spec = LeaseSpec {
            holder_identity: holder.map(str::to_owned),
            lease_duration_seconds: LEASE_DURATION.as_secs().try_into().ok(),
            renew_time: k8s_openapi::jiff::Timestamp::from_microsecond(self.now().as_microsecond()).ok().map(MicroTime),
            ..LeaseSpec::default()
        };

        let (lease, params) = (coordination::Lease { metadata, spec: Some(spec) }, PostParams::default());
        let write = async |kube| match previous {
            None => leases(kube, release).create(&params, &lease).await,
            Some(_) => leases(kube, release).replace(&name(release), &params, &lease).await,
        };
        self.urgent.call(write).await.map(Lease)
    }

    pub(super) async fn delete_lease(&self, release: &ReleaseId, Lease(lease): &Lease) -> Result<(), ApiError> {
        let unchanged = Preconditions { uid: lease.uid(), resource_version: lease.resource_version() };
        let params = DeleteParams::default().preconditions(unchanged);
        match self.urgent.call(async |kube| leases(kube, release).delete(&name(release), &params).await).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }
}
