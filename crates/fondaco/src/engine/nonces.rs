//! The nonces of signed requests.

use fondaco_identity::envelope::{Envelope, SKEW_MILLIS};
use fondaco_protocol::{Error, Micros};
use fondaco_store::Claim;
use sha2::{Digest, Sha256};

use super::{Engine, store_failed};

impl Engine {
    /// Says whether the envelope's nonce was free. It is then taken on every replica, and after a restart.
    pub(super) async fn claim_nonce(&self, envelope: &Envelope) -> Result<bool, Error> {
        let hash = Sha256::digest(["nonce", &envelope.sender, &envelope.nonce.to_ascii_lowercase()].join(" "));
        // Until it can no longer be fresh, even by a replica's clock that is as far behind as a sender's may be.
        let expires = Micros((envelope.timestamp + 2 * SKEW_MILLIS) * 1000);
        let (claim, store) =
            (Claim { fingerprint: u64::from_be_bytes(hash.as_chunks().0[0]), expires }, self.store.clone());
        let write = move |claims| {
            let store = store.clone();
            async move { store.claim_once(claims).await }
        };
        self.nonces.submit(claim, write).await.map_err(store_failed)
    }
}
