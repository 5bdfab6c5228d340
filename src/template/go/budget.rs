//! Counts the work and the live memory of the templates on this thread, so that a runaway one is refused.
//!
//! Template data never leaves its thread, which makes plain thread-local counters exact.

use std::cell::Cell;

use crate::diagnostic::{Diagnostic, Result, limits};

/// Units of work in one render. One unit is about one loop round, one call or 128 new bytes.
pub const STEPS: u64 = 40_000_000;
const BYTES_PER_STEP: usize = 128;
/// Bytes that the lists, maps and strings of one render may hold at once.
const MEMORY: usize = 384 << 20;

thread_local! {
    static WORK: Cell<u64> = const { Cell::new(0) };
    static HELD: Cell<usize> = const { Cell::new(0) };
}

pub fn spend(steps: usize) {
    WORK.set(WORK.get().saturating_add(steps as u64));
}

pub fn spend_on_bytes(bytes: usize) {
    spend(bytes / BYTES_PER_STEP);
}

/// Memory that counts until this is dropped.
#[derive(Default)]
pub struct Charge(Cell<usize>);

impl Charge {
    pub fn new(bytes: usize) -> Self {
        let charge = Self::default();
        charge.add(bytes);
        charge
    }

    pub fn add(&self, bytes: usize) {
        self.0.set(self.0.get() + bytes);
        HELD.set(HELD.get() + bytes);
        spend_on_bytes(bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        HELD.set(HELD.get().saturating_sub(self.0.get()));
    }
}

/// The counters as they stood when a render began.
#[derive(Clone, Copy)]
pub struct Meter {
    work: u64,
    held: usize,
}

impl Meter {
    pub fn start() -> Self {
        Self { work: WORK.get(), held: HELD.get() }
    }

    /// Counts one step, and fails once a limit is passed.
    pub fn tick(&self) -> Result<()> {
        spend(1);
        if WORK.get() - self.work > STEPS {
            return Err(too_much_work());
        }
        if HELD.get().saturating_sub(self.held) > MEMORY {
            let message = format!("this template holds more data than the limit of {} MiB", MEMORY >> 20);
            return Err(Diagnostic::new(message)
                .hint("look for a loop that grows a list, a map or a string")
                .over_limit());
        }
        Ok(())
    }
}

pub fn too_much_work() -> Diagnostic {
    Diagnostic::new(format!("this template runs longer than the limit of {} million steps", STEPS / 1_000_000))
        .hint("look for a loop or a recursion that does not end")
        .over_limit()
}

/// Refuses text of this size before it is built.
pub fn check_output(bytes: usize) -> Result<()> {
    if bytes <= limits::TEMPLATE_OUTPUT {
        return Ok(());
    }
    Err(Diagnostic::new(format!("this produces more text than the limit of {} MiB", limits::TEMPLATE_OUTPUT >> 20))
        .hint("check the counts and loops that lead here")
        .over_limit())
}

/// Refuses a list of this length before it is built.
pub fn check_items(count: usize) -> Result<()> {
    const ITEMS: usize = 2_000_000;
    if count <= ITEMS {
        return Ok(());
    }
    Err(Diagnostic::new(format!("this produces more items than the limit of {ITEMS}"))
        .hint("check the counts and loops that lead here")
        .over_limit())
}
