//! The numeric verbs of Go's `fmt`.

use super::fmt::Spec;
use super::literal;
use crate::value::format_float;

impl Spec {
    fn sign(&self, negative: bool) -> &'static str {
        match (negative, self.plus, self.space) {
            (true, ..) => "-",
            (_, true, _) => "+",
            (.., true) => " ",
            _ => "",
        }
    }

    /// The width that leading zeros have to fill after a sign.
    fn zero_width(&self, sign: &str) -> usize {
        if self.zero && !self.minus { self.width.saturating_sub(sign.len()) } else { 0 }
    }

    /// An integer without its padding of spaces, or None if the verb does not apply.
    pub(super) fn integer(&self, number: i128) -> Option<String> {
        let magnitude = number.unsigned_abs();
        let character = u32::try_from(number).ok().and_then(char::from_u32).unwrap_or(char::REPLACEMENT_CHARACTER);
        let (digits, prefix) = match self.verb {
            'v' | 'd' => (magnitude.to_string(), ""),
            'b' => (format!("{magnitude:b}"), "0b"),
            'o' => (format!("{magnitude:o}"), if number == 0 { "" } else { "0" }),
            'O' => (format!("{magnitude:o}"), "0o"),
            'x' => (format!("{magnitude:x}"), "0x"),
            'X' => (format!("{magnitude:X}"), "0X"),
            'c' => return Some(character.to_string()),
            'q' => return Some(literal::quote_with(character.to_string().as_bytes(), '\'', self.plus)),
            'U' if self.sharp && literal::is_printable(character) => {
                return Some(format!("U+{magnitude:04X} '{character}'"));
            }
            'U' => return Some(format!("U+{:04X}", number as u64)),
            _ => return None,
        };
        if self.precision == Some(0) && number == 0 {
            return Some(String::new());
        }
        let sign = self.sign(number < 0);
        let zeros = "0".repeat(self.precision.unwrap_or(self.zero_width(sign)).saturating_sub(digits.len()));
        let prefix = if self.sharp || self.verb == 'O' { prefix } else { "" };
        Some(format!("{sign}{prefix}{zeros}{digits}"))
    }

    /// A float without its padding of spaces, or None if the verb does not apply.
    pub(super) fn float(&self, number: f64) -> Option<String> {
        // A float has at most this many digits that are not zero, and Rust refuses huge precisions.
        const EXACT_DIGITS: usize = 1100;
        let (magnitude, precision) = (number.abs(), self.precision.map(|digits| digits.min(EXACT_DIGITS)));
        let digits = match self.verb.to_ascii_lowercase() {
            'v' | 'g' | 'e' | 'f' | 'x' | 'b' if number.is_nan() => return Some(format!("{}NaN", self.sign(false))),
            'v' | 'g' | 'e' | 'f' | 'x' | 'b' if number.is_infinite() => return Some(format_float(number)),
            'f' => format!("{magnitude:.*}", precision.unwrap_or(6)),
            'e' => scientific(magnitude, precision.unwrap_or(6)),
            'v' | 'g' => match precision.or(self.sharp.then_some(6)) {
                Some(precision) => significant(magnitude, precision.max(1), self.sharp),
                None => format_float(magnitude),
            },
            'x' => hexadecimal(magnitude),
            'b' => {
                let (mantissa, exponent) = decompose(magnitude);
                format!("{mantissa}p{:+}", exponent - 52)
            }
            _ => return None,
        };
        let sign = self.sign(number.is_sign_negative());
        let text = format!("{sign}{}{digits}", "0".repeat(self.zero_width(sign).saturating_sub(digits.len())));
        Some(if self.verb.is_uppercase() { text.to_uppercase() } else { text })
    }
}

fn split_exponent(magnitude: f64, decimals: usize) -> (String, i32) {
    let text = format!("{magnitude:.decimals$e}");
    let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    (digits.to_owned(), exponent.parse().unwrap_or(0))
}

fn scientific(magnitude: f64, decimals: usize) -> String {
    let (digits, exponent) = split_exponent(magnitude, decimals);
    format!("{digits}e{exponent:+03}")
}

fn significant(magnitude: f64, count: usize, keep_zeros: bool) -> String {
    let trim = |digits: String| match digits.contains('.') && !keep_zeros {
        true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => digits,
    };
    let (digits, exponent) = split_exponent(magnitude, count - 1);
    match usize::try_from(count as i32 - 1 - exponent) {
        Ok(decimals) if exponent >= -4 => trim(format!("{magnitude:.decimals$}")),
        _ => format!("{}e{exponent:+03}", trim(digits)),
    }
}

/// The mantissa with its leading bit, and the exponent of that bit.
fn decompose(magnitude: f64) -> (u64, i32) {
    let (fraction, exponent) = (magnitude.to_bits() & ((1 << 52) - 1), (magnitude.to_bits() >> 52) as i32);
    if exponent == 0 { (fraction, -1022) } else { (fraction | 1 << 52, exponent - 1023) }
}

fn hexadecimal(magnitude: f64) -> String {
    let (mantissa, exponent) = decompose(magnitude);
    let digits = format!("{}.{:013x}", mantissa >> 52, mantissa & ((1 << 52) - 1));
    format!("0x{}p{:+03}", digits.trim_end_matches('0').trim_end_matches('.'), if mantissa == 0 { 0 } else { exponent })
}
