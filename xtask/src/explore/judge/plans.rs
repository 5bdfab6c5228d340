//! Law 2: the plan is the whole truth.

use serde_json::Value as Json;

use super::case::{Case, key_of};
use super::evidence::{Ending, lines};
use super::snapshot::Live;
use super::{Breach, Charge, mentions};
use crate::explore::audit::Write;
use crate::explore::model::{Command, Consent, Kind, Role, Source, Trait};

const READING_WRITES: Charge = Charge::new(2, "a command that only reads has written");
const UNPLANNED_REVISION: Charge = Charge::new(2, "a release changes though the plan leaves it alone");
const UNPLANNED_WRITE: Charge = Charge::new(2, "an object is changed by a step that the plan lacks");
const BLOCKER_IGNORED: Charge = Charge::new(2, "a run makes changes though its plan has a blocker");
const BLOCKED_LATE: Charge = Charge::new(2, "a run is blocked halfway by what its plan did not mention");
const INVALID_TRIED: Charge = Charge::new(2, "an invalid object is not refused before helm runs");
const PLAN_NOT_BINDING: Charge = Charge::new(2, "a saved plan deploys values that it did not review");

pub fn check(case: &Case) -> Vec<Breach> {
    let evidence = case.evidence;
    let only_reads = matches!(case.run.command, Command::Inspect(_));
    let stray = evidence.preview_writes.iter().chain(evidence.writes.iter().filter(|_| only_reads));
    let mut breaches: Vec<_> = stray.map(|write| READING_WRITES.of(write)).collect();

    breaches.extend(case.invalid_objects_tried());
    breaches.extend(case.unreviewed_values());
    let is_as_previewed = case.is_calm() && evidence.first_project == *case.project;
    if let Some(plan) = evidence.preview.as_ref().filter(|plan| is_as_previewed && is_whole(plan)) {
        breaches.extend(case.surprising_blockers(plan));
        if case.is_success() {
            breaches.extend(case.unplanned_changes(plan));
        }
    }
    breaches
}

/// Nothing in it waits for an earlier change.
fn is_whole(plan: &Ending) -> bool {
    plan.report["unknownFiles"] == Json::Array(Vec::new())
        && plan.releases().next().is_some()
        && plan.releases().all(|entry| entry["knownAfter"].is_null())
}

fn entry<'a>(plan: &'a Ending, release: &str) -> &'a Json {
    plan.releases().find(|entry| entry["name"] == release).unwrap_or(&Json::Null)
}

impl Case<'_> {
    fn has_changed_something(&self) -> bool {
        let is_revised = self.after.releases.keys().any(|release| !self.made(release).is_empty());
        is_revised || self.evidence.writes.iter().any(|write| !write.is_lease() && write.verb == "delete")
    }

    fn surprising_blockers(&self, plan: &Ending) -> Option<Breach> {
        if !self.has_changed_something() {
            return None;
        }
        if plan.is_blocked() {
            return Some(BLOCKER_IGNORED.of(plan.complaint()));
        }
        let was_foretold =
            |name: &Json| lines(entry(plan, name.as_str().unwrap_or_default()), "notices").next().is_some();
        let late = self.evidence.ending.with_outcome("blocked").find(|blocked| !was_foretold(&blocked["name"]))?;
        Some(BLOCKED_LATE.of(&late["error"]))
    }

    fn unplanned_changes(&self, plan: &Ending) -> Vec<Breach> {
        let is_changed = |release: &&_| !self.made(release).is_empty() || !self.after.releases.contains_key(*release);
        let changed = self.before.releases.keys().chain(self.after.releases.keys()).filter(is_changed);
        let unplanned =
            changed.filter(|(_, name)| entry(plan, name)["action"].as_str().is_none_or(|one| one == "none"));
        let mut breaches: Vec<_> = unplanned.map(|(_, name)| UNPLANNED_REVISION.of(name)).collect();

        let lists = ["objects", "deletes", "repairs", "notices"];
        let shown: Vec<_> =
            plan.releases().flat_map(|entry| lists.iter().flat_map(|list| lines(entry, list))).collect();
        for write in self.evidence.writes.iter().filter(|write| !write.is_record() && self.needs_a_step(write, plan)) {
            if !shown.iter().any(|line| mentions(line, &write.name)) {
                breaches.push(UNPLANNED_WRITE.of(write));
            }
        }
        breaches
    }

    /// An upgrade stands for all that helm creates and patches, and an uninstall for all that it deletes.
    fn needs_a_step(&self, write: &Write, plan: &Ending) -> bool {
        let key = (write.cluster, write.name.clone());
        let [former, live] = [self.before, self.after].map(|snapshot| snapshot.objects.get(&key));
        if write.verb == "delete" {
            let is_uninstalled =
                former.and_then(Live::owner).is_some_and(|owner| entry(plan, owner)["action"] == "uninstall");
            let is_hook =
                !write.is_by_orch && self.rendered(&self.deployed(), &key).iter().any(|one| one.role.is_hook());
            return (former.is_some() || write.resource == "pods") && !is_uninstalled && !is_hook;
        }
        // A write of orch that changes nothing else is a mark.
        let is_by_helm_too = self.evidence.writes.iter().any(|other| !other.is_by_orch && other.name == write.name);
        !is_by_helm_too && former.map(Live::content) != live.map(Live::content)
    }

    fn invalid_objects_tried(&self) -> Vec<Breach> {
        let mut breaches = Vec::new();
        if !self.is_calm() || self.run.allows(Consent::Unchecked) {
            return breaches;
        }
        for target in self.deployed().iter().filter(|target| !self.made(&key_of(target)).is_empty()) {
            // The chart's own hook may clear the way, and a kind that the chart itself brings has no dry run.
            let has_early_hook =
                target.release.objects.iter().any(|one| matches!(one.role, Role::Hook | Role::InstallHook));
            let invalid = self.objects(target).filter(|(_, object)| {
                object.is(Trait::Invalid)
                    && object.role == Role::Plain
                    && object.kind != Kind::Widget
                    && !has_early_hook
            });
            breaches.extend(invalid.map(|(key, _)| INVALID_TRIED.of(key.1)));
        }
        breaches
    }

    fn unreviewed_values(&self) -> Vec<Breach> {
        let is_saved = matches!(self.run.command, Command::SavedPlan { .. });
        // What a `presync` hook will write cannot be reviewed.
        let targets = self.deployed().into_iter().filter(|target| is_saved && target.release.source != Source::Presync);
        let unreviewed = targets.filter(|target| {
            let word = target.word();
            self.first_word(target) != word && self.made(&key_of(target)).iter().any(|one| one.word() == Some(&word))
        });
        unreviewed
            .map(|target| PLAN_NOT_BINDING.of(format!("{}, from {:?}", target.name, target.release.source)))
            .collect()
    }
}
