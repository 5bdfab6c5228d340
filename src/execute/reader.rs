//! Answers the questions that rules ask about a release.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value as Json, json};

use super::operations::await_kinds;
use super::prefetch::{DryRun, Prefetch, Requests};
use super::record_size;
use super::watches::watch_until;
use crate::cluster::{Address, ApiError, Apis, Record, Selection, Write, locked};
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::{Digest, Occasion, Release, Render, compute, slips};
use crate::manifest::{self, DiffOptions, LiveObject, Manifest, Metadata, Object, ObjectDiff, ObjectRef, Owner};
use crate::plan::change::AwaitedKind;
use crate::plan::journal::{Entry, Header, KeptRecord};
use crate::plan::observe::{RecordSize, Stored, Tried};
use crate::plan::{Fact, History, Intent, Live, Problem, Reader, Refusal, Rendered, Reply, Revision, Situation};

/// How long a plan waits for a namespace that is being deleted. An empty one takes about ten seconds.
const NAMESPACE_GOES_WITHIN: Duration = Duration::from_secs(30);
const DISCOVERY_FOLLOWS_WITHIN: Duration = Duration::from_secs(5);

pub struct ClusterReader<'a> {
    release: &'a Release<'a>,
    pub digest: Digest,
    /// The last one, which is used again if it still holds.
    render: Mutex<Option<Arc<Render>>>,
    /// Each revision as it was last read.
    records: Mutex<HashMap<u32, Arc<Record>>>,
    prefetch: Arc<Prefetch>,
    /// What the observation at the release's turn is likely to ask again.
    repeated: Mutex<Requests>,
    present: Mutex<HashSet<ObjectRef>>,
}

/// What runs earlier may bring back the server that a read needs.
fn unread(id: &ObjectRef, error: ApiError) -> Diagnostic {
    Diagnostic::from(error).context(format_args!("cannot check {id}")).volatile()
}

/// An account that may not list the journal keeps none.
fn none_if_forbidden(journal: Result<Vec<Header>, ApiError>) -> Result<Vec<Header>> {
    match journal {
        Err(error) if error.is_forbidden() => Ok(Vec::new()),
        listed => Ok(listed?),
    }
}

impl<'a> ClusterReader<'a> {
    pub fn new(release: &'a Release<'a>, digest: Digest, earlier: Option<Arc<Render>>) -> Self {
        Self {
            release,
            digest,
            render: Mutex::new(earlier),
            records: Mutex::default(),
            prefetch: Arc::default(),
            repeated: Mutex::default(),
            present: Mutex::default(),
        }
    }

    pub fn with_prefetch(self, prefetch: &Arc<Prefetch>) -> Self {
        Self { prefetch: prefetch.clone(), ..self }
    }

    /// What another observation of the same release is likely to ask.
    pub fn repeated_requests(&self) -> Requests {
        std::mem::take(&mut locked(&self.repeated))
    }

    pub fn last_render(&self) -> Option<Arc<Render>> {
        locked(&self.render).clone()
    }

    pub fn record(&self, number: u32) -> Option<Arc<Record>> {
        locked(&self.records).get(&number).cloned()
    }

    /// A signal, or the loss of the Lease, ends any wait for an answer.
    pub fn reply<'b, T>(&'b self, answer: impl Future<Output = Result<T>> + Send + 'b) -> Reply<'b, T> {
        let answer = Box::pin(answer);
        Box::pin(async move { self.release.cancel.unless_stopped(answer).await? })
    }

    async fn read(&self, address: &Address) -> Result<Live> {
        let answer = match self.prefetch.object(address).await {
            Some(answer) => answer,
            None => self.release.cluster.get(address).await,
        };
        match answer {
            Ok(found) => Ok(found.map_or(Live::Absent, |live| Live::Present(live.into()))),
            Err(error) if error.is_forbidden() => Ok(Live::Forbidden(error.brief())),
            Err(error) => Err(unread(&address.id, error)),
        }
    }

    async fn listing<T>(&self, kind: &Address, answer: Result<Vec<T>, ApiError>) -> Result<Fact<Vec<T>>> {
        match answer {
            Ok(listed) => Ok(Fact::Known(listed)),
            Err(error) if error.is_forbidden() => Ok(Fact::Forbidden),
            Err(error) if error.is_not_found() && self.is_no_longer_served(kind).await? => Ok(Fact::none()),
            Err(error) => Err(unread(&kind.id, error)),
        }
    }

    /// A kind goes with its CRD, and so do all its objects.
    async fn is_no_longer_served(&self, kind: &Address) -> Result<bool> {
        let gone = [AwaitedKind::Gone(kind.id.clone())];
        Ok(await_kinds(self.release, &gone, DISCOVERY_FOLLOWS_WITHIN).await?.is_none())
    }

    async fn tried(&self, address: &Address, body: &Json, answer: Result<Json, ApiError>) -> Result<Tried> {
        let error = match answer {
            Ok(written) => return Ok(Ok(written)),
            Err(error) => self.release.hide_refusal(address, body, error).await,
        };
        let refusal = Refusal::from(error.clone());
        // It has been retried.
        if refusal.is_failure() { Err(unread(&address.id, error)) } else { Ok(Err(refusal)) }
    }

    async fn find_render(&self, situation: &Situation, base: Option<&Revision>) -> Result<Arc<Render>> {
        let (renderer, history) = (self.release.on_cluster(), &situation.history);
        if let Some(render) = self.last_render()
            && renderer.still_holds(&render, Occasion::next(history, base.is_some())).await
        {
            return Ok(render);
        }
        if let Some(render) = self.release.fingerprints().stored_render(&self.digest, history, &situation.base).await {
            return Ok(Arc::new(render));
        }

        let base = base.and_then(|base| self.record(base.number));
        let render = renderer.render(&self.digest, history, base.as_deref()).await?;
        if situation.stage.compares() && situation.intent == Intent::Apply {
            let render = renderer.apart_from_revision(render, &self.digest, history, &situation.base).await;
            return Ok(Arc::new(renderer.apart_from_chance(render, &self.digest, history, &situation.base).await));
        }
        Ok(Arc::new(render))
    }
}

impl Reader for ClusterReader<'_> {
    fn now(&self) -> Timestamp {
        self.release.cluster.now()
    }

    fn apis(&self) -> Arc<Apis> {
        self.release.cluster.apis()
    }

    fn history(&self) -> Reply<'_, History> {
        self.reply(self.release.history())
    }

    fn revision<'a>(&'a self, revision: &'a Revision) -> Reply<'a, Stored> {
        self.reply(async move {
            locked(&self.repeated).record.get_or_insert(revision.number);
            let record = Arc::new(match self.prefetch.record(revision).await.transpose()? {
                Some(record) => self.release.note_stored(&record).await.map(|()| record)?,
                None => self.release.load(revision).await?,
            });
            locked(&self.records).insert(revision.number, record.clone());
            Ok(Stored {
                revision: record.revision.clone(),
                manifest: record.manifest(&self.release.id.namespace).map(Arc::new),
                chart_version: record.chart_version(),
                is_applied_server_side: record.is_applied_server_side(),
                looks_up_secrets: record.chart_looks_up_secrets(),
                progress: json!({"hooks": record.release["hooks"], "info": {"deleted": record.release["info"]["deleted"]}}),
            })
        })
    }

    fn is_installed<'a>(&'a self, other: &'a Owner) -> Reply<'a, Fact<bool>> {
        self.reply(async move {
            let Some(records) = &self.release.cluster.records else { return Ok(Fact::Forbidden) };
            match records.history(&self.release.id_of(other)).await {
                Ok(history) => Ok(Fact::Known(history.is_installed())),
                Err(error) if error.is_forbidden() => Ok(Fact::Forbidden),
                Err(error) => Err(error.into()),
            }
        })
    }

    fn listed_by<'a>(&'a self, other: &'a Owner, objects: &'a [ObjectRef]) -> Reply<'a, Vec<Object>> {
        self.reply(async move {
            let (records, id, apis) = (self.release.records()?, self.release.id_of(other), self.apis());
            let objects: HashSet<_> = objects.iter().collect();
            let mut listed = Vec::new();
            for number in Vec::from_iter(records.history(&id).await?.in_use().map(|revision| revision.number)) {
                let Some(record) = records.load(&id, number).await? else { continue };
                let all = record.manifest(&id.namespace)?.objects;
                listed.extend(all.into_iter().filter(|one| objects.contains(&apis.canonical(&one.id))));
            }
            Ok(listed)
        })
    }

    fn journal(&self) -> Reply<'_, Vec<Header>> {
        self.reply(async {
            locked(&self.repeated).lists_journal = true;
            match self.prefetch.journal().await {
                Some(listed) => none_if_forbidden(listed),
                None => self.journal_of(&self.release.owner()).await,
            }
        })
    }

    fn journal_of<'a>(&'a self, release: &'a Owner) -> Reply<'a, Vec<Header>> {
        self.reply(async {
            let Some(records) = &self.release.cluster.records else { return Ok(Vec::new()) };
            none_if_forbidden(records.journal().list(&release.namespace, Some(&release.name)).await)
        })
    }

    fn journal_entry<'a>(&'a self, header: &'a Header) -> Reply<'a, Entry> {
        self.reply(async { self.release.records()?.journal().load(header).await })
    }

    fn copy_of_record(&self, revision: u32) -> Reply<'_, Option<KeptRecord>> {
        self.reply(async move {
            let Some(records) = &self.release.cluster.records else { return Ok(None) };
            Ok(records.journal().copy_of_record(&self.release.owner(), revision).await?)
        })
    }

    fn inputs(&self) -> String {
        self.digest.inputs.clone()
    }

    fn render<'a>(
        &'a self,
        situation: &'a Situation,
        base: Option<&'a Revision>,
    ) -> Reply<'a, Result<(Arc<Manifest>, Rendered)>> {
        self.reply(async move {
            let render = match self.find_render(situation, base).await {
                Ok(render) => render,
                // What has rendered before and now fails has met a failed read, and its plan may hold repairs.
                Err(error) if self.last_render().is_some() || self.release.cancel.is_stopped() => return Err(error),
                Err(error) => return Ok(Err(error)),
            };
            self.release.on_cluster().check_secret_numbers(&self.digest, &render).await?;
            *locked(&self.render) = Some(render.clone());
            Ok(Ok((render.manifest.clone(), render.facts())))
        })
    }

    fn new_slips<'a>(&'a self, situation: &'a Situation) -> Reply<'a, Vec<Problem>> {
        self.reply(async move {
            let base = situation.history.base().and_then(|base| self.record(base.number));
            slips::new_slips(self.release, &self.digest, situation, base.as_deref()).await
        })
    }

    fn diff(&self, old: Arc<Manifest>, new: Arc<Manifest>, options: DiffOptions) -> Reply<'_, Vec<ObjectDiff>> {
        let secrets = self.release.input.secrets.clone();
        self.reply(compute(move || manifest::diff(&old, &new, &options, &secrets)))
    }

    fn record_size(&self, wanted: Arc<Manifest>) -> Reply<'_, Option<RecordSize>> {
        self.reply(record_size::estimate(&self.release.input, wanted))
    }

    fn object<'a>(&'a self, address: &'a Address) -> Reply<'a, Live> {
        self.reply(async move {
            let live = self.read(address).await?;
            locked(&self.repeated).objects.insert(address.id.clone(), address.clone());
            if matches!(live, Live::Present(_)) {
                locked(&self.present).insert(address.id.clone());
            }
            Ok(live)
        })
    }

    fn namespace<'a>(&'a self, address: &'a Address) -> Reply<'a, Live> {
        self.reply(async move {
            let mut patience = self.release.patience(NAMESPACE_GOES_WITHIN.min(self.release.settings.timeout));
            let why = format!("{} is being deleted", address.id);
            let is_over = |live: Option<&LiveObject>| (!live.is_some_and(Metadata::is_terminating)).then_some(());
            loop {
                let found = self.read(address).await?;
                let is_going = matches!(&found, Live::Present(live) if live.is_terminating());
                if !is_going || !patience.wait_for(&why, watch_until(&self.release.cluster, address, is_over)).await? {
                    return Ok(found);
                }
            }
        })
    }

    fn list<'a>(&'a self, kind: &'a Address) -> Reply<'a, Fact<Vec<LiveObject>>> {
        self.reply(
            async move { self.listing(kind, self.release.cluster.select(&Selection::kind_of(kind)).await).await },
        )
    }

    fn list_metadata<'a>(&'a self, kind: &'a Address) -> Reply<'a, Fact<Vec<ObjectMeta>>> {
        self.reply(async move {
            self.listing(kind, self.release.cluster.select_metadata(&Selection::kind_of(kind)).await).await
        })
    }

    fn dry_run<'a>(&'a self, address: &'a Address, how: Write, body: &'a Json) -> Reply<'a, Tried> {
        // That of a new object is mostly not made again.
        if how != Write::Create && locked(&self.present).contains(&address.id) {
            let dry_run = DryRun { address: address.clone(), how, body: body.clone().into() };
            locked(&self.repeated).dry_runs.insert(address.id.clone(), dry_run);
        }

        self.reply(async move {
            let answer = match self.prefetch.dry_run(address, how, body).await {
                Some(answer) => answer,
                None => self.release.cluster.dry_run(address, how, body).await,
            };
            self.tried(address, body, answer).await
        })
    }

    fn expect_dry_run(&self, address: &Address, how: Write, body: Json) {
        self.prefetch.send_dry_run(&self.release.cluster, DryRun { address: address.clone(), how, body: body.into() });
    }

    fn dry_run_patch<'a>(&'a self, address: &'a Address, patch: &'a json_patch::Patch) -> Reply<'a, Tried> {
        self.reply(async move {
            let answer = self.release.cluster.dry_run_patch(address, patch).await;
            self.tried(address, &json!(patch), answer).await
        })
    }

    fn warn(&self, warning: Diagnostic) {
        self.release.warn(warning);
    }

    fn warn_for_cluster(&self, warning: Diagnostic) {
        self.release.warn_for_cluster(warning);
    }
}
