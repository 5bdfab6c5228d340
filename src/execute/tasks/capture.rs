//! A release's input, when it was read, and what the run has learned of the release's place among the others.

use std::sync::Arc;

use crate::engine::Input;
use crate::plan::Neighbours;
use crate::plan::rollback::Undo;
use crate::plan::schedule::replan::Moment;
use crate::project::capture::Captured;

#[derive(Clone, Default)]
pub struct Capture {
    captured: Option<Arc<Captured>>,
    /// Absent if it must be read again.
    at: Option<Moment>,
    /// The programs of a later file have run, so reading it again would give what those have left.
    is_final: bool,
    place: Place,
}

/// Every input of the release is given this.
#[derive(Clone, Default, PartialEq)]
pub struct Place {
    pub neighbours: Neighbours,
    pub hooks_come_first: bool,
    /// An earlier file declares the same release, and may change it.
    pub is_twin: bool,
    pub undo: Option<Undo>,
}

impl Capture {
    pub fn get(&self) -> Option<&Arc<Captured>> {
        self.captured.as_ref()
    }

    pub fn input(&self) -> Option<&Input> {
        self.captured.as_ref().map(|captured| &captured.input)
    }

    pub fn set(&mut self, captured: Arc<Captured>) {
        self.captured = Some(captured);
        self.inform_input();
    }

    pub fn forget(&mut self) {
        (self.captured, self.at) = (None, None);
    }

    /// `may_differ_since` tells whether files may have changed since a moment.
    pub fn is_current(&self, may_differ_since: impl Fn(Moment) -> bool) -> bool {
        self.is_final || self.at.is_some_and(|then| !may_differ_since(then))
    }

    pub fn note_read_at(&mut self, moment: Moment) {
        self.at = Some(moment);
    }

    /// It is to be read again, unless it is final.
    pub fn outdate(&mut self) {
        self.at = None;
    }

    pub fn make_final(&mut self) {
        self.is_final = true;
    }

    /// It is to be read again in any case.
    pub fn reopen(&mut self) {
        (self.at, self.is_final) = (None, false);
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    /// Returns whether that is news.
    pub fn learn(&mut self, change: impl FnOnce(&mut Place)) -> bool {
        let before = self.place.clone();
        change(&mut self.place);
        let is_news = self.place != before;
        if is_news {
            self.inform_input();
        }
        is_news
    }

    fn inform_input(&mut self) {
        if let Some(captured) = &mut self.captured {
            let input = &mut Arc::make_mut(captured).input;
            input.hooks_come_first = self.place.hooks_come_first;
            input.is_twin = self.place.is_twin;
            input.undo.clone_from(&self.place.undo);
            input.neighbours.clone_from(&self.place.neighbours);
        }
    }
}
