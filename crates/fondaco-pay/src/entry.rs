//! A payment's line in the ledger.

use std::{collections::BTreeMap, fmt, str::FromStr};

use fondaco_protocol::Micros;
use serde::{Deserialize, Serialize, de::IntoDeserializer};
use serde_json::Value;

use crate::{Asset, Bound, Fault, Holding, Money, Terms, digits, fingerprint, is_default, scheme};

/// Where a payment stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// Asked for by `payments/create`, with nothing set aside for it.
    #[default]
    Created,
    /// Set aside, and settled after the work.
    Held,
    /// To be settled. Nobody has tried yet.
    Pending,
    /// Settling has been tried, and the outcome is not known.
    Settling,
    /// The money has moved, and the work is to come or under way.
    Paid,
    /// The seller keeps it.
    Earned,
    /// It has gone into its owner's prepaid balance.
    Credited,
    /// The work failed after some output was delivered. The operator decides.
    Review,
    /// The buyer is to get it back.
    RefundOwed,
    /// The refund has been sent, and has not been seen to land.
    Refunding,
    /// The buyer has it back.
    Refunded,
    /// Not taken, but the authorization could still be used, so the chain is watched.
    Failed,
    /// No money moved.
    Void,
    /// We have signed it as the buyer, and have no receipt.
    Signed,
    /// We have paid it as the buyer.
    Spent,
}

impl Stage {
    /// Each total, with its name in JSON and for people, and the stages that it adds up. Earnings come first.
    pub const TOTALS: [(&'static str, &'static str, &'static [Self]); 8] = [
        ("earned", "earned", &[Self::Paid, Self::Earned]),
        ("credited", "credited", &[Self::Credited]),
        ("pending", "pending", &[Self::Held, Self::Pending, Self::Settling]),
        ("review", "for review", &[Self::Review]),
        ("refundsOwed", "refunds owed", &[Self::RefundOwed, Self::Refunding]),
        ("refunded", "refunded", &[Self::Refunded]),
        ("spent", "spent", &[Self::Spent]),
        ("unresolved", "unresolved", &[Self::Signed]),
    ];

    /// Whether the money may be moving.
    pub fn is_in_flight(self) -> bool {
        matches!(self, Self::Pending | Self::Settling)
    }

    /// Whether a server has work to do on it.
    pub fn is_due(self) -> bool {
        self.is_in_flight() || self == Self::Failed
    }

    /// Whether the payer's money has moved, be it that it went back later.
    pub fn has_moved(self) -> bool {
        (Self::Paid..=Self::Refunded).contains(&self) || self == Self::Spent
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Stage {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(text.into_deserializer())
    }
}

/// What it takes to find an EIP-3009 authorization on its chain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authorization {
    /// In lower-case hex.
    pub nonce: String,
    /// When it lapses, in seconds since the Unix epoch.
    pub valid_before: u64,
    /// A block in which it had not been used, if one is known.
    pub unused_at: Option<u64>,
}

/// What an attempt to settle came to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The money moved.
    Paid {
        /// The hash.
        transaction: String,
        /// Who paid, if that was not known before.
        payer: Option<String>,
        /// Names the transfer, which counts for one payment only.
        transfer: Option<String>,
        /// How much, if only a ceiling was known.
        amount: Option<u128>,
    },
    /// It did not, though the authorization may still be usable.
    Refused(Fault),
    /// It did not, and never can.
    Dead(Fault),
}

/// One payment, to us or by us.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Entry {
    /// The same for every encoding of one payment. Like the step and the time, it is stored beside the JSON.
    #[serde(skip)]
    pub id: String,
    /// How often it has been stored. A store takes only the next step, so of two writers one wins.
    #[serde(skip)]
    pub step: u32,
    /// Where it stands.
    pub stage: Stage,
    /// When it was made, in microseconds since the Unix epoch.
    #[serde(skip)]
    pub created: i64,
    /// What was agreed.
    pub terms: Terms,
    /// The asset's symbol.
    pub symbol: String,
    /// The asset's decimals.
    pub decimals: u8,
    /// The buyer's address. Empty until it is known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub payer: String,
    /// What it bought: an agent and skill, or a URL.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource: String,
    /// The caller's tenant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tenant: String,
    /// The caller.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: String,
    /// The one-way hash by which logs name its task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: String,
    /// For a payment by us, its place among those, from 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub number: Option<u64>,
    /// The hash of the buyer's secret id for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alias: Option<String>,
    /// `None` for a payload that we cannot read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub authorization: Option<Authorization>,
    /// The signed payload, for as long as it is to be settled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub payload: Option<Value>,
    /// The gas that settling it needs, and before that deploying its payer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gas: [u64; 2],
    /// Whether the work that it buys has begun.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_begun: bool,
    /// The hash of its settlement, or of an attempt at that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub transaction: String,
    /// The transfer that it is credited with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub transfer: Option<String>,
    /// Why it was not taken.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fault: Option<Fault>,
    /// Why a refund is owed, or what the operator has said.
    #[serde(default, skip_serializing_if = "is_default")]
    pub note: String,
    /// The account that its refund was first sent from, and a block from before that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refund_start: Option<(String, u64)>,
    /// The hash of its refund.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refund: String,
    /// What is charged, once that is known, if the terms give only a ceiling.
    #[serde(with = "digits::if_any")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub charge: Option<u128>,
    /// What the work has used, by unit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: BTreeMap<String, u64>,
    /// When it may be held no longer, in seconds since the Unix epoch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lapses: Option<u64>,
    /// Whether what it buys is credit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tops_up: bool,
    /// Whether no task waits for it, so that it is earned as soon as it is settled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_unattended: bool,
    /// The counts that it adds to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bounds: Vec<Bound>,
    /// The reference of the mandate that allowed it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mandate: String,
    #[serde(skip)]
    pub(crate) stored_holdings: Vec<Holding>,
}

impl Entry {
    /// A payment that has not been stored. Its id comes from what makes it the one that it is.
    pub fn new(stage: Stage, terms: Terms, asset: &Asset, payer: String, authorization: Option<Authorization>) -> Self {
        let nonce = authorization.as_ref().map_or("", |it| &it.nonce);
        // A server that buys from itself has both sides in one ledger.
        let side = if stage == Stage::Signed { "by us" } else { "to us" };
        // Permit2 has one set of nonces for all tokens.
        let place = if terms.scheme == scheme::UPTO { scheme::UPTO.into() } else { terms.asset.to_lowercase() };
        let id = fingerprint(&[side, terms.network.id(), &place, &payer.to_lowercase(), nonce]);
        Self { payer, authorization, ..Self::named(id, stage, terms, asset) }
    }

    /// One that has no payload to be known by. Its id is new, and begins with its time, by which a store can find it.
    pub fn fresh(stage: Stage, terms: Terms, asset: &Asset) -> Self {
        let mut entry = Self::named(String::new(), stage, terms, asset);
        entry.id = hex::encode((u128::from(entry.created as u64) << 72 | rand::random::<u128>() >> 56).to_be_bytes());
        entry
    }

    /// One with this id, and no payer.
    pub fn named(id: String, stage: Stage, terms: Terms, asset: &Asset) -> Self {
        Self {
            id,
            stage,
            created: Micros::now().0,
            terms,
            symbol: asset.symbol.clone(),
            decimals: asset.decimals,
            ..Self::default()
        }
    }

    /// What it is for, in atomic units.
    pub fn amount(&self) -> u128 {
        self.charge.unwrap_or(self.terms.amount)
    }

    /// From when a server has work to do on it.
    pub fn due(&self) -> Option<Micros> {
        match self.stage {
            Stage::Created | Stage::Held => {
                self.lapses.map(|seconds| Micros((seconds as i64).saturating_mul(1_000_000)))
            }
            // Never, but it can be found among those that are open.
            Stage::Review | Stage::RefundOwed | Stage::Refunding => Some(Micros(i64::MAX)),
            stage => stage.is_due().then_some(Micros(0)),
        }
    }

    /// When it was made, in seconds since the Unix epoch.
    pub fn made(&self) -> u64 {
        self.created as u64 / 1_000_000
    }

    /// The amount in whole tokens.
    pub fn money(&self) -> Money {
        Money::of_atomic(self.amount(), self.decimals).unwrap_or_default()
    }

    /// Moves on to `stage`. The payload is dropped once nothing is left to settle.
    pub fn advance(&mut self, stage: Stage) {
        self.stage = stage;
        self.payload.take_if(|_| !stage.is_in_flight());
    }

    /// Takes in what settling came to. Money that comes for a payment that was given up is owed back.
    pub fn conclude(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Paid { transaction, payer, transfer, amount } => {
                self.charge = amount.or(self.charge);
                (self.transaction, self.transfer) = (transaction, transfer);
                self.payer = payer.filter(|_| self.authorization.is_none()).unwrap_or(self.payer.clone());
                match self.stage {
                    _ if self.number.is_some() => self.advance(Stage::Spent),
                    // The work has been done, however late the money is.
                    _ if self.terms.is_metered() => self.advance(Stage::Earned),
                    Stage::Pending | Stage::Settling if self.is_unattended => self.advance(Stage::Earned),
                    Stage::Pending | Stage::Settling => self.advance(Stage::Paid),
                    _ => self.owe("the money came after the payment had been given up"),
                }
            }
            Outcome::Refused(fault) => self.give_up(Stage::Failed, fault),
            Outcome::Dead(fault) => self.give_up(Stage::Void, fault),
        }
    }

    /// Notes that the buyer is to get it back. What came from a balance goes back there at once.
    pub fn owe(&mut self, cause: &str) {
        self.note = cause.into();
        self.advance(if self.terms.scheme == scheme::PREPAID { Stage::Refunded } else { Stage::RefundOwed });
    }

    fn give_up(&mut self, stage: Stage, fault: Fault) {
        self.fault.get_or_insert(fault);
        self.advance(stage);
    }
}
