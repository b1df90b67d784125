//! Claiming the nonces of signed requests in the store, many in one commit.

use fondaco_identity::envelope::{Envelope, SKEW_MILLIS};
use fondaco_protocol::{Error, Micros};
use fondaco_store::{Claim, Store};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::{Notify, oneshot};

use super::{store_failed, store_unavailable};

/// Each request has at most one waiting, and requests are bounded.
#[derive(Default)]
pub(super) struct Nonces {
    waiting: Mutex<Vec<(Claim, oneshot::Sender<bool>)>>,
    added: Notify,
}

impl Nonces {
    /// Says whether the envelope's nonce was free. It is then taken on every replica, and after a restart.
    pub(super) async fn claim(&self, envelope: &Envelope) -> Result<bool, Error> {
        let hash = Sha256::digest(["nonce", &envelope.sender, &envelope.nonce.to_ascii_lowercase()].join(" "));
        // Until it can no longer be fresh, even by a replica's clock that is as far behind as a sender's may be.
        let expires = Micros((envelope.timestamp + 2 * SKEW_MILLIS) * 1000);
        let (tell, is_free) = oneshot::channel();
        self.waiting.lock().push((Claim { fingerprint: u64::from_be_bytes(hash.as_chunks().0[0]), expires }, tell));
        self.added.notify_one();
        is_free.await.map_err(|_| store_unavailable())
    }

    /// Commits until it is dropped.
    pub(super) async fn work(&self, store: &dyn Store) {
        loop {
            self.added.notified().await;
            // Whatever is ready to run goes first, and shares the commit.
            tokio::task::yield_now().await;
            let (claims, askers): (Vec<_>, Vec<_>) = std::mem::take(&mut *self.waiting.lock()).into_iter().unzip();
            if !claims.is_empty()
                && let Ok(outcomes) = store.claim_once(claims).await.map_err(store_failed)
            {
                askers.into_iter().zip(outcomes).for_each(|(asker, is_free)| _ = asker.send(is_free));
            }
        }
    }
}
