//! The project as a run sees it: its files, its hooks, and what each release is deployed with.

pub(super) mod activity;
pub mod capture;
pub(super) mod disk;
pub(super) mod hooks;
pub(super) mod sketch;
pub(super) mod workspace;
pub(super) mod world;
