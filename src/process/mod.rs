//! Child processes, and the folder and environment that they start in.

mod cancel;
mod launch;
mod platform;
mod surroundings;

pub use cancel::Cancel;
pub use launch::{Launch, OnLine, Output};
pub use platform::{host_name, process_is_gone, process_space};
pub use surroundings::Surroundings;
