//! The runs that have changed something, each with the clusters as it found them.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::case::{Case, key_of};
use super::differences::Differences;
use super::snapshot::{Key, Snapshot};
use crate::explore::model::{Command, Role};

#[derive(Clone, Default)]
pub struct Timeline {
    /// The oldest first.
    changes: Vec<Change>,
}

/// What all jobs of one pipeline did to one environment.
#[derive(Clone)]
pub struct Change {
    pipeline: u32,
    environment: &'static str,
    pub start: Start,
    pub touched: Differences,
    /// The CRDs under `crds/` that it has changed, each with its release. That takes no revision.
    pub crds: BTreeSet<(Key, Key)>,
    pub undoing: Undoing,
}

/// Where going back must end.
#[derive(Clone)]
pub struct Start {
    pub snapshot: Rc<Snapshot>,
    /// The objects that someone had changed by then.
    pub drifted: BTreeSet<Key>,
    /// What others have changed since.
    pub since: Differences,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Undoing {
    NotBegun,
    Begun,
    /// `rollback` has nothing left to do. `destroy` begins so, as nobody can undo it.
    Over,
    /// The laws do not say which run a rollback is to take: two have raced, or one died before it changed anything.
    Unclear,
}

impl Start {
    pub fn of(case: &Case) -> Self {
        Self {
            snapshot: case.before.clone(),
            drifted: &case.ledger.drifted | &case.ledger.half_made,
            since: Differences::default(),
        }
    }
}

impl Timeline {
    pub fn note_others(&mut self, differences: &Differences) {
        self.changes.iter_mut().for_each(|change| change.start.since.add(differences));
    }

    /// What the run's own pipeline has done before it.
    pub fn earlier_part(&self, case: &Case, environment: &str) -> Option<&Change> {
        self.own(case, environment).map(|place| &self.changes[place])
    }

    /// What a `rollback` is to undo: the newest run among its releases.
    pub fn to_undo(&self, case: &Case) -> Option<&Change> {
        self.undone_by(case).map(|place| &self.changes[place])
    }

    fn own(&self, case: &Case, environment: &str) -> Option<usize> {
        self.changes.iter().rposition(|one| (one.pipeline, one.environment) == (case.run.pipeline, environment))
    }

    fn undone_by(&self, case: &Case) -> Option<usize> {
        let selected = case.selected_under_any_name();
        let is_among = |change: &Change| {
            case.run.only.is_none()
                || change.undoing == Undoing::Unclear
                || selected.iter().any(|release| change.touched.releases.contains(release))
                || change.crds.iter().any(|(_, release)| selected.contains(release))
        };
        self.changes.iter().rposition(|change| change.environment == case.run.environment && is_among(change))
    }

    /// What it is once the run is over.
    pub fn with(&self, case: &Case) -> Self {
        let mut timeline = self.clone();
        let mut own = Vec::new();
        if case.run.command == Command::Rollback {
            own.extend(self.undone_by(case).inspect(|place| timeline.changes[*place].note_rollback(case)));
        } else {
            for environment in case.project.layout.environments() {
                own.extend(timeline.note_run(case, environment));
            }
        }

        for (place, change) in timeline.changes.iter_mut().enumerate() {
            change.start.since.add(if own.contains(&place) { &case.meddled } else { &case.changed });
        }
        timeline
    }

    /// Returns the place of the change that the run is a part of.
    fn note_run(&mut self, case: &Case, environment: &'static str) -> Option<usize> {
        let is_there = |cluster| case.project.layout.environment_on(cluster) == environment;
        let writes = || case.evidence.writes.iter().filter(|write| is_there(write.cluster) && !write.is_lease());
        // A wave that has only updated a CRD, and taken that back, leaves no other trace.
        let has_gone_back =
            case.evidence.ending.with_outcome("rolled-back").any(|one| one["environment"] == environment);
        let has_changed = case.changed.keys().any(|key| is_there(key.0) && !case.is_meddled(key))
            || has_gone_back
            || writes().any(|write| write.makes_revision());
        let was_cut_short = !case.is_calm() && !case.is_success() && writes().next().is_some();
        if !has_changed && !was_cut_short {
            return None;
        }

        let place = self.own(case, environment).unwrap_or_else(|| {
            let (start, touched) = (Start::of(case), Differences::default());
            self.changes.push(Change {
                pipeline: case.run.pipeline,
                environment,
                start,
                touched,
                crds: BTreeSet::new(),
                undoing: Undoing::NotBegun,
            });
            self.changes.len() - 1
        });
        let change = &mut self.changes[place];
        change.touched.add(&case.changed);
        for target in &case.deployed() {
            let crds = case.objects(target).filter(|(_, object)| object.role == Role::CrdFile);
            let changed = crds.filter(|(key, _)| case.changed.fields.contains_key(key) && !case.is_meddled(key));
            change.crds.extend(changed.map(|(key, _)| (key, key_of(target))));
        }
        change.touched.releases.extend(
            writes()
                .filter_map(|write| Some((write.cluster, write.release()?.to_owned())))
                .filter(|release| case.has_written_revision(release)),
        );
        change.undoing = match case.run.command {
            _ if case.evidence.rival.is_some() || !has_changed || !case.run.changes() => Undoing::Unclear,
            Command::Destroy => Undoing::Over,
            _ => Undoing::NotBegun,
        };
        Some(place)
    }
}

impl Change {
    fn note_rollback(&mut self, case: &Case) {
        let has_written = case.evidence.writes.iter().any(|write| !write.is_lease());
        self.undoing = match self.undoing {
            Undoing::Over | Undoing::Unclear => self.undoing,
            _ if case.is_success() && case.run.only.is_none() => Undoing::Over,
            _ if has_written => Undoing::Begun,
            undoing => undoing,
        };
    }
}
