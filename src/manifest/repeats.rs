//! The changes that Helm's patch gets wrong: lists in which a key repeats, and keys dropped from `stringData`.

use std::collections::HashSet;

use json_patch::jsonptr::{Pointer, PointerBuf};
use serde_json::{Value as Json, json};

use super::merge_keys::{key_of, second_key};
use super::object::Object;
use super::strays::Strays;
use super::{drift, operation, patch};

pub(super) fn spelled(field: &str, key: &Json) -> String {
    format!("{field}[{}]", key.to_string().trim_matches('"'))
}

#[derive(Clone, Copy)]
enum Merge {
    Strategic,
    ServerSide,
}

fn repeated_in(field: &str, items: &[Json], merge: Merge) -> Option<String> {
    let key = key_of(field, items)?;
    let mut seen = HashSet::new();
    let repeats = |item: &&Json| {
        let second = if matches!(merge, Merge::ServerSide) { second_key(field, item) } else { "" };
        !seen.insert((item[key].to_string(), second.to_owned()))
    };
    items.iter().find(repeats).map(|item| spelled(field, &item[key]))
}

fn repeated(field: &str, value: &Json, merge: Merge) -> Option<String> {
    match value {
        Json::Object(fields) => fields.iter().find_map(|(field, inner)| repeated(field, inner, merge)),
        Json::Array(items) => {
            repeated_in(field, items, merge).or_else(|| items.iter().find_map(|item| repeated("", item, merge)))
        }
        _ => None,
    }
}

/// Other kinds replace their lists whole.
pub(super) fn merged_part(object: &Object) -> &Json {
    let is_merged = ["", "apps", "batch"].contains(&object.id.group.as_str());
    if is_merged { &object.body["spec"] } else { &Json::Null }
}

/// The first entry, such as `env[MODE]`, for which a server-side apply refuses the object.
pub fn refused_by_apply(object: &Object) -> Option<String> {
    repeated("", merged_part(object), Merge::ServerSide)
}

/// The first entry that a client-side patch cannot tell from another.
pub fn confuses_patch(object: &Object) -> Option<String> {
    repeated("", merged_part(object), Merge::Strategic)
}

/// How many entries repeat the key of an earlier one, in all of the object's lists.
pub fn count_of_twins(object: &Object) -> usize {
    twins_in("", merged_part(object))
}

fn twins_in(field: &str, value: &Json) -> usize {
    match value {
        Json::Object(fields) => fields.iter().map(|(field, inner)| twins_in(field, inner)).sum(),
        Json::Array(items) => {
            let own = key_of(field, items).map_or(0, |key| items.len() - patch::by_key(items, key).len());
            own + items.iter().map(|item| twins_in("", item)).sum::<usize>()
        }
        _ => 0,
    }
}

/// The cluster moves `stringData` into `data`, where no patch looks for it.
fn dropped_secret_keys<'a>(old: &'a Object, new: &'a Object) -> impl Iterator<Item = &'a String> {
    let keys =
        old.body["stringData"].as_object().filter(|_| old.id.is("", "Secret")).into_iter().flat_map(|map| map.keys());
    keys.filter(|key| new.body["stringData"][key].is_null() && new.body["data"][key].is_null())
}

pub fn dropped_secret_key(old: &Object, new: &Object) -> Option<String> {
    dropped_secret_keys(old, new).next().cloned()
}

/// What `live` still lacks after helm has patched it from `old` to `new`.
pub fn missed(old: &Object, new: &Object, live: &Json) -> Strays {
    let mut missed = Strays::default();
    let before = drift::wanted(old);
    // A key that has another value by now is someone else's.
    for key in dropped_secret_keys(old, new).filter(|key| live["data"][key] == before["data"][key]) {
        missed.fields.push(format!("the removal of {key}"));
        let path = PointerBuf::from_tokens(["data", key]);
        missed.patch.extend(operation::remove_unchanged(path, live["data"][key].clone()));
    }
    compare(merged_part(old), merged_part(new), &live["spec"], Pointer::from_static("/spec"), &mut missed);
    missed
}

pub(super) fn list(value: &Json) -> &[Json] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn compare(old: &Json, new: &Json, live: &Json, pointer: &Pointer, missed: &mut Strays) {
    for (field, wanted) in new.as_object().filter(|_| live.is_object()).into_iter().flatten() {
        let path = pointer.with_trailing_token(field);
        let Some(items) = wanted.as_array() else {
            compare(&old[field], wanted, &live[field], &path, missed);
            continue;
        };
        let before = list(&old[field]);
        let Some(key) = key_of(field, if items.is_empty() { before } else { items }) else { continue };
        let present = list(&live[field]);

        if let Some(entry) = [items, before].iter().find_map(|items| repeated_in(field, items, Merge::Strategic)) {
            let mended = mended_list(field, key, before, items, present);
            if mended != present {
                missed.fields.push(entry);
                if !present.is_empty() {
                    missed.patch.push(operation::test(path.clone(), present.into()));
                }
                missed.patch.push(operation::add(path, mended.into()));
            }
            continue;
        }
        for (index, found) in present.iter().enumerate() {
            if let Some(item) = items.iter().find(|item| item[key] == found[key]) {
                let former = before.iter().find(|former| former[key] == found[key]).unwrap_or(&Json::Null);
                compare(former, item, found, &path.with_trailing_token(index), missed);
            }
        }
    }
}

/// The wanted items with what the cluster has filled in, such as a node port, followed by other people's.
fn mended_list(field: &str, key: &str, old: &[Json], new: &[Json], live: &[Json]) -> Vec<Json> {
    let is_ours = |item: &Json| old.iter().chain(new).any(|ours| ours[key] == item[key]);
    let (mut ours, theirs): (Vec<&Json>, Vec<&Json>) = live.iter().partition(|item| is_ours(item));
    let holds = |found: &Json, item: &Json| {
        drift::holds(found, item, field, "", true) && second_key(field, found) == second_key(field, item)
    };
    if ours.len() == new.len() && ours.iter().zip(new).all(|(found, item)| holds(found, item)) {
        return live.to_vec();
    }

    let mut mended = Vec::new();
    for item in new {
        let is_same_port =
            |found: &&Json| found[key] == item[key] && second_key(field, found) == second_key(field, item);
        let place = ours.iter().position(is_same_port).filter(|_| field == "ports");
        let mut entry = json!({"nodePort": place.map(|place| ours.remove(place)["nodePort"].clone())});
        if entry["nodePort"].is_null() {
            entry = json!({});
        }
        json_patch::merge(&mut entry, item);
        mended.push(entry);
    }
    mended.extend(theirs.into_iter().cloned());
    mended
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Object {
        Object::parse(&format!("apiVersion: v1\nmetadata: {{name: a}}\n{text}"), "web").unwrap().remove(0)
    }

    #[test]
    fn two_protocols_on_a_port_confuse_only_a_patch() {
        let service = parse("spec: {ports: [{port: 53}, {port: 53, protocol: UDP}]}");
        assert_eq!((confuses_patch(&service).as_deref(), refused_by_apply(&service)), (Some("ports[53]"), None));
        let pod = parse("spec: {containers: [{name: a, env: [{name: A}, {name: A}]}]}");
        assert_eq!(refused_by_apply(&pod).as_deref(), Some("env[A]"));
        assert_eq!([&service, &pod, &parse("spec: {ports: [{port: 1}, {port: 2}]}")].map(count_of_twins), [1, 1, 0]);
    }

    #[test]
    fn a_list_is_mended_with_its_node_ports_and_other_peoples_items() {
        let old = parse("spec: {ports: [{port: 53}]}");
        let new = parse("spec: {ports: [{port: 53}, {port: 53, protocol: UDP}]}");
        let live = parse("spec: {ports: [{port: 53, protocol: TCP, nodePort: 30053}, {port: 9}]}").body;
        let want = json!([{"port": 53, "nodePort": 30053}, {"port": 53, "protocol": "UDP"}, {"port": 9}]);
        assert_eq!(json!(missed(&old, &new, &live).patch[1])["value"], want);
        assert!(missed(&old, &new, &json!({"spec": {"ports": want}})).patch.is_empty());
    }

    #[test]
    fn a_dropped_key_goes_unless_someone_has_set_it_since() {
        let old = parse("kind: Secret\nstringData: {a: hi, b: hi, c: hi}");
        let new = parse("kind: Secret\ndata: {c: aGk=}");
        let live = json!({"data": {"a": "aGk=", "b": "bmV3", "c": "aGk="}});
        assert_eq!(missed(&old, &new, &live).fields, ["the removal of a"]);
    }
}
