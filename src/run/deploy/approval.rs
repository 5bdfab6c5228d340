//! Shows a plan, and decides whether it may be carried out.

use std::collections::HashMap;

use super::task::Task;
use super::{Context, EnvironmentRun, Mode};
use crate::diagnostic::{Diagnostic, Result};
use crate::run::saved_plan::{Entry, SavedPlan};
use crate::run::{Event, Services, Summary};

/// Whether to go on and make changes. `is_whole` is false if a shard or wave leaves releases to other runs.
pub async fn approve(deployments: &[&EnvironmentRun], is_whole: bool) -> Result<bool> {
    let Some(Context { services, request, .. }) = deployments.first().map(|first| &*first.context) else {
        return Ok(false);
    };
    let mut summary = Summary::default();
    deployments.iter().for_each(|deployment| summary.absorb(deployment.summary()));
    // The next job expects a plan, even an empty one.
    let is_idle = summary.records.is_empty() && !summary.has_work() && request.save_to.is_none();
    if !summary.errors.is_empty() || is_idle || services.cancel.is_stopped() {
        return Ok(false);
    }
    services.tell(Event::Planned(&summary));
    if summary.has_failed() && (!request.keep_going || request.mode == Mode::Diff) {
        return Ok(false);
    }
    if let Some(path) = &request.save_to {
        refuse_unknown(&summary)?;
        let plan = SavedPlan::new(services.drift, request.prune, entries(deployments).await?);
        plan.write(&services.surroundings.folder.join(path))?;
        services.inform(format!("The plan is saved in {}.", path.display()));
    }
    if request.mode == Mode::Diff {
        return Ok(false);
    }
    if let Some(plan) = &services.saved_plan {
        refuse_unknown(&summary)?;
        plan.check(&entries(deployments).await?, is_whole && !summary.has_failed())?;
    }
    Ok(!summary.is_blocked() && (!summary.has_work() || confirm(services, "Make these changes?").await?))
}

/// Asks under `--interactive`, and is otherwise a yes.
pub async fn confirm(services: &Services, question: &'static str) -> Result<bool> {
    if !services.flags.interactive {
        return Ok(true);
    }
    let observer = services.observer.clone();
    let answer =
        services.cancel.unless_stopped(tokio::task::spawn_blocking(move || observer.confirm(question))).await?;
    answer.map_err(|error| Diagnostic::new(error.to_string()))?
}

fn refuse_unknown(summary: &Summary) -> Result<()> {
    let files = summary.unknown_files.iter().map(|file| (file.name.clone(), &file.known_after));
    let releases =
        summary.records.iter().filter_map(|record| Some((record.id.to_string(), record.known_after.as_ref()?)));
    match files.chain(releases).next() {
        Some((name, after)) => {
            Err(Diagnostic::new(format!("a saved plan cannot cover {name}, which is known only after {after}"))
                .hint("apply that first, or apply without a saved plan"))
        }
        None => Ok(()),
    }
}

async fn entries(deployments: &[&EnvironmentRun]) -> Result<Vec<Entry>> {
    let (mut entries, mut clusters) = (Vec::new(), HashMap::new());
    for deployment in deployments {
        let engine = &deployment.context.services.engine;
        for task in deployment.tasks() {
            let Some(entry) = task.saved_entry(&deployment.context) else { continue };
            let context = &task.id.kube_context;
            if !clusters.contains_key(context) {
                clusters.insert(context.clone(), engine.cluster_identity(context).await?);
            }
            entries.push(Entry { cluster: clusters.get(context).cloned(), ..entry });
        }
    }
    Ok(entries)
}

impl Task {
    fn saved_entry(&self, context: &Context) -> Option<Entry> {
        let plan = self.plan.as_ref()?;
        Some(Entry {
            environment: context.environment.clone(),
            release: self.id.clone(),
            action: plan.action,
            inputs: plan.inputs.clone(),
            cluster: None,
            revision: plan.revision,
            record: plan.record_uid.clone(),
            pruned: self.node.is_none(),
            made_by_this_plan: plan.made_by_saved_plan,
        })
    }

    /// Fails if the release has moved away from the saved plan since the run began.
    pub(super) fn keep_to_saved_plan(&self, context: &Context) -> Result<()> {
        match (&context.services.saved_plan, self.saved_entry(context)) {
            (Some(plan), Some(entry)) => plan.check(&[entry], false),
            _ => Ok(()),
        }
    }
}
