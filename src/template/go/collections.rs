//! Go's slices and maps. Those that come from values are unwrapped only as far as a template reads them.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use super::budget::{self, Charge};
use super::{Args, Bytes, Data, IntType, Signature, Watch};
use crate::diagnostic::Result;
use crate::value::{Map, Value};

const HEADER_BYTES: usize = 160;
const ITEM_BYTES: usize = 64;
const ENTRY_BYTES: usize = 192;
/// The first node of a `BTreeMap` has room for eleven entries.
const NODE_BYTES: usize = 640;

pub struct List {
    type_name: &'static str,
    base: Base,
    items: OnceCell<Vec<Data>>,
    /// What stands in for `items` once they have been sorted in place.
    sorted: OnceCell<Vec<Data>>,
    nil: bool,
    charge: Charge,
}

/// Where a list's items come from, once a template looks at them.
enum Base {
    None,
    Values(Arc<Vec<Value>>),
    Bytes(Arc<[u8]>),
    Named(Rc<dyn NamedList>),
}

/// A slice type with methods. It is never empty.
pub trait NamedList {
    fn items(&self) -> Vec<Data>;
    fn methods(&self) -> &'static [(&'static str, Signature)];
    fn call(&self, method: &str, args: &Args) -> Result<Data>;
}

impl List {
    pub const ANY: &str = "[]interface {}";
    pub const STRINGS: &str = "[]string";

    pub fn new(type_name: &'static str, items: Vec<Data>) -> Self {
        let charge = Charge::new(HEADER_BYTES + items.len() * ITEM_BYTES);
        Self { type_name, base: Base::None, items: items.into(), sorted: OnceCell::new(), nil: false, charge }
    }

    /// A nil slice when there are no items, which JSON writes as `null`.
    pub fn nil_if_empty(type_name: &'static str, items: Vec<Data>) -> Self {
        let mut list = Self::new(type_name, items);
        list.nil = list.is_empty();
        list
    }

    pub fn wrapping(base: &Arc<Vec<Value>>) -> Self {
        Self::lazy(Self::ANY, Base::Values(base.clone()))
    }

    /// A `[]byte`.
    pub fn of_bytes(bytes: Arc<[u8]>) -> Self {
        Self::lazy("[]uint8", Base::Bytes(bytes))
    }

    pub fn named(type_name: &'static str, list: Rc<dyn NamedList>) -> Self {
        Self::lazy(type_name, Base::Named(list))
    }

    fn lazy(type_name: &'static str, base: Base) -> Self {
        Self { type_name, base, items: OnceCell::new(), sorted: OnceCell::new(), nil: false, charge: Charge::default() }
    }

    pub fn type_name(&self) -> &'static str {
        self.type_name
    }

    pub fn is_nil(&self) -> bool {
        self.nil
    }

    pub fn len(&self) -> usize {
        match &self.base {
            Base::Values(values) => values.len(),
            Base::Bytes(bytes) => bytes.len(),
            Base::None | Base::Named(_) => self.items().len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.as_named().is_none() && self.len() == 0
    }

    /// Sorts a `[]string` for all who hold it, as Go does.
    pub fn sort_strings(&self) {
        let mut items = self.items().to_vec();
        items.sort_by(|a, b| a.as_bytes().cmp(&b.as_bytes()));
        if self.sorted.set(items).is_ok() {
            self.charge.add(self.len() * ITEM_BYTES);
        }
    }

    pub fn items(&self) -> &[Data] {
        if let Some(sorted) = self.sorted.get() {
            return sorted;
        }
        self.items.get_or_init(|| match &self.base {
            Base::None => Vec::new(),
            Base::Values(values) => values.iter().map(Data::from_value).collect(),
            Base::Named(list) => list.items(),
            Base::Bytes(bytes) => {
                self.charge.add(bytes.len() * ITEM_BYTES);
                bytes.iter().map(|byte| Data::Int((*byte).into(), IntType::Byte)).collect()
            }
        })
    }

    /// The items that a template has put in or has looked at.
    pub fn held(&self) -> &[Data] {
        self.items.get().map_or(&[], Vec::as_slice)
    }

    /// The content of a `[]byte`.
    pub fn as_bytes(&self) -> Option<&Arc<[u8]>> {
        match &self.base {
            Base::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    pub(super) fn as_named(&self) -> Option<&dyn NamedList> {
        match &self.base {
            Base::Named(list) => Some(&**list),
            _ => None,
        }
    }

    /// The wrapped list, as long as no template has looked into it.
    pub(super) fn untouched(&self) -> Option<&Arc<Vec<Value>>> {
        match &self.base {
            Base::Values(values) if self.items.get().is_none() => Some(values),
            _ => None,
        }
    }
}

/// The Go type of a map.
pub struct MapType {
    pub name: &'static str,
    pub elements: Elements,
    pub methods: &'static [(&'static str, Signature)],
    pub call: fn(&Rc<Dict>, &str, &Args) -> Result<Data>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Elements {
    Any,
    Strings,
    Bytes,
}

impl MapType {
    pub const ANY: Self = Self::plain(Dict::TYPE, Elements::Any);
    pub const POINTER: Self = Self::plain("*map[string]interface {}", Elements::Any);
    pub const STRINGS: Self = Self::plain("map[string]string", Elements::Strings);

    const fn plain(name: &'static str, elements: Elements) -> Self {
        Self { name, elements, methods: &[], call: |_, _, _| Ok(Data::Nil) }
    }
}

/// A map with string keys, shared and changed in place.
pub struct Dict {
    map_type: &'static MapType,
    /// The map that holds the entries, if this is that map under another type.
    viewed: Option<Rc<Dict>>,
    base: RefCell<Option<Arc<Map>>>,
    /// What was set, and every list or map that was read from `base`, since those must keep their identity.
    own: RefCell<BTreeMap<Bytes, Data>>,
    len: Cell<usize>,
    nil: bool,
    watch: OnceCell<Rc<Watch>>,
    charge: Charge,
}

impl Dict {
    pub const TYPE: &str = "map[string]interface {}";

    pub fn new() -> Self {
        Self::of_type(&MapType::ANY)
    }

    pub fn of_strings() -> Self {
        Self::of_type(&MapType::STRINGS)
    }

    pub fn of_type(map_type: &'static MapType) -> Self {
        Self::with(map_type, None, Charge::new(HEADER_BYTES + NODE_BYTES))
    }

    /// An empty map that JSON writes as `null`.
    pub fn nil(map_type: &'static MapType) -> Self {
        let mut map = Self::of_type(map_type);
        map.nil = true;
        map
    }

    pub fn wrapping(base: &Arc<Map>) -> Self {
        Self::with(&MapType::ANY, Some(base.clone()), Charge::new(HEADER_BYTES))
    }

    fn with(map_type: &'static MapType, base: Option<Arc<Map>>, charge: Charge) -> Self {
        let len = Cell::new(base.as_ref().map_or(0, |base| base.len()));
        let own = RefCell::default();
        Self { map_type, viewed: None, base: base.into(), own, len, nil: false, watch: OnceCell::new(), charge }
    }

    /// The same entries under another type, as a conversion in Go gives them.
    pub fn viewed_as(self: &Rc<Self>, map_type: &'static MapType) -> Self {
        let mut view = Self::with(map_type, None, Charge::new(HEADER_BYTES));
        view.viewed = Some(self.underlying().clone());
        view
    }

    /// The map without the type that `viewed_as` gave it.
    pub fn underlying(self: &Rc<Self>) -> &Rc<Self> {
        self.viewed.as_ref().unwrap_or(self)
    }

    fn holder(&self) -> &Self {
        self.viewed.as_deref().unwrap_or(self)
    }

    /// From now on, reads of this map and of the maps that are read from it are noted.
    pub fn watch(&self) -> Rc<Watch> {
        self.holder().watch.get_or_init(Rc::default).clone()
    }

    pub fn map_type(&self) -> &'static MapType {
        self.map_type
    }

    pub fn holds_strings(&self) -> bool {
        self.map_type.elements == Elements::Strings
    }

    /// What a missing key gives.
    pub fn zero(&self) -> Data {
        match self.map_type.elements {
            Elements::Any => Data::Nil,
            Elements::Strings => "".into(),
            Elements::Bytes => List::of_bytes(Arc::default()).into(),
        }
    }

    pub fn is_nil(&self) -> bool {
        self.nil && self.is_empty()
    }

    pub fn len(&self) -> usize {
        self.holder().len.get()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, key: &[u8]) -> Option<Data> {
        let holder = self.holder();
        let found = holder.find(key)?;
        if let Some(watch) = holder.watch.get() {
            let below = watch.note_key(key, &found);
            if let Data::Map(inner) = &found {
                inner.holder().watch.get_or_init(|| below);
            }
        }
        Some(found)
    }

    fn find(&self, key: &[u8]) -> Option<Data> {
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
        let holder = self.holder();
        if holder.find(&key).is_none() {
            holder.len.set(holder.len() + 1);
            holder.charge.add(ENTRY_BYTES);
        }
        holder.own.borrow_mut().insert(key, value);
    }

    pub fn remove(&self, key: &[u8]) {
        let holder = self.holder();
        holder.unwrap_base();
        if holder.own.borrow_mut().remove(key).is_some() {
            holder.len.set(holder.len() - 1);
        }
    }

    /// A snapshot in the order of the keys.
    pub fn entries(&self) -> Vec<(Bytes, Data)> {
        let holder = self.holder();
        holder.note_whole();
        holder.unwrap_base();
        holder.held()
    }

    /// The entries that a template has set or has looked at. This does not count as reading them.
    pub fn held(&self) -> Vec<(Bytes, Data)> {
        let own = self.holder().own.borrow();
        budget::spend(own.len() / 2);
        own.iter().map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// The wrapped map, as long as nothing in it can have changed.
    pub fn untouched(&self) -> Option<Arc<Map>> {
        let holder = self.holder();
        holder.note_whole();
        holder.base.borrow().clone().filter(|_| holder.own.borrow().is_empty())
    }

    /// A map of its own, with `copy` of each entry that may have changed. Reads of it count as reads of this one.
    pub(super) fn copied(&self, mut copy: impl FnMut(&Data) -> Result<Data>) -> Result<Self> {
        let holder = self.holder();
        let held = holder.held();
        let charge = Charge::new(HEADER_BYTES + held.len() * ENTRY_BYTES);
        let is_view = self.viewed.is_some();
        let mut map = Self::with(holder.map_type, holder.base.borrow().clone(), charge);
        map.len.set(holder.len());
        map.nil = holder.nil;
        map.watch = holder.watch.clone();
        for (key, item) in held {
            map.own.get_mut().insert(key, copy(&item)?);
        }
        Ok(if is_view { Rc::new(map).viewed_as(self.map_type) } else { map })
    }

    fn note_whole(&self) {
        if let Some(watch) = self.watch.get() {
            watch.note_whole();
        }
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
                if let Some(mut map) = Rc::into_inner(map) {
                    pending.extend(map.own.take().into_values());
                    pending.extend(map.viewed.take().map(Data::Map));
                }
            }
            _ => {}
        }
    }
}
