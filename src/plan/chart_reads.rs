//! What a chart's templates may read besides their values, going by their text. In doubt, they read it.

use bstr::ByteSlice;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reads {
    /// Live objects, through `lookup`.
    pub cluster: bool,
    /// Secrets among them.
    pub secrets: bool,
    /// The clock, DNS, or dice with few sides, which two renders may by chance agree on.
    pub moment: bool,
    /// `.Capabilities`, which only a cluster can tell in full.
    pub capabilities: bool,
    /// Whether this is an install or an upgrade.
    pub phase: bool,
    /// `.Release.Revision`, which `helm template` cannot be told.
    pub revision: bool,
}

impl Reads {
    /// Adds a file of the chart. Any file can reach `tpl`, but prose is full of examples.
    pub fn scan_file(&mut self, path: &str, content: &[u8]) {
        if !path.ends_with(".md") || path.contains("templates/") {
            self.scan(content);
        }
    }

    /// Adds the template actions in `text`.
    pub fn scan(&mut self, mut text: &[u8]) {
        while let Some(start) = text.find("{{") {
            let inside = &text[start + 2..];
            let is_comment = inside.trim_start_with(|letter| letter == '-' || letter == ' ').starts_with(b"/*");
            let length = match inside.find("*/").filter(|_| is_comment) {
                Some(length) => length,
                None => {
                    let length = action_length(inside);
                    self.scan_action(&inside[..length]);
                    length
                }
            };
            text = &inside[length..];
        }
    }

    fn scan_action(&mut self, action: &[u8]) {
        // In a quoted YAML string, white space may be spelled as an escape.
        let unescaped = action.contains(&b'\\').then(|| action.replace("\\n", " ").replace("\\t", " "));
        let action = unescaped.as_deref().unwrap_or(action);
        for word in action.split(|byte| !byte.is_ascii_alphanumeric() && !matches!(byte, b'_' | b'.' | b'$')) {
            self.cluster |= word == b"lookup";
            self.secrets |= word == b"lookup" && !only_looks_up_other_kinds(action);
            self.moment |= matches!(word, b"now" | b"ago" | b"getHostByName" | b"randInt" | b"shuffle");
            self.phase |= word.ends_with(b".Release");
            for field in word.split(|byte| *byte == b'.') {
                self.capabilities |= field == b"Capabilities";
                self.revision |= field == b"Revision";
                self.phase |= matches!(field, b"IsInstall" | b"IsUpgrade" | b"Revision");
            }
        }
    }
}

impl std::ops::BitOr for Reads {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            cluster: self.cluster | other.cluster,
            secrets: self.secrets | other.secrets,
            moment: self.moment | other.moment,
            capabilities: self.capabilities | other.capabilities,
            phase: self.phase | other.phase,
            revision: self.revision | other.revision,
        }
    }
}

/// Whether these templates use a named one that none of them defines, which a library chart then must.
pub fn includes_foreign_template(templates: &[Vec<u8>]) -> bool {
    let names = |word: &str| {
        let quoted = templates
            .iter()
            .flat_map(|text| text.split_str(word).skip(1))
            .filter_map(|rest| rest.trim_start().split_first())
            .filter(|(quote, _)| b"\"`".contains(quote));
        std::collections::HashSet::<&[u8]>::from_iter(
            quoted.filter_map(|(quote, rest)| rest.split(|byte| byte == quote).next()),
        )
    };
    let defined = names("define ");
    names("include ").union(&names("template ")).any(|name| !defined.contains(name))
}

/// Whether each `lookup` in an action spells out its API version and a kind other than Secret.
fn only_looks_up_other_kinds(action: &[u8]) -> bool {
    fn literal(word: &[u8]) -> Option<&[u8]> {
        match word {
            [b'"', text @ .., b'"'] | [b'`', text @ .., b'`'] if !text.is_empty() => Some(text),
            _ => None,
        }
    }
    action.split_str("lookup").skip(1).all(|arguments| {
        let kind = arguments.fields().map_while(literal).nth(1);
        kind.is_some_and(|kind| !kind.eq_ignore_ascii_case(b"Secret"))
    })
}

/// Up to the first `}}` outside a string.
fn action_length(text: &[u8]) -> usize {
    let (mut quote, mut escaped) = (None, false);
    for (index, byte) in text.iter().enumerate() {
        match (quote, byte) {
            _ if escaped => escaped = false,
            (None | Some(b'"'), b'\\') => escaped = true,
            (None, b'"' | b'`') => quote = Some(*byte),
            (None, b'}') if text.get(index + 1) == Some(&b'}') => return index,
            (Some(open), _) if open == *byte => quote = None,
            _ => {}
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads(text: &str) -> Reads {
        let mut reads = Reads::default();
        reads.scan(text.as_bytes());
        reads
    }

    #[test]
    fn calls_are_found_wherever_they_stand() {
        assert!(reads(r#"{{- if eq "}}" (lookup "v1" "Secret" "" "") }}"#).cluster);
        assert!(reads(r#"key: "{{ dig \"a\" \"\"\nlookup \"v1\" }}""#).cluster);
        assert!(reads("{{now|date \"2006\"}}").moment);
        assert!(reads("{{ $.Capabilities.APIVersions.Has \"a\" }}").capabilities);
        assert!(reads("{{ .Release.IsInstall }}").phase && reads("{{ toYaml .Release }}").phase);
    }

    #[test]
    fn a_lookup_may_be_of_a_secret_unless_it_names_another_kind() {
        for (action, want) in [
            (r#"lookup "v1" "ConfigMap" .Release.Namespace "a""#, false),
            (r#"lookup "v1" "Secret" "" "a""#, true),
            ("lookup `v1` `ConfigMap` `web` `a`", false),
            ("lookup `v1` `Secret` `web` `a`", true),
            (r#"lookup "v1" $kind "web" "a""#, true),
            (r#"or (lookup "v1" "Service" "" "a") (lookup $version "Secret" "" "a")"#, true),
        ] {
            assert_eq!(reads(&format!("{{{{ {action} }}}}")).secrets, want, "{action}");
        }
    }

    #[test]
    fn prose_comments_and_values_of_the_same_name_are_not_calls() {
        let text =
            "# lookup now\n{{/* lookup it now */}}{{ .Values.lookup }}{{ $now := .Release.Name }}{{ .Values.known }}";
        assert_eq!(reads(text), Reads::default());
    }

    #[test]
    fn a_named_template_is_foreign_in_either_kind_of_quotes() {
        for (text, want) in [
            ("{{ include \"a\" . }}", true),
            ("{{ include `a` . }}", true),
            ("{{ define \"a\" }}{{ end }}{{ template `a` . }}", false),
        ] {
            assert_eq!(includes_foreign_template(&[text.into()]), want, "{text}");
        }
    }
}
