//! Changes to tasks.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use fondaco_protocol::Micros;
use rusqlite::{Connection, OptionalExtension, params};

use super::{KEYS_PER_MILLISECOND, begin, claims::Claims, keys_of};
use crate::{
    After, Head, Identity, Lease, Outcome, Result, Scope, Segment, TaskId, Write, id::millis_of, record::OPENING_BYTES,
    write::Tally,
};

/// How many tasks one purge deletes, so that commits do not wait long behind it.
const PURGE_TASKS: i64 = 250;

pub(super) fn commit(connection: &mut Connection, claims: &Claims, writes: &[Write]) -> Result<Vec<Outcome>> {
    if writes.is_empty() {
        // Only writing tells whether there is room. These claims have expired, so no harm is done if they stay.
        connection.execute("INSERT INTO recent_claims VALUES (0, zeroblob(256 * 1024))", [])?;
        connection.execute("DELETE FROM recent_claims WHERE rowid = last_insert_rowid()", [])?;
    }
    let mut claimed = Vec::with_capacity(writes.len());
    let outcomes = begin(connection).and_then(|transaction| {
        let mut tasks = Tasks::new(&transaction)?;
        let mut outcomes = Vec::with_capacity(writes.len());
        for write in writes {
            let rival = write.claim.map(|claim| claims.take(&transaction, claim, write.task.id)).transpose()?.flatten();
            let outcome = rival.map_or_else(|| tasks.apply(write), |task| Ok(Outcome::Duplicate(task)))?;
            claimed.extend(write.claim.filter(|_| outcome == Outcome::Applied).map(|claim| (claim, write.task.id)));
            outcomes.push(outcome);
        }
        tasks.finish()?;
        Claims::write(&transaction, &claimed)?;
        transaction.commit()?;
        Ok(outcomes)
    });
    let attempted = writes.iter().filter_map(|write| Some((write.claim?, write.task.id)));
    claims.settle(attempted, if outcomes.is_ok() { &claimed } else { &[] });
    if let Err(error) = claims.seal(connection) {
        tracing::debug!(%error, "claims could not be sealed, and will be after the next commit");
    }
    outcomes
}

pub(super) fn purge(
    connection: &mut Connection,
    claims: &Claims,
    finished: Micros,
    paused: Micros,
) -> Result<Vec<TaskId>> {
    let transaction = begin(connection)?;
    claims.expire(&transaction)?;
    // A task is older than its last update, so finished ones are found by their keys, with no index.
    let mut delete = transaction.prepare_cached(
        "DELETE FROM tasks WHERE key IN (
             SELECT key FROM tasks WHERE stage < 5 AND stage IN (3, 4) AND updated < ?1
             UNION ALL SELECT key FROM tasks WHERE key <= ?2 AND stage >= 5 AND updated < ?3
             LIMIT ?4)
         RETURNING id, agent, tenant, owner, stage",
    )?;
    let rows =
        delete.query_map([paused.0, keys_of(finished.0 / 1000).1, finished.0, PURGE_TASKS], |row| row.try_into())?;
    let rows: Vec<([u8; 16], String, String, String, i16)> = rows.collect::<rusqlite::Result<_>>()?;
    drop(delete);
    let (mut tasks, mut purged) = (Tasks::new(&transaction)?, Vec::new());
    for (id, agent, tenant, owner, stage) in rows {
        transaction.prepare_cached("DELETE FROM segments WHERE task = ?")?.execute([id])?;
        transaction.prepare_cached("DELETE FROM webhooks WHERE task = ?")?.execute([id])?;
        tasks.tally.add(&Arc::new(Scope { agent, tenant, owner }), stage, -1);
        purged.push(TaskId::from_bytes(id));
    }
    tasks.finish()?;
    transaction.commit()?;
    Ok(purged)
}

/// The task tables, within one transaction.
pub(super) struct Tasks<'a> {
    connection: &'a Connection,
    insert: rusqlite::CachedStatement<'a>,
    tally: Tally,
}

impl<'a> Tasks<'a> {
    pub(super) fn new(connection: &'a Connection) -> Result<Self> {
        let insert = connection.prepare_cached("INSERT OR IGNORE INTO tasks VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?)")?;
        Ok(Self { connection, insert, tally: Tally::default() })
    }

    fn apply(&mut self, write: &Write) -> Result<Outcome> {
        match write.after {
            After::Nothing => self.create(write).map(|()| Outcome::Applied),
            After::Seq(_) | After::AnyOpenState => self.extend(write),
        }
    }

    fn create(&mut self, write: &Write) -> Result<()> {
        let Write { task, head, events, lease, .. } = write;
        if events.bytes.len() <= OPENING_BYTES {
            return self.insert(task, *head, *lease, events.count, events);
        }
        self.insert(task, *head, *lease, events.count, &Segment::default())?;
        self.add_segment(task.id, events.count, events)
    }

    pub(super) fn insert(
        &mut self,
        task: &Identity,
        head: Head,
        lease: Lease,
        seq: u64,
        opening: &Segment,
    ) -> Result<()> {
        static COUNTER: AtomicI64 = AtomicI64::new(0);

        // A key is taken only if the clock has gone back, and then the next one will do.
        while 0
            == self.insert.execute(params![
                keys_of(millis_of(task.id.0)).0 + COUNTER.fetch_add(1, Ordering::Relaxed) % KEYS_PER_MILLISECOND,
                task.id.as_bytes(),
                task.scope.agent,
                task.scope.tenant,
                task.scope.owner,
                task.skill,
                task.context,
                task.joined_its_context(),
                head.stage(),
                head.updated.0,
                seq,
                head.holder(lease),
                opening.count,
                opening.bytes,
            ])?
        {}
        self.tally.add(&task.scope, head.stage(), 1);
        Ok(())
    }

    fn extend(&mut self, write: &Write) -> Result<Outcome> {
        let Write { task, head, events, .. } = write;
        let (first_key, last_key) = keys_of(millis_of(task.id.0));
        let mut find = self.connection.prepare_cached(
            "SELECT key, stage, updated, seq, holder, opening_count, length(opening) FROM tasks
             WHERE key BETWEEN ? AND ? AND id = ? AND +agent = ? AND +tenant = ? AND +owner = ? LIMIT 1",
        )?;
        let scope = &task.scope;
        let found = find
            .query_row(
                params![first_key, last_key, task.id.as_bytes(), scope.agent, scope.tenant, scope.owner],
                |row| <(i64, i16, i64, u64, Option<i64>, u64, usize)>::try_from(row),
            )
            .optional()?;
        let Some((key, stage, updated, seq, holder, opening_count, opening_bytes)) = found else {
            return Ok(Outcome::Conflict);
        };
        let before = Head::at_stage(stage, updated);
        if before.state.is_final() || matches!(write.after, After::Seq(expected) if expected != seq) {
            return Ok(Outcome::Conflict);
        }
        let new_seq = seq + events.count;
        if opening_count == seq && opening_bytes + events.bytes.len() <= OPENING_BYTES {
            let sql =
                "UPDATE tasks SET seq = ?1, opening_count = ?1, opening = CAST(opening || ?2 AS BLOB) WHERE key = ?3";
            self.connection.prepare_cached(sql)?.execute(params![new_seq, events.bytes, key])?;
        } else if events.count > 0 {
            self.add_segment(task.id, new_seq, events)?;
            self.connection.prepare_cached("UPDATE tasks SET seq = ? WHERE key = ?")?.execute(params![new_seq, key])?;
        }
        if before.state.is_paused() {
            let wake = "UPDATE webhooks SET due = 0 WHERE task = ? AND due IS NULL";
            self.connection.prepare_cached(wake)?.execute([task.id.as_bytes()])?;
        }
        // Chunks leave these alone, and so leave the indexes alone.
        if (before, holder) != (*head, head.holder(write.lease)) {
            let sql = "UPDATE tasks SET stage = ?, updated = ?, holder = ? WHERE key = ?";
            self.connection.prepare_cached(sql)?.execute(params![
                head.stage(),
                head.updated.0,
                head.holder(write.lease),
                key
            ])?;
            self.tally.add(scope, stage, -1);
            self.tally.add(scope, head.stage(), 1);
        }
        Ok(Outcome::Applied)
    }

    pub(super) fn add_segment(&self, task: TaskId, last_seq: u64, segment: &Segment) -> Result<()> {
        let mut insert = self.connection.prepare_cached("INSERT INTO segments VALUES (?, ?, ?, ?, ?)")?;
        insert.execute(params![task.as_bytes(), last_seq, segment.count, segment.has_story, segment.bytes])?;
        Ok(())
    }

    pub(super) fn finish(self) -> Result<()> {
        for (scope, stage, change) in self.tally.changes() {
            let sql = "INSERT INTO tallies VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET tasks = tasks + ?5";
            self.connection.prepare_cached(sql)?.execute(params![
                scope.owner,
                scope.tenant,
                scope.agent,
                stage,
                change
            ])?;
        }
        Ok(())
    }
}
