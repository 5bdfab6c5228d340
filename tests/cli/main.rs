//! Runs the built `orch` program. `cargo xtask test` provides the programs and clusters that these tests need.

#[macro_use]
mod support;

mod cases;
mod commands;
mod compare;
mod examples;
mod fingerprints;
mod fleet;
mod helmfile_flags;
mod locks;
mod logins;
mod migrate;
mod ordering;
mod output;
mod real_charts;
mod repairs;
mod repository;
mod sources;
mod transfers;
mod verification;
mod versions;
