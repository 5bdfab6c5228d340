//! The order in which Go's library writes keys: numbers first, then text with `a9` before `a10`.

use std::cmp::Ordering;

use super::{Dialect, resolve};
use crate::value::{Key, Kind, Map, Value};

pub fn sorted(map: &Map, dialect: Dialect) -> Vec<(&Key, &Value)> {
    let mut entries: Vec<_> = map.iter().collect();
    if entries.iter().all(|(key, _)| key.is_field) {
        return entries;
    }
    entries.sort_unstable_by(|a, b| a.0.text.cmp(&b.0.text));
    merge_sort(entries, dialect)
}

/// Go's comparison is not transitive for every set of keys, and the standard sort may panic on that.
fn merge_sort<'a>(mut entries: Vec<(&'a Key, &'a Value)>, dialect: Dialect) -> Vec<(&'a Key, &'a Value)> {
    if entries.is_sorted_by(|a, b| compare(a.0, b.0, dialect).is_le()) {
        return entries;
    }
    let right = entries.split_off(entries.len() / 2);
    let mut right = merge_sort(right, dialect).into_iter().peekable();
    let mut merged = Vec::new();
    for entry in merge_sort(entries, dialect) {
        merged.extend(std::iter::from_fn(|| right.next_if(|other| compare(other.0, entry.0, dialect).is_lt())));
        merged.push(entry);
    }
    merged.extend(right);
    merged
}

fn compare(a: &Key, b: &Key, dialect: Dialect) -> Ordering {
    match (number(a, dialect), number(b, dialect)) {
        (Some(a), Some(b)) => a.total_cmp(&b),
        (Some(_), None) => Ordering::Less,
        (None, Some(_)) => Ordering::Greater,
        (None, None) => natural(&a.text, &b.text, dialect),
    }
}

fn number(key: &Key, dialect: Dialect) -> Option<f64> {
    match key.non_string.then(|| resolve::non_string(&key.text, dialect))?? {
        Kind::Bool(flag) => Some(f64::from(flag)),
        Kind::Int(number) => Some(number as f64),
        Kind::Uint(number) => Some(number as f64),
        Kind::Float(number) => Some(number),
        _ => None,
    }
}

fn natural(a: &str, b: &str, dialect: Dialect) -> Ordering {
    let Some(((at, x), y)) = a.char_indices().zip(b.chars()).find(|((_, x), y)| x != y) else {
        return a.len().cmp(&b.len());
    };
    let shared = &a[..at];
    let shared_digits = &shared[shared.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
    let letters_first = dialect == Dialect::V3 && !shared_digits.is_empty();
    match (x.is_alphabetic(), y.is_alphabetic()) {
        (true, true) => x.cmp(&y),
        (false, false) => {
            // A zero inside a number counts, where a leading one does not.
            let inside = (x == '0' || y == '0') && shared_digits.contains(|c| c != '0');
            let run = |text: &str| {
                let digits = text[at..].bytes().take_while(u8::is_ascii_digit);
                digits.fold((i64::from(inside), 0), |(sum, length), digit| {
                    (sum.wrapping_mul(10).wrapping_add(i64::from(digit - b'0')), length + 1)
                })
            };
            run(a).cmp(&run(b)).then(x.cmp(&y))
        }
        (first_is_letter, _) if first_is_letter == letters_first => Ordering::Less,
        _ => Ordering::Greater,
    }
}
