//! API keys that were issued on a live server.

/// The columns of both stores, in the order of the fields.
pub(crate) const API_KEY_COLUMNS: &str = "hash, revision, grant_json";

/// A key, of which only the hash is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredKey {
    /// The SHA-256 of the key.
    pub hash: [u8; 32],
    /// Each change to any key gets a higher one than all before it.
    pub revision: i64,
    /// What it allows, which means nothing to the store. `None` once it is revoked.
    pub grant: Option<String>,
}
