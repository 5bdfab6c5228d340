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

    /// Where in the former name's `journal` a namesake's entries begin, if it has had one since the move. That may be
    /// uninstalled by now. `project` is the digest of our own name.
    pub fn start_of_namesake(self, journal: &[Header], project: Option<&str>) -> Option<usize> {
        let is_after = |header: &Header, time: Timestamp| header.began > time.as_microsecond();
        let present = self.present?;
        let installs_anew =
            |header: &Header| header.serving.is_none() && !header.uninstalls() && is_after(header, present);
        match self.reused_at() {
            Some(reused) => {
                let first = journal.iter().position(|header| installs_anew(header) || is_after(header, reused));
                first.or(Some(journal.len()))
            }
            None => journal.iter().position(|header| installs_anew(header) && !header.is_of_project(project)),
        }
    }
}
