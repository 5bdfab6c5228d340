//! The questions that rules may ask about a release and its cluster.

use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value as Json;

use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::{Address, DiffOptions, LiveObject, Manifest, Object, ObjectDiff, ObjectRef, Owner};
use crate::plan::journal::{Entry, Header, KeptRecord};
use crate::plan::{Apis, Fact, History, Live, Problem, Refusal, Rendered, Revision, Situation, Write};

/// An error means that the question got no answer. It stops the release.
pub type Reply<'a, T> = BoxFuture<'a, Result<T>>;

/// The object as it would be after a write, or the cluster's reason against it.
pub type Tried = Result<Json, Refusal>;

/// The size of a revision's Secret, and the chart's largest files.
pub type RecordSize = (usize, Vec<(String, usize)>);

/// Answers, and decides nothing. It cannot write.
pub trait Reader: Sync {
    /// By the cluster's clock.
    fn now(&self) -> Timestamp;
    /// As they were last discovered.
    fn apis(&self) -> Arc<Apis>;

    /// As it is now.
    fn history(&self) -> Reply<'_, History>;
    fn revision<'a>(&'a self, revision: &'a Revision) -> Reply<'a, Stored>;
    fn is_installed<'a>(&'a self, other: &'a Owner) -> Reply<'a, Fact<bool>>;
    /// Those of `objects` that the revisions list which another release has in use, the oldest revision's first.
    fn listed_by<'a>(&'a self, other: &'a Owner, objects: &'a [ObjectRef]) -> Reply<'a, Vec<Object>>;
    /// The release's entries, oldest first.
    fn journal(&self) -> Reply<'_, Vec<Header>>;
    /// The same of any release.
    fn journal_of<'a>(&'a self, release: &'a Owner) -> Reply<'a, Vec<Header>>;

    fn journal_entry<'a>(&'a self, header: &'a Header) -> Reply<'a, Entry>;
    /// Nothing if it cannot be kept.
    fn copy_of_record(&self, revision: u32) -> Reply<'_, Option<KeptRecord>>;
    /// A digest of the release's chart, values and flags.
    fn inputs(&self) -> String;

    /// What an upgrade from `base`, or an install, would send. The inner error is the chart's, which has never rendered.
    fn render<'a>(
        &'a self,
        situation: &'a Situation,
        base: Option<&'a Revision>,
    ) -> Reply<'a, Result<(Arc<Manifest>, Rendered)>>;
    /// The slips among the values that the chart reads in `situation.wanted`, and did not so far.
    fn new_slips<'a>(&'a self, situation: &'a Situation) -> Reply<'a, Vec<Problem>>;
    /// It is asked for because it takes long, and must hold up no Lease.
    fn diff(&self, old: Arc<Manifest>, new: Arc<Manifest>, options: DiffOptions) -> Reply<'_, Vec<ObjectDiff>>;
    /// Nothing if the revision surely fits.
    fn record_size(&self, wanted: Arc<Manifest>) -> Reply<'_, Option<RecordSize>>;

    fn object<'a>(&'a self, address: &'a Address) -> Reply<'a, Live>;
    /// One that is being deleted gets a while to go.
    fn namespace<'a>(&'a self, address: &'a Address) -> Reply<'a, Live>;
    /// All of the address's kind and namespace.
    fn list<'a>(&'a self, kind: &'a Address) -> Reply<'a, Fact<Vec<LiveObject>>>;
    fn list_metadata<'a>(&'a self, kind: &'a Address) -> Reply<'a, Fact<Vec<ObjectMeta>>>;
    fn dry_run<'a>(&'a self, address: &'a Address, how: Write, body: &'a Json) -> Reply<'a, Tried>;
    /// Says which dry run is likely to follow, so that it need not wait for the object. It changes no answer.
    fn expect_dry_run(&self, _address: &Address, _how: Write, _body: Json) {}
    fn dry_run_patch<'a>(&'a self, address: &'a Address, patch: &'a json_patch::Patch) -> Reply<'a, Tried>;

    fn warn(&self, warning: Diagnostic);
    /// For what holds for many releases alike.
    fn warn_for_cluster(&self, warning: Diagnostic);
}

/// What a revision's record holds.
#[derive(Clone, Debug)]
pub struct Stored {
    /// As it is now, since it may have changed since it was listed.
    pub revision: Revision,
    pub manifest: Result<Arc<Manifest>>,
    pub chart_version: Option<String>,
    pub is_applied_server_side: bool,
    /// A template of its chart may `lookup` a Secret.
    pub looks_up_secrets: bool,
    /// The fields `hooks` and `info` of Helm's JSON.
    pub progress: Json,
}
