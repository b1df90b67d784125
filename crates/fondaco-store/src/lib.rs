//! Durable storage for tasks. A store keeps logs and applies conditional writes; it decides nothing.

mod error;
mod id;
mod query;
mod record;
mod segment;
mod sqlite;
mod stored;
mod write;

use std::{fmt, path::PathBuf, str::FromStr, sync::Arc};

use async_trait::async_trait;
use fondaco_protocol::Micros;

pub use error::StoreError;
pub use id::{TaskId, short_hash, time_ordered_id};
pub use query::{Cursor, Page, Query, Span, Summary};
pub use record::{Head, Identity, Record, Scope};
pub use segment::{Entry, Segment};
pub use write::{After, Claim, Lease, Outcome, Write};

/// The result of a store operation.
pub type Result<T> = std::result::Result<T, StoreError>;

/// What every store does.
#[async_trait]
pub trait Store: Send + Sync {
    /// What this server holds its running turns under.
    fn lease(&self) -> Lease;

    /// Sets `claim` aside for `task` if it is certain, without I/O, that nobody has it. The write must follow.
    /// Otherwise only the outcome of the write tells.
    fn reserve(&self, claim: Claim, task: TaskId) -> bool;

    /// Applies each write whose condition holds, all in one durable transaction. No two may be for one task.
    async fn commit(&self, writes: Arc<Vec<Write>>) -> Result<Vec<Outcome>>;

    /// The task that holds the unexpired claim with this fingerprint.
    async fn claimant(&self, fingerprint: u64) -> Result<Option<TaskId>>;

    /// The task, if it exists in `scope`.
    async fn load(&self, scope: &Arc<Scope>, id: TaskId) -> Result<Option<Record>>;

    /// The next segments of `span` that are not in the task's record, with the number of each one's last event.
    /// It returns about half a megabyte at a time.
    async fn segments(&self, span: Span) -> Result<Vec<(u64, Segment)>>;

    /// A page of tasks, the most recently updated first.
    async fn list(&self, query: Query) -> Result<Page>;

    /// Queued and running tasks whose server is gone.
    async fn orphans(&self, limit: usize) -> Result<Vec<Record>>;

    /// Deletes expired claims, and some of the tasks that finished or paused before these times. Returns those tasks.
    async fn purge(&self, finished_before: Micros, paused_before: Micros) -> Result<Vec<TaskId>>;

    /// What the store holds.
    async fn summary(&self) -> Result<Summary>;

    /// Lets go of the store, so that another server can have it or its tasks at once.
    async fn close(&self);
}

/// Where a store is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    /// SQLite in memory. Nothing outlives the process.
    Memory,
    /// An SQLite file.
    File(PathBuf),
}

/// Who opens a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A server, which runs tasks. The store is created if it is missing.
    Server,
    /// An operator's command, which works beside a server or without one.
    Operator,
}

impl Location {
    /// Opens the store and brings its format up to date.
    pub async fn open(&self, access: Access) -> Result<Arc<dyn Store>> {
        match self {
            Self::Memory => Ok(Arc::new(sqlite::Sqlite::in_memory()?)),
            Self::File(path) => {
                let path = path.clone();
                let opened = tokio::task::spawn_blocking(move || sqlite::Sqlite::open(&path, access)).await;
                Ok(Arc::new(opened.map_err(|_| StoreError::Closed)??))
            }
        }
    }
}

impl FromStr for Location {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once("://") {
            Some((scheme, _)) => Err(StoreError::Location(format!("there is no {scheme}:// store"))),
            None if text.is_empty() => Err(StoreError::Location("the store's path is empty".into())),
            None if text == "memory" => Ok(Self::Memory),
            None => Ok(Self::File(text.into())),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => f.write_str("memory"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
