//! What both ends of iroh share: addresses, the way to make an endpoint, and frames.
//!
//! A call is one QUIC stream. A frame is a little-endian `u32` and that many bytes of JSON. The caller sends one frame,
//! after a [`Head`] if it needs one, and gets one, or one for each event of a stream.

use std::{collections::BTreeMap, fmt, net::SocketAddr, str::FromStr};

use iroh::{
    EndpointAddr, EndpointId, RelayMode, SecretKey, TransportAddr,
    endpoint::{Builder, presets::Minimal},
};
use serde::{Deserialize, Serialize};
use url::{Url, form_urlencoded};

/// The protocol's name in the handshake.
pub const ALPN: &[u8] = b"tenzro/a2a";
/// As a relay or as discovery: the public ones of iroh's makers.
pub const PUBLIC: &str = "n0";

/// What HTTP would have in its path and headers. Its frame is `{"head":{...}}`, with no space before the colon.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Head {
    /// The agent's id or DID. By default the first agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// Whether the card is wanted. No other frame then follows.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub card: bool,
    /// Such as `authorization`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
}

/// Where an endpoint is: `iroh://KEY?addr=IP:PORT&relay=URL&discovery=URL`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// Its key, and the ways to it.
    pub endpoint: EndpointAddr,
    /// Where else those are looked up.
    pub discovery: Option<String>,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str =
            "expected iroh://KEY?addr=IP:PORT, or with relay=URL or discovery=URL, as `fondaco serve` prints it";
        let url = Url::parse(text).ok().filter(|url| url.scheme() == "iroh").ok_or(FORM)?;
        let id: EndpointId =
            url.host_str().and_then(|key| key.parse().ok()).ok_or("the key of an iroh address is 64 hex digits")?;
        let (mut ways, mut discovery) = (Vec::new(), None);
        for (key, value) in url.query_pairs() {
            match &*key {
                "addr" => ways.push(TransportAddr::Ip(value.parse::<SocketAddr>().or(Err(FORM))?)),
                "relay" => ways.push(TransportAddr::Relay(value.parse().or(Err(FORM))?)),
                "discovery" => discovery = Some(value.into()),
                _ => return Err(FORM),
            }
        }
        if ways.is_empty() && discovery.is_none() {
            Err(FORM)
        } else {
            Ok(Self { endpoint: EndpointAddr::from_parts(id, ways), discovery })
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.endpoint.ip_addrs().map(|address| ("addr", address.to_string())));
        query.extend_pairs(self.endpoint.relay_urls().map(|url| ("relay", url.to_string())));
        query.extend_pairs(self.discovery.iter().map(|url| ("discovery", url)));
        // A query may have these two as they are.
        write!(f, "iroh://{}?{}", self.endpoint.id, query.finish().replace("%3A", ":").replace("%2F", "/"))
    }
}

/// An endpoint that contacts nothing but these relays.
pub fn endpoint(key: SecretKey, relays: RelayMode) -> Builder {
    Builder::new(Minimal).secret_key(key).relay_mode(relays)
}

/// Reads the URL of a relay or of a discovery service.
pub fn service_url(text: &str) -> Result<Url, &'static str> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("expected \"n0\", or an https:// URL")
}
