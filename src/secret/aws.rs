//! AWS Systems Manager Parameter Store and AWS Secrets Manager.

use aws_sdk_ssm::error::ProvideErrorMetadata;

use super::aws_login::Account;
use super::reference::Reference;
use super::{Secrets, bytes_value, parse_map};
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::transport::root_cause;
use crate::memo::Memo;
use crate::value::Value;

/// The key under which a `meta` secret lists the secrets beside it.
const META_KEY: &str = "github.com/helmfile/vals";

/// The clients for each region, profile and role. They share their credentials.
pub(super) type Sessions = Memo<Account, Clients>;

#[derive(Clone)]
pub(super) struct Clients {
    parameters: aws_sdk_ssm::Client,
    secrets: aws_sdk_secretsmanager::Client,
}

fn failure(error: impl ProvideErrorMetadata + std::error::Error + 'static) -> Diagnostic {
    match error.code() {
        Some(code) => Diagnostic::new(format!("AWS answered {code}")).note(error.message().unwrap_or_default()),
        None => Diagnostic::new(format!("the request to AWS failed: {}", root_cause(&error)))
            .hint("check the credentials, the region and the network"),
    }
}

impl Secrets {
    /// With a fragment the path is a folder of parameters, unless `mode=singleparam` makes it one that holds a map.
    pub(super) fn parameter_store(&self, reference: &Reference) -> Result<Value> {
        let client = self.aws_clients(reference)?.parameters;
        let name = if reference.path.starts_with('/') || reference.path.starts_with("arn:") {
            reference.path.clone()
        } else {
            format!("/{}", reference.path)
        };
        if !reference.fragment.is_empty() && reference.parameter("mode") != Some("singleparam") {
            let recursive = reference.parameter("recursive") == Some("true");
            let tree = self.fetched.get(reference.cache_key("tree", &name), || {
                self.outside.wait(parameter_tree(&client, &name, recursive))
            })?;
            return reference.select(&tree);
        }
        let selector = match reference.parameter("version") {
            Some(version) if version.parse::<u64>().is_err() => {
                return Err(Diagnostic::new("`version` must be a number"));
            }
            Some(version) => format!("{name}:{version}"),
            None => name,
        };
        self.whole_or_part(reference, &selector, || {
            let request = client.get_parameter().name(&selector).with_decryption(true);
            let reply = self.outside.wait(async { request.send().await.map_err(failure) })?;
            reply
                .parameter
                .and_then(|parameter| parameter.value)
                .map(Value::from)
                .ok_or_else(|| Diagnostic::new("the parameter has no value"))
        })
    }

    pub(super) fn secrets_manager(&self, reference: &Reference) -> Result<Value> {
        let client = self.aws_clients(reference)?.secrets;
        let setting = |name| reference.parameter(name).map(str::to_owned);
        let fetch = |id: &str| {
            let request = client
                .get_secret_value()
                .secret_id(id)
                .set_version_stage(setting("version_stage"))
                .set_version_id(setting("version_id"));
            let reply = self.outside.wait(async { request.send().await.map_err(failure) })?;
            let bytes =
                reply.secret_string.map(String::into_bytes).or(reply.secret_binary.map(|blob| blob.into_inner()));
            bytes.map(bytes_value).ok_or_else(|| Diagnostic::new("the secret has no value"))
        };
        let beside = |name: &str| {
            let id = format!("{}/{}", reference.path.trim_end_matches('/'), name.trim_start_matches('/'));
            self.fetched.get(reference.cache_key("text", &id), || fetch(&id))
        };
        self.whole_or_part(reference, &reference.path, || fetch(&reference.path)).or_else(|error| {
            // A map may also be stored as one secret for each key, which a secret named `meta` lists.
            if reference.fragment.is_empty() || !error.message().ends_with("ResourceNotFoundException") {
                return Err(error);
            }
            let Ok(meta) = beside("meta").and_then(|text| parse_map(&text)) else { return Err(error) };
            let mut listed = meta.get(META_KEY).and_then(Value::as_list).into_iter().flatten().filter_map(Value::text);
            if listed.any(|name| name.trim_start_matches('/') == reference.fragment) {
                beside(&reference.fragment)
            } else {
                Err(error)
            }
        })
    }

    fn aws_clients(&self, reference: &Reference) -> Result<Clients> {
        let setting = |name| reference.parameter(name).map(str::to_owned);
        let account = Account { region: setting("region"), profile: setting("profile"), role: setting("role_arn") };
        self.aws.get(account.clone(), || {
            let config = self.outside.wait(self.aws_config(account))?;
            Ok(Clients {
                parameters: aws_sdk_ssm::Client::new(&config),
                secrets: aws_sdk_secretsmanager::Client::new(&config),
            })
        })
    }
}

async fn parameter_tree(client: &aws_sdk_ssm::Client, path: &str, recursive: bool) -> Result<Value> {
    let mut pages =
        client.get_parameters_by_path().path(path).recursive(recursive).with_decryption(true).into_paginator().send();
    let mut tree = Value::default();
    while let Some(page) = pages.next().await {
        for parameter in page.map_err(failure)?.parameters() {
            let name = parameter.name().and_then(|name| name.strip_prefix(path)).unwrap_or_default();
            let keys: Vec<&str> = name.split('/').filter(|key| !key.is_empty()).collect();
            insert(&mut tree, &keys, parameter.value().unwrap_or_default());
        }
    }
    if tree.as_map().is_none() {
        return Err(Diagnostic::new(format!("there are no parameters under `{path}`"))
            .hint("add `mode=singleparam` to read a map from one parameter"));
    }
    Ok(tree)
}

/// Where a name is both a parameter and a folder, the folder wins, in whichever order they come.
fn insert(node: &mut Value, keys: &[&str], text: &str) {
    if node.as_map().is_none() {
        *node = if keys.is_empty() { text.into() } else { Value::empty_map() };
    }
    if let Some(((key, rest), map)) = keys.split_first().zip(node.as_map_mut()) {
        insert(map.entry((*key).into()).or_default(), rest, text);
    }
}
