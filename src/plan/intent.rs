//! What a run wants of one release.

use super::deletion::Cause;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Intent {
    /// Upgrade if something changed. `diff` plans with this too.
    #[default]
    Apply,
    /// Upgrade in any case.
    Sync,
    Uninstall,
    /// Uninstall a release that no state file names any more.
    Prune,
    /// Uninstall a release that `moved` has given another name.
    Retire,
    /// Go back to a stored revision.
    Rollback(u32),
    /// Take back a first install.
    Withdraw,
}

/// Where the release is to end up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Present,
    Absent,
    Revision(u32),
}

impl Intent {
    pub fn goal(self) -> Goal {
        match self {
            Self::Apply | Self::Sync => Goal::Present,
            Self::Uninstall | Self::Prune | Self::Retire | Self::Withdraw => Goal::Absent,
            Self::Rollback(revision) => Goal::Revision(revision),
        }
    }

    /// Why the objects go that the goal lacks.
    pub fn cause(self) -> Cause {
        match self {
            Self::Apply | Self::Sync | Self::Uninstall | Self::Retire => Cause::Asked,
            Self::Prune => Cause::Prune,
            Self::Rollback(_) | Self::Withdraw => Cause::Rollback,
        }
    }
}
