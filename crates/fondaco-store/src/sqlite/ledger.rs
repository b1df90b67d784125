//! The ledger.

use fondaco_protocol::Micros;
use rusqlite::{Connection, Row, params};

use crate::{Lookup, Posting, Result, TaskId, ledger::POSTING_COLUMNS};

pub(super) fn posting(row: &Row) -> rusqlite::Result<Posting> {
    let (payment, step, is_due, created, number, alias, transfer, task, body) = row.try_into()?;
    let (created, task) = (Micros(created), Option::map(task, TaskId::from_bytes));
    Ok(Posting { payment, step, is_due, created, number, alias, transfer, task, body })
}

pub(super) fn insert(connection: &Connection, it: &Posting) -> Result<bool> {
    let mut insert =
        connection.prepare_cached("INSERT INTO ledger VALUES (?,?,?,?,?,?,?,?,?) ON CONFLICT DO NOTHING")?;
    let task = it.task.as_ref().map(TaskId::as_bytes);
    Ok(1 == insert.execute(params![
        it.payment,
        it.step,
        it.is_due,
        it.created.0,
        it.number,
        it.alias,
        it.transfer,
        task,
        it.body
    ])?)
}

pub(super) fn post(connection: &Connection, it: &Posting) -> Result<bool> {
    if it.step == 1 {
        return insert(connection, it);
    }
    let sql = "UPDATE OR IGNORE ledger SET step = ?2, due = ?3, transfer = ?4, body = ?5 WHERE payment = ?1 AND step = ?2 - 1";
    Ok(1 == connection.prepare_cached(sql)?.execute(params![it.payment, it.step, it.is_due, it.transfer, it.body])?)
}

pub(super) fn post_all(connection: &mut Connection, postings: &[Posting]) -> Result<Vec<bool>> {
    let transaction = super::begin(connection)?;
    let applied = postings.iter().map(|posting| post(&transaction, posting)).collect::<Result<_>>()?;
    transaction.commit()?;
    Ok(applied)
}

pub(super) fn read(connection: &Connection, lookup: &Lookup) -> Result<Vec<Posting>> {
    let (rest, number, text) = lookup.to_sql();
    let mut statement = connection.prepare_cached(&format!("SELECT {POSTING_COLUMNS} FROM ledger {rest}"))?;
    Ok(statement.query_map(params![number, text], posting)?.collect::<rusqlite::Result<_>>()?)
}

pub(super) fn due(connection: &Connection) -> Result<Vec<(String, u32)>> {
    let mut statement = connection.prepare_cached("SELECT payment, step FROM ledger WHERE due ORDER BY created")?;
    Ok(statement.query_map([], |row| row.try_into())?.collect::<rusqlite::Result<_>>()?)
}
