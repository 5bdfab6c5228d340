//! Fires hook events.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::diagnostic::{Diagnostic, Result};
use crate::graph::{Node, ReleaseId};
use crate::hook::{HookEvent, Occasion, dead_settings, hooks_of, listens};
use crate::process::Cancel;
use crate::project::services::is_true;
use crate::project::{Event, Services};
use crate::state::{FileKey, Level, StateFile, World};

/// How long a cleanup hook may take once the run was told to stop.
const LAST_CLEANUP: Duration = Duration::from_secs(10);

/// A file, or one of its releases.
#[derive(Clone)]
pub struct Subject {
    file: Arc<StateFile>,
    node: Option<Node>,
}

impl From<&Node> for Subject {
    fn from(node: &Node) -> Self {
        Self { file: node.file.clone(), node: Some(node.clone()) }
    }
}

impl From<&Arc<StateFile>> for Subject {
    fn from(file: &Arc<StateFile>) -> Self {
        Self { file: file.clone(), node: None }
    }
}

impl Subject {
    fn hooks(&self) -> &[crate::state::Hook] {
        hooks_of(&self.file, self.node.as_ref().map(|node| &*node.release))
    }

    fn id(&self) -> Option<&ReleaseId> {
        self.node.as_ref().map(|node| &node.id)
    }

    pub fn listens(&self, event: HookEvent) -> bool {
        self.hooks().iter().any(|hook| listens(hook, event))
    }
}

pub struct Hooks {
    services: Arc<Services>,
    /// The `prepare` hooks that have succeeded, by their place in the list.
    prepared: Mutex<HashSet<(FileKey, Option<ReleaseId>, usize)>>,
}

impl Hooks {
    pub fn new(services: &Arc<Services>) -> Arc<Self> {
        Arc::new(Self { services: services.clone(), prepared: Mutex::default() })
    }

    /// Checks the subject's hooks, and runs those of its `prepare` hooks that have not yet succeeded.
    pub async fn prepare(&self, file: &FileKey, subject: Subject, command: &str) -> Result<()> {
        self.check(&subject)?;
        for (index, _) in subject.hooks().iter().enumerate().filter(|(_, hook)| listens(hook, HookEvent::Prepare)) {
            let key = (file.clone(), subject.id().cloned(), index);
            if !self.prepared.lock().unwrap_or_else(PoisonError::into_inner).contains(&key) {
                self.run(&subject, index, HookEvent::Prepare, command, None, &self.services.cancel).await?;
                self.prepared.lock().unwrap_or_else(PoisonError::into_inner).insert(key);
            }
        }
        Ok(())
    }

    fn check(&self, subject: &Subject) -> Result<()> {
        let forbidden = self.services.surroundings.variable("HELMFILE_DISABLE_HOOKS").is_some_and(is_true);
        if let Some(hook) = subject.hooks().first().filter(|_| forbidden) {
            let error = Diagnostic::new("HELMFILE_DISABLE_HOOKS forbids hooks").at(&hook.command.origin);
            return Err(error.hint("remove the hook, or unset the variable"));
        }
        dead_settings(subject.hooks(), subject.node.is_none())
            .into_iter()
            .for_each(|warning| self.services.warn(warning));
        Ok(())
    }

    /// Runs the hooks of one event in turn, up to the first that fails.
    pub async fn fire(
        &self,
        subject: Subject,
        event: HookEvent,
        command: &str,
        error: Option<&Diagnostic>,
        cancel: &Cancel,
    ) -> Result<()> {
        for (index, _) in subject.hooks().iter().enumerate().filter(|(_, hook)| listens(hook, event)) {
            self.run(&subject, index, event, command, error, cancel).await?;
        }
        Ok(())
    }

    /// Cleanup hooks often remove decrypted files, so they get a short time even after a signal.
    pub async fn clean_up(&self, subject: Subject, command: &str, error: Option<&Diagnostic>) -> Result<()> {
        if !self.services.cancel.is_stopped() {
            return self.fire(subject, HookEvent::Cleanup, command, error, &self.services.cancel).await;
        }
        let unstopped = Cancel::default();
        let cleaning =
            tokio::time::timeout(LAST_CLEANUP, self.fire(subject, HookEvent::Cleanup, command, error, &unstopped));
        cleaning.await.map_err(|_| Diagnostic::new("a cleanup hook took too long after the run was stopped"))?
    }

    /// For a release that was not upgraded, where helmfile only warns of a failure.
    pub async fn clean_up_or_warn(&self, node: &Node, command: &str) {
        if let Err(error) = self.clean_up(node.into(), command, None).await {
            self.services.warn(error.context(&node.id));
        }
    }

    async fn run(
        &self,
        subject: &Subject,
        index: usize,
        event: HookEvent,
        command: &str,
        error: Option<&Diagnostic>,
        cancel: &Cancel,
    ) -> Result<()> {
        let (services, hook) = (&self.services, &subject.hooks()[index]);
        let (owned, command, error) = (subject.clone(), command.to_owned(), error.cloned());
        let render = move |services: &Services| {
            // A hook may be what mends the lock file.
            let locked = |node: &Node| super::capture::locked(services, node).unwrap_or_else(|_| node.release.clone());
            let release = owned.node.as_ref().map(locked);
            let release = release.as_deref();
            let occasion = Occasion { event, command: &command, error: error.as_ref(), file: &owned.file, release };
            occasion.render(&services.evaluator, &owned.hooks()[index])
        };
        let call = services.compute_to_the_end(render).await?;
        subject.id().into_iter().for_each(|id| services.tell(Event::Doing(id, call.name())));
        let surroundings = services.surroundings.in_folder(&subject.file.place.folder);
        let printed = call.run(hook, &surroundings, cancel).await;
        services.world.note_hook();

        let secrets = &services.engine.secrets;
        let about = subject.id().map_or_else(|| secrets.about_all(), |id| secrets.about(id));
        let printed = about.hide_quoted(&printed.map_err(|error| error.reworded(|text| about.hide_quoted(text)))?);
        let log: String = printed.lines().map(|line| format!("{} | {line}\n", call.name())).collect();
        if hook.show_logs {
            services.tell(Event::Output(subject.id(), &log));
        } else {
            services.world.report(Level::Debug, Diagnostic::new(format!("{} has run", call.name())).note(printed));
        }
        Ok(())
    }
}
