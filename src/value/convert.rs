//! Conversions between values and plain Rust or JSON data.

use std::sync::Arc;

use serde_json::Value as Json;

use super::{Key, Kind, Map, Value};
use crate::diagnostic::Origin;

/// A float as Go's `%v` prints it: the shortest digits, with an exponent below 1e-4 and from 1e6 on.
pub fn format_float(number: f64) -> String {
    if number.is_nan() {
        return "NaN".to_owned();
    }
    if number.is_infinite() {
        return if number > 0.0 { "+Inf" } else { "-Inf" }.to_owned();
    }
    let scientific = format!("{number:e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    match exponent.parse::<i32>().unwrap_or(0) {
        -4..6 => number.to_string(),
        exponent => format!("{digits}e{exponent:+03}"),
    }
}

impl From<Kind> for Value {
    fn from(kind: Kind) -> Self {
        Self::new(kind, Origin::default())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Kind::Str(text.into()).into()
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Kind::Str(text.into()).into()
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Kind::Bool(flag).into()
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Kind::Int(number).into()
    }
}

impl From<Vec<Value>> for Value {
    fn from(items: Vec<Value>) -> Self {
        Kind::List(Arc::new(items)).into()
    }
}

impl From<Map> for Value {
    fn from(map: Map) -> Self {
        Kind::Map(Arc::new(map)).into()
    }
}

impl<K: Into<Key>> FromIterator<(K, Value)> for Value {
    fn from_iter<I: IntoIterator<Item = (K, Value)>>(entries: I) -> Self {
        entries.into_iter().map(|(key, value)| (key.into(), value)).collect::<Map>().into()
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self { text: text.into(), origin: Origin::default(), non_string: false, is_field: false }
    }
}

impl From<&Json> for Value {
    fn from(json: &Json) -> Self {
        match json {
            Json::Null => Self::default(),
            Json::Bool(flag) => (*flag).into(),
            Json::Number(number) => match (number.as_i64(), number.as_u64()) {
                (Some(signed), _) => signed.into(),
                (_, Some(unsigned)) => Kind::Uint(unsigned).into(),
                _ => Kind::Float(number.as_f64().unwrap_or(f64::NAN)).into(),
            },
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => items.iter().map(Self::from).collect::<Vec<_>>().into(),
            Json::Object(map) => map.iter().map(|(key, item)| (key.as_str(), item.into())).collect(),
        }
    }
}

impl From<&Value> for Json {
    fn from(value: &Value) -> Self {
        match &value.kind {
            Kind::Null => Json::Null,
            Kind::Bool(flag) => (*flag).into(),
            Kind::Int(number) => (*number).into(),
            Kind::Uint(number) => (*number).into(),
            Kind::Float(number) => (*number).into(),
            Kind::Str(text) | Kind::Time(text) => (&**text).into(),
            Kind::Bytes(bytes) => String::from_utf8_lossy(bytes).into(),
            Kind::List(items) => items.iter().map(Json::from).collect(),
            Kind::Map(map) => map.iter().map(|(key, item)| (key.as_str(), Json::from(item))).collect(),
        }
    }
}
