//! Makes mandates. AP2's SDK reads only those of P-256 keys.

use fondaco_identity::{Error, PublicKey, Signer};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    OPEN_CHECKOUT, OPEN_PAYMENT, Purchase,
    chain::{self, LAST, Root},
    constraint::REFERENCE,
    jwt::{self, Hash},
};

/// The `typ` of a first token, which AP2 leaves open.
pub(super) const FIRST: &str = "mandate+sd-jwt";

/// How many seconds a closed mandate lasts.
const LIFETIME: u64 = 900;

/// What a user gives an agent, so that it can pay while they are away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The open payment mandate.
    pub payment: String,
    /// The open checkout mandate that it names. It is sent along with each payment.
    pub checkout: String,
}

/// Lets the holder of `agent_key` pay within `constraints`, which are signed as they are.
///
/// It is good for one payment, unless it has a `payment.budget` or a `payment.agent_recurrence`.
pub async fn issue_open(
    user: &dyn Signer,
    agent_key: &PublicKey,
    mut constraints: Vec<Value>,
    now: u64,
    expires: u64,
) -> Result<Grant, Error> {
    let open = |vct: &str, constraints: Value| {
        let cnf = json!({"jwk": agent_key.to_jwk()});
        json!({"vct": vct, "constraints": constraints, "cnf": cnf, "iat": now, "exp": expires})
    };
    // The schema demands a line item. To the SDK, one that lists nothing acceptable means any item.
    let any = json!([{"type": "checkout.line_items", "items": [{"id": "any", "acceptable_items": [], "quantity": 1}]}]);
    let checkout = token(user, FIRST, json!({}), open(OPEN_CHECKOUT, any)).await?;
    constraints.push(json!({"type": REFERENCE, "conditional_transaction_id": Hash::Sha256.of(&checkout)}));
    let payment = token(user, FIRST, json!({}), open(OPEN_PAYMENT, constraints.into())).await?;
    Ok(Grant { payment, checkout })
}

/// The chain with which an agent pays under a grant. It does not check the purchase: [`permits`](super::permits) does.
pub async fn close(
    grant: &Grant,
    agent: &dyn Signer,
    purchase: &Purchase,
    audience: &str,
    nonce: &str,
    now: u64,
) -> Result<String, Error> {
    let hops = chain::read(&grant.payment, Root::Own).map_err(|refusal| Error(refusal.detail))?;
    let open = hops.last().filter(|it| it.holder().is_ok_and(|key| key == *agent.public_key()));
    let open = open.ok_or("the mandate was granted to another key")?;
    let mut claims = addressed(audience, nonce, now);
    claims["sd_hash"] = open.hash.of(open.presented).into();
    Ok(format!("{}~{}", grant.payment, token(agent, LAST, claims, purchase.to_mandate()).await?))
}

/// A mandate for one purchase, from a user who is present.
pub async fn issue_closed(
    user: &dyn Signer,
    purchase: &Purchase,
    audience: &str,
    nonce: &str,
    now: u64,
) -> Result<String, Error> {
    token(user, FIRST, addressed(audience, nonce, now), purchase.to_mandate()).await
}

fn addressed(audience: &str, nonce: &str, now: u64) -> Value {
    json!({"iat": now, "exp": now.saturating_add(LIFETIME), "aud": audience, "nonce": nonce})
}

/// An SD-JWT whose one disclosure is the mandate.
pub(super) async fn token(signer: &dyn Signer, typ: &str, mut claims: Value, mandate: Value) -> Result<String, Error> {
    let disclosure = jwt::encode(&json!([hex::encode(rand::random::<[u8; 16]>()), mandate]));
    claims["delegate_payload"] = json!([{"...": Hash::Sha256.of(&disclosure)}]);
    claims["_sd_alg"] = "sha-256".into();
    Ok(format!("{}~{disclosure}~", jwt::sign(signer, typ, &claims).await?))
}
