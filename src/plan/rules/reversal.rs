//! What orch itself does on the way back, around helm's rollback or uninstall.

use std::collections::HashSet;
use std::fmt;

use serde_json::{Value as Json, json};

use crate::manifest::managers::{is_others_key, manager_of};
use crate::manifest::revert::{self, Lost};
use crate::manifest::{LiveObject, Metadata, Object, ObjectRef, Owner, Scale, WorkloadSpec, read, workload};
use crate::plan::deletion::{Deletion, Reason};
use crate::plan::journal::Former;
use crate::plan::{Fix, Patch};

const STORAGE: &str = "/spec/resources/requests/storage";

#[derive(Clone, Debug, PartialEq)]
pub enum Reversal {
    /// Stores the record again that an uninstall or `historyMax` has deleted.
    Record,
    /// Makes this revision's manifest say what is to be live.
    Manifest(u32),
    /// Takes an object out of the release's records, and puts it into those of the release that it came from.
    Ownership(Option<Owner>),
    Fields(Fix),
    /// It was there before the run, like this, and is gone.
    Create(Json),
    /// Its former content, which is this, cannot be had in place.
    Recreate(Deletion, Json),
    /// The run has created it.
    Remove(Deletion),
    /// Notes in the journal that the change is undone.
    Close,
}

impl Reversal {
    pub fn follows_helm(&self) -> bool {
        !matches!(self, Self::Record | Self::Manifest(_))
    }

    /// Among the ranks of all cures. A new object may hold a port that a former one needs.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Record => 0,
            Self::Manifest(_) => 1,
            Self::Ownership(_) => 4,
            Self::Remove(_) => 5,
            Self::Fields(_) | Self::Create(_) => 6,
            Self::Recreate(..) => 7,
            Self::Close => u8::MAX,
        }
    }

    /// What is wrong with `object`, and what is done. Nothing for bookkeeping.
    pub fn words(&self, object: &dyn fmt::Display) -> Option<(String, &'static str)> {
        Some(match self {
            Self::Record => ("the revision that served is gone".to_owned(), "store it again"),
            Self::Manifest(_) | Self::Close => return None,
            Self::Ownership(Some(owner)) => (format!("{object} was taken from release {owner}"), "give it back"),
            Self::Ownership(None) => (format!("{object} was not the release's"), "take it out of the release"),
            Self::Fields(fix) => {
                (format!("{object} had other {}", fix.fields.join(", ")), "give it its former content")
            }
            Self::Create(_) => (format!("{object} is gone"), "create it as it was"),
            Self::Recreate(..) => (format!("{object} cannot get its former content in place"), "recreate it"),
            Self::Remove(_) => (format!("{object} is new"), "delete it"),
        })
    }
}

/// `object` as helm is to apply it, if that is not as its revision has it. `written` is what the run has sent for it.
pub fn aim(
    object: &Object,
    written: &[Json],
    former: Option<&Former>,
    live: Option<&LiveObject>,
) -> Option<(Object, Option<String>)> {
    let mut content = revert::written(object);
    let mut remark = None;

    // A password may have been changed since that revision, and must not go back even for a moment.
    if let Some(former) = former.filter(|_| object.id.is("", "Secret")) {
        for (key, value) in content["data"].as_object_mut().into_iter().flatten() {
            former.live["data"].get(key).into_iter().for_each(|before| value.clone_from(before));
        }
    }
    if let Some(size) =
        live.filter(|_| object.id.is("", "PersistentVolumeClaim")).and_then(|live| live.body.pointer(STORAGE))
        && let Some(own) = content.pointer_mut(STORAGE).filter(|own| !revert::is_same_quantity(own, size))
    {
        own.clone_from(size);
        remark = Some(format!(
            "{} keeps its size of {}, as a claim cannot shrink",
            object.id,
            size.as_str().unwrap_or_default()
        ));
    }

    // The run has left the scale to others, and they have changed it.
    let scale = live.and_then(|live| Scale::of(&live.body).replicas()).filter(|_| object.id.is_scalable());
    let is_left = !written.is_empty() && written.iter().all(|sent| Scale::of(sent) == Scale::Unset);
    if let Some((scale, former)) = scale.zip(former).filter(|_| is_left)
        && Scale::of(&former.live).replicas() != Some(scale)
        && live.is_some_and(|live| former.live["metadata"]["uid"] == live.uid())
        && let Some(own) = content.pointer_mut("/spec/replicas")
    {
        *own = scale.into();
        remark = Some(format!("{} keeps the scale that someone else has given it since that run", object.id));
    }

    let aimed = (content != revert::written(object)).then(|| revert::with_content(object, &content));
    match live.and_then(|live| revert::with_later_changes(aimed.as_ref().unwrap_or(object), written, live)) {
        Some(kept) => Some((kept, Some(format!("{} keeps what someone else has changed since that run", object.id)))),
        None => Some((aimed?, remark)),
    }
}

/// A Secret with each value that someone else has set in the `live` one. Nothing if it has them already. If that
/// `is_rid_of_the_run`, every value counts, as giving an object back resets its managers.
pub fn with_rotated_keys(secret: &Object, live: &LiveObject, is_rid_of_the_run: bool) -> Option<Object> {
    let mut content = revert::written(secret);
    for (key, value) in
        content["data"].as_object_mut()?.iter_mut().filter(|(key, _)| is_rid_of_the_run || is_others_key(live, key))
    {
        live.body["data"].get(key).into_iter().for_each(|rotated| value.clone_from(rotated));
    }
    (content != revert::written(secret)).then(|| revert::with_content(secret, &content))
}

/// Whether an object that was missing, and that the run has made `anew`, cannot become the `former` one without a loss.
pub fn stays_as_made(anew: &Object, former: &Object, may_look_up_secrets: bool) -> bool {
    let takes_claims_along = anew.id.is_stateful_set()
        && anew.spec::<WorkloadSpec>().deletes_claims_when_deleted()
        && !workload::takes_over_pods(&former.body, &anew.body);
    anew.id.holds_data() || anew.is_kept() || anew.id.is("", "Secret") && may_look_up_secrets || takes_claims_along
}

/// The content that `live` is to get. `listed` is the object in the revision to which the release has gone back.
pub fn restored(former: &Former, listed: Option<&Json>, live: &LiveObject) -> Json {
    let (before, now) = (revert::content(&former.live), revert::content(&live.body));
    // `listed` may hold what someone else has changed since, and that is to stay.
    let applied = former.served.iter().filter(|_| listed.is_some()).chain(listed.filter(|_| former.served.is_empty()));
    let written = Vec::from_iter(former.written.iter().chain(applied));
    // Helm 4 applies its own label to a Namespace under the same manager, so any apply may have removed that.
    // And what helm has made anew has only what its manifest names, though a new claim must not pass for bound.
    let is_anew = former.live["metadata"]["uid"] != live.uid();
    let has_lost_more = listed.is_none() || former.id.is_namespace() || is_anew && !former.id.holds_data();
    let lost = if has_lost_more { Lost::All } else { Lost::Written };
    let mut content = revert::reverted(&former.id, &before, &now, &written, lost);

    // helm creates a workload anew with one replica.
    if is_anew && former.id.is_scalable() && Scale::of(&now).replicas() == Some(1) && before["spec"].is_object() {
        content["spec"]["replicas"] = before["spec"]["replicas"].clone();
    }
    spare_data(&former.id, content, &now)
}

/// The last resort for an object that the cluster refuses with only some of its former fields.
pub fn wholly_restored(former: &Former, live: &LiveObject) -> Json {
    let mut content = revert::content(&former.live);
    content["metadata"] = restored(former, None, live)["metadata"].take();
    spare_data(&former.id, content, &revert::content(&live.body))
}

/// What takes the place of `live` where that must be recreated.
pub fn successor(former: &Former, live: &LiveObject) -> Json {
    spare_data(&former.id, former.live.clone(), &live.body)
}

/// Data gets back only its labels and annotations, and no workload loses claims by being scaled down.
fn spare_data(id: &ObjectRef, mut content: Json, now: &Json) -> Json {
    if id.holds_data() {
        let mut kept = now.clone();
        kept["metadata"] = content["metadata"].take();
        return kept;
    }
    let drops_claims = |body: &Json| read::<WorkloadSpec>(&body["spec"]).deletes_claims_when_scaled();
    let shrinks = Scale::of(&content).replicas() < Scale::of(now).replicas();
    if shrinks && (drops_claims(&content) || drops_claims(now)) && content["spec"].is_object() {
        content["spec"]["replicas"] = now["spec"]["replicas"].clone();
    }
    content
}

/// Nothing if `live` has that content.
pub fn fix(live: &LiveObject, content: &Json) -> Option<Fix> {
    let change = revert::patch(&revert::content(&live.body), content);
    (!change.patch.is_empty())
        .then_some(Fix { fields: change.fields, patch: Patch::Json(json_patch::Patch(change.patch)) })
}

/// What will still differ once helm has applied `listed`, as far as can be told before.
pub fn foreseen(former: &Former, listed: &Object, live: &LiveObject) -> Option<Fix> {
    let mut after = live.body.clone();
    json_patch::merge(&mut after, &revert::written(listed));
    let after = LiveObject::from(after);
    let mut fix = fix(&after, &restored(former, Some(&revert::written(listed)), &after))?;
    let is_scale = |field: &String| field == "spec.replicas";
    if !crate::manifest::drift::differs(listed, &former.live) {
        fix.fields.retain(is_scale);
    }
    (!fix.fields.is_empty()).then_some(fix)
}

/// Whether another release than these two has taken the object since.
pub fn has_moved_on(former: &Former, own: &Owner, live: &LiveObject) -> bool {
    let before = LiveObject::from(former.live.clone()).release();
    live.release().is_some_and(|now| now != *own && Some(now) != before)
}

/// If so, helm may overwrite the fields of `manager`, as they then get their former content.
pub fn has_not_written_since(manager: &str, former: &Former, live: &LiveObject) -> bool {
    let before = LiveObject::from(former.live.clone());
    let entries = Vec::from_iter(live.managed_fields().iter().filter(|entry| manager_of(entry) == manager));
    // A write through `scale` has no time, so only the count tells it from the one before.
    let has_same_scale = Scale::of(&former.live).replicas() == Scale::of(&live.body).replicas();
    !entries.is_empty()
        && entries
            .iter()
            .all(|entry| (entry.time.is_some() || has_same_scale) && before.managed_fields().contains(entry))
}

/// The patch that gives an object's fields back to those who managed them.
pub fn former_managers(former: &Former) -> Option<Patch> {
    let managers = former.live["metadata"].get("managedFields")?;
    Some(Patch::Merge(json!({"metadata": {"managedFields": managers}})))
}

/// Whether a first install stays for an object that must be kept, as it would be of no use without the release.
pub fn keeps_install(reason: &Reason, id: &ObjectRef, found: &HashSet<&ObjectRef>) -> bool {
    !found.contains(id) && !matches!(reason, Reason::Owned(_) | Reason::ReplacedByHook)
}
