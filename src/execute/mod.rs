//! Answers the questions of `plan`, and carries out its commands. It is the only code that changes a cluster.

mod approval;
mod back_off;
mod because;
mod change;
mod deploy;
mod environment;
mod files;
mod late_writes;
mod lease;
mod marks;
mod operations;
mod planning;
mod prefetch;
mod provenance;
mod prune;
mod reader;
mod record_size;
mod request;
mod rollback;
mod rollout;
pub mod survey;
pub mod survey_journal;
mod tasks;
mod verify;
pub mod vitals;
mod watches;

pub use deploy::{deploy, plan_each};
pub use request::{Request, Retreat, Target};
pub use rollback::roll_back;
pub use rollout::{in_order_of_waves, rollout};
