//! Binds a render that orch cannot see into, but for its random values and the clock.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::manifest::{Manifest, Object};
use crate::plan::digest;

/// A render, less what comes out differently each time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Steady {
    digest: String,
    /// `Kind/name`, or `Kind` where the name varies too.
    varying: Vec<String>,
    /// Those of them that have the same fields each time.
    #[serde(default)]
    in_part: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Part {
    object: String,
    digest: String,
    /// The digests of the paths whose values vary.
    varying: BTreeSet<String>,
}

/// Each value of an object by the digest of its path, as a key may be secret.
type Fields = BTreeMap<String, String>;

fn rendered(manifest: &Manifest) -> impl Iterator<Item = &Object> {
    manifest.objects.iter().chain(&manifest.hooks)
}

impl Steady {
    /// From two renders of one input.
    pub fn of(first: &Manifest, second: &Manifest) -> Self {
        let (mut varying, mut in_part) = (Vec::new(), Vec::new());
        for object in rendered(first).filter(|object| rendered(second).all(|other| other.text != object.text)) {
            let again = rendered(second).find(|other| other.id == object.id);
            varying.push(if again.is_some() { object.id.to_string() } else { object.id.kind.clone() });
            in_part.extend(again.and_then(|again| Part::of(object, again)));
        }
        Self { digest: digest_without(first, &varying), varying, in_part }
    }

    pub fn holds_for(&self, manifest: &Manifest) -> bool {
        let is_there = |part: &Part| rendered(manifest).any(|object| part.holds_for(object));
        self.digest == digest_without(manifest, &self.varying) && self.in_part.iter().all(is_there)
    }
}

impl Part {
    fn of(first: &Object, second: &Object) -> Option<Self> {
        let (ours, theirs) = (fields(first), fields(second));
        let varying = ours.iter().filter(|(path, value)| theirs.get(*path) != Some(value));
        let varying = varying.map(|(path, _)| path.clone()).collect();
        let part = Self { object: first.id.to_string(), digest: digest_of_rest(&ours, &varying), varying };
        ours.keys().eq(theirs.keys()).then_some(part)
    }

    fn holds_for(&self, object: &Object) -> bool {
        object.id.to_string() == self.object && digest_of_rest(&fields(object), &self.varying) == self.digest
    }
}

fn fields(object: &Object) -> Fields {
    fn add(value: &Json, path: String, found: &mut Fields) {
        match value {
            Json::Object(inner) => inner.iter().for_each(|(key, item)| add(item, format!("{path}/{key}"), found)),
            Json::Array(items) => items.iter().zip(0..).for_each(|(item, at)| add(item, format!("{path}/{at}"), found)),
            _ => _ = found.insert(digest([path]), value.to_string()),
        }
    }
    let mut found = Fields::new();
    add(&object.body, String::new(), &mut found);
    found
}

fn digest_of_rest(fields: &Fields, varying: &BTreeSet<String>) -> String {
    digest(fields.iter().filter(|(path, _)| !varying.contains(*path)).flat_map(|(path, value)| [path, value]))
}

fn digest_without(manifest: &Manifest, varying: &[String]) -> String {
    let is_steady = |object: &&Object| !varying.contains(&object.id.kind) && !varying.contains(&object.id.to_string());
    let mut texts = Vec::from_iter(rendered(manifest).filter(is_steady).map(|object| &object.text));
    texts.sort_unstable();
    digest(texts)
}
