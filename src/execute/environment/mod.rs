//! The one pipeline of `diff`, `apply`, `sync`, `destroy`, `rollback` and each environment of a rollout.
//!
//! It takes an environment's [`StateFiles`] and [`Tasks`] through the schedule of `plan`. Each of the two guards its own
//! state, and the modules here only tell them in which order to work.

mod driver;
mod parts;
mod planning;
mod removals;
mod replan;
mod summary;

use std::sync::Arc;

pub use summary::{finish_all, note_failures};
use tokio::task::JoinHandle;

use super::files::StateFiles;
use super::prune;
use super::request::{Context, Request};
use super::tasks::claims::Shared;
use super::tasks::{OtherEnvironments, Progress, Task, TaskId, Tasks};
use crate::diagnostic::{Diagnostic, Result};
use crate::hook::HookEvent;
use crate::plan::Intent;
use crate::plan::schedule::replan::Moment;
use crate::project::hooks::Subject;
use crate::project::workspace::Selection;
use crate::project::{Services, Workspace, config_checks};

pub struct EnvironmentRun {
    files: StateFiles,
    tasks: Tasks,
    others: OtherEnvironments,
    /// Those that belong to no release.
    errors: Vec<Diagnostic>,
    /// Lists Helm's records while the inputs are captured.
    listing: Option<JoinHandle<()>>,
    /// When every input of the present part had been captured.
    planned_at: Moment,
    is_under_way: bool,
}

impl EnvironmentRun {
    pub async fn load_alone(services: &Arc<Services>, request: Request, environment: &str) -> Result<Self> {
        Self::load(services, request, environment, None, Arc::default()).await
    }

    pub async fn load(
        services: &Arc<Services>,
        request: Request,
        environment: &str,
        wave: Option<&str>,
        shared: Arc<Shared>,
    ) -> Result<Self> {
        if request.prune {
            prune::check_request(services, &request)?;
        }
        let selection = Selection {
            needs: Some(request.needs),
            shard: request.shard,
            reversed: request.mode.goes_backward(),
            takes_turns: true,
        };
        let workspace = Workspace::load(services, environment, selection).await?;
        config_checks::warn_of_idle_policies(&workspace);

        let context = Arc::new(Context {
            services: services.clone(),
            hooks: workspace.hooks.clone(),
            request,
            environment: environment.to_owned(),
            wave: wave.map(str::to_owned),
            project: prune::project(services, environment),
            shared,
        });
        let mut run = Self {
            files: StateFiles::new(context.clone(), workspace),
            tasks: Tasks::new(context),
            others: OtherEnvironments::default(),
            errors: Vec::new(),
            listing: None,
            planned_at: Moment::default(),
            is_under_way: false,
        };
        run.follow_files();
        Ok(run)
    }

    fn follow_files(&mut self) {
        let reread = self.files.follow_workspace();
        self.tasks.follow(&self.files, reread);
    }

    pub fn context(&self) -> &Arc<Context> {
        self.tasks.context()
    }

    pub fn files(&self) -> &StateFiles {
        &self.files
    }

    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    pub fn tasks_mut(&mut self) -> &mut Tasks {
        &mut self.tasks
    }

    pub fn others_mut(&mut self) -> &mut OtherEnvironments {
        &mut self.others
    }

    pub fn progress(&self) -> Progress<'_> {
        Progress { files: &self.files, tasks: &self.tasks, others: &self.others }
    }

    /// Gives a task to a release that no state file names.
    pub fn add_unnamed(&mut self, release: super::tasks::removals::Former, intent: Intent) -> TaskId {
        super::tasks::removals::add(&mut self.tasks, self.files.workspace(), release, intent)
    }

    pub fn fail(&mut self, error: Diagnostic) {
        self.errors.push(error);
    }

    /// Those that belong to no release.
    pub fn errors(&self) -> &[Diagnostic] {
        &self.errors
    }

    pub fn has_failed(&self) -> bool {
        !self.errors.is_empty() || self.tasks.errors().next().is_some()
    }

    /// Whether its plan has been approved, and its turn has begun.
    pub fn is_under_way(&self) -> bool {
        self.is_under_way
    }

    /// Whether it is to change something, or cannot go on.
    pub fn has_work_ahead(&self) -> bool {
        self.files.is_waiting() || self.has_failed() || self.tasks.iter().any(Task::is_due)
    }

    /// Whether it runs hooks or commands that may write what another environment's releases read.
    pub fn needs_the_disk_alone(&self) -> bool {
        let preapplies =
            |task: &Task| task.node.as_ref().is_some_and(|node| Subject::from(node).listens(HookEvent::Preapply));
        self.context().services.world.activity.now().commands > 0
            || self.files.has_met_any_programs()
            || self.tasks.iter().any(preapplies)
    }
}
