//! Child processes, the folder and environment that they start in, and the terminal that they share with orch.

mod cancel;
mod launch;
mod patience;
mod platform;
pub mod screen;
mod surroundings;
mod vital;

pub use cancel::Cancel;
pub use launch::{Launch, Output, Terminal};
pub use patience::Patience;
pub use platform::{
    changed_at, forgo_huge_pages, host_name, kill_children, private_folder, process_is_gone, process_space,
    raise_open_files,
};
pub use surroundings::Surroundings;
pub use vital::spawn_vital;
