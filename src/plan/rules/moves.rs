//! What becomes of the former name of a release that has `moved`.

use jiff::Timestamp;

use crate::manifest::Owner;
use crate::plan::journal::{Entry, Header};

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
}

/// An entry of `moved`, as it stands on the cluster.
#[derive(Clone, Debug)]
pub struct Move {
    pub from: Owner,
    pub to: Owner,
    pub ages: Ages,
}

impl Move {
    /// Where in the former name's `journal` a namesake's entries begin, if it has had one since the move. That may be
    /// uninstalled by now. `project` is the digest of our own name.
    pub fn start_of_namesake(&self, journal: &[Header], project: Option<&str>) -> Option<usize> {
        let is_rename_back = |header: &Header| header.project.is_none() && header.moved_from.contains(&self.to);
        let own = journal.iter().rposition(|header| header.is_of_project(project) || is_rename_back(header));

        let reused = self.ages.reused_at();
        let is_theirs = |place: &usize| {
            let header = &journal[*place];
            let installs = header.serving.is_none() && !header.uninstalls();
            installs && began_after(header, self.ages.present) || began_after(header, reused)
        };
        let first = (own.map_or(0, |own| own + 1)..journal.len()).find(is_theirs);
        // One that plain helm has installed has no entries.
        first.or(reused.map(|_| journal.len()))
    }

    /// Whether a change to the former name has taken objects from the present one. A rename back does, and so may a
    /// namesake.
    pub fn may_be_reversed_by(&self, entry: &Entry) -> bool {
        entry.objects.iter().filter_map(|former| former.taken_from.as_ref()).any(|(giver, _)| *giver == self.to)
    }
}

fn began_after(header: &Header, time: Option<Timestamp>) -> bool {
    time.is_some_and(|time| header.began > time.as_microsecond())
}
