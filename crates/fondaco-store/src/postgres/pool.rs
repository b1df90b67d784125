//! Connections, and what a failure on one means.

use std::{error::Error as _, time::Duration};

use deadpool_postgres::{Hook, HookError, Manager, Object, PoolError, Runtime};
use tokio::time::timeout;
use tokio_postgres::{Config, Row, error::Severity, types::ToSql};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Result, StoreError};

/// How long a connection or a small statement may take before the database counts as down.
pub(super) const PROMPT: Duration = Duration::from_secs(5);
/// The same for a statement whose work has no small bound.
pub(super) const PATIENT: Duration = Duration::from_secs(120);

/// Statements are planned once, perhaps while the tables are empty, so the planner is left only the ways that scale.
/// A statement that we have given up on must end too, or connections would pile up behind a lock.
const SESSION: &str = "
    SET plan_cache_mode = force_generic_plan; SET jit = off; SET max_parallel_workers_per_gather = 0;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET work_mem = '32MB'; SET default_transaction_isolation = 'read committed';
    SET lock_timeout = '4s';
    DO 'BEGIN SET client_connection_check_interval = 2000; EXCEPTION WHEN OTHERS THEN END';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

#[derive(Clone)]
pub(super) struct Pool(deadpool_postgres::Pool);

/// A connection that is closed, and not used again, unless its statement is seen to end.
struct InUse(Option<Object>);

impl Drop for InUse {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

impl Pool {
    pub(super) fn new(config: &Config, tls: &MakeRustlsConnect, connections: usize) -> Self {
        let prepare = Hook::async_fn(|client, _| {
            Box::pin(async { client.batch_execute(SESSION).await.map_err(HookError::Backend) })
        });
        let builder = deadpool_postgres::Pool::builder(Manager::new(config.clone(), tls.clone()));
        let pool = builder.max_size(connections).runtime(Runtime::Tokio1).post_create(prepare).build();
        Self(pool.expect("it has a runtime"))
    }

    pub(super) async fn connection(&self) -> Result<Object> {
        match timeout(PROMPT, self.0.get()).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(PoolError::Backend(error))) => Err(StoreError::Database(describe(&error).into())),
            Ok(Err(PoolError::Closed)) => Err(StoreError::Closed),
            Ok(Err(error)) => Err(StoreError::Database(error.into())),
            Err(_) => Err(StoreError::Database(format!("no connection within {PROMPT:?}").into())),
        }
    }

    /// Runs one statement as a transaction of its own.
    pub(super) async fn query(&self, limit: Duration, sql: &str, values: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        let mut in_use = InUse(None);
        let connection = in_use.0.insert(self.connection().await?);
        let rows = timeout(limit, async { connection.query(&connection.prepare_cached(sql).await?, values).await });
        let rows = rows.await.map_err(|_| StoreError::Unsure(format!("no answer within {limit:?}")))??;
        // After any error too it is better to start afresh: the server may have become a standby, say.
        drop(in_use.0.take());
        Ok(rows)
    }

    pub(super) fn close(&self) {
        self.0.close();
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        // Only a plain error is sure to have rolled back. A connection can end just after its commit.
        match error.as_db_error().and_then(|error| error.parsed_severity()) {
            Some(Severity::Error) => Self::Database(describe(&error).into()),
            _ => Self::Unsure(describe(&error)),
        }
    }
}

/// Without the database's details, which quote rows.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => error.message().into(),
        (None, Some(cause)) if error.to_string().contains("TLS") => format!(
            "{error}: {cause}; name the database's authority with sslrootcert=FILE, or on a private network \
             use sslmode=disable"
        ),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
