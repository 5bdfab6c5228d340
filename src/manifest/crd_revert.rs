//! Takes a CRD back to what it was before a run, short of the fields that objects have come to use.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::crd::{AUTHORITY, with_defaults};
use super::crd_change::{CrdChange, CrdPart, lacks_for, schema_of, within};
use super::object::{Object, ObjectRef};
use super::repeats::list;
use super::{drift, revert};

/// The content of `crd` without its descriptions, which are most of its size.
pub fn outline(crd: &Object) -> Json {
    fn strip(value: &mut Json) {
        match value {
            Json::Object(fields) => {
                fields.retain(|key, inner| key != "description" || !inner.is_string());
                fields.values_mut().for_each(strip);
            }
            Json::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    let mut content = revert::written(crd);
    content.get_mut("spec").into_iter().for_each(strip);
    content
}

/// Whether the `live` CRD still has the versions that were `written`.
pub fn is_as_written(id: &ObjectRef, live: &Json, written: &Json) -> bool {
    let versions = object(id, json!({"spec": {"versions": written["spec"]["versions"]}}));
    CrdChange::between(live, written).is_empty() && !drift::differs(&versions, live)
}

/// The other keys of the `live` CRD's `spec` in which someone has set what it did not have `before` the run, and what
/// that has not `written`.
pub fn later_edits(live: &Json, before: &Json, written: &[Json]) -> Vec<&'static str> {
    let client = json!({"caBundle": live.pointer(AUTHORITY), "service": {"port": 443}});
    let mut known = vec![json!({"conversion": {"webhook": {"clientConfig": client}}})];
    known.extend(written.iter().chain([before]).map(|crd| with_defaults(&crd["spec"])));

    let is_edited = |key: &&str| has_more(&live["spec"][key], &Vec::from_iter(known.iter().map(|spec| &spec[key])));
    ["names", "conversion"].into_iter().filter(is_edited).collect()
}

/// Whether `live` has a value, or an item in a list, that none of the `known` versions has.
fn has_more(live: &Json, known: &[&Json]) -> bool {
    match live {
        Json::Null => false,
        Json::Object(fields) => {
            fields.iter().any(|(key, value)| has_more(value, &Vec::from_iter(known.iter().map(|one| &one[key]))))
        }
        Json::Array(items) => items.iter().any(|item| known.iter().all(|one| !list(one).contains(item))),
        _ => !known.contains(&live),
    }
}

/// The `former` CRD as it is to be applied over the `live` one, of which it keeps the fields among `used`.
pub fn reverted(id: &ObjectRef, former: &Json, live: &Json, used: &BTreeSet<CrdPart>) -> Object {
    let mut body = revert::content(former);
    json_patch::merge(&mut body, &json!({"apiVersion": former["apiVersion"], "kind": id.kind}));
    body["metadata"]["name"] = id.name.as_str().into();
    if let (Some(theirs), Some(ours)) = (live.pointer(AUTHORITY), body.pointer_mut(AUTHORITY)) {
        ours.clone_from(theirs);
    }

    for version in body.pointer_mut("/spec/versions").and_then(Json::as_array_mut).into_iter().flatten() {
        let present = version["name"].as_str().and_then(|name| schema_of(live, name));
        if let (Some(schema), Some(present)) = (version.pointer_mut("/schema/openAPIV3Schema"), present) {
            keep(schema, present, "", used);
        }
    }
    object(id, body)
}

/// Gives the `live` resource the fields of its `stored` manifest that the API server hides, since `crd` lacks them.
pub fn unhide(live: &mut Json, stored: &Json, crd: &Json) {
    fn fill(live: &mut Json, stored: &Json, path: &str, hidden: &BTreeSet<CrdPart>) {
        match (live, stored) {
            (Json::Object(fields), Json::Object(stored)) => {
                for (key, value) in stored {
                    let path = within(path, key);
                    if let Some(inner) = fields.get_mut(key) {
                        fill(inner, value, &path, hidden);
                    } else if hidden.contains(&CrdPart::Field(path)) {
                        fields.insert(key.clone(), value.clone());
                    }
                }
            }
            (Json::Array(items), Json::Array(stored)) if items.len() == stored.len() => {
                items
                    .iter_mut()
                    .zip(stored)
                    .for_each(|(item, stored)| fill(item, stored, &format!("{path}[]"), hidden));
            }
            _ => {}
        }
    }
    fill(live, stored, "", &lacks_for(crd, stored));
}

fn keep(schema: &mut Json, live: &Json, path: &str, used: &BTreeSet<CrdPart>) {
    if let Some(items) = schema.get_mut("items") {
        keep(items, &live["items"], &format!("{path}[]"), used);
    }
    for (key, present) in live["properties"].as_object().into_iter().flatten() {
        let path = within(path, key);
        if used.contains(&CrdPart::Field(path.clone())) {
            json_patch::merge(schema, &json!({"properties": {key: present}}));
        } else if let Some(inner) = schema.get_mut("properties").and_then(|properties| properties.get_mut(key)) {
            keep(inner, present, &path, used);
        }
    }
}

fn object(id: &ObjectRef, body: Json) -> Object {
    let api_version = body["apiVersion"].as_str().unwrap_or_default().to_owned();
    Object { id: id.clone(), api_version, text: String::new(), body }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crd(fields: &str) -> Object {
        let version = format!("{{name: v1, served: true, schema: {{openAPIV3Schema: {{properties: {fields}}}}}}}");
        Object::parse(&format!("{{metadata: {{name: w}}, spec: {{versions: [{version}]}}}}"), "").unwrap().remove(0)
    }

    #[test]
    fn only_the_fields_in_use_outlast_the_way_back() {
        let former = crd("{a: {maximum: 1}, rules: {items: {properties: {b: {}}}}}");
        let live = crd("{a: {maximum: 2}, new: {type: string}, rules: {items: {properties: {b: {}, c: {}}}}}");
        for (used, want) in [
            ("gone", "{a: {maximum: 1}, rules: {items: {properties: {b: {}}}}}"),
            ("new", "{a: {maximum: 1}, new: {type: string}, rules: {items: {properties: {b: {}}}}}"),
            ("rules[].c", "{a: {maximum: 1}, rules: {items: {properties: {b: {}, c: {}}}}}"),
        ] {
            let got = reverted(&live.id, &former.body, &live.body, &[CrdPart::Field(used.to_owned())].into());
            assert_eq!(got.body["spec"], crd(want).body["spec"], "{used}");
        }
    }

    #[test]
    fn an_outline_tells_a_later_change() {
        let sent = "{description: {description: Text, maximum: 1}}";
        let written = outline(&crd(sent));
        assert_eq!(written["spec"], crd("{description: {maximum: 1}}").body["spec"]);
        for (live, want) in
            [(sent, true), ("{description: {maximum: 2}}", false), ("{description: {maximum: 1}, new: {}}", false)]
        {
            assert_eq!(is_as_written(&crd(live).id, &crd(live).body, &written), want, "{live}");
        }
    }

    #[test]
    fn a_name_or_conversion_that_no_known_version_has_is_a_later_change() {
        let with = |spec: &str| {
            let mut body = crd("{}").body;
            json_patch::merge(&mut body["spec"], &serde_yaml::from_str(spec).unwrap());
            body
        };
        let hook = |client| format!("{{conversion: {{strategy: Webhook, webhook: {{clientConfig: {client}}}}}}}");
        let (sent, filled_in) = (hook("{service: {name: a}}"), hook("{service: {name: a, port: 443}, caBundle: YQ==}"));
        for (before, written, live, want) in [
            ("{names: {shortNames: [a]}}", "{names: {shortNames: [b]}}", "{names: {shortNames: [a, b]}}", ""),
            ("{names: {shortNames: [a]}}", "{}", "{names: {shortNames: [a, b]}}", "names"),
            ("{names: {singular: wdg}}", "{names: {kind: Widget}}", "{names: {kind: Widget, singular: widget}}", ""),
            (&filled_in, "{}", "{conversion: {strategy: None}}", ""),
            ("{}", &sent, &filled_in, ""),
            ("{}", &sent, &hook("{service: {name: b, port: 443}}"), "conversion"),
            ("{}", "{}", &filled_in, "conversion"),
        ] {
            assert_eq!(later_edits(&with(live), &with(before), &[with(written)]).concat(), want, "{live}");
        }
    }
}
