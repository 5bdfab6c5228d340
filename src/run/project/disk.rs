//! Reads each of the project's files once, and again only after a program may have changed it.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use crate::diagnostic::{Result, Source, limits};
use crate::process::FileStamp;
use crate::yaml;

pub struct Content {
    pub bytes: Vec<u8>,
    text: OnceLock<Result<Arc<Source>>>,
}

impl Content {
    pub fn text(&self, name: impl FnOnce() -> String) -> Result<Arc<Source>> {
        self.text.get_or_init(|| yaml::decode(&name(), &self.bytes)).clone()
    }
}

/// Each file that was asked for, as it last was. One that was missing has no content.
pub type Seen = HashMap<PathBuf, Option<Arc<Content>>>;

/// Files that another state file's or environment's programs have overwritten, as they were before.
pub type Pins = HashMap<PathBuf, Pin>;

#[derive(Clone)]
pub struct Pin {
    content: Option<Arc<Content>>,
    /// The file as those programs left it. Once it changes again, the pin no longer holds.
    stamp: Option<FileStamp>,
}

struct Reading {
    content: Arc<Content>,
    epoch: u64,
}

#[derive(Default)]
struct Known {
    readings: HashMap<PathBuf, Reading>,
    partials: HashMap<PathBuf, Vec<Arc<Source>>>,
    pins: Pins,
    /// Files that exist only in memory, such as a state file from stdin.
    given: HashMap<PathBuf, Arc<Content>>,
    missing: HashSet<PathBuf>,
    epoch: u64,
}

#[derive(Default)]
pub struct Disk(Mutex<Known>);

impl Disk {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read(&self, path: &Path) -> io::Result<Arc<Content>> {
        let epoch = {
            let known = self.known();
            if let Some(pin) = known.pin(path) {
                return pin.content.clone().ok_or_else(|| io::ErrorKind::NotFound.into());
            }
            let current = known.readings.get(path).filter(|reading| reading.epoch == known.epoch);
            if let Some(content) = known.given.get(path).or(current.map(|reading| &reading.content)) {
                return Ok(content.clone());
            }
            known.epoch
        };
        let file = File::open(path)?;
        let (metadata, bytes) = (file.metadata()?, read_bounded(file)?);
        let mut known = self.known();
        // Equal content stays the same object, so that it is not parsed again.
        let same = known.readings.get(path).map(|reading| &reading.content).filter(|old| old.bytes == bytes);
        let content = same.cloned().unwrap_or_else(|| Arc::new(Content { bytes, text: OnceLock::new() }));
        let reading = Reading { content: content.clone(), epoch };
        known.missing.remove(path);
        known.readings.insert(path.to_owned(), reading);
        if !metadata.is_file() {
            // A pipe, such as `<(command)`, gives its content only once.
            known.given.insert(path.to_owned(), content.clone());
        }
        Ok(content)
    }

    /// Whether `path` is a folder, or None if nothing is there.
    pub fn file_type(&self, path: &Path) -> io::Result<Option<bool>> {
        let held = {
            let known = self.known();
            known.pin(path).map(|pin| pin.content.is_some()).or(known.given.contains_key(path).then_some(true))
        };
        if let Some(exists) = held {
            return Ok(exists.then_some(false));
        }
        match std::fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.known().missing.insert(path.to_owned());
                Ok(None)
            }
            metadata => {
                self.known().missing.remove(path);
                Ok(Some(metadata?.is_dir()))
            }
        }
    }

    pub fn partials(&self, folder: &Path, find: impl FnOnce() -> Result<Vec<Arc<Source>>>) -> Result<Vec<Arc<Source>>> {
        if let Some(partials) = self.known().partials.get(folder) {
            return Ok(partials.clone());
        }
        let partials = find()?;
        self.known().partials.insert(folder.to_owned(), partials.clone());
        Ok(partials)
    }

    pub fn give(&self, path: &Path, from: impl Read) -> io::Result<()> {
        let content = Arc::new(Content { bytes: read_bounded(from)?, text: OnceLock::new() });
        self.known().given.insert(path.to_owned(), content);
        Ok(())
    }

    /// A program has run, so any file may have changed.
    pub fn doubt(&self) {
        let mut known = self.known();
        known.epoch += 1;
        known.partials.clear();
    }

    pub fn seen(&self) -> Seen {
        let known = self.known();
        let read = known.readings.iter().map(|(path, reading)| (path.clone(), Some(reading.content.clone())));
        read.chain(known.missing.iter().map(|path| (path.clone(), None))).collect()
    }

    /// The files that are no longer as `seen`.
    pub fn overwritten(&self, seen: &Seen) -> Pins {
        let is_same = |path: &Path, then: &Option<Arc<Content>>| match then {
            Some(then) => self.read(path).is_ok_and(|now| now.bytes == then.bytes),
            None => !path.exists(),
        };
        let changed = seen.iter().filter(|(path, then)| !is_same(path, then));
        changed.map(|(path, then)| (path.clone(), Pin { content: then.clone(), stamp: FileStamp::of(path) })).collect()
    }

    /// Until the next call, these files read as they once were.
    pub fn pin(&self, pins: Pins) {
        let mut known = self.known();
        known.pins = pins;
        known.partials.clear();
    }
}

impl Known {
    fn pin(&self, path: &Path) -> Option<&Pin> {
        self.pins.get(path).filter(|pin| pin.stamp == FileStamp::of(path))
    }
}

/// Whether one of the files was written or linked anew at `since` or later.
pub fn is_any_written(seen: &Seen, since: SystemTime) -> bool {
    // The clock that stamps files lags by up to one tick of the kernel.
    let since = since - Duration::from_millis(10);
    seen.keys().filter_map(|path| FileStamp::of(path)).any(|stamp| stamp.changed() >= since)
}

fn read_bounded(from: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    from.take(limits::FILE_SIZE as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limits::FILE_SIZE {
        return Err(io::Error::other(format!("it passes the limit of {} MB for one file", limits::FILE_SIZE >> 20)));
    }
    Ok(bytes)
}
