//! In which namespaces a chart may look up Secrets besides its release's, going by the text of its files and values.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

/// The namespace is the first group if it is spelled out, and the second if it is the release's.
static LOOKUP: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pattern = r#"lookup\s+["`]v1["`]\s+["`](?i:secret)["`]\s+(?:["`]([a-z0-9-]+)["`]|(\S*\.Release\.Namespace))?"#;
    Regex::new(pattern).ok()
});
static NAMESPACE_KEY: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"(?i:namespace)\w*["']? *: *["']?([a-z0-9][a-z0-9-]{0,62})\b"#).ok());

/// Those that a `lookup` spells out. If one computes its namespace, also those that the values name.
pub fn namespaces_in_reach(texts: &[&[u8]]) -> BTreeSet<String> {
    let lookups = Vec::from_iter(matches(&LOOKUP, texts));
    let is_computed = lookups.iter().any(|lookup| lookup.get(1).is_none() && lookup.get(2).is_none());
    let keys = matches(&NAMESPACE_KEY, if is_computed { texts } else { &[] });

    let names = lookups.into_iter().chain(keys).filter_map(|found| found.get(1));
    names.map(|name| String::from_utf8_lossy(name.as_bytes()).into_owned()).collect()
}

fn matches<'a>(pattern: &'a Option<Regex>, texts: &'a [&[u8]]) -> impl Iterator<Item = Captures<'a>> {
    pattern.iter().flat_map(|pattern| texts.iter().flat_map(|text| pattern.captures_iter(text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_values_count_only_where_a_namespace_is_computed() {
        let values = br#"{"db": {"secretNamespace": "data"}, "namespace": ""}"#;
        for (template, want) in [
            (r#"{{ lookup "v1" "Secret" "infra" "login" }}"#, "infra"),
            (r#"{{ lookup "v1" "Secret" $.Release.Namespace "login" }}"#, ""),
            ("{{ lookup `v1` `Secret` .Values.db.secretNamespace `login` }}", "data"),
            (r#"{{ lookup "v1" "ConfigMap" "infra" "login" }}"#, ""),
        ] {
            assert_eq!(String::from_iter(namespaces_in_reach(&[template.as_bytes(), values])), want, "{template}");
        }
    }
}
