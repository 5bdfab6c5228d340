//! `ref+` references with the syntax and results of vals, and files that sops has encrypted.

#[cfg(feature = "aws")]
mod aws;
mod azure;
mod client;
mod closed;
mod envsubst;
mod expand;
mod google;
mod httpjson;
mod kubernetes;
mod oauth;
mod providers;
mod reference;
mod sops;
#[cfg(test)]
mod tests;
mod vals;
mod vault;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::client::Client;
pub use self::envsubst::variables_in;
use self::reference::Reference;
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Diagnostic, Result, Source, Text};
use crate::fetch::{Outside, read, side_by_side};
use crate::memo::Memo;
use crate::value::{Kind, Value};
use crate::yaml;

/// The secrets of one run. Its methods block, and may be called from many threads, but not from async tasks.
pub struct Secrets {
    client: Arc<Client>,
    decrypted: Memo<PathBuf, Arc<Source>>,
    decrypted_inline: Memo<String, Arc<Source>>,
    #[cfg(feature = "aws")]
    aws: aws::Aws,
    azure: azure::Azure,
    google: google::Google,
    kubernetes: kubernetes::Kubernetes,
    vals: vals::Vals,
    vault: vault::Vault,
}

impl Secrets {
    pub fn new(outside: Outside) -> Self {
        let client = Arc::new(Client::new(outside.clone()));
        Self {
            decrypted: Memo::default(),
            decrypted_inline: Memo::default(),
            #[cfg(feature = "aws")]
            aws: aws::Aws::new(client.clone()),
            azure: azure::Azure::new(client.clone()),
            google: google::Google::new(client.clone()),
            kubernetes: kubernetes::Kubernetes::new(client.clone()),
            vals: vals::Vals::new(outside),
            vault: vault::Vault::new(client.clone()),
            client,
        }
    }

    /// `value` with every reference replaced, and what they give added to `secrets`. Relative paths start at `folder`.
    pub fn resolve(&self, value: &Value, folder: &Path, secrets: &Resolved) -> Result<Value> {
        let addresses = expand::addresses(value);
        if addresses.is_empty() {
            return Ok(value.clone());
        }
        // This fills the cache. Failures are remembered, and reported below with their place.
        let distant: Vec<&str> = addresses.into_iter().filter(|address| providers::is_slow(address)).collect();
        self.vals.prefetch(&distant, folder);
        #[cfg(feature = "aws")]
        self.aws.expect_parameters(
            distant.iter().flat_map(|address| Reference::parse(address, folder, &self.client.outside.surroundings)),
        );
        side_by_side(&distant, |address| self.look_up(address, folder, secrets).is_ok());
        expand::value(value, &|address| self.look_up(address, folder, secrets), secrets).map_err(Diagnostic::volatile)
    }

    /// The plain text of an encrypted file, with its secrets.
    pub fn decrypt(&self, file: &Path) -> Result<Arc<Source>> {
        let path = self.client.outside.surroundings.folder.join(file);
        self.decrypted.get(path.clone(), || {
            let name =
                path.strip_prefix(&self.client.outside.surroundings.folder).unwrap_or(&path).display().to_string();
            opened(&name, read(&path).and_then(|content| sops::open(self, content, &path)))
        })
    }

    /// The same for an encrypted document that is written inside a state file.
    pub fn decrypt_inline(&self, yaml: &str) -> Result<Arc<Source>> {
        let path = self.client.outside.surroundings.folder.join("inline.yaml");
        self.decrypted_inline
            .get(yaml.to_owned(), || opened("the inline secrets", sops::open(self, yaml.into(), &path)))
    }

    /// Drops what was fetched, so that a file can be planned again after a change. Logins, masks and the secrets
    /// that were issued with a lease stay.
    pub fn forget(&self) {
        self.client.forget();
        self.decrypted.forget();
        self.decrypted_inline.forget_failures();
        #[cfg(feature = "aws")]
        self.aws.forget();
        self.azure.forget_failures();
        self.google.forget_failures();
        self.kubernetes.forget_failures();
        self.vals.forget();
        self.vault.forget_failures();
    }

    fn look_up(&self, address: &str, folder: &Path, secrets: &Resolved) -> Result<Value> {
        let found = Reference::parse(address, folder, &self.client.outside.surroundings)
            .and_then(|reference| self.provide(&reference, secrets));
        let found = found.map_err(|error| error.context(format_args!("cannot resolve `ref+{address}`")))?;
        found.add_to(secrets);
        Ok(found)
    }
}

/// The programs that the references in `value` need.
pub fn programs_for(value: &Value) -> BTreeSet<&'static str> {
    expand::addresses(value).into_iter().filter_map(vals::program_for).collect()
}

/// Puts each reference's own path in its place, so that the parsers run and no provider does.
#[cfg(fuzzing)]
pub fn expand_to_paths(value: &Value) -> Result<Value> {
    let surroundings = crate::process::Surroundings::default();
    expand::addresses(value);
    expand::value(
        value,
        &|address| Ok(Reference::parse(address, &surroundings.folder, &surroundings)?.path.into()),
        &Resolved::default(),
    )
}

fn opened(name: &str, plain: Result<Vec<u8>>) -> Result<Arc<Source>> {
    let plain = plain.map_err(|error| error.context(format_args!("cannot decrypt {name}")).volatile())?;
    let secrets = Resolved::default();
    let source = Source::decrypted(name, String::from_utf8_lossy(&plain).replace("\r\n", "\n"), secrets.clone());
    add_document(&source, &secrets);
    Ok(source)
}

/// Adds the values of a decrypted file, or its lines if it is not YAML.
fn add_document(source: &Arc<Source>, secrets: &Resolved) {
    match yaml::parse_all(&Text::of(source), yaml::Dialect::V2) {
        Ok(documents) => documents.iter().for_each(|document| document.add_to(secrets)),
        Err(_) => source.text.lines().for_each(|line| {
            secrets.add(line.split_once(": ").map_or(line, |entry| entry.1).trim().trim_matches(['"', '\'']));
        }),
    }
}

/// A file that holds a token or a password, without the space around it.
fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&read(path)?).trim().to_owned())
}

fn bytes_value(bytes: Vec<u8>) -> Value {
    String::from_utf8(bytes).map_or_else(|binary| Kind::Bytes(binary.into_bytes().into()).into(), Value::from)
}

/// Reads fetched text as a YAML map. An error shows none of the text, and leaves its place to the caller.
fn parse_map(text: &Value) -> Result<Value> {
    let source = Source::confidential("secret", text.text().unwrap_or_default().trim_start_matches('\u{feff}'));
    match yaml::parse(&Text::of(&source), yaml::Dialect::V3) {
        Ok(value) if value.as_map().is_some() => Ok(value),
        Ok(value) if value.is_null() => Ok(Value::empty_map()),
        Ok(value) => Err(Diagnostic::new(format!("it holds {}, not a YAML or JSON map", value.describe()))),
        Err(error) => Err(Diagnostic::new(format!("its line {} is not valid YAML or JSON", error.origin().line()))),
    }
}
