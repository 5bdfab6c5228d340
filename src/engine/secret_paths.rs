//! Notes on each revision where its values and objects hold secrets, so that they stay masked once the project no longer
//! names them.
//!
//! The note is in labels. Helm writes those together with the record, so a failed or killed run has them too, and it
//! copies them in a rollback. A label is short, so each path is a digest.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value as Json;

use super::{Input, secret_values};
use crate::cluster::marks;
use crate::diagnostic::mask::{self, Kind, Path, PlaceMarks, Reach, digest_of};
use crate::manifest::{Manifest, Object, SecretPlaces, mark_of_exactness};
use crate::plan::{History, Revision};
use crate::value::format_float;

const MOST_DIGESTS: usize = 64 * marks::DIGESTS_IN_A_LABEL;

/// The digests of `paths` and those `kept`. Too many paths are cut short, which only masks more.
pub fn digests(paths: &[Path], kept: &BTreeSet<String>) -> BTreeSet<String> {
    let cut = |depth: usize| {
        let own = paths.iter().map(|path| digest_of(&path[..depth.min(path.len())]));
        own.chain(kept.iter().cloned()).collect::<BTreeSet<_>>()
    };
    let deepest = paths.iter().map(Vec::len).max().unwrap_or_default();
    let fitting = (1..=deepest.max(1)).rev().map(cut).find(|all| all.len() <= MOST_DIGESTS);
    fitting.unwrap_or_else(|| BTreeSet::from([digest_of(&[])]))
}

/// The labels that change a record with the digests `before` into one with those `after`. One without a value goes.
pub fn labels(before: &BTreeSet<String>, after: &BTreeSet<String>) -> Vec<(String, Option<String>)> {
    marks::digest_labels(marks::secret_digests, before, after)
}

/// The labels for a revision that is given `objects`. It must mask what the others in `history` did, and each of the
/// input's secrets in them, which an edit by hand may have moved.
pub fn labels_with_objects(
    objects: &[Object],
    input: &Input,
    history: &History,
    revision: &Revision,
) -> Vec<(String, Option<String>)> {
    let given = Manifest { objects: objects.to_vec(), ..Manifest::default() };
    let marked = BTreeSet::from_iter(history.0.iter().chain([revision]).flat_map(|one| marks_of(one).0));
    let mut marked = digests(&SecretPlaces::of(&given, None, &input.secrets).paths, &marked);
    // One of them may have marked nothing.
    marked.remove(&digest_of(&mark_of_exactness()));
    labels(&revision.secret_digests, &marked)
}

pub fn marks_of(revision: &Revision) -> PlaceMarks {
    let mut marks = PlaceMarks(revision.secret_digests.clone());
    marks.add(&revision.secret_paths);
    marks
}

/// Adds to the input's secrets what `config`, the values of a revision, has at its `marks` and where the input's own
/// values hold secrets. After a rotation, the stored value is the only trace of the old secret.
pub(super) fn note_stored(config: &Json, marks: &PlaceMarks, input: &Input) {
    if marks.0.is_empty() && input.secret_paths.is_empty() {
        return;
    }
    let mut current = HashMap::new();
    secret_values::for_each(&input.values.written, &mut |path, _, text| {
        if input.secret_paths.iter().any(|secret| path.starts_with(secret)) {
            current.insert(path.clone(), text.to_owned());
        }
    });
    StoredValues { marks, current, input }.visit(config, &mut Vec::new(), false);
}

struct StoredValues<'a> {
    marks: &'a PlaceMarks,
    /// The fields of the input's values that hold secrets.
    current: HashMap<Path, String>,
    input: &'a Input,
}

impl StoredValues<'_> {
    fn visit(&self, value: &Json, path: &mut Path, is_covered: bool) {
        let covers = is_covered || (value.is_array() || value.is_object()) && self.marks.has(path);
        let mut enter = |key: String, item: &Json| {
            path.push(key);
            self.visit(item, path, covers);
            path.pop();
        };
        match value {
            Json::Array(items) => items.iter().enumerate().for_each(|(index, item)| enter(index.to_string(), item)),
            Json::Object(fields) => fields.iter().for_each(|(key, item)| enter(key.clone(), item)),
            Json::String(text) => self.field(text, path, is_covered),
            Json::Number(number) => {
                self.field(&number.to_string(), path, is_covered);
                number.as_f64().into_iter().for_each(|number| self.field(&format_float(number), path, is_covered));
            }
            _ => {}
        }
    }

    fn field(&self, text: &str, path: &Path, is_covered: bool) {
        let secrets = &self.input.secrets;
        let (current, lines) = (self.current.get(path), Vec::from_iter(text.split('\n')));
        let is_marked = |number: &usize| self.marks.has_line(path, *number, lines.len());
        let has_line_marks = (0..lines.len()).any(|number| is_marked(&number));
        let is_whole = is_covered || !has_line_marks && (current.is_some() || self.marks.has(path));
        if !has_line_marks && !is_whole || current.is_some_and(|current| current == text) {
            return;
        }

        let masked = secrets.mask_field(text, Kind::Given, Reach::All);
        let is_secret = |number: &usize| match is_whole {
            true => current.is_none_or(|current| !current.split('\n').any(|line| line == lines[*number])),
            false => is_marked(number) && !self.marks.explains(path, *number, lines.len(), &masked[*number]),
        };
        let secret_lines = Vec::from_iter((0..lines.len()).filter(is_secret));
        if secret_lines.len() < lines.iter().filter(|line| !line.is_empty()).count() {
            // Some of these may be settings that have changed beside the secret.
            secret_lines
                .iter()
                .for_each(|number| secrets.add_within(Kind::Given, lines[*number].as_bytes(), Reach::All));
        } else if !secret_lines.is_empty() {
            secrets.add(Kind::Given, text.as_bytes());
            for part in secret_values::parts_of(text) {
                let reach = if mask::is_common(&part) || lines.len() > 1 { Reach::All } else { Reach::Distinctive };
                secrets.add_within(Kind::Given, part.as_bytes(), reach);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn paths(texts: impl IntoIterator<Item = String>) -> Vec<Path> {
        texts.into_iter().map(|text| text.split('.').map(str::to_owned).collect()).collect()
    }

    #[test]
    fn a_revision_masks_what_its_labels_name_and_nothing_else() {
        let secret_digests = digests(&paths(["db.users.1".to_owned()]), &BTreeSet::new());
        let config = json!({"db": {"users": ["public-dotterel", {"word": "stored-dotterel"}]}});
        let input = Input::default();
        note_stored(&config, &PlaceMarks(secret_digests), &input);
        assert_eq!(input.secrets.hide("public-dotterel stored-dotterel"), "public-dotterel ********");
    }

    /// Revisions that are deployed already carry such digests.
    #[test]
    fn a_path_keeps_its_digest() {
        let path = ["db".to_owned(), "word".to_owned()];
        assert_eq!(digest_of(&path), crate::plan::digest(&path)[..8]);
    }

    #[test]
    fn any_number_of_paths_fits_the_labels_and_spare_labels_go() {
        let none = BTreeSet::new();
        let of = |count, prefix| digests(&paths((0..count).map(|number| format!("{prefix}{number}"))), &none);
        assert_eq!(of(5000, "users."), BTreeSet::from([digest_of(&["users".to_owned()])]));
        assert_eq!(of(5000, "user"), BTreeSet::from([digest_of(&[])]));
        assert_eq!(of(0, ""), none);

        let lengths = labels(&of(15, "a"), &of(8, "b")).into_iter().map(|(_, value)| value.map(|value| value.len()));
        assert_eq!(Vec::from_iter(lengths), [Some(62), Some(8), None]);
    }
}
