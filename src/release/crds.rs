//! CRDs: those under `crds/`, which Helm never updates, and the wait until new ones can be used.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::join_all;
use serde_json::Value as Json;

use super::survey::Survey;
use super::target::Target;
use crate::cluster::{Address, ApiError, Write};
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::{Object, ObjectRef, items, owner_of, text};
use crate::plan::Trouble;

const ESTABLISHED_WITHIN: Duration = Duration::from_secs(60);

impl Target<'_> {
    pub async fn find_outdated_crds(&self, survey: &mut Survey) {
        let Some(render) = survey.render.clone() else { return };
        let (apis, installed, mut seen) = (self.cluster.apis(), survey.observed.history.is_installed(), HashSet::new());
        let mut checks = Vec::new();
        // Of two subcharts that bring the same CRD, the first wins, as at an install.
        for crd in render.manifest.crds.iter().filter(|crd| crd.id.is_crd() && seen.insert(&crd.id.name)) {
            checks.extend(apis.exactly(crd).map(|address| self.check_crd(crd, address, installed)));
        }
        for outcome in join_all(checks).await {
            match outcome {
                Ok(trouble) => survey.observed.troubles.extend(trouble),
                Err(error) if error.lacks_rights() => {
                    self.warn_for_cluster(
                        Diagnostic::new("no right to check the CRDs under crds/").note(error.brief()),
                    );
                }
                Err(error) => survey.notices.push(format!("a CRD under crds/ could not be checked: {}", error.brief())),
            }
        }
    }

    async fn check_crd(&self, crd: &Object, address: Address, installed: bool) -> Result<Option<Trouble>, ApiError> {
        let outdated = |missing, obstacle| Trouble::OutdatedCrd { object: address.id.clone(), missing, obstacle };
        let Some(live) = self.cluster.get(&address).await? else { return Ok(installed.then(|| outdated(true, None))) };
        let is_kept =
            |stored: &&Json| items(&crd.body, "/spec/versions").iter().any(|version| version["name"] == **stored);
        if let Some(dropped) = items(&live, "/status/storedVersions").iter().find(|stored| !is_kept(stored)) {
            let obstacle = format!("the chart's drops the stored version {}", dropped.as_str().unwrap_or_default());
            return Ok(Some(outdated(false, Some(obstacle))));
        }
        let mut applied = self.cluster.dry_run(&address, Write::Apply { force: true }, &crd.body).await?;
        // Someone else injects the authority of a conversion webhook.
        let authority = "/spec/conversion/webhook/clientConfig/caBundle";
        if let (Some(theirs), Some(ours)) = (live.pointer(authority), applied.pointer_mut(authority)) {
            *ours = theirs.clone();
        }
        let other = owner_of(&live).map(|(owner, _)| owner).filter(|owner| *owner != self.owner());
        let obstacle = other.map(|owner| format!("it belongs to release {owner}"));
        Ok((applied["spec"] != live["spec"]).then(|| outdated(false, obstacle)))
    }

    pub async fn upgrade_crd(&self, survey: &Survey, object: &ObjectRef) -> Result<()> {
        let crds = survey.render.iter().flat_map(|render| &render.manifest.crds);
        let Some(crd) = crds.into_iter().find(|crd| crd.id.name == object.name) else { return Ok(()) };
        let address = self.locate(object)?;
        if let Some(live) = self.cluster.get(&address).await? {
            self.back_up_object(survey, object, &live).await?;
        }
        self.cluster.write(&address, Write::Apply { force: true }, &crd.body).await?;
        self.await_kinds(&[crd]).await
    }

    /// Waits until the kinds of `crds` are discovered, which they are once `Established`.
    pub async fn await_kinds(&self, crds: &[&Object]) -> Result<()> {
        let mut patience = self.patience(ESTABLISHED_WITHIN);
        let mut wanted = Vec::new();
        for crd in crds {
            let Some((group, kind)) = crd.defines() else { continue };
            let served = items(&crd.body, "/spec/versions").iter().filter(|version| version["served"] == true);
            wanted.extend(served.map(|version| (&crd.id, format!("{group}/{}/{kind}", text(version, "/name")))));
        }
        let mut apis = self.cluster.apis();
        loop {
            let known = apis.capabilities();
            let Some((crd, _)) = wanted.iter().find(|(_, name)| known.binary_search(name).is_err()) else {
                return Ok(());
            };
            if !patience.wait(&format!("{crd} is not established yet")).await? {
                self.warn(Diagnostic::new(format!("{crd} is still not established")));
                return Ok(());
            }
            apis = self.cluster.rediscover().await?;
        }
    }
}
