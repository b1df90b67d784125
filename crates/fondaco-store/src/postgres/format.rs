//! Which format the database is in.

use deadpool_postgres::{GenericClient, Object};

use crate::{Access, Result, StoreError};

/// Format N is what the first N of these leave. A released one is never edited.
pub(super) const MIGRATIONS: &[&str] = &[include_str!("1.sql")];

const MIGRATION_LOCK: i64 = i64::from_be_bytes(*b"Fondaco!");

/// Applies the migrations that the database lacks: all of them or none, and once however many servers start together.
pub(super) async fn prepare(mut connection: Object, access: Access) -> Result<()> {
    if connection.query_opt("SELECT WHERE getdatabaseencoding() IN ('UTF8', 'SQL_ASCII')", &[]).await?.is_none() {
        return Err(StoreError::Location("the database's encoding must be UTF8".into()));
    }
    match (version(&connection).await?, access) {
        (0, Access::Operator) => return Err(StoreError::Missing),
        (found, _) if found == MIGRATIONS.len() => return Ok(()),
        (_, Access::Operator) => return Err(StoreError::Location("start a server once, to upgrade the store".into())),
        _ => {}
    }
    let transaction = connection.transaction().await?;
    // A server that freezes in here must not keep the others from starting.
    transaction
        .batch_execute("SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL lock_timeout = 0")
        .await?;
    transaction.execute("SELECT pg_advisory_xact_lock($1)", &[&MIGRATION_LOCK]).await?;
    // Even with IF NOT EXISTS this needs a right that the owner of a ready-made schema may lack.
    if transaction.query_opt("SELECT FROM pg_namespace WHERE nspname = 'fondaco'", &[]).await?.is_none() {
        transaction.batch_execute("CREATE SCHEMA fondaco").await?;
    }
    for (index, migration) in MIGRATIONS.iter().enumerate().skip(version(&transaction).await?) {
        transaction.batch_execute(migration).await?;
        // Servers of the older format lose their leases, and can take no new one.
        let finish = format!("UPDATE fondaco.format SET version = {}; DELETE FROM fondaco.leases", index + 1);
        transaction.batch_execute(&finish).await?;
    }
    Ok(transaction.commit().await?)
}

/// The format, if this release can use it. A database with no store has format 0.
async fn version(connection: &impl GenericClient) -> Result<usize> {
    let sql =
        "SELECT count(*), count(*) FILTER (WHERE tablename = 'format') FROM pg_tables WHERE schemaname = 'fondaco'";
    let row = connection.query_one(sql, &[]).await?;
    let found: i32 = match (row.get::<_, i64>(0), row.get::<_, i64>(1)) {
        (0, _) => 0,
        (_, 0) => return Err(StoreError::Foreign),
        _ => connection.query_one("SELECT version FROM fondaco.format", &[]).await?.try_get(0)?,
    };
    let (found, known) = (found as u32, MIGRATIONS.len() as u32);
    if found > known { Err(StoreError::NewerFormat { found, known }) } else { Ok(found as usize) }
}
