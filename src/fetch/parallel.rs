//! Doing many things at a time.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::diagnostic::limits;

const FETCHES_AT_ONCE: usize = 16;

/// Maps `items` on threads of its own, for work that mostly waits.
pub fn side_by_side<T: Sync, R: Send + Sync>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let results: Vec<OnceLock<R>> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let worker = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some((item, result)) = items.get(index).zip(results.get(index)) else { break };
            result.get_or_init(|| work(item));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..items.len().min(FETCHES_AT_ONCE) {
            // A thread that cannot start leaves its share to the others.
            let _ = std::thread::Builder::new().stack_size(limits::STACK_SIZE).spawn_scoped(scope, worker);
        }
        worker();
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}
