//! What a buyer sends.

use serde_json::{Map, Value, json};

use crate::{Code, Fault, Network, Offer, Terms, is_same, keys, scheme, whole};

/// x402's `PaymentPayload`, of either version. None of it has been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payment {
    /// 1 or 2.
    pub version: u8,
    scheme: String,
    network: String,
    /// The terms that the buyer says it has chosen. Version 1 has none.
    accepted: Value,
    /// The scheme's own part, with the signature.
    pub payload: Value,
    /// The buyer's secret id for this payment.
    pub identifier: Option<String>,
}

impl Payment {
    /// The most that its JSON may take. It is kept in the ledger until it is settled.
    pub const MOST_BYTES: usize = 32 << 10;

    /// `None` if the JSON is not a payment at all.
    pub fn read(json: &[u8]) -> Option<Self> {
        let mut written: Map<String, Value> =
            serde_json::from_slice(json.get(..Self::MOST_BYTES).unwrap_or(json)).ok()?;
        let payload = written.remove("payload").filter(|it| it.as_object().is_some_and(|it| !it.is_empty()))?;
        let written = Value::from(written);
        let (version, accepted, choice) = match whole(&written["x402Version"])? {
            1 => (1, Value::Null, &written),
            2 => (2, written["accepted"].clone(), &written["accepted"]),
            _ => return None,
        };
        let is_sound = |id: &&str| {
            (16..=128).contains(&id.len())
                && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let identifier =
            written["extensions"][keys::IDENTIFIER]["info"]["id"].as_str().filter(is_sound).map(Into::into);
        let (scheme, network) = (choice["scheme"].as_str()?.into(), choice["network"].as_str()?.into());
        Some(Self { version, scheme, network, accepted, payload, identifier })
    }

    /// The JSON of a payment that answers `offer` by its item `accepted`. Sellers want their own words echoed untouched.
    pub fn write(offer: &Value, accepted: &Value, payload: Value, identifier: &str) -> Value {
        if whole(&offer["x402Version"]) == Some(1) {
            return json!({"x402Version": 1, "scheme": accepted["scheme"], "network": accepted["network"], "payload": payload});
        }
        let mut payment = json!({"x402Version": 2, "accepted": accepted, "payload": payload});
        for key in ["resource", "extensions"].into_iter().filter(|key| offer[key].is_object()) {
            payment[key] = offer[key].clone();
        }
        if let Some(Value::Object(info)) = payment.pointer_mut(&format!("/extensions/{}/info", keys::IDENTIFIER)) {
            info.insert("id".into(), identifier.into());
        }
        payment
    }

    /// Whether it shows a transfer that has been made.
    pub fn is_proof(&self) -> bool {
        self.scheme == scheme::PROOF
    }

    /// The network that it names.
    pub fn network(&self) -> Option<Network> {
        self.network.parse().ok()
    }

    /// Those of the seller's own terms that it may mean. Version 1 names no asset, so there can be several.
    pub fn terms_in<'a>(&self, offer: &'a Offer) -> Result<Vec<&'a Terms>, Fault> {
        let mut left = Vec::from_iter(&offer.accepts);
        let mut narrow = |keep: &dyn Fn(&Terms) -> bool, code, reason, detail| {
            left.retain(|terms| keep(terms));
            if left.is_empty() { Err(Fault::new(code, reason, detail)) } else { Ok(()) }
        };
        let says = |key: &str, ours: &str| {
            self.version == 1 || self.accepted[key].as_str().is_some_and(|it| is_same(ours, it))
        };
        let network = self.network();
        let (other, wrong) = (Code::SettlementFailed, "invalid_payment_requirements");
        let is_network = |it: &Terms| Some(&it.network) == network.as_ref();
        narrow(&is_network, Code::NetworkMismatch, "invalid_network", "the offer does not have this network")?;
        narrow(
            &|it| it.scheme == self.scheme && it.scheme != scheme::PREPAID,
            other,
            "unsupported_scheme",
            "the offer does not have this scheme",
        )?;
        narrow(&|it| says("asset", &it.asset), other, wrong, "the offer does not have this asset")?;
        narrow(&|it| says("payTo", &it.pay_to), other, wrong, "the offer names another recipient")?;
        narrow(
            &|it| says("amount", &it.amount.to_string()),
            Code::InvalidAmount,
            wrong,
            "the offer names another amount",
        )?;
        Ok(left)
    }
}
