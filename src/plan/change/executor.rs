//! What a change asks of whoever holds the release's Lease.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::ObjectRef;
use crate::plan::runs::Provenance;
use crate::plan::{Declaration, Finding, Goal, History, LeaseState, Operation, Reader, ReleasePlan, Reply, Situation};

/// Carries out what it is told, and decides nothing.
pub trait Executor: Sync {
    fn reader(&self) -> &dyn Reader;
    fn declaration(&self) -> Arc<Declaration>;

    /// Returns once the Lease is ours, if it can be had, and no helm is at work. It claims the `expected` revision.
    fn await_turn(&self, goal: Goal, expected: Option<u32>) -> Reply<'_, ()>;
    /// What was seen when that last returned.
    fn seen(&self) -> Seen;
    /// How records name this holder of the Lease.
    fn run(&self) -> String;
    /// The command that is running, and the microseconds by its own clock.
    fn provenance(&self) -> (Provenance, i64);
    /// Why the Lease is no longer ours.
    fn loss(&self) -> Option<Diagnostic>;
    fn is_stopped(&self) -> bool;

    fn rediscover(&self) -> Reply<'_, ()>;
    /// Waits until the cluster serves each kind as it is awaited. Returns the first that it does not.
    fn await_kinds<'a>(&'a self, kinds: &'a [AwaitedKind], within: Duration) -> Reply<'a, Option<&'a AwaitedKind>>;

    /// The error is of the kind `Stale` if the cluster is no longer as `plan` found it.
    fn perform<'a>(&'a self, operation: &'a Operation, plan: &'a ReleasePlan) -> Reply<'a, Performed>;
    /// Marks the records of a release whose change is complete. It cannot fail the release.
    fn stamp<'a>(&'a self, after: &'a ReleasePlan, earns: Earns) -> BoxFuture<'a, ()>;

    fn tell_of_repair(&self, repair: &Finding);
    /// `error` without the content of the Secrets of `situation`.
    fn hide_secrets<'a>(&'a self, situation: &'a Situation, error: Diagnostic) -> BoxFuture<'a, Diagnostic>;
}

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub history: History,
    pub lease: LeaseState,
    /// Whether the release's namespace exists, if taking the Lease has shown that.
    pub has_namespace: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AwaitedKind {
    /// `api` is as in `apps/v1/Deployment`, and `why` says what is wrong until it is served.
    Served {
        api: String,
        why: String,
    },
    Gone(ObjectRef),
}

#[derive(Debug)]
pub enum Performed {
    Done,
    /// It was as it should be already.
    Needless,
    /// The namespace's quota cannot spare the journal.
    NoRoom,
    /// `--dry-run` is among helm's arguments, so nothing was written. This is what helm printed.
    Rehearsed(String),
    RanHelm(Box<HelmEnd>),
}

#[derive(Debug)]
pub struct HelmEnd {
    /// What it printed.
    pub outcome: Result<String>,
    /// As it left it, if that could be read.
    pub history: Option<History>,
    /// Set if it has run without the Lease.
    pub loss: Option<Diagnostic>,
}

/// What the newest revision earns by being equal to the last render.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Earns {
    /// No render has made it.
    Nothing,
    /// The two are compared, but a later run must look at the release again.
    Trust,
    Fingerprint,
}
