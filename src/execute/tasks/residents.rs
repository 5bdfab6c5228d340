//! Gathers all on a cluster that may still need what a run lets go of.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::{join_all, try_join_all};

use super::list::TaskId;
use super::progress::Progress;
use super::task::Task;
use crate::cluster::{Cluster, Destination, Identity, Selection};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::engine::{Input, filled_in};
use crate::execute::planning::Planned;
use crate::graph::{Node, ReleaseId};
use crate::manifest::{Manifest, Metadata, ObjectRef, Owner, holds_crds};
use crate::plan::neighbours::{ClusterIdentity, Due};
use crate::plan::residents::{Evidence, Prospect, Search, within_reach};
use crate::plan::schedule::Mode;
use crate::plan::schedule::files::{Stage, unread_during};
use crate::plan::schedule::order::Releases;
use crate::plan::wish::{Neighbour, Neighbourhood, Unknown};
use crate::plan::{Departure, Intent};
use crate::project::Services;
use crate::project::capture::Captured;
use crate::project::sketch::{Sketch, sketch};

/// What some environments want by now.
#[derive(Default)]
pub struct Residents {
    releases: Vec<Resident>,
    later_files: Vec<LaterFile>,
    takers: Vec<Arc<Planned>>,
}

impl Residents {
    /// The environments `before` and `after` the one that asks.
    pub fn of(before: &[Progress], after: &[Progress]) -> Self {
        let environments = [before, after].concat();
        let unread = after.iter().flat_map(|later| unread_files(*later, None));
        let plans = environments.iter().flat_map(|one| one.tasks.due_plans()).map(|(_, plan)| plan);
        Self {
            releases: environments.iter().copied().flat_map(residents).collect(),
            later_files: environments.iter().copied().flat_map(later_files).chain(unread).collect(),
            takers: plans.filter(|plan| !plan.transfers().is_empty()).cloned().collect(),
        }
    }

    /// The releases that take objects from others.
    pub fn takers(&self) -> impl Iterator<Item = Due<'_, Identity>> {
        self.takers.iter().map(|plan| plan.as_due())
    }
}

/// A release that the run knows of.
#[derive(Clone)]
struct Resident {
    id: ReleaseId,
    destination: Destination,
    prospect: Prospect,
    node: Option<Node>,
    captured: Option<Arc<Captured>>,
}

/// A release of a file that is read later, or all that such a file may declare.
#[derive(Clone)]
struct LaterFile {
    reach: Unknown,
    /// Absent where the file's programs may choose it.
    destination: Option<Destination>,
}

/// Every declared release counts, selected or not, and so do those that `moved` and `--prune` remove.
fn residents(progress: Progress) -> Vec<Resident> {
    let declared = |(index, node): (usize, &Node)| {
        let task = progress.task_at(index);
        let prospect = match progress.files.stage(node.slot) {
            _ if task.is_some_and(Task::uninstalls) => Prospect::Uninstalled,
            Stage::Waiting { .. } => return None,
            _ => {
                let plan = task.and_then(Task::plan).map(|planned| &planned.plan);
                Prospect::of(plan, node.release.enabled && node.release.is_installed())
            }
        };
        let destination = progress.destination_of(index)?;
        let captured = task.and_then(|task| task.capture.get()).cloned();
        Some(Resident {
            id: filled_in(&node.id, &destination),
            destination,
            prospect,
            node: Some(node.clone()),
            captured,
        })
    };
    let removed = |task: &Task| {
        let destination = task.input().filter(|_| task.node.is_none())?.destination.clone()?;
        let id = filled_in(&task.id, &destination);
        Some(Resident { id, destination, prospect: Prospect::Uninstalled, node: None, captured: None })
    };
    let declared = progress.graph().nodes().enumerate().filter_map(declared);
    declared.chain(progress.tasks.iter().filter_map(removed)).collect()
}

fn later_files(progress: Progress) -> Vec<LaterFile> {
    let has_commands = |slot| progress.files.workspace().awaits_turn(slot);
    reach_of(progress, progress.files.waiting().map(|file| file.slot), has_commands)
}

/// A plan has read every file. These are the ones that the run will read only after it has changed the file `changing`.
pub fn read_later(progress: Progress, changing: Option<usize>) -> Vec<usize> {
    if !progress.tasks.context().request.only_plans() {
        return Vec::new();
    }
    let files = progress.files;
    unread_during(&progress, changing, |slot| files.workspace().has_run_commands(slot) || files.has_programs(slot))
}

/// The releases that a plan knows, and of which the run will have no plan yet at the turn of `id`. What is to be pruned
/// is known with the last file, and a former name goes after that.
pub fn planned_later(progress: Progress, id: TaskId) -> Vec<TaskId> {
    let tasks = progress.tasks;
    let files = match progress.file_of(id) {
        Some(slot) if tasks[id].intent != Intent::Retire => read_later(progress, Some(slot)),
        _ => Vec::new(),
    };
    if files.is_empty() {
        return Vec::new();
    }
    let pruned = tasks.ids().filter(|other| tasks[*other].intent == Intent::Prune);
    tasks.in_files(&files).into_iter().chain(pruned).collect()
}

/// A plan must keep what the run will keep for their sake.
fn unread_files(progress: Progress, changing: Option<usize>) -> Vec<LaterFile> {
    let has_commands = |slot| progress.files.workspace().has_run_commands(slot);
    reach_of(progress, read_later(progress, changing).into_iter(), has_commands)
}

/// What else the run will find on `cluster` at the turn of `id`: unread files, and orphans that seem to stay.
pub async fn at_turn(progress: Progress<'_>, id: TaskId, cluster: &Identity) -> Neighbourhood {
    let Some(slot) = progress.file_of(id) else { return Neighbourhood::default() };
    let unknown = reaching(&progress.tasks.context().services, unread_files(progress, Some(slot)), cluster).await;

    let later = planned_later(progress, id).into_iter().filter_map(|other| progress.tasks[other].plan());
    let orphans = later.filter(|plan| plan.situation.intent == Intent::Prune && plan.cluster().resembles(cluster));
    let as_deployed = |plan: &Arc<Planned>| {
        let deployed = plan.situation.base.clone();
        Neighbour { owner: plan.owner().clone(), manifest: Some(deployed.clone()), deployed }
    };
    Neighbourhood { releases: orphans.map(as_deployed).collect(), unknown, ..Neighbourhood::default() }
}

async fn reaching(services: &Services, files: Vec<LaterFile>, cluster: &Identity) -> Vec<Unknown> {
    let mut found = Vec::new();
    for LaterFile { reach, destination } in files {
        match destination {
            Some(there) if !services.engine.identify(&there).await.resembles(cluster) => {}
            _ => found.push(reach),
        }
    }
    found
}

/// A file with commands may declare anything.
fn reach_of(
    progress: Progress,
    slots: impl Iterator<Item = usize>,
    has_commands: impl Fn(usize) -> bool,
) -> Vec<LaterFile> {
    let workspace = progress.files.workspace();
    if progress.tasks.context().request.mode == Mode::Destroy && workspace.options.selectors.is_empty() {
        return Vec::new();
    }

    let mut found = Vec::new();
    for slot in slots {
        let file = &workspace.project.slots[slot];
        let later =
            |namespace, destination| LaterFile { reach: Unknown { name: file.name.clone(), namespace }, destination };
        found.extend((file.error().is_some() || has_commands(slot)).then(|| later(None, None)));

        for (index, node) in workspace.graph.nodes().enumerate().filter(|(_, node)| node.slot == slot) {
            let goes = progress.task_at(index).is_some_and(Task::uninstalls);
            let namespace = Some(node.id.namespace.clone()).filter(|name| !name.is_empty());
            let destination = progress.destination_of(index).filter(|_| !node.id.kube_context.is_empty());
            found.extend((!goes).then(|| later(namespace, destination)));
        }
    }
    found
}

/// On the cluster of `input`, where the `due` releases let go of `leaving`.
pub async fn neighbourhood(
    progress: Progress<'_>,
    input: &Input,
    due: &[Due<'_, Identity>],
    leaving: &[&Departure],
) -> Result<Neighbourhood> {
    let (services, others) = (&progress.tasks.context().services, &progress.others.residents);
    let destination = services.engine.destination_of(input)?;
    let reader = Reader { services, cluster: services.engine.cluster(&destination).await?, destination, leaving };

    let mut reads = Vec::new();
    for resident in residents(progress).into_iter().chain(others.releases.clone()) {
        reads.push(reader.read_resident(resident));
    }
    let (mut found, mut known) = (Neighbourhood::default(), HashSet::new());
    for (owner, part) in try_join_all(reads).await?.into_iter().flatten() {
        known.insert(owner);
        found.releases.extend(part.releases);
        found.unknown.extend(part.unknown);
    }

    let staying = due.iter().flat_map(|release| &release.plan.departures).filter(|departure| departure.stays);
    found.kept.extend(staying.map(|departure| departure.id.clone()));
    if let Some(search) = Search::for_data_among(leaving) {
        reader.add_undeclared(&search, &mut found, known).await?;
        let later = [later_files(progress), others.later_files.clone()].concat();
        found.unknown.extend(reaching(services, later, &reader.cluster.identity).await);
    }
    Ok(found)
}

struct Reader<'a> {
    services: &'a Arc<Services>,
    cluster: Arc<Cluster>,
    destination: Destination,
    leaving: &'a [&'a Departure],
}

impl Reader<'_> {
    /// Nothing if it is on another cluster.
    async fn read_resident(
        &self,
        Resident { id, destination, prospect, node, captured }: Resident,
    ) -> Result<Option<(Owner, Neighbourhood)>> {
        let engine = &self.services.engine;
        let near = within_reach(self.leaving, &id.namespace);
        // Only a release beside the object is worth a login to a cluster that the run may have no other use for.
        let cluster =
            if near.is_empty() { engine.known_identity(&destination) } else { engine.identify(&destination).await };
        if !cluster.resembles(&self.cluster.identity) {
            return Ok(None);
        }

        let owner = Owner { namespace: id.namespace.clone(), name: id.name.clone() };
        let mut found = Neighbourhood::default();
        let planned =
            |manifest: Arc<Manifest>, deployed| Neighbour { owner: owner.clone(), manifest: Some(manifest), deployed };
        match (prospect.evidence(&near), node, captured) {
            (Evidence::None, ..) => return Ok(Some((owner, found))),
            (Evidence::Plan { deployed, wanted }, ..) => {
                found.releases.push(planned(wanted.clone(), deployed.clone()));
                return Ok(Some((owner, found)));
            }
            (Evidence::RecordAndCrds, Some(node), Some(captured)) => {
                let crds = self.services.compute(move |services| crds_of(services, &node, &captured)).await?;
                found.releases.push(planned(Arc::new(crds), Arc::default()));
            }
            (Evidence::RecordAndRender, Some(node), _) => {
                let (manifest, is_whole) = self.sketch(node, &id).await;
                found.releases.extend(manifest.map(|manifest| planned(Arc::new(manifest), Arc::default())));
                let unknown = Unknown { name: format!("release {owner}"), namespace: Some(owner.namespace.clone()) };
                found.unknown.extend((!is_whole).then_some(unknown));
            }
            (Evidence::Record | Evidence::RecordAndCrds | Evidence::RecordAndRender, ..) => {}
        }
        found.releases.push(self.as_deployed(&owner, &destination).await?);
        Ok(Some((owner, found)))
    }

    async fn as_deployed(&self, owner: &Owner, destination: &Destination) -> Result<Neighbour> {
        let id = ReleaseId { namespace: owner.namespace.clone(), name: owner.name.clone(), ..ReleaseId::default() };
        let manifest = self.services.engine.deployed_manifest(&id, destination).await?.map(Arc::new);
        Ok(Neighbour { owner: owner.clone(), deployed: manifest.clone().unwrap_or_default(), manifest })
    }

    /// With whether it is whole. A release that is not selected may lack its variables or logins, and must not stop
    /// those that are.
    async fn sketch(&self, node: Node, id: &ReleaseId) -> (Option<Manifest>, bool) {
        let namespace = id.namespace.clone();
        let (manifest, gap) = match self.services.compute(move |services| sketch(services, &node, &namespace)).await {
            Ok(Sketch { manifest, gap }) => (Some(manifest), gap),
            Err(error) => (None, Some(error)),
        };
        if let Some(gap) = &gap {
            let warning =
                Diagnostic::new(format!("cannot tell in full whether {id} needs the data beside it, so that stays"));
            self.services.warn(warning.note(gap.message()).hint("select it too, to let the data go"));
        }
        (manifest, gap.is_none())
    }

    /// Releases of other environments, projects and tools, and what earlier uninstalls have kept.
    async fn add_undeclared(
        &self,
        search: &Search<'_>,
        found: &mut Neighbourhood,
        mut known: HashSet<Owner>,
    ) -> Result<()> {
        let mut contents = Vec::from_iter(search.objects_in.iter().flat_map(|name| self.cluster.apis().kinds_in(name)));
        for &(group, kind) in &search.kinds {
            let kind = ObjectRef { group: group.to_owned(), kind: kind.to_owned(), ..ObjectRef::default() };
            contents.extend(self.cluster.apis().anywhere(&kind));
        }

        let mut owners = Vec::new();
        let hidden = |what: String, namespace: &str| Unknown { name: what, namespace: Some(namespace.to_owned()) };
        for &namespace in &search.releases_in {
            let Some(records) = &self.cluster.records else { break };
            match records.installed_in(namespace).await {
                Ok(names) => {
                    owners.extend(names.into_iter().map(|name| Owner { namespace: namespace.to_owned(), name }))
                }
                Err(error) if error.is_forbidden() => {
                    found.unknown.push(hidden(format!("a release in {namespace}"), namespace))
                }
                Err(error) => return Err(error.into()),
            }
        }
        let list = async |kind| (self.cluster.select_metadata(&Selection::kind_of(&kind)).await, kind);
        for (listed, kind) in join_all(contents.into_iter().map(list)).await {
            let listed = match listed {
                Ok(listed) => listed,
                Err(error) if error.is_not_found() => continue,
                Err(error) if error.is_forbidden() => {
                    found.unknown.push(hidden(format!("an object of the kind {}", kind.id.kind), ""));
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            for live in listed.iter().filter(|live| !live.is_terminating()) {
                let (namespace, name) = (live.namespace().to_owned(), live.name().to_owned());
                // A ReplicaSet has a copy of the annotations that its Deployment once had.
                let is_derived = kind.id.is("apps", "ReplicaSet") && !live.owner_references().is_empty();
                found.kept.extend((live.is_kept() && !is_derived).then(|| ObjectRef {
                    namespace,
                    name,
                    ..kind.id.clone()
                }));
                owners.extend(live.release());
            }
        }

        owners.retain(|owner| known.insert(owner.clone()));
        for owner in owners {
            match self.as_deployed(&owner, &self.destination).await {
                Ok(neighbour) if neighbour.manifest.is_some() => found.releases.push(neighbour),
                Err(error) if !matches!(error.kind(), Kind::Other | Kind::NoChart) => return Err(error),
                // Another project's hidden or damaged record must not stop this one.
                _ => found.unknown.push(hidden(format!("release {owner}"), &owner.namespace)),
            }
        }
        Ok(())
    }
}

/// Also those of subcharts that are switched off. It blocks.
fn crds_of(services: &Services, node: &Node, captured: &Captured) -> Result<Manifest> {
    let mut manifest = Manifest::default();
    let input = captured.fetched(services, node)?.input;
    for (_, content) in input.chart.iter().flat_map(|chart| chart.files.iter()).filter(|(path, _)| holds_crds(path)) {
        manifest.add_crd_file(content, &input.id.namespace)?;
    }
    Ok(manifest)
}
