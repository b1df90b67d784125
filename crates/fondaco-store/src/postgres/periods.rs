//! What was made in a period.

use super::{
    ids_of,
    ledger::posting,
    pool::{PATIENT, Pool},
    reads::{number, record},
};
use crate::{Census, Kept, Period, Posting, Record, Result, ledger::POSTING_COLUMNS, record::RECORD_COLUMNS};

const TASKS: &str = "FROM fondaco.tasks WHERE id >= $1 AND id < $2";
const PAYMENTS: &str = "FROM fondaco.ledger WHERE created >= $1 AND created < $2";

pub(super) async fn tasks(pool: &Pool, period: Period, limit: usize) -> Result<Vec<Record>> {
    let [from, until] = period.millis().map(|millis| ids_of(millis).0);
    let sql = format!("SELECT {RECORD_COLUMNS} {TASKS} ORDER BY id DESC LIMIT $3");
    Ok(pool.query(PATIENT, &sql, &[&from, &until, &(limit as i64)]).await?.iter().map(record).collect())
}

pub(super) async fn payments(pool: &Pool, Period { from, until }: Period, limit: usize) -> Result<Vec<Posting>> {
    let sql = format!("SELECT {POSTING_COLUMNS} {PAYMENTS} ORDER BY created DESC LIMIT $3");
    Ok(pool.query(PATIENT, &sql, &[&from.0, &until.0, &(limit as i64)]).await?.iter().map(posting).collect())
}

pub(super) async fn census(pool: &Pool, kept: Kept, period: Period) -> Result<Census> {
    let sql = |changes, rows| format!("SELECT count(*), coalesce(sum({changes}), 0)::int8 {rows}");
    let [first, next] = period.millis().map(|millis| ids_of(millis).0);
    let rows = match kept {
        Kept::Tasks => pool.query(PATIENT, &sql("seq", TASKS), &[&first, &next]).await?,
        Kept::Payments => pool.query(PATIENT, &sql("step", PAYMENTS), &[&period.from.0, &period.until.0]).await?,
    };
    Ok(Census { count: number(&rows[0], 0), changes: number(&rows[0], 1) })
}
