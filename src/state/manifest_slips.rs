//! The slips in a release's patches and plain manifests, which reach the cluster by way of a generated chart.

use std::collections::BTreeMap;

use super::slips::{SlipKind, is_for_an_operator, leaves};
use crate::diagnostic::{Diagnostic, Origin, Text};
use crate::value::Value;
use crate::yaml::{self, Dialect};

#[derive(Clone, Debug)]
pub struct ManifestSlip {
    pub kind: SlipKind,
    pub origin: Origin,
    text: String,
}

/// The texts with a slip, by object and key.
type Places = BTreeMap<[String; 2], Vec<String>>;

impl ManifestSlip {
    pub fn all_in(documents: &[Value]) -> Vec<Self> {
        let mut found = Vec::new();
        for kind in SlipKind::IN_TEXTS {
            for (_, scalar) in documents.iter().flat_map(|document| scalars(kind, document)) {
                let text = scalar.as_str().unwrap_or_default().to_owned();
                found.push(Self { kind, origin: scalar.origin.clone(), text });
            }
        }
        found
    }

    pub fn what(&self) -> &'static str {
        match self.kind {
            SlipKind::NoValue => "a template printed `<no value>`, which helm turns into nothing",
            SlipKind::Ciphertext => "this is the ciphertext of a sops file",
            SlipKind::Unrendered | SlipKind::Unread => "this template is not rendered",
        }
    }

    pub fn advice(&self) -> &'static str {
        match self.kind {
            SlipKind::NoValue => "give the null or missing value a `default`",
            SlipKind::Ciphertext => {
                "keep it in a file under an environment's `secrets`, and print it from a .gotmpl file"
            }
            SlipKind::Unrendered | SlipKind::Unread => "write it in a file whose name ends in .gotmpl",
        }
    }

    pub fn warning(&self) -> Diagnostic {
        Diagnostic::new(format!("{}, as in helmfile", self.what())).at(&self.origin).hint(self.advice())
    }

    /// Of each kind among `slips`, one that is in the `generated` chart's files where the `deployed` chart's had none. It
    /// comes with its object and key.
    pub fn new_in<'a>(slips: &'a [Self], generated: &[&[u8]], deployed: &[&[u8]]) -> Vec<(&'a Self, [String; 2])> {
        let new_of = |kind: SlipKind| {
            let mut own = slips.iter().filter(|slip| slip.kind == kind);
            let first = own.clone().next()?;
            let before = places(kind, deployed);
            let is_new = |(place, texts): &(_, Vec<_>)| texts.len() > before.get(place).map_or(0, Vec::len);
            let (place, texts) = places(kind, generated).into_iter().find(is_new)?;
            Some((own.find(|slip| texts.iter().any(|text| slip.text.contains(text))).unwrap_or(first), place))
        };
        SlipKind::IN_TEXTS.into_iter().filter_map(new_of).collect()
    }
}

fn scalars(kind: SlipKind, document: &Value) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    if kind == SlipKind::Ciphertext && is_for_an_operator(document) {
        return found;
    }
    // A JSON patch may be a bare list.
    let parts = if document.as_map().is_some() { leaves(document) } else { vec![(Vec::new(), document)] };
    for (path, value) in parts.into_iter().filter(|(path, _)| path.first().is_none_or(|top| top != "sops")) {
        kind.visit(value, &mut |scalar| found.push((path.join("."), scalar)));
    }
    found
}

/// A file that is no YAML is no manifest.
fn places(kind: SlipKind, files: &[&[u8]]) -> Places {
    let mut places = Places::new();
    for file in files {
        let text = Text::generated(String::from_utf8_lossy(file).into_owned(), &Origin::default());
        for document in yaml::parse_all(&text, Dialect::V2).unwrap_or_default() {
            let name = document.get("metadata").and_then(|metadata| metadata.get("name")).and_then(Value::as_str);
            let Some((object_kind, name)) = document.get("kind").and_then(Value::as_str).zip(name) else { continue };
            for (key, scalar) in scalars(kind, &document) {
                let texts = places.entry([format!("{object_kind}/{name}"), key]).or_default();
                texts.extend(scalar.as_str().map(str::to_owned));
            }
        }
    }
    places
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml::tests::read;

    #[test]
    fn a_slip_counts_where_it_arrives_and_was_not_before() {
        let object = |rest: &str| format!("{{apiVersion: v1, kind: Secret, metadata: {{name: a}}, {rest}}}");
        let sealed = "data: {a: 'ENC[AES256_GCM,data:eA==]'}, sops: {mac: 'ENC[AES256_GCM,data:eA==]'}";
        for (written, generated, deployed, want) in [
            ("value: <no value>", "data: {a: <no value>}", "data: {a: b}", "data.a"),
            ("value: <no value>", "data: {a: b}", "", ""),
            ("value: y:<no value>", "data: {a: 'y:<no value>'}", "data: {a: 'x:<no value>'}", ""),
            ("value: <no value>", "data: {a: b, c: <no value>}", "data: {a: <no value>}", "data.c"),
            ("value: b", "data: {a: '{{ .Environment.Name }}'}", "", ""),
            ("value: '{{ .Environment.Name }}'", "data: {a: '{{ .Environment.Name }}'}", "", "data.a"),
            (&object(sealed), sealed, "", "data.a"),
            (&object(sealed).replace("v1", "sops.io/v1"), sealed, "", ""),
        ] {
            let slips = ManifestSlip::all_in(&[read(written)]);
            let new = ManifestSlip::new_in(&slips, &[object(generated).as_bytes()], &[object(deployed).as_bytes()]);
            assert_eq!(Vec::from_iter(new.iter().map(|(_, [_, key])| key.as_str())).join(" "), want, "{generated}");
        }
    }
}
