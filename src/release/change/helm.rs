//! Runs helm for a step, with the flags that the repairs before it call for.

use std::sync::Arc;
use std::time::Duration;

use super::Executed;
use crate::diagnostic::Result;
use crate::helm::{Settings, Verb};
use crate::plan::{HelmOptions, HelmStep, History, Operation, Problem, Revision, Status};
use crate::release::LockedRelease;
use crate::release::handle::Release;
use crate::release::observe::Observation;
use crate::release::secrecy::rendered_content;

impl LockedRelease<'_> {
    /// Returns the history that helm leaves, if it can be read.
    pub(super) async fn run_helm(
        &self,
        step: HelmStep,
        observation: &Observation,
        done: &mut Executed,
    ) -> Result<Option<History>> {
        let before = &observation.observed.history;
        let options = HelmOptions::after(&done.change.troubles);
        let settings = self.adjusted_settings(&options, observation);
        let (verb, operation) = match step {
            HelmStep::Uninstall => (Verb::Uninstall, Operation::Uninstall),
            HelmStep::Rollback(_) => (Verb::Rollback, Operation::Rollback),
            _ => {
                let operation =
                    if settings.effective().rolls_back { Operation::AtomicUpgrade } else { Operation::Upgrade };
                (if options.reinstall { Verb::Reinstall } else { Verb::Upgrade }, operation)
            }
        };
        let revision = before.next_number() - u32::from(step == HelmStep::Uninstall);

        self.cancel.unless_stopped(self.mark_origins(&observation.origins)).await??;
        done.taken = self.cancel.unless_stopped(self.read_taken(&done.change.troubles)).await??;
        let mut release = Release::clone(self);
        if self.engine.options.live_output {
            release.hidden = Arc::new(self.secret_content(&observation.manifests()).await);
        }

        self.claim(revision, operation).await?;
        let flags = self.flags(step, &options, before);
        done.change.step = Some(step);
        for trouble in &observation.observed.troubles {
            let is_loss = matches!(trouble.problem, Problem::DataLoss(_) | Problem::DataBecomesHook);
            if is_loss && !done.change.troubles.contains(trouble) {
                done.deletes.push(trouble.to_string());
                done.change.troubles.push(trouble.clone());
            }
        }

        let manifest = if observation.wanted.objects.is_empty() { &observation.base } else { &observation.wanted };
        let cancel = self.cancel.child();
        let helm = release.call_helm_until(&cancel, verb, &settings, &self.input.values, &flags);
        let helm = self.explaining(manifest, async {
            if step == HelmStep::Uninstall {
                helm.await
            } else {
                self.unless_stuck(revision, manifest, &cancel, helm).await
            }
        });
        let outcome = self.replacing_stuck_pods(&done.change.troubles, helm).await;

        self.helm_has_ended();

        // Also after a signal, or the Lease would stay behind.
        let history = self.history_after_helm().await;
        if let Some(loss) = self.loss_after_helm(revision, history.as_ref()).await {
            if let Some(history) = &history {
                self.mark_overtaken(history, revision).await;
            }
            done.change.revision = Some(revision);
            return Err(loss);
        }
        done.change.revision =
            history.as_ref().map_or(Some(revision), |history| history.latest().map(|latest| latest.number));
        if let Some(latest) = history.as_ref().and_then(History::latest) {
            let is_atomics = operation == Operation::AtomicUpgrade && outcome.is_err() && latest.number == revision + 1;
            let is_ours = operation == Operation::Rollback && latest.number == revision;
            if (is_atomics || is_ours) && latest.run.is_none() && latest.status != Status::Superseded {
                self.own_up_to(latest).await;
                return outcome.map(|_| None);
            }
        }
        done.output = rendered_content(&observation.manifests()).hide(&outcome?.stdout);

        let is_unrecorded =
            |latest: &&Revision| latest.status == Status::PendingInstall && latest.run == Some(self.run());
        if let Some(installed) = history.as_ref().and_then(History::latest).filter(is_unrecorded) {
            self.record_install(installed).await?;
            let number = installed.number;
            self.note_repair(
                format!("helm installed revision {number}, but failed to store that: mark it deployed"),
                done,
            );
            return Ok(self.history_after_helm().await);
        }
        Ok(history)
    }

    fn adjusted_settings(&self, options: &HelmOptions, observation: &Observation) -> Settings {
        let mut settings = self.input.settings.clone();
        if options.own_rollback {
            settings = settings.without_rollback();
        }
        if options.drop_force_conflicts {
            settings = settings.without_force_conflicts();
        }
        // An install does not go by the revision before it.
        if options.client_side || options.reinstall && self.helm.is_v4() {
            settings = settings.with_server_side(observation.method.server_side);
        }
        settings
    }

    fn flags(&self, step: HelmStep, options: &HelmOptions, before: &History) -> Vec<String> {
        let mut flags = match step {
            HelmStep::Uninstall => return Vec::new(),
            HelmStep::Rollback(revision) => vec![revision.to_string()],
            HelmStep::Install | HelmStep::Upgrade => {
                let mut flags = self.label_flags(before, &self.run(), !options.to_compare.is_empty());
                flags.extend(options.take_ownership.then(|| "--take-ownership".to_owned()));
                flags
            }
        };
        flags.extend(options.force_conflicts.then(|| "--force-conflicts".to_owned()));
        flags
    }

    async fn history_after_helm(&self) -> Option<History> {
        let limit = Duration::from_secs(if self.engine.cancel.is_stopped() { 2 } else { 60 });
        let history = tokio::time::timeout(limit, self.history()).await.ok()?.ok()?;
        self.saw(&history);
        Some(history)
    }
}
