//! A thread for the work that must go on however busy or blocked the rest of the program is.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

/// Runs `work` there. It must never block, and may rely only on connections that were opened there too.
pub fn spawn_vital<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    static RUNTIME: LazyLock<Option<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).thread_name("vital").enable_all().build().ok());
    RUNTIME.as_ref().map_or_else(Handle::current, |runtime| runtime.handle().clone()).spawn(work)
}
