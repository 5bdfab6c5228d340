//! JSON as Go's `encoding/json` reads and writes it.

use std::fmt::Write;

use bstr::ByteSlice;
use data_encoding::BASE64;
use serde_json::Value as Json;

use super::{Bytes, Data, Dict, budget};
use crate::diagnostic::{Diagnostic, Result};
use crate::value::{Kind, Map, Value};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Compact,
    Pretty,
    /// Compact, and with `<`, `>` and `&` as they are.
    Raw,
}

/// Every number becomes a float.
pub fn read(text: &str) -> Result<Data> {
    budget::spend(text.len() / 16);
    let json = serde_json::from_str(text).map_err(|error| Diagnostic::new(format!("this is not JSON: {error}")))?;
    Ok(to_data(&json, &|number| number.as_f64().unwrap_or_default().into()))
}

pub fn to_data(json: &Json, number: &impl Fn(&serde_json::Number) -> Data) -> Data {
    match json {
        Json::Null => Data::Nil,
        Json::Bool(flag) => (*flag).into(),
        Json::Number(digits) => number(digits),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(|item| to_data(item, number)).collect::<Vec<_>>().into(),
        Json::Object(map) => {
            map.iter().map(|(key, item)| (Bytes::from(key.as_str()), to_data(item, number))).collect::<Dict>().into()
        }
    }
}

pub fn write(data: &Data, style: Style) -> Result<String> {
    data.check_bounded()?;
    let mut writer = Writer { out: String::new(), escapes_html: style != Style::Raw, pretty: style == Style::Pretty };
    writer.value(data, 0)?;
    Ok(writer.out)
}

/// What is left of `data` once it has been written as JSON.
pub fn to_value(data: &Data) -> Result<Value> {
    data.check_bounded()?;
    bounded_value(data)
}

fn bounded_value(data: &Data) -> Result<Value> {
    let text = |bytes: &[u8]| Value::from(bytes.chars().collect::<String>());
    Ok(match data {
        Data::Nil => Value::default(),
        Data::Bool(flag) => (*flag).into(),
        Data::Int(number, _) => (*number).into(),
        Data::Uint(number) => i64::try_from(*number).map_or(Kind::Uint(*number), Kind::Int).into(),
        Data::Float(number) => Kind::Float(finite(*number)?).into(),
        Data::Str(bytes) => str::from_utf8(bytes).map_or_else(|_| text(bytes), Value::from),
        Data::List(list) if list.is_nil() => Value::default(),
        Data::List(list) => match (list.as_bytes(), list.untouched()) {
            (Some(bytes), _) => BASE64.encode(bytes).into(),
            (_, Some(base)) => Kind::List(base.clone()).into(),
            _ => list.items().iter().map(bounded_value).collect::<Result<Vec<_>>>()?.into(),
        },
        Data::Map(map) if map.is_nil() => Value::default(),
        Data::Map(map) => match map.untouched() {
            Some(base) => Kind::Map(base).into(),
            None => {
                let entry = |(key, item): &(Bytes, Data)| Ok((key.text().as_ref().into(), bounded_value(item)?));
                map.entries().iter().map(entry).collect::<Result<Map>>()?.into()
            }
        },
        Data::Struct(value) => {
            let entry = |(name, item): &(&str, Data)| Ok(((*name).into(), bounded_value(item)?));
            value.fields.iter().map(entry).collect::<Result<Map>>()?.into()
        }
        Data::Object(object) => match object.json()? {
            Some(json) => bounded_value(&json)?,
            None => object.encoded().text().map_or_else(Value::empty_map, |text| Value::from(&*text)),
        },
    })
}

fn finite(number: f64) -> Result<f64> {
    if number.is_finite() { Ok(number) } else { Err(Diagnostic::new(format!("JSON cannot hold {number}"))) }
}

struct Writer {
    out: String,
    escapes_html: bool,
    pretty: bool,
}

impl Writer {
    fn value(&mut self, data: &Data, depth: usize) -> Result<()> {
        match data {
            Data::Nil => self.out += "null",
            Data::List(list) if list.is_nil() => self.out += "null",
            Data::Bool(flag) => self.out += &flag.to_string(),
            Data::Int(number, _) => self.out += &number.to_string(),
            Data::Uint(number) => self.out += &number.to_string(),
            Data::Float(number) if finite(*number)? == 0.0 || (1e-6..1e21).contains(&number.abs()) => {
                self.out += &number.to_string()
            }
            Data::Float(number) => self.out += &format!("{number:e}").replace('e', "e+").replace("+-", "-"),
            Data::Str(bytes) => self.string(bytes),
            Data::List(list) => match list.as_bytes() {
                Some(bytes) => self.string(BASE64.encode(bytes).as_bytes()),
                None => self.members(['[', ']'], list.items().iter().map(|item| (None, item)), depth)?,
            },
            Data::Map(map) if map.is_nil() => self.out += "null",
            Data::Map(map) => {
                self.members(['{', '}'], map.entries().iter().map(|(key, item)| (Some(&**key), item)), depth)?
            }
            Data::Struct(value) => {
                self.members(['{', '}'], value.fields.iter().map(|(key, item)| (Some(key.as_bytes()), item)), depth)?
            }
            Data::Object(object) => match (object.json()?, object.encoded().text()) {
                (Some(json), _) => self.value(&json, depth)?,
                (None, Some(text)) => self.string(text.as_bytes()),
                (None, None) => self.out += "{}",
            },
        }
        Ok(())
    }

    fn members<'a>(
        &mut self,
        [open, close]: [char; 2],
        members: impl Iterator<Item = (Option<&'a [u8]>, &'a Data)>,
        depth: usize,
    ) -> Result<()> {
        self.out.push(open);
        let start = self.out.len();
        for (key, item) in members {
            if self.out.len() > start {
                self.out.push(',');
            }
            self.new_line(depth + 1);
            if let Some(key) = key {
                self.string(key);
                self.out += if self.pretty { ": " } else { ":" };
            }
            self.value(item, depth + 1)?;
        }
        if self.out.len() > start {
            self.new_line(depth);
        }
        self.out.push(close);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if self.pretty {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n("  ", depth));
        }
    }

    fn string(&mut self, bytes: &[u8]) {
        self.out.push('"');
        for (start, end, c) in bytes.char_indices() {
            match c {
                '"' => self.out += "\\\"",
                '\\' => self.out += "\\\\",
                '\n' => self.out += "\\n",
                '\r' => self.out += "\\r",
                '\t' => self.out += "\\t",
                '\x08' => self.out += "\\b",
                '\x0c' => self.out += "\\f",
                '<' | '>' | '&' if !self.escapes_html => self.out.push(c),
                '\u{fffd}' if bytes[start..end].is_utf8() => self.out.push(c),
                '\0'..' ' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}' | '\u{fffd}' => {
                    _ = write!(self.out, "\\u{:04x}", c as u32)
                }
                _ => self.out.push(c),
            }
        }
        self.out.push('"');
    }
}
