//! Deleting tasks: those that have expired, and those of an owner.

use std::sync::Arc;

use fondaco_protocol::Micros;
use rusqlite::{Connection, OptionalExtension, Params, Transaction};

use super::{
    begin,
    claims::Claims,
    keys_of,
    owners::{self, Change, Entry, Owners, TASK_BYTES},
};
use crate::{Cursor, Owner, Result, Scope, TaskId};

/// How many tasks one purge deletes, so that commits do not wait long behind it.
const PURGE_TASKS: i64 = 250;
/// The keys and stages of the tasks of `?1` and `?2`, filed or young.
const OF_OWNER: &str = "SELECT key, stage FROM owned WHERE tenant = ?1 AND owner = ?2
    UNION SELECT key, stage FROM tasks WHERE key >= (SELECT since FROM young) AND tenant = ?1 AND owner = ?2";
/// Whether such a row may be erased. A paused task whose payment is open is needed to settle that.
const IS_AT_REST: &str = "(stage >= 5 OR (stage >= 3 AND (SELECT id FROM tasks WHERE tasks.key = own.key)
    NOT IN (SELECT task FROM ledger WHERE due IS NOT NULL AND task IS NOT NULL)))";

pub(super) fn expired(
    connection: &mut Connection,
    claims: &Claims,
    owners: &Owners,
    [finished, paused, offered]: [Micros; 3],
) -> Result<Vec<TaskId>> {
    let transaction = begin(connection)?;
    claims.expire(&transaction)?;
    // A task is older than its last update, so finished ones are found by their keys, with no index.
    let keys = "SELECT key FROM tasks WHERE stage < 5 AND stage IN (3, 4) AND updated < ?1
        UNION ALL SELECT key FROM tasks WHERE holder = -1 AND updated < ?4
        UNION ALL SELECT key FROM tasks WHERE key <= ?2 AND stage >= 5 AND updated < ?3";
    delete(transaction, owners, keys, [paused.0, keys_of(finished.0 / 1000).1, finished.0, offered.0])
}

pub(super) fn count_owned(connection: &Connection, owner: &Owner) -> Result<[u64; 2]> {
    let sql = format!(
        "SELECT count(*) FILTER (WHERE NOT {IS_AT_REST}), count(*) FILTER (WHERE {IS_AT_REST}) FROM ({OF_OWNER}) own"
    );
    Ok(connection.query_one(&sql, [&owner.tenant, &owner.name], |row| Ok([row.get(0)?, row.get(1)?]))?)
}

pub(super) fn ask_to_erase(connection: &Connection, owner: &Owner) -> Result<()> {
    Ok(connection.execute("INSERT OR IGNORE INTO erasures VALUES (?, ?)", [&owner.tenant, &owner.name]).map(drop)?)
}

pub(super) fn erase_as_asked(connection: &mut Connection, owners: &Owners) -> Result<Vec<TaskId>> {
    let asked = connection
        .prepare_cached("SELECT tenant, owner FROM erasures LIMIT 1")?
        .query_one([], |row| row.try_into())
        .optional()?;
    let Some((tenant, owner)): Option<(String, String)> = asked else { return Ok(Vec::new()) };
    let keys = format!("SELECT key FROM ({}) own WHERE {IS_AT_REST}", OF_OWNER.replace("UNION", "UNION ALL"));
    let erased = delete(begin(connection)?, owners, &keys, [&tenant, &owner])?;
    if erased.is_empty() {
        connection.execute("DELETE FROM erasures WHERE tenant = ? AND owner = ?", [&tenant, &owner])?;
        return erase_as_asked(connection, owners);
    }
    Ok(erased)
}

/// Deletes some of the tasks whose keys the query `keys` gives.
fn delete(transaction: Transaction, owners: &Owners, keys: &str, values: impl Params) -> Result<Vec<TaskId>> {
    let mut chosen = transaction.prepare_cached(&format!(
        "SELECT key, id, agent, tenant, owner, stage, updated, iif(owner = '', 0, {TASK_BYTES}) FROM tasks
         WHERE key IN ({keys} LIMIT {PURGE_TASKS})"
    ))?;
    let rows: Vec<_> = chosen.query_map(values, |row| row.try_into())?.collect::<rusqlite::Result<_>>()?;
    drop(chosen);
    let (mut changes, mut purged) = (Vec::new(), Vec::new());
    for (key, id, agent, tenant, owner, stage, updated, bytes) in rows {
        let (scope, id) = (Arc::new(Scope { agent, tenant, owner }), TaskId::from_bytes(id));
        transaction.prepare_cached("DELETE FROM tasks WHERE key = ?")?.execute([key])?;
        transaction.prepare_cached("DELETE FROM segments WHERE task = ?")?.execute([id.as_bytes()])?;
        transaction.prepare_cached("DELETE FROM webhooks WHERE task = ?")?.execute([id.as_bytes()])?;
        if owners.is_young(&scope, key) {
            changes.push((scope, Change::Removed(key)));
        } else if !scope.is_anonymous() {
            owners::unfile(
                &transaction,
                &scope,
                Entry { key, stage, cursor: Cursor { updated: Micros(updated), id }, bytes },
            )?;
        }
        purged.push(id);
    }
    transaction.commit()?;
    owners.committed(changes, 0);
    Ok(purged)
}
