//! The secrets among a release's values.

use std::sync::LazyLock;

use data_encoding::BASE64;
use regex::Regex;
use serde_json::Value as Json;

use super::Input;
use crate::diagnostic::mask::{self, Kind, Path, PlaceMarks, Reach, ReleaseSecrets};
use crate::value::{self, Value, format_float};

/// Visits each scalar of `documents` with its path and its text.
pub fn for_each(documents: &[Value], visit: &mut impl FnMut(&Path, &Value, &str)) {
    fn within(value: &Value, path: &mut Path, visit: &mut impl FnMut(&Path, &Value, &str)) {
        let mut enter = |step: String, item: &Value| {
            path.push(step);
            within(item, path, visit);
            path.pop();
        };
        match &value.kind {
            value::Kind::List(items) => {
                items.iter().enumerate().for_each(|(index, item)| enter(index.to_string(), item))
            }
            value::Kind::Map(map) => map.iter().for_each(|(key, item)| enter(key.as_str().to_owned(), item)),
            _ => value.text().iter().for_each(|text| visit(path, value, text)),
        }
    }
    documents.iter().for_each(|document| within(document, &mut Vec::new(), visit));
}

/// Adds the secrets in `documents`, which are values or patches.
pub fn note(documents: &[Value], secrets: &ReleaseSecrets) {
    let resolved = secrets.resolved();
    for_each(documents, &mut |_, value, _| {
        for secret in value.secrets(&resolved) {
            secrets.add(Kind::Given, secret.as_bytes());
            // Helm reads every number of a values file as a float.
            if let value::Kind::Int(number) = value.kind {
                secrets.add(Kind::Given, format_float(number as f64).as_bytes());
                secrets.add(Kind::Given, number.to_string().as_bytes());
            }
        }
    });
}

/// Adds the secrets in the input's values, and their places.
pub fn note_with_places(input: &Input) {
    if input.secret_paths.is_empty() {
        return;
    }
    note(&input.values.written, &input.secrets);
    let mut paths = Vec::new();
    for_each(&input.values.written, &mut |path, value, text| {
        if !value.secrets(&input.values.secrets).is_empty() {
            let masked = input.secrets.mask_field(text, Kind::Given, Reach::All);
            paths.extend(PlaceMarks::paths(path, &Vec::from_iter(text.split('\n')), &masked));
        }
    });
    input.secrets.note_values(paths);
}

/// Whether its template takes it from a variable, a command or a file, where passwords come from too.
pub fn is_from_outside(value: &Value) -> bool {
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[^\n]*\{\{[^}]*\b(env|requiredEnv|expandenv|exec|envExec|readFile)[ (]").expect("a constant")
    });
    let line = value.origin.rest_of_line();
    CALL.is_match(line) || CALL.is_match(&format!("{{{{{line}")) && line.contains("}}")
}

pub(super) fn note_those_from_outside(input: &Input) {
    for_each(&input.values.written, &mut |_, value, text| {
        if is_from_outside(value) {
            input.secrets.add(Kind::Quotable, text.as_bytes());
        }
    });
}

/// What a chart may take out of a secret: what it encodes in base64, and the fields of a document.
pub(super) fn parts_of(secret: &str) -> Vec<String> {
    let decoded = BASE64.decode(secret.trim().as_bytes()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let documents = [Some(secret), decoded.as_deref()].into_iter().flatten();
    let mut pending =
        Vec::from_iter(documents.filter_map(|text| serde_json::from_str(text).ok().or_else(|| flat_yaml(text))));
    let mut parts = Vec::from_iter(decoded);
    while let Some(value) = pending.pop() {
        match value {
            Json::Array(items) => pending.extend(items),
            Json::Object(fields) => pending.extend(fields.into_iter().map(|(_, item)| item)),
            Json::String(text) => parts.push(text),
            _ => {}
        }
    }
    parts
}

/// The values of lines such as `key: value` and `KEY=value`.
fn flat_yaml(text: &str) -> Option<Json> {
    let values = text.lines().filter_map(|line| line.split_once(": ").or_else(|| line.split_once('=')));
    Some(values.map(|(_, value)| value.trim().trim_matches(['"', '\''])).collect())
}

/// For `text` that helm has rendered, or an error: adds the parts of secrets that stand in it.
pub(super) fn note_parts_in(text: &str, input: &Input) {
    for_each(&input.values.written, &mut |_, value, _| {
        for part in value.secrets(&input.values.secrets).iter().flat_map(|secret| parts_of(secret)) {
            if !mask::is_trivial(&part) && mask::is_spelled_in(&part, text) {
                input.secrets.add(Kind::Given, part.as_bytes());
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_has_the_parts_that_a_chart_can_decode() {
        for (secret, part) in [
            ("cGxvdmVyLTQy", "plover-42"),
            (r#"{"db": {"words": ["plover-42"]}}"#, "plover-42"),
            ("eyJhIjoicGxvdmVyLTQyIn0=", "plover-42"),
            ("user: app\nword: 'plover-42'\n", "plover-42"),
            ("WORD=plover-42", "plover-42"),
        ] {
            assert!(parts_of(secret).contains(&part.to_owned()), "{secret}");
        }
    }
}
