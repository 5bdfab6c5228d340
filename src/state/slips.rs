//! Finds what helmfile gives a chart though nobody can have meant it: the work of a template or of sops left undone,
//! and the loss of a part of a values file.

use std::collections::BTreeSet;

use super::file::StateFile;
use super::release_values::ReleaseValues;
use super::world::Evaluator;
use crate::diagnostic::{Diagnostic, Origin};
use crate::value::difference::differences;
use crate::value::merge::{Rule, merge};
use crate::value::{Kind, Value};

const NO_VALUE: &str = "<no value>";
const CIPHERTEXT: &str = "ENC[AES256_GCM,data:";
/// A chart may render its values with `tpl`, but it knows none of these.
const HELMFILE_ONLY: [&str; 5] = [".Environment.", ".StateValues", "requiredEnv ", "readFile ", "fetchSecretValue "];
/// Nor does any other program for which a chart may carry a template.
const UNMISTAKABLE: [&str; 5] =
    [".Environment.Name", ".Environment.Values", ".StateValues", "requiredEnv ", "fetchSecretValue "];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SlipKind {
    NoValue,
    Ciphertext,
    Unrendered,
    Unread,
}

/// The values that one file gets wrong in one way.
#[derive(Clone, Debug)]
pub struct Slip {
    pub kind: SlipKind,
    pub values: Vec<SlippedValue>,
    /// What is read of a release's file that is read in part.
    read_part: Option<Value>,
}

#[derive(Clone, Debug)]
pub struct SlippedValue {
    pub origin: Origin,
    /// It leads through maps only, since a list is replaced as a whole.
    path: Vec<String>,
    given: Option<Value>,
    /// What may have been meant. Empty if no values file could override it.
    stand_ins: Vec<Value>,
}

impl SlipKind {
    pub(super) const IN_TEXTS: [Self; 3] = [Self::NoValue, Self::Ciphertext, Self::Unrendered];

    pub fn what(self) -> &'static str {
        match self {
            Self::NoValue => "the chart gets the text `<no value>`",
            Self::Ciphertext => "the chart gets the ciphertext of a sops file",
            Self::Unrendered => "the chart gets a template that was not rendered",
            Self::Unread => "the chart lacks what is not read from here on",
        }
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::NoValue => "a template printed a null or missing value: give it a `default`",
            Self::Ciphertext => "list the file under `secrets` in place of `values`",
            Self::Unrendered => {
                "end the file's name in .gotmpl, or move the entry to `valuesTemplate` or `setTemplate`"
            }
            Self::Unread => "make the file one document, with all its top keys indented alike",
        }
    }

    /// How often it occurs in `value`.
    fn count(self, value: &Value) -> usize {
        let mut count = 0;
        self.visit(value, &mut |_| count += 1);
        count
    }

    pub(super) fn visit<'a>(self, value: &'a Value, found: &mut impl FnMut(&'a Value)) {
        match &value.kind {
            Kind::List(items) => items.iter().for_each(|item| self.visit(item, found)),
            Kind::Map(_) if self == Self::Ciphertext && is_for_an_operator(value) => {}
            Kind::Map(map) => map.values().for_each(|item| self.visit(item, found)),
            Kind::Str(text) if self.is_in(text) => found(value),
            _ => {}
        }
    }

    fn is_in(self, text: &str) -> bool {
        match self {
            Self::NoValue => text.contains(NO_VALUE),
            // A whole encrypted file can still be opened by whoever gets it.
            Self::Ciphertext => text.contains(CIPHERTEXT) && !text.contains("lastmodified"),
            Self::Unrendered => actions(text).any(|action| UNMISTAKABLE.iter().any(|word| action.contains(word))),
            Self::Unread => false,
        }
    }
}

impl SlippedValue {
    pub fn key(&self) -> String {
        self.path.join(".")
    }
}

impl Slip {
    /// For a chart that was rendered beforehand, and that no values change any more.
    pub fn without_probes(mut self) -> Self {
        self.values.iter_mut().for_each(|value| value.stand_ins.clear());
        self
    }

    /// Its values that a revision with these `deployed` values did not have this way, and then the others.
    pub fn new_and_old(&self, deployed: Option<&Value>) -> (Vec<&SlippedValue>, Vec<&SlippedValue>) {
        let Some(deployed) = deployed else { return (self.values.iter().collect(), Vec::new()) };
        let is_new_file = self.read_part.as_ref().is_some_and(|part| {
            let paths = leaves(part);
            !paths.is_empty() && paths.iter().all(|(path, _)| at(deployed, path).is_none())
        });

        self.values.iter().partition(|value| match (self.kind, &value.given, at(deployed, &value.path)) {
            (SlipKind::Unread, Some(given), Some(before)) => is_new_file || !differences(given, before).is_empty(),
            (SlipKind::Unread, given, before) => is_new_file || given.is_some() != before.is_some(),
            (kind, given, before) => {
                given.as_ref().map_or(0, |given| kind.count(given)) > before.map_or(0, |before| kind.count(before))
            }
        })
    }

    /// Layers that put other values in the place of `values`. A chart that renders the same with each reads none of
    /// them. Nothing if that cannot be tried.
    pub fn probes(values: &[&SlippedValue]) -> Option<Vec<Value>> {
        let rounds = values.iter().map(|value| value.stand_ins.len()).min().filter(|rounds| *rounds > 0)?;
        let layer = |round: usize| {
            let mut layer = Value::empty_map();
            values.iter().for_each(|value| put(&mut layer, &value.path, value.stand_ins[round].clone()));
            layer
        };
        Some((0..rounds).map(layer).collect())
    }
}

/// The slips that show in the values themselves, and those of the release's own files that are read in part.
pub(super) fn find(values: &ReleaseValues) -> Vec<Slip> {
    let is_suspect = |text: &str| text.contains("{{") || text.contains(NO_VALUE) || text.contains(CIPHERTEXT);
    let has_suspect = values.layers.iter().any(|layer| !layer.unread.is_empty() || is_suspect(&layer.yaml));
    if !has_suspect && values.assignments.is_empty() {
        return Vec::new();
    }

    let given = values.with_assignments();
    let mut slips = Vec::new();
    for kind in SlipKind::IN_TEXTS {
        in_texts(kind, &given, values, &mut slips);
    }
    for (place, layer) in values.layers.iter().enumerate() {
        let Some(first) = layer.unread.first() else { continue };
        let mut whole = values.clone();
        whole.layers[place].documents = [&layer.documents[..], &layer.unread[..]].concat().into();
        let slip = of_unread(&first.origin, values, &whole);
        slips.extend(slip.map(|slip| Slip { read_part: layer.documents.first().cloned(), ..slip }));
    }
    slips
}

fn in_texts(kind: SlipKind, given: &Value, values: &ReleaseValues, slips: &mut Vec<Slip>) {
    let file_of = |origin: &Origin| origin.source().map(|source| source.name.clone());
    for (path, value) in leaves(given).into_iter().filter(|(path, _)| path[0] != "sops") {
        let mut first = None;
        kind.visit(value, &mut |scalar| _ = first.get_or_insert(&scalar.origin));
        let is_sealed = |length| at(given, &path[..length]).is_some_and(is_for_an_operator);
        let Some(origin) = first.filter(|_| kind != SlipKind::Ciphertext || !(0..path.len()).any(is_sealed)) else {
            continue;
        };

        // Helm drops `<no value>` from a manifest, and a chart may only ask whether a value is empty.
        let with = |text: &str| {
            let other = |scalar: &Value| scalar.as_str().filter(|own| kind.is_in(own)).map(|_| Value::from(text));
            value.replace_scalars(&other).unwrap_or_default()
        };
        let is_set = values.assignments.iter().any(|assignment| at(&assignment.tree, &path).is_some());
        let stand_ins = if is_set { Vec::new() } else { vec![with("other"), with("")] };

        let value = SlippedValue { origin: origin.clone(), path, given: Some(value.clone()), stand_ins };
        match slips.iter_mut().find(|slip| slip.kind == kind && file_of(&slip.values[0].origin) == file_of(origin)) {
            Some(slip) => slip.values.push(value),
            None => slips.push(Slip { kind, values: vec![value], read_part: None }),
        }
    }
}

/// What the chart would get, were the text from `origin` on read as in `whole`.
pub(super) fn of_unread(origin: &Origin, values: &ReleaseValues, whole: &ReleaseValues) -> Option<Slip> {
    let (given, meant) = (values.with_assignments(), whole.with_assignments());
    let paths: BTreeSet<_> = leaves(&given).into_iter().chain(leaves(&meant)).map(|(path, _)| path).collect();
    let set = values.assignments.iter().fold(Value::empty_map(), |all, one| merge(&all, &one.tree, Rule::Replace));

    let slipped = |path: Vec<String>| {
        let (given, meant) = (at(&given, &path).cloned(), at(&meant, &path).cloned());
        let is_lost = given != meant;
        let stand_ins = if at(&set, &path).is_some() { Vec::new() } else { vec![meant.unwrap_or_default()] };
        is_lost.then(|| SlippedValue { origin: origin.clone(), path, given, stand_ins })
    };
    let values: Vec<_> = paths.into_iter().filter_map(slipped).collect();
    (!values.is_empty()).then_some(Slip { kind: SlipKind::Unread, values, read_part: None })
}

/// All that is no map, or an empty one, with the keys that lead to it.
pub(super) fn leaves(value: &Value) -> Vec<(Vec<String>, &Value)> {
    fn descend<'a>(value: &'a Value, path: &mut Vec<String>, found: &mut Vec<(Vec<String>, &'a Value)>) {
        for (key, item) in value.as_map().into_iter().flatten() {
            path.push(key.as_str().to_owned());
            match item.as_map() {
                Some(map) if !map.is_empty() => descend(item, path, found),
                _ => found.push((path.clone(), item)),
            }
            path.pop();
        }
    }
    let mut found = Vec::new();
    descend(value, &mut Vec::new(), &mut found);
    found
}

fn at<'a>(value: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(value, |map, key| map.get(key))
}

fn put(into: &mut Value, path: &[String], value: Value) {
    match (path.split_first(), into.as_map_mut()) {
        (Some((key, rest)), Some(map)) => {
            put(map.entry(key.as_str().into()).or_insert_with(Value::empty_map), rest, value)
        }
        (Some(_), None) => {}
        (None, _) => *into = value,
    }
}

fn sops_metadata(document: &Value) -> Option<&Value> {
    document.get("sops").filter(|metadata| metadata.get("mac").is_some())
}

/// An encrypted object, such as a SopsSecret, is opened in the cluster. Nothing there opens a Secret or ConfigMap.
pub(super) fn is_for_an_operator(value: &Value) -> bool {
    let is_core = value.get("apiVersion").and_then(Value::as_str) == Some("v1");
    sops_metadata(value).is_some() && value.get("kind").is_some() && !is_core
}

fn actions(text: &str) -> impl Iterator<Item = &str> {
    text.split("{{").skip(1).filter_map(|after| after.split("}}").next())
}

pub(super) fn warn_if_encrypted(evaluator: &Evaluator, document: &Value) {
    if let Some(metadata) = sops_metadata(document) {
        let warning = Diagnostic::new("this file is not decrypted, so its values are ciphertext, as in helmfile");
        evaluator.warn(warning.at(&metadata.origin).hint("list it under `secrets` in place of `values`"));
    }
}

pub(super) fn warn(evaluator: &Evaluator, file: &StateFile, ReleaseValues { layers, assignments, .. }: &ReleaseValues) {
    for document in layers.iter().flat_map(|layer| layer.documents.iter()) {
        warn_if_encrypted(evaluator, document);
    }

    let suspects = layers.iter().filter(|layer| layer.yaml.contains("{{") || layer.yaml.contains(NO_VALUE));
    let values = suspects.flat_map(|layer| layer.documents.iter()).chain(assignments.iter().map(|one| &one.tree));
    for value in values {
        value.for_each_scalar(&mut |scalar| {
            if let Some(warning) = judge(evaluator, file, scalar) {
                evaluator.warn(warning.at(&scalar.origin));
            }
        });
    }
}

fn judge(evaluator: &Evaluator, file: &StateFile, scalar: &Value) -> Option<Diagnostic> {
    let text = scalar.as_str()?;
    if text.contains(NO_VALUE) {
        let warning = Diagnostic::new(format!("the chart gets the text `{NO_VALUE}`, as in helmfile"));
        return Some(warning.hint(SlipKind::NoValue.advice()));
    }
    // Elsewhere `env` may be meant for another program, such as Vault's agent.
    let in_plain_state_file = || {
        evaluator.rules.state_syntax(&file.path).is_none()
            && scalar.origin.source().is_some_and(|source| source.name == evaluator.world.display(&file.path))
    };
    let is_helmfiles = |action: &str| {
        HELMFILE_ONLY.iter().any(|word| action.contains(word)) || action.contains("env \"") && in_plain_state_file()
    };
    actions(text).any(is_helmfiles).then(|| {
        Diagnostic::new("this template is not rendered, so the chart gets it as text, as in helmfile")
            .hint(SlipKind::Unrendered.advice())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Layer;
    use crate::yaml::tests::read;

    /// Each layer is what is read, and after a `|` what is not.
    fn new_keys(layers: &[&str], deployed: Option<&str>) -> String {
        let layer = |text: &&str| {
            let mut parts = text.split('|').map(read);
            let documents = Vec::from_iter(parts.next()).into();
            Layer { name: String::new(), yaml: (*text).into(), documents, unread: parts.collect() }
        };
        let mut values = ReleaseValues::default();
        values.layers = layers.iter().map(layer).collect();

        let (slips, deployed) = (find(&values), deployed.map(read));
        let new = slips.iter().flat_map(|slip| slip.new_and_old(deployed.as_ref()).0);
        new.map(|value| value.key()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_slip_is_new_unless_the_deployed_revision_had_it_in_that_place() {
        let sealed = "{a: 'ENC[AES256_GCM,data:x]', sops: {mac: 'ENC[AES256_GCM,data:y]'}}";
        let cases: [(&[&str], _, _); _] = [
            (&["{m: {a: 'x:<no value>'}}"], None, "m.a"),
            (&["{m: {a: 'x:<no value>'}}"], Some("{m: {a: 'y:<no value>'}}"), ""),
            (&["{a: <no value>, b: <no value>}"], Some("{a: <no value>, b: x}"), "b"),
            (&["{l: [<no value>, <no value>]}"], Some("{l: [<no value>, x]}"), "l"),
            (&["{l: [x, <no value>]}"], Some("{l: [<no value>]}"), ""),
            (&["{a: <no value>}", "{a: mended}"], None, ""),
            (&[sealed], None, "a"),
            (&[sealed], Some("{a: 'ENC[AES256_GCM,data:z]'}"), ""),
            (&["{o: {kind: SopsSecret, a: 'ENC[AES256_GCM,data:x]', sops: {mac: m}}}"], None, ""),
            (&["{a: '{{ .Environment.Name }}', b: '{{ .Release.Name }}', c: '{{ readFile 1 }}'}"], None, "a"),
            (&["{a: 1}|{b: 2}"], None, "b"),
            (&["{a: 1}|{b: 2}"], Some("{a: 1, b: 2}"), "b"),
            (&["{a: 1}|{b: 2}"], Some("{c: 3}"), "b"),
            (&["{a: 1}|{b: 2}"], Some("{a: 0}"), ""),
            (&["{a: 1}|{b: 2}", "{b: 3}"], None, ""),
            (&["{b: 1}", "{a: 1}|{b: 2}"], Some("{a: 1, b: 1.0}"), ""),
        ];
        for (layers, deployed, want) in cases {
            assert_eq!(new_keys(layers, deployed), want, "{layers:?} {deployed:?}");
        }
    }
}
