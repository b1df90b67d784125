//! What became of a payment.

use serde::{Deserialize, Serialize};

use crate::{Entry, Fault, Network, scheme};

/// x402's `SettleResponse`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Receipt {
    /// Whether the money moved.
    pub success: bool,
    /// Its hash, or for a prepaid one its id in the ledger. Empty for a failure, and for a charge of nothing on a chain.
    pub transaction: String,
    /// The chain.
    pub network: String,
    /// Who paid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payer: Option<String>,
    /// In the asset's atomic units.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<String>,
    /// The token's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asset: Option<String>,
    /// Who was paid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pay_to: Option<String>,
    /// x402's name for the cause of a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_reason: Option<String>,
    /// That cause, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_message: Option<String>,
}

impl Receipt {
    /// For a payment that has been settled.
    pub fn paid(entry: &Entry) -> Self {
        Self {
            success: true,
            transaction: if entry.terms.scheme == scheme::PREPAID { &entry.id } else { &entry.transaction }.clone(),
            network: entry.terms.network.id().into(),
            payer: Some(entry.payer.clone()).filter(|payer| !payer.is_empty()),
            amount: Some(entry.amount().to_string()),
            asset: Some(entry.terms.asset.clone()),
            pay_to: (entry.terms.scheme != scheme::PREPAID).then(|| entry.terms.pay_to.clone()),
            ..Self::default()
        }
    }

    /// For one that was not taken.
    pub fn failed(network: &Network, fault: &Fault) -> Self {
        let (error_reason, error_message) = (Some(fault.reason.clone()), Some(fault.detail.clone()));
        Self { network: network.id().into(), error_reason, error_message, ..Self::default() }
    }
}
