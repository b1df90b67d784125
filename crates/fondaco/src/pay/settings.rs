//! Where money goes, and who moves it.

use std::time::Duration;

use fondaco_evm::{Address, Key, parse_address};
use fondaco_identity::PublicKey;
use fondaco_pay::{Asset, Money, NATIVE, Network, Terms, is_same, scheme};
use serde_json::{Map, Value};
use url::Url;

use super::Facilitator;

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
    pub facilitator: Option<Facilitator>,
    /// A node of an EVM network. Beside a facilitator, it finds out the outcomes that the facilitator does not give.
    pub rpc: Option<Url>,
    /// The account that sends our own settlements and pays their gas. Nothing else should use it.
    pub relayer_key: Option<Key>,
    /// How many blocks deep a transfer must be, its own included, when we look for it on the chain. 1.
    pub confirmations: u64,
    /// Whether contracts may pay. Without them, no bad signature ever causes an outside call. True.
    pub contract_wallets: bool,
    /// The factories that our relayer may call, at our cost, to deploy a buyer's wallet.
    pub wallet_factories: Vec<Address>,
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
        let (facilitator, rpc, relayer_key, wallet_factories, extra) = Default::default();
        Self {
            assets: Vec::from_iter(network.usdc()),
            network,
            pay_to: pay_to.into(),
            facilitator,
            rpc,
            relayer_key,
            confirmations: 1,
            contract_wallets: true,
            wallet_factories,
            prepaid: false,
            proofs: false,
            proof_markup: 9999,
            extra,
        }
    }

    /// Only balances that the operator grants, counted in the assets of `network`. It needs no chain.
    pub fn prepaid(network: Network) -> Self {
        Self { prepaid: true, ..Self::new(network, "") }
    }

    /// Whether somebody settles signed payments.
    fn settles(&self) -> bool {
        self.facilitator.is_some() || self.relayer_key.is_some()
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
            (scheme::UPTO, signs && is_metered && self.network.chain_id().is_some()),
            (scheme::PROOF, self.proofs && !is_metered),
            (scheme::PREPAID, self.prepaid),
        ];
        ways.into_iter().filter_map(|(name, is_open)| is_open.then_some(name))
    }

    /// Settles through `facilitator`.
    #[must_use]
    pub fn through(self, facilitator: Facilitator) -> Self {
        Self { facilitator: Some(facilitator), ..self }
    }

    /// Settles by itself, through the node at `rpc`.
    #[must_use]
    pub fn relayed(self, rpc: Url, relayer_key: Key) -> Self {
        Self { rpc: Some(rpc), relayer_key: Some(relayer_key), ..self }
    }

    /// The field that no server could work with, and why, if there is one.
    pub fn fault(&self) -> Option<(&'static str, String)> {
        let is_evm = self.network.chain_id().is_some();
        let address = |text: &str| match is_evm {
            true => parse_address(text).err(),
            false => (text.is_empty() || text.starts_with("0x") && self.network.id().starts_with("solana:"))
                .then_some("expected an address on this network"),
        };
        let is_readable = self.terms(scheme::EXACT, &Asset::default(), 0, Duration::ZERO).is_eip3009();
        let of_asset = |asset: &Asset| {
            let is_named = !asset.name.is_empty() && !asset.version.is_empty();
            let is_coin = asset.address == NATIVE;
            let fault = address(&asset.address)
                .filter(|_| !is_coin)
                .or((is_coin && !self.proofs).then_some("a chain's own coin can be paid only with `proofs`"))
                .or((asset.decimals > Money::DECIMALS).then_some("it may have at most 18 decimals"))
                .or((is_readable && self.settles() && !is_coin && !is_named)
                    .then_some("it needs the name and the version of its EIP-712 domain"));
            fault.map(|fault| ("assets", format!("{}: {fault}", asset.symbol)))
        };
        let (facilitator, rpc, relayer) = (self.facilitator.is_some(), self.rpc.is_some(), self.relayer_key.is_some());
        let is_web = |url: &Url| matches!(url.scheme(), "http" | "https");
        let broken = [
            ("assets", self.assets.is_empty(), "no USDC is built in for this network, so name an asset"),
            (
                "facilitator",
                !self.is_on_chain() && (!self.prepaid || rpc),
                "name one, or set `rpc` and `relayer_key` to settle without one",
            ),
            ("proofs", self.proofs && !rpc, "it needs an `rpc` beside it"),
            ("proof_markup", self.proof_markup == 0, "must be above zero"),
            (
                "pay_to",
                self.assets.iter().any(|asset| is_same(&asset.address, &self.pay_to)),
                "this is the token's own address, and nothing that is sent there comes back",
            ),
            ("relayer_key", facilitator && relayer, "there is a `facilitator` too; keep one"),
            ("relayer_key", relayer && !rpc, "it needs an `rpc` beside it"),
            (
                "rpc",
                rpc && !is_readable,
                "it is for EIP-3009 payments on EVM networks; others need a facilitator alone",
            ),
            ("rpc", !self.rpc.iter().all(is_web), "expected an http:// or https:// URL"),
            ("facilitator", !self.facilitator.iter().all(|it| is_web(&it.url)), "expected an http:// or https:// URL"),
            ("confirmations", !(1..=100).contains(&self.confirmations), "must be from 1 to 100"),
            ("wallet_factories", !self.wallet_factories.is_empty() && !relayer, "it goes with `relayer_key`"),
        ];
        let broken = broken.into_iter().find(|rule| rule.1).map(|(key, _, fault)| (key, fault.into()));
        let pay_to = address(&self.pay_to).filter(|_| self.is_on_chain() || !self.pay_to.is_empty());
        pay_to.map(|fault| ("pay_to", fault.into())).or(broken).or(self.assets.iter().find_map(of_asset))
    }

    /// How to pay `amount` atomic units of `asset` here by `scheme`.
    pub fn terms(&self, scheme: &str, asset: &Asset, amount: u128, timeout: Duration) -> Terms {
        let mut extra = Map::new();
        // A proof has no use for the domain, but its refund has.
        if scheme != scheme::PREPAID {
            let domain = [("name", &asset.name), ("version", &asset.version)].into_iter().filter(|it| !it.1.is_empty());
            extra.extend(domain.map(|(key, value)| (key.into(), value.clone().into())).chain(self.extra.clone()));
        }
        if let Some(relayer) = self.relayer_key.as_ref().filter(|_| scheme == scheme::UPTO) {
            extra.insert("facilitatorAddress".into(), relayer.address().to_string().into());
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
