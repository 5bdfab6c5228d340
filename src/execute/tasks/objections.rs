//! The blockers that come from outside a release's cluster: the project's `checks`, and images that are missing.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;

use super::list::{TaskId, Tasks};
use super::report;
use super::task::Task;
use crate::diagnostic::{Diagnostic, Result};
use crate::execute::planning::Planned;
use crate::execute::request::Context;
use crate::fetch::side_by_side;
use crate::graph::Node;
use crate::manifest::{self, ObjectChange};
use crate::plan::{Consent, Finding, FindingKind, ReleaseReport, Summary};
use crate::project::{Services, capture, checks};
use crate::source::Presence;

/// What `checks` and `checkImages` have said of a release.
#[derive(Clone, Default)]
pub struct Vetting {
    objections: Vec<Finding>,
    /// The plan that they have seen.
    seen: Option<Arc<Planned>>,
}

impl Vetting {
    pub fn objections(&self) -> &[Finding] {
        &self.objections
    }

    fn withdraw_objections(&mut self) {
        if !std::mem::take(&mut self.objections).is_empty() {
            self.seen = None;
        }
    }
}

/// Holds the plans that are yet to be carried out against both. The checks see all environments as one plan.
pub async fn raise(environments: &mut [&mut Tasks]) -> Result<()> {
    let goes_forward = |context: &Arc<Context>| !context.request.mode.goes_backward();
    let Some(context) = environments.first().map(|first| first.context().clone()).filter(goes_forward) else {
        return Ok(());
    };
    let is_ahead = |task: &Task| task.ending().is_none() && task.plan().is_some() && !task.has_started;
    let mut places: Vec<(usize, TaskId)> = Vec::new();
    for (index, tasks) in environments.iter().enumerate() {
        places.extend(tasks.ids().filter(|id| is_ahead(&tasks[*id])).map(|id| (index, id)));
    }
    for (index, id) in &places {
        environments[*index][*id].vetting.withdraw_objections();
    }
    let with_context = |(index, id): &(usize, TaskId)| (&environments[*index][*id], &**environments[*index].context());
    let tasks = Vec::from_iter(places.iter().map(with_context));
    if tasks.iter().all(|(task, _)| !task.has_work() || is_vetted(task, &context.services)) {
        return Ok(());
    }

    // A hook may be what pushes the image.
    let asks = |task: &Task| !task.capture.place().hooks_come_first;
    let mut objections =
        missing_images(&context.services, tasks.iter().map(|(task, _)| Some(*task).filter(|task| asks(task)))).await?;
    objections.extend(refusals(&context.services, &tasks).await?);

    for (index, id) in &places {
        let task = &mut environments[*index][*id];
        task.vetting.seen = task.plan().filter(|_| asks(task) || !checks_images(task)).cloned();
    }
    for (place, finding) in objections {
        let (index, id) = places[place];
        environments[index][id].vetting.objections.push(finding);
    }
    Ok(())
}

/// For a release whose plan may have been made anew, just before its change.
pub async fn raise_at_turn(task: &Task, context: &Context) -> Result<()> {
    if context.request.mode.goes_backward() || is_vetted(task, &context.services) {
        return Ok(());
    }
    let mut objections = missing_images(&context.services, [Some(task)].into_iter()).await?;
    objections.extend(refusals(&context.services, &[(task, context)]).await?);
    objections.into_iter().next().map_or(Ok(()), |(_, finding)| Err(Diagnostic::new(finding.text)))
}

fn is_vetted(task: &Task, services: &Services) -> bool {
    let is_same = |(then, now): (&Arc<Planned>, &Arc<Planned>)| {
        let [shown, due] = [then, now].map(|one| (one.action, &one.situation.base, &one.situation.wanted));
        Arc::ptr_eq(then, now) || shown == due
    };
    services.config.checks.is_empty() && !checks_images(task)
        || task.vetting.seen.as_ref().zip(task.plan()).is_some_and(is_same)
}

fn checks_images(task: &Task) -> bool {
    task.input().is_some_and(|input| input.policy.checks_images && !input.policy.allows(Consent::Unchecked, None))
}

async fn refusals(services: &Services, tasks: &[(&Task, &Context)]) -> Result<Vec<(usize, Finding)>> {
    if services.config.checks.is_empty() {
        return Ok(Vec::new());
    }
    let records = tasks
        .iter()
        .map(|(task, context)| ReleaseReport { objects: object_changes(task), ..report(task, context) })
        .collect();
    checks::objections(services, &Summary { records, ..Summary::default() }).await
}

fn object_changes(task: &Task) -> Vec<ObjectChange> {
    let Some(plan) = task.plan().filter(|plan| plan.has_work()) else { return Vec::new() };
    manifest::object_changes(&plan.situation.base, &plan.situation.wanted, &plan.situation.release.secrets)
}

/// Each with the index of its release. A registry is asked once for each image.
async fn missing_images<'a>(
    services: &Arc<Services>,
    tasks: impl Iterator<Item = Option<&'a Task>>,
) -> Result<Vec<(usize, Finding)>> {
    let mut users = IndexMap::<String, (Node, Vec<usize>)>::new();
    for (index, task) in tasks.enumerate() {
        let Some((task, node)) =
            task.filter(|task| checks_images(task)).and_then(|task| Some((task, task.node.as_ref()?)))
        else {
            continue;
        };
        for image in new_images(task) {
            users.entry(image).or_insert_with(|| (node.clone(), Vec::new())).1.push(index);
        }
    }
    if users.is_empty() {
        return Ok(Vec::new());
    }

    let ask = move |services: &Services| {
        let users = Vec::from_iter(users);
        let find = |(image, (node, _)): &(String, (Node, _))| {
            services.world.sources.find_image(image, &capture::chart_request(services, node))
        };
        let presences = side_by_side(&users, find);

        let mut objections = Vec::new();
        for ((image, (_, indexes)), presence) in users.into_iter().zip(presences) {
            match presence {
                Presence::There => {}
                Presence::Unknown(cause) => services.warn(cause.context(format_args!("cannot check {image}"))),
                Presence::Missing(reason) => {
                    let text =
                        format!("the image {image} is missing: {reason}; push it, or go on with --allow unchecked");
                    let finding = Finding::of_release(FindingKind::MissingImage, text);
                    objections.extend(indexes.into_iter().map(|index| (index, finding.clone())));
                }
            }
        }
        Ok(objections)
    };
    services.compute(ask).await
}

fn new_images(task: &Task) -> BTreeSet<String> {
    let Some(plan) = task.plan().filter(|plan| plan.has_work()) else { return BTreeSet::new() };
    let [before, after] = [&plan.situation.base, &plan.situation.wanted].map(|side| manifest::images(side.deployed()));
    &after - &before
}
