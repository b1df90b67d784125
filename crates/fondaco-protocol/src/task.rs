//! A unit of work and what it produced.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Message, Metadata, Part, Timestamp, lenient};

/// Where a task stands. The numbers are the specification's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum TaskState {
    /// Not known. No task of ours has this state.
    #[default]
    Unspecified = 0,
    /// Accepted, and waiting for its turn to run.
    Submitted = 1,
    /// Running.
    Working = 2,
    /// Done. Final.
    Completed = 3,
    /// Ended by an error. Final.
    Failed = 4,
    /// Ended by the caller. Final.
    Canceled = 5,
    /// Paused until the caller answers.
    InputRequired = 6,
    /// Turned down by the agent. Final.
    Rejected = 7,
    /// Paused until the caller authorises something.
    AuthRequired = 8,
}

impl TaskState {
    /// Every state, by number.
    pub const ALL: [Self; 9] = [
        Self::Unspecified,
        Self::Submitted,
        Self::Working,
        Self::Completed,
        Self::Failed,
        Self::Canceled,
        Self::InputRequired,
        Self::Rejected,
        Self::AuthRequired,
    ];

    const NAMES: [&str; 9] = [
        "TASK_STATE_UNSPECIFIED",
        "TASK_STATE_SUBMITTED",
        "TASK_STATE_WORKING",
        "TASK_STATE_COMPLETED",
        "TASK_STATE_FAILED",
        "TASK_STATE_CANCELED",
        "TASK_STATE_INPUT_REQUIRED",
        "TASK_STATE_REJECTED",
        "TASK_STATE_AUTH_REQUIRED",
    ];

    /// The name on the wire, such as `TASK_STATE_WORKING`.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// The name in A2A 0.3 and for people, such as `input-required`.
    pub fn short_name(self) -> &'static str {
        [
            "unknown",
            "submitted",
            "working",
            "completed",
            "failed",
            "canceled",
            "input-required",
            "rejected",
            "auth-required",
        ][self as usize]
    }

    /// Whether a turn is queued or running.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Submitted | Self::Working)
    }

    /// Whether the task waits for its caller.
    pub fn is_paused(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    /// Whether the task can never change again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }
}

impl Serialize for TaskState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for TaskState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::ALL[lenient::enum_number(deserializer, &Self::NAMES)?])
    }
}

/// A task's state, with the agent's word on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TaskStatus {
    /// The state.
    pub state: TaskState,
    /// A question, a reason or a progress note.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Box<Message>>,
    /// When the status was set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<Timestamp>,
}

/// An output of a task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Artifact {
    /// Unique within the task.
    #[serde(alias = "artifact_id")]
    pub artifact_id: String,
    /// A name for people.
    #[serde(deserialize_with = "lenient::non_empty", skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A description for people.
    #[serde(deserialize_with = "lenient::non_empty", skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The content. Each streamed chunk is a part.
    pub parts: Vec<Part>,
    /// Free-form values.
    #[serde(deserialize_with = "lenient::or_default", skip_serializing_if = "Metadata::is_empty")]
    pub metadata: Metadata,
    /// URIs of the extensions that contributed to the artifact.
    #[serde(deserialize_with = "lenient::or_default", skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<String>,
}

impl Artifact {
    /// An artifact with this id and content.
    pub fn new(artifact_id: impl Into<String>, parts: Vec<Part>) -> Self {
        Self { artifact_id: artifact_id.into(), parts, ..Self::default() }
    }

    /// Sets the name.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The text of all parts, end to end.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect()
    }
}

/// A unit of work, as callers see it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Task {
    /// Chosen by the server.
    pub id: String,
    /// The conversation that the task belongs to.
    #[serde(alias = "context_id")]
    pub context_id: String,
    /// Where the task stands.
    pub status: TaskStatus,
    /// The outputs.
    #[serde(deserialize_with = "lenient::or_default", skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Artifact>,
    /// The caller's messages, and the agent's message at the end of each turn, oldest first.
    #[serde(deserialize_with = "lenient::or_default", skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Message>,
    /// Free-form values.
    #[serde(deserialize_with = "lenient::or_default", skip_serializing_if = "Metadata::is_empty")]
    pub metadata: Metadata,
}

impl Task {
    /// The text of all artifacts, end to end.
    pub fn text(&self) -> String {
        self.artifacts.iter().map(Artifact::text).collect()
    }

    /// Drops all but the newest `length` messages of the history.
    pub fn keep_history(&mut self, length: usize) {
        self.history.drain(..self.history.len().saturating_sub(length));
    }
}
