//! Drives the graph: reads files in turn, runs hooks, plans and applies releases, and emits events.

pub mod config;
mod deploy;
mod diff_options;
pub mod environments;
mod event;
pub mod flags;
mod outcome;
pub mod project;
mod provenance;
mod rollout;
mod saved_plan;
mod services;
mod settings;
pub mod survey;
pub mod visit;

pub use crate::release::Action;
pub use deploy::{Mode, Request, Retreat, Target, deploy};
pub use event::{Event, Observer};
pub use outcome::{Outcome, ReleaseReport, Summary, UnknownFile};
pub use project::workspace::Workspace;
pub use rollout::rollout;
pub use saved_plan::SavedPlan;
pub use services::{Services, Setup, is_true};
