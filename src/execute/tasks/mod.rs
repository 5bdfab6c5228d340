//! The releases of one environment. Each module here gathers the facts for a rule of `plan`, and notes its answer.

pub mod binding;
mod capture;
pub mod claims;
pub mod file_hooks;
mod list;
pub mod objections;
pub mod planning;
mod progress;
pub mod relations;
pub mod removals;
mod report;
pub mod residents;
mod task;
pub mod turn;
pub mod twins;

pub use list::{TaskId, Tasks};
pub use progress::{OtherEnvironments, Progress};
pub use report::report;
pub use task::{State, Task};
