//! Every safety rule, as a function of facts.
//!
//! `trouble` finds what is wrong, and `verdict` says which of it blocks. `deletion` says what may be deleted, for every
//! path, and `wish` who still needs it.

pub mod ahead;
pub mod back_order;
pub mod deletion;
pub mod liveness;
pub mod method;
pub mod moves;
pub mod neighbours;
pub mod prune;
pub mod recreation;
pub mod residents;
pub mod reversal;
pub mod rollback;
pub mod rollback_scope;
pub mod runs;
pub mod skipping;
pub mod stakes;
pub mod survivors;
pub mod trouble;
pub mod twins;
pub mod verdict;
pub mod verification;
pub mod waits;
pub mod wave;
pub mod wish;
pub mod withheld_crds;
