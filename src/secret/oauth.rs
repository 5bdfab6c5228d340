//! What the logins to Google and Azure share: OAuth 2 access tokens, and signed assertions.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use rustls::SignatureScheme;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value as Json;

use super::Client;
use crate::diagnostic::{Diagnostic, Result, mask};
use crate::fetch::retry::Persistence;
use crate::fetch::transport::Via;
use crate::fetch::web::{Reply, Request, Url, parse_url};
use crate::memo::Memo;

/// A token is given up so long before its end.
const MARGIN: SignedDuration = SignedDuration::from_secs(60);
/// Of a token that states none.
const ASSUMED_LIFETIME: i64 = 300;
const ASSERTION_LIFETIME: i64 = 600;
/// A machine's own service answers at once, if there is one.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Token {
    pub text: String,
    ends: Timestamp,
}

impl Token {
    /// Reads the replies of token endpoints, of the machines' services, and of Azure's programs.
    pub fn of(reply: &Json) -> Result<Self> {
        let text = ["access_token", "accessToken", "token"].iter().find_map(|key| reply[key].as_str());
        let text = text.ok_or_else(|| Diagnostic::new("the login gave no token"))?;
        mask::register(text);

        let number = |key: &str| reply[key].as_i64().or_else(|| reply[key].as_str()?.parse().ok());
        let after = |seconds| Timestamp::now().checked_add(SignedDuration::from_secs(seconds)).ok();
        let ends = (number("expires_on").and_then(|second| Timestamp::from_second(second).ok()))
            .or_else(|| reply["expireTime"].as_str()?.parse().ok())
            .or_else(|| after(number("expires_in").unwrap_or(ASSUMED_LIFETIME)));
        Ok(Self { text: text.to_owned(), ends: ends.unwrap_or_default() })
    }
}

/// By what they are good for.
#[derive(Default)]
pub(super) struct Tokens(Memo<String, Token>);

impl Tokens {
    pub fn get(&self, purpose: String, log_in: impl FnOnce() -> Result<Token>) -> Result<String> {
        self.0.forget_if(|token| Timestamp::now().duration_until(token.ends) < MARGIN);
        Ok(self.0.get(purpose, log_in)?.text)
    }

    pub fn forget_failures(&self) {
        self.0.forget_failures();
    }
}

impl Client {
    pub(super) fn token_from(&self, request: &Request) -> Result<Token> {
        Token::of(&json_of(request, &self.web.send(request)?)?)
    }

    /// Fails soon if this machine has no such service.
    pub(super) fn probe(&self, request: &Request) -> Result<Reply> {
        self.web.send(&Request { silence: PROBE_TIMEOUT, persistence: Persistence::None, ..request.clone() })
    }
}

pub(super) fn form(address: &str, fields: &[(&str, &str)]) -> Result<Request> {
    Ok(Request::get(parse_url(address)?).posting_form(fields))
}

/// A request to a service of the machine itself, which no proxy can reach.
pub(super) fn to_this_machine(url: Url, header: &'static str, value: &str) -> Request {
    Request { via: Via::Direct, credentials: vec![(header.into(), value.to_owned())], ..Request::get(url) }
}

/// `base` with `segments` added to its path, each of them escaped.
pub(super) fn below(base: &str, segments: &[&str]) -> Result<Url> {
    let mut url = parse_url(base)?;
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    Ok(url)
}

/// The body of a successful reply. A refusal has the server's reason as its note.
pub(super) fn json_of(request: &Request, reply: &Reply) -> Result<Json> {
    let body = serde_json::from_slice::<Json>(&reply.body);
    if reply.status.is_success() {
        return body.map_err(|_| Diagnostic::new("the server's reply is not JSON"));
    }
    let body = body.unwrap_or_default();
    let reasons = [&body["error"]["message"], &body["error_description"], &body["error"]];
    Err(request.refusal(reply.status).note(reasons.into_iter().find_map(Json::as_str).unwrap_or_default()))
}

/// A JSON Web Token that is valid from now on, signed with the RSA key in `pem`.
pub(super) fn assertion(mut header: Json, mut claims: Json, pem: &[u8]) -> Result<String> {
    let now = Timestamp::now().as_second();
    header["alg"] = "RS256".into();
    header["typ"] = "JWT".into();
    claims["iat"] = now.into();
    claims["exp"] = (now + ASSERTION_LIFETIME).into();
    let content = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");

    let key = PrivateKeyDer::from_pem_slice(pem).ok().and_then(|key| any_supported_type(&key).ok());
    let signer = key.and_then(|key| key.choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256]));
    let signature = signer.and_then(|signer| signer.sign(content.as_bytes()).ok());
    let signature =
        signature.ok_or_else(|| Diagnostic::new("it holds no RSA key of at least 2048 bits in PEM form"))?;
    Ok(format!("{content}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
