//! A release's revisions, as far as their metadata tells.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;

use super::Goal;
use super::prune::Authorship;
use crate::manifest::ObjectRef;

/// How helm's error ends if there is no revision. It has no exit status of its own for that.
pub const NO_RELEASE: &str = "release: not found";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    Deployed,
    Superseded,
    Failed,
    PendingInstall,
    PendingUpgrade,
    PendingRollback,
    Uninstalling,
    Uninstalled,
    #[default]
    Unknown,
}

impl Status {
    pub const NAMES: [(Self, &str); 9] = [
        (Self::Deployed, "deployed"),
        (Self::Superseded, "superseded"),
        (Self::Failed, "failed"),
        (Self::PendingInstall, "pending-install"),
        (Self::PendingUpgrade, "pending-upgrade"),
        (Self::PendingRollback, "pending-rollback"),
        (Self::Uninstalling, "uninstalling"),
        (Self::Uninstalled, "uninstalled"),
        (Self::Unknown, "unknown"),
    ];

    pub fn parse(text: &str) -> Self {
        Self::NAMES.iter().find(|(_, name)| *name == text).map_or(Self::Unknown, |(status, _)| *status)
    }

    /// Some helm is, or was, in the middle of an operation.
    pub fn is_unfinished(self) -> bool {
        matches!(self, Self::PendingInstall | Self::PendingUpgrade | Self::PendingRollback | Self::Uninstalling)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(Self::NAMES.iter().find(|(status, _)| status == self).map_or("unknown", |(_, name)| name))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revision {
    pub number: u32,
    pub status: Status,
    pub uid: String,
    pub resource_version: String,
    /// When the record was created, by the cluster's clock.
    pub created: Timestamp,
    /// When the record's body was last written by another program than orch, by the same clock.
    pub changed: Timestamp,
    /// When helm last wrote to the record, by the same clock.
    pub written_by_helm: Option<Timestamp>,
    /// The newest revision at the time when this one's helm ended, if its run had lost the Lease.
    pub overtaken_by: Option<u32>,
    /// The orch run that made this very revision.
    pub run: Option<String>,
    /// The revision whose labels it has: an upgrade inherits its predecessor's, and a rollback its target's.
    pub labelled_as: Option<u32>,
    /// The command that made it, if that says so.
    pub provenance: Option<super::runs::Provenance>,
    /// Helm has deployed it, but its verification or its wave has failed.
    pub has_failed_later: bool,
    /// The name and version of its chart, if its labels tell.
    pub chart: Option<[String; 2]>,
    /// The saved plan that made this very revision.
    pub saved_plan: Option<String>,
    /// Whose release this is, for `--prune`.
    pub mark: Option<String>,
    pub authorship: Authorship,
    /// A [`super::Mark`], as JSON.
    pub fingerprint: Option<String>,
    /// orch's render of this or an earlier revision differed from helm's.
    pub needs_helm_to_render: bool,
    /// Where its values hold secrets, which must stay masked when the project no longer names them.
    pub secret_paths: Vec<Vec<String>>,
    /// The same as digests, which is how they are stored now.
    pub secret_digests: BTreeSet<String>,
    /// Digests of the adopted objects, if helm has replaced them whole, and with them the mark that says so.
    pub adopted: BTreeSet<String>,
    /// Who last wrote the record's body, and when.
    pub authors: String,
    /// orch is among those.
    pub is_edited: bool,
    /// Nothing that only this revision created is left to delete.
    pub swept: bool,
    /// A repair deleted one of its objects, and helm has not run since.
    pub incomplete: bool,
    /// The replicas of the workloads that were deleted so, by `Kind/name`.
    pub scales: BTreeMap<String, i64>,
    /// Helm's patch may have missed something, and nobody has looked yet.
    pub uncompared: bool,
    /// Whether its chart or a subchart may `lookup` a Secret, if orch has noted that.
    pub looks_up_secrets: Option<bool>,
}

impl Revision {
    /// Whether both are readings of one record, with no write between them.
    pub fn is_unchanged(&self, other: &Self) -> bool {
        (&self.uid, &self.resource_version) == (&other.uid, &other.resource_version)
    }

    /// Binds a fingerprint to the record's present body, so that any later edit of the body voids it.
    pub fn seal(&self, fingerprint: &str) -> String {
        super::digest([fingerprint, &self.uid, &self.authors])
    }

    pub fn has_failed(&self) -> bool {
        self.status == Status::Failed || self.status.is_unfinished()
    }

    /// Whether it is deployed, or once was.
    pub fn has_deployed(&self) -> bool {
        matches!(self.status, Status::Deployed | Status::Superseded)
    }

    pub fn is_healthy(&self) -> bool {
        self.status == Status::Deployed && !self.incomplete
    }
}

/// How [`Revision::adopted`] names an object.
pub fn object_digest(ObjectRef { group, kind, namespace, name }: &ObjectRef) -> String {
    super::digest([group, kind, namespace, name])[..8].to_owned()
}

/// Oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History(pub Vec<Revision>);

impl History {
    pub fn latest(&self) -> Option<&Revision> {
        self.0.last()
    }

    pub fn get(&self, number: u32) -> Option<&Revision> {
        self.0.iter().find(|revision| revision.number == number)
    }

    pub fn next_number(&self) -> u32 {
        self.latest().map_or(1, |latest| latest.number.saturating_add(1))
    }

    pub fn is_installed(&self) -> bool {
        self.latest().is_some_and(|latest| latest.status != Status::Uninstalled)
    }

    pub fn deployed(&self) -> Option<&Revision> {
        self.0.iter().rfind(|revision| revision.status == Status::Deployed).filter(|_| self.is_installed())
    }

    /// The revision from which helm computes an upgrade.
    pub fn base(&self) -> Option<&Revision> {
        self.deployed().or(self.latest().filter(|_| self.is_installed()))
    }

    /// Whether a record says so, as the object's own mark may be lost. A rollback has the labels of its target, so the
    /// revision before it counts too.
    pub fn has_adopted(&self, object: &ObjectRef) -> bool {
        let newest = self.0.iter().rev().take(2);
        newest.filter(|one| !one.adopted.is_empty()).any(|one| one.adopted.contains(&object_digest(object)))
    }

    /// The revisions from which helm may yet compute deletions.
    pub fn in_use(&self) -> impl Iterator<Item = &Revision> {
        self.0.iter().filter(|revision| revision.status != Status::Superseded || Some(*revision) == self.latest())
    }

    /// The revision from which helm computes its changes on the way to `goal`.
    pub fn base_for(&self, goal: Goal) -> Option<&Revision> {
        if goal == Goal::Present { self.base() } else { self.latest() }
    }

    /// The newest revision that once deployed, since the release was last uninstalled.
    pub fn last_good(&self) -> Option<&Revision> {
        let mut present = self.0.iter().rev().take_while(|revision| revision.status != Status::Uninstalled);
        self.deployed().or_else(|| present.find(|revision| revision.status == Status::Superseded))
    }

    /// What was deployed when revision `number` was begun.
    pub fn replaced_by(&self, number: u32) -> Option<&Revision> {
        let earlier = self.0.iter().rev().filter(|revision| revision.number < number);
        let mut present = earlier.take_while(|revision| revision.status != Status::Uninstalled);
        present.find(|revision| revision.has_deployed())
    }

    /// Whether live objects may be anywhere between the newest revision and the one before.
    pub fn is_unsettled(&self) -> bool {
        self.is_installed() && !self.latest().is_some_and(Revision::is_healthy) || self.overtaken().next().is_some()
    }

    /// Revisions whose helm went on after the newest one was begun, and may have written over it. That happens when
    /// a run is suspended for longer than its Lease lasts, or when a helm is wrongly taken for dead.
    pub fn overtaken(&self) -> impl Iterator<Item = &Revision> {
        let latest = self.latest().filter(|latest| latest.status == Status::Deployed);
        self.0.iter().filter(move |revision| {
            latest.is_some_and(|latest| {
                // The newest revision's own helm supersedes the one before it.
                let may_be_late = revision.number < latest.number && revision.status != Status::Superseded;
                // Times count in whole seconds. A second deployed revision is strange enough to count a tie.
                let is_late = revision.written_by_helm.is_some_and(|time| match revision.status {
                    Status::Deployed => time >= latest.created,
                    _ => time > latest.created.max(revision.created),
                });
                may_be_late && is_late || revision.overtaken_by == Some(latest.number)
            })
        })
    }

    /// The helm of what was deployed `earlier`, and has not been written since, was not late, though times may tie.
    pub fn note_finished_in(&mut self, earlier: &Self) {
        let Some(deployed) = earlier.deployed() else { return };
        for now in &mut self.0 {
            if now.uid == deployed.uid && now.written_by_helm == deployed.written_by_helm {
                now.written_by_helm = None;
            }
        }
    }

    /// The revisions up to `last` that a dead or overtaken helm has left in a status that they must not keep.
    pub fn abandoned(&self, last: u32) -> Vec<&Revision> {
        let is_second_deployed = |revision: &Revision| {
            let is_earlier = Some(revision) != self.latest();
            revision.status == Status::Deployed && is_earlier && self.overtaken().any(|late| late == revision)
        };
        let is_abandoned = |revision: &&Revision| revision.status.is_unfinished() || is_second_deployed(revision);
        self.0.iter().filter(|revision| revision.number <= last).filter(is_abandoned).collect()
    }

    /// Revisions that are still marked deployed below a newer one, since helm goes on when it cannot update them.
    pub fn unsuperseded(&self) -> Vec<u32> {
        let newest = self.deployed().map_or(0, |deployed| deployed.number);
        let earlier = self.0.iter().filter(|revision| revision.status == Status::Deployed && revision.number < newest);
        earlier.map(|revision| revision.number).collect()
    }

    /// Leaves only the newest deployed revision so.
    pub fn supersede(&mut self) {
        let stale = self.unsuperseded();
        for revision in self.0.iter_mut().filter(|revision| stale.contains(&revision.number)) {
            revision.status = Status::Superseded;
        }
    }

    /// An abandoned revision once it is marked failed. It must go on telling that its helm was overtaken.
    pub fn unlocked(&self, abandoned: &Revision) -> Revision {
        let latest = self.latest().map(|latest| latest.number);
        let overtaken_by = if abandoned.status == Status::Deployed { latest } else { abandoned.overtaken_by };
        Revision { status: Status::Failed, overtaken_by, ..abandoned.clone() }
    }

    /// Failed revisions whose objects may still be swept, oldest first.
    ///
    /// A success ends the search, unless orch made it: then it may have been killed before its sweep.
    pub fn unswept(&self) -> Vec<&Revision> {
        let ends = |revision: &Revision| {
            revision.status == Status::Uninstalled || !revision.has_failed() && revision.run.is_none()
        };
        let recent = self.0.iter().rev().take_while(|revision| !ends(revision));
        let mut found: Vec<_> = recent.filter(|revision| revision.has_failed() && !revision.swept).collect();
        found.reverse();
        found
    }
}
