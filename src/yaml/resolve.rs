//! Decides the type of a scalar.

use std::sync::LazyLock;

use base64::Engine;
use regex::Regex;

use super::Dialect;
use crate::diagnostic::{Diagnostic, Result};
use crate::value::Kind;

pub fn scalar(text: &str, tag: Option<&str>, plain: bool, dialect: Dialect) -> Result<Kind> {
    let Some(tag) = tag.filter(|tag| *tag != "!") else {
        return Ok(if plain { plain_scalar(text, dialect) } else { Kind::Str(text.into()) });
    };
    let name = tag.strip_prefix("tag:yaml.org,2002:").unwrap_or_default();
    let mismatch = || Diagnostic::new(format!("this value does not fit its tag !!{name}")).hint("remove the tag");
    match (name, plain_scalar(text, dialect)) {
        ("binary", _) => {
            let compact: String = text.split_whitespace().collect();
            let bytes = base64::engine::general_purpose::STANDARD.decode(compact).map_err(|_| mismatch())?;
            Ok(String::from_utf8(bytes)
                .map_or_else(|raw| Kind::Bytes(raw.into_bytes().into()), |s| Kind::Str(s.into())))
        }
        ("float", Kind::Int(number)) => Ok(Kind::Float(number as f64)),
        ("timestamp", text @ Kind::Str(_)) if dialect == Dialect::V2 => Ok(text),
        ("timestamp", _) => timestamp(text).map(|time| Kind::Time(time.into())).ok_or_else(mismatch),
        ("null", kind @ Kind::Null)
        | ("bool", kind @ Kind::Bool(_))
        | ("int", kind @ (Kind::Int(_) | Kind::Uint(_)))
        | ("float", kind @ Kind::Float(_)) => Ok(kind),
        ("null" | "bool" | "int" | "float", _) => Err(mismatch()),
        _ => Ok(Kind::Str(text.into())),
    }
}

/// What unquoted text stands for.
pub fn plain_scalar(text: &str, dialect: Dialect) -> Kind {
    non_string(text, dialect).unwrap_or_else(|| Kind::Str(text.into()))
}

pub(super) fn non_string(text: &str, dialect: Dialect) -> Option<Kind> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Kind::Null),
        "true" | "True" | "TRUE" => Some(Kind::Bool(true)),
        "false" | "False" | "FALSE" => Some(Kind::Bool(false)),
        ".nan" | ".NaN" | ".NAN" => Some(Kind::Float(f64::NAN)),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Some(Kind::Float(f64::INFINITY)),
        "-.inf" | "-.Inf" | "-.INF" => Some(Kind::Float(f64::NEG_INFINITY)),
        _ if text.starts_with('.') => float(text),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '+') => {
            let time = || timestamp(text).filter(|_| dialect == Dialect::V3).map(|time| Kind::Time(time.into()));
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| float(&digits)).or_else(time)
        }
        _ if dialect == Dialect::V2 => old_boolean(text).map(Kind::Bool),
        _ => None,
    }
}

/// The booleans that only YAML 1.1 knows.
pub fn old_boolean(text: &str) -> Option<bool> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
        _ => None,
    }
}

fn integer(text: &str) -> Option<Kind> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let magnitude = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    let signed = if text.starts_with('-') { -i128::from(magnitude) } else { i128::from(magnitude) };
    i64::try_from(signed).map(Kind::Int).ok().or_else(|| (unsigned == text).then_some(Kind::Uint(magnitude)))
}

fn float(text: &str) -> Option<Kind> {
    let numeric = text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    text.parse::<f64>().ok().filter(|number| numeric && number.is_finite()).map(Kind::Float)
}

/// A date or time in one of the forms that Go's library accepts, as RFC3339Nano.
fn timestamp(text: &str) -> Option<String> {
    static FORM: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let clock = r"([Tt]| +)([0-9]{1,2}):([0-9]{1,2}):([0-9]{1,2})(?:[.,]([0-9]+))?(Z|[+-][0-9]{2}:[0-9]{2})?";
        Regex::new(&format!("^([0-9]{{4}})-([0-9]{{1,2}})-([0-9]{{1,2}})(?:{clock})?$")).ok()
    });
    if text.as_bytes().get(4) != Some(&b'-') {
        return None;
    }
    let parts = FORM.as_ref()?.captures(text)?;
    let part = |index: usize| parts.get(index).map_or("", |found| found.as_str());
    let number = |index: usize| part(index).parse::<i8>().unwrap_or(0);
    if matches!(part(4), "T" | "t") == part(9).is_empty() {
        return None;
    }
    let (year, month, day) = (part(1).parse().ok()?, number(2), number(3));
    let time = jiff::civil::DateTime::new(year, month, day, number(5), number(6), number(7), 0).ok()?;
    let fraction = part(8)[..part(8).len().min(9)].trim_end_matches('0');
    let point = if fraction.is_empty() { "" } else { "." };
    let zone = if matches!(part(9), "" | "+00:00" | "-00:00") { "Z" } else { part(9) };
    Some(format!("{time}{point}{fraction}{zone}"))
}
