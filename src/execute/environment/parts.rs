//! Reads and captures the files of one part, as `plan::schedule::files` commands.

use super::EnvironmentRun;
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::execute::tasks::State;
use crate::execute::tasks::file_hooks::Closing;
use crate::execute::tasks::planning::{ChartUse, capture_all};
use crate::hook::HookEvent;
use crate::plan::schedule::files::{self, Command, Part, Stage, Turn};
use crate::project::Event;
use crate::state::Commands;

impl EnvironmentRun {
    /// Captures the inputs of the first part. Environments share the disk, so only one may do this at a time. It may be
    /// called again once the environment's turn has come. Failures end up in the summary.
    pub async fn capture(&mut self, turn: Turn<'_>) {
        let (services, workspace) = (self.context().services.clone(), self.files.workspace());
        services.tell(Event::Busy("planning"));
        let has_programs = |slot| workspace.awaits_turn(slot) || workspace.listens(slot, HookEvent::Prepare);
        if self.listing.is_none() && !(0..workspace.project.slots.len()).any(has_programs) {
            let ids = Vec::from_iter(self.tasks.iter().map(|task| task.id.clone()));
            self.listing = Some(tokio::spawn(async move { services.engine.preload(&ids).await }));
        }

        let captured = self.capture_part(turn).await;
        self.errors.extend(captured.err());
    }

    /// Captures the inputs of the next part, and has the files after it wait.
    pub(super) async fn capture_part(&mut self, turn: Turn<'_>) -> Result<()> {
        self.files.set_stages(|stage| matches!(stage, Stage::Waiting { .. }), &Stage::Unread);
        self.others.may_switch_back &= matches!(turn, Turn::After(_));
        let request = &self.context().request;
        let mut part = match self.is_under_way {
            true => Part::later(request.mode),
            false => Part::first(request.mode, request.only_plans(), turn),
        };

        loop {
            match part.next(&self.progress()) {
                Command::ReadAgain(slot) => self.read_again(slot).await?,
                Command::CapturePlain => self.capture_plain_files(&mut part).await,
                Command::Plan(slots) => self.plan_anew(&self.tasks.in_files(&slots)).await,
                Command::Pass(slots) => self.pass(&slots).await?,
                Command::RunPrograms(slot) if self.files.workspace().awaits_turn(slot) => {
                    let key = self.files.workspace().key(slot).clone();
                    self.run_commands(slot).await?;
                    // The releases of a file with children have a later turn of their own.
                    let next = files::unread(&self.progress()).next();
                    if let Some(next) = next.filter(|next| *self.files.workspace().key(*next) == key) {
                        self.files.note_programs(next);
                    }
                }
                Command::RunPrograms(slot) => {
                    self.prepare_and_capture(slot).await?;
                    part.note_captured_file();
                }
                Command::Wait { from, cause, after } => {
                    self.wait_from(from, &cause, &after);
                    return Ok(());
                }
                Command::Fail(error) => return Err(error),
                Command::Done => return Ok(()),
            }
        }
    }

    pub(super) async fn read_again(&mut self, slot: usize) -> Result<()> {
        let read = self.files.read_again(slot).await;
        self.follow_files();
        read
    }

    pub(super) async fn run_commands(&mut self, slot: usize) -> Result<()> {
        let read = self.files.run_commands(slot).await;
        self.follow_files();
        read
    }

    async fn prepare_and_capture(&mut self, slot: usize) -> Result<()> {
        self.files.prepare(slot).await?;
        if self.files.has_programs(slot) {
            self.files.note_programs(slot);
        }

        let ids = self.tasks.in_files(&[slot]);
        capture_all(&mut self.tasks, &ids, ChartUse::Fetch, Commands::Run).await;
        self.files.note_captured(slot);
        Ok(())
    }

    /// Captures side by side the next files that seem to have no programs, up to one whose values turn out to run a
    /// command.
    async fn capture_plain_files(&mut self, part: &mut Part<'_>) {
        // Where one file's values run commands, those of the next are likely to, and would be captured in vain.
        let most = if self.files.has_met_any_programs() { 1 } else { usize::MAX };
        let workspace = self.files.workspace();
        let is_plain = |slot: &usize| {
            !self.files.has_programs(*slot) && !workspace.is_stale(*slot) && workspace.fault(*slot).is_none()
        };
        let slots = Vec::from_iter(files::unread(&self.progress()).take_while(is_plain).take(most));
        let ids = self.tasks.in_files(&slots);
        capture_all(&mut self.tasks, &ids, ChartUse::Fetch, Commands::Refuse).await;

        let awaits_turn = |id: &_| self.tasks[*id].error().is_some_and(|error| error.kind() == Kind::AwaitsTurn);
        let end = slots.iter().position(|slot| self.tasks.in_file(*slot).iter().any(awaits_turn));
        let (plain, rest) = slots.split_at(end.unwrap_or(slots.len()));
        for slot in plain {
            // It has no `prepare` hook, so this only checks the others.
            let prepared = self.files.prepare(*slot).await;
            self.errors.extend(prepared.err());
            self.files.note_captured(*slot);
            part.note_captured_file();
        }

        if let Some(slot) = rest.first() {
            self.files.note_programs(*slot);
        }
        for id in self.tasks.in_files(rest) {
            self.tasks[id].forget_input(State::Unplanned);
        }
    }

    fn wait_from(&mut self, first: usize, cause: &Diagnostic, after: &str) {
        for slot in Vec::from_iter(files::unread(&self.progress())) {
            let (cause, after) = match slot == first {
                true => (cause.clone(), after.to_owned()),
                false => (Diagnostic::awaiting_turn(), self.files.name(first).to_owned()),
            };
            for id in self.tasks.in_files(&[slot]) {
                self.tasks[id].forget_input(State::PutOff { after: after.clone(), error: None });
            }
            self.files.set_stage(slot, Stage::Waiting { cause, after });
        }
    }

    /// Ends the turn of files that change nothing, before the programs of a later one run.
    pub async fn pass(&mut self, slots: &[usize]) -> Result<()> {
        for slot in slots {
            self.files.set_stage(*slot, Stage::Passed);
        }
        self.close_files().await
    }

    /// Runs the `cleanup` hooks of the files whose turn is over.
    pub async fn close_files(&mut self) -> Result<()> {
        for slot in self.files.workspace().slots_in_turn() {
            let is_over = match self.files.stage(slot) {
                Stage::Passed => true,
                Stage::Started => self.tasks.have_ended_in(slot),
                Stage::Unread | Stage::Waiting { .. } | Stage::Captured => false,
            };
            if is_over && let Some(closing) = Closing::take(&self.tasks, &mut self.files, slot, self.errors.first()) {
                closing.run(self.context()).await?;
            }
        }
        Ok(())
    }
}
