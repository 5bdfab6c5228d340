//! What the engine is told about one release.

use std::path::PathBuf;
use std::sync::Arc;

use super::Tracking;
use crate::cluster::Access;
use crate::graph::ReleaseId;
use crate::helm::{Settings, Values};
use crate::manifest::DiffOptions;
use crate::plan::Policy;

#[derive(Clone, Debug, Default)]
pub struct Input {
    pub id: ReleaseId,
    /// Empty means `helm`.
    pub helm_binary: String,
    /// Where helm runs.
    pub folder: PathBuf,
    /// Absent for an uninstall.
    pub chart: Option<ChartFiles>,
    pub values: Values,
    /// The paths in the values that hold secrets. A list index is its decimal number.
    pub secret_paths: Vec<Vec<String>>,
    pub settings: Settings,
    pub policy: Policy,
    pub diff: DiffOptions,
    /// Any text that says whose release this is, for `--prune`. Only its digest is stored.
    pub mark: Option<String>,
    /// A `preapply` or `presync` hook runs first, and may clear a blocker.
    pub hooks_come_first: bool,
    /// An earlier file declares the same release, and may change it.
    pub is_twin: bool,
    pub tracking: Option<Tracking>,
}

impl Input {
    pub(super) fn access(&self) -> Access {
        Access::new(&self.id.kube_context, |flag| self.settings.argument(flag))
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
    /// By path within the chart, with subcharts unpacked under `charts/`.
    pub files: Arc<Vec<(String, Arc<[u8]>)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// Upgrade if something changed. `diff` plans with this too.
    Apply,
    /// Upgrade in any case.
    Sync,
    Uninstall,
}
