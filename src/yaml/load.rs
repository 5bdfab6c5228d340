//! Builds values from parser events, with anchors, merge keys and limits.

use std::collections::{HashMap, HashSet};

use super::events::{Event, Parser, SyntaxError};
use super::{Dialect, resolve};
use crate::diagnostic::{Diagnostic, Origin, Result, Text, limits};
use crate::value::{Key, Kind, Map, Value};

/// A long scalar counts as several nodes, so that aliases cannot multiply bytes either.
const BYTES_PER_NODE: usize = 32;

struct Anchor {
    value: Value,
    nodes: usize,
    height: usize,
}

/// What to do about a key that its map already has.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeats {
    Refused,
    LastWins,
    /// The last wins, and both are noted.
    Noted,
}

pub struct Loader<'a> {
    text: &'a Text,
    dialect: Dialect,
    repeats: Repeats,
    pub repeated: Vec<(Key, Key)>,
    parser: Parser<'a>,
    anchors: HashMap<String, Anchor>,
    nodes: usize,
    /// The greatest depth reached inside the node that is being read.
    deepest: usize,
    /// Maps below this depth are read and checked, but keep none of their ordinary entries.
    kept_depth: usize,
}

impl<'a> Loader<'a> {
    pub fn new(text: &'a Text, dialect: Dialect) -> Self {
        let repeats = if dialect == Dialect::V3 { Repeats::Refused } else { Repeats::LastWins };
        let parser = Parser::new(text.as_str());
        let (repeated, anchors) = Default::default();
        Self { text, dialect, repeats, repeated, parser, anchors, nodes: 0, deepest: 0, kept_depth: usize::MAX }
    }

    pub fn with(self, repeats: Repeats) -> Self {
        Self { repeats, ..self }
    }

    pub fn keeping(self, kept_depth: usize) -> Self {
        Self { kept_depth, ..self }
    }

    pub fn documents(&mut self) -> Result<Vec<Value>> {
        std::iter::from_fn(|| self.next_document().transpose()).collect()
    }

    /// After a document: where text follows that begins no other.
    pub fn stray_text(&mut self) -> Option<usize> {
        Some(self.parser.next_event().and_then(|_| self.parser.next_event()).err()?.offset)
    }

    pub fn next_document(&mut self) -> Result<Option<Value>> {
        loop {
            match self.next_event()? {
                (Event::Boundary, _) => {}
                (Event::StreamEnd, _) => return Ok(None),
                (event, origin) => return self.node(event, origin, 0).map(Some),
            }
        }
    }

    fn next_event(&mut self) -> Result<(Event, Origin)> {
        match self.parser.next_event() {
            Ok((event, offset)) => Ok((event, self.text.origin_at(offset))),
            Err(error) => Err(self.explain(error)),
        }
    }

    /// Reads with nothing left out if that is `needed`: an alias or `<<` may bring it to the top.
    fn whole_if<T>(&mut self, needed: bool, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.kept_depth;
        self.kept_depth = if needed { usize::MAX } else { outer };
        let outcome = read(self);
        self.kept_depth = outer;
        outcome
    }

    fn node(&mut self, event: Event, origin: Origin, depth: usize) -> Result<Value> {
        let (nodes_before, deepest_before) = (self.nodes, std::mem::replace(&mut self.deepest, depth));
        self.count(1, depth, &origin)?;
        let (anchor, value) = match event {
            Event::Alias(name) => (None, self.alias(&name, &origin, depth)?),
            Event::Scalar { anchor, tag, text, plain } => {
                self.count(text.len() / BYTES_PER_NODE, depth, &origin)?;
                let kind = resolve::scalar(&text, tag.as_deref(), plain, self.dialect).map_err(|e| e.at(&origin))?;
                let spelling = (!matches!(kind, Kind::Str(_) | Kind::Bytes(_))).then(|| text.into());
                (anchor, Value { kind, origin, spelling })
            }
            Event::SequenceStart { anchor } => {
                let items = self.whole_if(anchor.is_some(), |loader| loader.sequence(depth + 1))?;
                (anchor, Value::from(items).at(&origin))
            }
            Event::MappingStart { anchor } => {
                let entries = self.whole_if(anchor.is_some(), |loader| loader.mapping(depth + 1))?;
                (anchor, Value::from(entries).at(&origin))
            }
            _ => return Err(Diagnostic::new("invalid YAML: a value is missing").at(&origin)),
        };
        if let Some(name) = anchor {
            let (nodes, height) = (self.nodes - nodes_before, self.deepest - depth);
            self.anchors.insert(name, Anchor { value: value.clone(), nodes, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(value)
    }

    fn count(&mut self, nodes: usize, depth: usize, origin: &Origin) -> Result<()> {
        self.nodes += nodes;
        self.deepest = self.deepest.max(depth);
        if self.nodes > limits::YAML_NODES {
            let message = format!("with every alias expanded, this passes the limit of {} nodes", limits::YAML_NODES);
            return Err(Diagnostic::new(message).at(origin).hint("look for aliases that refer to lists of aliases"));
        }
        if depth > limits::NESTING {
            let message = format!("lists and maps are nested beyond the limit of {} levels", limits::NESTING);
            return Err(Diagnostic::new(message).at(origin).hint("look for an unclosed bracket"));
        }
        Ok(())
    }

    fn alias(&mut self, name: &str, origin: &Origin, depth: usize) -> Result<Value> {
        let Some(anchor) = self.anchors.get(name) else {
            return Err(self.unknown_anchor(name, origin));
        };
        let (value, nodes, height) = (anchor.value.clone(), anchor.nodes, anchor.height);
        self.count(nodes, depth + height, origin)?;
        Ok(value)
    }

    /// A password that starts with `*` reads as an alias, so only a name that the snippet shows anyway is repeated.
    fn unknown_anchor(&self, name: &str, origin: &Origin) -> Diagnostic {
        let is_public = origin.source().is_some_and(|source| !source.confidential);
        if !is_public || !origin.rest_of_line().starts_with(&format!("*{name}")) {
            let error = Diagnostic::new("unknown anchor: a value that starts with `*` is read as an alias").at(origin);
            return error.hint("quote the value, or define the anchor above its use");
        }
        Diagnostic::new(format!("unknown anchor `{name}`"))
            .at(origin)
            .hint("define an anchor above its use; it does not reach across `---` or into another file")
            .suggest(name, self.anchors.keys())
    }

    fn sequence(&mut self, depth: usize) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        loop {
            match self.next_event()? {
                (Event::CollectionEnd, _) => return Ok(items),
                (event, origin) => items.push(self.node(event, origin, depth)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Map> {
        let (mut map, mut merged) = (Map::new(), None::<Origin>);
        let mut inherited = Map::new();
        // A key may well override what `<<` has brought in.
        #[allow(clippy::mutable_key_type, reason = "only the index of its source's lines changes, which is not hashed")]
        let mut own = HashSet::new();
        loop {
            let (event, origin) = self.next_event()?;
            let is_merge = match &event {
                Event::CollectionEnd => break,
                Event::Scalar { text, plain, tag, .. } => {
                    text == "<<" && tag.as_ref().map_or(*plain, |tag| tag.ends_with(":merge"))
                }
                _ => false,
            };
            let key = key_of(self.node(event, origin.clone(), depth)?, origin)?;
            let (event, origin) = self.next_event()?;
            let value = self.whole_if(is_merge, |loader| loader.node(event, origin, depth))?;
            if depth > self.kept_depth && !is_merge && !key.non_string && is_ordinary(&value) {
                continue;
            }
            if !is_merge && self.repeats == Repeats::Noted {
                self.repeated.extend(own.replace(key.clone()).map(|earlier| (earlier, key.clone())));
            }
            match (is_merge, self.dialect) {
                (false, Dialect::V2) if merged.is_some() => {
                    self.insert(&mut map, key, value).map_err(old_merge_hint)?
                }
                (false, _) => self.insert(&mut map, key, value)?,
                (true, Dialect::V2) => {
                    self.merge_in_place(&mut map, &value)?;
                    merged = Some(key.origin);
                }
                (true, Dialect::V3) => {
                    if let Some(earlier) = &merged {
                        return Err(already_set(&key, earlier));
                    }
                    inherited = merge_sources(&value)?;
                    merged = Some(key.origin);
                }
            }
        }
        for (key, value) in inherited {
            map.entry(key).or_insert(value);
        }
        Ok(map)
    }

    fn insert(&mut self, map: &mut Map, key: Key, value: Value) -> Result<()> {
        if self.repeats == Repeats::Refused
            && let Some((earlier, _)) = map.get_key_value(&key)
        {
            return Err(already_set(&key, &earlier.origin));
        }
        map.insert(key, value);
        Ok(())
    }

    /// The older library applies `<<` where it stands, as if its keys were written there.
    fn merge_in_place(&mut self, map: &mut Map, sources: &Value) -> Result<()> {
        if self.repeats != Repeats::Refused {
            map.extend(merge_sources(sources)?);
            return Ok(());
        }
        for source in sources.as_list().unwrap_or(std::slice::from_ref(sources)) {
            for (key, value) in merge_sources(source)? {
                self.insert(map, key, value).map_err(old_merge_hint)?;
            }
        }
        Ok(())
    }

    fn explain(&self, error: SyntaxError) -> Diagnostic {
        let content = self.text.as_str();
        // At the end of the text, the place where the unfinished thing began is the useful one.
        let unfinished = error.offset >= content.trim_end().len() || error.problem.contains("expected ':'");
        let offset = match &error.context {
            Some((_, began)) if unfinished => *began,
            _ => error.offset,
        };
        let (before, after) = content.split_at(content.floor_char_boundary(offset.min(content.trim_end().len())));
        let line = [before.rsplit('\n').next(), after.lines().next()].map(Option::unwrap_or_default).concat();
        let origin = self.text.origin_at(before.len());
        if line.trim_start_matches(' ').starts_with('\t') {
            return Diagnostic::new("invalid YAML: this line is indented with a tab").at(&origin).hint("use spaces");
        }
        let context = error.context.map(|(context, _)| format!(" {context}")).unwrap_or_default();
        let diagnostic = Diagnostic::new(format!("invalid YAML: {}{context}", error.problem)).at(&origin);
        if content.lines().any(|line| line.starts_with("<<<<<<< ")) {
            diagnostic.hint("the file holds the markers of a merge conflict: resolve it")
        } else if line.starts_with("```") {
            diagnostic.hint("this is the fence of a Markdown code block: remove it")
        } else if let Some(place) = no_break_space(&content[..before.len() + after.find('\n').unwrap_or(after.len())]) {
            let line = self.text.origin_at(place).line();
            diagnostic.hint(format!("line {line} has a no-break space where YAML needs a plain one: retype it"))
        } else if content.contains('\0') {
            diagnostic.hint("it may be binary, or UTF-16 without a byte order mark: save it as UTF-8")
        } else if line.contains("{{") {
            diagnostic.hint(UNRENDERED)
        } else if self.text.is_generated_at(before.len()) && self.text.origin_at(0) != origin {
            diagnostic.hint(
                "this action printed the faulty text: pass a map or list through `nindent`, and text through `quote`",
            )
        } else if error.problem.starts_with("mapping values") {
            diagnostic.hint("check the indentation, and quote a value that contains `: `")
        } else {
            diagnostic.hint("check the indentation, quotes and brackets here and just above")
        }
    }
}

/// Whether any format can hold it. A map has had its own ordinary entries left out by now.
fn is_ordinary(value: &Value) -> bool {
    match &value.kind {
        Kind::Null | Kind::Bool(_) | Kind::Int(_) | Kind::Uint(_) | Kind::Str(_) => true,
        Kind::Float(_) | Kind::Bytes(_) | Kind::Time(_) => false,
        Kind::List(items) => items.iter().all(is_ordinary),
        Kind::Map(map) => map.is_empty(),
    }
}

fn already_set(key: &Key, earlier: &Origin) -> Diagnostic {
    Diagnostic::new(format!("the key `{}` is already set at {earlier}", key.text))
        .at(&key.origin)
        .hint("remove one of the two, or join their content")
}

fn old_merge_hint(error: Diagnostic) -> Diagnostic {
    error.note("under the older YAML rules, a state file cannot override a key that `<<` brings in: use `inherit`")
}

const UNRENDERED: &str = "`{{ }}` is rendered only in a file whose name ends in .gotmpl: rename it, or quote the text";

/// The last no-break space that stands where a space has a meaning. Text pasted from the web has them.
fn no_break_space(text: &str) -> Option<usize> {
    let has_meaning = |place: &usize| {
        let lead = text[..*place].rsplit('\n').next().unwrap_or_default();
        lead.ends_with(':') || matches!(lead.trim(), "" | "-")
    };
    text.rmatch_indices('\u{a0}').map(|(place, _)| place).take(100).find(has_meaning)
}

fn key_of(value: Value, origin: Origin) -> Result<Key> {
    match (value.kind, value.spelling) {
        (Kind::Str(text), _) => Ok(Key { text, origin, non_string: false, is_field: false }),
        (Kind::Bytes(bytes), _) => {
            Ok(Key { text: String::from_utf8_lossy(&bytes).into(), origin, non_string: false, is_field: false })
        }
        (_, Some(text)) => Ok(Key { text, origin, non_string: true, is_field: false }),
        (Kind::Map(_), _) => Err(Diagnostic::new("invalid YAML: a map cannot be a key").at(&origin).hint(UNRENDERED)),
        _ => Err(Diagnostic::new("invalid YAML: a list cannot be a key").at(&origin).hint("quote the key")),
    }
}

/// The entries that `<<` brings in. Among several maps, the first wins.
fn merge_sources(value: &Value) -> Result<Map> {
    let mut entries = Map::new();
    for source in value.as_list().unwrap_or(std::slice::from_ref(value)) {
        let Some(map) = source.as_map() else {
            return Err(Diagnostic::new(format!("`<<` needs a map or a list of maps, not {}", source.describe()))
                .at(&source.origin));
        };
        for (key, item) in map {
            entries.entry(key.clone()).or_insert_with(|| item.clone());
        }
    }
    Ok(entries)
}
