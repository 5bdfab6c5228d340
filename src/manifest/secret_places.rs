//! Finds the places of secrets in an object, and masks it by them.

use std::collections::{HashMap, HashSet};

use serde_json::Value as Json;

use super::object::{Manifest, Object};
use crate::diagnostic::mask::{Kind, MASK, Path, PlaceMarks, Reach, ReleaseSecrets};

/// The step from a field to its own key.
const KEY: &str = "\0key";

fn root_of(object: &Object) -> Path {
    [mark_of_every_object(), vec![object.id.kind.clone(), object.id.name.clone()]].concat()
}

/// For a manifest in which any field may hold a secret.
pub fn mark_of_every_object() -> Path {
    vec!["\0object".to_owned()]
}

/// Stands among a revision's marks if they name every place of a secret in its objects.
pub fn mark_of_exactness() -> Path {
    vec!["\0exact".to_owned()]
}

fn is_content(object: &Object, path: &[String]) -> bool {
    object.id.is("", "Secret") && path.get(3).is_some_and(|field| field == "data" || field == "stringData")
}

pub(super) fn scalar(value: &Json) -> Option<String> {
    match value {
        Json::String(text) => Some(text.clone()),
        Json::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// Visits each key and each scalar, with what `other` has in its place.
fn for_each_text(value: &Json, other: &Json, path: &mut Path, visit: &mut impl FnMut(&Path, &str, &str)) {
    match value {
        Json::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                path.push(index.to_string());
                for_each_text(item, &other[index], path, visit);
                path.pop();
            }
        }
        Json::Object(fields) => {
            for (key, item) in fields {
                path.extend([key.clone(), KEY.to_owned()]);
                visit(path, key, other.get(key).map_or("", |_| key));
                path.pop();
                for_each_text(item, &other[key], path, visit);
                path.pop();
            }
        }
        _ => scalar(value).iter().for_each(|text| visit(path, text, &scalar(other).unwrap_or_default())),
    }
}

/// The places of secrets in a render.
#[derive(Default)]
pub struct SecretPlaces {
    pub paths: Vec<Path>,
    /// Some of them only hold a word that equals a short or common secret.
    pub is_vague: bool,
}

impl SecretPlaces {
    /// `disguised` was rendered with other words for the short and common secrets. Where it has the same word, that is none.
    pub fn of(manifest: &Manifest, disguised: Option<&Manifest>, secrets: &ReleaseSecrets) -> Self {
        let others = disguised.iter().flat_map(|other| other.objects.iter().chain(&other.hooks));
        let others: HashMap<_, _> = others.map(|object| (&object.id, &object.body)).collect();
        let has_any = secrets.has_any();
        let mut places = Self { paths: Vec::from_iter(has_any.then(mark_of_exactness)), is_vague: false };

        for object in manifest.objects.iter().chain(&manifest.hooks) {
            if !has_any && !secrets.is_in_field(&object.text) {
                continue;
            }
            let other = others.get(&object.id).copied().unwrap_or(&Json::Null);
            for_each_text(&object.body, other, &mut root_of(object), &mut |path, text, other| {
                if secrets.is_in_field(text) && !is_content(object, path) {
                    places.add(path, text, other, secrets);
                }
            });
        }
        places
    }

    fn add(&mut self, path: &Path, text: &str, other: &str, secrets: &ReleaseSecrets) {
        let lines = Vec::from_iter(text.split('\n'));
        let count = |text: &str, reach| {
            Vec::from_iter(secrets.mask_field(text, Kind::Copied, reach).iter().map(|line| line.matches(MASK).count()))
        };
        let distinctive = secrets.mask_field(text, Kind::Copied, Reach::Distinctive);
        let left = if other.split('\n').count() == lines.len() { count(other, Reach::All) } else { Vec::new() };

        let mut masked = secrets.mask_field(text, Kind::Copied, Reach::All);
        for (number, line) in masked.iter_mut().enumerate().filter(|(number, _)| distinctive[*number] == lines[*number])
        {
            if left.get(number).copied().unwrap_or_default() >= line.matches(MASK).count() {
                lines[number].clone_into(line);
            } else {
                self.is_vague = true;
            }
        }
        self.paths.extend(PlaceMarks::paths(path, &lines, &masked));
    }
}

/// The fields and lines of a render in which a word equals a secret by chance.
#[derive(Default)]
pub(super) struct Coincidences {
    fields: HashSet<Path>,
    lines: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Certainty {
    /// Every secret in it is known, and marked.
    Rendered,
    /// Every place of a secret is marked, but what stands there may be unknown.
    Marked,
    Unknown,
}

/// Masks one side of a diff.
pub(super) struct Masker<'a> {
    object: &'a Object,
    secrets: &'a ReleaseSecrets,
    marks: PlaceMarks,
    certainty: Certainty,
    /// How the keys read that hold a secret.
    pub keys: HashMap<String, String>,
}

impl<'a> Masker<'a> {
    pub fn new(object: &'a Object, secrets: &'a ReleaseSecrets) -> Self {
        let (marks, certainty) = match secrets.rendered_marks(&object.text) {
            Some(marks) => (marks, Certainty::Rendered),
            None if secrets.are_stored_marks_exact() => (secrets.stored_marks(), Certainty::Marked),
            None => (secrets.stored_marks(), Certainty::Unknown),
        };
        Self { object, secrets, marks, certainty, keys: HashMap::new() }
    }

    /// For what the cluster holds in the place of `object`.
    pub fn live(object: &'a Object, secrets: &'a ReleaseSecrets) -> Self {
        Self { object, secrets, marks: secrets.stored_marks(), certainty: Certainty::Unknown, keys: HashMap::new() }
    }

    pub fn masked(&mut self, body: &Json, coincidences: &mut Coincidences) -> Json {
        let mut path = root_of(self.object);
        let is_covered = (0..path.len()).any(|depth| self.marks.has(&path[..depth]));
        let mut masked = body.clone();
        self.visit(&mut masked, &mut path, is_covered, coincidences);
        masked
    }

    /// `is_covered` says that a mark names a whole part around it.
    fn visit(&mut self, value: &mut Json, path: &mut Path, is_covered: bool, coincidences: &mut Coincidences) {
        let covers = is_covered || (value.is_array() || value.is_object()) && self.marks.has(path);
        match value {
            Json::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    path.push(index.to_string());
                    self.visit(item, path, covers, coincidences);
                    path.pop();
                }
            }
            Json::Object(fields) => {
                for (key, item) in fields {
                    path.extend([key.clone(), KEY.to_owned()]);
                    let masked_key = self.field(key, path, false, coincidences);
                    self.keys.extend(masked_key.map(|masked| (key.clone(), masked)));
                    path.pop();
                    self.visit(item, path, covers, coincidences);
                    path.pop();
                }
            }
            _ => {
                if let Some(masked) = scalar(value).and_then(|text| self.field(&text, path, is_covered, coincidences)) {
                    *value = masked.into();
                }
            }
        }
    }

    /// Nothing if it stays as it is.
    fn field(&self, text: &str, path: &Path, is_covered: bool, coincidences: &mut Coincidences) -> Option<String> {
        if self.marks.0.is_empty() && !self.secrets.is_in_field(text) {
            return None;
        }
        let lines = Vec::from_iter(text.split('\n'));
        let count = lines.len();
        let masked = match is_content(self.object, path) {
            true => self.secrets.mask_field(text, Kind::Given, Reach::All),
            false if is_covered || count > 1 && self.marks.has(path) => return Some(MASK.to_owned()),
            false => {
                let mut masked = self.secrets.mask_field(text, Kind::Copied, Reach::All);
                let distinctive = self.secrets.mask_field(text, Kind::Copied, Reach::Distinctive);
                for ((number, line), distinctive) in masked.iter_mut().enumerate().zip(distinctive) {
                    let is_rendered = self.certainty == Certainty::Rendered;
                    if self.marks.has_line(path, number, count) {
                        let is_explained = is_rendered || self.marks.explains(path, number, count, line);
                        if !is_explained {
                            MASK.clone_into(line);
                        }
                    } else if *line != distinctive && self.is_coincidence(lines[number], path, count, coincidences) {
                        *line = distinctive;
                    }
                }
                masked
            }
        };

        let is_all_secret = masked.iter().all(|line| line.is_empty() || line == MASK);
        (masked != lines).then(|| if is_all_secret { MASK.to_owned() } else { masked.join("\n") })
    }

    /// For a line with no mark, in which a word equals a secret.
    fn is_coincidence(&self, line: &str, path: &Path, count: usize, known: &mut Coincidences) -> bool {
        if self.certainty == Certainty::Unknown {
            return known.lines.contains(line) || count == 1 && known.fields.contains(path);
        }
        known.lines.insert(line.to_owned());
        known.fields.insert(path.clone());
        true
    }
}
