//! The DID envelope: a signature over one JSON-RPC request, in that request's own metadata.

use std::sync::LazyLock;

use fondaco_protocol::{Micros, Operation};
use quick_cache::sync::Cache;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::{Error, Identity, PublicKey, Result, canonical, did};

/// The extension by which a card says that requests must be signed. `params.audience` is a DID, or false.
pub const EXTENSION: &str = "https://tenzro.com/a2a/extensions/did-envelope";
/// What its metadata keys start with.
pub const PREFIX: &str = "tenzro.a2a.envelope.";
/// How far its timestamp may be from the receiver's clock, either way.
pub const SKEW_MILLIS: i64 = 60_000;

/// Finding a key's point costs an eighth of checking a signature, and senders come again.
static RECENT_KEYS: LazyLock<Cache<String, PublicKey>> = LazyLock::new(|| Cache::new(4096));

/// An envelope as it was sent. Nothing in it has been checked but its form.
#[derive(Clone, Debug)]
pub struct Envelope {
    /// The DID that claims to have signed.
    pub sender: String,
    /// The key that it claims to have signed with.
    pub key: PublicKey,
    /// 32 hex digits.
    pub nonce: String,
    /// Unix milliseconds.
    pub timestamp: i64,
    signature: Vec<u8>,
    /// The preimage, from the method on.
    signed: String,
}

/// The preimage that a receiver expects, for its refusals.
pub fn expected_preimage(audience: Option<&str>) -> String {
    preimage(audience, "{method}:{taskId}:{sender}:{nonce}:{timestamp}:{digest}")
}

fn preimage(audience: Option<&str>, rest: &str) -> String {
    match audience {
        Some(audience) => ["tenzro:a2a:", audience, ":", rest].concat(),
        None => ["tenzro:a2a:", rest].concat(),
    }
}

/// The object whose `metadata` has the envelope.
fn carrier<'a>(method: &str, params: &'a mut Value) -> Option<&'a mut Map<String, Value>> {
    match Operation::of_method(method) {
        Some((Operation::Send | Operation::Stream, _)) => params.get_mut("message")?.as_object_mut(),
        _ => params.as_object_mut(),
    }
}

/// Takes the envelope's keys out of `params`, and then their `metadata` too if that leaves it empty.
fn take_fields(method: &str, params: &mut Value) -> Map<String, Value> {
    let Some(carrier) = carrier(method, params) else { return Map::new() };
    let Some(Value::Object(metadata)) = carrier.get_mut("metadata") else { return Map::new() };
    let (fields, rest): (_, Map<_, _>) = std::mem::take(metadata).into_iter().partition(|it| it.0.starts_with(PREFIX));
    *metadata = rest;
    if metadata.is_empty() {
        carrier.remove("metadata");
    }
    fields
}

fn signed_text(method: &str, params: &Value, sender: &str, nonce: &str, timestamp: i64) -> Result<String> {
    if has_inexact_number(params) {
        return Err(
            "a signature cannot cover a number past 2^53, which its canonical form rounds; send it as a string".into(),
        );
    }
    let task = match Operation::of_method(method) {
        Some((Operation::Send | Operation::Stream, _)) => &params["message"]["taskId"],
        Some((Operation::Get | Operation::Cancel, _)) => &params["id"],
        _ if matches!(method, "payments/authorize" | "payments/execute" | "payments/cancel") => &params["paymentId"],
        _ => &Value::Null,
    };
    let (task, digest) = (task.as_str().unwrap_or_default(), hex::encode(Sha256::digest(canonical(params))));
    Ok(format!("{method}:{task}:{sender}:{nonce}:{timestamp}:{digest}"))
}

fn has_inexact_number(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_f64().is_none_or(|it| it.abs() >= (1_u64 << 53) as f64),
        Value::Array(items) => items.iter().any(has_inexact_number),
        Value::Object(fields) => fields.values().any(has_inexact_number),
        _ => false,
    }
}

/// Adds an envelope to a request's `params`. `audience` is the receiver's DID, if it wants to be named.
pub async fn seal(method: &str, params: &mut Value, identity: &Identity, audience: Option<&str>) -> Result<()> {
    let nonce = hex::encode(rand::random::<[u8; 16]>());
    seal_with(method, params, identity, audience, &nonce, Micros::now().0 / 1000).await
}

/// The same with a chosen nonce and time, for testing a receiver.
pub async fn seal_with(
    method: &str,
    params: &mut Value,
    identity: &Identity,
    audience: Option<&str>,
    nonce: &str,
    timestamp: i64,
) -> Result<()> {
    take_fields(method, params);
    let (sender, signer) = (identity.did(), &identity.key().signer);
    let signed = preimage(audience, &signed_text(method, params, sender, nonce, timestamp)?);
    let signature = hex::encode(signer.sign(signed.as_bytes()).await?);
    let metadata = carrier(method, params).map(|carrier| carrier.entry("metadata").or_insert(Map::new().into()));
    let metadata = metadata.and_then(Value::as_object_mut).ok_or("the request has no place for an envelope")?;
    let texts = [
        ("sender", sender),
        ("public_key", &signer.public_key().to_hex()),
        ("signature", &signature),
        ("nonce", nonce),
    ];
    let fields = texts.map(|(name, text)| (name, text.into())).into_iter().chain([("timestamp", timestamp.into())]);
    metadata.extend(fields.map(|(name, value)| ([PREFIX, name].concat(), value)));
    Ok(())
}

impl Envelope {
    /// The envelope in the JSON text of a request's `params`, if they have any of its keys.
    pub fn read(method: &str, params: &str) -> Result<Option<Self>> {
        let mut params = serde_json::from_str(params).map_err(|error| Error(format!("params: {error}")))?;
        let fields = take_fields(method, &mut params);
        if fields.is_empty() {
            return Ok(None);
        }
        let field = |name: &str| fields.iter().find(|(key, _)| key[PREFIX.len()..] == *name).map(|field| field.1);
        let wrong = |name: &str, fault: &dyn std::fmt::Display| Error(format!("{PREFIX}{name}: {fault}"));
        let text = |name| field(name).and_then(Value::as_str).ok_or_else(|| wrong(name, &"expected a string"));
        if field("pq_signature").is_some() {
            return Err(wrong("pq_signature", &"no such key is enrolled here, so it cannot be checked"));
        }
        let sender = text("sender")?;
        did::check(sender).map_err(|fault| wrong("sender", &fault))?;
        let key = text("public_key")?;
        let key = RECENT_KEYS
            .get_or_insert_with(key, || PublicKey::from_hex(key))
            .map_err(|fault| wrong("public_key", &fault))?;
        let signature = hex::decode(text("signature")?.trim_start_matches("0x")).ok().filter(|it| it.len() == 64);
        let signature = signature.ok_or_else(|| wrong("signature", &"expected 64 bytes in hex"))?;
        // Fields are joined by colons, so a free nonce could shift the others.
        let nonce =
            Some(text("nonce")?).filter(|it| it.len() == 32 && it.bytes().all(|digit| digit.is_ascii_hexdigit()));
        let nonce = nonce.ok_or_else(|| wrong("nonce", &"expected 32 hex digits"))?;
        let timestamp = field("timestamp").and_then(whole_number);
        let timestamp = timestamp.ok_or_else(|| wrong("timestamp", &"expected Unix milliseconds"))?;
        let signed = signed_text(method, &params, sender, nonce, timestamp)?;
        Ok(Some(Self { sender: sender.into(), key, nonce: nonce.into(), timestamp, signature, signed }))
    }

    /// Whether its time is close enough to `now`.
    pub fn is_fresh(&self, now: Micros) -> bool {
        self.timestamp.abs_diff(now.0 / 1000) <= SKEW_MILLIS as u64
    }

    /// Whether its key signed this request for this audience. Whether that key is the sender's is another matter.
    pub fn is_signed_for(&self, audience: Option<&str>) -> bool {
        self.key.verifies(preimage(audience, &self.signed).as_bytes(), &self.signature)
    }
}

/// Clients built on protobuf write every number with a fraction.
fn whole_number(value: &Value) -> Option<i64> {
    value.as_i64().or(value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i64))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::{Algorithm, SecretKey};

    fn params() -> Value {
        json!({"message": {"messageId": "m1", "parts": [{"text": "hi"}], "role": "ROLE_USER"}})
    }

    #[test]
    fn a_payment_stands_where_a_task_would() {
        let signed = |method| signed_text(method, &json!({"paymentId": "p"}), "did", "n", 1).unwrap();
        assert!(signed("payments/execute").starts_with("payments/execute:p:did:"));
        assert!(signed("payments/status").starts_with("payments/status::did:"));
    }

    #[tokio::test]
    async fn the_check_values_match() {
        let key = SecretKey::new(Algorithm::Ed25519, &[1; 32]).unwrap();
        let (identity, mut params) = (Identity::new(Arc::new(key)).named("did:tenzro:human:x").unwrap(), params());
        seal_with("SendMessage", &mut params, &identity, None, &format!("{:032}", 1), 1_700_000_000_000).await.unwrap();
        let envelope = Envelope::read("SendMessage", &params.to_string()).unwrap().unwrap();
        assert_eq!(
            preimage(None, &envelope.signed),
            "tenzro:a2a:SendMessage::did:tenzro:human:x:00000000000000000000000000000001:1700000000000:\
             9257f543c364133ffdde80a846fbe60eb4393ea76df9a4158bcd88c68f7c607f"
        );
        assert_eq!(envelope.key.to_hex(), "8a88e3dd7409f195fd52db2d3cba5d72ca6709bf1d94121bf3748801b40f6f5c");
        assert_eq!(
            hex::encode(&envelope.signature),
            "f840b55c54016290d35c5e21e997bda6584722ad9133a5402268b8cec4b1a12d\
             c4508bdd210ddc9e8d535274e67eb7bb1471e2958c16437e541f4ce89281d003"
        );
        assert!(envelope.is_signed_for(None) && !envelope.is_signed_for(Some(identity.did())));
    }

    #[test]
    fn a_key_of_small_order_verifies_nothing() {
        let neutral = [&[1][..], &[0; 31]].concat();
        let key = PublicKey::new(Algorithm::Ed25519, &neutral).unwrap();
        assert!(!key.verifies(b"anything", &[neutral, vec![0; 32]].concat()));
    }
}
