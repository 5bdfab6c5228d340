//! Go's slices and maps. Those that come from values are unwrapped only as far as a template reads them.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use super::budget::{self, Charge};
use super::{Bytes, Data};
use crate::value::{Map, Value};

const HEADER_BYTES: usize = 160;
const ITEM_BYTES: usize = 64;
const ENTRY_BYTES: usize = 192;
/// The first node of a `BTreeMap` has room for eleven entries.
const NODE_BYTES: usize = 640;

pub struct List {
    type_name: &'static str,
    base: Option<Arc<Vec<Value>>>,
    items: OnceCell<Vec<Data>>,
    nil: bool,
    _charge: Charge,
}

impl List {
    pub const ANY: &str = "[]interface {}";
    pub const STRINGS: &str = "[]string";

    pub fn new(type_name: &'static str, items: Vec<Data>) -> Self {
        let charge = Charge::new(HEADER_BYTES + items.len() * ITEM_BYTES);
        Self { type_name, base: None, items: items.into(), nil: false, _charge: charge }
    }

    /// A nil slice when there are no items, which JSON writes as `null`.
    pub fn nil_if_empty(type_name: &'static str, items: Vec<Data>) -> Self {
        let mut list = Self::new(type_name, items);
        list.nil = list.is_empty();
        list
    }

    pub fn wrapping(base: &Arc<Vec<Value>>) -> Self {
        let base = Some(base.clone());
        Self { type_name: Self::ANY, base, items: OnceCell::new(), nil: false, _charge: Charge::default() }
    }

    pub fn type_name(&self) -> &'static str {
        self.type_name
    }

    pub fn is_nil(&self) -> bool {
        self.nil
    }

    pub fn len(&self) -> usize {
        self.base.as_ref().map_or_else(|| self.items().len(), |base| base.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn items(&self) -> &[Data] {
        self.items.get_or_init(|| self.base.iter().flat_map(|base| base.iter()).map(Data::from_value).collect())
    }

    /// The wrapped list, as long as no template has looked into it.
    pub(super) fn untouched(&self) -> Option<&Arc<Vec<Value>>> {
        self.base.as_ref().filter(|_| self.items.get().is_none())
    }
}

/// A map with string keys, shared and changed in place.
pub struct Dict {
    holds_strings: bool,
    base: RefCell<Option<Arc<Map>>>,
    /// What was set, and every list or map that was read from `base`, since those must keep their identity.
    own: RefCell<BTreeMap<Bytes, Data>>,
    len: Cell<usize>,
    charge: Charge,
}

impl Dict {
    pub const TYPE: &str = "map[string]interface {}";

    pub fn new() -> Self {
        Self::with(false, None, Charge::new(HEADER_BYTES + NODE_BYTES))
    }

    pub fn of_strings() -> Self {
        Self::with(true, None, Charge::new(HEADER_BYTES + NODE_BYTES))
    }

    pub fn wrapping(base: &Arc<Map>) -> Self {
        Self::with(false, Some(base.clone()), Charge::new(HEADER_BYTES))
    }

    fn with(holds_strings: bool, base: Option<Arc<Map>>, charge: Charge) -> Self {
        let len = Cell::new(base.as_ref().map_or(0, |base| base.len()));
        Self { holds_strings, base: base.into(), own: RefCell::default(), len, charge }
    }

    pub fn holds_strings(&self) -> bool {
        self.holds_strings
    }

    pub fn len(&self) -> usize {
        self.len.get()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, key: &[u8]) -> Option<Data> {
        if let Some(found) = self.own.borrow().get(key) {
            return Some(found.clone());
        }
        let base = self.base.borrow();
        let (key, value) = base.as_ref()?.get_key_value(str::from_utf8(key).ok()?)?;
        let found = Data::from_value(value);
        if matches!(found, Data::List(_) | Data::Map(_)) {
            self.own.borrow_mut().insert(Bytes::shared(key.text.clone().into()), found.clone());
        }
        Some(found)
    }

    pub fn insert(&self, key: Bytes, value: Data) {
        if self.get(&key).is_none() {
            self.len.set(self.len() + 1);
            self.charge.add(ENTRY_BYTES);
        }
        self.own.borrow_mut().insert(key, value);
    }

    pub fn remove(&self, key: &[u8]) {
        self.unwrap_base();
        if self.own.borrow_mut().remove(key).is_some() {
            self.len.set(self.len() - 1);
        }
    }

    /// A snapshot in the order of the keys.
    pub fn entries(&self) -> Vec<(Bytes, Data)> {
        self.unwrap_base();
        budget::spend(self.len() / 2);
        self.own.borrow().iter().map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// The wrapped map, as long as nothing in it can have changed.
    pub fn untouched(&self) -> Option<Arc<Map>> {
        self.base.borrow().clone().filter(|_| self.own.borrow().is_empty())
    }

    fn unwrap_base(&self) {
        let Some(base) = self.base.take() else { return };
        self.charge.add(base.len() * ENTRY_BYTES);
        let mut own = self.own.borrow_mut();
        for (key, value) in base.iter() {
            own.entry(Bytes::shared(key.text.clone().into())).or_insert_with(|| Data::from_value(value));
        }
    }
}

impl<K: Into<Bytes>> FromIterator<(K, Data)> for Dict {
    fn from_iter<I: IntoIterator<Item = (K, Data)>>(entries: I) -> Self {
        let map = Self::new();
        entries.into_iter().for_each(|(key, value)| map.insert(key.into(), value));
        map
    }
}

impl Drop for List {
    fn drop(&mut self) {
        release(self.items.take().unwrap_or_default());
    }
}

impl Drop for Dict {
    fn drop(&mut self) {
        release(mem::take(self.own.get_mut()).into_values().collect());
    }
}

/// Frees without recursion, because a loop can nest lists deeper than any stack.
fn release(mut pending: Vec<Data>) {
    while let Some(data) = pending.pop() {
        match data {
            Data::List(list) => {
                pending.extend(Rc::into_inner(list).and_then(|mut list| list.items.take()).unwrap_or_default());
            }
            Data::Map(map) => {
                pending.extend(Rc::into_inner(map).map(|map| map.own.take()).unwrap_or_default().into_values());
            }
            _ => {}
        }
    }
}
