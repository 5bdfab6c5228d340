//! The token for a Vault: a given one, or that of a login, which is kept alive for the run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value as Json, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Vault;
use super::server::{Product, Server, answer};
use crate::diagnostic::{Diagnostic, Result, mask};
use crate::fetch::web::{Method, Request, Web};
use crate::secret::reference::Reference;

const SERVICE_ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Credential {
    /// Empty for an agent, which needs none.
    Token(String),
    Login(Login),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Login {
    route: String,
    body: String,
}

#[derive(Clone)]
pub(super) struct Token {
    text: String,
    /// Ends the renewals when it is dropped.
    _renewals: Arc<DropGuard>,
}

impl Vault {
    pub(super) fn credential(&self, reference: &Reference) -> Result<Credential> {
        let product = Product::of(reference);
        let variable = |name: &str| product.variable(&self.client.outside, name);
        let setting = |name: &str| reference.parameter(name).or_else(|| variable(&name.to_uppercase()));
        let needed = |name: &str| {
            let variable = format!("{}_{}", product.prefix(), name.to_uppercase());
            setting(name).ok_or_else(|| Diagnostic::new(format!("the login needs `{name}=` or {variable}")))
        };
        let route = |name, usual| format!("auth/{}/login", variable(name).unwrap_or(usual).trim_matches('/'));

        // Other programs read this variable too. A method that vals does not know has left a token behind.
        let usual = variable("AUTH_METHOD").filter(|method| ["approle", "kubernetes", "userpass"].contains(method));
        let (route, body) = match reference.parameter("auth_method").or(usual).unwrap_or("token") {
            "token" => return Ok(Credential::Token(self.given_token(reference)?.trim().to_owned())),
            "approle" => {
                let secret_id = setting("secret_id").unwrap_or_default();
                (
                    route("LOGIN_MOUNT_POINT", "approle"),
                    json!({ "role_id": needed("role_id")?, "secret_id": secret_id }),
                )
            }
            "kubernetes" => {
                let jwt = text_of(reference, variable("KUBERNETES_JWT_TOKEN_PATH").unwrap_or(SERVICE_ACCOUNT_TOKEN))?;
                (route("KUBERNETES_MOUNT_POINT", "kubernetes"), json!({ "role": needed("role_id")?, "jwt": jwt }))
            }
            "userpass" => {
                let password = match setting("password_env") {
                    Some(name) => self.client.needed_variable(name)?.to_owned(),
                    None => text_of(reference, needed("password_file")?)?,
                };
                let user = needed("username")?;
                (format!("{}/{user}", route("LOGIN_MOUNT_POINT", "userpass")), json!({ "password": password }))
            }
            other => {
                return Err(Diagnostic::new(format!("the login method `{other}` is unknown"))
                    .hint("use token, approle, kubernetes or userpass"));
            }
        };
        Ok(Credential::Login(Login { route, body: body.to_string() }))
    }

    fn given_token(&self, reference: &Reference) -> Result<String> {
        let product = Product::of(reference);
        let usual = product.client_variable(&self.client.outside, "TOKEN");
        match (reference.parameter("token_file"), reference.parameter("token_env"), usual) {
            (Some(path), ..) => text_of(reference, path),
            (_, Some(name), _) => self.client.needed_variable(name).map(str::to_owned),
            (.., Some(token)) => Ok(token.to_owned()),
            _ => {
                let at_home = || self.client.outside.home(&format!(".{}-token", product.prefix().to_lowercase()));
                let saved = product.variable(&self.client.outside, "TOKEN_FILE").map(PathBuf::from).or_else(at_home);
                Ok(saved.and_then(|path| text_of(reference, &path.to_string_lossy()).ok()).unwrap_or_default())
            }
        }
    }

    pub(super) fn token(&self, server: &Server, credential: &Credential) -> Result<String> {
        match credential {
            Credential::Token(token) => Ok(token.clone()),
            Credential::Login(login) => {
                let log_in = || self.log_in(server, login).map_err(|error| error.context("the login failed"));
                Ok(self.tokens.get((server.clone(), login.clone()), log_in)?.text)
            }
        }
    }

    fn log_in(&self, server: &Server, Login { route, body }: &Login) -> Result<Token> {
        let request = Request { method: Method::POST, body: body.clone().into(), ..server.request(route, "")? };
        let reply = answer(&request, &self.client.web.send(&request)?)?.unwrap_or_default();
        let text = reply["auth"]["client_token"].as_str();
        let text = text.ok_or_else(|| Diagnostic::new(format!("`{route}` gave no token")))?;
        mask::register(text);

        let renewal =
            Request { method: Method::POST, body: "{}".into(), ..server.request("auth/token/renew-self", text)? };
        let end = CancellationToken::new();
        let renewals = keep_alive(self.client.web.clone(), renewal, time_to_renewal(&reply));
        self.client.outside.runtime.spawn(end.clone().run_until_cancelled_owned(renewals));
        Ok(Token { text: text.to_owned(), _renewals: Arc::new(end.drop_guard()) })
    }

    /// Tells a token that has ended from one that only lacks a right.
    pub(super) fn discard_if_ended(&self, server: &Server, token: &str) -> Result<bool> {
        let has_ended = self.client.web.send(&server.request("auth/token/lookup-self", token)?)?.status == 403;
        if has_ended {
            self.tokens.forget_if(|known| known.text == token);
        }
        Ok(has_ended)
    }
}

/// A secret id may be good for one login only, and helm may well work for longer than its token lasts.
async fn keep_alive(web: Arc<Web>, renewal: Request, mut due_in: Option<Duration>) {
    while let Some(pause) = due_in {
        tokio::time::sleep(pause).await;
        let renewed = web.exchange(&renewal, &|_, _| {}).await.and_then(|reply| answer(&renewal, &reply));
        due_in = time_to_next(pause, renewed);
    }
}

/// After a failure, the token has as long left as the `pause` before it.
fn time_to_next(pause: Duration, renewed: Result<Option<Json>>) -> Option<Duration> {
    match renewed {
        Ok(reply) => reply.as_ref().and_then(time_to_renewal),
        Err(_) => (pause >= Duration::from_secs(1)).then(|| pause / 2),
    }
}

/// Half the token's lifetime, if it can be renewed and is not at its end.
fn time_to_renewal(reply: &Json) -> Option<Duration> {
    let seconds = reply["auth"]["lease_duration"].as_u64().filter(|seconds| *seconds > 1)?;
    (reply["auth"]["renewable"] == true).then(|| Duration::from_secs(seconds) / 2)
}

fn text_of(reference: &Reference, file: &str) -> Result<String> {
    crate::secret::read_text(&reference.folder.join(file))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failed_renewal_is_tried_again_while_the_token_lasts() {
        let renewed = |renewable| Ok(Some(json!({"auth": {"lease_duration": 60, "renewable": renewable}})));
        let failed = || Err(Diagnostic::new("no answer"));
        for (pause, outcome, want) in
            [(8, renewed(true), Some(30)), (8, renewed(false), None), (8, failed(), Some(4)), (0, failed(), None)]
        {
            assert_eq!(time_to_next(Duration::from_secs(pause), outcome), want.map(Duration::from_secs));
        }
    }
}
