//! What a seller asks for.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Network, ap2::Demand, digits, keys, scheme, whole};

/// One way to pay: x402's `PaymentRequirements`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    /// Such as `exact`.
    pub scheme: String,
    /// The chain.
    pub network: Network,
    /// In the asset's atomic units.
    #[serde(with = "digits")]
    pub amount: u128,
    /// The token's address.
    pub asset: String,
    /// The seller's address.
    pub pay_to: String,
    /// How long an authorization should stay valid.
    pub max_timeout_seconds: u64,
    /// What the scheme needs besides.
    #[serde(default)]
    pub extra: Map<String, Value>,
}

impl Terms {
    /// Reads an item of `accepts`, of either version.
    pub fn read(written: &Value) -> Option<Self> {
        let text = |key: &str| written[key].as_str().map(String::from);
        Some(Self {
            scheme: text("scheme")?,
            network: text("network")?.parse().ok()?,
            amount: text("amount").or(text("maxAmountRequired"))?.parse().ok()?,
            asset: text("asset")?,
            pay_to: text("payTo")?,
            max_timeout_seconds: whole(&written["maxTimeoutSeconds"]).unwrap_or(300),
            extra: written["extra"].as_object().cloned().unwrap_or_default(),
        })
    }

    /// A text in `extra`.
    pub fn extra_text(&self, key: &str) -> Option<&str> {
        self.extra.get(key)?.as_str()
    }

    /// Whether it is paid with an EIP-3009 authorization.
    pub fn is_eip3009(&self) -> bool {
        self.scheme == scheme::EXACT
            && self.network.chain_id().is_some()
            && matches!(self.extra_text("assetTransferMethod"), None | Some("eip3009"))
    }

    /// Whether it is paid with a signature that we can read: by EIP-3009, or for `upto` by Permit2.
    pub fn is_readable(&self) -> bool {
        self.is_eip3009() || (self.scheme == scheme::UPTO && self.network.chain_id().is_some())
    }

    /// As version 1 writes it.
    pub fn to_v1(&self, resource: &Resource) -> Value {
        json!({
            "scheme": self.scheme, "network": self.network.name(), "maxAmountRequired": self.amount.to_string(),
            "asset": self.asset, "payTo": self.pay_to, "maxTimeoutSeconds": self.max_timeout_seconds, "extra": self.extra,
            "resource": resource.url, "description": resource.description, "mimeType": "",
        })
    }
}

/// What is for sale.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    /// Where it is.
    pub url: String,
    /// What it is.
    pub description: String,
}

/// x402's `PaymentRequired`, in version 2.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    x402_version: u8,
    /// Why the last payment was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What is for sale.
    pub resource: Resource,
    /// The ways to pay.
    pub accepts: Vec<Terms>,
    extensions: Value,
}

impl Offer {
    /// An offer that lets the buyer give its payment a secret id.
    pub fn new(resource: Resource, accepts: Vec<Terms>) -> Self {
        let id = json!({"type": "string", "minLength": 16, "maxLength": 128, "pattern": "^[a-zA-Z0-9_-]+$"});
        let schema = json!({"type": "object", "properties": {"required": {"type": "boolean"}, "id": id}, "required": ["required"]});
        let extensions = json!({keys::IDENTIFIER: {"info": {"required": false}, "schema": schema}});
        Self { x402_version: 2, error: None, resource, accepts, extensions }
    }

    /// Whether it has no way to pay.
    pub fn is_empty(&self) -> bool {
        self.accepts.is_empty()
    }

    /// Says that a payment must come with a mandate.
    pub fn demand(&mut self, demand: &Demand) {
        self.extensions[Demand::KEY] = json!({"info": demand});
    }

    /// As version 1 writes it, with the ways to pay that it can name. `None` if there is none.
    pub fn to_v1(&self) -> Option<Value> {
        let accepts = self
            .accepts
            .iter()
            .filter(|it| it.network.is_in_v1() && it.scheme == scheme::EXACT)
            .map(|it| it.to_v1(&self.resource));
        let accepts = Vec::from_iter(accepts);
        let error = self.error.as_deref().unwrap_or("payment is required");
        (!accepts.is_empty()).then(|| json!({"x402Version": 1, "error": error, "accepts": accepts}))
    }
}
