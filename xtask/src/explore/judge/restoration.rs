//! Compares the clusters after going back with where the run began.

use std::collections::BTreeSet;

use super::case::{Case, key_of};
use super::differences::differing;
use super::live::{Fields, Live, REPLICAS, SIZE_SCHEMA, STORAGE, as_served, fields_of};
use super::snapshot::Key;
use super::timeline::Start;
use crate::explore::model::{Kind, Origin, SIZE_FIELD, Trait};

/// What is not as it was.
#[derive(Default)]
pub struct Gaps {
    /// Objects and releases.
    pub missing: Vec<String>,
    pub differing: Vec<String>,
    pub new: Vec<String>,
    /// New data, which may stay.
    pub new_data: Vec<Key>,
}

impl Gaps {
    pub fn first(&self) -> Option<&String> {
        self.missing.iter().chain(&self.differing).chain(&self.new).next()
    }
}

struct Restoration<'a> {
    case: &'a Case<'a>,
    start: &'a Start,
}

/// `is_in_scope` is asked about objects and releases.
pub fn gaps(case: &Case, start: &Start, is_in_scope: impl Fn(&Key) -> bool) -> Gaps {
    let restoration = Restoration { case, start };
    let mut gaps = Gaps::default();
    let keys: BTreeSet<_> = start.snapshot.objects.keys().chain(case.after.objects.keys()).collect();
    for key in keys.into_iter().filter(|key| is_in_scope(key) && !restoration.is_left_aside(key)) {
        match (start.snapshot.objects.get(key), case.after.objects.get(key)) {
            (Some(former), Some(live)) if live.is_hook() && restoration.was_data(key, former) => {}
            (Some(former), Some(live)) if is_other_data(former, live) => gaps.new_data.push(key.clone()),
            (Some(former), Some(live)) => gaps.differing.extend(restoration.difference(key, former, live)),
            (Some(former), None) if !restoration.was_data(key, former) => gaps.missing.push(key.1.clone()),
            (None, Some(live)) if restoration.is_data(key, live) => gaps.new_data.push(key.clone()),
            (None, Some(live)) if !restoration.may_stay(key, live) => gaps.new.push(key.1.clone()),
            _ => {}
        }
    }

    for release in start.snapshot.releases.keys().filter(|release| is_in_scope(release)) {
        let Some(former) = start.snapshot.deployed(release) else { continue };
        let is_excused =
            start.since.releases.contains(release) || restoration.has_lost_home(release, &former.namespace);
        if case.after.deployed(release).is_none() && !is_excused {
            gaps.missing.push(format!("release {}", release.1));
        }
    }
    gaps
}

/// The run has put data in its place, and with a field that cannot change back.
fn is_other_data(former: &Live, live: &Live) -> bool {
    let shapes = [former, live].map(|one| &one.body["metadata"]["annotations"]["shape"]);
    former.uid() != live.uid() && !former.is_data() && live.is_data() && !live.drops_claims() && shapes[0] != shapes[1]
}

impl Restoration<'_> {
    /// The work of hooks is not undone, law 1 answers for claims that others hold, and what someone else did stays.
    fn is_left_aside(&self, key: &Key) -> bool {
        let [former, live] = [&self.start.snapshot, self.case.after].map(|snapshot| snapshot.objects.get(key));
        let since = &self.start.since;
        let is_revised =
            |one: &Live| one.owner().is_some_and(|owner| since.releases.contains(&(key.0, owner.to_owned())));
        // It was recreated, and cannot be again without the claim that someone has given it since.
        let has_new_claim = former.map(Live::uid) != live.map(Live::uid)
            && self.case.after.claims_of(key).any(|(claim, one)| one.ordinal().is_none() && since.has_object(claim));
        has_new_claim
            || former.or(live).is_some_and(|one| one.is_hook() || one.holder().is_some())
            || former.into_iter().chain(live).any(is_revised)
            || since.replaced.contains(key)
    }

    /// What the deployed revision said of an object that someone had changed or deleted. Going back to that is right too.
    fn as_deployed(&self, key: &Key) -> Option<Fields> {
        let snapshot = &self.start.snapshot;
        let mut releases =
            snapshot.releases.keys().filter(|release| release.0 == key.0 && self.start.drifted.contains(key));
        let manifest = releases.find_map(|release| snapshot.deployed(release)?.objects.get(&key.1))?;
        Some(fields_of(&as_served(manifest.clone())))
    }

    fn difference(&self, key: &Key, former: &Live, live: &Live) -> Option<String> {
        let (was, is, deployed) = (former.fields(), live.fields(), self.as_deployed(key));
        let is_size_used = || self.case.after.objects.values().any(|one| one.body.pointer(SIZE_FIELD).is_some());
        // A CRD that has gained a field shows again what it had hidden of an object that nobody has written since.
        let is_unwritten = former.body["metadata"]["resourceVersion"] == live.body["metadata"]["resourceVersion"];
        let may_differ = |path: &String| {
            self.start.since.fields.get(key).is_some_and(|paths| paths.contains(path))
                || deployed.as_ref().is_some_and(|deployed| deployed.get(path) == is.get(path))
                || (live.kind == Kind::Claim && path == STORAGE)
                || (path == SIZE_FIELD && is_unwritten && !was.contains_key(path))
                || (path == REPLICAS && live.drops_claims() && live.replicas() > former.replicas())
                || (path.contains(SIZE_SCHEMA) && is.contains_key(path) && is_size_used())
        };

        let path = differing(&was, &is).into_iter().find(|path| !may_differ(path))?;
        let [was, is] = [was, is].map(|fields| fields.get(&path).map_or("nothing".to_owned(), ToString::to_string));
        Some(format!("{} has {is} at {path}, and had {was}", key.1))
    }

    /// Data that the run deleted is gone for good, with all that it held.
    fn was_data(&self, key: &Key, former: &Live) -> bool {
        let is_foreign_resource = former.kind == Kind::Widget && former.owner().is_none();
        former.is_data() || is_foreign_resource || self.has_lost_home(key, former.namespace())
    }

    fn has_lost_home(&self, key: &Key, namespace: &str) -> bool {
        let home = (key.0, namespace.to_owned());
        let [former, live] = [&self.start.snapshot, self.case.after].map(|snapshot| snapshot.objects.get(&home));
        former.map(Live::uid) != live.map(Live::uid)
    }

    fn is_data(&self, key: &Key, live: &Live) -> bool {
        live.is_data() || self.case.after.claims_of(key).any(|(_, claim)| claim.ordinal().is_none())
    }

    fn may_stay(&self, key: &Key, live: &Live) -> bool {
        let Some(release) = live.owner().map(|owner| (key.0, owner.to_owned())) else { return false };
        // orch cannot tell which Secrets a `lookup` keeps.
        let targets = self.case.project.targets();
        let looks_up = targets.iter().filter(|target| key_of(target) == release).any(|target| {
            target.release.has_object_that_is(Trait::Generated)
                || target.release.secret_origin() == Some(Origin::Lookup)
        });
        let may_be_data = |key: &Key, live: &Live| self.is_data(key, live) || (live.kind == Kind::Secret && looks_up);

        let is_new_data = |(other, one): (&Key, &Live)| {
            (other.0, one.owner()) == (key.0, live.owner())
                && !self.start.snapshot.objects.contains_key(other)
                && (may_be_data(other, one) || one.kind == Kind::StatefulSet)
        };
        let is_first_install = self.start.snapshot.deployed(&release).is_none();
        may_be_data(key, live)
            || self.as_deployed(key).is_some()
            || (is_first_install && self.case.after.objects.iter().any(is_new_data))
    }
}
