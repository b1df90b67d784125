//! Changes to tasks.

use std::sync::atomic::{AtomicI64, Ordering};

use rusqlite::{Connection, OptionalExtension, params};

use super::{
    KEYS_PER_MILLISECOND,
    balances::{Balances, Funds},
    begin,
    claims::{Claims, nobody},
    keys_of, ledger,
    owners::{self, Change, Changes, Entry, Owners},
};
use crate::{
    After, Claim, Cursor, Head, Identity, Outcome, Result, Segment, TaskId, Write, id::millis_of, record::OPENING_BYTES,
};

pub(super) fn commit(
    connection: &mut Connection,
    claims: &Claims,
    owners: &Owners,
    funds: &Funds,
    writes: &[Write],
) -> Result<Vec<Outcome>> {
    let mut balances = Balances::new(funds, writes.iter().map(|write| write.task.id));
    if writes.is_empty() {
        // Only writing tells whether there is room. These claims have expired, so no harm is done if they stay.
        connection.execute("INSERT INTO recent_claims VALUES (0, zeroblob(256 * 1024))", [])?;
        connection.execute("DELETE FROM recent_claims WHERE rowid = last_insert_rowid()", [])?;
    }
    let (mut claimed, mut ahead) = (Vec::with_capacity(writes.len()), 0);
    let outcomes = begin(connection).and_then(|transaction| {
        let mut tasks = Tasks::new(&transaction, owners)?;
        let mut outcomes = Vec::with_capacity(writes.len());
        for write in writes {
            let rival = write.claim.map(|claim| claims.take(&transaction, claim, write.task.id)).transpose()?.flatten();
            let outcome =
                rival.map_or_else(|| tasks.apply(write, &mut balances), |task| Ok(Outcome::Duplicate(task)))?;
            claimed.extend(write.claim.filter(|_| outcome == Outcome::Applied).map(|claim| (claim, write.task.id)));
            outcomes.push(outcome);
        }
        let (changes, made) = tasks.finish()?;
        balances.write(&transaction)?;
        let written = claims.write_with_ahead(&transaction, &mut claimed)?;
        transaction.commit()?;
        ahead = written;
        balances.is_committed = true;
        owners.committed(changes, made);
        Ok(outcomes)
    });
    let attempted = writes.iter().filter_map(|write| Some((write.claim?, write.task.id)));
    claims.settle(attempted, if outcomes.is_ok() { &claimed } else { &[] }, ahead);
    put_off_if_failed(claims.seal(connection).and_then(|()| owners.file_due(connection)));
    outcomes
}

pub(super) fn claim_once(connection: &mut Connection, claims: &Claims, wanted: &[Claim]) -> Result<Vec<bool>> {
    let attempted: Vec<_> = wanted.iter().map(|claim| (*claim, nobody())).collect();
    let (mut claimed, mut ahead) = (Vec::with_capacity(wanted.len()), 0);
    let outcomes = begin(connection).and_then(|transaction| {
        let mut outcomes = Vec::with_capacity(wanted.len());
        for (claim, holder) in &attempted {
            let is_free = claims.take(&transaction, *claim, *holder)?.is_none();
            claimed.extend(is_free.then_some((*claim, *holder)));
            outcomes.push(is_free);
        }
        let written = claims.write_with_ahead(&transaction, &mut claimed)?;
        transaction.commit()?;
        ahead = written;
        Ok(outcomes)
    });
    claims.settle(attempted.into_iter(), if outcomes.is_ok() { &claimed } else { &[] }, ahead);
    put_off_if_failed(claims.seal(connection));
    outcomes
}

fn put_off_if_failed(tidied: Result<()>) {
    if let Err(error) = tidied {
        tracing::debug!(%error, "what is looked up in memory could not be filed, and will be after a later commit");
    }
}

/// The task tables, within one transaction.
pub(super) struct Tasks<'a> {
    connection: &'a Connection,
    insert: rusqlite::CachedStatement<'a>,
    owners: &'a Owners,
    changes: Changes,
    made: u64,
}

impl<'a> Tasks<'a> {
    pub(super) fn new(connection: &'a Connection, owners: &'a Owners) -> Result<Self> {
        let insert = connection.prepare_cached("INSERT OR IGNORE INTO tasks VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?)")?;
        Ok(Self { connection, insert, owners, changes: Vec::new(), made: 0 })
    }

    fn apply(&mut self, write: &Write, balances: &mut Balances) -> Result<Outcome> {
        match write.after {
            After::Nothing if !self.post(write, balances)? => Ok(Outcome::Conflict),
            After::Nothing => self.create(write).map(|()| Outcome::Applied),
            After::Seq(_) | After::AnyOpenState => self.extend(write, balances),
        }
    }

    fn post(&self, write: &Write, balances: &mut Balances) -> Result<bool> {
        write.posting.as_ref().map_or(Ok(true), |posting| ledger::post(self.connection, balances, posting))
    }

    fn create(&mut self, write: &Write) -> Result<()> {
        let Write { task, head, events, .. } = write;
        let fits = events.bytes.len() <= OPENING_BYTES;
        let nothing = Segment::default();
        let mut entry = self.insert(task, *head, write.holder(), events.count, if fits { events } else { &nothing })?;
        if !fits {
            self.add_segment(task.id, events.count, events)?;
        }
        (entry.bytes, self.made) = (events.bytes.len() as i64, self.made + 1);
        self.changes.extend((!task.scope.is_anonymous()).then(|| (task.scope.clone(), Change::Added(entry))));
        Ok(())
    }

    pub(super) fn insert(
        &mut self,
        task: &Identity,
        head: Head,
        holder: Option<i64>,
        seq: u64,
        opening: &Segment,
    ) -> Result<Entry> {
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
                holder,
                opening.count,
                opening.bytes,
            ])?
        {}
        Ok(entry_of(self.connection.last_insert_rowid(), task.id, head, opening))
    }

    fn extend(&mut self, write: &Write, balances: &mut Balances) -> Result<Outcome> {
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
        if before.state.is_final()
            || matches!(write.after, After::Seq(expected) if expected != seq)
            || !self.post(write, balances)?
        {
            return Ok(Outcome::Conflict);
        }
        let new_seq = seq + events.count;
        let fits = opening_count == seq && opening_bytes + events.bytes.len() <= OPENING_BYTES;
        if !fits && events.count > 0 {
            self.add_segment(task.id, new_seq, events)?;
        }
        let (added, added_count) = if fits { (&events.bytes[..], events.count) } else { (&[][..], 0) };
        const GROW: &str =
            "UPDATE tasks SET seq = ?2, opening_count = opening_count + ?3, opening = CAST(opening || ?4 AS BLOB)";
        // Chunks leave the head alone, and so leave the indexes alone.
        if (before, holder) == (*head, write.holder()) {
            let mut update = self.connection.prepare_cached(&[GROW, " WHERE key = ?1"].concat())?;
            update.execute(params![key, new_seq, added_count, added])?;
        } else {
            let mut update = self
                .connection
                .prepare_cached(&[GROW, ", stage = ?5, updated = ?6, holder = ?7 WHERE key = ?1"].concat())?;
            update.execute(params![key, new_seq, added_count, added, head.stage(), head.updated.0, write.holder()])?;
        }
        if before.state.is_paused() {
            let wake = "UPDATE webhooks SET due = 0 WHERE task = ? AND due IS NULL";
            self.connection.prepare_cached(wake)?.execute([task.id.as_bytes()])?;
        }
        let entry = entry_of(key, task.id, *head, events);
        match () {
            () if scope.is_anonymous() => {}
            () if self.owners.is_young(scope, key) => self.changes.push((scope.clone(), Change::Moved(entry))),
            () if before == *head => owners::tally(self.connection, scope, entry.stage, 0, entry.bytes)?,
            () => {
                owners::unfile(self.connection, scope, entry_of(key, task.id, before, &Segment::default()))?;
                owners::file(self.connection, scope, &[entry])?;
            }
        }
        Ok(Outcome::Applied)
    }

    pub(super) fn add_segment(&self, task: TaskId, last_seq: u64, segment: &Segment) -> Result<()> {
        let mut insert = self.connection.prepare_cached("INSERT INTO segments VALUES (?, ?, ?, ?, ?)")?;
        insert.execute(params![task.as_bytes(), last_seq, segment.count, segment.has_story, segment.bytes])?;
        Ok(())
    }

    /// What to tell [`Owners::committed`].
    fn finish(self) -> Result<(Changes, u64)> {
        let added =
            self.changes.iter().filter_map(|it| if let Change::Added(entry) = it.1 { Some(entry.key) } else { None });
        added.min().map(|key| self.owners.expect(self.connection, key)).transpose()?;
        Ok((self.changes, self.made))
    }
}

fn entry_of(key: i64, id: TaskId, head: Head, events: &Segment) -> Entry {
    Entry { key, stage: head.stage(), cursor: Cursor { updated: head.updated, id }, bytes: events.bytes.len() as i64 }
}
