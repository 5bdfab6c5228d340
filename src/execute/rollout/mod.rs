//! Applies environments wave by wave, and stops at the first wave that goes wrong.

mod back;
mod bake;
mod environment;
mod lookout;
mod members;
mod metrics;
mod passing;
mod planning;
mod stakes;

use std::sync::Arc;

use futures::StreamExt;
use futures::future::{join_all, try_join_all};

pub use self::members::in_order_of_waves;
use super::approval::{Extent, approve};
use super::environment::{EnvironmentRun, finish_all, note_failures};
use super::request::Request;
use super::tasks::residents::Residents;
use super::tasks::{Task, Tasks, claims, objections};
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::Summary;
use crate::plan::schedule::waves::{self, Command, Phase, Rollout};
use crate::plan::stakes::LaterWaves;
use crate::process::Launch;
use crate::project::config::{OnFailure, Wave};
use crate::project::{Event, Services};

struct Stage {
    wave: Wave,
    runs: Vec<EnvironmentRun>,
    has_passed: bool,
}

pub async fn rollout(services: &Arc<Services>, request: Request, only_wave: Option<&str>) -> Summary {
    let (mut stages, later) = match load(services, &request, only_wave).await {
        Ok(loaded) => loaded,
        Err(error) => return error.into(),
    };
    let extent = if only_wave.is_none() { Extent::of(&request) } else { Extent::Part };
    let outcome = run_waves(services, &mut stages, later, extent).await;
    let is_stuck = |run: &EnvironmentRun| run.has_failed() || run.tasks().iter().any(Task::is_blocked);
    if let Some(stage) = stages.iter().find(|stage| !stage.has_passed && !stage.runs.is_empty())
        && !request.only_plans()
        && (outcome.is_err() || stage.runs.iter().any(is_stuck))
    {
        passing::note_failure(services, &stage.tasks()).await;
    }

    let mut summary = Summary { skipped: request.skipped, ..Summary::default() };
    finish_all(stages.into_iter().flat_map(|stage| stage.runs), &mut summary).await;
    summary.errors.extend(outcome.err().filter(|_| !services.cancel.is_stopped()));
    summary
}

async fn load(
    services: &Arc<Services>,
    request: &Request,
    only_wave: Option<&str>,
) -> Result<(Vec<Stage>, LaterWaves)> {
    if request.prune && request.shard.is_some() {
        return Err(Diagnostic::new("--prune is refused with --shard").hint("prune in a job that has no shard"));
    }
    // A shard is a share of the environments, and each of them is applied whole.
    let each = Request { shard: None, ..request.clone() };
    let (mut stages, shared) = (Vec::new(), Arc::default());
    let members = members::resolve(services, request, only_wave).await?;
    passing::check_earlier_waves(services, &members.done_earlier).await?;
    for (wave, environments) in members.waves {
        let load = |name| EnvironmentRun::load(services, each.clone(), name, Some(&wave.name), Arc::clone(&shared));
        let runs = try_join_all(environments.iter().map(String::as_str).map(load)).await?;
        stages.push(Stage { wave, runs, has_passed: false });
    }
    Ok((stages, stakes::of_other_jobs(services, &members.left_for_later)))
}

async fn run_waves(
    services: &Arc<Services>,
    stages: &mut [Stage],
    mut later: LaterWaves,
    extent: Extent,
) -> Result<()> {
    planning::plan(stages).await;
    for stage in stages.iter_mut().rev() {
        stage.runs.iter_mut().for_each(|run| stakes::inform(run.tasks_mut(), &later));
        stage.runs.iter().for_each(|run| stakes::add(&mut later, run.progress()));
    }
    let mut all = Vec::from_iter(stages.iter_mut().flat_map(Stage::tasks_mut));
    join_all(all.iter_mut().map(|tasks| stakes::note_health(tasks))).await;
    objections::raise(&mut all).await?;

    let all: Vec<&EnvironmentRun> = stages.iter().flat_map(|stage| &stage.runs).collect();
    for run in &all {
        claims::check_claims(run.tasks()).await?;
    }
    if !approve(&all, extent).await? {
        return Ok(());
    }

    let mut stages = Vec::from_iter(stages.iter_mut().filter(|stage| !stage.runs.is_empty()));
    let mut rollout = Rollout::new(stages.len(), services.config.rollout.on_failure == Some(OnFailure::Rollback));
    let (mut outcome, mut event) = (Ok(()), waves::Event::Passed);
    loop {
        match rollout.next(event) {
            Command::Run { wave, phase } => {
                let stage = stages.remove(wave);
                let others = Vec::from_iter(stages.iter().flat_map(|other| &other.runs));
                outcome = stage.run(services, phase, &others).await;
                event = stage.event_for(services, &outcome);
                if event == waves::Event::Failed {
                    join_all(stage.runs.iter().map(|run| note_failures(run.tasks(), |task| task.error().is_none())))
                        .await;
                }
                stages.insert(wave, stage);
                continue;
            }
            Command::RollBack { wave } => stages[wave].roll_back(services).await,
            Command::LeaveAsItIs { wave } => {
                stages[wave].announce(services, "nothing is rolled back, as what cannot be read may be well");
            }
            Command::End => {}
        }
        return outcome;
    }
}

impl Stage {
    fn names(&self) -> Vec<&str> {
        self.runs.iter().map(|run| &*run.context().environment).collect()
    }

    fn tasks(&self) -> Vec<&Tasks> {
        self.runs.iter().map(EnvironmentRun::tasks).collect()
    }

    fn tasks_mut(&mut self) -> impl Iterator<Item = &mut Tasks> {
        self.runs.iter_mut().map(EnvironmentRun::tasks_mut)
    }

    /// `others` are the environments of the other waves.
    async fn run(&mut self, services: &Arc<Services>, phase: Phase, others: &[&EnvironmentRun]) -> Result<()> {
        match phase {
            Phase::Deploy => {
                self.check_watch(services).await?;
                passing::note_start(services, &self.tasks()).await?;
                self.announce(services, &self.names().join(", "));
                // The look for the plan is out of date once another wave has run.
                if others.iter().any(|other| other.is_under_way()) {
                    join_all(self.tasks_mut().map(stakes::note_health)).await;
                }
                self.execute(others).await;
                passing::note_in_new_namespaces(services, &self.tasks()).await;
                self.check(services)
            }
            Phase::Verify => self.verify(services).await,
            Phase::Bake => self.bake(services).await,
            Phase::Gate => {
                self.check_revisions(services).await?;
                self.pass_gate(services).await?;
                if self.wave.gate.is_empty() { Ok(()) } else { self.check_revisions(services).await }
            }
            Phase::Remove => {
                for run in &mut self.runs {
                    run.remove_unnamed().await;
                    close(run).await;
                }
                self.check(services)?;
                passing::note_success(services, &self.tasks()).await;
                self.has_passed = true;
                self.announce(services, "done");
                Ok(())
            }
        }
    }

    fn event_for(&self, services: &Services, outcome: &Result<()>) -> waves::Event {
        let failures = self.runs.iter().flat_map(|run| run.errors().iter().chain(run.tasks().errors()));
        match outcome {
            Ok(()) => waves::Event::Passed,
            Err(_) if services.cancel.is_stopped() => waves::Event::Stopped,
            Err(cause) => waves::Event::of_failure(cause, &Vec::from_iter(failures)),
        }
    }

    async fn execute(&mut self, others: &[&EnvironmentRun]) {
        if !self.runs.iter().any(|run| run.needs_the_disk_alone() || run.files().is_waiting()) {
            let at_once = self.at_once();
            return futures::stream::iter(&mut self.runs).for_each_concurrent(at_once, EnvironmentRun::execute).await;
        }
        for index in 0..self.runs.len() {
            let (done, rest) = self.runs.split_at_mut(index);
            let Some((run, later)) = rest.split_first_mut() else { continue };
            if run.files().is_waiting() {
                for earlier in &mut *done {
                    close(earlier).await;
                }
                let others = done.iter().chain(&*later).chain(others.iter().copied());
                run.others_mut().residents = Residents::of(&Vec::from_iter(others.map(EnvironmentRun::progress)), &[]);
            }
            run.execute().await;
        }
    }

    fn at_once(&self) -> Option<usize> {
        self.wave.max_parallel.map(|count| count.0)
    }

    fn announce(&self, services: &Services, text: &str) {
        services.tell(Event::Stage(&format!("wave {}: {text}", self.wave.name)));
    }

    fn check(&self, services: &Services) -> Result<()> {
        let failed: Vec<&str> =
            self.runs.iter().filter(|one| one.has_failed()).map(|one| &*one.context().environment).collect();
        if failed.is_empty() && !services.is_halted() {
            return Ok(());
        }
        let message =
            format!("the rollout stopped at wave `{}`, which failed in {}", self.wave.name, failed.join(", "));
        Err(Diagnostic::new(message).hint(RESUME))
    }

    async fn verify(&mut self, services: &Services) -> Result<()> {
        services.tell(Event::Busy(&format!("verifying wave {}", self.wave.name)));
        let at_once = self.at_once();
        futures::stream::iter(self.tasks_mut()).for_each_concurrent(at_once, environment::verify).await;
        services.tell(Event::Busy(""));
        self.check(services)
    }

    async fn check_revisions(&mut self, services: &Services) -> Result<()> {
        futures::stream::iter(self.tasks_mut()).for_each_concurrent(None, passing::check_revisions).await;
        self.check(services)
    }

    async fn pass_gate(&self, services: &Services) -> Result<()> {
        let Some((program, arguments)) = self.wave.gate.split_first() else { return Ok(()) };
        self.announce(services, "running its gate");
        let mut command = services.surroundings.in_folder(&services.config.folder).command(&program.text);
        command.args(arguments.iter().map(|argument| &argument.text));
        command.env("ORCH_WAVE", &self.wave.name.text).env("ORCH_ENVIRONMENTS", self.names().join(","));
        let stopped = format!("the rollout stopped at the gate of wave `{}`", self.wave.name);
        let output = Launch::new(command).run(&services.cancel).await;
        services.world.note_hook();
        let output = output.map_err(|error| error.context(&stopped).at(&program.origin))?;
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if !output.status.success() {
            return Err(Diagnostic::new(format!("{stopped}: it ended with {}", output.status))
                .at(&program.origin)
                .note(services.engine.secrets.about_all().hide_quoted(&printed))
                .hint(RESUME));
        }
        services.tell(Event::Output(None, &printed));
        Ok(())
    }

    async fn roll_back(&mut self, services: &Services) {
        let changes = back::changes(services, &mut self.runs).await;
        if !changes.is_empty() {
            self.announce(services, "rolling back");
        }
        back::roll_back(services, &mut self.runs, &changes).await;
    }
}

/// Runs the `cleanup` hooks that an environment has left until its wave no longer needs it.
async fn close(run: &mut EnvironmentRun) {
    if let Err(error) = run.close_files().await {
        run.fail(error);
    }
}

const RESUME: &str = "later waves were not touched; once this is fixed, the same command resumes here";
