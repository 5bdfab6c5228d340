//! Cutting, joining and quoting strings. Positions count bytes, as in Go.

use bstr::ByteSlice;

use crate::diagnostic::Result;
use crate::template::functions::{Call, Function, fail, ok};
use crate::template::go::{Bytes, Data, List, budget, fmt, quote};

pub(super) const FUNCTIONS: &[Function] = &[
    ("hello", "", |_| ok("Hello!")),
    ("trim", "s", |a| ok(a.bytes(0).trim())),
    ("trimAll trimall", "ss", trim_all),
    ("trimPrefix", "ss", |a| ok(a.bytes(1).strip_prefix(a.bytes(0)).unwrap_or(a.bytes(1)))),
    ("trimSuffix", "ss", |a| ok(a.bytes(1).strip_suffix(a.bytes(0)).unwrap_or(a.bytes(1)))),
    ("contains", "ss", |a| ok(a.bytes(1).contains_str(a.bytes(0)))),
    ("hasPrefix", "ss", |a| ok(a.bytes(1).starts_with(a.bytes(0)))),
    ("hasSuffix", "ss", |a| ok(a.bytes(1).ends_with(a.bytes(0)))),
    ("trunc", "is", trunc),
    ("substr", "iis", substr),
    ("abbrev", "is", |a| ok(abbreviate(a.bytes(1), 0, a.int(0)))),
    ("abbrevboth", "iis", |a| ok(abbreviate(a.bytes(2), a.int(0), a.int(1)))),
    ("repeat", "is", |a| ok(repeat(a.bytes(1), a.int(0))?)),
    ("nospace", "s", nospace),
    ("wrap", "is", |a| ok(wrap(a.bytes(1), a.int(0), b"\n", false)?)),
    ("wrapWith", "iss", |a| ok(wrap(a.bytes(2), a.int(0), a.bytes(1), true)?)),
    ("quote", "a*", |a| ok(join_printed(a.rest(0), b" ", |item| Ok(quote(&fmt::stringify(item)?).into()))?)),
    ("squote", "a*", |a| ok(join_printed(a.rest(0), b" ", |item| Ok([b"'", &*fmt::display(item)?, b"'"].concat()))?)),
    ("cat", "a*", |a| ok(join_printed(a.rest(0), b" ", |item| Ok(fmt::display(item)?.to_vec()))?)),
    ("join", "sa", |a| ok(join_printed(&as_items(a.get(1)), a.bytes(0), |item| Ok(fmt::stringify(item)?.to_vec()))?)),
    ("indent", "is", |a| ok(&indent_all(a.int(0), a.bytes(1))?[1..])),
    ("nindent", "is", |a| ok(indent_all(a.int(0), a.bytes(1))?)),
    ("replace", "sss", |a| ok(replace(a.bytes(2), a.bytes(0), a.bytes(1))?)),
    ("plural", "ssi", |a| ok(a.get(usize::from(a.int(2) != 1)))),
    ("toString", "a", |a| ok(fmt::stringify(&a.get(0))?)),
    ("toStrings", "a", |a| ok(string_list(printed_items(a.get(0))?))),
    ("sortAlpha", "a", sort_alpha),
    ("splitList", "ss", |a| ok(string_list(split(a.bytes(1), a.bytes(0), -1)?))),
    ("split", "ss", |a| ok(numbered(split(a.bytes(1), a.bytes(0), -1)?))),
    ("splitn", "sis", |a| ok(numbered(split(a.bytes(2), a.bytes(0), a.int(1))?))),
];

fn trim_all(call: &Call) -> Result<Data> {
    let set = call.text(0);
    ok(call.bytes(1).trim_with(|c| set.contains(c)))
}

fn trunc(call: &Call) -> Result<Data> {
    let text = call.bytes(1);
    let count = text.len().min(call.int(0).unsigned_abs() as usize);
    ok(if call.int(0) < 0 { &text[text.len() - count..] } else { &text[..count] })
}

fn substr(call: &Call) -> Result<Data> {
    let (start, end, text) = (call.int(0), call.int(1), call.bytes(2));
    let part = match (usize::try_from(start), usize::try_from(end)) {
        (Err(_), end) => end.ok().and_then(|end| text.get(..end)),
        (Ok(start), end) => text.get(start..end.unwrap_or(usize::MAX).min(text.len())),
    };
    part.map_or_else(|| fail(format!("{start} to {end} is out of range for a string of {} bytes", text.len())), ok)
}

/// At most `width` bytes around `offset`, with dots for what is left out.
fn abbreviate(text: &[u8], offset: i64, width: i64) -> Vec<u8> {
    if width < 4 || offset > 0 && width < 7 || text.len() as i64 <= width {
        return text.to_vec();
    }
    let (width, kept) = (width as usize, width as usize - 3);
    let offset = (offset.max(0) as usize).min(text.len() - kept);
    match offset {
        0..=4 => [&text[..kept], b"..."].concat(),
        _ if offset + kept < text.len() => [b"...", &text[offset..offset + width - 6], b"..."].concat(),
        _ => [b"...", &text[offset..]].concat(),
    }
}

fn repeat(text: &[u8], count: i64) -> Result<Vec<u8>> {
    let Ok(count) = usize::try_from(count) else { return fail(format!("the count {count} is negative")) };
    budget::check_output(text.len().saturating_mul(count))?;
    Ok(text.repeat(count))
}

/// Sprig takes each byte for a character here, which garbles text outside ASCII once it holds a space.
fn nospace(call: &Call) -> Result<Data> {
    let kept: String = call.bytes(0).iter().map(|byte| char::from(*byte)).filter(|c| !c.is_whitespace()).collect();
    if kept.chars().count() == call.bytes(0).len() { Ok(call.get(0)) } else { ok(kept) }
}

fn wrap(mut rest: &[u8], width: i64, line_break: &[u8], cuts_words: bool) -> Result<Vec<u8>> {
    let (width, line_break) = (width.max(1) as usize, if line_break.is_empty() { b"\n" } else { line_break });
    let mut out = Vec::new();
    while rest.len() > width {
        let (end, next) = match rest[..=width].rfind_byte(b' ') {
            _ if rest[0] == b' ' => {
                rest = &rest[1..];
                continue;
            }
            Some(space) => (space, space + 1),
            None if cuts_words => (width, width),
            None => match rest.find_byte(b' ') {
                Some(space) => (space, space + 1),
                None => break,
            },
        };
        out.extend([&rest[..end], line_break].concat());
        budget::check_output(out.len())?;
        rest = &rest[next..];
    }
    out.extend(rest);
    Ok(out)
}

/// Prints and joins all that is not nil.
fn join_printed(items: &[Data], separator: &[u8], print: fn(&Data) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    budget::spend(items.len());
    for (index, item) in items.iter().filter(|item| !item.is_nil()).enumerate() {
        out.extend(if index > 0 { separator } else { b"" });
        out.extend(print(item)?);
        budget::check_output(out.len())?;
    }
    Ok(out)
}

fn as_items(data: Data) -> Vec<Data> {
    match data {
        Data::List(list) => list.items().to_vec(),
        other => vec![other],
    }
}

fn printed_items(data: Data) -> Result<Vec<Bytes>> {
    data.check_bounded()?;
    as_items(data).iter().filter(|item| !item.is_nil()).map(fmt::stringify).collect()
}

pub(super) fn string_list(items: impl IntoIterator<Item = impl Into<Data>>) -> List {
    List::new(List::STRINGS, items.into_iter().map(Into::into).collect())
}

fn sort_alpha(call: &Call) -> Result<Data> {
    if let Data::List(list) = call.get(0)
        && list.type_name() == List::STRINGS
    {
        budget::spend(list.len());
        list.sort_strings();
        return Ok(Data::List(list));
    }
    let mut items = if call.get(0).is_nil() { vec!["<nil>".into()] } else { printed_items(call.get(0))? };
    items.sort();
    ok(string_list(items))
}

/// The text on a new line, with every line indented.
fn indent_all(spaces: i64, text: &[u8]) -> Result<Vec<u8>> {
    replace(&[b"\n", text].concat(), b"\n", &[b"\n", &repeat(b" ", spaces)?[..]].concat())
}

fn characters(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.char_indices().map(|(start, end, _)| &text[start..end])
}

fn replace(text: &[u8], old: &[u8], new: &[u8]) -> Result<Vec<u8>> {
    budget::check_output(text.find_iter(old).count().saturating_mul(new.len()))?;
    if !old.is_empty() {
        return Ok(text.replace(old, new));
    }
    Ok(characters(text).flat_map(|character| [new, character]).chain([new]).flatten().copied().collect())
}

/// At most `count` parts, or all of them if it is negative.
fn split<'a>(text: &'a [u8], separator: &[u8], count: i64) -> Result<Vec<&'a [u8]>> {
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    budget::check_items(text.find_iter(separator).count().min(count))?;
    if !separator.is_empty() {
        return Ok(text.splitn_str(count, separator).collect());
    }
    let part = |(index, (start, end, _))| if index + 1 == count { &text[start..] } else { &text[start..end] };
    Ok(text.char_indices().enumerate().take(count).map(part).collect())
}

fn numbered(parts: Vec<&[u8]>) -> Data {
    Data::string_map(parts.into_iter().enumerate().map(|(index, part)| (format!("_{index}"), part)))
}
