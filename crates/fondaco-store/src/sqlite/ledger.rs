//! The ledger.

use fondaco_protocol::Micros;
use rusqlite::{Connection, Row, params};

use super::balances::{Balances, Funds};
use crate::{Lookup, Posting, Result, TaskId, ledger::POSTING_COLUMNS};

pub(super) fn posting(row: &Row) -> rusqlite::Result<Posting> {
    let (payment, step, due, created, number, alias, transfer, task, body) = row.try_into()?;
    let (created, task) = (Micros(created), Option::map(task, TaskId::from_bytes));
    let (due, moves) = (Option::map(due, Micros), Vec::new());
    Ok(Posting { payment, after: 0, step, due, created, number, alias, transfer, task, body, moves })
}

pub(super) fn insert(connection: &Connection, it: &Posting) -> Result<bool> {
    let mut insert =
        connection.prepare_cached("INSERT INTO ledger VALUES (?,?,?,?,?,?,?,?,?) ON CONFLICT DO NOTHING")?;
    let task = it.task.as_ref().map(TaskId::as_bytes);
    Ok(1 == insert.execute(params![
        it.payment,
        it.step,
        it.due.map(|due| due.0),
        it.created.0,
        it.number,
        it.alias,
        it.transfer,
        task,
        it.body
    ])?)
}

pub(super) fn post(connection: &Connection, balances: &mut Balances, it: &Posting) -> Result<bool> {
    let sql = "UPDATE OR IGNORE ledger SET step = ?, due = ?, transfer = ?, body = ? WHERE payment = ? AND step = ?";
    let is_applied = balances.cover(connection, it.task, &it.moves)?
        && match it.after {
            0 => insert(connection, it)?,
            _ => {
                1 == connection.prepare_cached(sql)?.execute(params![
                    it.step,
                    it.due.map(|due| due.0),
                    it.transfer,
                    it.body,
                    it.payment,
                    it.after
                ])?
            }
        };
    balances.apply(if is_applied { &it.moves } else { &[] });
    Ok(is_applied)
}

pub(super) fn post_all(connection: &mut Connection, funds: &Funds, postings: &[Posting]) -> Result<Vec<bool>> {
    let (transaction, mut balances) = (super::begin(connection)?, Balances::new(funds, [].into_iter()));
    let applied = postings.iter().map(|posting| post(&transaction, &mut balances, posting)).collect::<Result<_>>()?;
    balances.write(&transaction)?;
    transaction.commit()?;
    balances.is_committed = true;
    Ok(applied)
}

pub(super) fn read(connection: &Connection, lookup: &Lookup) -> Result<Vec<Posting>> {
    let (rest, number, text) = lookup.to_sql();
    let mut statement = connection.prepare_cached(&format!("SELECT {POSTING_COLUMNS} FROM ledger {rest}"))?;
    Ok(statement.query_map(params![number, text], posting)?.collect::<rusqlite::Result<_>>()?)
}

pub(super) fn due(connection: &Connection) -> Result<Vec<(String, u32)>> {
    let mut statement = connection
        .prepare_cached("SELECT payment, step FROM ledger INDEXED BY ledger_due WHERE due <= ? ORDER BY created")?;
    Ok(statement.query_map([Micros::now().0], |row| row.try_into())?.collect::<rusqlite::Result<_>>()?)
}
