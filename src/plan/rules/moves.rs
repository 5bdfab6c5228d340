//! What becomes of the former name of a release that has `moved`.

use jiff::Timestamp;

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
    /// Nothing if the state files leave it to [`Self::by_age`].
    pub fn by_declarations(declared: &[Declared]) -> Option<Self> {
        let still_declared = declared.iter().position(|one| one.is_installed).map(Self::StillDeclared);
        still_declared.or(declared.iter().any(|one| one.is_selected).then_some(Self::UninstalledByItsFile))
    }

    /// By when the releases under the `former` and the `present` name were installed.
    pub fn by_age(former: Timestamp, present: Option<Timestamp>) -> Self {
        if present.is_some_and(|present| present < former) { Self::Reused } else { Self::Uninstalled }
    }
}
