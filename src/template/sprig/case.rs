//! Changing the case of letters and the style of names.

use crate::template::functions::{Function, ok};

pub(super) const FUNCTIONS: &[Function] = &[
    ("upper", "s", |a| ok(a.text(0).chars().map(upper).collect::<String>())),
    ("lower", "s", |a| ok(a.text(0).chars().map(lower).collect::<String>())),
    ("title", "s", |a| ok(map_word_starts(&a.text(0), separates_words, upper))),
    ("untitle", "s", |a| ok(map_word_starts(&a.text(0), char::is_whitespace, lower))),
    ("swapcase", "s", |a| {
        ok(a.text(0).chars().map(|c| if c.is_lowercase() { upper(c) } else { lower(c) }).collect::<String>())
    }),
    ("initials", "s", |a| ok(initials(a.bytes(0)))),
    ("camelcase", "s", |a| ok(pascal_case(&a.text(0)))),
    ("snakecase", "s", |a| ok(connected(&a.text(0), '_'))),
    ("kebabcase", "s", |a| ok(connected(&a.text(0), '-'))),
];

/// Go maps one character to one, so `ß` stays.
fn upper(c: char) -> char {
    let mut mapped = c.to_uppercase();
    if mapped.len() == 1 { mapped.next().unwrap_or(c) } else { c }
}

fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

fn separates_words(c: char) -> bool {
    if c.is_ascii() { !c.is_ascii_alphanumeric() && c != '_' } else { c.is_whitespace() }
}

fn map_word_starts(text: &str, separates: fn(char) -> bool, map: fn(char) -> char) -> String {
    let previous = std::iter::once(' ').chain(text.chars());
    previous.zip(text.chars()).map(|(previous, c)| if separates(previous) { map(c) } else { c }).collect()
}

/// Sprig takes each byte for a character here.
fn initials(text: &[u8]) -> String {
    let words = text.split(|byte| char::from(*byte).is_whitespace());
    words.filter_map(|word| word.first().copied().map(char::from)).collect()
}

fn is_connector(c: char) -> bool {
    c == '-' || c == '_' || c.is_whitespace()
}

fn pascal_case(text: &str) -> String {
    let body = text.trim_start_matches(is_connector);
    let mut out = text[..text.len() - body.len()].to_owned();
    let mut chars = body.chars();
    // Sprig repeats the last character of a text that has only connectors.
    let Some(mut held) = chars.next().map(upper) else { return text.chars().chain(text.chars().next_back()).collect() };
    // A word that begins in capitals is lowered; one in mixed case keeps its humps.
    let mut in_capitals = body.starts_with(char::is_uppercase);
    for c in chars {
        if is_connector(held) && !is_connector(c) {
            (held, in_capitals) = (upper(c), c.is_uppercase());
            continue;
        }
        out.push(held);
        in_capitals &= c.is_uppercase();
        held = if in_capitals { lower(c) } else { c };
    }
    out.push(held);
    out
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Connector,
    Punctuation,
    Capitalised,
    Letters,
    Digits,
    Other,
}

fn class(c: char) -> Class {
    match c {
        _ if is_connector(c) => Class::Connector,
        _ if c.is_ascii_punctuation() && !"$+<=>^`|~".contains(c) => Class::Punctuation,
        _ if c.is_uppercase() => Class::Capitalised,
        '\u{3400}'..='\u{4d85}' | '\u{4e00}'..='\u{9fcc}' | '\u{20000}'..='\u{2b81d}' => Class::Other,
        _ if c.is_alphabetic() => Class::Letters,
        _ if c.is_numeric() => Class::Digits,
        _ => Class::Other,
    }
}

/// Runs of one class. A capital takes the letters after it, so `HTTPServer` is two words.
fn words(mut rest: &str) -> impl Iterator<Item = (Class, &str)> {
    std::iter::from_fn(move || {
        let kind = class(rest.chars().next()?);
        let run = |text: &str, kind| text.find(|c| class(c) != kind).unwrap_or(text.len());
        let mut length = run(rest, kind);
        if kind == Class::Capitalised && rest[length..].starts_with(|c| class(c) == Class::Letters) {
            length = match rest[..length].char_indices().next_back() {
                Some((last @ 1.., _)) => last,
                _ => length + run(&rest[length..], Class::Letters),
            };
        }
        let (word, after) = rest.split_at(length);
        rest = after;
        Some((kind, word))
    })
}

fn connected(text: &str, connector: char) -> String {
    let write = |out: &mut String, (_, word): (Class, &str)| {
        out.extend(word.chars().map(|c| if is_connector(c) { connector } else { lower(c) }))
    };
    let continues_number = |word: &(Class, &str)| matches!(word.0, Class::Letters | Class::Digits);
    let needs_connector = |word: &(Class, &str)| !matches!(word.0, Class::Connector | Class::Punctuation);
    let (mut out, mut words) = (String::new(), words(text).peekable());
    while let Some(word) = words.next() {
        write(&mut out, word);
        if !needs_connector(&word) {
            continue;
        }
        // A number ends the word before it, as in `http2_server`, unless small letters follow, as in `http_2xx`.
        let number = words.next_if(|next| word.0 != Class::Digits && next.0 == Class::Digits);
        if let Some(number) = number {
            out.extend(words.peek().is_some_and(continues_number).then_some(connector));
            write(&mut out, number);
        }
        if number.is_some() || word.0 == Class::Digits {
            std::iter::from_fn(|| words.next_if(continues_number)).for_each(|word| write(&mut out, word));
        }
        out.extend(words.peek().is_some_and(needs_connector).then_some(connector));
    }
    out
}
