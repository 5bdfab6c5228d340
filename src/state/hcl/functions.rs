//! The functions that helmfile offers in HCL, for numbers, strings and encodings.

use regex::{Captures, Regex};

use super::types::{count, from_number, imported, integer, list, number, sorted_entries, string, to_json};
use super::{collections, format, network, time};
use crate::diagnostic::{Diagnostic, Origin, Result, Text};
use crate::value::{Kind, Value};
use crate::yaml::{self, Dialect};

pub(super) fn call(name: &str, arguments: &[Value]) -> Result<Value> {
    let families = [numeric, textual, encoding, collections::call, network::call];
    for family in families {
        if let Some(value) = family(name, arguments)? {
            return Ok(value);
        }
    }
    Err(Diagnostic::new(format!("there is no such function with {} arguments", arguments.len())))
}

fn numeric(name: &str, arguments: &[Value]) -> Result<Option<Value>> {
    let result = match (name, arguments) {
        ("abs", [n]) => number(n)?.abs(),
        ("ceil", [n]) => number(n)?.ceil(),
        ("floor", [n]) => number(n)?.floor(),
        ("int", [n]) => number(n)?.trunc(),
        ("signum", [n]) => integer(n)?.signum() as f64,
        ("log", [n, base]) => number(n)?.ln() / number(base)?.ln(),
        ("pow", [n, power]) => number(n)?.powf(number(power)?),
        ("max", [first, rest @ ..]) => {
            rest.iter().try_fold(number(first)?, |most, n| number(n).map(|n| n.max(most)))?
        }
        ("min", [first, rest @ ..]) => {
            rest.iter().try_fold(number(first)?, |least, n| number(n).map(|n| n.min(least)))?
        }
        ("parseint", [digits, base]) => {
            let (digits, base) = (string(digits)?, count(base)? as u32);
            let parsed = (2..=36).contains(&base).then(|| i128::from_str_radix(&digits, base).ok()).flatten();
            parsed.ok_or_else(|| Diagnostic::new(format!("`{digits}` is not a number in base {base}")))? as f64
        }
        ("strlen", [text]) => string(text)?.chars().count() as f64,
        _ => return Ok(None),
    };
    if result.is_finite() { Ok(Some(from_number(result))) } else { Err(Diagnostic::new("the result is not a number")) }
}

fn textual(name: &str, arguments: &[Value]) -> Result<Option<Value>> {
    let text = |index: usize| arguments.get(index).map_or(Ok(String::new()), string);
    Ok(Some(match (name, arguments) {
        ("upper", [_]) => text(0)?.to_uppercase().into(),
        ("lower", [_]) => text(0)?.to_lowercase().into(),
        ("title", [_]) => title(&text(0)?).into(),
        ("chomp", [_]) => text(0)?.trim_end_matches(['\r', '\n']).into(),
        ("trimspace", [_]) => text(0)?.trim().into(),
        ("strrev", [_]) => text(0)?.chars().rev().collect::<String>().into(),
        ("trim", [_, _]) => text(0)?.trim_matches(&text(1)?.chars().collect::<Vec<_>>()[..]).into(),
        ("trimprefix", [_, _]) => text(0)?.strip_prefix(&text(1)?).map_or(text(0)?.into(), Value::from),
        ("trimsuffix", [_, _]) => text(0)?.strip_suffix(&text(1)?).map_or(text(0)?.into(), Value::from),
        ("indent", [width, _]) => text(1)?.replace('\n', &format!("\n{}", " ".repeat(count(width)?.min(1000)))).into(),
        ("substr", [_, offset, length]) => {
            let (all, offset): (Vec<char>, i64) = (text(0)?.chars().collect(), integer(offset)?);
            let start = usize::try_from(if offset < 0 { offset.saturating_add(all.len() as i64) } else { offset });
            let length = usize::try_from(integer(length)?).unwrap_or(usize::MAX);
            all.into_iter().skip(start.unwrap_or(0)).take(length).collect::<String>().into()
        }
        ("split", [_, _]) if text(0)?.is_empty() => {
            text(1)?.chars().map(|c| c.to_string().into()).collect::<Vec<_>>().into()
        }
        ("split", [_, _]) => text(1)?.split(&text(0)?).map(Value::from).collect::<Vec<_>>().into(),
        ("join", [_, lists @ ..]) => {
            let items = lists.iter().map(list).collect::<Result<Vec<_>>>()?.concat();
            items.iter().map(string).collect::<Result<Vec<_>>>()?.join(&text(0)?).into()
        }
        ("regex" | "regexall", [_, _]) => {
            let (pattern, subject) =
                (Regex::new(&text(0)?).map_err(|error| Diagnostic::new(error.to_string()))?, text(1)?);
            let mut found = pattern.captures_iter(&subject).map(|captures| regex_match(&pattern, &captures));
            match name {
                "regex" => found.next().ok_or_else(|| Diagnostic::new("the pattern does not match"))?,
                _ => found.collect::<Vec<_>>().into(),
            }
        }
        ("format", [_, rest @ ..]) => format::format(&text(0)?, rest)?.into(),
        ("formatlist", [_, rest @ ..]) => format::format_each(&text(0)?, rest)?.into(),
        ("formatdate", [_, _]) => time::format(&text(0)?, &text(1)?)?.into(),
        ("timeadd", [_, _]) => time::add(&text(0)?, &text(1)?)?.into(),
        _ => return Ok(None),
    }))
}

fn title(text: &str) -> String {
    let previous = std::iter::once(' ').chain(text.chars());
    let letter = |(c, previous): (char, char)| {
        if previous.is_alphanumeric() || previous == '_' { c.to_string() } else { c.to_uppercase().to_string() }
    };
    text.chars().zip(previous).map(letter).collect()
}

/// The matched text, or its groups as a list, or its named groups as an object.
fn regex_match(pattern: &Regex, captures: &Captures) -> Value {
    let text = |group: Option<regex::Match>| group.map(|group| group.as_str().into()).unwrap_or_default();
    let names: Vec<&str> = pattern.capture_names().flatten().collect();
    match captures.len() {
        1 => text(captures.get(0)),
        _ if names.is_empty() => captures.iter().skip(1).map(text).collect::<Vec<_>>().into(),
        _ => names.into_iter().map(|name| (name, text(captures.name(name)))).collect(),
    }
}

fn encoding(name: &str, arguments: &[Value]) -> Result<Option<Value>> {
    let [argument] = arguments else { return Ok(None) };
    let invalid = |error: &dyn std::error::Error| Diagnostic::new(error.to_string());
    Ok(Some(match name {
        "jsonencode" => to_json(argument).into(),
        "jsondecode" => {
            let json: serde_json::Value = serde_json::from_str(&string(argument)?).map_err(|error| invalid(&error))?;
            imported(&Value::from(&json))
        }
        "yamldecode" => imported(&yaml::parse(&Text::generated(string(argument)?, &Origin::default()), Dialect::V2)?),
        "yamlencode" => {
            let is_bare = matches!(argument.kind, Kind::Null | Kind::Bool(_) | Kind::Float(_));
            (quoted_yaml(argument, 0)? + if is_bare { "...\n" } else { "" }).into()
        }
        "csvdecode" => {
            let text = string(argument)?;
            let mut reader = csv::Reader::from_reader(text.as_bytes());
            let header = reader.headers().map_err(|error| invalid(&error))?.clone();
            let row = |record: csv::StringRecord| header.iter().zip(record.iter().map(Value::from)).collect();
            let rows = reader.records().map(|record| record.map(row).map_err(|error| invalid(&error)));
            rows.collect::<Result<Vec<Value>>>()?.into()
        }
        _ => return Ok(None),
    }))
}

/// `yamlencode` quotes every string, and does not indent a list under its key.
fn quoted_yaml(value: &Value, indent: usize) -> Result<String> {
    let (mut lines, margin) = (Vec::new(), " ".repeat(indent));
    match &value.kind {
        Kind::List(items) if !items.is_empty() => {
            for item in items.iter() {
                lines.push(format!("- {}", quoted_yaml(item, indent + 2)?));
            }
        }
        Kind::Map(map) if !map.is_empty() => {
            for (key, item) in sorted_entries(value)? {
                let (gap, inner) = match &item.kind {
                    Kind::List(items) if !items.is_empty() => (format!("\n{margin}"), indent),
                    Kind::Map(map) if !map.is_empty() => (format!("\n{margin}  "), indent + 2),
                    _ => (" ".to_owned(), indent + 2),
                };
                lines.push(format!("{}:{gap}{}", serde_json::Value::from(key), quoted_yaml(item, inner)?));
            }
        }
        Kind::Str(text) if text.contains('\n') => {
            let block = yaml::emit(value);
            let shift = " ".repeat(indent.saturating_sub(2));
            let line = |(index, line): (usize, &str)| {
                if index == 0 || line == "\n" { line.to_owned() } else { format!("{shift}{line}") }
            };
            return Ok(block.split_inclusive('\n').enumerate().map(line).collect());
        }
        Kind::Str(text) => return Ok(format!("{}\n", serde_json::Value::from(&**text))),
        _ => return Ok(to_json(value) + "\n"),
    }
    Ok(lines.join(&margin))
}
