//! What a CRD gains and loses, and which fields of an object its schema drops.

use std::collections::BTreeSet;
use std::fmt;

use regex::Regex;
use serde_json::Value as Json;

use super::repeats::list;
use crate::template::translate_go_pattern;

/// How many entries a line names before it counts the rest.
const MOST_NAMED: usize = 5;
/// After so many characters a line names no further part of a CRD, whose paths are long.
const WIDEST_PARTS: usize = 40;
const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];
/// As a schema, it keeps whatever is there.
const ANYTHING: &Json = &Json::Null;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CrdChange {
    pub gains: BTreeSet<CrdPart>,
    pub losses: BTreeSet<CrdPart>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CrdPart {
    /// One that is served.
    Version(String),
    /// Such as `spec.rules[].host`, where `*` stands for any key. It covers the fields within it.
    Field(String),
    /// A field as it holds one type of value.
    Typed(String, &'static str),
}

impl CrdChange {
    /// Of two whole CRDs. Fields are compared in each version that both serve.
    pub fn between(old: &Json, new: &Json) -> Self {
        Self { gains: losses(new, old), losses: losses(old, new) }
    }

    pub fn is_empty(&self) -> bool {
        self.gains.is_empty() && self.losses.is_empty()
    }
}

/// Such as `gains spec.colour, and loses version v1beta1`. With `{:#}` no list is cut short.
impl fmt::Display for CrdChange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = |parts| if out.alternate() { first_of(parts, usize::MAX) } else { some_parts(parts) };
        let [gains, losses] = [&self.gains, &self.losses].map(named);
        match (self.gains.is_empty(), self.losses.is_empty()) {
            (true, true) => write!(out, "keeps its fields and versions"),
            (false, true) => write!(out, "gains {gains}"),
            (true, false) => write!(out, "loses {losses}"),
            (false, false) => write!(out, "gains {gains}, and loses {losses}"),
        }
    }
}

impl fmt::Display for CrdPart {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(name) => write!(out, "version {name}"),
            Self::Field(path) => out.write_str(path),
            Self::Typed(path, name) => write!(out, "{path} as {name}"),
        }
    }
}

/// A list for one line, such as `a, b, c, d, e and 7 more`.
pub fn some_of(entries: impl IntoIterator<Item = impl fmt::Display>) -> String {
    first_of(entries, MOST_NAMED)
}

/// The same with the versions first, and then the fields that lie least deep.
pub fn some_parts(parts: &BTreeSet<CrdPart>) -> String {
    let mut parts = Vec::from_iter(parts);
    parts.sort_by_key(|part| match part {
        CrdPart::Version(_) => 0,
        CrdPart::Field(path) | CrdPart::Typed(path, _) => path.split('.').count(),
    });
    let mut width = 0;
    let fits = |part: &&&CrdPart| {
        width += part.to_string().len();
        width <= WIDEST_PARTS
    };
    let most = parts.iter().take_while(fits).count().clamp(1, MOST_NAMED);
    first_of(parts, most)
}

fn first_of(entries: impl IntoIterator<Item = impl fmt::Display>, most: usize) -> String {
    let mut entries = entries.into_iter();
    let named = Vec::from_iter(entries.by_ref().take(most).map(|entry| entry.to_string())).join(", ");
    match entries.count() {
        0 => named,
        rest => format!("{named} and {rest} more"),
    }
}

/// The name and schema of each version that is served.
fn served(crd: &Json) -> impl Iterator<Item = (&str, &Json)> {
    let versions = list(&crd["spec"]["versions"]).iter().filter(|version| version["served"] == true);
    versions.filter_map(|version| Some((version["name"].as_str()?, &version["schema"]["openAPIV3Schema"])))
}

/// Nothing if the version is not served.
pub fn schema_of<'a>(crd: &'a Json, version: &str) -> Option<&'a Json> {
    served(crd).find(|(name, _)| *name == version).map(|(_, schema)| schema)
}

fn storage_version(crd: &Json) -> &Json {
    list(&crd["spec"]["versions"]).iter().find(|version| version["storage"] == true).unwrap_or(ANYTHING)
}

/// The schema through which `new` stores objects of `version`, if that is a new one and nothing converts them.
fn new_storage_schema<'a>(old: &Json, new: &'a Json, version: &str) -> Option<&'a Json> {
    let (before, after) = (storage_version(old), storage_version(new));
    let moves = before["name"] == version && after["name"] != version;
    (moves && new["spec"]["conversion"]["strategy"] != "Webhook").then(|| &after["schema"]["openAPIV3Schema"])
}

fn losses(old: &Json, new: &Json) -> BTreeSet<CrdPart> {
    let mut found = BTreeSet::new();
    for (version, before) in served(old) {
        let after = schema_of(new, version);
        found.extend(after.is_none().then(|| CrdPart::Version(version.to_owned())));
        for after in after.into_iter().chain(new_storage_schema(old, new, version)) {
            compare(before, after, "", &mut found);
        }
    }
    found
}

fn properties(schema: &Json) -> impl Iterator<Item = (&String, &Json)> {
    schema["properties"].as_object().into_iter().flatten()
}

/// The schema of the keys that `schema` does not name, unless it drops them.
fn of_other_keys(schema: &Json) -> Option<&Json> {
    match &schema["additionalProperties"] {
        each @ Json::Object(_) => Some(each),
        Json::Bool(true) => Some(ANYTHING),
        _ => (schema.is_null() || schema["x-kubernetes-preserve-unknown-fields"] == true).then_some(ANYTHING),
    }
}

/// Nothing if the key is dropped. The API server keeps the head of every resource, whatever a schema says.
fn of_key<'a>(schema: &'a Json, path: &str, key: &str) -> Option<&'a Json> {
    let is_resource = path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
    if is_resource && matches!(key, "apiVersion" | "kind" | "metadata") {
        return Some(ANYTHING);
    }
    schema["properties"].get(key).or_else(|| of_other_keys(schema))
}

fn of_items(schema: &Json) -> &Json {
    if schema["x-kubernetes-preserve-unknown-fields"] == true { ANYTHING } else { &schema["items"] }
}

/// Whether `schema` takes a value of the type `name`. `number` stands for those with a fraction.
fn takes(schema: &Json, name: &str) -> bool {
    match schema["type"].as_str().filter(|own| !own.is_empty()) {
        _ if schema["x-kubernetes-int-or-string"] == true => matches!(name, "integer" | "string"),
        Some(own) => own == name || own == "number" && name == "integer",
        None => true,
    }
}

fn type_of(value: &Json) -> Option<&'static str> {
    Some(match value {
        Json::Null => return None,
        Json::Array(_) => "array",
        Json::Bool(_) => "boolean",
        Json::Number(number) if number.as_f64().is_some_and(|number| number.fract() == 0.0) => "integer",
        Json::Number(_) => "number",
        Json::Object(_) => "object",
        Json::String(_) => "string",
    })
}

pub(super) fn within(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

fn compare(old: &Json, new: &Json, path: &str, lost: &mut BTreeSet<CrdPart>) {
    if new.is_null() {
        return;
    }
    let (had, has) = (|name: &&str| takes(old, name), |name: &&str| takes(new, name));
    // Of a field that took anything, it is enough to say that it takes only some keys now.
    if !TYPES.iter().all(had) || new["type"] != "object" && !old.is_null() {
        let gone = TYPES.into_iter().filter(|name| had(name) && !has(name));
        lost.extend(gone.map(|name| CrdPart::Typed(path.to_owned(), name)));
    }
    if !TYPES.iter().any(|name| had(name) && has(name)) {
        return;
    }

    let mut compare_key = |key: &str, before: &Json, after: Option<&Json>| match after {
        Some(after) => compare(before, after, &within(path, key), lost),
        None => _ = lost.insert(CrdPart::Field(within(path, key))),
    };

    for (key, before) in properties(old) {
        compare_key(key, before, of_key(new, path, key));
    }
    if let Some(before) = of_other_keys(old).filter(|_| new["type"] == "object") {
        compare_key("*", before, of_other_keys(new));
        for (key, _) in properties(new).filter(|(key, _)| old["properties"].get(key).is_none()) {
            compare_key(key, before, of_key(new, path, key));
        }
    }
    if old.is_null() || old["items"].is_object() {
        compare(of_items(old), of_items(new), &format!("{path}[]"), lost);
    }
}

fn version_of(api_version: &str) -> &str {
    api_version.rsplit('/').next().unwrap_or_default()
}

/// What `crd` lacks to hold `object` as it is: its version, or the fields that the API server would drop or refuse
/// for their type.
pub fn lacks_for(crd: &Json, object: &Json) -> BTreeSet<CrdPart> {
    let version = version_of(object["apiVersion"].as_str().unwrap_or_default());
    let Some(schema) = schema_of(crd, version) else { return [CrdPart::Version(version.to_owned())].into() };
    let mut found = BTreeSet::new();
    prune(object, [ANYTHING, schema], "", &mut found);
    found
}

/// Whether `object` keeps the rules of the `former` CRD, and breaks one that the CRD has `now`.
pub fn breaks_new_rules(object: &Json, [former, now]: [&Json; 2]) -> bool {
    breaks_rules(now, object) && !breaks_rules(former, object)
}

/// Whether `object` lacks a field that `crd` requires, or has a value that it does not allow. Rules in CEL are not read.
fn breaks_rules(crd: &Json, object: &Json) -> bool {
    fn breaks(value: &Json, schema: &Json, path: &str) -> bool {
        let is_missing = |key: &str| value[key].is_null() && schema["properties"][key]["default"].is_null();
        let breaks_within = |(key, inner): (&String, &Json)| {
            !inner.is_null() && of_key(schema, path, key).is_some_and(|own| breaks(inner, own, &within(path, key)))
        };
        schema["enum"].as_array().is_some_and(|listed| !listed.contains(value))
            || is_out_of_bounds(value, schema)
            || misses_pattern(value, schema)
            || list(&schema["required"]).iter().filter_map(Json::as_str).any(is_missing)
            || list(value).iter().any(|item| breaks(item, &schema["items"], &format!("{path}[]")))
            || value.as_object().into_iter().flatten().any(breaks_within)
    }
    let version = version_of(object["apiVersion"].as_str().unwrap_or_default());
    schema_of(crd, version).is_some_and(|schema| breaks(object, schema, ""))
}

fn is_out_of_bounds(value: &Json, schema: &Json) -> bool {
    let (size, [least, most]) = match value {
        Json::Number(number) => (number.as_f64().unwrap_or_default(), ["minimum", "maximum"]),
        Json::String(text) => (text.chars().count() as f64, ["minLength", "maxLength"]),
        Json::Array(items) => (items.len() as f64, ["minItems", "maxItems"]),
        Json::Object(fields) => (fields.len() as f64, ["minProperties", "maxProperties"]),
        Json::Null | Json::Bool(_) => return false,
    };
    schema[least].as_f64().is_some_and(|least| size < least || size == least && schema["exclusiveMinimum"] == true)
        || schema[most].as_f64().is_some_and(|most| size > most || size == most && schema["exclusiveMaximum"] == true)
}

fn misses_pattern(value: &Json, schema: &Json) -> bool {
    let Some((text, pattern)) = value.as_str().zip(schema["pattern"].as_str()) else { return false };
    Regex::new(&translate_go_pattern(pattern)).is_ok_and(|pattern| !pattern.is_match(text))
}

/// What a `live` object, as read in `api_version`, uses of all that its CRD loses from `old` to `new`. It uses the versions in which someone
/// writes it. A value that only repeats its default is no use, since it comes back with the field.
pub fn used_by(live: &Json, api_version: &str, [old, new]: [&Json; 2]) -> BTreeSet<CrdPart> {
    let written = list(&live["metadata"]["managedFields"]).iter().filter_map(|entry| entry["apiVersion"].as_str());
    let is_lost = |version: &&str| schema_of(old, version).is_some() && schema_of(new, version).is_none();
    let mut found =
        BTreeSet::from_iter(written.map(version_of).filter(is_lost).map(|one| CrdPart::Version(one.into())));

    let version = version_of(api_version);
    let before = schema_of(old, version).unwrap_or(ANYTHING);
    for after in schema_of(new, version).into_iter().chain(new_storage_schema(old, new, version)) {
        prune(live, [before, after], "", &mut found);
    }
    found
}

fn prune(value: &Json, [old, new]: [&Json; 2], path: &str, dropped: &mut BTreeSet<CrdPart>) {
    if new.is_null() {
        return;
    }
    if let Some(name) = type_of(value).filter(|name| !takes(new, name)) {
        dropped.extend(takes(old, name).then(|| CrdPart::Typed(path.to_owned(), name)));
        return;
    }
    for item in list(value) {
        prune(item, [of_items(old), of_items(new)], &format!("{path}[]"), dropped);
    }
    for (key, inner) in value.as_object().into_iter().flatten().filter(|(_, inner)| !inner.is_null()) {
        let before = of_key(old, path, key).unwrap_or(ANYTHING);
        match of_key(new, path, key) {
            Some(after) => prune(inner, [before, after], &within(path, key), dropped),
            None if before["default"] == *inner => {}
            None => _ = dropped.insert(CrdPart::Field(within(path, key))),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fields(properties: Json) -> Json {
        json!({"type": "object", "properties": properties})
    }

    /// The last version stores.
    fn crd(versions: &[(&str, &Json)]) -> Json {
        let version = |(name, spec): &(&str, &Json)| {
            let schema = json!({"openAPIV3Schema": fields(json!({"spec": spec}))});
            json!({"name": name, "served": true, "storage": *name == versions[versions.len() - 1].0, "schema": schema})
        };
        json!({"spec": {"versions": versions.iter().map(version).collect::<Json>()}})
    }

    #[test]
    fn a_field_is_lost_only_if_the_api_server_would_drop_it() {
        let text = json!({"type": "string"});
        let (a, b) = (fields(json!({"a": text})), fields(json!({"b": text})));
        let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let list = |items: &Json| json!({"type": "array", "items": items});
        let map = |each: &Json| json!({"type": "object", "additionalProperties": each});
        for (old, new, want) in [
            (&a, &fields(json!({"a": {"type": "string", "description": "new"}})), "keeps its fields and versions"),
            (&a, &fields(json!({"a": text, "deep": b})), "gains spec.deep"),
            (&a, &b, "gains spec.b, and loses spec.a"),
            (&list(&a), &list(&b), "gains spec[].b, and loses spec[].a"),
            (&map(&a), &map(&b), "gains spec.*.b, and loses spec.*.a"),
            (&a, &open, "gains spec.*"),
            (&a, &fields(json!({"a": b})), "gains spec.a as object, and loses spec.a as string"),
            (&list(&text), &list(&json!({"x-kubernetes-int-or-string": true})), "gains spec[] as integer"),
            (&json!({"type": "number"}), &json!({"type": "integer"}), "loses spec as number"),
            (&a, &map(&text), "gains spec.*"),
            (&open, &fields(json!({"deep": a})), "loses spec.*, spec.deep.*"),
        ] {
            assert_eq!(CrdChange::between(&crd(&[("v1", old)]), &crd(&[("v1", new)])).to_string(), want);
        }
    }

    #[test]
    fn a_version_that_is_not_served_is_lost_and_a_new_one_may_store_less() {
        let (a, b) = (fields(json!({"a": {}})), fields(json!({"b": {}})));
        let (one, both) = (crd(&[("v1", &a)]), crd(&[("v1", &a), ("v2", &b)]));
        assert_eq!(some_of(CrdChange::between(&one, &both).losses), "spec.a");

        let mut converted = both.clone();
        converted["spec"]["conversion"] = json!({"strategy": "Webhook"});
        assert_eq!(some_of(CrdChange::between(&one, &converted).losses), "");
        converted["spec"]["versions"][0]["served"] = false.into();
        assert_eq!(some_of(CrdChange::between(&one, &converted).losses), "version v1");
    }

    #[test]
    fn an_object_uses_what_it_sets_and_the_versions_in_which_it_is_written() {
        let rule = fields(json!({"host": {}, "port": {}}));
        let spec = fields(json!({"size": {}, "mode": {"default": "safe"}, "rules": {"items": rule}}));
        let fewer = fields(json!({"rules": {"items": fields(json!({"host": {}}))}}));
        let (old, new) = (crd(&[("v1beta1", &spec), ("v1", &spec)]), crd(&[("v1", &fewer)]));
        for (spec, written_in, want) in [
            (json!({"mode": "safe", "rules": [{"host": "a"}]}), "x.io/v1", ""),
            (json!({"mode": "fast", "size": null}), "x.io/v1", "spec.mode"),
            (json!({"rules": [{"host": "a"}, {"port": 1}]}), "x.io/v1", "spec.rules[].port"),
            (json!({}), "x.io/v1beta1", "version v1beta1"),
        ] {
            let metadata = json!({"managedFields": [{"apiVersion": written_in}]});
            let live = json!({"apiVersion": "x.io/v1", "kind": "Widget", "metadata": metadata, "spec": spec});
            assert_eq!(some_of(used_by(&live, "x.io/v1", [&old, &new])), want, "{spec}");
        }

        let [text, number] = ["string", "integer"].map(|name| crd(&[("v1", &fields(json!({"size": {"type": name}})))]));
        for (spec, want) in [(json!({"size": "big"}), "spec.size as string"), (json!({}), "")] {
            assert_eq!(some_of(used_by(&json!({"spec": spec}), "x.io/v1", [&text, &number])), want);
        }

        let wanted = |version| json!({"apiVersion": version, "spec": {"mode": "safe", "rules": []}});
        assert_eq!(some_of(lacks_for(&new, &wanted("x.io/v1"))), "spec.mode");
        assert_eq!(some_of(lacks_for(&new, &wanted("x.io/v2"))), "version v2");
    }

    #[test]
    fn an_object_breaks_a_rule_by_lacking_a_required_field_or_by_an_unlisted_value() {
        let mut rule = fields(json!({"host": {}, "port": {"default": 80}, "mode": {"enum": ["safe"]}}));
        rule["required"] = json!(["host", "port"]);
        let crd = crd(&[("v1", &json!({"items": rule}))]);
        for (spec, want) in [
            (json!(null), false),
            (json!([{"host": "a", "mode": "safe"}]), false),
            (json!([{"host": "a"}, {"port": 1}]), true),
            (json!([{"host": "a", "mode": "fast"}]), true),
        ] {
            assert_eq!(breaks_rules(&crd, &json!({"apiVersion": "x.io/v1", "spec": spec})), want, "{spec}");
        }
    }

    #[test]
    fn a_value_breaks_a_rule_beyond_its_bounds_or_its_pattern() {
        for (schema, kept, broken) in [
            (json!({"maximum": 5}), json!(5), json!(6)),
            (json!({"minimum": 5, "exclusiveMinimum": true}), json!(5.5), json!(5)),
            (json!({"maxLength": 2}), json!("äö"), json!("abc")),
            (json!({"minItems": 1}), json!([1]), json!([])),
            (json!({"maxProperties": 1}), json!({"a": 1}), json!({"a": 1, "b": 2})),
            (json!({"pattern": r"^\w+$"}), json!("green"), json!("grün")),
        ] {
            let crd = crd(&[("v1", &schema)]);
            let breaks = |spec| breaks_rules(&crd, &json!({"apiVersion": "x.io/v1", "spec": spec}));
            assert_eq!([kept, broken].map(breaks), [false, true], "{schema}");
        }
    }

    #[test]
    fn a_long_list_is_cut_short_unless_all_is_asked_for() {
        let gains = ('a'..='g').map(|name| CrdPart::Field(name.into())).collect();
        let change = CrdChange { gains, ..CrdChange::default() };
        assert_eq!(format!("{change}; {change:#}"), "gains a, b, c, d, e and 2 more; gains a, b, c, d, e, f, g");

        let paths = ["spec.a.deep.down", "spec.receivers[].webhookConfigs", "spec.route.timeout"];
        assert_eq!(
            some_parts(&paths.map(|path| CrdPart::Field(path.into())).into()),
            "spec.receivers[].webhookConfigs and 2 more"
        );
    }
}
