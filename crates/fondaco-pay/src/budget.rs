//! What a buyer may spend, and on what.

use std::{fmt, time::Duration};

use fondaco_protocol::Micros;
use serde::Deserialize;

use crate::{Asset, Money, Network, Terms, is_same};

/// A token that a buyer pays in.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with network, address, symbol and decimals")]
pub struct Token {
    /// Its chain.
    pub network: Network,
    /// Its contract.
    pub address: String,
    /// What to call it.
    pub symbol: String,
    /// The seller's word is never taken for this.
    pub decimals: u8,
    /// Whether one of it is worth a dollar, so that mandates and the budgets of tasks can count it.
    #[serde(default)]
    pub dollar: bool,
}

/// Caps and allow-lists. The caps count whole tokens, of all the allowed assets together.
///
/// With neither `per_period` nor `total` there is no budget, and nothing is signed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// The most for one payment.
    pub per_payment: Option<Money>,
    /// The most within any stretch of `period`.
    pub per_period: Option<Money>,
    /// By default a day.
    #[serde(with = "humantime_serde")]
    pub period: Option<Duration>,
    /// The most ever.
    pub total: Option<Money>,
    /// By default any that has an allowed asset.
    pub networks: Option<Vec<Network>>,
    /// By default the built-in USDC of each network.
    pub assets: Option<Vec<Token>>,
    /// Names such as `api.example.com` or `*.example.com`. By default any.
    pub hosts: Option<Vec<String>>,
    /// Sellers' addresses. By default any.
    pub recipients: Option<Vec<String>>,
}

/// Terms that the allow-lists let through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quote {
    /// As the seller gave them.
    pub terms: Terms,
    /// The token, as the buyer knows it.
    pub asset: Asset,
    /// The amount in whole tokens.
    pub amount: Money,
}

impl fmt::Display for Quote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bound = if self.terms.is_metered() { "up to " } else { "" };
        write!(f, "{bound}{} {} on {} to {}", self.amount, self.asset.symbol, self.terms.network, self.terms.pay_to)
    }
}

impl Budget {
    /// Whether it lets anything be paid unasked. A cap on each payment alone would not stop a loop.
    pub fn is_set(&self) -> bool {
        self.per_period.is_some() || self.total.is_some()
    }

    /// What the terms of a seller at `host` come to, or why they are not allowed.
    pub fn quote(&self, terms: Terms, host: &str) -> Result<Quote, String> {
        fn allows<T>(list: &Option<Vec<T>>, matches: impl Fn(&T) -> bool) -> bool {
            list.as_ref().is_none_or(|list| list.iter().any(matches))
        }

        let is_host = |allowed: &String| match allowed.to_ascii_lowercase().strip_prefix("*.") {
            Some(domain) => host.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.')),
            None => allowed.eq_ignore_ascii_case(host),
        };
        let network = &terms.network;
        for (is_allowed, kind, name) in [
            (allows(&self.hosts, is_host), "host", host),
            (allows(&self.networks, |allowed| allowed == network), "network", network.name()),
            (allows(&self.recipients, |allowed| is_same(allowed, &terms.pay_to)), "recipient", &terms.pay_to),
        ] {
            if !is_allowed {
                return Err(format!("the {kind} {name} is not allowed"));
            }
        }
        let asset = self.assets_on(network).into_iter().find(|asset| is_same(&asset.address, &terms.asset));
        let asset = asset.ok_or_else(|| format!("the asset {} on {network} is not allowed", terms.asset))?;
        let amount = Money::of_atomic(terms.amount, asset.decimals).ok_or("the amount is out of range")?;
        match self.per_payment.filter(|cap| amount > *cap) {
            Some(cap) => Err(format!("{amount} {} is over the cap of {cap} for one payment", asset.symbol)),
            None => Ok(Quote { terms, asset, amount }),
        }
    }

    /// When the period that ends now began.
    pub fn period_start(&self) -> Micros {
        Micros::now().minus(self.period.unwrap_or(Duration::from_hours(24)))
    }

    /// Whether `amount` fits beside what has been spent in the period, and ever.
    pub fn admit(&self, amount: Money, in_period: Money, ever: Money) -> Result<(), String> {
        for (cap, spent, name) in [(self.per_period, in_period, "for the period"), (self.total, ever, "in total")] {
            if let Some(cap) = cap.filter(|cap| spent.plus(amount) > *cap) {
                return Err(format!("{amount} more would pass the cap of {cap} {name}, of which {spent} is spent"));
            }
        }
        Ok(())
    }

    fn assets_on(&self, network: &Network) -> Vec<Asset> {
        let Some(tokens) = &self.assets else { return Vec::from_iter(network.usdc()) };
        let asset = |Token { address, symbol, decimals, dollar, .. }| Asset {
            address,
            symbol,
            decimals,
            dollar,
            ..Asset::default()
        };
        tokens.iter().filter(|token| token.network == *network).cloned().map(asset).collect()
    }
}
