//! What is sure to run before a release of the same environment, and which releases leave their place in that order.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::Mode;
use super::files::{self, Files, Stage};
use crate::diagnostic::Diagnostic;
use crate::plan::ReleasePlan;

/// What is known of an environment's releases.
pub trait Releases: Files + Sized {
    /// It sorts as the releases became known.
    type Id: Copy + Ord;

    /// Absent if no state file names it.
    fn file_of(&self, release: Self::Id) -> Option<usize>;
    /// The selected ones, in helmfile's order.
    fn in_file(&self, file: usize) -> &[Self::Id];
    /// Directly or through others.
    fn needs_of(&self, release: Self::Id) -> Vec<Self::Id>;
    fn name_of(&self, release: Self::Id) -> String;
    fn release(&self, release: Self::Id) -> Release;
    /// `--concurrency 1`.
    fn go_one_at_a_time(&self) -> bool;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Release {
    /// Its work is still ahead.
    pub is_due: bool,
    pub is_planned: bool,
    pub uninstalls: bool,
    /// An earlier file declares it too.
    pub is_twin: bool,
    /// Its chart calls `lookup`.
    pub reads_cluster: bool,
    /// It deploys a workload, or work for an operator.
    pub starts_programs: bool,
    pub runs_hooks: bool,
    pub hooks_come_first: bool,
}

/// The releases that are sure to finish before this one starts.
pub fn before<R: Releases>(all: &R, release: R::Id) -> Vec<R::Id> {
    let Some(file) = all.file_of(release) else { return Vec::new() };
    let siblings = all.in_file(file).iter().copied();
    let uninstalls = siblings.clone().filter(|other| all.release(*other).uninstalls);
    let in_line = siblings.take_while(|other| all.go_one_at_a_time() && *other != release);

    let others = all.needs_of(release).into_iter().chain(uninstalls).chain(in_line);
    others.filter(|other| *other != release).chain(in_earlier_files(all, file)).collect()
}

fn in_earlier_files<R: Releases>(all: &R, file: usize) -> impl Iterator<Item = R::Id> {
    files::before(all, file).into_iter().flat_map(|earlier| all.in_file(earlier)).copied()
}

/// helmfile looks at a file only once the earlier ones run, and those may have registered kinds by then.
pub fn follows_programs<R: Releases>(all: &R, release: R::Id) -> bool {
    let mut earlier = all.file_of(release).into_iter().flat_map(|file| in_earlier_files(all, file));
    earlier.any(|other| {
        let other = all.release(other);
        other.is_due && (other.starts_programs || !other.is_planned)
    })
}

/// Whether `rival` counts as the creator of an object that `release` creates too. Of two that run side by side it is the
/// one declared first, unless its chart may leave the object out on finding it.
pub fn creates_first<R: Releases>(all: &R, rival: R::Id, release: R::Id) -> bool {
    before(all, release).contains(&rival)
        || rival < release && !before(all, rival).contains(&release) && !all.release(rival).reads_cluster
}

/// Finds the releases whose failure to plan may be cured by what runs before them.
pub struct Cures {
    mode: Mode,
    skips_diff_on_install: bool,
    idle_files: HashSet<usize>,
}

impl Cures {
    pub fn new(mode: Mode, skips_diff_on_install: bool) -> Self {
        Self { mode, skips_diff_on_install, idle_files: HashSet::new() }
    }

    /// What the release is to wait for. Ask in helmfile's order, and make each one that waits due.
    pub fn find<R: Releases>(&mut self, all: &R, release: R::Id, error: &Diagnostic) -> Option<String> {
        let file = all.file_of(release).filter(|_| error.is_volatile())?;
        let is_sync = self.mode == Mode::Sync;
        // With these, helmfile does not look at a release before its turn either.
        let is_lenient = is_sync || self.skips_diff_on_install;

        let may_cure = |need: &R::Id| (is_lenient || all.file_of(*need) != Some(file)) && all.release(*need).is_due;
        let need = || all.needs_of(release).into_iter().find(may_cure).map(|need| all.name_of(need));
        let hooks = || (is_sync && all.release(release).hooks_come_first).then(|| "its presync hooks".to_owned());
        files::due_before(all, file, &mut self.idle_files).or_else(need).or_else(hooks)
    }
}

/// Sorts the uninstalls that end a run. As in a run with no gate, the declared ones go first. But none may take along the
/// Namespace or the CRD of another that is yet to go.
pub fn rank_among_last(is_declared: bool, plan: Option<&ReleasePlan>) -> impl Ord + use<> {
    let mut deletes = plan.into_iter().flat_map(|plan| &plan.effects.deletes);
    (deletes.any(|object| object.is_namespace() || object.is_crd()), !is_declared)
}

/// The uninstalls of a wave that wait for its gate, as the data that they delete cannot come back. They keep their turn
/// if the wave runs hooks, is not known whole, or has a release that `may_need_place` of one of them.
pub fn uninstalls_after_gate<R: Releases>(
    all: &R,
    releases: &[R::Id],
    may_need_place: impl Fn(R::Id, R::Id) -> bool,
) -> Vec<R::Id> {
    let is_unforeseeable = |id: &R::Id| {
        let release = all.release(*id);
        release.is_twin || release.is_due && (release.runs_hooks || !release.is_planned)
    };
    let is_waiting = |file: usize| matches!(all.stage(file), Stage::Waiting { .. });
    if all.in_turn().into_iter().any(is_waiting) || releases.iter().any(is_unforeseeable) {
        return Vec::new();
    }

    let due = releases.iter().copied().filter(|id| all.release(*id).is_due);
    let (mut going, staying): (Vec<R::Id>, Vec<R::Id>) = due.partition(|id| all.release(*id).uninstalls);
    going.retain(|id| all.file_of(*id).is_some());
    if going.iter().any(|leaver| staying.iter().any(|other| may_need_place(*other, *leaver))) {
        return Vec::new();
    }

    // Those that need others go first.
    going.sort_by_cached_key(|id| (all.file_of(*id), Reverse(all.needs_of(*id).len())));
    going
}
