//! Why an envelope is refused, and the limits that stop a run.

use fondaco_protocol::{Error, ErrorKind, Json, Message};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{EXTENSION, LONGEST_CHAIN};

/// Why an envelope is refused. Nothing runs after any of these.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each has its words")]
pub enum Fault {
    #[error("cannot be read: {0:.300}")]
    Malformed(String),
    #[error("has more than 16,384 characters")]
    TooLarge,
    #[error("has another `typ`")]
    WrongType,
    #[error("has a budget that is not a number of USD, from 0 and with up to 12 digits and 9 decimals")]
    BadBudget,
    #[error("has a deadline that is not a duration such as PT58.2S")]
    BadDeadline,
    #[error("has more than {LONGEST_CHAIN} hops in its call chain")]
    ChainTooLong,
    #[error("names no audience")]
    NoAudience,
    #[error("is addressed to another application")]
    Misaddressed,
    #[error("is not signed by its issuer")]
    BadSignature,
    #[error("is outside its time window")]
    Expired,
    #[error("is valid for more than five minutes")]
    LivesTooLong,
    #[error("is for another request")]
    OtherBody,
    #[error("has been used before; sign each try anew")]
    Replayed,
    #[error("is missing, or is not signed by the peer that this caller must sign as")]
    Required,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        use ErrorKind::{InvalidParams, Unauthenticated};
        let (kind, code) = match fault {
            Fault::Malformed(_) => (InvalidParams, "mesh.envelope-malformed"),
            Fault::TooLarge => (InvalidParams, "mesh.envelope-too-large"),
            Fault::WrongType => (InvalidParams, "mesh.type-invalid"),
            Fault::BadBudget => (InvalidParams, "mesh.budget-invalid"),
            Fault::BadDeadline => (InvalidParams, "mesh.deadline-invalid"),
            Fault::ChainTooLong => (InvalidParams, "mesh.chain-too-long"),
            Fault::NoAudience => (Unauthenticated, "mesh.audience-missing"),
            Fault::Misaddressed => (Unauthenticated, "mesh.audience-mismatch"),
            Fault::BadSignature => (Unauthenticated, "mesh.signature-invalid"),
            Fault::Expired => (Unauthenticated, "mesh.envelope-expired"),
            Fault::LivesTooLong => (Unauthenticated, "mesh.lifetime-too-long"),
            Fault::OtherBody => (Unauthenticated, "mesh.body-mismatch"),
            Fault::Replayed => (Unauthenticated, "mesh.envelope-replayed"),
            Fault::Required => (Unauthenticated, "mesh.signature-required"),
        };
        Self::new(kind, format!("The mesh envelope {fault}")).with_code(code)
    }
}

/// A limit that has stopped a run. It travels back up the chain of calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    /// One of the four constants.
    pub code: String,
    /// For a loop and for too many hops, the chain and where it was refused.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub details: Value,
}

impl Limit {
    /// The skill is already in the chain of calls.
    pub const LOOP: &str = "limit.mesh-loop";
    /// The chain is as long as it may be.
    pub const HOPS: &str = "limit.hops";
    /// There is not enough money left.
    pub const BUDGET: &str = "limit.budget";
    /// There is no time left.
    pub const DEADLINE: &str = "limit.deadline";

    /// The limit with this code, and no details.
    pub fn new(code: &str) -> Self {
        Self { code: code.into(), details: Value::Null }
    }

    /// What it means, if it is one of the four.
    pub fn words(&self) -> Option<&'static str> {
        Some(match &*self.code {
            Self::LOOP => "The call leads back to a skill that is waiting for it.",
            Self::HOPS => "The call has passed through too many agents.",
            Self::BUDGET => "The budget is spent.",
            Self::DEADLINE => "The deadline has passed.",
            _ => return None,
        })
    }

    /// The one that a task's last status tells of.
    pub fn in_message(message: &Message) -> Option<Self> {
        message.metadata.get(EXTENSION)?.parse::<Self>().ok().filter(|limit| limit.words().is_some())
    }

    /// Has a status message tell of it.
    pub fn add_to(&self, message: &mut Message) {
        message.metadata.insert(EXTENSION.into(), Json::of(self).expect("a limit is JSON"));
    }
}
