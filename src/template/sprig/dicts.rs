//! Maps. `set`, `unset` and the merges change their first argument in place.

use super::strings::string_list;
use crate::diagnostic::{Diagnostic, Result, limits};
use crate::template::functions::{Call, Function, fail, ok};
use crate::template::go::{Data, Dict, fmt};

pub(super) const FUNCTIONS: &[Function] = &[
    ("dict", "a*", dict),
    ("sprigGet", "ms", |a| ok(a.map(0).get(a.bytes(1)).unwrap_or_else(|| "".into()))),
    ("set", "msa", set),
    ("unset", "ms", unset),
    ("hasKey", "ms", |a| ok(a.map(0).get(a.bytes(1)).is_some())),
    ("pluck", "sm*", |a| ok(maps(a, 1).filter_map(|map| map.get(a.bytes(0))).collect::<Vec<_>>())),
    ("keys", "m*", |a| ok(string_list(maps(a, 0).flat_map(Dict::entries).map(|entry| entry.0)))),
    ("values", "m", |a| ok(a.map(0).entries().into_iter().map(|entry| entry.1).collect::<Vec<_>>())),
    ("pick", "ms*", pick),
    ("omit", "ms*", omit),
    ("dig", "aaaa*", dig),
    ("merge mustMerge", "mm*", |a| merge_all(a, false)),
    ("mergeOverwrite mustMergeOverwrite", "mm*", |a| merge_all(a, true)),
];

fn maps<'a>(call: &'a Call, first: usize) -> impl Iterator<Item = &'a Dict> {
    call.rest(first).iter().filter_map(Data::as_dict).map(|map| &**map)
}

fn dict(call: &Call) -> Result<Data> {
    let entry = |pair: &[Data]| Ok((fmt::stringify(&pair[0])?, pair.get(1).cloned().unwrap_or_else(|| "".into())));
    ok(call.rest(0).chunks(2).map(entry).collect::<Result<Dict>>()?)
}

fn set(call: &Call) -> Result<Data> {
    if call.get(0).is_nil() {
        return Err(Diagnostic::new("cannot set a key in null").hint("add `| default dict`"));
    }
    let map = call.map(0);
    map.insert(call.bytes(1).into(), call.get(2));
    Ok(Data::Map(map))
}

fn unset(call: &Call) -> Result<Data> {
    let map = call.map(0);
    map.remove(call.bytes(1));
    Ok(Data::Map(map))
}

fn pick(call: &Call) -> Result<Data> {
    let map = call.map(0);
    ok(call
        .rest(1)
        .iter()
        .filter_map(Data::as_bytes)
        .filter_map(|key| Some((key.clone(), map.get(key)?)))
        .collect::<Dict>())
}

fn omit(call: &Call) -> Result<Data> {
    let omitted: Vec<_> = call.rest(1).iter().filter_map(Data::as_bytes).collect();
    ok(call.map(0).entries().into_iter().filter(|(key, _)| !omitted.contains(&key)).collect::<Dict>())
}

fn dig(call: &Call) -> Result<Data> {
    let [keys @ .., default, top] = call.rest(0) else { return fail("takes keys, a default and a map") };
    let mut data = top.clone();
    for key in keys {
        let Some(key) = key.as_bytes() else {
            return fail(format!("a key must be a string, but is {}", key.type_name()));
        };
        let Some(map) = data.as_dict().filter(|_| data.type_name() == Dict::TYPE) else {
            let what = if data.is_nil() { "null" } else { data.type_name() };
            return fail(format!("cannot read the key `{}` from {what}", key.text()));
        };
        let Some(found) = map.get(key) else { return Ok(default.clone()) };
        data = found;
    }
    Ok(data)
}

fn merge_all(call: &Call, overwrites: bool) -> Result<Data> {
    let target = call.map(0);
    maps(call, 1).try_for_each(|source| merge(call, &target, source, overwrites, 0))?;
    Ok(Data::Map(target))
}

/// Without `overwrites` a value gives way only if it is empty. Maps are taken over, not copied.
fn merge(call: &Call, target: &Dict, source: &Dict, overwrites: bool, depth: usize) -> Result<()> {
    if depth > limits::NESTING {
        return fail(format!("these maps are nested deeper than the limit of {} levels", limits::NESTING))
            .map_err(Diagnostic::over_limit);
    }
    call.site.executor.tick()?;
    if std::ptr::eq(target, source) {
        return Ok(());
    }
    for (key, new) in source.entries() {
        let old = target.get(&key).unwrap_or_default();
        match (&old, &new) {
            (Data::Map(inner), Data::Map(more)) if inner.holds_strings() == more.holds_strings() => {
                merge(call, inner, more, overwrites, depth + 1)?;
                if inner.is_empty() {
                    target.insert(key, new);
                }
            }
            (Data::Map(inner), Data::Map(more)) if !inner.is_empty() => {
                merge(call, inner, more, overwrites, depth + 1)?
            }
            _ if overwrites || !old.is_true() && !new.is_nil() => target.insert(key, new),
            _ => {}
        }
    }
    Ok(())
}
