//! HashiCorp Vault and OpenBao: their key/value engines 1 and 2, and any other path that answers a read.

mod login;
mod server;

use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value as Json;

use self::login::{Credential, Login, Token};
use self::server::{Server, answer};
use super::reference::{Reference, entry};
use super::{Client, bytes_value};
use crate::cluster::locked;
use crate::diagnostic::{Diagnostic, Result};
use crate::memo::Memo;
use crate::template::Data;
use crate::value::Value;

/// For one read. A token with few uses may be used up by other reads.
const MOST_NEW_LOGINS: u32 = 3;

pub(super) struct Vault {
    client: Arc<Client>,
    tokens: Memo<(Server, Login), Token>,
    /// The mount of the first secret that was read under each top folder.
    mounts: Memo<(Server, Credential, String), Mount>,
    /// The secrets that came with a lease. Each read of their path would issue another, so they last for the run.
    issued: Memo<String, Arc<Mutex<Option<Value>>>>,
}

#[derive(Clone)]
struct Mount {
    path: String,
    versioned: bool,
}

impl Vault {
    pub fn new(client: Arc<Client>) -> Self {
        Self { client, tokens: Memo::default(), mounts: Memo::default(), issued: Memo::default() }
    }

    pub fn forget_failures(&self) {
        self.tokens.forget_failures();
        self.mounts.forget();
    }

    /// Without a fragment, the last part of the path is the key.
    pub fn get(&self, reference: &Reference) -> Result<Value> {
        let secret = |path: &str| {
            let path = path.trim_matches('/');
            self.client.fetched.get(reference.cache_key("map", path), || self.read(reference, path))
        };
        if !reference.fragment.is_empty() {
            return reference.select(&secret(&reference.path)?);
        }
        let Some((path, key)) = reference.path.rsplit_once('/') else {
            return Err(Diagnostic::new("it names no key").hint("write `ref+vault://MOUNT/PATH#/KEY`"));
        };
        let text = Data::from_value(entry(&secret(path)?, key)?).printed()?;
        match reference.parameter("decode").unwrap_or("raw") {
            "raw" => Ok(bytes_value(text)),
            "base64" => STANDARD
                .decode(text.trim_ascii())
                .map(bytes_value)
                .map_err(|_| Diagnostic::new("the value is not in base64")),
            other => Err(Diagnostic::new(format!("`decode={other}` is unknown")).hint("use `raw` or `base64`")),
        }
    }

    fn read(&self, reference: &Reference, path: &str) -> Result<Value> {
        let mut parameters = reference.parameters.clone();
        parameters.remove("decode");
        let issued = self.issued.get(format!("{} {path} {parameters:?}", reference.scheme), || Ok(Arc::default()))?;
        let mut issued = locked(&issued);
        if let Some(secret) = &*issued {
            return Ok(secret.clone());
        }

        let server = self.server(reference)?;
        let credential = self.credential(reference)?;
        let mount = self.mount(&server, &credential, path)?;
        let route = match path.strip_prefix(&mount.path).filter(|_| mount.versioned) {
            Some(inside) => format!("{}data/{inside}", mount.path),
            None => path.to_owned(),
        };
        let reply = self.ask(&server, &credential, &route, reference.parameter("version"))?;
        let secret = match if mount.versioned { &reply["data"]["data"] } else { &reply["data"] } {
            data @ Json::Object(_) => Value::from(data),
            _ => {
                return Err(Diagnostic::new(format!("there is no secret at `{path}`"))
                    .hint("leave `data/` out of the path; the secret may also be deleted"));
            }
        };

        if reply["lease_id"].as_str().is_some_and(|id| !id.is_empty()) {
            *issued = Some(secret.clone());
        }
        Ok(secret)
    }

    fn mount(&self, server: &Server, credential: &Credential, path: &str) -> Result<Mount> {
        let ask = || {
            let reply = self.ask(server, credential, &format!("sys/internal/ui/mounts/{path}"), None)?;
            let data = &reply["data"];
            Ok(Mount {
                path: data["path"].as_str().unwrap_or_default().to_owned(),
                versioned: data["options"]["version"] == "2",
            })
        };
        let top = path.split('/').next().unwrap_or_default().to_owned();
        let mut asked = false;
        let known = self.mounts.get((server.clone(), credential.clone(), top), || {
            asked = true;
            ask()
        });
        if asked || known.as_ref().is_ok_and(|mount| path.starts_with(&mount.path)) { known } else { ask() }
    }

    /// Null if there is nothing at `route`. A login whose token has ended is made anew.
    fn ask(&self, server: &Server, credential: &Credential, route: &str, version: Option<&str>) -> Result<Json> {
        let mut logins_left = MOST_NEW_LOGINS;
        loop {
            let token = self.token(server, credential)?;
            let mut request = server.request(route, &token)?;
            if let Some(version) = version {
                request.url.query_pairs_mut().append_pair("version", version);
            }
            let reply = self.client.web.send(&request)?;

            let may_log_in = reply.status == 403 && matches!(credential, Credential::Login(_)) && logins_left > 0;
            if !may_log_in || !self.discard_if_ended(server, &token)? {
                return Ok(answer(&request, &reply)?.unwrap_or_default());
            }
            logins_left -= 1;
        }
    }
}
