//! What to do for a release, and why.

pub mod chart_reads;
mod fingerprint;
mod history;
mod liveness;
mod policy;
pub mod removed_api;
mod step;
mod trouble;

pub use fingerprint::{Inputs, digest};
pub use history::{History, Revision, Status};
pub use liveness::{Claim, Holder, LeaseState, Operation, span};
pub use policy::{Consent, Expected, Policy};
pub use step::{Desired, Goal, Observed, Step, forecast, next_step};
pub use trouble::{Repair, Trouble};

#[cfg(test)]
mod tests;
