//! Follows random values and readings of the clock, to tell those that shape the output from those that are dropped.
//!
//! Such a value is known by its address, which it keeps on its way through variables, lists, maps and defaults. A
//! function that only dresses it hands the mark on to its result. Any other use of it counts, as does printing it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use crate::chart::{Chance, Reads};
use crate::diagnostic::{Diagnostic, Origin, Result};
use crate::template::go::time::Time;
use crate::template::go::{Args, Data, IntType};

/// The call that a marked value goes back to.
#[derive(Clone, PartialEq)]
struct Draw {
    function: &'static str,
    origin: Origin,
}

#[derive(Default)]
pub struct Chances {
    /// Each is kept alive, so that no other value takes its address.
    marked: RefCell<HashMap<*const u8, (Data, Rc<Draw>)>>,
    /// For each text that is being written, innermost last: the draws that it holds.
    outputs: RefCell<Vec<Vec<Rc<Draw>>>>,
    /// The lists of a map's keys or values that the current file has not sorted yet.
    unsorted: RefCell<Vec<Data>>,
}

/// The draws that are told for one text.
const MOST_DRAWS: usize = 8;
const STAND_IN: &str = "";

impl Chances {
    pub fn within_file<T>(&self, name: &str, reads: &RefCell<Reads>, render: impl FnOnce() -> Result<T>) -> Result<T> {
        let (outcome, draws) = self.collecting(render);
        if draws.iter().any(|draw| draw.function == STAND_IN) {
            return Err(Diagnostic::unsupported(format!("{name} uses the text of an error")));
        }
        let is_unordered = !self.unsorted.take().is_empty();
        if !name.ends_with("NOTES.txt") {
            let chance = |draw: &Rc<Draw>| Chance {
                function: draw.function,
                origin: draw.origin.clone(),
                template: name.to_owned(),
            };
            let mut reads = reads.borrow_mut();
            reads.chances.extend(draws.iter().map(chance));
            reads.unordered.extend(is_unordered.then(|| name.to_owned()));
        }
        outcome
    }

    /// Runs `include` or `tpl`, whose result is marked if a marked value was printed into it.
    pub fn within_call(&self, render: impl FnOnce() -> Result<Data>) -> Result<Data> {
        let (outcome, draws) = self.collecting(render);
        if let (Ok(text), Some(draw)) = (&outcome, draws.first()) {
            self.mark(text, draw);
        }
        outcome
    }

    fn collecting<T>(&self, render: impl FnOnce() -> T) -> (T, Vec<Rc<Draw>>) {
        self.outputs.borrow_mut().push(Vec::new());
        let outcome = render();
        (outcome, self.outputs.borrow_mut().pop().unwrap_or_default())
    }

    /// Text that helm would word differently. It does no harm as long as the chart only asks whether it is there.
    pub fn stand_in(&self, text: &str) -> Data {
        let text = Data::from(text);
        self.mark(&text, &Rc::new(Draw { function: STAND_IN, origin: Origin::default() }));
        text
    }

    pub fn printed(&self, data: &Data) {
        if let Some(draw) = self.find(std::slice::from_ref(data)) {
            add(self.outputs.borrow_mut().last_mut(), draw);
        }
    }

    /// Hears of a call of one of Helm's functions.
    pub fn called_at(&self, name: &'static str, args: &Args, result: &Data, origin: impl FnOnce() -> Origin) {
        match name {
            _ if draws(name, args) => self.mark(result, &Rc::new(Draw { function: name, origin: origin() })),
            "keys" | "values" if matches!(result, Data::List(list) if list.len() > 1) => {
                self.unsorted.borrow_mut().push(result.clone())
            }
            _ => self.called(name, None, args, result),
        }
    }

    pub fn called(&self, name: &str, receiver: Option<&Data>, args: &Args, result: &Data) {
        let all = args.rest(0);
        if matches!(name, "sortAlpha" | "len" | "has") {
            self.unsorted.borrow_mut().retain(|list| all.last().is_none_or(|last| address(last) != address(list)));
        }
        if self.marked.borrow().is_empty() {
            return;
        }

        let looked_at: Vec<Data> = match name {
            "len" if all.first().is_some_and(|first| first.as_bytes().is_none()) => Vec::new(),
            "index" if all.first().is_some_and(|first| first.as_bytes().is_none()) => args.rest(1).to_vec(),
            _ if receiver.is_some_and(|receiver| receiver.downcast::<Time>().is_some()) => {
                receiver.into_iter().chain(all).cloned().collect()
            }
            _ if receiver.is_some() && name != "YAML" => all.to_vec(),
            "YAML" => receiver.into_iter().cloned().collect(),
            _ => {
                (0..all.len()).filter(|index| looks_at(name, *index, all.len())).map(|index| args.get(index)).collect()
            }
        };
        match self.find(&looked_at) {
            Some(draw) if dresses(name) => self.mark(result, &draw),
            Some(draw) => self.count(draw),
            None => {}
        }
    }

    /// The draw shapes the file, whatever becomes of the text that is being written.
    fn count(&self, draw: Rc<Draw>) {
        add(self.outputs.borrow_mut().first_mut(), draw);
    }

    fn mark(&self, data: &Data, draw: &Rc<Draw>) {
        match data {
            Data::Str(_) | Data::Object(_) => {
                drop(self.marked.borrow_mut().insert(address(data), (data.clone(), draw.clone())))
            }
            Data::Struct(certificate) => certificate.fields.iter().for_each(|(_, part)| self.mark(part, draw)),
            // A number has no address.
            _ => self.count(draw.clone()),
        }
    }

    /// The draw behind a marked value in `values`, at any depth.
    fn find(&self, values: &[Data]) -> Option<Rc<Draw>> {
        let marked = self.marked.borrow();
        if marked.is_empty() {
            return None;
        }
        let mut pending = values.to_vec();
        let mut seen = HashSet::new();
        while let Some(data) = pending.pop() {
            match &data {
                Data::List(list) if seen.insert(address(&data)) => pending.extend_from_slice(list.held()),
                Data::Map(map) if seen.insert(address(&data)) => {
                    pending.extend(map.held().into_iter().map(|entry| entry.1))
                }
                Data::Struct(value) => pending.extend(value.fields.iter().map(|field| field.1.clone())),
                _ => {
                    if let Some((_, draw)) = marked.get(&address(&data)) {
                        return Some(draw.clone());
                    }
                }
            }
        }
        None
    }
}

fn add(draws: Option<&mut Vec<Rc<Draw>>>, draw: Rc<Draw>) {
    if let Some(draws) = draws.filter(|draws| draws.len() < MOST_DRAWS && !draws.contains(&draw)) {
        draws.push(draw);
    }
}

fn address(data: &Data) -> *const u8 {
    match data {
        Data::Str(bytes) => bytes.as_ptr(),
        Data::List(list) => Rc::as_ptr(list).cast(),
        Data::Map(map) => Rc::as_ptr(map).cast(),
        Data::Object(object) => Rc::as_ptr(object).cast(),
        _ => std::ptr::null(),
    }
}

/// Whether this call may give something else the next time.
fn draws(name: &str, args: &Args) -> bool {
    // Sprig takes anything that is no time for the present.
    let is_present = |index| {
        let given = args.get(index);
        given.downcast::<Time>().is_none() && !matches!(given, Data::Int(_, IntType::Int | IntType::Int64))
    };
    match name {
        "now" | "ago" | "uuidv4" | "shuffle" | "bcrypt" | "htpasswd" | "encryptAES" => true,
        "date" | "dateInZone" | "date_in_zone" => is_present(1),
        "htmlDate" | "htmlDateInZone" => is_present(0),
        "durationRound" => args.get(0).downcast::<Time>().is_some(),
        _ => name.starts_with("rand") || name.starts_with("gen"),
    }
}

/// Whether the function looks into argument `index` of `count`, and does not merely hold it or hand it on.
/// To ask whether a marked value is empty is no look, since it never is.
fn looks_at(name: &str, index: usize, count: usize) -> bool {
    match name {
        "default" | "coalesce" | "ternary" | "empty" | "not" | "all" | "any" | "required" | "kindIs" | "kindOf"
        | "typeIs" | "typeOf" | "list" | "tuple" | "append" | "prepend" | "concat" | "first" | "last" | "keys"
        | "values" | "deepCopy" | "mustDeepCopy" | "merge" | "mustMerge" | "mergeOverwrite" | "mustMergeOverwrite" => {
            false
        }
        "dict" => index.is_multiple_of(2),
        "set" => index == 1,
        "get" | "hasKey" | "unset" | "pick" | "omit" => index > 0,
        "include" | "tpl" | "pluck" => index == 0,
        "dig" => index + 2 < count,
        _ => true,
    }
}

/// Whether the result is text, or a time, that is as random as the argument and as surely not empty.
fn dresses(name: &str) -> bool {
    const DRESSING: &str = "b64enc b64dec b32enc quote squote toString print printf println cat sha1sum sha256sum \
        sha512sum upper lower title trim trunc indent nindent toYaml toJson date dateInZone htmlDate dateModify \
        unixEpoch tpl Format UTC";
    DRESSING.split(' ').any(|known| known == name)
}
