//! A release's manifests as files, one for each template.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::output_file::{self, Readers};
use crate::diagnostic::Result;
use crate::fetch::{cannot, read};

/// For documents that a post-renderer has added, or whose `# Source` it has dropped.
const WITHOUT_SOURCE: &str = "post-rendered.yaml";

/// By their path within the release's folder.
#[derive(Debug, Default)]
pub struct ManifestFiles(BTreeMap<PathBuf, Vec<u8>>);

impl ManifestFiles {
    /// What helm has written into `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let (mut files, mut pending) = (Self::default(), vec![PathBuf::new()]);
        while let Some(inner) = pending.pop() {
            for entry in fs::read_dir(folder.join(&inner)).map_err(cannot("read", folder))? {
                let path = inner.join(entry.map_err(cannot("read", folder))?.file_name());
                if folder.join(&path).is_dir() {
                    pending.push(path);
                } else {
                    files.0.insert(path.clone(), read(&folder.join(path))?);
                }
            }
        }
        Ok(files)
    }

    /// What `helm template` has printed.
    pub fn split(printed: &str) -> Self {
        static SEPARATOR: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?m)^---[ \t\r]*\n").expect("a constant pattern"));
        let stays_inside = |path: &&Path| {
            path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
        };

        let mut files = Self::default();
        for document in SEPARATOR.split(printed).filter(|document| !document.trim().is_empty()) {
            let source = document.strip_prefix("# Source: ").and_then(|rest| rest.lines().next()).map(Path::new);
            let path = source.filter(stays_inside).unwrap_or(Path::new(WITHOUT_SOURCE));
            files.0.entry(path.to_owned()).or_default().extend(["---\n", document].concat().bytes());
        }
        files
    }

    /// Replaces files of the same names, and tells of each as helm does. A Secret is for the owner alone in any case.
    pub fn write(&self, folder: &Path, readers: Readers) -> Result<String> {
        static SECRET: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
            regex::bytes::Regex::new(r#"(?m)(^|[{,] *)"?kind"?: *["']?Secret["']? *([,}#\r]|$)"#)
                .expect("a constant pattern")
        });

        let mut told = String::new();
        for (path, content) in &self.0 {
            let path = folder.join(path);
            output_file::write(&path, content, if SECRET.is_match(content) { Readers::Owner } else { readers })?;
            told += &format!("wrote {}\n", path.display());
        }
        Ok(told)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_document_goes_to_its_template_and_none_leaves_the_folder() {
        let printed = "a: 1\n---\n# Source: c/x.yaml\nb: |\n  ---\n---\n# Source: ../y.yaml\nc: 3\n---\n# Source: c/x.yaml\nd: 4\n";
        let want = [
            ("c/x.yaml", "---\n# Source: c/x.yaml\nb: |\n  ---\n---\n# Source: c/x.yaml\nd: 4\n"),
            (WITHOUT_SOURCE, "---\na: 1\n---\n# Source: ../y.yaml\nc: 3\n"),
        ];
        assert_eq!(ManifestFiles::split(printed).0, want.map(|(path, text)| (path.into(), text.into())).into());
    }
}
