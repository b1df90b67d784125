//! The nonces of signed requests.

use fondaco_identity::envelope::{Envelope, SKEW_MILLIS};
use fondaco_protocol::{Error, Micros};
use fondaco_store::Claim;
use sha2::{Digest, Sha256};

use super::{Engine, store_failed};

pub(super) enum Nonce {
    Taken,
    /// Taken, and stored with the next commit. No answer may leave until the store has flushed this number.
    Riding(u64),
    Used,
}

impl Engine {
    /// Takes the envelope's nonce, on every replica and past a restart. `may_ride` says that a commit is about to follow.
    pub(super) async fn claim_nonce(&self, envelope: &Envelope, may_ride: bool) -> Result<Nonce, Error> {
        let hash = Sha256::digest(["nonce", &envelope.sender, &envelope.nonce.to_ascii_lowercase()].join(" "));
        // Until it can no longer be fresh, even by a replica's clock that is as far behind as a sender's may be.
        let expires = Micros((envelope.timestamp + 2 * SKEW_MILLIS) * 1000);
        let (claim, store) =
            (Claim { fingerprint: u64::from_be_bytes(hash.as_chunks().0[0]), expires }, self.store.clone());
        if let Some(number) = may_ride.then(|| store.claim_ahead(claim)).flatten() {
            return Ok(Nonce::Riding(number));
        }
        let write = move |claims| {
            let store = store.clone();
            async move { store.claim_once(claims).await }
        };
        Ok(if self.nonces.submit(claim, write).await.map_err(store_failed)? { Nonce::Taken } else { Nonce::Used })
    }
}
