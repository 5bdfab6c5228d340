//! What becomes of the former name of a release that has `moved`.

use jiff::Timestamp;

use crate::plan::journal::Header;

/// A release of a state file that may be the one under the former name.
#[derive(Clone, Copy, Debug)]
pub struct Declared {
    pub is_installed: bool,
    pub is_selected: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FormerName {
    /// The declaration at this place still installs it, so the two would take the objects from each other.
    StillDeclared(usize),
    /// It is declared with `installed: false`, and goes by that.
    UninstalledByItsFile,
    /// Someone has installed a release under it since the move was done, and that stays.
    Reused,
    Uninstalled,
}

impl FormerName {
    /// Nothing if the state files leave it to the [`Ages`].
    pub fn by_declarations(declared: &[Declared]) -> Option<Self> {
        let still_declared = declared.iter().position(|one| one.is_installed).map(Self::StillDeclared);
        still_declared.or(declared.iter().any(|one| one.is_selected).then_some(Self::UninstalledByItsFile))
    }
}

/// When the releases under the former and the present name were installed, if they are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ages {
    pub former: Option<Timestamp>,
    pub present: Option<Timestamp>,
}

impl Ages {
    pub fn fate(self) -> FormerName {
        if self.reused_at().is_some() { FormerName::Reused } else { FormerName::Uninstalled }
    }

    fn reused_at(self) -> Option<Timestamp> {
        self.former.filter(|former| self.present.is_some_and(|present| present < *former))
    }

    /// Whether an entry of the former name is of a first install since the move.
    pub fn installs_anew(self, header: &Header) -> bool {
        header.serving.is_none() && !header.uninstalls() && began_after(header, self.present)
    }

    /// Where in the former name's `journal` a namesake's entries begin, if it has had one since the move. That may be
    /// uninstalled by now. `is_ours` tells the entries that are known to be no namesake's.
    pub fn start_of_namesake(self, journal: &[Header], is_ours: impl Fn(&Header) -> bool) -> Option<usize> {
        let own = journal.iter().rposition(is_ours);
        let runs_by_us = |own: &Header| own.stands() && !own.uninstalls() && began_after(own, self.present);
        let reused = self.reused_at().filter(|_| !own.is_some_and(|own| runs_by_us(&journal[own])));

        let is_theirs = |place: &usize| self.installs_anew(&journal[*place]) || began_after(&journal[*place], reused);
        let first = (own.map_or(0, |own| own + 1)..journal.len()).find(is_theirs);
        // One that plain helm has installed has no entries.
        first.or(reused.map(|_| journal.len()))
    }
}

fn began_after(header: &Header, time: Option<Timestamp>) -> bool {
    time.is_some_and(|time| header.began > time.as_microsecond())
}
