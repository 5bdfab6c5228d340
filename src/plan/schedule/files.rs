//! Goes through the files in helmfile's order, and stops where a hook or command would run before its turn.
//!
//! A file with a `prepare` hook or a command waits for the changes of the files before it, and so does all that follows
//! it. A run therefore has parts: each is planned whole, and carried out before the next is looked at. A project with
//! no such programs has one part.

use std::collections::{BTreeSet, HashSet};

use super::Mode;
use crate::diagnostic::Diagnostic;

/// How far a state file has come.
#[derive(Clone, Debug, Default)]
pub enum Stage {
    #[default]
    Unread,
    /// It cannot be planned before `after` is done.
    Waiting {
        cause: Diagnostic,
        after: String,
    },
    Captured,
    /// It changes nothing, and the programs of a later file have run since. Its inputs and plans stand.
    Passed,
    Started,
}

/// What is known of an environment's state files, each named by its place in the project.
pub trait Files {
    /// In the order in which their hooks run.
    fn in_turn(&self) -> Vec<usize>;
    fn name(&self, file: usize) -> &str;
    fn stage(&self, file: usize) -> &Stage;
    /// Whether files are applied in their order at all.
    fn is_ordered(&self) -> bool;
    /// The files that are applied right before this one starts.
    fn just_before(&self, file: usize) -> &[usize];
    /// The nearest earlier wave that changes a cluster of this file.
    fn wave_before(&self, file: usize) -> Option<String>;

    /// Whether reading it now could give something else.
    fn is_stale(&self, file: usize) -> bool;
    /// Why it cannot be read, unless it only has commands to run.
    fn fault(&self, file: usize) -> Option<Diagnostic>;
    fn prepares(&self, file: usize) -> bool;
    /// It has `prepare` hooks or commands.
    fn has_programs(&self, file: usize) -> bool;
    /// A `cleanup` hook is yet to run that may switch back the context which a `prepare` hook has chosen.
    fn may_switch_context(&self) -> bool;
    fn releases(&self, file: usize) -> Vec<ReleaseState>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReleaseState {
    /// It has no work, or no plan yet.
    Idle,
    Due,
    Unplannable,
    Ended,
}

/// Whether the hooks and commands of an environment may run yet.
#[derive(Clone, Copy)]
pub enum Turn<'a> {
    Come,
    /// What an earlier environment or wave has yet to do.
    After(&'a str),
}

#[derive(Debug, PartialEq)]
pub enum Command {
    ReadAgain(usize),
    /// Capture side by side the next files that have no programs.
    CapturePlain,
    /// Plan these files, to see whether they change anything.
    Plan(Vec<usize>),
    /// End the turn of these files, which change nothing.
    Pass(Vec<usize>),
    /// Run the file's commands, or else its `prepare` hooks, and after those capture it.
    RunPrograms(usize),
    /// The part ends before this file.
    Wait {
        from: usize,
        cause: Diagnostic,
        after: String,
    },
    Fail(Diagnostic),
    Done,
}

/// The reading of one part.
pub struct Part<'a> {
    mode: Mode,
    only_plans: bool,
    turn: Turn<'a>,
    /// The file for whose sake the last command has planned earlier ones.
    planned_for: Option<usize>,
    /// False for the first file of a later part, since all that it has waited for is done.
    may_wait: bool,
}

impl<'a> Part<'a> {
    pub fn first(mode: Mode, only_plans: bool, turn: Turn<'a>) -> Self {
        Self { mode, only_plans, turn, planned_for: None, may_wait: true }
    }

    pub fn later(mode: Mode) -> Self {
        Self { may_wait: false, ..Self::first(mode, false, Turn::Come) }
    }

    pub fn note_captured_file(&mut self) {
        self.may_wait = true;
    }

    /// Call it again after each command, up to `Wait`, `Fail` or `Done`.
    pub fn next(&mut self, files: &dyn Files) -> Command {
        let Some(file) = unread(files).next() else { return Command::Done };
        let is_planned = self.planned_for.take() == Some(file);
        // A rollback must see every file to choose its way, and deploys nothing from them.
        let sees_all = self.mode == Mode::Rollback;

        if !is_planned && files.is_stale(file) {
            return Command::ReadAgain(file);
        }
        // A file that cannot be read waits for its turn, if earlier changes may cure that.
        if let Some(error) = files.fault(file) {
            if !self.may_wait || !error.is_volatile() || sees_all {
                return Command::Fail(error);
            }
            if !is_planned {
                return self.plan(file, captured(files));
            }
            return match due_before(files, file, &mut HashSet::new()) {
                Some(after) => Command::Wait { from: file, cause: error, after },
                None => Command::Fail(error),
            };
        }
        if !files.has_programs(file) && !files.may_switch_context() {
            return Command::CapturePlain;
        }

        let wait =
            |after: &str| Command::Wait { from: file, cause: Diagnostic::awaiting_turn(), after: after.to_owned() };
        let earlier = to_wait_for(files, file);
        match self.turn {
            Turn::After(work) => wait(work),
            Turn::Come if sees_all || earlier.is_empty() => Command::RunPrograms(file),
            Turn::Come if !is_planned => self.plan(file, earlier),
            Turn::Come => match earlier.iter().rfind(|other| self.will_change(files, **other)) {
                Some(changing) => wait(files.name(*changing)),
                None => Command::Pass(earlier),
            },
        }
    }

    fn plan(&mut self, file: usize, earlier: Vec<usize>) -> Command {
        self.planned_for = Some(file);
        Command::Plan(earlier)
    }

    /// One that fails to plan stops the run, or is put off. `sync` and `destroy` run hooks also for an idle release.
    fn will_change(&self, files: &dyn Files, file: usize) -> bool {
        let is_due = |release: ReleaseState| match release {
            ReleaseState::Due | ReleaseState::Unplannable => true,
            ReleaseState::Idle => self.mode != Mode::Apply,
            ReleaseState::Ended => false,
        };
        !self.only_plans && files.releases(file).into_iter().any(is_due)
    }
}

pub fn unread(files: &dyn Files) -> impl Iterator<Item = usize> {
    files.in_turn().into_iter().filter(|file| matches!(files.stage(*file), Stage::Unread))
}

/// Those whose turn is still to come, in its order.
pub fn captured(files: &dyn Files) -> Vec<usize> {
    files.in_turn().into_iter().filter(|file| matches!(files.stage(*file), Stage::Captured)).collect()
}

/// helmfile takes the files of one folder side by side. Their commands may run so, but a `prepare` hook may switch the
/// context or write a file under the feet of another.
fn to_wait_for(files: &dyn Files, file: usize) -> Vec<usize> {
    let mut earlier = captured(files);
    if files.is_ordered() && !files.prepares(file) && !earlier.iter().any(|other| files.prepares(*other)) {
        let before: HashSet<usize> = before(files, file).into_iter().collect();
        earlier.retain(|other| before.contains(other));
    }
    earlier
}

/// The files that a run has yet to read while it changes the file `changing`, or else an earlier environment. Only a plan
/// reads them beforehand.
pub fn unread_during(files: &dyn Files, changing: Option<usize>, has_programs: impl Fn(usize) -> bool) -> Vec<usize> {
    let waits = |file: usize| {
        let follows = |changing| {
            !files.is_ordered()
                || files.prepares(file)
                || files.prepares(changing)
                || before(files, file).contains(&changing)
        };
        has_programs(file) && changing.is_none_or(follows)
    };
    let in_turn = files.in_turn();
    let done = in_turn.iter().position(|file| Some(*file) == changing).map_or(0, |place| place + 1);
    in_turn.into_iter().skip(done).skip_while(|file| !waits(*file)).collect()
}

/// The files that are applied before this one starts, the nearest first.
pub fn before(files: &dyn Files, file: usize) -> Vec<usize> {
    let mut found = BTreeSet::new();
    let mut pending = vec![file];
    while let Some(next) = pending.pop() {
        pending.extend(files.just_before(next).iter().filter(|earlier| found.insert(**earlier)));
    }
    found.into_iter().rev().collect()
}

/// The nearest earlier file or wave whose changes are due. `idle` collects the files with none due in or before them, so
/// that asking for each file in turn looks at each only once.
pub fn due_before(files: &dyn Files, file: usize, idle: &mut HashSet<usize>) -> Option<String> {
    let is_due = |earlier: usize| {
        matches!(files.stage(earlier), Stage::Waiting { .. }) || files.releases(earlier).contains(&ReleaseState::Due)
    };
    let mut pending = BTreeSet::from_iter(files.just_before(file).iter().copied());
    let mut passed = HashSet::new();
    while let Some(earlier) = pending.pop_last() {
        if idle.contains(&earlier) || !passed.insert(earlier) {
            continue;
        }
        if is_due(earlier) {
            return Some(files.name(earlier).to_owned());
        }
        pending.extend(files.just_before(earlier));
    }
    idle.extend(passed);
    files.wave_before(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each file is a word: `h` has a hook, `d` a release that is due, and `f` a fault that earlier changes may cure.
    struct Project {
        words: Vec<&'static str>,
        stages: Vec<Stage>,
        places: Vec<usize>,
    }

    impl Files for Project {
        fn in_turn(&self) -> Vec<usize> {
            self.places.clone()
        }
        fn name(&self, file: usize) -> &str {
            self.words[file]
        }
        fn stage(&self, file: usize) -> &Stage {
            &self.stages[file]
        }
        fn is_ordered(&self) -> bool {
            true
        }
        fn just_before(&self, file: usize) -> &[usize] {
            &self.places[file.saturating_sub(1)..file]
        }
        fn wave_before(&self, _: usize) -> Option<String> {
            None
        }
        fn is_stale(&self, _: usize) -> bool {
            false
        }
        fn fault(&self, file: usize) -> Option<Diagnostic> {
            self.words[file].contains('f').then(|| Diagnostic::new("missing").volatile())
        }
        fn prepares(&self, file: usize) -> bool {
            self.words[file].contains('h')
        }
        fn has_programs(&self, file: usize) -> bool {
            self.prepares(file)
        }
        fn may_switch_context(&self) -> bool {
            false
        }
        fn releases(&self, file: usize) -> Vec<ReleaseState> {
            vec![if self.words[file].contains('d') { ReleaseState::Due } else { ReleaseState::Idle }]
        }
    }

    fn play(mut part: Part, words: &'static str) -> String {
        let words = Vec::from_iter(words.split(' '));
        let mut project =
            Project { stages: vec![Stage::Unread; words.len()], places: (0..words.len()).collect(), words };
        let mut told = Vec::new();
        loop {
            let next = unread(&project).next().unwrap_or_default();
            match part.next(&project) {
                Command::CapturePlain => project.stages[next] = Stage::Captured,
                Command::RunPrograms(file) => {
                    project.stages[file] = Stage::Captured;
                    told.push(format!("run {file}"));
                }
                Command::Pass(files) => files.into_iter().for_each(|file| project.stages[file] = Stage::Passed),
                Command::Plan(_) | Command::ReadAgain(_) => {}
                Command::Wait { from, after, .. } => break told.push(format!("{from} waits for {after}")),
                Command::Fail(_) => break told.push("fail".to_owned()),
                Command::Done => break,
            }
        }
        told.join(", ")
    }

    #[test]
    fn a_plan_knows_which_files_a_run_reads_only_later() {
        let words = vec!["h", "d", "-", "h", "-"];
        let project = Project { stages: Vec::new(), places: (0..words.len()).collect(), words };
        for (changing, want) in [(None, vec![0, 1, 2, 3, 4]), (Some(1), vec![3, 4]), (Some(3), vec![])] {
            assert_eq!(unread_during(&project, changing, |file| project.has_programs(file)), want);
        }
    }

    #[test]
    fn no_hook_runs_while_an_earlier_change_is_due() {
        let first = |mode| Part::first(mode, mode == Mode::Diff, Turn::Come);
        for (part, files, want) in [
            (first(Mode::Apply), "d d", ""),
            (first(Mode::Apply), "h - h", "run 0, run 2"),
            (first(Mode::Apply), "hd - h", "run 0, 2 waits for hd"),
            (first(Mode::Sync), "- h", "1 waits for -"),
            (first(Mode::Diff), "d h", "run 1"),
            (first(Mode::Rollback), "d h", "run 1"),
            (Part::first(Mode::Apply, false, Turn::After("wave one")), "d h", "1 waits for wave one"),
            (first(Mode::Apply), "d f", "1 waits for d"),
            (first(Mode::Apply), "- f", "fail"),
            (Part::later(Mode::Apply), "f", "fail"),
        ] {
            assert_eq!(play(part, files), want, "{files}");
        }
    }
}
