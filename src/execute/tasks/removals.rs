//! The tasks that uninstall at the end of a run: for former names, for `--prune`, and for what waits for a wave's gate.

use super::list::{TaskId, Tasks};
use super::progress::{OtherEnvironments, Progress};
use super::task::Task;
use super::{planning, residents};
use crate::cluster::Destination;
use crate::diagnostic::{Diagnostic, Result};
use crate::engine::{Engine, Input, filled_in};
use crate::execute::files::StateFiles;
use crate::graph::{Node, ReleaseId};
use crate::plan::moves::{Ages, Declared, FormerName};
use crate::plan::neighbours::ClusterIdentity;
use crate::plan::schedule::{Mode, order};
use crate::plan::{Intent, Outcome};
use crate::project::{Workspace, capture, diff_options, settings};

/// A release, and its cluster if a hook may have chosen that.
pub type Former = (ReleaseId, Option<Destination>);

/// Gives a task to a release that no state file names.
pub fn add(tasks: &mut Tasks, workspace: &Workspace, (id, destination): Former, intent: Intent) -> TaskId {
    let services = &workspace.services;
    let file = workspace.project.slots.iter().rev().find_map(|slot| slot.file());
    // `--dry-run` among the arguments of any upgrade means that the run writes nothing.
    let is_dry_run = tasks.iter().filter_map(Task::input).any(|input| input.settings.effective().is_dry_run);
    let args = Vec::from_iter(is_dry_run.then(|| "--dry-run".to_owned()));
    let input = Input {
        id: id.clone(),
        helm_binary: file.map_or("", |file| capture::helm_binary(services, file)).to_owned(),
        folder: file.map(|file| file.place.working_folder.clone()).unwrap_or_default(),
        settings: crate::helm::Settings { cascade: services.flags.cascade.clone(), args, ..Default::default() },
        policy: settings::policy_of_unnamed(services, &id),
        diff: diff_options::general(&services.flags.diff).options,
        destination,
        ..Input::default()
    };

    let mut task = Task::new(id, intent);
    planning::adopt(&mut task, input.into(), tasks.context());
    tasks.add_unnamed(task)
}

pub fn postpone_uninstalls(tasks: &mut Tasks, files: &StateFiles, others: &OtherEnvironments) {
    let may_need_place = |staying: TaskId, going: TaskId| {
        tasks[staying].plan().zip(tasks[going].plan()).is_some_and(|(staying, going)| staying.may_need_place_of(going))
    };
    let ids = Vec::from_iter(tasks.ids());
    let progress = Progress { files, tasks, others };
    let mut going = order::uninstalls_after_gate(&progress, &ids, may_need_place);
    going.retain(|id| residents::read_later(progress, order::Releases::file_of(&progress, *id)).is_empty());
    for id in going {
        postpone(tasks, id);
    }
}

/// A declared release that has moved must not go before a waiting file has taken over its objects, nor before a wave's
/// gate. Returns the tasks that uninstall them instead.
pub fn postpone_former_names(tasks: &mut Tasks) -> Vec<TaskId> {
    let is_former = |id: &TaskId| {
        let task = &tasks[*id];
        let has_cluster = task.input().is_some_and(|input| input.destination.is_some());
        task.intent == Intent::Retire && task.node.is_some() && task.is_due() && has_cluster
    };
    Vec::from_iter(tasks.ids().filter(is_former)).into_iter().map(|id| postpone(tasks, id)).collect()
}

/// Returns the task that goes last in its place.
fn postpone(tasks: &mut Tasks, id: TaskId) -> TaskId {
    let declared = &mut tasks[id];
    declared.goes_last = true;
    let mut last = declared.clone();
    (last.declared_as, last.has_started) = (last.node.take(), false);

    declared.end(Outcome::Ok, None, None, 0.0);
    tasks.add_unnamed(last)
}

/// The former names of the selected releases that are to be uninstalled. Each is on the cluster of the present one.
pub async fn former_names(progress: Progress<'_>) -> Result<Vec<Former>> {
    let context = progress.tasks.context();
    let (services, engine) = (&context.services, &context.services.engine);
    let mut former = Vec::new();
    for task in progress.tasks.iter().filter(|task| !task.uninstalls() && context.request.mode != Mode::Destroy) {
        let Some(destination) = task.input().and_then(|input| input.destination.as_ref()) else { continue };
        for (from, entry) in services.config.moves_to(&task.id) {
            let from = filled_in(&from, destination);
            let nodes = declarations_of(progress, &from, destination).await;
            let fate = match FormerName::by_declarations(&Vec::from_iter(nodes.iter().copied().map(declared))) {
                Some(fate) => fate,
                None => by_age(engine, &from, &filled_in(&task.id, destination), destination).await?,
            };

            match fate {
                FormerName::StillDeclared(place) => {
                    let message = format!("`{entry}` has moved, and is still declared at {}", nodes[place].origin());
                    let hint = "remove that release, or this entry of `moved`";
                    return Err(Diagnostic::new(message).at(&entry.origin).hint(hint));
                }
                FormerName::Reused => {
                    let message = format!("{from} stays, as it was installed after it had moved to {}", task.id);
                    services.warn(Diagnostic::new(message).at(&entry.origin).hint("remove this entry of `moved`"));
                }
                FormerName::UninstalledByItsFile => {}
                FormerName::Uninstalled => former.push((from, Some(destination.clone()))),
            }
        }
    }
    Ok(former)
}

/// What becomes of a `former` name that no state file declares.
async fn by_age(
    engine: &Engine,
    former: &ReleaseId,
    present: &ReleaseId,
    destination: &Destination,
) -> Result<FormerName> {
    Ok(match engine.installed_at(former, destination).await? {
        None => FormerName::Uninstalled,
        former => Ages { former, present: engine.installed_at(present, destination).await? }.fate(),
    })
}

fn declared(node: &Node) -> Declared {
    Declared { is_installed: node.release.is_installed(), is_selected: node.selected }
}

/// The nodes that may be this release, under whichever context.
async fn declarations_of<'a>(progress: Progress<'a>, release: &ReleaseId, destination: &Destination) -> Vec<&'a Node> {
    let engine = &progress.tasks.context().services.engine;
    let mut found = Vec::new();
    for (index, node) in progress.graph().nodes().enumerate() {
        if node.id.name == release.name
            && node.release.enabled
            && let Some(own) = progress.destination_of(index)
            && filled_in(&node.id, &own).namespace == release.namespace
            && engine.identify(&own).await.resembles(&engine.identify(destination).await)
        {
            found.push(node);
        }
    }
    found
}
