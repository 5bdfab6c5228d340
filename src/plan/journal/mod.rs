//! What a run notes before its first write to a release, so that any machine can take that back.
//!
//! Helm's history cannot tell where a run began: repairs edit it, an uninstall deletes it, and a revision that is marked
//! failed may be the one that serves. This is a stored format, which `docs/formats.md` describes.

mod start;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
pub use start::Start;

use super::deletion::Cause;
use super::{Goal, History, Situation, digest};
use crate::manifest::{LiveObject, Manifest, Metadata, ObjectRef, Owner};

/// For each release. Helm keeps as many revisions by default.
pub const MOST_ENTRIES: usize = 10;
pub const LONGEST_LIFE: SignedDuration = SignedDuration::from_hours(30 * 24);

/// How many Secrets of a quota the journal leaves to helm, hooks and others.
pub const QUOTA_RESERVE: i64 = 5;

/// Who makes a change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Author {
    /// The id that the other jobs of its saved plan or pipeline have too.
    pub shared_run: Option<String>,
    pub environment: String,
    pub wave: Option<String>,
    /// A digest of the project's name, if it has one.
    pub project: Option<String>,
    pub destroys: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Deed {
    #[default]
    Deploy,
    Uninstall,
    /// Only a note that it ran.
    Destroy,
    /// `rollback --to-revision`.
    Rollback,
    /// A note that a wave of a saved plan has not passed in this environment, so far. It is no change to the release.
    FailedWave,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Undoing {
    #[default]
    NotBegun,
    /// With the number of the revision that goes back.
    Begun(u32),
    Done,
}

/// The part of an entry that a listing shows. It holds no values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Header {
    #[serde(skip)]
    pub release: Owner,
    /// Counts a release's entries from 1. It is 0 if the entry could not be stored.
    #[serde(skip)]
    pub number: u32,
    /// By the cluster's clock, in whole seconds.
    #[serde(skip)]
    pub stored_at: Timestamp,
    /// The newest revision when helm had ended, which only the process that ran it knows.
    #[serde(skip)]
    pub made: Option<u32>,

    pub run: String,
    /// For a rollback that went by Helm's history, the run that it undoes.
    pub undoes: Option<String>,
    pub environment: String,
    pub wave: Option<String>,
    pub project: Option<String>,
    /// The release's former names under `moved`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moved_from: Vec<Owner>,
    /// Microseconds by the run's own clock, which order its changes.
    pub began: i64,
    pub deed: Deed,
    /// The number and uid of the newest record before the change.
    pub newest: Option<(u32, String)>,
    /// The revision to go back to. Absent if nothing of the release ran.
    pub serving: Option<u32>,
    /// That revision had failed, or was incomplete.
    pub unsettled: bool,
    /// Digests of what is deployed: of its inputs, and of its render.
    pub change: Vec<String>,
    /// After a failure, helm may have rolled back by itself.
    pub atomic: bool,
    pub undoing: Undoing,
    /// A person has taken the change back, so it needs consent to come again.
    pub held: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    #[serde(skip)]
    pub header: Header,
    /// What was serving, unless that is the manifest of its revision and the run leaves that as it is.
    pub manifest: Option<String>,
    /// Those that helm's rollback alone would not restore.
    pub objects: Vec<Former>,
    /// They were not there before the run.
    pub created: Vec<ObjectRef>,
    /// The manifest of those that a way back leaves in place, and that another release may then take back.
    pub lasting: Option<String>,
    /// The release listed them, and they were gone, or another release had made them anew.
    pub missing: Vec<ObjectRef>,
    /// The data that the run deletes.
    pub lost: Vec<ObjectRef>,
    /// The custom resources of other releases that go with a CRD among that. Those of other namespaces lack their content.
    pub bystanders: Vec<Former>,
    /// The workloads that had no ready pods, and for which the way back might wait in vain.
    pub unready: Vec<ObjectRef>,
    /// For an uninstall, and for a job that is tried again.
    pub record: Option<KeptRecord>,
}

/// An object as the run found it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Former {
    pub id: ObjectRef,
    /// Without its status. It is `null` in an entry that was too large.
    pub live: Json,
    /// Each version that the run has sent.
    pub written: Vec<Json>,
    /// Each version that an earlier revision may have left live, and that helm may apply on the way back.
    pub served: Vec<Json>,
    /// The release from whose records it was taken, and its text there.
    pub taken_from: Option<(Owner, String)>,
    /// The text of the [version](super::ObjectFacts::disowned) whose dropped fields are to go after helm.
    pub disowned: Option<String>,
}

/// One of Helm's records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptRecord {
    pub labels: BTreeMap<String, String>,
    pub release: Json,
    /// It is kept only since `historyMax` may take the original.
    #[serde(default)]
    pub is_spare: bool,
}

impl Header {
    pub fn is_stored(&self) -> bool {
        self.number > 0
    }

    pub fn is_a_change(&self) -> bool {
        self.deed != Deed::FailedWave
    }

    pub fn uninstalls(&self) -> bool {
        matches!(self.deed, Deed::Uninstall | Deed::Destroy)
    }

    /// `project` is a digest. A project without a name cannot tell its entries from others.
    pub fn is_of_project(&self, project: Option<&str>) -> bool {
        project.is_some() && self.project.as_deref() == project
    }

    /// Whether the newest revisions may be rollbacks of its change that do not say so.
    pub fn may_have_gone_back(&self) -> bool {
        self.undoing != Undoing::NotBegun || self.atomic
    }

    /// Whether its change stands, and nobody has begun to take it back.
    pub fn stands(&self) -> bool {
        self.is_a_change() && self.undoing == Undoing::NotBegun && self.deed != Deed::Rollback
    }
}

/// The run's id is their salt, as values may be secret.
pub fn change_digests(run: &str, situation: &Situation) -> Vec<String> {
    let salted = |text: &str| digest([run, text])[..32].to_owned();
    let of_render = |manifest: &Manifest| {
        let mut texts = Vec::from_iter(manifest.objects.iter().chain(&manifest.hooks).map(|object| &object.text));
        texts.sort_unstable();
        salted(&digest(texts))
    };
    match situation.goal() {
        // What a rollback holds is what it leaves.
        _ if situation.intent.cause() == Cause::Rollback => vec![of_render(&situation.base)],
        Goal::Absent => vec![salted("uninstalled")],
        Goal::Present | Goal::Revision(_) => {
            let render = situation.render.map(|_| of_render(&situation.wanted));
            [salted(&situation.inputs)].into_iter().chain(render).collect()
        }
    }
}

/// The entry whose change a person has taken back, if `situation` would make that change again. `journal` is oldest first.
pub fn hold<'a>(journal: &'a [Header], situation: &Situation) -> Option<&'a Header> {
    let since_last_change = journal.iter().rev().take_while(|header| !header.stands());
    let mut held = since_last_change.filter(|header| header.held);
    held.find(|header| change_digests(&header.run, situation).iter().any(|digest| header.change.contains(digest)))
}

/// The entry that an earlier job of `run` has begun, if the release has seen nothing else since. That job may have died
/// on its way back.
pub fn unfinished<'a>(journal: &'a [Header], run: &str, history: &History) -> Option<&'a Header> {
    let newest = journal.iter().rfind(|header| header.is_a_change())?;
    let is_undisturbed = super::rollback::later_work(newest, history).is_none();
    let is_open = newest.stands() || matches!(newest.undoing, Undoing::Begun(_)) && !newest.held;
    (newest.run == run && is_open && newest.deed != Deed::Destroy && is_undisturbed).then_some(newest)
}

/// Whether `situation` is no retry and no further share of `run`: that has deployed something else here, or is over.
pub fn is_another_run(journal: &[Header], run: &str, situation: &Situation) -> bool {
    let mut changes = journal.iter().rev().filter(|header| header.is_a_change());
    match changes.next() {
        Some(newest) if newest.run == run => newest.change.first() != change_digests(run, situation).first(),
        _ => changes.any(|header| header.run == run),
    }
}

/// The entries that say that a wave of `run` has failed, or has been undone, in one of `environments`. Newest first.
pub fn signs_of_failure<'a>(journal: &'a [Header], run: &str, environments: &[String]) -> Vec<&'a Header> {
    let mut seen = HashSet::new();
    let own = journal.iter().rev().filter(|header| header.run == run && environments.contains(&header.environment));
    own.filter(|header| !header.is_a_change() || seen.insert(&header.release) && header.undoing != Undoing::NotBegun)
        .collect()
}

/// The numbers of the entries that go when `new` is stored.
pub fn outdated(journal: &[Header], new: &Header, history: &History, now: Timestamp) -> Vec<u32> {
    let is_outdated = |(age, header): &(usize, &Header)| {
        let is_trimmed =
            header.deed == Deed::Deploy && header.serving.is_some_and(|number| history.get(number).is_none());
        new.deed == Deed::Destroy
            || age + 1 >= MOST_ENTRIES
            || now.duration_since(header.stored_at) > LONGEST_LIFE
            || is_trimmed && !header.held
    };
    journal.iter().rev().enumerate().filter(is_outdated).map(|(_, header)| header.number).collect()
}

impl Entry {
    pub fn former(&self, id: &ObjectRef) -> Option<&Former> {
        self.objects.iter().chain(&self.bystanders).find(|former| former.id == *id)
    }

    pub fn touched(&self) -> impl Iterator<Item = &ObjectRef> {
        self.objects.iter().map(|former| &former.id).chain(&self.created)
    }

    /// Whether a quota with this much `room` can spare the journal, also once the change has created its objects.
    pub fn fits_in(&self, room: i64, kind: &str) -> bool {
        let new = self.created.iter().filter(|id| id.is("", kind)).count();
        room.saturating_sub_unsigned(new as u64) >= QUOTA_RESERVE
    }

    /// Adds what a later look, or a later job of the run, is about to change. Where the run began stays.
    pub fn extend(&mut self, later: Self) {
        let known: HashSet<ObjectRef> = self.touched().cloned().collect();
        for former in later.objects {
            match self.objects.iter_mut().find(|own| own.id == former.id) {
                Some(own) => {
                    let new = Vec::from_iter(former.written.into_iter().filter(|one| !own.written.contains(one)));
                    own.written.extend(new);
                }
                // Once helm has run, the live object may be the run's own work.
                None if known.contains(&former.id)
                    || later.header.newest != self.header.newest && former.is_of(&self.header.release) => {}
                None => self.objects.push(former),
            }
        }
        self.created.extend(later.created.into_iter().filter(|id| !known.contains(id)));
        let missing = later.missing.into_iter().filter(|id| !known.contains(id) && !self.missing.contains(id));
        self.missing.extend(Vec::from_iter(missing));
        let lost = Vec::from_iter(later.lost.into_iter().filter(|id| !self.lost.contains(id)));
        self.lost.extend(lost);
        let bystanders = Vec::from_iter(later.bystanders.into_iter().filter(|one| self.former(&one.id).is_none()));
        self.bystanders.extend(bystanders);

        self.lasting = self.lasting.take().or(later.lasting);
        self.record = self.record.take().or(later.record);
        (self.header.deed, self.header.change) = (later.header.deed, later.header.change);
        self.header.atomic |= later.header.atomic;
        self.header.undoing = Undoing::NotBegun;
    }

    /// Gives up what it can best do without. Returns whether there was anything.
    pub fn shrink(&mut self) -> bool {
        let chart = self.record.as_mut().and_then(|record| record.release.get_mut("chart")?.as_object_mut());
        // Helm rolls back without these.
        if chart.is_some_and(|chart| chart.remove("templates").is_some() | chart.remove("files").is_some()) {
            return true;
        }
        if !std::mem::take(&mut self.bystanders).is_empty() || self.lasting.take().is_some() {
            return true;
        }
        let largest =
            self.objects.iter_mut().filter(|one| !one.live.is_null()).max_by_key(|one| one.live.to_string().len());
        if let Some(limit) = largest.map(|one| one.live.to_string().len() / 4) {
            for former in self.objects.iter_mut().filter(|one| one.live.to_string().len() >= limit) {
                (former.live, former.written, former.served) = Default::default();
            }
            return true;
        }
        self.manifest.take().is_some()
    }
}

impl Former {
    pub fn is_replaced_by_hook(&self) -> bool {
        self.written.iter().any(|sent| LiveObject::from(sent.clone()).is_hook())
    }

    pub fn is_of(&self, release: &Owner) -> bool {
        LiveObject::from(self.live.clone()).release().as_ref() == Some(release)
    }
}
