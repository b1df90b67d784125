//! Durable storage for tasks. A store keeps logs and applies conditional writes; it decides nothing.

mod api_key;
mod copy;
mod error;
mod id;
mod ledger;
mod location;
mod period;
#[cfg(feature = "postgres")]
mod postgres;
mod query;
mod record;
mod segment;
mod sqlite;
mod stored;
mod webhook;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use fondaco_protocol::Micros;
use tokio::sync::mpsc::{Receiver, Sender};

pub use api_key::StoredKey;
pub use copy::{Item, copy};
pub use error::StoreError;
pub use id::{TaskId, short_hash, time_ordered_id};
pub use ledger::{Lookup, Move, Posting};
pub use location::{Access, Location};
pub use period::{Census, Kept, Period};
#[cfg(feature = "postgres")]
pub use postgres::Address;
pub use query::{Cursor, Mark, News, Page, Query, Span, Summary};
pub use record::{Head, Identity, Owner, Record, Scope};
pub use segment::{Entry, Segment};
pub use webhook::{Held, Next, Webhook};
pub use write::{After, Claim, Lease, Outcome, Write};

/// The result of a store operation.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// What every store does.
#[async_trait]
pub trait Store: Send + Sync {
    /// What this server holds its running turns under.
    fn lease(&self) -> Lease;

    /// Whether the store was there when it was last tried.
    fn is_reachable(&self) -> bool;

    /// Whether the work that only one server should do is this one's.
    fn is_chief(&self) -> bool;

    /// Whether a write that creates `task` is certain, without I/O, to get its claim, which is then set aside for it.
    /// The write must follow. Otherwise only its outcome tells.
    fn reserve(&self, claim: Option<Claim>, task: TaskId) -> bool;

    /// The same for that write's one move, which takes from a balance.
    fn reserve_funds(&self, _task: TaskId, _debit: &Move) -> bool {
        false
    }

    /// Applies each write whose condition holds, all in one durable transaction. No two may be for one task.
    ///
    /// After [`StoreError::Unsure`], give the same writes again: none is applied twice.
    /// With no writes, it finds out whether the store would take some.
    async fn commit(&self, writes: Arc<Vec<Write>>) -> Result<Vec<Outcome>>;

    /// The task that holds the unexpired claim with this fingerprint.
    async fn claimant(&self, fingerprint: u64) -> Result<Option<TaskId>>;

    /// Takes claims that belong to no task, in one durable transaction, and says of each whether it was free.
    async fn claim_once(&self, claims: Vec<Claim>) -> Result<Vec<bool>>;

    /// Takes such a claim at once, if it is certain without I/O to be free. It is durable with the next commit, and at
    /// the latest once [`flush_claims`](Self::flush_claims) has been given the number that this returns.
    fn claim_ahead(&self, _claim: Claim) -> Option<u64> {
        None
    }

    /// Makes the claims up to this one durable, unless they are.
    async fn flush_claims(&self, _through: u64) -> Result<()> {
        Ok(())
    }

    /// The task, whoever's it is.
    async fn find(&self, id: TaskId) -> Result<Option<Record>>;

    /// The task, if it exists in `scope`.
    async fn load(&self, scope: &Arc<Scope>, id: TaskId) -> Result<Option<Record>> {
        Ok(self.find(id).await?.filter(|record| record.identity.scope == *scope))
    }

    /// The size of the logs of `scope`'s tenant, or of its owner if it has no tenant, over all agents.
    async fn stored_bytes(&self, scope: &Arc<Scope>) -> Result<u64>;

    /// The next segments of `span` that are not in the task's record, with the number of each one's last event.
    /// It returns about half a megabyte at a time.
    async fn segments(&self, span: Span) -> Result<Vec<(u64, Segment)>>;

    /// A page of tasks, the most recently updated first.
    async fn list(&self, query: Query) -> Result<Page>;

    /// Up to `limit` tasks of any scope that come after `mark`, about in the order that they were made, and the mark
    /// of the last.
    async fn scan(&self, mark: Mark, limit: usize) -> Result<(Vec<Record>, Mark)>;

    /// The newest `limit` tasks of any scope that were made in `period`, the newest millisecond first.
    async fn tasks_made(&self, period: Period, limit: usize) -> Result<Vec<Record>>;

    /// The same for payments, by their microseconds.
    async fn payments_made(&self, period: Period, limit: usize) -> Result<Vec<Posting>>;

    /// Counts what was made in `period`, and its changes.
    async fn census(&self, kept: Kept, period: Period) -> Result<Census>;

    /// Waits for a reason to think that another server has changed tasks.
    async fn news(&self) -> News;

    /// How many events each of these tasks has, or 0 if it is gone.
    async fn lengths(&self, ids: Vec<TaskId>) -> Result<Vec<u64>>;

    /// Queued and running tasks whose server is gone, the oldest first.
    async fn orphans(&self, limit: usize) -> Result<Vec<Record>>;

    /// Lets go of the tasks that this server holds but is not `running`, which a failover that loses commits can leave.
    /// It takes two calls, some time apart.
    async fn release_strays(&self, running: Vec<TaskId>) -> Result<()>;

    /// Deletes expired claims, and some of the tasks that finished, paused or made an offer before these times.
    /// Returns those tasks. Of servers that share a store, only one does this.
    async fn purge(
        &self,
        finished_before: Micros,
        paused_before: Micros,
        offered_before: Micros,
    ) -> Result<Vec<TaskId>>;

    /// How many tasks an owner has, over all agents: those that are queued or running, and the others.
    async fn count_owned(&self, owner: Owner) -> Result<[u64; 2]>;

    /// Sets about deleting the owner's tasks that are not queued or running. Call it until they are gone.
    ///
    /// Where a server keeps a part of the store in memory, an operator only leaves word for it.
    async fn erase(&self, owner: Owner) -> Result<()>;

    /// Deletes some of the tasks that an operator has left word of, and returns them.
    async fn erase_as_asked(&self) -> Result<Vec<TaskId>> {
        Ok(Vec::new())
    }

    /// Adds a webhook, unless its task is gone or has `most` others. If it has one of this id, only the settings change.
    async fn put_webhook(&self, webhook: Webhook, most: usize) -> Result<bool>;

    /// A task's webhooks, by id.
    async fn webhooks(&self, task: TaskId) -> Result<Vec<Webhook>>;

    /// Removes a webhook, if it is there.
    async fn delete_webhook(&self, task: TaskId, id: String) -> Result<()>;

    /// Takes webhooks that are due and that no live server holds. After an error, ask with `also_held` for those that
    /// may have been taken unknown to you.
    async fn take_due_webhooks(&self, limit: usize, also_held: bool) -> Result<Vec<Held>>;

    /// Records how far a webhook that this server holds has got, and says whether it still holds it.
    async fn record_webhook(&self, webhook: Webhook, next: Next) -> Result<bool>;

    /// Adds the API key with this hash, or with no grant revokes it.
    async fn put_api_key(&self, hash: [u8; 32], grant: Option<String>) -> Result<()>;

    /// The API keys of this revision and later, in their order.
    async fn api_keys_since(&self, revision: i64) -> Result<Vec<StoredKey>>;

    /// Applies each posting that it can, in one durable transaction, and says of each whether it did.
    async fn post(&self, postings: Vec<Posting>) -> Result<Vec<bool>>;

    /// The latest steps of some payments.
    async fn postings(&self, lookup: Lookup) -> Result<Vec<Posting>>;

    /// The payments that are due, with their steps, the oldest first.
    async fn due_payments(&self) -> Result<Vec<(String, u32)>>;

    /// The balances whose accounts start with this, in their order.
    async fn balances(&self, start: String) -> Result<Vec<(String, i128)>>;

    /// Its size in bytes.
    async fn size(&self) -> Result<u64>;

    /// What the store holds.
    async fn summary(&self) -> Result<Summary>;

    /// Sends all that the store holds at one moment.
    async fn export(&self, items: Sender<Item>) -> Result<()>;

    /// Takes in an export, if the store is empty. Open the store again before serving it.
    async fn import(&self, items: Receiver<Item>) -> Result<()>;

    /// If the store is a copy that may lack payments, the time from which on it may.
    async fn copied_at(&self) -> Result<Option<Micros>>;

    /// Notes that it lacks none.
    async fn forget_copying(&self) -> Result<()>;

    /// Lets go of the store, so that another server can have it or its tasks at once.
    async fn close(&self);
}
