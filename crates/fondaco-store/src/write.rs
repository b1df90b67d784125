//! Conditional writes.

use std::sync::Arc;

use fondaco_protocol::Micros;

use crate::{Head, Identity, Posting, Segment, TaskId};

/// Events to add to one task.
#[derive(Clone, Debug)]
pub struct Write {
    /// The task.
    pub task: Arc<Identity>,
    /// What must be true of its log.
    pub after: After,
    /// The events.
    pub events: Segment,
    /// Where they leave it.
    pub head: Head,
    /// Taken along with the write. If another message has it, nothing is written.
    pub claim: Option<Claim>,
    /// Whether they leave it waiting for a payment.
    pub is_offer: bool,
    /// A step of this task's payment. If it cannot be, the write is in conflict, though it may have taken its claim.
    pub posting: Option<Box<Posting>>,
    /// What the writer holds.
    pub lease: Lease,
    /// A random number, by which a store knows the write if it is given again.
    pub stamp: i64,
}

impl Write {
    pub(crate) fn holder(&self) -> Option<i64> {
        self.head.holder(self.lease).or(self.is_offer.then_some(-1))
    }
}

/// The condition of a [`Write`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum After {
    /// The task is new.
    Nothing,
    /// Its log has exactly this many events.
    Seq(u64),
    /// It is in no final state. A cancel needs no more, and so cannot be outrun by a busy agent.
    AnyOpenState,
}

/// What became of a [`Write`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is durable.
    Applied,
    /// Its condition did not hold.
    Conflict,
    /// This task has its claim.
    Duplicate(TaskId),
    /// Its lease has been revoked.
    Fenced,
}

/// The right to be the only message with a fingerprint, for a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// A hash that covers the scope and the message id.
    pub fingerprint: u64,
    /// When the fingerprint is free again.
    pub expires: Micros,
}

/// Names one life of one server. Tasks that are active under any other lease than a live one are orphans.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease(pub(crate) i64);

impl Lease {
    /// No server ever holds this one.
    pub(crate) const NOBODY: Self = Self(0);

    pub(crate) fn fresh() -> Self {
        Self(rand::random_range(1..i64::MAX))
    }
}
