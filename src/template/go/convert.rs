//! Conversions between template data and values, and the check that makes walking data safe.

use super::time::Time;
use super::{Bytes, Data, Dict, IntType, List, budget};
use crate::diagnostic::{Diagnostic, Result, limits};
use crate::value::{Kind, Value};

/// How the fields of a struct are named in a map.
#[derive(Clone, Copy, PartialEq)]
pub enum FieldCase {
    Kept,
    /// As Go's YAML library does.
    Lower,
}

impl Data {
    /// Wraps a value in constant time. Changes to the result never reach `value`.
    pub fn from_value(value: &Value) -> Self {
        match &value.kind {
            Kind::Null => Self::Nil,
            Kind::Bool(flag) => Self::Bool(*flag),
            Kind::Int(number) => Self::int(*number),
            Kind::Uint(number) => Self::Uint(*number),
            Kind::Float(number) => Self::Float(*number),
            Kind::Str(text) => Bytes::shared(text.clone().into()).into(),
            Kind::Bytes(bytes) => Bytes::shared(bytes.clone()).into(),
            Kind::Time(text) => Time::from_rfc3339(text).map_or_else(|| Self::string(text), Self::from),
            Kind::List(items) => List::wrapping(items).into(),
            Kind::Map(map) => Dict::wrapping(map).into(),
        }
    }

    pub fn to_value(&self, case: FieldCase) -> Result<Value> {
        self.check_bounded()?;
        Ok(self.bounded_value(case))
    }

    fn bounded_value(&self, case: FieldCase) -> Value {
        match self {
            Self::Nil => Value::default(),
            Self::Bool(flag) => (*flag).into(),
            Self::Int(nanoseconds, IntType::Duration) => super::time::format_duration(*nanoseconds).into(),
            Self::Int(number, _) => (*number).into(),
            Self::Uint(number) => i64::try_from(*number).map_or(Kind::Uint(*number), Kind::Int).into(),
            Self::Float(number) => Kind::Float(*number).into(),
            Self::Str(bytes) => {
                str::from_utf8(bytes).map_or_else(|_| Kind::Bytes((**bytes).into()).into(), Value::from)
            }
            Self::List(list) => match list.untouched() {
                Some(base) => Kind::List(base.clone()).into(),
                None => list.items().iter().map(|item| item.bounded_value(case)).collect::<Vec<_>>().into(),
            },
            Self::Map(map) => match map.untouched() {
                Some(base) => Kind::Map(base).into(),
                None => {
                    let entry = |(key, item): &(Bytes, Data)| (key.text().as_ref().into(), item.bounded_value(case));
                    map.entries().iter().map(entry).collect::<crate::value::Map>().into()
                }
            },
            Self::Struct(value) => {
                let entry = |(name, item): &(&str, Data)| {
                    let name = if case == FieldCase::Lower { name.to_lowercase() } else { (*name).to_owned() };
                    (crate::value::Key { is_field: true, ..name.as_str().into() }, item.bounded_value(case))
                };
                value.fields.iter().map(entry).collect::<crate::value::Map>().into()
            }
            Self::Object(object) => object.encoded(),
        }
    }

    /// A copy that shares no map with the original.
    pub fn deep_copy(&self) -> Result<Self> {
        self.bounded_copy(&mut Size::default(), 0)
    }

    fn bounded_copy(&self, size: &mut Size, depth: usize) -> Result<Self> {
        size.add_node(0, depth)?;
        let mut copy = |item: &Self| item.bounded_copy(size, depth + 1);
        Ok(match self {
            Self::List(list) if list.as_named().is_none() && list.as_bytes().is_none() && !list.is_empty() => {
                match list.untouched() {
                    Some(base) => List::wrapping(base).into(),
                    None => List::new(list.type_name(), list.items().iter().map(copy).collect::<Result<_>>()?).into(),
                }
            }
            Self::Map(map) => map.copied(copy)?.into(),
            Self::Struct(value) => {
                let fields = value.fields.iter().map(|(name, item)| Ok((*name, copy(item)?)));
                Self::object(value.type_name, fields.collect::<Result<_>>()?)
            }
            _ => self.clone(),
        })
    }

    /// Refuses a map that holds itself, and data that is huge once its shared parts are written out.
    pub fn check_bounded(&self) -> Result<()> {
        let mut size = Size::default();
        let outcome = size.add_data(self, 0);
        budget::spend(size.nodes / 4);
        budget::spend_on_bytes(size.bytes);
        outcome
    }
}

#[derive(Default)]
struct Size {
    nodes: usize,
    bytes: usize,
}

impl Size {
    fn add_node(&mut self, bytes: usize, depth: usize) -> Result<()> {
        if depth > limits::NESTING {
            let message = format!("this value is nested deeper than the limit of {} levels", limits::NESTING);
            let hint = "a map may have been put into itself; use `deepCopy` first";
            return Err(Diagnostic::new(message).hint(hint).over_limit());
        }
        self.nodes += 1;
        self.bytes += bytes + 2 * depth;
        budget::check_items(self.nodes).and(budget::check_output(self.bytes))
    }

    fn add_data(&mut self, data: &Data, depth: usize) -> Result<()> {
        self.add_node(data.as_bytes().map_or(0, |bytes| bytes.len()), depth)?;
        match data {
            Data::List(list) if list.as_bytes().is_some() => self.add_node(list.len(), depth),
            Data::List(list) => match list.untouched() {
                Some(base) => base.iter().try_for_each(|item| self.add_value(item, depth + 1)),
                None => list.items().iter().try_for_each(|item| self.add_data(item, depth + 1)),
            },
            Data::Map(map) => match map.untouched() {
                Some(base) => self.add_value(&Kind::Map(base).into(), depth),
                None => map.entries().iter().try_for_each(|(key, item)| {
                    self.bytes += key.len();
                    self.add_data(item, depth + 1)
                }),
            },
            Data::Struct(value) => value.fields.iter().try_for_each(|field| self.add_data(&field.1, depth + 1)),
            _ => Ok(()),
        }
    }

    fn add_value(&mut self, value: &Value, depth: usize) -> Result<()> {
        self.add_node(value.as_str().map_or(0, str::len), depth)?;
        match &value.kind {
            Kind::List(items) => items.iter().try_for_each(|item| self.add_value(item, depth + 1)),
            Kind::Map(map) => map.iter().try_for_each(|(key, item)| {
                self.bytes += key.text.len();
                self.add_value(item, depth + 1)
            }),
            _ => Ok(()),
        }
    }
}
