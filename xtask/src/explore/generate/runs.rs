//! Draws pipelines: runs of orch, with their consents and faults.

use std::collections::BTreeSet;

use super::{Feature, Generator};
use crate::explore::commands::INSPECTIONS;
use crate::explore::model::{
    Account, Act, ByHand, Command, Consent, Edit, Fault, Flag, Harm, Helm, Kind, Machine, Moment, Object, Part, Pause,
    Plan, Requests, Role, Run, Setting, Trait, Upset,
};

const HARMS: &[Harm] = &[Harm::Reset, Harm::LostAnswer, Harm::TooManyRequests, Harm::Unavailable, Harm::ExpiredToken];
const UPSETS: &[(Upset, u32)] =
    &[(Upset::Kill, 4), (Upset::Race, 1), (Upset::KillInRace, 1), (Upset::Freeze, 1), (Upset::Overtake, 1)];

#[derive(Clone, Copy)]
enum Pipeline {
    Apply,
    Sync,
    Destroy,
    DryRun,
    SavedPlan,
    Shards,
    Rollout,
    WaveJobs,
}

impl Generator {
    pub(super) fn first_runs(&mut self) {
        for environment in self.project().layout.environments() {
            let mut run = Run { environment, ..self.new_run(Command::Apply) };
            if self.has_faults && self.chance(25) {
                self.disturb(&mut run);
            }
            self.push(run);
        }
        if self.chance_with(Feature::Crds, 60, 0) {
            self.foreign_widget();
        }
        if self.chance_with(Feature::Rollbacks, 10, 0) {
            self.go_back("one");
        }
        self.inspect();
    }

    pub(super) fn any_pipeline(&mut self) {
        // The order of two files joins all releases, which shards then cannot split.
        let has_one_file = self.project().releases.iter().all(|release| release.file == 0);
        let of_orch = |feature, with, without| if self.has_twin { 0 } else { self.by(feature, with, without) };
        let pipeline = self.pick_by_weight(&[
            (Pipeline::Apply, 30),
            (Pipeline::Sync, 4),
            (Pipeline::Destroy, 3),
            (Pipeline::DryRun, of_orch(Feature::HelmDryRun, 25, 0)),
            (Pipeline::SavedPlan, of_orch(Feature::SavedPlans, 60, 3)),
            (Pipeline::Shards, if has_one_file { of_orch(Feature::Shards, 60, 0) } else { 0 }),
            (Pipeline::Rollout, of_orch(Feature::Waves, 80, 8) + of_orch(Feature::Meddling, 80, 0)),
            (Pipeline::WaveJobs, of_orch(Feature::WaveJobs, 80, 0)),
        ]);
        let environment = self.any_environment();
        match pipeline {
            Pipeline::Apply => self.one_run(Command::Apply, environment),
            Pipeline::Sync => self.one_run(Command::Sync, environment),
            Pipeline::Destroy => self.one_run(Command::Destroy, environment),
            Pipeline::DryRun => self.dry_run(environment),
            Pipeline::SavedPlan => self.saved_plan(environment),
            Pipeline::Shards => self.shards(environment),
            Pipeline::Rollout => {
                let failing_gate = self.chance(55).then_some(environment);
                self.one_run(Command::Rollout { failing_gate }, "one");
            }
            Pipeline::WaveJobs => self.wave_jobs(),
        }

        if !self.has_twin && self.chance_with(Feature::Rollbacks, 70, 10) {
            self.go_back(environment);
        }
        self.inspect();
    }

    /// Chance alone hardly ever has a wave get as far as its bake, change a Deployment's release, and then meet this.
    pub(super) fn restart_in_a_bake(&mut self) {
        let is_deployment = |object: &Object| (object.kind, object.role) == (Kind::Deployment, Role::Plain);
        let releases = self.project().releases.clone();
        let mut found = releases.iter().filter_map(|one| Some((one, self.any_own_object(one, is_deployment)?)));
        let Some((release, deployment)) = found.next() else { return };

        self.edit(Edit::Bump { release: release.id });
        let crash = self.act_by_hand(release, "one", deployment, ByHand::Crash);
        let run = self.permissive_run(Command::Rollout { failing_gate: None });
        self.push(Run { meddling: Some((Pause::Bake, crash)), ..run });
    }

    /// Nor does chance often have a revision fail with a new object, and have nothing take that away before the next.
    pub(super) fn failure_with_leftovers(&mut self) {
        let release = self.any_release();
        if !release.has(Setting::Wait) {
            self.edit(Edit::Switch { release: release.id, setting: Setting::Wait });
        }
        let mut object = self.object_of(Kind::Deployment);
        object.traits.insert(Trait::Broken);
        let id = object.id;
        self.edit(Edit::Add { release: release.id, object });

        let run = self.permissive_run(Command::Apply);
        self.push(run);
        self.edit(Edit::Drop { object: id });
    }

    /// Whatever came before, a calm run with every repair allowed must get there, or say what blocks it.
    pub(super) fn last_run(&mut self) {
        let mut run = Run { environment: self.any_environment(), ..self.permissive_run(Command::Apply) };
        run.is_previewed = self.chance(50);
        self.push(run);
    }

    pub(super) fn any_environment(&mut self) -> &'static str {
        if self.chance(50) { "one" } else { self.pick(self.project().layout.environments()) }
    }

    fn one_run(&mut self, command: Command, environment: &'static str) {
        let mut run = self.flagged_run(command, environment);
        let selects = if matches!(command, Command::Destroy | Command::Sync) { 60 } else { 10 };
        if !command.is_rollout() && self.chance(selects) {
            run.only = Some(self.any_release().id);
            run.flags.remove(&Flag::Prune);
        }
        self.befall(&mut run);
        let is_calm = run.faults.is_empty() && run.upset.is_none();
        run.is_previewed = is_calm && matches!(command, Command::Apply | Command::Rollout { .. }) && self.chance(70);
        self.push(run);
    }

    fn dry_run(&mut self, environment: &'static str) {
        let command = self.pick(&[Command::Apply, Command::Sync]);
        let mut run = Run { environment, ..self.new_run(command) };
        run.flags.insert(Flag::HelmDryRun);
        self.push(run);
    }

    /// While the plan is reviewed, another change may be merged, or a person may act.
    fn saved_plan(&mut self, environment: &'static str) {
        let mut run = self.flagged_run(Command::Apply, environment);
        self.save_plan(&run);
        match self.dice.u8(..10) {
            0..4 => {
                let release = self.any_release().id;
                self.edit(Edit::Bump { release });
            }
            4..7 => {
                let act = self.any_act(environment);
                self.act(act);
            }
            _ => {}
        }
        run.plan = Plan::Follow;
        self.befall(&mut run);
        self.push(run);
    }

    fn save_plan(&mut self, run: &Run) {
        let account = if self.chance_with(Feature::FewRights, 50, 0) { Account::Reader } else { run.account };
        self.push(Run { plan: Plan::Save, part: Part::Whole, account, ..run.clone() });
    }

    fn shards(&mut self, environment: &'static str) {
        let mut run = self.flagged_run(Command::Apply, environment);
        run.flags.remove(&Flag::Prune);
        // Only a change in both shares tells whether they count as one run.
        for release in self.project().releases.clone() {
            if self.chance(60) {
                self.edit(Edit::Bump { release: release.id });
            }
        }
        for number in 1..=2 {
            self.push(Run { part: Part::Shard(number), ..run.clone() });
        }
    }

    /// Each job starts whatever became of the one before. One that was killed is tried again.
    fn wave_jobs(&mut self) {
        let failing_gate = self.chance(55).then(|| self.any_environment());
        let mut run = self.flagged_run(Command::Rollout { failing_gate }, "one");
        if self.chance(70) {
            self.save_plan(&run);
            run.plan = Plan::Follow;
        }
        for environment in self.project().layout.environments() {
            let mut job = Run { environment, part: Part::Wave, ..run.clone() };
            if run.plan == Plan::Follow && self.chance(35) {
                let killed = self.killed(&job, 16);
                self.push(killed);
            } else {
                self.befall(&mut job);
            }
            self.push(job);
        }
    }

    /// A rollback job may run on another machine, be killed, and be started again.
    fn go_back(&mut self, environment: &'static str) {
        if self.chance(15) {
            let act = self.any_act(environment);
            self.act(act);
        }
        let mut run = Run { environment, ..self.new_run(Command::Rollback) };
        run.machine = self.pick(&[Machine::Usual, Machine::Fresh]);
        run.only = self.chance(10).then(|| self.any_release().id);

        if self.chance(25) {
            let killed = self.killed(&run, 8);
            self.push(killed);
        }
        let is_previewed = self.chance(25);
        self.push(Run { is_previewed, ..run.clone() });
        if self.chance(30) {
            self.push(run);
        }
    }

    fn inspect(&mut self) {
        let count = if self.chance_with(Feature::Secrets, 90, 20) { self.by(Feature::Secrets, 3, 1) } else { 0 };
        for _ in 0..count {
            let command = Command::Inspect { words: self.pick(INSPECTIONS), about: self.any_release().id };
            let mut run = Run { environment: self.any_environment(), machine: Machine::Fresh, ..self.new_run(command) };
            run.consents.clear();
            run.flags = self.some_of(&[(Flag::Debug, 20)]);
            self.push(run);
        }
    }

    fn new_run(&mut self, command: Command) -> Run {
        self.last_pipeline += 1;
        let helm = if self.has(Feature::BothHelms) { self.pick(&[Helm::Three, Helm::Four]) } else { self.helm };
        Run { account: self.account, consents: self.any_consents(), ..Run::new(command, helm, self.last_pipeline) }
    }

    fn permissive_run(&mut self, command: Command) -> Run {
        let consents = Consent::GENERATED.into_iter().filter(|consent| *consent != Consent::Unchecked).collect();
        Run { consents, ..self.new_run(command) }
    }

    fn flagged_run(&mut self, command: Command, environment: &'static str) -> Run {
        let mut run = Run { environment, ..self.new_run(command) };
        run.flags = self.some_of(&[(Flag::KeepGoing, 10), (Flag::Debug, self.by(Feature::Secrets, 30, 5))]);
        if run.deploys() {
            let prunes = self.by(Feature::Variables, 85, 45);
            run.flags.extend(self.some_of(&[(Flag::Prune, prunes), (Flag::Drift, 15), (Flag::SuppressDiff, 15)]));
        }
        run
    }

    fn push(&mut self, run: Run) {
        self.repository.commit();
        self.steps.push(run.into());
    }

    fn any_consents(&mut self) -> BTreeSet<Consent> {
        let percent = self.pick(&[0, 50, 90, 100, 100]);
        self.some_of(&Consent::GENERATED.map(|consent| match consent {
            Consent::Unchecked => (consent, percent / 6),
            Consent::DeleteData => (consent, percent / 4),
            _ => (consent, percent),
        }))
    }

    fn killed(&mut self, run: &Run, latest_write: u32) -> Run {
        let moment = Moment { among: Requests::Writes, number: self.dice.u32(1..=latest_write) };
        Run { upset: Some((Upset::Kill, moment)), ..run.clone() }
    }

    fn befall(&mut self, run: &mut Run) {
        if run.command.is_rollout() && self.chance_with(Feature::Meddling, 80, 0) {
            let (pause, mut act) = (self.pick(&[Pause::Bake, Pause::Gate]), self.any_act(run.environment));
            if let (Pause::Bake, Act::Hand { object, act: by_hand @ (ByHand::Edit | ByHand::Scale(2..)), .. }) =
                (pause, &mut act)
                && (object.kind, object.role) == (Kind::Deployment, Role::Plain)
            {
                *by_hand = ByHand::Crash;
            }
            run.meddling = Some((pause, act));
        } else if self.has_faults && self.chance(70) {
            self.disturb(run);
        }
    }

    fn disturb(&mut self, run: &mut Run) {
        if self.chance(45) {
            // Two runs that want different things may rightly undo each other's work.
            let can_race = matches!(run.command, Command::Apply | Command::Sync) && run.plan == Plan::Unsaved;
            let upset = if can_race { self.pick_by_weight(UPSETS) } else { Upset::Kill };
            run.upset = Some((upset, Moment { among: Requests::Writes, number: self.dice.u32(1..=12) }));
        }
        let least = u8::from(run.upset.is_none());
        let only_reads = self.chance(30);
        for _ in 0..self.dice.u8(least..=least + 2) {
            let kinds = [Requests::LateReads, Requests::All, Requests::Writes];
            let among = self.pick(if only_reads { &kinds[..1] } else { &kinds });
            let number = self.dice.u32(1..=if among == Requests::All { 40 } else { 12 });
            // 50 times outlasts orch's retries.
            let times = self.pick(&[1, 1, 1, 1, 1, 2, 2, 4, 4, 4, 50]);
            run.faults.push(Fault { harm: self.pick(HARMS), moment: Moment { among, number }, times });
        }
    }
}
