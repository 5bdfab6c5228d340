//! The working folder and environment of a run, passed around as a value.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    pub folder: PathBuf,
    variables: Arc<BTreeMap<String, String>>,
    /// Each kubeconfig that was named by a relative path, and the file that is taken for it.
    relative_kubeconfigs: Vec<(String, PathBuf)>,
}

impl Surroundings {
    pub fn of_this_process() -> io::Result<Self> {
        let variables = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned()));
        Ok(Self { folder: std::env::current_dir()?, variables: Arc::new(variables.collect()), ..Self::default() })
    }

    /// Sets `KUBECONFIG` to the absolute paths of `list`. A file in the `preferred` folder wins over one in the run's.
    pub fn with_kubeconfig(mut self, list: &str, preferred: Option<&Path>) -> Self {
        let mut paths = Vec::new();
        for name in list.split(':').filter(|name| !name.is_empty()) {
            let path = preferred.map(|folder| folder.join(name)).filter(|path| path.exists());
            let path = path.unwrap_or_else(|| self.folder.join(name));
            paths.push(path.display().to_string());
            self.relative_kubeconfigs.extend(Path::new(name).is_relative().then(|| (name.to_owned(), path)));
        }
        self.with_variable("KUBECONFIG", &paths.join(":"))
    }

    /// A kubeconfig of the run, and the different one that its relative path names from `folder`.
    pub fn rival_kubeconfig(&self, folder: &Path) -> Option<[PathBuf; 2]> {
        let mut pairs =
            self.relative_kubeconfigs.iter().map(|(name, taken)| [taken.clone(), self.folder.join(folder).join(name)]);
        pairs.find(|[taken, other]| {
            other != taken && other.is_file() && std::fs::read(other).ok() != std::fs::read(taken).ok()
        })
    }

    /// A variable that is set and not empty.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn variables(&self) -> &BTreeMap<String, String> {
        &self.variables
    }

    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        Arc::make_mut(&mut self.variables).insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn in_folder(&self, folder: &Path) -> Self {
        Self { folder: self.folder.join(folder), ..self.clone() }
    }

    /// Whether `command` would find the program.
    pub fn has_program(&self, program: &str) -> bool {
        self.find_program(program).is_some()
    }

    pub fn find_program(&self, program: &str) -> Option<PathBuf> {
        if program.contains('/') {
            return Some(self.folder.join(program)).filter(|path| path.is_file());
        }
        let folders = std::env::split_paths(self.variable("PATH").unwrap_or_default());
        folders.map(|folder| folder.join(program)).find(|path| path.is_file())
    }

    /// A command that starts here. A program with a slash in its name is found from this folder.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let program = Path::new(program.as_ref());
        let has_folder = program.components().count() > 1;
        let mut command = Command::new(if has_folder { self.folder.join(program) } else { program.to_owned() });
        command.current_dir(&self.folder).env_clear().envs(self.variables.iter());
        command
    }
}
