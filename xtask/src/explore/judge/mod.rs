//! Holds each run against the laws. It knows the model, the clusters, their audit logs and what was printed, and
//! nothing of orch's code or marks.

#[macro_use]
mod docket;

mod blockers;
mod case;
mod differences;
mod evidence;
mod failures;
mod going_back;
mod inputs;
mod ledger;
mod live;
mod losses;
mod pipeline;
mod plans;
mod restoration;
mod secrets;
mod snapshot;
mod success;
mod timeline;
pub mod twin;

use std::collections::BTreeSet;
use std::rc::Rc;

pub use blockers::WayOut;
use case::Case;
use differences::Differences;
pub use docket::{Breach, Charge, Docket};
pub use evidence::{Ending, Evidence, Exit, Meddling};
pub use ledger::Author;
use ledger::Ledger;
pub use live::Live;
use pipeline::Pipeline;
pub use snapshot::{Key, Snapshot};
use timeline::Timeline;

use super::model::{Command, Project, Run};

type Check = fn(&Case, &mut Docket);

const LAWS: [(Check, &[Charge]); 8] = [
    (losses::check, losses::CHARGES),
    (plans::check, plans::CHARGES),
    (blockers::check, blockers::CHARGES),
    (inputs::check, inputs::CHARGES),
    (failures::check, failures::CHARGES),
    (success::check, success::CHARGES),
    (secrets::check, secrets::CHARGES),
    (going_back::check, going_back::CHARGES),
];

pub fn charges() -> impl Iterator<Item = Charge> {
    LAWS.into_iter().flat_map(|(_, charges)| charges).chain(twin::CHARGES).copied()
}

pub struct Judge {
    namespace: String,
    /// The clusters after the last step.
    snapshot: Rc<Snapshot>,
    ledger: Ledger,
    timeline: Timeline,
    pipeline: Pipeline,
}

impl Judge {
    pub fn new(namespace: &str) -> Self {
        let (snapshot, ledger, timeline, pipeline) = Default::default();
        Self { namespace: namespace.to_owned(), snapshot, ledger, timeline, pipeline }
    }

    pub fn snapshot(&self) -> &Rc<Snapshot> {
        &self.snapshot
    }

    /// A step by hand or by plain helm breaks no law, but changes what may be asked of orch.
    pub fn note_others(&mut self, author: Author, after: Snapshot) {
        let differences = Differences::between(&self.snapshot, &after);
        self.ledger.note_others(author, &self.snapshot, &after);
        self.timeline.note_others(&differences);
        self.pipeline.note_others(&differences);
        self.snapshot = Rc::new(after);
    }

    /// Returns the way out of a run that was blocked.
    pub fn judge(
        &mut self,
        run: &Run,
        project: &Project,
        evidence: &Evidence,
        after: Rc<Snapshot>,
        docket: &mut Docket,
    ) -> Option<WayOut> {
        self.pipeline.enter(run.pipeline);
        let meddling = evidence.meddling.as_ref();
        let case = Case {
            run,
            project,
            namespace: &self.namespace,
            evidence,
            before: &self.snapshot,
            after: &after,
            changed: Differences::between(&self.snapshot, &after),
            meddled: meddling.map(|one| Differences::between(&one.before, &one.after)).unwrap_or_default(),
            ledger: &self.ledger,
            timeline: &self.timeline,
            pipeline: &self.pipeline,
        };
        LAWS.iter().for_each(|(check, _)| check(&case, docket));
        let (way_out, restored) = (blockers::way_out(&case), success::restored(&case));
        let undone = self.timeline.to_undo(&case).filter(|_| run.command == Command::Rollback && run.changes());
        let edited = undone.into_iter().flat_map(|change| &change.start.drifted);
        let edits_come_back = Vec::from_iter(edited.filter(|key| case.changed.has_object(key)).cloned());
        let is_listed = |key: &&Key| {
            case.owners(key).any(|owner| after.deployed(&owner).is_some_and(|one| one.objects.contains_key(&key.1)))
        };
        let half_made =
            Vec::from_iter(case.changed.replaced.iter().filter(|_| case.is_cut_off()).filter(is_listed).cloned());
        (self.timeline, self.pipeline) = (self.timeline.with(&case), self.pipeline.with(&case));

        match meddling {
            Some(Meddling { act, before: paused, after: resumed, .. }) => {
                self.ledger.note_run(&self.snapshot, paused, &BTreeSet::new());
                self.ledger.note_others(Author::of(act), paused, resumed);
                self.ledger.note_run(resumed, &after, &restored);
            }
            None => self.ledger.note_run(&self.snapshot, &after, &restored),
        }
        self.ledger.drifted.extend(edits_come_back);
        self.ledger.half_made.extend(half_made);
        self.snapshot = after;
        way_out
    }
}

/// Where `text` first holds `name`, and not just the start of a longer name.
fn place_of(text: &str, name: &str) -> Option<usize> {
    let goes_on = |rest: &str| rest.starts_with(|next: char| next.is_ascii_digit());
    text.match_indices(name).map(|(place, _)| place).find(|place| !goes_on(&text[place + name.len()..]))
}

fn mentions(text: &str, name: &str) -> bool {
    place_of(text, name).is_some()
}
