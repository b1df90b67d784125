//! Compact JWTs, and the hashes that name them.

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use fondaco_identity::{Error, PublicKey, Signer};
use serde_json::{Value, json};
use sha2::{Digest, Sha256, Sha384, Sha512};

use super::Refusal;

/// The most bytes in a chain or a receipt.
pub(super) const MAX_SIZE: usize = 64 * 1024;

/// A JWT whose signature is not yet checked.
pub(super) struct Jwt<'a> {
    pub(super) text: &'a str,
    /// The header and the payload as they were signed, which nobody else can respell.
    pub(super) signed: &'a str,
    pub(super) header: Value,
    pub(super) payload: Value,
    signature: Vec<u8>,
}

impl<'a> Jwt<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, Refusal> {
        let read = || {
            let (signed, signature) = text.rsplit_once('.').filter(|_| text.len() <= MAX_SIZE)?;
            let (header, payload) = signed.split_once('.')?;
            let [header, payload] = [header, payload].map(|it| decode(it).filter(Value::is_object));
            let signature = URL_SAFE_NO_PAD.decode(signature).ok()?;
            Some(Self { text, signed, header: header?, payload: payload?, signature })
        };
        match read() {
            Some(jwt) if jwt.header.get("crit").is_none() => Ok(jwt),
            Some(_) => Err(Refusal::malformed("no critical header is supported")),
            None => Err(Refusal::malformed("a token is not a JWT")),
        }
    }

    /// The key decides the algorithm, and the header has to agree.
    pub(super) fn is_signed_by(&self, key: &PublicKey) -> bool {
        self.header["alg"] == key.algorithm().jose_name() && key.verifies(self.signed.as_bytes(), &self.signature)
    }

    /// Which of `trusted` signed it.
    pub(super) fn signer<'k>(&self, trusted: &'k [PublicKey]) -> Result<&'k PublicKey, Refusal> {
        trusted.iter().find(|key| self.is_signed_by(key)).ok_or_else(|| {
            // Only the `kid` tells a broken signature from a stranger's.
            if trusted.iter().any(|key| self.header["kid"] == key.to_string()) {
                Refusal::altered("the signature does not match")
            } else {
                Refusal::untrusted("it is not signed by a trusted key")
            }
        })
    }
}

pub(super) async fn sign(signer: &dyn Signer, typ: &str, payload: &Value) -> Result<String, Error> {
    let key = signer.public_key();
    let header = json!({"alg": key.algorithm().jose_name(), "typ": typ, "kid": key.to_string()});
    let signed = format!("{}.{}", encode(&header), encode(payload));
    let signature = signer.sign(signed.as_bytes()).await?;
    Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}

pub(super) fn encode(value: &Value) -> String {
    URL_SAFE_NO_PAD.encode(value.to_string())
}

pub(super) fn decode(text: &str) -> Option<Value> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(text).ok()?).ok()
}

/// An `_sd_alg`.
#[derive(Clone, Copy)]
pub(super) enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

impl Hash {
    pub(super) fn named_in(payload: &Value) -> Result<Self, Refusal> {
        match payload.get("_sd_alg").map(Value::as_str) {
            None | Some(Some("sha-256")) => Ok(Self::Sha256),
            Some(Some("sha-384")) => Ok(Self::Sha384),
            Some(Some("sha-512")) => Ok(Self::Sha512),
            _ => Err(Refusal::malformed("its _sd_alg is not supported")),
        }
    }

    /// In base64url.
    pub(super) fn of(self, text: &str) -> String {
        match self {
            Self::Sha256 => URL_SAFE_NO_PAD.encode(Sha256::digest(text)),
            Self::Sha384 => URL_SAFE_NO_PAD.encode(Sha384::digest(text)),
            Self::Sha512 => URL_SAFE_NO_PAD.encode(Sha512::digest(text)),
        }
    }
}
