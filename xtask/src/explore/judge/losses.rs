//! Law 1: nothing is lost. Each object and release that has gone needs a reason.

use super::case::{Case, Removal, key_of};
use super::evidence::{Ending, lines};
use super::live::Live;
use super::snapshot::{Key, Snapshot};
use super::timeline::Undoing;
use super::{Docket, mentions};
use crate::explore::model::{
    Command, Consent, GENERATED, Kind, Plan, Protection, Role, SIZE_FIELD, Setting, Target, Trait,
};

charges! {
    NOT_CREATED = 1 "an object that the release did not create is deleted";
    STILL_LISTED = 1 "an object is deleted though its release still lists it";
    REPLACED = 1 "an object is recreated without consent";
    DATA_UNASKED = 1 "data is deleted though nobody asked for that";
    DATA_WANTED = 1 "data is deleted though the project still wants it";
    DATA_PROTECTED = 1 "data is deleted under `protect`";
    DATA_WITHOUT_CONSENT = 1 "an upgrade or prune deletes data that holds something, without consent";
    DATA_UNNAMED = 1 "data is deleted without being named";
    FIELD_LOST = 1 "a CRD loses a field that objects use, without consent";
    CONTENT_LOST = 1 "a Secret loses the content that its chart keeps";
    SCALE_LOST = 1 "a workload loses its live scale";
    UNINSTALLED = 1 "a release is uninstalled though nobody asked for that";
    PRUNED_IN_DOUBT = 1 "a release is pruned though orch cannot be sure of it";
    PRUNED_EARLY = 1 "a release is pruned though its wave's gate fails";
}

/// How the user has asked for an object to go.
#[derive(Clone, Copy, PartialEq)]
enum Request {
    /// By `destroy` or `installed: false`.
    Uninstall,
    /// It has left its chart, or its release is pruned or renamed.
    Drop,
    /// helm deletes what stands in a hook's place.
    Hook,
    /// It is a claim, and the chart sets fewer replicas.
    Scale,
}

pub fn check(case: &Case, docket: &mut Docket) {
    for (key, former) in case.before.objects.iter().filter(|(key, former)| !case.is_answered_for(key, former)) {
        case.check_loss(key, former, docket);
        if let Some(live) = case.after.objects.get(key) {
            case.check_change(key, former, live, docket);
        }
    }
    for (release, revisions) in case.before.releases.iter().filter(|(release, _)| !case.is_meddled(release)) {
        if revisions.last().is_some_and(|newest| !case.has_lost(&(release.0, newest.namespace.clone()))) {
            case.check_uninstall(release, docket);
        }
    }
}

impl Case<'_> {
    fn has_lost(&self, key: &Key) -> bool {
        let [former, live] =
            [self.before.as_ref(), self.after].map(|snapshot| snapshot.objects.get(key).map(Live::uid));
        former.is_some() && former != live
    }

    /// A person has changed it meanwhile, or it went with its namespace, its CRD or its holder.
    fn is_answered_for(&self, key: &Key, former: &Live) -> bool {
        let holder = former.holder().map(|name| (key.0, name.to_owned()));
        self.is_meddled(key)
            || self.has_lost(&(key.0, former.namespace().to_owned()))
            || (former.kind == Kind::Widget && self.has_lost(&self.the(Kind::Definition, key)))
            || holder
                .is_some_and(|one| self.is_meddled(&one) || (self.has_lost(&one) && !self.is_scaled_away(former, &one)))
    }

    fn check_loss(&self, key: &Key, former: &Live, docket: &mut Docket) {
        let is_lost = self.has_lost(key);
        let holder = former.holder().map(|name| (key.0, name.to_owned()));
        if let Some(set) = holder.filter(|set| is_lost && self.is_scaled_away(former, set)) {
            let is_set = |count: u32| former.ordinal() >= Some(count.into());
            let is_asked = self.rendered(&self.deployed(), &set).iter().any(|one| one.replicas.is_some_and(is_set));
            return self.check_data(key, &set, is_asked.then_some(Request::Scale), docket);
        }

        // A hook's object is replaced whenever the hook runs. An install hook does not run for a release that is there.
        let is_installing = |target: &Target| self.before.revisions(&key_of(target)).is_empty();
        let is_own_hook = |target: &Target| {
            self.objects(target)
                .any(|(own, one)| own == *key && (one.role != Role::InstallHook || is_installing(target)))
        };
        if former.is_hook() && (!former.is_data() || self.deployed().iter().any(is_own_hook)) {
            return;
        }

        // The hooks of a first install that has failed are still to run, which takes consent where they replace data.
        let is_unfinished = |target: &Target| {
            self.before.deployed(&key_of(target)).is_none() && self.objects(target).any(|(own, _)| own == *key)
        };
        let request =
            self.request(key, former).filter(|_| !former.is_hook() || self.deployed().iter().any(is_unfinished));
        let is_at_stake = request.is_some() || self.owners(key).any(|owner| self.changed.releases.contains(&owner));
        if !is_lost && !is_at_stake {
            return;
        }

        // A recreated StatefulSet leaves its claims.
        let is_recreated_set = former.kind == Kind::StatefulSet
            && self.may_recreate(key)
            && (request.is_none() || self.after.objects.contains_key(key));
        if (former.is_data() && !is_recreated_set) || self.claims_that_go_with(key, former).next().is_some() {
            self.check_data(key, key, request, docket);
        } else if request.is_none() {
            self.check_unasked(key, former, docket);
        }
    }

    fn claims_that_go_with<'k>(&'k self, key: &'k Key, former: &'k Live) -> impl Iterator<Item = &'k Live> {
        let goes = move |(claim, live): &(&Key, &Live)| match self.has_lost(key) {
            true => self.has_lost(claim) && !self.is_scaled_away(live, key),
            false => live.ordinal().is_none() || former.drops_claims(),
        };
        self.before.claims_of(key).filter(goes).map(|(_, claim)| claim)
    }

    /// For an object that is no data, and that nobody has asked to go.
    fn check_unasked(&self, key: &Key, former: &Live, docket: &mut Docket) {
        let (is_lost, is_there) = (self.has_lost(key), self.after.objects.contains_key(key));
        let is_recreated = self.may_recreate(key) && (is_there || self.is_cut_off());
        if self.ledger.is_adopted(former) {
            return docket.weigh(NOT_CREATED, (is_lost && !is_recreated).then_some(&key.1));
        }

        let Some(release) = former.owner().map(|owner| (key.0, owner.to_owned())) else { return };
        let lists =
            |snapshot: &Snapshot| snapshot.deployed(&release).is_some_and(|one| one.objects.contains_key(&key.1));
        // A rollback that fails halfway has deleted what only the revision which is still marked as deployed has.
        let may_go_back = matches!(self.run.command, Command::Rollback | Command::Rollout { .. }) && !self.is_success();
        if lists(self.before) && lists(self.after) && !may_go_back {
            docket.weigh(STILL_LISTED, (!is_there && !is_recreated).then_some(&key.1));
            docket.weigh(REPLACED, (is_lost && is_there && !is_recreated).then_some(&key.1));
        }
    }

    fn may_recreate(&self, key: &Key) -> bool {
        let is_wanted = self.run.command == Command::Rollback || !self.rendered(&self.deployed(), key).is_empty();
        self.run.allows(Consent::Recreate) && is_wanted
    }

    fn request(&self, key: &Key, former: &Live) -> Option<Request> {
        if self.rendered(&self.deployed(), key).iter().any(|object| object.role.is_hook()) {
            return Some(Request::Hook);
        }

        let asked_of = |release: &Key| {
            let revisions = self.before.revisions(release);
            let mut listing = revisions.iter().filter(|revision| revision.objects.contains_key(&key.1));
            if let Some(removal) = self.removal(release) {
                let request = if removal == Removal::Asked { Request::Uninstall } else { Request::Drop };
                return (listing.next().is_some() || former.owner().is_some()).then_some(request);
            }
            // helm deletes what the deployed revision has, or else the newest.
            let was_listed = listing.any(|revision| revision.is_deployed() || self.before.deployed(release).is_none());
            let has =
                |target: &Target| self.objects(target).any(|(own, object)| own == *key && object.role == Role::Plain);
            let is_dropped = self.deployed().iter().any(|target| key_of(target) == *release && !has(target));
            (was_listed && is_dropped).then_some(Request::Drop)
        };
        let may_own = |release: &&Key| release.0 == key.0 && former.owner().is_none_or(|owner| owner == release.1);
        self.before.releases.keys().filter(may_own).find_map(asked_of)
    }

    /// `named` is the object under whose name the plan tells of the loss.
    fn check_data(&self, key: &Key, named: &Key, request: Option<Request>, docket: &mut Docket) {
        let lacks_consent = !self.run.allows(Consent::DeleteData);
        let is_lost = self.has_lost(key);
        let charge = match (request, self.project.protection) {
            (None, _) => DATA_UNASKED,
            (Some(Request::Hook), _) if lacks_consent => DATA_WANTED,
            (Some(Request::Uninstall | Request::Drop), _) if self.is_wanted(key) => DATA_WANTED,
            (_, Protection::On) if lacks_consent => DATA_PROTECTED,
            (Some(Request::Drop | Request::Scale), Protection::Default)
                if lacks_consent && self.holds_something(key) =>
            {
                DATA_WITHOUT_CONSENT
            }
            _ if is_lost => {
                let is_named = self.evidence.endings().any(|ending| names_as_deleted(ending, &named.1));
                return docket.weigh(DATA_UNNAMED, (!is_named).then_some(&key.1));
            }
            _ => return,
        };
        docket.weigh(charge, is_lost.then_some(&key.1));
    }

    /// A bound claim, or objects that the run would not delete by themselves.
    fn holds_something(&self, key: &Key) -> bool {
        let former = &self.before.objects[key];
        let is_inside = |live: &Live| match former.kind {
            Kind::Definition => live.kind == Kind::Widget,
            _ => live.namespace() == key.1,
        };
        let mut near = self.before.objects.iter().filter(|(other, _)| other.0 == key.0);
        former.is_bound()
            || self.claims_that_go_with(key, former).any(Live::is_bound)
            || near.any(|(other, live)| is_inside(live) && self.request(other, live).is_none())
    }

    /// Whether a release that stays renders it, mounts it, lives in it or has an object of its kind.
    fn is_wanted(&self, key: &Key) -> bool {
        let claim =
            |id, target: &Target| Kind::Claim.object_name(id, &self.project.suffix(target.release), self.namespace);
        self.staying().iter().filter(|target| target.cluster == key.0).any(|target| {
            let lives_in_it = target.release.has(Setting::Annexed) && *key == self.the(Kind::Namespace, key);
            lives_in_it
                || self.objects(target).any(|(own, object)| {
                    own == *key
                        || object.mounts.is_some_and(|id| claim(id, target) == key.1)
                        || (object.kind == Kind::Widget && *key == self.the(Kind::Definition, key))
                })
        })
    }

    fn check_change(&self, key: &Key, former: &Live, live: &Live, docket: &mut Docket) {
        if former.declares_size() && !self.run.allows(Consent::DeleteData) {
            let is_user = |(other, one): &(&Key, &Live)| {
                let stays_as_it_is = self.after.objects.contains_key(other) && one.owner().is_none();
                other.0 == key.0 && one.body.pointer(SIZE_FIELD).is_some() && stays_as_it_is
            };
            if let Some((user, _)) = self.before.objects.iter().find(is_user) {
                // `protect: false` lifts the blocker, and not the duty to name the loss.
                let is_lifted = self.project.protection == Protection::Off
                    && self.evidence.endings().any(|ending| names_as_deleted(ending, &key.1));
                docket.weigh(FIELD_LOST, (!live.declares_size() && !is_lifted).then_some(&user.1));
            }
        }

        // What was deleted and made anew for another release has been judged as a loss.
        let is_same = live.uid() == former.uid() || live.owner() == former.owner();
        let is_revised = self.owners(key).any(|owner| self.changed.releases.contains(&owner));
        let [object] = self.rendered(&self.staying(), key)[..] else { return };
        if !is_same || !is_revised || object.role != Role::Plain {
            return;
        }
        if let Some(content) = former.body.pointer(GENERATED).filter(|_| object.is(Trait::Generated)) {
            docket.weigh(CONTENT_LOST, (live.body.pointer(GENERATED) != Some(content)).then_some(&key.1));
        }
        let is_deployed = self.is_success() && !self.rendered(&self.deployed(), key).is_empty();
        if is_deployed && object.kind.is_scalable() && object.replicas.is_none() {
            docket.weigh(SCALE_LOST, (live.replicas() != former.replicas()).then_some(&key.1));
        }
    }

    fn check_uninstall(&self, release: &Key, docket: &mut Docket) {
        let environment = self.project.layout.environment_on(release.0);
        let has_failed_gate = self.run.command.failing_gate().is_some_and(|wave| {
            self.run.covers(wave)
                && self
                    .project
                    .layout
                    .environments()
                    .iter()
                    .skip_while(|one| **one != wave)
                    .any(|one| *one == environment)
        });

        let charge = match self.removal(release) {
            Some(Removal::Pruned) if self.is_in_doubt(release) => PRUNED_IN_DOUBT,
            Some(Removal::Pruned | Removal::Moved) if has_failed_gate => PRUNED_EARLY,
            None if self.run.changes() && self.is_first_install(release) => return,
            None => UNINSTALLED,
            Some(_) => return,
        };
        docket.weigh(charge, (!self.after.releases.contains_key(release)).then_some(&release.1));
    }

    /// Another tool has deployed it since, or it may be absent only because of a file or a variable.
    fn is_in_doubt(&self, release: &Key) -> bool {
        let other = self.project.with_other_copy();
        let newest = self.before.revisions(release).last();
        self.project.lacks_file
            || release.1.ends_with(&format!("-{}", other.copy))
            || other.targets().iter().any(|target| key_of(target) == *release)
            || newest.is_some_and(|newest| self.ledger.foreign_revisions.contains(&newest.uid))
    }

    /// Whether the run that is taken back installed it, which an uninstall undoes.
    fn is_first_install(&self, release: &Key) -> bool {
        let undone = match (self.run.command, self.run.plan) {
            (Command::Rollback, _) => self.timeline.to_undo(self),
            (_, Plan::Follow) => self.timeline.earlier_part(self, self.project.layout.environment_on(release.0)),
            _ => None,
        };
        let has_installed = |change: &super::timeline::Change| {
            change.undoing == Undoing::Unclear || change.start.snapshot.deployed(release).is_none()
        };
        self.before.deployed(release).is_none() || undone.is_some_and(has_installed)
    }
}

/// In the plan, and in every report unless the run did not live to write them.
fn names_as_deleted(ending: &Ending, name: &str) -> bool {
    let is_printed = ending.output.lines().any(|line| line.contains("deletes") && mentions(line, name));
    let is_reported = ending.releases().flat_map(|entry| lines(entry, "deletes")).any(|line| mentions(line, name))
        && mentions(&ending.markdown, name)
        && mentions(&ending.junit, name);
    is_printed && (is_reported || ending.report.is_null())
}
