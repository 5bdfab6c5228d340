//! Doing each thing once, and many things at a time.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::diagnostic::{Result, limits};

const FETCHES_AT_ONCE: usize = 16;

type Slots<K, V> = HashMap<K, Arc<OnceLock<Result<V>>>>;

/// Outcomes by key. Threads that want the same key wait for one computation, and others do not wait at all.
pub struct Memo<K, V>(Mutex<Slots<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    /// `compute` must not ask for the same key, nor use rayon, whose threads may be among those waiting.
    pub fn get(&self, key: K, compute: impl FnOnce() -> Result<V>) -> Result<V> {
        let slot = self.slots().entry(key).or_default().clone();
        slot.get_or_init(compute).clone()
    }

    pub fn forget(&self) {
        self.slots().clear();
    }

    pub fn forget_failures(&self) {
        self.slots().retain(|_, slot| !matches!(slot.get(), Some(Err(_))));
    }

    fn slots(&self) -> MutexGuard<'_, Slots<K, V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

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
