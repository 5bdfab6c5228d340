//! Opens one connection: direct or through a proxy, and then with TLS if the address asks for it.

use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Uri};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceExt, service_fn};
use url::Url;

use super::proxy::{Protocol, Proxies, Proxy};
use super::transport::{USER_AGENT, root_cause};
use super::web::basic;

/// Lets the system notice a connection that a firewall has dropped.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// The system waits a whole second before it repeats a first packet, which a server with a full queue drops.
const SECOND_DIAL_AFTER: Duration = Duration::from_millis(250);

pub(super) struct Dialer {
    pub proxies: Proxies,
    /// Takes the place of every address.
    pub socket: Option<PathBuf>,
    pub tls: TlsConnector,
    pub proxy_tls: TlsConnector,
    pub server_name: Option<String>,
    pub timeout: Duration,
}

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(super) struct Stream {
    inner: Box<dyn Duplex>,
    /// The other end is a proxy that takes whole addresses in place of paths.
    ends_at_proxy: bool,
}

impl Dialer {
    pub async fn connect(self: Arc<Self>, target: Uri) -> Result<TokioIo<Stream>, BoxError> {
        let silence =
            || io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {} s", self.timeout.as_secs()));
        let stream = tokio::time::timeout(self.timeout, self.open(target)).await.map_err(|_| silence())?;
        stream.map(TokioIo::new)
    }

    async fn open(&self, target: Uri) -> Result<Stream, BoxError> {
        if let Some(socket) = &self.socket {
            return Ok(Stream::new(tokio::net::UnixStream::connect(socket).await?));
        }

        let url = Url::parse(&target.to_string())?;
        let host = url.host_str().unwrap_or_default();
        let place = place(host, url.port_or_known_default().unwrap_or_default())?;
        let wants_tls = url.scheme() == "https";
        let stream = match self.proxies.choose(&url)? {
            None => self.tcp(place).await?,
            Some(proxy) => self
                .through(&proxy, place, wants_tls)
                .await
                .map_err(|error| format!("the proxy {}:{} failed: {}", proxy.host, proxy.port, root_cause(&*error)))?,
        };

        if wants_tls {
            secure(&self.tls, self.server_name.as_deref().unwrap_or(host), stream).await
        } else {
            Ok(stream)
        }
    }

    async fn tcp(&self, place: Uri) -> Result<Stream, BoxError> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_keepalive(Some(KEEP_ALIVE));
        connector.set_keepalive_interval(Some(KEEP_ALIVE));
        // It shares this time among the addresses of a name.
        connector.set_connect_timeout(Some(self.timeout));
        let connection = with_second_dial(|| connector.clone().oneshot(place.clone())).await?;
        Ok(Stream::new(connection.into_inner()))
    }

    async fn through(&self, proxy: &Proxy, target: Uri, wants_tls: bool) -> Result<Stream, BoxError> {
        let address = place(&proxy.host, proxy.port)?;
        let mut stream = self.tcp(address.clone()).await?;
        if proxy.protocol == Protocol::Https {
            stream = secure(&self.proxy_tls, &proxy.host, stream).await?;
        }
        if proxy.protocol != Protocol::Socks && !wants_tls {
            return Ok(Stream { ends_at_proxy: true, ..stream });
        }

        let opened = Arc::new(std::sync::Mutex::new(Some(TokioIo::new(stream))));
        let hand_over = service_fn(move |_: Uri| {
            let stream = opened.lock().ok().and_then(|mut opened| opened.take());
            std::future::ready(stream.ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected)))
        });
        if proxy.protocol == Protocol::Socks {
            let mut socks = SocksV5::new(address, hand_over);
            if let Some((user, password)) = proxy.login.clone() {
                socks = socks.with_auth(user, password);
            }
            return Ok(socks.oneshot(target).await?.into_inner());
        }

        let mut headers = HeaderMap::new();
        headers.insert(http::header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        headers.extend(proxy.authorization().map(|login| (http::header::PROXY_AUTHORIZATION, login)));
        Ok(Tunnel::new(address, hand_over).with_headers(headers).oneshot(target).await?.into_inner())
    }
}

impl Proxy {
    pub(super) fn authorization(&self) -> Option<HeaderValue> {
        let (user, password) = self.login.as_ref().filter(|_| self.protocol != Protocol::Socks)?;
        basic(user, password).1.try_into().ok()
    }
}

/// Dials again beside a slow first attempt, and takes whichever connects. Only the first one's failure counts.
async fn with_second_dial<T, E, F: Future<Output = Result<T, E>>>(dial: impl Fn() -> F) -> Result<T, E> {
    let second = async {
        tokio::time::sleep(SECOND_DIAL_AFTER).await;
        dial().await
    };
    tokio::select! {
        biased;
        outcome = dial() => outcome,
        Ok(connection) = second => Ok(connection),
    }
}

fn place(host: &str, port: u16) -> Result<Uri, BoxError> {
    Ok(format!("http://{host}:{port}").parse()?)
}

async fn secure(tls: &TlsConnector, name: &str, stream: Stream) -> Result<Stream, BoxError> {
    let name = ServerName::try_from(name.trim_matches(['[', ']']).to_owned())?;
    Ok(Stream::new(tls.connect(name, stream).await?))
}

impl Stream {
    fn new(inner: impl Duplex + 'static) -> Self {
        Self { inner: Box::new(inner), ends_at_proxy: false }
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.ends_at_proxy)
    }
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_read(context, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn a_second_dial_stands_in_for_a_slow_one_but_never_fails_it() {
        let (at_once, late, never) = (Duration::ZERO, SECOND_DIAL_AFTER * 2, Duration::MAX);
        for (attempts, want) in [
            (vec![(at_once, Ok("first"))], Ok("first")),
            (vec![(at_once, Err("refused"))], Err("refused")),
            (vec![(never, Ok("first")), (at_once, Ok("second"))], Ok("second")),
            (vec![(late, Ok("first")), (at_once, Err("no more files"))], Ok("first")),
            (vec![(late, Err("timed out")), (never, Ok("second"))], Err("timed out")),
        ] {
            let made = Cell::new(0);
            let dial = || {
                let (delay, outcome) = attempts[made.replace(made.get() + 1)];
                async move {
                    tokio::time::sleep(delay).await;
                    outcome
                }
            };
            assert_eq!(with_second_dial(dial).await, want, "{attempts:?}");
        }
    }
}
