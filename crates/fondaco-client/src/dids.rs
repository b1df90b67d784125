//! From a DID to its keys.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use fondaco_identity::{PublicKey, did};
use quick_cache::sync::Cache;

use crate::{Error, Outbound};

const DOCUMENT_BYTES: usize = 64 << 10;
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// So long, a key that has left its document is still taken.
const FRESH_FOR: Duration = Duration::from_mins(5);
/// A document that lacks a key, or could not be had, is not asked for again sooner than this.
const RETRY_AFTER: Duration = Duration::from_secs(3);

/// Knows whose a key is: from the DID itself, from a pin, or for `did:web` from its document.
pub struct Dids {
    outbound: Arc<Outbound>,
    pins: HashMap<String, Vec<PublicKey>>,
    documents: Cache<String, Arc<Fetched>>,
}

struct Fetched {
    keys: Result<Vec<PublicKey>, String>,
    at: Instant,
}

impl Dids {
    /// `outbound` should be guarded, since strangers choose their DIDs. A DID that has pins has no other keys.
    pub fn new(outbound: Arc<Outbound>, pins: HashMap<String, Vec<PublicKey>>) -> Self {
        Self { outbound, pins, documents: Cache::new(4096) }
    }

    /// Whether `key` speaks for `did`. It fails if that cannot be found out.
    pub async fn owns(&self, did: &str, key: &PublicKey) -> Result<bool, Error> {
        match (self.pins.get(did), did::is_made_from(did, key)) {
            (Some(pinned), _) => Ok(pinned.contains(key)),
            (None, Some(is_own)) => Ok(is_own),
            (None, None) => Box::pin(self.has_key(did, |known| known == key)).await,
        }
    }

    /// Whether the document of a `did:web` has a key that passes `test`.
    pub async fn has_key(&self, did: &str, test: impl Fn(&PublicKey) -> bool + Sync) -> Result<bool, Error> {
        let has_it = |keys: &[PublicKey]| keys.iter().any(&test);
        // One that is new is looked for in a fresher document.
        let known = self.fetched(did, FRESH_FOR).await?;
        Ok(has_it(&known)
            || Some(self.fetched(did, RETRY_AFTER).await?).is_some_and(|now| now != known && has_it(&now)))
    }

    /// The keys of `did`, as far as they can be listed.
    pub(crate) async fn keys_of(&self, did: &str) -> Result<Vec<PublicKey>, Error> {
        match self.pins.get(did) {
            Some(pinned) => Ok(pinned.clone()),
            None if did.starts_with("did:web:") => self.fetched(did, FRESH_FOR).await,
            None => Ok(Vec::from_iter(did.parse())),
        }
    }

    async fn fetched(&self, did: &str, oldest: Duration) -> Result<Vec<PublicKey>, Error> {
        let unknown = |cause: &str| Error::Untrusted(format!("{did} cannot be resolved: {cause}"));
        let url = did::web_url(did).ok_or_else(|| unknown("no key is pinned for it"))?;
        self.documents
            .remove_if(did, |known| known.at.elapsed() > if known.keys.is_ok() { oldest } else { RETRY_AFTER });
        let fetch = async {
            let document =
                self.outbound.get_json(&url, DOCUMENT_BYTES, FETCH_TIMEOUT).await.map_err(|it| it.to_string());
            let keys = document.and_then(|document| did::keys_in(&document, did).map_err(|it| it.0));
            Ok::<_, Error>(Arc::new(Fetched { keys, at: Instant::now() }))
        };
        self.documents.get_or_insert_async(did, fetch).await?.keys.clone().map_err(|cause| unknown(&cause))
    }
}
