//! Public keys, and the forms that they are written in.

use std::{fmt, str::FromStr};

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ed25519_dalek::pkcs8::DecodePublicKey;
use p256::ecdsa::signature::Verifier;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Error, Result};

/// A kind of key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    /// Ed25519.
    #[default]
    Ed25519,
    /// ECDSA on P-256, with SHA-256.
    P256,
    /// ECDSA on secp256k1, with SHA-256.
    Secp256k1,
}

impl Algorithm {
    const ALL: [Self; 3] = [Self::Ed25519, Self::P256, Self::Secp256k1];

    /// Its `alg` in JOSE.
    pub fn jose_name(self) -> &'static str {
        ["EdDSA", "ES256", "ES256K"][self as usize]
    }

    /// Its `crv` in JOSE.
    pub fn curve(self) -> &'static str {
        ["Ed25519", "P-256", "secp256k1"][self as usize]
    }

    fn multicodec(self) -> [u8; 2] {
        [[0xed, 0x01], [0x80, 0x24], [0xe7, 0x01]][self as usize]
    }
}

impl FromStr for Algorithm {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_named = |it: &Self| it.curve().replace('-', "").eq_ignore_ascii_case(&name.replace('-', ""));
        Self::ALL.into_iter().find(is_named).ok_or("expected ed25519, p256 or secp256k1".into())
    }
}

/// A key that checks signatures. It displays as its `did:key`.
#[derive(Clone, PartialEq, Eq)]
pub struct PublicKey(pub(crate) Point);

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Point {
    Ed25519(ed25519_dalek::VerifyingKey),
    P256(p256::ecdsa::VerifyingKey),
    Secp256k1(k256::ecdsa::VerifyingKey),
}

impl PublicKey {
    /// From the 32 bytes of an Ed25519 key, or the SEC 1 form of another.
    pub fn new(algorithm: Algorithm, bytes: &[u8]) -> Result<Self> {
        let point = match algorithm {
            Algorithm::Ed25519 => ed25519_dalek::VerifyingKey::try_from(bytes).ok().map(Point::Ed25519),
            Algorithm::P256 => p256::ecdsa::VerifyingKey::from_sec1_bytes(bytes).ok().map(Point::P256),
            Algorithm::Secp256k1 => k256::ecdsa::VerifyingKey::from_sec1_bytes(bytes).ok().map(Point::Secp256k1),
        };
        point.map(Self).ok_or_else(|| Error(format!("it is not a key on {}", algorithm.curve())))
    }

    /// Its kind.
    pub fn algorithm(&self) -> Algorithm {
        match self.0 {
            Point::Ed25519(_) => Algorithm::Ed25519,
            Point::P256(_) => Algorithm::P256,
            Point::Secp256k1(_) => Algorithm::Secp256k1,
        }
    }

    /// Whether `signature` is this key's over `message`. For ECDSA that is `r` and `s` of 32 bytes each.
    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        match &self.0 {
            // The plain check passes any message under a key of small order.
            Point::Ed25519(key) => {
                !key.is_weak() && UnparsedPublicKey::new(&ED25519, key).verify(message, signature).is_ok()
            }
            Point::P256(key) => {
                p256::ecdsa::Signature::from_slice(signature).is_ok_and(|it| key.verify(message, &it).is_ok())
            }
            // Only Bitcoin asks for a low `s`, and hardware does not give one.
            Point::Secp256k1(key) => k256::ecdsa::Signature::from_slice(signature)
                .is_ok_and(|it| key.verify(message, &it.normalize_s()).is_ok()),
        }
    }

    pub(crate) fn bytes(&self, compressed: bool) -> Vec<u8> {
        match &self.0 {
            Point::Ed25519(key) => key.as_bytes().into(),
            Point::P256(key) => key.to_sec1_point(compressed).as_bytes().into(),
            Point::Secp256k1(key) => key.to_sec1_point(compressed).as_bytes().into(),
        }
    }

    /// In hex as envelopes have it, where the length tells the kind.
    pub fn to_hex(&self) -> String {
        match self.algorithm() {
            Algorithm::P256 => hex::encode(&self.bytes(false)[1..]),
            _ => hex::encode(self.bytes(true)),
        }
    }

    pub(crate) fn from_hex(text: &str) -> Result<Self> {
        let bytes = hex::decode(text.strip_prefix("0x").unwrap_or(text)).unwrap_or_default();
        match bytes.len() {
            32 => Self::new(Algorithm::Ed25519, &bytes),
            33 => Self::new(Algorithm::Secp256k1, &bytes),
            64 => Self::new(Algorithm::P256, &[&[4], &bytes[..]].concat()),
            _ => Err("expected 32, 33 or 64 bytes in hex".into()),
        }
    }

    pub(crate) fn to_multibase(&self) -> String {
        format!("z{}", bs58::encode([&self.algorithm().multicodec()[..], &self.bytes(true)].concat()).into_string())
    }

    pub(crate) fn from_multibase(text: &str) -> Result<Self> {
        let bytes = text.strip_prefix('z').and_then(base58).unwrap_or_default();
        let algorithm = Algorithm::ALL.into_iter().find(|it| bytes.starts_with(&it.multicodec()));
        let key =
            Self::new(algorithm.ok_or("it is not an Ed25519, P-256 or secp256k1 key in multibase")?, &bytes[2..])?;
        // A second spelling would be a second DID.
        if key.bytes(true) == bytes[2..] { Ok(key) } else { Err("the key is not in its compressed form".into()) }
    }

    /// Its JSON Web Key.
    pub fn to_jwk(&self) -> Value {
        let (bytes, curve, encode) = (self.bytes(false), self.algorithm().curve(), |it| URL_SAFE_NO_PAD.encode(it));
        match self.algorithm() {
            Algorithm::Ed25519 => json!({"kty": "OKP", "crv": curve, "x": encode(&bytes[..])}),
            _ => json!({"kty": "EC", "crv": curve, "x": encode(&bytes[1..33]), "y": encode(&bytes[33..])}),
        }
    }

    /// From a JSON Web Key.
    pub fn from_jwk(jwk: &Value) -> Result<Self> {
        let field = |name| jwk[name].as_str().and_then(|it| URL_SAFE_NO_PAD.decode(it).ok()).unwrap_or_default();
        match Algorithm::ALL.into_iter().find(|it| jwk["crv"] == it.curve()) {
            Some(Algorithm::Ed25519) => Self::new(Algorithm::Ed25519, &field("x")),
            Some(algorithm) => Self::new(algorithm, &[vec![4], field("x"), field("y")].concat()),
            None => Err("it is not an Ed25519, P-256 or secp256k1 key".into()),
        }
    }
}

/// Decoding takes the square of the length, and no key is longer than this.
pub(crate) fn base58(text: &str) -> Option<Vec<u8>> {
    Some(text).filter(|text| text.len() <= 100).and_then(|text| bs58::decode(text).into_vec().ok())
}

/// Reads a `did:key`, its multibase alone, hex as envelopes have it, or an Ed25519 key in PEM.
impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.starts_with("-----") {
            let key = ed25519_dalek::VerifyingKey::from_public_key_pem(text);
            return key
                .map(|key| Self(Point::Ed25519(key)))
                .map_err(|_| "it is not an Ed25519 public key in PEM".into());
        }
        let text = text.strip_prefix("did:key:").unwrap_or(text);
        if text.starts_with('z') { Self::from_multibase(text) } else { Self::from_hex(text) }
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "did:key:{}", self.to_multibase())
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
