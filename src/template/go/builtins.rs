//! The functions that every Go template has.

use std::cmp::Ordering;
use std::fmt::Write;

use bstr::ByteSlice;

use super::tree::Callee;
use super::{Args, Data, IntType, List, Signature, fmt, literal};
use crate::diagnostic::{Diagnostic, Result};

pub(super) type Builtin = fn(&Args) -> Result<Data>;

const FUNCTIONS: &[(&str, &str, Builtin)] = &[
    ("not", "a", |a| Ok((!a.get(0).is_true()).into())),
    ("len", "a", length),
    ("index", "aa*", |a| a.rest(1).iter().try_fold(a.get(0), |item, key| index(&item, key))),
    ("slice", "aa*", slice),
    ("call", "aa*", |a| Err(Diagnostic::new(format!("needs a function, but got {}", a.get(0).type_name())))),
    ("eq", "aaa*", equals_any),
    ("ne", "aa", |a| Ok((!equal(&a.get(0), &a.get(1))?).into())),
    ("lt", "aa", |a| Ok((order(a)? == Some(Ordering::Less)).into())),
    ("le", "aa", |a| Ok(order(a)?.is_some_and(Ordering::is_le).into())),
    ("gt", "aa", |a| Ok(order(a)?.is_none_or(Ordering::is_gt).into())),
    ("ge", "aa", |a| Ok(order(a)?.is_none_or(Ordering::is_ge).into())),
    ("print", "a*", |a| fmt::sprint(a.rest(0)).map(Data::from)),
    ("println", "a*", |a| fmt::sprintln(a.rest(0)).map(Data::from)),
    ("printf", "sa*", |a| fmt::sprintf(a.bytes(0), a.rest(1)).map(Data::from)),
    ("html", "a*", |a| Ok(escape_html(&printed(a)?).into())),
    ("js", "a*", |a| Ok(escape_js(&printed(a)?).into())),
    ("urlquery", "a*", |a| Ok(escape_query(&printed(a)?).into())),
];

pub(super) fn find(word: &str) -> Option<(&'static str, Signature, Callee)> {
    match word {
        "and" => Some(("and", Signature("aa*"), Callee::Logic { stops_at: false })),
        "or" => Some(("or", Signature("aa*"), Callee::Logic { stops_at: true })),
        _ => FUNCTIONS
            .iter()
            .find(|entry| entry.0 == word)
            .map(|entry| (entry.0, Signature(entry.1), Callee::Builtin(entry.2))),
    }
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.iter().map(|entry| entry.0).chain(["and", "or"])
}

fn length(args: &Args) -> Result<Data> {
    let length = match args.get(0) {
        Data::Str(bytes) => bytes.len(),
        Data::List(list) => list.len(),
        Data::Map(map) => map.len(),
        other => {
            return Err(Diagnostic::new(format!("needs a string, a list or a map, but got {}", other.type_name())));
        }
    };
    Ok(Data::int(length as i64))
}

fn position(key: &Data, bound: usize) -> Result<usize> {
    let Some(number) = integer(key) else {
        return Err(Diagnostic::new(format!("a position must be an integer, but is {}", key.type_name())));
    };
    let position = usize::try_from(number).ok().filter(|position| *position < bound);
    position.ok_or_else(|| Diagnostic::new(format!("position {number} is out of range")))
}

fn index(item: &Data, key: &Data) -> Result<Data> {
    match (item, key) {
        (Data::List(list), _) => Ok(list.items()[position(key, list.len())?].clone()),
        (Data::Str(bytes), _) => Ok(Data::Int(bytes[position(key, bytes.len())?].into(), IntType::Byte)),
        (Data::Map(map), Data::Str(key)) => Ok(map.get(key).unwrap_or_else(|| map.zero())),
        (Data::Map(_), _) => Err(Diagnostic::new(format!("a key must be a string, but is {}", key.type_name()))),
        (Data::Nil, _) => Err(Diagnostic::new("cannot look into a value that is null or missing")
            .hint("`dig` and `get` take a default for a missing path")),
        _ => Err(Diagnostic::new(format!("cannot look into a value of type {}", item.type_name()))),
    }
}

fn slice(args: &Args) -> Result<Data> {
    let bounds = |length: usize| {
        let bound =
            |index: usize, default| args.rest(index).first().map_or(Ok(default), |key| position(key, length + 1));
        match (bound(1, 0)?, bound(2, length)?, bound(3, length)?) {
            (start, end, capacity) if start <= end && end <= capacity && args.rest(4).is_empty() => Ok(start..end),
            _ => Err(Diagnostic::new("takes up to three positions in rising order")),
        }
    };
    match args.get(0) {
        Data::Str(bytes) => Ok(bytes[bounds(bytes.len())?].into()),
        Data::List(list) => Ok(List::new(list.type_name(), list.items()[bounds(list.len())?].to_vec()).into()),
        other => Err(Diagnostic::new(format!("needs a string or a list, but got {}", other.type_name()))),
    }
}

fn integer(data: &Data) -> Option<i128> {
    match data {
        Data::Int(number, _) => Some((*number).into()),
        Data::Uint(number) => Some((*number).into()),
        _ => None,
    }
}

fn incomparable(a: &Data, b: &Data) -> Diagnostic {
    let error = Diagnostic::new(format!("cannot compare {} with {}", a.type_name(), b.type_name()));
    match (a, b) {
        (Data::List(_) | Data::Map(_), _) => error.hint("use `deepEqual` or `empty`"),
        _ => error.hint("convert one side with `int`, `float64` or `toString`"),
    }
}

fn equals_any(args: &Args) -> Result<Data> {
    for other in args.rest(1) {
        if equal(&args.get(0), other)? {
            return Ok(true.into());
        }
    }
    Ok(false.into())
}

fn equal(a: &Data, b: &Data) -> Result<bool> {
    let is_nil = |data: &Data| data.is_nil() || matches!(data, Data::List(list) if list.is_nil());
    match (a, b) {
        (Data::Int(..) | Data::Uint(_), Data::Int(..) | Data::Uint(_)) => Ok(integer(a) == integer(b)),
        (Data::Nil, _) | (_, Data::Nil) => Ok(is_nil(a) == is_nil(b)),
        (Data::List(_), Data::List(_)) if is_nil(a) || is_nil(b) => Ok(is_nil(a) == is_nil(b)),
        (Data::List(_) | Data::Map(_), _) => Err(incomparable(a, b)),
        _ if a.kind() != b.kind() => Err(incomparable(a, b)),
        _ => a.check_bounded().map(|()| a.deep_equal(b)),
    }
}

/// None when a float is not a number.
fn order(args: &Args) -> Result<Option<Ordering>> {
    match (&args.get(0), &args.get(1)) {
        (Data::Float(a), Data::Float(b)) => Ok(a.partial_cmp(b)),
        (Data::Str(a), Data::Str(b)) => Ok(Some(a.cmp(b))),
        (a, b) => integer(a).zip(integer(b)).map(|(a, b)| Some(a.cmp(&b))).ok_or_else(|| incomparable(a, b)),
    }
}

fn printed(args: &Args) -> Result<Vec<u8>> {
    let visible = |data: &Data| if data.is_nil() { "<no value>".into() } else { data.clone() };
    fmt::sprint(&args.rest(0).iter().map(visible).collect::<Vec<_>>())
}

fn escape_html(text: &[u8]) -> Vec<u8> {
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&#34;"), ("'", "&#39;"), ("\0", "\u{fffd}")];
    entities.iter().fold(text.to_vec(), |text, (plain, entity)| text.replace(plain, entity))
}

fn escape_js(text: &[u8]) -> String {
    let mut out = String::new();
    for c in text.chars() {
        let _ = match c {
            '\\' | '\'' | '"' => write!(out, "\\{c}"),
            _ if "<>&=".contains(c) || c != '\x7f' && !literal::is_printable(c) => write!(out, "\\u{:04X}", c as u32),
            _ => out.write_char(c),
        };
    }
    out
}

fn escape_query(text: &[u8]) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b' ');
    percent_encoding::percent_encode(text, RESERVED).to_string().replace(' ', "+")
}
