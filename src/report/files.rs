//! Writes the files that `--report` names, and GitHub's step summary.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::{json, junit, markdown};
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::cannot;
use crate::plan::Summary;
use crate::process::Surroundings;
use crate::secrecy::MaskedSummary;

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
    summary: &MaskedSummary,
    surroundings: &Surroundings,
) -> Vec<Diagnostic> {
    let write = |file: &ReportFile| {
        let text = (file.render)(command, summary);
        save(&surroundings.folder.join(&file.path), &text, File::options().write(true).truncate(true)).err()
    };
    files.iter().filter_map(write).collect()
}

/// Nobody has asked for it, so its failure is only worth a warning.
pub fn write_step_summary(command: &str, summary: &MaskedSummary, surroundings: &Surroundings) -> Result<()> {
    let Some(path) = surroundings.variable("GITHUB_STEP_SUMMARY") else { return Ok(()) };
    save(&surroundings.folder.join(path), &markdown::report(command, summary), File::options().append(true))
}

fn save(path: &Path, text: &str, options: &mut OpenOptions) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    let written = folder.and_then(|()| options.create(true).open(path)?.write_all(text.as_bytes()));
    written.map_err(cannot("write the report", path))
}
