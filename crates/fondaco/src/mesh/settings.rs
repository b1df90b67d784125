//! Who a server's peers are, how far calls may go, and what pays for them.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use fondaco_client::{Client, Destination, Dids, Outbound, Wallet};
use fondaco_identity::{PublicKey, did};
use fondaco_mesh::LONGEST_CHAIN;
use fondaco_protocol::{Error, ErrorKind};
use futures_util::future::BoxFuture;

use crate::pay::Ledger;

const VERIFIER_TIMEOUT: Duration = Duration::from_secs(10);

type Verifier = Box<dyn Fn(String) -> BoxFuture<'static, Vec<PublicKey>> + Send + Sync>;
type MakeWallet = Box<dyn Fn(Ledger) -> Wallet + Send + Sync>;

/// A server's settings for calls between agents.
#[must_use]
#[derive(Default)]
pub struct Mesh {
    peers: Vec<(String, String)>,
    verifier: Option<Verifier>,
    max_hops: Option<usize>,
    must_sign: bool,
    wallet: Option<MakeWallet>,
}

impl Mesh {
    /// No peers, no wallet, and 8 hops.
    pub fn new() -> Self {
        Self::default()
    }

    /// Believes the envelopes and reports that `key` signs for this application. Call it again to add a key.
    ///
    /// `key` is a `did:key`, a `did:web`, or an Ed25519 public key in PEM.
    pub fn peer(mut self, application: impl Into<String>, key: impl Into<String>) -> Self {
        self.peers.push((application.into(), key.into()));
        self
    }

    /// Asks `verifier` first for an application's keys. It gives none for one that it does not know.
    pub fn verifier<Keys>(mut self, verifier: impl FnOnce(String) -> Keys + Clone + Send + Sync + 'static) -> Self
    where
        Keys: Future<Output = Vec<PublicKey>> + Send + 'static,
    {
        self.verifier = Some(Box::new(move |application| Box::pin(verifier.clone()(application))));
        self
    }

    /// Refuses a call that has passed through this many agents.
    pub fn max_hops(self, hops: usize) -> Self {
        Self { max_hops: Some(hops), ..self }
    }

    /// Takes no message but in an envelope that a peer has signed.
    pub fn must_sign(self) -> Self {
        Self { must_sign: true, ..self }
    }

    /// Pays remotes with the wallet that `make` gives. It gets the server's ledger, for the wallet's book.
    pub fn wallet(self, make: impl Fn(Ledger) -> Wallet + Send + Sync + 'static) -> Self {
        Self { wallet: Some(Box::new(make)), ..self }
    }

    /// Why `key` cannot be a peer's, if it cannot.
    pub fn key_fault(key: &str) -> Option<String> {
        PeerKey::read(key).err()
    }

    pub(crate) fn link(self, destinations: &[Destination]) -> Result<Links, String> {
        let (mut peers, max_hops) = (HashMap::<_, Vec<_>>::new(), self.max_hops.unwrap_or(8));
        for (application, key) in self.peers {
            let key = PeerKey::read(&key).map_err(|fault| format!("the key of {application:?}: {fault}"))?;
            peers.entry(application).or_default().push(key);
        }
        if !(1..=LONGEST_CHAIN).contains(&max_hops) {
            return Err(format!("max_hops must be from 1 to {LONGEST_CHAIN}"));
        }
        if self.must_sign && peers.is_empty() && self.verifier.is_none() {
            return Err("must_sign needs peers, or nobody could call".into());
        }
        let client = Client::builder().timeout(Duration::MAX).local_means_here();
        Ok(Links {
            max_hops,
            must_sign: self.must_sign,
            peers,
            verifier: self.verifier,
            // These DIDs are the operator's choice.
            dids: Dids::new(Arc::new(Outbound::unguarded()), HashMap::new()),
            client: destinations
                .iter()
                .cloned()
                .fold(client, |it, allowed| it.allow_private_destination(allowed))
                .build(),
            wallet: self.wallet.map(|make| (make, OnceLock::new())),
            #[cfg(feature = "mcp")]
            web: OnceLock::new(),
        })
    }
}

enum PeerKey {
    Own(Box<PublicKey>),
    Web(String),
}

impl PeerKey {
    fn read(text: &str) -> Result<Self, String> {
        match text.trim() {
            web if web.starts_with("did:web:") => did::check(web).map(|()| Self::Web(web.into())),
            other if other.starts_with("did:") && !other.starts_with("did:key:") => {
                Err("only did:key and did:web can be resolved; give the key itself".into())
            }
            key => key.parse().map(Box::new).map(Self::Own),
        }
        .map_err(|fault| fault.0)
    }
}

/// The same, once it has been checked.
pub(crate) struct Links {
    pub(crate) max_hops: usize,
    pub(crate) must_sign: bool,
    peers: HashMap<String, Vec<PeerKey>>,
    verifier: Option<Verifier>,
    dids: Dids,
    client: Client,
    wallet: Option<(MakeWallet, OnceLock<Wallet>)>,
    #[cfg(feature = "mcp")]
    web: OnceLock<Result<reqwest::Client, String>>,
}

impl Links {
    pub(crate) fn may_know(&self, application: &str) -> bool {
        self.verifier.is_some() || self.peers.contains_key(application)
    }

    /// Whether a key of this peer passes `test`. `None` if it is no peer.
    pub(crate) async fn has_key(
        &self,
        application: &str,
        test: impl Fn(&PublicKey) -> bool + Sync,
    ) -> Result<Option<bool>, Error> {
        let unknown = |cause: &dyn std::fmt::Display| {
            tracing::warn!(?application, "a peer's keys could not be had: {:?}", cause.to_string());
            Error::new(
                ErrorKind::Unavailable,
                "The keys of the envelope's issuer cannot be had at the moment; try again",
            )
        };
        if let Some(verifier) = &self.verifier {
            let keys = tokio::time::timeout(VERIFIER_TIMEOUT, verifier(application.into()))
                .await
                .map_err(|it| unknown(&it))?;
            if !keys.is_empty() {
                return Ok(Some(keys.iter().any(test)));
            }
        }
        let Some(keys) = self.peers.get(application) else { return Ok(None) };
        let mut failure = None;
        for key in keys {
            let passes = match key {
                PeerKey::Own(key) => Ok(test(key)),
                PeerKey::Web(did) => self.dids.has_key(did, &test).await,
            };
            match passes {
                Ok(true) => return Ok(Some(true)),
                other => failure = failure.or(other.err()),
            }
        }
        failure.map_or(Ok(Some(false)), |cause| Err(unknown(&cause)))
    }

    /// The HTTP client that the MCP library takes. A redirect or a proxy would get the remote's headers.
    #[cfg(feature = "mcp")]
    pub(super) fn web(&self) -> Result<reqwest::Client, fondaco_client::Error> {
        let build = || reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build();
        self.web
            .get_or_init(|| build().map_err(|error| error.to_string()))
            .clone()
            .map_err(fondaco_client::Error::Unusable)
    }

    pub(super) fn client(&self, ledger: &Ledger) -> Client {
        match &self.wallet {
            Some((make, wallet)) => self.client.with_wallet(wallet.get_or_init(|| make(ledger.clone())).clone()),
            None => self.client.clone(),
        }
    }
}
