//! The one place where text leaves the program, and so the one that masks secrets and makes text inert.
//! Each method wants the secrets of what its text is about.

use std::io::{self, IsTerminal};
use std::sync::{Mutex, PoisonError};

use crate::diagnostic::{Diagnostic, inert, mask};
use crate::process::Surroundings;
use crate::process::screen::{self, Stream};
use crate::secrecy::{About, MaskedSummary};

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
        let code = match tone {
            Tone::Good => 32,
            Tone::Change => 33,
            Tone::Bad => 31,
            Tone::Faint => 2,
            Tone::Strong => 1,
        };
        if self.0 { inert::coloured(code, text) } else { text.to_owned() }
    }
}

/// No method waits for a reader, except [`Console::take_failure`].
pub struct Console {
    pub verbosity: Verbosity,
    pub(super) out: Palette,
    pub(super) err: Palette,
    /// Whether lines on stderr can be redrawn.
    pub(super) is_live: bool,
    warnings: Mutex<Vec<Diagnostic>>,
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
            warnings: Mutex::default(),
        }
    }

    /// Writes text for people to stdout.
    pub fn result(&self, about: &About, text: &str) {
        screen::write(Stream::Out, shown(about, text));
    }

    /// Writes a plan to stdout. It was masked release by release, so a word that only equals a common secret stays.
    pub(super) fn plan(&self, plan: &MaskedSummary, lay_out: impl FnOnce(&MaskedSummary) -> String) {
        screen::write(Stream::Out, shown_after(&lay_out(plan), |text| mask::distinctive(text).into_owned()));
    }

    /// Writes JSON or YAML to stdout. Its values are masked already, so a key that only equals a common secret stays.
    pub fn data(&self, about: &About, text: &str) {
        self.unmasked_result(&mask::distinctive(&about.hide(text)));
    }

    /// Other programs read the names in it, so a word that only equals a common secret stays.
    pub fn json(&self, about: &About, mut json: serde_json::Value) {
        about.hide_in_json(&mut json);
        self.unmasked_result(&format!("{json:#}\n"));
    }

    /// Only for commands whose job is to give real values to another program.
    pub fn unmasked_result(&self, text: &str) {
        screen::write(Stream::Out, text.to_owned());
    }

    /// Writes to stderr.
    pub fn log(&self, about: &About, verbosity: Verbosity, text: &str) {
        if verbosity <= self.verbosity {
            screen::write(Stream::Err, shown(about, text));
        }
    }

    pub fn error(&self, about: &About, error: &Diagnostic) {
        let error = about.hide_error(error.clone());
        self.log(about, Verbosity::Error, &format!("{} {}", self.err.paint(Tone::Bad, "error:"), error.render()));
    }

    /// All so far, also those that the log level hides.
    pub fn warnings(&self) -> Vec<Diagnostic> {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn warning(&self, about: &About, warning: &Diagnostic) {
        let warning = about.hide_error(warning.clone());
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).push(warning.clone());
        self.log(about, Verbosity::Warn, &format!("{} {}", self.err.paint(Tone::Change, "warning:"), warning.render()));
    }

    /// Waits until all is written, and says why a result could not be.
    pub fn take_failure(&self) -> Option<Diagnostic> {
        screen::flush().map(|error| Diagnostic::new(format!("cannot write to stdout: {error}")))
    }

    /// Replaces the lines at the bottom of the terminal. They are cut to its width.
    pub(super) fn draw(&self, about: &About, lines: &[String]) {
        let width = usize::from(console::Term::stderr().size().1).saturating_sub(1).max(1);
        let cut = |line: &String| console::truncate_str(&shown(about, line), width, "…").into_owned();
        screen::draw(lines.iter().map(cut).collect::<Vec<_>>().join("\n"));
    }
}

fn shown(about: &About, text: &str) -> String {
    shown_after(text, |text| mask::apply(&about.hide(text)).into_owned())
}

/// Dropping a colour may join the parts of a secret, and spelling out a control character may change one.
fn shown_after(text: &str, mask: impl Fn(&str) -> String) -> String {
    let masked = mask(text);
    let inert = inert::apply(&masked);
    if inert == masked { inert } else { mask(&inert) }
}
