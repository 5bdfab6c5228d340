//! Google Cloud Secret Manager.

mod login;

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value as Json;

use super::oauth::{Tokens, below, json_of};
use super::reference::Reference;
use super::{Client, bytes_value};
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::is_true;
use crate::fetch::web::{Reply, Request};
use crate::value::Value;

pub(super) struct Google {
    client: Arc<Client>,
    tokens: Tokens,
}

impl Google {
    pub fn new(client: Arc<Client>) -> Self {
        Self { client, tokens: Tokens::default() }
    }

    pub fn forget_failures(&self) {
        self.tokens.forget_failures();
    }

    pub fn get(&self, reference: &Reference) -> Result<Value> {
        self.client.whole_or_part(reference, &reference.path, || {
            let request = self.access_request(reference)?;
            let reply = self.client.web.send(&request)?;
            // vals takes any failure for absence, and so would deploy the fallback in an outage.
            if let Some(fallback) = fallback(reference).filter(|_| is_absent(&reply)) {
                return Ok(fallback.into());
            }

            let body = json_of(&request, &reply)?;
            let payload = body.get("payload").map(|payload| payload["data"].as_str().unwrap_or_default());
            let mut content = (payload.and_then(|data| STANDARD.decode(data).ok()))
                .ok_or_else(|| Diagnostic::new("the server's reply holds no secret"))?;
            if reference.parameter("trim_nl").is_some_and(is_true) {
                content.pop_if(|last| *last == b'\n');
            }
            Ok(bytes_value(content))
        })
    }

    fn access_request(&self, reference: &Reference) -> Result<Request> {
        let in_usual_project = || Some((self.client.outside.variable("GCP_PROJECT")?, reference.path.as_str()));
        let (project, name) = reference.path.split_once('/').or_else(in_usual_project).ok_or_else(|| {
            Diagnostic::new("it names no project").hint("write `ref+gcpsecrets://PROJECT/NAME`, or set GCP_PROJECT")
        })?;
        let version = format!("{}:access", reference.parameter("version").unwrap_or("latest"));
        let domain = self.client.outside.variable("GOOGLE_CLOUD_UNIVERSE_DOMAIN").unwrap_or("googleapis.com");
        let path = ["v1", "projects", project, "secrets", name, "versions", &version];

        let url = below(&format!("https://secretmanager.{domain}"), &path)?;
        let credentials = self.credentials().map_err(|error| error.context("cannot log in to Google Cloud"))?;
        Ok(Request { credentials, ..Request::get(url) })
    }
}

fn fallback<'a>(reference: &'a Reference) -> Option<&'a str> {
    let is_optional = reference.parameter("optional").is_some_and(is_true);
    if is_optional { Some("") } else { reference.parameters.get("fallback_value").map(String::as_str) }
}

/// There is no such secret or version, or the version is disabled or destroyed.
fn is_absent(reply: &Reply) -> bool {
    let body: Json = serde_json::from_slice(&reply.body).unwrap_or_default();
    // A key that Google cannot use to decrypt the secret fails a precondition too.
    let message = body["error"]["message"].as_str().unwrap_or_default();
    let is_retired = ["is in DISABLED state", "is in DESTROYED state"].iter().any(|state| message.contains(state));
    body["error"]["status"] == "NOT_FOUND" || (body["error"]["status"] == "FAILED_PRECONDITION" && is_retired)
}
