//! Law 4: success means that it is there.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::case::{Case, Removal, key_of};
use super::evidence::Exit;
use super::snapshot::{Key, Live};
use super::{Breach, Charge};
use crate::explore::model::{ANY, Encoding, Flag, Kind, Object, Role, Target, Upset};

const NO_END: Charge = Charge::new(4, "orch crashes or does not end");
const NOT_DEPLOYED: Charge = Charge::new(4, "after a success, a release is not cleanly deployed");
const SKIPPED: Charge = Charge::new(4, "after a success, the deployed revision is not what the chart says");
const MISSING: Charge = Charge::new(4, "after a success, an object is missing");
const DIFFERS: Charge = Charge::new(4, "after a success, an object lacks what the chart says");
const RESIDUE: Charge = Charge::new(4, "after a success, an object keeps what the chart has dropped");
const HOOK_SKIPPED: Charge = Charge::new(4, "after a success, a chart's hook has not run");
const LEFTOVER: Charge = Charge::new(4, "after a success, an object of a failed revision is left");
const STILL_INSTALLED: Charge = Charge::new(4, "after a success, a release that was to go is still there");
const PANIC: Exit = Exit::Code(101);
/// Where a chart decides on every entry.
const WHOLE: &[&str] = &["/data", "/spec/data", "/spec/ports", "/spec/template/spec/containers/0/env"];

pub fn check(case: &Case) -> Vec<Breach> {
    let endings = case.evidence.endings().chain(&case.evidence.preview);
    let unfinished = endings.filter(|ending| matches!(ending.exit, Exit::Never | Exit::Crashed | PANIC));
    let mut breaches: Vec<_> = unfinished.map(|ending| NO_END.of(ending.complaint())).collect();
    if !case.is_settled() {
        return breaches;
    }

    for target in case.deployed() {
        breaches.extend(case.check_records(&target));
        breaches.extend(case.objects(&target).filter_map(|(key, object)| case.check_object(&target, &key, object)));
        breaches.extend(case.leftovers(&target));
    }
    let remaining = case.after.releases.keys().filter(|release| case.removal(release) == Some(Removal::Asked));
    breaches.extend(remaining.map(|(_, name)| STILL_INSTALLED.of(name)));
    breaches
}

/// The objects that must be as their charts say, whatever someone else did to them before the run.
pub fn restored(case: &Case) -> BTreeSet<Key> {
    let targets = case.deployed().into_iter().filter(|target| case.is_settled() && case.restores(target));
    let objects = targets.flat_map(|target| case.objects(&target));
    objects.filter(|(_, object)| object.role == Role::Plain).map(|(key, _)| key).collect()
}

impl<'a> Case<'a> {
    /// A run that was frozen may write late. What it leaves is for the next run to notice.
    fn is_settled(&self) -> bool {
        self.is_success() && !matches!(self.evidence.upset, Some(Upset::Freeze | Upset::Overtake))
    }

    fn restores(&self, target: &Target) -> bool {
        self.run.has(Flag::Drift) || !self.made(&key_of(target)).is_empty()
    }

    fn is_contested(&self, key: &Key) -> bool {
        self.rendered(&self.staying(), key).len() > 1
    }

    fn check_records(&self, target: &Target<'a>) -> Option<Breach> {
        let revisions = self.after.revisions(&key_of(target));
        let Some(newest) = revisions.last().filter(|newest| newest.is_deployed()) else {
            return Some(NOT_DEPLOYED.of(&target.name));
        };
        if revisions.iter().filter(|revision| revision.is_deployed()).count() > 1 {
            return Some(NOT_DEPLOYED.of(format!("{} has two deployed revisions", target.name)));
        }

        let fill = target.fill(self.namespace);
        let plain: Vec<_> = self.objects(target).filter(|(_, object)| object.role == Role::Plain).collect();
        for (key, object) in plain.iter().filter(|(key, _)| !self.is_contested(key)) {
            let stored = newest.objects.get(&key.1).unwrap_or(&Json::Null);
            if let Some(field) = lacking(stored, &object.manifest(&fill), String::new()) {
                return Some(SKIPPED.of(format!("{} of {} at {field}", key.1, target.name)));
            }
        }
        let stray = newest.objects.keys().find(|name| !plain.iter().any(|(key, _)| key.1 == **name))?;
        Some(SKIPPED.of(format!("{} still lists {stray}", target.name)))
    }

    fn check_object(&self, target: &Target, key: &Key, object: &Object) -> Option<Breach> {
        if self.is_contested(key) {
            return None;
        }
        if object.role != Role::Plain {
            return self.has_missed_hook(target, key, object).then(|| HOOK_SKIPPED.of(&key.1));
        }
        if self.ledger.drifted.contains(key) && !self.restores(target) {
            return None;
        }

        let Some(live) = self.after.objects.get(key) else { return Some(MISSING.of(&key.1)) };
        let wanted = as_served(object.manifest(&target.fill(self.namespace)));
        // Adoption removes no field, and no repair removes one from data.
        let is_adopted = self.before.objects.get(key).is_some_and(|former| former.owner() != live.owner());
        let is_alone = !is_adopted && !self.ledger.shared.contains(key) && !live.is_data();
        if let Some(field) = lacking(&live.body, &wanted, String::new()) {
            return Some(DIFFERS.of(format!("{} at {field}", key.1)));
        }
        let field = WHOLE.iter().find(|field| is_alone && entries(&live.body, field) > entries(&wanted, field))?;
        Some(RESIDUE.of(format!("{} at {field}", key.1)))
    }

    fn has_missed_hook(&self, target: &Target, key: &Key, object: &Object) -> bool {
        let release = key_of(target);
        let word = self.after.objects.get(key).map(Live::word);
        let has_run_before = (self.before.revisions(&release).iter())
            .any(|one| self.ledger.once_deployed.contains(&one.uid) || one.status == "superseded");
        let is_first =
            !has_run_before && self.before.revisions(&release).first().is_none_or(|oldest| oldest.number == 1);
        match object.role {
            _ if self.made(&release).is_empty() => false,
            Role::Hook => word != Some(&target.word()),
            Role::InstallHook => is_first && word.is_none() && !self.ledger.drifted.contains(key),
            _ => false,
        }
    }

    /// Secrets and custom resources may be data for all that orch can tell, so it may keep them.
    fn leftovers(&self, target: &Target) -> Vec<Breach> {
        let revisions = self.before.revisions(&key_of(target));
        let is_left = |(key, live): &(&Key, &Live)| {
            let mut listing = revisions.iter().filter(|revision| revision.objects.contains_key(&key.1)).peekable();
            let has_only_failed =
                listing.peek().is_some() && listing.all(|one| !one.is_deployed() && one.status != "superseded");
            let holds_claims = self.after.objects.values().any(|claim| claim.holder() == Some(&key.1));
            (key.0, live.owner()) == (target.cluster, Some(&target.name))
                && has_only_failed
                && revisions.last().is_some_and(|newest| newest.objects.contains_key(&key.1))
                && self.ledger.is_made_by_owner(live)
                && !(live.is_data() || holds_claims || matches!(live.kind, Kind::Secret | Kind::Widget))
                && !self.ledger.shared.contains(key)
                && self.rendered(&self.staying(), key).is_empty()
        };
        self.after.objects.iter().filter(is_left).map(|(key, _)| LEFTOVER.of(&key.1)).collect()
    }
}

/// A manifest as the API server gives it back.
fn as_served(mut manifest: Json) -> Json {
    let Some(fields) = manifest.as_object_mut() else { return manifest };
    fields.retain(|name, _| name != "apiVersion" && name != "kind");
    if let Some(Json::Object(texts)) = fields.remove("stringData") {
        for (name, text) in texts {
            manifest["data"][name] = Encoding::Base64.encode(text.as_str().unwrap_or_default()).into();
        }
    }
    manifest
}

/// The first field of `wanted` that `found` does not have. A list may have more entries, and in any order.
fn lacking(found: &Json, wanted: &Json, path: String) -> Option<String> {
    match wanted {
        Json::Object(fields) => {
            fields.iter().find_map(|(name, value)| lacking(&found[name], value, format!("{path}/{name}")))
        }
        Json::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            let is_there =
                found.as_array().into_iter().flatten().any(|one| lacking(one, item, String::new()).is_none());
            if is_there { None } else { lacking(&found[index], item, format!("{path}/{index}")) }
        }),
        _ => (found != wanted && (wanted != ANY || found.is_null())).then(|| format!("{path}: {found}, not {wanted}")),
    }
}

fn entries(object: &Json, field: &str) -> usize {
    match object.pointer(field) {
        Some(Json::Object(fields)) => fields.len(),
        Some(Json::Array(items)) => items.len(),
        _ => 0,
    }
}
