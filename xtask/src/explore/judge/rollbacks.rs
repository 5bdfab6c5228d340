//! Law 1, for going back: a rollback ends with what ran before, and a failed read is no reason for one.

use super::case::{Case, key_of};
use super::{Breach, Charge};
use crate::explore::model::{Command, Role};
use crate::lab::text;

const OTHER_VALUES: Charge = Charge::new(1, "a rollback ends with other values than ran before");
const NOT_BACK: Charge = Charge::new(1, "an object that ran before is missing after a rollback");
const NEEDLESS: Charge = Charge::new(1, "a failed read causes a rollback");

pub fn check(case: &Case) -> Vec<Breach> {
    let mut breaches = Vec::new();
    let ending = &case.evidence.ending;
    let undone: Vec<_> = ending.with_outcome("rolled-back").collect();
    if undone.is_empty() || case.run.command == Command::Rollback {
        return breaches;
    }
    if case.has_no_cause_but_reads() {
        breaches.push(NEEDLESS.of(ending.complaint()));
    }
    if !case.is_calm() {
        return breaches;
    }

    for target in case.deployed() {
        let release = key_of(&target);
        let is_undone =
            undone.iter().any(|one| one["name"] == target.name && text(one, "/environment") == target.environment);
        let words = [case.before, case.after].map(|snapshot| snapshot.deployed(&release).and_then(|one| one.word()));
        if let (true, [Some(former), Some(word)]) = (is_undone, words)
            && former != word
        {
            breaches.push(OTHER_VALUES.of(format!("{} has {word}, and had {former}", target.name)));
        }

        // With every release of the wave undone or left alone, all that the project still wants must be there.
        if case.run.command.is_rollout() && ending.with_outcome("failed").next().is_none() {
            let ran = |key: &_| case.before.objects.get(key).is_some_and(|live| case.is_running(key, live.owner()));
            let wanted = case.objects(&target).filter(|(key, object)| object.role == Role::Plain && ran(key));
            breaches.extend(
                wanted.filter(|(key, _)| !case.after.objects.contains_key(key)).map(|(key, _)| NOT_BACK.of(key.1)),
            );
        }
    }
    breaches
}

impl Case<'_> {
    fn is_running(&self, key: &super::snapshot::Key, owner: Option<&str>) -> bool {
        let deployed = owner.and_then(|owner| self.before.deployed(&(key.0, owner.to_owned())));
        deployed.is_some_and(|revision| revision.objects.contains_key(&key.1))
    }

    fn has_no_cause_but_reads(&self) -> bool {
        let evidence = self.evidence;
        let has_helm_failed =
            self.after.releases.keys().flat_map(|one| self.made(one)).any(|one| one.status == "failed");
        let struck_reads = !evidence.strikes.is_empty() && evidence.strikes.iter().all(|strike| strike.is_read_by_orch);
        struck_reads
            && evidence.upset.is_none()
            && !has_helm_failed
            && !evidence.ending.is_blocked()
            && !self.may_fail()
    }
}
