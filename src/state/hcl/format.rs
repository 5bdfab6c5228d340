//! HCL's `format` and `formatlist`.

use regex::Regex;

use super::types::{boolean, integer, number, string, to_json};
use crate::diagnostic::{Diagnostic, Result};
use crate::value::Value;

pub(super) fn format(spec: &str, arguments: &[Value]) -> Result<String> {
    let verb = Regex::new(r"%([-+ 0#]*)([0-9]{0,4})(?:\.([0-9]{0,3}))?(?:\[([0-9]+)\])?(.?)");
    let (mut out, mut done, mut next) = (String::new(), 0, 0_usize);
    for found in verb.map_err(|error| Diagnostic::new(error.to_string()))?.captures_iter(spec) {
        let part = |index: usize| found.get(index).map_or("", |part| part.as_str());
        let whole = found.get_match();
        out.push_str(&spec[std::mem::replace(&mut done, whole.end())..whole.start()]);
        if part(5) == "%" {
            out.push('%');
            continue;
        }
        next = part(4).parse().unwrap_or(next + 1);
        let argument = next.checked_sub(1).and_then(|index| arguments.get(index));
        let argument = argument.ok_or_else(|| Diagnostic::new(format!("`{}` has no argument", whole.as_str())))?;
        let text = convert(part(5), part(1), part(3).parse().ok(), argument)?;
        out += &pad(text, part(1), part(2).parse().unwrap_or(0));
    }
    Ok(out + &spec[done..])
}

/// Formats once for each element of the lists among the arguments.
pub(super) fn format_each(spec: &str, arguments: &[Value]) -> Result<Vec<Value>> {
    let mut lengths = arguments.iter().filter_map(|argument| argument.as_list().map(<[_]>::len));
    let length = lengths.next().unwrap_or(1);
    if lengths.any(|other| other != length) {
        return Err(Diagnostic::new("the lists differ in length"));
    }
    let row = |index: usize| -> Vec<Value> {
        arguments.iter().map(|argument| argument.as_list().map_or(argument, |items| &items[index]).clone()).collect()
    };
    (0..length).map(|index| format(spec, &row(index)).map(Value::from)).collect()
}

fn convert(verb: &str, flags: &str, precision: Option<usize>, value: &Value) -> Result<String> {
    let cut = || Ok::<String, Diagnostic>(string(value)?.chars().take(precision.unwrap_or(usize::MAX)).collect());
    let digits = precision.unwrap_or(6);
    let magnitude = || integer(value).map(i64::unsigned_abs);
    let unsigned = match verb {
        "v" if !flags.contains('#') && value.text().is_some() => return string(value),
        "v" => return Ok(to_json(value)),
        "s" => return cut(),
        "q" => return Ok(to_json(&cut()?.into())),
        "t" => return Ok(boolean(value)?.to_string()),
        "d" => magnitude()?.to_string(),
        "b" => format!("{:b}", magnitude()?),
        "o" => format!("{:o}", magnitude()?),
        "x" => format!("{:x}", magnitude()?),
        "X" => format!("{:X}", magnitude()?),
        "f" => format!("{:.digits$}", number(value)?.abs()),
        "g" | "G" => crate::value::format_float(number(value)?.abs()),
        "e" | "E" => {
            let text = format!("{:.digits$e}", number(value)?.abs());
            let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            format!("{mantissa}{verb}{:+03}", exponent.parse::<i32>().unwrap_or(0))
        }
        _ => return Err(Diagnostic::new(format!("`%{verb}` is not a format verb"))),
    };
    let sign = if number(value)? < 0.0 { Some('-') } else { ['+', ' '].into_iter().find(|sign| flags.contains(*sign)) };
    Ok(sign.into_iter().chain(unsigned.chars()).collect())
}

fn pad(text: String, flags: &str, width: usize) -> String {
    match text.strip_prefix('-') {
        _ if flags.contains('-') => format!("{text:<width$}"),
        Some(digits) if flags.contains('0') => format!("-{digits:0>0$}", width.saturating_sub(1)),
        _ if flags.contains('0') => format!("{text:0>width$}"),
        _ => format!("{text:>width$}"),
    }
}
