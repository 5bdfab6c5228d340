//! What a branch does to one release.

use std::sync::Arc;

use super::against::Base;
use super::side::Evaluated;
use crate::declared::set_at;
use crate::diagnostic::Result;
use crate::diagnostic::mask::ReleaseSecrets;
use crate::engine::{ChartFiles, Input, Preview};
use crate::graph::Node;
use crate::manifest::{self, Manifest};
use crate::plan::because::{self, Given, ValueChanges};
use crate::plan::{Action, Because, Hazards, Outcome, ReleaseReport};
use crate::project::Services;
use crate::project::capture::Captured;
use crate::state::field::Field;
use crate::value::difference::differences;

/// The keys of a release that may shape its objects, besides its chart and values.
const RENDER_SETTINGS: [&str; 13] = [
    "apiVersions",
    "args",
    "dependencies",
    "enableDNS",
    "forceNamespace",
    "jsonPatches",
    "kubeVersion",
    "postRenderer",
    "postRendererArgs",
    "skipCRDs",
    "strategicMergePatches",
    "templateArgs",
    "transformers",
];

/// A release on both sides. One that is absent is not deployed there.
pub struct Pair<'a> {
    pub services: &'a Arc<Services>,
    pub base: &'a Base,
    pub environment: &'a str,
    pub node: &'a Node,
    pub old: Option<Result<Arc<Evaluated>>>,
    pub new: Option<Result<Arc<Evaluated>>>,
    /// What the working tree still declares of a release that it does not deploy.
    pub remains: Option<&'a Node>,
}

struct Rendered<'a> {
    evaluated: &'a Evaluated,
    input: &'a Input,
    manifest: &'a Manifest,
}

impl Pair<'_> {
    pub async fn report(self) -> ReleaseReport {
        let mut report = ReleaseReport {
            id: self.node.id.clone(),
            target: self.node.id.clone(),
            environment: self.environment.to_owned(),
            chart: self.node.file.chart_of(&self.node.release).text.clone(),
            hides_diffs: self.services.flags.diff.suppress_diff || self.node.release.spec.suppress_diff == Some(true),
            shows_full_diff: self.services.flags.diff.full_diff,
            ..ReleaseReport::default()
        };
        match self.fill_in(&mut report).await {
            Err(error) => (report.outcome, report.error) = (Outcome::Failed, Some(error)),
            Ok(()) if !report.blockers.is_empty() => report.outcome = Outcome::Blocked,
            Ok(()) if report.has_work() => report.outcome = Outcome::Planned,
            Ok(()) => {}
        }
        report
    }

    async fn fill_in(&self, report: &mut ReleaseReport) -> Result<()> {
        let new = self.new.clone().transpose()?;
        let old = self.old.clone().transpose().map_err(|error| self.base.blame(error))?;
        if old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| new.has_inputs_of(old)) {
            return Ok(());
        }

        if self.remains.is_some_and(|node| !node.release.enabled) {
            report.notices.push("its condition is now false, so it stays as it is deployed".to_owned());
            return Ok(());
        }

        let captured = self.fetch_charts(old.as_ref(), new.as_ref()).await?;
        let render = async |captured: &Option<Captured>| match captured {
            Some(captured) => super::render(self.services, &captured.input).await,
            None => Ok(Preview::default()),
        };
        let (after, before) = futures::join!(render(&captured[1]), render(&captured[0]));
        let (after, before) = (after?, before.map_err(|error| self.base.blame(error))?);
        // Without its context, a warning that holds in every environment is given once.
        after
            .warnings
            .into_iter()
            .for_each(|warning| self.services.warn(warning.context(self.node.id.without_context())));

        let Some(latest) = captured.iter().flatten().last() else { return Ok(()) };
        let (options, mut manifests) = (latest.input.diff.clone(), [before.manifest, after.manifest]);
        let known = captured.iter().flatten().map(|side| &side.input.secrets);
        let secrets = known.fold(ReleaseSecrets::default(), |both, side| both.joined(side));
        let hidden = secrets.clone();
        let compare = move |_: &Services| {
            // Helm leaves the CRDs of an uninstalled release, and those that a chart drops.
            let [old, new] = &mut manifests;
            old.crds.retain(|crd| new.crds.iter().any(|other| other.id == crd.id));
            let crds = manifests.each_ref().map(|side| Manifest { objects: side.crds.clone(), ..Manifest::default() });
            let diffs = [&manifests, &crds].map(|[old, new]| manifest::diff(old, new, &options, &hidden)).concat();
            Ok((manifests, diffs))
        };
        let manifests;
        (manifests, report.diffs) = self.services.compute(compare).await?;

        if !self.services.config.checks.is_empty() {
            report.objects = manifest::object_changes(&manifests[0], &manifests[1], &secrets);
        }

        let side = |index: usize| {
            let (evaluated, captured) = [&old, &new][index].as_ref().zip(captured[index].as_ref())?;
            Some(Rendered { evaluated, input: &captured.input, manifest: &manifests[index] })
        };
        let chart = latest.input.chart.clone().unwrap_or_default();
        (report.chart, report.version) = (chart.name, chart.version);
        match (side(0), side(1)) {
            (Some(old), Some(new)) => describe_upgrade(report, &old, &new, &secrets),
            (Some(old), None) => self.describe_uninstall(report, &old),
            (None, _) => {
                report.action = Action::Install;
                report.because.push(Because::settings(format!("the release is new, at {}", self.node.origin())));
                report.hides_diffs |= self.services.flags.diff.skip_diff_on_install;
            }
        }
        if report.hides_diffs || latest.names_only {
            report.withhold_lines();
        }
        Ok(())
    }

    async fn fetch_charts(
        &self,
        old: Option<&Arc<Evaluated>>,
        new: Option<&Arc<Evaluated>>,
    ) -> Result<[Option<Captured>; 2]> {
        let after = match new {
            Some(new) => Some(new.complete(self.services).await?),
            None => None,
        };
        let before = match (old.zip(self.base.services.as_ref()), new.zip(after.as_ref())) {
            (Some((old, _)), Some((new, after)))
                if new.has_chart_of(old) && after.chart.as_ref().is_some_and(|chart| !chart.generated) =>
            {
                let mut before = old.captured.clone();
                before.input.chart.clone_from(&after.input.chart);
                Some(before)
            }
            (Some((old, services)), _) => Some(old.complete(services).await.map_err(|error| self.base.blame(error))?),
            (None, _) => None,
        };
        Ok([before, after])
    }

    fn describe_uninstall(&self, report: &mut ReleaseReport, old: &Rendered) {
        report.action = Action::Uninstall;
        let (why, notice) = match self.remains {
            Some(node) => (format!("`installed` is false, at {}", node.origin()), None),
            None if self.services.config.is_moved(&self.node.id) => ("`moved` gives it another name".to_owned(), None),
            None => ("the release has left the files".to_owned(), Some("only --prune uninstalls it")),
        };
        report.because.push(Because::settings(why));
        report.notices.extend(notice.map(str::to_owned));
        add_hazards(report, Hazards::of(old.manifest, None, &old.input.policy));
    }
}

fn describe_upgrade(report: &mut ReleaseReport, old: &Rendered, new: &Rendered, secrets: &ReleaseSecrets) {
    let node = &new.evaluated.node;
    let values = [old, new].map(|side| side.input.values.merged());
    let given = |side: &'_ Rendered<'_>| (side.evaluated.node.file.values.clone(), side.input.secret_paths.clone());
    let given = [given(old), given(new)];
    let changes = ValueChanges {
        sides: [0, 1].map(|side| Given { values: &values[side], state: &given[side].0, secret_paths: &given[side].1 }),
        names: &[&node.id.name, &node.id.namespace],
        declared_at: node.origin(),
        shown: &report.diffs,
        is_secret_content: &|text| secrets.hide_quoted(text) != text,
    };

    // A stand-in may take another branch of the chart than the secret itself would.
    let is_uncertain = report.diffs.is_empty() && changes.has_secret();
    if report.diffs.is_empty() && !is_uncertain {
        return;
    }
    let reasons = chart_change(old, new).into_iter().chain(changes.reasons()).chain(changed_settings(old, new));
    report.because = reasons.collect();
    report.action = Action::Upgrade;
    report.notices.extend(is_uncertain.then(|| "what the secret changes is known only once it is opened".to_owned()));
    if report.because.is_empty() {
        report.because.push(Because::settings("a file or program that its chart is made with has changed"));
    }

    let mut hazards = Hazards::of(old.manifest, Some(new.manifest), &new.input.policy);
    if let Some(former) = old.input.chart.as_ref().filter(|former| former.name == report.chart) {
        hazards.note_versions(&former.version, &report.version);
        report.old_version = Some(former.version.clone());
    }
    add_hazards(report, hazards);
}

fn add_hazards(report: &mut ReleaseReport, Hazards { deletes, repairs, blockers, notices }: Hazards) {
    (report.deletes, report.repairs, report.blockers) = (deletes, repairs, blockers);
    report.notices.extend(notices);
}

fn chart_change(old: &Rendered, new: &Rendered) -> Option<Because> {
    let (before, after) = (old.input.chart.as_ref()?, new.input.chart.as_ref()?);
    let is_local = new.evaluated.has_local_chart();
    let is_generated = new.evaluated.node.release.generates_chart();
    let is_renamed = before.name != after.name;
    if before.digest == after.digest || is_generated && !is_renamed && before.version == after.version {
        return None;
    }

    let named = |chart: &ChartFiles| match is_renamed {
        true => format!("{} {}", chart.name, chart.version),
        false => chart.version.clone(),
    };
    let files = [before, after].map(|chart| chart.files.iter().map(|(path, content)| (path.as_str(), &**content)));
    let files = if is_local && !is_renamed { because::differing_files(files) } else { Vec::new() };

    // If the declaration is the same, the version is the lock file's.
    let (node, former) = (&new.evaluated.node, &old.evaluated.node);
    let (version, chart) = (&node.release.spec.version, node.file.chart_of(&node.release));
    let edited = [(chart, former.file.chart_of(&former.release)), (version, &former.release.spec.version)];
    let edited =
        edited.into_iter().find(|(new, old)| new.text != old.text).map(|(new, _)| new.encode().at(&new.origin));
    let at = edited.as_ref().map(|value| set_at(value, &node.file)).filter(|origin| origin.is_known());
    Some(Because::Chart { from: named(before), to: named(after), files, at: at.map(ToString::to_string) })
}

fn changed_settings(old: &Rendered, new: &Rendered) -> Vec<Because> {
    let changed = differences(&old.evaluated.declared().settings, &new.evaluated.declared().settings);
    let has_changed = |key: &&str| changed.iter().any(|one| one.path.first().is_some_and(|first| first == key));
    RENDER_SETTINGS
        .into_iter()
        .filter(has_changed)
        .map(|key| Because::settings(format!("`{key}` has changed")))
        .collect()
}
