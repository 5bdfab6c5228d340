//! HCL's functions for lists, sets and objects.

use super::types::{count, from_number, integer, list, map, number, sorted_entries, string};
use crate::diagnostic::{Diagnostic, Result, limits};
use crate::value::{Kind, Value};

/// As in HCL itself.
const LONGEST_RANGE: usize = 1024;

pub(super) fn call(name: &str, arguments: &[Value]) -> Result<Option<Value>> {
    let refuse = |cause: &str| Diagnostic::new(cause);
    Ok(Some(match (name, arguments) {
        ("length", [all]) => {
            from_number(all.as_map().map_or_else(|| list(all).map(<[_]>::len), |m| Ok(m.len()))? as f64)
        }
        ("contains", [all, wanted]) => list(all)?.contains(wanted).into(),
        ("element", [all, index]) => {
            let position = integer(index)?.checked_rem_euclid(list(all)?.len() as i64);
            list(all)?[position.ok_or_else(|| refuse("the list is empty"))? as usize].clone()
        }
        ("coalesce", _) => {
            arguments.iter().find(|v| !v.is_null()).ok_or_else(|| refuse("every argument is null"))?.clone()
        }
        ("coalescelist", _) => {
            let filled = arguments.iter().find(|value| value.as_list().is_some_and(|items| !items.is_empty()));
            filled.ok_or_else(|| refuse("every list is empty"))?.clone()
        }
        ("lookup", [object, key, default]) => map(object)?.get(string(key)?.as_str()).unwrap_or(default).clone(),
        ("merge", _) => {
            let objects = arguments.iter().filter(|object| !object.is_null()).map(map).collect::<Result<Vec<_>>>()?;
            objects.into_iter().flatten().map(|(key, item)| (key.clone(), item.clone())).collect()
        }
        ("zipmap", [keys, values]) if list(keys)?.len() == list(values)?.len() => {
            strings(list(keys)?)?.iter().map(String::as_str).zip(list(values)?.iter().cloned()).collect()
        }
        ("zipmap", [_, _]) => return Err(refuse("the lists differ in length")),
        _ => return Ok(to_list(name, arguments)?.map(Value::from)),
    }))
}

fn to_list(name: &str, arguments: &[Value]) -> Result<Option<Vec<Value>>> {
    let lists = || arguments.iter().map(list).collect::<Result<Vec<_>>>();
    Ok(Some(match (name, arguments) {
        ("keys", [object]) => sorted_entries(object)?.into_iter().map(|(key, _)| key.into()).collect(),
        ("values", [object]) => sorted_entries(object)?.into_iter().map(|(_, item)| item.clone()).collect(),
        ("concat", _) => lists()?.concat(),
        ("compact", [all]) => {
            let present = list(all)?.iter().filter(|item| !item.is_null() && item.as_str() != Some(""));
            present.map(|item| string(item).map(Value::from)).collect::<Result<_>>()?
        }
        ("distinct", [all]) => distinct(unified(list(all)?.to_vec())?),
        ("flatten", [all]) => list(all)?.iter().flat_map(flatten).collect(),
        ("reverselist", [all]) => list(all)?.iter().rev().cloned().collect(),
        ("sort", [all]) => {
            let mut texts = strings(list(all)?)?;
            texts.sort();
            texts.into_iter().map(Value::from).collect()
        }
        ("slice", [all, start, end]) => {
            let part = list(all)?.get(count(start)?..count(end)?);
            part.ok_or_else(|| Diagnostic::new("the range lies outside the list"))?.to_vec()
        }
        ("chunklist", [all, size]) => {
            let size = Some(count(size)?).filter(|size| *size > 0).unwrap_or(usize::MAX);
            list(all)?.chunks(size).map(|chunk| chunk.to_vec().into()).collect()
        }
        ("range", [end]) => range(0.0, number(end)?, None)?,
        ("range", [start, end]) => range(number(start)?, number(end)?, None)?,
        ("range", [start, end, step]) => range(number(start)?, number(end)?, Some(number(step)?))?,
        ("setunion", _) => set(lists()?.concat())?,
        ("setintersection", [first, ..]) => {
            let all = lists()?;
            set(list(first)?.iter().filter(|item| all.iter().all(|other| other.contains(item))).cloned().collect())?
        }
        ("setsubtract", [first, second]) => {
            let second = list(second)?;
            set(list(first)?.iter().filter(|item| !second.contains(item)).cloned().collect())?
        }
        ("setproduct", [_, _, ..]) => product(&lists()?)?,
        _ => return Ok(None),
    }))
}

fn strings(items: &[Value]) -> Result<Vec<String>> {
    items.iter().map(string).collect()
}

fn flatten(value: &Value) -> Vec<Value> {
    value.as_list().map_or_else(|| vec![value.clone()], |items| items.iter().flat_map(flatten).collect())
}

/// The elements of a typed list share one type, so one string makes strings of all.
fn unified(items: Vec<Value>) -> Result<Vec<Value>> {
    let has_text = items.iter().any(|item| item.as_str().is_some());
    if has_text { Ok(strings(&items)?.into_iter().map(Value::from).collect()) } else { Ok(items) }
}

fn distinct(items: Vec<Value>) -> Vec<Value> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}

fn set(items: Vec<Value>) -> Result<Vec<Value>> {
    let mut items = distinct(unified(items)?);
    let as_number = |item: &Value| if let Kind::Float(number) = item.kind { number } else { 0.0 };
    items.sort_by(|a, b| as_number(a).total_cmp(&as_number(b)).then_with(|| a.text().cmp(&b.text())));
    Ok(items)
}

fn range(start: f64, end: f64, step: Option<f64>) -> Result<Vec<Value>> {
    let step = step.unwrap_or(if end < start { -1.0 } else { 1.0 });
    let length = ((end - start) / step).ceil();
    if !(0.0..=LONGEST_RANGE as f64).contains(&length) {
        return Err(Diagnostic::new(format!("the step must lead to the end within {LONGEST_RANGE} values")));
    }
    Ok((0..length as usize).map(|index| from_number(start + step * index as f64)).collect())
}

fn product(lists: &[&[Value]]) -> Result<Vec<Value>> {
    if lists.iter().fold(lists.len(), |size, items| size.saturating_mul(items.len().max(1))) > limits::YAML_NODES {
        return Err(Diagnostic::new(format!("the product passes the limit of {} values", limits::YAML_NODES)));
    }
    let extend = |rows: Vec<Vec<Value>>, items: &&[Value]| {
        rows.iter()
            .flat_map(|row| items.iter().map(|item| [row.as_slice(), std::slice::from_ref(item)].concat()))
            .collect()
    };
    Ok(lists.iter().fold(vec![Vec::new()], extend).into_iter().map(Value::from).collect())
}
