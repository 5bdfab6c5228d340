//! Which Vault or OpenBao a reference means, and how it is reached.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::Vault;
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::transport::Via;
use crate::fetch::web::{Header, Redirects, Reply, Request, parse_url};
use crate::fetch::{Identity, Outside, Pem, Tls, is_true};
use crate::secret::reference::Reference;

const DEFAULT_ADDRESS: &str = "https://127.0.0.1:8200";

/// The two have one API, and differ in the names of their variables.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Product {
    Vault,
    OpenBao,
}

impl Product {
    pub fn of(reference: &Reference) -> Self {
        if reference.scheme == "openbao" { Self::OpenBao } else { Self::Vault }
    }

    pub fn prefix(self) -> &'static str {
        if self == Self::Vault { "VAULT" } else { "BAO" }
    }

    /// One that vals itself reads, named without its prefix.
    pub fn variable<'a>(self, outside: &'a Outside, name: &str) -> Option<&'a str> {
        outside.variable(&format!("{}_{name}", self.prefix()))
    }

    /// One that the product's own client reads. OpenBao's also takes those of Vault.
    pub fn client_variable<'a>(self, outside: &'a Outside, name: &str) -> Option<&'a str> {
        self.variable(outside, name).or_else(|| Self::Vault.variable(outside, name))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Server {
    address: String,
    /// The namespace, and those of `VAULT_HEADERS`.
    headers: Vec<Header>,
    tls: Tls,
    via: Via,
    follows_redirects: bool,
}

impl Vault {
    pub(super) fn server(&self, reference: &Reference) -> Result<Server> {
        let product = Product::of(reference);
        let variable = |name| product.client_variable(&self.client.outside, name);
        let proto = reference.parameter("proto").unwrap_or("https");
        let by_host = reference.parameter("host").map(|host| format!("{proto}://{host}"));
        let named =
            reference.parameter("address").or(by_host.as_deref()).or(product.variable(&self.client.outside, "ADDR"));
        // vals does not check the certificate of a Vault on this machine, such as a forwarded port.
        let on_loopback = parse_url(named.unwrap_or_default()).is_ok_and(|url| url.host_str() == Some("127.0.0.1"));
        let mut tls = self.tls(product);
        tls.insecure |= on_loopback && variable("AGENT_ADDR").is_none();

        let address =
            variable("AGENT_ADDR").or(named).or(variable("ADDR")).unwrap_or(DEFAULT_ADDRESS).trim_end_matches('/');
        let proxy = variable("PROXY_ADDR").or(variable("HTTP_PROXY"));
        let (address, via) = match address.strip_prefix("unix://") {
            Some(socket) => ("http://localhost", Via::Socket(socket.into())),
            None => (address, proxy.map_or(Via::Environment, |proxy| Via::Proxy(proxy.to_owned()))),
        };

        let listed = variable("HEADERS").filter(|_| product == Product::Vault);
        let extra: BTreeMap<String, String> = serde_json::from_str(listed.unwrap_or("{}"))
            .map_err(|_| Diagnostic::new("VAULT_HEADERS is not a JSON map of strings"))?;
        let mut headers: Vec<Header> = extra.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let namespace = reference.parameter("namespace").or(variable("NAMESPACE"));
        headers.extend(namespace.map(|namespace| ("x-vault-namespace".into(), namespace.to_owned())));

        let follows_redirects = !variable("DISABLE_REDIRECTS").is_some_and(is_true);
        Ok(Server { address: address.to_owned(), headers, tls, via, follows_redirects })
    }

    fn tls(&self, product: Product) -> Tls {
        let variable = |name| product.client_variable(&self.client.outside, name);
        let file = |name| variable(name).map(|path| self.client.outside.surroundings.folder.join(path));
        let setting = if product == Product::Vault { "VAULT_CACERT_BYTES" } else { "BAO_CACERT_BYTES" };
        let inline = variable("CACERT_BYTES").map(|text| Pem::Text { setting, content: text.into() });
        let in_folder = || {
            let pattern = format!("{}/**/*", glob::Pattern::escape(&file("CAPATH")?.to_string_lossy()));
            Some(glob::glob(&pattern).ok()?.flatten().filter(|path| path.is_file()).map(Pem::File).collect())
        };
        let single = file("CACERT").map(Pem::File).or(inline);
        Tls {
            authorities: single.map(|pem| vec![pem]).or_else(in_folder).unwrap_or_default(),
            identity: file("CLIENT_CERT").zip(file("CLIENT_KEY")).map(Identity::of_files),
            server_name: variable("TLS_SERVER_NAME").map(str::to_owned),
            insecure: variable("SKIP_VERIFY").is_some_and(is_true),
            ..Tls::default()
        }
    }
}

impl Server {
    pub fn request(&self, route: &str, token: &str) -> Result<Request> {
        let mut url = parse_url(&self.address)?;
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(route.split('/'));
        }
        // A standby sends its clients on to the active server.
        let redirects =
            if self.follows_redirects { Redirects::PassCredentialsSafely } else { Redirects::KeepCredentialsHome };
        let mut request = Request { tls: self.tls.clone(), via: self.via.clone(), redirects, ..Request::get(url) };
        request.headers.push(("x-vault-request".into(), "true".to_owned()));
        request.credentials.extend(self.headers.clone());
        request.credentials.extend((!token.is_empty()).then(|| ("x-vault-token".into(), token.to_owned())));
        Ok(request)
    }
}

/// The body of the reply, or None if there is nothing at that path.
pub(super) fn answer(request: &Request, reply: &Reply) -> Result<Option<Json>> {
    let body = serde_json::from_slice::<Json>(&reply.body);
    match (reply.status.as_u16(), body) {
        (404 | 204, _) => Ok(None),
        (200, Ok(body)) => Ok(Some(body)),
        (200, Err(_)) => {
            Err(Diagnostic::new("the server's reply is not JSON").hint("check that the address is that of Vault"))
        }
        (_, body) => {
            let body = body.unwrap_or_default();
            let reasons: Vec<&str> = body["errors"].as_array().into_iter().flatten().filter_map(Json::as_str).collect();
            Err(request.refusal(reply.status).note(reasons.join("\n")))
        }
    }
}
