//! Go's time layouts, in which the reference time `Mon Jan 2 15:04:05 MST 2006` shows the format.

use jiff::ZonedDateTime;
use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone};

pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// Longer elements stand before those that they start with.
#[rustfmt::skip]
const ELEMENTS: [&str; 33] = [
    "January", "Jan", "Monday", "Mon", "MST", "2006", "002", "01", "02", "03", "04", "05", "06", "15", "__2", "_2",
    "1", "2", "3", "4", "5", "PM", "pm",
    "-07:00:00", "-070000", "-07:00", "-0700", "-07", "Z07:00:00", "Z070000", "Z07:00", "Z0700", "Z07",
];

enum Piece<'a> {
    Literal(&'a str),
    Element(&'static str),
    /// A separator and a run of zeros or nines.
    Fraction(&'a str),
}

fn pieces(mut rest: &str) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        let first = rest.chars().next()?;
        let is_element = |element: &&str| match (rest.strip_prefix(*element), *element) {
            (Some(after), "Jan" | "Mon") => !after.starts_with(|c: char| c.is_ascii_lowercase()),
            (Some(after), "_2") => !after.starts_with("006"),
            (found, _) => found.is_some(),
        };
        let fraction = rest.strip_prefix(['.', ',']).and_then(|digits| {
            let after = digits.trim_start_matches(digits.chars().next().filter(|c| matches!(c, '0' | '9'))?);
            (!after.starts_with(|c: char| c.is_ascii_digit())).then_some(rest.len() - after.len())
        });
        let (piece, length) = match (fraction, ELEMENTS.into_iter().find(is_element)) {
            (Some(length), _) => (Piece::Fraction(&rest[..length]), length),
            (_, Some(element)) => (Piece::Element(element), element.len()),
            _ => (Piece::Literal(&rest[..first.len_utf8()]), first.len_utf8()),
        };
        rest = &rest[length..];
        Some(piece)
    })
}

pub(super) fn format(layout: &str, time: &ZonedDateTime) -> String {
    let mut out = String::new();
    for piece in pieces(layout) {
        match piece {
            Piece::Literal(text) => out += text,
            Piece::Element(element) => out += &format_element(element, time),
            Piece::Fraction(pattern) => {
                let mut text = format!("{}{:09}", &pattern[..1], time.subsec_nanosecond());
                text.truncate(pattern.len());
                out += if pattern.ends_with('9') {
                    text.trim_end_matches('0').trim_end_matches(['.', ','])
                } else {
                    &text
                };
            }
        }
    }
    out
}

fn format_element(element: &str, time: &ZonedDateTime) -> String {
    let (month, weekday) =
        (MONTHS[time.month() as usize - 1], WEEKDAYS[time.weekday().to_sunday_zero_offset() as usize]);
    let number: i16 = match element {
        "January" => return month.to_owned(),
        "Jan" => return month[..3].to_owned(),
        "Monday" => return weekday.to_owned(),
        "Mon" => return weekday[..3].to_owned(),
        "PM" => return if time.hour() < 12 { "AM" } else { "PM" }.to_owned(),
        "pm" => return if time.hour() < 12 { "am" } else { "pm" }.to_owned(),
        "MST" if time.time_zone().to_fixed_offset().is_ok_and(|offset| !offset.is_zero()) => {
            return format_offset("-0700", time);
        }
        "MST" => return time.time_zone().to_offset_info(time.timestamp()).abbreviation().to_owned(),
        "2006" => time.year(),
        "06" => time.year().rem_euclid(100),
        "002" | "__2" => time.day_of_year(),
        "01" | "1" => time.month().into(),
        "02" | "2" | "_2" => time.day().into(),
        "15" => time.hour().into(),
        "03" | "3" => ((time.hour() + 11) % 12 + 1).into(),
        "04" | "4" => time.minute().into(),
        "05" | "5" => time.second().into(),
        _ => return format_offset(element, time),
    };
    let width = element.len();
    if element.starts_with('_') { format!("{number:width$}") } else { format!("{number:0width$}") }
}

fn offset_shape(element: &str) -> (usize, &'static str) {
    (element.bytes().filter(u8::is_ascii_digit).count() / 2, if element.contains(':') { ":" } else { "" })
}

fn format_offset(element: &str, time: &ZonedDateTime) -> String {
    let seconds = time.offset().seconds();
    if seconds == 0 && element.starts_with('Z') {
        return "Z".to_owned();
    }
    let (count, separator) = offset_shape(element);
    let parts = [seconds.abs() / 3600, seconds.abs() / 60 % 60, seconds.abs() % 60].map(|part| format!("{part:02}"));
    format!("{}{}", if seconds < 0 { '-' } else { '+' }, parts[..count].join(separator))
}

#[derive(Default)]
struct Reader<'a> {
    rest: &'a str,
    year: i32,
    month: Option<i32>,
    day: Option<i32>,
    day_of_year: Option<i32>,
    clock: [i32; 3],
    nanosecond: i32,
    afternoon: Option<bool>,
    offset: Option<i32>,
    zone_name: Option<&'a str>,
}

pub(super) fn parse(layout: &str, text: &str, zone: &TimeZone) -> Option<ZonedDateTime> {
    let mut reader = Reader { rest: text, ..Reader::default() };
    let mut pieces = pieces(layout).peekable();
    while let Some(piece) = pieces.next() {
        match piece {
            Piece::Literal(" ") => {
                while pieces.next_if(|piece| matches!(piece, Piece::Literal(" "))).is_some() {}
                reader.rest =
                    if reader.rest.is_empty() { "" } else { reader.rest.strip_prefix(' ')?.trim_start_matches(' ') };
            }
            Piece::Literal(text) => reader.rest = reader.rest.strip_prefix(text)?,
            Piece::Fraction(pattern) => {
                if reader.fraction() != pattern.len() && pattern.ends_with('0') {
                    return None;
                }
            }
            Piece::Element(element) => {
                reader.element(element)?;
                if matches!(element, "5" | "05") && !matches!(pieces.peek(), Some(Piece::Fraction(_))) {
                    reader.fraction();
                }
            }
        }
    }
    if reader.rest.is_empty() { reader.finish(zone) } else { None }
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(taken)
    }

    fn number(&mut self, least: usize, most: usize) -> Option<i32> {
        let length = self.rest.bytes().take(most).take_while(u8::is_ascii_digit).count();
        self.take(length).filter(|_| length >= least)?.parse().ok()
    }

    fn name(&mut self, names: &[&str], short: bool) -> Option<i32> {
        let (index, name) = (1..)
            .zip(names)
            .map(|(index, name)| (index, if short { &name[..3] } else { name }))
            .find(|(_, name)| self.rest.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name)))?;
        self.take(name.len()).map(|_| index)
    }

    /// Reads fractional seconds if there are any, and gives their length.
    fn fraction(&mut self) -> usize {
        let Some(after) = self.rest.strip_prefix(['.', ',']) else { return 0 };
        let (digits, rest) = after.split_at(after.bytes().take_while(u8::is_ascii_digit).count());
        if digits.is_empty() {
            return 0;
        }
        self.nanosecond = format!("{digits:0<9.9}").parse().unwrap_or(0);
        self.rest = rest;
        digits.len() + 1
    }

    fn element(&mut self, element: &str) -> Option<()> {
        if element.starts_with('_') {
            self.rest = self.rest.trim_start_matches(' ');
        }
        let least = if element.starts_with('0') { element.len() } else { 1 };
        match element {
            "2006" => self.year = self.number(4, 4)?,
            "06" => self.year = self.number(2, 2).map(|year| year + if year >= 69 { 1900 } else { 2000 })?,
            "January" | "Jan" => self.month = Some(self.name(&MONTHS, element == "Jan")?),
            "Monday" | "Mon" => _ = self.name(&WEEKDAYS, element == "Mon")?,
            "01" | "1" => self.month = Some(self.number(least, 2)?),
            "02" | "2" | "_2" => self.day = Some(self.number(least, 2)?),
            "002" | "__2" => self.day_of_year = Some(self.number(least, 3)?),
            "15" => self.clock[0] = self.number(1, 2)?,
            "03" | "3" => self.clock[0] = self.number(least, 2).filter(|hour| *hour <= 12)?,
            "04" | "4" => self.clock[1] = self.number(least, 2)?,
            "05" | "5" => self.clock[2] = self.number(least, 2)?,
            "PM" | "pm" => match (element, self.take(2)?) {
                ("PM", word @ ("AM" | "PM")) | ("pm", word @ ("am" | "pm")) => self.afternoon = Some(word == element),
                _ => return None,
            },
            "MST" => {
                let is_part = |byte: &u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || b"+-".contains(byte);
                self.zone_name =
                    Some(self.take(self.rest.bytes().take_while(is_part).count()).filter(|name| name.len() >= 3)?);
            }
            _ if element.starts_with('Z') && self.rest.starts_with('Z') => self.zone_name = self.take(1).map(|_| "UTC"),
            _ => {
                let sign = ["-", "", "+"].iter().position(|sign| Some(*sign) == self.rest.get(..1))? as i32 - 1;
                let (count, separator) = offset_shape(element);
                self.take(1)?;
                let mut seconds = self.number(2, 2)? * 3600;
                for unit in [60, 1].into_iter().take(count - 1) {
                    self.rest = self.rest.strip_prefix(separator)?;
                    seconds += self.number(2, 2)? * unit;
                }
                self.offset = Some(sign * seconds);
            }
        }
        Some(())
    }

    fn finish(self, local: &TimeZone) -> Option<ZonedDateTime> {
        let small = |number: i32| i8::try_from(number).ok();
        let mut date =
            Date::new(self.year as i16, small(self.month.unwrap_or(1))?, small(self.day.unwrap_or(1))?).ok()?;
        if let Some(day) = self.day_of_year {
            date = date.with().day_of_year(day as i16).build().ok()?;
        }
        let hour = match (self.afternoon, self.clock[0]) {
            (Some(true), hour @ ..12) => hour + 12,
            (Some(false), 12) => 0,
            (_, hour) => hour,
        };
        let time =
            jiff::civil::Time::new(small(hour)?, small(self.clock[1])?, small(self.clock[2])?, self.nanosecond).ok()?;
        let civil = DateTime::from_parts(date, time);
        let in_local = civil.to_zoned_datetime(local.clone()).ok()?;
        let zone = match (self.zone_name, self.offset) {
            (Some("UTC"), _) => TimeZone::UTC,
            (_, Some(seconds)) if seconds != in_local.offset().seconds() => {
                TimeZone::fixed(Offset::from_seconds(seconds).ok()?)
            }
            // Go gives an abbreviation that the local zone does not use the offset zero.
            (Some(name), None) if name != format_element("MST", &in_local) => {
                TimeZone::posix(&format!("<{name}>0")).ok()?
            }
            _ => return Some(in_local),
        };
        civil.to_zoned_datetime(zone).ok()
    }
}
