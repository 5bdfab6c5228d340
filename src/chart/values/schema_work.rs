//! Counts the work of a schema before it is done, since the validator cannot be stopped.
//!
//! Every branch counts, also one that the validator may skip. Each pair of schema and value is looked at once.

use std::collections::HashMap;
use std::rc::Rc;

use percent_encoding::percent_decode_str;
use serde_json::Value as Json;

pub const MOST_STEPS: u64 = 2_000_000;
pub const DEEPEST: usize = 1000;

const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];
/// Keywords whose schemas apply to the value itself.
const IN_PLACE: [&str; 7] = ["allOf", "anyOf", "oneOf", "not", "if", "then", "else"];
const IN_PLACE_BY_KEY: [&str; 2] = ["dependentSchemas", "dependencies"];
const FOR_EACH_MEMBER: [&str; 3] = ["additionalProperties", "unevaluatedProperties", "propertyNames"];
const FOR_EACH_ITEM: [&str; 4] = ["items", "additionalItems", "unevaluatedItems", "contains"];

/// Fails with the reference at which the count passes a limit, or with an empty one.
pub fn check<'a>(schema: &'a Json, values: &Json) -> Result<(), &'a str> {
    let mut counter = Counter { resources: vec![("", schema)], ..Counter::default() };
    counter.index(schema);
    counter.steps(schema, values, 0).map(drop)
}

#[derive(Default)]
struct Counter<'a> {
    /// The schemas that a pointer may start from, each with its `$id`.
    resources: Vec<(&'a str, &'a Json)>,
    anchors: HashMap<&'a str, Vec<&'a Json>>,
    targets: HashMap<&'a str, Rc<[&'a Json]>>,
    counted: HashMap<(*const Json, *const Json), u64>,
}

impl<'a> Counter<'a> {
    fn index(&mut self, schema: &'a Json) {
        let text = |key: &str| schema.get(key)?.as_str();
        if let Some(id) = text("$id").or(text("id")) {
            match id.strip_prefix('#') {
                Some(anchor) => self.anchors.entry(anchor).or_default().push(schema),
                None => self.resources.push((id.trim_end_matches('#'), schema)),
            }
        }
        for anchor in ["$anchor", "$dynamicAnchor"].into_iter().filter_map(text) {
            self.anchors.entry(anchor).or_default().push(schema);
        }
        for inner in items(schema).iter().chain(members(schema)) {
            self.index(inner);
        }
    }

    /// All that a reference may mean, from wherever it stands.
    fn targets(&mut self, reference: &'a str) -> Rc<[&'a Json]> {
        let find = || {
            let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
            let fragment = percent_decode_str(fragment).decode_utf8_lossy();
            if !fragment.is_empty() && !fragment.starts_with('/') {
                return self.anchors.get(&*fragment).into_iter().flatten().copied().collect();
            }
            let name = address.rsplit('/').next().unwrap_or_default();
            let named = self
                .resources
                .iter()
                .filter(|(id, _)| id.ends_with(name) || id.is_empty() && name == "values.schema.json");
            named.filter_map(|(_, resource)| resource.pointer(&fragment)).collect()
        };
        self.targets.entry(reference).or_insert_with(find).clone()
    }

    fn steps(&mut self, schema: &'a Json, value: &Json, depth: usize) -> Result<u64, &'a str> {
        let pair = (std::ptr::from_ref(schema), std::ptr::from_ref(value));
        if let Some(known) = self.counted.get(&pair) {
            return Ok(*known);
        }
        if depth > DEEPEST || self.counted.len() as u64 > MOST_STEPS {
            return Err("");
        }
        // The validator stops at a cycle.
        self.counted.insert(pair, 1);

        let mut steps = 1;
        for reference in REFERENCES.into_iter().filter_map(|key| schema.get(key)?.as_str()) {
            let mut most = 0;
            for target in self.targets(reference).iter() {
                let outcome = self.steps(target, value, depth + 1);
                most = most.max(outcome.map_err(|inner| if inner.is_empty() { reference } else { inner })?);
            }
            steps += most;
        }
        for (inner, part) in applied(schema, value) {
            steps += self.steps(inner, part, depth + 1)?;
            if steps > MOST_STEPS {
                return Err("");
            }
        }
        self.counted.insert(pair, steps);
        Ok(steps)
    }
}

/// The schemas within `schema`, each with the part of `value` that it judges.
fn applied<'a, 'v>(schema: &'a Json, value: &'v Json) -> impl Iterator<Item = (&'a Json, &'v Json)> {
    let under = move |keys: &'static [&str]| keys.iter().filter_map(move |key| schema.get(key));
    let one_or_many = |inner: &'a Json| inner.as_array().map_or(std::slice::from_ref(inner), Vec::as_slice);
    let in_place = under(&IN_PLACE).flat_map(one_or_many).chain(under(&IN_PLACE_BY_KEY).flat_map(members));

    let named = value.as_object().into_iter().flatten();
    let named = named.filter_map(move |(key, member)| Some((schema.get("properties")?.get(key)?, member)));
    let for_members = under(&FOR_EACH_MEMBER).chain(under(&["patternProperties"]).flat_map(members));
    let for_items = under(&FOR_EACH_ITEM).filter(|inner| inner.is_object());
    let by_position = under(&["prefixItems", "items"]).flat_map(move |inner| items(inner).iter().zip(items(value)));

    (in_place.map(move |inner| (inner, value)))
        .chain(named)
        .chain(for_members.flat_map(move |inner| members(value).map(move |member| (inner, member))))
        .chain(for_items.flat_map(move |inner| items(value).iter().map(move |item| (inner, item))))
        .chain(by_position)
}

fn items(value: &Json) -> &[Json] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn members(value: &Json) -> impl Iterator<Item = &Json> {
    value.as_object().into_iter().flat_map(|map| map.values())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn levels(count: usize, level: impl Fn(usize) -> Json) -> Json {
        let all: serde_json::Map<_, _> = (0..count).map(|number| (format!("l{number}"), level(number))).collect();
        json!({"$defs": all, "$ref": "#/$defs/l0"})
    }

    #[test]
    fn only_work_that_multiplies_is_refused() {
        let next = |number: usize| json!({"$ref": format!("#/$defs/l{}", number + 1)});
        let by_anchor = |number: usize| {
            let next = json!({"$ref": format!("#a{}", number + 1)});
            json!({"$anchor": format!("a{number}"), "oneOf": [next, next]})
        };
        let tree = json!({"additionalProperties": {"$ref": "#"}, "items": {"$ref": "#"}});
        let deep = (0..40).fold(json!(1), |inner, _| json!({"a": [inner]}));

        for (schema, passes) in [
            (levels(10, |number| json!({"anyOf": [next(number), next(number)]})), true),
            (levels(40, |number| json!({"anyOf": [next(number), next(number)]})), false),
            (levels(40, by_anchor), false),
            (levels(40, next), true),
            (json!({"allOf": [{"$ref": "#"}]}), true),
            (tree.clone(), true),
            (json!({"allOf": [tree, tree]}), false),
        ] {
            assert_eq!(check(&schema, &deep).is_ok(), passes, "{schema}");
        }
    }
}
