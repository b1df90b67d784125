//! The ledger.

use fondaco_protocol::Micros;
use tokio_postgres::{Row, types::ToSql};

use super::pool::{PROMPT, Pool};
use crate::{Lookup, Posting, Result, TaskId, ledger::POSTING_COLUMNS};

pub(super) fn posting(row: &Row) -> Posting {
    Posting {
        payment: row.get(0),
        step: row.get::<_, i64>(1) as u32,
        is_due: row.get(2),
        created: Micros(row.get(3)),
        number: row.get(4),
        alias: row.get(5),
        transfer: row.get(6),
        task: row.get::<_, Option<_>>(7).map(TaskId),
        body: row.get(8),
    }
}

/// Postings as a JSON array of rows of the table.
pub(super) fn to_rows<'a>(postings: impl Iterator<Item = &'a Posting>) -> String {
    let row = |it: &Posting| {
        serde_json::json!({
            "payment": it.payment, "step": it.step, "due": it.is_due, "created": it.created.0, "number": it.number,
            "alias": it.alias, "transfer": it.transfer, "task": it.task.map(TaskId::reveal), "body": it.body,
        })
    };
    serde_json::Value::from_iter(postings.map(row)).to_string()
}

pub(super) const INSERT: &str =
    "INSERT INTO fondaco.ledger SELECT * FROM json_populate_recordset(NULL::fondaco.ledger, $1::text::json)";

pub(super) async fn post_all(pool: &Pool, postings: &[Posting]) -> Result<Vec<bool>> {
    // In the order of their keys, so that servers cannot deadlock.
    let sql = "SELECT fondaco.post(it) FROM json_populate_recordset(NULL::fondaco.ledger, $1::text::json) it";
    let mut places = Vec::from_iter(0..postings.len());
    places.sort_by_key(|place| &postings[*place].payment);
    let rows = pool.query(PROMPT, sql, &[&to_rows(places.iter().map(|place| &postings[*place]))]).await?;
    let mut applied = vec![false; postings.len()];
    places.into_iter().zip(rows).for_each(|(place, row)| applied[place] = row.get(0));
    Ok(applied)
}

pub(super) async fn read(pool: &Pool, lookup: &Lookup) -> Result<Vec<Posting>> {
    let (rest, number, text) = lookup.to_sql();
    let values: [&(dyn ToSql + Sync); _] = [&number, &text];
    let rows = pool.query(PROMPT, &format!("SELECT {POSTING_COLUMNS} FROM fondaco.ledger {rest}"), &values).await?;
    Ok(rows.iter().map(posting).collect())
}

pub(super) async fn due(pool: &Pool) -> Result<Vec<(String, u32)>> {
    let rows = pool.query(PROMPT, "SELECT payment, step FROM fondaco.ledger WHERE due ORDER BY created", &[]).await?;
    Ok(rows.iter().map(|row| (row.get(0), row.get::<_, i64>(1) as u32)).collect())
}
