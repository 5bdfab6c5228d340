//! Takes secrets out of both sides of an object, field by field, before they are compared as text.
//!
//! Masking the printed lines is not enough: the old value of a rotated secret is unknown, and YAML may
//! fold or escape a known one.

use std::collections::{HashMap, HashSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value as Json;

use crate::diagnostic::mask::{self, MASK};

const SECRET_FIELDS: [&str; 3] =
    ["/data", "/stringData", "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration"];

/// Replaces the content of a Secret by a word that tells only whether it changed.
pub fn hide_content(old: &mut Json, new: &mut Json) {
    for pointer in SECRET_FIELDS {
        let before = old.pointer(pointer).cloned().unwrap_or_default();
        if let Some(content) = new.pointer_mut(pointer) {
            hide_entries(content, &before, "(hidden, new value)");
        }
        if let Some(content) = old.pointer_mut(pointer) {
            hide_entries(content, &Json::Null, "(hidden)");
        }
    }
}

fn hide_entries(content: &mut Json, before: &Json, if_changed: &str) {
    let hide = |value: &mut Json, before: &Json| *value = if value == before { "(hidden)" } else { if_changed }.into();
    match content {
        Json::Object(entries) => entries.iter_mut().for_each(|(key, value)| hide(value, &before[key])),
        Json::Null => {}
        whole => hide(whole, before),
    }
}

/// Shows a Secret's data as text, where it is text.
pub fn decode_content(secret: &mut Json) {
    let entries = secret.get_mut("data").and_then(Json::as_object_mut).into_iter().flat_map(|data| data.values_mut());
    for value in entries {
        let decoded = value.as_str().and_then(|encoded| STANDARD.decode(encoded).ok());
        if let Some(text) = decoded.and_then(|bytes| String::from_utf8(bytes).ok()) {
            *value = text.into();
        }
    }
}

/// Masks each field that holds a secret, and its old side. Returns whether there was one.
pub fn mask_fields(old: &mut Json, new: &mut Json) -> bool {
    let rotated = mask_old_side(old, new);
    [old, new].into_iter().map(mask_known).fold(rotated, |any, one| any | one)
}

fn scalar(value: &Json) -> Option<String> {
    match value {
        Json::String(text) => Some(text.clone()),
        Json::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn holds_secret(value: &Json) -> bool {
    match value {
        Json::Array(items) => items.iter().any(holds_secret),
        Json::Object(fields) => fields.values().any(holds_secret),
        _ => scalar(value).is_some_and(|text| mask::holds_secret(&text)),
    }
}

fn mask_old_side(old: &mut Json, new: &Json) -> bool {
    match (&mut *old, new) {
        (Json::Object(before), Json::Object(after)) => before
            .iter_mut()
            .fold(false, |any, (key, value)| any | after.get(key).is_some_and(|new| mask_old_side(value, new))),
        (Json::Array(before), Json::Array(after)) => {
            // An item that is gone may have been replaced by any item that is new.
            let former_items: HashSet<&Json> = before.iter().collect();
            let fresh =
                after.iter().find(|item| !item.is_object() && !former_items.contains(item) && holds_secret(item));
            let kept: HashSet<&Json> = after.iter().collect();
            let by_name: HashMap<&str, &Json> =
                after.iter().rev().filter_map(|item| Some((item["name"].as_str()?, item))).collect();

            let mut is_masked = false;
            for (index, item) in before.iter_mut().enumerate().filter(|(_, item)| !kept.contains(&**item)) {
                let named = item["name"].as_str().and_then(|name| by_name.get(name).copied());
                if let Some(counterpart) = named.or(fresh.filter(|_| !item.is_object())).or(after.get(index)) {
                    is_masked |= mask_old_side(item, counterpart);
                }
            }
            is_masked
        }
        (Json::Null, _) => false,
        (before, _) if before == new || !holds_secret(new) => false,
        _ => {
            *old = former(&scalar(old).unwrap_or_default(), &scalar(new).unwrap_or_default()).into();
            true
        }
    }
}

/// The lines of `old` that `new` still has. Any other may be the former secret.
fn former(old: &str, new: &str) -> String {
    let (kept, hidden): (HashSet<&str>, _) = (new.lines().collect(), format!("{MASK} (former value)"));
    if !old.contains('\n') {
        return hidden;
    }
    let lines = old.split('\n').map(|line| if line.is_empty() || kept.contains(line) { line } else { &hidden });
    lines.collect::<Vec<_>>().join("\n")
}

fn mask_known(value: &mut Json) -> bool {
    match value {
        Json::Array(items) => items.iter_mut().fold(false, |any, item| any | mask_known(item)),
        Json::Object(fields) => fields.values_mut().fold(false, |any, item| any | mask_known(item)),
        _ => scalar(value).filter(|text| mask::holds_secret(text)).is_some_and(|text| {
            let masked = mask::apply(&text);
            *value = if masked == text { MASK } else { &masked }.into();
            true
        }),
    }
}
