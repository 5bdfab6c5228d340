//! Chooses how a string is written, so that it reads back the same in YAML 1.1 and 1.2.

use super::{Dialect, resolve};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    SingleQuoted,
    DoubleQuoted,
    Literal,
}

pub fn choose(text: &str, dialect: Dialect) -> Style {
    let follows = |first: fn(char) -> bool, second: fn(char) -> bool| {
        text.chars().zip(text.chars().skip(1)).any(|(a, b)| first(a) && second(b))
    };
    let has_break = text.contains(is_break);
    let may_stand_raw = |c| is_printable(c) || c == '\t' && dialect == Dialect::V3;
    let needs_escapes = !text.chars().all(may_stand_raw) || has_break && follows(|c| c == ' ', is_break);
    if text.contains('\n') {
        return if needs_escapes || text.ends_with(' ') { Style::DoubleQuoted } else { Style::Literal };
    }
    if needs_escapes
        || text.contains('\t')
        || reads_as_another_type(text)
        || has_break && follows(is_break, |c| c == ' ')
    {
        Style::DoubleQuoted
    } else if has_break || reads_as_syntax(text) {
        Style::SingleQuoted
    } else {
        Style::Plain
    }
}

pub fn is_break(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

pub fn is_printable(c: char) -> bool {
    matches!(c, '\n' | ' '..='~' | '\u{a0}'..='\u{d7ff}' | '\u{e000}'..='\u{fffd}') && c != '\u{feff}'
}

fn reads_as_another_type(text: &str) -> bool {
    resolve::non_string(text, Dialect::V3).is_some() || resolve::old_boolean(text).is_some() || is_base_60(text)
}

/// Such as `1:30`, a number in YAML 1.1.
fn is_base_60(text: &str) -> bool {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    whole.split_once(':').is_some_and(|(first, rest)| {
        first.starts_with(|c: char| c.is_ascii_digit())
            && digits(first)
            && digits(fraction)
            && rest.split(':').all(|part| matches!(part.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']))
    })
}

fn reads_as_syntax(text: &str) -> bool {
    text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || ["---", "...", "- ", "? "].iter().any(|start| text.starts_with(start))
        || matches!(text, "-" | "?")
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
}
