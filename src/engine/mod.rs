//! What all releases of a run share: helm binaries, clusters, charts and the machine's processors.
//!
//! It renders charts and reads records. Helm changes a release only for whoever shows a [`crate::cluster::Writer`].

mod copies;
mod history;
mod input;
mod release;
mod render;
mod secrecy;
pub mod secret_paths;
pub mod secret_values;
pub mod slips;
mod stored;
mod stored_notes;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures::future::join_all;
use tokio::sync::{OnceCell, Semaphore};

use self::copies::Copies;
pub use self::input::{ChartFiles, Input, ProjectMark, Tracking};
pub use self::release::{HelmRun, Release};
use self::render::Charts;
pub use self::render::{Digest, Occasion, Preview, Render, RenderedBy};
pub use self::stored::{Stored, StoredChart};
use crate::chart::Dialect;
use crate::cluster::{Access, Cluster, Clusters, Destination, Identity, locked, marks};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::helm::{Call, Helm, Invocation, Printed, Verb};
use crate::manifest::Manifest;
use crate::plan::Revision;
use crate::plan::chart_reads::Reads;
use crate::plan::runs::Provenance;
use crate::process::{Cancel, Surroundings};
use crate::secrecy::RunSecrets;

/// How helm begins what it prints after a change.
pub const HELMS_REPORT: &str = "NAME: ";

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Also compare live objects.
    pub drift: bool,
    /// Render every release, whatever its fingerprint.
    pub no_cache: bool,
    /// `--verify` or a rollout: verify every release, and fail it on any finding.
    pub verify: bool,
    /// Send helm's output as `Event::Output` while it runs.
    pub live_output: bool,
    /// Identifies the saved plan that is being applied. Revisions are marked with it.
    pub saved_plan: Option<String>,
    pub rendered_by: RenderedBy,
    /// Charts get stand-ins for random values and the clock. Nothing that is rendered so may be deployed.
    pub repeats: bool,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Why the release stands still.
    Waiting(String),
    Warning(Diagnostic),
    /// A repair was made.
    Repaired(String),
    /// A line from helm, under `live_output`.
    Output(String),
    /// A helm command line.
    Debug(String),
}

/// What helm may be run for without the release's Lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Inspection {
    Template,
    Status,
    Test,
    Lint,
    Unittest,
}

impl From<Inspection> for Verb {
    fn from(inspection: Inspection) -> Self {
        match inspection {
            Inspection::Template => Self::Template,
            Inspection::Status => Self::Status,
            Inspection::Test => Self::Test,
            Inspection::Lint => Self::Lint,
            Inspection::Unittest => Self::Unittest,
        }
    }
}

pub type OnEvent = Arc<dyn Fn(&ReleaseId, Event) + Send + Sync>;

pub struct Engine {
    pub surroundings: Surroundings,
    pub options: Options,
    pub cancel: Cancel,
    pub secrets: RunSecrets,
    on_event: OnEvent,
    /// By the chart's digest.
    chart_reads: Mutex<HashMap<String, Reads>>,
    clusters: Clusters,
    charts: Arc<Charts>,
    pub copies: Copies,
    /// What the revisions of this run are marked with.
    pub provenance: OnceCell<Provenance>,
    helms: Mutex<HashMap<String, Arc<OnceCell<Result<Helm>>>>>,
    /// By the identity of helm.
    dialects: Mutex<HashMap<String, Arc<OnceCell<Result<Dialect>>>>>,
    processors: Arc<Semaphore>,
    warned: Arc<Mutex<HashSet<String>>>,
}

impl Engine {
    /// `--kubeconfig` arrives as KUBECONFIG in `surroundings`.
    pub fn new(
        surroundings: Surroundings,
        options: Options,
        cancel: Cancel,
        secrets: RunSecrets,
        on_event: OnEvent,
    ) -> Self {
        // A helm also waits for the cluster now and then, so two share each processor.
        let slots = 2 * std::thread::available_parallelism().map_or(2, usize::from);
        Self {
            charts: Charts::new(&surroundings, &options, &cancel),
            clusters: Clusters::new(&surroundings),
            copies: Copies::new(&surroundings),
            provenance: OnceCell::new(),
            surroundings,
            options,
            cancel,
            secrets,
            on_event,
            chart_reads: Mutex::default(),
            helms: Mutex::default(),
            dialects: Mutex::default(),
            processors: Arc::new(Semaphore::new(slots)),
            warned: Arc::default(),
        }
    }

    /// Asks each binary for its version once. Call it early, beside other work.
    pub async fn helm(&self, binary: &str) -> Result<Helm> {
        let binary = if binary.is_empty() { "helm" } else { binary };
        let detected = locked(&self.helms).entry(binary.to_owned()).or_default().clone();
        detected.get_or_init(|| Helm::detect(binary, &self.surroundings, &self.cancel)).await.clone()
    }

    /// A relative path to helm is meant from the release's folder.
    async fn helm_for(&self, input: &Input) -> Result<Helm> {
        let beside = self.surroundings.folder.join(&input.folder).join(&input.helm_binary);
        let is_beside = input.helm_binary.contains('/') && beside.is_file();
        let binary = if is_beside { &beside } else { &self.surroundings.folder.join(&input.helm_binary) };
        self.helm(if input.helm_binary.contains('/') {
            binary.to_str().unwrap_or_default()
        } else {
            &input.helm_binary
        })
        .await
    }

    /// Only `Template` gives real values.
    pub async fn run_helm(&self, input: &Input, inspection: Inspection, extra: &[String]) -> Result<Printed> {
        let verb = inspection.into();
        let chart = input.chart.as_ref().map(|chart| self.copies.chart(chart)).transpose()?;
        let call = Call {
            verb,
            release: &input.id,
            chart: chart.as_deref(),
            values: &input.values,
            settings: &input.settings,
            extra,
        };
        let helm = self.helm_for(input).await?;
        let prepare = || helm.prepare(&call, &self.surroundings.in_folder(&input.folder));
        let run = self.run(input, verb, prepare, &self.cancel);
        match inspection {
            Inspection::Template => run.await,
            Inspection::Status | Inspection::Test => Box::pin(self.about_deployed(input, run)).await,
            Inspection::Lint | Inspection::Unittest => {
                let Printed { stdout, stderr } = run.await.map_err(|error| self.renderer(input).hide_failure(error))?;
                Ok(Printed { stdout: input.secrets.hide(&stdout), stderr: input.secrets.hide(&stderr) })
            }
        }
    }

    /// Starts helm once a processor is free. Only then is it prepared, which opens a file for each layer of values.
    async fn run(
        &self,
        Input { id, secrets, .. }: &Input,
        verb: Verb,
        prepare: impl FnOnce() -> Result<Invocation>,
        cancel: &Cancel,
    ) -> Result<Printed> {
        let slot = cancel.unless_stopped(self.processors.clone().acquire_owned()).await?;
        let mut helm = prepare()?;
        if let Ok(slot) = slot {
            helm.launch = helm.launch.while_busy(slot);
        }
        (self.on_event)(id, Event::Debug(secrets.hide(&helm.describe())));
        if self.options.live_output
            && matches!(verb, Verb::Upgrade | Verb::Reinstall | Verb::Uninstall | Verb::Rollback | Verb::Test)
        {
            let (on_event, id, secrets) = (self.on_event.clone(), id.clone(), secrets.clone());
            // Helm's closing report may hold passwords that it has just made, so it is shown once those are read.
            let is_closing = AtomicBool::new(false);
            helm.launch = helm.launch.on_line(Arc::new(move |line| {
                let begins_report = verb != Verb::Test && line.starts_with(HELMS_REPORT);
                if !(is_closing.fetch_or(begins_report, Ordering::Relaxed) || begins_report) {
                    on_event(&id, Event::Output(secrets.hide_quoted(line)));
                }
            }));
        }
        helm.run(cancel).await
    }

    /// Warns once for each `scope` and message.
    pub fn warn(&self, id: &ReleaseId, scope: &str, warning: Diagnostic) {
        self.warner(id, scope)(warning);
    }

    fn warner(&self, id: &ReleaseId, scope: &str) -> impl Fn(Diagnostic) + Send + Sync + use<> {
        let (warned, on_event, id, scope) = (self.warned.clone(), self.on_event.clone(), id.clone(), scope.to_owned());
        move |warning| {
            if locked(&warned).insert(format!("{scope} {}", warning.message())) {
                on_event(&id, Event::Warning(warning));
            }
        }
    }

    pub async fn cluster(&self, destination: &Destination) -> Result<Arc<Cluster>> {
        self.cancel.unless_stopped(Box::pin(self.clusters.connect(destination))).await?
    }

    /// Where the kubeconfig leads now.
    pub fn destination(&self, access: &Access) -> Result<Destination> {
        self.clusters.destination(access)
    }

    pub fn destination_of(&self, input: &Input) -> Result<Destination> {
        input.destination.clone().map_or_else(|| self.destination(&input.access()), Ok)
    }

    /// Whether the kubeconfig no longer leads to the release's cluster by its context's name.
    pub fn is_displaced(&self, input: &Input) -> bool {
        input.destination.as_ref().is_some_and(|destination| self.clusters.is_displaced(destination))
    }

    /// `surroundings` in which programs find `destination` first, and whatever else the kubeconfig has behind it.
    pub fn leading_to(&self, destination: &Destination, surroundings: Surroundings) -> Result<Surroundings> {
        // A hook may switch its context, so no two share one.
        let own = self.copies.file(format!("{}\n# {}", destination.kubeconfig(), rand::random::<u64>()).as_bytes())?;
        let usual = || surroundings.variable("HOME").map(|home| format!("{home}/.kube/config"));
        let others = surroundings.variable("KUBECONFIG").map(str::to_owned).or_else(usual).unwrap_or_default();
        Ok(surroundings.with_variable("KUBECONFIG", &format!("{}:{others}", own.display())))
    }

    pub async fn open<'a>(&'a self, input: &'a Input) -> Result<Release<'a>> {
        self.secrets.enter(&input.id, &input.secrets);
        let destination = self.destination_of(input)?;
        let (helm, cluster) = futures::join!(self.helm_for(input), self.cluster(&destination));
        Ok(Release {
            engine: self,
            input: Cow::Borrowed(input),
            settings: input.settings.effective(),
            id: self.target_of(input)?,
            helm: helm?,
            cluster: cluster?,
            cancel: self.cancel.clone(),
        })
    }

    /// What a release has deployed. Nothing if RBAC hides its records.
    pub async fn deployed_manifest(&self, id: &ReleaseId, destination: &Destination) -> Result<Option<Manifest>> {
        let cluster = self.cluster(destination).await?;
        let Some(records) = &cluster.records else { return Ok(Some(Manifest::default())) };

        let history = match records.listed_history(id).await {
            Err(error) if error.is_forbidden() => return Ok(None),
            listed => listed?,
        };
        records.base_manifest(id, &history).await.map(Some)
    }

    /// When a release was installed, by helm's clock. Nothing if it is not, or if its records are out of reach.
    pub async fn installed_at(&self, id: &ReleaseId, destination: &Destination) -> Result<Option<jiff::Timestamp>> {
        let cluster = self.cluster(destination).await?;
        let Some(records) = &cluster.records else { return Ok(None) };
        let history = match records.listed_history(id).await {
            Err(error) if error.is_forbidden() => return Ok(None),
            listed => listed?,
        };
        let Some(base) = history.base() else { return Ok(None) };
        let record = records.load(id, base.number).await?;
        Ok(record.and_then(|record| record.release["info"]["first_deployed"].as_str()?.parse().ok()))
    }

    /// Lists the records of many releases at once. Errors surface in `plan`.
    pub async fn preload(&self, releases: &[ReleaseId]) {
        let mut by_context: HashMap<String, HashSet<String>> = HashMap::new();
        for id in releases.iter().filter_map(|id| self.resolve(id).ok()) {
            by_context.entry(id.kube_context).or_default().insert(id.namespace);
        }
        let listings = by_context.into_iter().map(|(context, namespaces)| async move {
            self.clusters.preload(&Access::context(&context), namespaces).await;
        });
        let _ = self.cancel.unless_stopped(join_all(listings)).await;
    }

    /// `id` with the kubeconfig's defaults filled in. It needs no request.
    pub fn resolve(&self, id: &ReleaseId) -> Result<ReleaseId> {
        Ok(filled_in(id, &self.destination(&Access::context(&id.kube_context))?))
    }

    /// The release that helm will mean. It needs no request.
    pub fn target_of(&self, input: &Input) -> Result<ReleaseId> {
        let namespace = input.settings.argument("--namespace").unwrap_or_else(|| input.id.namespace.clone());
        Ok(filled_in(&ReleaseId { namespace, ..input.id.clone() }, &self.destination_of(input)?))
    }

    /// Equal for releases that share a connection.
    pub fn connection_of(&self, input: &Input) -> Result<String> {
        Ok(self.clusters.connection_key(&self.destination_of(input)?))
    }

    pub async fn identity_of(&self, input: &Input) -> Result<Identity> {
        Ok(self.cluster(&self.destination_of(input)?).await?.identity.clone())
    }

    pub async fn identity_of_context(&self, context: &str) -> Result<Identity> {
        Ok(self.cluster(&self.destination(&Access::context(context))?).await?.identity.clone())
    }

    /// A cluster that cannot be reached is known by the way to it.
    pub async fn identify(&self, destination: &Destination) -> Identity {
        match self.cluster(destination).await {
            Ok(cluster) => cluster.identity.clone(),
            Err(_) => self.known_identity(destination),
        }
    }

    /// It needs no request, and knows more once a release there has been planned.
    pub fn known_identity(&self, destination: &Destination) -> Identity {
        self.clusters.known_identity(destination)
    }

    /// Whether the kubeconfig's `access` still leads to `destination`.
    pub fn leads_to(&self, access: &Access, destination: &Destination) -> bool {
        self.destination(access).is_ok_and(|now| now == *destination) && !self.clusters.is_displaced(destination)
    }

    /// Discovers the APIs of the release's cluster again, and forgets its listed records.
    pub async fn refresh(&self, input: &Input) -> Result<()> {
        self.clusters.forget_failures();
        let cluster = self.cluster(&self.destination_of(input)?).await?;
        cluster.records.iter().for_each(|records| records.forget_listings());
        self.cancel.unless_stopped(cluster.rediscover()).await?.map(drop)
    }

    /// As `marked_releases`, but only among the records that this run has listed anyway.
    pub async fn marked_releases_in_sight(&self, context: &str, mark: &str) -> Result<Vec<(ReleaseId, Revision)>> {
        let cluster = self.cluster(&self.destination(&Access::context(context))?).await?;
        let id = |(namespace, name)| ReleaseId { kube_context: cluster.context.clone(), namespace, name };
        let found = cluster.records.iter().flat_map(|records| records.marked_among_listed(&marks::short_digest(mark)));
        Ok(found.map(|(key, latest)| (id(key), latest)).collect())
    }

    /// The installed releases that carry `mark`, each with its newest revision. Without the right to list
    /// across the cluster, it warns and looks in `namespaces` only.
    pub async fn marked_releases(
        &self,
        context: &str,
        mark: &str,
        namespaces: &[String],
    ) -> Result<Vec<(ReleaseId, Revision)>> {
        let cluster = self.cluster(&self.destination(&Access::context(context))?).await?;
        let records = cluster.records.as_ref().ok_or_else(|| {
            Diagnostic::new("--prune needs Helm's release Secrets in the cluster")
                .hint("it does not work with HELM_DRIVER=sql")
        })?;
        let id = |(namespace, name)| ReleaseId { kube_context: cluster.context.clone(), namespace, name };
        let mark = marks::short_digest(mark);
        let found = match records.marked("", &mark).await {
            Err(error) if error.is_forbidden() => {
                let warning = Diagnostic::from(error).context("--prune sees only the namespaces that are still named");
                self.warn(&id(Default::default()), context, warning);
                let named = |namespace: &String| ReleaseId { namespace: namespace.clone(), ..id(Default::default()) };
                let resolved: Result<BTreeSet<_>> = namespaces.iter().map(|one| self.resolve(&named(one))).collect();
                let mut found = Vec::new();
                for place in resolved? {
                    found.extend(records.marked(&place.namespace, &mark).await?);
                }
                found
            }
            listed => listed?,
        };
        Ok(found.into_iter().map(|(key, latest)| (id(key), latest)).collect())
    }
}

/// `id` with the context and the default namespace of `destination`.
pub fn filled_in(id: &ReleaseId, destination: &Destination) -> ReleaseId {
    let namespace = if id.namespace.is_empty() { destination.default_namespace() } else { &id.namespace };
    ReleaseId { kube_context: destination.context().to_owned(), namespace: namespace.to_owned(), name: id.name.clone() }
}

/// Computes on another thread, so that a large manifest holds up no Lease.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Diagnostic::new(error.to_string()))
}
