//! Writes scratch projects.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub fn write(path: &Path, content: impl ToString) -> Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, content.to_string()).with_context(|| format!("cannot write {}", path.display()))
}

pub fn replace(path: &Path, old: &str, new: &str) -> Result<()> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(text.contains(old), "{} does not hold `{old}`", path.display());
    write(path, text.replace(old, new))
}

pub fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from).with_context(|| format!("cannot read {}", from.display()))? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if source.is_dir() {
            copy_folder(&source, &target)?;
        } else {
            fs::copy(source, target)?;
        }
    }
    Ok(())
}
