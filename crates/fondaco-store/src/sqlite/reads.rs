//! Questions about tasks.

use std::sync::Arc;

use fondaco_protocol::Micros;
use rusqlite::{CachedStatement, Connection, OptionalExtension, Row, Statement, ToSql, Transaction, params};

use super::{
    keys_of,
    owners::{Entry, Owners, Young},
};
use crate::{
    Cursor, Head, Identity, Lease, Mark, Page, Query, Record, Result, Scope, Segment, Span, Summary, TaskId,
    id::millis_of,
    record::{RECORD_COLUMNS, context_millis},
    segment::READ_BYTES,
};

fn select_records<'c>(connection: &'c Connection, condition: &str) -> rusqlite::Result<CachedStatement<'c>> {
    connection.prepare_cached(&["SELECT ", RECORD_COLUMNS, " FROM tasks WHERE ", condition].concat())
}

pub(super) fn record(row: &Row) -> rusqlite::Result<Record> {
    let (id, agent, tenant, owner, skill, context, stage, updated, seq, count, events) = row.try_into()?;
    Ok(Record {
        identity: Identity {
            id: TaskId::from_bytes(id),
            scope: Arc::new(Scope { agent, tenant, owner }),
            skill,
            context,
        },
        head: Head::at_stage(stage, updated),
        seq,
        opening: Segment::stored(events, count),
    })
}

pub(super) fn find(connection: &Connection, id: TaskId) -> Result<Option<Record>> {
    let (first_key, last_key) = keys_of(millis_of(id.0));
    let mut statement = select_records(connection, "key BETWEEN ? AND ? AND id = ?")?;
    Ok(statement.query_row(params![first_key, last_key, id.as_bytes()], record).optional()?)
}

pub(super) fn orphans(connection: &Connection, lease: Lease, limit: usize) -> Result<Vec<Record>> {
    let mut statement = select_records(connection, "stage < 5 AND stage < 3 AND holder <> ? ORDER BY updated LIMIT ?")?;
    Ok(statement.query_map(params![lease.0, limit], record)?.collect::<rusqlite::Result<_>>()?)
}

pub(super) fn scan(connection: &Connection, mut mark: Mark, limit: usize) -> Result<(Vec<Record>, Mark)> {
    let sql = ["SELECT ", RECORD_COLUMNS, ", key FROM tasks WHERE key > ? ORDER BY key LIMIT ?"].concat();
    let mut statement = connection.prepare_cached(&sql)?;
    let records = statement.query_map(params![mark.0 as i64, limit], |row| {
        mark = Mark(row.get::<_, i64>("key")? as u128);
        record(row)
    });
    Ok((records?.collect::<rusqlite::Result<_>>()?, mark))
}

pub(super) fn segments(connection: &Connection, span: Span) -> Result<Vec<(u64, Segment)>> {
    let mut statement = connection.prepare_cached(
        "SELECT last_seq, count, events FROM segments
         WHERE task = ? AND last_seq > ? AND last_seq - count < ? AND (? OR has_story) ORDER BY last_seq",
    )?;
    let mut rows = statement.query(params![span.id.as_bytes(), span.after, span.through, span.with_outputs])?;
    let (mut segments, mut bytes) = (Vec::new(), 0);
    while bytes < READ_BYTES
        && let Some(row) = rows.next()?
    {
        let (last_seq, count, events): (_, _, Vec<u8>) = row.try_into()?;
        bytes += events.len();
        segments.push((last_seq, Segment::stored(events, count)));
    }
    Ok(segments)
}

/// The statements that page through, and count, the matching tasks that one index leads to.
struct Source {
    page: &'static str,
    count: &'static str,
}

macro_rules! source {
    ($from:literal) => {
        Source {
            page: concat!(
                "SELECT updated, id, key FROM ",
                $from,
                " AND owner = :owner AND tenant = :tenant AND agent = :agent AND updated >= :since
                  AND (updated, id) < (:updated, :id) ORDER BY updated DESC, id DESC LIMIT :limit"
            ),
            count: concat!(
                "SELECT count(*) FROM ",
                $from,
                " AND owner = :owner AND tenant = :tenant AND agent = :agent AND updated >= :since"
            ),
        }
    };
}

const OPENED_CONTEXT: Source = source!(
    "tasks NOT INDEXED WHERE key BETWEEN :first_key AND :last_key AND joined = 0 AND context = :context
     AND stage BETWEEN :first_stage AND :last_stage"
);
const JOINED_CONTEXT: Source = source!(
    "tasks INDEXED BY tasks_by_context WHERE joined = 1 AND context = :context AND stage BETWEEN :first_stage AND :last_stage"
);
const OWNED: Source = source!("owned WHERE stage = :first_stage");
const OWNED_SINCE_EVER: Source = Source {
    count: "SELECT ifnull(sum(tasks), 0) FROM tallies
            WHERE owner = :owner AND tenant = :tenant AND agent = :agent AND stage = :first_stage",
    ..OWNED
};

pub(super) fn list(connection: &mut Connection, owners: &Owners, query: &Query) -> Result<Page> {
    let stages = query.stages();
    let sources: Vec<_> = match query.context {
        Some(_) => {
            let runs = stages.chunk_by(|stage, next| stage + 1 == *next).map(|run| run[0]..=run[run.len() - 1]);
            runs.flat_map(|run| [(OPENED_CONTEXT, run.clone()), (JOINED_CONTEXT, run)]).collect()
        }
        None => {
            let source = || if query.since.0 > 0 { OWNED } else { OWNED_SINCE_EVER };
            stages.iter().map(|stage| (source(), *stage..=*stage)).collect()
        }
    };
    let (first_key, last_key) = query.context.as_deref().and_then(context_millis).map_or((1, 0), keys_of);
    let start = query.start();
    let (snapshot, young) = snapshot_with(connection, owners, |young| young.of(&query.scope).to_vec())?;
    let (mut found, mut total) = (Vec::new(), 0);
    for entry in young.into_iter().filter(|_| query.context.is_none()) {
        let matches = |it: &Entry| stages.contains(&it.stage) && it.cursor.updated >= query.since;
        if let Some(entry) = as_it_stands(&snapshot, entry)?.filter(matches) {
            total += u64::from(query.with_total);
            found.extend((entry.cursor < start).then_some((entry.cursor, entry.key)));
        }
    }
    for (source, stages) in sources {
        let values = rusqlite::named_params! {
            ":owner": query.scope.owner, ":tenant": query.scope.tenant, ":agent": query.scope.agent,
            ":context": query.context, ":first_key": first_key, ":last_key": last_key,
            ":first_stage": stages.start(), ":last_stage": stages.end(), ":since": query.since.0,
            ":updated": start.updated.0, ":id": start.id.as_bytes(), ":limit": query.skipped() + query.limit,
        };
        let mut page = snapshot.prepare_cached(&source.page.replace(" DESC", query.direction()))?;
        for row in bind(&mut page, values)?.mapped(|row| <(i64, [u8; 16], i64)>::try_from(row)) {
            let (updated, id, key) = row?;
            found.push((Cursor { updated: Micros(updated), id: TaskId::from_bytes(id) }, key));
        }
        if query.with_total {
            let mut count = snapshot.prepare_cached(source.count)?;
            total += bind(&mut count, values)?.mapped(|row| row.get::<_, u64>(0)).sum::<rusqlite::Result<u64>>()?;
        }
    }
    found.sort_unstable();
    if query.oldest_first_from.is_none() {
        found.reverse();
    }
    let mut by_key = select_records(&snapshot, "key = ?")?;
    let records = found
        .iter()
        .skip(query.skipped())
        .take(query.limit)
        .filter_map(|(_, key)| by_key.query_row([key], record).optional().transpose());
    Ok(Page { records: records.collect::<rusqlite::Result<_>>()?, total })
}

/// A snapshot of the file, and something of the tasks that are young in it.
fn snapshot_with<'c, T>(
    connection: &'c mut Connection,
    owners: &Owners,
    look: impl FnOnce(&Young) -> T,
) -> Result<(Transaction<'c>, T)> {
    let (snapshot, young) = (connection.transaction()?, owners.lock());
    // It is the first read that fixes a snapshot.
    snapshot.prepare_cached("SELECT since FROM young")?.query_one([], |_| Ok(()))?;
    Ok((snapshot, look(&young)))
}

/// Memory can be one commit behind the snapshot, which matters for a task that can still change.
fn as_it_stands(snapshot: &Connection, mut entry: Entry) -> Result<Option<Entry>> {
    if Head::at_stage(entry.stage, 0).state.is_final() {
        return Ok(Some(entry));
    }
    let mut statement = snapshot.prepare_cached("SELECT stage, updated FROM tasks WHERE key = ?")?;
    let Some(head) = statement.query_one([entry.key], |row| row.try_into()).optional()? else { return Ok(None) };
    (entry.stage, entry.cursor.updated.0) = head;
    Ok(Some(entry))
}

pub(super) fn stored_bytes(connection: &mut Connection, owners: &Owners, scope: &Scope) -> Result<u64> {
    let (snapshot, young) = snapshot_with(connection, owners, |young| young.bytes_beside(scope))?;
    let condition = if scope.tenant.is_empty() { "tenant = '' AND owner = ?" } else { "tenant = ?" };
    let mut statement =
        snapshot.prepare_cached(&["SELECT ifnull(sum(bytes), 0) FROM tallies WHERE ", condition].concat())?;
    Ok((young + statement.query_one([scope.account()], |row| row.get::<_, i64>(0))?) as u64)
}

/// Runs a statement with those of `values` that it names.
fn bind<'s>(statement: &'s mut Statement, values: &[(&str, &dyn ToSql)]) -> rusqlite::Result<rusqlite::Rows<'s>> {
    for (name, value) in values {
        if let Some(index) = statement.parameter_index(name)? {
            statement.raw_bind_parameter(index, value)?;
        }
    }
    Ok(statement.raw_query())
}

pub(super) fn size(connection: &Connection) -> Result<u64> {
    Ok(connection
        .query_one("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size", [], |row| row.get(0))?)
}

pub(super) fn summary(connection: &Connection) -> Result<Summary> {
    let (format, bytes) = (connection.query_one("PRAGMA user_version", [], |row| row.get(0))?, size(connection)?);
    let mut statement = connection.prepare("SELECT stage, count(*) FROM tasks GROUP BY stage")?;
    let stages = statement.query_map([], |row| row.try_into())?.collect::<rusqlite::Result<Vec<_>>>()?;
    Ok(Summary::new(format, bytes, stages))
}
