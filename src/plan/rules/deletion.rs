//! What may be deleted, and by what. Every path that deletes an object, or lets helm do so, asks here.

use crate::manifest::{LiveObject, Metadata, Object, ObjectRef, Owner, WorkloadSpec, managers};
use crate::plan::{Dependents, Live, ObjectFacts, Ownership, Wish};

/// Annotation on an object: `adopted`, or `created NAMESPACE/RELEASE UID`. It outlasts the records.
pub const ORIGIN: &str = "orch/origin-v1";
pub const ADOPTED: &str = "adopted";

/// Why an object would be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The user has dropped it from the chart, or uninstalls its release.
    Asked,
    Prune,
    Recreate,
    /// A StatefulSet whose successor would not take its pods over: that of a renamed release, or on the way back.
    RecreateWithPods,
    /// It is an earlier run of a hook, which helm would not delete first.
    MakeWayForHook,
    /// Only a failed revision has it.
    Sweep,
    /// It is new to a revision that helm would take back under `atomic`.
    Atomic,
    Rollback,
}

/// What would be lost with an object.
#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    /// A claim, volume, Namespace or CRD.
    Itself,
    /// It is under `helm.sh/resource-policy: keep`.
    Kept,
    /// These claims go with it.
    Claims(Vec<String>),
    /// It owns these, and not all of them are claims.
    Dependents(Vec<String>),
    /// These claims stay, and the renamed release starts without them.
    Stranded(Vec<String>),
    /// What it owns may not be listed.
    UnknownClaims,
    /// The chart keeps this Secret's content with `lookup`.
    Content,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Data(Data),
    Wanted(Wish),
    Owned(Owner),
    /// Some chart's hook has taken its name. Hooks do not say whose they are.
    ReplacedByHook,
    /// Nothing proves that the release created it.
    NotCreated,
    /// It may not be read.
    Unseen,
    CustomResource,
}

/// Leave to delete one object. Only [`deletion`] gives it, and no request deletes without it.
#[derive(Clone, Debug, PartialEq)]
pub struct Deletion {
    object: ObjectRef,
    uid: String,
    orphans_dependents: bool,
}

impl Deletion {
    pub fn object(&self) -> &ObjectRef {
        &self.object
    }

    /// Of the very object that was judged.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    pub fn orphans_dependents(&self) -> bool {
        self.orphans_dependents
    }
}

pub fn deletion(object: &ObjectFacts, cause: Cause) -> Result<Deletion, Reason> {
    if let Some(reason) = reason_to_keep(object, cause) {
        return Err(reason);
    }
    let uid = object.lasting().ok_or(Reason::Unseen)?.uid().to_owned();
    let orphans_dependents = cause == Cause::Recreate && object.id.is_stateful_set();
    Ok(Deletion { object: object.id.clone(), uid, orphans_dependents })
}

/// Whether the rule may be asked about a release's object, and so needs to know what that owns. A plain change to an
/// object makes no such search, and needs no rights for one.
pub fn needs_dependents(object: &ObjectFacts, is_atomic: bool) -> bool {
    let may_be_deleted = match (object.stored, object.wanted) {
        (_, None) => true,
        (None, Some(_)) => is_atomic || object.is_frozen(),
        (Some(_), Some(_)) => object.is_frozen() && (!object.id.is_stateful_set() || object.was_missing),
    };
    may_be_deleted && !object.id.holds_data()
}

/// Why `object` must not be deleted for `cause`.
pub fn reason_to_keep(object: &ObjectFacts, cause: Cause) -> Option<Reason> {
    let is_unseen = matches!(object.live, Live::Unread | Live::Forbidden(_));
    // One that is gone or going needs no keeping. But helm deletes by name, and so would hit its successor.
    if object.lasting().is_none() && !is_unseen {
        return object.wish.clone().filter(Wish::is_new_home).map(Reason::Wanted);
    }

    let data = data_in(object);
    let claimed = || claimed_by_others(object, data.is_some());
    let unproven = || (!is_created_by_release(object)).then_some(Reason::NotCreated);
    let unseen = (is_unseen || object.lasting().is_some_and(|live| live.has_gaps)).then_some(Reason::Unseen);
    let precious = || data.clone().map(Reason::Data).or_else(|| unseen.clone());
    let hidden_claims = (object.dependents == Dependents::Hidden).then_some(Reason::Data(Data::UnknownClaims));

    match cause {
        _ if data == Some(Data::Kept) => Some(Reason::Data(Data::Kept)),
        _ if object.live == Live::Unread => unseen,
        Cause::Asked => claimed(),
        Cause::Prune => claimed().or_else(|| {
            let names_another = object.ownership != Ownership::Ours && !is_unseen;
            (names_another || is_adopted(object)).then_some(Reason::NotCreated)
        }),
        // A StatefulSet is deleted without what it owns, so its claims stay.
        Cause::Recreate if object.id.is_stateful_set() => unseen,
        Cause::Recreate | Cause::RecreateWithPods => precious().or(hidden_claims),
        Cause::MakeWayForHook => {
            let is_hook = object.lasting().is_some_and(Metadata::is_hook);
            precious().or(hidden_claims).or((!is_hook).then_some(Reason::NotCreated))
        }
        Cause::Atomic | Cause::Rollback => precious().or_else(claimed).or_else(unproven),
        Cause::Sweep => precious()
            .or_else(claimed)
            .or_else(unproven)
            .or_else(|| (!object.id.is_built_in()).then_some(Reason::CustomResource)),
    }
}

/// Another release may make an object anew after this one has dropped it, but never its data.
fn claimed_by_others(object: &ObjectFacts, is_data: bool) -> Option<Reason> {
    match (&object.wish, &object.ownership) {
        (Some(wish), _) if is_data || !wish.is_only_for_data() => Some(Reason::Wanted(wish.clone())),
        (_, Ownership::Other(owner)) => Some(Reason::Owned(owner.clone())),
        (_, Ownership::Nobody) if object.lasting().is_some_and(Metadata::is_hook) => Some(Reason::ReplacedByHook),
        (_, Ownership::Unread) => object.lasting().map(|_| Reason::Unseen),
        (_, Ownership::Nobody | Ownership::Former(_) | Ownership::Ours) => None,
    }
}

pub fn data_in(object: &ObjectFacts) -> Option<Data> {
    let written = || object.stored.into_iter().chain(object.wanted);
    if object.lasting().is_some_and(Metadata::is_kept) || written().any(Object::is_kept) {
        return Some(Data::Kept);
    }

    if object.id.holds_data() {
        return Some(Data::Itself);
    }
    if object.id.is("", "Secret") && object.is_looked_up {
        return Some(Data::Content);
    }

    let spec = || object.lasting().map(LiveObject::spec).or_else(|| written().next().map(Object::spec));
    let set = object.id.is_stateful_set().then(spec).flatten();
    let by_retention =
        set.filter(WorkloadSpec::deletes_claims_when_deleted).and_then(|set| claims_of(&object.id, &set));
    by_retention.map(Data::Claims).or_else(|| owned_data(object))
}

/// Owning data is what custom resources are for, so one counts as doing so where RBAC hides the answer.
fn owned_data(object: &ObjectFacts) -> Option<Data> {
    let is_claim = |id: &ObjectRef| id.is("", "PersistentVolumeClaim");
    match &object.dependents {
        Dependents::Found(found) if found.is_empty() => None,
        Dependents::Found(found) if found.iter().all(is_claim) => {
            Some(Data::Claims(found.iter().map(|claim| claim.name.clone()).collect()))
        }
        Dependents::Found(found) => Some(Data::Dependents(found.iter().map(ToString::to_string).collect())),
        Dependents::Unread => Some(Data::UnknownClaims),
        Dependents::Hidden => (!object.id.is_built_in()).then_some(Data::UnknownClaims),
    }
}

/// The claims that a StatefulSet makes for its pods, if it makes any.
pub fn claims_of(set: &ObjectRef, spec: &WorkloadSpec) -> Option<Vec<String>> {
    let claims: Vec<String> = spec.claim_prefixes(&set.name).map(|prefix| prefix + "*").collect();
    (!claims.is_empty()).then_some(claims)
}

fn origin<'a>(object: &'a ObjectFacts) -> &'a str {
    let on_record = object.is_on_record_as_adopted.then_some(ADOPTED);
    object.lasting().and_then(|live| live.annotation(ORIGIN).or(on_record)).unwrap_or_default()
}

pub fn is_adopted(object: &ObjectFacts) -> bool {
    origin(object) == ADOPTED
}

/// Bound to the uid, so that a copy of the object proves nothing.
fn proof_of_creation(live: &LiveObject) -> Option<String> {
    Some(format!("created {} {}", live.release()?, live.uid()))
}

fn is_created_by_release(object: &ObjectFacts) -> bool {
    let Some(live) = object.lasting().filter(|_| object.ownership == Ownership::Ours) else { return false };
    let is_young = live.created().zip(object.listed_since).is_some_and(|(created, listed)| created >= listed);

    match origin(object) {
        _ if object.was_there_before => false,
        ADOPTED => false,
        mark if Some(mark) == proof_of_creation(live).as_deref() => true,
        // Ages count in whole seconds. Within one, it still shows that someone else wrote Helm's annotations.
        _ => is_young && !managers::was_handed_over(live),
    }
}

/// What to note under [`ORIGIN`] before helm makes another revision, which may push the evidence out of the history.
/// A helm that replaces objects wipes the mark, so then one that is there counts too.
pub fn origin_to_mark(object: &ObjectFacts, is_replaced: bool) -> Option<String> {
    let live = object.lasting()?;
    let mark = if object.failed_revision.is_some() && is_created_by_release(object) {
        proof_of_creation(live)?
    } else if object.wanted.is_some() && object.stored.is_none() {
        ADOPTED.to_owned()
    } else {
        Some(origin(object)).filter(|origin| !origin.is_empty())?.to_owned()
    };
    (live.annotation(ORIGIN) != Some(&mark) || is_replaced && object.wanted.is_some()).then_some(mark)
}
