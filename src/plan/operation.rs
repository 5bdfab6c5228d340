//! Every write that orch makes to a release, and the writes of each step.
//!
//! Those of one step are ordered so that orch can be killed between any two.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::deletion::Deletion;
use super::journal::{Entry, Former, Header, Undoing};
use super::reversal::{Reversal, former_managers};
use super::rollback::Undo;
use super::waits::Awaited;
use super::{
    Apis, Cure, Departure, Goal, HelmOptions, HelmStep, History, Patch, ReleasePlan, Repair, Revision, Situation, Step,
    Trouble, Unserved,
};
use crate::diagnostic::Result;
use crate::manifest::rewrite::{self, Edit};
use crate::manifest::{LiveObject, Manifest, Object, ObjectRef, Owner, successor};

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    // Helm's records.
    /// `revision` is the record as it was found dead, and as it is to become.
    MarkFailed {
        revision: Box<Revision>,
        why: String,
    },
    MarkSuperseded(u32),
    /// `helm install` succeeds even if its last write fails, which leaves the release stuck for every later helm.
    MarkDeployed(u32),
    EditRecord {
        revision: u32,
        edit: RecordEdit,
    },
    /// Takes objects out of another release's records, under its Lease. They keep naming it until helm has run.
    TakeFrom {
        owner: Owner,
        objects: Vec<ObjectRef>,
    },
    /// Puts an object that `run` has taken back into another release's records, under its Lease.
    GiveTo {
        owner: Owner,
        text: String,
        run: String,
    },
    /// Stores a record again that an uninstall or `historyMax` has deleted.
    RestoreRecord {
        revision: u32,
        entry: Arc<Entry>,
    },

    // What later runs must know.
    /// Whether the release created each of these.
    NoteOrigins(Vec<(ObjectRef, String)>),
    /// That an object is not as the newest revision has it. Else a killed run, followed by a change back to the
    /// deployed values, would see nothing to do.
    NoteIncomplete {
        object: ObjectRef,
        scale: Option<i64>,
    },
    /// That this run has made a rollback's revision, which takes no labels from helm.
    NoteRollback(Box<Revision>),
    /// Has the next run look at the release again, though it has no new revision.
    ForgetFingerprint,
    /// Stores `entry` under `header`, and deletes the entries that it makes needless.
    Journal {
        header: Header,
        entry: Arc<Entry>,
        drops: Vec<u32>,
        replaces: Option<u32>,
    },
    /// How far an entry has been undone.
    NoteUndoing(Header),
    ForgetEntry(u32),
    /// All entries of the namespace.
    ForgetJournal,
    /// Fails unless an object still is as it was observed, and so as the journal has it.
    Confirm {
        object: ObjectRef,
        live: LiveObject,
    },

    // Objects.
    /// Does what helm would, only sooner, since the Lease lives there.
    CreateNamespace {
        name: String,
        how: Write,
        body: Json,
    },
    ApplyCrd(Object),
    Create {
        object: ObjectRef,
        how: Write,
        body: Json,
    },
    Patch {
        object: ObjectRef,
        patch: Patch,
    },
    /// Takes `replicas` out of the fields that helm manages.
    ReleaseReplicas(ObjectRef),
    Delete(Deletion),
    AwaitDeletion {
        object: ObjectRef,
        uid: String,
    },
    /// Creates a deleted object as it was, unless its successor exists.
    Restore {
        object: ObjectRef,
        live: LiveObject,
    },

    /// For what helm's own wait has passed over.
    AwaitReady(Vec<Awaited>),
    Helm {
        step: HelmStep,
        options: HelmOptions,
    },
}

/// A write as Helm makes it, under Helm's name as field manager, or one of orch's own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    Create,
    Replace,
    MergePatch,
    Apply { force: bool },
    OwnMergePatch,
}

/// A change to the manifest that a revision has stored.
#[derive(Clone, Debug, PartialEq)]
pub enum RecordEdit {
    MapApi(Unserved),
    Remove(Vec<ObjectRef>),
    DropReplicas(ObjectRef),
    /// Those of these that it lacks.
    Add(Vec<Object>),
    /// These and no others.
    Set(Vec<Object>),
}

impl Step {
    /// `history` is as the steps before this one have left it, and `mended` what those have cured.
    pub fn operations(&self, plan: &ReleasePlan, history: &History, mended: &[Trouble]) -> Vec<Operation> {
        match self {
            Self::Wait(_) | Self::Blocked(_) | Self::Done => Vec::new(),
            // A rollback leaves behind the pending record that it was meant to cure, so there may be several.
            Self::Unlock { revision, why } => {
                let mark =
                    |dead| Operation::MarkFailed { revision: Box::new(history.unlocked(dead)), why: why.clone() };
                history.abandoned(*revision).into_iter().map(mark).collect()
            }
            Self::Supersede(revisions) => revisions.iter().copied().map(Operation::MarkSuperseded).collect(),
            Self::Repair(repair) => of_repair(repair, plan, history),
            Self::Helm(step) => {
                let origins = (!plan.origins.is_empty()).then(|| Operation::NoteOrigins(plan.origins.clone()));
                let mut options = HelmOptions::after(mended);
                options.no_wait = plan.situation.goes_back_to_trouble();
                // It would delete what has just come back.
                options.own_cleanup |= matches!(step, HelmStep::Rollback(_));
                let helm = Operation::Helm { step: *step, options };
                origins.into_iter().chain([helm]).collect()
            }
        }
    }
}

fn of_repair(repair: &Repair, plan: &ReleasePlan, history: &History) -> Vec<Operation> {
    let (situation, objects) = (&plan.situation, repair.objects());
    let each =
        |operations: &dyn Fn(ObjectRef) -> Vec<Operation>| objects.iter().cloned().flat_map(operations).collect();
    match &repair.cure {
        Cure::Flags => Vec::new(),
        Cure::CreateNamespace => vec![create_namespace(situation)],
        Cure::MapApi(unserved) => {
            vec![Operation::EditRecord { revision: unserved.revision, edit: RecordEdit::MapApi(unserved.clone()) }]
        }
        Cure::Disown => disown(history, situation.goal(), &objects),
        Cure::TakeFrom(owner) => {
            // Helm would leave these in place anyway. Their next owner must not wait for this release, which waits for it.
            let is_kept = |departure: &&Departure| departure.data.as_ref().is_some_and(Object::is_kept);
            let kept = Vec::from_iter(plan.departures.iter().filter(is_kept).map(|one| one.id.clone()));
            let taking = Operation::TakeFrom { owner: owner.clone(), objects };
            disown(history, situation.goal(), &kept).into_iter().chain([taking]).collect()
        }
        // Helm refuses an object that exists and is not in the revision from which it starts.
        Cure::List => Vec::from_iter(
            history.base_for(situation.goal()).map(|base| list(base, &situation.wanted, &objects, &situation.apis)),
        ),
        Cure::ApplyCrd => each(&|crd| Vec::from_iter(apply_crd(situation, &crd))),
        Cure::AwaitDeletion { uid } => each(&|object| vec![Operation::AwaitDeletion { object, uid: uid.clone() }]),
        Cure::ReleaseScale => each(&|object| Vec::from_iter(release_scale(situation, history, object))),
        Cure::KeepScale => each(&|object| {
            let in_target = match situation.goal() {
                Goal::Revision(target) => Some(drop_replicas(target, object.clone())),
                Goal::Present | Goal::Absent => None,
            };
            release_scale(situation, history, object).into_iter().chain(in_target).collect()
        }),
        Cure::Patch(fix) => each(&|object| vec![Operation::Patch { object, patch: fix.patch.clone() }]),
        Cure::Sweep(deletion) => vec![Operation::Delete(deletion.clone())],
        Cure::DeleteHook(deletion) => delete_and_wait(deletion).to_vec(),
        Cure::StandIn { replicas } => each(&|object| stand_in(plan, object, *replicas)),
        Cure::Recreate { deletion, scale } => recreate(plan, deletion, *scale),
        Cure::Reverse(reversal) => {
            let Some(undo) = &situation.release.undo else { return Vec::new() };
            repair
                .troubles
                .iter()
                .flat_map(|trouble| reverse(reversal, trouble.object.as_ref(), undo, situation, history))
                .collect()
        }
    }
}

fn reverse(
    reversal: &Reversal,
    object: Option<&ObjectRef>,
    undo: &Undo,
    situation: &Situation,
    history: &History,
) -> Vec<Operation> {
    let former = object.and_then(|object| undo.entry.former(object));
    let restore =
        |former: &Former, live: &Json| Operation::Restore { object: former.id.clone(), live: live.clone().into() };
    match (reversal, former) {
        (Reversal::Record, _) => match situation.goal() {
            Goal::Revision(revision) => vec![Operation::RestoreRecord { revision, entry: undo.entry.clone() }],
            Goal::Present | Goal::Absent => Vec::new(),
        },
        (Reversal::Manifest(revision), _) => {
            vec![Operation::EditRecord { revision: *revision, edit: RecordEdit::Set(situation.wanted.objects.clone()) }]
        }
        (Reversal::Ownership(_), Some(former)) => {
            let run = undo.entry.header.run.clone();
            let giving = former.taken_from.clone().map(|(owner, text)| Operation::GiveTo { owner, text, run });
            disown(history, Goal::Present, std::slice::from_ref(&former.id)).into_iter().chain(giving).collect()
        }
        // Else whoever set these fields before would meet a conflict with orch.
        (Reversal::Fields(fix), Some(former)) => {
            let patches = [fix.patch.clone()].into_iter().chain(former_managers(former));
            let patches = patches.map(|patch| Operation::Patch { object: former.id.clone(), patch });
            former.id.is_crd().then_some(Operation::ForgetFingerprint).into_iter().chain(patches).collect()
        }
        (Reversal::Create(live), Some(former)) => vec![restore(former, live)],
        (Reversal::Recreate(deletion, live), Some(former)) => {
            delete_and_wait(deletion).into_iter().chain([restore(former, live)]).collect()
        }
        (Reversal::Ownership(_) | Reversal::Fields(_) | Reversal::Create(_) | Reversal::Recreate(..), None) => {
            Vec::new()
        }
        (Reversal::Remove(deletion), _) => vec![Operation::Delete(deletion.clone())],
        (Reversal::Close, _) => {
            vec![Operation::NoteUndoing(Header {
                undoing: Undoing::Done,
                held: undo.holds,
                ..undo.entry.header.clone()
            })]
        }
    }
}

/// Makes the stored revisions forget `objects`, so that helm does not delete them.
pub fn disown(history: &History, goal: Goal, objects: &[ObjectRef]) -> Vec<Operation> {
    let revisions = history.in_use().map(|revision| revision.number);
    let edit = |revision| Operation::EditRecord { revision, edit: RecordEdit::Remove(objects.to_vec()) };
    revisions.filter(|number| !objects.is_empty() && goal != Goal::Revision(*number)).map(edit).collect()
}

/// Adds `objects` to the revisions in use, and to those that the release may yet go back to from its own part of `run`.
pub fn list_returned(history: &History, run: &str, objects: &[Object]) -> Vec<Operation> {
    let first = history.0.iter().find(|revision| revision.run_id() == run);
    let earlier = first.map(|first| history.replaced_by(first.number).map_or(0, |good| good.number)..first.number);
    let is_meant = |revision: &&Revision| {
        [history.base(), history.latest()].contains(&Some(revision))
            || earlier.as_ref().is_some_and(|earlier| earlier.contains(&revision.number))
    };
    let add = |revision| Operation::EditRecord { revision, edit: RecordEdit::Add(objects.to_vec()) };
    history.0.iter().filter(is_meant).map(|revision| add(revision.number)).collect()
}

/// Adds `objects` to a stored revision, as `source` has them.
pub fn list(revision: &Revision, source: &Manifest, objects: &[ObjectRef], apis: &Apis) -> Operation {
    let added = source.objects.iter().filter(|object| objects.contains(&apis.canonical(&object.id)));
    Operation::EditRecord { revision: revision.number, edit: RecordEdit::Add(added.cloned().collect()) }
}

/// A chart's own Namespace gets the marks by which helm then takes it for the release's.
fn create_namespace(situation: &Situation) -> Operation {
    let owner = &situation.release.owner;
    let name = owner.namespace.clone();
    let own = situation.wanted.objects.iter().find(|object| object.id.is_namespace() && object.id.name == name);
    let (how, body) = match own {
        Some(own) => (situation.method.creation(), own.owned_by(owner)),
        None => (Write::Create, json!({"metadata": {"name": name, "labels": {"name": name}}})),
    };
    Operation::CreateNamespace { name, how, body }
}

/// So does a CRD among the templates.
fn apply_crd(Situation { release, wanted, .. }: &Situation, id: &ObjectRef) -> Option<Operation> {
    let is_it = |crd: &&Object| crd.id.name == id.name && crd.id.kind == id.kind;
    let marked = |crd: &Object| Object { body: crd.owned_by(&release.owner), ..crd.clone() };
    wanted
        .objects
        .iter()
        .find(is_it)
        .map(marked)
        .or_else(|| wanted.crds.iter().find(is_it).cloned())
        .map(Operation::ApplyCrd)
}

/// A server-side apply removes what helm manages, and a client-side patch what the stored manifest has.
fn release_scale(situation: &Situation, history: &History, workload: ObjectRef) -> Option<Operation> {
    if situation.method.server_side {
        return Some(Operation::ReleaseReplicas(workload));
    }
    Some(drop_replicas(history.base_for(situation.goal())?.number, workload))
}

fn drop_replicas(revision: u32, workload: ObjectRef) -> Operation {
    Operation::EditRecord { revision, edit: RecordEdit::DropReplicas(workload) }
}

fn delete_and_wait(deletion: &Deletion) -> [Operation; 2] {
    let waiting = Operation::AwaitDeletion { object: deletion.object().clone(), uid: deletion.uid().to_owned() };
    [Operation::Delete(deletion.clone()), waiting]
}

fn recreate(plan: &ReleasePlan, deletion: &Deletion, scale: Option<i64>) -> Vec<Operation> {
    let object = deletion.object();
    let Some(live) = plan.replaced.get(object) else { return Vec::new() };

    let mut operations = vec![
        Operation::Confirm { object: object.clone(), live: live.clone() },
        Operation::NoteIncomplete { object: object.clone(), scale },
    ];
    operations.extend(delete_and_wait(deletion));
    operations.extend(scale.into_iter().flat_map(|replicas| stand_in(plan, object.clone(), replicas)));
    operations
}

/// Helm would create the successor with one replica, and its controller would then delete the other pods.
fn stand_in(plan: &ReleasePlan, workload: ObjectRef, replicas: i64) -> Vec<Operation> {
    let Situation { release, base, wanted, method, .. } = &plan.situation;
    let is_it = |object: &&Object| object.id == workload;
    let Some(wanted) = wanted.objects.iter().find(is_it) else { return Vec::new() };
    let stored = base.objects.iter().find(is_it).map(|stored| &stored.body);
    let former = stored.or(plan.replaced.get(&workload).map(|live| &live.body)).unwrap_or(&wanted.body);

    let body = successor::stand_in(wanted.owned_by(&release.owner), former, replicas);
    let creating = Operation::Create { object: workload.clone(), how: method.creation(), body };
    [creating].into_iter().chain(method.server_side.then_some(Operation::ReleaseReplicas(workload))).collect()
}

impl RecordEdit {
    /// The edited manifest, unless it stays as it is.
    pub fn apply(&self, manifest: &str, namespace: &str, apis: &Apis) -> Result<Option<String>> {
        let edit_objects = |objects: &[ObjectRef], edit: Edit| {
            let objects: HashSet<_> = objects.iter().collect();
            let is_meant = |object: &Object| objects.contains(&apis.canonical(&object.id));
            rewrite::edit(manifest, namespace, |object| if is_meant(object) { edit.clone() } else { Edit::Keep })
        };
        match self {
            Self::MapApi(Unserved { kind, from, to, .. }) => rewrite::edit(manifest, namespace, |object| {
                let is_meant = object.id.kind == *kind && object.api_version == *from;
                if is_meant { to.clone().map_or(Edit::Remove, Edit::SetApiVersion) } else { Edit::Keep }
            }),
            Self::Remove(objects) => edit_objects(objects, Edit::Remove),
            Self::DropReplicas(workload) => edit_objects(std::slice::from_ref(workload), Edit::DropReplicas),
            Self::Add(objects) => add(objects, manifest, namespace, apis).map(Some),
            Self::Set(objects) => Ok(Some(rewrite::text_of(objects))),
        }
    }

    /// Edits the `hooks` of Helm's JSON, each of which has a manifest of its own. Returns whether one has changed.
    pub fn apply_to_hooks(&self, hooks: &mut Vec<Json>, namespace: &str, apis: &Apis) -> Result<bool> {
        let mut has_changed = false;
        for hook in hooks.iter_mut().filter(|_| matches!(self, Self::MapApi(_))) {
            if let Some(edited) = self.apply(hook["manifest"].as_str().unwrap_or_default(), namespace, apis)? {
                hook["manifest"] = edited.trim_start_matches("---\n").into();
                has_changed = true;
            }
        }
        hooks.retain(|hook| hook["manifest"] != "");
        Ok(has_changed)
    }
}

fn add(objects: &[Object], manifest: &str, namespace: &str, apis: &Apis) -> Result<String> {
    let listed = Manifest::parse(manifest, namespace)?.objects;
    let listed: HashSet<_> = listed.iter().map(|object| apis.canonical(&object.id)).collect();
    let mut manifest = manifest.trim_end().to_owned();
    for object in objects.iter().filter(|object| !listed.contains(&apis.canonical(&object.id))) {
        manifest += &format!("\n---\n{}\n", object.text);
    }

    // An earlier revision may have held it in an API that has been removed since.
    let served = |object: &Object| match apis.anywhere(&object.id) {
        Some(address) if apis.exactly(object).is_none() => Edit::SetApiVersion(address.api_version),
        _ => Edit::Keep,
    };
    Ok(rewrite::edit(&manifest, namespace, served)?.unwrap_or(manifest))
}
