//! Finds old names of renamed files where evaluation does not reach: in scripts, pipelines and other state files.

use std::path::{Path, PathBuf};

use super::FileChange;

const MOST_ENTRIES: usize = 20_000;
const LARGEST_FILE: u64 = 1 << 20;

/// `file:line` for the first mention in each file under `folder`, as it will be after the changes.
pub fn stale_mentions(folder: &Path, changes: &[FileChange]) -> Vec<String> {
    let renamed = changes.iter().filter(|change| change.is_rename());
    let names: Vec<&str> = renamed.filter_map(|change| change.path.file_name()?.to_str()).collect();
    if names.is_empty() {
        return Vec::new();
    }

    let first_mention = |path: PathBuf| {
        let (path, text) = match changes.iter().find(|change| change.path == path) {
            Some(change) => (change.new_path.clone(), change.new_text.clone()),
            None => std::fs::read_to_string(&path).ok().map(|text| (path, text))?,
        };
        let is_stale =
            |line: &str| !line.trim_start().starts_with('#') && names.iter().any(|name| mentions(line, name));
        let line = text.lines().position(is_stale)? + 1;
        Some(format!("{}:{line}", path.strip_prefix(folder).unwrap_or(&path).display()))
    };
    small_files(folder).into_iter().filter_map(first_mention).collect()
}

fn mentions(line: &str, name: &str) -> bool {
    let is_in_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.');
    line.match_indices(name).any(|(at, _)| {
        let after = &line[at + name.len()..];
        !line[..at].ends_with(is_in_name) && !after.trim_start_matches('.').starts_with(is_in_name)
    })
}

/// Links are not followed.
fn small_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut folders = vec![folder.to_owned()];
    let mut visited = 0;
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten().take(MOST_ENTRIES - visited) {
            visited += 1;
            match entry.metadata() {
                Ok(facts) if facts.is_dir() && entry.file_name() != ".git" => folders.push(entry.path()),
                Ok(facts) if facts.is_file() && facts.len() <= LARGEST_FILE => files.push(entry.path()),
                _ => {}
            }
        }
    }
    files.sort();
    files
}
