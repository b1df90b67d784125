//! What was made in a period.

use rusqlite::{Connection, params};

use super::{keys_of, ledger::posting, reads::record};
use crate::{Census, Kept, Period, Posting, Record, Result, ledger::POSTING_COLUMNS, record::RECORD_COLUMNS};

const TASKS: &str = "FROM tasks WHERE key >= ? AND key < ?";
const PAYMENTS: &str = "FROM ledger WHERE created >= ? AND created < ?";

fn keys(period: Period) -> [i64; 2] {
    period.millis().map(|millis| keys_of(millis).0)
}

pub(super) fn tasks(connection: &Connection, period: Period, limit: usize) -> Result<Vec<Record>> {
    let ([from, until], sql) = (keys(period), format!("SELECT {RECORD_COLUMNS} {TASKS} ORDER BY key DESC LIMIT ?"));
    Ok(connection.prepare_cached(&sql)?.query_map(params![from, until, limit], record)?.collect::<Result<_, _>>()?)
}

pub(super) fn payments(connection: &Connection, Period { from, until }: Period, limit: usize) -> Result<Vec<Posting>> {
    let sql = format!("SELECT {POSTING_COLUMNS} {PAYMENTS} ORDER BY created DESC LIMIT ?");
    let mut statement = connection.prepare_cached(&sql)?;
    Ok(statement.query_map(params![from.0, until.0, limit], posting)?.collect::<Result<_, _>>()?)
}

pub(super) fn census(connection: &Connection, kept: Kept, period: Period) -> Result<Census> {
    let (changes, rows, bounds) = match kept {
        Kept::Tasks => ("seq", TASKS, keys(period)),
        Kept::Payments => ("step", PAYMENTS, [period.from.0, period.until.0]),
    };
    let mut statement = connection.prepare_cached(&format!("SELECT count(*), ifnull(sum({changes}), 0) {rows}"))?;
    Ok(statement.query_one(bounds, |row| Ok(Census { count: row.get(0)?, changes: row.get(1)? }))?)
}
