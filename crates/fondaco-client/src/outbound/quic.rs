//! A request over iroh, and its answer as HTTP would have given it.

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use iroh::{
    Endpoint, RelayMode, SecretKey,
    address_lookup::{AddressLookupBuilder, DnsAddressLookup, PkarrResolver},
    endpoint::{Connection, ReadExactError, RecvStream},
};
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::timeout};
use url::Url;

use super::{Answer, Chunks, Head, Link};
use crate::{
    Error,
    iroh::{self as shared, ALPN, Address, PUBLIC},
};

const PATIENCE: Duration = Duration::from_secs(15);
const CARD_BYTES: usize = 1 << 20;
/// The transport implies these.
const IMPLIED: [&str; 4] = ["accept", "content-type", "a2a-version", "if-none-match"];

/// Our own end under one key, for all that it calls. A relay serves only the newest endpoint that has a key.
pub(crate) struct Dialer {
    key: SecretKey,
    /// With the discovery services that it has been given.
    open: Mutex<Option<(Endpoint, HashSet<String>)>>,
}

/// The way to one endpoint.
pub(super) struct Dialed {
    address: Address,
    dialer: Arc<Dialer>,
    connection: Mutex<Option<Connection>>,
}

struct Body {
    stream: Option<RecvStream>,
    /// Of the frame that is being read.
    unread: usize,
    /// Whether each frame is given as a server-sent event.
    is_events: bool,
    has_had_frame: bool,
    ready: Option<Bytes>,
}

fn lost(error: impl std::fmt::Display) -> Error {
    Error::Lost(error.to_string())
}

fn unreachable(error: impl std::fmt::Display) -> Error {
    Error::Unreachable(error.to_string())
}

impl Dialer {
    pub(crate) fn new(secret: Option<[u8; 32]>) -> Self {
        Self { key: secret.as_ref().map_or_else(SecretKey::generate, SecretKey::from_bytes), open: Mutex::new(None) }
    }

    /// The endpoint, once it knows the relays and the discovery service of `address`.
    async fn towards(&self, address: &Address) -> Result<Endpoint, Error> {
        let mut open = self.open.lock().await;
        let (endpoint, services) = match &mut *open {
            Some(open) => open,
            none => {
                let builder = shared::endpoint(self.key.clone(), RelayMode::custom([]));
                none.insert((builder.bind().await.map_err(unreachable)?, HashSet::new()))
            }
        };
        for url in address.endpoint.relay_urls() {
            endpoint.insert_relay(url.clone(), Arc::new(url.clone().into())).await;
        }
        if let Some(service) = address.discovery.as_ref().filter(|service| !services.contains(*service)) {
            match service.as_str() {
                PUBLIC => look_up_with(endpoint, PkarrResolver::n0_dns())
                    .and(look_up_with(endpoint, DnsAddressLookup::n0_dns())),
                url => look_up_with(
                    endpoint,
                    PkarrResolver::builder(shared::service_url(url).map_err(|it| Error::Unusable(it.into()))?),
                ),
            }?;
            services.insert(service.clone());
        }
        Ok(endpoint.clone())
    }
}

fn look_up_with(endpoint: &Endpoint, service: impl AddressLookupBuilder) -> Result<(), Error> {
    endpoint.address_lookup().map_err(unreachable)?.add(service.into_address_lookup(endpoint).map_err(unreachable)?);
    Ok(())
}

impl Dialed {
    pub(super) fn new(address: Address, dialer: Arc<Dialer>) -> Self {
        Self { address, dialer, connection: Mutex::new(None) }
    }

    async fn connection(&self) -> Result<Connection, Error> {
        let mut connection = self.connection.lock().await;
        if let Some(live) = connection.as_ref().filter(|it| it.close_reason().is_none()) {
            return Ok(live.clone());
        }
        let endpoint = self.dialer.towards(&self.address).await?;
        let made = timeout(PATIENCE, endpoint.connect(self.address.endpoint.clone(), ALPN)).await;
        Ok(connection.insert(made.map_err(|_| unreachable("it does not answer"))?.map_err(unreachable)?).clone())
    }
}

#[async_trait]
impl Link for Dialed {
    /// A `GET` is for the card, and a `POST` a JSON-RPC request.
    async fn send(&self, method: Method, url: &Url, headers: &HeaderMap, body: Bytes) -> Result<Answer, Error> {
        let named = headers.iter().filter(|(name, _)| !IMPLIED.contains(&name.as_str()));
        let head = shared::Head {
            agent: url.path().strip_prefix("/agents/").and_then(|rest| rest.split('/').next()).map(String::from),
            card: method == Method::GET,
            headers: named
                .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()))
                .collect(),
        };
        let opening = (head != shared::Head::default()).then(|| Bytes::from(json!({"head": head}).to_string()));
        let mut chunks = Vec::new();
        for frame in opening.into_iter().chain((!head.card).then_some(body)) {
            let length = u32::try_from(frame.len()).map_err(|_| Error::Unusable("the request is too large".into()))?;
            chunks.extend([Bytes::copy_from_slice(&length.to_le_bytes()), frame]);
        }
        let (mut sending, stream) = self.connection().await?.open_bi().await.map_err(unreachable)?;
        // A server that stops reading has an answer for that.
        let _ = sending.write_all_chunks(&mut chunks).await.map(|()| sending.finish());
        let is_events = headers.get(header::ACCEPT).is_some_and(|accepted| accepted == "text/event-stream");
        let mut body = Body { stream: Some(stream), unread: 0, is_events, has_had_frame: false, ready: None };
        let status = if head.card { body.read_card(url).await? } else { StatusCode::OK };
        let media_type = HeaderValue::from_static(if is_events { "text/event-stream" } else { "application/json" });
        let head = Head { status, headers: [(header::CONTENT_TYPE, media_type)].into_iter().collect() };
        Ok(Answer { head, body: super::Body::Other(Box::new(body)) })
    }
}

impl Body {
    /// An endpoint that knows no card request answers with a JSON-RPC error, and is taken to speak plain A2A 1.0.
    async fn read_card(&mut self, url: &Url) -> Result<StatusCode, Error> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > CARD_BYTES {
                return Err(Error::BadAnswer("the card is too large".into()));
            }
        }
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if answer["jsonrpc"].is_string() {
            let interface = json!({"url": url.as_str(), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
            bytes = json!({"name": url.host_str(), "supportedInterfaces": [interface]}).to_string().into();
        }
        self.ready = Some(bytes.into());
        let status = answer["error"]["code"].as_u64().and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
        Ok(status.unwrap_or(StatusCode::OK))
    }
}

#[async_trait]
impl Chunks for Body {
    async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let (None, Some(stream)) = (&self.ready, &mut self.stream) else { return Ok(self.ready.take()) };
        if self.unread == 0 {
            let mut length = [0; 4];
            match stream.read_exact(&mut length).await {
                Err(ReadExactError::FinishedEarly(0)) if self.has_had_frame => {
                    self.stream = None;
                    return Ok(None);
                }
                read => read.map_err(lost)?,
            }
            (self.unread, self.has_had_frame) = (u32::from_le_bytes(length) as usize, true);
            if self.is_events {
                return Ok(Some(Bytes::from_static(b"data: ")));
            }
        }
        let chunk = stream.read_chunk(self.unread).await.map_err(lost)?.ok_or(lost("a frame was cut short"))?;
        self.unread -= chunk.len();
        self.ready = (self.is_events && self.unread == 0).then_some(Bytes::from_static(b"\n\n"));
        Ok(Some(chunk))
    }
}
