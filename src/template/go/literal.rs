//! Go's `strconv`: the spelling of numbers and quoted strings.

use std::fmt::Write;
use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::Regex;

/// An integer with an optional sign, base prefix and underscores.
pub fn parse_int(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x', _, ..] => (16, &unsigned[2..]),
        [b'0', b'o', _, ..] => (8, &unsigned[2..]),
        [b'0', b'b', _, ..] => (2, &unsigned[2..]),
        [b'0', _, ..] => (8, &unsigned[1..]),
        _ => (10, unsigned.as_str()),
    };
    if unsigned.starts_with('_') || digits.ends_with('_') || digits.contains("__") || digits.contains(['+', '-']) {
        return None;
    }
    let magnitude = i128::from_str_radix(&digits.replace('_', ""), radix).ok()?;
    i64::try_from(if text.starts_with('-') { -magnitude } else { magnitude }).ok()
}

/// A decimal or hexadecimal float. One that is too large is refused.
pub fn parse_float(text: &str) -> Option<f64> {
    let bytes = text.as_bytes();
    let between_digits =
        |at: usize| at > 0 && [at - 1, at + 1].iter().all(|at| bytes.get(*at).is_some_and(u8::is_ascii_digit));
    if !text.match_indices('_').all(|(at, _)| between_digits(at)) {
        return None;
    }
    let plain = text.replace('_', "").to_ascii_lowercase();
    let Some(hex) = plain.strip_prefix(['+', '-']).unwrap_or(&plain).strip_prefix("0x") else {
        return plain.parse::<f64>().ok().filter(|number| !number.is_infinite() || plain.contains("inf"));
    };
    let (mantissa, exponent) = hex.split_once('p')?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = u128::from_str_radix(&format!("{whole}{fraction}"), 16).ok()?;
    let exponent = exponent.parse::<i32>().ok()?.checked_sub(i32::try_from(fraction.len()).ok()?.checked_mul(4)?)?;
    let magnitude = digits as f64 * 2f64.powi(exponent);
    magnitude.is_finite().then_some(if plain.starts_with('-') { -magnitude } else { magnitude })
}

enum Escaped {
    Char(char),
    Byte(u8),
}

fn next_escaped(rest: &mut &str, delimiter: char) -> Option<Escaped> {
    let mut chars = rest.chars();
    let first = chars.next()?;
    if first != '\\' {
        *rest = chars.as_str();
        return Some(Escaped::Char(first));
    }
    let letter = chars.next()?;
    let (digits, width, radix) = match letter {
        'x' => (chars.as_str(), 2, 16),
        'u' => (chars.as_str(), 4, 16),
        'U' => (chars.as_str(), 8, 16),
        '0'..='7' => (&rest[1..], 3, 8),
        _ => {
            *rest = chars.as_str();
            let named = ESCAPES.iter().find(|escape| escape.1 == letter).map(|escape| escape.0);
            return named.or((letter == delimiter).then_some(letter)).map(Escaped::Char);
        }
    };
    let (number, after) = digits.split_at_checked(width)?;
    let number = u32::from_str_radix(number, radix).ok().filter(|_| !number.starts_with('+'))?;
    *rest = after;
    if width > 3 { char::from_u32(number).map(Escaped::Char) } else { u8::try_from(number).ok().map(Escaped::Byte) }
}

const ESCAPES: [(char, char); 8] =
    [('\x07', 'a'), ('\x08', 'b'), ('\x0c', 'f'), ('\n', 'n'), ('\r', 'r'), ('\t', 't'), ('\x0b', 'v'), ('\\', '\\')];

/// The bytes of a string literal, given without its quotes.
pub(super) fn unescape_string(mut inside: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(inside.len());
    while !inside.is_empty() {
        match next_escaped(&mut inside, '"')? {
            Escaped::Char(c) => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            Escaped::Byte(byte) => bytes.push(byte),
        }
    }
    Some(bytes)
}

/// The code of a character literal, given without its quotes.
pub(super) fn unescape_char(mut inside: &str) -> Option<i64> {
    let code = match next_escaped(&mut inside, '\'')? {
        Escaped::Char(c) => u32::from(c),
        Escaped::Byte(byte) => byte.into(),
    };
    inside.is_empty().then_some(code.into())
}

pub fn is_printable(c: char) -> bool {
    static PRINTABLE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"[\pL\pM\pN\pP\pS]").ok());
    match c {
        ' '..='~' => true,
        '\0'..='\x7f' => false,
        _ => PRINTABLE.as_ref().is_some_and(|class| class.is_match(c.encode_utf8(&mut [0; 4]))),
    }
}

/// What `%q` prints.
pub fn quote(bytes: &[u8]) -> String {
    quote_with(bytes, '"', false)
}

pub(super) fn quote_with(bytes: &[u8], delimiter: char, ascii_only: bool) -> String {
    let mut out = String::with_capacity(bytes.len() + 2);
    out.push(delimiter);
    for chunk in ByteSlice::utf8_chunks(bytes) {
        for c in chunk.valid().chars() {
            let _ = match ESCAPES.iter().find(|escape| escape.0 == c) {
                Some((_, letter)) => write!(out, "\\{letter}"),
                None if c == delimiter => write!(out, "\\{c}"),
                None if is_printable(c) && (c.is_ascii() || !ascii_only) => out.write_char(c),
                None if c.is_ascii() => write!(out, "\\x{:02x}", c as u32),
                None if c <= '\u{ffff}' => write!(out, "\\u{:04x}", c as u32),
                None => write!(out, "\\U{:08x}", c as u32),
            };
        }
        for byte in chunk.invalid() {
            let _ = write!(out, "\\x{byte:02x}");
        }
    }
    out.push(delimiter);
    out
}
