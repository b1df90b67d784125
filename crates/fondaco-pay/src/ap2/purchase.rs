//! What a closed payment mandate approves.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CLOSED_PAYMENT, Refusal};

/// One payment, as a closed mandate describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purchase {
    /// Names the checkout. AP2 has the hash of the merchant's checkout JWT here.
    pub transaction_id: String,
    /// Who is paid.
    pub payee_id: String,
    /// What to call them.
    pub payee_name: String,
    /// Their site.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payee_website: Option<String>,
    /// In minor units, such as cents.
    pub amount: u64,
    /// An ISO 4217 code.
    pub currency: String,
    /// What pays, such as an account.
    pub instrument_id: String,
    /// Its kind.
    pub instrument_type: String,
    /// What to call it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instrument_description: Option<String>,
    /// Who initiates the payment: `{legal_name, brand_name, domain_name}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pisp: Option<Value>,
    /// When to pay, in ISO 8601. By default at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution_date: Option<String>,
    /// Signals for the payer's risk checks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub risk_data: Option<Value>,
}

impl Purchase {
    pub(super) fn from_mandate(mandate: &Value) -> Result<Self, Refusal> {
        let (payee, amount) = (&mandate["payee"], &mandate["payment_amount"]);
        let instrument = &mandate["payment_instrument"];
        let flat = json!({
            "transaction_id": mandate["transaction_id"],
            "payee_id": payee["id"], "payee_name": payee["name"], "payee_website": payee["website"],
            "amount": amount["amount"], "currency": amount["currency"],
            "instrument_id": instrument["id"], "instrument_type": instrument["type"],
            "instrument_description": instrument["description"],
            "pisp": mandate["pisp"], "execution_date": mandate["execution_date"], "risk_data": mandate["risk_data"],
        });
        serde_json::from_value(flat).map_err(|_| Refusal::malformed("the closed mandate does not describe a payment"))
    }

    pub(super) fn to_mandate(&self) -> Value {
        present(json!({
            "vct": CLOSED_PAYMENT,
            "transaction_id": self.transaction_id,
            "payee": present(json!({"id": self.payee_id, "name": self.payee_name, "website": self.payee_website})),
            "payment_amount": {"amount": self.amount, "currency": self.currency},
            "payment_instrument": present(json!({
                "id": self.instrument_id, "type": self.instrument_type, "description": self.instrument_description,
            })),
            "pisp": self.pisp, "execution_date": self.execution_date, "risk_data": self.risk_data,
        }))
    }

    /// Whether the payee is one of these merchants. One without an id is known by its name and its site.
    pub(super) fn pays_one_of(&self, merchants: &[Value]) -> bool {
        let site = self.payee_website.as_deref().filter(|it| !it.is_empty());
        merchants.iter().any(|merchant| match merchant["id"].as_str() {
            None | Some("") => merchant["name"] == self.payee_name && site.is_some_and(|it| merchant["website"] == it),
            Some(id) => id == self.payee_id,
        })
    }
}

fn present(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// How many decimal places a currency's minor unit is, by ISO 4217. A code that is not in it gets two.
pub fn decimals(currency: &str) -> u8 {
    const EXCEPTIONS: [(u8, &str); 3] = [
        (0, "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF"),
        (3, "BHD IQD JOD KWD LYD OMR TND"),
        (4, "CLF UYW"),
    ];
    let listed = EXCEPTIONS.iter().find(|(_, codes)| codes.split(' ').any(|it| it.eq_ignore_ascii_case(currency)));
    listed.map_or(2, |(places, _)| *places)
}

/// Rounds down. It moves the point in the digits, because 19.99 times 100 is less than 1999 in floats.
pub(super) fn minor_units(major: f64, currency: &str) -> u64 {
    if major <= 0.0 {
        return 0;
    }
    let (digits, places) = (major.to_string(), usize::from(decimals(currency)));
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    format!("{whole}{fraction:0<places$.places$}").parse().unwrap_or(u64::MAX)
}
