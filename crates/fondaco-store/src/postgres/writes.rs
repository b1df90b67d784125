//! Changes to tasks.

use std::{collections::HashSet, time::Duration};

use fondaco_protocol::Micros;

use super::{
    ids_of, ledger,
    pool::{PATIENT, PROMPT, Pool},
};
use crate::{After, Claim, Lease, Outcome, Owner, Result, TaskId, Write, record::OPENING_BYTES};

/// How many tasks, or claims, one statement deletes.
const PURGE_ROWS: i64 = 1000;
const SLOWEST_BYTES_PER_SECOND: u64 = 2 << 20;

pub(super) async fn commit(pool: &Pool, writes: &[Write]) -> Result<Vec<Outcome>> {
    fn column<'a, T>(writes: &'a [Write], field: impl Fn(&'a Write) -> T) -> Vec<T> {
        writes.iter().map(field).collect()
    }

    let bytes: u64 = writes.iter().map(|write| write.events.bytes.len() as u64).sum();
    let after = |write: &Write| match write.after {
        After::Nothing => Some(0),
        After::Seq(seq) => Some(seq as i64),
        After::AnyOpenState => None,
    };
    let rows = pool
        .query(
            PROMPT + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND),
            include_str!("commit.sql"),
            &[
                &column(writes, |write| write.task.id.0),
                &column(writes, |write| &write.task.scope.agent),
                &column(writes, |write| &write.task.scope.tenant),
                &column(writes, |write| &write.task.scope.owner),
                &column(writes, |write| &*write.task.skill),
                &column(writes, |write| &write.task.context),
                &column(writes, |write| write.task.joined_its_context()),
                &column(writes, after),
                &column(writes, |write| write.events.count as i64),
                &column(writes, |write| write.events.has_story),
                &column(writes, |write| &write.events.bytes[..]),
                &column(writes, |write| write.head.stage()),
                &column(writes, |write| write.head.updated.0),
                &column(writes, |write| write.lease.0),
                &column(writes, |write| write.stamp),
                &column(writes, |write| write.claim.map(|claim| claim.fingerprint as i64)),
                &column(writes, |write| write.claim.map(|claim| claim.expires.0)),
                &Micros::now().0,
                &(OPENING_BYTES as i32),
                &column(writes, Write::holder),
                &ledger::to_rows(writes.iter().filter_map(|write| write.posting.as_deref())),
            ],
        )
        .await?;
    let outcomes = rows.iter().map(|row| match (row.get(0), row.get(1)) {
        (_, Some(holder)) => Outcome::Duplicate(TaskId(holder)),
        ("due" | "repeated", _) => Outcome::Applied,
        ("fenced", _) => Outcome::Fenced,
        _ => Outcome::Conflict,
    });
    let outcomes = Vec::from_iter(outcomes);
    // The statement takes a write's claim before it finds that the write's posting is refused.
    let refused =
        writes.iter().zip(&outcomes).filter(|(write, it)| write.posting.is_some() && **it == Outcome::Conflict);
    let (fingerprints, expiries): (Vec<_>, Vec<_>) =
        refused.filter_map(|(write, _)| write.claim).map(|it| (it.fingerprint as i64, it.expires.0)).unzip();
    if !fingerprints.is_empty() {
        let release =
            "DELETE FROM fondaco.claims WHERE (fingerprint, expires) IN (SELECT * FROM unnest($1::int8[], $2::int8[]))";
        // The commit stands, whatever becomes of this.
        let _ = pool.query(PROMPT, release, &[&fingerprints, &expiries]).await;
    }
    Ok(outcomes)
}

pub(super) async fn claim_once(pool: &Pool, claims: &[Claim]) -> Result<Vec<bool>> {
    let sql = "
        INSERT INTO fondaco.claims AS held
        SELECT DISTINCT ON (fingerprint) fingerprint, expires, '00000000-0000-0000-0000-000000000000'::uuid
        FROM unnest($1::int8[], $2::int8[]) given (fingerprint, expires) ORDER BY fingerprint
        ON CONFLICT (fingerprint) DO UPDATE SET expires = excluded.expires WHERE held.expires <= $3
        RETURNING fingerprint";
    let (fingerprints, expiries): (Vec<_>, Vec<_>) =
        claims.iter().map(|it| (it.fingerprint as i64, it.expires.0)).unzip();
    let rows = pool.query(PROMPT, sql, &[&fingerprints, &expiries, &Micros::now().0]).await?;
    let mut taken: HashSet<i64> = rows.iter().map(|row| row.get(0)).collect();
    Ok(fingerprints.iter().map(|fingerprint| taken.remove(fingerprint)).collect())
}

pub(super) async fn purge(pool: &Pool, lease: Lease, [finished, paused, offered]: [Micros; 3]) -> Result<Vec<TaskId>> {
    const EXPIRE: &str = "
        DELETE FROM fondaco.claims WHERE fingerprint = ANY (ARRAY(
            SELECT fingerprint FROM fondaco.claims WHERE expires <= $1 ORDER BY expires LIMIT $2 FOR UPDATE SKIP LOCKED
        )) AND EXISTS (SELECT FROM fondaco.leases WHERE id = $3) RETURNING true";

    let now = Micros::now().0;
    while pool.query(PATIENT, EXPIRE, &[&now, &PURGE_ROWS, &lease.0]).await?.len() as i64 == PURGE_ROWS {}
    let last_id = ids_of(finished.0 / 1000).1;
    let rows = pool
        .query(
            PATIENT,
            concat!(include_str!("purge.sql"), include_str!("delete.sql")),
            &[&paused.0, &last_id, &finished.0, &PURGE_ROWS, &lease.0, &offered.0],
        )
        .await?;
    Ok(rows.iter().map(|row| TaskId(row.get(0))).collect())
}

/// Whether a task may be erased. A paused one whose payment is open is needed to settle that.
pub(super) const IS_AT_REST: &str = "(stage >= 5 OR (stage >= 3 AND id NOT IN (SELECT task FROM fondaco.ledger WHERE due IS NOT NULL AND task IS NOT NULL)))";

pub(super) async fn erase(pool: &Pool, owner: &Owner) -> Result<()> {
    let sql = format!(
        "WITH chosen AS (
            SELECT id FROM fondaco.tasks WHERE owner <> '' AND tenant = $1 AND owner = $2 AND {IS_AT_REST}
            LIMIT $3 FOR UPDATE SKIP LOCKED
        ), {}",
        include_str!("delete.sql")
    );
    while pool.query(PATIENT, &sql, &[&owner.tenant, &owner.name, &PURGE_ROWS]).await?.len() as i64 == PURGE_ROWS {}
    Ok(())
}
