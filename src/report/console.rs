//! The one place where text leaves the program, and so the one that masks secrets.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, OnceLock, PoisonError};

use console::Style;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::diagnostic::{Diagnostic, mask};
use crate::process::Surroundings;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, clap::ValueEnum)]
pub enum Verbosity {
    #[value(aliases = ["dpanic", "panic", "fatal"])]
    Error,
    #[value(alias = "warning")]
    Warn,
    #[default]
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Palette(pub bool);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Good,
    Change,
    Bad,
    Faint,
    Strong,
}

impl Palette {
    pub fn paint(self, tone: Tone, text: &str) -> String {
        let style = match tone {
            Tone::Good => Style::new().green(),
            Tone::Change => Style::new().yellow(),
            Tone::Bad => Style::new().red(),
            Tone::Faint => Style::new().dim(),
            Tone::Strong => Style::new().bold(),
        };
        style.force_styling(self.0).apply_to(text).to_string()
    }
}

pub struct Console {
    pub verbosity: Verbosity,
    pub(super) out: Palette,
    pub(super) err: Palette,
    /// Whether lines on stderr can be redrawn.
    pub(super) is_live: bool,
    view: OnceLock<ProgressBar>,
    /// Keeps each text whole, and holds the first failure to write a result.
    failure: Mutex<Option<io::Error>>,
}

impl Console {
    /// Without `colour`, each stream has colour if it is a terminal.
    pub fn new(surroundings: &Surroundings, verbosity: Verbosity, colour: Option<bool>) -> Self {
        let is_capable = surroundings.variable("TERM").is_some_and(|term| term != "dumb");
        let palette = |is_terminal: bool| Palette(colour.unwrap_or(is_terminal && is_capable));
        let is_watched = io::stderr().is_terminal() && is_capable && surroundings.variable("CI").is_none();
        Self {
            verbosity,
            out: palette(io::stdout().is_terminal()),
            err: palette(io::stderr().is_terminal()),
            is_live: is_watched && verbosity == Verbosity::Info,
            view: OnceLock::new(),
            failure: Mutex::default(),
        }
    }

    /// Writes to stdout.
    pub fn result(&self, text: &str) {
        self.unmasked_result(&mask::apply(text));
    }

    /// Only for commands whose job is to give real values to another program.
    pub fn unmasked_result(&self, text: &str) {
        let mut failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        let written = self.above_view(|| io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()));
        // A reader that has seen enough must not break off a deployment.
        if let Some(error) = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            failure.get_or_insert(error);
        }
    }

    /// Writes to stderr.
    pub fn log(&self, verbosity: Verbosity, text: &str) {
        if verbosity <= self.verbosity {
            let _whole = self.failure.lock();
            let _ = self.above_view(|| io::stderr().write_all(mask::apply(text).as_bytes()));
        }
    }

    pub fn error(&self, error: &Diagnostic) {
        self.log(Verbosity::Error, &format!("{} {}", self.err.paint(Tone::Bad, "error:"), error.render()));
    }

    pub fn warning(&self, warning: &Diagnostic) {
        self.log(Verbosity::Warn, &format!("{} {}", self.err.paint(Tone::Change, "warning:"), warning.render()));
    }

    /// Why a result could not be written, if one could not.
    pub fn take_failure(&self) -> Option<Diagnostic> {
        let failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner).take();
        failure.map(|error| Diagnostic::new(format!("cannot write to stdout: {error}")))
    }

    /// Replaces the lines at the bottom of the terminal. They are cut to its width.
    pub(super) fn draw(&self, lines: &[String]) {
        if lines.is_empty() && self.view.get().is_none() {
            return;
        }
        let width = usize::from(console::Term::stderr().size().1).saturating_sub(1).max(1);
        let cut = |line: &String| console::truncate_str(&mask::apply(line), width, "…").into_owned();
        let view = self.view.get_or_init(|| {
            let style = ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
            ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr()).with_style(style)
        });
        view.set_message(lines.iter().map(cut).collect::<Vec<_>>().join("\n"));
        view.force_draw();
    }

    fn above_view<T>(&self, write: impl FnOnce() -> T) -> T {
        match self.view.get() {
            Some(view) => view.suspend(write),
            None => write(),
        }
    }
}
