//! HashiCorp Vault: its key/value engines 1 and 2, and any other path that answers a read.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value as Json, json};

use super::reference::{Reference, entry};
use super::{Secrets, bytes_value};
use crate::diagnostic::{Diagnostic, Result, mask};
use crate::fetch::transport::Via;
use crate::fetch::web::{Header, Method, Redirects, Request, parse_url};
use crate::fetch::{Identity, Pem, Tls, is_true, read};
use crate::memo::Memo;
use crate::template::Data;
use crate::value::Value;

const DEFAULT_ADDRESS: &str = "https://127.0.0.1:8200";
const SERVICE_ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

#[derive(Clone, PartialEq, Eq, Hash)]
struct Server {
    address: String,
    /// The namespace, and those of `VAULT_HEADERS`.
    headers: Vec<Header>,
    tls: Tls,
    via: Via,
    follows_redirects: bool,
}

/// The path and body of a login.
type Login = (String, String);

#[derive(Default)]
pub(super) struct Sessions {
    tokens: Memo<(Server, Login), String>,
    /// The mount of the first secret that was read under each top folder.
    mounts: Memo<(Server, String, String), Mount>,
}

#[derive(Clone)]
struct Mount {
    path: String,
    versioned: bool,
}

impl Sessions {
    pub fn forget_failures(&self) {
        self.tokens.forget_failures();
        self.mounts.forget();
    }
}

impl Secrets {
    /// Without a fragment, the last part of the path is the key.
    pub(super) fn vault(&self, reference: &Reference) -> Result<Value> {
        let secret = |path: &str| {
            self.fetched.get(reference.cache_key("map", path), || self.read_vault(reference, path.trim_matches('/')))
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

    fn read_vault(&self, reference: &Reference, path: &str) -> Result<Value> {
        let server = self.vault_server(reference)?;
        let token = self.vault_token(reference, &server)?;
        let mount = self.mount(&server, &token, path)?;
        let route = match path.strip_prefix(&mount.path).filter(|_| mount.versioned) {
            Some(inside) => format!("{}data/{inside}", mount.path),
            None => path.to_owned(),
        };
        let mut request = request(&server, &route, &token)?;
        if let Some(version) = reference.parameter("version") {
            request.url.query_pairs_mut().append_pair("version", version);
        }
        let reply = self.ask_vault(&request)?.unwrap_or_default();
        match if mount.versioned { &reply["data"]["data"] } else { &reply["data"] } {
            data @ Json::Object(_) => Ok(data.into()),
            _ => Err(Diagnostic::new(format!("Vault has no secret at `{path}`"))
                .hint("leave `data/` out of the path; the secret may also be deleted")),
        }
    }

    fn mount(&self, server: &Server, token: &str, path: &str) -> Result<Mount> {
        let ask = || {
            let reply = self
                .ask_vault(&request(server, &format!("sys/internal/ui/mounts/{path}"), token)?)?
                .unwrap_or_default();
            let data = &reply["data"];
            Ok(Mount {
                path: data["path"].as_str().unwrap_or_default().to_owned(),
                versioned: data["options"]["version"] == "2",
            })
        };
        let top = path.split('/').next().unwrap_or_default().to_owned();
        let mut asked = false;
        let known = self.vault.mounts.get((server.clone(), token.to_owned(), top), || {
            asked = true;
            ask()
        });
        if asked || known.as_ref().is_ok_and(|mount| path.starts_with(&mount.path)) { known } else { ask() }
    }

    fn vault_server(&self, reference: &Reference) -> Result<Server> {
        let variable = |name| self.outside.variable(name);
        let proto = reference.parameter("proto").unwrap_or("https");
        let by_host = reference.parameter("host").map(|host| format!("{proto}://{host}"));
        let named = reference.parameter("address").or(by_host.as_deref()).or(variable("VAULT_ADDR"));
        // vals does not check the certificate of a Vault on this machine, such as a forwarded port.
        let on_loopback = parse_url(named.unwrap_or_default()).is_ok_and(|url| url.host_str() == Some("127.0.0.1"));
        let mut tls = self.vault_tls();
        tls.insecure |= on_loopback && variable("VAULT_AGENT_ADDR").is_none();

        let address = variable("VAULT_AGENT_ADDR").or(named).unwrap_or(DEFAULT_ADDRESS).trim_end_matches('/');
        let proxy = variable("VAULT_PROXY_ADDR").or(variable("VAULT_HTTP_PROXY"));
        let (address, via) = match address.strip_prefix("unix://") {
            Some(socket) => ("http://localhost", Via::Socket(socket.into())),
            None => (address, proxy.map_or(Via::Environment, |proxy| Via::Proxy(proxy.to_owned()))),
        };

        let extra: BTreeMap<String, String> = serde_json::from_str(variable("VAULT_HEADERS").unwrap_or("{}"))
            .map_err(|_| Diagnostic::new("VAULT_HEADERS is not a JSON map of strings"))?;
        let mut headers: Vec<Header> = extra.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let namespace = reference.setting("namespace", "VAULT_NAMESPACE");
        headers.extend(namespace.map(|namespace| ("x-vault-namespace".into(), namespace.to_owned())));

        let follows_redirects = !variable("VAULT_DISABLE_REDIRECTS").is_some_and(is_true);
        Ok(Server { address: address.to_owned(), headers, tls, via, follows_redirects })
    }

    fn vault_tls(&self) -> Tls {
        let variable = |name| self.outside.variable(name);
        let file = |name| variable(name).map(|path| self.outside.surroundings.folder.join(path));
        let setting = "VAULT_CACERT_BYTES";
        let inline = variable(setting).map(|text| Pem::Text { setting, content: text.into() });
        let in_folder = || {
            let pattern = format!("{}/**/*", glob::Pattern::escape(&file("VAULT_CAPATH")?.to_string_lossy()));
            Some(glob::glob(&pattern).ok()?.flatten().filter(|path| path.is_file()).map(Pem::File).collect())
        };
        let single = file("VAULT_CACERT").map(Pem::File).or(inline);
        Tls {
            authorities: single.map(|pem| vec![pem]).or_else(in_folder).unwrap_or_default(),
            identity: file("VAULT_CLIENT_CERT").zip(file("VAULT_CLIENT_KEY")).map(Identity::of_files),
            server_name: variable("VAULT_TLS_SERVER_NAME").map(str::to_owned),
            insecure: variable("VAULT_SKIP_VERIFY").is_some_and(is_true),
            ..Tls::default()
        }
    }

    fn vault_token(&self, reference: &Reference, server: &Server) -> Result<String> {
        let variable = |name: &str| self.outside.variable(name);
        let named = |name: &str| {
            variable(name).map(str::to_owned).ok_or_else(|| Diagnostic::new(format!("the variable {name} is not set")))
        };
        let file = |path: &str| {
            read(&reference.folder.join(path)).map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned())
        };
        let needed = |name: &str, variable: &str| {
            reference
                .setting(name, variable)
                .ok_or_else(|| Diagnostic::new(format!("the login needs `{name}=` or {variable}")))
        };
        let route = |variable_name, default| {
            format!("auth/{}/login", variable(variable_name).unwrap_or(default).trim_matches('/'))
        };
        // Other programs read this variable too. A method that vals does not know has left a token behind.
        let usual =
            variable("VAULT_AUTH_METHOD").filter(|method| ["approle", "kubernetes", "userpass"].contains(method));
        let (route, body) = match reference.parameter("auth_method").or(usual).unwrap_or("token") {
            "token" => {
                let token = match (
                    reference.parameter("token_file"),
                    reference.parameter("token_env"),
                    variable("VAULT_TOKEN"),
                ) {
                    (Some(path), ..) => file(path)?,
                    (_, Some(name), _) => named(name)?,
                    (.., Some(token)) => token.to_owned(),
                    // A Vault agent needs no token.
                    _ => {
                        let saved = variable("VAULT_TOKEN_FILE")
                            .map(PathBuf::from)
                            .or_else(|| self.outside.home(".vault-token"));
                        saved.and_then(|path| file(&path.to_string_lossy()).ok()).unwrap_or_default()
                    }
                };
                return Ok(token.trim().to_owned());
            }
            "approle" => {
                let secret_id = reference.setting("secret_id", "VAULT_SECRET_ID").unwrap_or_default();
                (
                    route("VAULT_LOGIN_MOUNT_POINT", "approle"),
                    json!({ "role_id": needed("role_id", "VAULT_ROLE_ID")?, "secret_id": secret_id }),
                )
            }
            "kubernetes" => {
                let jwt = file(variable("VAULT_KUBERNETES_JWT_TOKEN_PATH").unwrap_or(SERVICE_ACCOUNT_TOKEN))?;
                (
                    route("VAULT_KUBERNETES_MOUNT_POINT", "kubernetes"),
                    json!({ "role": needed("role_id", "VAULT_ROLE_ID")?, "jwt": jwt }),
                )
            }
            "userpass" => {
                let password = match reference.setting("password_env", "VAULT_PASSWORD_ENV") {
                    Some(name) => named(name)?,
                    None => file(needed("password_file", "VAULT_PASSWORD_FILE")?)?,
                };
                let user = needed("username", "VAULT_USERNAME")?;
                (format!("{}/{user}", route("VAULT_LOGIN_MOUNT_POINT", "userpass")), json!({ "password": password }))
            }
            other => {
                return Err(Diagnostic::new(format!("the login method `{other}` is unknown"))
                    .hint("use token, approle, kubernetes or userpass"));
            }
        };
        self.vault.tokens.get((server.clone(), (route.clone(), body.to_string())), || {
            let login = Request { method: Method::POST, body: body.to_string().into(), ..request(server, &route, "")? };
            let reply = self.ask_vault(&login).map_err(|error| error.context("the login failed"))?.unwrap_or_default();
            let token = reply["auth"]["client_token"]
                .as_str()
                .ok_or_else(|| Diagnostic::new(format!("Vault gave no token at `{route}`")))?;
            mask::register(token);
            Ok(token.to_owned())
        })
    }

    /// The reply, or None if there is nothing at that path.
    fn ask_vault(&self, request: &Request) -> Result<Option<Json>> {
        let reply = self.web.send(request)?;
        let body = serde_json::from_slice::<Json>(&reply.body);
        match (reply.status.as_u16(), body) {
            (404 | 204, _) => Ok(None),
            (200, Ok(body)) => Ok(Some(body)),
            (200, Err(_)) => {
                Err(Diagnostic::new("the server's reply is not JSON").hint("check that the address is that of Vault"))
            }
            (_, body) => {
                let body = body.unwrap_or_default();
                let reasons: Vec<&str> =
                    body["errors"].as_array().into_iter().flatten().filter_map(Json::as_str).collect();
                Err(request.refusal(reply.status).note(reasons.join("\n")))
            }
        }
    }
}

fn request(server: &Server, route: &str, token: &str) -> Result<Request> {
    let mut url = parse_url(&server.address)?;
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().push("v1").extend(route.split('/'));
    }
    // A standby sends its clients on to the active server.
    let redirects =
        if server.follows_redirects { Redirects::PassCredentialsSafely } else { Redirects::KeepCredentialsHome };
    let mut request = Request { tls: server.tls.clone(), via: server.via.clone(), redirects, ..Request::get(url) };
    request.headers.push(("x-vault-request".into(), "true".to_owned()));
    request.credentials.extend(server.headers.clone());
    request.credentials.extend((!token.is_empty()).then(|| ("x-vault-token".into(), token.to_owned())));
    Ok(request)
}
