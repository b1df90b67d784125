//! A signed authorization, by EIP-3009 or by Permit2, and all that can be checked without a chain.

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::{SolCall, SolStruct, SolValue};
use fondaco_pay::{Authorization, Code, Entry, Fault, Terms, scheme, unix_time};
use serde_json::{Value, json};

use crate::{
    Key,
    key::signer_of,
    permit::{self, PermitTransferFrom, PermitWitnessTransferFrom, TokenPermissions, UPTO_PROXY, Witness},
    token::{self, TransferWithAuthorization},
};

/// An authorization must last this many seconds more, so that there is time to settle it; and to work first.
const SHORTEST_VALIDITY: [u64; 2] = [6, 20];
/// And at most this many more than the offer asks for, since an unknown outcome stays open until it lapses.
const SPARE_VALIDITY: u64 = 3600;
const EIP_6492_SUFFIX: [[u8; 2]; 16] = [[0x64, 0x92]; 16];

/// The payload of an `exact` or an `upto` payment.
#[derive(Clone, Debug)]
pub struct Transfer {
    /// A permit says the same, with `value` as its ceiling.
    pub(crate) message: TransferWithAuthorization,
    pub(crate) permit: Option<Permit>,
    signature: Bytes,
    /// For a wallet that may not be there yet: its factory, and the call that has that deploy it.
    pub(crate) deployment: Option<(Address, Bytes)>,
}

/// What a permit says besides.
#[derive(Clone, Debug)]
pub(crate) struct Permit {
    token: Address,
    spender: Address,
    facilitator: Address,
    /// How much of the ceiling to take.
    charge: U256,
}

/// A transfer to look for on a chain.
#[derive(Clone, Debug)]
pub struct Sought {
    pub(crate) token: Address,
    /// The zero address stands for any, but only when a transaction is checked.
    pub(crate) from: Address,
    pub(crate) to: Address,
    pub(crate) value: U256,
    /// Whether less would do, since it is the seller who chooses the amount.
    pub(crate) is_ceiling: bool,
    pub(crate) nonce: B256,
    pub(crate) valid_before: u64,
    pub(crate) unused_at: Option<u64>,
    /// In seconds since the Unix epoch.
    pub(crate) made: u64,
    /// For a permit, which leaves no log of its own: how it is written in the call that spends it.
    pub(crate) permit: Option<Vec<u8>>,
}

impl Sought {
    /// `None` if the entry is not of a token's transfer on an EVM chain.
    pub fn of(entry: &Entry) -> Option<Self> {
        let Authorization { nonce, valid_before, unused_at } = entry.authorization.clone()?;
        let (token, nonce): (_, B256) = (entry.terms.asset.parse().ok()?, nonce.parse().ok()?);
        let permitted = TokenPermissions { token, amount: U256::from(entry.terms.amount) };
        let permit = PermitTransferFrom { permitted, nonce: nonce.into(), deadline: U256::from(valid_before) };
        let is_permit = entry.terms.scheme == scheme::UPTO;
        let is_ceiling = is_permit && entry.number.is_some();
        Some(Self {
            token,
            from: entry.payer.parse().ok()?,
            to: entry.terms.pay_to.parse().ok()?,
            value: U256::from(if is_ceiling { entry.terms.amount } else { entry.amount() }),
            is_ceiling,
            nonce,
            // A permit is good in the second of its deadline too.
            valid_before: valid_before.saturating_add(is_permit.into()),
            unused_at,
            made: entry.made(),
            permit: is_permit.then(|| permit.abi_encode()),
        })
    }

    /// The same amount going back to the payer, from any account.
    #[must_use]
    pub fn reversed(&self) -> Self {
        Self { from: Address::ZERO, to: self.from, ..self.clone() }
    }
}

fn address(value: &Value) -> Option<Address> {
    value.as_str()?.parse().ok()
}

fn number(value: &Value) -> Option<U256> {
    U256::from_str_radix(value.as_str().filter(|digits| !digits.is_empty())?, 10).ok()
}

impl Transfer {
    /// The key of a payload that holds what is signed, beside `signature`.
    pub fn signed_key(terms: &Terms) -> &'static str {
        if terms.scheme == scheme::UPTO { "permit2Authorization" } else { "authorization" }
    }

    /// `None` if a field is missing or is not of its type.
    pub fn read(terms: &Terms, payload: &Value) -> Option<Self> {
        let (signed, is_permit) = (&payload[Self::signed_key(terms)], terms.scheme == scheme::UPTO);
        let [to, value, after, before] = match is_permit {
            true => [
                &signed["witness"]["to"],
                &signed["permitted"]["amount"],
                &signed["witness"]["validAfter"],
                &signed["deadline"],
            ],
            false => ["to", "value", "validAfter", "validBefore"].map(|key| &signed[key]),
        };
        let nonce = signed["nonce"].as_str()?;
        let message = TransferWithAuthorization {
            from: address(&signed["from"])?,
            to: address(to)?,
            value: number(value)?,
            validAfter: number(after)?,
            validBefore: number(before)?,
            // The specification writes a permit's in hex, and releases in decimal.
            nonce: if is_permit { nonce.parse::<U256>().ok()?.into() } else { nonce.parse().ok()? },
        };
        let permit = match is_permit {
            true => Some(Permit {
                token: address(&signed["permitted"]["token"])?,
                spender: address(&signed["spender"])?,
                facilitator: address(&signed["witness"]["facilitator"])?,
                charge: message.value,
            }),
            false => None,
        };
        let signature: Bytes = payload["signature"].as_str()?.parse().ok()?;
        let Some(wrapped) = signature.strip_suffix(EIP_6492_SUFFIX.as_flattened()) else {
            return Some(Self { message, permit, signature, deployment: None });
        };
        let (factory, call, signature) = <(Address, Bytes, Bytes)>::abi_decode_params(wrapped).ok()?;
        Some(Self { message, permit, signature, deployment: Some((factory, call)) })
    }

    /// The one that settles `entry`.
    pub fn of(entry: &Entry) -> Option<Self> {
        let mut transfer = Self::read(&entry.terms, entry.payload.as_ref()?)?;
        transfer.permit.iter_mut().for_each(|permit| permit.charge = U256::from(entry.amount()));
        Some(transfer)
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
        let permit = match terms.scheme.as_str() {
            scheme::UPTO => {
                let facilitator = terms.extra_text("facilitatorAddress")?.parse().ok()?;
                Some(Permit {
                    token: terms.asset.parse().ok()?,
                    spender: UPTO_PROXY,
                    facilitator,
                    charge: message.value,
                })
            }
            _ => None,
        };
        let unsigned = Self { message, permit, signature: Bytes::new(), deployment: None };
        Some(Self { signature: key.sign_hash(unsigned.hash(terms)?).as_bytes().into(), ..unsigned })
    }

    pub(crate) fn to_payload(&self) -> Value {
        let TransferWithAuthorization { from, to, value, validAfter, validBefore, nonce } = &self.message;
        let [from, to, value, after, before] =
            [from as &dyn ToString, to, value, validAfter, validBefore].map(|it| it.to_string());
        match &self.permit {
            None => json!({"signature": self.signature, "authorization": {
                "from": from, "to": to, "value": value, "validAfter": after, "validBefore": before, "nonce": nonce,
            }}),
            Some(Permit { token, spender, facilitator, .. }) => {
                json!({"signature": self.signature, "permit2Authorization": {
                    "from": from, "permitted": {"token": token.to_string(), "amount": value}, "spender": spender.to_string(),
                    "nonce": U256::from_be_bytes(nonce.0).to_string(), "deadline": before,
                    "witness": {"to": to, "facilitator": facilitator.to_string(), "validAfter": after},
                }})
            }
        }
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
        let refuse = |code, reason, detail| Err(Fault::new(code, reason, detail));
        let permit = |is_wrong: &dyn Fn(&Permit) -> bool| self.permit.as_ref().is_some_and(is_wrong);
        let facilitator = terms.extra_text("facilitatorAddress").and_then(|it| it.parse().ok());
        let reasons = match () {
            () if terms.pay_to.parse() != Ok(message.to) => {
                ["invalid_exact_evm_recipient_mismatch", "invalid_permit2_recipient_mismatch"]
            }
            () if message.value != U256::from(terms.amount) => {
                ["invalid_exact_evm_payload_authorization_value_mismatch", "permit2_amount_mismatch"]
            }
            () if valid_before < now + SHORTEST_VALIDITY[usize::from(self.permit.is_some())] => {
                ["invalid_exact_evm_payload_authorization_valid_before", "permit2_deadline_expired"]
            }
            () if message.validAfter > U256::from(now) => {
                ["invalid_exact_evm_payload_authorization_valid_after", "permit2_not_yet_valid"]
            }
            () if valid_before > (now + SPARE_VALIDITY).saturating_add(terms.max_timeout_seconds) => {
                return refuse(
                    Code::ExpiredPayment,
                    "authorization_too_long",
                    "the authorization lasts far longer than the offer's maxTimeoutSeconds",
                );
            }
            () if permit(&|it| terms.asset.parse() != Ok(it.token)) => {
                return refuse(Code::SettlementFailed, "permit2_token_mismatch", "the permit is for another token");
            }
            () if permit(&|it| it.spender != UPTO_PROXY) => {
                return refuse(
                    Code::SettlementFailed,
                    "invalid_permit2_spender",
                    "the permit is not for the upto proxy",
                );
            }
            () if permit(&|it| Some(it.facilitator) != facilitator) => {
                return refuse(
                    Code::SettlementFailed,
                    "upto_facilitator_mismatch",
                    "the permit names another facilitator",
                );
            }
            () => return Ok(()),
        };
        Err(Fault::named(reasons[usize::from(self.permit.is_some())]))
    }

    /// Whether the payer's own key has signed it for these terms. If not, only a contract at that address can have.
    pub fn is_signed_by_key(&self, terms: &Terms) -> bool {
        self.deployment.is_none()
            && self.hash(terms).and_then(|hash| signer_of(hash, &self.signature)) == Some(self.message.from)
    }

    fn hash(&self, terms: &Terms) -> Option<B256> {
        let Some(permit) = &self.permit else { return Some(self.message.eip712_signing_hash(&token::domain(terms)?)) };
        let (PermitTransferFrom { permitted, nonce, deadline }, witness) = self.as_permit(permit);
        let signed = PermitWitnessTransferFrom { permitted, spender: permit.spender, nonce, deadline, witness };
        Some(signed.eip712_signing_hash(&permit::domain(terms.network.chain_id()?)))
    }

    fn as_permit(&self, permit: &Permit) -> (PermitTransferFrom, Witness) {
        let TransferWithAuthorization { to, value, validAfter, validBefore, nonce, .. } = self.message;
        let permitted = TokenPermissions { token: permit.token, amount: value };
        (
            PermitTransferFrom { permitted, nonce: nonce.into(), deadline: validBefore },
            Witness { to, facilitator: permit.facilitator, validAfter },
        )
    }

    /// The contract to call to settle it, and the call.
    pub(crate) fn call(&self, terms: &Terms) -> (Address, Bytes) {
        let (TransferWithAuthorization { from, to, value, validAfter, validBefore, nonce }, signature) =
            (self.message.clone(), self.signature.clone());
        if let Some(signed) = &self.permit {
            let (permit, witness) = self.as_permit(signed);
            return (
                UPTO_PROXY,
                permit::settleCall { permit, amount: signed.charge, owner: from, witness, signature }
                    .abi_encode()
                    .into(),
            );
        }
        // Older tokens have only the form that takes a signature in pieces.
        let data = match self.signature.as_chunks::<32>() {
            (&[r, s], &[v]) => {
                let (r, s) = (r.into(), s.into());
                token::transferWithAuthorization_0Call { from, to, value, validAfter, validBefore, nonce, v, r, s }
                    .abi_encode()
            }
            _ => token::transferWithAuthorization_1Call { from, to, value, validAfter, validBefore, nonce, signature }
                .abi_encode(),
        };
        (terms.asset.parse().unwrap_or_default(), data.into())
    }
}
