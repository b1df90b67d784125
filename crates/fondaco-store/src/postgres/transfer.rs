//! The whole store, out and in.

use std::pin::pin;

use deadpool_postgres::{Object, Transaction};
use fondaco_protocol::Micros;
use futures_util::TryStreamExt;
use tokio::sync::mpsc::{Receiver, Sender};
use tokio_postgres::{
    IsolationLevel, Row,
    binary_copy::BinaryCopyInWriter,
    types::{ToSql, Type},
};

use super::{
    api_keys, ledger,
    reads::{number, record},
    webhooks::webhook,
};
use crate::{
    Claim, Item, Lease, Lookup, Record, Result, Segment, StoreError, TaskId, Webhook, api_key::API_KEY_COLUMNS,
    ledger::POSTING_COLUMNS, record::RECORD_COLUMNS, webhook::WEBHOOK_COLUMNS,
};

pub(super) const COPIED_AT: &str = "SELECT min(at) FROM fondaco.copied";

pub(super) async fn export(mut connection: Object, items: Sender<Item>) -> Result<()> {
    let now = Micros::now();
    let snapshot = connection.build_transaction().isolation_level(IsolationLevel::RepeatableRead).read_only(true);
    let snapshot = snapshot.start().await?;
    let send = async |sql: String, item: fn(&Row) -> Item| {
        let mut rows = pin!(snapshot.query_raw(&sql, [0; 0]).await?);
        while let Some(row) = rows.try_next().await? {
            items.send(item(&row)).await?;
        }
        Ok::<_, StoreError>(())
    };
    send(format!("SELECT {RECORD_COLUMNS} FROM fondaco.tasks ORDER BY id"), |row| Item::Task(record(row))).await?;
    send("SELECT task, last_seq, count, has_story, events FROM fondaco.segments".into(), |row| {
        let segment = Segment { count: number(row, 2), has_story: row.get(3), bytes: row.get(4) };
        Item::Segment(TaskId(row.get(0)), number(row, 1), segment)
    })
    .await?;
    send(format!("SELECT fingerprint, expires, task FROM fondaco.claims WHERE expires > {}", Micros::now().0), |row| {
        Item::Claim(Claim { fingerprint: number(row, 0), expires: Micros(row.get(1)) }, TaskId(row.get(2)))
    })
    .await?;
    send(format!("SELECT {WEBHOOK_COLUMNS} FROM fondaco.webhooks"), |row| Item::Webhook(webhook(row))).await?;
    send(format!("SELECT {API_KEY_COLUMNS} FROM fondaco.api_keys ORDER BY revision"), |row| {
        Item::ApiKey(api_keys::key(row))
    })
    .await?;
    send(format!("SELECT {POSTING_COLUMNS} FROM fondaco.ledger"), |row| Item::Posting(ledger::posting(row))).await?;
    for row in snapshot.query(ledger::BALANCES, &[]).await? {
        items.send(ledger::balance(&row).map(|(account, amount)| Item::Balance(account, amount))?).await?;
    }
    let copied_at = snapshot.query_one(COPIED_AT, &[]).await?.get::<_, Option<_>>(0).map_or(now, Micros);
    Ok(items.send(Item::End(copied_at)).await?)
}

pub(super) async fn import(mut connection: Object, ours: Lease, mut items: Receiver<Item>) -> Result<()> {
    let transaction = connection.transaction().await?;
    transaction.batch_execute("SET LOCAL lock_timeout = 0; LOCK fondaco.tasks IN EXCLUSIVE MODE").await?;
    let sql = "SELECT EXISTS (SELECT FROM fondaco.leases WHERE id <> $1 AND expires > now()),
            EXISTS (TABLE fondaco.tasks) OR EXISTS (TABLE fondaco.ledger)";
    let row = transaction.query_one(sql, &[&ours.0]).await?;
    match (row.get(0), row.get(1)) {
        (true, _) => return Err(StoreError::InUse),
        (_, true) => return Err(StoreError::NotEmpty),
        _ => transaction.batch_execute("DELETE FROM fondaco.claims; DELETE FROM fondaco.tallies").await?,
    }
    let mut next = items.recv().await;

    let mut types =
        vec![Type::UUID, Type::INT8, Type::INT8, Type::INT8, Type::INT8, Type::INT8, Type::INT2, Type::BOOL];
    types.extend([Type::TEXT, Type::TEXT, Type::TEXT, Type::TEXT, Type::TEXT, Type::BYTEA]);
    let mut tasks = pin!(copy_into(&transaction, "tasks", &types).await?);
    while let Some(Item::Task(record)) = &next {
        let Record { identity: task, head, seq, opening } = record;
        let row: [&(dyn ToSql + Sync); _] = [
            &task.id.0,
            &head.updated.0,
            &(*seq as i64),
            &(opening.count as i64),
            &0_i64,
            &head.holder(Lease::NOBODY),
            &head.stage(),
            &task.joined_its_context(),
            &task.scope.agent,
            &task.scope.tenant,
            &task.scope.owner,
            &&*task.skill,
            &task.context,
            &opening.bytes,
        ];
        tasks.as_mut().write(&row).await?;
        next = items.recv().await;
    }
    tasks.finish().await?;

    let types = [Type::UUID, Type::INT8, Type::INT8, Type::BOOL, Type::BYTEA];
    let mut segments = pin!(copy_into(&transaction, "segments", &types).await?);
    while let Some(Item::Segment(task, last_seq, Segment { bytes, count, has_story })) = &next {
        segments.as_mut().write(&[&task.0, &(*last_seq as i64), &(*count as i64), has_story, bytes]).await?;
        next = items.recv().await;
    }
    segments.finish().await?;

    let mut claims = pin!(copy_into(&transaction, "claims", &[Type::INT8, Type::INT8, Type::UUID]).await?);
    while let Some(Item::Claim(claim, task)) = &next {
        claims.as_mut().write(&[&(claim.fingerprint as i64), &claim.expires.0, &task.0]).await?;
        next = items.recv().await;
    }
    claims.finish().await?;

    let types = [Type::UUID, Type::TEXT, Type::BYTEA, Type::INT8, Type::INT8, Type::INT8, Type::INT8];
    let mut webhooks = pin!(copy_into(&transaction, &format!("webhooks ({WEBHOOK_COLUMNS})"), &types).await?);
    while let Some(Item::Webhook(Webhook { task, id, settings, revision, delivered, failures, due })) = &next {
        let (delivered, failures, due) = (*delivered as i64, i64::from(*failures), due.map(|due| due.0));
        webhooks.as_mut().write(&[&task.0, id, settings, revision, &delivered, &failures, &due]).await?;
        next = items.recv().await;
    }
    webhooks.finish().await?;

    while let Some(Item::ApiKey(key)) = &next {
        transaction.execute(api_keys::PUT, &[&&key.hash[..], &key.grant]).await?;
        next = items.recv().await;
    }

    let mut postings = Vec::new();
    while let Some(Item::Posting(posting)) = next.take_if(|item| matches!(item, Item::Posting(_))) {
        postings.push(posting);
        next = items.recv().await;
        if postings.len() == Lookup::PAGE || !matches!(next, Some(Item::Posting(_))) {
            transaction.execute(ledger::INSERT, &[&ledger::to_rows(std::mem::take(&mut postings).iter())]).await?;
        }
    }

    while let Some(Item::Balance(account, amount)) = &next {
        transaction
            .execute("INSERT INTO fondaco.balances VALUES ($1, $2::text::numeric)", &[account, &amount.to_string()])
            .await?;
        next = items.recv().await;
    }

    let Some(Item::End(at)) = next else { return Err(StoreError::Closed) };
    transaction.execute("INSERT INTO fondaco.copied VALUES ($1)", &[&at.0]).await?;
    let tally = "
        INSERT INTO fondaco.tallies SELECT owner, tenant, agent, stage, 0, count(*),
            sum(length(opening) + (SELECT coalesce(sum(length(events)), 0) FROM fondaco.segments WHERE task = tasks.id))
        FROM fondaco.tasks WHERE owner <> '' GROUP BY 1, 2, 3, 4";
    transaction.batch_execute(tally).await?;
    Ok(transaction.commit().await?)
}

async fn copy_into(transaction: &Transaction<'_>, table: &str, types: &[Type]) -> Result<BinaryCopyInWriter> {
    Ok(BinaryCopyInWriter::new(transaction.copy_in(&format!("COPY fondaco.{table} FROM STDIN BINARY")).await?, types))
}
