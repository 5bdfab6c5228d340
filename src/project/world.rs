//! The machine as state files and templates see it.

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::activity::Activity;
use super::disk::Disk;
use super::flags::Flags;
use crate::cluster::locked;
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Diagnostic, Kind, Result, Source, limits};
use crate::fetch::Outside;
use crate::plan::schedule::replan::Moment;
use crate::process::Launch;
use crate::project::{Event, Observer};
use crate::secret::{self, Secrets};
use crate::source::{self, Sources};
use crate::state::{Level, World};
use crate::template::Host;
use crate::value::Value;

pub struct Machine {
    pub disk: Disk,
    pub secrets: Secrets,
    pub sources: Sources,
    pub activity: Activity,
    /// See [`Flags::offline`].
    is_offline: bool,
    outside: Outside,
    observer: Arc<dyn Observer>,
    /// When references and local charts were last forgotten.
    forgotten_at: Mutex<Moment>,
}

impl Machine {
    pub fn new(
        outside: Outside,
        secrets: Secrets,
        sources: Sources,
        observer: Arc<dyn Observer>,
        flags: &Flags,
    ) -> Self {
        Self {
            disk: Disk::default(),
            secrets,
            sources,
            outside,
            observer,
            is_offline: flags.offline,
            activity: Activity::default(),
            forgotten_at: Mutex::default(),
        }
    }

    fn local<'a>(&self, path: &'a Path) -> io::Result<Cow<'a, Path>> {
        let copy = self.sources.beside_web_file(path).map_err(|error| io::Error::other(error.message()))?;
        Ok(copy.map_or(Cow::Borrowed(path), Cow::Owned))
    }

    /// A hook or gate has ended, and may have changed anything.
    pub fn note_hook(&self) {
        self.activity.note_hook();
        self.disk.doubt();
        self.sources.forget_local_charts();
    }

    /// Call it before evaluating. Doing this after each command would resolve one reference many times for a file.
    pub fn forget_what_programs_may_have_changed(&self) {
        let now = self.activity.now();
        if now.has_programs_since(std::mem::replace(&mut locked(&self.forgotten_at), now)) {
            self.secrets.forget();
            self.sources.forget_local_charts();
        }
    }
}

impl Host for Machine {
    fn env(&self, name: &str) -> Option<String> {
        self.activity.note_variable(name);
        self.outside.surroundings.variables().get(name).cloned()
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(self.disk.read(&self.local(path)?)?.bytes.clone())
    }

    fn read_dir(&self, path: &Path) -> io::Result<Vec<(String, bool)>> {
        let named = |entry: io::Result<std::fs::DirEntry>| {
            let entry = entry?;
            Ok((entry.file_name().to_string_lossy().into_owned(), entry.file_type()?.is_dir()))
        };
        let mut names = std::fs::read_dir(path)?.map(named).collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    fn file_type(&self, path: &Path) -> io::Result<Option<bool>> {
        self.disk.file_type(&self.local(path)?)
    }

    fn partials(&self, folder: &Path) -> Result<Vec<Arc<Source>>> {
        self.disk.partials(folder, || {
            let is_partial =
                |(name, is_folder): &(String, bool)| !is_folder && name.starts_with('_') && name.ends_with(".tpl");
            let names = self.read_dir(folder).unwrap_or_default();
            names.into_iter().filter(is_partial).map(|(name, _)| self.text(&folder.join(name))).collect()
        })
    }

    fn exec(
        &self,
        folder: &Path,
        program: &str,
        args: &[String],
        env: &[(String, String)],
        stdin: Option<&[u8]>,
    ) -> Result<Vec<u8>> {
        let mut command = self.outside.surroundings.in_folder(folder).command(program);
        command.args(args).envs(env.iter().cloned());
        let mut launch = Launch::new(command).printing_at_most(limits::TEMPLATE_OUTPUT);
        if let Some(input) = stdin {
            launch = launch.with_input(input)?;
        }
        let output = self.outside.launch(launch);
        self.activity.note_command(program, args, output.as_deref().unwrap_or_default());
        self.disk.doubt();
        output.map_err(Diagnostic::volatile)
    }

    fn resolve_references(&self, folder: &Path, value: &Value, secrets: &Resolved) -> Result<Value> {
        if self.is_offline {
            return self.secrets.leave_unresolved(value, folder, secrets);
        }
        let mut has_reference = false;
        value.for_each_scalar(&mut |scalar| {
            let Some(text) = scalar.as_str().filter(|text| text.contains("ref+")) else { return };
            has_reference = true;
            secret::variables_in(text).for_each(|name| self.activity.note_variable(name));
        });
        if has_reference {
            self.activity.note_reference();
        }
        self.secrets.resolve(value, folder, secrets)
    }

    fn repeats(&self) -> bool {
        self.is_offline
    }
}

impl World for Machine {
    fn text(&self, path: &Path) -> Result<Arc<Source>> {
        let content = self.disk.read(path).map_err(|cause| {
            let error = Diagnostic::new(format!("cannot read {}: {cause}", self.display(path)));
            if cause.kind() == io::ErrorKind::NotFound { error.volatile() } else { error }
        })?;
        content.text(|| self.display(path))
    }

    fn display(&self, path: &Path) -> String {
        self.sources.address_of(path).unwrap_or_else(|| {
            path.strip_prefix(&self.outside.surroundings.folder).unwrap_or(path).display().to_string()
        })
    }

    fn in_real_folder(&self, path: &Path) -> PathBuf {
        let own = path.parent().filter(|_| self.sources.address_of(path).is_none());
        let real = own.and_then(|folder| folder.canonicalize().ok()).zip(path.file_name());
        real.map_or_else(|| path.to_owned(), |(folder, name)| folder.join(name))
    }

    fn is_remote(&self, name: &str) -> bool {
        source::is_remote(name)
    }

    fn fetch(&self, address: &str, ignore_missing_branch: bool) -> Result<Option<PathBuf>> {
        self.sources.fetch_file(address, ignore_missing_branch)
    }

    fn decrypt(&self, path: &Path) -> Result<Arc<Source>> {
        if self.is_offline { self.secrets.leave_encrypted(path) } else { self.secrets.decrypt(path) }
    }

    fn decrypt_inline(&self, yaml: &str) -> Result<Arc<Source>> {
        if self.is_offline { self.secrets.leave_encrypted_inline(yaml) } else { self.secrets.decrypt_inline(yaml) }
    }

    fn report(&self, level: Level, diagnostic: Diagnostic) {
        if diagnostic.kind() == Kind::SkippedFile {
            self.activity.note_skipped(diagnostic.message());
        }
        self.observer.tell(Event::Message(level, &diagnostic));
    }
}
