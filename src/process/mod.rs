//! Child processes, and the folder and environment that they start in.

mod surroundings;

pub use surroundings::Surroundings;
