use std::collections::BTreeSet;

use crate::diagnostic::Diagnostic;
use crate::plan::journal::{Entry, Header};
use crate::plan::schedule::Mode;
use crate::plan::schedule::files::{Files, ReleaseState, Stage};
use crate::plan::schedule::order::{self, Cures, Release, Releases};
use crate::plan::schedule::rollback::{self, Going};

/// Files are parted by `|`. A release is a capital, then `>` and its needs, then `:` and its marks: `d` is due, `u`
/// uninstalls, `?` has no plan, `t` is a twin, `l` looks up, `p` starts programs, and `h` has hooks.
struct Project {
    words: Vec<&'static str>,
    files: Vec<Vec<usize>>,
    places: Vec<usize>,
    one_at_a_time: bool,
}

fn project(text: &'static str) -> Project {
    let (mut words, mut files) = (Vec::new(), Vec::new());
    for file in text.split(" | ") {
        let first = words.len();
        words.extend(file.split(' '));
        files.push(Vec::from_iter(first..words.len()));
    }
    Project { words, places: (0..files.len()).collect(), files, one_at_a_time: false }
}

impl Project {
    fn id(&self, name: char) -> usize {
        self.words.iter().position(|word| word.starts_with(name)).unwrap()
    }

    fn ids(&self) -> Vec<usize> {
        (0..self.words.len()).collect()
    }

    fn names(&self, ids: impl IntoIterator<Item = usize>) -> String {
        ids.into_iter().map(|id| self.name_of(id)).collect()
    }
}

impl Files for Project {
    fn in_turn(&self) -> Vec<usize> {
        self.places.clone()
    }
    fn name(&self, file: usize) -> &str {
        ["first.yaml", "second.yaml", "third.yaml"][file]
    }
    fn stage(&self, _: usize) -> &Stage {
        &Stage::Captured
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
    fn fault(&self, _: usize) -> Option<Diagnostic> {
        None
    }
    fn prepares(&self, _: usize) -> bool {
        false
    }
    fn has_programs(&self, _: usize) -> bool {
        false
    }
    fn may_switch_context(&self) -> bool {
        false
    }
    fn releases(&self, file: usize) -> Vec<ReleaseState> {
        let state = |id: &usize| if self.release(*id).is_due { ReleaseState::Due } else { ReleaseState::Idle };
        self.files[file].iter().map(state).collect()
    }
}

impl Releases for Project {
    type Id = usize;

    fn file_of(&self, release: usize) -> Option<usize> {
        self.files.iter().position(|file| file.contains(&release))
    }
    fn in_file(&self, file: usize) -> &[usize] {
        &self.files[file]
    }
    fn needs_of(&self, release: usize) -> Vec<usize> {
        let direct = self.words[release].chars().skip(1).filter(char::is_ascii_uppercase).map(|name| self.id(name));
        direct.flat_map(|need| [vec![need], self.needs_of(need)].concat()).collect()
    }
    fn name_of(&self, release: usize) -> String {
        self.words[release][..1].to_owned()
    }
    fn release(&self, release: usize) -> Release {
        let has = |mark| self.words[release].contains(mark);
        Release {
            is_due: has('d'),
            is_planned: !has('?'),
            uninstalls: has('u'),
            is_twin: has('t'),
            reads_cluster: has('l'),
            starts_programs: has('p'),
            runs_hooks: has('h'),
            hooks_come_first: has('h'),
        }
    }
    fn go_one_at_a_time(&self) -> bool {
        self.one_at_a_time
    }
}

#[test]
fn earlier_files_needs_and_uninstalls_come_before_a_release() {
    for (text, one_at_a_time, want) in [
        ("A B X", false, ""),
        ("A B X C", true, "AB"),
        ("A B>A X>B C", false, "AB"),
        ("X A:u B", false, "A"),
        ("X:u", false, ""),
        ("A | B | X | C", false, "AB"),
    ] {
        let all = Project { one_at_a_time, ..project(text) };
        assert_eq!(all.names(BTreeSet::from_iter(order::before(&all, all.id('X')))), want, "{text}");
    }
}

#[test]
fn only_a_due_release_of_an_earlier_file_may_have_registered_kinds() {
    for (text, want) in
        [("A:dp | X", true), ("A:d? | X", true), ("A:p | X", false), ("A:d | X", false), ("A:dp X>A", false)]
    {
        let all = project(text);
        assert_eq!(order::follows_programs(&all, all.id('X')), want, "{text}");
    }
}

#[test]
fn of_two_creators_of_an_object_at_most_one_is_first() {
    for (text, want) in [("A B", "A"), ("A>B B", "B"), ("A:l B", ""), ("A:l B>A", "A"), ("A:l | B", "A")] {
        let all = project(text);
        let first = [(0, 1), (1, 0)].into_iter().filter(|(one, other)| order::creates_first(&all, *one, *other));
        assert_eq!(all.names(first.map(|(one, _)| one)), want, "{text}");
    }
}

#[test]
fn a_failure_waits_only_for_what_helmfile_would_have_run_before_it_looks() {
    for (text, mode, skips_diff, want) in [
        ("A:d | X", Mode::Apply, false, Some("first.yaml")),
        ("A | X", Mode::Apply, false, None),
        ("A:d X>A", Mode::Apply, false, None),
        ("A:d X>A", Mode::Apply, true, Some("A")),
        ("A:d X>A", Mode::Sync, false, Some("A")),
        ("A:d X", Mode::Sync, false, None),
        ("X>A | A:d", Mode::Apply, false, Some("A")),
        ("X:h", Mode::Sync, false, Some("its presync hooks")),
        ("X:h", Mode::Apply, false, None),
    ] {
        let all = project(text);
        let cure = |error| Cures::new(mode, skips_diff).find(&all, all.id('X'), &error);
        assert_eq!(cure(Diagnostic::new("missing").volatile()).as_deref(), want, "{text}, {mode:?}");
        assert_eq!(cure(Diagnostic::new("a typo")), None, "{text}, {mode:?}");
    }
}

#[test]
fn uninstalls_wait_for_the_gate_unless_something_may_depend_on_their_turn() {
    for (text, needs_place, want) in [
        ("A:du B>A:du C:d D:u", false, "BA"),
        ("A:du | B:du", false, "AB"),
        ("A:du B:d", true, ""),
        ("A:du B", true, "A"),
        ("A:du B:dh", false, ""),
        ("A:du B:h", false, "A"),
        ("A:du B:d?", false, ""),
        ("A:du | B:t", false, ""),
    ] {
        let all = project(text);
        assert_eq!(all.names(order::uninstalls_after_gate(&all, &all.ids(), |_, _| needs_place)), want, "{text}");
    }
}

#[test]
fn a_rollback_follows_the_journals_times_and_else_the_project_backwards() {
    for (text, times, want) in [
        ("A B", [Some(1), Some(2)], "BA"),
        ("A B>A", [Some(1), Some(2)], "B A"),
        ("A | B", [Some(2), Some(1)], "A B"),
        ("A | B", [Some(2), None], "B A"),
        ("A>B B", [None, None], "A B"),
    ] {
        let all = project(text);
        let entry = |began| Entry { header: Header { began, ..Header::default() }, ..Entry::default() };
        let entries = times.map(|time| time.map(entry));
        let going = entries.iter().enumerate().map(|(id, entry)| Going { id, entry: entry.as_ref(), plan: None });
        let batches = rollback::in_batches(&all, going.collect());
        assert_eq!(Vec::from_iter(batches.into_iter().map(|batch| all.names(batch))).join(" "), want, "{text}");
    }
}

#[test]
fn what_a_release_needs_does_not_go_back_without_it() {
    let all = project("A B>A C>B D");
    let held = all.ids().into_iter().filter(|id| rollback::is_held_back(&all, *id, &[all.id('C')]));
    assert_eq!(all.names(held), "AB");
}
