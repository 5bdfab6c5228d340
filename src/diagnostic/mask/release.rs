//! All that is known to be secret about one release.

use std::collections::HashSet;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use regex::Regex;

use super::Resolved;
use super::finder::{self, Masks, Reach};
use super::places::{Path, PlaceMarks};
use crate::diagnostic::Diagnostic;

/// A value that is too short to be masked as such still shows in a quoted Secret, or beside its key.
static QUOTED_CONTENT: LazyLock<Regex> = LazyLock::new(|| {
    let start = r#"\\*"(?:data|stringData)\\*":\{|\.(?:data|stringData)\.\S+ expected \w+, got &value\S+\{"#;
    Regex::new(&format!("(?:{start})([^}}]*)")).expect("a constant")
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// From a reference or a decrypted file. Not even `--show-secrets` shows it.
    Given,
    /// A Secret's content that has got out of it.
    Copied,
    /// What helm, a server or a pod may quote. It is hidden in messages, where its place cannot be told, and not in diffs.
    Quotable,
}

/// Clones share what they know, and it only grows: with the values, each render, and each stored revision that is read.
#[derive(Clone, Default)]
pub struct ReleaseSecrets(Arc<RwLock<Known>>);

#[derive(Default)]
struct Known {
    /// What its templates could see. Only a distinctive one counts where the values have not brought it.
    resolved: Resolved,
    /// Those of the whole run, which hear of every secret.
    shared_with: Option<ReleaseSecrets>,
    given: Masks,
    copied: Masks,
    quotable: Masks,
    /// Most are never needed, so their spellings are worked out for the first message.
    pending: HashSet<Vec<u8>>,
    has_content: bool,
    /// Only helm has rendered the chart, so nobody has seen what its notes look up.
    has_gap: bool,
    /// Where the values hold secrets.
    value_paths: Vec<Path>,
    /// Where the newest render does.
    render_paths: Option<Vec<Path>>,
    /// Hashes of the objects that this run has rendered, and their marks.
    rendered: (HashSet<u64>, PlaceMarks),
    stored: PlaceMarks,
    /// Whether those name every place of a secret in each revision that was read.
    is_exact: Option<bool>,
}

impl Known {
    fn absorb_secrets(&mut self, other: &Self) {
        self.given.absorb(&other.given);
        self.copied.absorb(&other.copied);
        self.quotable.absorb(&other.quotable);
        self.has_content |= other.has_content;
        self.pending.extend(other.pending.iter().cloned());
    }
}

fn hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}

impl ReleaseSecrets {
    fn known(&self) -> RwLockReadGuard<'_, Known> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn learn(&self) -> RwLockWriteGuard<'_, Known> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, kind: Kind, secret: &[u8]) {
        self.add_within(kind, secret, Reach::Distinctive);
    }

    /// With [`Reach::All`] it counts as a common word, however it looks.
    pub fn add_within(&self, kind: Kind, secret: &[u8], reach: Reach) {
        let mut known = self.learn();
        match kind {
            Kind::Given => known.given.add(secret, reach),
            Kind::Copied => known.copied.add(secret, reach),
            Kind::Quotable => known.has_content |= known.pending.insert(secret.to_vec()),
        }
        known.shared_with.iter().for_each(|all| all.add_within(kind, secret, reach));
    }

    pub fn resolved(&self) -> Resolved {
        self.known().resolved.clone()
    }

    /// Has `all` learn each secret that these have or get. Returns false if they are shared already.
    pub fn share_with(&self, all: &Self) -> bool {
        let mut known = self.learn();
        let is_new = known.shared_with.replace(all.clone()).is_none();
        if is_new {
            all.learn().absorb_secrets(&known);
        }
        is_new
    }

    /// What is secret in either of two evaluations of a release.
    pub fn joined(&self, other: &Self) -> Self {
        let mut both = Known::default();
        for side in [self, other] {
            let known = side.known();
            both.absorb_secrets(&known);
            both.resolved.include(&known.resolved);
            both.rendered.0.extend(&known.rendered.0);
            both.rendered.1.0.extend(known.rendered.1.0.iter().cloned());
            both.stored.0.extend(known.stored.0.iter().cloned());
        }
        Self(Arc::new(RwLock::new(both)))
    }

    /// What orch says about the release, with every word hidden that equals a secret.
    pub fn hide(&self, text: &str) -> String {
        finder::hide(text, self.in_message(text, Reach::All)).into_owned()
    }

    /// For text that code goes on to read, in which a common word must stay.
    pub fn hide_distinctive(&self, text: &str) -> String {
        finder::hide(text, self.in_message(text, Reach::Distinctive)).into_owned()
    }

    /// As [`Self::hide`], line by line, also where a secret runs over several.
    pub fn hide_lines(&self, text: &str) -> Vec<String> {
        finder::hide_lines(text, self.in_message(text, Reach::All))
    }

    pub fn hide_error(&self, error: Diagnostic) -> Diagnostic {
        error.reworded(|text| self.hide(text))
    }

    /// What helm, a chart, a server or a pod says. They have seen the release's Secrets.
    pub fn hide_quoted(&self, text: &str) -> String {
        self.hide_quoted_within(text, Reach::All)
    }

    pub fn hide_quoted_within(&self, text: &str, reach: Reach) -> String {
        if !text.is_empty() {
            let mut known = self.learn();
            for secret in std::mem::take(&mut known.pending) {
                known.quotable.add(&secret, Reach::Distinctive);
            }
        }
        let mut found = self.in_message(text, reach);
        let known = self.known();
        found.extend(known.quotable.find_as_words(text, reach));
        if known.has_content && reach == Reach::All {
            found.extend(QUOTED_CONTENT.captures_iter(text).filter_map(|quote| Some(quote.get(1)?.range())));
        }
        finder::hide(text, found).into_owned()
    }

    pub fn hide_quoted_error(&self, error: Diagnostic) -> Diagnostic {
        error.reworded(|text| self.hide_quoted(text))
    }

    fn in_message(&self, text: &str, reach: Reach) -> Vec<Range<usize>> {
        let known = self.known();
        let own = [&known.given, &known.copied].map(|masks| masks.find_in_field(text, reach));
        [own.concat(), known.resolved.find(text, reach)].concat()
    }

    /// Whether there is anything to follow through a render.
    pub fn has_any(&self) -> bool {
        let known = self.known();
        !known.given.is_empty() || !known.copied.is_empty()
    }

    /// The release's own secrets of `kind` in a field.
    pub fn found<'a>(&self, kind: Kind, field: &'a str, reach: Reach) -> Vec<&'a str> {
        let known = self.known();
        let masks = if kind == Kind::Given { &known.given } else { &known.copied };
        finder::joined(masks.find_in_field(field, reach)).into_iter().map(|place| &field[place]).collect()
    }

    /// Whether [`Self::mask_field`] may change it.
    pub fn is_in_field(&self, field: &str) -> bool {
        let known = self.known();
        [&known.given, &known.copied].iter().any(|masks| !masks.find_in_field(field, Reach::All).is_empty())
            || !known.resolved.find(field, Reach::Distinctive).is_empty()
    }

    /// The lines of an object's field, masked. A Secret's own content is no copy, and takes only [`Kind::Given`].
    pub fn mask_field(&self, field: &str, up_to: Kind, reach: Reach) -> Vec<String> {
        let known = self.known();
        let mut found = known.given.find_in_field(field, reach);
        if up_to != Kind::Given {
            found.extend(known.copied.find_in_field(field, reach));
        }
        found.extend(known.resolved.find(field, Reach::Distinctive));
        finder::hide_lines(field, found)
    }

    /// `text` with other letters and digits for its short and common secrets, if it has any.
    pub fn disguised(&self, text: &str) -> Option<String> {
        let known = self.known();
        let both = [&known.given, &known.copied];
        let distinctive = finder::joined(both.iter().flat_map(|masks| masks.find(text, Reach::Distinctive)).collect());
        let mut words = finder::joined(both.iter().flat_map(|masks| masks.find_in_field(text, Reach::All)).collect());
        words.retain(|word| {
            distinctive.binary_search_by_key(&(word.start, word.end), |one| (one.start, one.end)).is_err()
        });
        if words.is_empty() {
            return None;
        }

        let mut bytes = text.as_bytes().to_vec();
        for at in words.into_iter().flatten() {
            bytes[at] = match bytes[at] {
                b'9' => b'1',
                last @ (b'z' | b'Z') => last - 25,
                other if other.is_ascii_alphanumeric() => other + 1,
                other => other,
            };
        }
        String::from_utf8(bytes).ok()
    }

    pub fn note_values(&self, paths: Vec<Path>) {
        self.learn().value_paths = paths;
    }

    /// `paths` are all the places of secrets in the objects with these texts.
    pub fn note_render<'a>(&self, objects: impl Iterator<Item = &'a str>, paths: Vec<Path>) {
        let mut known = self.learn();
        known.rendered.0.extend(objects.map(hash));
        known.rendered.1.add(&paths);
        known.render_paths = Some(paths);
    }

    pub fn note_stored(&self, marks: &PlaceMarks, is_exact: bool) {
        let mut known = self.learn();
        known.stored.0.extend(marks.0.iter().cloned());
        known.is_exact = Some(is_exact && known.is_exact != Some(false));
    }

    pub fn are_stored_marks_exact(&self) -> bool {
        self.known().is_exact == Some(true)
    }

    /// Nothing unless this run has rendered the object, and so knows the place of every secret in it.
    pub fn rendered_marks(&self, object: &str) -> Option<PlaceMarks> {
        let known = self.known();
        known.rendered.0.contains(&hash(object)).then(|| known.rendered.1.clone())
    }

    pub fn stored_marks(&self) -> PlaceMarks {
        self.known().stored.clone()
    }

    pub fn note_gap(&self) {
        self.learn().has_gap = true;
    }

    pub fn has_gap(&self) -> bool {
        self.known().has_gap
    }

    pub fn is_rendered(&self) -> bool {
        self.known().render_paths.is_some()
    }

    /// What a new revision is marked with.
    pub fn paths(&self) -> Vec<Path> {
        let known = self.known();
        known.value_paths.iter().chain(known.render_paths.iter().flatten()).cloned().collect()
    }
}

impl fmt::Debug for ReleaseSecrets {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("ReleaseSecrets")
    }
}
