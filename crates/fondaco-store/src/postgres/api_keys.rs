//! Issued API keys.

use tokio_postgres::Row;

use super::pool::{PROMPT, Pool};
use crate::{Result, StoredKey, api_key::API_KEY_COLUMNS};

pub(super) const PUT: &str = "
    INSERT INTO fondaco.api_keys SELECT $1, coalesce(max(revision), 0) + 1, $2 FROM fondaco.api_keys
    ON CONFLICT (hash) DO UPDATE SET revision = excluded.revision, grant_json = excluded.grant_json";

pub(super) fn key(row: &Row) -> StoredKey {
    StoredKey { hash: row.get::<_, &[u8]>(0).try_into().unwrap_or_default(), revision: row.get(1), grant: row.get(2) }
}

/// Under a lock, so that revisions become visible in their order.
pub(super) async fn put(pool: &Pool, hash: [u8; 32], grant: Option<String>) -> Result<()> {
    let mut connection = pool.connection().await?;
    let transaction = connection.transaction().await?;
    transaction.batch_execute("LOCK fondaco.api_keys IN EXCLUSIVE MODE").await?;
    transaction.execute(PUT, &[&&hash[..], &grant]).await?;
    Ok(transaction.commit().await?)
}

pub(super) async fn since(pool: &Pool, revision: i64) -> Result<Vec<StoredKey>> {
    let sql = format!("SELECT {API_KEY_COLUMNS} FROM fondaco.api_keys WHERE revision >= $1 ORDER BY revision");
    Ok(pool.query(PROMPT, &sql, &[&revision]).await?.iter().map(key).collect())
}
