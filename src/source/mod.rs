//! Charts and remote files: from folders, archives, repositories, registries and git, or generated.
//!
//! Every method blocks, and may be called from many threads, but not from an async task.
//! Call [`Sources::learn`] once the state files are known, and [`Sources::clean_up`] before the program ends.

mod address;
mod archive;
mod cache;
mod chart;
mod checksum;
mod choice;
mod dependencies;
mod folder;
mod generate;
mod getter;
mod git;
mod helm;
mod identity;
mod images;
mod index;
mod kustomize;
mod locate;
mod lock;
mod lock_entry;
mod logins;
mod namespace;
mod oci;
mod published;
mod remote;
mod repository;
#[cfg(test)]
mod tests;
mod versions;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

pub use address::is_remote;
pub use cache::Store;
pub use chart::Chart;
pub use choice::satisfies;
pub use generate::Customization;
pub use identity::ChartIdentity;
pub use images::Presence;
pub use locate::ChartRequest;
pub use published::Promised;
use tokio::runtime::Handle;
pub use versions::Versions;

use self::locate::Location;
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::Outside;
use crate::fetch::web::{Url, Web};
use crate::memo::Memo;
use crate::process::{Cancel, Surroundings};
use crate::state::{Project, Slot};

pub struct Options {
    /// Downloads everything again, once.
    pub no_cache: bool,
    /// Speaks to every registry without TLS.
    pub plain_http: bool,
    /// References and encrypted files have given stand-ins.
    pub secrets_are_closed: bool,
    /// Refuses files and charts that are named by a web or git address.
    pub disable_remote: bool,
    /// `--repo-retries`.
    pub retries: Option<u32>,
    /// `--args`, some of which say how to reach a chart.
    pub helm_arguments: String,
    /// `--sync-args`, likewise.
    pub sync_arguments: String,
    pub on_event: Arc<dyn Fn(Event) + Send + Sync>,
}

pub enum Event {
    Warning(Diagnostic),
    Download {
        name: String,
        done: u64,
        total: Option<u64>,
    },
    /// The download has ended, well or not.
    Downloaded {
        name: String,
    },
}

/// What fetching one chart needs to know of the whole project.
#[derive(Clone, Default)]
struct Known {
    /// Those of each slot.
    repositories: Vec<(PathBuf, Vec<repository::Repository>)>,
    learned: Learned,
}

/// Tells one project that was learned from another, such as that of another environment.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Learned(u64);

/// The charts and remote files of one run.
pub struct Sources {
    outside: Outside,
    options: Options,
    web: Web,
    store: cache::Store,
    project: Mutex<Arc<Known>>,
    /// Those of a Helm repository list.
    listed: Memo<String, Arc<Vec<repository::Repository>>>,
    /// By address, and by whether a cached one will do.
    indexes: Memo<(String, bool), Arc<index::Index>>,
    published: Memo<published::Wanted, Arc<Chart>>,
    /// Also by whether a cached index will do.
    versions: Memo<(published::Wanted, bool), Versions>,
    /// Those of a registry.
    manifests: Memo<published::Wanted, serde_json::Value>,
    /// By binary.
    helm_versions: Memo<String, [u64; 3]>,
    archives: Memo<String, Arc<Chart>>,
    /// By path, and by what else shapes the result.
    on_disk: Memo<(PathBuf, String), Arc<Chart>>,
    local_digests: Memo<PathBuf, Option<String>>,
    verified: Memo<(PathBuf, locate::Verification), ()>,
    downloads: Memo<String, Option<PathBuf>>,
    /// Each downloaded file or folder, and how messages name it.
    addresses: Mutex<Vec<(PathBuf, String)>>,
    /// The folder of each file from a plain web address, and that address.
    web_folders: Mutex<Vec<(PathBuf, Url)>>,
    locks: Memo<PathBuf, Option<Arc<lock::Lock>>>,
    /// Repositories that were added, and charts whose dependencies were updated.
    done: Memo<String, ()>,
}

impl Sources {
    pub fn new(surroundings: Surroundings, runtime: Handle, cancel: Cancel, options: Options) -> Self {
        let outside = Outside { surroundings, runtime, cancel };
        Self {
            web: Web::new(outside.clone()).with_retries(options.retries),
            store: cache::Store::new(&outside),
            outside,
            options,
            project: Mutex::default(),
            listed: Memo::default(),
            indexes: Memo::default(),
            published: Memo::default(),
            versions: Memo::default(),
            manifests: Memo::default(),
            helm_versions: Memo::default(),
            archives: Memo::default(),
            on_disk: Memo::default(),
            local_digests: Memo::default(),
            verified: Memo::default(),
            downloads: Memo::default(),
            addresses: Mutex::default(),
            web_folders: Mutex::default(),
            locks: Memo::default(),
            done: Memo::default(),
        }
    }

    /// Lets each file use the repositories that the others declare, as under helmfile, which adds them to Helm's list.
    pub fn learn(&self, project: &Project) -> Learned {
        let mut known = Known::default();
        for slot in &project.slots {
            known.repositories.push(self.repositories_of(slot));
        }

        let mut shared = self.project.lock().unwrap_or_else(PoisonError::into_inner);
        known.learned = Learned(shared.learned.0 + 1);
        *shared = Arc::new(known);
        shared.learned
    }

    /// The same, where only the slot at `place` has changed since `project` was `learned`.
    pub fn learn_of_slot(&self, project: &Project, learned: Learned, place: usize) -> Learned {
        let repositories = self.repositories_of(&project.slots[place]);
        let mut shared = self.project.lock().unwrap_or_else(PoisonError::into_inner);
        if shared.learned != learned {
            drop(shared);
            return self.learn(project);
        }

        Arc::make_mut(&mut shared).repositories[place] = repositories;
        learned
    }

    fn repositories_of(&self, slot: &Slot) -> (PathBuf, Vec<repository::Repository>) {
        slot.file().map(|file| (file.path.clone(), self.declared_in(file))).unwrap_or_default()
    }

    fn project(&self) -> Arc<Known> {
        self.project.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The chart of a release as it stands on disk: downloaded, or local with its dependencies built.
    pub fn chart(&self, request: &ChartRequest) -> Result<Arc<Chart>> {
        let found = self.locate(request).and_then(|location| match location {
            Location::Local(path) => self.open(&path, request, false),
            Location::Remote(address) => self.remote_chart(&address, request),
            Location::Published(wanted) => self.published_chart(&wanted, request),
        });
        found.map_err(|error| error.at(&request.written().origin))
    }

    /// A hook may have rewritten local charts and lock files, or brought up a server that was missing.
    pub fn forget_local_charts(&self) {
        self.web.forget();
        self.on_disk.forget();
        self.local_digests.forget();
        self.verified.forget();
        self.locks.forget();
        self.listed.forget();
        self.indexes.forget_failures();
        self.published.forget_failures();
        self.versions.forget_failures();
        self.manifests.forget_failures();
        self.archives.forget_failures();
        self.downloads.forget_failures();
    }

    /// Unpacks a chart into the folder `to`.
    pub fn copy_chart(&self, chart: &Chart, to: &Path) -> Result<()> {
        chart.copy_to(&self.outside.surroundings.folder.join(to))
    }

    pub fn cache_folder(&self) -> Option<&Path> {
        self.store.root.as_deref()
    }

    /// Whether `path` lies in this run's own folder, where nobody else edits it.
    pub fn is_private(&self, path: &Path) -> bool {
        self.store.is_private(path)
    }

    pub fn cache_entries(&self) -> Result<Vec<String>> {
        self.store.entries()
    }

    /// Gives the entries that it removed.
    pub fn clear_cache(&self) -> Result<Vec<String>> {
        self.store.clear()
    }

    /// Removes generated charts and all else that was kept for this run alone. Dropping `self` does so too.
    pub fn clean_up(&self) {
        self.store.remove_private();
    }

    fn warn(&self, warning: Diagnostic) {
        (self.options.on_event)(Event::Warning(warning));
    }
}
