//! What a reader is told of one release.

use super::task::{Ending, State, Task};
use crate::execute::planning::Planned;
use crate::execute::request::Context;
use crate::plan::deletion::Cause;
use crate::plan::schedule::Mode;
use crate::plan::{Action, Intent, Outcome, ReleaseReport, wave};

pub fn report(task: &Task, context: &Context) -> ReleaseReport {
    let outcome = task.outcome();
    let chart = task.input().and_then(|input| input.chart.as_ref());
    let engine = &context.services.engine;
    let target = task.input().map_or_else(|| engine.resolve(&task.id), |input| engine.target_of(input));
    let mut report = ReleaseReport {
        id: task.id.clone(),
        target: target.unwrap_or_else(|_| task.id.clone()),
        environment: context.environment.clone(),
        wave: context.wave.clone(),
        outcome,
        chart: chart.map(|chart| chart.name.clone()).unwrap_or_default(),
        version: chart.map(|chart| chart.version.clone()).unwrap_or_default(),
        needs: task.needs.clone(),
        error: task.error().filter(|_| outcome != Outcome::Skipped).cloned(),
        ..ReleaseReport::default()
    };

    match task.last_state() {
        State::Planned(plan) => describe_plan(task, plan, context, &mut report),
        State::PutOff { after, error } => {
            report.known_after = Some(after.clone());
            report.notices.extend(error.iter().map(|error| format!("for now, {}", error.message())));
        }
        _ => {}
    }
    if let Some(ending) = task.ending() {
        describe_ending(ending, &mut report);
    }
    report.masked(&task.input().map(|input| input.secrets.clone()).unwrap_or_default())
}

fn describe_plan(task: &Task, plan: &Planned, context: &Context, report: &mut ReleaseReport) {
    report.action = plan.action;
    report.goes_back = plan.situation.intent.cause() == Cause::Rollback;
    report.revision = plan.revision();
    report.old_version.clone_from(&plan.situation.old_version);
    report.because.clone_from(&plan.because);
    report.diffs.clone_from(&plan.diffs);
    report.repairs = plan.forecast.repairs();
    report.deletes = plan.forecast.deletes();
    report.notices = plan.all_notices();
    report.notices.extend(wave::notice(task.stake(), &task.health_before));
    if report.outcome == Outcome::Blocked && task.executed().is_none() {
        report.blockers = [plan.forecast.blockers(), task.vetting.objections().to_vec()].concat();
    }
    match plan.situation.intent {
        Intent::Rollback(_) if plan.action == Action::None => {}
        Intent::Rollback(revision) => report.notices.push(format!("it rolls back to revision {revision}")),
        Intent::Withdraw => report.notices.push("that run installed it".to_owned()),
        Intent::Prune => report.notices.push("no state file names it any more".to_owned()),
        Intent::Retire if plan.has_work() => report.notices.push("`moved` gives it another name".to_owned()),
        _ => {}
    }

    let flags = &context.services.flags;
    let mode = context.request.mode;
    report.shows_full_diff = flags.diff.full_diff;
    report.hides_diffs = flags.diff.suppress_diff
        || flags.diff.skip_diff_on_install && plan.action == Action::Install
        || task.node.as_ref().is_some_and(|node| node.release.spec.suppress_diff == Some(true))
        || mode == Mode::Destroy && !context.request.is_dry_run
        || mode == Mode::Sync && !flags.interactive;
    if report.hides_diffs || mode == Mode::Destroy || task.capture.get().is_some_and(|captured| captured.names_only) {
        report.withhold_lines();
    }
}

fn describe_ending(ending: &Ending, report: &mut ReleaseReport) {
    report.seconds = ending.seconds;
    if let Some(executed) = &ending.executed {
        report.repairs.clone_from(&executed.repairs);
        report.deletes.clone_from(&executed.deletes);
        report.notices.extend(executed.remarks.iter().cloned());
        report.revision = ending.revision;
        if executed.action() != Action::None {
            report.action = executed.action();
        }
    }
    report.notices.extend(ending.remarks.iter().cloned());
}
