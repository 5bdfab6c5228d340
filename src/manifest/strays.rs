//! Fields that an earlier revision set, and that helm has left: those of a failed revision, since a client-side Helm
//! compares with the deployed one, and those that the cluster or another manager holds on to.

use std::collections::HashMap;

use json_patch::PatchOperation;
use json_patch::jsonptr::PointerBuf;
use serde_json::Value as Json;

use super::object::{Manifest, Object};
use super::{drift, merge_keys, operation};

/// Maps to which others add entries of their own.
const SHARED_MAPS: [&str; 4] = ["labels", "annotations", "data", "binaryData"];

/// Without its `replicas` a workload would shrink to one pod, and a `caBundle` that a chart drops is injected by now.
const LEFT_TO_OTHERS: [&str; 2] = ["replicas", "caBundle"];
/// The API server fills in each from the other.
const SYNONYMS: [[&str; 2]; 2] = [["serviceAccountName", "serviceAccount"], ["serviceAccount", "serviceAccountName"]];

/// The removal of some fields from one live object.
#[derive(Clone, Debug, Default)]
pub struct Strays {
    /// As a person would name them.
    pub fields: Vec<String>,
    /// A JSON patch, which fails if one of the fields has changed meanwhile.
    pub patch: Vec<PatchOperation>,
}

/// The fields of `live` that are as one of `failed` set them, and that none of `known` sets.
pub fn find(failed: &[Object], known: &[&Object], mut live: Json) -> Strays {
    let (known, mut strays): (Vec<Json>, _) = (known.iter().copied().map(drift::wanted).collect(), Strays::default());
    for object in failed {
        let place =
            Place { pointer: PointerBuf::new(), name: String::new(), field: "", built_in: object.id.is_built_in() };
        strays.search_map(&drift::wanted(object), &known.iter().collect::<Vec<_>>(), &mut live, &place);
    }
    strays
}

/// Each object that both manifests have, and not alike: as `old` has it, and as `new` does.
pub fn changed<'a>(old: &'a Manifest, new: &'a Manifest) -> impl Iterator<Item = [&'a Object; 2]> {
    let former: HashMap<_, _> = old.objects.iter().map(|object| (&object.id, object)).collect();
    let pairs = new.objects.iter().filter_map(move |new| Some([*former.get(&new.id)?, new]));
    pairs.filter(|[old, new]| old.body != new.body)
}

/// Whether an object of `new` lacks a field which it has in `old`.
pub fn drops_any(old: &Manifest, new: &Manifest) -> bool {
    changed(old, new).any(|[old, new]| !find(std::slice::from_ref(old), &[new], drift::wanted(old)).fields.is_empty())
}

struct Place<'a> {
    pointer: PointerBuf,
    name: String,
    field: &'a str,
    built_in: bool,
}

impl Strays {
    /// The part of what [`find`] gave that removes the fields to `keep` in it.
    pub fn only(&self, keep: impl Fn(&String) -> bool) -> Self {
        let removals = self.fields.iter().zip(self.patch.chunks(2)).filter(|(field, _)| keep(field));
        let (fields, patches): (_, Vec<_>) = removals.map(|(field, patch)| (field.clone(), patch)).unzip();
        Self { fields, patch: patches.concat() }
    }

    pub fn append(&mut self, later: Self) {
        self.fields.extend(later.fields);
        self.patch.extend(later.patch);
    }

    /// `live` as the patch leaves it, or as it is if the patch does not fit.
    pub fn applied_to(&self, live: &Json) -> Json {
        let mut patched = live.clone();
        let _ = json_patch::patch(&mut patched, &self.patch);
        patched
    }

    fn remove(&mut self, place: &Place, value: Json) {
        self.fields.push(place.name.trim_start_matches('.').to_owned());
        self.patch.extend(operation::remove_unchanged(place.pointer.clone(), value));
    }

    fn search_map(&mut self, failed: &Json, known: &[&Json], live: &mut Json, place: &Place) {
        let (Some(failed), Some(live)) = (failed.as_object(), live.as_object_mut()) else { return };
        let mut set = Vec::from_iter(failed.iter().map(|(field, value)| (field.as_str(), value)));
        for [name, synonym] in SYNONYMS.into_iter().filter(|_| place.built_in) {
            let is_dropped = !failed.contains_key(synonym) && known.iter().all(|one| one[name].is_null());
            set.extend(failed.get(name).filter(|_| is_dropped).map(|value| (synonym, value)));
        }

        set.retain(|(field, value)| !LEFT_TO_OTHERS.contains(field) && !drift::is_blank(value));
        for (field, value) in set {
            let Some(present) = live.get_mut(field) else { continue };
            let known: Vec<&Json> = known.iter().map(|one| &one[field]).filter(|one| !one.is_null()).collect();
            let pointer = place.pointer.with_trailing_token(field);
            let inner = Place { pointer, name: format!("{}.{field}", place.name), field, built_in: place.built_in };
            let key = value.as_array().and_then(|items| merge_keys::key_of(field, items)).filter(|_| place.built_in);
            if let (Some(key), Some(items), Some(present)) = (key, value.as_array(), present.as_array_mut()) {
                self.search_list(items, &known, present, key, &inner);
            } else if !known.is_empty() || place.pointer.is_root() && value.is_object() || SHARED_MAPS.contains(&field)
            {
                self.search_map(value, &known, present, &inner);
            } else if drift::holds(present, value, field, place.field, place.built_in) {
                self.remove(&inner, live.remove(field).unwrap_or_default());
            }
        }
    }

    /// From the end, so that a removal moves no item that is still to be looked at.
    fn search_list(&mut self, failed: &[Json], known: &[&Json], live: &mut Vec<Json>, key: &str, place: &Place) {
        for index in (0..live.len()).rev() {
            let entry = &live[index];
            let is_namesake = |item: &&Json| item[key] == entry[key];
            let set = Vec::from_iter(failed.iter().filter(is_namesake));
            let known = Vec::from_iter(known.iter().filter_map(|list| list.as_array()).flatten().filter(is_namesake));
            let name = format!("{}[{}]", place.name, entry[key].to_string().trim_matches('"'));
            let inner = Place { pointer: place.pointer.with_trailing_token(index), name, ..*place };
            let is_as_set = |item: &&Json| drift::holds(entry, item, place.field, "", place.built_in);
            match (&set[..], known.is_empty()) {
                (_, true) if set.iter().any(is_as_set) => self.remove(&inner, live.remove(index)),
                // Entries that share their key cannot be told apart.
                ([item], false) => self.search_map(item, &known, &mut live[index], &inner),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn strays(failed: &str, known: &str, live: &str) -> Strays {
        let parse = |text: &str| Object::parse(&format!("kind: A\n{text}"), "web").unwrap().remove(0);
        find(&[parse(failed)], &[&parse(known)], parse(live).body)
    }

    #[test]
    fn only_what_a_failed_revision_added_and_nobody_changed_since_is_stray() {
        for (failed, known, live, want) in [
            ("spec: {a: 1, b: 1}", "spec: {a: 2}", "spec: {a: 1, b: 1, c: 1}", "spec.b"),
            ("spec: {b: 1}", "", "spec: {b: 2}", ""),
            ("spec: {replicas: 5}", "", "spec: {replicas: 5}", ""),
            ("spec: {b: 1}", "", "spec: {b: 1, c: 1}", "spec.b"),
            ("spec: {clusterIP: '', x: {}}", "", "spec: {clusterIP: 10.0.0.1, x: {theirs: 1}}", ""),
            ("spec: {probe: {port: 1}}", "spec: {}", "spec: {probe: {port: 1, period: 10}}", "spec.probe"),
            ("spec: {limits: {cpu: 0.5}}", "spec: {limits: {}}", "spec: {limits: {cpu: 500m}}", "spec.limits.cpu"),
            ("metadata: {labels: {a: b}}", "", "metadata: {labels: {a: b, theirs: c}}", "metadata.labels.a"),
            ("env: [{name: A}, {name: B}]", "", "env: [{name: A}, {name: THEIRS}, {name: B}]", "env[B] env[A]"),
            ("env: [{name: A, from: x}]", "env: [{name: A, value: x}]", "env: [{name: A, from: x}]", "env[A].from"),
            ("env: [{name: A}, {name: A}, {name: B}]", "env: [{name: A}]", "env: [{name: A}, {name: B}]", "env[B]"),
            ("env: [{name: A}, {name: A}]", "", "env: [{name: A}, {name: A}]", "env[A] env[A]"),
            ("args: [a, b]", "args: [a]", "args: [a, b]", ""),
            ("caBundle: ours", "", "caBundle: injected", ""),
            (
                "serviceAccountName: a",
                "",
                "serviceAccountName: a\nserviceAccount: a",
                "serviceAccountName serviceAccount",
            ),
            ("serviceAccountName: a", "serviceAccountName: a", "serviceAccountName: a\nserviceAccount: a", ""),
        ] {
            assert_eq!(strays(failed, known, live).fields.join(" "), want, "{failed}");
        }
    }

    #[test]
    fn each_removal_is_bound_to_the_value_that_was_seen() {
        let found = strays("data: {a/b: c}", "", "data: {a/b: c}");
        let path = "/data/a~1b";
        assert_eq!(
            json!(found.patch),
            json!([{"op": "test", "path": path, "value": "c"}, {"op": "remove", "path": path}])
        );
    }
}
