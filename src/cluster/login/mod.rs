//! The credentials for one cluster, renewed when they end or are refused.

mod oidc;
mod plugin;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use super::kubeconfig::{User, pem};
use super::locked;
use super::route::Route;
use crate::diagnostic::{Diagnostic, Result, mask};
use crate::fetch::web::basic;
use crate::fetch::{Identity, Pem, read};
use crate::plan::digest;

/// Files are read again after this long, since a kubelet or an agent may rotate them.
const FILES_LAST: SignedDuration = SignedDuration::from_mins(1);
/// For this long a failure is given again, so that requests under way do not each ask for a login.
pub const FAILURE_LASTS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Credentials {
    pub authorization: Option<String>,
    pub identity: Option<Identity>,
    expires: Option<Timestamp>,
}

impl Credentials {
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.authorization == other.authorization && self.identity == other.identity
    }
}

pub struct Login {
    route: Arc<Route>,
    latest: Arc<Latest>,
    last_given: Mutex<Option<Arc<Credentials>>>,
}

/// With the time of the attempt. It is locked during a renewal, so that one serves all who wait.
type Latest = tokio::sync::Mutex<Option<(Result<Arc<Credentials>>, Instant)>>;

enum Method {
    /// As in client-go, nothing is sent without TLS.
    None,
    Stored,
    Plugin,
    Provider,
}

fn method(route: &Route) -> Method {
    let user = &route.user;
    let has_header = user.token.is_some() || user.token_file.is_some() || user.username.is_some();
    let has_certificate = user.client_certificate.is_some() || user.client_certificate_data.is_some();
    if route.url.scheme() != "https" {
        Method::None
    } else if user.exec.is_some() && !has_header && !has_certificate {
        Method::Plugin
    } else if user.auth_provider.is_some() && !has_header {
        Method::Provider
    } else {
        Method::Stored
    }
}

impl Login {
    /// Contexts that would run the same auth plugin in the same way share what it gives.
    pub fn new(route: Arc<Route>) -> Self {
        static SHARED: LazyLock<Mutex<HashMap<String, Arc<Latest>>>> = LazyLock::new(Mutex::default);
        let latest = match method(&route) {
            Method::Plugin => {
                let call =
                    (&route.user.exec, &route.cluster, &route.surroundings.folder, route.surroundings.variables());
                locked(&SHARED).entry(digest(serde_json::to_string(&call))).or_default().clone()
            }
            _ => Arc::default(),
        };
        Self { route, latest, last_given: Mutex::default() }
    }

    /// What was last in use, which needs no waiting for a renewal. Servers often take it for a while after its end.
    pub fn at_hand(&self) -> Option<Arc<Credentials>> {
        locked(&self.last_given).clone()
    }

    /// Credentials that have not expired. They are new if the latest are those that the server `refused`.
    pub async fn credentials(&self, refused: Option<&Arc<Credentials>>) -> Result<Arc<Credentials>> {
        let credentials = self.current(refused).await?;
        *locked(&self.last_given) = Some(credentials.clone());
        Ok(credentials)
    }

    async fn current(&self, refused: Option<&Arc<Credentials>>) -> Result<Arc<Credentials>> {
        let mut latest = self.latest.lock().await;
        let is_usable = |known: &Arc<Credentials>| {
            known.expires.is_none_or(|end| Timestamp::now() < end)
                && !refused.is_some_and(|one| Arc::ptr_eq(one, known))
        };
        match &*latest {
            Some((Ok(known), _)) if is_usable(known) => return Ok(known.clone()),
            Some((Err(error), when)) if when.elapsed() < FAILURE_LASTS => return Err(error.clone()),
            _ => {}
        }

        let outcome = self.obtain().await.map(Arc::new).map_err(Diagnostic::volatile);
        *latest = Some((outcome.clone(), Instant::now()));
        outcome
    }

    async fn obtain(&self) -> Result<Credentials> {
        let route = &self.route;
        let unusable = |error: Diagnostic| error.context(format_args!("cannot log in to {}", route.label()));
        match method(route) {
            Method::None => Ok(Credentials::default()),
            Method::Stored => stored(&route.user).map_err(unusable),
            Method::Plugin => plugin::run(route).await,
            Method::Provider => {
                let token = oidc::token(route.clone()).await.map_err(unusable)?;
                let identity = identity(&route.user).map_err(unusable)?;
                Ok(Credentials { authorization: Some(bearer(&token.text)), identity, expires: Some(token.expires) })
            }
        }
    }
}

fn bearer(token: &str) -> String {
    // The token of a test cluster may be a plain word, whose mask would garble the output.
    if token.len() >= 16 {
        mask::register(token);
    }
    format!("Bearer {}", token.trim())
}

fn stored(user: &User) -> Result<Credentials> {
    // The file wins, while it can be read.
    let in_file = user.token_file.as_deref().map(read).transpose();
    let in_file = if user.token.is_some() { in_file.unwrap_or_default() } else { in_file? };
    let in_file = in_file.map(|bytes| String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned());
    let token = in_file.filter(|token| !token.trim().is_empty()).or(user.token.clone());

    let password = user.password.as_deref().unwrap_or_default();
    let by_password = || user.username.as_ref().map(|name| basic(name, password).1);
    Ok(Credentials {
        authorization: token.as_deref().map(bearer).or_else(by_password),
        identity: identity(user)?,
        expires: Timestamp::now().checked_add(FILES_LAST).ok(),
    })
}

/// By content, so that a change of the files shows.
fn identity(user: &User) -> Result<Option<Identity>> {
    let data = user.client_certificate_data.as_ref();
    let Some(certificate) = pem("client-certificate-data", data, user.client_certificate.as_deref())? else {
        return Ok(None);
    };
    let key = pem("client-key-data", user.client_key_data.as_ref(), user.client_key.as_deref())?
        .ok_or_else(|| Diagnostic::new("the user has a client certificate, but no `client-key`"))?;
    Ok(Some(Identity {
        certificate: Pem::Text { setting: "client-certificate", content: certificate.content()? },
        key: Pem::Text { setting: "client-key", content: key.content()? },
    }))
}
