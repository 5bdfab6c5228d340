//! Finds the files that a state file names: paths, globs and remote addresses.

use std::path::{Component, Path, PathBuf};

use serde_json::Value as Json;

use super::field::{Field, Spanned};
use super::schema::MissingFileConfig;
use super::world::{Level, World};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::value::Value;

/// Where a state file's relative names resolve.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    pub folder: PathBuf,
    /// What helmfile's working folder would be, from which references resolve.
    pub working_folder: PathBuf,
    /// The state file's own address, if it came from the web.
    pub web_address: Option<url::Url>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub path: PathBuf,
    pub web_address: Option<url::Url>,
}

/// The word under `missingFileHandler`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum MissingFile {
    #[default]
    Error,
    Warn,
    Info,
    Debug,
    /// helmfile looks at the word only once a file is missing.
    Unknown,
}

impl MissingFile {
    const KNOWN: [Self; 4] = [Self::Error, Self::Warn, Self::Info, Self::Debug];

    fn word(self) -> String {
        format!("{self:?}")
    }
}

impl Field for MissingFile {
    fn decode(value: &Value) -> Result<Self> {
        let word = String::decode(value)?;
        Ok(Self::KNOWN.into_iter().find(|known| known.word() == word).unwrap_or(Self::Unknown))
    }

    fn encode(&self) -> Value {
        self.word().into()
    }

    fn schema() -> Json {
        super::section::one_of(&Self::KNOWN.map(Self::word).each_ref().map(String::as_str))
    }

    fn is_unset(&self) -> bool {
        false
    }
}

/// What to do when a name matches no file.
#[derive(Clone, Copy, Default)]
pub struct IfMissing {
    pub handler: MissingFile,
    pub ignore_missing_branch: bool,
}

impl IfMissing {
    pub fn new(handler: Option<MissingFile>, config: Option<&MissingFileConfig>) -> Self {
        let ignore_missing_branch = config.is_some_and(|config| config.ignore_missing_git_branch);
        Self { handler: handler.unwrap_or_default(), ignore_missing_branch }
    }

    pub(super) fn apply(
        self,
        world: &dyn World,
        name: &str,
        what: &str,
        error: impl FnOnce() -> Diagnostic,
    ) -> Result<()> {
        let level = match self.handler {
            MissingFile::Error => return Err(error()),
            MissingFile::Unknown => {
                return Err(error().hint("`missingFileHandler` must be Error, Warn, Info or Debug, spelled just so"));
            }
            MissingFile::Warn => Level::Warning,
            MissingFile::Info => Level::Info,
            MissingFile::Debug => Level::Debug,
        };
        world
            .report(level, Diagnostic::new(format!("skipping the missing {what} `{name}`")).of_kind(Kind::SkippedFile));
        Ok(())
    }
}

impl Place {
    /// The address that `name` stands for, if it is not on this machine.
    pub fn remote_address(&self, world: &dyn World, name: &str) -> Option<String> {
        if world.is_remote(name) {
            return Some(name.to_owned());
        }
        let base = self.web_address.as_ref().filter(|_| Path::new(name).is_relative())?;
        base.join(name).ok().map(String::from)
    }

    /// Every match of `name`, in byte order. `what` names the kind of file for messages.
    pub fn find(&self, world: &dyn World, name: &Spanned, what: &str, if_missing: IfMissing) -> Result<Vec<Found>> {
        let found: Vec<Found> = match self.remote_address(world, name) {
            Some(address) => {
                let path = world.fetch(&address, if_missing.ignore_missing_branch).map_err(|e| e.at(&name.origin))?;
                let is_plain_web = |url: &url::Url| url.scheme().starts_with("http") && !url.path().contains('@');
                let web_address = url::Url::parse(&address).ok().filter(is_plain_web);
                path.into_iter().map(|path| Found { path, web_address: web_address.clone() }).collect()
            }
            None => {
                glob(world, &self.folder, name)?.into_iter().map(|path| Found { path, web_address: None }).collect()
            }
        };
        if found.is_empty() {
            if_missing.apply(world, name, what, || self.missing(world, name, what))?;
        }
        Ok(found)
    }

    fn missing(&self, world: &dyn World, name: &Spanned, what: &str) -> Diagnostic {
        let error = Diagnostic::new(format!("the {what} `{name}` does not exist")).at(&name.origin).volatile();
        if name.contains("{{") {
            return error.hint("`{{ }}` is rendered here only if this file's name ends in .gotmpl: rename it");
        }
        if name.contains(":\u{a0}") {
            return error.hint("a no-break space follows the colon, where YAML needs a plain one: retype it");
        }
        if self.remote_address(world, name).is_some() {
            return error.hint("check the address");
        }
        let path = clean(&self.folder.join(&name.text));
        let siblings = path.parent().and_then(|folder| world.read_dir(folder).ok()).unwrap_or_default();
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let error = error.note(format!("looked for {}", world.display(&path)));
        match siblings.iter().find(|(sibling, _)| sibling.strip_suffix(".gotmpl") == Some(&file_name)) {
            Some((template, _)) => error.hint(format!("did you mean `{template}`?")),
            None => error
                .hint(match name.origin.source().is_some_and(|source| !source.text.is_empty()) {
                    false => "create it, or correct the path",
                    true => "create it, correct the path, or allow it to be absent with `missingFileHandler: Warn`",
                })
                .suggest(&file_name, siblings.iter().map(|(sibling, _)| sibling)),
        }
    }
}

/// Drops `.` and resolves `..` by text alone, as Go does.
pub fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for component in path.components() {
        match (component, cleaned.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(cleaned.pop()),
            _ => cleaned.push(component),
        }
    }
    cleaned
}

/// Go's globs: `*` matches hidden files too, and never crosses a slash.
pub(super) fn glob(world: &dyn World, folder: &Path, pattern: &Spanned) -> Result<Vec<PathBuf>> {
    let mut paths = vec![folder.to_owned()];
    for component in clean(Path::new(&pattern.text)).components() {
        let part = component.as_os_str().to_string_lossy();
        if !part.contains(['*', '?', '[']) {
            paths.iter_mut().for_each(|path| *path = clean(&path.join(component)));
            continue;
        }
        let matcher = glob::Pattern::new(&part.replace("**", "*").replace("[^", "[!")).map_err(|error| {
            Diagnostic::new(format!("`{pattern}` is not a valid pattern: {}", error.msg)).at(&pattern.origin)
        })?;
        let matches_in = |folder: &PathBuf| {
            let names = world.read_dir(folder).unwrap_or_default();
            names
                .iter()
                .filter(|(name, _)| matcher.matches(name))
                .map(|(name, _)| folder.join(name))
                .collect::<Vec<_>>()
        };
        paths = paths.iter().flat_map(matches_in).collect();
    }
    // A file that cannot be examined stays in, so that reading it reports the cause.
    paths.retain(|path| match world.file_type(path) {
        Ok(kind) => kind.is_some(),
        Err(error) => error.kind() != std::io::ErrorKind::NotADirectory,
    });
    paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(paths)
}
