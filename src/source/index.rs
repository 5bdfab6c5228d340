//! The index of a chart repository, read as a stream so that a large one takes little memory.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use regex::Regex;

use crate::diagnostic::{Diagnostic, Result, limits};
use crate::yaml::events::{Event, Parser};

/// The map of one version stands within the file, `entries` and its chart's list.
const ENTRY_DEPTH: usize = 3;
const ENTRY_KEYS: [&str; 4] = ["version", "digest", "urls", "<<"];

#[derive(Debug, Default)]
pub(super) struct Index {
    pub entries: HashMap<String, Vec<Entry>>,
}

#[derive(Debug, Default)]
pub(super) struct Entry {
    pub version: String,
    pub digest: Option<String>,
    pub urls: Option<Vec<String>>,
}

impl Index {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        // An index may be JSON, which is YAML but for halves of surrogate pairs and some control characters.
        // They stand in descriptions, which are not read.
        static ONLY_JSON: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}|[\x7f-\x9f\u{fffe}\u{ffff}]").ok());
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_start_matches('\u{feff}');
        let only_json = ONLY_JSON.as_ref().filter(|_| text.trim_start().starts_with('{'));
        let text = only_json.map_or(text.into(), |only_json| only_json.replace_all(text, r"\ufffd"));

        let mut reader =
            Reader { parser: Parser::new(&text), anchors: HashMap::new(), alias_budget: limits::FILE_SIZE };
        reader.index().map_err(|cause| {
            Diagnostic::new(format!("it is not the index of a chart repository: {cause}"))
                .hint("check the repository's `url`")
        })
    }
}

enum Node {
    Text(String),
    List(Vec<Rc<Node>>),
    Map(Vec<(String, Rc<Node>)>),
}

impl Node {
    fn text(&self) -> Option<String> {
        if let Self::Text(text) = self { Some(text.clone()) } else { None }
    }

    fn items(&self) -> &[Rc<Self>] {
        if let Self::List(items) = self { items } else { &[] }
    }

    fn pairs(&self) -> &[(String, Rc<Self>)] {
        if let Self::Map(pairs) = self { pairs } else { &[] }
    }

    fn get(&self, key: &str) -> Option<&Self> {
        self.pairs().iter().find(|(name, _)| name == key).map(|(_, value)| &**value)
    }

    fn entry(&self) -> Entry {
        Entry {
            version: self.get("version").and_then(Self::text).unwrap_or_default(),
            digest: self.get("digest").and_then(Self::text),
            urls: self.get("urls").map(|urls| urls.items().iter().filter_map(|url| url.text()).collect()),
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a>,
    /// Each node that has an anchor, with its size.
    anchors: HashMap<String, (Rc<Node>, usize)>,
    /// How many more bytes all aliases together may stand for.
    alias_budget: usize,
}

impl Reader<'_> {
    fn index(&mut self) -> Result<Index, String> {
        let start = self.next()?;
        let (root, _) = self.node(start, 0)?;
        let charts = root.get("entries").ok_or("it has no `entries`")?.pairs().iter();
        let entries = |versions: &Node| versions.items().iter().map(|version| version.entry()).collect();
        Ok(Index { entries: charts.map(|(name, versions)| (name.clone(), entries(versions))).collect() })
    }

    fn next(&mut self) -> Result<Event, String> {
        loop {
            match self.parser.next_event().map_err(|error| format!("{} at byte {}", error.problem, error.offset))?.0 {
                Event::Boundary => {}
                event => return Ok(event),
            }
        }
    }

    /// The node that begins with `start`, and about how many bytes it has once its aliases are expanded.
    fn node(&mut self, start: Event, depth: usize) -> Result<(Rc<Node>, usize), String> {
        if depth > limits::NESTING {
            return Err("it is nested too deeply".to_owned());
        }
        let (anchor, (node, size)) = match start {
            Event::Alias(name) => return self.alias(&name),
            Event::Scalar { anchor, text, .. } => {
                let size = text.len();
                (anchor, (Node::Text(text), size))
            }
            Event::SequenceStart { anchor } => {
                (anchor, self.children(depth).map(|(items, size)| (Node::List(items), size))?)
            }
            Event::MappingStart { anchor } => {
                (anchor, self.children(depth).map(|(both, size)| (map(&both, depth), size))?)
            }
            Event::StreamEnd | Event::Boundary | Event::CollectionEnd => return Err("it is empty".to_owned()),
        };
        let sized = (Rc::new(node), size + size_of::<Node>());
        self.anchors.extend(anchor.map(|name| (name, sized.clone())));
        Ok(sized)
    }

    fn alias(&mut self, name: &str) -> Result<(Rc<Node>, usize), String> {
        let (node, size) = self.anchors.get(name).cloned().ok_or("an alias has no anchor")?;
        self.alias_budget = self.alias_budget.checked_sub(size).ok_or("its aliases stand for too much")?;
        Ok((node, size))
    }

    fn children(&mut self, depth: usize) -> Result<(Vec<Rc<Node>>, usize), String> {
        let (mut children, mut total) = (Vec::new(), 0);
        loop {
            let (child, size) = match self.next()? {
                Event::CollectionEnd => return Ok((children, total)),
                start => self.node(start, depth + 1)?,
            };
            children.push(child);
            total += size;
        }
    }
}

/// Keeps of a version only what is needed. Merged keys come last, as the first of a name counts.
fn map(keys_and_values: &[Rc<Node>], depth: usize) -> Node {
    let pairs = keys_and_values.chunks_exact(2).filter_map(|pair| Some((pair[0].text()?, pair[1].clone())));
    let kept = pairs.filter(|(key, _)| depth != ENTRY_DEPTH || ENTRY_KEYS.contains(&key.as_str()));
    let (merges, mut own): (Vec<_>, Vec<_>) = kept.partition(|(key, _)| key == "<<");
    for (_, merged) in &merges {
        own.extend(merged.items().iter().chain([merged]).flat_map(|one| one.pairs()).cloned());
    }
    Node::Map(own)
}
