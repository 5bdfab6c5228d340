//! Lists. No function changes its argument.

use std::collections::HashMap;
use std::rc::Rc;

use super::numbers::to_int;
use crate::diagnostic::{Diagnostic, Result};
use crate::template::functions::{Call, Function, fail, ok};
use crate::template::go::{Data, List, budget, fmt};

pub(super) const FUNCTIONS: &[Function] = &[
    ("list tuple", "a*", |a| ok(a.rest(0).to_vec())),
    ("append push mustAppend mustPush", "aa", |a| ok([list(&a.get(0))?.items(), a.rest(1)].concat())),
    ("prepend mustPrepend", "aa", |a| ok([a.rest(1), list(&a.get(0))?.items()].concat())),
    ("first mustFirst", "a", |a| ok(list(&a.get(0))?.items().first().cloned().unwrap_or_default())),
    ("last mustLast", "a", |a| ok(list(&a.get(0))?.items().last().cloned().unwrap_or_default())),
    ("rest mustRest", "a", |a| ok(remainder(list(&a.get(0))?.items().split_first()))),
    ("initial mustInitial", "a", |a| ok(remainder(list(&a.get(0))?.items().split_last()))),
    ("reverse mustReverse", "a", |a| ok(list(&a.get(0))?.items().iter().rev().cloned().collect::<Vec<_>>())),
    ("compact mustCompact", "a", |a| filter(a, |item| Ok(item.is_true()))),
    ("without mustWithout", "aa*", |a| filter(a, |item| Ok(!holds(a.rest(1), item)?))),
    ("uniq mustUniq", "a", uniq),
    ("has mustHas", "aa", |a| ok(!a.get(1).is_nil() && holds(list(&a.get(1))?.items(), &a.get(0))?)),
    ("slice mustSlice", "aa*", slice),
    ("concat", "a*", concat),
    ("chunk mustChunk", "ia", chunk),
];

fn list(data: &Data) -> Result<Rc<List>> {
    match data {
        Data::List(list) => Ok(list.clone()),
        Data::Nil => Err(Diagnostic::new("needs a list, but got null").hint("add `| default list`")),
        other => fail(format!("needs a list, but got {}", other.type_name())),
    }
}

fn remainder(split: Option<(&Data, &[Data])>) -> List {
    split.map_or_else(|| List::nil_if_empty(List::ANY, Vec::new()), |(_, rest)| List::new(List::ANY, rest.to_vec()))
}

fn holds(items: &[Data], wanted: &Data) -> Result<bool> {
    wanted.check_bounded()?;
    budget::spend(items.len() / 16);
    Ok(items.iter().any(|item| wanted.deep_equal(item)))
}

fn filter(call: &Call, mut keeps: impl FnMut(&Data) -> Result<bool>) -> Result<Data> {
    let mut kept = Vec::new();
    for item in list(&call.get(0))?.items() {
        call.site.executor.tick()?;
        if keeps(item)? {
            kept.push(item.clone());
        }
    }
    ok(kept)
}

fn uniq(call: &Call) -> Result<Data> {
    // Equal items print alike, so only those that do are compared.
    let mut seen: HashMap<Vec<u8>, Vec<Data>> = HashMap::new();
    filter(call, |item| {
        let alike = seen.entry(fmt::display(item)?.to_vec()).or_default();
        let is_new = !holds(alike, item)?;
        alike.extend(is_new.then(|| item.clone()));
        Ok(is_new)
    })
}

fn slice(call: &Call) -> Result<Data> {
    let list = list(&call.get(0))?;
    if list.is_empty() {
        return Ok(Data::Nil);
    }
    let (start, end) = (to_int(&call.get(1)), call.rest(2).first().map_or(list.len() as i64, to_int));
    match list.items().get(start as usize..end as usize) {
        Some(items) => ok(List::new(list.type_name(), items.to_vec())),
        None => fail(format!("{start} to {end} is out of range for a list of {} items", list.len())),
    }
}

fn concat(call: &Call) -> Result<Data> {
    let mut items = Vec::new();
    for part in call.rest(0) {
        items.extend_from_slice(list(part)?.items());
        budget::check_items(items.len())?;
    }
    ok(List::nil_if_empty(List::ANY, items))
}

fn chunk(call: &Call) -> Result<Data> {
    let Ok(size @ 1..) = usize::try_from(call.int(0)) else { return fail("the size must be at least 1") };
    ok(List::new(
        "[][]interface {}",
        list(&call.get(1))?.items().chunks(size).map(|chunk| chunk.to_vec().into()).collect(),
    ))
}
