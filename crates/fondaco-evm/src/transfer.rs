//! A signed EIP-3009 authorization, and all that can be checked without a chain.

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::{SolCall, SolStruct, SolValue};
use fondaco_pay::{Authorization, Code, Entry, Fault, Terms, unix_time};
use serde_json::{Value, json};

use crate::{
    Key,
    key::signer_of,
    token::{self, TransferWithAuthorization},
};

/// An authorization must last this many seconds more, so that there is time to settle it.
const SHORTEST_VALIDITY: u64 = 6;
/// And at most this many more than the offer asks for, since an unknown outcome stays open until it lapses.
const SPARE_VALIDITY: u64 = 3600;
const EIP_6492_SUFFIX: [[u8; 2]; 16] = [[0x64, 0x92]; 16];

/// The payload of an `exact` payment.
#[derive(Clone, Debug)]
pub struct Transfer {
    pub(crate) message: TransferWithAuthorization,
    signature: Bytes,
    /// For a wallet that may not be there yet: its factory, and the call that has that deploy it.
    pub(crate) deployment: Option<(Address, Bytes)>,
}

/// A transfer to look for on a chain.
#[derive(Clone, Debug)]
pub struct Sought {
    pub(crate) token: Address,
    /// The zero address stands for any, but only when a transaction is checked.
    pub(crate) from: Address,
    pub(crate) to: Address,
    pub(crate) value: U256,
    pub(crate) nonce: B256,
    pub(crate) valid_before: u64,
    pub(crate) unused_at: Option<u64>,
    /// In seconds since the Unix epoch.
    pub(crate) made: u64,
}

impl Sought {
    /// `None` if the entry is not of an EIP-3009 authorization.
    pub fn of(entry: &Entry) -> Option<Self> {
        let Authorization { nonce, valid_before, unused_at } = entry.authorization.clone()?;
        Some(Self {
            token: entry.terms.asset.parse().ok()?,
            from: entry.payer.parse().ok()?,
            to: entry.terms.pay_to.parse().ok()?,
            value: U256::from(entry.terms.amount),
            nonce: nonce.parse().ok()?,
            valid_before,
            unused_at,
            made: entry.made(),
        })
    }

    /// The same amount going back to the payer, from any account.
    #[must_use]
    pub fn reversed(&self) -> Self {
        Self { from: Address::ZERO, to: self.from, ..self.clone() }
    }
}

impl Transfer {
    /// `None` if a field is missing or is not of its type.
    pub fn read(payload: &Value) -> Option<Self> {
        let text = |key| payload["authorization"][key].as_str();
        let number = |key| U256::from_str_radix(text(key).filter(|digits| !digits.is_empty())?, 10).ok();
        let message = TransferWithAuthorization {
            from: text("from")?.parse().ok()?,
            to: text("to")?.parse().ok()?,
            value: number("value")?,
            validAfter: number("validAfter")?,
            validBefore: number("validBefore")?,
            nonce: text("nonce")?.parse().ok()?,
        };
        let signature: Bytes = payload["signature"].as_str()?.parse().ok()?;
        let Some(wrapped) = signature.strip_suffix(EIP_6492_SUFFIX.as_flattened()) else {
            return Some(Self { message, signature, deployment: None });
        };
        let (factory, call, signature) = <(Address, Bytes, Bytes)>::abi_decode_params(wrapped).ok()?;
        Some(Self { message, signature, deployment: Some((factory, call)) })
    }

    pub(crate) fn signed(key: &Key, terms: &Terms, draft: &Authorization) -> Option<Self> {
        let message = TransferWithAuthorization {
            from: key.address(),
            to: terms.pay_to.parse().ok()?,
            value: U256::from(terms.amount),
            validAfter: U256::ZERO,
            validBefore: U256::from(draft.valid_before),
            nonce: draft.nonce.parse().ok()?,
        };
        let signature = key.sign_hash(message.eip712_signing_hash(&token::domain(terms)?)).as_bytes().into();
        Some(Self { message, signature, deployment: None })
    }

    pub(crate) fn to_payload(&self) -> Value {
        let TransferWithAuthorization { from, to, value, validAfter, validBefore, nonce } = &self.message;
        json!({"signature": self.signature, "authorization": {
            "from": from.to_string(), "to": to.to_string(), "value": value.to_string(), "nonce": nonce,
            "validAfter": validAfter.to_string(), "validBefore": validBefore.to_string(),
        }})
    }

    /// Whose money it claims to move.
    pub fn payer(&self) -> Address {
        self.message.from
    }

    /// Whether it says how to deploy its payer.
    pub fn names_a_factory(&self) -> bool {
        self.deployment.is_some()
    }

    /// What the ledger keeps of it.
    pub fn authorization(&self) -> Authorization {
        let (nonce, valid_before) = (self.message.nonce.to_string(), self.message.validBefore.saturating_to());
        Authorization { nonce, valid_before, unused_at: None }
    }

    /// Whether what was signed is what `terms` ask for, and is valid now.
    pub fn check(&self, terms: &Terms) -> Result<(), Fault> {
        let (message, now, valid_before) = (&self.message, unix_time(), self.authorization().valid_before);
        let latest = now + terms.max_timeout_seconds + SPARE_VALIDITY;
        let reason = match () {
            () if terms.pay_to.parse() != Ok(message.to) => "recipient_mismatch",
            () if message.value != U256::from(terms.amount) => "payload_authorization_value_mismatch",
            () if valid_before < now + SHORTEST_VALIDITY => "payload_authorization_valid_before",
            () if message.validAfter > U256::from(now) => "payload_authorization_valid_after",
            () if valid_before > latest => {
                let detail = "the authorization lasts far longer than the offer's maxTimeoutSeconds";
                return Err(Fault::new(
                    Code::ExpiredPayment,
                    "invalid_exact_evm_payload_authorization_valid_before",
                    detail,
                ));
            }
            () => return Ok(()),
        };
        Err(Fault::named(&format!("invalid_exact_evm_{reason}")))
    }

    /// Whether the payer's own key has signed it for these terms. If not, only a contract at that address can have.
    pub fn is_signed_by_key(&self, terms: &Terms) -> bool {
        let hash = token::domain(terms).map(|domain| self.message.eip712_signing_hash(&domain));
        self.deployment.is_none() && hash.and_then(|hash| signer_of(hash, &self.signature)) == Some(self.message.from)
    }

    pub(crate) fn call_data(&self) -> Bytes {
        let TransferWithAuthorization { from, to, value, validAfter, validBefore, nonce } = self.message.clone();
        // Older tokens have only the form that takes a signature in pieces.
        let data = match self.signature.as_chunks::<32>() {
            (&[r, s], &[v]) => {
                let (r, s) = (r.into(), s.into());
                token::transferWithAuthorization_0Call { from, to, value, validAfter, validBefore, nonce, v, r, s }
                    .abi_encode()
            }
            _ => {
                let signature = self.signature.clone();
                token::transferWithAuthorization_1Call { from, to, value, validAfter, validBefore, nonce, signature }
                    .abi_encode()
            }
        };
        data.into()
    }
}
