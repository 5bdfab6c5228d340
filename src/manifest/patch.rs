//! The change that a client-side Helm makes to a live object, as a JSON merge patch.

use std::collections::HashMap;

use serde_json::{Map, Value as Json};

use super::merge_keys::unique_key_of;
use super::object::Object;

/// The first item for each value of `key`.
pub(super) fn by_key<'a>(items: &'a [Json], key: &str) -> HashMap<&'a Json, &'a Json> {
    items.iter().rev().map(|item| (&item[key], item)).collect()
}

/// What takes `live` to where helm's patch from `stored` to `body`, which is `wanted` with Helm's marks, leaves it once it
/// is `repaired`. No dry run can follow another, so this one stands for both.
pub fn after_repairs(stored: Option<&Object>, wanted: &Object, body: &Json, [live, repaired]: [&Json; 2]) -> Json {
    let original = stored.map_or(body, |stored| &stored.body);
    let patch = if wanted.id.is_built_in() { three_way(original, body, repaired) } else { two_way(original, body) };
    if live == repaired {
        return patch;
    }
    let mut result = repaired.clone();
    json_patch::merge(&mut result, &patch);
    two_way(live, &result)
}

/// For a built-in kind: removes what `original` had and `wanted` lacks, and sets all of `wanted`.
pub fn three_way(original: &Json, wanted: &Json, live: &Json) -> Json {
    let (Some(fields), true) = (wanted.as_object(), live.is_object()) else { return wanted.clone() };
    let mut patch = removals(original, fields);
    for (key, value) in fields {
        let change = match (value, &live[key]) {
            (Json::Array(items), Json::Array(present)) => merge_list(key, &original[key], items, present),
            // A strategy keeps none of the settings of its former type.
            (_, present) if key == "strategy" && value["type"].is_string() && value["type"] != present["type"] => {
                three_way(present, value, present)
            }
            (_, present) => three_way(&original[key], value, present),
        };
        patch.insert(key.clone(), change);
    }
    patch.into()
}

/// For a custom resource: only what differs between `original` and `wanted`.
pub fn two_way(original: &Json, wanted: &Json) -> Json {
    let (Some(fields), true) = (wanted.as_object(), original.is_object()) else { return wanted.clone() };
    let mut patch = removals(original, fields);
    let changed = fields.iter().filter(|(key, value)| original[*key] != **value);
    patch.extend(changed.map(|(key, value)| (key.clone(), two_way(&original[key], value))));
    patch.into()
}

pub(super) fn removals(original: &Json, wanted: &Map<String, Json>) -> Map<String, Json> {
    let before = original.as_object().into_iter().flat_map(Map::keys);
    before.filter(|key| !wanted.contains_key(*key)).map(|key| (key.clone(), Json::Null)).collect()
}

fn merge_list(field: &str, original: &Json, wanted: &[Json], live: &[Json]) -> Json {
    let original = original.as_array().map_or(&[][..], Vec::as_slice);
    let Some(key) = unique_key_of(field, original).and(unique_key_of(field, wanted)) else { return wanted.into() };
    let [in_original, in_wanted, in_live] = [original, wanted, live].map(|items| by_key(items, key));
    let find = |items: &HashMap<&Json, &Json>, item: &Json| items.get(&item[key]).map(|found| (*found).clone());
    let merged = wanted.iter().map(|item| match find(&in_live, item) {
        Some(mut present) if field != "volumes" => {
            let change = three_way(&find(&in_original, item).unwrap_or_default(), item, &present);
            json_patch::merge(&mut present, &change);
            present
        }
        _ => item.clone(),
    });
    let foreign = live.iter().filter(|item| find(&in_wanted, item).is_none() && find(&in_original, item).is_none());
    merged.chain(foreign.cloned()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_that_the_chart_dropped_goes_and_other_peoples_stay() {
        let original = json!({"env": [{"name": "A", "value": "1"}, {"name": "OLD"}], "gone": 1});
        let wanted = json!({"env": [{"name": "A", "valueFrom": {"x": 1}}]});
        let mut live = json!({"env": [{"name": "A", "value": "1"}, {"name": "OLD"}, {"name": "INJECTED"}], "gone": 1, "theirs": 2});
        let patch = three_way(&original, &wanted, &live);
        json_patch::merge(&mut live, &patch);
        assert_eq!(live, json!({"env": [{"name": "A", "valueFrom": {"x": 1}}, {"name": "INJECTED"}], "theirs": 2}));
    }

    #[test]
    fn an_item_that_was_listed_twice_keeps_nothing_of_the_live_ones() {
        let original = json!({"env": [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]});
        let wanted = json!({"env": [{"name": "A", "value": "2"}]});
        let live = json!({"env": [{"name": "A", "valueFrom": {"x": 1}}, {"name": "A", "value": "2"}]});
        assert_eq!(three_way(&original, &wanted, &live), wanted);
    }

    #[test]
    fn a_new_strategy_drops_the_defaults_of_the_old_one() {
        let live = json!({"strategy": {"type": "RollingUpdate", "rollingUpdate": {}}});
        let patch = three_way(&json!({}), &json!({"strategy": {"type": "Recreate"}}), &live);
        assert_eq!(patch, json!({"strategy": {"type": "Recreate", "rollingUpdate": null}}));
    }

    #[test]
    fn a_custom_resource_gets_only_what_changed() {
        assert_eq!(
            two_way(&json!({"a": 1, "b": {"c": 1, "d": 1}}), &json!({"a": 1, "b": {"c": 2}})),
            json!({"b": {"c": 2, "d": null}})
        );
    }
}
