//! Checks that a release's objects exist and work, and that nothing beside them has vanished.

mod failure;
mod pods;
mod tracking;
mod waiting;

pub use failure::Explainer;
use futures::future::join_all;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::CronJob;
pub use tracking::Tracker;

use crate::cluster::{Address, Selection};
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::{Engine, Input, Release};
use crate::execute::{back_off, watches};
use crate::graph::ReleaseId;
use crate::manifest::{LiveObject, Manifest, Metadata, ObjectRef, Owner};
use crate::plan::verification::{self, Absence, Fault, Standard};
use crate::plan::wave::Health;
use crate::plan::{Expected, Revision};

const WORKLOADS: [fn(&str, &str) -> Address; 4] =
    [Address::of::<Deployment>, Address::of::<StatefulSet>, Address::of::<DaemonSet>, Address::of::<CronJob>];

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    id: ObjectRef,
    owner: Option<Owner>,
}

struct Finding {
    fault: Fault,
    /// Where a watch can show that it has passed.
    watchable: Option<(Address, Absence)>,
}

fn faults(findings: &[Finding]) -> Vec<&Fault> {
    findings.iter().map(|finding| &finding.fault).collect()
}

/// Does nothing unless `Options::verify`, `wait`, `atomic`, tracking or `expect` asks for it. `before` are the workloads
/// that the release's namespace had before a change.
pub async fn verify(engine: &Engine, input: &Input, before: &[Workload]) -> Result<()> {
    let release = engine.open(input).await?;
    let verifier = Verifier { release: &release };
    if !verifier.is_wanted() || release.settings.is_dry_run {
        return Ok(());
    }
    engine.cancel.unless_stopped(verifier.verify(before)).await?
}

/// Looks at what a release has deployed.
#[derive(Clone, Copy)]
pub struct Verifier<'a> {
    pub release: &'a Release<'a>,
}

impl Verifier<'_> {
    pub fn is_wanted(&self) -> bool {
        self.inspects() || self.release.input.tracking.is_some()
    }

    /// Tracking alone looks only at the objects that it names.
    fn inspects(&self) -> bool {
        self.release.engine.options.verify
            || self.release.settings.waits
            || !self.release.input.policy.expect.is_empty()
    }

    async fn verify(&self, before: &[Workload]) -> Result<()> {
        let history = self.release.history().await?;
        let deployed =
            history.deployed().ok_or_else(|| Diagnostic::new("verification failed: no revision is deployed"))?;
        let manifest = self.release.load(deployed).await?.manifest(&self.release.id.namespace)?;

        let explainer = Explainer { release: self.release };
        let fault = tokio::select! {
            outcome = explainer.telling_why(&manifest, self.verify_objects(&manifest, before)) => return outcome,
            fault = back_off::stuck(self.release, &manifest, deployed.number) => fault,
        };
        Err(explainer.explain(&manifest, fault.context("verification failed")).await)
    }

    /// What one look shows of the objects of `revision`.
    pub async fn health_of(&self, revision: &Revision) -> Result<Health> {
        let manifest = self.release.load(revision).await?.manifest(&self.release.id.namespace)?;
        Ok(match verification::health(&faults(&self.inspect(&manifest).await)) {
            Health::Unwell(why) => Health::Unwell(self.release.input.secrets.hide(&why)),
            health => health,
        })
    }

    async fn verify_objects(&self, manifest: &Manifest, before: &[Workload]) -> Result<()> {
        if let Some(tracking) = &self.release.input.tracking {
            Tracker { release: self.release }.track(manifest, tracking).await?;
        }
        let mut patience = self.release.patience(self.release.settings.timeout);
        let findings = loop {
            let findings = if self.inspects() { self.inspect(manifest).await } else { Vec::new() };
            let Some(first) = verification::worth_waiting_for(&faults(&findings)) else { break findings };
            if !patience.wait_for(&first.message, self.watch_findings(&findings)).await? {
                break findings;
            }
        };
        self.report_vanished(before).await;

        let faults = faults(&findings);
        for warning in faults.iter().filter(|fault| !fault.is_fatal) {
            self.release.warn(Diagnostic::new(warning.message.clone()));
        }
        match verification::failure(&faults) {
            Some(error) => Err(Explainer { release: self.release }.explain(manifest, error).await),
            None => Ok(()),
        }
    }

    /// Watches those that fail the release. It ends at once if one of them cannot be watched.
    async fn watch_findings(&self, findings: &[Finding]) {
        let mut objects = Vec::new();
        for finding in findings.iter().filter(|finding| finding.fault.is_fatal) {
            let Some((address, absence)) = &finding.watchable else { return };
            let readiness =
                move |live: Option<&LiveObject>| self.standard().readiness(Some(&address.id).zip(live), *absence);
            objects.push((address.clone(), readiness));
        }
        watches::watch_until_settled(&self.release.cluster, objects).await;
    }

    async fn inspect(&self, manifest: &Manifest) -> Vec<Finding> {
        let (apis, mut checks, mut findings) = (self.release.cluster.apis(), Vec::new(), Vec::new());
        for object in manifest.objects.iter().filter(|object| !object.id.name.is_empty()) {
            let address = apis.exactly(object).or_else(|| apis.anywhere(&object.id));
            let absence = if object.expires() { Absence::Expired } else { Absence::Fault };
            checks.push(self.inspect_one(object.id.to_string(), address, absence));
        }
        for expected @ Expected { namespace, kind, name } in &self.release.input.policy.expect {
            let find = |apis: &crate::cluster::Apis| {
                apis.by_kind(kind, namespace.as_ref().unwrap_or(&self.release.id.namespace), name)
            };
            // The release may just have brought the kind.
            let address = match find(&apis) {
                None => match self.release.cluster.rediscover().await {
                    Ok(apis) => find(&apis),
                    Err(error) => {
                        let message = format!("{expected} cannot be looked for: {}", error.message());
                        let fault = self.standard().fault_of_unread(message, true, Absence::Awaited);
                        findings.push(Finding { fault, watchable: None });
                        continue;
                    }
                },
                known => known,
            };
            checks.push(self.inspect_one(expected.to_string(), address, Absence::Awaited));
        }
        findings.extend(join_all(checks).await.into_iter().flatten());
        findings
    }

    async fn inspect_one(&self, name: String, address: Option<Address>, absence: Absence) -> Option<Finding> {
        let read = match &address {
            Some(address) => self.release.cluster.get(address).await.map(|live| live.map(LiveObject::from)),
            None => Ok(None),
        };
        match read {
            Ok(live) => {
                let id = address.as_ref().map(|address| &address.id);
                let fault = self.standard().fault_of(&name, id.zip(live.as_ref()), absence)?;
                Some(Finding { fault, watchable: address.map(|address| (address, absence)) })
            }
            Err(error) => {
                let message = format!("{name} cannot be read: {}", error.brief());
                let fault = self.standard().fault_of_unread(message, !error.is_forbidden(), absence);
                Some(Finding { fault, watchable: None })
            }
        }
    }

    fn standard(&self) -> Standard<'_> {
        let Release { engine, settings, input, .. } = self.release;
        Standard { is_strict: engine.options.verify, waits_for_jobs: settings.waits_for_jobs, policy: &input.policy }
    }

    /// The workloads of the release's namespace, as far as they may be listed.
    pub async fn workloads(&self) -> Vec<Workload> {
        join_all(WORKLOADS.map(|address_of| self.workloads_of(address_of(&self.release.id.namespace, ""))))
            .await
            .into_iter()
            .flatten()
            .flatten()
            .collect()
    }

    async fn workloads_of(&self, kind: Address) -> Option<Vec<Workload>> {
        let listed = self.release.cluster.select_metadata(&Selection::kind_of(&kind)).await.ok()?;
        let lasting = listed.iter().filter(|live| !live.is_terminating() && !live.is_hook());
        let named = |name: &str| ObjectRef { name: name.to_owned(), ..kind.id.clone() };
        Some(lasting.map(|live| Workload { id: named(live.name()), owner: live.release() }).collect())
    }

    async fn report_vanished(&self, before: &[Workload]) {
        for kind in WORKLOADS.map(|address_of| address_of(&self.release.id.namespace, "")) {
            let former: Vec<_> = before.iter().filter(|workload| workload.id.kind == kind.id.kind).collect();
            let now = if former.is_empty() { None } else { self.workloads_of(kind).await };
            let Some(now) = now else { continue };
            for workload in former {
                if now.iter().all(|other| other.id != workload.id) && !self.was_dropped(workload).await {
                    let message = format!(
                        "{} has vanished from namespace {}, though no release dropped it",
                        workload.id, self.release.id.namespace
                    );
                    self.release.warn(
                        Diagnostic::new(message)
                            .hint("to fail the release for this, name it under `expect` in orch.yaml"),
                    );
                }
            }
        }
    }

    /// Asks the owner's records, so that it does not matter which run dropped it.
    async fn was_dropped(&self, workload: &Workload) -> bool {
        let (Some(owner), Some(records)) = (&workload.owner, &self.release.cluster.records) else {
            return workload.owner.is_some();
        };
        let release =
            ReleaseId { namespace: owner.namespace.clone(), name: owner.name.clone(), ..self.release.id.clone() };
        let Ok(history) = records.history(&release).await else { return false };
        let Some(latest) = history.latest().filter(|latest| latest.is_healthy()) else { return true };
        let stored = records
            .load(&release, latest.number)
            .await
            .ok()
            .flatten()
            .and_then(|record| record.manifest(&owner.namespace).ok());
        stored.is_some_and(|manifest| manifest.objects.iter().all(|object| object.id != workload.id))
    }
}
