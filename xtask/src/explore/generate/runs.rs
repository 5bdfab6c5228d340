//! Draws runs of orch, with their consents and faults.

use std::collections::BTreeSet;

use super::Generator;
use crate::explore::model::{Command, Consent, Fault, Flag, Harm, Moment, Requests, Run, Step, Upset};

const INSPECTIONS: &[&str] = &[
    "diff",
    "diff --drift --prune",
    "diff --output json",
    "rollout --dry-run",
    "rollback --dry-run",
    "status",
    "inventory",
    "history",
    "list",
    "build",
    "lint",
    "print-env",
    "show-dag",
    "template",
    "explain app1",
    "compare one two",
    "outdated",
    "upgrade-check --kube-version 1.35",
];
const HARMS: &[Harm] = &[Harm::Reset, Harm::LostAnswer, Harm::TooManyRequests, Harm::Unavailable, Harm::ExpiredToken];
const UPSETS: &[Upset] = &[
    Upset::Kill,
    Upset::Kill,
    Upset::Kill,
    Upset::Kill,
    Upset::Race,
    Upset::KillInRace,
    Upset::Freeze,
    Upset::Overtake,
];

impl Generator {
    pub(super) fn first_runs(&mut self) {
        for environment in self.project().layout.environments() {
            let mut run = Run::new(Command::Apply, environment, self.any_consents());
            if self.has_faults && self.chance(25) {
                self.disturb(&mut run);
            }
            self.push(run);
        }
    }

    pub(super) fn any_run(&mut self) {
        let command = self.any_command();
        let mut run = Run::new(command, self.any_environment(), self.any_consents());
        run.flags = self.some_of(&[(Flag::KeepGoing, 10), (Flag::Debug, 10)]);
        if command.deploys() {
            run.flags.extend(self.some_of(&[(Flag::Prune, 45), (Flag::Drift, 15), (Flag::SuppressDiff, 20)]));
        }
        let selects = if matches!(command, Command::Destroy | Command::Sync) { 60 } else { 10 };
        if !command.is_rollout() && self.chance(selects) {
            run.only = Some(self.any_release().id);
            run.flags.remove(&Flag::Prune);
        }
        if self.has_faults && self.chance(70) {
            self.disturb(&mut run);
        } else {
            run.is_previewed = command == Command::Apply;
        }
        self.push(run);

        if self.chance(15) {
            let command = Command::Inspect(self.pick(INSPECTIONS));
            let run = Run::new(command, self.any_environment(), BTreeSet::new());
            self.push(run);
        }
    }

    /// Whatever came before, a calm run with every repair allowed must get there, or say what blocks it.
    pub(super) fn last_run(&mut self) {
        let consents = Consent::ALL.into_iter().filter(|consent| *consent != Consent::Unchecked).collect();
        let mut run = Run::new(Command::Apply, self.any_environment(), consents);
        run.is_previewed = self.chance(50);
        self.push(run);
    }

    pub(super) fn any_environment(&mut self) -> &'static str {
        if self.chance(50) { "one" } else { self.pick(self.project().layout.environments()) }
    }

    fn push(&mut self, run: Run) {
        self.repository.commit();
        if let Command::SavedPlan { bumped: Some(release) } = run.command {
            self.repository.project.bump(release);
        }
        self.steps.push(Step::Orch(run));
    }

    fn any_command(&mut self) -> Command {
        // The twin can follow only commands that helmfile has.
        match self.dice.u8(..if self.has_twin { 55 } else { 100 }) {
            0..45 => Command::Apply,
            45..51 => Command::Sync,
            51..56 => Command::Destroy,
            56..67 => Command::SavedPlan { bumped: self.chance(60).then(|| self.any_release().id) },
            67..89 => Command::Rollout { failing_gate: self.chance(55).then(|| self.any_environment()) },
            _ => Command::Rollback,
        }
    }

    fn any_consents(&mut self) -> BTreeSet<Consent> {
        let percent = self.pick(&[0, 50, 90, 100, 100]);
        self.some_of(&Consent::ALL.map(|consent| match consent {
            Consent::Unchecked => (consent, percent / 6),
            Consent::DeleteData => (consent, percent / 2),
            _ => (consent, percent),
        }))
    }

    fn disturb(&mut self, run: &mut Run) {
        if self.chance(45) {
            // Two runs that want different things may rightly undo each other's work.
            let can_race = matches!(run.command, Command::Apply | Command::Sync);
            let upset = if can_race { self.pick(UPSETS) } else { Upset::Kill };
            run.upset = Some((upset, Moment { among: Requests::Writes, number: self.dice.u32(1..=12) }));
        }
        let least = u8::from(run.upset.is_none()) * 2;
        for _ in 0..self.dice.u8(least..=least + 2) {
            let among = self.pick(&[Requests::All, Requests::Writes, Requests::LateReads]);
            let number = self.dice.u32(1..=if among == Requests::All { 40 } else { 12 });
            // 50 times outlasts orch's retries.
            let times = self.pick(&[1, 1, 1, 1, 1, 2, 2, 4, 4, 4, 50]);
            run.faults.push(Fault { harm: self.pick(HARMS), moment: Moment { among, number }, times });
        }
    }
}
