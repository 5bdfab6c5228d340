//! Carries out the commands of an environment's schedule.

use std::collections::VecDeque;
use std::pin::pin;

use futures::future::{FutureExt, OptionFuture};
use tokio::task::JoinSet;

use super::EnvironmentRun;
use super::replan::Shape;
use crate::diagnostic::{Diagnostic, Result};
use crate::execute::request::Context;
use crate::execute::tasks::file_hooks::{Closing, Opening};
use crate::execute::tasks::{Progress, Task, TaskId, Tasks, turn};
use crate::graph::{Direction, Outline, Step};
use crate::hook::HookEvent;
use crate::plan::ahead::EarlierWaves;
use crate::plan::schedule::files::Stage;
use crate::plan::schedule::releases::{Command, Event, Schedule};
use crate::project::config::Order;

enum Finished {
    Release(TaskId, Box<Task>),
    Hooks(Result<()>),
}

type Running = JoinSet<(Step, Finished)>;

impl EnvironmentRun {
    pub fn begin(&mut self) {
        self.is_under_way = true;
        self.others.earlier_waves = EarlierWaves::default();
    }

    pub async fn execute(&mut self) {
        self.begin();
        let services = self.context().services.clone();
        let mut schedule = Schedule::new(services.capacity.most_in_flight);
        let mut running = Running::new();
        let mut events = VecDeque::from([shape(self.progress())]);
        let mut is_halted = false;

        loop {
            if events.is_empty() {
                events.push_back(match running.join_next().await {
                    Some(Ok((step, Finished::Release(id, task)))) => {
                        Event::Finished { step, succeeded: self.tasks.end_turn(id, *task) }
                    }
                    Some(Ok((step, Finished::Hooks(outcome)))) => {
                        Event::Finished { step, succeeded: self.note(outcome) }
                    }
                    Some(Err(panic)) => {
                        self.note(Err(Diagnostic::new(panic.to_string())));
                        continue;
                    }
                    None => return,
                });
            }
            // A signal, or a failure in any environment.
            if !is_halted && services.is_halted() {
                is_halted = true;
                events.push_front(Event::Halted);
            }
            for command in events.pop_front().map(|event| schedule.next(event)).unwrap_or_default() {
                events.extend(self.obey(command, &mut running).await);
            }
        }
    }

    /// Returns what has come of it, unless that is told through `running`.
    async fn obey(&mut self, command: Command, running: &mut Running) -> Option<Event> {
        let context = self.context().clone();
        let finished = |step, succeeded| Some(Event::Finished { step, succeeded });
        match command {
            Command::OpenFile(number) => {
                let step = Step::Start(number);
                let Some(slot) = self.files.slot_of(number) else { return finished(step, true) };
                match Box::pin(self.catch_up(slot)).await {
                    Ok(Shape::Changed) => return Some(shape(self.progress())),
                    Ok(Shape::Same) => {}
                    Err(error) => return finished(step, self.note(Err(error))),
                }

                self.files.set_stage(slot, Stage::Started);
                for id in self.tasks.in_files(&[slot]) {
                    self.tasks[id].has_started = true;
                }
                let opening = Opening::of(&self.tasks, self.files.workspace(), slot);
                running.spawn(async move { (step, Finished::Hooks(opening.run(&context).await)) });
                Some(Event::Opened)
            }
            Command::TakeTurn(number, step) => {
                let Some(id) = self.tasks.numbered(number) else { return finished(step, false) };
                let task = self.tasks[id].clone();
                if task.has_succeeded() || task.error().is_some() {
                    skip(&mut self.tasks, id);
                    return finished(step, task.has_succeeded());
                }
                running.spawn(async move {
                    (step, Finished::Release(id, Box::new(when_there_is_room(task, &context).await)))
                });
                None
            }
            Command::Skip(number) => {
                let id = self.tasks.numbered(number)?;
                skip(&mut self.tasks, id);
                None
            }
            Command::CloseFile(number) => {
                let step = Step::End(number);
                let Some(closing) = self.files.slot_of(number).and_then(|slot| self.closing_at_its_turn(slot)) else {
                    return finished(step, true);
                };
                running.spawn(async move { (step, Finished::Hooks(closing.run(&context).await)) });
                None
            }
            Command::PlanNextPart => {
                let planned = Box::pin(self.plan_next_part()).await;
                self.note(planned).then(|| shape(self.progress()))
            }
        }
    }

    /// In a rollout it waits for the next programs or the end of the wave, as verifying and rolling back may need what
    /// `prepare` has put in place.
    fn closing_at_its_turn(&mut self, slot: usize) -> Option<Closing> {
        let may_wait = self.context().wave.is_some() && self.files.workspace().listens(slot, HookEvent::Cleanup);
        if may_wait || !self.tasks.have_ended_in(slot) {
            return None;
        }
        Closing::take(&self.tasks, &mut self.files, slot, self.errors.first())
    }

    /// Returns whether it was a success.
    fn note(&mut self, outcome: Result<()>) -> bool {
        let Err(error) = outcome else { return true };
        self.errors.push(error);
        if !self.context().request.keep_going {
            self.context().services.halt();
        }
        false
    }
}

/// The schedule bounds one environment, but those of a wave run side by side.
async fn when_there_is_room(mut task: Task, context: &Context) -> Task {
    let plan = task.plan().filter(|plan| plan.has_work()).cloned();
    let mut room = pin!(async {
        let objects = OptionFuture::from(plan.as_ref().map(|plan| context.shared.await_rivals(plan))).await;
        (objects, context.services.capacity.in_flight.acquire().await)
    });
    let _room = match room.as_mut().now_or_never() {
        Some(room) => room,
        None => {
            let room = room.await;
            if context.services.is_halted() {
                task.give_up();
                return task;
            }
            room
        }
    };
    turn::take(task, context).await
}

fn shape(Progress { files, tasks, .. }: Progress) -> Event {
    let (workspace, context) = (files.workspace(), tasks.context());
    let direction = |task: &Task| if task.uninstalls() { Direction::Down } else { Direction::Up };
    let work = Vec::from_iter(tasks.by_node().iter().map(|id| id.map(|id| (id.into(), direction(&tasks[id])))));
    let twins = tasks.twins().iter().filter_map(|(earlier, later)| tasks.node_of(*earlier).zip(tasks.node_of(*later)));

    let mut outline = Outline::new(&workspace.project, &workspace.graph, files.numbers(), &work);
    outline = outline.with_twins(twins).reversed(context.request.mode.goes_backward());
    if context.services.config.order == Order::Needs {
        outline = outline.without_file_order();
    }
    Event::Reshaped { outline, waiting: files.waiting().map(|file| files.numbers()[file.slot]).collect() }
}

fn skip(tasks: &mut Tasks, id: TaskId) {
    if !tasks[id].has_succeeded() {
        tasks[id].give_up();
        tasks.tell_finished(id);
    }
}
