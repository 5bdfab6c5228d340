//! Child processes, and the folder and environment that they start in.

mod cancel;
mod launch;
mod platform;
mod surroundings;

pub use cancel::Cancel;
pub use launch::{Launch, Output};
pub use platform::{changed_at, host_name, private_folder, process_is_gone, process_space};
pub use surroundings::Surroundings;
