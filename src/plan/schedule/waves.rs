//! Takes a rollout through its waves, and stops at the first that goes wrong.

use crate::diagnostic::{Diagnostic, Kind};

/// What is done to a wave, in this order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Deploy,
    Verify,
    Bake,
    Gate,
    /// The uninstalls of `moved` and `--prune`. They cannot be undone, so they wait for the gate.
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Run {
        wave: usize,
        phase: Phase,
    },
    /// These three end the rollout.
    RollBack {
        wave: usize,
    },
    /// A cluster could not be read, and may be well.
    LeaveAsItIs {
        wave: usize,
    },
    End,
}

/// How a phase has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Passed,
    Failed,
    /// Nothing is known to be wrong, and nothing to be right.
    Unknown,
    /// By a signal.
    Stopped,
}

impl Event {
    /// For a phase that has ended with `cause`. `failures` are those of the wave's environments and releases.
    pub fn of_failure(cause: &Diagnostic, failures: &[&Diagnostic]) -> Self {
        let is_known = match failures {
            [] => cause.kind() != Kind::Unreadable,
            _ => failures.iter().copied().any(is_known_failure),
        };
        if is_known { Self::Failed } else { Self::Unknown }
    }
}

/// Whether something is known to be wrong, as opposed to not known to be right.
pub fn is_known_failure(error: &Diagnostic) -> bool {
    !matches!(error.kind(), Kind::Unreadable | Kind::Cancelled)
}

pub struct Rollout {
    waves: usize,
    /// `onFailure: rollback`.
    rolls_back: bool,
    running: Option<(usize, Phase)>,
}

impl Rollout {
    pub fn new(waves: usize, rolls_back: bool) -> Self {
        Self { waves, rolls_back, running: None }
    }

    /// The first event is `Passed`, for the plan.
    pub fn next(&mut self, event: Event) -> Command {
        let (wave, phase) = match (self.running, event) {
            (None, Event::Passed) => (0, Phase::Deploy),
            (Some((wave, Phase::Deploy)), Event::Passed) => (wave, Phase::Verify),
            (Some((wave, Phase::Verify)), Event::Passed) => (wave, Phase::Bake),
            (Some((wave, Phase::Bake)), Event::Passed) => (wave, Phase::Gate),
            (Some((wave, Phase::Gate)), Event::Passed) => (wave, Phase::Remove),
            (Some((wave, Phase::Remove)), Event::Passed) => (wave + 1, Phase::Deploy),
            // The wave has passed its gate, so a removal's failure is no reason to roll back.
            (None | Some((_, Phase::Remove)), _) | (_, Event::Stopped) => return Command::End,
            (Some(_), _) if !self.rolls_back => return Command::End,
            (Some((wave, _)), Event::Failed) => return Command::RollBack { wave },
            (Some((wave, _)), Event::Unknown) => return Command::LeaveAsItIs { wave },
        };
        self.running = Some((wave, phase));
        if wave < self.waves { Command::Run { wave, phase } } else { Command::End }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_failure_before_the_gate_has_passed_is_rolled_back() {
        for (rolls_back, passed, event, want) in [
            (true, 9, Event::Passed, Command::End),
            (true, 4, Event::Passed, Command::Run { wave: 1, phase: Phase::Deploy }),
            (true, 0, Event::Failed, Command::RollBack { wave: 0 }),
            (true, 8, Event::Failed, Command::RollBack { wave: 1 }),
            (true, 4, Event::Failed, Command::End),
            (true, 1, Event::Unknown, Command::LeaveAsItIs { wave: 0 }),
            (true, 2, Event::Stopped, Command::End),
            (false, 1, Event::Failed, Command::End),
        ] {
            let mut rollout = Rollout::new(2, rolls_back);
            (0..=passed).for_each(|_| _ = rollout.next(Event::Passed));
            assert_eq!(rollout.next(event), want, "{passed} {event:?}");
        }
    }

    #[test]
    fn a_wave_has_failed_only_if_something_is_known_to_be_wrong() {
        let [wrong, unread, cancelled] =
            [Kind::Other, Kind::Unreadable, Kind::Cancelled].map(|kind| Diagnostic::new("").of_kind(kind));
        for (cause, failures, want) in [
            (&wrong, vec![], Event::Failed),
            (&unread, vec![], Event::Unknown),
            (&wrong, vec![&unread, &cancelled], Event::Unknown),
            (&wrong, vec![&unread, &wrong], Event::Failed),
        ] {
            assert_eq!(Event::of_failure(cause, &failures), want, "{failures:?}");
        }
    }
}
