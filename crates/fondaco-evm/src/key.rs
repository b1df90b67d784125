//! An account's private key.

use std::{fmt, str::FromStr};

use alloy_consensus::{SignableTransaction, TxEip1559, transaction::RlpEcdsaEncodableTx};
use alloy_primitives::{Address, B256, Bytes, Signature};
use async_trait::async_trait;
use fondaco_pay::{Authorization, Signer, Terms, unix_time};
use k256::ecdsa::{self, RecoveryId, SigningKey, VerifyingKey};
use serde_json::Value;

use crate::Transfer;

/// Whatever a seller asks for, a signature of ours is good for no longer than this many seconds.
const LONGEST_VALIDITY: u64 = 3600;

/// An account's private key. It shows as its address.
#[derive(Clone, PartialEq, Eq)]
pub struct Key {
    secret: SigningKey,
    address: Address,
}

impl Key {
    /// A new one, from a secure generator.
    pub fn generate() -> Self {
        std::iter::repeat_with(rand::random).find_map(|bytes| Self::new(B256::new(bytes))).expect("it has no end")
    }

    fn new(bytes: B256) -> Option<Self> {
        let secret = SigningKey::from_slice(bytes.as_slice()).ok()?;
        Some(Self { address: address_of(secret.verifying_key()), secret })
    }

    /// The account.
    pub fn address(&self) -> Address {
        self.address
    }

    /// The key itself, in hex.
    pub fn reveal(&self) -> String {
        B256::from_slice(&self.secret.to_bytes()).to_string()
    }

    pub(crate) fn sign_transaction(&self, transaction: &TxEip1559) -> Bytes {
        let mut encoded = Vec::new();
        transaction.eip2718_encode(&self.sign_hash(transaction.signature_hash()), &mut encoded);
        encoded.into()
    }

    pub(crate) fn sign_hash(&self, hash: B256) -> Signature {
        let (signature, recovery) = self.secret.sign_prehash_recoverable(hash.as_slice());
        Signature::from_bytes_and_parity(&signature.to_bytes(), recovery.is_y_odd())
    }
}

fn address_of(key: &VerifyingKey) -> Address {
    Address::from_raw_public_key(&key.to_sec1_point(false).as_bytes()[1..])
}

/// Who signed `hash`, if the signature is in the one form that tokens take: a low `s`, and a `v` of 27 or 28.
pub(crate) fn signer_of(hash: B256, signature: &[u8]) -> Option<Address> {
    let (v @ (27 | 28), scalars) = signature.split_last()? else { return None };
    let scalars = ecdsa::Signature::from_slice(scalars).ok().filter(|it| it.normalize_s() == *it)?;
    let key = VerifyingKey::recover_from_prehash(hash.as_slice(), &scalars, RecoveryId::from_byte(v - 27)?);
    Some(address_of(&key.ok()?))
}

impl FromStr for Key {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().ok().and_then(Self::new).ok_or("expected a private key: 64 hex digits")
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

#[async_trait]
impl Signer for Key {
    fn can_pay(&self, terms: &Terms) -> bool {
        let needed: &[&str] = if terms.is_eip3009() { &["name", "version"] } else { &["facilitatorAddress"] };
        terms.is_readable()
            && [&terms.asset, &terms.pay_to].iter().all(|it| it.parse::<Address>().is_ok())
            && needed.iter().all(|key| terms.extra_text(key).is_some())
            && matches!(terms.extra_text("paymentFlow"), None | Some("authorization" | "upfront"))
    }

    fn draft(&self, terms: &Terms) -> (String, Authorization) {
        let valid_before = unix_time() + terms.max_timeout_seconds.min(LONGEST_VALIDITY);
        let nonce = B256::new(rand::random()).to_string();
        (self.address.to_string(), Authorization { nonce, valid_before, unused_at: None })
    }

    async fn sign(&self, terms: &Terms, draft: &Authorization) -> Result<Value, String> {
        Transfer::signed(self, terms, draft).map(|it| it.to_payload()).ok_or("the terms cannot be signed".into())
    }
}
