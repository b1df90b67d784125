//! A payment's line in the ledger.

use std::{fmt, str::FromStr};

use fondaco_protocol::Micros;
use serde::{Deserialize, Serialize, de::IntoDeserializer};
use serde_json::Value;

use crate::{Asset, Fault, Money, Terms, fingerprint};

/// Where a payment stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// Claimed by a task that works first and settles after.
    Held,
    /// To be settled. Nobody has tried yet.
    Pending,
    /// Settling has been tried, and the outcome is not known.
    Settling,
    /// The money has moved, and the work is to come or under way.
    Paid,
    /// The seller keeps it.
    Earned,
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
    },
    /// It did not, though the authorization may still be usable.
    Refused(Fault),
    /// It did not, and never can.
    Dead(Fault),
}

/// One payment, to us or by us.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Entry {
    /// The same for every encoding of one payment.
    pub id: String,
    /// How often it has been stored. A store takes only the next step, so of two writers one wins.
    #[serde(skip)]
    pub step: u32,
    /// Where it stands.
    pub stage: Stage,
    /// When it was made, in microseconds since the Unix epoch.
    pub created: i64,
    /// What was agreed.
    pub terms: Terms,
    /// The asset's symbol.
    pub symbol: String,
    /// The asset's decimals.
    pub decimals: u8,
    /// The buyer's address. Empty until it is known.
    pub payer: String,
    /// What it bought: an agent and skill, or a URL.
    pub resource: String,
    /// The caller's tenant.
    pub tenant: String,
    /// The caller.
    pub owner: String,
    /// The one-way hash by which logs name its task.
    pub task: String,
    /// For a payment by us, its place among those, from 1.
    pub number: Option<u64>,
    /// The hash of the buyer's secret id for it.
    pub alias: Option<String>,
    /// `None` for a payload that we cannot read.
    pub authorization: Option<Authorization>,
    /// The signed payload, for as long as it is to be settled.
    pub payload: Option<Value>,
    /// The gas that settling it needs, and before that deploying its payer.
    pub gas: [u64; 2],
    /// Whether the work that it buys has begun.
    pub has_begun: bool,
    /// The hash of its settlement, or of an attempt at that.
    pub transaction: String,
    /// The transfer that it is credited with.
    pub transfer: Option<String>,
    /// Why it was not taken.
    pub fault: Option<Fault>,
    /// Why a refund is owed, or what the operator has said.
    pub note: String,
    /// The account that its refund was first sent from, and a block from before that.
    pub refund_start: Option<(String, u64)>,
    /// The hash of its refund.
    pub refund: String,
}

impl Entry {
    /// A payment that has not been stored.
    pub fn new(stage: Stage, terms: Terms, asset: &Asset, payer: String, authorization: Option<Authorization>) -> Self {
        let (resource, tenant, owner, task, transaction, note, refund) = Default::default();
        let (number, alias, payload, gas, transfer, fault, refund_start) = Default::default();
        let nonce = authorization.as_ref().map_or("", |it| &it.nonce);
        // A server that buys from itself has both sides in one ledger.
        let side = if stage == Stage::Signed { "by us" } else { "to us" };
        Self {
            id: fingerprint(&[side, terms.network.id(), &terms.asset.to_lowercase(), &payer.to_lowercase(), nonce]),
            step: 0,
            stage,
            created: Micros::now().0,
            terms,
            symbol: asset.symbol.clone(),
            decimals: asset.decimals,
            payer,
            resource,
            tenant,
            owner,
            task,
            number,
            alias,
            authorization,
            payload,
            gas,
            has_begun: false,
            transaction,
            transfer,
            fault,
            note,
            refund_start,
            refund,
        }
    }

    /// When it was made, in seconds since the Unix epoch.
    pub fn made(&self) -> u64 {
        self.created as u64 / 1_000_000
    }

    /// The amount in whole tokens.
    pub fn money(&self) -> Money {
        Money::of_atomic(self.terms.amount, self.decimals).unwrap_or_default()
    }

    /// Moves on to `stage`. The payload is dropped once nothing is left to settle.
    pub fn advance(&mut self, stage: Stage) {
        self.stage = stage;
        self.payload.take_if(|_| !stage.is_in_flight());
    }

    /// Takes in what settling came to. Money that comes for a payment that was given up is owed back.
    pub fn conclude(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Paid { transaction, payer, transfer } => {
                (self.transaction, self.transfer) = (transaction, transfer);
                self.payer = payer.filter(|_| self.authorization.is_none()).unwrap_or(self.payer.clone());
                match self.stage {
                    _ if self.number.is_some() => self.advance(Stage::Spent),
                    Stage::Pending | Stage::Settling => self.advance(Stage::Paid),
                    _ => self.owe("the money came after the payment had been given up"),
                }
            }
            Outcome::Refused(fault) => self.give_up(Stage::Failed, fault),
            Outcome::Dead(fault) => self.give_up(Stage::Void, fault),
        }
    }

    /// Notes that the buyer is to get it back.
    pub fn owe(&mut self, cause: &str) {
        self.note = cause.into();
        self.advance(Stage::RefundOwed);
    }

    fn give_up(&mut self, stage: Stage, fault: Fault) {
        self.fault.get_or_insert(fault);
        self.advance(stage);
    }
}
