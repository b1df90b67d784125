//! What an open payment mandate allows.

use serde::Deserialize;
use serde_json::Value;

use super::{
    Limit, Purchase, Refusal,
    chain::Hop,
    limit::{EXHAUSTED, OVERSPENT, TOO_FREQUENT},
    purchase::minor_units,
    time::{Frequency, span},
};

pub(super) const REFERENCE: &str = "payment.reference";

/// The claims of an open mandate that are about itself. Any other is preset for the closed one.
const OWN_CLAIMS: [&str; 9] = ["vct", "constraints", "cnf", "iat", "nbf", "exp", "iss", "sub", "jti"];

/// An unknown field fails as an unknown type does, since it may be a limit.
#[derive(Deserialize)]
#[serde(tag = "type", deny_unknown_fields)]
enum Constraint {
    #[serde(rename = "payment.allowed_payees")]
    Payees { allowed: Vec<Value> },
    #[serde(rename = "payment.allowed_payment_instruments")]
    Instruments { allowed: Vec<Value> },
    #[serde(rename = "payment.allowed_pisps")]
    Pisps { allowed: Vec<Value> },
    /// In minor units.
    #[serde(rename = "payment.amount_range")]
    Amount { currency: String, min: Option<u64>, max: u64 },
    /// In major units.
    #[serde(rename = "payment.budget")]
    Budget { currency: String, max: f64 },
    #[serde(rename = "payment.agent_recurrence")]
    Recurrence { frequency: Frequency, max_occurrences: Option<u64> },
    #[serde(rename = "payment.execution_date")]
    Window { not_before: Option<String>, not_after: Option<String> },
    #[serde(rename = "payment.reference")]
    Reference { conditional_transaction_id: String },
}

/// A payment that is to be made now.
pub(super) struct Case<'a> {
    pub(super) purchase: &'a Purchase,
    /// The closed mandate that describes it.
    pub(super) closed: &'a Value,
    /// The open checkout mandates that came with it.
    pub(super) checkouts: &'a [Hop<'a>],
    pub(super) now: u64,
}

impl Case<'_> {
    /// Checks it against one open mandate, and gives what is left to count.
    pub(super) fn check(&self, open: &Hop) -> Result<Vec<Limit>, Refusal> {
        let constraints = open.constraints()?.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        for (name, preset) in open.mandate.as_object().into_iter().flatten() {
            let holds = OWN_CLAIMS.contains(&name.as_str()) || preset.is_null() || self.closed[name] == *preset;
            require(holds, &format!("the mandate presets another {name}"))?;
        }
        let checkouts: Vec<_> = self.checkouts.iter().map(|it| open.hash.of(it.presented)).collect();
        let mut limits = Vec::new();
        for constraint in &constraints {
            self.check_one(constraint, &checkouts)?;
            limits.extend(self.limits(constraint, &open.id));
        }
        // Otherwise a cap on one payment could be spent any number of times.
        if !constraints.iter().any(|it| matches!(it, Constraint::Recurrence { .. } | Constraint::Budget { .. })) {
            limits.push(Limit::once(&open.id));
        }
        // Of two constraints on one counter, the lower holds.
        limits.sort_by(|one, other| (&one.counter, one.most).cmp(&(&other.counter, other.most)));
        limits.dedup_by(|one, other| one.counter == other.counter);
        limits.sort_by_key(|it| it.reason);
        match limits.iter().find(|it| it.add > it.most) {
            Some(limit) => Err(limit.refusal()),
            None => Ok(limits),
        }
    }

    fn check_one(&self, constraint: &Constraint, checkouts: &[String]) -> Result<(), Refusal> {
        let purchase = self.purchase;
        let is_in = |currency: &str| require(currency == purchase.currency, "the mandate is for another currency");
        match constraint {
            Constraint::Payees { allowed } => require(purchase.pays_one_of(allowed), "the payee is not allowed"),
            Constraint::Instruments { allowed } => {
                let is_it = |it: &Value| it["id"] == purchase.instrument_id && it["type"] == purchase.instrument_type;
                require(allowed.iter().any(is_it), "the payment instrument is not allowed")
            }
            Constraint::Pisps { allowed } => {
                let (pisp, names) = (&self.closed["pisp"], ["legal_name", "brand_name", "domain_name"]);
                let is_it = |it: &Value| names.iter().all(|name| it[name].is_string() && it[name] == pisp[name]);
                require(allowed.iter().any(is_it), "the payment initiator is not allowed")
            }
            Constraint::Amount { currency, min, max } => {
                is_in(currency)?;
                require((min.unwrap_or(0)..=*max).contains(&purchase.amount), "the amount is out of the allowed range")
            }
            Constraint::Budget { currency, .. } => is_in(currency),
            Constraint::Recurrence { .. } => Ok(()),
            Constraint::Window { not_before, not_after } => {
                let opens = not_before.as_deref().map(span).transpose()?.map_or(0, |(first, _)| first);
                let closes = not_after.as_deref().map(span).transpose()?.map_or(u64::MAX, |(_, last)| last);
                let (first, last) = purchase.execution_date.as_deref().map_or(Ok((self.now, self.now)), span)?;
                // The date is the agent's word, and the money moves now.
                let holds = last >= opens && first <= closes && (opens..=closes).contains(&self.now);
                require(holds, "the payment is outside the allowed dates")
            }
            Constraint::Reference { .. } if checkouts.is_empty() => {
                Err(Refusal::no_checkout("the open checkout mandate must be sent too"))
            }
            Constraint::Reference { conditional_transaction_id } => {
                require(checkouts.contains(conditional_transaction_id), "the mandate is for another checkout mandate")
            }
        }
    }

    fn limits(&self, constraint: &Constraint, id: &str) -> Vec<Limit> {
        match constraint {
            Constraint::Budget { currency, max } => {
                vec![Limit::new(id, OVERSPENT, currency, self.purchase.amount, minor_units(*max, currency))]
            }
            Constraint::Recurrence { frequency, max_occurrences } => {
                let in_all = max_occurrences.map(|most| Limit::new(id, EXHAUSTED, "", 1, most));
                let period = frequency.period(self.now).map(|number| format!("{frequency:?} {number}"));
                in_all.into_iter().chain(period.map(|it| Limit::new(id, TOO_FREQUENT, &it, 1, 1))).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Checks it against an open checkout mandate. A payment shows no cart, so line items are left to the merchant.
    pub(super) fn check_checkout(&self, open: &Hop) -> Result<(), Refusal> {
        open.constraints()?.iter().try_for_each(|constraint| match constraint["type"].as_str() {
            Some("checkout.line_items") => Ok(()),
            Some("checkout.allowed_merchants") => {
                let holds = constraint["allowed"].as_array().is_some_and(|it| self.purchase.pays_one_of(it));
                require(holds, "the merchant is not allowed")
            }
            _ => Err(unknown(constraint)),
        })
    }
}

fn parse(constraint: &Value) -> Result<Constraint, Refusal> {
    // Serde would also take a list, or a variant's number for its name.
    let parsed = constraint["type"].as_str().and_then(|_| Constraint::deserialize(constraint).ok());
    parsed.ok_or_else(|| unknown(constraint))
}

fn unknown(constraint: &Value) -> Refusal {
    Refusal::unknown(&format!("a constraint is not understood: {}", constraint["type"]))
}

fn require(holds: bool, otherwise: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::violated(otherwise)) }
}
