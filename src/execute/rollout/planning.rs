//! Plans every wave before the first change, but for the files whose hooks and commands must wait for one.

use std::collections::HashSet;

use futures::future::join_all;

use super::Stage;
use crate::cluster::Identity;
use crate::diagnostic::Kind;
use crate::execute::environment::EnvironmentRun;
use crate::execute::tasks::residents::Residents;
use crate::execute::tasks::{Progress, State, Task};
use crate::plan::ahead::EarlierWaves;
use crate::plan::residents::concerns_others;
use crate::plan::schedule::environments::{Command, Environments, Planning};
use crate::plan::schedule::files::{self, Files, Turn};

/// The environments of all waves, in their order.
struct Line<'a> {
    runs: Vec<&'a mut EnvironmentRun>,
    /// For each, the name of its wave if that ends with it and has a gate.
    gates: Vec<Option<&'a str>>,
}

impl Environments for Line<'_> {
    fn count(&self) -> usize {
        self.runs.len()
    }

    fn name(&self, environment: usize) -> &str {
        &self.runs[environment].context().environment
    }

    fn awaits_turn(&self, environment: usize) -> bool {
        self.runs[environment].files().awaits_turn()
    }

    fn has_work_ahead(&self, environment: usize) -> bool {
        self.runs[environment].has_work_ahead()
    }

    fn gate_after(&self, environment: usize) -> Option<&str> {
        self.gates[environment]
    }
}

pub async fn plan(stages: &mut [Stage]) {
    let mut line = Line { runs: Vec::new(), gates: Vec::new() };
    for Stage { wave, runs, .. } in &mut *stages {
        let gate = (!wave.gate.is_empty()).then_some(&*wave.name);
        line.gates.extend((1..=runs.len()).map(|count| gate.filter(|_| count == runs.len())));
        line.runs.extend(runs);
    }
    line.plan().await;
    relate_environments(&mut line.runs).await;

    let mut earlier = EarlierWaves::default();
    for stage in stages {
        for run in &mut stage.runs {
            follow_waves(run, &earlier).await;
        }
        stage.runs.iter().for_each(|run| add_work(&mut earlier, run.progress()));
    }
}

impl Line<'_> {
    async fn plan(&mut self) {
        let mut planning = Planning::new(self.runs.iter().any(|run| run.context().request.only_plans()));
        let mut earlier = Unplanned::default();
        loop {
            match planning.next(self) {
                Command::CaptureAhead { environment, after } => {
                    self.capture(environment, &mut earlier, Turn::After(&after)).await;
                }
                Command::CaptureAtTurn(environment) => self.capture(environment, &mut earlier, Turn::Come).await,
                Command::Plan(range) => _ = join_all(self.runs[range].iter_mut().map(|run| run.plan())).await,
                Command::Pass(range) => {
                    for run in &mut self.runs[range] {
                        let captured = files::captured(&run.progress());
                        if let Err(error) = run.pass(&captured).await {
                            run.fail(error);
                        }
                    }
                }
                Command::Done => return,
            }
        }
    }

    /// A file that cannot be read waits for the `earlier` waves, until [`follow_waves`] knows better.
    async fn capture(&mut self, environment: usize, earlier: &mut Unplanned, turn: Turn<'_>) {
        let (before, rest) = self.runs.split_at_mut(environment);
        let Some(run) = rest.first_mut() else { return };
        let of_earlier_waves = before.iter().take_while(|other| other.context().wave != run.context().wave);
        for other in of_earlier_waves.skip(earlier.environments) {
            add_work(&mut earlier.waves, other.progress());
            earlier.environments += 1;
        }

        run.others_mut().may_switch_back = before.iter().any(|other| other.files().may_switch_back());
        run.others_mut().earlier_waves = earlier.waves.clone();
        run.capture(turn).await;
        run.others_mut().earlier_waves = EarlierWaves::default();
    }
}

/// The work of the first so many environments, as far as it is known while they are captured.
#[derive(Default)]
struct Unplanned {
    environments: usize,
    waves: EarlierWaves<Identity>,
}

/// Until it is planned, every release counts as one that changes.
fn add_work(waves: &mut EarlierWaves<Identity>, progress: Progress) {
    let context = progress.tasks.context();
    let may_change = |task: &&Task| task.is_due() || matches!(task.state(), State::Unplanned);
    for index in 0..progress.tasks.by_node().len() {
        let Some(task) = progress.task_at(index).filter(may_change) else { continue };
        let Some(destination) = progress.destination_of(index) else { continue };

        let known = || context.services.engine.known_identity(&destination);
        let cluster = task.plan().map_or_else(known, |plan| plan.cluster().clone());
        let wave = context.wave.as_deref().unwrap_or_default();
        waves.add(wave, cluster, task.plan().map(|planned| &planned.plan), task.runs_hooks());
    }
}

/// Judges the plan again, now that those of the `earlier` waves are known.
async fn follow_waves(run: &mut EnvironmentRun, earlier: &EarlierWaves<Identity>) {
    run.others_mut().earlier_waves = earlier.clone();
    let progress = run.progress();
    let incurable = run.files().waiting().filter(|file| {
        file.cause.kind() != Kind::AwaitsTurn && files::due_before(&progress, file.slot, &mut HashSet::new()).is_none()
    });
    let incurable = Vec::from_iter(incurable.map(|file| file.cause.clone()));
    let follows_a_wave = progress.in_turn().into_iter().any(|slot| progress.wave_before(slot).is_some());

    incurable.into_iter().for_each(|error| run.fail(error));
    if run.errors().is_empty() && follows_a_wave {
        run.put_off_releases();
        run.relate_plans().await;
    }
}

/// Environments may share a cluster, and then one must not delete what another wants.
async fn relate_environments(runs: &mut [&mut EnvironmentRun]) {
    let plans = runs.iter().flat_map(|run| run.tasks().due_plans());
    let taken: HashSet<_> = plans.flat_map(|(_, plan)| plan.transfers()).map(|(object, _)| object.clone()).collect();
    for index in 0..runs.len() {
        let (before, rest) = runs.split_at_mut(index);
        let Some((run, after)) = rest.split_first_mut() else { continue };
        let asks =
            run.tasks().due_plans().flat_map(|(_, plan)| &plan.departures).any(|one| concerns_others(one, &taken));
        if asks && run.errors().is_empty() {
            let [before, after] = [&*before, &*after].map(|runs| Vec::from_iter(runs.iter().map(|one| one.progress())));
            run.others_mut().residents = Residents::of(&before, &after);
            run.relate_plans().await;
        }
    }
}
