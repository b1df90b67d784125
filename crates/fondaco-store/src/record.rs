//! What is kept about a task beside its log.

use std::sync::Arc;

use fondaco_protocol::{Micros, TaskState};
use uuid::Uuid;

use crate::{Lease, Segment, TaskId, id::millis_of};

/// Whose a task is. Nothing can be read or listed from outside its scope.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scope {
    /// The agent that was called.
    pub agent: String,
    /// The caller's tenant.
    pub tenant: String,
    /// The caller. Empty for anonymous callers, whose tasks are listed by context only.
    pub owner: String,
}

impl Scope {
    /// Whether anybody can be this caller.
    pub fn is_anonymous(&self) -> bool {
        self.owner.is_empty()
    }

    /// Who its use of the server counts against: the tenant, or the owner if there is none.
    pub fn account(&self) -> &str {
        if self.tenant.is_empty() { &self.owner } else { &self.tenant }
    }
}

/// A known caller, whichever agent it calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    /// Its tenant, which may be empty.
    pub tenant: String,
    /// Its name there.
    pub name: String,
}

/// What never changes about a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The task.
    pub id: TaskId,
    /// Whose it is.
    pub scope: Arc<Scope>,
    /// The skill that runs it.
    pub skill: Arc<str>,
    /// Its conversation.
    pub context: String,
}

impl Identity {
    /// A context that was made along with its first task has that task's millisecond in its id. So that task can be
    /// found by its key, and only tasks that join a context later need an index entry.
    pub fn joined_its_context(&self) -> bool {
        context_millis(&self.context) != Some(millis_of(self.id.0))
    }
}

pub(crate) fn context_millis(context: &str) -> Option<i64> {
    Uuid::try_parse(context).ok().map(millis_of)
}

/// Where a task stands after its latest event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// The state.
    pub state: TaskState,
    /// Whether it ended in a direct reply, which callers do not see as a task.
    pub replied: bool,
    /// When the status was last set.
    pub updated: Micros,
}

/// States as stores number them, from 1, so that ranges mean something: active below 3, open below 5, listed below 9.
pub(crate) const STAGES: [TaskState; 8] = [
    TaskState::Submitted,
    TaskState::Working,
    TaskState::InputRequired,
    TaskState::AuthRequired,
    TaskState::Completed,
    TaskState::Failed,
    TaskState::Canceled,
    TaskState::Rejected,
];
pub(crate) const REPLIED: i16 = 9;

pub(crate) fn stage_of(state: TaskState) -> i16 {
    STAGES.iter().position(|known| *known == state).map_or(0, |index| index as i16 + 1)
}

impl Head {
    pub(crate) fn stage(&self) -> i16 {
        if self.replied { REPLIED } else { stage_of(self.state) }
    }

    pub(crate) fn holder(&self, writer: Lease) -> Option<i64> {
        self.state.is_active().then_some(writer.0)
    }

    pub(crate) fn at_stage(stage: i16, updated: i64) -> Self {
        let state = STAGES.get((stage as usize).wrapping_sub(1)).copied().unwrap_or(TaskState::Completed);
        Self { state, replied: stage == REPLIED, updated: Micros(updated) }
    }
}

/// A stored task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// What never changes.
    pub identity: Identity,
    /// Where it stands.
    pub head: Head,
    /// How many events it has.
    pub seq: u64,
    /// Its first events: all of them, for a small task.
    pub opening: Segment,
}

/// A log stays in its task's row up to this size, since every later write to the row copies it.
pub(crate) const OPENING_BYTES: usize = 4000;

pub(crate) const RECORD_COLUMNS: &str =
    "id, agent, tenant, owner, skill, context, stage, updated, seq, opening_count, opening";
