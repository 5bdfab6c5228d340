//! Writes the files that `--report` names, and GitHub's step summary.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::{json, junit, markdown};
use crate::diagnostic::Diagnostic;
use crate::fetch::cannot;
use crate::process::Surroundings;
use crate::run::Summary;

#[derive(Clone, Debug)]
pub struct ReportFile {
    path: PathBuf,
    render: fn(&str, &Summary) -> String,
}

impl FromStr for ReportFile {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let path = PathBuf::from(name);
        let render = match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "json" => json::report,
            Some(extension) if extension == "md" => markdown::report,
            Some(extension) if extension == "xml" => junit::report,
            _ => return Err("the name must end in .json, .md or .xml"),
        };
        Ok(Self { path, render })
    }
}

/// Tries every file, and returns the failures.
pub fn write_reports(
    files: &[ReportFile],
    command: &str,
    summary: &Summary,
    surroundings: &Surroundings,
) -> Vec<Diagnostic> {
    let write = |path: &Path, text: String, append: bool| {
        let path = surroundings.folder.join(path);
        let written = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| {
            let mut options = std::fs::File::options();
            options.create(true).write(true).append(append).truncate(!append).open(&path)?.write_all(text.as_bytes())
        });
        written.map_err(cannot("write the report", &path)).err()
    };
    let named = files.iter().filter_map(|file| write(&file.path, (file.render)(command, summary), false));
    let step = surroundings.variable("GITHUB_STEP_SUMMARY");
    named.chain(step.and_then(|path| write(Path::new(path), markdown::report(command, summary), true))).collect()
}
