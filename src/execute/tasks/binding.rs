//! Describes a run's releases as a saved plan does, to save one or to hold the run to one.

use std::sync::Arc;
use std::time::Duration;

use super::list::{TaskId, Tasks};
use super::progress::Progress;
use super::task::Task;
use crate::diagnostic::Result;
use crate::execute::planning::{self, Planned};
use crate::execute::request::{Context, Request};
use crate::manifest::ObjectRef;
use crate::plan::Intent;
use crate::plan::neighbours::ClusterIdentity;
use crate::plan::saved::{Entry, OwnChanges, SavedPlan, Steady};

/// Two renders must not agree on the time by chance.
const CLOCK_TICK: Duration = Duration::from_secs(1);

/// Whether a run must have every release that the saved plan changes.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Whole,
    /// A shard or wave leaves releases to other runs, or a failure hides some.
    Part,
}

impl Extent {
    pub fn of(request: &Request) -> Self {
        if request.shard.is_none() && request.skipped.is_empty() { Self::Whole } else { Self::Part }
    }
}

pub async fn saved_plan(environments: &[&Tasks], drift: bool, prune: bool) -> Result<SavedPlan> {
    let (mut entries, mut has_waited) = (Vec::new(), false);
    for Described { mut entry, task, context } in describe(environments, |_| true) {
        if let Some((manifest, input)) = entry.manifest.take().zip(task.input()) {
            if !std::mem::replace(&mut has_waited, true) {
                tokio::time::sleep(CLOCK_TICK).await;
            }
            let again = planning::plan(&context.services.engine, input, Intent::Sync).await?;
            entry.render = Some(Steady::of(&manifest, again.manifest().unwrap_or(&manifest)));
            (entry.lookups, entry.answers) = (None, None);
        }
        entries.push(entry);
    }
    let (id, created) = (hex::encode(rand::random::<[u8; 16]>()), format!("{:.0}", jiff::Timestamp::now()));
    Ok(SavedPlan::new(id, created, drift, prune, entries))
}

pub fn check(plan: &SavedPlan, environments: &[Progress<'_>], extent: Extent) -> Result<()> {
    let is_missed = |entry: &Entry| extent == Extent::Whole && !environments.iter().any(|one| may_have(*one, entry));
    hold_to(plan, &describe(&Vec::from_iter(environments.iter().map(|one| one.tasks)), |_| true), is_missed)
}

/// Fails if a release of a later part has moved away from the saved plan.
pub fn check_part(progress: Progress<'_>, ids: &[TaskId], extent: Extent) -> Result<()> {
    let context = progress.tasks.context();
    let Some(plan) = &context.services.saved_plan else { return Ok(()) };
    let is_missed = |entry: &Entry| {
        extent == Extent::Whole && entry.environment == context.environment && !may_have(progress, entry)
    };
    hold_to(plan, &describe(&[progress.tasks], |id| ids.contains(&id)), is_missed)
}

/// Fails if the release has moved away from the saved plan since the run began.
pub fn check_task(task: &Task, context: &Context) -> Result<()> {
    match (&context.services.saved_plan, saved_entry(task, context)) {
        (Some(plan), Some(entry)) => plan.check(&[entry], |_| false),
        _ => Ok(()),
    }
}

struct Described<'a> {
    entry: Entry,
    task: &'a Task,
    context: &'a Context,
}

fn hold_to(plan: &SavedPlan, described: &[Described], is_missed: impl Fn(&Entry) -> bool) -> Result<()> {
    plan.check(&Vec::from_iter(described.iter().map(|one| one.entry.clone())), is_missed)?;
    described.iter().filter_map(|one| one.task.plan()).try_for_each(|plan| plan.keep_to_review())
}

/// Whether the environment has a release of the saved plan, or a file that may yet declare it.
fn may_have(Progress { files, tasks, .. }: Progress, entry: &Entry) -> bool {
    let has_unread_file = || files.waiting().any(|file| files.workspace().fault(file.slot).is_some());
    let mut declared = tasks.by_node().iter().flatten();
    entry.environment == tasks.context().environment
        && (declared.any(|id| tasks[*id].id == entry.release) || has_unread_file())
}

fn describe<'a>(environments: &[&'a Tasks], is_wanted: impl Fn(TaskId) -> bool) -> Vec<Described<'a>> {
    let mut all = Vec::from_iter(environments.iter().flat_map(|tasks| tasks.iter()).filter_map(Task::plan).cloned());
    all.extend(environments.first().iter().flat_map(|tasks| tasks.context().shared.carried_out()));
    all.retain(|plan| plan.has_work());

    let mut described = Vec::new();
    for &tasks in environments {
        for id in Vec::from_iter(tasks.ids().filter(|id| is_wanted(*id))) {
            let (task, context) = (&tasks[id], &**tasks.context());
            let (Some(mut entry), Some(plan)) = (saved_entry(task, context), task.plan()) else {
                continue;
            };
            describe_render(&mut entry, plan, &all);
            described.push(Described { entry, task, context });
        }
    }
    described
}

/// What its chart has asked of the cluster, unless the plan's own changes to `all` may explain another answer.
fn describe_render(entry: &mut Entry, plan: &Planned, all: &[Arc<Planned>]) {
    let Some(render) = &plan.render else { return };
    let others = all.iter().filter(|other| other.cluster().resembles(plan.cluster()) && other.owner() != plan.owner());
    let own = OwnChanges(others.map(|other| &*other.effects).collect());
    let is_changed =
        |finds: &dyn Fn(&ObjectRef) -> bool| own.explain_lookups(finds) || plan.touched_by_earlier_try().any(finds);
    let may_find_changes = is_changed(&|object| render.may_find(object));
    let may_find_kinds = own.explain_apis(|group| render.may_ask_for(group));

    entry.lookups = render.looked_up().filter(|_| !may_find_changes);
    entry.answers = render.looked_up().map(|[_, outcome]| (render.answers_but_for(is_changed), outcome));
    entry.apis = render.apis_asked().filter(|_| !may_find_kinds);
    let is_opaque = render.is_helms() && (plan.reads_cluster() || plan.situation.release.settings.post_renders);
    let may_differ = may_find_changes || may_find_kinds || entry.made_by_this_plan && render.may_follow_own_changes();
    entry.manifest = plan.manifest().filter(|_| is_opaque && !may_differ).cloned();
}

fn saved_entry(task: &Task, context: &Context) -> Option<Entry> {
    let (plan, input) = (task.plan()?, task.input()?);
    let cluster = plan.cluster();
    let kube_context = input.destination.as_ref().map(|there| there.context().to_owned());
    Some(Entry {
        environment: context.environment.clone(),
        release: task.id.clone(),
        action: plan.action,
        operations: Some(plan.to_review()),
        drift: Some(plan.drift.clone()),
        inputs: plan.digest.inputs.clone(),
        files: Some(input.argument_files.as_ref().map(|(_, digest)| digest.clone()).unwrap_or_default()),
        cluster: Some(cluster.lasting().to_owned()),
        way: kube_context.clone().map(|name| [cluster.as_written().to_owned(), name]),
        context: kube_context.filter(|_| !cluster.is_certain()),
        revision: plan.revision(),
        record: plan.record_uid().cloned(),
        pruned: task.node.is_none(),
        made_by_this_plan: plan.is_begun_by_saved_plan(),
        ..Entry::default()
    })
}
