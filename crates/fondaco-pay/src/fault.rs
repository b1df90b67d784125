//! Why a payment was not taken.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The values of `x402.payment.error`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    /// The payer has too little.
    InsufficientFunds,
    /// The payer did not sign this.
    InvalidSignature,
    /// The authorization is not valid now, or not for long enough.
    ExpiredPayment,
    /// The payment has been used.
    DuplicateNonce,
    /// The offer does not have the network.
    NetworkMismatch,
    /// The amount is not the price.
    InvalidAmount,
    /// Any other cause.
    SettlementFailed,
}

/// A word in a facilitator's reason, which specification and releases spell in several ways, and what it means.
const MEANINGS: &[(&str, Code, &str)] = &[
    ("insufficient_funds", Code::InsufficientFunds, "the payer has too little of the asset"),
    ("insufficient_balance", Code::InsufficientFunds, "the payer has too little of the asset"),
    ("allowance_required", Code::InsufficientFunds, "the payer has too little, or has not approved Permit2 for it"),
    ("factory_not_allowed", Code::InvalidSignature, "the wallet is not deployed, and its factory is not allowed"),
    ("failed_to_verify", Code::SettlementFailed, ""),
    ("failed_to_check", Code::SettlementFailed, ""),
    ("failed_to_get", Code::SettlementFailed, ""),
    ("signature", Code::InvalidSignature, "the payer did not sign this"),
    ("valid_before", Code::ExpiredPayment, "the authorization has expired, or is about to"),
    ("expired", Code::ExpiredPayment, "the authorization has expired, or is about to"),
    ("valid_after", Code::ExpiredPayment, "the authorization is not valid yet"),
    ("not_yet_valid", Code::ExpiredPayment, "the authorization is not valid yet"),
    ("nonce", Code::DuplicateNonce, "the payment has been used before"),
    ("duplicate", Code::DuplicateNonce, "the payment has been used before"),
    ("network_mismatch", Code::NetworkMismatch, "the payment is for another network"),
    ("value_mismatch", Code::InvalidAmount, "the signed amount is not the price"),
    ("amount", Code::InvalidAmount, "the signed amount is not the price"),
    ("recipient_mismatch", Code::SettlementFailed, "the signed recipient is not the offer's"),
    ("simulation_failed", Code::SettlementFailed, "the transfer would fail"),
    ("invalid_payload", Code::SettlementFailed, "the payload lacks a field, or has a wrong one"),
];

/// Why a payment was not taken. All of it may be shown to the buyer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fault {
    /// The kind.
    pub code: Code,
    /// x402's name for the cause, such as `insufficient_funds`.
    pub reason: String,
    /// The cause, for people.
    pub detail: String,
    /// Whether the cause is on the seller's side, so that another payment would do no better.
    pub is_ours: bool,
}

impl Fault {
    /// A fault of the buyer's.
    pub fn new(code: Code, reason: &str, detail: &str) -> Self {
        Self { code, reason: reason.into(), detail: detail.into(), is_ours: false }
    }

    /// A fault on the seller's side, whose cause is only for the log.
    pub fn ours() -> Self {
        Self::named("unexpected_settle_error")
    }

    /// A payment that somebody has used.
    pub fn duplicate() -> Self {
        Self::named("invalid_exact_evm_nonce_already_used")
    }

    /// A proof that may be good in a moment.
    pub fn too_early(reason: &str) -> Self {
        Self::new(
            Code::ExpiredPayment,
            reason,
            "the transfer is not confirmed yet; send the same proof again, and do not pay again",
        )
    }

    /// Whether x402's name for a cause is that of such a proof.
    pub fn is_too_early(reason: &str) -> bool {
        ["tx_not_found", "insufficient_confirmations"].iter().any(|name| reason.starts_with(name))
    }

    /// A proof for an offer that was not made here, or not for this.
    pub fn unknown_nonce() -> Self {
        Self::new(
            Code::SettlementFailed,
            "unknown_nonce",
            "the proof does not have the nonce of an open offer for this",
        )
    }

    /// A prepaid balance that does not cover the price.
    pub fn overdrawn() -> Self {
        Self::new(Code::InsufficientFunds, "insufficient_prepaid_balance", "the prepaid balance is too low")
    }

    /// The fault that x402 means by `reason`. Free text after the name is dropped, since it can hold a node's address.
    pub fn named(reason: &str) -> Self {
        let is_name =
            |name: &&str| name.len() <= 100 && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
        let name = reason.split(':').next().filter(is_name).filter(|name| !name.is_empty());
        let name = name.unwrap_or("unexpected_settle_error");
        match MEANINGS.iter().find(|meaning| name.contains(meaning.0)).filter(|meaning| !meaning.2.is_empty()) {
            Some((_, code, detail)) => Self::new(*code, name, detail),
            None => {
                Self { is_ours: true, ..Self::new(Code::SettlementFailed, name, "the payment could not be settled") }
            }
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.detail)
    }
}
