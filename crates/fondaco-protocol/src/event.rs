//! The entries of a task's log.

use std::borrow::Cow;

use crate::{
    Artifact, ArtifactUpdate, Json, Message, Metadata, Micros, Part, StatusUpdate, StreamResponse, TaskState,
    TaskStatus,
};

/// One change to a task. Events do not repeat the ids of their task and its context.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A caller's message opened a turn.
    Received(Box<TurnRequest>),
    /// The agent or the server set the status.
    Status {
        /// When.
        at: Micros,
        /// The new state.
        state: TaskState,
        /// A question, a reason or a progress note.
        message: Option<Box<Message>>,
        /// What the agent keeps for its next turn. Callers never see it.
        saved: Option<Json>,
    },
    /// The agent produced output.
    Output {
        /// The artifact, or its next chunk.
        artifact: Artifact,
        /// Whether this extends the artifact of the same id, instead of replacing it.
        append: bool,
        /// Whether the artifact is now whole.
        last: bool,
    },
    /// The agent answered with a message and nothing else.
    Replied {
        /// When.
        at: Micros,
        /// The answer.
        message: Box<Message>,
    },
    /// The turn lost its server and starts over, without the artifacts that it had made.
    Restarted {
        /// When.
        at: Micros,
    },
    /// The payment gate set the status. If it pauses the task, the caller's next message goes on with the same turn.
    Payment {
        /// When.
        at: Micros,
        /// The new state.
        state: TaskState,
        /// An offer, or how the payment stands. The agent never sees it.
        message: Box<Message>,
        /// What the gate keeps about the task. Callers never see it.
        account: Json,
    },
    /// The server noted a call to another agent, or a step. Callers never see it, and a restart does not take it back.
    Noted(Json),
}

/// What a caller asked of one turn.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TurnRequest {
    /// When it arrived.
    pub at: Micros,
    /// The message.
    pub message: Message,
    /// The request's own metadata.
    pub metadata: Metadata,
    /// Media types that the caller can use.
    pub accepted_output_modes: Vec<String>,
    /// URIs of the extensions that the caller activated.
    pub extensions: Vec<String>,
    /// What the server knows of the caller, for the agent.
    pub caller_values: Metadata,
    /// Whether the caller is an agent that the operator trusts.
    pub from_trusted_peer: bool,
    /// The server's note of the envelope that it came in.
    pub note: Option<Json>,
    /// Whether the caller has no use for a direct reply. It is not stored.
    pub wants_task: bool,
}

impl Event {
    /// A status set now.
    pub fn status(state: TaskState, message: Option<Message>) -> Self {
        Self::Status { at: Micros::now(), state, message: message.map(Box::new), saved: None }
    }

    /// The state that the event puts its task in, and when. Output leaves both as they are.
    pub fn transition(&self) -> Option<(TaskState, Micros)> {
        match self {
            Self::Received(request) => Some((TaskState::Submitted, request.at)),
            Self::Status { at, state, .. } | Self::Payment { at, state, .. } => Some((*state, *at)),
            Self::Output { .. } | Self::Noted(_) => None,
            Self::Replied { at, .. } => Some((TaskState::Completed, *at)),
            Self::Restarted { at } => Some((TaskState::Submitted, *at)),
        }
    }

    /// What the agent or the server says in it.
    pub fn words(&self) -> Option<&Message> {
        match self {
            Self::Status { message, .. } => message.as_deref(),
            Self::Replied { message, .. } | Self::Payment { message, .. } => Some(message),
            _ => None,
        }
    }

    /// How many parts, metadata keys and list items it has.
    pub fn items(&self) -> usize {
        match self {
            Self::Received(it) => it.message.items() + it.metadata.len() + it.accepted_output_modes.len(),
            Self::Status { message: Some(message), .. }
            | Self::Replied { message, .. }
            | Self::Payment { message, .. } => message.items(),
            Self::Output { artifact: it, .. } => Part::items(&it.parts) + it.metadata.len() + it.extensions.len(),
            Self::Status { .. } | Self::Restarted { .. } | Self::Noted(_) => 0,
        }
    }

    /// The event as a stream shows it. No update can take artifacts away, so a restart has none: send the task instead.
    pub fn to_update<'a>(&'a self, task_id: &'a str, context_id: &'a str) -> Option<StreamResponse<'a>> {
        let message = match self {
            Self::Output { artifact, append, last } => {
                return Some(StreamResponse::ArtifactUpdate(ArtifactUpdate {
                    task_id: task_id.into(),
                    context_id: context_id.into(),
                    artifact: Cow::Borrowed(artifact),
                    append: *append,
                    last_chunk: *last,
                    metadata: Default::default(),
                }));
            }
            Self::Restarted { .. } | Self::Noted(_) => return None,
            // In a status, the buyer's keys would read as the seller's.
            Self::Received(request) => Some(request.message.without_payment_keys()),
            _ => self.words().cloned(),
        };
        let (state, at) = self.transition()?;
        let message = message.map(|message| Box::new(addressed(message, task_id, context_id)));
        let status = TaskStatus { state, message, timestamp: Some(at.into()) };
        Some(StreamResponse::StatusUpdate(StatusUpdate {
            task_id: task_id.into(),
            context_id: context_id.into(),
            status,
            metadata: Metadata::new(),
        }))
    }
}

pub(crate) fn addressed(message: Message, task_id: &str, context_id: &str) -> Message {
    Message { task_id: Some(task_id.into()), context_id: Some(context_id.into()), ..message }
}
