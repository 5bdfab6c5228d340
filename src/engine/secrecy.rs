//! Learns a release's secrets from its cluster: from its Secrets, and from its stored revisions.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value as Json;

use super::{Engine, Input, Release, secret_paths, stored_notes};
use crate::cluster::{Address, ApiError, Record, Selection};
use crate::diagnostic::mask::{self, Kind};
use crate::diagnostic::{Diagnostic, Result};
use crate::helm::Printed;
use crate::manifest::{Manifest, content_of, mark_of_every_object, mark_of_exactness};
use crate::plan::lookup_reach::LookupReach;

/// An error is not held up for longer. What was not read is still hidden where it is quoted as a whole.
const READ_WITHIN: Duration = Duration::from_secs(3);
/// Helm prints a chart's notes last.
const NOTES: &str = "\nNOTES:\n";

impl Release<'_> {
    async fn live_secret(&self, address: Address) -> Option<Json> {
        tokio::time::timeout(READ_WITHIN, self.cluster.get(&address)).await.ok()?.ok()?
    }

    fn note_content<'a>(&self, secrets: impl IntoIterator<Item = &'a Json>) {
        secrets.into_iter().flat_map(content_of).for_each(|value| self.input.secrets.add(Kind::Quotable, &value));
    }

    /// Adds the content of the Secrets in `manifests`, as they are rendered and as they are now.
    pub async fn note_live_secrets(&self, manifests: &[&Manifest]) {
        let listed = || manifests.iter().flat_map(|manifest| manifest.secrets());
        let mut reads = Vec::new();
        for id in BTreeSet::from_iter(listed().map(|secret| &secret.id)) {
            reads.push(self.live_secret(Address::of::<Secret>(&id.namespace, &id.name)));
        }
        let live = join_all(reads).await;
        self.note_content(listed().map(|secret| &secret.body).chain(live.iter().flatten()));
    }

    /// For `text` whose lookups nobody has watched: adds what it holds of any Secret within their `reach`.
    pub(super) async fn note_secrets_in(&self, text: &str, kind: Kind, reach: &LookupReach) -> Result<()> {
        for value in self.secrets_within(reach).await?.iter().flat_map(content_of) {
            let plain = String::from_utf8_lossy(&value);
            let longest = plain.lines().map(str::trim).max_by_key(|line| line.len()).unwrap_or_default();
            let is_there = |form: &String| mask::is_spelled_in(form, text);
            if !mask::is_trivial(longest)
                && [longest.to_owned(), data_encoding::BASE64.encode(&value)].iter().any(is_there)
            {
                self.input.secrets.add(kind, &value);
            }
        }
        Ok(())
    }

    async fn secrets_within(&self, reach: &LookupReach) -> Result<Vec<Json>> {
        let own = &self.id.namespace;
        let mut found = Vec::new();
        for namespace in BTreeSet::from_iter(reach.named.union(&reach.guessed).chain([own])) {
            let all = Selection::of::<Secret>(namespace).fields("type!=helm.sh/release.v1");
            match self.cluster.select::<Json>(&all).await {
                // One that is spelled out may be read with no right to list it.
                Err(error) if error.is_forbidden() && namespace != own && !reach.named.contains(namespace) => {}
                listed => found.extend(listed?),
            }
        }
        Ok(found)
    }

    /// Of the chart and the values that are to be deployed.
    pub(super) fn lookup_reach(&self) -> LookupReach {
        let charts = self.input.chart.iter().chain(&self.input.unpatched_chart);
        let files = charts.flat_map(|chart| chart.files.iter().map(|(_, content)| &**content));
        LookupReach::of(&Vec::from_iter(files.chain(self.input.values.layers.iter().map(|layer| &*layer.yaml))))
    }

    /// Adds what a revision holds, and where.
    pub async fn note_stored(&self, record: &Record) -> Result<()> {
        let mut marks = secret_paths::marks_of(&record.revision);
        let is_orchs = record.revision.run.is_some();
        let is_exact = is_orchs && marks.has(&mark_of_exactness());
        if let Some(records) = self.cluster.records.as_ref().filter(|_| !is_orchs) {
            // Whoever made it has marked nothing, but is likely to have had secrets where orch has.
            let history = records.listed_history(&self.id).await?;
            marks.0.extend(history.0.iter().flat_map(|revision| secret_paths::marks_of(revision).0));
        }
        secret_paths::note_stored(&record.release["config"], &marks, &self.input);

        if !is_exact
            && record.chart_looks_up_secrets()
            && self.note_secrets_in(&record.manifest_with_hooks(), Kind::Copied, &record.lookup_reach()).await.is_err()
        {
            marks.add(&[mark_of_every_object()]);
        }
        self.input.secrets.note_stored(&marks, is_exact);
        Ok(())
    }

    /// What helm has printed after a change to `manifests`. It has made their random values anew.
    pub async fn hide_output(&self, manifests: &[&Manifest], output: &str) -> String {
        self.note_content(manifests.iter().flat_map(|manifest| manifest.secrets()).map(|secret| &secret.body));
        // A dry run prints what it has drawn, and stores none of it.
        let documents = without_notes(output).split("\n---\n").filter(|document| document.contains("Secret"));
        for printed in documents.filter_map(|document| Manifest::parse(document, &self.id.namespace).ok()) {
            self.note_content(printed.secrets().map(|secret| &secret.body));
        }
        if self.input.has_hooks || output.contains(NOTES) || output.contains("\nMANIFEST:\n") {
            self.note_live_secrets(manifests).await;
        }
        if self.input.secrets.has_gap() {
            self.hide_unwatched(output, &self.lookup_reach()).await
        } else {
            self.input.secrets.hide_quoted(output)
        }
    }

    /// The same where the notes may have looked up anything.
    async fn hide_unwatched(&self, output: &str, reach: &LookupReach) -> String {
        let is_known = match output.split_once(NOTES) {
            Some((_, notes)) => self.note_secrets_in(notes, Kind::Quotable, reach).await.is_ok(),
            None => true,
        };
        self.input.secrets.hide_quoted(if is_known { output } else { without_notes(output) })
    }

    pub async fn hide_failure(&self, manifests: &[&Manifest], error: Diagnostic) -> Diagnostic {
        self.note_live_secrets(manifests).await;
        self.input.secrets.hide_quoted_error(error)
    }

    /// The server's refusal of `body` may quote both it and the live object.
    pub async fn hide_refusal(&self, address: &Address, body: &Json, mut error: ApiError) -> ApiError {
        let is_secret = address.id.is("", "Secret");
        if is_secret {
            self.note_content(self.live_secret(address.clone()).await.iter().chain([body]));
        }
        let secrets = &self.input.secrets;
        for text in error.causes.iter_mut().map(|(_, text)| text).chain([&mut error.message]) {
            *text = if is_secret { secrets.hide_quoted(text) } else { secrets.hide_distinctive(text) };
        }
        error
    }

    async fn note_deployed(&self) -> Result<LookupReach> {
        let history = self.history().await?;
        let Some(latest) = history.latest() else { return Ok(LookupReach::default()) };
        let record = self.load(latest).await?;
        let manifest = record.manifest(&self.id.namespace)?;
        self.note_live_secrets(&[&manifest]).await;
        for part in stored_notes::possible_secrets(&record, &manifest) {
            self.input.secrets.add(Kind::Quotable, part.as_bytes());
        }
        Ok(record.lookup_reach())
    }
}

fn without_notes(output: &str) -> &str {
    output.find(NOTES).map_or(output, |start| &output[..=start])
}

impl Engine {
    /// Runs `helm`, which prints what is deployed, and hides that revision's secrets.
    pub(super) async fn about_deployed(
        &self,
        input: &Input,
        helm: impl Future<Output = Result<Printed>>,
    ) -> Result<Printed> {
        let learn = async {
            let release = self.open(input).await?;
            release.note_deployed().await.map(|reach| (release, reach))
        };
        let release = self.cancel.unless_stopped(learn).await?;
        let printed = helm.await.map_err(|error| match &release {
            Ok(_) => input.secrets.hide_quoted_error(error),
            Err(_) => error.reworded(|text| input.secrets.hide_quoted(without_notes(text))),
        })?;

        let stdout = match release {
            Ok((release, reach)) => release.hide_unwatched(&printed.stdout, &reach).await,
            Err(error) => {
                let warning = error.context("the chart's notes are left out, as their secrets are not known");
                self.warn(&input.id, &input.id.to_string(), warning);
                input.secrets.hide_quoted(without_notes(&printed.stdout))
            }
        };
        Ok(Printed { stdout, stderr: input.secrets.hide_quoted(&printed.stderr) })
    }
}
