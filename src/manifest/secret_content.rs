//! What Secrets hold, as secrets of a release.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex::Regex;
use serde::Deserialize;
use serde_json::Value as Json;

use super::object::{Manifest, Object};
use crate::diagnostic::mask::{self, Kind, ReleaseSecrets};

/// A Secret, with its values still in base64.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SecretData<'a> {
    #[serde(borrow)]
    pub data: BTreeMap<&'a str, &'a str>,
}

/// The values of a Secret, or of a patch to one, decoded.
pub fn content_of(secret: &Json) -> Vec<Vec<u8>> {
    let mut values = Vec::new();
    for field in ["data", "stringData"] {
        for value in secret[field].as_object().into_iter().flat_map(|entries| entries.values()) {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let decoded = (field == "data").then(|| STANDARD.decode(text.replace(['\n', '\r'], "")).ok()).flatten();
            values.push(decoded.unwrap_or_else(|| text.into()));
        }
    }
    values
}

impl Manifest {
    /// Among its objects and hooks.
    pub fn secrets(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().chain(&self.hooks).filter(|object| object.id.is("", "Secret"))
    }

    /// Adds the content of its Secrets to `secrets`.
    pub fn note_secret_content(&self, secrets: &ReleaseSecrets) {
        let others = || self.objects.iter().chain(&self.hooks).filter(|object| !object.id.is("", "Secret"));
        for value in self.secrets().flat_map(|secret| content_of(&secret.body)) {
            secrets.add(Kind::Quotable, &value);

            let text = String::from_utf8_lossy(&value);
            let longest = text.lines().map(str::trim).max_by_key(|line| line.len()).unwrap_or_default();
            if !mask::is_common(longest) && !self.is_public(text.trim()) {
                let forms = mask::spellings_of(longest, &value);
                if others().any(|object| forms.iter().any(|form| object.text.contains(form))) {
                    secrets.add(Kind::Copied, &value);
                }
            }
        }
    }

    /// Beside its passwords a Secret often says where to use them, which other objects say too.
    pub fn is_public(&self, value: &str) -> bool {
        static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^([a-z+]+://[a-z0-9.-]+(:[0-9]+)?/?|[a-z0-9.-]+(:[0-9]+|\.[a-z]+)|[0-9.]+)$")
                .expect("a constant")
        });
        let is_name = |object: &Object| object.id.name == value || object.id.namespace == value;
        ADDRESS.is_match(value) && !value.bytes().all(|byte| byte.is_ascii_digit())
            || value.starts_with("-----BEGIN CERTIFICATE") && !value.contains("PRIVATE KEY")
            || self.objects.iter().any(is_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_is_hidden_in_messages_as_words_in_base64_and_in_a_quoted_object() {
        let secret =
            "{apiVersion: v1, kind: Secret, data: {word: Z29kd2l0LTc=}, stringData: {user: postgres, pin: 123}}";
        let secrets = ReleaseSecrets::default();
        Manifest::parse(secret, "web").unwrap().note_secret_content(&secrets);
        for (said, shown) in [
            ("postgresql has refused postgres:godwit-7", "postgresql has refused ********:********"),
            ("got Z29kd2l0LTc= instead", "got ******** instead"),
            (
                r#"Invalid value: "{\"stringData\":{\"pin\":123}}": no"#,
                r#"Invalid value: "{\"stringData\":{********}}": no"#,
            ),
            (
                ".stringData.pin: expected string, got &value.valueUnstructured{Value:123}",
                ".stringData.pin: expected string, got &value.valueUnstructured{********}",
            ),
        ] {
            assert_eq!(secrets.hide_quoted(said), shown);
        }
    }

    #[test]
    fn a_copy_is_secret_unless_it_is_a_name_or_an_address() {
        for (value, is_secret) in [
            ("godwit-call-7", true),
            ("https://hooks.example.com/T01/B02", true),
            ("1234567890", true),
            ("db.example.com", false),
            ("https://shop.example.com", false),
            ("shop-db:5432", false),
            ("shop-settings", false),
            ("postgres", false),
        ] {
            let text = format!(
                "{{apiVersion: v1, kind: Secret, stringData: {{a: '{value}'}}}}\n---\n\
                 {{kind: ConfigMap, metadata: {{name: shop-settings}}, data: {{a: '{value}'}}}}"
            );
            let secrets = ReleaseSecrets::default();
            Manifest::parse(&text, "web").unwrap().note_secret_content(&secrets);
            assert_eq!(secrets.is_in_field(value), is_secret, "{value}");
        }
    }
}
