//! Finds references in strings and keys, and puts their values in their place.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::{bytes_value, parse_map};
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Diagnostic, Origin, Result};
use crate::template::Data;
use crate::value::{Key, Kind, Map, Value};

type LookUp<'a> = &'a dyn Fn(&str) -> Result<Value>;

const MAX_NESTING: usize = 10;

/// Where the first reference stands, and its address. It ends at a plus, a space or the end of a line.
fn find(text: &str) -> Option<(Range<usize>, &str)> {
    static REFERENCE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"(?:secret)?ref\+([^+:]*://[^+\n ]+[^+\n ",])\+?"#).ok());
    if !text.contains("ref+") {
        return None;
    }
    let found = REFERENCE.as_ref()?.captures(text)?;
    Some((found.get_match().range(), found.get(1)?.as_str()))
}

/// Where a reference starts that forms a part of the address of the one at `outer`.
fn inner_start(text: &str, outer: &Range<usize>) -> Option<usize> {
    let before = text[..outer.end].strip_suffix("ref+")?;
    let start = before.strip_suffix("secret").unwrap_or(before).len();
    let separate = text[outer.start..start].contains(['"', ',']);
    find(&text[start..]).filter(|(inner, _)| inner.start == 0 && !separate).map(|_| start)
}

/// The distinct addresses in `value` that can be looked up as they stand.
pub(super) fn addresses(value: &Value) -> BTreeSet<&str> {
    fn in_text<'a>(mut text: &'a str, found: &mut BTreeSet<&'a str>) {
        while let Some((range, address)) = find(text) {
            let inner = inner_start(text, &range);
            found.extend(inner.is_none().then_some(address));
            text = &text[inner.unwrap_or(range.end)..];
        }
    }
    fn in_value<'a>(value: &'a Value, found: &mut BTreeSet<&'a str>) {
        match &value.kind {
            Kind::Str(text) => in_text(text, found),
            Kind::List(items) => items.iter().for_each(|item| in_value(item, found)),
            Kind::Map(map) => map.iter().for_each(|(key, item)| {
                in_text(if item.as_map().is_some() { key.as_str() } else { "" }, found);
                in_value(item, found);
            }),
            _ => {}
        }
    }
    let mut found = BTreeSet::new();
    in_value(value, &mut found);
    found
}

pub(super) fn value(original: &Value, look_up: LookUp, secrets: &Resolved) -> Result<Value> {
    let origin = &original.origin;
    let kind = match &original.kind {
        Kind::Str(text) if find(text).is_some() => {
            return Ok(moved(&string(text, look_up).map_err(|error| error.at(origin))?, origin));
        }
        Kind::List(items) => Kind::List(Arc::new(
            items
                .iter()
                .map(|item| value(item, look_up, secrets))
                .collect::<Result<_>>()
                .map_err(|error| error.at(origin))?,
        )),
        Kind::Map(entries) => Kind::Map(Arc::new(map(entries, look_up, secrets).map_err(|error| error.at(origin))?)),
        _ => return Ok(original.clone()),
    };
    Ok(Value::new(kind, origin.clone()))
}

/// A reference as the key of a map splices the map that it names in, over the other entries.
fn map(entries: &Map, look_up: LookUp, secrets: &Resolved) -> Result<Map> {
    let (mut plain, mut spliced) = (Map::new(), Map::new());
    for (key, item) in entries {
        if item.as_map().is_none() || find(key.as_str()).is_none() {
            plain.insert(key.clone(), value(item, look_up, secrets)?);
            continue;
        }
        let found = string(key.as_str(), look_up).and_then(|found| match found.as_map() {
            Some(_) => Ok(found),
            None => parse_map(&found).map_err(|error| error.context(format_args!("cannot splice `{}` in", key.text))),
        });
        let found = moved(&found.map_err(|error| error.at(&key.origin))?, &key.origin);
        found.add_to(secrets);
        spliced.extend(found.as_map().cloned().unwrap_or_default());
    }
    plain.extend(spliced);
    Ok(plain)
}

/// A string that is one reference takes the type of its value.
fn string(text: &str, look_up: LookUp) -> Result<Value> {
    let (mut out, mut rest, mut at_start) = (Vec::new(), text.to_owned(), true);
    while let Some((range, found)) = first(&mut rest, look_up, 0)? {
        if std::mem::take(&mut at_start) && range == (0..rest.len()) {
            return Ok(found);
        }
        out.extend(&rest.as_bytes()[..range.start]);
        out.extend(Data::from_value(&found).printed()?);
        rest.drain(..range.end);
    }
    out.extend(rest.as_bytes());
    Ok(bytes_value(out))
}

/// The place and value of the first reference in `text`, after those within its address have been filled in.
fn first(text: &mut String, look_up: LookUp, depth: usize) -> Result<Option<(Range<usize>, Value)>> {
    for _ in depth..MAX_NESTING {
        let Some((range, address)) = find(text) else { return Ok(None) };
        let Some(start) = inner_start(text, &range) else { return Ok(Some((range, look_up(address)?))) };
        let mut tail = text.split_off(start);
        if let Some((inner, found)) = first(&mut tail, look_up, depth + 1)? {
            let Some(part) = found.text() else {
                return Err(Diagnostic::new(format!(
                    "a reference within another gives {}, not text",
                    found.describe()
                )));
            };
            tail.replace_range(inner, &part);
        }
        text.push_str(&tail);
    }
    Err(Diagnostic::new(format!("references are nested deeper than the limit of {MAX_NESTING}")))
}

/// A fetched value that points at its reference, so that no snippet shows where it is stored.
fn moved(value: &Value, origin: &Origin) -> Value {
    let kind = match &value.kind {
        Kind::List(items) => Kind::List(Arc::new(items.iter().map(|item| moved(item, origin)).collect())),
        Kind::Map(map) => {
            let entry =
                |(key, item): (&Key, &Value)| (Key { origin: origin.clone(), ..key.clone() }, moved(item, origin));
            Kind::Map(Arc::new(map.iter().map(entry).collect()))
        }
        scalar => scalar.clone(),
    };
    Value::new(kind, origin.clone())
}
