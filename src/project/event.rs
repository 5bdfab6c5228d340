//! What a run tells whoever watches it.

use crate::diagnostic::{Diagnostic, Result};
use crate::graph::ReleaseId;
use crate::plan::{Action, ReleaseReport, Summary};
use crate::state::Level;

pub enum Event<'a> {
    Message(Level, &'a Diagnostic),
    /// What the run as a whole is busy with. An empty text ends that.
    Busy(&'a str),
    /// A step of a rollout, which belongs in the log.
    Stage(&'a str),
    /// Bytes of a download so far, and in all.
    Download(&'a str, u64, Option<u64>),
    Downloaded(&'a str),
    /// The plan, before the first change.
    Planned(&'a Summary),
    /// The releases whose plan came out differently at their turn.
    Replanned(&'a Summary),
    Started(&'a ReleaseId, Action),
    /// What a release is busy with.
    Doing(&'a ReleaseId, &'a str),
    /// Why a release stands still.
    Waiting(&'a ReleaseId, &'a str),
    /// What helm or a hook printed.
    Output(Option<&'a ReleaseId>, &'a str),
    Repaired(&'a ReleaseId, &'a str),
    /// A line from helm that is shown at once.
    LiveOutput(&'a ReleaseId, &'a str),
    Finished(&'a ReleaseReport),
}

pub trait Observer: Send + Sync {
    fn tell(&self, event: Event);
    /// What the commands under `checks` get on stdin.
    fn plan_for_checks(&self, plan: &Summary) -> String;
    /// Asks the user, and blocks until there is an answer.
    fn confirm(&self, question: &str) -> Result<bool>;
}
