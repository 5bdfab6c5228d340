//! Keeps text from acting on whatever shows it: a terminal, or the log of a CI system.
//!
//! orch's own colours and log commands travel in the same strings as a chart's text. They are marked with a number
//! that is drawn for each run, so that no other text can pass for them.

use std::fmt::Write;
use std::sync::LazyLock;

use regex::Regex;

static SEAL: LazyLock<String> = LazyLock::new(|| format!("\x1b[{};", rand::random::<u64>()));

/// `text` in a colour, which is a parameter of the terminal's `m` sequence.
pub fn coloured(code: u8, text: &str) -> String {
    format!("{seal}{code}m{text}{seal}0m", seal = *SEAL)
}

/// A log command of orch's own, which [`apply`] lets through. It must hold no text from elsewhere.
pub fn own(command: &str) -> String {
    let codes: Vec<String> = command.bytes().map(|byte| byte.to_string()).collect();
    format!("{}{}p", *SEAL, codes.join(";"))
}

/// `text` as it may be shown. Foreign colours are dropped, other control characters are spelled out, and log commands
/// are broken by a backslash.
pub fn apply(text: &str) -> String {
    let mut pieces = text.split(SEAL.as_str());
    let mut out = defused(pieces.next().unwrap_or_default());
    for piece in pieces {
        let end = piece.find(['m', 'p']).unwrap_or(piece.len());
        let (codes, rest) = piece.split_at(end);
        match rest.chars().next() {
            Some('m') => _ = write!(out, "\x1b[{codes}m"),
            _ => out.extend(codes.split(';').filter_map(|code| code.parse::<u8>().ok()).map(char::from)),
        }
        out += &defused(rest.get(1..).unwrap_or_default());
    }
    out
}

fn defused(text: &str) -> String {
    static COLOUR: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*m").ok());
    // GitHub Actions reads `::name::` at the start of a line, and `##[name]` anywhere. Azure Pipelines and TeamCity
    // put their own name before the bracket.
    static COMMAND: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?m)^([^\S\n]*)(::[A-Za-z].*?::)|(##(?i:vso|teamcity)?)(\[)").ok());
    let is_control = |letter: char| letter.is_control() && !matches!(letter, '\n' | '\t');

    let mut text = text.to_owned();
    if let Some(colour) = COLOUR.as_ref().filter(|_| text.contains(is_control)) {
        let plain = colour.replace_all(&text, "").replace("\r\n", "\n");
        text.clear();
        for letter in plain.chars() {
            if is_control(letter) { text.extend(letter.escape_default()) } else { text.push(letter) }
        }
    }
    // One command may stand within another.
    while let Some(command) = COMMAND.as_ref().filter(|command| command.is_match(&text)) {
        text = command.replace_all(&text, "${1}${3}\\${2}${4}").into_owned();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_neither_steers_a_terminal_nor_commands_a_log() {
        for (text, shown) in [
            ("a\tb\r\nnaïve ::1 and ::a::b\n  ::1 localhost", "a\tb\nnaïve ::1 and ::a::b\n  ::1 localhost"),
            ("\x1b[1;31mred\x1b[0m", "red"),
            ("\x1b]0;title\x07\x1b[2J\u{9b}2J", r"\u{1b}]0;title\u{7}\u{1b}[2J\u{9b}2J"),
            ("fine\r::error::x", r"fine\r::error::x"),
            ("a\n \u{a0}::error file=a::x", "a\n \u{a0}\\::error file=a::x"),
            ("\x1b[0m::add-mask::x", r"\::add-mask::x"),
            ("::error ##[group]::x", r"\::error ##\[group]::x"),
            ("a ##[error]b ##vso[task.x]c ##teamcity[d]", r"a ##\[error]b ##vso\[task.x]c ##teamcity\[d]"),
            ("\x1b[0Ksection_end:1:a\r\x1b[0K", r"\u{1b}[0Ksection_end:1:a\r\u{1b}[0K"),
        ] {
            assert_eq!(apply(text), shown);
        }
    }

    #[test]
    fn own_colours_and_commands_pass_around_foreign_text() {
        let text = format!("{}{}\n{}", own("::group::"), coloured(1, "\x1b[2Jmap"), own("\x1b[0Kend\r"));
        assert_eq!(apply(&text), "::group::\x1b[1m\\u{1b}[2Jmap\x1b[0m\n\x1b[0Kend\r");
    }
}
