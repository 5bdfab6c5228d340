//! All that a release is deployed with. It is captured at one moment, and from then on travels as content.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::cluster::{Access, Destination};
use crate::diagnostic::Origin;
use crate::diagnostic::mask::ReleaseSecrets;
use crate::graph::ReleaseId;
use crate::helm::{Settings, Values};
use crate::manifest::DiffOptions;
use crate::plan::journal::Author;
use crate::plan::prune::{NameSources, Naming};
use crate::plan::rollback::Undo;
use crate::plan::{Neighbours, Policy, Reviewed};
use crate::source::Chart;
use crate::state::{ManifestSlip, Slip};
use crate::value::Value;

#[derive(Clone, Debug, Default)]
pub struct Input {
    pub id: ReleaseId,
    /// Its cluster. Absent if the kubeconfig had none for it, and for commands that only render.
    pub destination: Option<Destination>,
    /// Empty means `helm`.
    pub helm_binary: String,
    /// Where helm runs.
    pub folder: PathBuf,
    /// Absent for an uninstall.
    pub chart: Option<ChartFiles>,
    pub values: Values,
    /// The paths in the values that hold secrets. A list index is its decimal number.
    pub secret_paths: Vec<Vec<String>>,
    /// All text about the release is masked with these.
    pub secrets: ReleaseSecrets,
    /// What `chart` was generated from, if its manifests were rendered then.
    pub unpatched_chart: Option<ChartFiles>,
    /// What its templates saw, and where it is declared. With them a plan tells where a value is set.
    pub state_values: Value,
    pub declared_at: Origin,
    pub settings: Settings,
    /// What nobody can have meant among the values.
    pub slips: Vec<Slip>,
    pub manifest_slips: Vec<ManifestSlip>,
    /// The user's arguments as written, if `settings` names copies of their files, and a digest of those files.
    pub argument_files: Option<(Settings, String)>,
    pub policy: Policy,
    pub diff: DiffOptions,
    pub mark: Option<ProjectMark>,
    pub neighbours: Neighbours,
    /// It or its file has a hook, which may print what helm has put into a Secret.
    pub has_hooks: bool,
    /// A `preapply` or `presync` hook runs first, and may clear a blocker.
    pub hooks_come_first: bool,
    /// An earlier file declares the same release, and may change it.
    pub is_twin: bool,
    /// By `orch rollback`.
    pub is_sent_back: bool,
    /// In a rollout, which does not wait out the timeout for a pod in back-off.
    pub is_in_wave: bool,
    pub author: Author,
    /// The change that it is to go back from.
    pub undo: Option<Undo>,
    pub tracking: Option<Tracking>,
    /// What the saved plan that is being applied shows for it, if its format tells.
    pub reviewed: Option<Vec<Reviewed>>,
}

impl Input {
    /// With the chart whose templates have seen the values.
    pub(super) fn before_patches(&self) -> Cow<'_, Self> {
        match &self.unpatched_chart {
            Some(chart) => Cow::Owned(Self { chart: Some(chart.clone()), ..self.clone() }),
            None => Cow::Borrowed(self),
        }
    }

    pub fn access(&self) -> Access {
        // helm starts a relative path at the folder where it runs.
        let argument = |flag: &str| match (flag, self.settings.argument(flag)?) {
            ("--kubeconfig" | "--kube-ca-file", path) if !path.is_empty() => {
                Some(self.folder.join(path).to_string_lossy().into_owned())
            }
            (_, value) => Some(value),
        };
        let groups = self.settings.arguments().filter(|argument| argument.flag == "--kube-as-group");
        Access::new(&self.id.kube_context, argument)
            .impersonating_groups(groups.map(|argument| argument.value).collect())
    }
}

#[derive(Clone, Debug, Default)]
pub struct ChartFiles {
    /// A folder or an archive.
    pub path: PathBuf,
    pub name: String,
    pub version: String,
    /// Of the whole content, and the same on every machine.
    pub digest: String,
    /// The SHA-256 of the archive, if it comes from a repository or a registry.
    pub archive: Option<String>,
    /// By path within the chart, with subcharts unpacked under `charts/`.
    pub files: Arc<Vec<(String, Arc<[u8]>)>>,
    /// Its content, if anyone could edit what is at `path`. Helm then gets a copy.
    pub editable: Option<Arc<Chart>>,
}

impl ChartFiles {
    /// Nothing but its name, version and `archive` is known yet, which is enough to skip a release.
    pub fn is_promised(&self) -> bool {
        self.archive.is_some() && self.digest.is_empty()
    }
}

/// Says whose release this is, for `--prune`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProjectMark {
    /// Any text. Only its digest is stored.
    pub project: String,
    pub naming: Naming,
    pub sources: NameSources,
}

/// helmfile's `trackMode: kubedog`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tracking {
    pub timeout: Option<Duration>,
    /// How long helm may go on once all is ready.
    pub stuck_grace: Option<Duration>,
    /// A workload that fails or times out fails the release. Otherwise it is a warning.
    pub fail_on_error: bool,
    pub kinds: Vec<String>,
    pub skip_kinds: Vec<String>,
    /// Kind, name and namespace, of which an empty one matches any. With any of these, the kinds do not count.
    pub resources: Vec<(String, String, String)>,
}
