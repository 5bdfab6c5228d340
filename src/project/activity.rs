//! The one place that knows whether a hook, a command or a release may have changed anything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use crate::cluster::locked;
use crate::plan::digest;
use crate::plan::schedule::replan::Moment;

#[derive(Default)]
pub struct Activity(Mutex<Log>);

#[derive(Default)]
struct Log {
    now: Moment,
    has_resolved_references: bool,
    /// The first file that was skipped as missing.
    skipped: Option<String>,
    /// The environments that are being evaluated. What their state files ask may end up in a release's name.
    evaluations: Vec<String>,
    variables: BTreeSet<String>,
    /// By environment, so that it is the same in a rollout as in a run of that one alone.
    printed: BTreeMap<String, Printed>,
}

#[derive(Default)]
struct Printed {
    /// A digest of what each command printed, by a digest of the command.
    by_command: BTreeMap<String, String>,
    /// A digest of all that, as it was before each command.
    earlier: Vec<String>,
}

impl Printed {
    fn digest(&self) -> String {
        digest(self.by_command.values())
    }
}

impl Activity {
    pub fn now(&self) -> Moment {
        locked(&self.0).now
    }

    /// Whether evaluation has run a command or resolved a reference, whose answer a release may change.
    pub fn has_asked_outside(&self) -> bool {
        let log = locked(&self.0);
        log.now.commands > 0 || log.has_resolved_references
    }

    /// Whether what was evaluated at `then` could come out differently now.
    pub fn may_differ_since(&self, then: Moment) -> bool {
        let now = self.now();
        now.hooks != then.hooks || now.changes != then.changes && self.has_asked_outside()
    }

    pub fn skipped_file(&self) -> Option<String> {
        locked(&self.0).skipped.clone()
    }

    /// The variables that state files have read, and a digest of what their commands printed.
    pub fn asked_by_state_files(&self, environment: &str) -> (Vec<String>, String) {
        let log = locked(&self.0);
        (log.variables.iter().cloned().collect(), log.printed.get(environment).unwrap_or(&Printed::default()).digest())
    }

    pub fn have_state_files_asked(&self) -> bool {
        let log = locked(&self.0);
        !log.variables.is_empty() || !log.printed.is_empty()
    }

    /// That digest at each point of the run. A release's mark has the one from its own file's turn.
    pub fn printed_so_far(&self, environment: &str) -> Vec<String> {
        let (log, nothing) = (locked(&self.0), Printed::default());
        let printed = log.printed.get(environment).unwrap_or(&nothing);
        printed.earlier.iter().cloned().chain([printed.digest()]).collect()
    }

    /// Notes what state files ask during `evaluate`.
    pub fn evaluating<T>(&self, environment: &str, evaluate: impl FnOnce() -> T) -> T {
        locked(&self.0).evaluations.push(environment.to_owned());
        let result = evaluate();
        locked(&self.0).evaluations.extract_if(.., |other| other == environment).next();
        result
    }

    pub fn note_change(&self) {
        locked(&self.0).now.changes += 1;
    }

    pub fn note_hook(&self) {
        locked(&self.0).now.hooks += 1;
    }

    pub fn note_command(&self, program: &str, args: &[String], printed: &[u8]) {
        let mut log = locked(&self.0);
        log.now.commands += 1;
        for environment in log.evaluations.clone() {
            let so_far = log.printed.entry(environment).or_default();
            so_far.earlier.push(so_far.digest());
            so_far.by_command.insert(digest([program, &digest(args)]), digest([printed]));
        }
    }

    pub fn note_variable(&self, name: &str) {
        let mut log = locked(&self.0);
        if !log.evaluations.is_empty() {
            log.variables.insert(name.to_owned());
        }
    }

    pub fn note_reference(&self) {
        locked(&self.0).has_resolved_references = true;
    }

    pub fn note_skipped(&self, message: &str) {
        locked(&self.0).skipped.get_or_insert_with(|| message.to_owned());
    }
}
