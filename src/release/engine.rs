//! What all releases of a run share: helm binaries, clusters and the machine's processors.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use futures::future::join_all;
use tokio::sync::{OnceCell, Semaphore};

use super::Input;
use super::target::Target;
use super::transfer::Promise;
use crate::cluster::{Access, Cluster, Clusters, locked, marks};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::helm::{Call, Helm, Invocation, Printed, Verb};
use crate::plan::chart_reads::Reads;
use crate::process::{Cancel, Surroundings};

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

pub type OnEvent = Arc<dyn Fn(&ReleaseId, Event) + Send + Sync>;

pub struct Engine {
    pub(super) surroundings: Surroundings,
    pub(super) options: Options,
    pub(super) cancel: Cancel,
    pub(super) on_event: OnEvent,
    /// By the chart's digest.
    pub(super) chart_reads: Mutex<HashMap<String, Reads>>,
    pub(super) promises: Mutex<HashSet<Promise>>,
    pub(super) clusters: Clusters,
    helms: Mutex<HashMap<String, Arc<OnceCell<Result<Helm>>>>>,
    processors: Arc<Semaphore>,
    warned: Mutex<HashSet<String>>,
}

impl Engine {
    /// `--kubeconfig` arrives as KUBECONFIG in `surroundings`.
    pub fn new(surroundings: Surroundings, options: Options, cancel: Cancel, on_event: OnEvent) -> Self {
        // A helm also waits for the cluster now and then, so two share each processor.
        let slots = 2 * std::thread::available_parallelism().map_or(2, usize::from);
        Self {
            clusters: Clusters::new(&surroundings),
            surroundings,
            options,
            cancel,
            on_event,
            chart_reads: Mutex::default(),
            promises: Mutex::default(),
            helms: Mutex::default(),
            processors: Arc::new(Semaphore::new(slots)),
            warned: Mutex::default(),
        }
    }

    /// Asks each binary for its version once. Call it early, beside other work.
    pub async fn helm(&self, binary: &str) -> Result<Helm> {
        let binary = if binary.is_empty() { "helm" } else { binary };
        let detected = locked(&self.helms).entry(binary.to_owned()).or_default().clone();
        detected.get_or_init(|| Helm::detect(binary, &self.surroundings, &self.cancel)).await.clone()
    }

    /// A relative path to helm is meant from the release's folder.
    pub(super) async fn helm_for(&self, input: &Input) -> Result<Helm> {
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

    /// Runs `Verb::{Template, Status, Test, Lint, Unittest}`, with no request of orch's own.
    pub async fn run_helm(&self, input: &Input, verb: Verb, extra: &[String]) -> Result<Printed> {
        let chart = input.chart.as_ref().map(|chart| chart.path.as_path());
        let call = Call { verb, release: &input.id, chart, values: &input.values, settings: &input.settings, extra };
        let invocation = self.helm_for(input).await?.prepare(&call, &self.surroundings.in_folder(&input.folder))?;
        self.run(&input.id, verb, invocation, &self.cancel).await
    }

    /// Starts helm once a processor is free.
    pub(super) async fn run(
        &self,
        id: &ReleaseId,
        verb: Verb,
        mut helm: Invocation,
        cancel: &Cancel,
    ) -> Result<Printed> {
        if let Ok(slot) = cancel.unless_stopped(self.processors.clone().acquire_owned()).await? {
            helm.launch = helm.launch.while_busy(slot);
        }
        (self.on_event)(id, Event::Debug(helm.describe()));
        if self.options.live_output && matches!(verb, Verb::Upgrade | Verb::Uninstall | Verb::Rollback | Verb::Test) {
            let (on_event, id) = (self.on_event.clone(), id.clone());
            helm.launch = helm.launch.on_line(Arc::new(move |line| on_event(&id, Event::Output(line.to_owned()))));
        }
        helm.run(cancel).await
    }

    /// Warns once for each `scope` and message.
    pub(super) fn warn(&self, id: &ReleaseId, scope: &str, warning: Diagnostic) {
        if locked(&self.warned).insert(format!("{scope} {}", warning.message())) {
            (self.on_event)(id, Event::Warning(warning));
        }
    }

    async fn cluster(&self, access: &Access) -> Result<Arc<Cluster>> {
        self.cancel.unless_stopped(self.clusters.get(access)).await?
    }

    pub(super) async fn target<'a>(&'a self, input: &'a Input) -> Result<Target<'a>> {
        let access = input.access();
        let (helm, cluster) = futures::join!(self.helm_for(input), self.cluster(&access));
        let (helm, cluster) = (helm?, cluster?);
        let mut id = self.resolve_with(&access, &input.id)?;
        id.namespace = input.settings.argument("--namespace").unwrap_or(id.namespace);
        Ok(Target { engine: self, input, id, cluster, helm, cancel: self.cancel.clone() })
    }

    /// Lists the records of many releases at once. Errors surface in `plan`.
    pub async fn preload(&self, releases: &[ReleaseId]) {
        let mut by_context: HashMap<String, HashSet<String>> = HashMap::new();
        for id in releases.iter().filter_map(|id| self.resolve(id).ok()) {
            by_context.entry(id.kube_context).or_default().insert(id.namespace);
        }
        let listings = by_context.into_iter().map(|(context, namespaces)| async move {
            if let Ok(cluster) = self.cluster(&Access::context(&context)).await
                && let Some(records) = &cluster.records
            {
                records.preload(namespaces).await;
            }
        });
        let _ = self.cancel.unless_stopped(join_all(listings)).await;
    }

    /// `id` with the kubeconfig's defaults filled in. It needs no request.
    pub fn resolve(&self, id: &ReleaseId) -> Result<ReleaseId> {
        self.resolve_with(&Access::context(&id.kube_context), id)
    }

    fn resolve_with(&self, access: &Access, id: &ReleaseId) -> Result<ReleaseId> {
        let (kube_context, default) = self.clusters.defaults(access)?;
        let namespace = if id.namespace.is_empty() { default } else { id.namespace.clone() };
        Ok(ReleaseId { kube_context, namespace, name: id.name.clone() })
    }

    /// Tells this cluster from any other, for saved plans.
    pub async fn cluster_identity(&self, context: &str) -> Result<String> {
        self.cluster(&Access::context(context)).await?.identity().await
    }

    /// Discovers the cluster's APIs again, and forgets its listed records.
    pub async fn refresh(&self, context: &str) -> Result<()> {
        self.clusters.forget_failures();
        let cluster = self.cluster(&Access::context(context)).await?;
        cluster.records.iter().for_each(|records| records.forget_listings());
        self.cancel.unless_stopped(cluster.rediscover()).await?.map(drop)
    }

    /// The installed releases that carry `mark`, with context and namespace filled in. Without the right
    /// to list across the cluster, it warns and looks in `namespaces` only.
    pub async fn marked_releases(&self, context: &str, mark: &str, namespaces: &[String]) -> Result<Vec<ReleaseId>> {
        let cluster = self.cluster(&Access::context(context)).await?;
        let records = cluster.records.as_ref().ok_or_else(|| {
            Diagnostic::new("--prune needs Helm's records in the cluster").hint("it does not work with HELM_DRIVER=sql")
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
        Ok(found.into_iter().map(id).collect())
    }
}

/// Computes on another thread, so that a large manifest holds up no Lease.
pub(super) async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Diagnostic::new(error.to_string()))
}
