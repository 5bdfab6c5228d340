//! Configuration values that know the file and line they came from.
//!
//! Lists and maps are shared, so a clone is cheap and a change copies only the path to it.

mod convert;
pub mod difference;
pub mod merge;

use std::borrow::{Borrow, Cow};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use indexmap::IndexMap;

pub use convert::format_float;

use crate::diagnostic::Origin;
use crate::diagnostic::mask::Resolved;

pub type Map = IndexMap<Key, Value>;

#[derive(Clone, Debug, Default)]
pub struct Value {
    pub kind: Kind,
    pub origin: Origin,
    /// How a scalar that is not a string was written, such as `1.10` or `0755`.
    pub spelling: Option<Arc<str>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    /// Only numbers above `i64::MAX`.
    Uint(u64),
    Float(f64),
    Str(Arc<str>),
    /// A Go string that is not UTF-8.
    Bytes(Arc<[u8]>),
    /// A timestamp in Go's RFC3339Nano form.
    Time(Arc<str>),
    List(Arc<Vec<Value>>),
    Map(Arc<Map>),
}

/// A map key. Keys are equal when their text is.
#[derive(Clone, Debug)]
pub struct Key {
    pub text: Arc<str>,
    pub origin: Origin,
    /// Written as a number, boolean or null rather than as a string.
    pub non_string: bool,
    /// The name of a Go struct's field, which is written in its place and not sorted.
    pub is_field: bool,
}

impl Value {
    pub fn new(kind: Kind, origin: Origin) -> Self {
        Self { kind, origin, spelling: None }
    }

    pub fn empty_map() -> Self {
        Map::new().into()
    }

    pub fn at(mut self, origin: &Origin) -> Self {
        self.origin = origin.clone();
        self
    }

    pub fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Null)
    }

    pub fn as_str(&self) -> Option<&str> {
        match &self.kind {
            Kind::Str(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_list(&self) -> Option<&[Value]> {
        match &self.kind {
            Kind::List(items) => Some(items),
            _ => None,
        }
    }

    pub fn as_map(&self) -> Option<&Map> {
        match &self.kind {
            Kind::Map(map) => Some(map),
            _ => None,
        }
    }

    pub fn as_map_mut(&mut self) -> Option<&mut Map> {
        match &mut self.kind {
            Kind::Map(map) => Some(Arc::make_mut(map)),
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.as_map()?.get(key)
    }

    /// A scalar as it was written. Null, lists and maps have no text.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        Some(match (&self.kind, &self.spelling) {
            (Kind::Null | Kind::List(_) | Kind::Map(_), _) => return None,
            (_, Some(text)) | (Kind::Str(text) | Kind::Time(text), _) => Cow::Borrowed(&**text),
            (Kind::Bytes(bytes), _) => String::from_utf8_lossy(bytes),
            (Kind::Bool(flag), _) => flag.to_string().into(),
            (Kind::Int(number), _) => number.to_string().into(),
            (Kind::Uint(number), _) => number.to_string().into(),
            (Kind::Float(number), _) => format_float(*number).into(),
        })
    }

    /// The kind of value, for messages.
    pub fn describe(&self) -> &'static str {
        match self.kind {
            Kind::Null => "null",
            Kind::Bool(_) => "a boolean",
            Kind::Int(_) | Kind::Uint(_) | Kind::Float(_) => "a number",
            Kind::Str(_) | Kind::Bytes(_) => "a string",
            Kind::Time(_) => "a date",
            Kind::List(_) => "a list",
            Kind::Map(_) => "a map",
        }
    }

    /// Calls `visit` for every scalar, at any depth.
    pub fn for_each_scalar<'a>(&'a self, visit: &mut impl FnMut(&'a Value)) {
        match &self.kind {
            Kind::List(items) => items.iter().for_each(|item| item.for_each_scalar(visit)),
            Kind::Map(map) => map.values().for_each(|item| item.for_each_scalar(visit)),
            _ => visit(self),
        }
    }

    /// Makes a secret of every scalar.
    pub fn add_to(&self, secrets: &Resolved) {
        self.for_each_scalar(&mut |scalar| {
            // A number may reach the output as it was written, or as it was read.
            let read = Value::from(scalar.kind.clone());
            [scalar.text(), read.text()].into_iter().flatten().for_each(|text| secrets.add(&text));
            if let Kind::Int(number) = scalar.kind {
                // Helm reads every number of a values file as a float.
                secrets.add(&format_float(number as f64));
            }
        });
    }

    /// The secrets in a scalar. A common word that its own line spells out is none.
    pub fn secrets(&self, known: &Resolved) -> Vec<String> {
        let Some(text) = self.text().filter(|text| known.are_in(text)) else { return Vec::new() };
        let source = self.origin.source().filter(|source| !source.confidential);
        let rest = source.and_then(|source| source.text.get(self.origin.offset()..)).unwrap_or_default();
        // A block starts one line before its text.
        let lines = rest.lines().take(text.lines().count() + usize::from(rest.starts_with(['|', '>'])));
        let before_actions = lines.flat_map(|line| line.split("}}")).filter_map(|part| part.split("{{").next());
        let written = Vec::from_iter(before_actions.filter_map(|part| part.split("ref+").next())).join("\n");
        known.added(&text, &written).into_iter().map(str::to_owned).collect()
    }

    /// A copy in which `change` has replaced scalars, or nothing if it replaced none.
    /// Untouched parts stay shared.
    pub fn replace_scalars(&self, change: &impl Fn(&Value) -> Option<Value>) -> Option<Value> {
        let mut copy: Option<Value> = None;
        match &self.kind {
            Kind::List(items) => {
                for (index, new) in items.iter().enumerate().filter_map(|(i, v)| Some((i, v.replace_scalars(change)?)))
                {
                    if let Kind::List(items) = &mut copy.get_or_insert_with(|| self.clone()).kind {
                        Arc::make_mut(items)[index] = new;
                    }
                }
            }
            Kind::Map(map) => {
                for (key, new) in map.iter().filter_map(|(key, v)| Some((key, v.replace_scalars(change)?))) {
                    copy.get_or_insert_with(|| self.clone()).as_map_mut()?.insert(key.clone(), new);
                }
            }
            _ => return change(self),
        }
        copy
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}

impl Key {
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl Borrow<str> for Key {
    fn borrow(&self) -> &str {
        &self.text
    }
}
