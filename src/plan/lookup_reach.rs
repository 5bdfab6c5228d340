//! In which namespaces a chart may look up Secrets besides its release's, going by the text of its files and values.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::bytes::{Captures, Match, Regex};

/// The namespace is the first group if it is spelled out, and the second if it is the release's.
static LOOKUP: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pattern = r#"lookup\s+["`]v1["`]\s+["`](?i:secret)["`]\s+(?:["`]([a-z0-9-]+)["`]|(\S*\.Release\.Namespace))?"#;
    Regex::new(pattern).ok()
});
static NAMESPACE_KEY: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"(?i:namespace)\w*["']? *: *["']?([a-z0-9][a-z0-9-]{0,62})\b"#).ok());

#[derive(Debug, Default, PartialEq)]
pub struct LookupReach {
    /// A `lookup` spells these out.
    pub named: BTreeSet<String>,
    /// A `lookup` computes its namespace, and the values name these.
    pub guessed: BTreeSet<String>,
}

impl LookupReach {
    pub fn of(texts: &[&[u8]]) -> Self {
        let text_of = |found: Match| String::from_utf8_lossy(found.as_bytes()).into_owned();
        let mut reach = Self::default();
        let mut is_computed = false;
        for lookup in matches(&LOOKUP, texts) {
            reach.named.extend(lookup.get(1).map(text_of));
            is_computed |= lookup.get(1).is_none() && lookup.get(2).is_none();
        }

        if is_computed {
            reach.guessed = matches(&NAMESPACE_KEY, texts).filter_map(|key| key.get(1)).map(text_of).collect();
        }
        reach
    }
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
        for (template, named, guessed) in [
            (r#"{{ lookup "v1" "Secret" "infra" "login" }}"#, "infra", ""),
            (r#"{{ lookup "v1" "Secret" $.Release.Namespace "login" }}"#, "", ""),
            ("{{ lookup `v1` `Secret` .Values.db.secretNamespace `login` }}", "", "data"),
            (r#"{{ lookup "v1" "ConfigMap" "infra" "login" }}"#, "", ""),
        ] {
            let reach = LookupReach::of(&[template.as_bytes(), values]);
            assert_eq!([reach.named, reach.guessed].map(String::from_iter), [named, guessed], "{template}");
        }
    }
}
