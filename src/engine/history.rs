//! Reads a release's revisions, through the API or else through helm.

use serde::Deserialize;
use serde_json::Value as Json;

use crate::cluster::Record;
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::engine::Release;
use crate::helm::Verb;
use crate::manifest::read;
use crate::plan::{History, NO_RELEASE, Revision, Status};

/// A line of `helm history`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry<'a> {
    revision: u32,
    status: &'a str,
    updated: &'a str,
}

impl Release<'_> {
    /// As it is now.
    pub async fn history(&self) -> Result<History> {
        match &self.cluster.records {
            Some(records) => Ok(records.history(&self.id).await?),
            None => self.history_through_helm().await,
        }
    }

    pub async fn load(&self, revision: &Revision) -> Result<Record> {
        let label = format!("revision {} of {}", revision.number, self.id);
        // The way back has yet to store it again.
        let kept =
            self.input.undo.as_ref().and_then(|undo| undo.entry.record.as_ref()).filter(|_| revision.uid.is_empty());
        let record = match &self.cluster.records {
            _ if let Some(kept) = kept => Record::of_kept(label, revision, kept),
            Some(records) => records.load(&self.id, revision.number).await?.ok_or_else(|| {
                let error = Diagnostic::new(format!("{label} was deleted while orch read it"));
                error.hint("run the command again").of_kind(Kind::Stale)
            })?,
            None => {
                let body =
                    self.ask_helm(&["status", &self.id.name, "--revision", &revision.number.to_string()]).await?;
                Record::new(label, revision.clone(), body)
            }
        };
        self.note_stored(&record).await?;
        Ok(record)
    }

    async fn history_through_helm(&self) -> Result<History> {
        self.warn_for_cluster(Diagnostic::new(
            "HELM_DRIVER stores releases outside the cluster: orch reads them through helm, and repairs and skipping are off",
        ));
        let listed = match self.ask_helm(&["history", &self.id.name]).await {
            Err(error) if error.message().ends_with(NO_RELEASE) => Json::Null,
            other => other?,
        };
        let revision = |entry: Entry| Revision {
            number: entry.revision,
            // With repairs off, helm itself has the word on an unfinished record.
            status: Some(Status::parse(entry.status)).filter(|status| !status.is_unfinished()).unwrap_or_default(),
            uid: entry.updated.to_owned(),
            ..Revision::default()
        };
        let mut history = History(listed.as_array().into_iter().flatten().map(read).map(revision).collect());
        // orch cannot edit these records, so a second deployed one must call for no repair.
        history.supersede();
        Ok(history)
    }

    async fn ask_helm(&self, words: &[&str]) -> Result<Json> {
        let flags = self.input.settings.flags(Verb::Status, self.helm.major())?;
        let mut invocation = self.helm.about(&self.id, words, &self.surroundings()?);
        invocation.launch.command.arg("--output=json").args(flags);
        let printed = self.engine.run(&self.input, Verb::Status, || Ok(invocation), &self.cancel).await?;
        serde_json::from_str(&printed.stdout).map_err(|error| Diagnostic::new(format!("helm printed no JSON: {error}")))
    }
}
