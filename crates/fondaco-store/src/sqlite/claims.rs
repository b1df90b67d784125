//! Which messages and nonces have been seen lately.
//!
//! Fingerprints are random, so an index on them would dirty a page for every task. Instead the newest claims are
//! looked up in memory and appended to the file. When there are enough they become a *run*: rows that can be searched,
//! with a Bloom filter in memory that spares nearly every search.

use std::{collections::VecDeque, ops::RangeInclusive};

use fastbloom::BloomFilter;
use foldhash::HashMap;
use fondaco_protocol::Micros;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, params};

use crate::{Claim, Result, TaskId};

/// What fits in a hash table of 65,536 slots, with room for the commit that fills it.
const RUN_CLAIMS: usize = if cfg!(test) { 10 } else { 50_000 };
const RUNS_PER_FILTER: i64 = if cfg!(test) { 2 } else { 20 };
const FILTER_BITS: usize = if cfg!(test) { 256 } else { 16 << 20 };
/// 128 MiB, for 64 million claims. Past that, filters are merged, and more lookups go to the file.
const MOST_FILTERS: usize = if cfg!(test) { 3 } else { 64 };

#[derive(Clone, Copy)]
struct Holder {
    task: TaskId,
    expires: Micros,
}

struct Filter {
    runs: RangeInclusive<i64>,
    expires: Micros,
    fingerprints: BloomFilter,
}

#[derive(Default)]
struct Index {
    /// Promised to writes that are not yet committed.
    reserved: HashMap<u64, TaskId>,
    /// Reserved for no task, and to be written with whatever comes next. And how many such have been written.
    ahead: (Vec<(Claim, TaskId)>, u64),
    recent: HashMap<u64, Holder>,
    filters: VecDeque<Filter>,
}

#[derive(Default)]
pub(super) struct Claims(Mutex<Index>);

impl Claims {
    pub(super) fn load(connection: &Connection) -> Result<Self> {
        let mut index = Index::default();
        let mut statement = connection.prepare("SELECT claims FROM recent_claims ORDER BY rowid")?;
        for claims in statement.query_map([], |row| row.get::<_, Vec<u8>>(0))? {
            index.recent.extend(decode(&claims?));
        }
        let mut statement =
            connection.prepare("SELECT key >> 8, claims FROM claim_runs WHERE expires > ? ORDER BY key")?;
        for row in statement.query_map([Micros::now().0], |row| <(i64, Vec<u8>)>::try_from(row))? {
            let (run, claims) = row?;
            index.add_to_filter(run, decode(&claims));
        }
        Ok(Self(Mutex::new(index)))
    }

    /// Visits the claims that expire after `now`.
    pub(super) fn each_after(
        connection: &Connection,
        now: Micros,
        mut visit: impl FnMut(Claim, TaskId) -> Result<()>,
    ) -> Result<()> {
        let mut statement =
            connection.prepare("SELECT claims FROM claim_runs UNION ALL SELECT claims FROM recent_claims")?;
        for claims in statement.query_map([], |row| row.get::<_, Vec<u8>>(0))? {
            for (fingerprint, Holder { task, expires }) in decode(&claims?).filter(|(_, holder)| holder.expires > now) {
                visit(Claim { fingerprint, expires }, task)?;
            }
        }
        Ok(())
    }

    pub(super) fn reserve(&self, claim: Claim, task: TaskId) -> bool {
        self.0.lock().reserve(claim, task)
    }

    pub(super) fn take_ahead(&self, claim: Claim) -> Option<u64> {
        let (holder, mut index) = (nobody(), self.0.lock());
        // They pile up only while the file takes no writes.
        (index.ahead.0.len() < RUN_CLAIMS && index.reserve(claim, holder)).then(|| {
            index.ahead.0.push((claim, holder));
            index.ahead.1 + index.ahead.0.len() as u64
        })
    }

    pub(super) fn has_written(&self, through: u64) -> bool {
        self.0.lock().ahead.1 >= through
    }

    /// Reserves the claim for a write that is being applied, or says which task has it.
    pub(super) fn take(&self, connection: &Connection, claim: Claim, task: TaskId) -> Result<Option<TaskId>> {
        if self.0.lock().reserved.get(&claim.fingerprint) == Some(&task) {
            return Ok(None);
        }
        let committed = self.claimant(connection, claim.fingerprint)?;
        let reserved = || Some(*self.0.lock().reserved.entry(claim.fingerprint).or_insert(task));
        Ok(committed.or_else(|| reserved().filter(|holder| *holder != task)))
    }

    /// The task whose committed claim has this fingerprint.
    pub(super) fn claimant(&self, connection: &Connection, fingerprint: u64) -> Result<Option<TaskId>> {
        let (recent, runs) = {
            let index = self.0.lock();
            (index.recent.get(&fingerprint).copied(), index.runs_to_search(fingerprint))
        };
        let now = Micros::now();
        if let Some(holder) = recent {
            return Ok((holder.expires > now).then_some(holder.task));
        }
        let mut statement = connection.prepare_cached("SELECT claims FROM claim_runs WHERE key = ?")?;
        for run in runs {
            let claims: Option<Vec<u8>> =
                statement.query_one([row_key(run, fingerprint)], |row| row.get(0)).optional()?;
            let is_it = |(other, holder): &(u64, Holder)| *other == fingerprint && holder.expires > now;
            if let Some((_, holder)) = decode(&claims.unwrap_or_default()).find(is_it) {
                return Ok(Some(holder.task));
            }
        }
        Ok(None)
    }

    /// Writes the claims of a transaction, and those that were taken ahead. Returns how many of those there are.
    pub(super) fn write_with_ahead(&self, connection: &Connection, claims: &mut Vec<(Claim, TaskId)>) -> Result<usize> {
        let own = claims.len();
        claims.extend_from_slice(&self.0.lock().ahead.0);
        Self::write(connection, claims).map(|()| claims.len() - own)
    }

    /// Writes the claims of a transaction.
    pub(super) fn write(connection: &Connection, claims: &[(Claim, TaskId)]) -> Result<()> {
        let Some(expires) = claims.iter().map(|(claim, _)| claim.expires).max() else { return Ok(()) };
        let mut bytes = Vec::with_capacity(claims.len() * 32);
        for (claim, task) in claims {
            encode(&mut bytes, claim.fingerprint, Holder { task: *task, expires: claim.expires });
        }
        connection.prepare_cached("INSERT INTO recent_claims VALUES (?, ?)")?.execute(params![expires.0, bytes])?;
        Ok(())
    }

    /// Ends the reservations of a transaction, of which `committed` now hold, `ahead` of them taken ahead.
    pub(super) fn settle(
        &self,
        attempted: impl Iterator<Item = (Claim, TaskId)>,
        committed: &[(Claim, TaskId)],
        ahead: usize,
    ) {
        let mut index = self.0.lock();
        for (claim, task) in committed {
            index.recent.insert(claim.fingerprint, Holder { task: *task, expires: claim.expires });
        }
        index.ahead.1 += ahead as u64;
        for (claim, task) in attempted.chain(Vec::from_iter(index.ahead.0.drain(..ahead))) {
            if index.reserved.get(&claim.fingerprint) == Some(&task) {
                index.reserved.remove(&claim.fingerprint);
            }
        }
    }

    /// Turns the recent claims into a run, if there are enough. Only the writing thread calls this.
    pub(super) fn seal(&self, connection: &mut Connection) -> Result<()> {
        let claims: Vec<_> = match &self.0.lock().recent {
            recent if recent.len() < RUN_CLAIMS => return Ok(()),
            recent => recent.iter().map(|(fingerprint, holder)| (*fingerprint, *holder)).collect(),
        };
        let mut rows = vec![Vec::new(); 256];
        for (fingerprint, holder) in &claims {
            encode(&mut rows[row_key(0, *fingerprint) as usize], *fingerprint, *holder);
        }
        let expires = claims.iter().map(|(_, holder)| holder.expires.0).max();
        let transaction = super::begin(connection)?;
        let stored: i64 =
            transaction.query_one("SELECT ifnull(max(key) >> 8, 0) FROM claim_runs", [], |row| row.get(0))?;
        let run = 1 + self.0.lock().filters.back().map_or(stored, |filter| stored.max(*filter.runs.end()));
        for (byte, row) in (0..).zip(rows) {
            let mut insert = transaction.prepare_cached("INSERT INTO claim_runs VALUES (?, ?, ?)")?;
            insert.execute(params![run << 8 | byte, expires, row])?;
        }
        transaction.execute("DELETE FROM recent_claims", [])?;
        transaction.commit()?;
        let mut index = self.0.lock();
        index.add_to_filter(run, claims.into_iter());
        index.recent.clear();
        Ok(())
    }

    pub(super) fn expire(&self, connection: &Connection) -> Result<()> {
        let now = Micros::now();
        connection.execute("DELETE FROM recent_claims WHERE expires <= ?", [now.0])?;
        connection.execute(
            "DELETE FROM claim_runs
             WHERE key < ifnull((SELECT key FROM claim_runs WHERE expires > ? ORDER BY key LIMIT 1), 1 << 62)",
            [now.0],
        )?;
        let mut index = self.0.lock();
        index.recent.retain(|_, holder| holder.expires > now);
        index.filters.retain(|filter| filter.expires > now);
        Ok(())
    }
}

/// A holder for a claim of no task. Each needs its own, or the second of two alike would pass for the first.
pub(super) fn nobody() -> TaskId {
    TaskId::new(Micros(0))
}

impl Index {
    fn reserve(&mut self, claim: Claim, task: TaskId) -> bool {
        let free = !self.recent.contains_key(&claim.fingerprint) && self.runs_to_search(claim.fingerprint).is_empty();
        free && *self.reserved.entry(claim.fingerprint).or_insert(task) == task
    }

    fn runs_to_search(&self, fingerprint: u64) -> Vec<i64> {
        let suspects = self.filters.iter().filter(|filter| filter.fingerprints.contains_hash(fingerprint));
        suspects.flat_map(|filter| filter.runs.clone()).collect()
    }

    fn add_to_filter(&mut self, run: i64, claims: impl Iterator<Item = (u64, Holder)>) {
        if self.filters.back().is_none_or(|filter| run - filter.runs.start() >= RUNS_PER_FILTER) {
            if self.filters.len() == MOST_FILTERS {
                self.merge_two_filters();
            }
            let fingerprints = BloomFilter::with_num_bits(FILTER_BITS).seed(&0).hashes(6);
            self.filters.push_back(Filter { runs: run..=run, expires: Micros(0), fingerprints });
        }
        let filter = self.filters.back_mut().expect("one was there or has been added");
        filter.runs = *filter.runs.start()..=run;
        for (fingerprint, holder) in claims {
            filter.fingerprints.insert_hash(fingerprint);
            filter.expires = filter.expires.max(holder.expires);
        }
    }

    fn merge_two_filters(&mut self) {
        let span = |second: &usize| self.filters[*second].runs.end() - self.filters[second - 1].runs.start();
        let index = (1..self.filters.len()).min_by_key(span).expect("there are several");
        let second = self.filters.remove(index).expect("the index is in range");
        let first = &mut self.filters[index - 1];
        first.fingerprints.union(&second.fingerprints);
        first.runs = *first.runs.start()..=*second.runs.end();
        first.expires = first.expires.max(second.expires);
    }
}

fn row_key(run: i64, fingerprint: u64) -> i64 {
    run << 8 | (fingerprint >> 56) as i64
}

fn encode(bytes: &mut Vec<u8>, fingerprint: u64, holder: Holder) {
    bytes.extend(fingerprint.to_be_bytes());
    bytes.extend(holder.expires.0.to_be_bytes());
    bytes.extend(holder.task.as_bytes());
}

fn decode(bytes: &[u8]) -> impl Iterator<Item = (u64, Holder)> {
    bytes.as_chunks::<16>().0.as_chunks::<2>().0.iter().map(|[claim, task]| {
        let claim = u128::from_be_bytes(*claim);
        ((claim >> 64) as u64, Holder { task: TaskId::from_bytes(*task), expires: Micros(claim as i64) })
    })
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::{super::format, *};

    #[test]
    fn claims_hold_through_sealing_merging_expiry_and_reloading() {
        let mut connection = Connection::open_in_memory().unwrap();
        format::migrate(&mut connection, format::MIGRATIONS).unwrap();
        let (claims, mut random) = (Claims::default(), StdRng::seed_from_u64(1));
        let mut taken = Vec::new();
        for number in 0..255 {
            let expires = if number < 40 || number % 7 == 0 { Micros(1) } else { Micros(i64::MAX) };
            let (claim, task) = (Claim { fingerprint: random.random(), expires }, TaskId::new(Micros::now()));
            assert_eq!(claims.take(&connection, claim, task).unwrap(), None);
            Claims::write(&connection, &[(claim, task)]).unwrap();
            claims.settle([(claim, task)].into_iter(), &[(claim, task)], 0);
            claims.seal(&mut connection).unwrap();
            taken.push((claim, task));
        }
        claims.expire(&connection).unwrap();
        let runs: i64 = connection.query_one("SELECT count(*) / 256 FROM claim_runs", [], |row| row.get(0)).unwrap();
        assert_eq!(runs, 25 - 4);

        for claims in [claims, Claims::load(&connection).unwrap()] {
            assert!(claims.0.lock().filters.len() <= MOST_FILTERS && claims.0.lock().recent.len() < RUN_CLAIMS);
            for (claim, task) in &taken {
                let holder = (claim.expires > Micros(1)).then_some(*task);
                let rival = TaskId::new(Micros::now());
                assert!(holder.is_none() || !claims.reserve(*claim, rival));
                assert_eq!(claims.take(&connection, *claim, rival).unwrap(), holder);
            }
        }
    }
}
