//! Tells which values are secret, for commands that show values. Some are only because a chart puts them into a Secret.

use std::collections::HashSet;
use std::sync::Arc;

use data_encoding::BASE64;
use rayon::prelude::*;

use super::{Services, capture, sketch};
use crate::declared::Declared;
use crate::diagnostic::Result;
use crate::diagnostic::mask::{self, MASK, Path, Resolved};
use crate::engine::secret_values;
use crate::graph::Node;
use crate::manifest::{Manifest, content_of};
use crate::value::Value;

/// What the Secrets of some releases hold.
#[derive(Default)]
pub struct SecretContent {
    /// Each also in base64, as a value may give it.
    entries: HashSet<String>,
    /// The same as one text, in which a value may be a part of a file or an address.
    text: String,
    /// Names, hosts and certificates, which are no secret where they stand outside a Secret.
    public: HashSet<String>,
    /// A chart did not render, so whatever comes from outside the project may be in a Secret.
    has_gap: bool,
    /// The values that were found in it, wherever else they stand.
    pub copies: Resolved,
}

impl SecretContent {
    /// With the release's real values.
    pub async fn of(services: &Arc<Services>, node: &Node) -> Result<Self> {
        let (release, mut content) = (node.clone(), Self::default());
        let rendered = async {
            let captured = services.compute(move |services| capture::offline(services, &release)).await?;
            Manifest::parse(&services.engine.renderer(&captured.input).quiet_template().await?, &node.id.namespace)
        };
        match rendered.await {
            Ok(manifest) => content.add(&manifest),
            Err(error) if error.is_cancellation() => return Err(error),
            Err(error) => {
                tracing::debug!("{}: its Secrets are not known: {}", node.id, error.message());
                content.has_gap = true;
            }
        }
        Ok(content)
    }

    /// For a command under which helmfile renders nothing: no command runs for this, and no secret is opened. It blocks.
    pub fn add_sketches(&mut self, services: &Services, nodes: &[Node]) {
        let sketches: Vec<_> =
            nodes.par_iter().map(|node| sketch::sketch(services, node, &node.id.namespace)).collect();
        for (node, sketch) in nodes.iter().zip(sketches) {
            sketch.iter().for_each(|sketch| self.add(&sketch.manifest));
            let gap = sketch.map_or_else(Some, |sketch| sketch.gap);
            if let Some(error) = gap.filter(|_| node.release.enabled && node.release.is_installed()) {
                tracing::debug!("{}: its Secrets are not known: {}", node.id, error.message());
                self.has_gap = true;
            }
        }
    }

    fn add(&mut self, manifest: &Manifest) {
        for bytes in manifest.secrets().flat_map(|secret| content_of(&secret.body)) {
            let entry = String::from_utf8_lossy(&bytes).trim().to_owned();
            if mask::is_trivial(&entry) || !self.entries.insert(entry.clone()) {
                continue;
            }
            self.text.extend([&entry, "\n"]);
            self.entries.insert(BASE64.encode(&bytes));
            self.public.extend(manifest.is_public(&entry).then_some(entry));
        }
    }

    pub fn holds(&self, scalar: &Value) -> bool {
        let Some(text) = scalar.text().filter(|text| !mask::is_trivial(text.trim())) else { return false };
        let (text, is_from_outside) = (text.trim(), || secret_values::is_from_outside(scalar));
        // A common word that a file spells out may stand in a Secret's configuration file by chance.
        let is_within = || (!mask::is_common(text) || is_from_outside()) && mask::is_spelled_in(text, &self.text);
        self.entries.contains(text) || !self.text.is_empty() && is_within() || self.has_gap && is_from_outside()
    }

    /// The paths of the values in `documents` that it holds. Their copies are secret from now on.
    pub fn find_in(&self, documents: &[Value]) -> Vec<Path> {
        let mut paths = Vec::new();
        secret_values::for_each(documents, &mut |path, value, text| {
            if self.holds(value) {
                paths.push(path.clone());
                let text = text.trim();
                let is_certain = self.entries.contains(text) || secret_values::is_from_outside(value) && !self.has_gap;
                if is_certain && !mask::is_common(text) && !text.contains('\n') && !self.public.contains(text) {
                    self.copies.add(text);
                }
            }
        });
        paths
    }

    pub fn hide_in(&self, declared: &mut Declared) {
        let paths = self.find_in(std::slice::from_ref(&declared.values));
        declared.hide(paths, &self.copies);
    }

    /// `values` without its own content, and without what `resolved` has.
    pub fn masked(&self, values: &Value, resolved: &Resolved) -> Value {
        let masked = values.replace_scalars(&|scalar| self.holds(scalar).then(|| MASK.into()));
        self.without_copies(masked.as_ref().unwrap_or(values), resolved)
    }

    /// The same for what is not given to a chart, such as a name or a hook, and may equal a Secret's content by chance.
    pub fn without_copies(&self, value: &Value, resolved: &Resolved) -> Value {
        let hide = |scalar: &Value| {
            let text = scalar.text()?;
            let is_decrypted = scalar.origin.source().is_some_and(|source| source.confidential);
            if is_decrypted && !mask::is_trivial(&text) {
                return Some(MASK.into());
            }
            let own = if scalar.secrets(resolved).is_empty() { text.to_string() } else { resolved.hide(&text) };
            Some(self.copies.hide(&own)).filter(|masked| *masked != text).map(Value::from)
        };
        value.replace_scalars(&hide).unwrap_or_else(|| value.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml::tests::read;

    #[test]
    fn a_value_is_hidden_if_a_secret_holds_it_and_so_are_its_copies() {
        let secret = "{apiVersion: v1, kind: Secret, data: {a: c3RpbHQtY2FsbC00}, stringData: \
                      {user: postgres, word: avocet-call, host: db.example.com, file: 'mode: fast, key: plover-call'}}";
        let mut content = SecretContent::default();
        content.add(&Manifest::parse(secret, "web").unwrap());
        let given = "[postgres, avocet-call, c3RpbHQtY2FsbC00, plover-call, db.example.com, fast, \
                     'app:avocet-call@db.example.com', 'postgres:17']";
        let want = "['********', '********', '********', '********', '********', fast, \
                    'app:********@db.example.com', 'postgres:17']";

        let given = read(given);
        assert_eq!(content.find_in(std::slice::from_ref(&given)).len(), 5);
        assert_eq!(content.masked(&given, &Resolved::default()), read(want));
    }
}
