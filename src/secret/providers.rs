//! Chooses the provider of a reference, and holds those that need no service.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::reference::Reference;
use super::{Secrets, bytes_value, envsubst, httpjson, sops};
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::read;
use crate::value::Value;

pub(super) const BUILT_IN: [&str; 12] = [
    "echo",
    "file",
    "envsubst",
    "vault",
    "openbao",
    "awsssm",
    "awssecrets",
    "gcpsecrets",
    "azurekeyvault",
    "k8s",
    "httpjson",
    "sops",
];

/// Whether looking it up waits for a server or a program.
pub(super) fn is_slow(address: &str) -> bool {
    !BUILT_IN[..3].contains(&address.split(':').next().unwrap_or_default())
}

impl Secrets {
    /// `secrets` get what a chart may take out of the value.
    pub(super) fn provide(&self, reference: &Reference, secrets: &Resolved) -> Result<Value> {
        match reference.scheme.as_str() {
            "echo" => echo(reference),
            "file" => self.file(reference, secrets),
            "envsubst" => {
                let text = envsubst::substitute(
                    reference.path.trim_end_matches('/').trim(),
                    &self.client.outside.surroundings,
                )?;
                self.client.whole_or_part(reference, &reference.path, || Ok(text.as_str().into()))
            }
            "vault" | "openbao" => self.vault.get(reference),
            "gcpsecrets" => self.vals.standing_in(reference, self.google.get(reference)),
            "azurekeyvault" => self.vals.standing_in(reference, self.azure.get(reference)),
            #[cfg(feature = "aws")]
            "awsssm" => self.aws.parameter_store(reference),
            #[cfg(feature = "aws")]
            "awssecrets" => self.aws.secrets_manager(reference),
            "k8s" => self.kubernetes.get(reference, secrets),
            "httpjson" => httpjson::get(&self.client, reference),
            "sops" => sops::get(&self.client, reference, secrets),
            _ => self.vals.ask(reference.address, &[], reference.folder),
        }
    }

    fn file(&self, reference: &Reference, secrets: &Resolved) -> Result<Value> {
        let path = reference.file();
        let location = path.to_string_lossy();
        match reference.parameter("encode").filter(|_| reference.fragment.is_empty()).unwrap_or("raw") {
            "raw" => self.client.whole_or_part(reference, &location, || read(&path).map(bytes_value)),
            "base64" => {
                let encode = || Ok(STANDARD.encode(read(&path)?).into());
                let encoded = self.client.fetched.get(reference.cache_key("base64", &location), encode)?;
                // A chart may well decode it again.
                bytes_value(STANDARD.decode(encoded.as_str().unwrap_or_default()).unwrap_or_default()).add_to(secrets);
                Ok(encoded)
            }
            other => Err(Diagnostic::new(format!("`encode={other}` is unknown")).hint("use `raw` or `base64`")),
        }
    }
}

/// The path itself. With a fragment, its last part is the value of the keys before it.
fn echo(reference: &Reference) -> Result<Value> {
    if reference.fragment.is_empty() {
        return Ok(reference.path.trim_end_matches('/').into());
    }
    let Some((keys, last)) = reference.path.rsplit_once('/') else {
        return Err(Diagnostic::new("with a fragment, the path needs a key and a value, as in `key/value#/key`"));
    };
    if keys.split('/').count() > crate::diagnostic::limits::NESTING {
        return Err(Diagnostic::new("the path has more parts than the limit"));
    }
    reference.select(&keys.rsplit('/').fold(last.into(), |inner, key| [(key, inner)].into_iter().collect()))
}
