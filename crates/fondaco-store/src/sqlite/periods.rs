//! What was made in a period.

use rusqlite::{Connection, params};

use super::{
    keys_of,
    ledger::{self, posting},
    reads::record,
};
use crate::{Census, Kept, Period, Posting, Record, Result, ledger::POSTING_COLUMNS, record::RECORD_COLUMNS};

const TASKS: &str = "FROM tasks WHERE key >= ? AND key < ?";
const PAYMENTS: &str = "FROM ledger WHERE key >= ? AND key < ?";

fn keys(period: Period) -> [i64; 2] {
    period.millis().map(|millis| keys_of(millis).0)
}

fn ledger_keys(Period { from, until }: Period) -> [i64; 2] {
    [from, until].map(|moment| ledger::keys_of(moment)[0])
}

pub(super) fn tasks(connection: &Connection, period: Period, limit: usize) -> Result<Vec<Record>> {
    let ([from, until], sql) = (keys(period), format!("SELECT {RECORD_COLUMNS} {TASKS} ORDER BY key DESC LIMIT ?"));
    Ok(connection.prepare_cached(&sql)?.query_map(params![from, until, limit], record)?.collect::<Result<_, _>>()?)
}

pub(super) fn payments(connection: &Connection, period: Period, limit: usize) -> Result<Vec<Posting>> {
    let sql = format!("SELECT {POSTING_COLUMNS} {PAYMENTS} ORDER BY key DESC LIMIT ?");
    let ([from, until], mut statement) = (ledger_keys(period), connection.prepare_cached(&sql)?);
    Ok(statement.query_map(params![from, until, limit], posting)?.collect::<Result<_, _>>()?)
}

pub(super) fn census(connection: &Connection, kept: Kept, period: Period) -> Result<Census> {
    let (changes, rows, bounds) = match kept {
        Kept::Tasks => ("seq", TASKS, keys(period)),
        Kept::Payments => ("step", PAYMENTS, ledger_keys(period)),
    };
    let mut statement = connection.prepare_cached(&format!("SELECT count(*), ifnull(sum({changes}), 0) {rows}"))?;
    Ok(statement.query_one(bounds, |row| Ok(Census { count: row.get(0)?, changes: row.get(1)? }))?)
}
