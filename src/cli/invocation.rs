//! One start of the program: its console, its signals, and the services that a command asks for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::global::GlobalFlags;
use super::{Status, refused};
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::explain_no_match;
use crate::plan::saved::SavedPlan;
use crate::process::{Cancel, Surroundings, kill_children};
use crate::project::flags::Flags;
use crate::project::{Services, Setup, Workspace};
use crate::report::{Console, Progress};
use crate::secrecy::{About, RunSecrets};

/// What a shell reports for a program that SIGINT has ended.
const INTERRUPTED: i32 = 130;
/// After a signal, a pipe that stays open or is not read holds the program up for this long.
const PATIENCE_WITH_PIPES: Duration = Duration::from_secs(3);

pub struct Invocation {
    pub surroundings: Surroundings,
    pub global: GlobalFlags,
    pub console: Arc<Console>,
    pub secrets: RunSecrets,
    pub cancel: Cancel,
    started: Arc<OnceLock<(Arc<Progress>, Arc<Services>)>>,
    /// From `start` to `close`, when there may be helm to wait for and Leases to give back.
    is_working: Arc<AtomicBool>,
}

/// How closely a run looks at clusters.
#[derive(Default)]
pub struct Scrutiny {
    pub drift: bool,
    pub verify: bool,
    pub saved_plan: Option<SavedPlan>,
}

impl Invocation {
    pub fn new(
        surroundings: Surroundings,
        global: GlobalFlags,
        console: Arc<Console>,
        secrets: RunSecrets,
    ) -> Result<Self> {
        let cancel =
            Cancel::on_signals().map_err(|error| Diagnostic::new(format!("cannot listen for signals: {error}")))?;
        let surroundings = global.with_kubeconfig(surroundings);
        refused::idle_variables(&surroundings)
            .iter()
            .for_each(|warning| console.warning(&secrets.about_all(), warning));
        if global.otel_tracing {
            console.warning(
                &secrets.about_all(),
                &Diagnostic::new(format!("--otel-tracing has no effect: {}", refused::NO_TELEMETRY)),
            );
        }
        let (started, is_working) = Default::default();
        let invocation = Self { surroundings, global, console, secrets, cancel: cancel.clone(), started, is_working };
        let (started, is_working) = (invocation.started.clone(), invocation.is_working.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = cancel.killed() => {}
                () = stopped_and_idle(&cancel, &is_working) => {}
            }
            kill_children();
            started.get().inspect(|(_, services)| services.clean_up());
            std::process::exit(INTERRUPTED);
        });
        Ok(invocation)
    }

    pub fn start(&mut self, flags: Flags) -> Result<Arc<Services>> {
        self.start_with(flags, Scrutiny::default())
    }

    pub fn start_with(
        &mut self,
        flags: Flags,
        Scrutiny { drift, verify, saved_plan }: Scrutiny,
    ) -> Result<Arc<Services>> {
        let (global, surroundings) = (&self.global, self.surroundings.clone());
        let (options, warnings) = global.state_options(&surroundings)?;
        warnings.iter().for_each(|warning| self.console.warning(&self.about_all(), warning));
        let progress = Progress::new(
            self.console.clone(),
            self.secrets.clone(),
            &surroundings,
            flags.diff.output.unwrap_or_default(),
        );
        let flags = Flags {
            helm_binary: global.helm_binary.clone().unwrap_or_default(),
            kustomize_binary: global.kustomize_binary.clone().unwrap_or_default(),
            skip_deps: global.skip_deps,
            skip_refresh: global.skip_refresh || flags.skip_refresh,
            allow_failed_releases: global.allow_failed_releases,
            oci_plain_http: global.oci_plain_http,
            repo_retries: global.repo_retries.and_then(|count| u32::try_from(count).ok()),
            no_cache: global.no_cache,
            renderer: global.renderer,
            live_output: global.enable_live_output,
            interactive: global.interactive,
            ..flags
        };
        let (observer, cancel, secrets) = (progress.clone(), self.cancel.clone(), self.secrets.clone());
        let services = Services::new(Setup {
            surroundings,
            observer,
            cancel,
            secrets,
            flags,
            options,
            drift,
            verify,
            saved_plan,
        })?;
        self.is_working.store(true, Ordering::Relaxed);
        let _ = self.started.set((progress, services.clone()));
        Ok(services)
    }

    /// For a text that is about several releases, or none.
    pub fn about_all(&self) -> About {
        self.secrets.about_all()
    }

    pub fn progress(&self) -> Option<&Progress> {
        self.started.get().map(|(progress, _)| &**progress)
    }

    /// The status of a command that has worked on all of `workspace`'s selected releases.
    pub fn status_of(&self, workspace: &Workspace) -> Status {
        if workspace.had_selected {
            Status::Done
        } else {
            self.no_match(&explain_no_match(&workspace.project, &workspace.options))
        }
    }

    /// That of several environments, which is no match only if each of them is.
    pub fn status_of_any(&self, workspaces: &[Workspace], status: fn(&Self, &Workspace) -> Status) -> Status {
        let has_any = |workspace: &&Workspace| workspace.had_selected;
        workspaces.iter().find(has_any).or(workspaces.first()).map_or(Status::Done, |one| status(self, one))
    }

    /// The same for a command that also covers disabled releases.
    pub fn status_of_listed(&self, workspace: &Workspace) -> Status {
        if workspace.graph.nodes().any(|node| node.is_listed()) { Status::Done } else { self.status_of(workspace) }
    }

    pub fn no_match(&self, reason: &Diagnostic) -> Status {
        if self.global.allow_no_matching_release {
            self.console.warning(&self.about_all(), &Diagnostic::new(reason.message()));
            return Status::Done;
        }
        self.console.error(&self.about_all(), reason);
        Status::NoMatch
    }

    pub fn close(self) {
        if let Some((progress, services)) = self.started.get() {
            progress.close();
            kill_children();
            services.clean_up();
        }
        self.is_working.store(false, Ordering::Relaxed);
    }
}

/// Before and after its work the program only reads stdin or writes its output, and neither notices a signal.
async fn stopped_and_idle(cancel: &Cancel, is_working: &AtomicBool) {
    cancel.stopped().await;
    loop {
        let was_working = is_working.load(Ordering::Relaxed);
        tokio::time::sleep(PATIENCE_WITH_PIPES).await;
        if !was_working && !is_working.load(Ordering::Relaxed) {
            return;
        }
    }
}
