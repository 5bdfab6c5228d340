//! Renders charts in process, and hands to helm what that cannot do.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::oneshot;

use super::Renderer;
use crate::chart::{self, Chart, Dialect, Keys, Libraries, NoCluster, Rendered, Sprig};
use crate::cluster::locked;
use crate::diagnostic::mask::{Path, ReleaseSecrets};
use crate::diagnostic::{Diagnostic, Kind, Result, limits};
use crate::engine::{ChartFiles, Event, Inspection};
use crate::graph::ReleaseId;
use crate::helm::{Call, Helm, Printed, Rendering, Verb};
use crate::memo::Memo;
use crate::process::{Cancel, Surroundings};

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum RenderedBy {
    /// In process, and with helm where that cannot be done
    #[default]
    Orch,
    /// Always with helm
    Helm,
}

/// The charts of a run. A parsed one is several times its size, so it is kept only from its second render on.
pub struct Charts {
    /// By digest.
    loaded: Memo<(String, Dialect), Arc<Chart>>,
    renders: Mutex<HashMap<String, usize>>,
    libraries: Arc<Libraries>,
    /// One thread for each, for renders that wait for no cluster. Each further one would fill memory of its own.
    processors: LazyLock<Option<ThreadPool>>,
    with_usual_keys: Sprig,
    with_quick_keys: Sprig,
    with_stand_ins: Sprig,
    cancel: Cancel,
}

/// One render, with all that it needs.
#[derive(Clone)]
pub(super) struct Order {
    pub chart: ChartFiles,
    pub dialect: Dialect,
    pub release: chart::Release,
    pub rendering: Rendering,
    pub cluster: Arc<dyn chart::Cluster + Send + Sync>,
    pub keys: Keys,
    pub secrets: ReleaseSecrets,
    pub secrets_pass: SecretsPass,
    /// For random values and the clock.
    pub takes_stand_ins: bool,
}

/// See [`chart::Secrets`].
#[derive(Clone)]
pub(super) enum SecretsPass {
    Followed,
    Disguised(Vec<Path>),
}

impl Charts {
    pub fn new(surroundings: &Surroundings, options: &crate::engine::Options, cancel: &Cancel) -> Arc<Self> {
        let sprig = |keys| Sprig::new(surroundings.variable("TZ").map(str::to_owned), keys);
        let sprig = |keys| if options.repeats { sprig(keys).repeating() } else { sprig(keys) };
        Arc::new(Self {
            loaded: Memo::default(),
            renders: Mutex::default(),
            libraries: Arc::default(),
            processors: LazyLock::new(|| {
                ThreadPoolBuilder::new().stack_size(limits::STACK_SIZE).panic_handler(drop).build().ok()
            }),
            with_usual_keys: sprig(Keys::Usual),
            with_quick_keys: sprig(Keys::Quick),
            with_stand_ins: sprig(Keys::Quick).repeating(),
            cancel: cancel.clone(),
        })
    }

    /// Renders on a thread with a large stack, and lets `finish` go on there.
    pub(super) async fn render<T: Send + 'static>(
        self: &Arc<Self>,
        order: Order,
        finish: impl FnOnce(Rendered) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let charts = self.clone();
        self.on_large_stack(move || charts.render_here(&order).and_then(finish)).await
    }

    pub(super) async fn on_large_stack<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.on_pool(None, work).await
    }

    async fn on_pool<T: Send + 'static>(
        &self,
        pool: Option<&ThreadPool>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        let job = move || drop(reply.send(work()));
        match pool {
            Some(pool) => pool.spawn_fifo(job),
            None => rayon::spawn(job),
        }
        self.cancel.unless_stopped(result).await?.map_err(|_| Diagnostic::unsupported("the render broke off"))?
    }

    fn render_here(&self, order: &Order) -> Result<Rendered> {
        let Order { chart, dialect, .. } = order;
        *locked(&self.renders).entry(chart.digest.clone()).or_default() += 1;
        let load = || {
            let mut loaded = Chart::load(&chart.files, &chart.name, *dialect)?;
            loaded.share_libraries(&self.libraries);
            Ok(Arc::new(loaded))
        };
        let loaded = self.loaded.get((chart.digest.clone(), *dialect), load)?;

        let rendered = self.render_loaded(&loaded, order);
        if locked(&self.renders).get(&chart.digest) == Some(&1) {
            self.loaded.forget_if(|kept| Arc::ptr_eq(kept, &loaded));
        }
        rendered
    }

    fn render_loaded(&self, chart: &Chart, order: &Order) -> Result<Rendered> {
        let rendering = &order.rendering;
        chart.render(&chart::Request {
            release: order.release.clone(),
            values: &rendering.values,
            cluster: order.cluster.clone(),
            sprig: match order.keys {
                _ if order.takes_stand_ins => &self.with_stand_ins,
                Keys::Quick => &self.with_quick_keys,
                Keys::Usual => &self.with_usual_keys,
            },
            options: rendering.options,
            secrets: match &order.secrets_pass {
                SecretsPass::Followed => chart::Secrets::Followed(&order.secrets),
                SecretsPass::Disguised(paths) => chart::Secrets::Disguised(&order.secrets, paths),
            },
        })
    }
}

impl Renderer<'_> {
    /// What `helm template` prints, with these further flags.
    pub async fn template(&self, extra: &[String]) -> Result<Printed> {
        let own = self.own_template(extra);
        let by_helm = self.engine.run_helm(self.input, Inspection::Template, extra);
        self.own_or_helms(own, by_helm).await
    }

    /// What `helm template --include-crds` prints, with no word on the values.
    pub async fn quiet_template(&self) -> Result<String> {
        let extra = ["--include-crds".to_owned()];
        let own = async {
            let order = self.offline_order(&extra).await?;
            let selection = order.rendering.selection.clone();
            self.engine.charts.render(order, move |rendered| rendered.printed(&selection)).await
        };
        let by_helm = async { Ok(self.engine.run_helm(self.input, Inspection::Template, &extra).await?.stdout) };
        self.own_or_helms(own, by_helm).await
    }

    /// How the two renderers differ on a release, in words. None if helm alone renders it.
    pub async fn compare_renderers(&self) -> Result<Option<Vec<String>>> {
        let own = async { self.engine.charts.render(self.offline_order(&[]).await?, Ok).await };
        let Ok(ours) = own.await else { return Ok(None) };
        let theirs = match self.engine.run_helm(self.input, Inspection::Template, &[]).await {
            Ok(printed) => printed.stdout,
            Err(error) => return Ok(Some(vec![format!("orch renders it, but {}", error.message())])),
        };
        let selection = self.offline_order(&[]).await?.rendering.selection;
        let differing = chart::differing_templates(&ours.printed(&selection)?, &theirs);
        let unexplained = differing.into_iter().filter(|template| !ours.reads.varies(template));
        Ok(Some(unexplained.map(|template| format!("orch and helm render {template} differently")).collect()))
    }

    async fn own_template(&self, extra: &[String]) -> Result<Printed> {
        let order = self.offline_order(extra).await?;
        let charts = self.engine.charts.clone();
        let render = move || {
            let rendered = charts.render_here(&order)?;
            Ok((rendered.printed(&order.rendering.selection)?, rendered))
        };
        let (stdout, rendered) = self.engine.charts.on_pool(self.engine.charts.processors.as_ref(), render).await?;
        self.tell_of_values(&rendered);
        Ok(Printed { stdout, stderr: String::new() })
    }

    /// The render of `helm template`, which can tell the template line behind each of its lines.
    pub async fn traced_template(&self) -> Result<Rendered> {
        let mut order = self.offline_order(&[]).await?;
        order.rendering.options.traced = true;
        self.engine.charts.render(order, Ok).await.map_err(|error| self.hide_failure(error))
    }

    pub(super) async fn own_or_helms<T>(
        &self,
        own: impl Future<Output = Result<T>>,
        by_helm: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.own_or_helms_unmasked(own, by_helm).await.map_err(|error| self.hide_failure(error))
    }

    /// Helm has the last word on a chart that orch cannot render. If it fails too, orch's error shows the place.
    pub(super) async fn own_or_helms_unmasked<T>(
        &self,
        own: impl Future<Output = Result<T>>,
        by_helm: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if self.engine.options.rendered_by == RenderedBy::Helm {
            return by_helm.await;
        }
        let error = match own.await {
            Err(error) if error.is_over_limit() => return Err(error.note("`--renderer helm` renders without limits")),
            Err(error) if !error.is_cancellation() => error,
            outcome => return outcome,
        };

        let place = if error.origin().is_known() { format!("{}: ", error.origin()) } else { String::new() };
        (self.engine.on_event)(
            &self.input.id,
            Event::Debug(format!(
                "helm renders {}: {place}{}",
                self.input.id,
                self.hide_failure(error.clone()).message()
            )),
        );
        let outcome = by_helm.await;
        if outcome.is_ok() && error.kind() == Kind::UnknownFunction {
            let warning =
                Diagnostic::new("helm renders the charts that call a function which orch lacks, which is slower");
            self.engine.warn(
                &ReleaseId::default(),
                "",
                self.input.secrets.hide_error(warning.note(format!("{place}{}", error.message()))),
            );
        }
        outcome.map_err(|helms| match error.is_unsupported() || helms.is_cancellation() {
            true => helms,
            false if helms.is_volatile() => error.note(helms.message()).volatile(),
            false => error.note(helms.message()),
        })
    }

    /// The order for a render of `call`, by what `cluster` makes of helm's flags.
    pub(super) async fn order(
        &self,
        helm: &Helm,
        call: &Call<'_>,
        cluster: impl FnOnce(Dialect, &Rendering) -> Result<Arc<dyn chart::Cluster + Send + Sync>>,
    ) -> Result<Order> {
        let chart = self.input.chart.clone().filter(|chart| !chart.digest.is_empty());
        let folder = self.engine.surroundings.folder.join(&self.input.folder);
        let read = |path: &str| crate::fetch::read(&folder.join(path)).ok().filter(|_| path != "-").map(Arc::from);
        let rendering = helm.rendering(call, &read)?;
        let dialect = self.engine.dialect(helm).await?;

        let namespace = rendering.namespace.as_ref().unwrap_or(&call.release.namespace).clone();
        let namespace = if namespace.is_empty() { self.default_namespace()? } else { namespace };
        Ok(Order {
            chart: chart.ok_or_else(|| Diagnostic::unsupported("the chart is only on disk"))?,
            dialect,
            release: chart::Release {
                name: self.input.id.name.clone(),
                namespace,
                revision: 1,
                is_upgrade: rendering.is_upgrade,
            },
            cluster: cluster(dialect, &rendering)?,
            rendering,
            keys: Keys::Usual,
            secrets: self.input.secrets.clone(),
            secrets_pass: SecretsPass::Followed,
            takes_stand_ins: false,
        })
    }

    pub(super) async fn offline_order(&self, extra: &[String]) -> Result<Order> {
        let helm = self.engine.helm_for(self.input).await.map_err(|error| Diagnostic::unsupported(error.message()))?;
        let call = Call {
            verb: Verb::Template,
            release: &self.input.id,
            chart: None,
            values: &self.input.values,
            settings: &self.input.settings,
            extra,
        };
        self.order(&helm, &call, |dialect, rendering| {
            Ok(Arc::new(NoCluster {
                version: dialect.kube_version(rendering.kube_version.as_deref())?,
                apis: [dialect.built_in_apis(), rendering.api_versions.clone()].concat(),
                helm_build: helm.details.clone(),
            }))
        })
        .await
    }

    /// `helm template` needs no kubeconfig, but takes the namespace from one that is there.
    fn default_namespace(&self) -> Result<String> {
        let variable = |name| self.engine.surroundings.variable(name);
        let usual = variable("HOME").map(|home| std::path::Path::new(home).join(".kube/config"));
        let is_named = variable("KUBECONFIG").or(variable("KUBERNETES_SERVICE_HOST")).is_some()
            || self.input.settings.argument("--kubeconfig").is_some();
        match variable("HELM_NAMESPACE") {
            Some(namespace) => Ok(namespace.to_owned()),
            None if !is_named && !usual.is_some_and(|path| path.exists()) => Ok("default".to_owned()),
            None => match self.engine.target_of(self.input) {
                Ok(id) => Ok(id.namespace),
                Err(error) => Err(Diagnostic::unsupported(error.message())),
            },
        }
    }

    pub(super) fn tell_of_values(&self, rendered: &Rendered) {
        let by_chart = rendered.warnings.iter().map(Diagnostic::new);
        for warning in by_chart.chain(self.input.values.warnings_for(&rendered.ignored)) {
            self.engine.warn(&self.input.id, &self.input.id.to_string(), self.input.secrets.hide_error(warning));
        }
    }
}
