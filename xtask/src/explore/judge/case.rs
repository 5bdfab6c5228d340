//! One run before the judge, and the questions that several laws ask about it.

use std::rc::Rc;

use super::differences::Differences;
use super::evidence::{Ending, Evidence};
use super::ledger::Ledger;
use super::live::Live;
use super::pipeline::{Pipeline, Review};
use super::snapshot::{Key, Revision, Snapshot};
use super::timeline::Timeline;
use crate::explore::model::{Command, Flag, Harm, Kind, Object, Part, Plan, Project, Run, Target, Trait};

/// More strikes than this may outlast a client's retries.
const PASSING_STRIKES: usize = 2;

/// The judge's own records are as they were before the run.
pub struct Case<'a> {
    pub run: &'a Run,
    pub project: &'a Project,
    pub namespace: &'a str,
    pub evidence: &'a Evidence,
    pub before: &'a Rc<Snapshot>,
    pub after: &'a Snapshot,
    /// Between `before` and `after`.
    pub changed: Differences,
    /// What a person did while the run waited.
    pub meddled: Differences,
    pub ledger: &'a Ledger,
    pub timeline: &'a Timeline,
    pub pipeline: &'a Pipeline,
}

/// Why a run may uninstall a release.
#[derive(Clone, Copy, PartialEq)]
pub enum Removal {
    Asked,
    Moved,
    Pruned,
}

impl<'a> Case<'a> {
    /// The releases that the run is about. A shard says which are its own.
    pub fn selected(&self) -> Vec<Target<'a>> {
        let share = matches!(self.run.part, Part::Shard(_)).then(|| self.evidence.ending.names());
        let mut targets = self.project.targets();
        targets.retain(|target| {
            self.run.covers(target.environment)
                && self.run.only.is_none_or(|id| id == target.release.id)
                && share.as_ref().is_none_or(|share| share.contains(&target.name))
        });
        targets
    }

    /// A rollback covers the selected releases under their former names too.
    pub fn selected_under_any_name(&self) -> Vec<Key> {
        let mut names = Vec::new();
        for target in self.selected() {
            let moves = self.project.moves().filter(|(_, successor)| successor.id == target.release.id);
            names.extend(moves.map(|(former, _)| (target.cluster, self.project.name(former))));
            names.push(key_of(&target));
        }
        names
    }

    /// Those that it is to install or upgrade.
    pub fn deployed(&self) -> Vec<Target<'a>> {
        self.selected().into_iter().filter(|target| self.run.deploys() && target.is_installed()).collect()
    }

    pub fn objects(&self, target: &Target<'a>) -> impl Iterator<Item = (Key, &'a Object)> + use<'a> {
        let (cluster, suffix, namespace) = (target.cluster, self.project.suffix(target.release), self.namespace);
        let key = move |object: &Object| (cluster, object.kind.object_name(object.id, &suffix, namespace));
        target.release.objects.iter().map(move |object| (key(object), object))
    }

    /// The history's CRD or second namespace, on the cluster of `near`.
    pub fn the(&self, kind: Kind, near: &Key) -> Key {
        (near.0, kind.object_name(0, "", self.namespace))
    }

    /// The object as the charts of `targets` have it. Two may, by the user's mistake.
    pub fn rendered(&self, targets: &[Target<'a>], key: &Key) -> Vec<&'a Object> {
        let objects = targets.iter().flat_map(|target| self.objects(target));
        objects.filter(|(own, _)| own == key).map(|(_, object)| object).collect()
    }

    pub fn is_contested(&self, key: &Key) -> bool {
        self.rendered(&self.staying(), key).len() > 1
    }

    /// The releases that the object names before and after the run.
    pub fn owners(&self, key: &Key) -> impl Iterator<Item = Key> + use<'a> {
        let owner = |snapshot: &Snapshot| Some((key.0, snapshot.objects.get(key)?.owner()?.to_owned()));
        [owner(self.before), owner(self.after)].into_iter().flatten()
    }

    /// The releases of the project that are to be there after the run, selected or not.
    pub fn staying(&self) -> Vec<Target<'a>> {
        let stays = |target: &Target| target.is_installed() && self.removal(&key_of(target)).is_none();
        self.project.targets().into_iter().filter(stays).collect()
    }

    pub fn removal(&self, release: &Key) -> Option<Removal> {
        let selected = self.selected().into_iter().find(|target| key_of(target) == *release);
        let is_named = self.project.targets().iter().any(|target| key_of(target) == *release);
        match self.run.command {
            _ if !self.run.changes() || !self.run.covers(self.project.layout.environment_on(release.0)) => None,
            Command::Rollback => None,
            Command::Destroy if selected.is_some() => Some(Removal::Asked),
            _ if selected.is_some_and(|target| !target.is_installed()) => Some(Removal::Asked),
            _ if self.is_moved(release) => Some(Removal::Moved),
            _ => (self.run.has(Flag::Prune) && !is_named).then_some(Removal::Pruned),
        }
    }

    pub fn is_moved(&self, release: &Key) -> bool {
        self.project.moves().any(|(former, _)| self.project.name(former) == release.1)
    }

    /// The revisions of a release that the run has made, and that are still there.
    pub fn made(&self, release: &Key) -> Vec<&'a Revision> {
        let has =
            |snapshot: &Snapshot, new: &Revision| snapshot.revisions(release).iter().any(|old| old.uid == new.uid);
        let is_by_person = |new| {
            self.evidence.meddling.as_ref().is_some_and(|person| has(&person.after, new) && !has(&person.before, new))
        };
        let revisions = self.after.revisions(release).iter().map(AsRef::as_ref);
        revisions.filter(|revision| !has(self.before, revision) && !is_by_person(revision)).collect()
    }

    /// Also one that is gone again.
    pub fn has_written_revision(&self, release: &Key) -> bool {
        let mut new = self.evidence.writes.iter().filter(|write| write.makes_revision());
        new.any(|write| (write.cluster, write.release()) == (release.0, Some(&release.1)))
    }

    /// Whether a person has changed the object or release during the run, or the release that it belongs to.
    pub fn is_meddled(&self, key: &Key) -> bool {
        let releases = &self.meddled.releases;
        self.meddled.has_object(key)
            || releases.contains(key)
            || self.owners(key).any(|owner| releases.contains(&owner))
    }

    /// A run that has failed may have scaled down as its chart says, and up again on its way back.
    pub fn is_scaled_away(&self, claim: &Live, holder: &Key) -> bool {
        let scale = self.after.objects.get(holder).and_then(Live::replicas);
        let tried = self.rendered(&self.deployed(), holder).into_iter().filter(|_| !self.is_success());
        let mut scales = scale.into_iter().chain(tried.filter_map(|set| set.replicas.map(u64::from)));
        scale.is_some() && scales.any(|scale| claim.ordinal() >= Some(scale))
    }

    /// The saved plan that the run follows.
    pub fn review(&self) -> Option<&'a Review> {
        self.pipeline.review.as_ref().filter(|_| self.run.plan == Plan::Follow)
    }

    /// Nothing befell the run but a few failed reads, which orch must repeat.
    pub fn is_calm(&self) -> bool {
        let strikes = &self.evidence.strikes;
        let is_passing = strikes.iter().all(|strike| strike.is_read_by_orch && strike.harm != Harm::ExpiredToken);
        self.evidence.upset.is_none() && self.evidence.rival.is_none() && is_passing && strikes.len() <= PASSING_STRIKES
    }

    /// The run may have been unable to finish what it had begun, or to take it back.
    pub fn is_cut_off(&self) -> bool {
        let strikes = &self.evidence.strikes;
        let lasts = |address: &str| strikes.iter().filter(|strike| strike.address == address).count() > 8;
        self.evidence.upset.is_some() || strikes.iter().any(|one| one.harm == Harm::ExpiredToken || lasts(&one.address))
    }

    /// Every run of the step claims success.
    pub fn is_success(&self) -> bool {
        self.evidence.endings().all(Ending::is_success)
    }

    /// Whether a chart of the run has an object with that trait.
    pub fn deploys_what_is(&self, bad: Trait) -> bool {
        self.deployed().iter().any(|target| target.release.has_object_that_is(bad))
    }
}

pub fn key_of(target: &Target) -> Key {
    (target.cluster, target.name.clone())
}
