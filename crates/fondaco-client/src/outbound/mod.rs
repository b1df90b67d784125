//! The one way out over HTTP. It follows no redirect and uses no proxy, either of which could lead past its guard.

mod dial;
mod guard;
mod http1;
#[cfg(feature = "grpc")]
mod http2;
mod pool;
#[cfg(feature = "iroh")]
pub(crate) mod quic;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header::CONTENT_TYPE};
use rustls::pki_types::CertificateDer;
use url::{Position, Url};

pub use self::guard::Destination;
use self::{dial::Dialer, guard::Guard, pool::Pool};
use crate::Error;

/// Makes HTTP requests, and keeps their connections for the next.
pub struct Outbound {
    dialer: Dialer,
    pool: Arc<Pool>,
    #[cfg(feature = "grpc")]
    channels: http2::Channels,
    /// If it is set, all requests go there.
    link: Option<Box<dyn Link>>,
}

/// The status and headers of a response.
#[derive(Clone, Debug)]
pub struct Head {
    /// The status.
    pub status: StatusCode,
    /// The headers.
    pub headers: HeaderMap,
}

/// A response whose body is still to be read. Dropping it before the end closes the connection.
pub struct Answer {
    /// Its status and headers.
    pub head: Head,
    body: Body,
}

enum Body {
    Http(http1::Body),
    #[cfg_attr(not(feature = "iroh"), expect(dead_code))]
    Other(Box<dyn Chunks>),
}

/// A transport that is not HTTP. Its types nest so deeply that, were they not hidden, a future that held a client
/// would pass the compiler's recursion limit.
#[async_trait]
trait Link: Send + Sync {
    async fn send(&self, method: Method, url: &Url, headers: &HeaderMap, body: Bytes) -> Result<Answer, Error>;
}

#[async_trait]
trait Chunks: Send + Sync {
    async fn chunk(&mut self) -> Result<Option<Bytes>, Error>;
}

impl Outbound {
    /// For URLs that strangers choose. It reaches no private address but these.
    pub fn guarded(allowed: Vec<Destination>) -> Self {
        Self::with(Dialer::new(Some(Guard(allowed))))
    }

    /// For URLs that our own user chose. It reaches any address.
    pub fn unguarded() -> Self {
        Self::with(Dialer::new(None))
    }

    #[cfg(feature = "iroh")]
    pub(crate) fn to_endpoint(address: crate::iroh::Address, dialer: Arc<quic::Dialer>) -> Self {
        Self { link: Some(Box::new(quic::Dialed::new(address, dialer))), ..Self::guarded(Vec::new()) }
    }

    fn with(dialer: Dialer) -> Self {
        Self {
            dialer,
            pool: Arc::default(),
            #[cfg(feature = "grpc")]
            channels: http2::Channels::new(),
            link: None,
        }
    }

    pub(crate) fn trusting(mut self, authorities: Vec<CertificateDer<'static>>) -> Self {
        self.dialer.authorities = authorities;
        self
    }

    /// Reads a URL, and refuses it if that can be done without a lookup.
    pub fn check(&self, url: &str) -> Result<Url, &'static str> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("expected an http:// or https:// URL")?;
        let is_allowed = self.dialer.guard.as_ref().is_none_or(|guard| guard.may_allow(&url));
        is_allowed.then_some(url).ok_or("the address is private, and has not been allowed")
    }

    /// Sends a request over HTTP/1.1, and waits for the head of its response for as long as that takes.
    pub async fn send(&self, method: Method, url: &Url, headers: &HeaderMap, body: Bytes) -> Result<Answer, Error> {
        if let Some(link) = &self.link {
            return link.send(method, url, headers, body).await;
        }
        let connection = match self.pool.take(origin_of(url)) {
            Some(connection) => connection,
            None => http1::Connection::new(Box::pin(self.dialer.dial(url, b"http/1.1")).await?, origin_of(url)),
        };
        let (head, body) = connection.exchange(&method, url, headers, body, self.pool.clone()).await?;
        Ok(Answer { head, body: Body::Http(body) })
    }

    /// Fetches a small JSON document.
    pub async fn get_json(&self, url: &str, most: usize, limit: Duration) -> Result<serde_json::Value, Error> {
        let url = self.check(url).map_err(|fault| Error::Unusable(fault.into()))?;
        let fetch = async {
            let mut answer = self.send(Method::GET, &url, &HeaderMap::new(), Bytes::new()).await?;
            if !answer.head.status.is_success() {
                return Err(Error::BadAnswer(format!("it has the status {}", answer.head.status)));
            }
            serde_json::from_slice(&answer.rest(most).await?).map_err(|_| Error::BadAnswer("it is not JSON".into()))
        };
        crate::agent::within(limit, fetch).await
    }
}

fn origin_of(url: &Url) -> &str {
    &url[..Position::BeforePath]
}

impl Head {
    /// The media type of the body, without its parameters. Empty if there is none.
    pub fn media_type(&self) -> &str {
        let declared = self.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        declared.split(';').next().unwrap_or_default().trim()
    }

    /// Whether the body is a stream of server-sent events.
    pub fn is_event_stream(&self) -> bool {
        self.media_type().eq_ignore_ascii_case("text/event-stream")
    }
}

impl Answer {
    pub(crate) fn is_over_http(&self) -> bool {
        matches!(self.body, Body::Http(_))
    }

    /// The next bytes of the body, or `None` at its end. A body that is cut short is an error.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        match &mut self.body {
            Body::Http(body) => body.chunk().await,
            Body::Other(body) => body.chunk().await,
        }
    }

    /// The rest of the body, unless that is more than `most` bytes.
    pub async fn rest(&mut self, most: usize) -> Result<Bytes, Error> {
        let (mut first, mut joined) = (Bytes::new(), Vec::new());
        while let Some(chunk) = self.chunk().await? {
            if first.len() + joined.len() + chunk.len() > most {
                return Err(Error::BadAnswer(format!("it is larger than {most} bytes")));
            }
            if first.is_empty() && joined.is_empty() {
                first = chunk;
            } else {
                joined.extend_from_slice(&std::mem::take(&mut first));
                joined.extend_from_slice(&chunk);
            }
        }
        Ok(if joined.is_empty() { first } else { joined.into() })
    }
}
