//! JSON as Go's `encoding/json` reads and writes it.

use std::fmt::Write;

use bstr::ByteSlice;
use serde_json::Value as Json;

use crate::diagnostic::{Diagnostic, Result};
use crate::template::functions::{Call, Function, fail, ok};
use crate::template::go::{Bytes, Data, Dict, budget};

pub(super) const FUNCTIONS: &[Function] = &[
    ("fromJson mustFromJson", "s", |a| a.or_lenient(read(a), Data::Nil)),
    ("toJson mustToJson", "a", |a| a.get(0).check_bounded().and_then(|()| a.or_lenient(write(a, true, false), ""))),
    ("toPrettyJson mustToPrettyJson", "a", |a| {
        a.get(0).check_bounded().and_then(|()| a.or_lenient(write(a, true, true), ""))
    }),
    ("toRawJson mustToRawJson", "a", |a| a.get(0).check_bounded().and_then(|()| write(a, false, false))),
];

fn read(call: &Call) -> Result<Data> {
    budget::spend(call.bytes(0).len() / 16);
    let json =
        serde_json::from_str(&call.text(0)).map_err(|error| Diagnostic::new(format!("this is not JSON: {error}")))?;
    Ok(from_json(json))
}

/// Every number becomes a float.
fn from_json(json: Json) -> Data {
    match json {
        Json::Null => Data::Nil,
        Json::Bool(flag) => flag.into(),
        Json::Number(number) => number.as_f64().unwrap_or_default().into(),
        Json::String(text) => text.into(),
        Json::Array(items) => items.into_iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(map) => {
            map.into_iter().map(|(key, item)| (Bytes::from(key.as_str()), from_json(item))).collect::<Dict>().into()
        }
    }
}

fn write(call: &Call, escapes_html: bool, pretty: bool) -> Result<Data> {
    let mut writer = Writer { out: String::new(), escapes_html, pretty };
    writer.value(&call.get(0), 0)?;
    ok(writer.out)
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
            Data::Float(number) if !number.is_finite() => return fail(format!("JSON cannot hold {number}")),
            Data::Float(number) if *number == 0.0 || (1e-6..1e21).contains(&number.abs()) => {
                self.out += &number.to_string()
            }
            Data::Float(number) => self.out += &format!("{number:e}").replace('e', "e+").replace("+-", "-"),
            Data::Str(bytes) => self.string(bytes),
            Data::List(list) => self.members(['[', ']'], list.items().iter().map(|item| (None, item)), depth)?,
            Data::Map(map) => {
                self.members(['{', '}'], map.entries().iter().map(|(key, item)| (Some(&**key), item)), depth)?
            }
            Data::Struct(value) => {
                self.members(['{', '}'], value.fields.iter().map(|(key, item)| (Some(key.as_bytes()), item)), depth)?
            }
            Data::Object(object) => match object.encoded().text() {
                Some(text) => self.string(text.as_bytes()),
                None => self.out += "{}",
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
