//! Runs the built `orch` program. `cargo xtask test` provides the programs and clusters that these tests need.

#[macro_use]
mod support;

mod examples;
mod fingerprints;
mod locks;
mod repairs;
mod sources;
mod verification;
