//! Mandates for x402 payments: what a seller asks for, and how it travels.

use fondaco_identity::PublicKey;
use fondaco_protocol::{Content, Message, Part};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CHECKOUT_MANDATE, Expect, Limit, PAYMENT_MANDATE, Purchase, Refusal, verify};
use crate::{Bound, Code, Entry, Fault, is_same, scheme};

/// What a closed mandate must name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Demand {
    /// The seller's DID.
    pub audience: String,
    /// Names this one sale.
    pub nonce: String,
    /// What the seller is called.
    pub payee_name: String,
    /// Its site.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payee_website: Option<String>,
}

/// The mandates that come with a payment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presented {
    /// The chain that ends in a closed payment mandate.
    pub payment: String,
    /// The checkout mandate, which a chain that starts open needs.
    pub checkout: Option<String>,
}

impl Presented {
    /// Those in a message's data parts.
    pub fn in_message(message: &Message) -> Option<Self> {
        Some(Self { payment: token_in(message, PAYMENT_MANDATE)?, checkout: token_in(message, CHECKOUT_MANDATE) })
    }

    /// As a data part.
    pub fn to_part(&self) -> Part {
        Part::data(json!({PAYMENT_MANDATE: self.payment, CHECKOUT_MANDATE: self.checkout}))
    }
}

/// The text under `key` in a message's data parts.
pub fn token_in(message: &Message, key: &str) -> Option<String> {
    message.parts.iter().find_map(|part| match &part.content {
        Content::Data(data) => data.parse::<Value>().ok()?[key].as_str().map(String::from),
        _ => None,
    })
}

impl Demand {
    /// Its name among an offer's `extensions`.
    pub const KEY: &str = "ap2";

    /// That of an offer.
    pub fn of(offer: &Value) -> Option<Self> {
        Self::deserialize(&offer["extensions"][Self::KEY]["info"]).ok()
    }

    /// A payment in dollars, as a mandate describes it. AP2 counts whole cents, so the amount is rounded up.
    pub fn purchase(&self, entry: &Entry) -> Purchase {
        let terms = &entry.terms;
        Purchase {
            transaction_id: self.nonce.clone(),
            payee_id: if terms.scheme == scheme::PREPAID { &self.audience } else { &terms.pay_to }.clone(),
            payee_name: self.payee_name.clone(),
            payee_website: self.payee_website.clone(),
            amount: entry.money().to_atomic_or_above(2).try_into().unwrap_or(u64::MAX),
            currency: "USD".into(),
            instrument_id: format!("{}/{}", terms.network.id(), terms.asset),
            instrument_type: "x402".into(),
            ..Purchase::default()
        }
    }

    /// Checks that the mandates approve `entry`, and makes it count towards their limits.
    pub fn check(&self, shown: &Presented, trusted: &[PublicKey], entry: &mut Entry, now: u64) -> Result<(), Refusal> {
        let expect = Expect { trusted, audience: &self.audience, nonce: &self.nonce, now };
        let mandate = verify(&shown.payment, shown.checkout.as_deref(), &expect)?;
        let (theirs, ours) = (&mandate.purchase, self.purchase(entry));
        if !is_same(&ours.payee_id, &theirs.payee_id)
            || theirs.payee_name != ours.payee_name
            || (theirs.payee_website.is_some() && theirs.payee_website != ours.payee_website)
        {
            return Err(Refusal::mismatch("the mandate names another payee"));
        }
        if theirs.currency != ours.currency || theirs.amount < ours.amount {
            return Err(Refusal::mismatch("the mandate does not cover the price"));
        }
        entry.bounds.extend(mandate.limits.iter().map(Bound::from));
        entry.mandate = mandate.reference;
        Ok(())
    }
}

impl From<&Limit> for Bound {
    fn from(limit: &Limit) -> Self {
        let (counter, fault) = (limit.counter.clone(), Fault::from(&limit.refusal()));
        Self { counter, add: limit.add.into(), most: limit.most.into(), fault, is_passing: false }
    }
}

impl From<&Refusal> for Fault {
    fn from(refusal: &Refusal) -> Self {
        let code = match refusal.reason {
            "mandate_altered" | "mandate_untrusted" => Code::InvalidSignature,
            "mandate_expired" | "mandate_not_yet_valid" => Code::ExpiredPayment,
            super::limit::OVERSPENT => Code::InsufficientFunds,
            super::limit::USED => Code::DuplicateNonce,
            _ => Code::SettlementFailed,
        };
        Self::new(code, refusal.reason, &refusal.detail)
    }
}
