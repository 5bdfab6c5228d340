//! What a command asks of an environment.

use std::path::PathBuf;
use std::sync::Arc;

use super::tasks::claims::Shared;
use crate::graph::{NeedsPolicy, Shard};
use crate::plan::schedule::Mode;
use crate::project::Services;
use crate::project::hooks::Hooks;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub mode: Mode,
    pub needs: NeedsPolicy,
    pub shard: Option<Shard>,
    pub keep_going: bool,
    pub prune: bool,
    /// `destroy --skip-charts`, which also skips the `prepare` hooks and the global `cleanup`.
    pub skip_charts: bool,
    /// `destroy --dry-run`.
    pub is_dry_run: bool,
    /// The environments that `rollout --skip` leaves out.
    pub skipped: Vec<String>,
    pub save_to: Option<PathBuf>,
    pub retreat: Retreat,
}

impl Request {
    pub fn only_plans(&self) -> bool {
        self.mode == Mode::Diff || self.is_dry_run || self.retreat.is_dry_run
    }
}

/// The arguments of `orch rollback`.
#[derive(Clone, Debug, Default)]
pub struct Retreat {
    /// Only this one of the selected releases.
    pub release: Option<String>,
    pub target: Target,
    pub is_dry_run: bool,
}

#[derive(Clone, Debug, Default)]
pub enum Target {
    #[default]
    BeforeNewestRun,
    BeforeRun(String),
    Revision(u32),
}

impl Target {
    /// That of `--run`.
    pub fn run(&self) -> Option<&str> {
        if let Self::BeforeRun(id) = self { Some(id) } else { None }
    }
}

/// What the tasks of one environment share.
pub struct Context {
    pub services: Arc<Services>,
    pub hooks: Arc<Hooks>,
    pub request: Request,
    pub environment: String,
    pub wave: Option<String>,
    /// Says whose releases these are, for `--prune`.
    pub project: Option<String>,
    pub shared: Arc<Shared>,
}
