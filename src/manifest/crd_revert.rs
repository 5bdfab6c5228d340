//! Takes a CRD back to what it was before a run, short of the fields that objects have come to use.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::crd_change::{CrdChange, CrdPart, lacks_for, schema_of, within};
use super::object::{Object, ObjectRef};
use super::repeats::list;
use super::{drift, revert};

/// Someone else injects the authority of a conversion webhook.
pub const AUTHORITY: &str = "/spec/conversion/webhook/clientConfig/caBundle";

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

/// Whether the `live` CRD still defines its kind as `written` does. Beside its versions, it may also have what it had
/// `before`, since an apply leaves what others have set.
pub fn is_as_written(id: &ObjectRef, live: &Json, written: &Json, before: &Json) -> bool {
    let versions = object(id, json!({"spec": {"versions": written["spec"]["versions"]}}));
    let by_the_cluster = json!({"spec": {"conversion": {
        "strategy": "None",
        "webhook": {"clientConfig": {"caBundle": live.pointer(AUTHORITY), "service": {"port": 443}}},
    }}});
    let is_accounted_for = |part: &str| {
        has_nothing_beyond(&live["spec"][part], &[written, before, &by_the_cluster].map(|crd| &crd["spec"][part]))
    };
    CrdChange::between(live, written).is_empty()
        && !drift::differs(&versions, live)
        && ["names", "conversion"].into_iter().all(is_accounted_for)
}

/// Whether one of the `known` versions has each value in `live`, and each item of its lists.
fn has_nothing_beyond(live: &Json, known: &[&Json; 3]) -> bool {
    match live {
        Json::Null => true,
        Json::Object(fields) => {
            fields.iter().all(|(key, value)| has_nothing_beyond(value, &known.map(|one| &one[key])))
        }
        Json::Array(items) => items.iter().all(|item| known.iter().any(|one| list(one).contains(item))),
        _ => known.contains(&live),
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
            assert_eq!(is_as_written(&crd(live).id, &crd(live).body, &written, &Json::Null), want, "{live}");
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
            ("{names: {shortNames: [a]}}", "{names: {shortNames: [b]}}", "{names: {shortNames: [a, b]}}", true),
            ("{names: {shortNames: [a]}}", "{}", "{names: {shortNames: [a, b]}}", false),
            ("{}", "{}", "{names: {categories: [all]}}", false),
            (&filled_in, "{}", "{conversion: {strategy: None}}", true),
            ("{}", &sent, &filled_in, true),
            ("{}", &sent, &hook("{service: {name: b, port: 443}}"), false),
            ("{}", "{}", &filled_in, false),
        ] {
            assert_eq!(is_as_written(&crd("{}").id, &with(live), &with(written), &with(before)), want, "{live}");
        }
    }
}
