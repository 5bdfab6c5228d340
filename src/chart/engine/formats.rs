//! Helm's functions for YAML and JSON. Where Go's words for a syntax error could matter, helm renders.

use serde::de::IgnoredAny;

use super::Run;
use crate::chart::values::through_json;
use crate::diagnostic::{Diagnostic, Result, Text};
use crate::template::go::{Data, Dict, FieldCase, List, MapType, Site, budget, json};
use crate::value::{Kind, Value};
use crate::yaml;

/// What a function reads its text into.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Map,
    List,
}

/// Helm writes JSON, reads that as YAML, and writes the result.
pub fn to_yaml(data: &Data) -> Result<Data> {
    let value = json::to_value(data)?;
    check_survives_json(&value)?;
    let value = value.replace_scalars(&whole_number).unwrap_or(value);
    Ok(without_last_break(&yaml::emit_as(&value, yaml::Dialect::V2)))
}

pub fn to_yaml_pretty(data: &Data) -> Result<Data> {
    data.check_bounded()?;
    if !is_plain(data) {
        return Err(Diagnostic::unsupported("only helm lays out this type"));
    }
    Ok(without_last_break(&yaml::emit(&data.to_value(FieldCase::Lower)?)))
}

/// Whether it holds nothing but what a values file can.
pub fn is_plain(data: &Data) -> bool {
    match data {
        Data::List(list) => list.as_bytes().is_none() && list.items().iter().all(is_plain),
        Data::Map(map) => map.entries().iter().all(|(_, item)| is_plain(item)),
        Data::Struct(_) | Data::Object(_) => false,
        _ => true,
    }
}

fn without_last_break(text: &str) -> Data {
    budget::spend(text.len() / 16);
    text.strip_suffix('\n').unwrap_or(text).into()
}

/// JSON writes a float without a point if it can, and YAML then reads an integer if one has room for it.
fn whole_number(value: &Value) -> Option<Value> {
    let Kind::Float(number) = value.kind else { return None };
    let digits = number.to_string();
    Some(digits.parse().map(Kind::Int).or_else(|_| digits.parse().map(Kind::Uint)).ok()?.into())
}

/// JSON leaves some characters unescaped that YAML then refuses or folds, and YAML takes no very long key.
fn check_survives_json(value: &Value) -> Result<()> {
    const LONGEST_KEY: usize = 160;
    let is_safe = |text: &str| !text.contains(|c| matches!(c, '\x7f'..='\u{9f}' | '\u{fffe}' | '\u{ffff}'));
    let unsafe_text = || Err(Diagnostic::unsupported("only helm knows what becomes of this text"));
    match &value.kind {
        Kind::Str(text) if !is_safe(text) => unsafe_text(),
        Kind::List(items) => items.iter().try_for_each(check_survives_json),
        Kind::Map(map) => map.iter().try_for_each(|(key, item)| {
            let is_short =
                key.text.len() <= LONGEST_KEY || json::write(&key.as_str().into(), json::Style::Compact)?.len() < 1000;
            if is_short && is_safe(&key.text) { check_survives_json(item) } else { unsafe_text() }
        }),
        _ => Ok(()),
    }
}

pub fn from_yaml(text: &[u8], site: &Site, shape: Shape) -> Result<Data> {
    budget::spend(text.len() / 4);
    let text = str::from_utf8(text).map_err(|_| Diagnostic::unsupported("this is not UTF-8"))?;
    let text = Text::generated(text.strip_prefix('\u{feff}').unwrap_or(text), &site.origin());
    let value = yaml::parse(&text, yaml::Dialect::V2).and_then(through_json);
    let data = Data::from_value(&value.map_err(|error| Diagnostic::unsupported(error.message()))?);
    Ok(match (data, shape) {
        (Data::Nil, Shape::Map) => Dict::new().into(),
        (Data::Nil, Shape::List) => Vec::<Data>::new().into(),
        (data, _) => shaped(data, shape, "error unmarshaling JSON: while decoding JSON: "),
    })
}

pub fn from_json(run: &Run, text: &str, shape: Shape) -> Result<Data> {
    if text.trim_matches([' ', '\t', '\r', '\n']).is_empty() {
        return Ok(failure("unexpected end of JSON input".into(), shape));
    }
    Ok(match (json::read(text), shape) {
        (Ok(Data::Nil), Shape::Map) => Dict::nil(&MapType::ANY).into(),
        (Ok(Data::Nil), Shape::List) => List::nil_if_empty(List::ANY, Vec::new()).into(),
        (Ok(data), _) => shaped(data, shape, ""),
        // Go reads deeper JSON, and odder escapes.
        (Err(error), _) if serde_json::from_str::<IgnoredAny>(text).is_ok() || text.contains("\\u") => {
            return Err(Diagnostic::unsupported(error.message()));
        }
        (Err(error), _) => failure(run.chances.stand_in(error.message()), shape),
    })
}

/// `data`, or Go's complaint that it has the wrong shape.
fn shaped(data: Data, shape: Shape, context: &str) -> Data {
    let found = match (&data, shape) {
        (Data::Map(_), Shape::Map) | (Data::List(_), Shape::List) => return data,
        (Data::Map(_), _) => "object",
        (Data::List(_), _) => "array",
        (Data::Float(_), _) => "number",
        (other, _) => other.kind(),
    };
    let wanted = if shape == Shape::Map { Dict::TYPE } else { List::ANY };
    failure(format!("{context}json: cannot unmarshal {found} into Go value of type {wanted}").into(), shape)
}

fn failure(message: Data, shape: Shape) -> Data {
    match shape {
        Shape::Map => Dict::from_iter([("Error", message)]).into(),
        Shape::List => vec![message].into(),
    }
}
