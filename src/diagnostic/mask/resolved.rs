//! The secrets that references and encrypted files have given to one evaluation.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::finder::{self, Masks, Reach, is_common};

/// They say which values are secret. A state file has its own and its parent's, and a release its own and its file's,
/// so that nothing depends on what else the run has resolved. Clones share what they know.
#[derive(Clone, Default)]
pub struct Resolved(Arc<RwLock<Known>>);

#[derive(Default)]
struct Known {
    own: Masks,
    included: Vec<Resolved>,
}

impl Resolved {
    fn known(&self) -> RwLockReadGuard<'_, Known> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn learn(&self) -> RwLockWriteGuard<'_, Known> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// For an evaluation that sees all that `outer` has, and adds nothing to it.
    pub fn within(outer: &Self) -> Self {
        let inner = Self::default();
        inner.include(outer);
        inner
    }

    pub fn add(&self, secret: &str) {
        super::register(secret);
        self.learn().own.add(secret.as_bytes(), Reach::Distinctive);
    }

    /// `other` must not include these in turn.
    pub fn include(&self, other: &Self) {
        let is_other = |one: &Self| Arc::ptr_eq(&one.0, &other.0);
        let mut known = self.learn();
        if !is_other(self) && !known.included.iter().any(is_other) {
            known.included.push(other.clone());
        }
    }

    pub(super) fn find(&self, text: &str, reach: Reach) -> Vec<Range<usize>> {
        let known = self.known();
        let mut found = known.own.find(text, reach);
        found.extend(known.included.iter().flat_map(|other| other.find(text, reach)));
        found
    }

    /// Whether `text` is one secret and nothing else.
    pub fn is_secret(&self, text: &str) -> bool {
        let known = self.known();
        known.own.is_whole(text) || known.included.iter().any(|other| other.is_secret(text))
    }

    /// Whether a field's value is a secret, even a short one, or contains one.
    pub fn are_in(&self, field: &str) -> bool {
        self.is_secret(field) || !self.find(field, Reach::All).is_empty()
    }

    /// A field with each of them hidden.
    pub fn hide(&self, field: &str) -> String {
        let whole = self.is_secret(field).then_some(0..field.len());
        finder::hide(field, self.find(field, Reach::All).into_iter().chain(whole).collect()).into_owned()
    }

    /// Those in `made`, which a template has made of `written`. A common word that is written there is none.
    pub fn added<'a>(&self, made: &'a str, written: &str) -> Vec<&'a str> {
        let is_written = |word: &str| written.matches(word).count() >= made.matches(word).count();
        if self.is_secret(made) {
            let is_open = is_common(made.trim()) && written.trim_start_matches(['"', '\'']).starts_with(made.trim());
            return Vec::from_iter((!is_open).then_some(made));
        }
        let found = |reach| finder::joined(self.find(made, reach)).into_iter().map(|place| &made[place]);
        found(Reach::Distinctive).chain(found(Reach::All).filter(|word| !is_written(word))).collect()
    }
}

impl fmt::Debug for Resolved {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Resolved")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_has_the_secrets_of_its_file_and_not_those_of_its_neighbour() {
        let file = Resolved::default();
        let [release, neighbour] = [(); 2].map(|()| Resolved::within(&file));
        file.add("of-the-file");
        release.add("of-the-release");

        let sees = |one: &Resolved| ["of-the-file", "a of-the-release b"].map(|text| one.are_in(text));
        assert_eq!([&file, &release, &neighbour].map(sees), [[true, false], [true, true], [true, false]]);
    }
}
