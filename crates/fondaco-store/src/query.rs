//! What can be asked of a store.

use std::{collections::BTreeMap, sync::Arc};

use fondaco_protocol::{Micros, TaskState};
use uuid::Uuid;

use crate::{
    Head, Record, Scope, TaskId,
    record::{REPLIED, stage_of},
};

/// Which tasks to list.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Whose. An anonymous scope has tasks only by context.
    pub scope: Arc<Scope>,
    /// Only of this conversation.
    pub context: Option<String>,
    /// Only in one of these states, if any is named.
    pub states: Vec<TaskState>,
    /// Only those updated at this time or later.
    pub since: Micros,
    /// Only those that come after this one in the list.
    pub after: Option<Cursor>,
    /// Turns the list round, and leaves out this many of its first. It does not go with `after`.
    pub oldest_first_from: Option<usize>,
    /// How many at most.
    pub limit: usize,
    /// Whether direct replies count as tasks.
    pub with_replies: bool,
    /// Whether to count all that match.
    pub with_total: bool,
}

impl Query {
    pub(crate) fn stages(&self) -> Vec<i16> {
        let is_wanted = |stage: &i16| match &self.states[..] {
            [] => *stage < REPLIED || self.with_replies,
            states => states.iter().any(|state| stage_of(*state) == *stage),
        };
        (1..=REPLIED).filter(is_wanted).collect()
    }

    /// `ORDER BY` with this after each column gives the list's order.
    pub(crate) fn direction(&self) -> &'static str {
        if self.oldest_first_from.is_some() { " ASC" } else { " DESC" }
    }

    pub(crate) fn skipped(&self) -> usize {
        self.oldest_first_from.unwrap_or(0)
    }

    pub(crate) fn start(&self) -> Cursor {
        self.after.unwrap_or(Cursor { updated: Micros(i64::MAX), id: TaskId(Uuid::max()) })
    }
}

/// A place in a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    /// When the task there was updated.
    pub updated: Micros,
    /// The task there.
    pub id: TaskId,
}

impl From<&Record> for Cursor {
    fn from(record: &Record) -> Self {
        Self { updated: record.head.updated, id: record.identity.id }
    }
}

/// A place among all of one store's tasks. The default is before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark(pub(crate) u128);

/// The answer to a [`Query`].
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// The tasks.
    pub records: Vec<Record>,
    /// How many match, wherever the page starts. Zero if it was not asked for.
    pub total: u64,
}

/// A stretch of one task's log.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The task.
    pub id: TaskId,
    /// Segments that end at this event or earlier are left out.
    pub after: u64,
    /// Segments that begin after this event are left out.
    pub through: u64,
    /// Whether segments that hold nothing but output are wanted.
    pub with_outputs: bool,
}

/// What other servers may have done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    /// Changed these tasks.
    Changed(Vec<TaskId>),
    /// Anything. This comes at intervals, so that no change goes unseen.
    Anything,
}

/// What a store holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The version of its format.
    pub format: u32,
    /// Its size.
    pub bytes: u64,
    /// How many tasks are in each state. Direct replies count as completed.
    pub tasks: BTreeMap<TaskState, u64>,
}

impl Summary {
    pub(crate) fn new(format: u32, bytes: u64, by_stage: impl IntoIterator<Item = (i16, u64)>) -> Self {
        let mut tasks = BTreeMap::new();
        for (stage, count) in by_stage {
            *tasks.entry(Head::at_stage(stage, 0).state).or_default() += count;
        }
        Self { format, bytes, tasks }
    }
}
