//! Stands in for references and encrypted files, in a run that has no credentials.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};
use sha2::{Digest, Sha256};

use super::reference::Reference;
use super::{Secrets, expand, opened};
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Diagnostic, Result, Source};
use crate::fetch::read;
use crate::value::Value;

impl Secrets {
    /// `value` with its references as they are written. What one holds of a secret itself is masked.
    pub fn leave_unresolved(&self, value: &Value, folder: &Path, secrets: &Resolved) -> Result<Value> {
        for address in expand::addresses(value) {
            // Reading it masks the logins in it.
            let reference = Reference::parse(address, folder, &self.client.outside.surroundings)
                .map_err(|error| error.context("a reference cannot be read").at(&value.origin))?;
            if reference.scheme == "echo" {
                secrets.add(&reference.path);
            }
        }
        Ok(value.clone())
    }

    /// The keys of an encrypted file, each with a stand-in that changes with its ciphertext.
    pub fn leave_encrypted(&self, file: &Path) -> Result<Arc<Source>> {
        let path = self.client.outside.surroundings.folder.join(file);
        self.decrypted.get(path.clone(), || {
            let name =
                path.strip_prefix(&self.client.outside.surroundings.folder).unwrap_or(&path).display().to_string();
            opened(&name, read(&path).and_then(|content| self.stand_ins(&String::from_utf8_lossy(&content))))
        })
    }

    /// The same for a document that is written inside a state file.
    pub fn leave_encrypted_inline(&self, yaml: &str) -> Result<Arc<Source>> {
        opened("the inline secrets", self.stand_ins(yaml))
    }

    fn stand_ins(&self, content: &str) -> Result<Vec<u8>> {
        match self.client.outside.variable("HELM_SECRETS_BACKEND").unwrap_or("sops") {
            "sops" if !content.contains("sops") => Err(Diagnostic::new("it is not encrypted")
                .hint("encrypt it with `sops encrypt --in-place`, or list it under `values`")),
            "sops" => Ok(with_stand_ins(&without_metadata(content)).into()),
            _ => Ok(content.into()),
        }
    }
}

/// The lines of YAML keep their numbers.
fn without_metadata(content: &str) -> String {
    if let Ok(mut fields) = serde_json::from_str::<serde_json::Map<String, serde_json::Value>>(content) {
        fields.remove("sops");
        return format!("{:#}", serde_json::Value::from(fields));
    }

    let mut is_within = false;
    let kept = |line: &str| {
        if line.starts_with(|first: char| !first.is_whitespace()) {
            is_within = line.starts_with("sops:");
        }
        if is_within { "\n".to_owned() } else { format!("{line}\n") }
    };
    content.lines().map(kept).collect()
}

/// sops keeps the ciphertext of a value that an edit leaves alone. A number stays one, and would do for a port.
fn with_stand_ins(content: &str) -> String {
    static CIPHERTEXT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"["']?ENC\[AES256_GCM,([^\]]*),type:(\w+)\]["']?"#).expect("the pattern is constant")
    });
    let stand_in = |found: &Captures| {
        let digest = Sha256::digest(&found[1]);
        match &found[2] {
            "int" | "float" => (10_000 + u32::from_le_bytes([digest[0], digest[1], digest[2], 0]) % 55_000).to_string(),
            _ => format!("\"encrypted{}\"", &hex::encode(digest)[..11]),
        }
    };
    CIPHERTEXT.replace_all(content, stand_in).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::difference::differences;
    use crate::yaml::tests::read;

    #[test]
    fn only_a_changed_ciphertext_changes_its_stand_in() {
        let file = |word: &str, mac: &str| {
            let sealed = |data: &str, kind: &str| format!("ENC[AES256_GCM,data:{data},iv:aQ==,tag:dA==,type:{kind}]");
            let (word, port, mac) = (sealed(word, "str"), sealed("cA==", "int"), sealed(mac, "str"));
            let text = format!("db:\n    word: {word}\nsops:\n    mac: {mac}\nport: {port}\n");
            read(&with_stand_ins(&without_metadata(&text)))
        };
        let (old, new) = (file("YQ==", "bQ=="), file("Yg==", "bg=="));

        assert_eq!(Vec::from_iter(differences(&old, &new).into_iter().map(|one| one.key)), ["db.word"]);
        let port = new.get("port").unwrap();
        assert_eq!((port.describe(), port.origin.line(), new.get("sops")), ("a number", 5, None));
    }
}
