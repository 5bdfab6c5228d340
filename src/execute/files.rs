//! The state files of one environment: reads each at its turn, runs its `prepare` hooks, and knows how far it has come.

use std::sync::Arc;

use indexmap::IndexMap;

use super::request::Context;
use crate::cluster::{Access, Destination};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::hook::HookEvent;
use crate::plan::ReleaseReport;
use crate::plan::schedule::files::Stage;
use crate::project::workspace::Reread;
use crate::project::{Workspace, settings};
use crate::state::{FileKey, StateFile};

#[derive(Default)]
struct FileState {
    stage: Stage,
    /// It has `prepare` hooks or commands. They run once, so it is never read again.
    has_programs: bool,
    /// Set once its `prepare` hooks have succeeded, until its global `cleanup` has run.
    to_clean: Option<Arc<StateFile>>,
    /// The current context when its inputs were captured.
    current_context: Option<Destination>,
    /// Its `prepare` hooks have changed the current context.
    switches_context: bool,
    /// Its releases as the plan showed them, while it is read again.
    shown: Option<Vec<ReleaseReport>>,
}

/// A file's *slot* is its place in the project, which may move when a file is read. Its *number* lasts for the run.
pub struct StateFiles {
    context: Arc<Context>,
    workspace: Workspace,
    states: IndexMap<FileKey, FileState>,
    /// Of each slot.
    numbers: Vec<usize>,
}

/// A file that cannot be planned yet.
pub struct Waiting<'a> {
    pub slot: usize,
    pub cause: &'a Diagnostic,
    pub after: &'a str,
}

impl StateFiles {
    /// Call [`Self::follow_workspace`] next.
    pub fn new(context: Arc<Context>, workspace: Workspace) -> Self {
        Self { context, workspace, states: IndexMap::new(), numbers: Vec::new() }
    }

    /// Must follow each reading, also one that has failed.
    pub fn follow_workspace(&mut self) -> Reread {
        let reread = self.workspace.take_reread();
        if let Reread::Project = reread {
            self.numbers.clear();
            for slot in &self.workspace.project.slots {
                let entry = self.states.entry(slot.key.clone());
                self.numbers.push(entry.index());
                entry.or_default();
            }
        }
        reread
    }

    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    pub fn name(&self, slot: usize) -> &str {
        &self.workspace.project.slots[slot].name
    }

    pub fn numbers(&self) -> &[usize] {
        &self.numbers
    }

    pub fn slot_of(&self, number: usize) -> Option<usize> {
        self.workspace.slot_of(self.states.get_index(number)?.0)
    }

    fn state(&self, slot: usize) -> &FileState {
        &self.states[self.numbers[slot]]
    }

    fn state_mut(&mut self, slot: usize) -> &mut FileState {
        &mut self.states[self.numbers[slot]]
    }

    pub fn stage(&self, slot: usize) -> &Stage {
        &self.state(slot).stage
    }

    pub fn set_stage(&mut self, slot: usize, stage: Stage) {
        self.state_mut(slot).stage = stage;
    }

    /// Gives each file whose stage `is_meant` another.
    pub fn set_stages(&mut self, is_meant: impl Fn(&Stage) -> bool, stage: &Stage) {
        self.states.values_mut().filter(|file| is_meant(&file.stage)).for_each(|file| file.stage = stage.clone());
    }

    pub fn note_captured(&mut self, slot: usize) {
        let current_context = self.context_now();
        let file = self.state_mut(slot);
        (file.stage, file.current_context) = (Stage::Captured, current_context);
    }

    /// Takes these files as current. What the programs of the files beside them did is no news to them.
    pub fn settle(&mut self, slots: &[usize]) {
        self.workspace.settle(slots);
    }

    /// In their turn.
    pub fn waiting(&self) -> impl Iterator<Item = Waiting<'_>> {
        self.workspace.slots_in_turn().into_iter().filter_map(|slot| match self.stage(slot) {
            Stage::Waiting { cause, after } => Some(Waiting { slot, cause, after }),
            _ => None,
        })
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting().next().is_some()
    }

    /// Whether it waits with a hook or command, and not for what may cure an error.
    pub fn awaits_turn(&self) -> bool {
        self.waiting().next().is_some_and(|file| file.cause.kind() == Kind::AwaitsTurn)
    }

    pub fn prepares(&self, slot: usize) -> bool {
        !self.context.request.skip_charts && self.workspace.listens(slot, HookEvent::Prepare)
    }

    /// Whether it has `prepare` hooks or commands, as far as is known.
    pub fn has_programs(&self, slot: usize) -> bool {
        self.workspace.awaits_turn(slot) || self.prepares(slot) || self.has_met_programs(slot)
    }

    /// Whether its programs have run, or its values have asked for a command.
    pub fn has_met_programs(&self, slot: usize) -> bool {
        self.state(slot).has_programs
    }

    pub fn has_met_any_programs(&self) -> bool {
        self.states.values().any(|file| file.has_programs)
    }

    pub fn note_programs(&mut self, slot: usize) {
        self.state_mut(slot).has_programs = true;
    }

    fn context_now(&self) -> Option<Destination> {
        self.context.services.engine.destination(&Access::default()).ok()
    }

    /// The current context when the file was captured.
    pub fn context_at_capture(&self, slot: usize) -> Option<&Destination> {
        self.state(slot).current_context.as_ref()
    }

    /// Whether a `cleanup` hook is yet to run that may switch back the context which its file's `prepare` has chosen.
    pub fn may_switch_back(&self) -> bool {
        let is_pending = |file: &FileState| file.switches_context && matches!(file.stage, Stage::Captured);
        (0..self.numbers.len())
            .any(|slot| is_pending(self.state(slot)) && self.workspace.listens(slot, HookEvent::Cleanup))
    }

    pub async fn read_again(&mut self, slot: usize) -> Result<()> {
        let is_planned_ahead = matches!(self.stage(slot), Stage::Captured);
        let has_begun = |file: &FileState| match file.stage {
            Stage::Unread | Stage::Waiting { .. } => false,
            // Once the run is under way, what was planned ahead has not begun.
            Stage::Captured => file.has_programs || !is_planned_ahead,
            Stage::Passed | Stage::Started => true,
        };
        let begun = Vec::from_iter(self.states.iter().filter(|(_, file)| has_begun(file)).map(|(key, _)| key));
        self.workspace.read_again(slot, begun.into_iter()).await
    }

    pub async fn run_commands(&mut self, slot: usize) -> Result<()> {
        self.workspace.run_commands(slot).await
    }

    /// Runs the file's `prepare` hooks that have not run yet.
    pub async fn prepare(&mut self, slot: usize) -> Result<()> {
        let Context { services, hooks, request, .. } = &*self.context.clone();
        if request.skip_charts {
            return Ok(());
        }

        let before = self.prepares(slot).then(|| self.context_now());
        for subject in self.workspace.hook_subjects(slot) {
            hooks.prepare(self.workspace.key(slot), subject, request.mode.command()).await?;
        }
        self.workspace.wanted(slot).for_each(|node| settings::warn_of_idle_settings(services, node));

        let switches_context = before.is_some_and(|before| before != self.context_now());
        let to_clean = self.workspace.project.slots[slot].file().cloned();
        let file = self.state_mut(slot);
        file.switches_context |= switches_context;
        file.to_clean = to_clean;
        Ok(())
    }

    /// The file, once, if its `cleanup` hooks are due.
    pub fn take_to_clean(&mut self, slot: usize) -> Option<Arc<StateFile>> {
        self.state_mut(slot).to_clean.take()
    }

    /// What was first shown of the file's releases, until it has been planned at its turn.
    pub fn shown(&mut self, slot: usize) -> &mut Option<Vec<ReleaseReport>> {
        &mut self.state_mut(slot).shown
    }
}
