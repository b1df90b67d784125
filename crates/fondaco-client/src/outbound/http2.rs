//! HTTP/2, which gRPC needs. All calls to an origin share one connection.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::Full;
use hyper::{
    body::Incoming,
    client::conn::http2::{SendRequest, handshake},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use quick_cache::sync::Cache;
use url::{Position, Url};

use super::{Head, Outbound, origin_of};
use crate::Error;

pub(super) struct Channels(Cache<Arc<str>, SendRequest<Full<Bytes>>>);

impl Channels {
    pub(super) fn new() -> Self {
        Self(Cache::new(64))
    }
}

impl Outbound {
    pub(crate) async fn post_http2(
        &self,
        url: &Url,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<(Head, Incoming), Error> {
        let (channels, origin) = (&self.channels.0, Arc::from(origin_of(url)));
        channels.remove_if(&origin, |channel| channel.is_closed());
        let connect = async {
            let socket = TokioIo::new(self.dialer.dial(url, b"h2").await?);
            let (channel, connection) = handshake(TokioExecutor::new(), socket).await?;
            tokio::spawn(connection);
            Ok::<_, Error>(channel)
        };
        let mut channel = channels.get_or_insert_async(&origin, connect).await?;
        let request = Request::post(&url[..Position::AfterQuery]).body(Full::new(body));
        let mut request = request.map_err(|error| Error::Unusable(error.to_string()))?;
        *request.headers_mut() = headers;
        let (parts, body) = channel.send_request(request).await?.into_parts();
        Ok((Head { status: parts.status, headers: parts.headers }, body))
    }
}

impl From<hyper::Error> for Error {
    fn from(error: hyper::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        Self::Lost(causes.last().unwrap_or(&error).to_string())
    }
}
