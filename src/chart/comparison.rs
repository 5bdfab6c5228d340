//! Compares a render with what helm made of the same chart.

use std::collections::{BTreeMap, BTreeSet};

use super::Reads;

/// The templates for which two manifests hold different text.
pub fn differing_templates(ours: &str, theirs: &str) -> BTreeSet<String> {
    let ours = by_template(ours);
    let theirs = by_template(theirs);
    let names = ours.keys().chain(theirs.keys());
    names.filter(|name| ours.get(*name) != theirs.get(*name)).map(|name| (*name).to_owned()).collect()
}

/// Helm trims the last document of a manifest on some paths, so no end of a document counts.
fn by_template(manifest: &str) -> BTreeMap<&str, Vec<&str>> {
    let mut documents: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for document in manifest.strip_prefix("---\n# Source: ").unwrap_or(manifest).split("\n---\n# Source: ") {
        let (template, text) = document.split_once('\n').unwrap_or((document, ""));
        if !template.is_empty() {
            documents.entry(template).or_default().push(text.trim_end());
        }
    }
    documents
}

impl Reads {
    /// Whether helm may render `template` differently each time.
    pub fn varies(&self, template: &str) -> bool {
        self.unordered.contains(template) || self.chances.iter().any(|chance| chance.template == template)
    }
}
