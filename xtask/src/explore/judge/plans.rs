//! Law 2: the plan is the whole truth.

use serde_json::Value as Json;

use super::case::{Case, Removal, key_of};
use super::evidence::{Ending, Exit, blockers, lines};
use super::live::Live;
use super::snapshot::Key;
use super::{Docket, mentions};
use crate::explore::audit::Write;
use crate::explore::model::{Command, Consent, Flag, Kind, Role, Source, Target, Trait};

charges! {
    READING_WRITES = 2 "a command that only reads has written";
    DRY_RUN_WRITES = 2 "a run writes though `--dry-run` is among helm's arguments";
    NO_REPORT = 2 "a run writes no report";
    UNPLANNED_REVISION = 2 "a release changes though the plan leaves it alone";
    UNPLANNED_WRITE = 2 "an object is changed by a step that the plan lacks";
    BLOCKER_IGNORED = 2 "a run makes changes though its plan has a blocker";
    BLOCKED_LATE = 2 "a run is blocked halfway by what its plan did not mention";
    INVALID_TRIED = 2 "an invalid object is not refused before helm runs";
    PLAN_NOT_BINDING = 2 "a saved plan deploys values that it did not review";
}

pub fn check(case: &Case, docket: &mut Docket) {
    let evidence = case.evidence;
    if evidence.preview.is_some() {
        docket.weigh(READING_WRITES, evidence.preview_writes.first());
    }
    if case.run.has(Flag::HelmDryRun) {
        docket.weigh(DRY_RUN_WRITES, evidence.writes.iter().min_by_key(|write| write.is_lease()));
    } else if !case.run.changes() && case.run.words() != "test" {
        docket.weigh(READING_WRITES, evidence.writes.first());
    }

    let endings = evidence.endings().chain(&evidence.preview).filter(|ending| matches!(ending.exit, Exit::Code(_)));
    for ending in endings.filter(|_| !case.run.command.is_inspection()) {
        let lacks_one = !ending.report["releases"].is_array() || ending.markdown.is_empty() || ending.junit.is_empty();
        docket.weigh(NO_REPORT, lacks_one.then(|| ending.complaint()));
    }

    case.check_invalid_objects(docket);
    case.check_reviewed_values(docket);
    if let Some(plan) = case.plan() {
        case.check_blockers(plan, docket);
        if case.is_success() {
            case.check_changes(plan, docket);
        }
    }
}

impl<'a> Case<'a> {
    /// The plan that the run must keep to. A job that is tried again also mends what its first try left.
    fn plan(&self) -> Option<&'a Ending> {
        let is_first_try = !self.pipeline.jobs.contains_key(self.run.environment) || !self.evidence.lifted.is_empty();
        let saved =
            self.review().filter(|review| is_first_try && review.project == *self.project).map(|review| &review.plan);
        self.evidence.preview.as_ref().or(saved).filter(|_| self.is_calm() && self.evidence.meddling.is_none())
    }

    fn entry<'p>(&self, plan: &'p Ending, release: &Key) -> &'p Json {
        plan.entry(self.project.layout, release)
    }

    /// Its values come from what the run deploys before it, or something runs before it and the plan cannot know yet.
    fn is_known_later(&self, plan: &Ending, release: &Key) -> bool {
        let Some(target) = self.selected().into_iter().find(|target| key_of(target) == *release) else { return false };
        let entry = self.entry(plan, release);
        let has_unknown_files = lines(&plan.report, "unknownFiles").next().is_some();
        let is_unknown = !entry["knownAfter"].is_null() || (entry.is_null() && has_unknown_files);
        let is_first = target.release.file == 0 && target.environment == "one" && target.release.needs.is_none();
        target.release.echoes() || (is_unknown && !is_first)
    }

    /// Its file or environment has a hook or command, and so is looked at only once the changes before it are made.
    fn has_a_later_turn(&self, target: &Target) -> bool {
        let is_in_later_wave = self.run.command.is_rollout() && self.run.covers("one") && target.environment == "two";
        let has_programs_up_to = |file| (0..=file).any(|one| self.project.runs_programs(one));
        let file = target.release.file;
        (file == 1 && self.project.runs_programs(1)) || (is_in_later_wave && has_programs_up_to(file))
    }

    fn has_changed_something(&self) -> bool {
        let is_revised = self.after.releases.keys().any(|release| !self.made(release).is_empty());
        is_revised || self.evidence.writes.iter().any(|write| !write.is_lease() && write.verb == "delete")
    }

    fn check_blockers(&self, plan: &Ending, docket: &mut Docket) {
        // A former name is known with its successor. Who needs its data, and what is to be pruned, is known with the last file.
        let depends_on = |entry: &Json, target: &Target| {
            let blockers = blockers(entry);
            let is_about_data = !blockers.is_empty() && blockers.iter().all(|one| one.contains("--allow delete-data"));
            let mut formers =
                self.project.moves().filter(|(_, successor)| is_about_data || successor.id == target.release.id);
            let mut pruned = self.before.releases.keys().filter(|one| self.removal(one) == Some(Removal::Pruned));
            self.entry(plan, &key_of(target)) == entry
                || formers.any(|(former, _)| self.entry(plan, &(target.cluster, self.project.name(former))) == entry)
                || pruned.any(|release| release.0 == target.cluster && self.entry(plan, release) == entry)
        };
        let has_later_turn = |entry: &Json| {
            self.selected().iter().any(|target| self.has_a_later_turn(target) && depends_on(entry, target))
        };
        let is_covered = |entry: &&Json| entry["environment"].as_str().is_some_and(|name| self.run.covers(name));
        if let Some(blocked) = plan.with_outcome("blocked").filter(is_covered).find(|entry| !has_later_turn(entry)) {
            // The way out adds a consent, and a person may have cleared the blocker.
            if self.evidence.lifted.is_empty() && !self.review().is_some_and(|review| review.is_overtaken) {
                docket.weigh(BLOCKER_IGNORED, self.has_changed_something().then_some(&blocked["error"]));
            }
        } else if self.has_changed_something() {
            let is_late = |release: &Key| {
                let was_foretold = lines(self.entry(plan, release), "notices").next().is_some();
                self.entry(&self.evidence.ending, release)["outcome"] == "blocked"
                    && !was_foretold
                    && !self.is_known_later(plan, release)
            };
            let late = self.selected().iter().filter(|one| !self.has_a_later_turn(one)).map(key_of).find(is_late);
            docket.weigh(BLOCKED_LATE, late.map(|release| &self.entry(&self.evidence.ending, &release)["error"]));
        }
    }

    fn check_changes(&self, plan: &Ending, docket: &mut Docket) {
        let is_revised = |release: &&Key| !self.made(release).is_empty() || !self.after.releases.contains_key(*release);
        for release in self.changed.releases.iter().filter(is_revised).filter(|one| !self.is_known_later(plan, one)) {
            let went_with_namespace = self
                .before
                .revisions(release)
                .last()
                .is_some_and(|one| self.changed.replaced.contains(&(release.0, one.namespace.clone())));
            let is_left_alone = self.entry(plan, release)["action"].as_str().is_none_or(|action| action == "none");
            docket.weigh(UNPLANNED_REVISION, (is_left_alone && !went_with_namespace).then_some(&release.1));
        }

        let lists = ["objects", "deletes", "repairs", "notices"];
        let shown: Vec<_> =
            plan.releases().flat_map(|entry| lists.iter().flat_map(|list| lines(entry, list))).collect();
        for write in
            self.evidence.writes.iter().filter(|write| write.release().is_none() && self.needs_a_step(write, plan))
        {
            docket.weigh(UNPLANNED_WRITE, (!shown.iter().any(|line| mentions(line, &write.name))).then_some(write));
        }
    }

    /// An upgrade stands for all that helm creates and patches, and an uninstall for all that it deletes.
    fn needs_a_step(&self, write: &Write, plan: &Ending) -> bool {
        let key = (write.cluster, write.name.clone());
        if self.owners(&key).any(|owner| self.is_known_later(plan, &owner)) {
            return false;
        }
        if write.verb == "delete" {
            let former = self.before.objects.get(&key);
            let owner = former.and_then(Live::owner).map(|owner| (key.0, owner.to_owned()));
            let is_uninstalled = owner.is_some_and(|owner| self.entry(plan, &owner)["action"] == "uninstall");
            let is_hook = self.rendered(&self.deployed(), &key).iter().any(|one| one.role.is_hook())
                || (self.run.command == Command::Rollback && former.is_some_and(Live::is_hook));
            return (former.is_some() || write.resource == "pods") && !is_uninstalled && (write.is_by_orch || !is_hook);
        }
        // A write of orch that changes nothing else is a mark.
        let is_by_helm_too = self.evidence.writes.iter().any(|other| !other.is_by_orch && other.name == write.name);
        !is_by_helm_too && self.changed.has_object(&key)
    }

    fn check_invalid_objects(&self, docket: &mut Docket) {
        if !self.is_calm() || self.run.allows(Consent::Unchecked) {
            return;
        }
        for target in self.deployed() {
            // The chart's own hook may clear the way. A new kind, and a new namespace, have no dry run.
            let has_early_hook = target.release.objects.iter().any(|one| one.role.is_early_hook());
            let home = self.project.home(target.release, self.namespace);
            let has_home = home == self.namespace || self.before.objects.contains_key(&(target.cluster, home));
            let mut invalid = self.objects(&target).filter(|(_, object)| {
                object.is(Trait::Invalid) && object.role == Role::Plain && object.kind != Kind::Widget
            });
            if let Some((key, _)) = invalid.next().filter(|_| has_home && !has_early_hook) {
                docket.weigh(INVALID_TRIED, self.has_written_revision(&key_of(&target)).then_some(key.1));
            }
        }
    }

    fn check_reviewed_values(&self, docket: &mut Docket) {
        // What a `presync` hook will write cannot be reviewed.
        let targets = self.deployed().into_iter().filter(|target| target.release.source != Source::Presync);
        for target in targets.filter(|target| self.review().is_some() && self.first_word(target) != target.word()) {
            let is_deployed = self.made(&key_of(&target)).iter().any(|one| one.word() == Some(&target.word()));
            docket.weigh(
                PLAN_NOT_BINDING,
                is_deployed.then(|| format!("{}, from {:?}", target.name, target.release.source)),
            );
        }
    }
}
