//! Places in the user's own files.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::mask::Resolved;

/// A file, or a flag, as the user wrote it.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
    /// Decrypted text, which no snippet may show.
    pub confidential: bool,
    /// The secrets of a decrypted file.
    pub secrets: Option<Resolved>,
    /// Where each line ends, once one is asked for.
    line_ends: OnceLock<Vec<usize>>,
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.text, self.confidential) == (&other.name, &other.text, other.confidential)
    }
}

impl Source {
    fn plain(name: String, text: String) -> Self {
        Self { name, text, confidential: false, secrets: None, line_ends: OnceLock::new() }
    }

    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self::plain(name.into(), text.into()))
    }

    pub fn confidential(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { confidential: true, ..Self::plain(name.into(), text.into()) })
    }

    pub fn decrypted(name: &str, text: String, secrets: Resolved) -> Arc<Self> {
        Arc::new(Self { confidential: true, secrets: Some(secrets), ..Self::plain(name.to_owned(), text) })
    }

    pub fn with_text(&self, text: String) -> Arc<Self> {
        let (confidential, secrets) = (self.confidential, self.secrets.clone());
        Arc::new(Self { confidential, secrets, ..Self::plain(self.name.clone(), text) })
    }
}

/// A byte position in a source. The default is an unknown place.
#[derive(Clone, Default, PartialEq)]
pub struct Origin {
    source: Option<Arc<Source>>,
    offset: usize,
}

impl Origin {
    pub fn new(source: &Arc<Source>, offset: usize) -> Self {
        Self { source: Some(source.clone()), offset }
    }

    /// A place that has a name and no lines, such as a flag.
    pub fn named(name: impl Into<String>) -> Self {
        Self::new(&Source::new(name, ""), 0)
    }

    pub fn is_known(&self) -> bool {
        self.source.is_some()
    }

    pub fn source(&self) -> Option<&Arc<Source>> {
        self.source.as_ref()
    }

    pub fn offset(&self) -> usize {
        self.offset
    }

    pub fn advanced(&self, bytes: usize) -> Self {
        Self { source: self.source.clone(), offset: self.offset + bytes }
    }

    /// The text before this place and from it on.
    pub(super) fn split(&self) -> (&str, &str) {
        let text = self.source.as_ref().map_or("", |source| source.text.as_str());
        text.split_at(text.floor_char_boundary(self.offset))
    }

    /// The source's text from this place to the end of its line.
    pub fn rest_of_line(&self) -> &str {
        self.split().1.lines().next().unwrap_or_default()
    }

    pub fn whole_line(&self) -> &str {
        let start = self.split().0.rfind('\n').map_or(0, |end| end + 1);
        self.source.as_ref().and_then(|source| source.text[start..].lines().next()).unwrap_or_default()
    }

    /// The line, counted from 1.
    pub fn line(&self) -> usize {
        let Some(source) = &self.source else { return 1 };
        let ends = source.line_ends.get_or_init(|| source.text.match_indices('\n').map(|(end, _)| end).collect());
        ends.partition_point(|end| *end < self.offset) + 1
    }

    /// The column in characters, counted from 1.
    pub fn column(&self) -> usize {
        self.split().0.chars().rev().take_while(|c| *c != '\n').count() + 1
    }
}

/// `file:line`.
impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            None => out.write_str("(unknown)"),
            Some(source) if source.text.is_empty() => out.write_str(&source.name),
            Some(source) => write!(out, "{}:{}", source.name, self.line()),
        }
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
