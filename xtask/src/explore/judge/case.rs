//! One run before the judge, and the questions that several laws ask about it.

use super::evidence::Evidence;
use super::ledger::Ledger;
use super::snapshot::{Key, Revision, Snapshot};
use crate::explore::model::{Command, Flag, Harm, Object, Project, Run, Target, Trait};

/// More strikes than this may outlast a client's retries.
const PASSING_STRIKES: usize = 2;

pub struct Case<'a> {
    pub run: &'a Run,
    pub project: &'a Project,
    pub namespace: &'a str,
    pub evidence: &'a Evidence,
    pub before: &'a Snapshot,
    pub after: &'a Snapshot,
    /// As it was before the run.
    pub ledger: &'a Ledger,
}

/// Why a run may uninstall a release.
#[derive(Clone, Copy, PartialEq)]
pub enum Removal {
    Asked,
    Moved,
    Pruned,
}

impl<'a> Case<'a> {
    /// The releases that the run is about.
    pub fn selected(&self) -> Vec<Target<'a>> {
        let mut targets = self.project.targets();
        targets.retain(|target| {
            (self.run.command.is_rollout() || target.environment == self.run.environment)
                && self.run.only.is_none_or(|id| id == target.release.id)
        });
        targets
    }

    /// Those that it is to install or upgrade.
    pub fn deployed(&self) -> Vec<Target<'a>> {
        self.selected().into_iter().filter(|target| self.run.command.deploys() && target.is_installed()).collect()
    }

    pub fn objects(&self, target: &Target<'a>) -> impl Iterator<Item = (Key, &'a Object)> + use<'a> {
        let (cluster, suffix, namespace) = (target.cluster, self.project.suffix(target.release), self.namespace);
        let key = move |object: &Object| (cluster, object.kind.object_name(object.id, &suffix, namespace));
        target.release.objects.iter().map(move |object| (key(object), object))
    }

    /// The object as the charts of `targets` have it. Two may, by the user's mistake.
    pub fn rendered(&self, targets: &[Target<'a>], key: &Key) -> Vec<&'a Object> {
        let objects = targets.iter().flat_map(|target| self.objects(target));
        objects.filter(|(own, _)| own == key).map(|(_, object)| object).collect()
    }

    /// The releases of the project that are to be there after the run, selected or not.
    pub fn staying(&self) -> Vec<Target<'a>> {
        let stays = |target: &Target| target.is_installed() && self.removal(&key_of(target)).is_none();
        self.project.targets().into_iter().filter(stays).collect()
    }

    pub fn removal(&self, release: &Key) -> Option<Removal> {
        let selected = self.selected().into_iter().find(|target| key_of(target) == *release);
        let is_moved = self.project.moves().any(|(former, _)| self.project.name(former) == release.1);
        let is_named = self.project.targets().iter().any(|target| key_of(target) == *release);
        match self.run.command {
            Command::Destroy if selected.is_some() => Some(Removal::Asked),
            Command::Destroy => is_moved.then_some(Removal::Moved),
            command if !command.deploys() => None,
            _ if selected.is_some_and(|target| !target.is_installed()) => Some(Removal::Asked),
            _ if is_moved => Some(Removal::Moved),
            _ => (self.run.has(Flag::Prune) && !is_named).then_some(Removal::Pruned),
        }
    }

    /// The revisions of a release that the step has made.
    pub fn made(&self, release: &Key) -> Vec<&'a Revision> {
        let is_new = |revision: &&Revision| !self.before.revisions(release).iter().any(|old| old.uid == revision.uid);
        self.after.revisions(release).iter().map(AsRef::as_ref).filter(is_new).collect()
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
        self.evidence.endings().all(|ending| ending.is_success())
    }

    /// Whether the charts or the cluster hold something that cannot work.
    pub fn is_doomed(&self) -> bool {
        let is_bad =
            |target: &Target| [Trait::Broken, Trait::Invalid].iter().any(|bad| target.release.has_object_that_is(*bad));
        self.deployed().iter().any(is_bad)
    }
}

pub fn key_of(target: &Target) -> Key {
    (target.cluster, target.name.clone())
}
