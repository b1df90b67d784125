//! From a price to the ways of paying it.

use fondaco_pay::{Offer, Price, Resource, keys};
use fondaco_protocol::AgentExtension;
use serde_json::{Map, Value, json};

use super::Payments;
use crate::Skill;

/// What an author has said of a price.
#[derive(Clone)]
pub(crate) struct Pricing {
    pub(crate) prices: Vec<String>,
    pub(crate) settles_after: bool,
    pub(crate) max_turns: u32,
}

/// The same, once it has been checked.
#[derive(Clone)]
pub(crate) struct Tariff {
    pub(crate) prices: Vec<Price>,
    /// But for what facilitators add.
    pub(crate) offer: Offer,
    pub(crate) settles_after: bool,
    pub(crate) max_turns: u32,
    pub(crate) needs_extension: bool,
}

impl Default for Pricing {
    fn default() -> Self {
        Self { prices: Vec::new(), settles_after: false, max_turns: 10 }
    }
}

impl Pricing {
    /// `None` if there is no price.
    pub(crate) fn tariff(&self, payments: &Payments, resource: Resource) -> Result<Option<Tariff>, String> {
        let Self { settles_after, max_turns, .. } = *self;
        if max_turns == 0 || (settles_after && self.prices.is_empty()) {
            return Err("max_turns must be above zero, and settling after the work needs a price".into());
        }
        let prices = self.prices.iter().map(|price| price.parse()).collect::<Result<Vec<Price>, _>>()?;
        let offer = Offer::new(resource, payments.terms_of(&prices)?);
        let needs_extension = payments.required;
        Ok((!prices.is_empty()).then_some(Tariff { prices, offer, settles_after, max_turns, needs_extension }))
    }
}

impl Payments {
    /// The ways to pay one of these prices, or why one of them cannot be paid.
    pub fn terms_of(&self, prices: &[Price]) -> Result<Vec<fondaco_pay::Terms>, String> {
        let assets = || self.rails.iter().flat_map(|rail| rail.assets.iter().map(move |asset| (rail, asset)));
        let applies = |price: &Price, asset: &fondaco_pay::Asset| match &price.symbol {
            Some(symbol) => symbol.eq_ignore_ascii_case(&asset.symbol),
            None => asset.dollar,
        };
        if let Some(price) = prices.iter().find(|price| !assets().any(|(_, asset)| applies(price, asset))) {
            return Err(match Vec::from_iter(assets().map(|(_, asset)| asset.symbol.as_str())).join(", ") {
                symbols if symbols.is_empty() => {
                    "a price needs [payments], or Server::payments, to say where the money goes".into()
                }
                symbols => format!("{price} is in none of the assets, which are: {symbols}"),
            });
        }
        let mut terms = Vec::new();
        for (rail, asset) in assets() {
            let price = match Vec::from_iter(prices.iter().filter(|price| applies(price, asset)))[..] {
                [] => continue,
                [price] => price,
                _ => return Err(format!("there are two prices in {}", asset.symbol)),
            };
            let too_fine = || format!("{price} is finer than the {} decimals of {}", asset.decimals, asset.symbol);
            terms.push(rail.terms(asset, price.amount.to_atomic(asset.decimals).ok_or_else(too_fine)?, self.timeout));
        }
        Ok(terms)
    }
}

impl Tariff {
    pub(crate) fn price(&self) -> String {
        Vec::from_iter(self.prices.iter().map(Price::to_string)).join(" or ")
    }

    /// As cards show it.
    pub(crate) fn describe(&self) -> Value {
        let settles = if self.settles_after { "after" } else { "first" };
        json!({"price": self.price(), "accepts": self.offer.accepts, "settles": settles, "maxTurns": self.max_turns})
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
    keys::EXTENSIONS.into_iter().filter(|_| !prices.is_empty()).map(declare).collect()
}
