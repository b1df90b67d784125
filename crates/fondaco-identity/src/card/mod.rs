//! Signed agent cards: as A2A has them, and in Tenzro's wrapper.

mod readings;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{Error, Identity, Key, PublicKey, Result, canonical};

const HASH_TAG: &str = "tenzro/a2a/signed-agent-card/v1";
/// Each is checked against each reading and each key.
const MOST_SIGNATURES: usize = 24;

/// Adds `signatures`: by each valid key, one for each way of reading the card. `key_set_url` is where the keys are.
pub async fn sign(card: &mut Value, identity: &Identity, key_set_url: &str) -> Result<()> {
    let (mut payloads, mut signatures) = (Vec::from(readings::of(card).map(|it| canonical(&it))), Vec::new());
    payloads.dedup();
    for key in identity.keys().take(MOST_SIGNATURES / 3) {
        // The SDKs' reading first, since they log each signature that they cannot verify.
        for payload in payloads.iter().rev() {
            let (protected, signature) = jws(key, ("jku", key_set_url), payload).await?;
            signatures.push(json!({"protected": protected, "signature": signature}));
        }
    }
    card["signatures"] = signatures.into();
    Ok(())
}

/// The card inside `{agentCard, signature, algorithm, issuer}`.
pub async fn wrap(card: Value, identity: &Identity) -> Result<Value> {
    let (hash, key) = (canonical_hash(&card), identity.key());
    let (protected, signature) = jws(key, ("iss", identity.did()), &hash).await?;
    Ok(json!({
        "agentCard": card,
        "signature": format!("{protected}.{}.{signature}", URL_SAFE_NO_PAD.encode(hash)),
        "algorithm": key.signer.public_key().algorithm().jose_name(),
        "issuer": identity.did(),
    }))
}

/// What the wrapper signs: the SHA-256 of a tag and the card, with its keys sorted by their bytes.
pub fn canonical_hash(card: &Value) -> [u8; 32] {
    let mut sorted = card.clone();
    sorted.sort_all_objects();
    Sha256::digest(format!("{HASH_TAG}{sorted}")).into()
}

/// The protected header and the signature, in base64.
async fn jws(key: &Key, (name, value): (&str, &str), payload: &[u8]) -> Result<(String, String)> {
    let public = key.signer.public_key();
    let header = json!({"alg": public.algorithm().jose_name(), "typ": "JOSE", "kid": key.id(), "jwk": public.to_jwk(), name: value});
    let protected = URL_SAFE_NO_PAD.encode(header.to_string());
    let signature = key.signer.sign(format!("{protected}.{}", URL_SAFE_NO_PAD.encode(payload)).as_bytes()).await?;
    Ok((protected, URL_SAFE_NO_PAD.encode(signature)))
}

/// A card as it was sent, bare or wrapped, with its signatures. None has been checked.
pub struct SignedCard {
    /// Of the card, and then of its wrapper.
    pub signatures: Vec<Signature>,
    /// Each payload in base64, with the part of the card that a signature over it vouches for.
    readings: Vec<(String, Value)>,
    wrapped: Option<(String, Value)>,
}

/// One signature of a [`SignedCard`].
pub struct Signature {
    /// Its protected header.
    pub header: Value,
    protected: String,
    bytes: Vec<u8>,
    is_of_wrapper: bool,
}

/// How much of a card a signature vouches for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    /// The fields that A2A 1.0 defines.
    KnownFields,
    /// All of it.
    Whole,
}

/// The card in a wrapper, if `document` is one.
pub fn unwrapped(document: &Value) -> Option<&Value> {
    document.get("agentCard").filter(|_| document.get("name").is_none())
}

impl SignedCard {
    /// Fails if a signature is malformed, names no algorithm, or contradicts its wrapper.
    pub fn read(document: &Value) -> Result<Self> {
        let card = unwrapped(document).unwrap_or(document);
        let listed = card["signatures"].as_array().map_or(&[][..], Vec::as_slice);
        if listed.len() > MOST_SIGNATURES {
            return Err(Error(format!("it has more than {MOST_SIGNATURES} signatures")));
        }
        let text = |entry: &'_ Value, name: &str| entry[name].as_str().unwrap_or_default().to_owned();
        let read = |entry| Signature::read(&text(entry, "protected"), &text(entry, "signature"), false);
        let mut signatures = listed.iter().map(read).collect::<Result<Vec<_>>>()?;
        let mut wrapped = None;
        if unwrapped(document).is_some() && document["algorithm"] != "unsigned" {
            let compact = text(document, "signature");
            let [protected, _, signature] = compact.split('.').collect::<Vec<_>>()[..] else {
                return Err("its wrapper's signature is not a compact JWS".into());
            };
            let signature = Signature::read(protected, signature, true)?;
            let agrees =
                |outer: &str, inner: &str| document[outer].is_null() || document[outer] == signature.header[inner];
            if !agrees("algorithm", "alg") || !agrees("issuer", "iss") {
                return Err("its wrapper's algorithm or issuer is not the one that was signed".into());
            }
            signatures.push(signature);
            wrapped = Some((URL_SAFE_NO_PAD.encode(canonical_hash(card)), card.clone()));
        }
        let [whole, known, terse] = readings::of(card);
        let encode = |reading: &Value| URL_SAFE_NO_PAD.encode(canonical(reading));
        let mut readings =
            vec![(encode(&whole), card.clone()), (encode(&known), known.clone()), (encode(&terse), known.clone())];
        // The JavaScript SDK loses the schemes of a card in its own types before it signs, so they are not vouched for.
        if !terse["securitySchemes"].is_null() {
            let [terse, known] = [terse, known].map(|reading| readings::without(reading, "securitySchemes"));
            readings.push((encode(&terse), known));
        }
        Ok(Self { signatures, readings, wrapped })
    }

    /// How much of the card `key` vouches for with `signature`, and that part, if the signature is that key's.
    pub fn check(&self, signature: &Signature, key: &PublicKey) -> Option<(Coverage, &Value)> {
        // RFC 9864 gives Ed25519 its curve's name.
        let names = [key.algorithm().jose_name(), key.algorithm().curve()];
        let readings = if signature.is_of_wrapper { self.wrapped.as_slice() } else { &self.readings };
        let signs = |payload| key.verifies(format!("{}.{payload}", signature.protected).as_bytes(), &signature.bytes);
        names.into_iter().find(|name| signature.header["alg"] == *name)?;
        let place = readings.iter().position(|(payload, _)| signs(payload))?;
        Some((if place == 0 { Coverage::Whole } else { Coverage::KnownFields }, &readings[place].1))
    }
}

impl Signature {
    fn read(protected: &str, signature: &str, is_of_wrapper: bool) -> Result<Self> {
        let decode = |text: &str| URL_SAFE_NO_PAD.decode(text).or(Err("a signature is not in base64"));
        let header: Value = serde_json::from_slice(&decode(protected)?).or(Err("a signature's header is not JSON"))?;
        if header["alg"].as_str().is_none_or(|algorithm| algorithm.eq_ignore_ascii_case("none")) {
            return Err("a signature has no algorithm".into());
        }
        if !header["crit"].is_null() {
            return Err("a signature has critical parameters, which are not understood".into());
        }
        Ok(Self { header, protected: protected.into(), bytes: decode(signature)?, is_of_wrapper })
    }

    /// The DID that it claims to be from.
    pub fn issuer(&self) -> Option<&str> {
        let of_key = || self.header["kid"].as_str()?.split('#').next();
        self.header["iss"].as_str().or_else(of_key).filter(|did| crate::did::check(did).is_ok())
    }

    /// The key that it carries or spells out. Anybody can put one there.
    pub fn own_key(&self) -> Option<PublicKey> {
        let spelled = || self.issuer().filter(|did| did.starts_with("did:key:"))?.parse().ok();
        PublicKey::from_jwk(&self.header["jwk"]).ok().or_else(spelled)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_check_value_matches() {
        let card = serde_json::json!({"url": "https://a.example/a2a", "name": "a", "skills": []});
        let expected = "c6cde2653b495cd23d511c90a3bb52d12ac2ad524f029f8e83a02e3465c78f1d";
        assert_eq!(hex::encode(super::canonical_hash(&card)), expected);
    }
}
