//! Renders what an upgrade would send, and digests what went into that.

use std::sync::Arc;

use bstr::ByteSlice;

use super::engine::compute;
use super::target::Target;
use crate::cluster::{Apis, Record, locked};
use crate::diagnostic::{Diagnostic, Result};
use crate::helm::{Layer, Values, Verb};
use crate::manifest::{Manifest, holds_crds, without_own_sources};
use crate::plan::chart_reads::Reads;
use crate::plan::{Inputs, digest};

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
    /// Whether rendering again would give the same, as far as that can be known.
    pub fn still_holds(&self, as_upgrade: bool, apis: &Apis) -> bool {
        !self.reads.cluster
            && !self.approximate
            && (self.as_upgrade == as_upgrade || !self.reads.phase)
            && (self.apis == apis.digest || !self.reads.capabilities)
    }
}

impl Target<'_> {
    pub fn digest(&self) -> Result<Digest> {
        let (input, mut reads) = (self.input, Reads::default());
        let chart_digest = input.chart.as_ref().map_or("", |chart| &chart.digest);
        let mut complete = !chart_digest.is_empty()
            && !input.settings.post_renders()
            && !input.settings.has(&["--values", "--set-file"]);
        let sets = input.values.spelled_out(|path| {
            let content = std::fs::read(self.surroundings().folder.join(path));
            complete &= content.is_ok();
            content.inspect(|content| reads.scan(content)).map(|content| digest([content])).unwrap_or_default()
        });
        let flags = input.settings.flags(Verb::Upgrade, self.helm.version.major)?;
        let layers: Vec<&[u8]> = input.values.layers.iter().map(|layer| &*layer.yaml).collect();
        // In a set, braces are escaped.
        sets.iter().chain(&flags).for_each(|text| reads.scan(text.replace('\\', "").as_bytes()));
        layers.iter().for_each(|layer| reads.scan(layer));
        let inputs = Inputs { name: &self.id.name, namespace: &self.id.namespace, chart_digest, layers, sets, flags };
        Ok(Digest { inputs: inputs.digest(), complete, reads })
    }

    pub fn fingerprint(&self, digest: &Digest) -> String {
        Inputs::fingerprint(&digest.inputs, &self.helm.build, &self.cluster.apis().digest)
    }

    /// The fingerprint that a stored manifest earns by being equal to `render`.
    pub fn earned(&self, digest: &Digest, render: &Render, stored: &Manifest) -> Option<String> {
        let repeatable = digest.complete && !render.reads.moment && render.still_holds(true, &self.cluster.apis());
        (repeatable && render.manifest.same_text(stored)).then(|| self.fingerprint(digest))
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
        let (settings, mut values, mut reads) = (&self.input.settings, self.input.values.clone(), Reads::default());
        let reused: &[&str] = match settings.reuse_values {
            true => &["/config", "/chart/values"],
            false => &[],
        };
        for stored in reused.iter().filter_map(|pointer| base?.release.pointer(pointer)).filter(|part| part.is_object())
        {
            let yaml: Arc<[u8]> = stored.to_string().into_bytes().into();
            reads.scan(&yaml);
            values.layers.insert(0, Layer { name: "the deployed values".to_owned(), yaml });
        }
        (values, reads)
    }

    /// Only a chart that asks about the cluster is rendered against it, which takes several times as long.
    pub async fn render(&self, digest: &Digest, base: Option<&Record>) -> Result<Render> {
        let (values, reused) = self.values_over(base);
        let (reads, as_upgrade, apis) =
            (self.chart_reads() | digest.reads | reused, base.is_some(), self.cluster.apis());
        let done = |manifest, approximate| Render {
            manifest: Arc::new(manifest),
            reads,
            as_upgrade,
            apis: apis.digest.clone(),
            approximate,
        };
        let phase = if as_upgrade { vec!["--is-upgrade".to_owned()] } else { Vec::new() };
        let offline = [phase.clone(), self.stand_in_for_cluster(&apis, reads)].concat();
        if !reads.cluster && !reads.capabilities && digest.complete {
            return Ok(done(self.template(&values, offline).await?, false));
        }
        // Ownership is judged later, object by object.
        let mut online = [phase, vec!["--dry-run=server".to_owned(), "--take-ownership".to_owned()]].concat();
        online.extend((!self.helm.is_v4()).then(|| "--validate".to_owned()));
        let error = match self.template(&values, online).await {
            Ok(manifest) => return Ok(done(manifest, false)),
            Err(error) if reads.cluster => error.volatile(),
            Err(error) => error,
        };
        // Against a cluster, helm refuses a kind whose CRD is yet to come.
        let is_unknown = |manifest: &Manifest| manifest.objects.iter().any(|object| apis.exactly(object).is_none());
        match self.template(&values, offline).await {
            Ok(manifest) if is_unknown(&manifest) || self.skips_validation(as_upgrade) => Ok(done(manifest, true)),
            _ => Err(error),
        }
    }

    pub fn skips_validation(&self, installed: bool) -> bool {
        self.input.settings.disable_validation || self.input.settings.disable_validation_on_install && !installed
    }

    fn stand_in_for_cluster(&self, apis: &Apis, reads: Reads) -> Vec<String> {
        let settings = &self.input.settings;
        let version = if settings.disable_auto_detected_kube_version { settings.kube_version.as_ref() } else { None };
        let mut flags = vec![format!("--kube-version={}", version.unwrap_or(&apis.version))];
        if reads.capabilities {
            // One argument may be 128 kB long.
            let served = [apis.capabilities(), settings.api_versions.clone()].concat();
            flags.extend(served.chunks(200).map(|some| format!("--api-versions={}", some.join(","))));
        }
        // Only Helm 3 can answer `lookup` without validating.
        flags.extend((reads.cluster && !self.helm.is_v4()).then(|| "--dry-run=server".to_owned()));
        flags
    }

    async fn template(&self, values: &Values, mut flags: Vec<String>) -> Result<Manifest> {
        let (settings, namespace) = (&self.input.settings, self.id.namespace.clone());
        let chart = self.input.chart.as_ref().ok_or_else(|| Diagnostic::new("the release has no chart"))?;
        let wants_crds = !settings.skip_crds && !settings.has(&["--skip-crds"]);
        // Helm knows which subcharts are enabled. But a post-renderer would hide where an object came from.
        // And against a cluster helm would refuse an obsolete CRD, which an upgrade never looks at.
        let crd_files: Vec<_> =
            chart.files.iter().filter(|(path, _)| wants_crds && holds_crds(path)).cloned().collect();
        let from_files =
            settings.post_renders() || crd_files.iter().any(|(_, content)| content.contains_str(OBSOLETE_CRD));
        flags.extend((wants_crds && !from_files).then(|| "--include-crds".to_owned()));
        let printed = self.run_helm(Verb::Render, values, &flags).await?;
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
