//! Go's `time.Time` and `time.Duration`.

use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use super::{Args, Data, IntType, Object, Signature, layout};
use crate::diagnostic::{Diagnostic, Result};
use crate::value::{Kind, Value};

pub const SECOND: i64 = 1_000_000_000;
const RFC3339_NANO: &str = "2006-01-02T15:04:05.999999999Z07:00";
/// The Unix time of Go's zero time, the first moment of the year 1.
const ZERO: i64 = -62_135_596_800;
const UNITS: [(&str, i64); 8] = [
    ("ns", 1),
    ("us", 1000),
    ("µs", 1000),
    ("μs", 1000),
    ("ms", 1_000_000),
    ("s", SECOND),
    ("m", 60 * SECOND),
    ("h", 3600 * SECOND),
];

#[derive(Clone)]
pub struct Time(pub ZonedDateTime);

impl Time {
    pub fn zero() -> Self {
        Self(Timestamp::constant(ZERO, 0).to_zoned_datetime(TimeZone::UTC))
    }

    pub fn from_rfc3339(text: &str) -> Option<Self> {
        Self::parse(RFC3339_NANO, text, &TimeZone::UTC)
    }

    /// Reads `text` by a Go layout. `zone` applies unless the text names another.
    pub fn parse(layout: &str, text: &str, zone: &TimeZone) -> Option<Self> {
        layout::parse(layout, text, zone).map(Self)
    }

    pub fn format(&self, layout: &str) -> String {
        layout::format(layout, &self.0)
    }

    pub fn add(&self, nanoseconds: i64) -> Result<Self> {
        self.0.checked_add(SignedDuration::from_nanos(nanoseconds)).map(Self).map_err(out_of_range)
    }

    pub fn unix(&self) -> i64 {
        self.nanoseconds().div_euclid(SECOND.into()) as i64
    }

    /// The nanoseconds from `earlier` to this time, as far as they fit.
    pub fn since(&self, earlier: &Self) -> i64 {
        (self.nanoseconds() - earlier.nanoseconds()).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    fn nanoseconds(&self) -> i128 {
        self.0.timestamp().as_nanosecond()
    }

    /// Days past the end of a month run into the next, as in Go.
    fn add_date(&self, years: i64, months: i64, days: i64) -> Result<Self, jiff::Error> {
        let months = jiff::Span::new().try_months(years.saturating_mul(12).saturating_add(months))?;
        let days = jiff::Span::new().try_days(days.saturating_add(i64::from(self.0.day()) - 1))?;
        let moved = self.0.datetime().first_of_month().checked_add(months)?.checked_add(days)?;
        moved.to_zoned_datetime(self.0.time_zone().clone()).map(Self)
    }

    fn snap(&self, unit: i64, rounds: bool) -> Result<Self> {
        let Some(past) =
            (self.nanoseconds() - i128::from(ZERO) * i128::from(SECOND)).checked_rem_euclid(unit.max(0).into())
        else {
            return Ok(self.clone());
        };
        self.add(if rounds && 2 * past >= unit.into() { unit - past as i64 } else { -(past as i64) })
    }
}

pub fn out_of_range(_: jiff::Error) -> Diagnostic {
    Diagnostic::new("this date lies outside the years -9999 to 9999")
}

impl From<Time> for Data {
    fn from(time: Time) -> Self {
        Self::Object(Rc::new(time))
    }
}

static IS_LOCAL_NAMED: AtomicBool = AtomicBool::new(false);

/// Go calls the process's zone `Local`, unless `TZ` has chosen it.
pub fn name_local_zone() {
    IS_LOCAL_NAMED.store(true, Relaxed);
}

/// Go's `time.Location`.
struct Location(TimeZone);

impl Object for Location {
    fn type_name(&self) -> &'static str {
        "*time.Location"
    }

    fn display(&self) -> String {
        let is_local = self.0 == TimeZone::system() && self.0 != TimeZone::UTC && !IS_LOCAL_NAMED.load(Relaxed);
        if is_local { "Local" } else { self.0.iana_name().unwrap_or_default() }.to_owned()
    }

    fn encoded(&self) -> Value {
        Value::empty_map()
    }

    fn methods(&self) -> &'static [(&'static str, Signature)] {
        &[("String", Signature(""))]
    }

    fn call(&self, _: &str, _: &Args) -> Result<Data> {
        Ok(self.display().into())
    }
}

impl Object for Time {
    fn type_name(&self) -> &'static str {
        "time.Time"
    }

    fn display(&self) -> String {
        self.format("2006-01-02 15:04:05.999999999 -0700 MST")
    }

    fn encoded(&self) -> Value {
        Kind::Time(self.format(RFC3339_NANO).into()).into()
    }

    #[rustfmt::skip]
    fn methods(&self) -> &'static [(&'static str, Signature)] {
        const NONE: Signature = Signature("");
        &[
            ("Year", NONE), ("Month", NONE), ("Day", NONE), ("Hour", NONE), ("Minute", NONE), ("Second", NONE),
            ("Nanosecond", NONE), ("YearDay", NONE), ("Weekday", NONE), ("Unix", NONE), ("UnixMilli", NONE),
            ("UnixMicro", NONE), ("UnixNano", NONE), ("UTC", NONE), ("Local", NONE), ("IsZero", NONE), ("String", NONE),
            ("Location", NONE), ("Format", Signature("s")), ("Add", Signature("d")), ("Truncate", Signature("d")), ("Round", Signature("d")),
            ("AddDate", Signature("iii")), ("Sub", Signature("t")), ("Before", Signature("t")), ("After", Signature("t")),
            ("Equal", Signature("t")), ("Compare", Signature("t")),
        ]
    }

    fn call(&self, method: &str, args: &Args) -> Result<Data> {
        let elapsed = args.get(0).downcast::<Self>().map_or(0, |other| self.since(other));
        Ok(match method {
            "Year" => Data::int(self.0.year().into()),
            "Month" => Data::Int(self.0.month().into(), IntType::Month),
            "Day" => Data::int(self.0.day().into()),
            "Hour" => Data::int(self.0.hour().into()),
            "Minute" => Data::int(self.0.minute().into()),
            "Second" => Data::int(self.0.second().into()),
            "Nanosecond" => Data::int(self.0.subsec_nanosecond().into()),
            "YearDay" => Data::int(self.0.day_of_year().into()),
            "Weekday" => Data::Int(self.0.weekday().to_sunday_zero_offset().into(), IntType::Weekday),
            "Unix" => Data::int64(self.unix()),
            "UnixMilli" => Data::int64(self.nanoseconds().div_euclid(1_000_000) as i64),
            "UnixMicro" => Data::int64(self.nanoseconds().div_euclid(1000) as i64),
            "UnixNano" => Data::int64(self.nanoseconds() as i64),
            "UTC" => Self(self.0.with_time_zone(TimeZone::UTC)).into(),
            "Local" => Self(self.0.with_time_zone(TimeZone::system())).into(),
            "Location" => Data::Object(Rc::new(Location(self.0.time_zone().clone()))),
            "IsZero" => (self.since(&Self::zero()) == 0).into(),
            "Format" => self.format(&args.text(0)).into(),
            "Add" => self.add(args.int(0))?.into(),
            "Truncate" | "Round" => self.snap(args.int(0), method == "Round")?.into(),
            "AddDate" => self.add_date(args.int(0), args.int(1), args.int(2)).map_err(out_of_range)?.into(),
            "Sub" => Data::Int(elapsed, IntType::Duration),
            "Before" => (elapsed < 0).into(),
            "After" => (elapsed > 0).into(),
            "Equal" => (elapsed == 0).into(),
            "Compare" => Data::int(elapsed.signum()),
            _ => self.display().into(),
        })
    }
}

/// What the `String` method of a named integer type gives.
pub(super) fn integer_name(number: i64, int_type: IntType) -> String {
    let name = |names: &[&str], index: i64| {
        names.get(index as usize).map_or_else(|| number.to_string(), |name| (*name).to_owned())
    };
    match int_type {
        IntType::Month => name(&layout::MONTHS, number - 1),
        IntType::Weekday => name(&layout::WEEKDAYS, number),
        _ => format_duration(number),
    }
}

#[rustfmt::skip]
pub(super) fn integer_methods(int_type: IntType) -> &'static [(&'static str, Signature)] {
    const NONE: Signature = Signature("");
    match int_type {
        IntType::Duration => &[
            ("String", NONE), ("Hours", NONE), ("Minutes", NONE), ("Seconds", NONE), ("Milliseconds", NONE),
            ("Microseconds", NONE), ("Nanoseconds", NONE),
        ],
        IntType::Month | IntType::Weekday => &[("String", NONE)],
        _ => &[],
    }
}

pub(super) fn call_integer_method(number: i64, int_type: IntType, method: &str) -> Data {
    let fractional = |unit: i64| Data::Float((number / unit) as f64 + (number % unit) as f64 / unit as f64);
    match method {
        "Hours" => fractional(3600 * SECOND),
        "Minutes" => fractional(60 * SECOND),
        "Seconds" => fractional(SECOND),
        "Milliseconds" => Data::int64(number / 1_000_000),
        "Microseconds" => Data::int64(number / 1000),
        "Nanoseconds" => Data::int64(number),
        _ => integer_name(number, int_type).into(),
    }
}

/// Nanoseconds as `1h2m3.5s`.
pub fn format_duration(nanoseconds: i64) -> String {
    let decimal = |amount: u64, places: u32| {
        let text = format!("{}.{:02$}", amount / 10u64.pow(places), amount % 10u64.pow(places), places as usize);
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    let (total, minute) = (nanoseconds.unsigned_abs(), 60 * SECOND as u64);
    let text = match total {
        0 => "0s".to_owned(),
        1..1000 => format!("{total}ns"),
        1000..1_000_000 => decimal(total, 3) + "µs",
        1_000_000..1_000_000_000 => decimal(total, 6) + "ms",
        _ => match (total / minute, decimal(total % minute, 9)) {
            (0, seconds) => format!("{seconds}s"),
            (minutes @ ..60, seconds) => format!("{minutes}m{seconds}s"),
            (minutes, seconds) => format!("{}h{}m{seconds}s", minutes / 60, minutes % 60),
        },
    };
    if nanoseconds < 0 { format!("-{text}") } else { text }
}

/// The nanoseconds in a text such as `-1.5h` or `2h45m`.
pub fn parse_duration(text: &str) -> Option<i64> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut total: i64 = 0;
    if rest == "0" {
        return Some(0);
    }
    loop {
        let (amount, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let unit = UNITS.iter().find(|known| known.0 == unit)?.1;
        let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
        amount.parse::<f64>().ok()?;
        let fraction = (format!("0.{fraction}0").parse::<f64>().ok()? * unit as f64).round() as i64;
        total =
            total.checked_add(format!("0{whole}").parse::<i64>().ok()?.checked_mul(unit)?)?.checked_add(fraction)?;
        rest = after;
        if rest.is_empty() {
            return Some(if text.starts_with('-') { -total } else { total });
        }
    }
}
