//! The whole store, out and in.

use fondaco_protocol::Micros;
use rusqlite::{Connection, Row};
use tokio::sync::mpsc::{Receiver, Sender};

use super::{
    api_keys, balances, begin,
    claims::Claims,
    ledger,
    owners::{Owners, TASK_BYTES},
    reads::record,
    webhooks,
    writes::Tasks,
};
use crate::{
    Item, Lease, Result, Segment, StoreError, TaskId, api_key::API_KEY_COLUMNS, ledger::POSTING_COLUMNS,
    record::RECORD_COLUMNS, webhook::WEBHOOK_COLUMNS,
};

pub(super) fn export(connection: &mut Connection, items: &Sender<Item>) -> Result<()> {
    let (now, snapshot) = (Micros::now(), connection.transaction()?);
    let send = |sql: &str, item: fn(&Row) -> rusqlite::Result<Item>| {
        snapshot
            .prepare(sql)?
            .query_map([], item)?
            .try_for_each(|item| Ok::<_, StoreError>(items.blocking_send(item?)?))
    };
    send(&format!("SELECT {RECORD_COLUMNS} FROM tasks ORDER BY key"), |row| record(row).map(Item::Task))?;
    send("SELECT task, last_seq, count, has_story, events FROM segments", |row| {
        let (task, last_seq, count, has_story, bytes) = row.try_into()?;
        Ok(Item::Segment(TaskId::from_bytes(task), last_seq, Segment { bytes, count, has_story }))
    })?;
    Claims::each_after(&snapshot, Micros::now(), |claim, task| Ok(items.blocking_send(Item::Claim(claim, task))?))?;
    send(&format!("SELECT {WEBHOOK_COLUMNS} FROM webhooks"), |row| webhooks::webhook(row).map(Item::Webhook))?;
    send(&format!("SELECT {API_KEY_COLUMNS} FROM api_keys ORDER BY revision"), |row| {
        api_keys::key(row).map(Item::ApiKey)
    })?;
    send(&format!("SELECT {POSTING_COLUMNS} FROM ledger"), |row| ledger::posting(row).map(Item::Posting))?;
    for (account, amount) in balances::starting_with(&snapshot, "")? {
        items.blocking_send(Item::Balance(account, amount))?;
    }
    Ok(items.blocking_send(Item::End(copied_at(&snapshot)?.unwrap_or(now)))?)
}

pub(super) fn copied_at(connection: &Connection) -> Result<Option<Micros>> {
    Ok(connection.query_one("SELECT min(at) FROM copied", [], |row| row.get::<_, Option<i64>>(0))?.map(Micros))
}

/// The claims are looked up from the next time that the store is opened.
pub(super) fn import(connection: &mut Connection, mut items: Receiver<Item>) -> Result<()> {
    let transaction = begin(connection)?;
    if transaction
        .query_one("SELECT EXISTS (SELECT 1 FROM tasks) OR EXISTS (SELECT 1 FROM ledger)", [], |row| row.get(0))?
    {
        return Err(StoreError::NotEmpty);
    }
    let none_young = Owners::default();
    let (mut tasks, mut claims) = (Tasks::new(&transaction, &none_young)?, Vec::new());
    loop {
        match items.blocking_recv().ok_or(StoreError::Closed)? {
            Item::Task(task) => tasks
                .insert(&task.identity, task.head, task.head.holder(Lease::NOBODY), task.seq, &task.opening)
                .map(drop)?,
            Item::Segment(task, last_seq, segment) => tasks.add_segment(task, last_seq, &segment)?,
            Item::Claim(claim, task) => claims.push((claim, task)),
            Item::Webhook(webhook) => webhooks::insert(&transaction, &webhook)?,
            Item::ApiKey(key) => api_keys::put(&transaction, key.hash, key.grant)?,
            Item::Posting(posting) => ledger::insert(&transaction, &posting).map(drop)?,
            Item::Balance(account, amount) => balances::put(&transaction, &account, amount)?,
            Item::End(at) => break transaction.execute("INSERT INTO copied VALUES (?)", [at.0]).map(drop)?,
        }
        if claims.len() == 1000 {
            Claims::write(&transaction, &std::mem::take(&mut claims))?;
        }
    }
    Claims::write(&transaction, &claims)?;
    drop(tasks);
    transaction.execute_batch(&format!(
        "INSERT INTO owned SELECT tenant, owner, agent, stage, updated, id, key FROM tasks WHERE owner <> '' ORDER BY 1, 2, 3, 4, 5;
         DELETE FROM tallies;
         INSERT INTO tallies SELECT tenant, owner, agent, stage, count(*), sum({TASK_BYTES}) FROM tasks
         WHERE owner <> '' GROUP BY 1, 2, 3, 4"
    ))?;
    Ok(transaction.commit()?)
}
