//! The `[payments]` table.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use fondaco::{
    identity::secret::resolve,
    pay::{
        Asset, Facilitator, Network, Payments, Rail,
        evm::{Key, parse_address},
    },
};
use serde::Deserialize;
use url::Url;

use super::document::Document;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in [payments]")]
pub(super) struct PaymentKeys {
    network: Option<Network>,
    pay_to: Option<String>,
    assets: Option<Vec<AssetKeys>>,
    facilitator: Option<String>,
    facilitator_headers: BTreeMap<String, String>,
    facilitator_key: Option<CdpKeys>,
    rpc: Option<String>,
    relayer_key: Option<String>,
    refund_key: Option<String>,
    confirmations: Option<u64>,
    contract_wallets: Option<bool>,
    wallet_factories: Vec<String>,
    prepaid: bool,
    proofs: bool,
    proof_markup: Option<u32>,
    mandate_keys: Vec<String>,
    extra: serde_json::Map<String, serde_json::Value>,
    required: Option<bool>,
    #[serde(with = "humantime_serde")]
    timeout: Option<Duration>,
    /// Further networks.
    also: Vec<PaymentKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with symbol, address and decimals")]
struct AssetKeys {
    symbol: String,
    address: Option<String>,
    decimals: Option<u8>,
    name: Option<String>,
    version: Option<String>,
    dollar: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with id and secret")]
struct CdpKeys {
    id: String,
    secret: String,
}

/// The keys of one network, and where they stand.
pub(super) struct Table<'a> {
    keys: &'a PaymentKeys,
    path: Vec<String>,
    document: &'a Document,
}

impl PaymentKeys {
    pub(super) fn tables<'a>(&'a self, document: &'a Document) -> impl Iterator<Item = Table<'a>> {
        let others =
            self.also.iter().enumerate().map(|(place, keys)| (keys, vec!["also".into(), format!("[{place}]")]));
        let tables = [(self, Vec::new())].into_iter().chain(others);
        tables.map(move |(keys, rest)| Table { keys, path: [vec!["payments".into()], rest].concat(), document })
    }

    pub(super) fn build(&self, document: &Document) -> Result<Payments> {
        let mut payments = Payments::default();
        for table in self.tables(document) {
            let (keys, is_first) = (table.keys, payments.rails.is_empty());
            let misplaced = [
                ("required", keys.required.is_some()),
                ("timeout", keys.timeout.is_some()),
                ("mandate_keys", !keys.mandate_keys.is_empty()),
                ("also", !keys.also.is_empty()),
            ];
            if let Some((key, _)) = misplaced.into_iter().find(|(_, is_set)| *is_set && !is_first) {
                return Err(table.mistake(key, "it belongs in [payments] itself"));
            }
            payments.rails.push(table.rail()?);
        }
        (payments.required, payments.timeout) =
            (self.required.unwrap_or(false), self.timeout.unwrap_or(payments.timeout));
        for key in &self.mandate_keys {
            payments.mandate_keys.push(key.parse().map_err(|_| {
                document.mistake(&["payments", "mandate_keys"], "expected a did:key, or a public key in hex")
            })?);
        }
        payments.fault().map_or(Ok(payments), |fault| Err(document.mistake(&["payments"], fault)))
    }
}

impl Table<'_> {
    fn mistake(&self, key: &str, fault: impl std::fmt::Display) -> anyhow::Error {
        self.document.mistake(&Vec::from_iter(self.path.iter().map(String::as_str).chain([key])), fault)
    }

    fn secret(&self, key: &str, written: &str) -> Result<String> {
        resolve(written, self.document.folder()).map_err(|fault| self.mistake(key, fault))
    }

    /// The text may be a secret, so a mistake does not quote it.
    fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(
        &self,
        key: &str,
        written: &Option<String>,
    ) -> Result<Option<T>> {
        written
            .as_ref()
            .map(|written| self.secret(key, written)?.parse().map_err(|fault| self.mistake(key, fault)))
            .transpose()
    }

    fn url(&self, key: &str, written: &Option<String>) -> Result<Option<Url>> {
        let text = self.parsed::<String>(key, written)?;
        text.map(|text| super::web_url(&text).map_err(|fault| self.mistake(key, fault))).transpose()
    }

    pub(super) fn network(&self) -> Result<Network> {
        self.keys
            .network
            .clone()
            .ok_or_else(|| self.mistake("network", "it is missing; name one, such as \"base-sepolia\""))
    }

    /// The node, and the confirmations that a transfer needs.
    pub(super) fn node(&self) -> Result<Option<(Url, u64)>> {
        Ok(self.url("rpc", &self.keys.rpc)?.map(|url| (url, self.keys.confirmations.unwrap_or(1))))
    }

    /// A server never reads it.
    pub(super) fn refund_key(&self) -> Result<Option<Key>> {
        self.parsed("refund_key", &self.keys.refund_key)
    }

    /// Without what needs a secret to be read.
    pub(super) fn bare_rail(&self) -> Result<Rail> {
        let (keys, mut rail) = (self.keys, Rail::new(self.network()?, ""));
        if let Some(assets) = &keys.assets {
            rail.assets = assets.iter().map(|asset| self.asset(asset, &rail.network)).collect::<Result<_>>()?;
        }
        (rail.prepaid, rail.proofs) = (keys.prepaid, keys.proofs);
        rail.proof_markup = keys.proof_markup.unwrap_or(rail.proof_markup);
        Ok(rail)
    }

    /// The same, with its `pay_to`.
    pub(super) fn paid_rail(&self) -> Result<Rail> {
        let (keys, mut rail) = (self.keys, self.bare_rail()?);
        match self.parsed("pay_to", &keys.pay_to)? {
            Some(pay_to) => rail.pay_to = pay_to,
            None if keys.prepaid && keys.rpc.is_none() && keys.facilitator.is_none() => {}
            None => return Err(self.mistake("pay_to", "it is missing; give the address that is to be paid")),
        }
        Ok(rail)
    }

    fn rail(&self) -> Result<Rail> {
        let (keys, mut rail) = (self.keys, self.paid_rail()?);
        (rail.rpc, rail.confirmations) =
            self.node()?.map_or((None, 1), |(url, confirmations)| (Some(url), confirmations));
        (rail.facilitator, rail.relayer_key) = (self.facilitator()?, self.parsed("relayer_key", &keys.relayer_key)?);
        (rail.contract_wallets, rail.extra) = (keys.contract_wallets.unwrap_or(true), keys.extra.clone());
        for factory in &keys.wallet_factories {
            rail.wallet_factories
                .push(parse_address(factory).map_err(|fault| self.mistake("wallet_factories", fault))?);
        }
        let lacks_rpc = [("confirmations", keys.confirmations.is_some()), ("refund_key", keys.refund_key.is_some())];
        let lacks_rpc = lacks_rpc.into_iter().find(|(_, is_set)| *is_set && rail.rpc.is_none());
        match rail.fault().or(lacks_rpc.map(|(key, _)| (key, "it needs an `rpc` beside it".into()))) {
            Some((key, fault)) => Err(self.mistake(key, fault)),
            None => Ok(rail),
        }
    }

    fn asset(&self, keys: &AssetKeys, network: &Network) -> Result<Asset> {
        let AssetKeys { symbol, address, decimals, name, version, dollar } = keys;
        let mut asset = match (network.usdc().filter(|usdc| usdc.symbol == *symbol), address, decimals) {
            (Some(usdc), None, None) => usdc,
            (_, Some(address), Some(decimals)) => {
                Asset { address: address.clone(), symbol: symbol.clone(), decimals: *decimals, ..Asset::default() }
            }
            _ => return Err(self.mistake("assets", format!("{symbol} needs an address and decimals"))),
        };
        (asset.name, asset.version) = (name.clone().unwrap_or(asset.name), version.clone().unwrap_or(asset.version));
        asset.dollar = dollar.unwrap_or(asset.dollar);
        Ok(asset)
    }

    fn facilitator(&self) -> Result<Option<Facilitator>> {
        let keys = self.keys;
        let Some(mut facilitator) = self.url("facilitator", &keys.facilitator)?.map(Facilitator::new) else {
            return match keys.facilitator_headers.is_empty() && keys.facilitator_key.is_none() {
                true => Ok(None),
                false => Err(self.mistake("facilitator", "it is missing, though there are credentials for one")),
            };
        };
        for (name, value) in &keys.facilitator_headers {
            let value = self.secret("facilitator_headers", value)?;
            facilitator =
                facilitator.header(name, &value).map_err(|fault| self.mistake("facilitator_headers", fault))?;
        }
        if let Some(CdpKeys { id, secret }) = &keys.facilitator_key {
            let (id, secret) = (self.secret("facilitator_key", id)?, self.secret("facilitator_key", secret)?);
            facilitator = facilitator.cdp_key(id, &secret).map_err(|fault| self.mistake("facilitator_key", fault))?;
        }
        Ok(Some(facilitator))
    }
}
