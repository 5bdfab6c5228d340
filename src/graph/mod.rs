//! Which releases take part in a run, and in which order.

mod id;

pub use id::ReleaseId;
