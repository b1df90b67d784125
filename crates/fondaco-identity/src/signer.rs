//! What makes signatures.

use async_trait::async_trait;
use aws_lc_rs::signature::Ed25519KeyPair;
use p256::ecdsa::signature::Signer as _;

use crate::{Algorithm, Error, PublicKey, Result, key::Point};

/// Holds a private key, which may be in hardware or behind a service.
#[async_trait]
pub trait Signer: Send + Sync {
    /// The key that checks its signatures.
    fn public_key(&self) -> &PublicKey;

    /// Signs `message`. For ECDSA that means its SHA-256, and the result is `r` and `s`.
    async fn sign(&self, message: &[u8]) -> Result<[u8; 64]>;

    /// The private key, if it is Ed25519 and in memory, for a transport that can sign in no other way.
    fn ed25519_secret(&self) -> Option<[u8; 32]> {
        None
    }
}

/// A private key in memory.
pub struct SecretKey {
    scalar: Scalar,
    public: PublicKey,
}

enum Scalar {
    /// The second form signs much faster.
    Ed25519(ed25519_dalek::SigningKey, Ed25519KeyPair),
    P256(p256::ecdsa::SigningKey),
    Secp256k1(k256::ecdsa::SigningKey),
}

impl SecretKey {
    /// A new one, from a secure generator.
    pub fn generate(algorithm: Algorithm) -> Self {
        std::iter::repeat_with(rand::random).find_map(|bytes| Self::new(algorithm, &bytes).ok()).expect("it has no end")
    }

    /// From its 32 bytes.
    pub fn new(algorithm: Algorithm, bytes: &[u8; 32]) -> Result<Self> {
        let out_of_range = |_| Error(format!("it is not a private key on {}", algorithm.curve()));
        let scalar = match algorithm {
            Algorithm::Ed25519 => Scalar::Ed25519(
                bytes.into(),
                Ed25519KeyPair::from_seed_unchecked(bytes).expect("any 32 bytes are a seed"),
            ),
            Algorithm::P256 => Scalar::P256(p256::ecdsa::SigningKey::from_slice(bytes).map_err(out_of_range)?),
            Algorithm::Secp256k1 => {
                Scalar::Secp256k1(k256::ecdsa::SigningKey::from_slice(bytes).map_err(out_of_range)?)
            }
        };
        let public = PublicKey(match &scalar {
            Scalar::Ed25519(key, _) => Point::Ed25519(key.verifying_key()),
            Scalar::P256(key) => Point::P256(*key.verifying_key()),
            Scalar::Secp256k1(key) => Point::Secp256k1(*key.verifying_key()),
        });
        Ok(Self { scalar, public })
    }

    pub(crate) fn reveal(&self) -> [u8; 32] {
        match &self.scalar {
            Scalar::Ed25519(key, _) => key.to_bytes(),
            Scalar::P256(key) => key.to_bytes().into(),
            Scalar::Secp256k1(key) => key.to_bytes().into(),
        }
    }
}

#[async_trait]
impl Signer for SecretKey {
    fn public_key(&self) -> &PublicKey {
        &self.public
    }

    fn ed25519_secret(&self) -> Option<[u8; 32]> {
        matches!(self.scalar, Scalar::Ed25519(..)).then(|| self.reveal())
    }

    async fn sign(&self, message: &[u8]) -> Result<[u8; 64]> {
        Ok(match &self.scalar {
            Scalar::Ed25519(_, key) => key.sign(message).as_ref().try_into().expect("it has 64 bytes"),
            Scalar::P256(key) => p256::ecdsa::Signature::to_bytes(&key.sign(message)).into(),
            Scalar::Secp256k1(key) => k256::ecdsa::Signature::to_bytes(&key.sign(message)).into(),
        })
    }
}
