//! Which run `orch rollback` takes back, and which releases that reaches.

use std::collections::HashSet;

use super::rollback::{WayBack, way_back};
use super::runs::{Choice, run_to_undo, runs};
use crate::diagnostic::{Diagnostic, Result};
use crate::manifest::Owner;
use crate::plan::History;
use crate::plan::journal::{Entry, Header};

/// The releases of one cluster that a rollback is meant for.
pub struct Scope<'a> {
    /// Those that the state files name, and that are selected.
    pub named: &'a [Owner],
    /// What they were called before they `moved`.
    pub former_names: &'a [Owner],
    /// The digest of the project's name, unless a selector or a release narrows the rollback.
    pub project: Option<&'a str>,
}

impl Scope<'_> {
    /// Those that no state file names any more, each once.
    pub fn unnamed<'a>(&self, journal: &'a [Header]) -> Vec<&'a Owner> {
        let is_ours =
            |header: &&Header| self.former_names.contains(&header.release) || header.is_of_project(self.project);
        let mut known: HashSet<&Owner> = self.named.iter().collect();
        let mut found = Vec::new();
        for header in journal.iter().filter(is_ours) {
            found.extend(known.insert(&header.release).then_some(&header.release));
        }
        found
    }
}

/// `asked_for` is the run of `--run`.
pub fn choose_run(asked_for: Option<&str>, histories: &[&History], journal: &[&Header]) -> Result<Choice> {
    let Some(id) = asked_for else {
        return run_to_undo(histories, journal).ok_or_else(|| {
            Diagnostic::new("no stored revision of these releases was made by orch")
                .hint("choose one with `orch history` and --run, or use RELEASE --to-revision N")
        });
    };

    let known = runs(histories).into_iter().map(|run| run.id).chain(journal.iter().map(|header| header.run.clone()));
    let known = Vec::from_iter(known);
    if known.iter().any(|run| run == id) {
        return Ok(Choice::Undo(id.to_owned()));
    }
    Err(Diagnostic::new(format!("no stored revision of these releases was made by run `{id}`"))
        .hint("`orch history` shows the runs")
        .suggest(id, &known))
}

/// A change cannot be taken back from under one of the `later` entries of its release.
pub fn way_back_past(later: &[Header], entry: &Entry, history: &History) -> WayBack {
    match (way_back(entry, history), later.iter().find(|header| header.stands())) {
        (WayBack::Go(_) | WayBack::Objects, Some(later)) => {
            WayBack::None(format!("run {} has changed it since", later.run))
        }
        (way, _) => way,
    }
}

pub fn refusal(why: &str) -> Diagnostic {
    Diagnostic::new(format!("the rollback is blocked: {why}"))
        .hint("leave the release out with a selector, or choose its revision with RELEASE --to-revision N")
}
