//! An input together with the cluster and the helm that it is for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value as Json;

use super::{Engine, Event, Input};
use crate::cluster::{Cluster, Record, Records};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::helm::{Call, Helm, Printed, Values, Verb};
use crate::manifest::{Owner, text};
use crate::plan::{Consent, History, Policy, Revision, Status};
use crate::process::{Cancel, Surroundings};

pub struct Target<'a> {
    pub engine: &'a Engine,
    pub input: &'a Input,
    /// With context and namespace filled in, so that helm and orch mean the same release.
    pub id: ReleaseId,
    pub cluster: Arc<Cluster>,
    pub helm: Helm,
    pub cancel: Cancel,
}

impl Target<'_> {
    /// On the same cluster, with the same helm.
    pub fn for_release<'a>(&'a self, id: ReleaseId, input: &'a Input) -> Target<'a> {
        Target {
            engine: self.engine,
            input,
            id,
            cluster: self.cluster.clone(),
            helm: self.helm.clone(),
            cancel: self.cancel.clone(),
        }
    }

    pub fn owner(&self) -> Owner {
        Owner { namespace: self.id.namespace.clone(), name: self.id.name.clone() }
    }

    pub fn surroundings(&self) -> Surroundings {
        self.engine.surroundings.in_folder(&self.input.folder)
    }

    /// With the consent that helmfile's own keys give.
    pub fn policy(&self) -> Policy {
        let (mut policy, settings) = (self.input.policy.clone(), &self.input.settings);
        if settings.takes_ownership() {
            policy.allow.extend([Consent::Adopt, Consent::Transfer]);
        }
        if settings.force_conflicts || settings.has(&["--force-conflicts"]) {
            policy.allow.insert(Consent::Overwrite);
        }
        policy
    }

    /// The user passes `--dry-run` to helm, and so expects no write from orch either.
    pub fn is_rehearsal(&self) -> bool {
        self.input.settings.has(&["--dry-run"])
    }

    pub fn tell(&self, event: Event) {
        (self.engine.on_event)(&self.input.id, event);
    }

    pub fn warn(&self, warning: Diagnostic) {
        self.engine.warn(&self.input.id, &self.id.to_string(), warning);
    }

    /// For what holds for many releases alike.
    pub fn warn_for_cluster(&self, warning: Diagnostic) {
        self.engine.warn(&self.input.id, &self.cluster.server, warning);
    }

    pub fn records(&self) -> Result<&Records> {
        self.cluster.records.as_ref().ok_or_else(|| Diagnostic::new("Helm's records are not in the cluster"))
    }

    pub async fn run_helm(&self, verb: Verb, values: &Values, extra: &[String]) -> Result<Printed> {
        let chart = self.input.chart.as_ref().map(|chart| chart.path.as_path());
        let call = Call { verb, release: &self.id, chart, values, settings: &self.input.settings, extra };
        self.engine.run(&self.input.id, verb, self.helm.prepare(&call, &self.surroundings())?, &self.cancel).await
    }

    /// As it is now.
    pub async fn history(&self) -> Result<History> {
        match &self.cluster.records {
            Some(records) => Ok(records.history(&self.id).await?),
            None => self.history_through_helm().await,
        }
    }

    pub async fn load(&self, revision: &Revision) -> Result<Record> {
        let label = format!("revision {} of {}", revision.number, self.id);
        let Some(records) = &self.cluster.records else {
            let release = self.ask_helm(&["status", &self.id.name, "--revision", &revision.number.to_string()]).await?;
            return Ok(Record::new(label, revision.clone(), release));
        };
        let gone = || Diagnostic::new(format!("{label} was deleted while orch read it")).hint("run the command again");
        records.load(&self.id, revision.number).await?.ok_or_else(gone)
    }

    async fn history_through_helm(&self) -> Result<History> {
        self.warn_for_cluster(Diagnostic::new(
            "HELM_DRIVER keeps records outside the cluster: orch reads them through helm, and repairs and skipping are off",
        ));
        let listed = match self.ask_helm(&["history", &self.id.name]).await {
            Err(error) if error.message().ends_with("release: not found") => Json::Null,
            other => other?,
        };
        let revision = |entry: &Json| Revision {
            number: entry["revision"].as_u64().and_then(|number| number.try_into().ok()).unwrap_or_default(),
            // With repairs off, helm itself has the word on an unfinished record.
            status: Some(Status::parse(text(entry, "/status")))
                .filter(|status| !status.is_unfinished())
                .unwrap_or_default(),
            uid: text(entry, "/updated").to_owned(),
            ..Revision::default()
        };
        Ok(History(listed.as_array().into_iter().flatten().map(revision).collect()))
    }

    async fn ask_helm(&self, words: &[&str]) -> Result<Json> {
        let mut invocation = self.helm.about(&self.id, words, &self.surroundings());
        invocation
            .launch
            .command
            .arg("--output=json")
            .args(self.input.settings.flags(Verb::Status, self.helm.version.major)?);
        let printed = self.engine.run(&self.input.id, Verb::Status, invocation, &self.cancel).await?;
        serde_json::from_str(&printed.stdout).map_err(|error| Diagnostic::new(format!("helm printed no JSON: {error}")))
    }

    pub fn patience(&self, limit: Duration) -> Patience<'_> {
        Patience { target: self, began: Instant::now(), limit, pause: Duration::from_millis(50), told: None }
    }
}

/// Paces a loop that waits for something.
pub struct Patience<'a> {
    target: &'a Target<'a>,
    began: Instant,
    limit: Duration,
    pause: Duration,
    told: Option<Instant>,
}

impl Patience<'_> {
    /// Pauses before the next look, and now and then says `why`. Returns false once the time is up.
    pub async fn wait(&mut self, why: &str) -> Result<bool> {
        let Some(left) = self.limit.checked_sub(self.began.elapsed()) else { return Ok(false) };
        let is_due = self.told.map_or(self.began.elapsed().as_millis() > 300, |told| told.elapsed().as_secs() >= 60);
        if is_due {
            self.target.tell(Event::Waiting(why.to_owned()));
            self.told = Some(Instant::now());
        }
        self.target.cancel.unless_stopped(tokio::time::sleep(self.pause.min(left))).await?;
        self.pause = (self.pause * 2).min(Duration::from_secs(1));
        Ok(true)
    }
}
