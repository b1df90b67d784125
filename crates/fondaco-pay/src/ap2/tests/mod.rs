//! Every token here is made by the test that reads it.

mod chains;
mod constraints;

use fondaco_identity::{Algorithm, SecretKey, Signer};
use serde_json::{Value, json};

use super::{
    chain::{LAST, MIDDLE},
    issue::{FIRST, token},
    jwt::Hash,
    *,
};

/// Monday 2027-01-04, at noon.
const NOW: u64 = 1_799_064_000;
const DAY: u64 = 86_400;
const VIOLATED: &str = "mandate_constraint_violated";
const MALFORMED: &str = "mandate_malformed";
const ALTERED: &str = "mandate_altered";

fn key(seed: u8) -> SecretKey {
    SecretKey::new(Algorithm::P256, &[seed; 32]).unwrap()
}

fn user() -> SecretKey {
    key(1)
}

fn agent() -> SecretKey {
    key(2)
}

fn purchase() -> Purchase {
    Purchase {
        transaction_id: "order".into(),
        payee_id: "shop".into(),
        payee_name: "Shop".into(),
        amount: 250,
        currency: "USD".into(),
        instrument_id: "purse".into(),
        instrument_type: "x402".into(),
        ..Purchase::default()
    }
}

async fn grant(constraints: &[Value]) -> Grant {
    issue_open(&user(), agent().public_key(), constraints.into(), NOW, NOW + 1000 * DAY).await.unwrap()
}

async fn pay(grant: &Grant) -> String {
    close(grant, &agent(), &purchase(), "seller", "n", NOW).await.unwrap()
}

fn check_at(chain: &str, checkout: Option<&str>, now: u64) -> Result<Mandate, Refusal> {
    verify(chain, checkout, &Expect { trusted: &[user().public_key().clone()], audience: "seller", nonce: "n", now })
}

fn check(chain: &str, grant: &Grant) -> Result<Mandate, Refusal> {
    check_at(chain, Some(&grant.checkout), NOW)
}

fn reason<T>(result: Result<T, Refusal>) -> &'static str {
    result.map_or_else(|refusal| refusal.reason, |_| "ok")
}

/// An open payment mandate that goes with a grant's checkout mandate.
fn open(grant: &Grant, holder: &SecretKey, constraints: &[Value]) -> Value {
    let named = json!({"type": "payment.reference", "conditional_transaction_id": Hash::Sha256.of(&grant.checkout)});
    let constraints = [constraints, &[named]].concat();
    json!({"vct": OPEN_PAYMENT, "cnf": {"jwk": holder.public_key().to_jwk()}, "constraints": constraints})
}

/// Adds a hop.
async fn extend(chain: &str, signer: &SecretKey, typ: &str, mandate: Value) -> String {
    let sd_hash = Hash::Sha256.of(chain.rsplit("~~").next().unwrap());
    let claims = json!({"iat": NOW, "aud": "seller", "nonce": "n", "sd_hash": sd_hash});
    format!("{chain}~{}", token(signer, typ, claims, mandate).await.unwrap())
}

/// A disclosure and its digest.
fn hide(disclosure: Value) -> (String, String) {
    let text = jwt::encode(&disclosure);
    (Hash::Sha256.of(&text), text + "~")
}

fn range(max: u64) -> Value {
    json!({"type": "payment.amount_range", "currency": "USD", "max": max})
}

fn budget(max: f64) -> Value {
    json!({"type": "payment.budget", "currency": "USD", "max": max})
}

#[tokio::test]
async fn a_receipt_tells_the_outcome_and_is_signed() {
    let (seller, keys) = (key(5), [key(5).public_key().clone()]);
    let paid = Paid { payment_id: "p".into(), confirmation: "0x1".into() };
    let good = receipt(&seller, "seller", "r", NOW, Ok(paid)).await.unwrap();
    let claims = read_receipt(&good, &keys).unwrap();
    assert_eq!([&claims["status"], &claims["reference"], &claims["psp_confirmation_id"]], ["Success", "r", "0x1"]);

    let bad = receipt(&seller, "seller", "r", NOW, Err(&Refusal::expired("late"))).await.unwrap();
    let claims = read_receipt(&bad, &keys).unwrap();
    assert_eq!([&claims["status"], &claims["error"]], ["Error", "invalid_credential"]);

    let spliced = format!("{}.{}", good.rsplit_once('.').unwrap().0, bad.rsplit_once('.').unwrap().1);
    assert_eq!(reason(read_receipt(&spliced, &keys)), ALTERED);
    assert_eq!(reason(read_receipt(&good, &[])), "mandate_untrusted");
    let other = jwt::sign(&seller, "JWT", &json!({"status": "Success"})).await.unwrap();
    assert_eq!(reason(read_receipt(&other, &keys)), MALFORMED);
}
