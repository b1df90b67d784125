//! The settings of a rail that only a chain needs.

use std::time::Duration;

use fondaco_evm::{Key, parse_address};
use fondaco_pay::{Asset, NATIVE, is_same, scheme};
use url::{Host, Url};

use super::Facilitator;
use crate::pay::Rail;

impl Rail {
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

    /// Whether somebody settles signed payments.
    pub(in crate::pay) fn settles(&self) -> bool {
        self.facilitator.is_some() || self.relayer_key.is_some()
    }

    pub(in crate::pay) fn relayer_address(&self) -> Option<String> {
        self.relayer_key.as_ref().map(|key| key.address().to_string())
    }

    pub(in crate::pay) fn chain_fault(&self) -> Option<(&'static str, String)> {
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
                .or((is_readable && self.settles() && !is_coin && !is_named)
                    .then_some("it needs the name and the version of its EIP-712 domain"));
            fault.map(|fault| ("assets", format!("{}: {fault}", asset.symbol)))
        };
        let (facilitator, rpc, relayer) = (self.facilitator.is_some(), self.rpc.is_some(), self.relayer_key.is_some());
        let broken = [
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
            ("rpc", !self.rpc.iter().all(is_safe), UNSAFE_URL),
            ("facilitator", !self.facilitator.iter().all(|it| is_safe(&it.url)), UNSAFE_URL),
            ("confirmations", !(1..=100).contains(&self.confirmations), "must be from 1 to 100"),
            ("wallet_factories", !self.wallet_factories.is_empty() && !relayer, "it goes with `relayer_key`"),
        ];
        let broken = broken.into_iter().find(|rule| rule.1).map(|(key, _, fault)| (key, fault.into()));
        let pay_to = address(&self.pay_to).filter(|_| self.is_on_chain() || !self.pay_to.is_empty());
        pay_to.map(|fault| ("pay_to", fault.into())).or(broken).or(self.assets.iter().find_map(of_asset))
    }
}

const UNSAFE_URL: &str = "expected an https:// URL, or http:// with a private address or a local name";

/// Whoever can answer in the place of a node or a facilitator can say that they have paid.
fn is_safe(url: &Url) -> bool {
    let is_near = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_private(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unique_local(),
        Some(Host::Domain(name)) => {
            name.rsplit_once('.').is_none_or(|(_, last)| ["internal", "local", "localhost", "svc"].contains(&last))
        }
        None => false,
    };
    url.scheme() == "https" || (url.scheme() == "http" && is_near)
}
