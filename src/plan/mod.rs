//! What to do for a release, and why.

mod policy;

pub use policy::{Consent, Expected, Policy};
