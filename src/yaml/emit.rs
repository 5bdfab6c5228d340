//! Writes values byte for byte as helmfile's `toYaml` does, since people hash that output.

use std::fmt::Write;

use base64::Engine;

use super::scalar_style::{self, Style, is_break, is_printable};
use super::{Dialect, key_order, resolve};
use crate::value::{Key, Kind, Map, Value, format_float};

const INDENT: usize = 2;
/// A longer key is written in the `? key` form.
const LONGEST_SIMPLE_KEY: usize = 128;
const BASE64_LINE: usize = 70;
/// Past this column the older library breaks a scalar at its next space.
const FOLDED_WIDTH: usize = 80;

/// The value with sorted keys and a final newline. Both dialects read it back the same, dates aside.
pub fn emit(value: &Value) -> String {
    emit_as(value, Dialect::V3)
}

/// The same in the layout of one library. The older one folds long text, and does not indent a list under its key.
pub fn emit_as(value: &Value, dialect: Dialect) -> String {
    let mut writer = Writer { out: String::new(), dialect, folds: dialect == Dialect::V2 };
    match &value.kind {
        Kind::List(_) | Kind::Map(_) => writer.node(&value.kind, 0),
        scalar => writer.node(scalar, INDENT),
    }
    writer.start_line(0);
    writer.out
}

struct Writer {
    out: String,
    dialect: Dialect,
    folds: bool,
}

impl Writer {
    /// Writes from the current position. Further lines begin at `indent`.
    fn node(&mut self, kind: &Kind, indent: usize) {
        match kind {
            Kind::Null => self.out.push_str("null"),
            Kind::Bool(flag) => self.out.push_str(&flag.to_string()),
            Kind::Int(number) => self.out.push_str(&number.to_string()),
            Kind::Uint(number) => self.out.push_str(&number.to_string()),
            Kind::Float(number) => self.out.push_str(match format_float(*number).as_str() {
                "NaN" => ".nan",
                "+Inf" => ".inf",
                "-Inf" => "-.inf",
                finite => finite,
            }),
            Kind::Time(time) => self.out.push_str(time),
            Kind::Str(text) => self.string(text, indent),
            Kind::Bytes(bytes) => self.binary(bytes, indent),
            Kind::List(items) if items.is_empty() => self.out.push_str("[]"),
            Kind::Map(map) if map.is_empty() => self.out.push_str("{}"),
            Kind::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        self.start_line(indent);
                    }
                    self.out.push_str("- ");
                    self.node(&item.kind, indent + INDENT);
                }
            }
            Kind::Map(map) => self.map(map, indent),
        }
    }

    fn map(&mut self, map: &Map, indent: usize) {
        for (index, (key, value)) in key_order::sorted(map, self.dialect).into_iter().enumerate() {
            if index > 0 {
                self.start_line(indent);
            }
            let mut inner = indent + INDENT;
            if key.text.len() > LONGEST_SIMPLE_KEY || key.text.contains(is_break) {
                self.out.push_str("? ");
                self.key(key, inner);
                self.start_line(indent);
                self.out.push_str(": ");
            } else {
                let folds = std::mem::replace(&mut self.folds, false);
                self.key(key, inner);
                self.folds = folds;
                self.out.push(':');

                if self.dialect == Dialect::V2 && value.as_list().is_some() {
                    inner = indent;
                }
                let is_block = value.as_list().is_some_and(|items| !items.is_empty())
                    || value.as_map().is_some_and(|entries| !entries.is_empty());
                if is_block { self.start_line(inner) } else { self.out.push(' ') }
            }
            self.node(&value.kind, inner);
        }
    }

    fn key(&mut self, key: &Key, indent: usize) {
        match key.non_string.then(|| resolve::non_string(&key.text, self.dialect)).flatten() {
            Some(kind) => self.node(&kind, indent),
            None => self.string(&key.text, indent),
        }
    }

    fn start_line(&mut self, indent: usize) {
        if !self.out.ends_with(is_break) {
            self.out.push('\n');
        }
        self.out.extend(std::iter::repeat_n(' ', indent));
    }

    fn string(&mut self, text: &str, indent: usize) {
        match scalar_style::choose(text, self.dialect) {
            Style::Plain => self.words(text, indent),
            Style::SingleQuoted => {
                self.out.push('\'');
                self.lines(&text.replace('\'', "''"), indent, Self::words);
                self.out.push('\'');
            }
            Style::DoubleQuoted => self.double_quoted(text, indent),
            Style::Literal => {
                let mut from_end = text.chars().rev().map(is_break);
                let chomping = match (from_end.next(), from_end.next()) {
                    (Some(true), Some(false)) => "",
                    (Some(true), _) => "+",
                    _ => "-",
                };
                // Go gives no width before a tab, and then cannot read its own output.
                let width = if text.starts_with(|c| c == ' ' || c == '\t' || is_break(c)) { "2" } else { "" };
                let _ = writeln!(self.out, "|{width}{chomping}");
                self.lines(text, indent, |writer, line, _| writer.out.push_str(line));
            }
        }
    }

    fn lines(&mut self, text: &str, indent: usize, write: fn(&mut Self, &str, usize)) {
        for line in text.split_inclusive(is_break) {
            if self.out.ends_with(is_break) && !line.starts_with(is_break) {
                self.start_line(indent);
            }
            write(self, line, indent);
        }
    }

    /// Text in which a line break reads as a space.
    fn words(&mut self, text: &str, indent: usize) {
        if !self.folds {
            return self.out.push_str(text);
        }
        let mut column = Column::default();
        for (at, c) in text.char_indices() {
            if may_fold(text, at) && !text[at + 1..].starts_with(' ') && column.of(&self.out) > FOLDED_WIDTH {
                self.start_line(indent);
            } else {
                self.out.push(c);
            }
        }
    }

    fn double_quoted(&mut self, text: &str, indent: usize) {
        const SHORT: [(char, char); 15] = [
            ('\0', '0'),
            ('\x07', 'a'),
            ('\x08', 'b'),
            ('\t', 't'),
            ('\n', 'n'),
            ('\x0b', 'v'),
            ('\x0c', 'f'),
            ('\r', 'r'),
            ('\x1b', 'e'),
            ('"', '"'),
            ('\\', '\\'),
            ('\u{85}', 'N'),
            ('\u{a0}', '_'),
            ('\u{2028}', 'L'),
            ('\u{2029}', 'P'),
        ];
        // Go looks for a byte order mark at the start of the text, whichever character it is writing.
        let escape_all = text.starts_with('\u{feff}');
        self.out.push('"');
        let mut column = Column::default();
        for (at, c) in text.char_indices() {
            if self.folds && !escape_all && may_fold(text, at) && column.of(&self.out) > FOLDED_WIDTH {
                self.start_line(indent);
                if text[at + 1..].starts_with(' ') {
                    self.out.push('\\');
                }
                continue;
            }
            if is_printable(c) && !is_break(c) && c != '"' && c != '\\' && !escape_all {
                self.out.push(c);
                continue;
            }
            let _ = match (SHORT.iter().find(|(raw, _)| *raw == c), u32::from(c)) {
                (Some((_, letter)), _) => write!(self.out, "\\{letter}"),
                (None, code @ ..=0xff) => write!(self.out, "\\x{code:02X}"),
                (None, code @ ..=0xffff) => write!(self.out, "\\u{code:04X}"),
                (None, code) => write!(self.out, "\\U{code:08X}"),
            };
        }
        self.out.push('"');
    }

    fn binary(&mut self, bytes: &[u8], indent: usize) {
        let encoded = base64::engine::general_purpose::STANDARD.encode(bytes);
        self.out.push_str("!!binary ");
        if encoded.len() < BASE64_LINE {
            self.out.push_str(&encoded);
        } else {
            let lines = encoded.as_bytes().chunks(BASE64_LINE).map(|line| String::from_utf8_lossy(line) + "\n");
            self.string(&lines.collect::<String>(), indent);
        }
    }
}

/// Whether the first of a run of spaces stands at `at`, and neither begins nor ends the text.
fn may_fold(text: &str, at: usize) -> bool {
    let (before, rest) = text.split_at(at);
    rest.starts_with(' ') && rest.len() > 1 && !before.is_empty() && !before.ends_with(' ')
}

/// Counts the characters in the last line of a growing text, and each only once.
#[derive(Default)]
struct Column {
    counted_bytes: usize,
    characters: usize,
}

impl Column {
    fn of(&mut self, out: &str) -> usize {
        let added = &out[self.counted_bytes..];
        self.characters = match added.rsplit_once(is_break) {
            Some((_, line)) => line.chars().count(),
            None => self.characters + added.chars().count(),
        };
        self.counted_bytes = out.len();
        self.characters
    }
}
