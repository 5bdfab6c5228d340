//! The one HTTP client under clusters, repositories and secret stores. It sends each request once.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::AlertDescription as Alert;
use tower::BoxError;
use tower::util::BoxCloneSyncService;
use url::Url;

use super::dial::{Dialer, Stream};
use super::proxy::Proxies;
use super::tls::Tls;
use crate::diagnostic::{Diagnostic, Result};
use crate::process::Surroundings;

pub(super) const USER_AGENT: &str = concat!("orch/", env!("CARGO_PKG_VERSION"));

/// How long a request is tried again once its server has been reached. A restart of an API server takes less.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// How connections reach their server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Via {
    /// `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` decide.
    #[default]
    Environment,
    /// This proxy, whatever `NO_PROXY` says.
    Proxy(String),
    Socket(PathBuf),
}

/// Clones share their connections.
#[derive(Clone)]
pub struct Transport {
    client: Client<BoxCloneSyncService<Uri, TokioIo<Stream>, BoxError>, Full<Bytes>>,
    dialer: Arc<Dialer>,
}

/// A request that got no whole answer.
#[derive(Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultKind {
    /// There was no connection, so nothing was sent.
    Unreachable,
    /// The same, after the whole time that a connection may take.
    Silent,
    /// The server may have acted on the request.
    Lost,
    UntrustedServer,
    RefusedCertificate,
    NoTls,
    /// No further try can help.
    Misconfigured,
}

impl Transport {
    pub fn new(tls: &Tls, via: &Via, surroundings: &Surroundings, connect_timeout: Duration) -> Result<Self> {
        let proxies = match via {
            Via::Environment => Proxies::of(surroundings),
            Via::Proxy(address) => Proxies::always(address)?,
            Via::Socket(_) => Proxies::default(),
        };
        let proxy_tls = Tls { keeps_system_authorities: true, ..tls.clone() };
        let dialer = Arc::new(Dialer {
            proxies,
            socket: if let Via::Socket(path) = via { Some(path.clone()) } else { None },
            tls: Arc::new(tls.config(surroundings)?).into(),
            proxy_tls: Arc::new(proxy_tls.config(surroundings)?).into(),
            server_name: tls.server_name.clone(),
            timeout: connect_timeout,
        });
        Ok(Self::with_dialer(dialer))
    }

    pub fn with_own_connections(&self) -> Self {
        Self::with_dialer(self.dialer.clone())
    }

    fn with_dialer(dialer: Arc<Dialer>) -> Self {
        let shared = dialer.clone();
        let connector = BoxCloneSyncService::new(tower::service_fn(move |target| shared.clone().connect(target)));
        Self { client: Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector), dialer }
    }

    /// Ends when the head of the answer is there. The caller sets the time limit.
    pub async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Incoming>, Fault> {
        let url = Url::parse(&request.uri().to_string()).map_err(Fault::misconfigured)?;
        let proxy = self.dialer.proxies.choose(&url).map_err(Fault::misconfigured)?;

        let headers = request.headers_mut();
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        if let Some(login) = proxy.filter(|_| url.scheme() == "http").and_then(|proxy| proxy.authorization()) {
            headers.insert(header::PROXY_AUTHORIZATION, login);
        }

        self.client.request(request.map(Full::new)).await.map_err(|error| {
            Fault::of(&error, if error.is_connect() { FaultKind::Unreachable } else { FaultKind::Lost })
        })
    }

    /// The answer with its whole body.
    pub async fn exchange(&self, request: Request<Bytes>, limit: Duration) -> Result<Response<Bytes>, Fault> {
        let whole = async {
            let (head, body) = self.send(request).await?.into_parts();
            let body = body.collect().await.map_err(|error| Fault::of(&error, FaultKind::Lost))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        within(limit, whole).await
    }
}

/// The next part of a body, or nothing at its end.
pub async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>, Fault> {
    let frame = body.frame().await.transpose().map_err(|error| Fault::of(&error, FaultKind::Lost))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let silence = |_| Fault { kind: FaultKind::Lost, cause: format!("no answer within {} s", limit.as_secs()) };
    tokio::time::timeout(limit, work).await.map_err(silence)?
}

impl Fault {
    pub fn misconfigured(cause: impl std::fmt::Display) -> Self {
        Self { kind: FaultKind::Misconfigured, cause: cause.to_string() }
    }

    fn of(error: &(dyn Error + 'static), usual: FaultKind) -> Self {
        let innermost = innermost(error);
        let mut of_the_system = causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>());
        let timed_out = of_the_system.any(|cause| cause.kind() == io::ErrorKind::TimedOut);
        let kind = match innermost.downcast_ref() {
            Some(rustls::Error::InvalidCertificate(_)) => FaultKind::UntrustedServer,
            Some(rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType)) => FaultKind::NoTls,
            Some(rustls::Error::AlertReceived(
                Alert::BadCertificate | Alert::CertificateExpired | Alert::CertificateRequired | Alert::UnknownCA,
            )) => FaultKind::RefusedCertificate,
            _ if timed_out && usual == FaultKind::Unreachable => FaultKind::Silent,
            _ => usual,
        };
        Self { kind, cause: innermost.to_string() }
    }
}

impl From<Fault> for Diagnostic {
    fn from(fault: Fault) -> Self {
        Self::new(fault.cause)
    }
}

/// An `io::Error` leaves the error that it wraps out of its sources.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    })
}

fn innermost<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    causes(error).last().unwrap_or(error)
}

/// The innermost cause, which is the one that says something.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    innermost(error).to_string()
}
