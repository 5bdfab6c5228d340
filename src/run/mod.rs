//! Drives the graph: reads files in turn, runs hooks, plans and applies releases, and emits events.

pub mod config;
mod deploy;
mod diff_options;
mod disk;
mod event;
pub mod flags;
mod hooks;
pub mod job;
mod record;
mod release;
mod rollout;
mod saved_plan;
mod services;
mod settings;
pub mod visit;
mod workspace;
mod world;

pub use deploy::{Mode, Request, deploy};
pub use event::{Event, Observer};
pub use record::{Outcome, Record, Summary, UnknownFile};
pub use release::Action;
pub use rollout::rollout;
pub use saved_plan::SavedPlan;
pub use services::{Services, Setup, is_true};
pub use workspace::Workspace;
