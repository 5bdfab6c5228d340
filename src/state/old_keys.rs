//! The keys that helmfile 1 dropped, and what they mean under the rules of 0.x.

use super::world::{Evaluator, Sighting};
use crate::diagnostic::{Diagnostic, Result};
use crate::value::{Key, Kind, Map, Value};

const HELM_2_KEYS: [&str; 7] =
    ["tillerless", "tillerlessTemplate", "tillerNamespace", "tls", "tlsCACert", "tlsKey", "tlsCert"];

/// What helmfile 1 wants in place of a key, if it is an old one.
pub(super) fn advice(key: &str) -> Option<&'static str> {
    match key {
        "charts" => Some("rename it to `releases`"),
        "context" => Some("rename it to `kubeContext`, under `helmDefaults`"),
        _ => HELM_2_KEYS.contains(&key).then_some("remove it: it served Helm 2"),
    }
}

/// Whether an error is that of an unknown key which helmfile 0.x knew.
pub(super) fn is_cause_of(error: &Diagnostic) -> bool {
    let key = error.message().strip_prefix("unknown key `").and_then(|rest| rest.split('`').next());
    key.and_then(advice).is_some()
}

/// A document of a state file in today's keys.
pub(super) fn modernised(evaluator: &Evaluator, mut document: Value) -> Result<Value> {
    let Some(top) = document.as_map_mut() else { return Ok(document) };

    if let Some((key, charts)) = take(evaluator, top, "charts").filter(|(_, charts)| has_entries(charts)) {
        if top.get("releases").is_some_and(has_entries) {
            let error = Diagnostic::new("this part has both `charts` and `releases`").at(&key.origin);
            return Err(error.hint("join them under `releases`"));
        }
        top.insert("releases".into(), charts);
    }

    if let Some((_, context)) = take(evaluator, top, "context") {
        let defaults = top.entry("helmDefaults".into()).or_default();
        if defaults.is_null() {
            *defaults = Value::empty_map();
        }
        let has_own = defaults.get("kubeContext").and_then(Value::text).is_some_and(|own| !own.is_empty());
        if let Some(defaults) = defaults.as_map_mut().filter(|_| !has_own) {
            defaults.insert("kubeContext".into(), context);
        }
    }

    for (key, section) in top {
        match (key.as_str(), &mut section.kind) {
            ("helmDefaults", _) => drop_helm_2_keys(evaluator, section),
            ("releases", Kind::List(releases)) => {
                for release in std::sync::Arc::make_mut(releases) {
                    drop_helm_2_keys(evaluator, release);
                }
            }
            ("templates", Kind::Map(templates)) => {
                for template in std::sync::Arc::make_mut(templates).values_mut() {
                    drop_helm_2_keys(evaluator, template);
                }
            }
            _ => {}
        }
    }
    Ok(document)
}

fn has_entries(list: &Value) -> bool {
    !list.is_null() && list.as_list().is_none_or(|entries| !entries.is_empty())
}

fn take(evaluator: &Evaluator, map: &mut Map, name: &str) -> Option<(Key, Value)> {
    let (key, value) = map.shift_remove_entry(name)?;
    evaluator.world.sight(Sighting::OldKey(&key));
    Some((key, value))
}

fn drop_helm_2_keys(evaluator: &Evaluator, settings: &mut Value) {
    let Some(settings) = settings.as_map_mut() else { return };
    for (key, _) in HELM_2_KEYS.into_iter().filter_map(|name| take(evaluator, settings, name)) {
        let warning = Diagnostic::new(format!("`{}` has no effect: it served Helm 2", key.text));
        evaluator.warn(warning.at(&key.origin).hint("remove it"));
    }
}
