//! The ledger.

use fondaco_protocol::Micros;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::balances::{Balances, Funds};
use crate::{Lookup, Period, Posting, Result, StoreError, TaskId, ledger::POSTING_COLUMNS};

const KEYS_PER_MICROSECOND: i64 = 1 << 10;

/// The first and last key for payments of this moment.
pub(super) fn keys_of(created: Micros) -> [i64; 2] {
    let first = created.0.clamp(0, Period::ALWAYS.until.0) * KEYS_PER_MICROSECOND;
    [first, first + KEYS_PER_MICROSECOND - 1]
}

/// The moment that an id begins with, if it is one that `Entry::fresh` made. Any other gives one that is wrong, or none.
fn date_in(payment: &str) -> Option<Micros> {
    i64::from_str_radix(payment.get(..14)?, 16).ok().map(Micros)
}

fn key_of(connection: &Connection, payment: &str) -> Result<Option<i64>> {
    let [first, last] = keys_of(date_in(payment).unwrap_or(Micros(0)));
    let mut select = connection.prepare_cached(
        "SELECT key FROM ledger WHERE key BETWEEN ?1 AND ?2 AND payment = ?3
         UNION ALL SELECT key FROM ledger WHERE dated = 0 AND payment = ?3",
    )?;
    Ok(select.query_row(params![first, last, payment], |row| row.get(0)).optional()?)
}

pub(super) fn posting(row: &Row) -> rusqlite::Result<Posting> {
    let (payment, step, due, created, number, alias, transfer, task, body) = row.try_into()?;
    let (created, task) = (Micros(created), Option::map(task, TaskId::from_bytes));
    let (due, moves) = (Option::map(due, Micros), Vec::new());
    Ok(Posting { payment, after: 0, step, due, created, number, alias, transfer, task, body, moves })
}

pub(super) fn insert(connection: &Connection, it: &Posting) -> Result<bool> {
    let mut insert =
        connection.prepare_cached("INSERT INTO ledger VALUES (?,?,?,?,?,?,?,?,?,?,?) ON CONFLICT DO NOTHING")?;
    let ([first, last], is_dated) = (keys_of(it.created), date_in(&it.payment) == Some(it.created));
    let (task, due) = (it.task.as_ref().map(TaskId::as_bytes), it.due.map(|due| due.0));
    let Posting { payment, step, created: Micros(created), number, alias, transfer, body, .. } = it;
    let mut put_at = |key: i64| -> Result<bool> {
        Ok(1 == insert
            .execute(params![key, is_dated, payment, step, due, created, number, alias, transfer, task, body])?)
    };
    // No row is ever deleted, so where the first key is free, all are.
    if is_dated && put_at(first)? {
        return Ok(true);
    }
    let mut next =
        connection.prepare_cached("SELECT ifnull(max(key) + 1, ?1) FROM ledger WHERE key BETWEEN ?1 AND ?2")?;
    match next.query_one([first, last], |row| row.get(0))? {
        _ if key_of(connection, payment)?.is_some() => Ok(false),
        key if key <= last => put_at(key),
        _ => Err(StoreError::Damaged("too many payments are of one microsecond".into())),
    }
}

fn update(connection: &Connection, it: &Posting) -> Result<bool> {
    let sql = "UPDATE OR IGNORE ledger SET step = ?, due = ?, transfer = ?, body = ? WHERE key = ? AND step = ?";
    let (key, due) = (key_of(connection, &it.payment)?, it.due.map(|due| due.0));
    Ok(1 == connection.prepare_cached(sql)?.execute(params![it.step, due, it.transfer, it.body, key, it.after])?)
}

pub(super) fn post(connection: &Connection, balances: &mut Balances, it: &Posting) -> Result<bool> {
    let is_applied = balances.cover(connection, it.task, &it.moves)?
        && if it.after == 0 { insert(connection, it)? } else { update(connection, it)? };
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
    let (mut rest, mut number, text) = lookup.to_sql();
    match lookup {
        Lookup::Payment(payment) => {
            let Some(key) = key_of(connection, payment)? else { return Ok(Vec::new()) };
            (rest, number) = ("WHERE key = $1 AND payment = $2".into(), key);
        }
        // Only the keys are in order, so only a page's worth of them is sorted.
        Lookup::CreatedAfter(..) => {
            let (keys, page) = (KEYS_PER_MICROSECOND, Lookup::PAGE);
            let end =
                format!("SELECT key FROM ledger WHERE key >= ($1 + 1) * {keys} ORDER BY key LIMIT 1 OFFSET {page}");
            let range = format!("key BETWEEN $1 * {keys} AND ifnull(({end}) + {keys}, {}) AND", i64::MAX);
            rest = rest.replacen("WHERE", &format!("WHERE {range}"), 1);
        }
        _ => {}
    }
    let mut statement = connection.prepare_cached(&format!("SELECT {POSTING_COLUMNS} FROM ledger {rest}"))?;
    Ok(statement.query_map(params![number, text], posting)?.collect::<rusqlite::Result<_>>()?)
}

pub(super) fn due(connection: &Connection) -> Result<Vec<(String, u32)>> {
    let mut statement = connection
        .prepare_cached("SELECT payment, step FROM ledger INDEXED BY ledger_due WHERE due <= ? ORDER BY created")?;
    Ok(statement.query_map([Micros::now().0], |row| row.try_into())?.collect::<rusqlite::Result<_>>()?)
}
