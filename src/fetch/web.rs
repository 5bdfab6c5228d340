//! HTTP with timeouts, bounded retries, proxies, and credentials that stay with their host.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
pub use http::Method;
use http::header::{HeaderMap, LOCATION, RETRY_AFTER};
use http::{Response, StatusCode};
use hyper::body::{Body, Incoming};
use percent_encoding::percent_decode_str;
use url::Origin;
pub use url::Url;

use super::transport::{Fault, FaultKind, PATIENCE, Transport, Via, next_chunk, within};
use super::{Outside, Tls};
use crate::diagnostic::{Diagnostic, Result, limits, mask};
use crate::memo::Memo;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a server may stay silent.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const RETRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const REDIRECTS: usize = 10;

pub type Header = (Cow<'static, str>, String);

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: Vec<Header>,
    /// Headers that only the scheme, host and port of `url` may see.
    pub credentials: Vec<Header>,
    pub redirects: Redirects,
    pub body: Vec<u8>,
    pub tls: Tls,
    pub via: Via,
    /// The most bytes to accept.
    pub limit: u64,
}

/// Which other servers a redirect may take the credentials to.
#[derive(Clone, Copy, PartialEq)]
pub enum Redirects {
    KeepCredentialsHome,
    /// Any, unless the redirect gives up TLS.
    PassCredentialsSafely,
    PassCredentials,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub fn parse_url(text: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(Diagnostic::new(format!("`{}` is not a web address", redacted(text)))
            .hint("it must start with https:// or http://")),
    }
}

/// An address without its login and query, either of which may be secret.
pub fn redacted(address: &str) -> String {
    let address = address.split('?').next().unwrap_or_default();
    let Some((scheme, rest)) = address.split_once("://") else { return address.to_owned() };
    let login = rest.split('/').next().and_then(|authority| authority.rfind('@')).map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[login..])
}

pub fn basic(user: &str, password: &str) -> Header {
    mask::register(password);
    ("authorization".into(), format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
}

impl Request {
    /// A login in the address becomes a credential.
    pub fn get(mut url: Url) -> Self {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        let login = (!url.username().is_empty() || url.password().is_some())
            .then(|| basic(&decoded(url.username()), &decoded(url.password().unwrap_or_default())));
        let _ = (url.set_username(""), url.set_password(None));
        Self {
            method: Method::GET,
            url,
            headers: Vec::new(),
            credentials: login.into_iter().collect(),
            redirects: Redirects::KeepCredentialsHome,
            body: Vec::new(),
            tls: Tls::default(),
            via: Via::default(),
            limit: limits::FILE_SIZE as u64,
        }
    }

    /// Says that the server gave `status` in place of what was asked for.
    pub fn refusal(&self, status: StatusCode) -> Diagnostic {
        let error = Diagnostic::new(format!("{} answered {status}", redacted(self.url.as_str())));
        match status.as_u16() {
            401 | 403 if self.credentials.is_empty() => error.hint("it may need a login"),
            401 | 403 => error.hint("check the login and its rights"),
            _ => error,
        }
    }
}

/// Where a body goes. It starts again when a request is repeated.
pub trait Sink: Write {
    fn restart(&mut self) -> std::io::Result<()>;
}

impl Sink for Vec<u8> {
    fn restart(&mut self) -> std::io::Result<()> {
        self.clear();
        Ok(())
    }
}

impl Sink for std::fs::File {
    fn restart(&mut self) -> std::io::Result<()> {
        self.set_len(0).and_then(|()| std::io::Seek::rewind(self))
    }
}

/// Told the bytes so far, and the total if it is known.
pub type OnBytes<'a> = &'a dyn Fn(u64, Option<u64>);

enum Failure {
    Passing(Diagnostic),
    Final(Diagnostic),
}

pub struct Web {
    outside: Outside,
    transports: Memo<(Tls, Via), Transport>,
    /// The servers whose last request went well. Those are waited for, since their address is right.
    proven: Mutex<HashSet<Origin>>,
    retries: Option<u32>,
}

/// The pause after a failed attempt under `--repo-retries`: 1 s after the first, and then doubling.
pub fn long_pause(attempt: u32) -> Duration {
    (Duration::from_secs(1) * 2u32.saturating_pow(attempt - 1)).min(LONGEST_PAUSE)
}

impl Web {
    pub fn new(outside: Outside) -> Self {
        Self { outside, transports: Memo::default(), proven: Mutex::default(), retries: None }
    }

    /// Takes that many retries with long pauses, in place of a few with short ones.
    pub fn with_retries(self, retries: Option<u32>) -> Self {
        Self { retries, ..self }
    }

    fn proven(&self) -> MutexGuard<'_, HashSet<Origin>> {
        self.proven.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Any status is a reply.
    pub fn send(&self, request: &Request) -> Result<Reply> {
        let mut body = Vec::new();
        let (status, headers) = self.stream(request, &mut body, &|_, _| {})?;
        Ok(Reply { status, headers, body })
    }

    /// The body of a successful reply.
    pub fn bytes(&self, request: &Request) -> Result<Vec<u8>> {
        let reply = self.send(request)?;
        if reply.status.is_success() { Ok(reply.body) } else { Err(request.refusal(reply.status)) }
    }

    pub fn stream(&self, request: &Request, sink: &mut dyn Sink, on_bytes: OnBytes) -> Result<(StatusCode, HeaderMap)> {
        let server = request.url.origin();
        let mut first_failed = None;
        let mut attempt = 0;
        loop {
            attempt += 1;
            let outcome = self.attempt(request, sink, on_bytes);
            let may_pass = match &outcome {
                Ok((status, _)) => matches!(status.as_u16(), 408 | 412 | 429 | 500 | 502..=504),
                Err(failure) => matches!(failure, Failure::Passing(_)),
            };
            let is_recent = first_failed.get_or_insert_with(Instant::now).elapsed() < PATIENCE;
            let is_awaited = self.retries.is_none() && is_recent && self.proven().contains(&server);
            if !may_pass || attempt > self.retries.unwrap_or(RETRIES) && !is_awaited {
                if outcome.is_ok() && !may_pass {
                    self.proven().insert(server);
                } else {
                    self.proven().remove(&server);
                }
                return outcome.map_err(|(Failure::Passing(error) | Failure::Final(error))| error);
            }

            let asked = outcome.ok().and_then(|(_, headers)| headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok());
            let own = match self.retries {
                Some(_) => long_pause(attempt),
                None => (FIRST_PAUSE * (1 << (attempt - 1).min(RETRIES))).mul_f64(rand::random_range(0.5..1.0)),
            };
            let pause = asked.map_or(own, Duration::from_secs).max(FIRST_PAUSE / 2);
            tracing::debug!("trying {} again in {pause:.1?}", redacted(request.url.as_str()));
            self.outside.wait(async {
                tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
                Ok(())
            })?;
        }
    }

    fn attempt(
        &self,
        request: &Request,
        sink: &mut dyn Sink,
        on_bytes: OnBytes,
    ) -> Result<(StatusCode, HeaderMap), Failure> {
        let mut response = self.follow(request)?;
        let unwritable = |error| Failure::Final(Diagnostic::new(format!("cannot store a download: {error}")));
        sink.restart().map_err(unwritable)?;
        let total = response.body().size_hint().exact();
        let mut done = 0;
        while let Some(chunk) = self.wait(&request.url, next_chunk(response.body_mut()))? {
            done += chunk.len() as u64;
            if done > request.limit {
                let message = format!(
                    "{} sends more than the limit of {} MiB",
                    redacted(request.url.as_str()),
                    request.limit >> 20
                );
                return Err(Failure::Final(Diagnostic::new(message)));
            }
            sink.write_all(&chunk).map_err(unwritable)?;
            on_bytes(done, total);
        }
        Ok((response.status(), response.headers().clone()))
    }

    fn follow(&self, request: &Request) -> Result<Response<Incoming>, Failure> {
        let mut url = request.url.clone();
        for _ in 0..=REDIRECTS {
            let is_home = stays_home(&request.url, &url);
            let trusted = match request.redirects {
                Redirects::KeepCredentialsHome => is_home,
                Redirects::PassCredentialsSafely => url.scheme() == "https" || request.url.scheme() == "http",
                Redirects::PassCredentials => true,
            };
            if !trusted && !request.body.is_empty() {
                let message =
                    format!("{} redirects a login to {}", redacted(request.url.as_str()), redacted(url.as_str()));
                return Err(Failure::Final(
                    Diagnostic::new(message).hint("use that address directly, if you trust it"),
                ));
            }

            let mut tls = request.tls.clone();
            tls.identity.take_if(|_| !trusted);
            // A private repository may keep its files on a public server.
            tls.keeps_system_authorities |= !is_home && request.redirects != Redirects::PassCredentialsSafely;
            let transport = self.transport(tls, &request.via).map_err(Failure::Final)?;

            let mut builder = http::Request::builder().method(&request.method).uri(url.as_str());
            for (name, value) in request.headers.iter().chain(request.credentials.iter().filter(|_| trusted)) {
                builder = builder.header(name.as_ref(), value);
            }
            let built = builder.body(request.body.clone().into()).map_err(Fault::misconfigured);
            let response = self.wait(&url, async { transport.send(built?).await })?;

            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            match location.and_then(|location| url.join(location.to_str().ok()?).ok()) {
                Some(next) => url = next,
                None => return Ok(response),
            }
        }
        Err(Failure::Final(Diagnostic::new(format!(
            "{} redirects more than {REDIRECTS} times",
            redacted(request.url.as_str())
        ))))
    }

    fn wait<T>(&self, url: &Url, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Failure> {
        let outcome = self.outside.wait(async { Ok(within(READ_TIMEOUT, work).await) }).map_err(Failure::Final)?;
        outcome.map_err(|fault| {
            let problem = Diagnostic::new(format!("cannot reach {}: {}", redacted(url.as_str()), fault.cause));
            Failure::Final(match fault.kind {
                FaultKind::Unreachable | FaultKind::Lost => return Failure::Passing(problem),
                FaultKind::Silent | FaultKind::Misconfigured => problem,
                FaultKind::UntrustedServer => {
                    problem.hint("name the authority that signed the server's certificate, as with `caFile`")
                }
                FaultKind::RefusedCertificate => {
                    problem.hint("it wants a client certificate that it trusts, as with `certFile` and `keyFile`")
                }
                FaultKind::NoTls => problem.hint("it does not speak TLS: use http://, or `plainHttp` for a registry"),
            })
        })
    }

    pub fn transport(&self, tls: Tls, via: &Via) -> Result<Transport> {
        let key = (tls.clone(), via.clone());
        self.transports.get(key, || Transport::new(&tls, via, &self.outside.surroundings, CONNECT_TIMEOUT))
    }

    /// A hook may have written the files of a certificate.
    pub fn forget(&self) {
        self.transports.forget();
    }
}

/// Whether a redirect keeps the server. The usual one from http to https does.
fn stays_home(from: &Url, to: &Url) -> bool {
    let gains_tls = to.scheme() == "https" && (from.host(), from.port(), to.port()) == (to.host(), None, None);
    from.origin() == to.origin() || gains_tls
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_follows_a_redirect_to_tls_but_to_no_other_server() {
        for (from, to, follows) in [
            ("http://a.example/x", "https://a.example/y", true),
            ("https://a.example", "http://a.example", false),
            ("http://a.example", "https://b.a.example", false),
            ("http://a.example", "https://a.example:8443", false),
            ("http://a.example:8080", "https://a.example", false),
        ] {
            assert_eq!(stays_home(&parse_url(from).unwrap(), &parse_url(to).unwrap()), follows, "{from} {to}");
        }
    }
}
