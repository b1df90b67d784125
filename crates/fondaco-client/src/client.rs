//! Settings, credentials, and the rules on where they may go.

use std::{collections::HashMap, net::IpAddr, sync::Arc, time::Duration};

use fondaco_identity::{Identity, PublicKey};
use fondaco_protocol::{SendMessageRequest, Version};
use http::{HeaderMap, HeaderName, HeaderValue};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use url::{Host, Url};

use crate::{Binding, Destination, Dids, Error, Escort, Outbound, Sent, Wallet, discovery::Cards};

/// Finds and calls agents. Clones are cheap, and share their connections and cached cards.
#[derive(Clone)]
pub struct Client {
    pub(crate) shared: Arc<Shared>,
    pub(crate) headers: HeaderMap,
    pub(crate) identity: Option<Identity>,
    pub(crate) wallet: Option<Wallet>,
    pub(crate) escort: Option<Arc<dyn Escort>>,
}

pub(crate) struct Shared {
    pub(crate) settings: ClientBuilder,
    pub(crate) cards: Cards,
    pub(crate) dids: Dids,
    guarded: Arc<Outbound>,
    unguarded: Arc<Outbound>,
    /// By address, and by the key that our own endpoint has.
    #[cfg(feature = "iroh")]
    endpoints: quick_cache::sync::Cache<(String, Option<String>), Arc<Outbound>>,
    #[cfg(feature = "iroh")]
    dialers: parking_lot::Mutex<HashMap<Option<String>, std::sync::Weak<crate::outbound::quic::Dialer>>>,
}

/// The settings of a [`Client`].
#[must_use]
#[derive(Clone)]
pub struct ClientBuilder {
    pub(crate) bindings: Vec<Binding>,
    pub(crate) versions: Vec<Version>,
    pub(crate) timeout: Duration,
    pub(crate) silence: Duration,
    pub(crate) most_bytes: usize,
    pub(crate) retries: u32,
    pub(crate) local_means_here: bool,
    credential_origins: Vec<String>,
    destinations: Vec<Destination>,
    pins: HashMap<String, Vec<PublicKey>>,
    authorities: Vec<CertificateDer<'static>>,
}

impl ClientBuilder {
    /// Uses only these bindings. Among them, the card's order decides, with 1.0 before 0.3.
    pub fn bindings(self, bindings: impl IntoIterator<Item = Binding>) -> Self {
        Self { bindings: bindings.into_iter().collect(), ..self }
    }

    /// Uses only this version of A2A.
    pub fn version(self, version: Version) -> Self {
        Self { versions: vec![version], ..self }
    }

    /// The longest that a call may take, retries and a stream's whole length included. By default an hour.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long a card or a read may take, and a stream may be silent before it is opened anew. By default a minute.
    pub fn silence(self, silence: Duration) -> Self {
        Self { silence, ..self }
    }

    /// The most that is read for one answer, or for the task that a stream adds up to. By default 512 MiB.
    pub fn most_bytes(self, most_bytes: usize) -> Self {
        Self { most_bytes, ..self }
    }

    /// How often in a row a call is tried again, where that is safe. By default 5.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// Sends headers to this origin too, such as `https://api.example.com`, when a card or a redirect leads there.
    pub fn send_credentials_to(mut self, origin: impl Into<String>) -> Self {
        self.credential_origins.push(origin.into());
        self
    }

    /// Follows a card or a redirect to this private destination.
    pub fn allow_private_destination(mut self, destination: Destination) -> Self {
        self.destinations.push(destination);
        self
    }

    /// Where a card says `localhost` or `0.0.0.0`, as one from inside a container does, calls the origin that the card
    /// came from instead.
    pub fn local_means_here(self) -> Self {
        Self { local_means_here: true, ..self }
    }

    /// Trusts the authorities in this PEM text, beside the system's.
    pub fn trust(mut self, pem: &[u8]) -> Result<Self, Error> {
        let found = CertificateDer::pem_slice_iter(&fondaco_protocol::tidy_pem(pem)).collect::<Result<Vec<_>, _>>();
        let found = found.ok().filter(|found| !found.is_empty());
        self.authorities.extend(found.ok_or(Error::Unusable("there is no certificate in the PEM text".into()))?);
        Ok(self)
    }

    /// Takes `key` as one of the only keys of `did`, which need then not be resolvable.
    pub fn pin(mut self, did: impl Into<String>, key: PublicKey) -> Self {
        self.pins.entry(did.into()).or_default().push(key);
        self
    }

    /// The client.
    pub fn build(self) -> Client {
        let [guarded, unguarded] = [Outbound::guarded(self.destinations.clone()), Outbound::unguarded()]
            .map(|outbound| Arc::new(outbound.trusting(self.authorities.clone())));
        let dids = Dids::new(guarded.clone(), self.pins.clone());
        let shared = Shared {
            settings: self,
            cards: Cards::new(),
            dids,
            guarded,
            unguarded,
            #[cfg(feature = "iroh")]
            endpoints: quick_cache::sync::Cache::new(64),
            #[cfg(feature = "iroh")]
            dialers: Default::default(),
        };
        Client { shared: Arc::new(shared), headers: HeaderMap::new(), identity: None, wallet: None, escort: None }
    }
}

impl Default for Client {
    fn default() -> Self {
        Self::builder().build()
    }
}

/// A place to send requests, and whether it may have our headers.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) url: Url,
    pub(crate) outbound: Arc<Outbound>,
    pub(crate) is_trusted: bool,
}

impl Client {
    /// A client with default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Settings to change.
    pub fn builder() -> ClientBuilder {
        ClientBuilder {
            bindings: Binding::ALL.into(),
            versions: vec![Version::Current, Version::Legacy],
            timeout: Duration::from_hours(1),
            silence: Duration::from_mins(1),
            most_bytes: 512 << 20,
            retries: 5,
            local_means_here: false,
            credential_origins: Vec::new(),
            destinations: Vec::new(),
            pins: HashMap::new(),
            authorities: Vec::new(),
        }
    }

    /// The same client with one more header, which goes only to the origin that an agent is discovered at.
    pub fn with_header(&self, name: &str, value: &str) -> Result<Self, Error> {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(Error::Unusable("a header has a character that is not allowed".into()));
        };
        value.set_sensitive(true);
        let mut client = self.clone();
        client.headers.insert(name, value);
        Ok(client)
    }

    /// The same with `Authorization: Bearer`.
    pub fn with_bearer(&self, token: &str) -> Result<Self, Error> {
        self.with_header("authorization", &format!("Bearer {token}"))
    }

    /// The same client, signing its requests to agents whose cards ask for that. Over iroh, an Ed25519 key is its endpoint's too.
    #[must_use]
    pub fn with_identity(&self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self.clone() }
    }

    /// The same client, paying the offers that it gets as far as the wallet allows: at most one for each call.
    #[must_use]
    pub fn with_wallet(&self, wallet: Wallet) -> Self {
        Self { wallet: Some(wallet), ..self.clone() }
    }

    /// The same client, for one call that an agent makes in the course of a task.
    #[must_use]
    pub fn with_escort(&self, escort: Arc<dyn Escort>) -> Self {
        Self { escort: Some(escort), ..self.clone() }
    }

    /// Discovers the agent at `url`, and sends it a message.
    pub async fn call(&self, url: &str, request: impl Into<SendMessageRequest>) -> Result<Sent, Error> {
        self.discover(url).await?.send(request).await
    }

    /// How to reach `url`, which an answer from `home`, the URL that our user gave, has led to.
    pub(crate) fn route(&self, home: &Url, url: Url) -> Result<Route, Error> {
        #[cfg(feature = "iroh")]
        if home.scheme() == "iroh" && url.scheme() == "iroh" && url.host() == home.host() {
            return self.route_over_iroh(home, url);
        }
        let Shared { settings, guarded, unguarded, .. } = &*self.shared;
        // Our user chose that machine. Any other is a stranger's choice.
        let is_guarded = url.host() != home.host() && !(is_loopback(home) && is_loopback(&url));
        let outbound = if is_guarded { guarded } else { unguarded }.clone();
        outbound.check(url.as_str()).map_err(|fault| Error::Unusable(format!("the agent leads to {url}: {fault}")))?;
        let origin = url.origin();
        let is_trusted = origin == home.origin() || settings.credential_origins.contains(&origin.ascii_serialization());
        Ok(Route { outbound, url, is_trusted })
    }

    /// Only the ways to the endpoint that our user gave are used.
    #[cfg(feature = "iroh")]
    fn route_over_iroh(&self, home: &Url, url: Url) -> Result<Route, Error> {
        let address: crate::iroh::Address =
            home.as_str().parse().map_err(|fault: &str| Error::Unusable(fault.into()))?;
        let signer = self.identity.as_ref().map(|identity| &identity.key().signer);
        let key = (address.to_string(), signer.map(|signer| signer.public_key().to_hex()));
        let open = || {
            let mut dialers = self.shared.dialers.lock();
            dialers.retain(|_, dialer| dialer.strong_count() > 0);
            let fresh = || Arc::new(crate::outbound::quic::Dialer::new(signer.and_then(|it| it.ed25519_secret())));
            let dialer = dialers.get(&key.1).and_then(|dialer| dialer.upgrade()).unwrap_or_else(fresh);
            dialers.insert(key.1.clone(), Arc::downgrade(&dialer));
            Ok::<_, Error>(Arc::new(Outbound::to_endpoint(address, dialer)))
        };
        Ok(Route { outbound: self.shared.endpoints.get_or_insert_with(&key, open)?, url, is_trusted: true })
    }

    /// The URL that a card from `home` means by `url`.
    pub(crate) fn meant_by(&self, home: &Url, url: Url) -> Url {
        let is_local = is_loopback(&url) || matches!(url.host_str(), Some("0.0.0.0" | "[::]"));
        if !(is_local && self.shared.settings.local_means_here) {
            return url;
        }
        let mut meant = home.clone();
        meant.set_path(url.path());
        meant.set_query(url.query());
        meant
    }

    pub(crate) fn headers_for(&self, route: &Route) -> HeaderMap {
        if route.is_trusted { self.headers.clone() } else { HeaderMap::new() }
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => IpAddr::from(address).to_canonical().is_loopback(),
        None => false,
    }
}
