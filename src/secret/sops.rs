//! Decryption by the `sops` program. Plain text travels only through a pipe.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use bstr::ByteSlice;

use super::reference::Reference;
use super::{Client, Secrets, add_document, bytes_value, parse_map};
use crate::diagnostic::mask::Resolved;
use crate::diagnostic::{Diagnostic, Result, Source};
use crate::fetch::read;
use crate::process::Launch;
use crate::value::Value;
use crate::yaml;

/// Opens an entry of `secrets:` as helm-secrets would, which its variables can steer.
pub(super) fn open(stores: &Secrets, content: Vec<u8>, path: &Path) -> Result<Vec<u8>> {
    let client = &*stores.client;
    let folder = path.parent().unwrap_or(path);
    match client.outside.variable("HELM_SECRETS_BACKEND").unwrap_or("sops") {
        "sops" if !content.contains_str("sops") => Err(Diagnostic::new("it is not encrypted")
            .hint("encrypt it with `sops encrypt --in-place`, or list it under `values`")),
        "sops" if path.extension().is_some_and(|extension| extension == "json") => run(client, &content, "json", &[]),
        "sops" => run(client, &content, format_of_content(&content), &[]),
        "vals" => {
            Ok(yaml::emit(&stores.resolve(&parse_map(&bytes_value(content))?, folder, &Resolved::default())?).into())
        }
        "noop" => Ok(content),
        other => {
            Err(Diagnostic::new(format!("HELM_SECRETS_BACKEND is `{other}`")).hint("use `sops`, `vals` or `noop`"))
        }
    }
}

pub(super) fn get(client: &Client, reference: &Reference, secrets: &Resolved) -> Result<Value> {
    let inline = match reference.parameter("key_type").unwrap_or("filepath") {
        "filepath" => false,
        "base64" => true,
        other => {
            return Err(Diagnostic::new(format!("`key_type={other}` is unknown")).hint("use `filepath` or `base64`"));
        }
    };
    let file = reference.file();
    let by_name = match file.extension().and_then(|extension| extension.to_str()).filter(|_| !inline) {
        Some("json") => "json",
        Some("yaml" | "yml") => "yaml",
        _ if !reference.fragment.is_empty() => "yaml",
        Some("env") => "dotenv",
        Some("ini") => "ini",
        _ => "binary",
    };
    let format = reference.parameter("format").unwrap_or(by_name);
    let location = format!("{format} {}", if inline { reference.path.as_str().into() } else { file.to_string_lossy() });
    let found = client.whole_or_part(reference, &location, || {
        let not_base64 = |_| Diagnostic::new("the path is not in URL-safe base64");
        let content = if inline { URL_SAFE.decode(&reference.path).map_err(not_base64)? } else { read(&file)? };
        let aws = [("AWS_REGION", "region"), ("AWS_PROFILE", "profile")];
        let aws: Vec<_> =
            aws.iter().filter_map(|(variable, name)| Some((*variable, reference.parameter(name)?))).collect();
        if reference.parameter("role_arn").is_some() {
            return Err(Diagnostic::new("`role_arn` cannot be passed to sops")
                .hint("name the role in the file's KMS key, or in a `profile`"));
        }
        run(client, &content, format, &aws).map(bytes_value)
    })?;
    if reference.fragment.is_empty() {
        add_document(&Source::confidential("secret", found.text().unwrap_or_default()), secrets);
    }
    Ok(found)
}

fn run(client: &Client, content: &[u8], format: &str, variables: &[(&str, &str)]) -> Result<Vec<u8>> {
    let program = client.outside.variable("HELM_SECRETS_SOPS_PATH").unwrap_or("sops");
    let mut launch = Launch::new(client.outside.surroundings.command(program));
    let file = launch.private_file(content)?;
    launch.command.args(["--decrypt", "--input-type", format, "--output-type", format, &file]);
    launch.command.env("SOPS_DISABLE_VERSION_CHECK", "true").envs(variables.iter().copied());
    client.outside.launch(launch)
}

/// sops stores a file of unknown type, such as a template, as JSON with the one key `data`.
fn format_of_content(content: &[u8]) -> &'static str {
    match serde_json::from_slice::<serde_json::Map<String, serde_json::Value>>(content) {
        Ok(map) if map.len() == 2 && map.get("data").is_some_and(|data| data.is_string()) => "binary",
        Ok(_) => "json",
        Err(_) => "yaml",
    }
}
