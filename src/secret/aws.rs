//! AWS Systems Manager Parameter Store and AWS Secrets Manager.

use std::path::PathBuf;
use std::time::Duration;

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_sdk_ssm::config::{Credentials, SharedCredentialsProvider, SharedHttpClient};
use aws_sdk_ssm::error::ProvideErrorMetadata;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_smithy_http_client::{Builder, Connector, proxy::ProxyConfig};

use super::reference::Reference;
use super::{Secrets, bytes_value, parse_map};
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::Memo;
use crate::fetch::web::root_cause;
use crate::value::Value;

/// The key under which a `meta` secret lists the secrets beside it.
const META_KEY: &str = "github.com/helmfile/vals";

/// The clients for each region, profile and role. They share their credentials.
pub(super) type Sessions = Memo<[Option<String>; 3], Clients>;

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
        let key = ["region", "profile", "role_arn"].map(|name| reference.parameter(name).map(str::to_owned));
        self.aws.get(key.clone(), || {
            let [region, profile, role] = key;
            let config = self.outside.wait(self.aws_config(region, profile, role))?;
            Ok(Clients {
                parameters: aws_sdk_ssm::Client::new(&config),
                secrets: aws_sdk_secretsmanager::Client::new(&config),
            })
        })
    }

    async fn aws_config(
        &self,
        region: Option<String>,
        profile: Option<String>,
        role: Option<String>,
    ) -> Result<SdkConfig> {
        let variable = |name| self.outside.variable(name).map(str::to_owned);
        let file = |name, default| {
            variable(name).map(PathBuf::from).or_else(|| self.outside.home(default)).unwrap_or_default()
        };
        let [config, credentials] =
            [file("AWS_CONFIG_FILE", ".aws/config"), file("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")]
                .map(|path| std::fs::read_to_string(path).unwrap_or_default());
        // As in vals, a profile that this machine lacks gives way to the usual credentials, so that CI can use its role.
        let is_defined = |name: &String| {
            let mut headings = config
                .lines()
                .chain(credentials.lines())
                .filter_map(|line| line.trim().strip_prefix('[')?.split(']').next());
            headings.any(|heading| heading.split_whitespace().next_back() == Some(name))
        };
        let forced = variable("AWS_PROFILE").filter(|_| variable("FORCE_AWS_PROFILE").as_deref() == Some("true"));
        let profile = profile.or(forced).filter(is_defined);
        let files = EnvConfigFiles::builder()
            .with_contents(EnvConfigFileKind::Config, &config)
            .with_contents(EnvConfigFileKind::Credentials, &credentials)
            .build();
        let (http, region) =
            (http_client(), region.or(variable("AWS_REGION")).or(variable("AWS_DEFAULT_REGION")).map(Region::new));
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(10))
            .operation_attempt_timeout(Duration::from_secs(30));
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(http.clone())
            .profile_files(files.clone())
            .timeout_config(timeouts.build())
            .retry_config(
                RetryConfig::standard()
                    .with_max_attempts(7)
                    .with_initial_backoff(Duration::from_millis(250))
                    .with_max_backoff(Duration::from_secs(5)),
            );
        if let Some(region) = &region {
            loader = loader.region(region.clone());
        }
        if let Some(endpoint) = variable("AWS_ENDPOINT_URL") {
            loader = loader.endpoint_url(endpoint);
        }
        if let Some(name) = &profile {
            loader = loader.profile_name(name);
        } else if let Some((id, key)) = variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY")) {
            loader = loader.credentials_provider(Credentials::new(
                id,
                key,
                variable("AWS_SESSION_TOKEN"),
                None,
                "environment",
            ));
        }
        let mut config = loader.load().await;
        if config.region().is_none() {
            return Err(Diagnostic::new("no AWS region is set").hint("add `?region=…`, or set AWS_REGION"));
        }
        // A profile that the reference names wins over keys in the environment.
        if let Some(name) = profile {
            let surroundings =
                ProviderConfig::without_region().with_http_client(http).with_region(config.region().cloned());
            let provider = ProfileFileCredentialsProvider::builder()
                .configure(&surroundings)
                .profile_files(files)
                .profile_name(name)
                .build();
            config = config.into_builder().credentials_provider(SharedCredentialsProvider::new(provider)).build();
        }
        if let Some(role) = role {
            let provider = AssumeRoleProvider::builder(role).session_name("orch").configure(&config).build().await;
            config = config.into_builder().credentials_provider(SharedCredentialsProvider::new(provider)).build();
        }
        Ok(config)
    }
}

fn http_client() -> SharedHttpClient {
    Builder::new().build_with_connector_fn(|settings, components| {
        let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.tls_provider(Provider::Rustls(CryptoMode::Ring)).build()
    })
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
