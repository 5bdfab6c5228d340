//! Law 3: what helmfile would deploy, orch deploys. Each revision has its own values on its own cluster, and a run
//! fails only for a reason.

use super::case::{Case, key_of};
use super::evidence::{Ending, Exit, lines};
use super::{Breach, Charge};
use crate::explore::model::{Command, Consent, Flag, Kind, Role, Source, Target, Upset};

const ASTRAY: Charge = Charge::new(3, "a release is deployed where or when the project does not ask for it");
const WRONG_VALUES: Charge = Charge::new(3, "a release is deployed with values that are not its own");
const NEEDLESS_FAILURE: Charge = Charge::new(3, "a run fails with no blocker, though nothing is in its way");
const RIVAL_FAILS: Charge = Charge::new(3, "a run fails only because it met another");
const NO_MATCH: Exit = Exit::Code(3);

pub fn check(case: &Case) -> Vec<Breach> {
    let mut breaches = Vec::new();
    for release in case.after.releases.keys().filter(|_| case.run.command != Command::Rollback) {
        let target = case.deployed().into_iter().find(|target| key_of(target) == *release);
        for revision in case.made(release) {
            let Some(target) = &target else {
                breaches.push(ASTRAY.of(format!("{} on {}", release.1, release.0.name())));
                continue;
            };
            let Some(word) = revision.word() else { continue };
            let may_be_rollback =
                !case.is_success() && case.before.revisions(release).iter().any(|old| old.word() == Some(word));
            if word != target.word() && word != case.first_word(target) && !may_be_rollback {
                breaches.push(WRONG_VALUES.of(format!("{} has {word}, not {}", target.name, target.word())));
            }
        }
    }

    let evidence = case.evidence;
    if case.is_calm() && case.is_needless_failure(&evidence.ending) {
        breaches.push(NEEDLESS_FAILURE.of(evidence.ending.complaint()));
    }
    if evidence.strikes.is_empty() && matches!(evidence.upset, None | Some(Upset::Race | Upset::KillInRace)) {
        let failed = evidence.endings().find(|ending| evidence.rival.is_some() && case.is_needless_failure(ending));
        breaches.extend(failed.map(|ending| RIVAL_FAILS.of(ending.complaint())));
    }
    breaches
}

impl Case<'_> {
    /// Its value when the step began.
    pub fn first_word(&self, target: &Target) -> String {
        let project = &self.evidence.first_project;
        project.word(project.release(target.release.id).unwrap_or(target.release), target.environment)
    }

    fn is_needless_failure(&self, ending: &Ending) -> bool {
        let must_succeed = self.run.command.deploys() || self.run.command == Command::Destroy;
        let has_failed =
            matches!(ending.exit, Exit::Code(1..)) && !(ending.exit == NO_MATCH && self.selected().is_empty());
        let is_blocked = ending.is_blocked() || self.evidence.preview.as_ref().is_some_and(Ending::is_blocked);

        // What the chart's own hook might have cleared, or `--allow unchecked` lets pass, is left to helm with a notice.
        let was_left_to_helm = self.deployed().iter().any(|target| {
            let has_early_hook =
                target.release.objects.iter().any(|one| matches!(one.role, Role::Hook | Role::InstallHook));
            let mut own = ending.releases().filter(|entry| entry["name"] == target.name && entry["outcome"] != "ok");
            (has_early_hook || self.run.allows(Consent::Unchecked))
                && own.any(|entry| lines(entry, "notices").next().is_some())
        });
        must_succeed && has_failed && !is_blocked && !was_left_to_helm && !self.may_fail()
    }

    /// Whether the history itself has given the run a reason to fail.
    pub fn may_fail(&self) -> bool {
        let is_refused = match self.run.command {
            Command::SavedPlan { .. } => {
                let is_unknown = |plan: &Ending| plan.output.contains("known");
                self.evidence.first_project != *self.project
                    || self.project.uses(Source::Presync)
                    || (self.evidence.saved_plan.is_none() && self.evidence.preview.as_ref().is_some_and(is_unknown))
            }
            command => command.failing_gate().is_some(),
        };
        let cannot_prune = self.run.has(Flag::Prune) && self.project.lacks_file;
        is_refused || cannot_prune || self.is_doomed() || self.deployed().iter().any(|target| self.cannot_work(target))
    }

    fn cannot_work(&self, target: &Target) -> bool {
        self.objects(target).any(|(key, object)| {
            let live = self.before.objects.get(&key);
            let definition = (key.0, Kind::Definition.object_name(0, "", self.namespace));
            let lacks_kind = object.kind == Kind::Widget && !self.before.objects.contains_key(&definition);
            let is_brought = |user: &Target| {
                let is_earlier = user.release.id == target.release.id || target.release.needs == Some(user.release.id);
                let brings =
                    |role| role == Role::CrdFile || (role == Role::Plain && user.release.id != target.release.id);
                let is_first = self.before.revisions(&key_of(user)).is_empty();
                is_earlier && is_first && self.objects(user).any(|(own, one)| own == definition && brings(one.role))
            };

            let is_stuck = live.is_some_and(|live| live.is_broken()) && !self.run.allows(Consent::Recreate);
            // A rollout verifies what it leaves alone, too.
            let is_missed = self.run.command.is_rollout() && live.is_none() && self.ledger.drifted.contains(&key);
            is_stuck || is_missed || (lacks_kind && !self.deployed().iter().any(is_brought))
        })
    }
}
