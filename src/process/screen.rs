//! Writes to stdout and stderr from a thread of its own, so that output which nobody reads holds up no work.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// How long a program that needs the terminal waits for earlier output.
const HAND_OVER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stream {
    Out,
    Err,
}

struct State {
    queue: VecDeque<(Stream, String)>,
    /// The lines at the bottom of the terminal.
    view: String,
    /// What is drawn there now.
    drawn: String,
    borrowers: usize,
    is_writing: bool,
    /// The first failure to write to stdout.
    failure: Option<io::Error>,
}

static STATE: Mutex<State> = Mutex::new(State {
    queue: VecDeque::new(),
    view: String::new(),
    drawn: String::new(),
    borrowers: 0,
    is_writing: false,
    failure: None,
});
static CHANGED: Condvar = Condvar::new();

impl State {
    fn wanted_view(&self) -> &str {
        if self.borrowers == 0 { &self.view } else { "" }
    }

    fn has_work(&self) -> bool {
        self.borrowers == 0 && !self.queue.is_empty() || self.drawn != self.wanted_view()
    }

    fn is_busy(&mut self) -> bool {
        self.is_writing || self.has_work()
    }
}

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn change(edit: impl FnOnce(&mut State)) {
    static HAS_WRITER: OnceLock<bool> = OnceLock::new();
    edit(&mut state());
    CHANGED.notify_all();

    let start = || std::thread::Builder::new().name("screen".into()).spawn(write_for_ever).is_ok();
    if !HAS_WRITER.get_or_init(start) {
        write_pending();
    }
}

fn write_for_ever() {
    loop {
        drop(CHANGED.wait_while(state(), |state| !state.has_work()));
        write_pending();
    }
}

fn write_pending() {
    static BAR: OnceLock<ProgressBar> = OnceLock::new();
    let mut before = state();
    let texts = if before.borrowers == 0 { std::mem::take(&mut before.queue) } else { VecDeque::new() };
    let view = before.wanted_view().to_owned();
    let is_redrawn = view != before.drawn;
    before.is_writing = true;
    drop(before);

    if is_redrawn {
        let bar = BAR.get_or_init(|| {
            let style = ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
            ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr()).with_style(style)
        });
        bar.set_message(view.clone());
        bar.force_draw();
    }
    let write = || texts.iter().filter_map(|(stream, text)| write_now(*stream, text)).reduce(|first, _| first);
    let failure = match BAR.get() {
        Some(bar) if !view.is_empty() && !texts.is_empty() => bar.suspend(write),
        _ => write(),
    };

    let mut after = state();
    after.drawn = view;
    after.is_writing = false;
    after.failure = after.failure.take().or(failure);
    CHANGED.notify_all();
}

/// A reader that has seen enough is no failure, and must not break off a deployment.
fn write_now(stream: Stream, text: &str) -> Option<io::Error> {
    if stream == Stream::Err {
        let _ = io::stderr().write_all(text.as_bytes());
        return None;
    }
    let written = io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush());
    written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
}

/// Returns at once. Texts come out whole, and in the order of these calls.
pub fn write(stream: Stream, text: String) {
    change(|state| state.queue.push_back((stream, text)));
}

/// Replaces the lines at the bottom of the terminal.
pub fn draw(view: String) {
    change(|state| state.view = view);
}

/// Waits until all is written, and gives the failure of stdout if there was one.
pub fn flush() -> Option<io::Error> {
    CHANGED.wait_while(state(), State::is_busy).unwrap_or_else(PoisonError::into_inner).failure.take()
}

/// Flushes as the program ends, when whoever still has the terminal no longer matters.
pub fn close() {
    change(|state| state.borrowers = 0);
    flush();
}

/// While this exists, the terminal is another program's: nothing is drawn, and texts wait.
pub struct Loan(());

pub async fn lend() -> Loan {
    let settle =
        || tokio::task::spawn_blocking(|| drop(CHANGED.wait_timeout_while(state(), HAND_OVER, State::is_busy)));
    let _ = settle().await;
    change(|state| state.borrowers += 1);
    let loan = Loan(());
    let _ = settle().await;
    loan
}

impl Drop for Loan {
    fn drop(&mut self) {
        change(|state| state.borrowers = state.borrowers.saturating_sub(1));
    }
}
