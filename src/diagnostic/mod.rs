//! Errors and warnings that say what went wrong, where, and what to do next.

pub mod inert;
pub mod limits;
pub mod mask;
mod origin;
mod render;
mod text;

use std::fmt;

pub use origin::{Origin, Source};
pub use text::{Text, TextBuilder};

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// One problem. It is an error when returned and a warning when reported.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic(Box<Details>);

#[derive(Clone, Debug, PartialEq)]
struct Details {
    message: String,
    origin: Origin,
    notes: Vec<String>,
    hint: Option<String>,
    has_snippet: bool,
    volatile: bool,
    kind: Kind,
}

/// What code may branch on. A message's text is for people only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Other,
    /// The run is stopping.
    Cancelled,
    /// The cluster did not tell, so nothing is known about the release.
    Unreadable,
    /// A template asked a map for a key that it lacks.
    MissingKey,
    /// A chart calls a function that orch lacks.
    UnknownFunction,
    /// A release's chart cannot be fetched, built or patched.
    NoChart,
    /// A missing file was skipped, as `missingFileHandler` allows.
    SkippedFile,
    /// The input passes a limit, and so must not be handed to a program that has none.
    OverLimit,
    /// The input may be sound, but needs something that orch leaves to another program.
    Unsupported,
    /// A hook or command would have to run, and its turn has not come.
    AwaitsTurn,
    /// A write was refused because the cluster is no longer as it was observed.
    Stale,
}

impl Diagnostic {
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            message: message.into(),
            origin: Origin::default(),
            notes: Vec::new(),
            hint: None,
            has_snippet: true,
            volatile: false,
            kind: Kind::Other,
        }))
    }

    /// The work was abandoned because the run is stopping.
    pub fn cancelled() -> Self {
        Self::new("cancelled").of_kind(Kind::Cancelled)
    }

    pub fn of_kind(mut self, kind: Kind) -> Self {
        self.0.kind = kind;
        self
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    pub fn is_cancellation(&self) -> bool {
        self.kind() == Kind::Cancelled
    }

    /// Points at the cause. The innermost place wins, so callers may add theirs freely.
    pub fn at(mut self, origin: &Origin) -> Self {
        if !self.0.origin.is_known() {
            self.0.origin = origin.clone();
        }
        self
    }

    /// Points at `origin`, wherever it pointed before.
    pub fn moved_to(mut self, origin: Origin) -> Self {
        self.0.origin = origin;
        self
    }

    /// Its place is named, and the line there is not shown.
    pub fn without_snippet(mut self) -> Self {
        self.0.has_snippet = false;
        self
    }

    /// Says what to do next.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Adds evidence, such as another program's output. It may span lines.
    pub fn note(mut self, note: impl Into<String>) -> Self {
        let note = note.into();
        if !note.trim().is_empty() {
            self.0.notes.push(note.trim_end().to_owned());
        }
        self
    }

    /// Puts what was being done in front of the message.
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.0.message = format!("{doing}: {}", self.0.message);
        self
    }

    /// With `change` applied to its message and its notes.
    pub fn reworded(mut self, change: impl Fn(&str) -> String) -> Self {
        for text in self.0.notes.iter_mut().chain([&mut self.0.message]) {
            *text = change(text);
        }
        self
    }

    /// Hints at the candidate that `typed` was probably meant to be, if there is one.
    pub fn suggest<S: AsRef<str>>(self, typed: &str, candidates: impl IntoIterator<Item = S>) -> Self {
        match nearest(typed, candidates) {
            Some(name) => self.hint(format!("did you mean `{}`?", name.as_ref())),
            None => self,
        }
    }

    /// Marks a failure of a command, reference or file read, which an earlier release may yet cure.
    pub fn volatile(mut self) -> Self {
        self.0.volatile = true;
        self
    }

    pub fn is_volatile(&self) -> bool {
        self.0.volatile
    }

    pub fn over_limit(mut self) -> Self {
        self.0.kind = Kind::OverLimit;
        self
    }

    pub fn is_over_limit(&self) -> bool {
        self.0.kind == Kind::OverLimit
    }

    pub fn unsupported(what: impl Into<String>) -> Self {
        let mut diagnostic = Self::new(what);
        diagnostic.0.kind = Kind::Unsupported;
        diagnostic
    }

    pub fn awaiting_turn() -> Self {
        Self::new("hooks and commands run at their turn, as under helmfile").of_kind(Kind::AwaitsTurn).volatile()
    }

    pub fn is_unsupported(&self) -> bool {
        self.0.kind == Kind::Unsupported
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn origin(&self) -> &Origin {
        &self.0.origin
    }
}

/// The message, place, notes and hint as plain text, without a snippet.
impl fmt::Display for Diagnostic {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.origin.is_known() {
            write!(out, "{}: ", self.0.origin)?;
        }
        out.write_str(&self.0.message)?;
        self.0.notes.iter().chain(&self.0.hint).try_for_each(|line| write!(out, "\n{line}"))
    }
}

impl std::error::Error for Diagnostic {}

/// The candidate closest to `typed`, if it is close enough to be a typo.
pub fn nearest<S: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    if typed.len() > 200 {
        return None;
    }
    let lower = typed.to_lowercase();
    candidates
        .into_iter()
        .filter(|name| name.as_ref() != typed)
        .map(|name| (strsim::osa_distance(&lower, &name.as_ref().to_lowercase()), name))
        .filter(|(distance, _)| *distance <= (typed.len() / 3).max(1))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cancellation_stays_one_under_any_context() {
        assert!(Diagnostic::cancelled().context("cannot resolve a reference").is_cancellation());
        assert!(!Diagnostic::new("cancelled").is_cancellation());
    }

    #[test]
    fn a_typo_finds_its_name_and_a_stranger_finds_none() {
        assert_eq!(nearest("namepsace", ["name", "namespace"]), Some("namespace"));
        assert_eq!(nearest("kubecontext", ["kubeContext"]), Some("kubeContext"));
        assert_eq!(nearest("colour", ["name", "namespace"]), None);
    }
}
