//! AWS Systems Manager Parameter Store and AWS Secrets Manager.

mod batch;
mod login;
mod service;

use std::sync::Arc;

use aws_config::retry::RetryConfig;

use self::batch::Batches;
use self::login::Account;
use self::service::Service;
use super::reference::Reference;
use super::{Client, bytes_value, parse_map};
use crate::diagnostic::{Diagnostic, Result};
use crate::memo::Memo;
use crate::value::Value;

/// The key under which a `meta` secret lists the secrets beside it.
const META_KEY: &str = "github.com/helmfile/vals";

type ParameterStore = Service<aws_sdk_ssm::Client>;

pub(super) struct Aws {
    client: Arc<Client>,
    /// Those of each region, profile and role. They share their credentials.
    clients: Memo<Account, Arc<Clients>>,
    batches: Batches,
}

struct Clients {
    parameters: ParameterStore,
    secrets: Service<aws_sdk_secretsmanager::Client>,
}

fn account_of(reference: &Reference) -> Account {
    let setting = |name| reference.parameter(name).map(str::to_owned);
    Account { region: setting("region"), profile: setting("profile"), role: setting("role_arn") }
}

fn parameter_name(Reference { path, .. }: &Reference) -> String {
    if path.starts_with('/') || path.starts_with("arn:") { path.clone() } else { format!("/{path}") }
}

/// With a fragment the path is a folder of parameters, unless `mode=singleparam` makes it one that holds a map.
fn names_a_folder(reference: &Reference) -> bool {
    !reference.fragment.is_empty() && reference.parameter("mode") != Some("singleparam")
}

impl Aws {
    pub fn new(client: Arc<Client>) -> Self {
        Self { client, clients: Memo::default(), batches: Batches::default() }
    }

    /// Logins stay.
    pub fn forget(&self) {
        self.clients.forget_failures();
        self.batches.forget();
    }

    /// Notes the parameters that are about to be looked up, so that they are asked for together.
    pub fn expect_parameters<'a>(&self, references: impl Iterator<Item = Reference<'a>>) {
        let single = references
            .filter(|reference| reference.scheme == "awsssm")
            .filter(|reference| !names_a_folder(reference) && reference.parameter("version").is_none());
        self.batches.expect(single.map(|reference| (account_of(&reference), parameter_name(&reference))));
    }

    pub fn parameter_store(&self, reference: &Reference) -> Result<Value> {
        let store = &self.clients_for(reference)?.parameters;
        let name = parameter_name(reference);
        if names_a_folder(reference) {
            let recursive = reference.parameter("recursive") == Some("true");
            let tree = self.client.fetched.get(reference.cache_key("tree", &name), || {
                self.client.outside.wait(parameter_tree(store, &name, recursive))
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
        self.client.whole_or_part(reference, &selector, || {
            if let Some(text) = self.batches.value(&account_of(reference), &selector, store, &self.client.outside) {
                return Ok(text.into());
            }
            let request = store.client.get_parameter().name(&selector).with_decryption(true);
            let reply = self.client.outside.wait(store.send(|| request.clone().send()))?;
            reply
                .parameter
                .and_then(|parameter| parameter.value)
                .map(Value::from)
                .ok_or_else(|| Diagnostic::new("the parameter has no value"))
        })
    }

    pub fn secrets_manager(&self, reference: &Reference) -> Result<Value> {
        let manager = &self.clients_for(reference)?.secrets;
        let setting = |name| reference.parameter(name).map(str::to_owned);
        let fetch = |id: &str| {
            let request = manager
                .client
                .get_secret_value()
                .secret_id(id)
                .set_version_stage(setting("version_stage"))
                .set_version_id(setting("version_id"));
            let reply = self.client.outside.wait(manager.send(|| request.clone().send()))?;
            let bytes =
                reply.secret_string.map(String::into_bytes).or(reply.secret_binary.map(|blob| blob.into_inner()));
            bytes.map(bytes_value).ok_or_else(|| Diagnostic::new("the secret has no value"))
        };
        let beside = |name: &str| {
            let id = format!("{}/{}", reference.path.trim_end_matches('/'), name.trim_start_matches('/'));
            self.client.fetched.get(reference.cache_key("text", &id), || fetch(&id))
        };
        self.client.whole_or_part(reference, &reference.path, || fetch(&reference.path)).or_else(|error| {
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

    fn clients_for(&self, reference: &Reference) -> Result<Arc<Clients>> {
        let account = account_of(reference);
        self.clients.get(account.clone(), || {
            let config = self.client.outside.wait(self.config(account))?;
            let config = config.into_builder().retry_config(RetryConfig::disabled()).build();
            Ok(Arc::new(Clients {
                parameters: Service::new(aws_sdk_ssm::Client::new(&config)),
                secrets: Service::new(aws_sdk_secretsmanager::Client::new(&config)),
            }))
        })
    }
}

async fn parameter_tree(store: &ParameterStore, path: &str, recursive: bool) -> Result<Value> {
    let first = store.client.get_parameters_by_path().path(path).recursive(recursive).with_decryption(true);
    let mut next = Some(first);
    let mut tree = Value::default();
    while let Some(request) = next {
        let page = store.send(|| request.clone().send()).await?;
        let goes_on = |token: &&str| !token.is_empty() && Some(*token) != request.get_next_token().as_deref();
        next = page.next_token().filter(goes_on).map(|token| request.clone().next_token(token));
        for parameter in page.parameters() {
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
