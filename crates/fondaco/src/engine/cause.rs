//! What the server tells a caller when it fails a task.

use std::time::Duration;

use bytesize::ByteSize;
use fondaco_mesh::Limit;
use fondaco_protocol::{Event, Json, Message, Micros, Role, TaskState};
use fondaco_store::time_ordered_id;
use serde_json::Value;

/// Metadata keys that start with this are the server's alone.
pub(super) const RESERVED_PREFIX: &str = "fondaco.";

pub(crate) enum Cause {
    /// An error or a panic, whose text is only for the log.
    AgentError,
    TimedOut(Duration),
    TooMuchOutput(ByteSize),
    InvalidOutput(String),
    Interrupted,
    RepeatedTooOften(u32),
    SkillGone,
    Limit(Limit),
}

impl Cause {
    /// The value of `fondaco.cause`, and the words.
    pub(super) fn describe(&self) -> (&'static str, String) {
        match self {
            Self::AgentError => ("agent-error", "The agent failed.".into()),
            Self::TimedOut(limit) => ("timeout", format!("The agent did not finish within {limit:?}.")),
            Self::TooMuchOutput(limit) => ("output-limit", format!("The output passed the limit of {limit}.")),
            Self::InvalidOutput(why) => ("invalid-output", format!("The output does not match its schema. {why}")),
            Self::Interrupted => ("interrupted", "The server stopped while the task was running.".into()),
            Self::RepeatedTooOften(runs) => ("interrupted", format!("The server stopped during each of {runs} runs.")),
            Self::SkillGone => ("interrupted", "The server stopped, and no longer has this skill.".into()),
            Self::Limit(limit) => ("limit", limit.words().unwrap_or_default().into()),
        }
    }

    pub(super) fn to_event(&self, state: TaskState) -> Event {
        let (code, words) = self.describe();
        let mut message = Message::from(words);
        message.metadata.insert(format!("{RESERVED_PREFIX}cause"), Value::from(code).into());
        if let Self::Limit(limit) = self {
            limit.add_to(&mut message);
        }
        status_saying(state, message, None)
    }
}

/// A status with the agent's word on it.
pub(crate) fn status_saying(state: TaskState, message: Message, saved: Option<Json>) -> Event {
    let at = Micros::now();
    Event::Status { at, state, message: Some(from_agent(message, at)), saved }
}

/// Fills in what an agent's author need not.
pub(super) fn from_agent(mut message: Message, at: Micros) -> Box<Message> {
    message.message_id = time_ordered_id(at).to_string();
    (message.role, message.task_id, message.context_id) = (Role::Agent, None, None);
    if message.parts.is_empty() {
        message.parts.push("".into());
    }
    Box::new(message)
}
