//! What a chart learns from a real cluster, and whether the cluster would still say the same.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tokio::runtime::Handle;

use super::own::Order;
use super::{Account, ClusterRenderer, Digest, Maker, Occasion, Render};
use crate::chart::{self, HelmBuild, Keys, KubeVersion, Lookup, Rendered};
use crate::cluster::{Address, Apis, Cluster, Depth};
use crate::diagnostic::{Diagnostic, Result};
use crate::helm::{Call, Verb};
use crate::manifest::{CrdSpec, Manifest, Metadata, Object, read};
use crate::plan::{Answers, Questions, digest};
use crate::process::{Cancel, forgo_huge_pages};

const LOOKUPS_AT_ONCE: usize = 16;

struct Live {
    cluster: Arc<Cluster>,
    apis: Arc<Apis>,
    /// With those that an install brings before helm renders.
    served: Vec<String>,
    version: KubeVersion,
    helm_build: Option<HelmBuild>,
    runtime: Handle,
    cancel: Cancel,
}

impl chart::Cluster for Live {
    fn version(&self) -> &KubeVersion {
        &self.version
    }

    fn apis(&self) -> &[String] {
        &self.served
    }

    fn lookup(&self, lookup: &Lookup) -> Result<Option<Json>> {
        self.runtime.block_on(self.cancel.unless_stopped(look_up(&self.cluster, &self.apis, lookup, Depth::Whole)))?
    }

    fn helm_build(&self) -> Option<HelmBuild> {
        self.helm_build.clone()
    }
}

async fn look_up(cluster: &Cluster, apis: &Apis, lookup: &Lookup, depth: Depth) -> Result<Option<Json>> {
    let Lookup { api_version, kind, namespace, name } = lookup;
    let address: Option<Address> = apis.named(api_version, kind, namespace, name);
    let is_odd = |text: &str| text.contains(['/', '%']) || matches!(text, "." | "..");
    let Some(address) = address.filter(|_| !is_odd(namespace) && !is_odd(name)) else {
        return Err(Diagnostic::unsupported(format!("the cluster does not serve this {kind} of {api_version}")));
    };
    let mut found = cluster.look_up(&address, depth).await.map_err(|error| Diagnostic::unsupported(error.brief()))?;

    // The items of a list leave their type to it.
    let listed = found.as_mut().filter(|_| name.is_empty()).and_then(|list| list.get_mut("items")?.as_array_mut());
    for item in listed.into_iter().flatten().filter_map(Json::as_object_mut) {
        item.extend([("apiVersion".to_owned(), json!(api_version)), ("kind".to_owned(), json!(kind))]);
    }
    Ok(found)
}

/// Changes with every write to what was found, and tells nothing of its content.
fn version_of(lookup: &Lookup, found: Option<&Json>) -> String {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Found {
        metadata: ObjectMeta,
        items: Vec<Found>,
    }
    let objects = match found.map(read::<Found>) {
        Some(list) if lookup.name.is_empty() => list.items,
        one => Vec::from_iter(one),
    };
    let metadata = objects.iter().map(|object| &object.metadata);
    digest(metadata.flat_map(|one| [one.uid(), one.resource_version.as_deref().unwrap_or_default()]))
}

/// What `.Capabilities.APIVersions` gains by a CRD.
pub(super) fn apis_of(crd: &Object) -> Vec<String> {
    let Some(spec) = crd.id.is_crd().then(|| crd.spec::<CrdSpec>()) else { return Vec::new() };
    spec.served_apis().flat_map(|api| [format!("{api}/{}", spec.names.kind), api]).collect()
}

impl ClusterRenderer<'_> {
    pub(super) async fn render_in_process(&self, digest: &Digest, occasion: Occasion) -> Result<Render> {
        let (mut account, mut manifest) = self.render_with(occasion, &[]).await?;

        // An install creates the chart's CRDs before it renders.
        let installs_crds = |_: &&Object| !occasion.is_upgrade;
        let coming: Vec<String> = manifest.crds.iter().filter(installs_crds).flat_map(apis_of).collect();
        let was_missed = |api: &String| account.reads.all_apis || account.reads.apis.get(api) == Some(&false);
        if coming.iter().any(was_missed) {
            (account, manifest) = self.render_with(occasion, &coming).await?;
        }
        let suspected = self.suspected_reads() | digest.suspected;
        Ok(Render { manifest: Arc::new(manifest), suspected, occasion, maker: Maker::Orch(account) })
    }

    async fn render_with(&self, occasion: Occasion, coming: &[String]) -> Result<(Account, Manifest)> {
        let namespace = self.release.id.namespace.clone();
        let skips_crds = self.release.settings.skips_crds;
        let parse = move |rendered: &Rendered, text: &str| {
            let mut manifest = Manifest::parse(text, &namespace)?;
            for (_, content) in rendered.crds.iter().filter(|_| !skips_crds) {
                manifest.add_crd_file(content, &namespace)?;
            }
            Ok(manifest)
        };
        self.account(occasion, coming, parse).await
    }

    /// Renders in process, and lets `more` work on the result on the same thread.
    pub(super) async fn account<T: Send + 'static>(
        &self,
        occasion: Occasion,
        coming: &[String],
        more: impl FnOnce(&Rendered, &str) -> Result<T> + Send + 'static,
    ) -> Result<(Account, T)> {
        forgo_huge_pages();
        let apis = self.release.cluster.apis();
        let order = self.order(occasion, &apis, coming).await?;
        let repeating = self.release.input.policy.ignores_random.then(|| Order {
            takes_stand_ins: true,
            secrets: Default::default(),
            ..order.clone()
        });
        let finish = |rendered: Rendered| {
            let text = rendered.stored();
            let result = more(&rendered, &text)?;
            Ok((rendered, text, result))
        };
        let (rendered, text, result) = self.release.engine.charts.render(order, finish).await?;
        self.release.renderer().tell_of_values(&rendered);

        let with_stand_ins = match repeating.filter(|_| !rendered.reads.chances.is_empty()) {
            Some(order) => self.release.engine.charts.render(order, |rendered| Ok(rendered.stored())).await.ok(),
            None => None,
        };

        let mut reads = rendered.reads;
        let version = |(lookup, found): (Lookup, Option<Arc<Json>>)| {
            let version = version_of(&lookup, found.as_deref());
            (lookup, version)
        };
        let answers = Answers {
            apis: reads.apis.keys().map(|api| (api.clone(), apis.serves(api))).collect(),
            all_apis: reads.all_apis.then(|| apis.digest.clone()),
            lookups: std::mem::take(&mut reads.lookups).into_iter().map(version).collect(),
        };
        Ok((Account { text, with_stand_ins, reads, answers }, result))
    }

    pub(super) async fn order(&self, occasion: Occasion, apis: &Arc<Apis>, coming: &[String]) -> Result<Order> {
        let (input, helm) = (&self.release.input, &self.release.helm);
        if input.settings.effective().reuses_values && occasion.is_upgrade {
            return Err(Diagnostic::unsupported("only helm reuses values"));
        }
        let call = Call {
            verb: Verb::Render,
            release: &self.release.id,
            chart: None,
            values: &input.values,
            settings: &input.settings,
            extra: &[],
        };
        let mut order = self
            .release
            .renderer()
            .order(helm, &call, |_, _| {
                Ok(Arc::new(Live {
                    cluster: self.release.cluster.clone(),
                    apis: apis.clone(),
                    served: [apis.capabilities(), coming].concat(),
                    version: KubeVersion::served(&apis.version, &apis.major, &apis.minor),
                    helm_build: helm.details.clone(),
                    runtime: Handle::current(),
                    cancel: self.release.cancel.clone(),
                }))
            })
            .await?;
        order.release.revision = occasion.revision;
        order.release.is_upgrade = occasion.is_upgrade;
        // Helm generates the keys that are deployed.
        order.keys = Keys::Quick;
        Ok(order)
    }

    /// What the cluster says today, by metadata alone. Nothing if it does not say.
    pub(super) async fn answer(&self, questions: &Questions) -> Option<Answers> {
        let apis = self.release.cluster.apis();
        let mut asking = Vec::new();
        for lookup in &questions.lookups {
            asking.push(self.version_now(&apis, lookup));
        }
        let lookups: Result<BTreeMap<_, _>> =
            futures::stream::iter(asking).buffer_unordered(LOOKUPS_AT_ONCE).try_collect().await;
        Some(Answers {
            apis: questions.apis.iter().map(|api| (api.clone(), apis.serves(api))).collect(),
            all_apis: questions.all_apis.then(|| apis.digest.clone()),
            lookups: lookups.ok()?,
        })
    }

    async fn version_now(&self, apis: &Apis, lookup: &Lookup) -> Result<(Lookup, String)> {
        let found = look_up(&self.release.cluster, apis, lookup, Depth::Metadata).await?;
        Ok((lookup.clone(), version_of(lookup, found.as_ref())))
    }

    pub(super) async fn answers_as(&self, earlier: &Answers) -> bool {
        self.answer(&earlier.questions()).await.as_ref() == Some(earlier)
    }
}
