//! Sends requests to one API server, with timeouts, retries and paging.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use http::{Method, Uri};
use jiff::{SignedDuration, Timestamp};
use kube::client::AuthError;
use kube::config::KubeConfigOptions;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tokio::sync::Semaphore;

use super::ApiError;
use super::kubeconfig::Route;
use crate::diagnostic::{Diagnostic, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(12);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(45);
const ATTEMPTS: u32 = 7;
/// A server that does not answer at all gets fewer, so that it is named within seconds.
const ATTEMPTS_WITHOUT_ANSWER: u32 = 3;
const PARALLEL_REQUESTS: usize = 16;
const PAGE_SIZE: usize = 500;

pub const JSON: &str = "application/json";
pub const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone)]
pub struct Client {
    inner: kube::Client,
    /// Names the context in errors.
    label: Arc<str>,
    slots: Arc<Semaphore>,
    /// Seconds by which the server's clock is ahead.
    skew: Arc<AtomicI64>,
}

pub struct Request {
    method: Method,
    path: String,
    accept: &'static str,
    content_type: &'static str,
    body: Vec<u8>,
    urgent: bool,
}

impl Request {
    pub fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            accept: JSON,
            content_type: JSON,
            body: Vec::new(),
            urgent: false,
        }
    }

    pub fn with_body(method: Method, path: impl Into<String>, body: &Json) -> Self {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        Self { method, content_type, body: body.to_string().into_bytes(), ..Self::get(path) }
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn content_type(self, content_type: &'static str) -> Self {
        Self { content_type, ..self }
    }

    /// Goes ahead of the queue, as the renewal of a Lease must.
    pub fn urgent(self) -> Self {
        Self { urgent: true, ..self }
    }
}

/// Makes text safe as one segment of a path, or as a query's value.
pub fn escape(text: &str) -> String {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, UNSAFE).to_string()
}

#[derive(Deserialize)]
struct Page<T> {
    items: Option<Vec<T>>,
    #[serde(default)]
    metadata: Json,
}

impl Client {
    pub async fn new(route: &Route) -> Result<Self> {
        let label = match route.context.as_str() {
            "" => format!("the cluster at {}", route.server),
            context => format!("context `{context}` ({})", route.server),
        };
        let unusable = |cause: &dyn Error| Diagnostic::new(format!("cannot use {label}: {}", causes(cause)));
        let mut config = match route.config.clone() {
            Some(config) => {
                let options = KubeConfigOptions::default();
                kube::Config::from_custom_kubeconfig(config, &options).await.map_err(|error| unusable(&error))?
            }
            None => kube::Config::incluster().map_err(|error| unusable(&error))?,
        };
        (config.connect_timeout, config.default_retry) = (Some(CONNECT_TIMEOUT), false);
        config.proxy_url = proxy(route, &config.cluster_url, config.proxy_url.take());
        let plugin = config.auth_info.exec.clone();
        let (command, install_hint) = plugin.map(|plugin| (plugin.command, plugin.install_hint)).unwrap_or_default();
        let plugin = format!("the auth plugin `{}` of {label}", command.unwrap_or_default());
        // This runs the auth plugin, which may take its time.
        let built = tokio::task::spawn_blocking(|| kube::Client::try_from(config)).await;
        let inner = built.map_err(|error| unusable(&error))?.map_err(|error| match error {
            kube::Error::Auth(AuthError::AuthExecStart(cause)) => {
                Diagnostic::new(format!("cannot run {plugin}: {cause}"))
                    .hint(install_hint.unwrap_or_else(|| "install it, or put it on PATH".to_owned()))
            }
            kube::Error::Auth(AuthError::AuthExecRun { out, .. }) => {
                Diagnostic::new(format!("{plugin} gave no credentials ({})", out.status))
                    .note(String::from_utf8_lossy(&out.stderr))
                    .hint("log in again")
            }
            kube::Error::Auth(AuthError::AuthExecParse(_)) => {
                Diagnostic::new(format!("{plugin} printed no valid credentials"))
            }
            other => unusable(&other),
        })?;
        Ok(Self {
            inner,
            label: label.into(),
            slots: Arc::new(Semaphore::new(PARALLEL_REQUESTS)),
            skew: Arc::default(),
        })
    }

    pub fn now(&self) -> Timestamp {
        let now = Timestamp::now();
        now.checked_add(SignedDuration::from_secs(self.skew.load(Ordering::Relaxed))).unwrap_or(now)
    }

    /// Gives up on `requests` sooner than on later ones.
    pub async fn first_contact<T>(&self, requests: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        tokio::time::timeout(FIRST_CONTACT_TIMEOUT, requests).await.map_err(|_| self.silence(FIRST_CONTACT_TIMEOUT))?
    }

    fn failure(&self, code: u16, message: String) -> ApiError {
        ApiError { code, message, cluster: self.label.to_string(), ..ApiError::default() }
    }

    fn silence(&self, waited: Duration) -> ApiError {
        self.failure(0, format!("no answer within {} s", waited.as_secs()))
    }

    pub async fn send<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        let body = self.send_raw(request).await?;
        serde_json::from_slice(&body)
            .map_err(|error| self.failure(200, format!("its answer is not Kubernetes' ({error})")))
    }

    pub async fn find<T: DeserializeOwned>(&self, request: Request) -> Result<Option<T>, ApiError> {
        match self.send(request).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    /// Every write of orch has a precondition or can be repeated, so all requests may be retried.
    pub async fn send_raw(&self, request: Request) -> Result<Vec<u8>, ApiError> {
        let mut attempt = 1;
        loop {
            let slot = if request.urgent { None } else { self.slots.acquire().await.ok() };
            let outcome = tokio::time::timeout(REQUEST_TIMEOUT, self.send_once(&request)).await;
            drop(slot);
            let (error, asked_for) = match outcome.unwrap_or_else(|_| Err((self.silence(REQUEST_TIMEOUT), None))) {
                Ok(body) => return Ok(body),
                Err(failure) => failure,
            };
            let limit = match error.code {
                0 => ATTEMPTS_WITHOUT_ANSWER,
                // The server answers a body that does not fit its schema with 500, every time.
                500 if error.message.contains("failed to create typed patch") => 1,
                429 | 500 | 502..=504 => ATTEMPTS,
                _ => 1,
            };
            if attempt >= limit {
                return Err(error);
            }
            let backoff = Duration::from_millis(50 << attempt).mul_f64(rand::random_range(0.75..1.25));
            tokio::time::sleep(backoff.max(Duration::from_secs(asked_for.unwrap_or(0).min(10)))).await;
            attempt += 1;
        }
    }

    /// A failure comes with the seconds that the server asks to wait.
    async fn send_once(&self, request: &Request) -> Result<Vec<u8>, (ApiError, Option<u64>)> {
        let built = http::Request::builder()
            .method(&request.method)
            .uri(&request.path)
            .header("accept", request.accept)
            .header("content-type", request.content_type)
            .header("user-agent", concat!("orch/", env!("CARGO_PKG_VERSION")))
            .body(request.body.clone().into())
            .map_err(|error| (self.failure(400, error.to_string()), None))?;
        let lost = |error: kube::Error| match error.source().and_then(|cause| cause.downcast_ref()) {
            Some(AuthError::AuthExecRun { out, .. }) => {
                (self.failure(401, format!("the auth plugin failed: {}", String::from_utf8_lossy(&out.stderr))), None)
            }
            Some(other) => (self.failure(401, other.to_string()), None),
            None => (self.failure(0, causes(&error)), None),
        };
        let (head, body) = self.inner.send(built).await.map_err(lost)?.into_parts();
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        if let Some(date) =
            header("date").and_then(|date| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok())
        {
            // The header has whole seconds, and the answer took time.
            let ahead = date.as_second() - Timestamp::now().as_second();
            self.skew.store(if ahead.abs() > 2 { ahead } else { 0 }, Ordering::Relaxed);
        }
        let body = body.collect_bytes().await.map_err(lost)?;
        if head.status.is_success() {
            return Ok(body.into());
        }
        let wait = header("retry-after").and_then(|seconds| seconds.parse().ok());
        Err((ApiError::from_reply(&self.label, head.status.as_u16(), &body), wait))
    }

    /// All items, page by page, each made smaller by `keep` as it arrives. `query` is already escaped.
    pub async fn list<T: DeserializeOwned, K>(
        &self,
        path: &str,
        query: &str,
        accept: &'static str,
        keep: impl Fn(T) -> Option<K>,
    ) -> Result<Vec<K>, ApiError> {
        let (mut kept, mut token, mut restarts) = (Vec::new(), String::new(), 0);
        loop {
            let resume = if token.is_empty() { String::new() } else { format!("&continue={}", escape(&token)) };
            let request = Request::get(format!("{path}?limit={PAGE_SIZE}{resume}&{query}")).accept(accept);
            let page: Page<T> = match self.send(request).await {
                // The snapshot that the pages came from has expired.
                Err(error) if error.code == 410 && restarts < 3 => {
                    (kept, token, restarts) = (Vec::new(), String::new(), restarts + 1);
                    continue;
                }
                other => other?,
            };
            kept.extend(page.items.into_iter().flatten().filter_map(&keep));
            token = page.metadata["continue"].as_str().unwrap_or_default().to_owned();
            if token.is_empty() {
                return Ok(kept);
            }
        }
    }
}

/// As helm chooses: the kubeconfig's own proxy whatever `NO_PROXY` says, and else none for this machine.
fn proxy(route: &Route, server: &Uri, from_environment: Option<Uri>) -> Option<Uri> {
    let named = route.config.iter().flat_map(|config| &config.clusters);
    let named = named.filter_map(|named| named.cluster.as_ref()?.proxy_url.as_ref()?.parse().ok()).next();
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    named.or(from_environment.filter(|_| !is_local))
}

/// The innermost cause, which is the one that says something.
fn causes(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), causes)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::super::{Access, kubeconfig::Kubeconfigs};
    use super::*;
    use crate::process::Surroundings;

    /// A client for a server that gives these answers in turn, and the paths that it was asked for.
    async fn served(answers: &'static [(u16, &'static str)]) -> (Client, std::thread::JoinHandle<Vec<String>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let answer = move |(code, body): &(u16, &str)| {
            let (mut stream, _) = listener.accept().unwrap();
            let head: Vec<_> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            write!(stream, "HTTP/1.1 {code} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
                .unwrap();
            head[0].split(' ').nth(1).unwrap().to_owned()
        };
        let server = std::thread::spawn(move || answers.iter().map(answer).collect());
        let surroundings = Surroundings::default().with_variable("HELM_KUBEAPISERVER", &address);
        (Client::new(&Kubeconfigs::new(surroundings).route(&Access::default()).unwrap()).await.unwrap(), server)
    }

    #[tokio::test]
    async fn a_list_outlasts_throttling_and_follows_its_pages() {
        let pages =
            &[(429, ""), (200, r#"{"items":[1],"metadata":{"continue":"a/b"}}"#), (503, ""), (200, r#"{"items":[2]}"#)];
        let (client, server) = served(pages).await;
        assert_eq!(client.list("/x", "", JSON, Some::<u8>).await.unwrap(), [1, 2]);
        assert_eq!(server.join().unwrap()[3], "/x?limit=500&continue=a%2Fb&");
    }

    #[tokio::test]
    async fn an_expired_list_starts_over() {
        let pages = &[(200, r#"{"items":[1],"metadata":{"continue":"a"}}"#), (410, ""), (200, r#"{"items":[1,2]}"#)];
        assert_eq!(served(pages).await.0.list("/x", "", JSON, Some::<u8>).await.unwrap(), [1, 2]);
    }

    #[tokio::test]
    async fn a_refusal_is_not_taken_for_absence() {
        let (client, _) = served(&[(401, r#"{"message":"Unauthorized"}"#)]).await;
        let error = Diagnostic::from(client.find::<Json>(Request::get("/x")).await.unwrap_err());
        assert!(error.message().ends_with("refused the credentials: Unauthorized"), "{error}");
    }
}
