//! Calling the server for the console's page, as any caller would and with no more rights.

use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, Method, header},
    response::{IntoResponse, Response},
};
use fondaco::{
    Json,
    client::{Outbound, outbound::Answer},
    protocol::{Error, ErrorKind},
};
use futures_util::stream;
use serde::Deserialize;
use serde_json::Value;

/// A canceled task comes back whole. One that is larger than this is no refusal.
const LONGEST_REFUSAL: usize = 1 << 20;

pub(super) struct Relay {
    url: String,
    outbound: Outbound,
}

#[derive(Deserialize)]
pub(super) struct Relayed {
    pub(super) path: String,
    /// A caller's bearer token. The operator's is never passed on.
    #[serde(default)]
    pub(super) token: String,
    /// A JSON-RPC request to post. Without one, the path is read.
    pub(super) call: Option<Json>,
}

impl Relay {
    pub(super) fn new(url: &str) -> Self {
        Self { url: url.trim_end_matches('/').into(), outbound: Outbound::unguarded() }
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }

    /// The server's answer as it comes. Its status is left out, since a 401 would be taken for the console's own.
    pub(super) async fn stream(&self, relayed: Relayed) -> Result<Response, Error> {
        let answer = self.send(relayed).await?;
        let kind = if answer.head.is_event_stream() { "text/event-stream" } else { "application/json" };
        let chunks = stream::try_unfold(answer, |mut answer| async move {
            answer.chunk().await.map(|chunk| chunk.map(|chunk| (chunk, answer)))
        });
        Ok(([(header::CONTENT_TYPE, kind)], Body::from_stream(chunks)).into_response())
    }

    /// Why the server did not do it, if it did not.
    pub(super) async fn refusal_of(&self, relayed: Relayed) -> Result<Option<String>, Error> {
        let mut answer = self.send(relayed).await?;
        let body = answer.rest(LONGEST_REFUSAL).await.unwrap_or_default();
        let said = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        let status = answer.head.status;
        Ok(said["error"]["message"].as_str().map(String::from).or((!status.is_success()).then(|| status.to_string())))
    }

    async fn send(&self, Relayed { path, token, call }: Relayed) -> Result<Answer, Error> {
        let url = self.outbound.check(&format!("{}{path}", self.url)).ok().filter(|_| path.starts_with("/agents"));
        let url = url.ok_or_else(|| Error::invalid("path", "is not an agent's"))?;
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert("a2a-version", HeaderValue::from_static("1.0"));
        // So that a server which requires the extension makes its offer.
        headers.insert("a2a-extensions", HeaderValue::from_static(fondaco::pay::keys::EXTENSIONS[0]));
        if !token.is_empty() {
            let value = HeaderValue::try_from(format!("Bearer {token}"));
            headers
                .insert(header::AUTHORIZATION, value.map_err(|_| Error::invalid("token", "has a control character"))?);
        }
        let (method, body) = call.map_or((Method::GET, String::new()), |call| (Method::POST, call.as_str().into()));
        let sent = self.outbound.send(method, &url, &headers, body.into()).await;
        sent.map_err(|error| Error::new(ErrorKind::Unavailable, format!("No server answers at {}: {error}", self.url)))
    }
}
