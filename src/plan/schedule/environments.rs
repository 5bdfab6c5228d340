//! Goes through the environments of a rollout before its first change, and runs no hook or command before its turn.

use std::ops::Range;

/// What is known of the environments, each named by its place in the rollout.
pub trait Environments {
    fn count(&self) -> usize;
    fn name(&self, environment: usize) -> &str;
    /// Its capture has stopped at a hook or command.
    fn awaits_turn(&self, environment: usize) -> bool;
    /// It is to change something, or cannot go on.
    fn has_work_ahead(&self, environment: usize) -> bool;
    /// The name of its wave, if it is the last of a wave that has a gate.
    fn gate_after(&self, environment: usize) -> Option<&str>;
}

#[derive(Debug, PartialEq)]
pub enum Command {
    /// Capture its files up to the first hook or command, which waits for `after`. That is empty while it is not known.
    CaptureAhead {
        environment: usize,
        after: String,
    },
    /// Capture it with its hooks and commands.
    CaptureAtTurn(usize),
    Plan(Range<usize>),
    /// End the turn of these, which change nothing.
    Pass(Range<usize>),
    Done,
}

/// What the last command has done for the environment at hand.
#[derive(Clone, Copy, Default)]
enum Step {
    #[default]
    Nothing,
    Tried,
    PlannedEarlier,
    PassedEarlier,
    Captured,
    PlannedAll,
}

#[derive(Default)]
pub struct Planning {
    only_plans: bool,
    environment: usize,
    step: Step,
    /// So many environments are planned.
    planned: usize,
    /// What all later hooks and commands wait for, once that is known.
    after: Option<String>,
}

impl Planning {
    pub fn new(only_plans: bool) -> Self {
        Self { only_plans, ..Self::default() }
    }

    /// Call it again after each command, up to `Done`.
    pub fn next(&mut self, all: &dyn Environments) -> Command {
        let environment = self.environment;
        let ahead =
            |after: &Option<String>| Command::CaptureAhead { environment, after: after.clone().unwrap_or_default() };
        let (step, command) = match self.step {
            Step::Nothing if environment == all.count() => (Step::PlannedAll, self.plan_earlier()),
            Step::Nothing => (Step::Tried, ahead(&self.after)),
            Step::Tried if self.after.is_none() && all.awaits_turn(environment) => {
                (Step::PlannedEarlier, self.plan_earlier())
            }
            Step::PlannedEarlier => {
                let changing = (0..environment).rfind(|earlier| !self.only_plans && all.has_work_ahead(*earlier));
                self.after = changing.map(|earlier| format!("environment {}", all.name(earlier)));
                match changing {
                    Some(_) => (Step::Captured, ahead(&self.after)),
                    None => (Step::PassedEarlier, Command::Pass(0..environment)),
                }
            }
            Step::PassedEarlier => (Step::Captured, Command::CaptureAtTurn(environment)),
            Step::Tried | Step::Captured => {
                // A gate is a program too, and may do anything.
                if let Some(wave) = all.gate_after(environment).filter(|_| !self.only_plans) {
                    self.after = Some(format!("wave {wave}"));
                }
                (self.environment, self.step) = (environment + 1, Step::Nothing);
                return self.next(all);
            }
            Step::PlannedAll => (Step::PlannedAll, Command::Done),
        };
        self.step = step;
        command
    }

    fn plan_earlier(&mut self) -> Command {
        Command::Plan(std::mem::replace(&mut self.planned, self.environment)..self.environment)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each environment is a word: `h` has a hook, `d` a release that is due, and `g` a gate after it.
    impl Environments for Vec<&str> {
        fn count(&self) -> usize {
            self.len()
        }
        fn name(&self, environment: usize) -> &str {
            self[environment]
        }
        fn awaits_turn(&self, environment: usize) -> bool {
            self[environment].contains('h')
        }
        fn has_work_ahead(&self, environment: usize) -> bool {
            self[environment].contains('d')
        }
        fn gate_after(&self, environment: usize) -> Option<&str> {
            self[environment].contains('g').then_some("canary")
        }
    }

    fn play(only_plans: bool, words: &str) -> String {
        let (all, mut planning) = (Vec::from_iter(words.split(' ')), Planning::new(only_plans));
        let mut told = Vec::new();
        loop {
            match planning.next(&all) {
                Command::CaptureAhead { environment, after } if all.awaits_turn(environment) && !after.is_empty() => {
                    told.push(format!("{environment} waits for {after}"));
                }
                Command::CaptureAtTurn(environment) => told.push(format!("run {environment}")),
                Command::Plan(range) if !range.is_empty() => told.push(format!("plan {range:?}")),
                Command::Pass(range) if !range.is_empty() => told.push(format!("pass {range:?}")),
                Command::Done => return told.join(", "),
                Command::CaptureAhead { .. } | Command::Plan(_) | Command::Pass(_) => {}
            }
        }
    }

    #[test]
    fn no_hook_runs_while_an_earlier_environment_or_gate_is_due() {
        for (only_plans, environments, want) in [
            (false, "d d d", "plan 0..3"),
            (false, "hd -", "run 0, plan 0..2"),
            (false, "- h", "plan 0..1, pass 0..1, run 1, plan 1..2"),
            (false, "d - h h", "plan 0..2, 2 waits for environment d, 3 waits for environment d, plan 2..4"),
            (false, "g h", "1 waits for wave canary, plan 0..2"),
            (true, "dg h", "plan 0..1, pass 0..1, run 1, plan 1..2"),
        ] {
            assert_eq!(play(only_plans, environments), want, "{environments}");
        }
    }
}
