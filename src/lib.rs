//! The implementation of the `orch` program. Its interface is the command line, not this crate.
//!
//! A module uses only those that are declared in an earlier group. Those up to `secrecy` do no I/O: see clippy.toml.

#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
mod diagnostic;

#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
mod memo;

#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
mod value;

#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
mod yaml;

#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
mod template;

#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
mod chart;

#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
mod state;

#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
mod graph;

#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
mod declared;

#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
mod manifest;

#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
mod plan;

#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
mod secrecy;

mod process;

mod fetch;

mod cluster;
mod helm;
mod hook;

mod secret;
mod source;

mod engine;

mod migrate;
mod project;

mod execute;

mod preview;

mod promotion;

mod report;

mod cli;

#[cfg(fuzzing)]
pub mod fuzz;

#[doc(hidden)]
pub use cli::main;
