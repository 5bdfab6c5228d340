//! The logins of Azure's `DefaultAzureCredential`, in its order.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;
use sha1::{Digest, Sha1};

use super::{Azure, Challenge};
use crate::diagnostic::{Diagnostic, Result, mask};
use crate::fetch::read;
use crate::fetch::web::{Url, parse_url};
use crate::secret::oauth::{Token, assertion, below, form, to_this_machine};
use crate::secret::read_text;

const AUTHORITY: &str = "https://login.microsoftonline.com";
const METADATA_SERVICE: &str = "http://169.254.169.254";

#[derive(Clone, Copy)]
enum Method {
    Environment,
    Workload,
    Managed,
    Cli,
    DeveloperCli,
}

enum Failure {
    /// This kind of login is not set up here, so the next is tried.
    Absent(Diagnostic),
    Refused(Diagnostic),
}

impl From<Diagnostic> for Failure {
    fn from(error: Diagnostic) -> Self {
        Self::Refused(error)
    }
}

/// An application of Microsoft Entra ID.
struct Application<'a> {
    client_id: &'a str,
    token_endpoint: Url,
}

impl Challenge {
    fn scope(&self) -> String {
        format!("{}/.default", self.resource)
    }
}

impl Azure {
    pub(super) fn token(&self, challenge: &Challenge) -> Result<Token> {
        let mut reasons = Vec::new();
        for method in self.methods()? {
            let outcome = match method {
                Method::Environment => self.by_secret_or_certificate(challenge),
                Method::Workload => self.by_workload_identity(challenge),
                Method::Managed => self.by_managed_identity(challenge),
                Method::Cli => {
                    let arguments = ["account", "get-access-token", "--resource", &challenge.resource];
                    self.by_program("az", &arguments, "--tenant", challenge)
                }
                Method::DeveloperCli => {
                    let arguments = ["auth", "token", "--no-prompt", "--scope", &challenge.scope()];
                    self.by_program("azd", &arguments, "--tenant-id", challenge)
                }
            };
            match outcome {
                Ok(token) => return Ok(token),
                Err(Failure::Refused(error)) => return Err(error),
                Err(Failure::Absent(reason)) => reasons.push(reason.to_string()),
            }
        }
        Err(Diagnostic::new("no login is set up")
            .note(reasons.join("\n"))
            .hint("run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET"))
    }

    fn methods(&self) -> Result<&'static [Method]> {
        use Method::*;
        let own = self.client.outside.variable("AZKV_AUTH").filter(|name| *name != "default");
        let chosen = own.or(self.client.outside.variable("AZURE_TOKEN_CREDENTIALS")).unwrap_or_default();
        Ok(match chosen {
            "" => &[Environment, Workload, Managed, Cli, DeveloperCli],
            "prod" => &[Environment, Workload, Managed],
            "dev" => &[Cli, DeveloperCli],
            "EnvironmentCredential" => &[Environment],
            "workload" | "WorkloadIdentityCredential" => &[Workload],
            "managed" | "ManagedIdentityCredential" => &[Managed],
            "cli" | "AzureCLICredential" => &[Cli],
            "devcli" | "AzureDeveloperCLICredential" => &[DeveloperCli],
            _ if own.is_none() => return Err(Diagnostic::unsupported(format!("orch lacks the login `{chosen}`"))),
            _ => {
                return Err(Diagnostic::new(format!("AZKV_AUTH is `{chosen}`"))
                    .hint("use default, workload, managed, cli or devcli"));
            }
        })
    }

    fn setting(&self, variable: &str) -> Result<&str, Failure> {
        self.client.needed_variable(variable).map_err(Failure::Absent)
    }

    fn application(&self) -> Result<Application<'_>, Failure> {
        let tenant = self.setting("AZURE_TENANT_ID")?;
        let client_id = self.setting("AZURE_CLIENT_ID")?;
        let authority = self.client.outside.variable("AZURE_AUTHORITY_HOST").unwrap_or(AUTHORITY);
        if !authority.starts_with("https://") {
            return Err(Diagnostic::new("AZURE_AUTHORITY_HOST must start with https://").into());
        }
        Ok(Application { client_id, token_endpoint: below(authority, &[tenant, "oauth2", "v2.0", "token"])? })
    }

    fn by_secret_or_certificate(&self, challenge: &Challenge) -> Result<Token, Failure> {
        let application = self.application()?;
        if let Some(path) = self.client.outside.variable("AZURE_CLIENT_CERTIFICATE_PATH")
            && self.client.outside.variable("AZURE_CLIENT_SECRET").is_none()
        {
            let pem = read(&self.client.outside.surroundings.folder.join(path))?;
            let signed = application.sign(&pem).map_err(|error| error.context(path))?;
            return self.by_assertion(&application, &signed, challenge);
        }
        if self.client.outside.variable("AZURE_USERNAME").is_some()
            && self.client.outside.variable("AZURE_CLIENT_SECRET").is_none()
        {
            return Err(Diagnostic::unsupported("orch lacks the login with AZURE_USERNAME").into());
        }

        let secret = self.setting("AZURE_CLIENT_SECRET")?;
        mask::register(secret);
        self.as_application(&application, &[("client_secret", secret)], challenge)
    }

    fn by_workload_identity(&self, challenge: &Challenge) -> Result<Token, Failure> {
        let file = self.client.outside.surroundings.folder.join(self.setting("AZURE_FEDERATED_TOKEN_FILE")?);
        self.by_assertion(&self.application()?, &read_text(&file)?, challenge)
    }

    fn by_assertion(&self, application: &Application, signed: &str, challenge: &Challenge) -> Result<Token, Failure> {
        mask::register(signed);
        let kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
        self.as_application(application, &[("client_assertion_type", kind), ("client_assertion", signed)], challenge)
    }

    fn as_application(
        &self,
        application: &Application,
        proof: &[(&str, &str)],
        challenge: &Challenge,
    ) -> Result<Token, Failure> {
        let scope = challenge.scope();
        let grant = [("grant_type", "client_credentials"), ("client_id", application.client_id), ("scope", &scope)];
        Ok(self.client.token_from(&form(application.token_endpoint.as_str(), &[&grant, proof].concat())?)?)
    }

    /// That of an App Service or Container App, or else of a virtual machine.
    fn by_managed_identity(&self, challenge: &Challenge) -> Result<Token, Failure> {
        let variable = |name| self.client.outside.variable(name);
        let with_query = |mut url: Url, version| {
            let client = variable("AZURE_CLIENT_ID").map(|id| ("client_id", id));
            url.query_pairs_mut()
                .append_pair("api-version", version)
                .append_pair("resource", &challenge.resource)
                .extend_pairs(client);
            url
        };
        match (variable("IDENTITY_ENDPOINT"), variable("IDENTITY_HEADER"), variable("IDENTITY_SERVER_THUMBPRINT")) {
            (Some(endpoint), Some(key), None) => {
                let url = with_query(parse_url(endpoint)?, "2019-08-01");
                return Ok(self.client.token_from(&to_this_machine(url, "x-identity-header", key))?);
            }
            (None, ..) if variable("MSI_ENDPOINT").is_none() => {}
            _ => return Err(Diagnostic::unsupported("orch lacks the managed identity of this kind of machine").into()),
        }

        let service = variable("AZURE_POD_IDENTITY_AUTHORITY_HOST").unwrap_or(METADATA_SERVICE);
        let url = with_query(below(service, &["metadata", "identity", "oauth2", "token"])?, "2018-02-01");
        // Without its header the service refuses at once, however long a token would take.
        self.client.probe(&to_this_machine(url.clone(), "metadata", "false")).map_err(Failure::Absent)?;
        // A CI runner on Azure has the service, and no identity.
        self.client.token_from(&to_this_machine(url, "metadata", "true")).map_err(Failure::Absent)
    }

    fn by_program(
        &self,
        program: &str,
        arguments: &[&str],
        tenant_flag: &str,
        challenge: &Challenge,
    ) -> Result<Token, Failure> {
        let ask = |tenant: &[String]| {
            let mut command = self.client.outside.surroundings.command(program);
            command.args(arguments).args(["--output", "json"]).args(tenant);
            Token::of(&serde_json::from_slice(&self.client.outside.run(command)?).unwrap_or_default())
        };
        // The vault's tenant may be another than the default one, but a managed identity can name none.
        ask(&[format!("{tenant_flag}={}", challenge.tenant)]).or_else(|_| ask(&[])).map_err(Failure::Absent)
    }
}

impl Application<'_> {
    /// `pem` holds the key and its certificate.
    fn sign(&self, pem: &[u8]) -> Result<String> {
        let certificate = CertificateDer::from_pem_slice(pem)
            .map_err(|_| Diagnostic::unsupported("orch reads a certificate only in PEM form"))?;
        let header = json!({"x5t": URL_SAFE_NO_PAD.encode(Sha1::digest(&certificate))});
        let claims = json!({
            "aud": self.token_endpoint.as_str(),
            "iss": self.client_id,
            "sub": self.client_id,
            "jti": format!("{:032x}", rand::random::<u128>()),
            "nbf": jiff::Timestamp::now().as_second(),
        });
        assertion(header, claims, pem)
    }
}
