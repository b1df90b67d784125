//! Webhooks. Where a task's row is locked, that comes first, as it does in a commit.

use std::sync::Arc;

use fondaco_protocol::Micros;
use tokio_postgres::Row;

use super::{
    pool::{PROMPT, Pool},
    reads::number,
};
use crate::{Held, Lease, Next, Result, Scope, TaskId, Webhook, webhook::WEBHOOK_COLUMNS};

pub(super) fn webhook(row: &Row) -> Webhook {
    let (task, due) = (TaskId(row.get(0)), row.get::<_, Option<i64>>(6).map(Micros));
    let (delivered, failures) = (number(row, 4), number(row, 5) as u32);
    Webhook { task, id: row.get(1), settings: row.get(2), revision: row.get(3), delivered, failures, due }
}

/// Requests that come at the same instant can each count too few, and so pass `most` by a little.
pub(super) async fn put(pool: &Pool, webhook: &Webhook, most: usize) -> Result<bool> {
    let sql = "
        WITH fits AS (
            SELECT FROM fondaco.tasks
            WHERE id = $1 AND (SELECT count(*) FROM fondaco.webhooks WHERE task = $1 AND id <> $2) < $7 FOR KEY SHARE
        ), put AS (
            INSERT INTO fondaco.webhooks AS old SELECT $1, $2, $3, $4, $5, 0, $6 FROM fits
            ON CONFLICT (task, id) DO UPDATE SET settings = $3, revision = $4, failures = 0, due = $6, holder = NULL
            WHERE old.settings <> $3
        )
        SELECT FROM fits";
    let Webhook { task, id, settings, revision, delivered, due, .. } = webhook;
    let (delivered, due, most) = (*delivered as i64, due.map(|due| due.0), most as i64);
    Ok(pool.query(PROMPT, sql, &[&task.0, id, settings, revision, &delivered, &due, &most]).await?.len() == 1)
}

pub(super) async fn list(pool: &Pool, task: TaskId) -> Result<Vec<Webhook>> {
    let sql = format!("SELECT {WEBHOOK_COLUMNS} FROM fondaco.webhooks WHERE task = $1 ORDER BY id");
    Ok(pool.query(PROMPT, &sql, &[&task.0]).await?.iter().map(webhook).collect())
}

pub(super) async fn delete(pool: &Pool, task: TaskId, id: &str) -> Result<()> {
    pool.query(PROMPT, "DELETE FROM fondaco.webhooks WHERE task = $1 AND id = $2", &[&task.0, &id]).await.map(drop)
}

pub(super) async fn take_due(pool: &Pool, lease: Lease, limit: usize, also_held: bool) -> Result<Vec<Held>> {
    let sql = format!(
        "WITH taken AS (
             UPDATE fondaco.webhooks SET holder = $1 WHERE ctid = ANY (ARRAY(
                 SELECT ctid FROM fondaco.webhooks
                 WHERE due <= $2 AND coalesce(holder, 0) <> ALL (ARRAY(SELECT id FROM fondaco.leases))
                     AND EXISTS (SELECT FROM fondaco.leases WHERE id = $1)
                 ORDER BY due LIMIT $3 FOR UPDATE SKIP LOCKED
             )) RETURNING {WEBHOOK_COLUMNS}
         )
         SELECT found.*, scope.* FROM (
             TABLE taken UNION ALL SELECT {WEBHOOK_COLUMNS} FROM fondaco.webhooks WHERE $4 AND due <= $2 AND holder = $1
         ) found, LATERAL (SELECT agent, tenant, owner FROM fondaco.tasks WHERE id = found.task LIMIT 1) scope"
    );
    let rows = pool.query(PROMPT, &sql, &[&lease.0, &Micros::now().0, &(limit as i64), &also_held]).await?;
    let scope = |row: &Row| Arc::new(Scope { agent: row.get(7), tenant: row.get(8), owner: row.get(9) });
    Ok(rows.iter().map(|row| (scope(row), webhook(row))).collect())
}

pub(super) async fn record(pool: &Pool, lease: Lease, webhook: &Webhook, next: Next) -> Result<bool> {
    let sql = "
        WITH locked AS (
            SELECT CASE WHEN $8 THEN seq ELSE $5 END AS delivered, stage >= 3 AND ($8 OR seq = $5) AS is_done
            FROM fondaco.tasks WHERE id = $1 FOR SHARE
        )
        UPDATE fondaco.webhooks SET
            delivered = locked.delivered, failures = $6,
            due = coalesce($7::int8, CASE WHEN NOT is_done THEN 0 END),
            holder = CASE WHEN $7 IS NULL AND NOT $8 AND NOT is_done THEN holder END
        FROM locked WHERE task = $1 AND id = $2 AND revision = $3 AND holder = $4
        RETURNING holder IS NOT NULL";
    let Webhook { task, id, revision, delivered, failures, .. } = webhook;
    let retry_at = if let Next::RetryAt(time) = next { Some(time.0) } else { None };
    let (delivered, failures, gives_up) = (*delivered as i64, i64::from(*failures), next == Next::GiveUp);
    let rows = pool
        .query(PROMPT, sql, &[&task.0, id, revision, &lease.0, &delivered, &failures, &retry_at, &gives_up])
        .await?;
    Ok(rows.first().is_some_and(|row| row.get(0)))
}
