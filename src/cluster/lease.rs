//! The Lease that says who is changing a release.

use std::sync::LazyLock;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::request::Request;
use super::{Address, ApiError, Cluster, marks};
use crate::graph::ReleaseId;
use crate::manifest::text;
use crate::plan::{Claim, LeaseState};
use crate::process;

/// A Lease lapses this long after its last renewal.
pub const LEASE_DURATION: Duration = Duration::from_secs(20);

/// Equal for two processes only if each can tell whether the other exists.
static MACHINE: LazyLock<Option<String>> =
    LazyLock::new(|| process::process_space().as_deref().map(marks::short_digest));

#[derive(Clone, Debug)]
pub struct Lease(Json);

impl Lease {
    pub fn holder(&self) -> &str {
        text(&self.0, "/spec/holderIdentity")
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][name].as_str()
    }

    pub fn lock(&self, now: Timestamp) -> LeaseState {
        let renewed = text(&self.0, "/spec/renewTime").parse::<Timestamp>().unwrap_or_default();
        let lasts = self.0["spec"]["leaseDurationSeconds"].as_i64().unwrap_or(0);
        let lapsed = now.duration_since(renewed).as_secs() >= lasts;
        // On the holder's own machine there is no need to wait for that.
        let gone =
            self.annotation(marks::PROCESS).and_then(|text| text.split_once('.')).is_some_and(|(machine, pid)| {
                MACHINE.as_deref() == Some(machine) && pid.parse().is_ok_and(process::process_is_gone)
            });
        let holder = (!self.holder().is_empty() && !lapsed && !gone).then(|| self.holder().to_owned());
        let claim = self.annotation(marks::CLAIM).and_then(|claim| serde_json::from_str::<Claim>(claim).ok());
        LeaseState { holder, claim: claim.map(|claim| Claim { until: claim.until.min(now.as_second()), ..claim }) }
    }
}

fn address(release: &ReleaseId) -> Address {
    Address::built_in("coordination.k8s.io/v1", "Lease", &release.namespace, &format!("orch.{}", release.name))
}

impl Cluster {
    pub async fn lease(&self, release: &ReleaseId) -> Result<Option<Lease>, ApiError> {
        Ok(self.client.find(Request::get(address(release).path()).urgent()).await?.map(Lease))
    }

    /// Creates the Lease, or replaces `previous` if nobody else has. With no holder it is free, and keeps `claim`.
    pub async fn write_lease(
        &self,
        release: &ReleaseId,
        previous: Option<&Lease>,
        holder: Option<&str>,
        claim: Option<&Claim>,
    ) -> Result<Lease, ApiError> {
        let address = address(release);
        let mut body = json!({
            "metadata": {"name": address.id.name, "labels": {marks::RELEASE: release.name}, "annotations": {}},
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": LEASE_DURATION.as_secs(),
                "renewTime": format!("{:.6}", self.now()),
            },
        });
        if let Some(claim) = claim {
            body["metadata"]["annotations"][marks::CLAIM] = json!(claim).to_string().into();
        }
        if let Some(machine) = MACHINE.as_ref() {
            body["metadata"]["annotations"][marks::PROCESS] = format!("{machine}.{}", std::process::id()).into();
        }
        let request = match previous {
            None => Request::with_body(Method::POST, address.collection(), &body),
            Some(Lease(previous)) => {
                // Without the uid, the server would create a Lease that was deleted anew.
                for field in ["uid", "resourceVersion"] {
                    body["metadata"][field] = previous["metadata"][field].clone();
                }
                Request::with_body(Method::PUT, address.path(), &body)
            }
        };
        self.client.send(request.urgent()).await.map(Lease)
    }

    pub async fn delete_lease(&self, release: &ReleaseId, Lease(lease): &Lease) -> Result<(), ApiError> {
        let [uid, version] = ["uid", "resourceVersion"].map(|field| &lease["metadata"][field]);
        let options = json!({"preconditions": {"uid": uid, "resourceVersion": version}});
        let request = Request::with_body(Method::DELETE, address(release).path(), &options);
        self.client.find::<Json>(request.urgent()).await.map(drop)
    }
}
