//! x402: prices, offers, payments and receipts, the entries of a ledger, and a buyer's budget. No I/O.

pub mod ap2;
mod asset;
mod budget;
mod entry;
mod fault;
mod holdings;
pub mod keys;
mod money;
mod offer;
mod payment;
mod receipt;
mod usage;

use async_trait::async_trait;
use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

pub use self::{
    asset::{Asset, Network},
    budget::{Budget, Quote, Token},
    entry::{Authorization, Entry, Outcome, Stage},
    fault::{Code, Fault},
    holdings::{BalanceKey, Bound, Holding},
    money::{Money, Price},
    offer::{Offer, Resource, Terms},
    payment::Payment,
    receipt::Receipt,
};

/// The ways to pay.
pub mod scheme {
    /// A signed transfer of the price.
    pub const EXACT: &str = "exact";
    /// A signed ceiling, of which what was used is taken.
    pub const UPTO: &str = "upto";
    /// The hash of a transfer that the buyer has made.
    pub const PROOF: &str = "onchain-proof";
    /// A known caller's balance, which needs no payload.
    pub const PREPAID: &str = "prepaid";
}

/// The address of a chain's own coin, as an asset.
pub const NATIVE: &str = "native";

/// Holds a buyer's key.
#[async_trait]
pub trait Signer: Send + Sync {
    /// Whether it knows the scheme and the network.
    fn can_pay(&self, terms: &Terms) -> bool;

    /// The payer, and a fresh authorization of theirs that is not yet signed.
    fn draft(&self, terms: &Terms) -> (String, Authorization);

    /// Signs a draft, and gives the payment's inner `payload`.
    async fn sign(&self, terms: &Terms, draft: &Authorization) -> Result<Value, String>;

    /// For a payload that shows a transfer, waits until the seller can be expected to see that.
    async fn landed(&self, _terms: &Terms, _payload: &Value) {}
}

/// Where a buyer's spending is kept. Several processes may share one.
#[async_trait]
pub trait Book: Send + Sync {
    /// The next payments after the first `count`, in their order. There are none at the end.
    async fn spending_after(&self, count: u64) -> Result<Vec<Entry>, String>;

    /// Stores the next step of an entry, unless somebody else has taken that step, or the entry's number.
    async fn record(&self, entry: &mut Entry) -> Result<bool, String>;
}

/// JSON as the x402 headers carry it.
pub fn to_header(value: &impl Serialize) -> String {
    STANDARD.encode(serde_json::to_vec(value).expect("the model is JSON"))
}

/// The JSON in an x402 header.
pub fn from_header(header: &[u8]) -> Option<Value> {
    serde_json::from_slice(&STANDARD.decode(header).ok()?).ok()
}

/// A one-way name for `fields`, in hex.
pub fn fingerprint(fields: &[&str]) -> String {
    hex::encode(&Sha256::digest(Value::from(fields).to_string())[..16])
}

/// Seconds since the Unix epoch.
pub fn unix_time() -> u64 {
    fondaco_protocol::Micros::now().0 as u64 / 1_000_000
}

/// Whether two addresses or hashes are the same. Those in hex differ in case from one writer to the next.
pub fn is_same(one: &str, other: &str) -> bool {
    one == other || (one.starts_with("0x") && one.eq_ignore_ascii_case(other))
}

/// A whole number, which is a float once it has been through protobuf.
fn whole(value: &Value) -> Option<u64> {
    value.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0).map(|number| number as u64)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Amounts are decimal strings in JSON, whose numbers many readers round.
mod digits {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub(crate) fn serialize<S: Serializer>(amount: &u128, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(amount)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u128, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }

    pub(crate) mod if_any {
        use super::*;

        pub(crate) fn serialize<S: Serializer>(amount: &Option<u128>, serializer: S) -> Result<S::Ok, S::Error> {
            super::serialize(&amount.unwrap_or_default(), serializer)
        }

        pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u128>, D::Error> {
            super::deserialize(deserializer).map(Some)
        }
    }
}
