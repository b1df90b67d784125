//! Each known owner's tasks: their order, their number and their size.
//!
//! An index that starts with the owner would dirty a page for every task once there are many owners. So a new task is
//! *young*: it is listed from memory, until it is filed along with many others of its owner. The file has only the key
//! from which on tasks may be young, and after a restart those are found again.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;
use fondaco_protocol::Micros;
use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, params};

use crate::{Cursor, Result, Scope, TaskId};

/// Tasks are filed after every so many new ones of any owner.
const FILING_PERIOD: u64 = if cfg!(test) { 8 } else { 2048 };
/// An owner with this many young tasks has them filed.
const WORTH_FILING: usize = if cfg!(test) { 3 } else { 64 };
/// So does one whose oldest is this many tasks back, which bounds the memory, and the search at a start.
const OLDEST_YOUNG: u64 = if cfg!(test) { 40 } else { 250_000 };

/// A task as lists see it.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) key: i64,
    pub(super) stage: i16,
    pub(super) cursor: Cursor,
    pub(super) bytes: i64,
}

/// What a transaction did to an owned task. Memory follows once that is committed.
pub(super) enum Change {
    Added(Entry),
    /// The entry's `bytes` are those that it gained.
    Moved(Entry),
    Removed(i64),
}

pub(super) type Changes = Vec<(Arc<Scope>, Change)>;

#[derive(Default)]
pub(super) struct Owners(Mutex<Young>);

#[derive(Default)]
pub(super) struct Young {
    /// By [`Scope::account`], and then by scope.
    accounts: HashMap<String, HashMap<Arc<Scope>, Brood>>,
    /// Each brood by when it began, the oldest first. One that has since been filed may still be here.
    by_age: VecDeque<(u64, Arc<Scope>)>,
    large: Vec<Arc<Scope>>,
    /// How many tasks have been made, and how many had been at the last filing.
    made: (u64, u64),
    /// As the file has it.
    since: Option<i64>,
}

/// The young tasks of one scope.
struct Brood {
    began: u64,
    entries: Vec<Entry>,
    first_key: i64,
}

/// The size of a row of `tasks` and of its segments.
pub(super) const TASK_BYTES: &str =
    "length(opening) + (SELECT ifnull(sum(length(events)), 0) FROM segments WHERE task = tasks.id)";

impl Owners {
    pub(super) fn load(connection: &Connection) -> Result<Self> {
        let mut young =
            Young { since: connection.query_one("SELECT since FROM young", [], |row| row.get(0))?, ..Young::default() };
        let mut statement = connection.prepare(&format!(
            "SELECT agent, tenant, owner, key, stage, updated, id, {TASK_BYTES} FROM tasks
             WHERE key >= ? AND owner <> '' AND NOT EXISTS (
                 SELECT 1 FROM owned WHERE (owned.tenant, owned.owner, owned.agent, owned.stage, owned.updated, owned.id)
                     = (tasks.tenant, tasks.owner, tasks.agent, tasks.stage, tasks.updated, tasks.id))"
        ))?;
        for row in statement.query_map([young.since], |row| row.try_into())? {
            let (agent, tenant, owner, key, stage, updated, id, bytes) = row?;
            let cursor = Cursor { updated: Micros(updated), id: TaskId::from_bytes(id) };
            young.made.0 += 1;
            young.apply(&Arc::new(Scope { agent, tenant, owner }), Change::Added(Entry { key, stage, cursor, bytes }));
        }
        Ok(Self(Mutex::new(young)))
    }

    /// A reader begins its snapshot before it lets go of this, so that it sees each task as young or as filed.
    pub(super) fn lock(&self) -> MutexGuard<'_, Young> {
        self.0.lock()
    }

    pub(super) fn is_young(&self, scope: &Scope, key: i64) -> bool {
        self.lock().of(scope).iter().rev().any(|entry| entry.key == key)
    }

    /// Notes in a transaction that it adds young tasks, the first with this key.
    pub(super) fn expect(&self, connection: &Connection, key: i64) -> Result<()> {
        if self.lock().since.is_none_or(|since| key < since) {
            connection.prepare_cached("UPDATE young SET since = min(ifnull(since, ?1), ?1)")?.execute([key])?;
        }
        Ok(())
    }

    /// `made` counts all the transaction's new tasks, owned or not.
    pub(super) fn committed(&self, changes: Changes, made: u64) {
        let mut young = self.lock();
        young.made.0 += made;
        changes.into_iter().for_each(|(scope, change)| young.apply(&scope, change));
    }

    /// Files the tasks that are due, if it is time to. Only the writing thread calls this.
    pub(super) fn file_due(&self, connection: &mut Connection) -> Result<()> {
        let mut young = self.lock();
        let Young { made: (made, at_last_filing), .. } = *young;
        if made - at_last_filing < FILING_PERIOD || young.since.is_none() {
            return Ok(());
        }
        young.made.1 = made;
        let old = young.by_age.iter().take_while(|(began, _)| made - began >= OLDEST_YOUNG);
        let old = old.filter_map(|(began, scope)| {
            Some((scope, young.brood(scope).filter(|it| it.began == *began)?.entries.len()))
        });
        // Many owners that began together must not all be filed in one long pause.
        let old = old.scan(0, |filed, (scope, tasks)| {
            (std::mem::replace(filed, *filed + tasks as u64) < 2 * (made - at_last_filing)).then_some(scope)
        });
        let mut due: Vec<_> = old.chain(&young.large).cloned().collect();
        due.sort_unstable();
        due.dedup();
        if due.is_empty() {
            return Ok(());
        }
        let transaction = super::begin(connection)?;
        for (scope, brood) in due.iter().filter_map(|scope| Some((scope, young.brood(scope)?))) {
            file(&transaction, scope, &brood.entries)?;
        }
        let remaining = young.accounts.values().flatten().filter(|(scope, _)| due.binary_search(scope).is_err());
        let since = remaining.map(|(_, brood)| brood.first_key).min();
        transaction.prepare_cached("UPDATE young SET since = ?")?.execute([since])?;
        transaction.commit()?;
        due.iter().for_each(|scope| young.forget(scope));
        young.large.clear();
        young.since = since;
        while young.by_age.front().is_some_and(|(began, scope)| young.brood(scope).is_none_or(|it| it.began != *began))
        {
            young.by_age.pop_front();
        }
        Ok(())
    }
}

impl Young {
    fn brood(&self, scope: &Scope) -> Option<&Brood> {
        self.accounts.get(scope.account())?.get(scope)
    }

    pub(super) fn of(&self, scope: &Scope) -> &[Entry] {
        self.brood(scope).map_or(&[], |brood| &brood.entries)
    }

    /// The size of the young tasks that count towards the same account as `scope`'s.
    pub(super) fn bytes_beside(&self, scope: &Scope) -> i64 {
        let broods = self.accounts.get(scope.account()).into_iter().flatten().filter(|it| it.0.tenant == scope.tenant);
        broods.flat_map(|(_, brood)| &brood.entries).map(|entry| entry.bytes).sum()
    }

    fn apply(&mut self, scope: &Arc<Scope>, change: Change) {
        let broods = match self.accounts.get_mut(scope.account()) {
            Some(broods) => broods,
            None => self.accounts.entry(scope.account().into()).or_default(),
        };
        let brood = broods.entry(scope.clone()).or_insert_with(|| {
            self.by_age.push_back((self.made.0, scope.clone()));
            Brood { began: self.made.0, entries: Vec::new(), first_key: i64::MAX }
        });
        match change {
            Change::Added(entry) => {
                brood.first_key = brood.first_key.min(entry.key);
                self.since = Some(self.since.map_or(entry.key, |since| since.min(entry.key)));
                brood.entries.push(entry);
                self.large.extend((brood.entries.len() == WORTH_FILING).then(|| scope.clone()));
            }
            Change::Moved(moved) => {
                if let Some(entry) = brood.entries.iter_mut().rfind(|entry| entry.key == moved.key) {
                    *entry = Entry { bytes: entry.bytes + moved.bytes, ..moved };
                }
            }
            Change::Removed(key) => brood.entries.retain(|entry| entry.key != key),
        }
    }

    fn forget(&mut self, scope: &Scope) {
        if let Some(broods) = self.accounts.get_mut(scope.account()) {
            broods.remove(scope);
            if broods.is_empty() {
                self.accounts.remove(scope.account());
            }
        }
    }
}

/// Adds tasks to the index and to the tallies.
pub(super) fn file(connection: &Connection, scope: &Scope, entries: &[Entry]) -> Result<()> {
    let mut insert = connection.prepare_cached("INSERT INTO owned VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    let mut by_stage = [(0, 0); 10];
    for Entry { key, stage, cursor: Cursor { updated, id }, bytes } in entries {
        insert.execute(params![scope.tenant, scope.owner, scope.agent, stage, updated.0, id.as_bytes(), key])?;
        let (tasks, sum) = &mut by_stage[*stage as usize];
        (*tasks, *sum) = (*tasks + 1, *sum + bytes);
    }
    (0..)
        .zip(by_stage)
        .filter(|it| it.1.0 > 0)
        .try_for_each(|(stage, (tasks, bytes))| tally(connection, scope, stage, tasks, bytes))
}

/// Takes a filed task out of the index, and its `bytes` out of the tallies.
pub(super) fn unfile(connection: &Connection, scope: &Scope, entry: Entry) -> Result<()> {
    let Entry { stage, cursor: Cursor { updated, id }, bytes, .. } = entry;
    let sql = "DELETE FROM owned WHERE (tenant, owner, agent, stage, updated, id) = (?, ?, ?, ?, ?, ?)";
    connection.prepare_cached(sql)?.execute(params![
        scope.tenant,
        scope.owner,
        scope.agent,
        stage,
        updated.0,
        id.as_bytes()
    ])?;
    tally(connection, scope, stage, -1, -bytes)
}

/// A task's bytes stay with the stage at which they were added, so only their sum over all stages means anything.
pub(super) fn tally(connection: &Connection, scope: &Scope, stage: i16, tasks: i64, bytes: i64) -> Result<()> {
    let sql = "INSERT INTO tallies VALUES (?1, ?2, ?3, ?4, ?5, ?6)
               ON CONFLICT DO UPDATE SET tasks = tasks + ?5, bytes = bytes + ?6";
    connection.prepare_cached(sql)?.execute(params![scope.tenant, scope.owner, scope.agent, stage, tasks, bytes])?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use fondaco_protocol::{Event, TaskState};
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::{
        super::{claims::Claims, format, reads, writes},
        *,
    };
    use crate::{After, Head, Identity, Lease, Query, Segment, Write};

    #[test]
    fn lists_and_sizes_are_those_of_the_rows_through_filing_purging_and_reloading() {
        let mut connection = Connection::open_in_memory().unwrap();
        format::migrate(&mut connection, format::MIGRATIONS).unwrap();
        let (claims, mut owners, mut random) = (Claims::default(), Owners::default(), StdRng::seed_from_u64(1));
        let scope = |n: u32| Scope {
            agent: "a".into(),
            tenant: ["", "1", "t"][n as usize % 3].into(),
            owner: format!("{}", n / 3),
        };
        let (mut tasks, start) = (Vec::<Arc<Identity>>::new(), Micros::now().0);
        for step in 0..1500 {
            let now = Micros(start + step * 1000);
            let state =
                *[TaskState::Working, TaskState::InputRequired, TaskState::Completed].choose(&mut random).unwrap();
            let mut events = Segment::default();
            events.push(&Event::status(state, Some("x".repeat(random.random_range(0..3000)).into())));
            let (task, after) = match tasks.choose(&mut random).cloned().filter(|_| random.random_bool(0.5)) {
                Some(task) => (task, After::AnyOpenState),
                None => {
                    // Some owners are far busier than others, and a clock can go back.
                    let scope = Arc::new(scope(random.random_range(0..30_u32).min(random.random_range(0..30))));
                    let id = TaskId::new(Micros(now.0 - random.random_range(0..50_000)));
                    tasks.push(Arc::new(Identity { id, scope, skill: "s".into(), context: "c".into() }));
                    (tasks.last().unwrap().clone(), After::Nothing)
                }
            };
            let head = Head { state, replied: false, updated: now };
            let write = Write {
                task,
                after,
                events,
                head,
                claim: None,
                is_offer: false,
                posting: None,
                lease: Lease::NOBODY,
                stamp: 0,
            };
            writes::commit(&mut connection, &claims, &owners, &Default::default(), &[write]).unwrap();
            match step % 100 {
                33 => drop(
                    super::super::purge::expired(
                        &mut connection,
                        &claims,
                        &owners,
                        [20_000, 90_000, 0].map(|age| Micros(now.0 - age)),
                    )
                    .unwrap(),
                ),
                77 => owners = Owners::load(&connection).unwrap(),
                _ => {}
            }

            let scope = Arc::new(scope(random.random_range(0..30)));
            let sql = "SELECT id FROM tasks WHERE tenant = ? AND owner = ? ORDER BY updated DESC";
            let ids = |row: &rusqlite::Row| row.get(0).map(TaskId::from_bytes);
            let expected: Vec<_> = connection
                .prepare(sql)
                .unwrap()
                .query_map([&scope.tenant, &scope.owner], ids)
                .unwrap()
                .flatten()
                .collect();
            let query = Query { scope: scope.clone(), limit: 5, with_total: true, ..Query::default() };
            let page = reads::list(&mut connection, &owners, &query).unwrap();
            assert_eq!(page.total as usize, expected.len());
            assert!(page.records.iter().map(|record| record.identity.id).eq(expected.into_iter().take(5)));
            let sql = format!(
                "SELECT ifnull(sum({TASK_BYTES}), 0) FROM tasks WHERE tenant = ?1 AND (?1 <> '' OR owner = ?2)"
            );
            let bytes: u64 = connection.query_one(&sql, [&scope.tenant, &scope.owner], |row| row.get(0)).unwrap();
            assert_eq!(reads::stored_bytes(&mut connection, &owners, &scope).unwrap(), bytes);
        }
        let filed: usize = connection.query_one("SELECT count(*) FROM owned", [], |row| row.get(0)).unwrap();
        let young: usize = owners.lock().accounts.values().flatten().map(|(_, brood)| brood.entries.len()).sum();
        assert!(filed > 50 && (1..100).contains(&young), "{filed} {young}");
    }
}
