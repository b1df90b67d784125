//! From a URL to a connection.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use rustls::{
    ClientConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, ServerName},
};
use rustls_platform_verifier::Verifier;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tokio_rustls::TlsConnector;
use url::Url;

use super::guard::Guard;
use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The head start that an address has over the next, so that one which never answers costs little.
const STAGGER: Duration = Duration::from_millis(250);
/// Finds a peer that is gone while we wait for a long task.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

type Resolver = Box<dyn Fn(String, u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> + Send + Sync>;

pub(super) struct Dialer {
    pub(super) guard: Option<Guard>,
    pub(super) authorities: Vec<CertificateDer<'static>>,
    pub(super) resolver: Resolver,
    /// Made when it is first needed, since it loads the system's certificates.
    tls: OnceLock<Result<ClientConfig, rustls::Error>>,
}

impl Dialer {
    pub(super) fn new(guard: Option<Guard>) -> Self {
        let resolver = |host, port| async move { Ok(lookup_host((host, port)).await?.collect()) }.boxed();
        Self { guard, authorities: Vec::new(), resolver: Box::new(resolver), tls: OnceLock::new() }
    }

    /// `protocol` is what to ask for in a TLS handshake.
    pub(super) async fn dial(&self, url: &Url, protocol: &[u8]) -> Result<Box<dyn Socket>, Error> {
        let connected = async {
            let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            let stream = self.connect(host, url.port_or_known_default().unwrap_or_default()).await?;
            if url.scheme() == "http" {
                return Ok(Box::new(stream) as Box<dyn Socket>);
            }
            let mut config = self.tls.get_or_init(|| self.tls_config()).clone().map_err(io::Error::other)?;
            config.alpn_protocols = vec![protocol.into()];
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            Ok::<_, io::Error>(Box::new(TlsConnector::from(Arc::new(config)).connect(name, stream).await?))
        };
        let connected = timeout(CONNECT_TIMEOUT, connected).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
        connected.map_err(|error| Error::Unreachable(error.to_string()))
    }

    /// The guard sees the very addresses that are connected to, so a name cannot answer one way for a check and
    /// another for use.
    async fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let mut addresses = (self.resolver)(host.into(), port).await?;
        addresses.retain(|address| self.guard.as_ref().is_none_or(|guard| guard.allows(Some(host), address.ip())));
        let stream = first_to_connect(addresses).await?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE).with_interval(KEEP_ALIVE))?;
        Ok(stream)
    }

    fn tls_config(&self) -> Result<ClientConfig, rustls::Error> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = Verifier::new_with_extra_roots(self.authorities.clone(), provider.clone())?;
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        // rustls calls any verifier but its own dangerous. This one is the system's.
        Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
    }
}

async fn first_to_connect(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let (mut waiting, mut attempts) = (addresses.into_iter(), FuturesUnordered::new());
    let mut failure = io::Error::other("its address is private");
    loop {
        attempts.extend(waiting.next().map(TcpStream::connect));
        match timeout(STAGGER, attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) => failure = error,
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}
