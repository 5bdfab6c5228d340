//! Decides what a run does, and does none of it.
//!
//! `observe` asks a [`Reader`] for the facts that `rules` need, and gives a release's plan. `change` takes the release
//! through that plan, by handing each [`Operation`] to an [`Executor`]. `schedule` says whose turn it is. Nothing here
//! touches a cluster, a disk or a clock, so whole runs are tested in memory.

mod apis;
pub mod because;
pub mod change;
pub mod chart_reads;
mod declaration;
mod facts;
mod finding;
mod fingerprint;
mod hazards;
mod history;
mod intent;
pub mod journal;
pub mod lookup_reach;
pub mod observe;
pub mod operation;
mod outcome;
mod policy;
mod problem;
mod refusal;
mod release_plan;
pub mod removed_api;
mod rules;
pub mod saved;
pub mod schedule;
mod situation;
mod step;
mod wording;

pub use apis::Apis;
pub use because::Because;
pub use change::{Executed, Executor};
pub use declaration::{Declaration, Effective};
pub use facts::{
    CrdFacts, CrdState, CrdUpdate, CrdUse, Dependents, DryRun, Fact, Facts, Fix, Live, Neighbours, ObjectFacts,
    Ownership, Patch, SmallClaim, Unmended, Unserved,
};
pub use finding::{Finding, FindingKind};
pub use fingerprint::{Answers, Fingerprint, Inputs, Mark, Questions, digest};
pub use hazards::{Hazards, spare_what_moves};
pub use history::{History, NO_RELEASE, Revision, Status, object_digest};
pub use intent::{Goal, Intent};
pub use observe::{Reader, Reply};
pub use operation::{Operation, Write};
pub use outcome::{Action, Outcome, ReleaseReport, Summary, UnknownFile};
pub use policy::{Consent, Expected, Grant, Policy, Protection};
pub use problem::{Cure, HelmOptions, Problem, StuckPod, Trouble};
pub use refusal::{Ground, Refusal};
pub use release_plan::{Departure, ReleasePlan};
pub use rules::liveness::{Claim, Holder, LeaseState, Work, span};
pub use rules::method::{Method, MethodWish};
pub use rules::trouble::{may_have_stuck_pods, replaces_live_data, skips_install_hooks, troubles};
pub use rules::verdict::{Ahead, Effects, Verdict, transfers, verdict};
pub use rules::wish::Wish;
pub use rules::withheld_crds::WithheldCrds;
pub use rules::{
    ahead, back_order, deletion, moves, neighbours, prune, recreation, residents, reversal, rollback, rollback_scope,
    runs, skipping, stakes, survivors, twins, verification, waits, wave, wish,
};
pub use saved::Reviewed;
pub use situation::{Patched, Rendered, Situation, Stage};
pub use step::{Desired, Forecast, HelmStep, Observed, Repair, Step, forecast, next_step};

#[cfg(test)]
mod tests;
