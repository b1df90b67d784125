//! Webhooks. A task's log is its outbox, so a webhook is only a place in that log and a time to go on from it.

use std::sync::Arc;

use fondaco_protocol::Micros;

use crate::{Scope, TaskId};

/// A webhook of a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Webhook {
    /// The task.
    pub task: TaskId,
    /// Unique within the task.
    pub id: String,
    /// Where and how to deliver, in a form of the engine's choosing.
    pub settings: Vec<u8>,
    /// A random number that changes with the settings.
    pub revision: i64,
    /// The last event that needs no more sending.
    pub delivered: u64,
    /// How often the next one has failed.
    pub failures: u32,
    /// When a server should take it up. It has no time while its task is at rest and all is delivered.
    pub due: Option<Micros>,
}

/// A webhook that this server now holds, and whose task's scope it is.
pub type Held = (Arc<Scope>, Webhook);

/// What a server does with a webhook as it records its progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Keeps it. But if its task is at rest and all is delivered, it is put aside until the task changes.
    Continue,
    /// Lets go of it until this time.
    RetryAt(Micros),
    /// Puts it aside with all that its task has so far passed over.
    GiveUp,
}

pub(crate) const WEBHOOK_COLUMNS: &str = "task, id, settings, revision, delivered, failures, due";
