//! From a price to the ways of paying it.

use std::collections::BTreeMap;

use fondaco_pay::{Asset, Money, Network, Offer, Price, Receipt, Resource, Terms, ap2, is_same, keys, scheme};
use fondaco_protocol::AgentExtension;
use serde_json::{Map, Value, json};

use super::{Payments, Rail};
use crate::Skill;

/// What an author has said of a price.
#[derive(Clone)]
pub(crate) struct Pricing {
    pub(crate) prices: Vec<String>,
    /// Units, and what one of each costs. With any, the price is a ceiling.
    pub(crate) rates: Vec<(String, String)>,
    pub(crate) settles_after: bool,
    pub(crate) max_turns: u32,
    pub(crate) tops_up: bool,
    pub(crate) needs_mandate: bool,
}

/// The same, once it has been checked.
#[derive(Clone)]
pub(crate) struct Tariff {
    pub(crate) pricing: Pricing,
    prices: Vec<Price>,
    /// But for what facilitators add, and for what makes each offer of a proof its own.
    pub(crate) offer: Offer,
    pub(crate) needs_extension: bool,
}

impl Default for Pricing {
    fn default() -> Self {
        let (prices, rates, settles_after, tops_up, needs_mandate) = Default::default();
        Self { prices, rates, settles_after, max_turns: 10, tops_up, needs_mandate }
    }
}

fn applies(price: &Price, asset: &Asset) -> bool {
    price.symbol.as_ref().map_or(asset.dollar, |symbol| symbol.eq_ignore_ascii_case(&asset.symbol))
}

impl Pricing {
    /// `None` if there is no price.
    pub(crate) fn tariff(&self, payments: &Payments, resource: Resource) -> Result<Option<Tariff>, String> {
        let is_metered = !self.rates.is_empty();
        let prices = self.prices.iter().map(|price| price.parse()).collect::<Result<Vec<Price>, _>>()?;
        let broken = [
            (self.max_turns == 0, "max_turns must be above zero"),
            (
                prices.is_empty() && (self.settles_after || is_metered || self.tops_up || self.needs_mandate),
                "settling after the work, rates, a top-up and a mandate each need a price",
            ),
            (is_metered && self.settles_after, "work that has rates is always settled after it, so leave that out"),
            (self.tops_up && (is_metered || self.settles_after), "a top-up has a fixed price, which is settled first"),
            (
                self.needs_mandate && payments.mandate_keys.is_empty(),
                "a mandate needs `mandate_keys` to be checked with",
            ),
            (self.needs_mandate && prices.iter().any(|it| it.symbol.is_some()), "a mandate needs a price in dollars"),
        ];
        if let Some((_, fault)) = broken.into_iter().find(|rule| rule.0) {
            return Err(fault.into());
        }
        let mut accepts = Vec::new();
        for (rail, asset, amount) in payments.amounts_of(&prices)? {
            // The money of a proof has moved before its mandate could be refused.
            let schemes = rail.schemes(asset, is_metered).filter(|it| !self.needs_mandate || *it != scheme::PROOF);
            for scheme in schemes.filter(|it| !self.tops_up || (rail.prepaid && *it != scheme::PREPAID)) {
                let mut terms = rail.terms(scheme, asset, amount, payments.timeout);
                if is_metered {
                    terms.extra.insert("rates".into(), json!(self.rates_in(asset)?));
                }
                accepts.push(terms);
            }
        }
        match (prices.is_empty(), accepts.is_empty()) {
            (true, _) => Ok(None),
            (_, true) if self.tops_up => Err("a top-up needs `prepaid`, and a way to pay on the chain".into()),
            (_, true) => {
                Err("rates and mandates need `prepaid`, or signed payments in a token; for rates, with an `rpc`".into())
            }
            _ => {
                let (offer, needs_extension) = (Offer::new(resource, accepts), payments.required);
                Ok(Some(Tariff { pricing: self.clone(), prices, offer, needs_extension }))
            }
        }
    }

    /// What one of each unit costs, in whole tokens.
    fn rates_in(&self, asset: &Asset) -> Result<BTreeMap<&str, String>, String> {
        let mut rates = BTreeMap::new();
        for (unit, rate) in &self.rates {
            let rate: Price = rate.parse()?;
            if applies(&rate, asset) && rates.insert(unit.as_str(), rate.amount.to_string()).is_some() {
                return Err(format!("{unit} has two rates in {}", asset.symbol));
            }
        }
        match self.rates.iter().find(|(unit, _)| !rates.contains_key(unit.as_str())) {
            Some((unit, _)) => Err(format!("{unit} has no rate in {}", asset.symbol)),
            None => Ok(rates),
        }
    }
}

impl Payments {
    /// Each asset that one of these prices is in, with the amount in its atomic units, or why one cannot be paid.
    pub fn amounts_of(&self, prices: &[Price]) -> Result<Vec<(&Rail, &Asset, u128)>, String> {
        if let Some(price) = prices.iter().find(|price| !self.assets().any(|(_, asset)| applies(price, asset))) {
            return Err(match Vec::from_iter(self.assets().map(|(_, asset)| asset.symbol.as_str())).join(", ") {
                symbols if symbols.is_empty() => {
                    "a price needs [payments], or Server::payments, to say where the money goes".into()
                }
                symbols => format!("{price} is in none of the assets, which are: {symbols}"),
            });
        }
        let mut amounts = Vec::new();
        for (rail, asset) in self.assets() {
            let price = match Vec::from_iter(prices.iter().filter(|price| applies(price, asset)))[..] {
                [] => continue,
                [price] => price,
                _ => return Err(format!("there are two prices in {}", asset.symbol)),
            };
            let too_fine = || format!("{price} is finer than the {} decimals of {}", asset.decimals, asset.symbol);
            amounts.push((rail, asset, price.amount.to_atomic(asset.decimals).ok_or_else(too_fine)?));
        }
        Ok(amounts)
    }

    /// What an amount is in dollars, if it is in USDC or in one of these assets that is worth one.
    pub(crate) fn in_dollars(&self, network: &Network, address: &str, amount: u128) -> Option<Money> {
        let (own, usdc) = (self.assets().filter(|(rail, _)| rail.network == *network).map(|it| it.1), network.usdc());
        let asset = own.chain(&usdc).find(|asset| is_same(&asset.address, address)).filter(|asset| asset.dollar)?;
        Money::of_atomic(amount, asset.decimals)
    }

    pub(crate) fn dollars_of(&self, receipt: &Receipt) -> Option<Money> {
        self.in_dollars(&receipt.network.parse().ok()?, receipt.asset.as_ref()?, receipt.amount.as_ref()?.parse().ok()?)
    }

    /// Every asset, with its rail.
    pub fn assets(&self) -> impl Iterator<Item = (&Rail, &Asset)> {
        self.rails.iter().flat_map(|rail| rail.assets.iter().map(move |asset| (rail, asset)))
    }
}

impl Tariff {
    pub(crate) fn price(&self) -> String {
        let prices = Vec::from_iter(self.prices.iter().map(Price::to_string)).join(" or ");
        if self.pricing.rates.is_empty() { prices } else { format!("up to {prices}") }
    }

    /// Its price in dollars, if it has one.
    pub(crate) fn dollars(&self) -> Option<Money> {
        self.prices.iter().find(|price| price.symbol.is_none()).map(|price| price.amount)
    }

    pub(crate) fn terms_by(&self, scheme: &'static str) -> impl Iterator<Item = &Terms> {
        self.offer.accepts.iter().filter(move |terms| terms.scheme == scheme)
    }

    /// As cards show it.
    pub(crate) fn describe(&self) -> Value {
        let Pricing { rates, settles_after, max_turns, tops_up, needs_mandate, .. } = &self.pricing;
        let settles = if *settles_after || !rates.is_empty() { "after" } else { "first" };
        let mut described =
            json!({"price": self.price(), "accepts": self.offer.accepts, "settles": settles, "maxTurns": max_turns});
        for (key, _) in [("topsUp", tops_up), ("needsMandate", needs_mandate)].into_iter().filter(|it| *it.1) {
            described[key] = true.into();
        }
        described
    }
}

/// What a card with these skills declares.
pub(crate) fn extensions(skills: &[&Skill]) -> Vec<AgentExtension> {
    let priced = || skills.iter().filter_map(|skill| Some((&*skill.id, skill.tariff.as_ref()?)));
    let prices = Map::from_iter(priced().map(|(id, tariff)| (id.into(), tariff.describe())));
    let declare = |uri: &str| AgentExtension {
        uri: uri.into(),
        description: "Takes payment through x402. Either of its two URIs activates it".into(),
        required: priced().any(|(_, tariff)| tariff.needs_extension),
        params: Some(json!({"skills": prices}).into()),
    };
    let mandates = priced().any(|(_, tariff)| tariff.pricing.needs_mandate).then(|| AgentExtension {
        uri: ap2::EXTENSION.into(),
        description: "Some skills need an AP2 payment mandate".into(),
        params: Some(json!({"roles": ["merchant"]}).into()),
        required: false,
    });
    keys::EXTENSIONS.into_iter().filter(|_| !prices.is_empty()).map(declare).chain(mandates).collect()
}

/// The `payments` of a card with these skills. A facilitator's URL can hold a secret, and buyers have no use for it.
pub(crate) fn methods(skills: &[&Skill]) -> Vec<fondaco_protocol::Json> {
    let ways = skills.iter().filter_map(|skill| skill.tariff.as_ref()).flat_map(|tariff| &tariff.offer.accepts);
    let payees = std::collections::BTreeSet::from_iter(
        ways.filter(|it| it.scheme != scheme::PREPAID).map(|it| (it.network.name(), &it.pay_to)),
    );
    let method = |(network, payee)| {
        json!({"method": "x402", "payee": payee, "network": network, "extensions": {"x402": {}}}).into()
    };
    payees.into_iter().map(method).collect()
}
