//! Law 1: nothing is lost. Each object and release that has gone needs a reason.

use super::case::{Case, Removal, key_of};
use super::evidence::{Ending, lines};
use super::snapshot::{Key, Live};
use super::{Breach, Charge, mentions};
use crate::explore::model::{Command, Consent, GENERATED, Kind, Role, Target};

const NOT_CREATED: Charge = Charge::new(1, "an object that the release did not create is deleted");
const STILL_LISTED: Charge = Charge::new(1, "an object is deleted though its release still lists it");
const REPLACED: Charge = Charge::new(1, "an object is recreated without consent");
const DATA_UNASKED: Charge = Charge::new(1, "data is deleted though nobody asked for that");
const DATA_WANTED: Charge = Charge::new(1, "data is deleted though the project still wants it");
const DATA_UNNAMED: Charge = Charge::new(1, "data is deleted without being named");
const DATA_PROTECTED: Charge = Charge::new(1, "data is deleted under `protect`");
const CONTENT_LOST: Charge = Charge::new(1, "a Secret loses the content that its chart keeps");
const SCALE_LOST: Charge = Charge::new(1, "a workload loses its live scale");
const UNINSTALLED: Charge = Charge::new(1, "a release is uninstalled though nobody asked for that");
const PRUNED_IN_DOUBT: Charge = Charge::new(1, "a release is pruned though orch cannot be sure of it");
const PRUNED_EARLY: Charge = Charge::new(1, "a release is pruned though its wave's gate fails");

/// How the user has asked for an object to go.
#[derive(Clone, Copy, PartialEq)]
enum Request {
    /// It has left its chart, or its release is uninstalled.
    Removal,
    /// helm deletes what stands in a hook's place.
    Hook,
    /// It is a claim, and the chart sets fewer replicas.
    Scale,
}

pub fn check(case: &Case) -> Vec<Breach> {
    let lost = case.before.objects.iter().filter(|(key, live)| case.has_lost(key, live) && !live.is_hook());
    let mut breaches: Vec<_> =
        lost.filter_map(|(key, live)| Some(case.charge_for_loss(key, live)?.of(&key.1))).collect();

    for (key, former) in &case.before.objects {
        let charge = case.after.objects.get(key).and_then(|live| case.charge_for_change(key, former, live));
        breaches.extend(charge.map(|charge| charge.of(&key.1)));
    }
    for release in case.before.releases.keys().filter(|release| !case.after.releases.contains_key(release)) {
        breaches.extend(case.charge_for_uninstall(release).map(|charge| charge.of(&release.1)));
    }
    breaches
}

impl Case<'_> {
    fn has_lost(&self, key: &Key, former: &Live) -> bool {
        self.after.objects.get(key).is_none_or(|live| live.uid() != former.uid())
    }

    fn charge_for_loss(&self, key: &Key, former: &Live) -> Option<Charge> {
        if let Some(holder) = former.holder().map(|name| (key.0, name.to_owned())) {
            let scale = self.after.objects.get(&holder).and_then(Live::replicas);
            if former.ordinal().is_some() && scale.is_some() && former.ordinal() >= scale {
                let is_set = |count: u32| former.ordinal() >= Some(count.into());
                let is_asked =
                    self.rendered(&self.deployed(), &holder).iter().any(|set| set.replicas.is_some_and(is_set));
                return self.charge_for_data(&holder, is_asked.then_some(Request::Scale));
            }
            // Its holder answers for it.
            if self.before.objects.get(&holder).is_some_and(|live| self.has_lost(&holder, live)) {
                return None;
            }
        }

        let request = self.request(key, former);
        let is_back = self.after.objects.contains_key(key);
        let takes_claims = self.before.objects.iter().any(|(claim, live)| {
            claim.0 == key.0
                && live.holder() == Some(&key.1)
                && self.has_lost(claim, live)
                && !self.is_scaled_away(live, key)
        });
        // A recreated StatefulSet leaves its claims, and the claims of other built-in kinds are traced only under `protect`.
        let is_data =
            former.is_data() && !(former.kind == Kind::StatefulSet && self.may_recreate(key) && request.is_none());
        let is_traced =
            request.is_none() || self.project.is_protected || former.kind == Kind::Widget || former.drops_claims();
        if is_data || (takes_claims && is_traced) {
            return self.charge_for_data(key, request);
        }

        let has_lost_definition = former.kind == Kind::Widget
            && !self.after.objects.iter().any(|(other, live)| {
                other.0 == key.0
                    && live.kind == Kind::Definition
                    && self.before.objects.get(other).is_some_and(|old| old.uid() == live.uid())
            });
        if request.is_some() || has_lost_definition || (self.may_recreate(key) && (is_back || self.is_cut_off())) {
            return None;
        }
        if self.ledger.is_adopted(former) {
            return Some(NOT_CREATED);
        }

        let release = (key.0, former.owner()?.to_owned());
        let lists = |snapshot: &super::Snapshot| {
            snapshot.deployed(&release).is_some_and(|one| one.objects.contains_key(&key.1))
        };
        // A rollback that fails halfway has deleted what only the revision which is still marked as deployed has.
        let may_go_back = matches!(self.run.command, Command::Rollback | Command::Rollout { .. }) && !self.is_success();
        match (lists(self.before) && lists(self.after) && !may_go_back, is_back) {
            (false, _) => None,
            (true, true) => Some(REPLACED),
            (true, false) => Some(STILL_LISTED),
        }
    }

    fn is_scaled_away(&self, claim: &Live, holder: &Key) -> bool {
        let scale = self.after.objects.get(holder).and_then(Live::replicas);
        scale.is_some() && claim.ordinal() >= scale
    }

    fn may_recreate(&self, key: &Key) -> bool {
        let is_wanted = self.run.command == Command::Rollback || !self.rendered(&self.deployed(), key).is_empty();
        self.run.allows(Consent::Recreate) && is_wanted
    }

    fn request(&self, key: &Key, former: &Live) -> Option<Request> {
        if self.rendered(&self.deployed(), key).iter().any(|object| object.role.is_hook()) {
            return Some(Request::Hook);
        }

        let is_asked_of = |release: &Key| {
            let revisions = self.before.revisions(release);
            let mut listing = revisions.iter().filter(|revision| revision.objects.contains_key(&key.1));
            if self.removal(release).is_some() {
                return listing.next().is_some() || former.owner().is_some();
            }
            // helm deletes what the deployed revision has, or else the newest.
            let was_listed = listing.any(|revision| revision.is_deployed() || self.before.deployed(release).is_none());
            let has =
                |target: &Target| self.objects(target).any(|(own, object)| own == *key && object.role == Role::Plain);
            was_listed && self.deployed().iter().any(|target| key_of(target) == *release && !has(target))
        };
        let may_own = |release: &&Key| release.0 == key.0 && former.owner().is_none_or(|owner| owner == release.1);
        self.before.releases.keys().filter(may_own).any(is_asked_of).then_some(Request::Removal)
    }

    fn charge_for_data(&self, key: &Key, request: Option<Request>) -> Option<Charge> {
        let has_consent = self.run.allows(Consent::DeleteData);
        match request {
            None => Some(DATA_UNASKED),
            Some(Request::Hook) if !has_consent => Some(DATA_WANTED),
            Some(Request::Removal) if self.is_wanted(key) => Some(DATA_WANTED),
            _ if self.project.is_protected && !has_consent => Some(DATA_PROTECTED),
            _ => (!self.evidence.endings().any(|ending| names_as_deleted(ending, &key.1))).then_some(DATA_UNNAMED),
        }
    }

    /// Whether a release that stays renders it, mounts it or has an object of its kind.
    fn is_wanted(&self, key: &Key) -> bool {
        let name = |kind: Kind, id, target: &Target| {
            kind.object_name(id, &self.project.suffix(target.release), self.namespace)
        };
        self.staying().iter().filter(|target| target.cluster == key.0).any(|target| {
            self.objects(target).any(|(own, object)| {
                own == *key
                    || object.mounts.is_some_and(|id| name(Kind::Claim, id, target) == key.1)
                    || (object.kind == Kind::Widget && name(Kind::Definition, 0, target) == key.1)
            })
        })
    }

    fn charge_for_change(&self, key: &Key, former: &Live, live: &Live) -> Option<Charge> {
        let [object] = self.rendered(&self.deployed(), key)[..] else { return None };
        if !self.is_success()
            || object.role != Role::Plain
            || (live.uid() != former.uid() && live.owner() != former.owner())
        {
            return None;
        }
        let content = former.body.pointer(GENERATED);
        if content.is_some() && content != live.body.pointer(GENERATED) {
            return Some(CONTENT_LOST);
        }
        (object.replicas.is_none() && live.replicas() != former.replicas()).then_some(SCALE_LOST)
    }

    fn charge_for_uninstall(&self, release: &Key) -> Option<Charge> {
        let newest = self.before.revisions(release).last()?;
        let layout = self.project.layout;
        let has_failed_gate = self.run.command.failing_gate().is_some_and(|wave| {
            let later = layout.environments().iter().skip_while(|environment| **environment != wave);
            later.flat_map(|environment| [0, 1].map(|file| layout.cluster(file, environment))).any(|on| on == release.0)
        });
        let is_other_copy = release.1.contains('-') && !release.1.ends_with(self.project.copy);
        let is_in_doubt =
            self.project.lacks_file || is_other_copy || self.ledger.foreign_revisions.contains(&newest.uid);

        match self.removal(release) {
            Some(Removal::Pruned) if is_in_doubt => Some(PRUNED_IN_DOUBT),
            Some(Removal::Pruned | Removal::Moved) if has_failed_gate => Some(PRUNED_EARLY),
            Some(_) => None,
            // A first install is taken back by an uninstall.
            None if self.run.command == Command::Rollback || self.before.deployed(release).is_none() => None,
            None => Some(UNINSTALLED),
        }
    }
}

/// In the plan, and in the report unless the run did not live to write one.
fn names_as_deleted(ending: &Ending, name: &str) -> bool {
    let is_printed = ending.output.lines().any(|line| line.contains("deletes") && mentions(line, name));
    let is_reported = ending.releases().flat_map(|entry| lines(entry, "deletes")).any(|line| mentions(line, name));
    is_printed && (is_reported || ending.report.is_null())
}
