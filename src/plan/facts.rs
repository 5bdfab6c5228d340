//! What was read from a cluster about one release.
//!
//! A read that failed is no fact: it stops the release. The one exception is a read that RBAC forbids, since
//! asking again would not help. What was not read says so, and the rules take that for the worst.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value as Json;

use super::{History, Intent, Method, Problem, Refusal, Wish, WithheldCrds};
use crate::manifest::unpatchable::Flaw;
use crate::manifest::{CrdChange, CrdPart, LiveObject, Metadata, Object, ObjectRef, Owner};

/// The answer to a read that did not fail.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact<T> {
    Known(T),
    Forbidden,
}

impl<T> Fact<T> {
    pub fn known(self) -> Option<T> {
        match self {
            Self::Known(known) => Some(known),
            Self::Forbidden => None,
        }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Fact<U> {
        self.known().map_or(Fact::Forbidden, |known| Fact::Known(change(known)))
    }
}

impl<T> Fact<Vec<T>> {
    /// It is known that there is none.
    pub fn none() -> Self {
        Self::Known(Vec::new())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Facts<'a> {
    pub intent: Intent,
    pub history: History,
    pub method: Method,
    /// Helm will be run. Otherwise only leftovers, CRDs and what its last patch missed were looked at.
    pub runs_helm: bool,
    /// `atomic`: helm goes back by itself after a failure.
    pub atomic: bool,
    /// `cleanupOnFail`: helm deletes what a failed upgrade has created.
    pub cleans_up: bool,
    pub is_helm4: bool,
    /// It is the new name of a release that has moved.
    pub is_renamed: bool,
    /// `protect: true` in a policy.
    pub protects_data: bool,
    /// What the user consents to.
    pub policy: super::Policy,
    /// Helm 4 will wait in its own way.
    pub waits_by_watching: bool,
    /// How long it may go on waiting for other objects after a Job that it does not wait for.
    pub outlasts_jobs_by: Duration,
    /// Helm will install over a failed first install, and not upgrade.
    pub reinstalls: bool,
    /// Helm's records are not in the cluster, so orch cannot edit them.
    pub records_elsewhere: bool,
    /// The chart has a hook that runs before its objects are applied.
    pub hook_comes_first: bool,
    /// The chart reads `.Release.Revision`, and helm has rendered it, which it always does as revision 1.
    pub assumes_revision_one: bool,
    /// The release's namespace, which is read before a first install.
    pub namespace: Option<ObjectFacts<'a>>,
    pub creates_namespace: bool,
    pub slips: Vec<Problem>,
    pub objects: Vec<ObjectFacts<'a>>,
    /// The hooks that helm will run.
    pub hooks: Vec<ObjectFacts<'a>>,
    pub crds: Vec<CrdFacts>,
    /// Wanted objects and hooks of a kind that neither the cluster nor the chart knows.
    pub unknown_kinds: Vec<&'a Object>,
    pub unserved: Vec<Unserved>,
    /// API versions that are listed and did not answer.
    pub silent_apis: Vec<String>,
    /// The size of the revision's Secret and the chart's largest files, if it may be too large.
    pub record_size: Option<(usize, Vec<(String, usize)>)>,
}

#[derive(Clone, Debug, Default)]
pub struct ObjectFacts<'a> {
    pub id: ObjectRef,
    /// As the revision has it from which helm computes its changes.
    pub stored: Option<&'a Object>,
    pub wanted: Option<&'a Object>,
    /// The first failed revision that lists it and was not swept.
    pub failed_revision: Option<u32>,
    /// The other versions that a failure may have left live, in whole or in part.
    pub attempts: Vec<&'a Object>,
    /// When the first of the revisions began that are being undone and list it.
    pub listed_since: Option<Timestamp>,
    pub live: Live,
    pub ownership: Ownership,
    pub dependents: Dependents,
    /// The chart may keep its content with `lookup`.
    pub is_looked_up: bool,
    /// Who wants it, though the release's goal lacks it.
    pub wish: Option<Wish>,
    /// The journal says that it was there before the change that is being undone.
    pub was_there_before: bool,
    /// It says that it was missing, so that the change has made it anew.
    pub was_missing: bool,
    /// The release's records name it as adopted.
    pub is_on_record_as_adopted: bool,
    /// A revision that has failed, or is being undone, has it as a hook.
    pub is_undone_hook: bool,
    /// What a server-side apply without force said of other managers' fields.
    pub conflicts: Option<Refusal>,
    /// The update that helm would send, with conflicts forced.
    pub update: DryRun,
    /// Why helm's own patch would fail, which the dry run does not show.
    pub flaw: Option<Flaw>,
    /// Creating it as it is wanted.
    pub create: DryRun,
    /// Clears the defaults for which `update` was refused. The cluster accepts it.
    pub defaults: Option<Fix>,
    /// Removes what only failed revisions set. The cluster accepts it.
    pub strays: Option<Fix>,
    /// Makes up for what helm's last patch missed.
    pub missed: Option<Fix>,
    /// What it has missed, and the cluster does not let orch set either.
    pub unmended: Option<Unmended>,
    /// The fields that differ only in the cluster, where a client-side patch does not look.
    pub strayed: Vec<String>,
    /// As it was last deployed, if that is in no revision from which helm starts, and has fields that must go.
    pub disowned: Option<Object>,
    /// The pods of a StatefulSet that is not ready.
    pub pods: Vec<ObjectFacts<'a>>,
    /// Replaces what someone else has set, and for which `update` was refused. The cluster accepts it.
    pub alternatives: Option<Fix>,
    /// For data that goes: the bound claims and the objects that would go with it, and with nothing else in the run.
    /// It is read only where that decides anything.
    pub contents: Option<Fact<Vec<ObjectRef>>>,
    /// For a CRD that helm writes.
    pub crd: Option<CrdUpdate>,
    /// A dry run of this custom resource gave something else than was sent.
    pub is_altered: bool,
    /// What is new to this custom resource, and the cluster's CRD lacks.
    pub pruned: BTreeSet<CrdPart>,
    /// Its CRD gives it a status that Helm 4 cannot read.
    pub will_confuse_wait: bool,
    /// For a StatefulSet.
    pub small_claims: Option<Fact<Vec<SmallClaim>>>,
    /// For a Secret: the workloads outside the release that read it only when they start.
    pub other_readers: Vec<ObjectRef>,
}

/// A claim that asks for less than its template does.
#[derive(Clone, Debug, PartialEq)]
pub struct SmallClaim {
    pub id: ObjectRef,
    pub size: String,
    pub wanted: String,
    pub patch: json_patch::Patch,
    /// Of that patch.
    pub growth: DryRun,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Live {
    #[default]
    Unread,
    Absent,
    /// RBAC forbids the read, in these words.
    Forbidden(String),
    Present(LiveObject),
}

/// The data that the garbage collector would delete with an object.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Dependents {
    #[default]
    Unread,
    /// None was found, and RBAC hides some of the places to look.
    Hidden,
    Found(Vec<ObjectRef>),
}

/// The release that a live object's annotations name.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Ownership {
    #[default]
    Unread,
    Ours,
    Nobody,
    /// A release that is not installed any more.
    Former(Owner),
    Other(Owner),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum DryRun {
    #[default]
    NotMade,
    Accepted,
    Refused(Refusal),
}

/// A change to one live object.
#[derive(Clone, Debug, PartialEq)]
pub struct Fix {
    /// As a person would name them.
    pub fields: Vec<String>,
    pub patch: Patch,
}

/// Fields that are not as the chart has them, and stay so.
#[derive(Clone, Debug, PartialEq)]
pub struct Unmended {
    pub fields: Vec<String>,
    pub refusal: Refusal,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Patch {
    Json(json_patch::Patch),
    /// For a custom resource that helm left as it was.
    Merge(Json),
}

/// What the other releases of a project mean for this one. It holds at the release's turn too.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Neighbours {
    pub wishes: HashMap<ObjectRef, Wish>,
    /// The data that it lets go of, and that they are known not to need.
    pub unwanted: HashSet<ObjectRef>,
    /// What they delete, and which of them go. It is known only to a release that deletes a CRD or Namespace.
    pub deleted: HashSet<ObjectRef>,
    pub uninstalled: HashSet<Owner>,
    pub withheld_crds: WithheldCrds,
}

#[derive(Clone, Debug)]
pub struct CrdFacts {
    pub id: ObjectRef,
    /// The group and kind that it defines.
    pub kind: (String, String),
    pub state: CrdState,
    /// A first install finds it in the cluster, and not just as the chart has it.
    pub is_another_copy: bool,
}

/// What it means to put the chart's CRD in the place of the cluster's.
#[derive(Clone, Debug, PartialEq)]
pub struct CrdUpdate {
    pub change: CrdChange,
    /// The release's objects that the cluster's cannot hold.
    pub needed_by: Vec<CrdUse>,
    /// The cluster's objects that the chart's cannot hold.
    pub users: Fact<Vec<CrdUse>>,
}

impl CrdUpdate {
    /// One that takes nothing away, and so needs no look at the cluster's objects.
    pub fn losing_nothing(needed_by: Vec<CrdUse>) -> Self {
        Self { change: CrdChange::default(), needed_by, users: Fact::none() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CrdUse {
    pub object: ObjectRef,
    /// Empty if it is refused for another reason, such as a value.
    pub parts: BTreeSet<CrdPart>,
}

/// How the cluster's CRD stands to the one under `crds/`.
#[derive(Clone, Debug)]
pub enum CrdState {
    Absent {
        needed_by: Vec<CrdUse>,
    },
    Same,
    Terminating {
        uid: String,
    },
    /// An `obstacle` forbids the update.
    Differs {
        update: CrdUpdate,
        obstacle: Option<String>,
    },
    Unchecked {
        message: String,
        lacks_rights: bool,
    },
}

/// A stored manifest names an API that the cluster does not list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unserved {
    pub revision: u32,
    pub kind: String,
    pub from: String,
    /// Where the kind is served now, if anywhere.
    pub to: Option<String>,
}

impl Facts<'_> {
    pub fn installs(&self) -> bool {
        !self.history.is_installed() || self.reinstalls
    }
}

impl DryRun {
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }
}

impl<'a> ObjectFacts<'a> {
    /// The live object, unless it is being deleted.
    pub fn lasting(&self) -> Option<&LiveObject> {
        match &self.live {
            Live::Present(live) if !live.is_terminating() => Some(live),
            _ => None,
        }
    }

    pub fn is_terminating(&self) -> bool {
        matches!(self.live, Live::Present(_)) && self.lasting().is_none()
    }

    pub fn uid(&self) -> String {
        match &self.live {
            Live::Present(live) => live.uid().to_owned(),
            _ => String::new(),
        }
    }

    /// `live` as it will be when helm begins.
    pub fn repaired(&self, live: &Json) -> Json {
        let mut repaired = live.clone();
        for fix in [&self.defaults, &self.alternatives, &self.strays, &self.missed].into_iter().flatten() {
            match &fix.patch {
                // One that no longer fits after another is made anew at its turn.
                Patch::Json(patch) => drop(json_patch::patch(&mut repaired, patch)),
                Patch::Merge(patch) => json_patch::merge(&mut repaired, patch),
            }
        }
        repaired
    }

    /// Whether only recreating it can make the change.
    pub fn is_frozen(&self) -> bool {
        match &self.update {
            DryRun::Refused(refusal) => refusal.is_about_immutability(),
            _ => matches!(self.flaw, Some(Flaw::Ports(_))),
        }
    }

    /// Each version that helm may find traces of.
    pub fn earlier_versions(&self) -> impl Iterator<Item = &'a Object> {
        self.stored.into_iter().chain(self.attempts.iter().copied())
    }

    /// Only then can a field that cannot change be an attempt's work, and not a default's or a webhook's.
    pub fn may_be_made_by_attempt(&self) -> bool {
        let is_young = self.lasting().is_some_and(|live| live.created() >= self.listed_since);
        is_young && !self.attempts.is_empty()
    }

    /// Whether helm will write something else than the stored revision has.
    pub fn changes(&self) -> bool {
        self.stored.map(|stored| &stored.body) != self.wanted.map(|wanted| &wanted.body)
    }

    /// Whether helm may write something else than is live. A revision that has stopped halfway lists more than it did.
    pub fn may_change(&self) -> bool {
        self.changes() || !self.attempts.is_empty() || self.wanted.is_some() && self.live == Live::Absent
    }
}
