//! Notes which keys of a map, and of the maps within it, a template reads.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::Data;

#[derive(Default)]
pub struct Watch {
    whole: Cell<bool>,
    found_false: Cell<bool>,
    keys: RefCell<BTreeMap<Box<[u8]>, Rc<Watch>>>,
}

impl Watch {
    /// Whether the map was ranged over, printed or passed on as a whole, which reads all that lies within it.
    pub fn was_read_whole(&self) -> bool {
        self.whole.get()
    }

    /// Whether single keys were read and none was false, which may have switched the rest off.
    pub fn was_searched(&self) -> bool {
        self.was_opened() && !self.found_false.get()
    }

    pub fn was_opened(&self) -> bool {
        !self.keys.borrow().is_empty()
    }

    /// What was read below `key`, or None if the key itself was not read.
    pub fn below(&self, key: &str) -> Option<Rc<Self>> {
        self.keys.borrow().get(key.as_bytes()).cloned()
    }

    pub(super) fn note_whole(&self) {
        self.whole.set(true);
    }

    pub(super) fn note_key(&self, key: &[u8], found: &Data) -> Rc<Self> {
        self.found_false.update(|before| before || matches!(found, Data::Bool(false)));
        let mut keys = self.keys.borrow_mut();
        match keys.get(key) {
            Some(known) => known.clone(),
            None => keys.entry(key.into()).or_default().clone(),
        }
    }
}
