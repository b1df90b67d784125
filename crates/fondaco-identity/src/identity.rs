//! A DID, and the keys that speak for it.

use std::sync::Arc;

use fondaco_protocol::Micros;
use serde_json::{Value, json};

use crate::{Algorithm, Result, SecretKey, Signer, did};

/// Who an agent or a caller is. Clones are cheap.
#[derive(Clone)]
pub struct Identity {
    /// The present one first.
    keys: Arc<[Key]>,
}

/// One key of an [`Identity`].
#[derive(Clone)]
pub struct Key {
    /// The DID that it speaks for. That of a `did:key` changes with the key.
    pub did: Arc<str>,
    /// It signs.
    pub signer: Arc<dyn Signer>,
    /// When its grace period ends, if it has been replaced.
    pub until: Option<Micros>,
}

impl Key {
    fn new(signer: Arc<dyn Signer>, until: Option<Micros>) -> Self {
        Self { did: signer.public_key().to_string().into(), signer, until }
    }

    /// Its `kid`, which is also its id in the DID's document.
    pub fn id(&self) -> String {
        format!("{}#{}", self.did, self.signer.public_key().to_multibase())
    }
}

impl Identity {
    /// The `did:key` of a signer.
    pub fn new(signer: Arc<dyn Signer>) -> Self {
        Self { keys: [Key::new(signer, None)].into() }
    }

    /// A new `did:key` that is kept nowhere.
    pub fn generate(algorithm: Algorithm) -> Self {
        Self::new(Arc::new(SecretKey::generate(algorithm)))
    }

    /// The same, with a key that it had before and that stays valid until then.
    #[must_use]
    pub fn with_old_key(&self, signer: Arc<dyn Signer>, until: Micros) -> Self {
        let mut old = Key::new(signer, Some(until));
        if !self.did().starts_with("did:key:") {
            old.did = self.did().into();
        }
        Self { keys: self.keys.iter().cloned().chain([old]).collect() }
    }

    /// The same keys under another DID, such as a `did:web`, or one that peers have pinned them for. The `did:key` of
    /// an old key makes that one sign again.
    pub fn named(&self, did: &str) -> Result<Self> {
        did::check(did)?;
        if did.starts_with("did:key:") {
            let keys: Vec<_> = self.keys().skip_while(|key| &*key.did != did).cloned().collect();
            let is_own = !keys.is_empty();
            return is_own
                .then(|| Self { keys: keys.into() })
                .ok_or("this did:key is not of a key that is still valid".into());
        }
        Ok(Self { keys: self.keys.iter().map(|key| Key { did: did.into(), ..key.clone() }).collect() })
    }

    /// Its DID.
    pub fn did(&self) -> &str {
        &self.key().did
    }

    /// Its present key.
    pub fn key(&self) -> &Key {
        &self.keys[0]
    }

    /// That key, and then the old ones that are still valid.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter().filter(|key| key.until.is_none_or(|until| Micros::now() < until))
    }

    /// Its DID, and then any that it had before and that still name it.
    pub fn dids(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.did()).chain(self.keys().map(|key| &*key.did).filter(|did| *did != self.did()))
    }

    /// Its JSON Web Key Set.
    pub fn key_set(&self) -> Value {
        let describe = |key: &Key| {
            let public = key.signer.public_key();
            let mut jwk = public.to_jwk();
            (jwk["kid"], jwk["alg"], jwk["use"]) =
                (key.id().into(), public.algorithm().jose_name().into(), "sig".into());
            jwk
        };
        json!({"keys": Vec::from_iter(self.keys().map(describe))})
    }

    /// Its DID document.
    pub fn document(&self) -> Value {
        let keys = || self.keys().filter(|key| *key.did == *self.did());
        let method = |key: &Key| {
            let multibase = key.signer.public_key().to_multibase();
            json!({"id": key.id(), "type": "Multikey", "controller": self.did(), "publicKeyMultibase": multibase})
        };
        let ids = Vec::from_iter(keys().map(Key::id));
        json!({
            "@context": ["https://www.w3.org/ns/did/v1", "https://w3id.org/security/multikey/v1"],
            "id": self.did(),
            "verificationMethod": Vec::from_iter(keys().map(method)),
            "authentication": ids,
            "assertionMethod": ids,
        })
    }
}
