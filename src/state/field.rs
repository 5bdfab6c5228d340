//! Typed keys of a configuration file: how each is read, layered, written back and described.

use std::fmt;
use std::ops::Deref;

use indexmap::IndexMap;
use serde_json::{Value as Json, json};

use crate::diagnostic::{Diagnostic, Origin, Result};
use crate::value::{Kind, Value};
use crate::yaml;

/// How one layer of configuration goes over another, and what was lost on the way.
#[derive(Default)]
pub struct Layering {
    pub append_lists: bool,
    /// The upper layer only fills what the lower one leaves unset.
    pub first_wins: bool,
    /// The key that is being layered.
    pub key: &'static str,
    /// Keys whose explicit `false`, `0` or `""` lost to an earlier value.
    pub overruled: Vec<&'static str>,
}

impl Layering {
    pub fn appending() -> Self {
        Self { append_lists: true, ..Self::default() }
    }
}

pub trait Field: Sized + Default + Clone + PartialEq {
    /// Whether a null in a list is an entry. For most types Go leaves it out.
    const TAKES_NULL: bool = false;

    /// Reads a value that is not null.
    fn decode(value: &Value) -> Result<Self>;
    fn encode(&self) -> Value;
    fn schema() -> Json;

    fn is_unset(&self) -> bool {
        *self == Self::default()
    }

    /// As in Go, where a zero value cannot be told from an absent one and so never overrides.
    fn overlay(&mut self, top: Self, layering: &mut Layering) {
        if !top.is_unset() && (!layering.first_wins || self.is_unset()) {
            *self = top;
        }
    }

    /// For a key that helmfile holds by pointer: takes the merged value, and says if that changed it.
    fn write_through(&mut self, _merged: &Self) -> Option<bool> {
        None
    }
}

pub fn read<T: Field>(value: &Value) -> Result<T> {
    if value.is_null() { Ok(T::default()) } else { T::decode(value) }
}

pub fn mismatch(expected: &str, value: &Value) -> Diagnostic {
    Diagnostic::new(format!("expected {expected}, but this is {}", value.describe())).at(&value.origin)
}

/// Text with the place where it was written. A number keeps its spelling.
#[derive(Clone, Debug, Default)]
pub struct Spanned {
    pub text: String,
    pub origin: Origin,
}

impl Spanned {
    pub fn new(text: impl Into<String>, origin: &Origin) -> Self {
        Self { text: text.into(), origin: origin.clone() }
    }

    pub fn non_empty(&self) -> Option<&str> {
        Some(self.text.as_str()).filter(|text| !text.is_empty())
    }
}

impl Deref for Spanned {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl AsRef<str> for Spanned {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl PartialEq for Spanned {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Display for Spanned {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(out)
    }
}

impl Field for Spanned {
    fn decode(value: &Value) -> Result<Self> {
        value.text().map(|text| Self::new(text, &value.origin)).ok_or_else(|| mismatch("text", value))
    }

    fn encode(&self) -> Value {
        Value::from(self.text.as_str()).at(&self.origin)
    }

    fn schema() -> Json {
        json!({"type": ["string", "number", "boolean", "null"]})
    }
}

impl Field for String {
    fn decode(value: &Value) -> Result<Self> {
        Ok(Spanned::decode(value)?.text)
    }

    fn encode(&self) -> Value {
        self.as_str().into()
    }

    fn schema() -> Json {
        Spanned::schema()
    }
}

impl Field for bool {
    fn decode(value: &Value) -> Result<Self> {
        match &value.kind {
            Kind::Bool(flag) => Some(*flag),
            Kind::Str(text) => yaml::old_boolean(text),
            _ => None,
        }
        .ok_or_else(|| mismatch("true or false", value).hint("write it without quotes"))
    }

    fn encode(&self) -> Value {
        (*self).into()
    }

    fn schema() -> Json {
        json!({"anyOf": [{"type": ["boolean", "null"]}, {"enum": ["yes", "no", "on", "off"]}]})
    }
}

impl Field for i64 {
    fn decode(value: &Value) -> Result<Self> {
        match value.kind {
            Kind::Int(number) => Ok(number),
            Kind::Float(number) if number.abs() < i64::MAX as f64 => Ok(number as i64),
            _ => Err(mismatch("a whole number", value).hint("write it without quotes or a unit; times are in seconds")),
        }
    }

    fn encode(&self) -> Value {
        (*self).into()
    }

    fn schema() -> Json {
        json!({"type": ["integer", "null"]})
    }
}

impl Field for Value {
    const TAKES_NULL: bool = true;

    fn decode(value: &Value) -> Result<Self> {
        Ok(value.clone())
    }

    fn encode(&self) -> Value {
        self.clone()
    }

    fn schema() -> Json {
        json!({})
    }
}

impl<T: Field> Field for Option<T> {
    fn decode(value: &Value) -> Result<Self> {
        T::decode(value).map(Some)
    }

    fn encode(&self) -> Value {
        self.as_ref().map(T::encode).unwrap_or_default()
    }

    fn schema() -> Json {
        T::schema()
    }

    fn overlay(&mut self, top: Self, layering: &mut Layering) {
        match (self.as_mut(), top) {
            (Some(own), Some(top)) if top.is_unset() && !own.is_unset() && !layering.first_wins => {
                layering.overruled.push(layering.key);
            }
            (Some(own), Some(top)) => own.overlay(top, layering),
            (None, top) => *self = top,
            (Some(_), None) => {}
        }
    }

    fn write_through(&mut self, merged: &Self) -> Option<bool> {
        self.is_some().then(|| std::mem::replace(self, merged.clone()) != *merged)
    }
}

impl<T: Field> Field for Vec<T> {
    fn decode(value: &Value) -> Result<Self> {
        let items = value.as_list().ok_or_else(|| mismatch("a list", value).hint("start each entry with `- `"))?;
        items.iter().filter(|item| T::TAKES_NULL || !item.is_null()).map(T::decode).collect()
    }

    fn encode(&self) -> Value {
        self.iter().map(T::encode).collect::<Vec<_>>().into()
    }

    fn schema() -> Json {
        json!({"type": ["array", "null"], "items": T::schema()})
    }

    fn overlay(&mut self, top: Self, layering: &mut Layering) {
        if layering.append_lists {
            self.extend(top);
        } else if !top.is_empty() {
            *self = top;
        }
    }
}

impl<T: Field> Field for IndexMap<String, T> {
    fn decode(value: &Value) -> Result<Self> {
        let map = value.as_map().ok_or_else(|| mismatch("a map", value).hint("write `name: value` lines"))?;
        map.iter().map(|(key, item)| Ok((key.as_str().to_owned(), read(item)?))).collect()
    }

    fn encode(&self) -> Value {
        self.iter().map(|(key, item)| (key.as_str(), item.encode())).collect()
    }

    fn schema() -> Json {
        json!({"type": ["object", "null"], "additionalProperties": T::schema()})
    }

    fn overlay(&mut self, top: Self, layering: &mut Layering) {
        for (name, entry) in top {
            if !layering.first_wins || !self.contains_key(&name) {
                self.insert(name, entry);
            }
        }
    }
}
