//! The cache that runs share, and the private folder of one run.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::diagnostic::Result;
use crate::fetch::{Outside, cannot};

/// The version of the cache's layout.
const LAYOUT: &str = "v1";
const PRIVATE: &str = "orch-run-";
const IN_USE: &str = "in-use";

pub(super) struct Store {
    pub root: PathBuf,
    temporary: PathBuf,
    /// With the lock that shows other runs that it is in use.
    private: Mutex<Option<(TempDir, File)>>,
}

pub(super) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl Store {
    pub fn new(outside: &Outside) -> Self {
        let first = |names: [&str; 2]| names.iter().find_map(|name| outside.variable(name)).map(PathBuf::from);
        let base = first(["HELMFILE_CACHE_HOME", "XDG_CACHE_HOME"]).or_else(|| outside.home(".cache"));
        let temporary = first(["HELMFILE_TEMPDIR", "TMPDIR"]).unwrap_or_else(|| "/tmp".into());
        let folder = &outside.surroundings.folder;
        Self {
            root: folder.join(base.unwrap_or_else(|| ".cache".into())).join("orch"),
            temporary: folder.join(temporary),
            private: Mutex::default(),
        }
    }

    pub fn path(&self, shelf: &str, name: &str) -> PathBuf {
        self.root.join(LAYOUT).join(shelf).join(name)
    }

    /// A folder of the cache, or a private one if the cache cannot be written.
    pub fn shelf(&self, shelf: &str) -> Result<PathBuf> {
        let folder = self.path(shelf, "");
        // It may hold private charts.
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        if made.and_then(|()| tempfile::tempfile_in(&folder)).is_ok() { Ok(folder) } else { self.private_folder() }
    }

    pub fn put(&self, shelf: &str, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.shelf(shelf)?.join(name);
        write_atomically(&path, content).map(|()| path)
    }

    /// A new, empty folder that only this user can enter, and that goes with the run.
    pub fn private_folder(&self) -> Result<PathBuf> {
        let failed = cannot("make a folder in", &self.temporary);
        let mut private = self.private.lock().unwrap_or_else(PoisonError::into_inner);
        let parent = match private.take() {
            Some(folder) => folder,
            None => self.make_private().map_err(&failed)?,
        };
        tempfile::Builder::new().prefix("d").tempdir_in(&private.insert(parent).0).map(TempDir::keep).map_err(failed)
    }

    /// Also removes the private folders of runs that were killed.
    fn make_private(&self) -> std::io::Result<(TempDir, File)> {
        fs::create_dir_all(&self.temporary)?;
        let others = names_in(&self.temporary).unwrap_or_default().into_iter().filter(|name| name.starts_with(PRIVATE));
        for folder in others.map(|name| self.temporary.join(name)).filter(|folder| folder.join(IN_USE).is_file()) {
            if File::open(folder.join(IN_USE)).is_ok_and(|mark| mark.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(folder);
            }
        }
        let only_owner = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PRIVATE).permissions(only_owner).tempdir_in(&self.temporary)?;
        // The mark gets its name only once it is locked.
        let mark = tempfile::NamedTempFile::new_in(&folder)?;
        let name = if mark.as_file().lock().is_ok() { IN_USE } else { "unlocked" };
        let mark = mark.persist(folder.path().join(name))?;
        Ok((folder, mark))
    }

    pub fn private_file(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.private_folder()?.join(name);
        fs::write(&path, content).map_err(cannot("write", &path)).map(|()| path)
    }

    pub fn remove_private(&self) {
        self.private.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    pub fn entries(&self) -> Result<Vec<String>> {
        let mut entries = Vec::new();
        for shelf in names_in(&self.root.join(LAYOUT))? {
            entries.extend(names_in(&self.path(&shelf, ""))?.iter().map(|name| format!("{shelf}/{name}")));
        }
        Ok(entries)
    }

    pub fn clear(&self) -> Result<Vec<String>> {
        let (entries, folder) = (self.entries()?, self.root.join(LAYOUT));
        match fs::remove_dir_all(&folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(cannot("remove", &folder)(error)),
            _ => Ok(entries),
        }
    }
}

/// Sorted, and empty if there is no such folder.
pub(super) fn names_in(folder: &Path) -> Result<Vec<String>> {
    let name = |entry: std::io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    let mut names: Vec<String> = match fs::read_dir(folder).and_then(|entries| entries.map(name).collect()) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Vec::new(),
        listed => listed.map_err(cannot("read", folder))?,
    };
    names.sort();
    Ok(names)
}

/// Readers see the old content or the new, and never a part.
pub(super) fn write_atomically(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o644)).tempfile_in(folder)?;
        file.write_all(content)?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(cannot("write", path))
}
