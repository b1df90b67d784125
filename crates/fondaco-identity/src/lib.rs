//! Keys, DIDs, signed agent cards and signed requests. Nothing here uses the network.

mod canonical;
pub mod card;
pub mod did;
pub mod envelope;
mod identity;
mod key;
mod keyring;
#[cfg(feature = "pkcs11")]
mod pkcs11;
pub mod secret;
mod signer;

pub use async_trait::async_trait;
pub use canonical::canonical;
pub use identity::{Identity, Key};
pub use key::{Algorithm, PublicKey};
pub use keyring::{Keyring, Source, Token};
pub use signer::{SecretKey, Signer};

/// Why a key, a DID or a signature cannot be used. It never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl From<&str> for Error {
    fn from(cause: &str) -> Self {
        Self(cause.into())
    }
}

/// What the functions of this crate return.
pub type Result<T, E = Error> = std::result::Result<T, E>;
