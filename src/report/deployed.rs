//! What `inventory`, `history` and `upgrade-check` read from clusters, as a table or as JSON.

use std::collections::HashMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::findings::{Identity, VERSION, masked};
use super::table::columns;
use super::words::count;
use crate::diagnostic::Diagnostic;
use crate::engine::StoredChart;
use crate::execute::survey::Surveyed;
use crate::execute::survey_journal::Journaled;
use crate::execute::vitals::Vitals;
use crate::manifest::Object;
use crate::plan::removed_api::Removal;
use crate::plan::{self, Status};
use crate::state::Release;

fn identity(one: &Surveyed) -> Identity {
    Identity::new(&one.environment, &one.stored.id)
}

fn messages(errors: &[Diagnostic]) -> Vec<String> {
    errors.iter().map(|error| masked(&error.to_string())).collect()
}

/// What runs where. Later releases of orch may add fields.
#[derive(Serialize, JsonSchema)]
pub struct Inventory {
    version: u32,
    releases: Vec<Item>,
    /// What could not be read. Its releases are not listed.
    errors: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    #[serde(flatten)]
    identity: Identity,
    /// As it is declared, or else as it is deployed.
    chart: String,
    /// From the state file or the lock file.
    declared_version: Option<String>,
    deployed_version: Option<String>,
    app_version: Option<String>,
    /// The newest revision.
    revision: Option<u32>,
    /// Helm's status of that revision.
    status: Option<String>,
    state: State,
    /// False for an orphan, and under `installed: false`.
    wanted: bool,
    /// As its live workloads name them.
    images: Vec<String>,
    /// Its newest revision is deployed, and its workloads and custom resources are ready. Null if that cannot be told.
    healthy: Option<bool>,
    /// The one from which orch deployed it.
    commit: Option<String>,
    /// The project's files differed from that commit.
    uncommitted: bool,
}

#[derive(PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum State {
    Deployed,
    Missing,
    /// `--prune` would uninstall it.
    Orphan,
}

impl Item {
    pub fn new(one: &Surveyed, declared: Option<&Release>, chart: Option<StoredChart>, vitals: Vitals) -> Self {
        let history = &one.stored.history;
        // A rollback's own commit is not that of what it brought back.
        let provenance = history
            .base()
            .and_then(|base| base.provenance.clone())
            .filter(|own| own.undoes.is_none())
            .unwrap_or_default();
        let given = |text: &str| Some(masked(text)).filter(|text| !text.is_empty());
        let declared_chart = one.node.as_ref().and_then(|node| given(node.file.chart_of(&node.release)));
        let chart = chart.unwrap_or_default();
        Self {
            identity: identity(one),
            chart: declared_chart.unwrap_or_else(|| masked(&chart.name)),
            declared_version: declared.and_then(|release| given(&release.spec.version)),
            deployed_version: given(&chart.version),
            app_version: given(&chart.app_version),
            revision: history.latest().map(|latest| latest.number),
            status: history.latest().map(|latest| latest.status.to_string()),
            state: match declared {
                None => State::Orphan,
                Some(_) if history.is_installed() => State::Deployed,
                Some(_) => State::Missing,
            },
            wanted: declared.is_some_and(Release::is_installed),
            images: vitals.images.iter().map(|image| masked(image)).collect(),
            healthy: vitals.is_healthy,
            commit: provenance.commit,
            uncommitted: provenance.is_uncommitted,
        }
    }

    /// Such as `16.7.19 r2 failed, wants 17.1.0`.
    fn cell(&self) -> String {
        let (Some(revision), false) = (self.revision, self.state == State::Missing) else {
            return "missing".to_owned();
        };
        let deployed = self.deployed_version.as_deref().unwrap_or("?");
        let status = self.status.clone().filter(|status| *status != Status::Deployed.to_string());
        let status = status.or((self.healthy == Some(false)).then(|| "unwell".to_owned())).into_iter();
        let is_other = |declared: &&String| !crate::source::satisfies(deployed, declared);
        let wish = match self.state {
            State::Orphan => Some("orphan".to_owned()),
            _ if !self.wanted => Some("wants none".to_owned()),
            _ => self.declared_version.as_ref().filter(is_other).map(|declared| format!("wants {declared}")),
        };
        format!("{deployed} r{revision} {}", Vec::from_iter(status.chain(wish)).join(", ")).trim_end().to_owned()
    }
}

impl Inventory {
    pub fn new(releases: Vec<Item>, errors: &[Diagnostic]) -> Self {
        Self { version: VERSION, releases, errors: messages(errors) }
    }

    /// A row for each release, and a column for each environment.
    pub fn table(&self, environments: &[String]) -> String {
        let mut contexts: HashMap<(&str, String), usize> = HashMap::new();
        for Item { identity, .. } in &self.releases {
            *contexts.entry((&identity.environment, identity.release())).or_default() += 1;
        }
        let mut rows: IndexMap<String, HashMap<&str, String>> = IndexMap::new();
        for item @ Item { identity, .. } in &self.releases {
            let is_ambiguous = contexts[&(identity.environment.as_str(), identity.release())] > 1;
            let name = if is_ambiguous { identity.release_on_cluster() } else { identity.release() };
            rows.entry(name).or_default().insert(&identity.environment, item.cell());
        }

        let heading = ["RELEASE".to_owned()].into_iter().chain(environments.iter().cloned()).collect();
        let row = |(name, mut cells): (String, HashMap<&str, String>)| {
            let cells = environments.iter().map(|one| cells.remove(one.as_str()).unwrap_or_else(|| "-".to_owned()));
            [name].into_iter().chain(cells).collect()
        };
        columns(&Vec::<Vec<String>>::from_iter([heading].into_iter().chain(rows.into_iter().map(row))), "  ")
    }
}

/// The stored revisions, by the run that made them. Later releases of orch may add fields.
#[derive(Serialize, JsonSchema)]
pub struct Runs {
    version: u32,
    /// Newest first.
    runs: Vec<Run>,
    /// How many more `--max` leaves out.
    older: usize,
    /// What could not be read.
    errors: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Run {
    id: String,
    /// When its last revision was made, by the cluster's clock.
    time: String,
    by_orch: bool,
    commit: Option<String>,
    /// The project's files differed from that commit.
    uncommitted: bool,
    /// One of its revisions or waves has failed.
    failed: bool,
    /// The run that rolled it back, which is itself after a failure.
    undone_by: Option<String>,
    /// The address of the CI job.
    job: Option<String>,
    /// The run that it rolled back.
    undoes: Option<String>,
    releases: Vec<Revision>,
    /// The releases that it uninstalled, for as long as the journal tells.
    uninstalled: Vec<Identity>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Revision {
    #[serde(flatten)]
    identity: Identity,
    revision: u32,
    /// Helm's status of it today.
    status: String,
    chart: Option<String>,
    /// Null for a first install, and if Helm no longer keeps the revision before.
    version_before: Option<String>,
    version_after: Option<String>,
}

impl Runs {
    /// `charts` is keyed by the index of the release and the revision.
    pub fn new(
        runs: &[plan::runs::Run],
        older: usize,
        releases: &[Surveyed],
        journal: &[Journaled],
        charts: &HashMap<(usize, u32), StoredChart>,
        errors: &[Diagnostic],
    ) -> Self {
        let revision = |(index, revision): &(usize, &plan::Revision)| {
            let chart_of = |one: &plan::Revision| charts.get(&(*index, one.number));
            let before = releases[*index].stored.history.replaced_by(revision.number).and_then(chart_of);
            Revision {
                identity: identity(&releases[*index]),
                revision: revision.number,
                status: revision.status.to_string(),
                chart: chart_of(revision).map(|chart| masked(&chart.name)),
                version_before: before.map(|chart| masked(&chart.version)),
                version_after: chart_of(revision).map(|chart| masked(&chart.version)),
            }
        };
        let revisions = releases.iter().flat_map(|one| &one.stored.history.0).filter(|one| !one.has_failed());
        let undoers: HashMap<&str, String> = revisions.filter_map(|one| Some((one.undoes()?, one.run_id()))).collect();
        let uninstalled = |place: &usize| Identity::new(&journal[*place].header.environment, &journal[*place].id);
        let run = |run: &plan::runs::Run| {
            let undone_by = undoers.get(&*run.id).cloned();
            let provenance = run.revisions.iter().find_map(|(_, one)| one.provenance.clone()).unwrap_or_default();
            Run {
                id: run.id.clone(),
                time: run.time.to_string(),
                by_orch: run.is_orchs,
                commit: provenance.commit,
                uncommitted: provenance.is_uncommitted,
                failed: undone_by.as_ref() == Some(&run.id)
                    || run.revisions.iter().any(|(_, one)| one.status == Status::Failed || one.has_failed_later),
                undone_by,
                job: provenance.job.as_deref().map(masked),
                undoes: provenance.undoes.filter(|other| *other != run.id),
                releases: run.revisions.iter().map(revision).collect(),
                uninstalled: run.uninstalls.iter().map(uninstalled).collect(),
            }
        };
        Self { version: VERSION, runs: runs.iter().map(run).collect(), older, errors: messages(errors) }
    }

    pub fn text(&self, environments: &[String]) -> String {
        let mut text = String::new();
        for run in &self.runs {
            let commit = run.commit.as_ref().map(|commit| format!("commit {commit:.10}"));
            let uncommitted = run.uncommitted.then(|| "with uncommitted files".to_owned());
            let maker = (!run.by_orch).then(|| "by another tool".to_owned());
            let heading = [
                Some(run.id.clone()),
                Some(run.time.clone()),
                commit,
                uncommitted,
                maker,
                run.failed.then(|| "FAILED".to_owned()),
            ];
            text += &(Vec::from_iter(heading.into_iter().flatten()).join("  ") + "\n");
            text.extend(run.undoes.iter().map(|other| format!("  a rollback of {other}\n")));
            text.extend(run.undone_by.iter().map(|other| match *other == run.id {
                true => "  undone by its own rollback\n".to_owned(),
                false => format!("  undone by {other}\n"),
            }));
            text.extend(run.job.iter().map(|job| format!("  {job}\n")));
            let mut rows = Vec::from_iter(run.releases.iter().map(|one| one.row(environments.len() > 1)));
            for one in &run.uninstalled {
                let environment = (environments.len() > 1).then(|| one.environment.clone());
                let cells = [one.release_on_cluster(), "-".to_owned(), "-".to_owned(), "uninstalled".to_owned()];
                rows.push(environment.into_iter().chain(cells).collect());
            }
            text.extend(columns(&rows, "  ").lines().map(|line| format!("  {line}\n")));
            text += "\n";
        }
        let older =
            if self.older > 0 { format!(", and {} older that --max 0 shows", self.older) } else { String::new() };
        format!("{text}{}{older}.\n", count(self.runs.len(), "run"))
    }
}

impl Revision {
    fn row(&self, with_environment: bool) -> Vec<String> {
        let after = self.version_after.as_deref().unwrap_or("?");
        let version = match self.version_before.as_deref().filter(|before| *before != after) {
            Some(before) => format!("{before} → {after}"),
            None => after.to_owned(),
        };
        let environment = with_environment.then(|| self.identity.environment.clone());
        let cells = [self.identity.release_on_cluster(), format!("r{}", self.revision), version, self.status.clone()];
        environment.into_iter().chain(cells).collect()
    }
}

/// What would break under another version of Kubernetes. Later releases of orch may add fields.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeCheck {
    version: u32,
    kube_version: String,
    pub findings: Vec<Obstacle>,
    /// What could not be checked.
    errors: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Obstacle {
    #[serde(flatten)]
    identity: Identity,
    source: Source,
    /// As `Kind/name`. Null for a chart.
    object: Option<String>,
    api_version: Option<String>,
    removed_in: Option<String>,
    /// Null if the kind has none.
    successor: Option<String>,
    /// The chart's `kubeVersion`.
    requires: Option<String>,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// Helm's record of the deployed revision.
    Stored,
    /// What the chart would render there.
    Rendered,
    /// Chart.yaml.
    Chart,
}

impl Obstacle {
    pub fn of_chart(one: &Surveyed, range: &str) -> Self {
        Self {
            identity: identity(one),
            source: Source::Chart,
            object: None,
            api_version: None,
            removed_in: None,
            successor: None,
            requires: Some(masked(range)),
        }
    }

    pub fn of_object(one: &Surveyed, source: Source, object: &Object, removal: &Removal) -> Self {
        Self {
            identity: identity(one),
            source,
            object: Some(masked(&object.id.to_string())),
            api_version: Some(object.api_version.clone()),
            removed_in: Some(format!("1.{}", removal.minor)),
            successor: removal.successor.map(str::to_owned),
            requires: None,
        }
    }

    fn text(&self) -> String {
        let known = |text: &Option<String>| text.clone().unwrap_or_default();
        let source = match self.source {
            Source::Chart => return format!("  the chart requires Kubernetes {}\n", known(&self.requires)),
            Source::Stored => "stored",
            Source::Rendered => "rendered",
        };
        let advice = self.successor.as_ref().map_or("it has no successor".to_owned(), |api| format!("use {api}"));
        let (object, api, since) = (known(&self.object), known(&self.api_version), known(&self.removed_in));
        format!("  {object}, {source}\n    {api} is gone since {since}; {advice}\n")
    }
}

impl UpgradeCheck {
    pub fn new(kube_version: &str, findings: Vec<Obstacle>, errors: &[Diagnostic]) -> Self {
        Self { version: VERSION, kube_version: kube_version.to_owned(), findings, errors: messages(errors) }
    }

    pub fn text(&self, checked: usize) -> String {
        let mut by_release: IndexMap<String, String> = IndexMap::new();
        for finding @ Obstacle { identity, .. } in &self.findings {
            let title = format!("{} [{}]", identity.release_on_cluster(), identity.environment);
            *by_release.entry(title).or_default() += &finding.text();
        }
        let text: String = by_release.iter().map(|(title, findings)| format!("{title}\n{findings}\n")).collect();
        let (checked, found) = (count(checked, "release"), count(self.findings.len(), "finding"));
        format!("{text}{checked} checked for Kubernetes {}: {found}.\n", self.kube_version)
    }
}
