//! The fields that a chart sets and a live object has otherwise, each with whoever wrote what is there.

use json_patch::PatchOperation;
use json_patch::jsonptr::PointerBuf;
use serde_json::Value as Json;

use super::live::LiveObject;
use super::managers::{Claim, Writer};
use super::object::Object;
use super::repeats::{list, spelled};
use super::strays::Strays;
use super::{drift, merge_keys, operation, patch};

#[derive(Clone, Debug)]
pub struct Unmet {
    /// As a person would name it.
    pub name: String,
    pub pointer: PointerBuf,
    pub is_absent: bool,
    /// The former revision had something else there.
    pub is_changed: bool,
    pub writer: Writer,
    patch: Vec<PatchOperation>,
}

impl Unmet {
    /// Whether helm has just been asked to set it, and nothing shows that someone has undone that on purpose.
    pub fn is_missed(&self) -> bool {
        // A controller may take an annotation away as a sign that it has obeyed, which leaves no trace.
        let is_consumed = self.is_absent && self.name.starts_with("metadata.");
        self.is_changed && self.writer == Writer::Helm && !is_consumed
    }
}

/// What `live` lacks of `new`, to which helm has gone from `old`. Lists in which a key repeats are left to `repeats`.
pub fn find(old: &Object, new: &Object, live: &LiveObject) -> Vec<Unmet> {
    let place = Place {
        pointer: PointerBuf::new(),
        name: String::new(),
        field: "",
        parent: "",
        built_in: new.id.is_built_in(),
        claims: Claim::all_of(live),
    };
    let mut found = Vec::new();
    search([&drift::wanted(old), &drift::wanted(new), &live.body], &place, &mut found);
    found
}

/// Sets any choice of what [`find`] gave, in its order.
pub fn setting<'a>(fields: impl IntoIterator<Item = &'a Unmet>) -> Strays {
    let (fields, patches): (_, Vec<_>) = fields.into_iter().map(|one| (one.name.clone(), &one.patch[..])).unzip();
    Strays { fields, patch: patches.concat() }
}

#[derive(Clone)]
struct Place<'a> {
    pointer: PointerBuf,
    name: String,
    field: &'a str,
    parent: &'a str,
    built_in: bool,
    claims: Vec<Claim<'a>>,
}

impl<'a> Place<'a> {
    fn of_field(&self, field: &'a str) -> Self {
        Self {
            pointer: self.pointer.with_trailing_token(field),
            name: if self.name.is_empty() { field.to_owned() } else { format!("{}.{field}", self.name) },
            field,
            parent: self.field,
            built_in: self.built_in,
            claims: self.claims.iter().filter_map(|claim| claim.on_field(field)).collect(),
        }
    }

    fn of_item(&self, index: &str, key: &str, item: &Json) -> Self {
        Self {
            pointer: self.pointer.with_trailing_token(index),
            name: spelled(&self.name, &item[key]),
            claims: self.claims.iter().filter_map(|claim| claim.on_item(key, &item[key])).collect(),
            ..*self
        }
    }

    fn holds(&self, live: &Json, wanted: &Json) -> bool {
        drift::holds(live, wanted, self.field, self.parent, self.built_in)
    }

    fn unmet(&self, [old, new, live]: [&Json; 3]) -> Unmet {
        let guard = (!live.is_null()).then(|| operation::test(self.pointer.clone(), live.clone()));
        Unmet {
            name: self.name.clone(),
            pointer: self.pointer.clone(),
            is_absent: live.is_null(),
            is_changed: old != new,
            writer: self.claims.iter().map(|claim| claim.writer).max().unwrap_or(Writer::Helm),
            patch: guard.into_iter().chain([operation::add(self.pointer.clone(), new.clone())]).collect(),
        }
    }
}

fn search<'a>(all @ [old, new, live]: [&'a Json; 3], place: &Place<'a>, found: &mut Vec<Unmet>) {
    if place.holds(live, new) {
        return;
    }
    match (new, live) {
        (Json::Object(fields), Json::Object(_)) => {
            for (field, value) in fields {
                search([&old[field], value, &live[field]], &place.of_field(field), found);
            }
        }
        (Json::Array(items), Json::Array(present))
            if place.built_in && merge_keys::key_of(place.field, items).is_some() && !items.is_empty() =>
        {
            if let Some(key) = merge_keys::unique_key_of(place.field, items) {
                search_items([list(old), items, present], key, place, found);
            }
        }
        _ => found.push(place.unmet(all)),
    }
}

fn search_items<'a>([old, new, live]: [&'a [Json]; 3], key: &str, place: &Place<'a>, found: &mut Vec<Unmet>) {
    let (former, wanted, present) = (patch::by_key(old, key), patch::by_key(new, key), patch::by_key(live, key));
    let former = |item: &Json| former.get(&item[key]).copied().unwrap_or(&Json::Null);
    for (index, there) in live.iter().enumerate().filter(|(_, there)| std::ptr::eq(present[&there[key]], *there)) {
        if let Some(item) = wanted.get(&there[key]) {
            search([former(item), item, there], &place.of_item(&index.to_string(), key, item), found);
        }
    }

    // These come last, since each moves the items after it.
    for (index, item) in new.iter().enumerate().filter(|(_, item)| !present.contains_key(&item[key])) {
        let index = if index < live.len() { index.to_string() } else { "-".to_owned() };
        found.push(place.of_item(&index, key, item).unmet([former(item), item, &Json::Null]));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(text: &str) -> Object {
        Object::parse(&format!("kind: A\n{text}"), "web").unwrap().remove(0)
    }

    fn live(text: &str, managers: Json) -> LiveObject {
        let mut body = parse(text).body;
        json_patch::merge(&mut body, &json!({"metadata": {"name": "", "managedFields": managers}}));
        body.into()
    }

    #[test]
    fn what_the_chart_has_changed_and_the_cluster_lacks_is_set() {
        for (old, new, there, want) in [
            ("spec: {a: 1}", "spec: {a: 2}", "spec: {a: 1, b: 1}", "spec.a"),
            ("spec: {a: 1, b: 1}", "spec: {a: 2, b: 1}", "spec: {a: 2, b: 7}", ""),
            ("", "spec: {probe: {port: 1}}", "spec: {}", "spec.probe"),
            ("", "spec: {probe: {port: 1}}", "spec: {probe: {port: 1, period: 10}}", ""),
            ("", "limits: {cpu: 0.5}", "limits: {cpu: 500m}", ""),
            ("", "spec: {clusterIP: '', hostPID: false, x: {}}", "spec: {clusterIP: 10.0.0.1}", ""),
            ("args: [a]", "args: [a, b]", "args: [a]", "args"),
            ("", "env: [{name: A}, {name: B, value: b}]", "env: [{name: B}, {name: THEIRS}]", "env[B].value env[A]"),
            ("", "env: [{name: A}, {name: B}, {name: C}]", "env: [{name: A}]", "env[B] env[C]"),
            ("", "env: [{name: A}, {name: A, value: a}]", "env: [{name: A}]", ""),
            ("", "metadata: {annotations: {refresh: now}}", "", ""),
        ] {
            let (old, new, there) = (parse(old), parse(new), live(there, json!([])));
            let missed = |there| setting(find(&old, &new, there).iter().filter(|one| one.is_missed()));
            let change = missed(&there);
            assert_eq!(change.fields.join(" "), want, "{}", new.text);

            let mut mended = there.body.clone();
            json_patch::patch(&mut mended, &change.patch).unwrap();
            assert!(missed(&mended.into()).fields.is_empty(), "{}", new.text);
        }
    }

    #[test]
    fn a_field_is_its_last_writers() {
        let (old, new) = (parse(""), parse("spec: {replicas: 1, env: [{name: A, value: a}], selector: {app: a}}"));
        let entry = |manager: &str, subresource: &str, fields: Json| json!({"manager": manager, "subresource": subresource, "fieldsV1": fields});
        let value = json!({"f:spec": {"f:env": {"k:{\"name\":\"A\"}": {"f:value": {}}}}});
        let status = entry("operator", "status", json!({"f:status": {}}));
        for (managers, want) in [
            (json!([entry("helm", "", value.clone())]), "Helm Helm Helm"),
            (json!([entry("kubectl-edit", "", value.clone()), status]), "Helm Other Helm"),
            (json!([entry("operator", "", value), status]), "Helm Controller Helm"),
            (json!([entry("autoscaler", "scale", json!({"f:spec": {"f:replicas": {}}}))]), "Controller Helm Helm"),
            (json!([entry("other", "", json!({"f:spec": {"f:selector": {}}}))]), "Helm Helm Other"),
        ] {
            let there = live("spec: {replicas: 5, env: [{name: A, value: b}], selector: {app: b}}", managers.clone());
            let found = find(&old, &new, &there);
            let writer = |name| format!("{:?}", found.iter().find(|one| one.name.contains(name)).unwrap().writer);
            assert_eq!(["replicas", "env", "selector"].map(writer).join(" "), want, "{managers}");
        }
    }
}
