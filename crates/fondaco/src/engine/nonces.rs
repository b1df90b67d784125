//! The nonces of signed requests.

use fondaco_protocol::{Call, Error, Micros};
use fondaco_store::Claim;
use sha2::{Digest, Sha256};

use super::{Caller, Engine, store_failed};

impl Engine {
    /// Takes a nonce, on every replica and past a restart, and says whether it was free.
    ///
    /// That of a send may be stored with the send's own commit. No answer leaves until the store has flushed it.
    pub(super) async fn claim_nonce(
        &self,
        caller: &mut Caller<'_>,
        call: &Call,
        nonce: &str,
        expires: Micros,
    ) -> Result<bool, Error> {
        let (hash, may_ride) = (Sha256::digest(nonce), matches!(call, Call::Send(_) | Call::Stream(_)));
        let (claim, store) =
            (Claim { fingerprint: u64::from_be_bytes(hash.as_chunks().0[0]), expires }, self.store.clone());
        if let Some(number) = may_ride.then(|| store.claim_ahead(claim)).flatten() {
            caller.unflushed_nonce = Some(number);
            return Ok(true);
        }
        let write = move |claims| {
            let store = store.clone();
            async move { store.claim_once(claims).await }
        };
        self.nonces.submit(claim, write).await.map_err(store_failed)
    }
}
