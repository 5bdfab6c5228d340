//! The implementation of the `orch` program. Its interface is the command line, not this crate.
//!
//! A module uses only those that are declared in an earlier group.

mod diagnostic;

mod memo;

mod value;

mod yaml;

mod template;

mod chart;

mod state;

mod graph;

mod declared;

mod manifest;

mod plan;

mod process;

mod fetch;

mod cluster;
mod helm;
mod hook;

mod secret;
mod source;

mod release;

mod migrate;
mod run;

mod report;

mod cli;

#[cfg(fuzzing)]
pub mod fuzz;

#[doc(hidden)]
pub use cli::main;
