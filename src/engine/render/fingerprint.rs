//! Whether a release can be skipped, and what a deployed revision earns for that.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::json;

use super::live::apis_of;
use super::{Account, Maker, Occasion, Render, RenderedBy};
use crate::chart::{Lookup, differing_templates};
use crate::cluster::{Record, marks};
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::ChartFiles;
use crate::engine::Release;
use crate::helm::Verb;
use crate::manifest::Manifest;
use crate::plan::chart_reads::Reads;
use crate::plan::skipping::Skipping;
use crate::plan::{Answers, Fingerprint, History, Inputs, Mark, Revision, digest};

#[derive(Clone, Debug, Default)]
pub struct Digest {
    pub inputs: String,
    /// Nothing reaches helm that the digest does not cover.
    pub complete: bool,
    /// Of the chart's content.
    chart: String,
    /// What the values may ask for, should the chart pass them to `tpl`.
    pub(super) suspected: Reads,
}

pub struct Fingerprints<'a> {
    release: &'a Release<'a>,
}

impl Release<'_> {
    pub fn fingerprints(&self) -> Fingerprints<'_> {
        Fingerprints { release: self }
    }
}

impl Fingerprints<'_> {
    /// A chart that is not fetched yet has the content that its archive had when `history` was marked, or none.
    pub fn digest(&self, history: &History) -> Result<Digest> {
        let input = &self.release.input;
        let chart = match &input.chart {
            Some(chart) if chart.is_promised() => {
                let mark = history.latest().and_then(Mark::of).filter(|mark| mark.archive == archive_of(chart));
                mark.map(|mark| mark.chart).unwrap_or_default()
            }
            chart => chart.as_ref().map(|chart| chart.digest.clone()).unwrap_or_default(),
        };

        let mut suspected = Reads::default();
        let mut complete =
            !chart.is_empty() && !self.release.settings.post_renders && !self.release.settings.reads_files;
        let sets = input.values.spelled_out(|path| {
            let content = std::fs::read(self.release.engine.surroundings.folder.join(&input.folder).join(path));
            complete &= content.is_ok();
            content.inspect(|content| suspected.scan(content)).map(|content| digest([content])).unwrap_or_default()
        });
        let written = input.argument_files.as_ref().map_or(&input.settings, |(written, _)| written);
        let flags = written.flags(Verb::Upgrade, self.release.helm.major())?;
        let layers: Vec<&[u8]> = input.values.layers.iter().map(|layer| &*layer.yaml).collect();

        // In a set, braces are escaped.
        sets.iter().chain(&flags).for_each(|text| suspected.scan(text.replace('\\', "").as_bytes()));
        layers.iter().for_each(|layer| suspected.scan(layer));
        let inputs = Inputs {
            name: &self.release.id.name,
            namespace: &self.release.id.namespace,
            chart_digest: &chart,
            layers,
            sets,
            flags,
        };
        Ok(Digest { inputs: inputs.digest(), complete, chart, suspected })
    }

    fn fingerprint(&self, digest: &Digest, answers: Answers, is_helms: bool) -> Fingerprint {
        Fingerprint {
            inputs: Inputs::fingerprint(&digest.inputs, &self.release.helm.build, &self.release.cluster.apis().version),
            chart: digest.chart.clone(),
            archive: self.release.input.chart.as_ref().and_then(archive_of),
            is_helms,
            without_chance: None,
            answers,
        }
    }

    /// The mark of the deployed revision, if it was found equal to the render of these very inputs and the cluster
    /// still gives the chart the same answers. Otherwise, why it must be rendered.
    pub async fn current_mark(&self, digest: &Digest, history: &History) -> Result<Mark, &'static str> {
        let Release { engine, input, .. } = self.release;
        let skipping = Skipping {
            no_cache: engine.options.no_cache,
            helm_renders: engine.options.rendered_by == RenderedBy::Helm,
            ignores_random: input.policy.ignores_random,
        };
        let expected =
            |mark: &Mark| digest.complete.then(|| self.fingerprint(digest, Answers::default(), mark.is_helms));
        let mark = skipping.mark_in(history, expected)?;
        match self.release.on_cluster().answer(&mark.questions).await {
            Some(answers) if mark.has_answers(&answers) => Ok(mark),
            _ => Err("an object or an API that it depends on has changed"),
        }
    }

    /// The stored manifest in place of helm's slow render, if its fingerprint says that they are the same.
    pub async fn stored_render(&self, digest: &Digest, history: &History, stored: &Arc<Manifest>) -> Option<Render> {
        history.latest().and_then(Mark::of).filter(|mark| mark.is_helms)?;
        self.current_mark(digest, history).await.ok()?;
        Some(Render {
            manifest: stored.clone(),
            suspected: Reads::default(),
            occasion: Occasion::next(history, true),
            maker: Maker::Helm { apis: self.release.cluster.apis().digest.clone(), approximate: false },
        })
    }

    /// What `stored`, the manifest of `revision`, earns by being equal to a render that was just made.
    pub fn earned(&self, digest: &Digest, render: &Render, revision: u32, stored: &Manifest) -> Option<Fingerprint> {
        if !digest.complete || !render.manifest.same_text(stored) {
            return None;
        }
        match &render.maker {
            Maker::Orch(account) if account.suits(render.occasion, Occasion::repeating(revision)) => {
                self.earned_by(digest, account, &render.manifest)
            }
            Maker::Orch(_) => None,
            Maker::Helm { apis, approximate } => {
                let Reads { cluster, moment, phase, capabilities, .. } = render.suspected;
                let now = self.release.cluster.apis().digest.clone();
                let varies =
                    cluster || moment || *approximate || phase && !render.is_upgrade() || capabilities && *apis != now;
                let answers = Answers { all_apis: Some(now), ..Answers::default() };
                (!varies).then(|| self.fingerprint(digest, answers, true))
            }
        }
    }

    /// The check of the release also rests on the kinds of its objects and CRDs being served.
    fn earned_by(&self, digest: &Digest, account: &Account, manifest: &Manifest) -> Option<Fingerprint> {
        let resolved = &self.release.input.values.secrets;
        let names_secret =
            |lookup: &Lookup| [&lookup.name, &lookup.namespace].into_iter().any(|name| resolved.are_in(name));
        let has_secret = account.answers.lookups.keys().any(names_secret)
            || account.answers.apis.keys().any(|api| resolved.are_in(api));
        if has_secret || !account.reads.chances.is_empty() && account.with_stand_ins.is_none() {
            return None;
        }

        let apis = self.release.cluster.apis();
        let mut answers = account.answers.clone();
        let kinds = manifest.objects.iter().map(|object| format!("{}/{}", object.api_version, object.id.kind));
        for api in kinds.chain(manifest.crds.iter().filter_map(|crd| apis_of(crd).into_iter().next())) {
            answers.apis.entry(api).or_insert_with_key(|api| apis.serves(api));
        }
        Some(Fingerprint { without_chance: account.without_chance(), ..self.fingerprint(digest, answers, false) })
    }

    /// Compares `render` with what helm has made of it, and works out what the next run would find.
    pub async fn earned_after_helm(
        &self,
        digest: &Digest,
        render: &Render,
        deployed: &Record,
        stored: &Manifest,
    ) -> Option<Fingerprint> {
        let revision = &deployed.revision;
        let Maker::Orch(account) = &render.maker else { return self.earned(digest, render, revision.number, stored) };
        let theirs = deployed.manifest_with_hooks();
        let answers = self.release.on_cluster().answer(&account.answers.questions()).await?;
        let mut differing =
            differing_templates(&account.text, &theirs).into_iter().filter(|name| !account.reads.varies(name));
        if let Some(template) = differing.next()
            && render.occasion.revision == revision.number
            && !self.is_explained(&account.answers, stored).await
        {
            self.distrust(revision, &template).await;
            return None;
        }
        if !digest.complete {
            return None;
        }

        let occasion = Occasion::repeating(revision.number);
        let before = account;
        let again;
        let account = if answers == account.answers && account.suits(render.occasion, occasion) {
            account
        } else {
            again = self.release.on_cluster().account(occasion, &[], |_, _| Ok(())).await.ok()?.0;
            &again
        };
        let is_same = differing_templates(&account.text, &theirs).is_empty()
            || account.differs_only_by_chance(before, stored, &self.release.id.namespace);
        is_same.then(|| self.earned_by(digest, account, &render.manifest))?
    }

    /// Whether helm may have got other answers than orch. It writes the release's own objects only after its render.
    async fn is_explained(&self, before: &Answers, stored: &Manifest) -> bool {
        let is_fresh = self.release.cluster.rediscover().await.is_ok();
        let Some(after) = self.release.on_cluster().answer(&before.questions()).await.filter(|_| is_fresh) else {
            return true;
        };
        let own: HashSet<_> =
            stored.objects.iter().chain(&stored.hooks).map(|object| (&object.id.kind, &object.id.name)).collect();
        let has_changed = |(lookup, version): (&Lookup, &String)| {
            after.lookups.get(lookup) != Some(version) && !own.contains(&(&lookup.kind, &lookup.name))
        };
        before.lookups.iter().any(has_changed) || before.apis != after.apis || before.all_apis != after.all_apis
    }

    /// Helm carries the label over to every later revision.
    async fn distrust(&self, revision: &Revision, template: &str) {
        let warning = Diagnostic::new(format!(
            "helm has rendered {template} differently than orch, so the plan may have been wrong"
        ));
        self.release.warn(warning.hint("helm renders this release from now on; please report the chart"));
        if let Some(records) = &self.release.cluster.records
            && let Err(error) =
                records.mark(&self.release.id, revision, json!({"labels": {marks::RENDERER: "helm"}})).await
        {
            self.release.warn(
                Diagnostic::new("cannot note that on Helm's release Secret, so set `renderer: helm`")
                    .note(error.brief()),
            );
        }
    }
}

/// An index may repeat the digest of another entry, so that alone does not name an archive.
fn archive_of(chart: &ChartFiles) -> Option<String> {
    Some(digest([chart.archive.as_deref()?, &chart.name, chart.version.trim_start_matches('v')]))
}
