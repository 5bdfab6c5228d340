//! HCL's `formatdate` and `timeadd`.

use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use crate::diagnostic::{Diagnostic, Result};

/// Each pattern letter run, and its `strftime` form.
const PATTERNS: [(&str, &str); 22] = [
    ("YYYY", "%Y"),
    ("YY", "%y"),
    ("MMMM", "%B"),
    ("MMM", "%b"),
    ("MM", "%m"),
    ("M", "%-m"),
    ("DD", "%d"),
    ("D", "%-d"),
    ("EEEE", "%A"),
    ("EEE", "%a"),
    ("hh", "%H"),
    ("h", "%-H"),
    ("HH", "%I"),
    ("H", "%-I"),
    ("AA", "%p"),
    ("aa", "%P"),
    ("mm", "%M"),
    ("m", "%-M"),
    ("ss", "%S"),
    ("s", "%-S"),
    ("ZZZZZ", "%:z"),
    ("ZZZZ", "%z"),
];

fn invalid(error: jiff::Error) -> Diagnostic {
    Diagnostic::new(error.to_string())
}

fn parse(text: &str) -> Result<ZonedDateTime> {
    let offset = Pieces::parse(text).map_err(invalid)?.to_numeric_offset().unwrap_or(jiff::tz::Offset::UTC);
    Ok(text.parse::<Timestamp>().map_err(invalid)?.to_zoned_datetime(TimeZone::fixed(offset)))
}

pub(super) fn add(time: &str, duration: &str) -> Result<String> {
    let later = parse(time)?.checked_add(duration.parse::<SignedDuration>().map_err(invalid)?).map_err(invalid)?;
    write("YYYY-MM-DD'T'hh:mm:ssZ", &later)
}

pub(super) fn format(pattern: &str, time: &str) -> Result<String> {
    write(pattern, &parse(time)?)
}

fn write(pattern: &str, time: &ZonedDateTime) -> Result<String> {
    let (mut out, mut quoted, is_utc) = (String::new(), false, time.offset().is_zero());
    let characters: Vec<char> = pattern.chars().collect();
    for run in characters.chunk_by(|a, b| a == b).map(String::from_iter) {
        let directive = match run.as_str() {
            _ if run.starts_with('\'') => {
                quoted ^= run.len() % 2 == 1;
                run[..run.len() / 2].to_owned()
            }
            _ if quoted || !run.starts_with(|c: char| c.is_ascii_alphabetic()) => run.replace('%', "%%"),
            "Z" => if is_utc { "Z" } else { "%:z" }.to_owned(),
            "ZZZ" => if is_utc { "UTC" } else { "%z" }.to_owned(),
            _ => match PATTERNS.iter().find(|(letters, _)| *letters == run) {
                Some((_, directive)) => (*directive).to_owned(),
                None => {
                    return Err(Diagnostic::new(format!("`{run}` is not a date pattern")).hint("quote literal text"));
                }
            },
        };
        out += &jiff::fmt::strtime::format(directive, time).map_err(invalid)?;
    }
    Ok(out)
}
