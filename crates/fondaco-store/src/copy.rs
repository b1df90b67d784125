//! From one store to another, of either kind.

use fondaco_protocol::Micros;
use tokio::sync::mpsc;

use crate::{Claim, Posting, Record, Result, Segment, Store, StoreError, StoredKey, TaskId, Webhook};

/// A piece of a store. An export gives all of one kind and then all of the next, in this order.
#[derive(Debug)]
pub enum Item {
    /// A task.
    Task(Record),
    /// A segment of a task, with the number of its last event.
    Segment(TaskId, u64, Segment),
    /// A claim, and the task that holds it.
    Claim(Claim, TaskId),
    /// A webhook.
    Webhook(Webhook),
    /// An API key.
    ApiKey(StoredKey),
    /// A payment.
    Posting(Posting),
    /// An account and its balance.
    Balance(String, i128),
    /// There is no more, and all is as of this time or later. An import that does not get this keeps nothing.
    End(Micros),
}

/// Copies what `from` holds at one moment into `to`, which must be empty: all of it or none.
pub async fn copy(from: &dyn Store, to: &dyn Store) -> Result<()> {
    let (sender, receiver) = mpsc::channel(32);
    // When one side fails, the other sees only that it has gone.
    match tokio::join!(from.export(sender), to.import(receiver)) {
        (Err(error), Err(StoreError::Closed)) => Err(error),
        (_, imported) => imported,
    }
}

impl From<mpsc::error::SendError<Item>> for StoreError {
    fn from(_: mpsc::error::SendError<Item>) -> Self {
        Self::Closed
    }
}
