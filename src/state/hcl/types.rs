//! HCL's automatic conversions. Every number is a float, as it is once helmfile has loaded it.

use crate::diagnostic::{Diagnostic, Result, limits};
use crate::value::{Kind, Map, Value};

fn wrong(expected: &str, value: &Value) -> Diagnostic {
    Diagnostic::new(format!("expected {expected}, but got {}", value.describe()))
}

pub fn from_number(number: f64) -> Value {
    Kind::Float(number).into()
}

pub fn number(value: &Value) -> Result<f64> {
    match &value.kind {
        Kind::Float(number) => Some(*number),
        Kind::Str(text) => text.parse().ok(),
        _ => None,
    }
    .ok_or_else(|| wrong("a number", value))
}

pub fn integer(value: &Value) -> Result<i64> {
    Some(number(value)?).filter(|n| n.fract() == 0.0).map(|n| n as i64).ok_or_else(|| wrong("a whole number", value))
}

/// A size or position.
pub fn count(value: &Value) -> Result<usize> {
    let count = usize::try_from(integer(value)?).ok().filter(|count| *count <= limits::YAML_NODES);
    count.ok_or_else(|| Diagnostic::new(format!("expected a number from 0 to {}", limits::YAML_NODES)))
}

pub fn string(value: &Value) -> Result<String> {
    match &value.kind {
        Kind::Float(number) => Ok(number.to_string()),
        _ => value.text().map(Into::into).ok_or_else(|| wrong("a string", value)),
    }
}

pub fn boolean(value: &Value) -> Result<bool> {
    value.text().and_then(|text| text.parse().ok()).ok_or_else(|| wrong("true or false", value))
}

pub fn list(value: &Value) -> Result<&[Value]> {
    value.as_list().ok_or_else(|| wrong("a list", value))
}

pub fn map(value: &Value) -> Result<&Map> {
    value.as_map().ok_or_else(|| wrong("an object", value))
}

pub fn is_number_or_boolean(value: &Value) -> bool {
    matches!(value.kind, Kind::Float(_) | Kind::Bool(_))
}

/// `value` in the one type that it and `others` get, as the branches of `?:` do. A string wins over a number or
/// a boolean. Lists of one length, and objects with the same keys, agree place by place. Others get one type for
/// all their items.
pub fn unified(value: &Value, others: &[&Value]) -> Result<Value> {
    let peers = || others.iter().copied().chain([value]);
    let result: Value = match &value.kind {
        Kind::List(items) => {
            let lists: Vec<&[Value]> = peers().filter_map(Value::as_list).collect();
            let is_tuple = lists.iter().all(|list| list.len() == items.len());
            let all = samples(lists.iter().copied().flatten());
            let item = |(index, item): (usize, &Value)| match is_tuple {
                true => unified(item, &lists.iter().map(|list| &list[index]).collect::<Vec<&Value>>()),
                false => unified(item, &all),
            };
            items.iter().enumerate().map(item).collect::<Result<Vec<_>>>()?.into()
        }
        Kind::Map(entries) => {
            let maps: Vec<&Map> = peers().filter_map(Value::as_map).collect();
            let has_same_keys =
                |map: &&Map| map.len() == entries.len() && map.keys().all(|key| entries.contains_key(key));
            let is_object = maps.iter().all(has_same_keys);
            let all = samples(maps.iter().flat_map(|map| map.values()));
            let mut result = Map::new();
            for (key, item) in entries.iter() {
                let own: Vec<&Value> = maps.iter().filter_map(|map| map.get(key)).collect();
                result.insert(key.clone(), unified(item, if is_object { &own } else { &all })?);
            }
            result.into()
        }
        _ if is_number_or_boolean(value) && others.iter().any(|other| other.as_str().is_some()) => {
            string(value)?.into()
        }
        _ => value.clone(),
    };
    Ok(result.at(&value.origin))
}

/// As many of `items` as tell their types, so that unifying a long list costs no more than its length.
fn samples<'a>(items: impl Iterator<Item = &'a Value> + Clone) -> Vec<&'a Value> {
    const MOST_COLLECTIONS: usize = 16;
    let collections = items.clone().filter(|item| item.as_list().is_some() || item.as_map().is_some());
    collections.take(MOST_COLLECTIONS).chain(items.filter(|item| item.as_str().is_some()).take(1)).collect()
}

/// An object's entries in the order in which HCL visits them.
pub fn sorted_entries(value: &Value) -> Result<Vec<(&str, &Value)>> {
    let mut entries: Vec<_> = map(value)?.iter().map(|(key, item)| (key.as_str(), item)).collect();
    entries.sort_by_key(|(key, _)| *key);
    Ok(entries)
}

/// Decoded JSON or YAML, in HCL's types.
pub fn imported(value: &Value) -> Value {
    let convert = |scalar: &Value| match &scalar.kind {
        Kind::Int(number) => Some(from_number(*number as f64)),
        Kind::Uint(number) => Some(from_number(*number as f64)),
        Kind::Time(time) => Some(Value::from(&**time)),
        kind => scalar.spelling.as_ref().map(|_| kind.clone().into()),
    };
    value.replace_scalars(&convert).unwrap_or_else(|| value.clone())
}

pub fn to_json(value: &Value) -> String {
    let whole = |scalar: &Value| match scalar.kind {
        Kind::Float(number) if number.fract() == 0.0 && number.abs() < 1e18 => Some(Value::from(number as i64)),
        _ => None,
    };
    let mut json = serde_json::Value::from(value.replace_scalars(&whole).as_ref().unwrap_or(value));
    json.sort_all_objects();
    json.to_string().replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026")
}
