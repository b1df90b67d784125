//! Where money goes, and who moves it.

use std::time::Duration;

use fondaco_identity::PublicKey;
use fondaco_pay::{Asset, Money, NATIVE, Network, Terms, is_same, scheme};
use serde_json::{Map, Value};
use url::Url;

/// How a server takes payment.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Payments {
    /// One for each network, in the order that offers list them.
    pub rails: Vec<Rail>,
    /// Whether a message to a paid skill must activate the x402 extension.
    pub required: bool,
    /// How long offers ask that an authorization stay valid. 5 minutes.
    pub timeout: Duration,
    /// The users whose AP2 mandates are believed.
    pub mandate_keys: Vec<PublicKey>,
}

/// How payments on one network are taken. Signed ones need a `facilitator`, or an `rpc` and a `relayer_key`.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rail {
    /// The chain.
    pub network: Network,
    /// The address that is paid.
    pub pay_to: String,
    /// What may be paid in. By default the network's USDC, if that is built in.
    pub assets: Vec<Asset>,
    /// Verifies and settles for us.
    #[cfg(feature = "evm")]
    pub facilitator: Option<super::Facilitator>,
    /// A node of an EVM network. Beside a facilitator, it finds out the outcomes that the facilitator does not give.
    pub rpc: Option<Url>,
    /// The account that sends our own settlements and pays their gas. Nothing else should use it.
    #[cfg(feature = "evm")]
    pub relayer_key: Option<fondaco_evm::Key>,
    /// How many blocks deep a transfer must be, its own included, when we look for it on the chain. 1.
    pub confirmations: u64,
    /// Whether contracts may pay. Without them, no bad signature ever causes an outside call. True.
    pub contract_wallets: bool,
    /// The factories that our relayer may call, at our cost, to deploy a buyer's wallet.
    #[cfg(feature = "evm")]
    pub wallet_factories: Vec<fondaco_evm::Address>,
    /// Whether known callers may pay out of a balance.
    pub prepaid: bool,
    /// Whether a buyer may transfer first and show the hash. It needs an `rpc`.
    pub proofs: bool,
    /// The most atomic units that are added to a price, to give each such offer an amount of its own. 9,999.
    pub proof_markup: u32,
    /// More for each offer's `extra`.
    pub extra: Map<String, Value>,
}

impl From<Rail> for Payments {
    fn from(rail: Rail) -> Self {
        Self { rails: vec![rail], ..Self::default() }
    }
}

impl Default for Payments {
    fn default() -> Self {
        Self { rails: Vec::new(), required: false, timeout: Duration::from_mins(5), mandate_keys: Vec::new() }
    }
}

impl Payments {
    /// Why no server could work with these, if none could.
    pub fn fault(&self) -> Option<String> {
        if !(Duration::from_secs(10)..=Duration::from_hours(24)).contains(&self.timeout) {
            return Some("timeout: must be from 10 s to a day".into());
        }
        self.rails.iter().enumerate().find_map(|(place, rail)| {
            let is_second = self.rails[..place].iter().any(|earlier| earlier.network == rail.network);
            let second = || ("network", "it is named twice; list all of its assets in one place".into());
            rail.fault().or(is_second.then(second)).map(|(key, fault)| format!("{}: {key}: {fault}", rail.network))
        })
    }
}

impl Rail {
    /// Payments to this address, with nobody to settle them yet.
    pub fn new(network: Network, pay_to: impl Into<String>) -> Self {
        Self {
            assets: Vec::from_iter(network.usdc()),
            network,
            pay_to: pay_to.into(),
            #[cfg(feature = "evm")]
            facilitator: None,
            rpc: None,
            #[cfg(feature = "evm")]
            relayer_key: None,
            confirmations: 1,
            contract_wallets: true,
            #[cfg(feature = "evm")]
            wallet_factories: Vec::new(),
            prepaid: false,
            proofs: false,
            proof_markup: 9999,
            extra: Map::new(),
        }
    }

    /// Only balances that the operator grants, counted in the assets of `network`. It needs no chain.
    pub fn prepaid(network: Network) -> Self {
        Self { prepaid: true, ..Self::new(network, "") }
    }

    /// Whether it can settle these terms with nothing added to them.
    pub(crate) fn takes(&self, terms: &Terms) -> bool {
        self.settles() && terms.is_eip3009() && terms.asset != NATIVE
    }

    /// Whether money can come to it from outside.
    pub fn is_on_chain(&self) -> bool {
        self.settles() || self.proofs
    }

    /// The ways in which a price in `asset` can be paid here, the best first.
    pub(super) fn schemes(&self, asset: &Asset, is_metered: bool) -> impl Iterator<Item = &'static str> {
        let signs = self.settles() && asset.address != NATIVE;
        let ways = [
            (scheme::EXACT, signs && !is_metered),
            // Only a node can tell that a payer's funds cover all of its permits together.
            (scheme::UPTO, signs && is_metered && self.rpc.is_some()),
            (scheme::PROOF, self.proofs && !is_metered),
            (scheme::PREPAID, self.prepaid),
        ];
        ways.into_iter().filter_map(|(name, is_open)| is_open.then_some(name))
    }

    /// The asset of `terms`, if they are this rail's to take.
    pub(super) fn asset_of(&self, terms: &Terms) -> Option<&Asset> {
        let is_ours = terms.network == self.network
            && match terms.scheme.as_str() {
                scheme::PREPAID => self.prepaid,
                _ => is_same(&terms.pay_to, &self.pay_to),
            };
        self.assets.iter().find(|asset| is_ours && is_same(&asset.address, &terms.asset))
    }

    /// The field that no server could work with, and why, if there is one.
    pub fn fault(&self) -> Option<(&'static str, String)> {
        match self.assets.iter().find(|asset| asset.decimals > Money::DECIMALS) {
            Some(asset) => Some(("assets", format!("{}: it may have at most 18 decimals", asset.symbol))),
            None if self.assets.is_empty() => {
                Some(("assets", "no USDC is built in for this network, so name an asset".into()))
            }
            None => self.chain_fault(),
        }
    }

    /// How to pay `amount` atomic units of `asset` here by `scheme`.
    pub fn terms(&self, scheme: &str, asset: &Asset, amount: u128, timeout: Duration) -> Terms {
        let mut extra = Map::new();
        // A proof has no use for the domain, but its refund has.
        if scheme != scheme::PREPAID {
            let domain = [("name", &asset.name), ("version", &asset.version)].into_iter().filter(|it| !it.1.is_empty());
            extra.extend(domain.map(|(key, value)| (key.into(), value.clone().into())).chain(self.extra.clone()));
        }
        if let Some(relayer) = self.relayer_address().filter(|_| scheme == scheme::UPTO) {
            extra.insert("facilitatorAddress".into(), relayer.into());
        }
        Terms {
            scheme: scheme.into(),
            network: self.network.clone(),
            amount,
            asset: asset.address.clone(),
            // Buyers' libraries refuse a whole offer for an empty one.
            pay_to: if scheme == scheme::PREPAID { "seller".into() } else { self.pay_to.clone() },
            max_timeout_seconds: timeout.as_secs(),
            extra,
        }
    }
}
