//! Reads a folder as helm does, and writes one.

use std::fs;
use std::path::Path;

use glob::{MatchOptions, Pattern};

use super::archive::{Files, LARGEST};
use super::cache::names_in;
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::{cannot, read};

/// What helm never loads, and files that a parallel run is still writing.
const ALWAYS_IGNORED: &str = "templates/.?*\ncharts/.?*\n.git/\n/.tmp??????\n";

/// One line of `.helmignore`.
struct Rule {
    pattern: Pattern,
    whole_path: bool,
    folders_only: bool,
    negated: bool,
}

impl Rule {
    fn parse(line: &str) -> Option<Self> {
        let bare = line.strip_prefix('!').unwrap_or(line);
        let text = bare.strip_suffix('/').unwrap_or(bare);
        let pattern = Pattern::new(&text.trim_start_matches('/').replace("**", "*").replace("[^", "[!")).ok()?;
        Some(Self {
            pattern,
            whole_path: text.contains('/'),
            folders_only: bare.ends_with('/'),
            negated: line.starts_with('!'),
        })
    }

    /// In helm, a negated rule ignores everything that it does not match.
    fn ignores(&self, path: &str, is_folder: bool) -> bool {
        let subject = if self.whole_path { path } else { file_name(path) };
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        ((is_folder || !self.folders_only) && self.pattern.matches_with(subject, options)) != self.negated
    }
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Every file that `.helmignore` leaves, following links.
pub(super) fn read_folder(root: &Path) -> Result<Files> {
    let own = fs::read_to_string(root.join(".helmignore")).unwrap_or_default();
    let lines = ALWAYS_IGNORED.lines().chain(own.trim_start_matches('\u{feff}').lines()).map(str::trim);
    let rules: Vec<Rule> =
        lines.filter(|line| !line.is_empty() && !line.starts_with('#')).filter_map(Rule::parse).collect();
    let (mut files, mut size, mut pending) = (Files::new(), 0, vec![String::new()]);
    while let Some(prefix) = pending.pop() {
        for name in names_in(&root.join(&prefix))? {
            let relative = format!("{prefix}{name}");
            let path = root.join(&relative);
            let facts = fs::metadata(&path);
            let is_folder = facts.as_ref().is_ok_and(fs::Metadata::is_dir);
            if rules.iter().any(|rule| rule.ignores(&relative, is_folder)) {
                continue;
            }
            // Only helm minds a link that leads nowhere.
            if facts.is_err() && path.is_symlink() && !root.join(super::chart::METADATA).exists() {
                continue;
            }
            let facts = facts.map_err(cannot("read", &path))?;
            size += facts.len();
            if size > LARGEST {
                let message = format!("{} holds more than the limit of {} MiB", root.display(), LARGEST >> 20);
                return Err(Diagnostic::new(message).hint("list what is no part of the chart in .helmignore"));
            }
            if is_folder {
                pending.push(format!("{relative}/"));
            } else if facts.is_file() {
                files.insert(relative, read(&path)?.into());
            }
        }
    }
    Ok(files)
}

pub(super) fn write_folder(root: &Path, files: &Files) -> Result<()> {
    files.iter().try_for_each(|(name, content)| {
        let path = root.join(name);
        let made = fs::create_dir_all(path.parent().unwrap_or(root));
        made.and_then(|()| fs::write(&path, content)).map_err(cannot("write", &path))
    })
}
