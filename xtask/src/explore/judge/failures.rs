//! A run fails, and rolls back, only for a reason.

use super::Docket;
use super::case::{Case, key_of};
use super::evidence::{Ending, Exit, lines};
use super::live::STORAGE;
use super::snapshot::Key;
use crate::explore::model::{
    Account, Act, ByHand, Command, Consent, Flag, Kind, Object, Role, Source, Target, Trait, Upset,
};
use crate::lab::text;

charges! {
    NEEDLESS_ROLLBACK = 1 "a failed read causes a rollback";
    WAY_OUT_FAILS = 2 "a run fails on the way out that a blocker named";
    NEEDLESS_FAILURE = 3 "a run fails with no blocker, though nothing is in its way";
    RIVAL_FAILS = 3 "a run fails only because it met another";
}

const NO_MATCH: Exit = Exit::Code(3);

pub fn check(case: &Case, docket: &mut Docket) {
    let evidence = case.evidence;
    let must_succeed = case.run.deploys() || (case.run.command == Command::Destroy && case.run.changes());
    if !must_succeed || case.may_fail() {
        return;
    }
    let needless = evidence.endings().find(|ending| case.is_needless_failure(ending)).map(Ending::complaint);

    if case.is_calm() {
        docket.weigh(if evidence.lifted.is_empty() { NEEDLESS_FAILURE } else { WAY_OUT_FAILS }, needless);
    } else if evidence.rival.is_some() && evidence.strikes.is_empty() && !evidence.upset.is_some_and(Upset::freezes) {
        docket.weigh(RIVAL_FAILS, needless);
    }

    let struck_reads = !evidence.strikes.is_empty() && evidence.strikes.iter().all(|strike| strike.is_read_by_orch);
    let has_helm_failed = case.after.releases.keys().flat_map(|one| case.made(one)).any(|one| one.status == "failed");
    if struck_reads && evidence.upset.is_none() && !has_helm_failed && !evidence.ending.is_blocked() {
        let is_undone = evidence.ending.with_outcome("rolled-back").next().is_some();
        docket.weigh(NEEDLESS_ROLLBACK, is_undone.then(|| evidence.ending.complaint()));
    }
}

impl Case<'_> {
    fn is_needless_failure(&self, ending: &Ending) -> bool {
        let has_failed =
            matches!(ending.exit, Exit::Code(1..)) && !(ending.exit == NO_MATCH && self.selected().is_empty());

        // What the chart's own hook might have cleared, or `--allow unchecked` lets pass, is left to helm with a notice.
        let was_left_to_helm = self.deployed().iter().any(|target| {
            let has_early_hook = target.release.objects.iter().any(|one| one.role.is_early_hook());
            let entry = ending.entry(self.project.layout, &key_of(target));
            let was_warned = entry["outcome"] != "ok" && lines(entry, "notices").next().is_some();
            (has_early_hook || self.run.allows(Consent::Unchecked)) && was_warned
        });
        has_failed && !ending.is_blocked() && !was_left_to_helm
    }

    /// Whether the history itself has given the run a reason to fail.
    fn may_fail(&self) -> bool {
        let has_failing_gate = self.run.command.failing_gate().is_some_and(|wave| self.run.covers(wave));
        let cannot_prune = self.run.has(Flag::Prune) && self.project.lacks_file;
        has_failing_gate
            || cannot_prune
            || self.may_refuse_plan()
            || self.meddled.keys().next().is_some()
            || matches!(self.run.meddling, Some((_, Act::Hand { act: ByHand::Crash, .. })))
            || self.deploys_what_is(Trait::Broken)
            || self.deploys_what_is(Trait::Invalid)
            || self.lacks_what_it_needs()
            || self.deployed().iter().any(|target| self.meets_old_trouble(target))
    }

    /// What a hook writes, or reads from the cluster, may differ from what was reviewed.
    fn may_refuse_plan(&self) -> bool {
        self.review().is_some_and(|review| {
            review.project != *self.project
                || review.is_overtaken
                || self.follows_a_failed_wave()
                || self.end_of_earlier_wave() == Some(Exit::Killed)
                || self.evidence.lifted.is_empty() && self.needs_a_repair_unseen_by(&review.plan)
                || self.project.releases.iter().any(|release| release.source == Source::Presync || release.echoes())
        })
    }

    /// Only a dry run shows that an object must be recreated or overwritten, and the account that planned had no right to one.
    fn needs_a_repair_unseen_by(&self, plan: &Ending) -> bool {
        let complaint = self.evidence.ending.complaint();
        let unseen = Vec::from_iter(complaint.lines().filter_map(|line| line.split_once("not in the plan: ")));
        let was_unchecked = |kind: &str| plan.output.contains(&format!("no right to check {kind} objects"));
        !unseen.is_empty() && unseen.iter().all(|(_, repair)| repair.split('/').next().is_some_and(was_unchecked))
    }

    pub fn follows_a_failed_wave(&self) -> bool {
        self.end_of_earlier_wave().is_some_and(|exit| exit == Exit::Code(1) || self.pipeline.is_wave_cut_short)
    }

    /// How the job before this one has ended, if both follow a saved plan.
    fn end_of_earlier_wave(&self) -> Option<Exit> {
        self.pipeline.jobs.get("one").copied().filter(|_| self.review().is_some() && self.run.environment == "two")
    }

    /// Whether a custom resource has no CRD, or one without its field, and no release before it brings that.
    pub fn lacks_what_it_needs(&self) -> bool {
        self.deployed().iter().any(|target| {
            let mut resources = self.objects(target).filter(|(_, object)| object.kind == Kind::Widget);
            resources.any(|(key, object)| {
                let definition = self.the(Kind::Definition, &key);
                let is_served = |crd: &super::Live| crd.declares_size() || !object.is(Trait::Sized);
                let is_brought = |user: &Target| {
                    let is_own = user.release.id == target.release.id;
                    let is_first = self.before.revisions(&key_of(user)).is_empty();
                    let brings = |role| match self.before.objects.get(&definition) {
                        None => is_first && (role == Role::CrdFile || (role == Role::Plain && !is_own)),
                        Some(_) => role == Role::CrdFile || !is_own,
                    };
                    (is_own || target.release.needs == Some(user.release.id))
                        && self.objects(user).any(|(own, one)| own == definition && brings(one.role))
                };
                !self.before.objects.get(&definition).is_some_and(is_served) && !self.deployed().iter().any(is_brought)
            })
        })
    }

    fn meets_old_trouble(&self, target: &Target) -> bool {
        self.objects(target).any(|(key, object)| {
            let Some(live) = self.before.objects.get(&key) else {
                // A rollout verifies what it leaves alone, too.
                return self.run.command.is_rollout() && self.ledger.drifted.contains(&key);
            };
            let can_replace_pods = self.run.allows(Consent::Recreate) && self.run.account != Account::Narrow;
            ((live.is_broken() || self.before.stuck.contains(&key)) && !can_replace_pods)
                || self.would_shrink(&key, object)
        })
    }

    pub fn would_shrink(&self, key: &Key, object: &Object) -> bool {
        object.kind == Kind::Claim
            && self.before.objects.get(key).is_some_and(|live| text(&live.body, STORAGE) > object.storage())
    }
}
