//! The verifier's signed answer to a mandate. Where AP2's prose and its schema differ, this follows the schema.

use fondaco_identity::{Error, PublicKey, Signer};
use serde_json::{Value, json};

use super::{
    Refusal,
    jwt::{self, Hash, Jwt},
};

/// A payment that was made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Paid {
    /// The verifier's name for it.
    pub payment_id: String,
    /// The transaction or the ledger entry.
    pub confirmation: String,
}

/// What a receipt calls a chain: the hash of its last JWT. A chain that is refused has one too.
pub fn reference(chain: &str) -> String {
    let last = chain.rsplit("~~").next().unwrap_or_default();
    Hash::Sha256.of(last.split('~').next().unwrap_or_default())
}

/// Signs a payment receipt.
pub async fn receipt(
    signer: &dyn Signer,
    issuer: &str,
    reference: &str,
    now: u64,
    outcome: Result<Paid, &Refusal>,
) -> Result<String, Error> {
    let claims = match outcome {
        Ok(Paid { payment_id, confirmation }) => json!({
            "status": "Success", "iss": issuer, "iat": now, "reference": reference, "payment_id": payment_id,
            "psp_confirmation_id": confirmation, "network_confirmation_id": confirmation,
        }),
        // The schema wants a payment's id even when there was no payment.
        Err(refusal) => json!({
            "status": "Error", "iss": issuer, "iat": now, "reference": reference, "payment_id": reference,
            "error": refusal.error, "error_description": refusal.detail,
        }),
    };
    jwt::sign(signer, "JWT", &claims).await
}

/// The claims of a payment receipt that one of `keys` signed. The caller compares its `reference`.
pub fn read_receipt(jwt: &str, keys: &[PublicKey]) -> Result<Value, Refusal> {
    let jwt = Jwt::parse(jwt)?;
    jwt.signer(keys)?;
    let claims = jwt.payload;
    let has = |names: &[&str]| names.iter().all(|name| claims[name].is_string());
    let has_outcome = match claims["status"].as_str() {
        Some("Success") => has(&["psp_confirmation_id", "network_confirmation_id"]),
        Some("Error") => has(&["error", "error_description"]),
        _ => false,
    };
    if has_outcome && has(&["iss", "reference", "payment_id"]) && claims["iat"].is_number() {
        Ok(claims)
    } else {
        Err(Refusal::malformed("it is not a payment receipt"))
    }
}
