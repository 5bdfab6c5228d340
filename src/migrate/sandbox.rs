//! The machine with some files changed in memory only. It notes what evaluation comes across, and prints nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::FileChange;
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Diagnostic, Origin, Result, Source};
use crate::state::{Level, Sighting, World};
use crate::template::Host;
use crate::value::{Key, Value};
use crate::yaml;

/// A byte in one of the project's own files.
pub(super) type Spot = (PathBuf, usize);

/// Paths have the links in their folders resolved, so that a file has one name. Remote files are left out.
#[derive(Clone, Default)]
pub(super) struct Sightings {
    pub state_files: BTreeSet<PathBuf>,
    /// For each place that names state files, each file and the name that led to it. None is `--file`.
    pub references: BTreeMap<Option<Spot>, BTreeSet<(PathBuf, String)>>,
    pub old_keys: BTreeMap<Spot, String>,
    /// Keys of values files that a later one overrides, each with the offset of that one.
    pub repeated_keys: BTreeMap<Spot, usize>,
    /// Every overriding key, also of those that cannot be edited: its place as messages show it, and its name.
    pub overriding_keys: BTreeSet<(String, String)>,
}

pub(super) struct Sandbox {
    real: Arc<dyn World>,
    /// None stands for a file that is gone.
    changed: HashMap<PathBuf, Option<Arc<Source>>>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    sightings: Sightings,
    /// The path of each local file that was read, by its name in messages.
    paths: HashMap<String, PathBuf>,
}

impl Sandbox {
    pub fn new(real: Arc<dyn World>, changes: &[FileChange]) -> Self {
        let gone = changes.iter().map(|change| (change.path.clone(), None));
        let written = changes.iter().map(|change| {
            (change.new_path.clone(), Some(Source::new(real.display(&change.new_path), &*change.new_text)))
        });
        Self { changed: gone.chain(written).collect(), real, notes: Mutex::default() }
    }

    pub fn sightings(&self) -> Sightings {
        self.notes().sightings.clone()
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change_of(&self, path: &Path) -> Option<io::Result<&Arc<Source>>> {
        let content = self.changed.get(&self.real.in_real_folder(path))?;
        Some(content.as_ref().ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "the migration renames it")))
    }

    fn own_path(&self, path: &Path) -> Option<PathBuf> {
        (!self.real.is_remote(&self.real.display(path))).then(|| self.real.in_real_folder(path))
    }

    fn spot(&self, origin: &Origin) -> Option<Spot> {
        let source = origin.source().filter(|source| !source.confidential)?;
        Some((self.notes().paths.get(&source.name)?.clone(), origin.offset()))
    }

    /// Where a key is written, unless an action printed it.
    fn spot_of_key(&self, key: &Key) -> Option<Spot> {
        let written = key.origin.source()?.text.get(key.origin.offset()..)?;
        self.spot(&key.origin).filter(|_| written.trim_start_matches(['"', '\'']).starts_with(key.as_str()))
    }
}

impl Host for Sandbox {
    fn env(&self, name: &str) -> Option<String> {
        self.real.env(name)
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.change_of(path).map_or_else(|| self.real.read_file(path), |source| Ok(source?.text.clone().into_bytes()))
    }

    fn read_dir(&self, path: &Path) -> io::Result<Vec<(String, bool)>> {
        let mut entries: BTreeMap<String, bool> = self.real.read_dir(path)?.into_iter().collect();
        let inside = self.real.in_real_folder(&path.join("any"));
        for (file, content) in self.changed.iter().filter(|(file, _)| file.parent() == inside.parent()) {
            let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
            match content {
                Some(_) => entries.insert(name, false),
                None => entries.remove(&name),
            };
        }
        Ok(entries.into_iter().collect())
    }

    fn file_type(&self, path: &Path) -> io::Result<Option<bool>> {
        self.change_of(path).map_or_else(|| self.real.file_type(path), |source| Ok(source.ok().map(|_| false)))
    }

    fn partials(&self, folder: &Path) -> Result<Vec<Arc<Source>>> {
        self.real.partials(folder)
    }

    fn exec(
        &self,
        folder: &Path,
        program: &str,
        args: &[String],
        env: &[(String, String)],
        stdin: Option<&[u8]>,
    ) -> Result<Vec<u8>> {
        self.real.exec(folder, program, args, env, stdin)
    }

    fn resolve_references(&self, folder: &Path, value: &Value, secrets: &Resolved) -> Result<Value> {
        self.real.resolve_references(folder, value, secrets)
    }

    /// So that a value with a random part is compared by the rest.
    fn repeats(&self) -> bool {
        true
    }
}

impl World for Sandbox {
    fn text(&self, path: &Path) -> Result<Arc<Source>> {
        if let Some(source) = self.change_of(path) {
            return source.cloned().map_err(crate::fetch::cannot("read", path));
        }
        let source = self.real.text(path)?;
        if let Some(own) = self.own_path(path) {
            self.notes().paths.insert(source.name.clone(), own);
        }
        Ok(source)
    }

    fn display(&self, path: &Path) -> String {
        self.real.display(path)
    }

    fn in_real_folder(&self, path: &Path) -> PathBuf {
        self.real.in_real_folder(path)
    }

    fn is_remote(&self, name: &str) -> bool {
        self.real.is_remote(name)
    }

    fn fetch(&self, address: &str, ignore_missing_branch: bool) -> Result<Option<PathBuf>> {
        self.real.fetch(address, ignore_missing_branch)
    }

    fn decrypt(&self, path: &Path) -> Result<Arc<Source>> {
        self.real.decrypt(path)
    }

    fn decrypt_inline(&self, yaml: &str) -> Result<Arc<Source>> {
        self.real.decrypt_inline(yaml)
    }

    fn report(&self, _level: Level, _diagnostic: Diagnostic) {}

    fn sight(&self, sighting: Sighting) {
        match sighting {
            Sighting::StateFile { path, named_by } => {
                let Some(path) = self.own_path(path) else { return };
                let spot = self.spot(&named_by.origin);
                let sightings = &mut self.notes().sightings;
                sightings.state_files.insert(path.clone());
                if spot.is_some() || !named_by.origin.is_known() {
                    sightings.references.entry(spot).or_default().insert((path, named_by.text.clone()));
                }
            }
            Sighting::OldKey(key) => {
                if let Some(spot) = self.spot_of_key(key) {
                    self.notes().sightings.old_keys.insert(spot, key.as_str().to_owned());
                }
            }
            Sighting::Values(text) => {
                for (earlier, later) in yaml::repeated_keys(text) {
                    self.notes().sightings.overriding_keys.insert((later.origin.to_string(), later.text.to_string()));
                    if let Some((earlier, later)) = self.spot_of_key(&earlier).zip(self.spot_of_key(&later)) {
                        self.notes().sightings.repeated_keys.insert(earlier, later.1);
                    }
                }
            }
        }
    }
}
