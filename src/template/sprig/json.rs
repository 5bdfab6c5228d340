//! Reading and writing JSON.

use crate::diagnostic::Result;
use crate::template::functions::{Call, Function};
use crate::template::go::Data;
use crate::template::go::json::{self, Style};

pub(super) const FUNCTIONS: &[Function] = &[
    ("fromJson mustFromJson", "s", |a| a.or_lenient(json::read(&a.text(0)), Data::Nil)),
    ("toJson mustToJson", "a", |a| write(a, Style::Compact)),
    ("toPrettyJson mustToPrettyJson", "a", |a| write(a, Style::Pretty)),
    ("toRawJson mustToRawJson", "a", |a| json::write(&a.get(0), Style::Raw).map(Data::from)),
];

fn write(call: &Call, style: Style) -> Result<Data> {
    match json::write(&call.get(0), style) {
        Err(error) if error.is_over_limit() || error.is_unsupported() => Err(error),
        outcome => call.or_lenient(outcome.map(Data::from), ""),
    }
}
