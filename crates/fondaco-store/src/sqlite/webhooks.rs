//! Webhooks.

use fondaco_protocol::Micros;
use rusqlite::{Connection, Row, params};

use super::{begin, reads::find};
use crate::{Held, Lease, Next, Result, TaskId, Webhook, webhook::WEBHOOK_COLUMNS};

pub(super) fn webhook(row: &Row) -> rusqlite::Result<Webhook> {
    let (task, id, settings, revision, delivered, failures, due): (_, _, _, _, _, _, Option<i64>) = row.try_into()?;
    Ok(Webhook { task: TaskId::from_bytes(task), id, settings, revision, delivered, failures, due: due.map(Micros) })
}

pub(super) fn insert(connection: &Connection, webhook: &Webhook) -> Result<()> {
    let Webhook { task, id, settings, revision, delivered, failures, due } = webhook;
    let sql = "INSERT INTO webhooks VALUES (?, ?, ?3, ?4, ?, ?, ?7, NULL)
               ON CONFLICT DO UPDATE SET settings = ?3, revision = ?4, failures = 0, due = ?7, holder = NULL
               WHERE settings <> ?3";
    let values = params![task.as_bytes(), id, settings, revision, delivered, failures, due.map(|due| due.0)];
    Ok(connection.prepare_cached(sql)?.execute(values).map(drop)?)
}

pub(super) fn put(connection: &Connection, webhook: &Webhook, most: usize) -> Result<bool> {
    let others = list(connection, webhook.task)?.iter().filter(|other| other.id != webhook.id).count();
    let fits = others < most && find(connection, webhook.task)?.is_some();
    if fits {
        insert(connection, webhook)?;
    }
    Ok(fits)
}

pub(super) fn list(connection: &Connection, task: TaskId) -> Result<Vec<Webhook>> {
    let mut statement =
        connection.prepare_cached(&format!("SELECT {WEBHOOK_COLUMNS} FROM webhooks WHERE task = ? ORDER BY id"))?;
    Ok(statement.query_map([task.as_bytes()], webhook)?.collect::<rusqlite::Result<_>>()?)
}

pub(super) fn delete(connection: &Connection, task: TaskId, id: &str) -> Result<()> {
    Ok(connection.execute("DELETE FROM webhooks WHERE task = ? AND id = ?", params![task.as_bytes(), id]).map(drop)?)
}

pub(super) fn take_due(connection: &mut Connection, lease: Lease, limit: usize) -> Result<Vec<Held>> {
    let sql = format!(
        "UPDATE webhooks SET holder = ?1
         WHERE rowid IN (SELECT rowid FROM webhooks WHERE due <= ?2 AND holder IS NOT ?1 ORDER BY due LIMIT ?3)
         RETURNING {WEBHOOK_COLUMNS}"
    );
    let (transaction, mut held) = (begin(connection)?, Vec::new());
    for taken in transaction.prepare_cached(&sql)?.query_map(params![lease.0, Micros::now().0, limit], webhook)? {
        let taken = taken?;
        held.extend(find(&transaction, taken.task)?.map(|task| (task.identity.scope, taken)));
    }
    transaction.commit()?;
    Ok(held)
}

pub(super) fn record(connection: &Connection, lease: Lease, webhook: &Webhook, next: Next) -> Result<bool> {
    let Some(task) = find(connection, webhook.task)? else { return Ok(false) };
    let is_at_rest = !task.head.state.is_active();
    let delivered = if next == Next::GiveUp { task.seq } else { webhook.delivered };
    let (due, holder) = match next {
        Next::RetryAt(time) => (Some(time.0), None),
        _ if is_at_rest && delivered == task.seq => (None, None),
        Next::GiveUp => (Some(0), None),
        Next::Continue => (Some(0), Some(lease.0)),
    };
    let sql = "UPDATE webhooks SET delivered = ?, failures = ?, due = ?, holder = ?
               WHERE task = ? AND id = ? AND revision = ? AND holder = ?";
    let Webhook { task, id, revision, failures, .. } = webhook;
    let values = params![delivered, failures, due, holder, task.as_bytes(), id, revision, lease.0];
    Ok(connection.prepare_cached(sql)?.execute(values)? == 1 && holder.is_some())
}
