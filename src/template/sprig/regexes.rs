//! Regular expressions in Go's syntax, translated for the `regex` crate.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use regex::bytes::{Captures, Regex};

use super::strings::string_list;
use crate::diagnostic::{Diagnostic, Result};
use crate::template::functions::{Call, Function, ok};
use crate::template::go::{Data, List, budget};

pub(super) const FUNCTIONS: &[Function] = &[
    ("regexMatch mustRegexMatch", "ss", |a| {
        a.or_lenient(compile(a).map(|regex| regex.is_match(a.bytes(1)).into()), false)
    }),
    ("regexFind mustRegexFind", "ss", |a| ok(compile(a)?.find(a.bytes(1)).map_or(&b""[..], |found| found.as_bytes()))),
    ("regexFindAll mustRegexFindAll", "ssi", find_all),
    ("regexReplaceAll mustRegexReplaceAll", "sss", |a| replace(a, true)),
    ("regexReplaceAllLiteral mustRegexReplaceAllLiteral", "sss", |a| replace(a, false)),
    ("regexSplit mustRegexSplit", "ssi", split),
    ("regexQuoteMeta", "s", |a| ok(quote_meta(&a.text(0)))),
];

const KEPT_PATTERNS: usize = 256;

#[derive(Default)]
pub(super) struct Patterns(Mutex<HashMap<String, Arc<Regex>>>);

fn compile(call: &Call) -> Result<Arc<Regex>> {
    let pattern = call.text(0);
    let known = || call.context.engine.caches.patterns.0.lock().unwrap_or_else(PoisonError::into_inner);
    budget::spend(call.bytes(1).len() / 32);
    if let Some(regex) = known().get(&*pattern) {
        return Ok(regex.clone());
    }
    budget::spend(200);
    let regex = Arc::new(Regex::new(&translate(&pattern)).map_err(|error| {
        let reason = error.to_string();
        let reason = reason.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Diagnostic::new(format!("`{pattern}` is not a regular expression: {reason}"))
    })?);
    let mut known = known();
    if known.len() >= KEPT_PATTERNS {
        known.clear();
    }
    known.insert(pattern.into_owned(), regex.clone());
    Ok(regex)
}

/// Go's `\d`, `\s`, `\w` and `\b` know only ASCII, and it takes more characters literally.
pub fn translate(pattern: &str) -> String {
    let (mut out, mut rest, mut in_class) = (String::new(), pattern, false);
    let literal = |c: char| format!("\\x{{{:x}}}", c as u32);
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        match c {
            '\\' => out += &translate_escape(&mut rest),
            '[' if in_class && rest.starts_with(':') && rest.contains(":]") => {
                out.extend(["[", take_through(&mut rest, ":]")])
            }
            '[' | '&' | '~' if in_class => out += &literal(c),
            '-' if in_class && (out.ends_with('-') || is_class_escape(rest)) => out += &literal(c),
            '[' => {
                in_class = true;
                let opening = ["^]", "^", "]"].into_iter().find(|start| rest.starts_with(start)).unwrap_or_default();
                out.extend(["[", opening]);
                rest = &rest[opening.len()..];
            }
            '{' if !in_class && is_repetition(rest) => out.extend(["{", take_through(&mut rest, "}")]),
            '{' | '}' => out += &literal(c),
            _ => {
                in_class &= c != ']';
                out.push(c);
            }
        }
    }
    out
}

fn take_through<'a>(rest: &mut &'a str, end: &str) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(end).map_or(0, |at| at + end.len()));
    taken
}

fn is_class_escape(text: &str) -> bool {
    text.strip_prefix('\\').is_some_and(|after| after.starts_with(['d', 's', 'w', 'D', 'S', 'W']))
}

fn is_repetition(after_brace: &str) -> bool {
    let after = after_brace.trim_start_matches(|c: char| c.is_ascii_digit());
    after.len() < after_brace.len()
        && after.strip_prefix(',').unwrap_or(after).trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('}')
}

fn translate_escape(rest: &mut &str) -> String {
    let Some(letter) = rest.chars().next() else { return "\\".to_owned() };
    let whole = *rest;
    *rest = &rest[letter.len_utf8()..];
    match letter {
        'd' | 's' | 'w' | 'D' | 'S' | 'W' => {
            let members = match letter.to_ascii_lowercase() {
                'd' => "0-9",
                's' => "\\t\\n\\f\\r ",
                _ => "0-9A-Za-z_",
            };
            // A dash after a class is a plain dash.
            let dash = rest.strip_prefix('-').map(|after| *rest = after).map_or("", |()| "\\-");
            format!("[{}{members}]{dash}", if letter.is_uppercase() { "^" } else { "" })
        }
        'b' | 'B' => format!("(?-u:\\{letter})"),
        'Q' => {
            let quoted;
            (quoted, *rest) = rest.split_once("\\E").unwrap_or((rest, ""));
            regex::escape(quoted)
        }
        'p' | 'P' | 'x' if rest.starts_with('{') => {
            let name;
            (name, *rest) = rest.split_once('}').unwrap_or((rest, ""));
            format!("\\{letter}{name}}}")
        }
        '0'..='7' if letter == '0' || rest.starts_with(|c: char| c.is_digit(8)) => {
            let digits;
            (digits, *rest) = whole.split_at(whole.chars().take(3).take_while(|c| c.is_digit(8)).count());
            format!("\\x{{{:x}}}", u32::from_str_radix(digits, 8).unwrap_or(0))
        }
        '<' | '>' => letter.to_string(),
        _ => format!("\\{letter}"),
    }
}

/// Go never matches the empty string inside a character.
fn matches<'a>(regex: &'a Regex, text: &'a [u8]) -> impl Iterator<Item = Captures<'a>> {
    let inside_character = |found: &Captures| {
        found.get_match().is_empty() && text.get(found.get_match().start()).is_some_and(|byte| byte & 0xc0 == 0x80)
    };
    regex.captures_iter(text).filter(move |found| !inside_character(found)).inspect(|_| budget::spend(2))
}

fn limit(call: &Call) -> usize {
    usize::try_from(call.int(2)).unwrap_or(usize::MAX)
}

fn find_all(call: &Call) -> Result<Data> {
    let mut found = Vec::new();
    for captures in matches(&*compile(call)?, call.bytes(1)).take(limit(call)) {
        found.push(captures.get_match().as_bytes().into());
        budget::check_items(found.len())?;
    }
    ok(List::nil_if_empty(List::STRINGS, found))
}

fn replace(call: &Call, expands: bool) -> Result<Data> {
    let (text, mut out, mut done) = (call.bytes(1), Vec::new(), 0);
    for captures in matches(&*compile(call)?, text) {
        out.extend(&text[done..captures.get_match().start()]);
        if expands {
            captures.expand(call.bytes(2), &mut out)
        } else {
            out.extend(call.bytes(2))
        }
        done = captures.get_match().end();
        budget::check_output(out.len())?;
    }
    out.extend(&text[done..]);
    ok(out)
}

fn split(call: &Call) -> Result<Data> {
    let (regex, text) = (compile(call)?, call.bytes(1));
    if limit(call) == 0 {
        return ok(List::nil_if_empty(List::STRINGS, Vec::new()));
    }
    let (mut parts, mut start, mut end) = (Vec::new(), 0, 0);
    for found in matches(&regex, text).take(limit(call)).map(|captures| captures.get_match()) {
        if parts.len() + 1 >= limit(call) {
            break;
        }
        end = found.start();
        parts.extend((found.end() != 0).then(|| &text[start..end]));
        start = found.end();
        budget::check_items(parts.len())?;
    }
    if end != text.len() || text.is_empty() && !call.bytes(0).is_empty() {
        parts.push(&text[start..]);
    }
    ok(string_list(parts))
}

fn quote_meta(text: &str) -> String {
    text.chars().flat_map(|c| "\\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c])).collect()
}
