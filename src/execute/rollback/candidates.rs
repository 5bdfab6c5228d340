//! Reads the releases that a rollback may reach, and which of their runs are ours.

use futures::future::try_join_all;

use crate::cluster::{Destination, marks};
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::{Stored, filled_in};
use crate::execute::request::Target;
use crate::execute::tasks::{TaskId, Tasks};
use crate::graph::ReleaseId;
use crate::manifest::Owner;
use crate::plan::History;
use crate::plan::journal::{Header, Undoing};
use crate::plan::moves::{Ages, Move};
use crate::plan::rollback_scope::Scope;

/// A release that a run may have changed.
pub struct Candidate {
    /// The place of its environment.
    pub run: usize,
    /// Absent if no state file names it.
    pub task: Option<TaskId>,
    pub destination: Option<Destination>,
    pub stored: Stored,
    pub journal: Vec<Header>,
    /// Someone else has installed it under a former name of one of ours. Its history is not ours to undo, nor is the
    /// journal from this place on.
    namesake_from: Option<usize>,
    /// The namesake's newest entry, if that release may as well be our own, renamed back.
    pub doubtful: Option<Header>,
}

impl Candidate {
    fn new(run: usize, task: Option<TaskId>, destination: Option<Destination>, stored: Stored) -> Self {
        Self { run, task, destination, stored, journal: Vec::new(), namesake_from: None, doubtful: None }
    }

    pub fn own_history(&self) -> Option<&History> {
        self.namesake_from.is_none().then_some(&self.stored.history)
    }

    pub fn own_entries(&self) -> &[Header] {
        &self.journal[..self.namesake_from.unwrap_or(self.journal.len())]
    }

    /// `project` is the digest of our own name. Without names, a rename back that had no `moved` looks like a namesake.
    /// Its runs count as ours if the newest is undone already, or if one of them is the `target`.
    async fn find_namesake(&mut self, moved: &Move, project: Option<&str>, target: &Target) -> Result<()> {
        self.namesake_from = moved.start_of_namesake(&self.journal, project);
        let theirs = &self.journal[self.own_entries().len()..];
        let Some((first, newest)) = theirs.first().zip(theirs.last()) else { return Ok(()) };
        let has_no_names = project.is_none() && theirs.iter().all(|header| header.project.is_none());
        if !has_no_names || !moved.may_be_reversed_by(&self.stored.journal_entry(first).await?) {
            return Ok(());
        }

        if newest.undoing == Undoing::Done || theirs.iter().any(|header| target.run() == Some(&header.run)) {
            self.namesake_from = Some(self.journal.len());
        } else {
            self.doubtful = Some(newest.clone());
        }
        Ok(())
    }
}

/// The releases that are meant, their former names, and those of the project that its files no longer name.
pub async fn candidates(tasks: &Tasks, place: usize, meant: &[TaskId]) -> Result<Vec<Candidate>> {
    let (context, engine) = (tasks.context(), &tasks.context().services.engine);
    engine.preload(&Vec::from_iter(meant.iter().map(|id| tasks[*id].id.clone()))).await;
    let mut reads = Vec::new();
    for id in meant {
        let task = &tasks[*id];
        let unknown = || task.error().cloned().unwrap_or_else(|| Diagnostic::new("its cluster is not known"));
        let input = task.input().ok_or_else(unknown)?;
        reads.push(async move {
            let stored = engine.stored(input).await?;
            Ok::<_, Diagnostic>(Candidate::new(place, Some(*id), input.destination.clone(), stored))
        });
    }
    let mut found = try_join_all(reads).await?;

    let is_whole = context.request.retreat.release.is_none() && context.services.options.selectors.is_empty();
    let own_project = context.project.as_deref().map(marks::short_digest);
    let project = if is_whole { own_project.as_deref() } else { None };
    let mut pending = Vec::from_iter(0..found.len());
    while let Some(next) = pending.first().copied() {
        let mut beside =
            Vec::from_iter(pending.extract_if(.., |index| found[*index].stored.is_beside(&found[next].stored)));
        let moves = try_join_all(beside.iter().map(|index| moves_to(tasks, &found[*index]))).await?.concat();
        let former = Vec::from_iter(moves.iter().map(|moved| moved.from.clone()));
        let named = Vec::from_iter(beside.iter().map(|index| owner_of(&found[*index].stored.id)));

        let (first, destination) = (&found[beside[0]].stored, found[beside[0]].destination.clone());
        let namespaces = named.iter().chain(&former).map(|release| release.namespace.as_str()).collect();
        let journal = first.journals(&namespaces, project.is_some()).await?;
        let mut unnamed = Vec::new();
        for release in (Scope { named: &named, former_names: &former, project }).unnamed(&journal) {
            unnamed.push(first.of_neighbour(release).await?);
        }

        beside.extend(found.len()..found.len() + unnamed.len());
        found.extend(unnamed.into_iter().map(|stored| Candidate::new(place, None, destination.clone(), stored)));
        for index in beside {
            let one = &mut found[index];
            let release = owner_of(&one.stored.id);
            one.journal =
                journal.iter().filter(|header| header.release == release && header.is_a_change()).cloned().collect();
            if one.task.is_none()
                && let Some(moved) = moves.iter().find(|moved| moved.from == release)
            {
                one.find_namesake(moved, own_project.as_deref(), &context.request.retreat.target).await?;
            }
        }
    }
    Ok(found)
}

async fn moves_to(tasks: &Tasks, present: &Candidate) -> Result<Vec<Move>> {
    let services = &tasks.context().services;
    let (Some(id), Some(destination)) = (present.task, &present.destination) else { return Ok(Vec::new()) };
    let to = &present.stored.id;
    let mut found = Vec::new();
    for (from, _) in services.config.moves_to(&tasks[id].id) {
        let from = filled_in(&from, destination);
        let [former, present] = [&from, to].map(|id| services.engine.installed_at(id, destination));
        let (former, present) = futures::try_join!(former, present)?;
        found.push(Move { from: owner_of(&from), to: owner_of(to), ages: Ages { former, present } });
    }
    Ok(found)
}

fn owner_of(id: &ReleaseId) -> Owner {
    Owner { namespace: id.namespace.clone(), name: id.name.clone() }
}
