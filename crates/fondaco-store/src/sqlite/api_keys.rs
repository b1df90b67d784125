//! Issued API keys.

use rusqlite::{Connection, Row, params};

use crate::{Result, StoredKey, api_key::API_KEY_COLUMNS};

pub(super) fn key(row: &Row) -> rusqlite::Result<StoredKey> {
    row.try_into().map(|(hash, revision, grant)| StoredKey { hash, revision, grant })
}

pub(super) fn put(connection: &Connection, hash: [u8; 32], grant: Option<String>) -> Result<()> {
    let sql = "INSERT OR REPLACE INTO api_keys SELECT ?, ifnull(max(revision), 0) + 1, ? FROM api_keys";
    Ok(connection.execute(sql, params![hash, grant]).map(drop)?)
}

pub(super) fn since(connection: &Connection, revision: i64) -> Result<Vec<StoredKey>> {
    let sql = format!("SELECT {API_KEY_COLUMNS} FROM api_keys WHERE revision >= ? ORDER BY revision");
    Ok(connection.prepare_cached(&sql)?.query_map([revision], key)?.collect::<rusqlite::Result<_>>()?)
}
