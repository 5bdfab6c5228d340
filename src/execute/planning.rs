//! Has a release planned, unless its fingerprint says that it is unchanged. It writes nothing.

use std::ops::Deref;
use std::sync::Arc;

use futures::future::join_all;

use super::because::because;
use super::lease::LockedRelease;
use super::marks::Marks;
use super::prefetch::Requests;
use super::reader::ClusterReader;
use crate::cluster::{Cluster, Identity};
use crate::diagnostic::{Kind, Result};
use crate::engine::{Digest, Engine, Input, Occasion, Release, Render};
use crate::manifest::{Manifest, ObjectRef};
use crate::plan::neighbours::Due;
use crate::plan::observe::observe;
use crate::plan::{Action, Because, Fingerprint, Goal, History, Intent, LeaseState, ReleasePlan, Revision, Situation};

/// A plan, with the render and the connection that it came from.
#[derive(Clone, Debug)]
pub struct Planned {
    pub plan: ReleasePlan,
    pub because: Vec<Because>,
    pub digest: Digest,
    /// Kept only if there is work to do.
    pub render: Option<Arc<Render>>,
    /// What is likely to be asked again at the release's turn.
    pub requests: Arc<Requests>,
    /// What the deployed revision has earned, if it is unchanged.
    fingerprint: Option<Fingerprint>,
    looks_up: bool,
    cluster: Arc<Cluster>,
}

impl Deref for Planned {
    type Target = ReleasePlan;

    fn deref(&self) -> &ReleasePlan {
        &self.plan
    }
}

impl Planned {
    pub fn cluster(&self) -> &Identity {
        &self.cluster.identity
    }

    pub fn as_due(&self) -> Due<'_, Identity> {
        Due { cluster: self.cluster(), plan: &self.plan }
    }

    /// Whether its chart calls `lookup`, or the cluster's APIs have changed. Have those discovered anew first.
    pub fn chart_reads_differ(&self) -> bool {
        self.looks_up || self.situation.apis.digest != self.cluster.apis().digest
    }

    /// Writes the fingerprint and the marks of a release that has no work, unless they stand already.
    pub async fn stamp(&self, engine: &Engine, input: &Input) {
        if !self.has_work()
            && !self.troubles.iter().any(|trouble| trouble.problem.belies_success())
            && self.situation.goal() == Goal::Present
            && let Ok(release) = engine.open(input).await
            && let Some(marks) = Marks::of(&release)
        {
            marks.stamp(&self.situation.history, self.searched.as_deref(), self.fingerprint.as_ref()).await;
        }
    }
}

/// The error is `volatile` if earlier changes may cure it.
pub async fn plan(engine: &Engine, input: &Input, intent: Intent) -> Result<Planned> {
    let planning = async {
        let release = engine.open(input).await?;
        let plan = async |history| {
            let lease = lease_state(&release, &history).await?;
            Box::pin(plan_from(&release, intent, history, lease, None)).await
        };
        match plan(listed_history(&release).await?).await {
            // Another run has deleted a record since they were listed.
            Err(error) if error.kind() == Kind::Stale => plan(release.history().await?).await,
            planned => planned,
        }
    };
    engine.cancel.unless_stopped(Box::pin(planning)).await?
}

/// The plan for an apply of a release whose chart is only promised, if its fingerprint says that it is unchanged.
pub async fn plan_without_chart(engine: &Engine, input: &Input) -> Result<Option<Planned>> {
    let planning = async {
        let release = engine.open(input).await?;
        let history = listed_history(&release).await?;
        Ok(skip(&release, release.fingerprints().digest(&history)?, history).await.ok())
    };
    engine.cancel.unless_stopped(planning).await?
}

/// `shown` if nothing has moved, else a new plan.
pub async fn look_again(locked: &LockedRelease<'_>, shown: Planned) -> Result<Planned> {
    let (release, seen) = (&locked.release, locked.seen());
    let identity = |latest: &Revision| (latest.uid.clone(), latest.status);
    let same_record = seen.history.latest().map(identity) == shown.latest().map(identity);
    // A render that is out of date may now equal what is deployed.
    let may_be_idle = shown.situation.intent == Intent::Apply && shown.action == Action::Upgrade;
    let is_stale = match shown.render.as_ref().filter(|_| may_be_idle && same_record) {
        Some(render) => {
            !release.on_cluster().still_holds(render, Occasion::next(&seen.history, render.is_upgrade())).await
        }
        None => false,
    };
    if same_record && !is_stale {
        return Ok(shown);
    }

    locked.prefetch.forget();
    tracing::debug!("{}: planning again, as its revisions or what its chart reads may have changed", release.id);
    plan_from(release, shown.situation.intent, seen.history, seen.lease, shown.render).await
}

/// For an input that has changed since the plan, whose upgrade is under way and is made in any case.
pub async fn plan_upgrade_anew(locked: &LockedRelease<'_>) -> Result<Planned> {
    let seen = locked.seen();
    plan_from(&locked.release, Intent::Sync, seen.history, seen.lease, None).await
}

async fn listed_history(release: &Release<'_>) -> Result<History> {
    match &release.cluster.records {
        Some(records) => Ok(records.listed_history(&release.id).await?),
        None => release.history().await,
    }
}

/// It matters only for an unfinished record. Without the right to read it, the record's age decides.
async fn lease_state(release: &Release<'_>, history: &History) -> Result<LeaseState> {
    if !history.latest().is_some_and(|latest| latest.status.is_unfinished()) {
        return Ok(LeaseState::default());
    }
    match release.cluster.lease(&release.id).await {
        Ok(lease) => Ok(lease.map(|lease| release.cluster.state_of(&lease)).unwrap_or_default()),
        Err(error) if error.is_forbidden() => Ok(LeaseState::default()),
        Err(error) => Err(error.into()),
    }
}

/// The plan of an apply that has nothing to do, or why the release must be rendered.
async fn skip(release: &Release<'_>, digest: Digest, history: History) -> Result<Planned, &'static str> {
    if release.engine.options.drift {
        return Err("--drift is given");
    }
    let mark = release.fingerprints().current_mark(&digest, &history).await?;
    let cluster = release.cluster.clone();
    let situation = Situation::new(release.declaration(), Intent::Apply, cluster.apis(), history);
    let (plan, looks_up) = (ReleasePlan::of_records(situation, cluster.now()), !mark.questions.lookups.is_empty());
    let requests = Arc::default();
    Ok(Planned { plan, because: Vec::new(), digest, render: None, requests, fingerprint: None, looks_up, cluster })
}

async fn plan_from(
    release: &Release<'_>,
    intent: Intent,
    history: History,
    lease: LeaseState,
    earlier: Option<Arc<Render>>,
) -> Result<Planned> {
    let digest =
        if intent.goal() == Goal::Present { release.fingerprints().digest(&history)? } else { Digest::default() };
    if intent == Intent::Apply {
        match skip(release, digest.clone(), history.clone()).await {
            Ok(planned) => return Ok(planned),
            Err(reason) => tracing::debug!("{}: not skipped, as {reason}", release.id),
        }
    }

    release.cluster.connect_for_leases();
    let reader = ClusterReader::new(release, digest.clone(), earlier);
    let situation =
        Situation { lease, ..Situation::new(release.declaration(), intent, release.cluster.apis(), history) };
    let mut plan = Box::pin(observe(&reader, situation)).await?;
    let render = reader.last_render().filter(|_| plan.situation.render.is_some());

    let base = plan.situation.base.clone();
    let deprecations = deprecations(&release.cluster, &plan.situation.wanted, plan.action).await;
    plan.notices.extend(deprecations);
    let deployed = render.as_ref().zip(plan.revision()).filter(|_| plan.is_closed());
    let fingerprint =
        deployed.and_then(|(render, revision)| release.fingerprints().earned(&digest, render, revision, &base));
    if let Some(render) = render.as_ref().filter(|render| render.is_upgrade() && !plan.diffs.is_empty()) {
        plan.notices.extend(render.chances_against(&base));
    }
    let deployed = plan.situation.history.base().and_then(|base| reader.record(base.number));
    let because = because(&release.input, &plan, deployed.as_deref(), render.as_deref());
    plan.shed();

    let looks_up = render.as_ref().is_some_and(|render| render.looks_up());
    let render = render.filter(|_| plan.has_work());
    // A hook may change anything, so nothing is asked before it.
    let is_repeated = render.is_some() && !release.input.hooks_come_first;
    let requests = Arc::new(if is_repeated { reader.repeated_requests() } else { Requests::default() });
    Ok(Planned { plan, because, digest, render, requests, fingerprint, looks_up, cluster: release.cluster.clone() })
}

/// What the API server has said while these objects were read and tried. With no `action` they were not, so it is asked.
pub async fn deprecations(cluster: &Cluster, manifest: &Manifest, action: Action) -> Vec<String> {
    let apis = cluster.apis();
    let named = manifest.deployed().filter(|object| !object.id.name.is_empty());
    let mut asking = Vec::new();
    for (object, address) in named.filter_map(|object| Some((object, apis.exactly(object)?))) {
        asking.push(async move {
            let warnings = match action {
                Action::None => cluster.deprecations_of_kind(&address).await,
                _ => cluster.deprecations_of(&address),
            };
            (object, warnings)
        });
    }

    let mut by_warning = indexmap::IndexMap::<String, Vec<&ObjectRef>>::new();
    for (object, warnings) in join_all(asking).await {
        for warning in warnings {
            by_warning.entry(warning).or_default().push(&object.id);
        }
    }
    let notice = |(warning, objects): (String, Vec<&ObjectRef>)| match objects.len() - 1 {
        0 => format!("{}: {warning}", objects[0]),
        more => format!("{} and {more} more: {warning}", objects[0]),
    };
    by_warning.into_iter().map(notice).collect()
}
