//! Goes back after a failure, or undoes what a run did, through the same steps as any change.

use std::sync::Arc;

use super::steps::{Progress, Steps};
use super::{Executor, Performed, settle};
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::deletion::ADOPTED;
use crate::plan::journal::Undoing;
use crate::plan::observe::observe;
use crate::plan::reversal::Reversal;
use crate::plan::rollback::{Reach, Undo, WayBack, way_back};
use crate::plan::{
    Ahead, Consent, Declaration, Finding, FindingKind, Goal, HelmOptions, HelmStep, Intent, Operation, Problem,
    ReleasePlan, Situation, Stage, waits,
};

#[derive(Clone, Debug, Default)]
pub struct RolledBack {
    /// False if the release was left as it is.
    pub undone: bool,
    /// The rest can follow once a CRD has gone back too.
    pub is_open: bool,
    pub revision: Option<u32>,
    /// What could not be undone, and what had to be mended.
    pub remarks: Vec<String>,
}

/// After `error`: restores what was deleted for recreation, and does what `atomic` or `cleanupOnFail` ask for.
pub(super) async fn recover(steps: &mut Steps<'_>, plan: &ReleasePlan, error: Diagnostic) -> Diagnostic {
    let executor = steps.executor;
    if executor.loss().is_some() {
        return error;
    }
    let error = restore_deleted(steps, plan, error).await;
    if executor.is_stopped() || steps.done.is_rehearsal {
        return error;
    }
    steps.forget_idle_entry(plan).await;

    let (done, release) = (&mut steps.done, &plan.situation.release);
    let options = HelmOptions::after(&done.troubles);
    let has_deployed = matches!(done.step, Some(HelmStep::Install | HelmStep::Upgrade)) && !release.records_elsewhere;
    let Some(mut entry) = done.entry.clone().filter(|_| has_deployed) else { return error };
    let reach = match release.settings.rolls_back {
        true => Reach::Whole,
        false if options.own_cleanup => Reach::NewObjects,
        false => return error,
    };
    // Where helm has rolled back by itself, what it has missed is left.
    if reach == Reach::Whole && !options.own_rollback {
        Arc::make_mut(&mut entry).header.undoing =
            Undoing::Begun(plan.situation.history.next_number().saturating_add(1));
    }

    match Box::pin(go_back(executor, Undo { entry: entry.clone(), reach, ..Undo::default() })).await {
        Ok(back) if reach == Reach::Whole => {
            if !back.is_open {
                Arc::make_mut(&mut entry).header.undoing = Undoing::Done;
            }
            (done.revision, done.entry, done.is_undone) = (back.revision, Some(entry), back.undone);
            let error = if back.undone { error.note("it has been rolled back, as `atomic` is set") } else { error };
            back.remarks.into_iter().fold(error, Diagnostic::note)
        }
        Ok(cleaned) => cleaned.remarks.into_iter().fold(error, Diagnostic::note),
        Err(failure) => error.note(format!("going back failed too: {failure}")),
    }
}

async fn restore_deleted(steps: &mut Steps<'_>, plan: &ReleasePlan, mut error: Diagnostic) -> Diagnostic {
    for (object, live) in steps.done.deleted.clone() {
        match steps.executor.perform(&Operation::Restore { object: object.clone(), live }, plan).await {
            Ok(Performed::Done) => {
                let text = format!("{object} has no successor: restore it");
                steps.note_repair(Finding { kind: FindingKind::MissingSuccessor, object: Some(object), text });
            }
            Ok(_) => {}
            Err(failure) => error = error.note(format!("{object} could not be restored: {failure}")),
        }
    }
    pass_on_origins(steps, plan).await;
    error
}

/// The successor of an adopted object is no more the release's own work than that was.
pub(super) async fn pass_on_origins(steps: &mut Steps<'_>, plan: &ReleasePlan) {
    let deleted = std::mem::take(&mut steps.done.deleted).into_iter();
    let adopted = deleted.filter(|(object, live)| plan.counts_as_adopted(object, live));
    let origins = Vec::from_iter(adopted.map(|(object, _)| (object, ADOPTED.to_owned())));
    if !origins.is_empty()
        && let Err(error) = steps.executor.perform(&Operation::NoteOrigins(origins), plan).await
    {
        steps.executor.reader().warn(error.context("cannot note that a recreated object was adopted"));
    }
}

/// Takes a change back without asking: after `atomic`, or with its wave.
pub async fn go_back(executor: &dyn Executor, undo: Undo) -> Result<RolledBack> {
    let history = executor.reader().history().await?;
    let revision = history.latest().map(|latest| latest.number);
    match way_back(&undo.entry, &history) {
        WayBack::None(why) => return Ok(RolledBack { revision, remarks: vec![why], ..RolledBack::default() }),
        WayBack::Arrived => return Ok(RolledBack { undone: true, revision, ..RolledBack::default() }),
        WayBack::Go(_) | WayBack::Objects => {}
    }

    let mut steps = Steps::new(executor);
    let (plan, progress) = take_back(&mut steps, undo).await?;
    let mut remarks = plan.all_notices();
    let is_closed = if matches!(progress, Progress::RanHelm(_)) {
        Box::pin(settle::finish(&mut steps, &plan, progress)).await?;
        complete(&mut steps, &plan).await?
    } else {
        closes_entry(&plan)
    };

    remarks.extend(steps.done.remarks.iter().cloned().chain(Finding::texts(&steps.done.repairs)));
    let remarks = Vec::from_iter(indexmap::IndexSet::<String>::from_iter(remarks));
    Ok(RolledBack { undone: !plan.keeps_install, is_open: !is_closed, revision: steps.done.revision, remarks })
}

/// Restores what helm's part of `plan` has not, if that was a way back. Returns whether that has closed the journal's
/// entry.
pub(super) async fn complete(steps: &mut Steps<'_>, plan: &ReleasePlan) -> Result<bool> {
    let Some(undo) = &plan.situation.release.undo else { return Ok(false) };
    if steps.done.is_rehearsal {
        return Ok(false);
    }
    let reach = if plan.lacks_crd_field() { Reach::ObjectsForNow } else { Reach::Objects };
    let (after, _) = take_back(steps, Undo { reach, ..undo.clone() }).await?;
    let told = plan.all_notices();
    steps.done.remarks.extend(after.all_notices().into_iter().filter(|notice| !told.contains(notice)));
    settle::await_ready(steps, plan, waits::after_going_back(plan)).await?;
    Ok(closes_entry(&after))
}

fn closes_entry(plan: &ReleasePlan) -> bool {
    plan.troubles.iter().any(|trouble| trouble.problem == Problem::Undoing(Reversal::Close))
}

/// Takes the steps up to and with helm, or else all.
async fn take_back(steps: &mut Steps<'_>, undo: Undo) -> Result<(ReleasePlan, Progress)> {
    let (executor, reader) = (steps.executor, steps.executor.reader());
    let release = Arc::new(Declaration { undo: Some(undo), ..Declaration::clone(&executor.declaration()) });
    loop {
        let situation = Situation {
            stage: Stage::Turn { rechecks_new_objects: false },
            lease: executor.seen().lease,
            has_namespace: Some(true),
            ..Situation::new(release.clone(), Intent::Withdraw, reader.apis(), reader.history().await?)
        };
        let mut plan = match Box::pin(observe(reader, situation.clone())).await {
            Ok(plan) => plan,
            Err(error) => {
                return Err(restore_deleted(steps, &ReleasePlan::of_records(situation, reader.now()), error).await);
            }
        };

        // What ran before is the best that there is, whatever a dry run says.
        plan.policy.allow.insert(Consent::Unchecked);
        plan.judge(Ahead::default());
        match steps.take(&plan).await {
            Ok(Progress::Stale) => executor.await_turn(Goal::Present, None).await?,
            Ok(progress) => {
                pass_on_origins(steps, &plan).await;
                return Ok((plan, progress));
            }
            Err(error) => {
                let error = restore_deleted(steps, &plan, error).await;
                return Err(executor.hide_secrets(&plan.situation, error).await);
            }
        }
    }
}
