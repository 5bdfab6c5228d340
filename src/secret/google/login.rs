//! Google's Application Default Credentials: a file of one of several kinds, or else the machine's own account.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::Google;
use crate::diagnostic::{Diagnostic, Result, mask};
use crate::fetch::read;
use crate::fetch::transport::Via;
use crate::fetch::web::{Header, Method, Request, basic, bearer, parse_url};
use crate::secret::oauth::{Token, assertion, form, to_this_machine};
use crate::secret::read_text;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const TOKEN_ENDPOINT: &str = "https://oauth2.googleapis.com/token";
const METADATA_HOST: &str = "169.254.169.254";

/// The fields of all kinds of credentials file.
#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    #[serde(rename = "type")]
    kind: String,
    quota_project_id: Option<String>,
    #[serde(alias = "token_url")]
    token_uri: Option<String>,

    client_email: String,
    private_key: String,
    private_key_id: String,

    client_id: String,
    client_secret: String,
    refresh_token: String,

    audience: String,
    subject_token_type: String,
    credential_source: Source,
    workforce_pool_user_project: Option<String>,

    service_account_impersonation_url: Option<String>,
    source_credentials: Option<Box<File>>,
    delegates: Option<Vec<String>>,
}

/// Where a workload finds the token of its own issuer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Source {
    file: Option<String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    format: Format,
    /// Set for AWS, whose `url` gives no token.
    environment_id: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Format {
    subject_token_field_name: Option<String>,
}

impl Google {
    pub(super) fn credentials(&self) -> Result<Vec<Header>> {
        let named = self.client.outside.variable("GOOGLE_APPLICATION_CREDENTIALS");
        let of_gcloud = || {
            self.client.outside.home(".config/gcloud/application_default_credentials.json").filter(|path| path.exists())
        };
        let path = named.map(|path| self.client.outside.surroundings.folder.join(path)).or_else(of_gcloud);

        let (token, quota_project) = match path {
            None => (self.tokens.get("google".to_owned(), || self.machine_token())?, None),
            Some(path) => {
                let content = read_text(&path)?;
                // The parser's own message may quote a key.
                let file: File = serde_json::from_str(&content).map_err(|error| {
                    Diagnostic::new(format!("{} is no credentials file: see its line {}", path.display(), error.line()))
                })?;
                let log_in = || self.token(&file).map_err(|error| error.context(path.display()));
                (self.tokens.get(format!("google {content}"), log_in)?, file.quota_project_id)
            }
        };

        let quota_project =
            self.client.outside.variable("GOOGLE_CLOUD_QUOTA_PROJECT").map(str::to_owned).or(quota_project);
        let billed = quota_project.map(|project| ("x-goog-user-project".into(), project));
        Ok([bearer(&token)].into_iter().chain(billed).collect())
    }

    fn token(&self, file: &File) -> Result<Token> {
        let endpoint = file.token_uri.as_deref().unwrap_or(TOKEN_ENDPOINT);
        let refresh = [("grant_type", "refresh_token"), ("refresh_token", &file.refresh_token)];
        [&file.refresh_token, &file.client_secret].into_iter().for_each(|secret| mask::register(secret));
        let own = match (file.kind.as_str(), &file.source_credentials) {
            ("service_account", _) => {
                let claims = json!({"iss": file.client_email, "scope": SCOPE, "aud": endpoint});
                let signed = assertion(json!({"kid": file.private_key_id}), claims, file.private_key.as_bytes())?;
                let grant = "urn:ietf:params:oauth:grant-type:jwt-bearer";
                self.client.token_from(&form(endpoint, &[("grant_type", grant), ("assertion", &signed)])?)?
            }
            ("authorized_user", _) => {
                let client = [("client_id", file.client_id.as_str()), ("client_secret", &file.client_secret)];
                self.client.token_from(&form(endpoint, &[refresh, client].concat())?)?
            }
            ("external_account_authorized_user", _) => {
                self.client.token_from(&file.as_client(form(endpoint, &refresh)?))?
            }
            ("external_account", _) => self.federated_token(file, endpoint)?,
            ("impersonated_service_account", Some(source)) => self.token(source)?,
            (other, _) => {
                return Err(Diagnostic::unsupported(format!("orch cannot use credentials of the type `{other}`")));
            }
        };

        let Some(address) = &file.service_account_impersonation_url else { return Ok(own) };
        self.client.token_from(&Request {
            method: Method::POST,
            headers: vec![("content-type".into(), "application/json".to_owned())],
            credentials: vec![bearer(&own.text)],
            body: json!({"scope": [SCOPE], "delegates": file.delegates.as_deref().unwrap_or_default()})
                .to_string()
                .into(),
            ..Request::get(parse_url(address)?)
        })
    }

    /// Workload identity federation.
    fn federated_token(&self, file: &File, endpoint: &str) -> Result<Token> {
        let subject = self.subject_token(&file.credential_source)?;
        mask::register(&subject);
        let options =
            file.workforce_pool_user_project.as_ref().map(|project| json!({"userProject": project}).to_string());
        let mut fields = vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("audience", &file.audience),
            ("scope", SCOPE),
            ("subject_token_type", &file.subject_token_type),
            ("subject_token", &subject),
        ];
        fields.extend(options.as_deref().map(|options| ("options", options)));
        self.client.token_from(&file.as_client(form(endpoint, &fields)?))
    }

    fn subject_token(&self, source: &Source) -> Result<String> {
        let content = match source {
            Source { file: Some(path), .. } => read(&self.client.outside.surroundings.folder.join(path))?,
            Source { url: Some(address), environment_id: None, .. } => {
                let credentials = source.headers.iter().map(|(name, value)| (name.clone().into(), value.clone()));
                let via = if address.contains(METADATA_HOST) { Via::Direct } else { Via::Environment };
                self.client.web.bytes(&Request {
                    credentials: credentials.collect(),
                    via,
                    ..Request::get(parse_url(address)?)
                })?
            }
            _ => return Err(Diagnostic::unsupported("orch knows only a `credential_source` with `file` or `url`")),
        };

        let Some(field) = &source.format.subject_token_field_name else {
            return Ok(String::from_utf8_lossy(&content).trim().to_owned());
        };
        let document: Json = serde_json::from_slice(&content).unwrap_or_default();
        let token = document[field].as_str().map(str::to_owned);
        token.ok_or_else(|| Diagnostic::new(format!("its `credential_source` gives no JSON with `{field}`")))
    }

    /// That of a virtual machine, or of a pod under GKE's workload identity.
    fn machine_token(&self) -> Result<Token> {
        let host = self.client.outside.variable("GCE_METADATA_HOST").unwrap_or(METADATA_HOST);
        let request = |path| {
            parse_url(&format!("http://{host}/{path}")).map(|url| to_this_machine(url, "metadata-flavor", "Google"))
        };
        let is_google =
            self.client.probe(&request("")?).is_ok_and(|reply| reply.headers.contains_key("metadata-flavor"));
        // The metadata server of a new pod takes some seconds to come up.
        let is_awaited = ["KUBERNETES_SERVICE_HOST", "GCE_METADATA_HOST"]
            .iter()
            .any(|name| self.client.outside.variable(name).is_some());
        let hint = "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`";
        if !is_google && !is_awaited {
            return Err(Diagnostic::new("there is no credentials file, and no metadata server").hint(hint));
        }
        let token = self.client.token_from(&request("computeMetadata/v1/instance/service-accounts/default/token")?);
        token.map_err(|error| error.hint(hint))
    }
}

impl File {
    fn as_client(&self, mut request: Request) -> Request {
        request.credentials.extend((!self.client_id.is_empty()).then(|| basic(&self.client_id, &self.client_secret)));
        request
    }
}
