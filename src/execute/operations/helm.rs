//! Runs helm for a step, with the flags that the repairs before it call for.

use std::time::Duration;

use super::{pods, stuck_helm};
use crate::cluster::{Address, Lock, Writer};
use crate::diagnostic::Result;
use crate::engine::{Event, HELMS_REPORT, HelmRun, Release};
use crate::execute::back_off;
use crate::execute::marks::Marks;
use crate::execute::prefetch::{Prefetch, Requests};
use crate::execute::verify::Explainer;
use crate::helm::{Settings, Verb};
use crate::plan::change::{HelmEnd, Performed};
use crate::plan::{HelmOptions, HelmStep, History, Operation, ReleasePlan, Situation, Work};

/// An error means that helm was not started.
pub async fn run(
    release: &Release<'_>,
    lock: &Lock,
    writer: &Writer<'_>,
    prefetch: &Prefetch,
    step: HelmStep,
    options: &HelmOptions,
    plan: &ReleasePlan,
) -> Result<HelmEnd> {
    let situation = &plan.situation;
    let settings = adjusted_settings(release, options, situation).await;
    let work = match step {
        HelmStep::Uninstall => Work::Uninstall,
        HelmStep::Rollback(_) => Work::Rollback,
        HelmStep::Install | HelmStep::Upgrade if settings.effective().rolls_back => Work::AtomicUpgrade,
        HelmStep::Install | HelmStep::Upgrade => Work::Upgrade,
    };
    let revision = step.revision_after(&situation.history);
    prepare_live_output(release, situation).await;
    lock.claim(revision, work).await?;

    let marks = Marks::of(release);
    let mut flags = flags(step, options);
    if let Some(marks) = marks.as_ref().filter(|_| matches!(step, HelmStep::Install | HelmStep::Upgrade)) {
        let is_to_be_compared = !options.to_compare.is_empty() || situation.changes_objects();
        flags.extend(marks.label_flags(plan, &lock.run(), is_to_be_compared));
    }

    let manifest = if situation.wanted.objects.is_empty() { &situation.base } else { &situation.wanted };
    let cancel = release.cancel.child();
    let run = HelmRun { verb: verb(step, options), settings: &settings, flags: &flags, cancel: &cancel };
    let helm = Box::pin(release.change(writer, run));
    let watched = async {
        match step {
            HelmStep::Uninstall => helm.await,
            HelmStep::Rollback(_) => stuck_helm::unless_stuck(release, revision, manifest, &cancel, helm).await,
            HelmStep::Install | HelmStep::Upgrade => {
                let helm = stuck_helm::unless_stuck(release, revision, manifest, &cancel, helm);
                back_off::stopping_helm(release, manifest, revision, &cancel, helm).await
            }
        }
    };
    let explainer = Explainer { release };
    let outcome =
        pods::replacing(release, lock, &options.stuck_pods, step, Box::pin(explainer.explaining(manifest, watched)))
            .await;
    lock.helm_has_ended();
    if outcome.is_ok() && matches!(step, HelmStep::Install | HelmStep::Upgrade) {
        prefetch.send(release, &Requests::after_helm(revision, situation));
    }

    // Also after a signal, or the Lease would stay behind.
    let history = history_after_helm(release).await.inspect(|history| lock.saw(history));
    let loss = lock.loss_after_helm(revision, history.as_ref()).await;
    if let (Some(_), Some(history), Some(marks)) = (&loss, &history, &marks) {
        marks.mark_overtaken(history, revision).await;
    }
    let outcome = match outcome {
        Ok(printed) => Ok(shown(release, situation, &printed.stdout).await),
        Err(error) => Err(error),
    };
    Ok(HelmEnd { outcome, history, loss })
}

/// What becomes of an operation if `--dry-run` is among helm's arguments: only helm's own dry run is made.
pub async fn rehearse(release: &Release<'_>, operation: &Operation, plan: &ReleasePlan) -> Result<Performed> {
    let Operation::Helm { step, options } = operation else { return Ok(Performed::Rehearsed(String::new())) };
    let situation = &plan.situation;
    let run = HelmRun {
        verb: verb(*step, options),
        settings: &adjusted_settings(release, options, situation).await,
        flags: &flags(*step, options),
        cancel: &release.cancel,
    };
    prepare_live_output(release, situation).await;
    let printed = release.rehearse(run).await?;
    Ok(Performed::Rehearsed(shown(release, situation, &printed.stdout).await))
}

async fn prepare_live_output(release: &Release<'_>, situation: &Situation) {
    if release.engine.options.live_output {
        release.note_live_secrets(&situation.manifests()).await;
    }
}

/// Helm's output, masked. Live output gets the closing report that it has held back.
async fn shown(release: &Release<'_>, situation: &Situation, stdout: &str) -> String {
    let output = release.hide_output(&situation.manifests(), stdout).await;
    if release.engine.options.live_output {
        let report = output.lines().skip_while(|line| !line.starts_with(HELMS_REPORT));
        report.for_each(|line| release.tell(Event::Output(line.to_owned())));
    }
    output
}

fn verb(step: HelmStep, options: &HelmOptions) -> Verb {
    match step {
        HelmStep::Uninstall => Verb::Uninstall,
        HelmStep::Rollback(_) => Verb::Rollback,
        HelmStep::Install | HelmStep::Upgrade if options.reinstall => Verb::Reinstall,
        HelmStep::Install | HelmStep::Upgrade => Verb::Upgrade,
    }
}

async fn adjusted_settings(release: &Release<'_>, options: &HelmOptions, situation: &Situation) -> Settings {
    let mut settings = release.input.settings.clone();
    settings.skip_crds |= options.skip_crds;
    if situation.installs() && release.settings.creates_namespace && has_namespace(release, situation).await {
        settings = settings.without_creating_namespace();
    }
    if options.waits_by_polling {
        settings = settings.with_legacy_wait();
    }
    if options.own_rollback {
        settings = settings.without_rollback();
    }
    if options.own_cleanup || options.own_rollback {
        settings = settings.without_cleanup();
    }
    if options.no_hooks {
        settings = settings.without_hooks();
    }
    if options.no_wait {
        settings = settings.without_waiting();
    }
    if options.drop_force_conflicts {
        settings = settings.without_force_conflicts();
    }
    // An install does not go by the revision before it.
    if options.client_side || options.reinstall && release.helm.is_v4() {
        settings = settings.with_server_side(situation.method.server_side);
    }
    settings
}

/// For one that exists, `--create-namespace` needs the right to create one, and Helm 4 strips what a chart has given it.
async fn has_namespace(release: &Release<'_>, situation: &Situation) -> bool {
    let address = Address::namespace(&release.id.namespace);
    let is_found =
        async { matches!(release.cancel.unless_stopped(release.cluster.get(&address)).await, Ok(Ok(Some(_)))) };
    situation.has_namespace == Some(true) || is_found.await
}

fn flags(step: HelmStep, options: &HelmOptions) -> Vec<String> {
    let first = match step {
        HelmStep::Uninstall => return Vec::new(),
        HelmStep::Rollback(revision) => Some(revision.to_string()),
        HelmStep::Install | HelmStep::Upgrade => options.take_ownership.then(|| "--take-ownership".to_owned()),
    };
    first.into_iter().chain(options.force_conflicts.then(|| "--force-conflicts".to_owned())).collect()
}

async fn history_after_helm(release: &Release<'_>) -> Option<History> {
    let limit = Duration::from_secs(if release.engine.cancel.is_stopped() { 2 } else { 60 });
    tokio::time::timeout(limit, release.history()).await.ok()?.ok()
}
