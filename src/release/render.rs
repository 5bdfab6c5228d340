//! Renders what an upgrade would send, and digests what went into that.

use std::sync::Arc;

use bstr::ByteSlice;

use super::engine::compute;
use super::handle::Release;
use super::{Engine, Input};
use crate::cluster::{Apis, Record, locked};
use crate::diagnostic::{Diagnostic, Result};
use crate::helm::{Layer, Printed, Values, Verb};
use crate::manifest::{Manifest, ObjectRef, holds_crds, without_own_sources};
use crate::plan::chart_reads::Reads;
use crate::plan::{History, Inputs, Revision, digest};

const OBSOLETE_CRD: &str = "apiVersion: apiextensions.k8s.io/v1beta1";

#[derive(Debug)]
pub struct Render {
    pub manifest: Arc<Manifest>,
    pub reads: Reads,
    pub as_upgrade: bool,
    /// The digest of the cluster's APIs at the time.
    pub apis: String,
    /// The chart asked for the cluster's answers, and had to do with a stand-in.
    pub approximate: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Digest {
    pub inputs: String,
    /// Nothing reaches helm that the digest does not cover.
    pub complete: bool,
    /// What the values ask for, should the chart pass them to `tpl`.
    reads: Reads,
}

impl Render {
    /// A stored manifest whose fingerprint says that it is what the chart renders.
    pub fn of_stored(manifest: Arc<Manifest>, apis: &Apis) -> Self {
        Self { manifest, reads: Reads::default(), as_upgrade: true, apis: apis.digest.clone(), approximate: false }
    }

    /// `helm template` renders every revision as the first.
    pub fn assumes_revision_one(&self) -> bool {
        self.reads.revision && self.as_upgrade
    }

    /// Helm does not tell what a chart looked up, so a `lookup` of a Secret may be of any.
    pub fn may_have_looked_up(&self, _object: &ObjectRef) -> bool {
        self.reads.secrets
    }

    /// Whether rendering again would give the same, as far as that can be known.
    pub fn still_holds(&self, as_upgrade: bool, apis: &Apis) -> bool {
        !self.reads.cluster
            && !self.approximate
            && (self.as_upgrade == as_upgrade || !self.reads.phase)
            && (self.apis == apis.digest || !self.reads.capabilities)
    }
}

/// Everything that renders a chart goes through this.
pub struct Renderer<'a> {
    engine: &'a Engine,
    input: &'a Input,
}

impl Engine {
    pub fn renderer<'a>(&'a self, input: &'a Input) -> Renderer<'a> {
        Renderer { engine: self, input }
    }
}

impl Release<'_> {
    pub fn renderer(&self) -> Renderer<'_> {
        self.engine.renderer(&self.input)
    }

    pub fn digest(&self) -> Result<Digest> {
        let input = &self.input;
        let mut reads = Reads::default();
        let chart_digest = input.chart.as_ref().map_or("", |chart| &chart.digest);
        let mut complete = !chart_digest.is_empty() && !self.settings.post_renders && !self.settings.reads_files;
        let sets = input.values.spelled_out(|path| {
            let content = std::fs::read(self.engine.surroundings.folder.join(&input.folder).join(path));
            complete &= content.is_ok();
            content.inspect(|content| reads.scan(content)).map(|content| digest([content])).unwrap_or_default()
        });
        let written = input.argument_files.as_ref().map_or(&input.settings, |(written, _)| written);
        let flags = written.flags(Verb::Upgrade, self.helm.version.major)?;
        let layers: Vec<&[u8]> = input.values.layers.iter().map(|layer| &*layer.yaml).collect();

        // In a set, braces are escaped.
        sets.iter().chain(&flags).for_each(|text| reads.scan(text.replace('\\', "").as_bytes()));
        layers.iter().for_each(|layer| reads.scan(layer));
        let inputs = Inputs { name: &self.id.name, namespace: &self.id.namespace, chart_digest, layers, sets, flags };
        Ok(Digest { inputs: inputs.digest(), complete, reads })
    }

    fn fingerprint(&self, digest: &Digest) -> String {
        Inputs::fingerprint(&digest.inputs, &self.helm.build, &self.cluster.apis().digest)
    }

    /// Whether the deployed revision was found equal to the render of these very inputs.
    pub fn is_current(&self, digest: &Digest, history: &History) -> bool {
        let matches = |latest: &Revision| latest.is_current(&self.fingerprint(digest));
        digest.complete && !self.engine.options.no_cache && history.latest().is_some_and(matches)
    }

    pub fn why_not_current(&self, digest: &Digest, history: &History) -> &'static str {
        match history.latest() {
            _ if self.engine.options.no_cache || self.engine.options.drift => "--no-cache or --drift is given",
            _ if !digest.complete => "helm reads something that no fingerprint covers",
            None => "it is not installed",
            Some(latest) if !latest.is_healthy() => "its newest revision is not deployed",
            Some(latest) if latest.fingerprint.is_none() => "its newest revision has no fingerprint",
            Some(_) => "its chart, values, flags, helm, record or the cluster's APIs have changed",
        }
    }

    /// The fingerprint that a stored manifest earns by being equal to `render`.
    pub fn earned(&self, digest: &Digest, render: &Render, stored: &Manifest) -> Option<String> {
        let repeatable = digest.complete && !render.reads.moment && render.still_holds(true, &self.cluster.apis());
        (repeatable && render.manifest.same_text(stored)).then(|| self.fingerprint(digest))
    }

    pub fn skips_validation(&self, installed: bool) -> bool {
        self.input.settings.disable_validation || self.input.settings.disable_validation_on_install && !installed
    }
}

impl Renderer<'_> {
    /// What `helm template` prints with these further flags, for `template` and for generated charts.
    pub async fn template(&self, flags: &[String]) -> Result<Printed> {
        self.engine.run_helm(self.input, Verb::Template, flags).await
    }

    /// What an upgrade from `base`, or an install, would send. Only a chart that asks about the cluster is
    /// rendered against it, which takes several times as long.
    pub(super) async fn for_cluster(
        &self,
        release: &Release<'_>,
        digest: &Digest,
        base: Option<&Record>,
    ) -> Result<Render> {
        let (values, reused) = self.values_over(base);
        let reads = self.chart_reads() | digest.reads | reused;
        let as_upgrade = base.is_some();
        let apis = release.cluster.apis();
        let done = |manifest, approximate| Render {
            manifest: Arc::new(manifest),
            reads,
            as_upgrade,
            apis: apis.digest.clone(),
            approximate,
        };

        let phase = if as_upgrade { vec!["--is-upgrade".to_owned()] } else { Vec::new() };
        let offline = [phase.clone(), self.stand_in_for_cluster(release, reads)].concat();
        if !reads.cluster && !reads.capabilities && digest.complete {
            return Ok(done(self.through_helm(release, &values, offline).await?, false));
        }

        // Ownership is judged later, object by object.
        let mut online = [phase, vec!["--dry-run=server".to_owned(), "--take-ownership".to_owned()]].concat();
        online.extend((!release.helm.is_v4()).then(|| "--validate".to_owned()));
        let error = match self.through_helm(release, &values, online).await {
            Ok(manifest) => return Ok(done(manifest, false)),
            Err(error) if reads.cluster || reads.capabilities => error.volatile(),
            Err(error) => error,
        };

        // Against a cluster, helm refuses a kind whose CRD is yet to come.
        let is_unknown = |manifest: &Manifest| manifest.objects.iter().any(|object| apis.exactly(object).is_none());
        match self.through_helm(release, &values, offline).await {
            Ok(manifest) if is_unknown(&manifest) || release.skips_validation(as_upgrade) => Ok(done(manifest, true)),
            _ => Err(error),
        }
    }

    fn chart_reads(&self) -> Reads {
        let Some(chart) = &self.input.chart else { return Reads::default() };
        let known = locked(&self.engine.chart_reads).get(&chart.digest).copied().filter(|_| !chart.digest.is_empty());
        known.unwrap_or_else(|| {
            let mut reads = Reads::default();
            chart.files.iter().for_each(|(path, content)| reads.scan_file(path, content));
            locked(&self.engine.chart_reads).insert(chart.digest.clone(), reads);
            reads
        })
    }

    /// The input's values, over those of `base` if helm is told to reuse them.
    fn values_over(&self, base: Option<&Record>) -> (Values, Reads) {
        let mut values = self.input.values.clone();
        let mut reads = Reads::default();
        let reused: &[&str] = if self.input.settings.reuse_values { &["/config", "/chart/values"] } else { &[] };
        for stored in reused.iter().filter_map(|pointer| base?.release.pointer(pointer)).filter(|part| part.is_object())
        {
            let yaml: Arc<[u8]> = stored.to_string().into_bytes().into();
            reads.scan(&yaml);
            values.layers.insert(0, Layer { name: "the deployed values".to_owned(), yaml });
        }
        (values, reads)
    }

    fn stand_in_for_cluster(&self, release: &Release, reads: Reads) -> Vec<String> {
        let settings = &self.input.settings;
        let apis = release.cluster.apis();
        let version = if settings.disable_auto_detected_kube_version { settings.kube_version.as_ref() } else { None };
        let mut flags = vec![format!("--kube-version={}", version.unwrap_or(&apis.version))];
        if reads.capabilities {
            // One argument may be 128 kB long.
            let served = [apis.capabilities(), settings.api_versions.clone()].concat();
            flags.extend(served.chunks(200).map(|some| format!("--api-versions={}", some.join(","))));
        }
        // Only Helm 3 can answer `lookup` without validating.
        flags.extend((reads.cluster && !release.helm.is_v4()).then(|| "--dry-run=server".to_owned()));
        flags
    }

    async fn through_helm(&self, release: &Release<'_>, values: &Values, mut flags: Vec<String>) -> Result<Manifest> {
        let chart = self.input.chart.as_ref().ok_or_else(|| Diagnostic::new("the release has no chart"))?;
        let wants_crds = !release.settings.skips_crds;
        // Helm knows which subcharts are enabled. But a post-renderer would hide where an object came from.
        // And against a cluster helm would refuse an obsolete CRD, which an upgrade never looks at.
        let crd_files: Vec<_> =
            chart.files.iter().filter(|(path, _)| wants_crds && holds_crds(path)).cloned().collect();
        let from_files =
            release.settings.post_renders || crd_files.iter().any(|(_, content)| content.contains_str(OBSOLETE_CRD));
        flags.extend((wants_crds && !from_files).then(|| "--include-crds".to_owned()));

        let printed = release.call_helm(Verb::Render, &self.input.settings, values, &flags).await?;

        let namespace = release.id.namespace.clone();
        compute(move || {
            let text =
                crd_files.iter().fold(printed.stdout, |text, (path, content)| without_own_sources(text, path, content));
            let mut manifest = Manifest::parse(&text, &namespace)?;
            for (_, content) in crd_files.iter().filter(|_| from_files) {
                manifest.add_crd_file(content, &namespace)?;
            }
            Ok(manifest)
        })
        .await?
    }
}
