//! The embedded store: one file, one server, one writing thread.

mod api_keys;
mod balances;
mod checkpoint;
mod claims;
mod format;
mod ledger;
mod owners;
mod periods;
mod purge;
mod reads;
mod threads;
mod transfer;
mod webhooks;
mod writes;

use std::{
    fs::{File, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use async_trait::async_trait;
use fondaco_protocol::Micros;
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior, config::DbConfig};
use tokio::sync::mpsc::{Receiver, Sender};

use self::{balances::Funds, claims::Claims, owners::Owners, threads::Threads};
use crate::{
    Access, Census, Claim, Held, Item, Kept, Lease, Lookup, Mark, Move, News, Next, Outcome, Owner, Page, Period,
    Posting, Query, Record, Result, Scope, Segment, Span, Store, StoreError, StoredKey, Summary, TaskId, Webhook,
    Write,
};

/// Each page of a commit costs two system calls, and larger pages than this cost a lone commit more than they save.
const PAGE_BYTES: usize = 8 << 10;
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// With this many writes in one commit, the runtime has other work too.
const BUSY_COMMIT: usize = 8;
const KEYS_PER_MILLISECOND: i64 = 1 << 20;

/// The first and last key for tasks of this millisecond. A caller's id can hold any time, hence the saturation.
fn keys_of(millis: i64) -> (i64, i64) {
    let first = millis.saturating_mul(KEYS_PER_MILLISECOND);
    (first, first.saturating_add(KEYS_PER_MILLISECOND - 1))
}

fn begin(connection: &mut Connection) -> Result<Transaction<'_>> {
    Ok(connection.transaction_with_behavior(TransactionBehavior::Immediate)?)
}

fn connect(path: &Path) -> Result<Connection> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch(&format!(
        "PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = {};
         PRAGMA synchronous = FULL; PRAGMA fullfsync = ON",
        32 << 20
    ))?;
    keep_plans(&connection)?;
    Ok(connection)
}

/// Left to itself, SQLite plans a query again whenever a bound value might suit a partial index.
fn keep_plans(connection: &Connection) -> Result<()> {
    connection.set_prepared_statement_cache_capacity(64);
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(())
}

pub(crate) struct Sqlite {
    writer: Threads,
    readers: Threads,
    claims: Arc<Claims>,
    owners: Arc<Owners>,
    funds: Arc<Funds>,
    lease: Lease,
    /// With one server to a file, no orphan appears after the start.
    orphans_remain: AtomicBool,
    held: Mutex<Resources>,
}

/// What closing gives up.
#[derive(Default)]
struct Resources {
    pools: Vec<(Threads, Vec<JoinHandle<()>>)>,
    lock: Option<File>,
}

impl Resources {
    fn start(&mut self, name: &str, connections: Vec<Connection>) -> Result<Threads> {
        let (threads, handles) = Threads::start(name, connections)?;
        self.pools.push((threads.clone(), handles));
        Ok(threads)
    }
}

impl Drop for Resources {
    /// The writer was started first and goes last, so it folds the log into the file, and only then is the lock let go.
    fn drop(&mut self) {
        while let Some((threads, handles)) = self.pools.pop() {
            threads.stop();
            for handle in handles {
                let _ = handle.join();
            }
        }
    }
}

impl Sqlite {
    pub(crate) fn open(path: &Path, access: Access) -> Result<Self> {
        match access {
            Access::Server { .. } => format::create_private(path)?,
            Access::Operator if !path.try_exists()? => return Err(StoreError::Missing),
            Access::Operator => {}
        }
        let found = format::inspect(path)? as usize;
        match (found, access) {
            (0, Access::Operator) => return Err(StoreError::Missing),
            (0, _) => std::fs::set_permissions(path, Permissions::from_mode(0o600))?,
            _ => {}
        }
        let outdated = found < format::MIGRATIONS.len();
        let mut held = Resources::default();
        // The format must not change under an older server.
        held.lock = (access != Access::Operator || outdated).then(|| format::lock(path)).transpose()?;
        let mut connection = connect(path)?;
        if outdated {
            format::migrate(&mut connection, format::MIGRATIONS)?;
        }
        let memory = if access == Access::Operator {
            Default::default()
        } else {
            (Claims::load(&connection)?, Owners::load(&connection)?)
        };
        let writer = held.start("store-writer", vec![connection])?;
        checkpoint::schedule(&writer, held.start("store-checkpoint", vec![connect(path)?])?);
        let readers = thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8));
        let readers = held.start("store-reader", (0..readers).map(|_| connect(path)).collect::<Result<_>>()?)?;
        Ok(Self::new(writer, readers, memory, held))
    }

    pub(crate) fn in_memory() -> Result<Self> {
        let mut connection = Connection::open_in_memory()?;
        keep_plans(&connection)?;
        format::migrate(&mut connection, format::MIGRATIONS)?;
        let mut held = Resources::default();
        let thread = held.start("store", vec![connection])?;
        Ok(Self::new(thread.clone(), thread, Default::default(), held))
    }

    fn new(writer: Threads, readers: Threads, (claims, owners): (Claims, Owners), held: Resources) -> Self {
        let (claims, owners, lease) = (Arc::new(claims), Arc::new(owners), Lease::fresh());
        Self {
            writer,
            readers,
            claims,
            owners,
            funds: Arc::default(),
            lease,
            orphans_remain: AtomicBool::new(true),
            held: Mutex::new(held),
        }
    }
}

#[async_trait]
impl Store for Sqlite {
    fn lease(&self) -> Lease {
        self.lease
    }

    fn is_reachable(&self) -> bool {
        true
    }

    fn is_chief(&self) -> bool {
        true
    }

    fn reserve(&self, claim: Option<Claim>, task: TaskId) -> bool {
        claim.is_none_or(|claim| self.claims.reserve(claim, task))
    }

    fn reserve_funds(&self, task: TaskId, debit: &Move) -> bool {
        self.funds.promise(task, debit)
    }

    async fn commit(&self, writes: Arc<Vec<Write>>) -> Result<Vec<Outcome>> {
        let (claims, owners, funds) = (self.claims.clone(), self.owners.clone(), self.funds.clone());
        let is_busy = writes.len() >= BUSY_COMMIT;
        let outcomes = self.writer.run(move |connection| writes::commit(connection, &claims, &owners, &funds, &writes));
        // On a core that they share, the writer goes first, so that the runtime works while the disk does.
        if is_busy {
            thread::yield_now();
        }
        outcomes.await
    }

    async fn claimant(&self, fingerprint: u64) -> Result<Option<TaskId>> {
        // On the writer, since a reader could see a commit whose claims are not yet in memory.
        let claims = self.claims.clone();
        self.writer.run(move |connection| claims.claimant(connection, fingerprint)).await
    }

    async fn claim_once(&self, wanted: Vec<Claim>) -> Result<Vec<bool>> {
        let claims = self.claims.clone();
        self.writer.run(move |connection| writes::claim_once(connection, &claims, &wanted)).await
    }

    fn claim_ahead(&self, claim: Claim) -> Option<u64> {
        self.claims.take_ahead(claim)
    }

    async fn flush_claims(&self, through: u64) -> Result<()> {
        if self.claims.has_written(through) { Ok(()) } else { self.claim_once(Vec::new()).await.map(drop) }
    }

    async fn find(&self, id: TaskId) -> Result<Option<Record>> {
        self.readers.run(move |connection| reads::find(connection, id)).await
    }

    async fn stored_bytes(&self, scope: &Arc<Scope>) -> Result<u64> {
        let (owners, scope) = (self.owners.clone(), scope.clone());
        self.readers.run(move |connection| reads::stored_bytes(connection, &owners, &scope)).await
    }

    async fn segments(&self, span: Span) -> Result<Vec<(u64, Segment)>> {
        self.readers.run(move |connection| reads::segments(connection, span)).await
    }

    async fn list(&self, query: Query) -> Result<Page> {
        let owners = self.owners.clone();
        self.readers.run(move |connection| reads::list(connection, &owners, &query)).await
    }

    async fn news(&self) -> News {
        // There is no other server.
        std::future::pending().await
    }

    async fn lengths(&self, ids: Vec<TaskId>) -> Result<Vec<u64>> {
        self.readers
            .run(move |connection| {
                ids.iter().map(|id| Ok(reads::find(connection, *id)?.map_or(0, |task| task.seq))).collect()
            })
            .await
    }

    async fn scan(&self, mark: Mark, limit: usize) -> Result<(Vec<Record>, Mark)> {
        self.readers.run(move |connection| reads::scan(connection, mark, limit)).await
    }

    async fn tasks_made(&self, period: Period, limit: usize) -> Result<Vec<Record>> {
        self.readers.run(move |connection| periods::tasks(connection, period, limit)).await
    }

    async fn payments_made(&self, period: Period, limit: usize) -> Result<Vec<Posting>> {
        self.readers.run(move |connection| periods::payments(connection, period, limit)).await
    }

    async fn census(&self, kept: Kept, period: Period) -> Result<Census> {
        self.readers.run(move |connection| periods::census(connection, kept, period)).await
    }

    async fn orphans(&self, limit: usize) -> Result<Vec<Record>> {
        if !self.orphans_remain.load(Ordering::Relaxed) {
            return Ok(Vec::new());
        }
        let lease = self.lease;
        let orphans = self.readers.run(move |connection| reads::orphans(connection, lease, limit)).await?;
        self.orphans_remain.store(!orphans.is_empty(), Ordering::Relaxed);
        Ok(orphans)
    }

    async fn release_strays(&self, _running: Vec<TaskId>) -> Result<()> {
        // A file loses no commit while its server lives.
        Ok(())
    }

    async fn purge(&self, finished: Micros, paused: Micros, offered: Micros) -> Result<Vec<TaskId>> {
        let (claims, owners) = (self.claims.clone(), self.owners.clone());
        self.writer
            .run(move |connection| purge::expired(connection, &claims, &owners, [finished, paused, offered]))
            .await
    }

    async fn count_owned(&self, owner: Owner) -> Result<[u64; 2]> {
        self.readers.run(move |connection| purge::count_owned(connection, &owner)).await
    }

    async fn erase(&self, owner: Owner) -> Result<()> {
        self.writer.run(move |connection| purge::ask_to_erase(connection, &owner)).await
    }

    async fn erase_as_asked(&self) -> Result<Vec<TaskId>> {
        let owners = self.owners.clone();
        self.writer.run(move |connection| purge::erase_as_asked(connection, &owners)).await
    }

    async fn size(&self) -> Result<u64> {
        self.readers.run(|connection| reads::size(connection)).await
    }

    async fn put_webhook(&self, webhook: Webhook, most: usize) -> Result<bool> {
        self.writer.run(move |connection| webhooks::put(connection, &webhook, most)).await
    }

    async fn webhooks(&self, task: TaskId) -> Result<Vec<Webhook>> {
        self.readers.run(move |connection| webhooks::list(connection, task)).await
    }

    async fn delete_webhook(&self, task: TaskId, id: String) -> Result<()> {
        self.writer.run(move |connection| webhooks::delete(connection, task, &id)).await
    }

    async fn take_due_webhooks(&self, limit: usize, _also_held: bool) -> Result<Vec<Held>> {
        // Here an error means that nothing was taken.
        let lease = self.lease;
        self.writer.run(move |connection| webhooks::take_due(connection, lease, limit)).await
    }

    async fn record_webhook(&self, webhook: Webhook, next: Next) -> Result<bool> {
        let lease = self.lease;
        self.writer.run(move |connection| webhooks::record(connection, lease, &webhook, next)).await
    }

    async fn put_api_key(&self, hash: [u8; 32], grant: Option<String>) -> Result<()> {
        self.writer.run(move |connection| api_keys::put(connection, hash, grant)).await
    }

    async fn api_keys_since(&self, revision: i64) -> Result<Vec<StoredKey>> {
        self.readers.run(move |connection| api_keys::since(connection, revision)).await
    }

    async fn post(&self, postings: Vec<Posting>) -> Result<Vec<bool>> {
        let funds = self.funds.clone();
        self.writer.run(move |connection| ledger::post_all(connection, &funds, &postings)).await
    }

    async fn postings(&self, lookup: Lookup) -> Result<Vec<Posting>> {
        self.readers.run(move |connection| ledger::read(connection, &lookup)).await
    }

    async fn due_payments(&self) -> Result<Vec<(String, u32)>> {
        self.readers.run(|connection| ledger::due(connection)).await
    }

    async fn balances(&self, start: String) -> Result<Vec<(String, i128)>> {
        self.readers.run(move |connection| balances::starting_with(connection, &start)).await
    }

    async fn summary(&self) -> Result<Summary> {
        self.readers.run(|connection| reads::summary(connection)).await
    }

    async fn export(&self, items: Sender<Item>) -> Result<()> {
        self.readers.run(move |connection| transfer::export(connection, &items)).await
    }

    async fn import(&self, items: Receiver<Item>) -> Result<()> {
        self.writer.run(move |connection| transfer::import(connection, items)).await
    }

    async fn copied_at(&self) -> Result<Option<Micros>> {
        self.readers.run(|connection| transfer::copied_at(connection)).await
    }

    async fn forget_copying(&self) -> Result<()> {
        self.writer.run(|connection| Ok(connection.execute_batch("DELETE FROM copied")?)).await
    }

    async fn close(&self) {
        let held = std::mem::take(&mut *self.held.lock());
        let _ = tokio::task::spawn_blocking(move || drop(held)).await;
    }
}
