//! Chooses the AWS account, region and network settings as the Go SDK in vals does, which is not always as Rust's would.

use std::path::PathBuf;
use std::time::Duration;

use aws_config::profile::{ProfileFileCredentialsProvider, ProfileSet};
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::web_identity_token::{StaticConfiguration, WebIdentityTokenCredentialsProvider};
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_sdk_ssm::config::{Credentials, SharedCredentialsProvider, SharedHttpClient};
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;

use super::Aws;
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::transport::{Fault, FaultKind, Transport, Via, root_cause};
use crate::fetch::{Pem, Tls};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);

/// What a reference asks for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Account {
    pub region: Option<String>,
    pub profile: Option<String>,
    pub role: Option<String>,
}

struct Profile {
    name: String,
    /// It was asked for by name, and so wins over credentials in the environment.
    is_binding: bool,
}

impl Aws {
    /// The first of `names` that is set.
    fn variable(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.client.outside.variable(name)).map(str::to_owned)
    }

    pub(super) async fn config(&self, account: Account) -> Result<SdkConfig> {
        let files = self.files();
        let profiles = aws_config::profile::load(&Default::default(), &Default::default(), &files, None).await;
        let profiles = profiles
            .map_err(|error| Diagnostic::new(format!("cannot read the AWS profiles: {}", root_cause(&error))))?;
        let profile = self.profile(account.profile, &profiles)?;
        let setting = |name| Some(profiles.get_profile(&profile.name)?.get(name)?.to_owned());

        let bundle = self.variable(&["AWS_CA_BUNDLE"]).or_else(|| setting("ca_bundle"));
        let http = self.http_client(bundle.map(|file| self.client.outside.surroundings.folder.join(file)))?;
        let retries = RetryConfig::standard()
            .with_max_attempts(7)
            .with_initial_backoff(Duration::from_millis(250))
            .with_max_backoff(Duration::from_secs(5));
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(http.clone())
            .profile_files(files.clone())
            .profile_name(&profile.name)
            .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(ATTEMPT_TIMEOUT).build())
            .retry_config(retries);
        if let Some(region) = account.region.or_else(|| self.variable(&["AWS_REGION", "AWS_DEFAULT_REGION"])) {
            loader = loader.region(Region::new(region));
        }
        if let Some(endpoint) = self.variable(&["AWS_ENDPOINT_URL"]) {
            loader = loader.endpoint_url(endpoint);
        }
        let mut config = loader.load().await;
        if config.region().is_none() {
            return Err(Diagnostic::new("no AWS region is set").hint("add `?region=…`, or set AWS_REGION"));
        }

        let base = ProviderConfig::without_region().with_http_client(http).with_region(config.region().cloned());
        let chosen = if profile.is_binding {
            let builder = ProfileFileCredentialsProvider::builder().configure(&base).profile_files(files);
            Some(SharedCredentialsProvider::new(builder.profile_name(profile.name).build()))
        } else {
            self.keys().map(SharedCredentialsProvider::new).or_else(|| self.web_identity(&base))
        };
        if let Some(provider) = chosen {
            config = config.into_builder().credentials_provider(provider).build();
        }
        if let Some(role) = account.role {
            let provider = AssumeRoleProvider::builder(role).session_name("orch").configure(&config).build().await;
            config = config.into_builder().credentials_provider(SharedCredentialsProvider::new(provider)).build();
        }
        Ok(config)
    }

    fn files(&self) -> EnvConfigFiles {
        let content = |variable, usual| {
            let moved =
                self.client.outside.variable(variable).map(|path| self.client.outside.surroundings.folder.join(path));
            let text = moved.or_else(|| self.client.outside.home(usual)).and_then(|path| std::fs::read(path).ok());
            String::from_utf8_lossy(&text.unwrap_or_default()).trim_start_matches('\u{feff}').to_owned()
        };
        EnvConfigFiles::builder()
            .with_contents(EnvConfigFileKind::Config, content("AWS_CONFIG_FILE", ".aws/config"))
            .with_contents(EnvConfigFileKind::Credentials, content("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"))
            .build()
    }

    fn profile(&self, named: Option<String>, profiles: &ProfileSet) -> Result<Profile> {
        let exists = |name: &str| profiles.get_profile(name).is_some();
        let usual = || Profile { name: "default".to_owned(), is_binding: false };
        // A profile that this machine lacks gives way to the usual credentials, so that CI can use its role.
        if let Some(name) = named {
            return Ok(if exists(&name) { Profile { name, is_binding: true } } else { usual() });
        }

        let Some(name) = self.variable(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]) else { return Ok(usual()) };
        let is_demanded = self.client.outside.variable("AWS_PROFILE").is_some();
        if is_demanded && !exists(&name) && name != "default" && self.keys().is_none() {
            return Err(Diagnostic::new(format!("AWS_PROFILE is `{name}`, and there is no such profile"))
                .hint("`aws configure list-profiles` lists them")
                .suggest(&name, profiles.profiles()));
        }
        let is_binding =
            is_demanded && exists(&name) && self.client.outside.variable("FORCE_AWS_PROFILE") == Some("true");
        Ok(Profile { name, is_binding })
    }

    fn keys(&self) -> Option<Credentials> {
        let id = self.variable(&["AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY"])?;
        let key = self.variable(&["AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY"])?;
        Some(Credentials::new(id, key, self.variable(&["AWS_SESSION_TOKEN"]), None, "environment"))
    }

    /// The role of a pod or a CI job. In Go it comes before the profile.
    fn web_identity(&self, base: &ProviderConfig) -> Option<SharedCredentialsProvider> {
        let identity = StaticConfiguration {
            web_identity_token_file: self.variable(&["AWS_WEB_IDENTITY_TOKEN_FILE"])?.into(),
            role_arn: self.variable(&["AWS_ROLE_ARN"])?,
            session_name: self.variable(&["AWS_ROLE_SESSION_NAME"]).unwrap_or_else(|| "orch".to_owned()),
        };
        let builder = WebIdentityTokenCredentialsProvider::builder().configure(base).static_configuration(identity);
        Some(SharedCredentialsProvider::new(builder.build()))
    }

    fn http_client(&self, bundle: Option<PathBuf>) -> Result<SharedHttpClient> {
        let tls = Tls { authorities: Vec::from_iter(bundle.map(Pem::File)), ..Tls::default() };
        let transport = self.client.web.transport(tls, &Via::Environment)?;
        Ok(http_client_fn(move |settings, _| {
            // The SDK gives the metadata service of a machine a second, so that it is soon known to be absent.
            let limits = settings.connect_timeout().zip(settings.read_timeout());
            let limit = limits.map_or(ATTEMPT_TIMEOUT, |(connect, read)| connect + read);
            SharedHttpConnector::new(Connector { transport: transport.clone(), limit })
        }))
    }
}

/// Takes the SDK's requests through orch's own proxy rule and TLS.
struct Connector {
    transport: Transport,
    limit: Duration,
}

impl std::fmt::Debug for Connector {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Connector")
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let transport = self.transport.clone();
        let limit = self.limit;
        HttpConnectorFuture::new(async move {
            let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
            let request = request.map(|body| body.bytes().unwrap_or_default().to_vec().into());
            let reply = transport.exchange(request, limit).await.map_err(|Fault { kind, cause }| match kind {
                FaultKind::Unreachable | FaultKind::Silent | FaultKind::Lost => ConnectorError::io(cause.into()),
                _ => ConnectorError::other(cause.into(), None),
            })?;
            HttpResponse::try_from(reply.map(SdkBody::from)).map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}
