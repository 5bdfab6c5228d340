//! The index of a chart repository, read as a stream so that a large one takes little memory.

use std::collections::HashMap;

use serde::Deserialize;

use crate::diagnostic::{Diagnostic, Result};
use crate::template::version::{Constraint, Version};
use crate::yaml::events::{Event, Parser};

#[derive(Debug, Default, Deserialize)]
pub(super) struct Index {
    pub entries: HashMap<String, Vec<Entry>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    pub version: String,
    pub digest: Option<String>,
    pub urls: Option<Vec<String>>,
}

impl Index {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_start_matches('\u{feff}');
        let quickly =
            if text.starts_with('{') { serde_json::from_str(text).ok() } else { Reader(Parser::new(text)).index() };
        // The general reader takes far more memory, but follows aliases and says what is wrong.
        quickly.map_or_else(|| serde_yaml::from_str(text), Ok).map_err(|error| {
            let cause: String = error.to_string().chars().take(200).collect();
            Diagnostic::new(format!("it is not the index of a chart repository: {cause}"))
                .hint("check the repository's `url`")
        })
    }
}

/// Gives up with `None` at anything unusual.
struct Reader<'a>(Parser<'a>);

impl Reader<'_> {
    fn next(&mut self) -> Option<Event> {
        loop {
            match self.0.next_event().ok()?.0 {
                Event::Boundary => {}
                Event::StreamEnd => return None,
                event => return Some(event),
            }
        }
    }

    fn index(&mut self) -> Option<Index> {
        let (mut index, start) = (None, self.next()?);
        self.map(start, |reader, key, value| {
            if key != "entries" {
                return reader.skip(value);
            }
            let entries = &mut index.insert(Index::default()).entries;
            reader.map(value, |reader, name, versions| {
                entries.insert(name, reader.list(versions, Self::entry)?);
                Some(())
            })
        })?;
        index
    }

    fn entry(&mut self, start: Event) -> Option<Entry> {
        let mut entry = Entry::default();
        self.map(start, |reader, key, value| {
            match key.as_str() {
                "version" => entry.version = text(value)?,
                "digest" => entry.digest = Some(text(value)?),
                "urls" => entry.urls = Some(reader.list(value, |_, url| text(url))?),
                "<<" => return None,
                _ => reader.skip(value)?,
            }
            Some(())
        })?;
        Some(entry)
    }

    /// A scalar in place of the map counts as null.
    fn map(&mut self, start: Event, mut visit: impl FnMut(&mut Self, String, Event) -> Option<()>) -> Option<()> {
        if !matches!(start, Event::MappingStart { .. }) {
            return text(start).map(drop);
        }
        loop {
            let key = match self.next()? {
                Event::CollectionEnd => return Some(()),
                key => text(key)?,
            };
            let value = self.next()?;
            visit(self, key, value)?;
        }
    }

    fn list<T>(&mut self, start: Event, item: impl Fn(&mut Self, Event) -> Option<T>) -> Option<Vec<T>> {
        if !matches!(start, Event::SequenceStart { .. }) {
            return text(start).map(|_| Vec::new());
        }
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::CollectionEnd => return Some(items),
                event => items.push(item(self, event)?),
            }
        }
    }

    fn skip(&mut self, mut event: Event) -> Option<()> {
        let mut depth = 0;
        loop {
            match event {
                Event::MappingStart { .. } | Event::SequenceStart { .. } => depth += 1,
                Event::CollectionEnd => depth -= 1,
                _ => {}
            }
            if depth == 0 {
                return Some(());
            }
            event = self.next()?;
        }
    }
}

fn text(event: Event) -> Option<String> {
    if let Event::Scalar { text, .. } = event { Some(text) } else { None }
}

/// Whether `version` names one version, and no range.
pub(super) fn is_exact(version: &str) -> bool {
    Version::parse(version).is_some_and(|parsed| parsed.to_string() == version.trim_start_matches('v'))
}

/// An empty range stands for any version but a prerelease.
fn constraint(range: &str) -> Option<Constraint> {
    Constraint::parse(if range.is_empty() { "*" } else { range })
}

pub fn satisfies(version: &str, range: &str) -> bool {
    version == range
        || constraint(range).zip(Version::parse(version)).is_some_and(|(range, version)| range.admits(&version))
}

/// What Helm would choose: the version that is spelled like `range`, or else the newest within it.
pub(super) fn choose<'a, T>(offered: &'a [T], version_of: impl Fn(&T) -> &str, range: &str) -> Result<&'a T> {
    if let Some(same) = offered.iter().find(|one| !range.is_empty() && version_of(one) == range) {
        return Ok(same);
    }
    let constraint = constraint(range).ok_or_else(|| {
        Diagnostic::new(format!("`{range}` is neither a version nor a range"))
            .hint("write it as in `1.2.3`, `~1.2` or `>=1.2 <2`")
    })?;
    let mut newest_first: Vec<_> =
        offered.iter().filter_map(|one| Some((Version::parse(version_of(one))?, one))).collect();
    newest_first.sort_by(|(a, _), (b, _)| b.compare(a));
    newest_first.iter().find(|(version, _)| constraint.admits(version)).map(|(_, one)| *one).ok_or_else(|| {
        let newest: Vec<&str> = newest_first.iter().take(5).map(|(_, one)| version_of(one)).collect();
        let error = match range {
            "" => Diagnostic::new("it has no stable version").hint("name a `version`, or set `devel: true`"),
            _ => Diagnostic::new(format!("no version matches `{range}`")),
        };
        if newest.is_empty() { error } else { error.note(format!("the newest are {}", newest.join(", "))) }
    })
}
