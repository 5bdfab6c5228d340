//! Holds each run against the laws. It knows the model, the clusters, their audit logs and what was printed, and
//! nothing of orch's code or marks.

mod case;
mod evidence;
mod inputs;
mod ledger;
mod losses;
mod plans;
mod rollbacks;
mod secrets;
mod snapshot;
mod success;
pub mod twin;

use std::fmt;

use case::Case;
pub use evidence::{Ending, Evidence, Exit};
use ledger::Ledger;
pub use snapshot::Snapshot;

use super::model::{Project, Run, Step};

/// One way to break a law.
#[derive(Clone, Copy, PartialEq)]
pub struct Charge {
    pub law: u8,
    pub words: &'static str,
}

pub struct Breach {
    pub kind: Charge,
    pub detail: String,
}

#[derive(Default)]
pub struct Judge {
    /// The clusters after the last step.
    snapshot: Snapshot,
    ledger: Ledger,
}

impl Judge {
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// A step by hand or by plain helm breaks no law, but changes what may be asked of orch.
    pub fn note_others(&mut self, step: &Step, after: Snapshot) {
        self.ledger.note_others(step, &self.snapshot, &after);
        self.snapshot = after;
    }

    pub fn judge(
        &mut self,
        run: &Run,
        project: &Project,
        namespace: &str,
        evidence: &Evidence,
        after: Snapshot,
    ) -> Vec<Breach> {
        let case =
            Case { run, project, namespace, evidence, before: &self.snapshot, after: &after, ledger: &self.ledger };
        let laws = [losses::check, rollbacks::check, plans::check, inputs::check, success::check, secrets::check];
        let breaches = laws.iter().flat_map(|check| check(&case)).collect();

        let restored = success::restored(&case);
        self.ledger.note_run(&self.snapshot, &after, &restored);
        self.snapshot = after;
        breaches
    }
}

impl Charge {
    const fn new(law: u8, words: &'static str) -> Self {
        Self { law, words }
    }

    fn of(self, detail: impl ToString) -> Breach {
        Breach { kind: self, detail: detail.to_string() }
    }
}

impl fmt::Display for Charge {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "law {}, {}", self.law, self.words)
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.kind, self.detail.chars().take(400).collect::<String>().replace('\n', " "))
    }
}

/// Whether `text` holds `name`, and not just a name with a longer number.
fn mentions(text: &str, name: &str) -> bool {
    text.match_indices(name)
        .any(|(place, _)| !text[place + name.len()..].starts_with(|next: char| next.is_ascii_digit()))
}
