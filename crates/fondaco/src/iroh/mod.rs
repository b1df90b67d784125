//! Listening on iroh, so that callers reach a server that has no public address.

mod calls;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use fondaco_client::iroh::{ALPN, Address, PUBLIC, endpoint, service_url};
use iroh::{
    Endpoint, RelayMode, SecretKey,
    address_lookup::PkarrPublisher,
    endpoint::{Incoming, IncomingAddr, QuicTransportConfig},
};
use tokio::{task::JoinSet, time::timeout};

use crate::{
    Senders, StartError,
    http::{Front, LONGEST_STALL},
};

/// How long a start waits to reach a relay.
const PATIENCE: Duration = Duration::from_secs(10);
/// What one connection may have sent that has not been read.
const WINDOW_BYTES: u32 = 4 << 20;

/// The settings of a server's iroh endpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Iroh {
    /// The UDP address. By default that of HTTP.
    pub listen: Option<SocketAddr>,
    /// URLs of relays, or `n0` for the public ones. By default none.
    pub relays: Vec<String>,
    /// The URL of a pkarr service at which to publish the relay, or `n0` for the public one. By default none.
    pub discovery: Option<String>,
    /// Whose keys may call. Each is the owner of its tasks, as a `did:key`. By default callers are known as on HTTP.
    pub allow: Option<Senders>,
    /// The name of the endpoint's key in the key file. By default `iroh-endpoint`. Each replica needs its own.
    pub key: Option<String>,
}

impl Iroh {
    fn relay_mode(&self) -> Result<RelayMode, &'static str> {
        Ok(match &self.relays[..] {
            [] => RelayMode::Disabled,
            [only] if only == PUBLIC => RelayMode::Default,
            urls => RelayMode::custom(
                urls.iter().map(|url| service_url(url).map(Into::into)).collect::<Result<Vec<_>, _>>()?,
            ),
        })
    }

    /// The name of a setting that is wrong, and why.
    pub fn fault(&self) -> Option<(&'static str, &'static str)> {
        let is_key =
            |did: &String| did.starts_with("did:key:z6Mk") && did.parse::<fondaco_identity::PublicKey>().is_ok();
        let has_other_dids = matches!(&self.allow, Some(Senders::Listed(dids)) if !dids.iter().all(is_key));
        let discovery = self.discovery.as_deref().filter(|it| *it != PUBLIC).and_then(|url| service_url(url).err());
        let is_pointless = self.discovery.is_some() && self.relays.is_empty();
        [
            ("relays", self.relay_mode().err()),
            ("discovery", discovery.or(is_pointless.then_some("it publishes a relay, so it needs `relays`"))),
            ("allow", has_other_dids.then_some("expected the did:key of each Ed25519 key, or \"any\"")),
            ("key", self.key.as_deref().and_then(crate::Agent::id_fault)),
        ]
        .into_iter()
        .find_map(|(name, fault)| Some((name, fault?)))
    }

    pub(crate) fn key_name(&self) -> &str {
        self.key.as_deref().unwrap_or("iroh-endpoint")
    }
}

/// Takes calls until it is closed or dropped.
pub(crate) struct Listener {
    endpoint: Endpoint,
    pub(crate) address: Arc<str>,
    _accepting: JoinSet<()>,
}

impl Listener {
    pub(crate) async fn start(
        settings: &Iroh,
        secret: &[u8; 32],
        default: SocketAddr,
        front: Arc<Front>,
    ) -> Result<Self, StartError> {
        let socket = settings.listen.unwrap_or(default);
        let failed = |cause: &dyn std::fmt::Display| StartError::Listen {
            address: format!("{socket} for iroh"),
            cause: std::io::Error::other(format!("{cause:#}")),
        };
        let (relays, discovery) = (settings.relay_mode().map_err(|it| failed(&it))?, settings.discovery.as_deref());
        let transport = QuicTransportConfig::builder()
            .max_concurrent_bidi_streams(1000_u32.into())
            .max_concurrent_uni_streams(0_u32.into())
            .receive_window(WINDOW_BYTES.into())
            .datagram_receive_buffer_size(None);
        let mut builder = endpoint(SecretKey::from_bytes(secret), relays);
        builder = builder.alpns(vec![ALPN.into()]).transport_config(transport.build()).clear_ip_transports();
        builder = match discovery {
            None => builder,
            Some(PUBLIC) => builder.address_lookup(PkarrPublisher::n0_dns()),
            Some(url) => builder.address_lookup(PkarrPublisher::builder(service_url(url).map_err(|it| failed(&it))?)),
        };
        let endpoint = builder.bind_addr(socket).map_err(|it| failed(&it))?.bind().await.map_err(|it| failed(&it))?;
        let mut ways = endpoint.addr();
        if !settings.relays.is_empty() {
            if timeout(PATIENCE, endpoint.online()).await.is_err() {
                tracing::warn!("no iroh relay has answered yet; they are tried again");
            }
            let named = settings.relays.iter().filter_map(|url| service_url(url).ok());
            ways = named.fold(endpoint.addr(), |ways, url| ways.with_relay_url(url.into()));
        }
        let address: Arc<str> = Address { endpoint: ways, discovery: settings.discovery.clone() }.to_string().into();
        let mut accepting = JoinSet::new();
        accepting.spawn(accept(endpoint.clone(), front, address.clone()));
        Ok(Self { endpoint, address, _accepting: accepting })
    }

    pub(crate) async fn close(self) {
        // So that the last answers are read.
        tokio::time::sleep(Duration::from_millis(200)).await;
        self.endpoint.close().await;
    }
}

async fn accept(endpoint: Endpoint, front: Arc<Front>, own_address: Arc<str>) {
    let mut connections = JoinSet::new();
    while let Some(incoming) = endpoint.accept().await {
        while connections.try_join_next().is_some() {}
        match connections.len() < front.engine.setup().limits.connections {
            true => drop(connections.spawn(serve(incoming, front.clone(), own_address.clone()))),
            false => incoming.refuse(),
        }
    }
}

async fn serve(incoming: Incoming, front: Arc<Front>, own_address: Arc<str>) -> Option<()> {
    let peer = if let IncomingAddr::Ip(address) = incoming.remote_addr() { Some(address) } else { None };
    let connection = timeout(front.engine.setup().limits.read_timeout, incoming.into_future()).await.ok()?.ok()?;
    let key = fondaco_identity::PublicKey::new(fondaco_identity::Algorithm::Ed25519, connection.remote_id().as_bytes())
        .ok()?;
    let (line, mut calls) = (Arc::new(calls::Line { front, peer, key: key.to_string(), own_address }), JoinSet::new());
    loop {
        // iroh's own pings keep a connection from ever being idle.
        tokio::select! {
            opened = connection.accept_bi() => {
                let (sending, receiving) = opened.ok()?;
                calls.spawn(line.clone().answer(sending, receiving));
            }
            Some(_) = calls.join_next() => {}
            () = tokio::time::sleep(LONGEST_STALL), if calls.is_empty() => return None,
        }
    }
}
