//! What a diff is made of.

use regex::Regex;
use serde::Serialize;

#[derive(Clone, Debug, Default)]
pub struct DiffOptions {
    /// Unchanged lines around each change. `None` keeps them all.
    pub context: Option<usize>,
    /// Kinds whose changes count but are not shown.
    pub suppress: Vec<String>,
    pub suppress_secrets: bool,
    pub show_secrets: bool,
    /// Lines that count but are not shown.
    pub suppress_lines: Vec<Regex>,
    pub include_tests: bool,
    pub no_hooks: bool,
    pub strip_trailing_cr: bool,
    /// Compares the data, and ignores comments, quoting and the order of keys.
    pub normalize: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Added,
    Removed,
    Changed,
    /// The live object was edited. The diff leads from it back to the chart.
    Drifted,
    /// The live object was deleted.
    Missing,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Line {
    Same(String),
    Added(String),
    Removed(String),
    /// Unchanged lines were left out here.
    Gap,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectDiff {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub change: Change,
    pub gist: super::Gist,
    /// Empty when the options suppress all of it.
    pub lines: Vec<Line>,
}
