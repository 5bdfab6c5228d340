//! A file as it is and as it will be.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::diagnostic::Result;
use crate::fetch::cannot;
use crate::state::World;

/// The texts have plain line breaks and no byte order mark, whatever the file has.
#[derive(Clone, PartialEq)]
pub struct FileChange {
    pub path: PathBuf,
    pub text: String,
    pub new_path: PathBuf,
    pub new_text: String,
}

impl FileChange {
    pub fn none(world: &dyn World, path: &Path) -> Result<Self> {
        let text = world.text(path)?.text.clone();
        Ok(Self { path: path.to_owned(), new_path: path.to_owned(), new_text: text.clone(), text })
    }

    pub fn is_rename(&self) -> bool {
        self.path != self.new_path
    }

    /// In git's format.
    pub fn diff(&self, world: &dyn World) -> String {
        let [old, new] = [&self.path, &self.new_path].map(|path| world.display(path));
        let rename = if self.is_rename() { format!("rename from {old}\nrename to {new}\n") } else { String::new() };
        let lines = similar::TextDiff::from_lines(&self.text, &self.new_text);
        let hunks = lines.unified_diff().header(&format!("a/{old}"), &format!("b/{new}")).to_string();
        format!("diff --git a/{old} b/{new}\n{rename}{hunks}")
    }

    /// Prepares every new text before it touches a file, so that a full disk or a missing right changes nothing.
    pub fn write_all(changes: &[Self]) -> Result<()> {
        let stage = |change: &Self| change.stage().map_err(cannot("write", &change.path));
        let staged = changes.iter().map(stage).collect::<Result<Vec<_>>>()?;

        for (change, (file, target)) in changes.iter().zip(staged) {
            if change.text != change.new_text {
                file.persist(&target).map_err(|error| cannot("write", &target)(error.error))?;
            }
            if change.is_rename() {
                std::fs::rename(&change.path, &change.new_path).map_err(cannot("rename", &change.path))?;
            }
        }
        Ok(())
    }

    /// The new text with the file's line breaks and rights, and the file that it replaces. A link stays a link.
    fn stage(&self) -> io::Result<(tempfile::NamedTempFile, PathBuf)> {
        const MARK: &str = "\u{feff}";
        let target = self.path.canonicalize()?;
        let original = std::fs::read(&target)?;
        let mark = if original.starts_with(MARK.as_bytes()) { MARK } else { "" };
        let line_break = if original.windows(2).any(|pair| pair == b"\r\n") { "\r\n" } else { "\n" };

        let mut file = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
        write!(file, "{mark}{}", self.new_text.replace('\n', line_break))?;
        file.as_file().set_permissions(target.metadata()?.permissions())?;
        Ok((file, target))
    }
}
