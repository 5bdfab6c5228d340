//! Conversions to numbers, arithmetic and sequences. What is not a number counts as zero.

use bigdecimal::{BigDecimal, RoundingMode, Zero};

use crate::diagnostic::{Diagnostic, Result};
use crate::template::functions::{Call, Function, fail, ok};
use crate::template::go::{Data, IntType, List, budget, fmt, parse_float, parse_int};

pub(super) const FUNCTIONS: &[Function] = &[
    ("atoi", "s", |a| ok(Data::int(atoi(&a.text(0))))),
    ("int", "a", |a| ok(Data::int(to_int(&a.get(0))))),
    ("int64", "a", |a| ok(Data::int64(to_int(&a.get(0))))),
    ("float64", "a", |a| ok(to_float(&a.get(0)))),
    ("toDecimal", "a", |a| ok(Data::int64(i64::from_str_radix(&fmt::display(&a.get(0))?.text(), 8).unwrap_or(0)))),
    ("add1", "a", |a| ok(Data::int64(to_int(&a.get(0)).wrapping_add(1)))),
    ("add", "a*", |a| fold(a, i64::wrapping_add)),
    ("sub", "aa", |a| fold(a, i64::wrapping_sub)),
    ("mul", "aa*", |a| fold(a, i64::wrapping_mul)),
    ("div", "aa", |a| divide(a, i64::wrapping_div)),
    ("mod", "aa", |a| divide(a, i64::wrapping_rem)),
    ("max biggest", "aa*", |a| fold(a, i64::max)),
    ("min", "aa*", |a| fold(a, i64::min)),
    ("add1f", "a", |a| fold_decimal(&[a.get(0), Data::int(1)], |a, b| Some(a + b))),
    ("addf", "a*", |a| fold_decimal(a.rest(0), |a, b| Some(a + b))),
    ("subf", "aa*", |a| fold_decimal(a.rest(0), |a, b| Some(a - b))),
    ("mulf", "aa*", |a| fold_decimal(a.rest(0), |a, b| Some(a * b))),
    ("divf", "aa*", |a| {
        fold_decimal(a.rest(0), |a, b| (!b.is_zero()).then(|| (a / b).with_scale_round(16, RoundingMode::HalfUp)))
    }),
    ("maxf", "aa*", |a| ok(a.rest(0).iter().map(to_float).fold(f64::NEG_INFINITY, f64::max))),
    ("minf", "aa*", |a| ok(a.rest(0).iter().map(to_float).fold(f64::INFINITY, f64::min))),
    ("ceil", "a", |a| ok(to_float(&a.get(0)).ceil())),
    ("floor", "a", |a| ok(to_float(&a.get(0)).floor())),
    ("round", "aif*", round),
    ("until", "i", |a| int_list(0, a.int(0), a.int(0).signum())),
    ("untilStep", "iii", |a| int_list(a.int(0), a.int(1), a.int(2))),
    ("seq", "i*", seq),
];

fn atoi(text: &str) -> i64 {
    text.parse().unwrap_or_else(|error: std::num::ParseIntError| match error.kind() {
        std::num::IntErrorKind::PosOverflow => i64::MAX,
        std::num::IntErrorKind::NegOverflow => i64::MIN,
        _ => 0,
    })
}

pub(super) fn to_int(data: &Data) -> i64 {
    match data {
        Data::Bool(flag) => (*flag).into(),
        Data::Int(_, IntType::Duration) => 0,
        Data::Int(number, _) => *number,
        Data::Uint(number) => *number as i64,
        Data::Float(number) if number.abs() < i64::MAX as f64 => *number as i64,
        Data::Float(_) => i64::MIN,
        Data::Str(bytes) => {
            let text = bytes.text();
            let whole =
                text.rsplit_once('.').filter(|(_, zeros)| !zeros.is_empty() && zeros.bytes().all(|byte| byte == b'0'));
            parse_int(whole.map_or(&text, |(whole, _)| whole)).unwrap_or(0)
        }
        _ => 0,
    }
}

fn to_float(data: &Data) -> f64 {
    match data {
        Data::Float(number) => *number,
        Data::Uint(number) => *number as f64,
        Data::Str(bytes) => parse_float(&bytes.text()).unwrap_or(0.0),
        _ => to_int(data) as f64,
    }
}

fn fold(call: &Call, combine: fn(i64, i64) -> i64) -> Result<Data> {
    Ok(Data::int64(call.rest(0).iter().map(to_int).reduce(combine).unwrap_or(0)))
}

fn divide(call: &Call, combine: fn(i64, i64) -> i64) -> Result<Data> {
    if to_int(&call.get(1)) == 0 { fail("division by zero") } else { fold(call, combine) }
}

/// Computes in decimal, so that 0.1 and 0.2 make 0.3.
fn fold_decimal(values: &[Data], combine: fn(BigDecimal, BigDecimal) -> Option<BigDecimal>) -> Result<Data> {
    budget::spend(20 * values.len() * values.len());
    let mut numbers = values.iter().map(|value| {
        format!("{:e}", to_float(value)).parse::<BigDecimal>().map_err(|_| Diagnostic::new("a number is not finite"))
    });
    let first = numbers.next().transpose()?.unwrap_or_default();
    let result =
        numbers.try_fold(first, |sum, next| combine(sum, next?).ok_or_else(|| Diagnostic::new("division by zero")))?;
    ok(result.to_scientific_notation().parse::<f64>().unwrap_or(f64::NAN))
}

fn round(call: &Call) -> Result<Data> {
    let threshold = call.rest(2).first().map_or(0.5, to_float);
    let scale = 10f64.powf(call.int(1) as f64);
    let scaled = scale * to_float(&call.get(0));
    ok(if scaled.fract() >= threshold { scaled.ceil() } else { scaled.floor() } / scale)
}

fn steps(start: i64, stop: i64, step: i64) -> Result<impl Iterator<Item = i64>> {
    let (start, step) = (i128::from(start), i128::from(step));
    let count = (i128::from(stop) - start + step - step.signum()).checked_div(step).unwrap_or(0).max(0);
    budget::check_items(usize::try_from(count).unwrap_or(usize::MAX))?;
    Ok((0..count).map(move |index| (start + index * step) as i64))
}

fn int_list(start: i64, stop: i64, step: i64) -> Result<Data> {
    ok(List::new("[]int", steps(start, stop, step)?.map(Data::int).collect()))
}

fn seq(call: &Call) -> Result<Data> {
    let (start, step, end) = match call.rest(0).len() {
        1 => (1, None, call.int(0)),
        2 => (call.int(0), None, call.int(1)),
        3 => (call.int(0), Some(call.int(1)), call.int(2)),
        _ => return ok(""),
    };
    let direction = if end < start { -1 } else { 1 };
    let numbers = steps(start, end.saturating_add(direction), step.unwrap_or(direction))?;
    ok(numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(" "))
}
