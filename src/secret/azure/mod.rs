//! Azure Key Vault.

mod login;

use std::sync::Arc;

use super::Client;
use super::oauth::{Tokens, below, json_of};
use super::reference::Reference;
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::web::{Request, Url, bearer, parse_challenge, parse_url};
use crate::memo::Memo;
use crate::value::Value;

const API_VERSION: &str = "api-version=7.5";

pub(super) struct Azure {
    client: Arc<Client>,
    tokens: Tokens,
    /// By the address of the vault.
    challenges: Memo<String, Challenge>,
}

/// What a vault wants a token for.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Challenge {
    /// Such as `https://vault.azure.net`. Each of Azure's clouds has its own.
    resource: String,
    tenant: String,
}

impl Azure {
    pub fn new(client: Arc<Client>) -> Self {
        Self { client, tokens: Tokens::default(), challenges: Memo::default() }
    }

    pub fn forget_failures(&self) {
        self.tokens.forget_failures();
        self.challenges.forget_failures();
    }

    pub fn get(&self, reference: &Reference) -> Result<Value> {
        let url = secret_address(&reference.path)?;
        self.client.whole_or_part(reference, url.as_str(), || {
            let mut request = Request::get(url.clone());
            let challenge = self.challenges.get(url.origin().ascii_serialization(), || self.challenge_to(&request))?;
            let token = self.tokens.get(format!("azure {challenge:?}"), || self.token(&challenge));
            request.credentials = vec![bearer(&token.map_err(|error| error.context("cannot log in to Azure"))?)];

            let secret = json_of(&request, &self.client.web.send(&request)?)?;
            secret["value"].as_str().map(Value::from).ok_or_else(|| Diagnostic::new("the secret has no value"))
        })
    }

    fn challenge_to(&self, request: &Request) -> Result<Challenge> {
        let reply = self.client.web.send(request)?;
        let header = reply.headers.get("www-authenticate").and_then(|header| header.to_str().ok());
        Challenge::parse(header.ok_or_else(|| request.refusal(reply.status))?, &request.url)
    }
}

impl Challenge {
    /// A server gets no token that is good for a domain which it is no part of.
    fn parse(header: &str, vault: &Url) -> Result<Self> {
        let (_, parameters) = parse_challenge(header);
        let first = |names: [&str; 2]| names.iter().find_map(|name| parameters.get(*name).copied()).unwrap_or_default();
        let resource = first(["scope", "resource"]).trim_end_matches("/.default");
        let domain = parse_url(resource).ok().and_then(|url| url.host_str().map(|host| format!(".{host}")));
        if !domain.zip(vault.host_str()).is_some_and(|(domain, host)| host.ends_with(&domain)) {
            return Err(Diagnostic::new(format!(
                "the server asks for a token for `{resource}`, which it is no part of"
            ))
            .hint("check the name of the vault"));
        }

        let tenant = first(["authorization", "authorization_uri"]).split('/').nth(3).unwrap_or_default();
        Ok(Self { resource: resource.to_owned(), tenant: tenant.to_owned() })
    }
}

fn secret_address(path: &str) -> Result<Url> {
    let parts: Vec<&str> = path.strip_suffix('/').unwrap_or(path).split('/').collect();
    let ([vault, secret @ ..], 2..=3, false) = (parts.as_slice(), parts.len(), parts.contains(&"")) else {
        return Err(Diagnostic::new("its path has the wrong form").hint("write `VAULT/NAME` or `VAULT/NAME/VERSION`"));
    };
    let domain = if vault.contains('.') { "" } else { ".vault.azure.net" };
    let mut url = below(&format!("https://{vault}{domain}/secrets"), secret)?;
    url.set_query(Some(API_VERSION));
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_names_a_vault_a_secret_and_perhaps_a_version() {
        for (path, expected) in [
            ("team/db", Some("https://team.vault.azure.net/secrets/db?api-version=7.5")),
            ("team.vault.azure.cn/db/1f/", Some("https://team.vault.azure.cn/secrets/db/1f?api-version=7.5")),
            ("team", None),
            ("/db", None),
            ("team/db/1f/more", None),
        ] {
            assert_eq!(secret_address(path).ok().as_ref().map(Url::as_str), expected, "{path}");
        }
    }

    #[test]
    fn only_a_vault_within_the_resources_domain_gets_a_token() {
        let header = r#"Bearer authorization="https://login.example/tenant-1", resource="https://vault.azure.net""#;
        let expected = Challenge { resource: "https://vault.azure.net".into(), tenant: "tenant-1".into() };
        for (host, is_accepted) in [("a.vault.azure.net", true), ("avault.azure.net", false), ("a.example", false)] {
            let challenge = Challenge::parse(header, &parse_url(&format!("https://{host}")).unwrap());
            assert_eq!(challenge.ok(), is_accepted.then(|| expected.clone()), "{host}");
        }
    }
}
