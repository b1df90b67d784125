//! Questions about tasks.

use std::sync::Arc;

use fondaco_protocol::Micros;
use tokio_postgres::{Row, types::ToSql};
use uuid::Uuid;

use super::{
    ids_of,
    pool::{PATIENT, PROMPT, Pool},
    writes::IS_AT_REST,
};
use crate::{
    Head, Identity, Mark, Owner, Page, Query, Record, Result, Scope, Segment, Span, Summary, TaskId,
    record::{RECORD_COLUMNS, context_millis},
    segment::READ_BYTES,
};

pub(super) fn record(row: &Row) -> Record {
    let scope = Arc::new(Scope { agent: row.get(1), tenant: row.get(2), owner: row.get(3) });
    Record {
        identity: Identity { id: TaskId(row.get(0)), scope, skill: row.get::<_, &str>(4).into(), context: row.get(5) },
        head: Head::at_stage(row.get(6), row.get(7)),
        seq: number(row, 8),
        opening: Segment::stored(row.get(10), number(row, 9)),
    }
}

pub(super) fn number(row: &Row, column: usize) -> u64 {
    row.get::<_, i64>(column) as u64
}

pub(super) async fn find(pool: &Pool, id: TaskId) -> Result<Option<Record>> {
    let rows =
        pool.query(PROMPT, &format!("SELECT {RECORD_COLUMNS} FROM fondaco.tasks WHERE id = $1"), &[&id.0]).await?;
    Ok(rows.first().map(record))
}

pub(super) async fn stored_bytes(pool: &Pool, scope: &Scope) -> Result<u64> {
    let condition = if scope.tenant.is_empty() { "tenant = '' AND owner = $1" } else { "tenant = $1" };
    let sql = ["SELECT coalesce(sum(bytes), 0)::int8 FROM fondaco.tallies WHERE ", condition].concat();
    Ok(pool.query(PROMPT, &sql, &[&scope.account()]).await?.first().map_or(0, |row| number(row, 0)))
}

pub(super) async fn orphans(pool: &Pool, limit: usize) -> Result<Vec<Record>> {
    let sql = format!(
        "SELECT {RECORD_COLUMNS} FROM fondaco.tasks
         WHERE stage < 3 AND holder <> ALL (ARRAY(SELECT id FROM fondaco.leases)) ORDER BY updated LIMIT $1"
    );
    Ok(pool.query(PATIENT, &sql, &[&(limit as i64)]).await?.iter().map(record).collect())
}

pub(super) async fn scan(pool: &Pool, mark: Mark, limit: usize) -> Result<(Vec<Record>, Mark)> {
    let sql = format!("SELECT {RECORD_COLUMNS} FROM fondaco.tasks WHERE id > $1 ORDER BY id LIMIT $2");
    let records = Vec::from_iter(
        pool.query(PATIENT, &sql, &[&Uuid::from_u128(mark.0), &(limit as i64)]).await?.iter().map(record),
    );
    let last = records.last().map_or(mark, |last| Mark(last.identity.id.0.as_u128()));
    Ok((records, last))
}

pub(super) async fn lengths(pool: &Pool, ids: &[TaskId]) -> Result<Vec<u64>> {
    let sql = "SELECT coalesce((SELECT seq FROM fondaco.tasks WHERE id = given.id), 0)
               FROM unnest($1::uuid[]) WITH ORDINALITY given (id, position) ORDER BY position";
    let ids: Vec<_> = ids.iter().map(|id| id.0).collect();
    Ok(pool.query(PROMPT, sql, &[&ids]).await?.iter().map(|row| number(row, 0)).collect())
}

pub(super) async fn claimant(pool: &Pool, fingerprint: u64) -> Result<Option<TaskId>> {
    let sql = "SELECT task FROM fondaco.claims WHERE fingerprint = $1 AND expires > $2";
    Ok(pool.query(PROMPT, sql, &[&(fingerprint as i64), &Micros::now().0]).await?.first().map(|row| TaskId(row.get(0))))
}

pub(super) async fn segments(pool: &Pool, span: Span) -> Result<Vec<(u64, Segment)>> {
    // A value's length is known without fetching it, so the large ones past the budget are never read.
    let sql = "
        SELECT last_seq, count, events FROM (
            SELECT *, sum(length(events)) OVER (ORDER BY last_seq ROWS UNBOUNDED PRECEDING) - length(events) AS bytes_before
            FROM (
                SELECT * FROM fondaco.segments WHERE task = $1 AND last_seq > $2 AND ($4 OR has_story)
                ORDER BY last_seq LIMIT 512
            ) next
        ) weighed WHERE bytes_before < $5 AND last_seq - count < $3 ORDER BY last_seq";
    let (after, through, budget) = (span.after as i64, span.through as i64, READ_BYTES as i64);
    let rows = pool.query(PATIENT, sql, &[&span.id.0, &after, &through, &span.with_outputs, &budget]).await?;
    Ok(rows.iter().map(|row| (number(row, 0), Segment::stored(row.get(2), number(row, 1)))).collect())
}

pub(super) async fn list(pool: &Pool, query: &Query) -> Result<Page> {
    const MATCHES: &str = "owner = $1 AND tenant = $2 AND agent = $3 AND updated >= $4";
    const IN_CONTEXT: &str = "stage = ANY ($5) AND context = $6";

    let (Query { scope, since, context, .. }, stages, start) = (query, query.stages(), query.start());
    let (first_id, last_id) = context.as_deref().and_then(context_millis).map_or((Uuid::max(), Uuid::nil()), ids_of);
    let mut filter: Vec<&(dyn ToSql + Sync)> = vec![&scope.owner, &scope.tenant, &scope.agent, &since.0, &stages];
    // Each source is the tasks that one index leads to, in the order of the list.
    let (each_stage, sources) = match context {
        Some(context) => {
            filter.extend([context as &(dyn ToSql + Sync), &first_id, &last_id]);
            (
                "",
                vec![
                    format!("{IN_CONTEXT} AND NOT joined AND id BETWEEN $7 AND $8"),
                    format!("{IN_CONTEXT} AND joined"),
                ],
            )
        }
        None => ("unnest($5::int2[]) wanted, LATERAL", vec!["owner <> '' AND stage = wanted::int2".into()]),
    };
    let from_sources = |columns: &str, rest: &str| {
        let select = |source| format!("(SELECT {columns} FROM fondaco.tasks WHERE {MATCHES} AND {source} {rest})");
        format!("{each_stage} ({}) found", sources.iter().map(select).collect::<Vec<_>>().join(" UNION ALL "))
    };
    // OFFSET keeps the planner from merging the sources into one scan of all of the owner's tasks.
    let count = match context.is_none() && since.0 <= 0 {
        true => "SELECT coalesce(sum(tasks), 0)::int8 FROM fondaco.tallies
                 WHERE owner = $1 AND tenant = $2 AND agent = $3 AND $4::int8 <= 0 AND stage = ANY ($5)"
            .into(),
        false => format!("SELECT count(*) FROM {}", from_sources("true", "OFFSET 0")),
    };
    let [updated, id, limit] = [1, 2, 3].map(|further| filter.len() + further);
    let order = format!("ORDER BY updated{0}, id{0} LIMIT ${limit}", query.direction());
    let found = from_sources(RECORD_COLUMNS, &format!("AND (updated, id) < (${updated}, ${id}) {order}"));
    let page_size = (query.skipped() + query.limit) as i64;
    let values = [&filter[..], &[&start.updated.0, &start.id.0, &page_size]].concat();

    let rows = pool.query(PATIENT, &format!("SELECT found.* FROM {found} {order}"), &values).await?;
    let total = if query.with_total { number(&pool.query(PATIENT, &count, &filter).await?[0], 0) } else { 0 };
    Ok(Page { records: rows.iter().skip(query.skipped()).map(record).collect(), total })
}

pub(super) async fn count_owned(pool: &Pool, owner: &Owner) -> Result<[u64; 2]> {
    let sql = format!(
        "SELECT count(*) FILTER (WHERE NOT {IS_AT_REST}), count(*) FILTER (WHERE {IS_AT_REST}) FROM fondaco.tasks
        WHERE owner <> '' AND tenant = $1 AND owner = $2"
    );
    let row = &pool.query(PATIENT, &sql, &[&owner.tenant, &owner.name]).await?[0];
    Ok([number(row, 0), number(row, 1)])
}

pub(super) async fn size(pool: &Pool) -> Result<u64> {
    let sql = "SELECT sum(pg_total_relation_size(oid))::int8 FROM pg_class WHERE relnamespace = 'fondaco'::regnamespace AND relkind = 'r'";
    Ok(number(&pool.query(PATIENT, sql, &[]).await?[0], 0))
}

pub(super) async fn summary(pool: &Pool) -> Result<Summary> {
    let row = &pool.query(PATIENT, "SELECT version::int8 FROM fondaco.format", &[]).await?[0];
    let stages = pool.query(PATIENT, "SELECT stage, count(*) FROM fondaco.tasks GROUP BY stage", &[]).await?;
    Ok(Summary::new(number(row, 0) as u32, size(pool).await?, stages.iter().map(|row| (row.get(0), number(row, 1)))))
}
