//! API keys that are issued and revoked while servers run. The store has only their hashes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use foldhash::HashMap;
use fondaco_protocol::{Error, Micros};
use fondaco_store::{Access, Location, Store, StoreError, StoredKey};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::{Principal, TokenHash, hash_of, invalid_token};
use crate::{StartError, engine::store_failed};

/// It lets secret scanners know a key, and us know where to look.
pub(super) const PREFIX: &str = "fondaco_";
/// A server answers from what it has read of the store for this long.
const FRESH_FOR: Duration = Duration::from_millis(500);

/// A key as the operator sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IssuedKey {
    /// The start of its hash, by which it is revoked.
    pub id: String,
    /// Who calls with it.
    pub principal: Principal,
    /// When it was issued, in Unix milliseconds.
    pub issued: i64,
    /// When it stops working, likewise.
    pub expires: Option<i64>,
}

/// The issued keys of a store, for an operator. Servers that use the store may be running.
pub struct ApiKeys(Arc<dyn Store>);

impl ApiKeys {
    /// Opens a store, named as for [`Server::store`](crate::Server::store). A server must have made it.
    pub async fn open(store: &str) -> Result<Self, StartError> {
        let location: Location = store.parse().map_err(|fault| StartError::Settings(format!("{fault}")))?;
        let failed = |cause| StartError::Store { location: location.to_string(), cause };
        if location == Location::Memory {
            return Err(StartError::Settings("no other process can reach a store in memory".into()));
        }
        location.open(Access::Operator).await.map(Self).map_err(failed)
    }

    /// Makes a key that works at once, and gives it. It cannot be shown again. `principal` must have no
    /// [`fault`](Principal::fault).
    pub async fn issue(
        &self,
        principal: Principal,
        lifetime: Option<Duration>,
    ) -> Result<(String, IssuedKey), StoreError> {
        let key = format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(rand::random::<[u8; 30]>()));
        let (hash, issued) = (hash_of(&key), Micros::now().0 / 1000);
        let expires = lifetime.map(|it| issued.saturating_add(it.as_millis().try_into().unwrap_or(i64::MAX)));
        let described = IssuedKey { id: fondaco_store::short_hash(&key), principal, issued, expires };
        self.0.put_api_key(hash, Some(serde_json::to_string(&described).expect("a key is JSON"))).await?;
        Ok((key, described))
    }

    /// The keys that have not been revoked, oldest first.
    pub async fn list(&self) -> Result<Vec<IssuedKey>, StoreError> {
        Ok(self.0.api_keys_since(0).await?.iter().filter_map(read).collect())
    }

    /// Revokes the key with this id, and says whether there was one. Once this returns, no server takes it.
    pub async fn revoke(&self, id: &str) -> Result<bool, StoreError> {
        let all = self.0.api_keys_since(0).await?;
        let Some(stored) = all.iter().find(|stored| read(stored).is_some_and(|key| key.id == id)) else {
            return Ok(false);
        };
        self.0.put_api_key(stored.hash, None).await?;
        tokio::time::sleep(FRESH_FOR).await;
        Ok(true)
    }

    /// Lets go of the store.
    pub async fn close(self) {
        self.0.close().await;
    }
}

fn read(stored: &StoredKey) -> Option<IssuedKey> {
    serde_json::from_str(stored.grant.as_deref()?).ok()
}

/// A server's copy of the issued keys.
#[derive(Default)]
pub(crate) struct IssuedKeys {
    known: RwLock<Known>,
    /// Held while the store is read, so that all who wait share one read.
    reading: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Known {
    keys: HashMap<TokenHash, (Arc<Principal>, Option<i64>)>,
    /// The last change that has been read.
    last: Option<StoredKey>,
    /// When the read began that found no later one.
    as_of: Option<Instant>,
}

impl IssuedKeys {
    pub(super) async fn resolve(&self, hash: &TokenHash, store: &dyn Store) -> Result<Arc<Principal>, Error> {
        let fresh = |known: &Known| {
            known.keys.get(hash).filter(|_| known.as_of.is_some_and(|it| it.elapsed() < FRESH_FOR)).cloned()
        };
        let mut found = fresh(&self.known.read());
        if found.is_none() {
            Box::pin(self.catch_up(store)).await?;
            found = self.known.read().keys.get(hash).cloned();
        }
        match found {
            Some((principal, expires)) if expires.is_none_or(|end| Micros::now().0 / 1000 < end) => Ok(principal),
            Some(_) => Err(invalid_token("The API key has expired")),
            None => Err(invalid_token("The bearer token is not known")),
        }
    }

    async fn catch_up(&self, store: &dyn Store) -> Result<(), Error> {
        let asked = Instant::now();
        let _reading = self.reading.lock().await;
        let (last, as_of) = {
            let known = self.known.read();
            (known.last.clone(), known.as_of)
        };
        if as_of.is_some_and(|as_of| as_of >= asked) {
            return Ok(());
        }
        let began = Instant::now();
        let mut changes =
            store.api_keys_since(last.as_ref().map_or(0, |it| it.revision)).await.map_err(store_failed)?;
        // If the last change is no longer there, the database may have been restored, and then any key may be gone.
        let is_continuous = last.is_none() || changes.first() == last.as_ref();
        if !is_continuous {
            changes = store.api_keys_since(0).await.map_err(store_failed)?;
        }
        let mut known = self.known.write();
        if !is_continuous {
            known.keys.clear();
        }
        for stored in &changes {
            match read(stored).filter(|key| key.principal.fault().is_none()) {
                Some(key) => known.keys.insert(stored.hash, (Arc::new(key.principal), key.expires)),
                None => known.keys.remove(&stored.hash),
            };
        }
        (known.last, known.as_of) = (changes.pop(), Some(began));
        Ok(())
    }
}
