//! Whose turn it is. Each machine takes what has happened, and says what to do next.
//!
//! A rollout plans its `environments`, and goes through its `waves`. Each environment is read in parts, as `files` says,
//! and the `releases` of a part run side by side as their needs allow.

pub mod environments;
pub mod files;
pub mod hooks;
pub mod order;
pub mod releases;
pub mod replan;
pub mod rollback;
pub mod waves;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Diff,
    Apply,
    Sync,
    Destroy,
    Rollback,
}

impl Mode {
    /// `.HelmfileCommand`, outside the steps of a release.
    pub fn command(self) -> &'static str {
        match self {
            Self::Diff => "diff",
            Self::Apply => "apply",
            Self::Sync => "sync",
            Self::Destroy => "destroy",
            Self::Rollback => "rollback",
        }
    }

    /// It takes releases in reverse order, and needs neither their charts nor their values.
    pub fn goes_backward(self) -> bool {
        matches!(self, Self::Destroy | Self::Rollback)
    }
}
