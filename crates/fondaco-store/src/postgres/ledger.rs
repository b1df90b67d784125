//! The ledger.

use fondaco_protocol::Micros;
use tokio_postgres::{Row, types::ToSql};

use super::pool::{PROMPT, Pool};
use crate::{Lookup, Move, Posting, Result, StoreError, TaskId, ledger::POSTING_COLUMNS};

pub(super) fn posting(row: &Row) -> Posting {
    Posting {
        payment: row.get(0),
        step: row.get::<_, i64>(1) as u32,
        after: 0,
        due: row.get::<_, Option<_>>(2).map(Micros),
        created: Micros(row.get(3)),
        number: row.get(4),
        alias: row.get(5),
        transfer: row.get(6),
        task: row.get::<_, Option<_>>(7).map(TaskId),
        body: row.get(8),
        moves: Vec::new(),
    }
}

/// Postings as a JSON array, whose items can be read as rows of the table or as `fondaco.posting`.
pub(super) fn to_rows<'a>(postings: impl Iterator<Item = &'a Posting>) -> String {
    let one = |it: &Move| serde_json::json!({"account": *it.account, "amount": it.amount.to_string(), "floor": it.floor.to_string()});
    let row = |it: &Posting| {
        serde_json::json!({
            "payment": it.payment, "step": it.step, "after": it.after, "due": it.due.map(|due| due.0), "created": it.created.0, "number": it.number,
            "alias": it.alias, "transfer": it.transfer, "task": it.task.map(TaskId::reveal), "body": it.body,
            "moves": Vec::from_iter(it.moves.iter().map(one)),
        })
    };
    serde_json::Value::from_iter(postings.map(row)).to_string()
}

pub(super) const INSERT: &str =
    "INSERT INTO fondaco.ledger SELECT * FROM json_populate_recordset(NULL::fondaco.ledger, $1::text::json)";

pub(super) async fn post_all(pool: &Pool, postings: &[Posting]) -> Result<Vec<bool>> {
    // In the order of their keys, so that servers cannot deadlock.
    let sql = "SELECT is_applied FROM fondaco.post(ARRAY(SELECT json_populate_recordset(NULL::fondaco.posting, $1::text::json)))";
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
    let rows = pool
        .query(PROMPT, "SELECT payment, step FROM fondaco.ledger WHERE due <= $1 ORDER BY created", &[&Micros::now().0])
        .await?;
    Ok(rows.iter().map(|row| (row.get(0), row.get::<_, i64>(1) as u32)).collect())
}

pub(super) const BALANCES: &str = "SELECT account, amount::text FROM fondaco.balances";

pub(super) fn balance(row: &Row) -> Result<(String, i128)> {
    Ok((
        row.get(0),
        row.get::<_, &str>(1).parse().map_err(|_| StoreError::Damaged("a balance is out of range".into()))?,
    ))
}

pub(super) async fn balances(pool: &Pool, start: &str) -> Result<Vec<(String, i128)>> {
    let sql = format!("{BALANCES} WHERE account >= $1 AND account < $2 ORDER BY account");
    pool.query(PROMPT, &sql, &[&start, &format!("{start}{}", char::MAX)]).await?.iter().map(balance).collect()
}
