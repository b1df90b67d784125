//! Requests and responses, the same on every binding.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{Artifact, Message, Metadata, PushConfig, Task, TaskState, TaskStatus, Timestamp, lenient};

/// `SendMessage` and `SendStreamingMessage`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(expecting = "an object")]
#[non_exhaustive]
pub struct SendMessageRequest {
    /// The caller's message.
    pub message: Message,
    /// How to answer.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub configuration: SendMessageConfiguration,
    /// Free-form values.
    #[serde(default, deserialize_with = "lenient::or_default", skip_serializing_if = "Metadata::is_empty")]
    pub metadata: Metadata,
}

impl From<Message> for SendMessageRequest {
    fn from(message: Message) -> Self {
        Self { message, configuration: SendMessageConfiguration::default(), metadata: Metadata::new() }
    }
}

/// How a caller wants its message answered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
#[non_exhaustive]
pub struct SendMessageConfiguration {
    /// Media types that the caller can use.
    #[serde(alias = "accepted_output_modes", deserialize_with = "lenient::or_default")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accepted_output_modes: Vec<String>,
    /// A webhook for the task.
    #[serde(alias = "task_push_notification_config", skip_serializing_if = "Option::is_none")]
    pub task_push_notification_config: Option<Box<PushConfig>>,
    /// How many of the newest messages to return. Unset means all.
    #[serde(alias = "history_length", deserialize_with = "lenient::int32", skip_serializing_if = "Option::is_none")]
    pub history_length: Option<i32>,
    /// Answer once the task exists, without waiting for the turn to end.
    #[serde(alias = "return_immediately", deserialize_with = "lenient::or_default")]
    #[serde(skip_serializing_if = "lenient::is_false")]
    pub return_immediately: bool,
}

/// `GetTask`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub struct GetTaskRequest {
    /// The task.
    pub id: String,
    /// How many of the newest messages to return. Unset means all.
    #[serde(default, alias = "history_length", deserialize_with = "lenient::int32")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_length: Option<i32>,
}

/// `CancelTask` and `SubscribeToTask`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(expecting = "an object")]
pub struct TaskRequest {
    /// The task.
    pub id: String,
}

/// `ListTasks`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
#[non_exhaustive]
pub struct ListTasksRequest {
    /// Only tasks of this conversation.
    #[serde(alias = "context_id", deserialize_with = "lenient::non_empty", skip_serializing_if = "Option::is_none")]
    pub context_id: Option<String>,
    /// Only tasks in this state. Unspecified means any.
    #[serde(deserialize_with = "lenient::or_default")]
    pub status: TaskState,
    /// From 1 to 100. Unset means 50.
    #[serde(alias = "page_size", deserialize_with = "lenient::int32", skip_serializing_if = "Option::is_none")]
    pub page_size: Option<i32>,
    /// The `next_page_token` of the page before.
    #[serde(alias = "page_token", deserialize_with = "lenient::non_empty", skip_serializing_if = "Option::is_none")]
    pub page_token: Option<String>,
    /// How many of each task's newest messages to return. Unset means all.
    #[serde(alias = "history_length", deserialize_with = "lenient::int32", skip_serializing_if = "Option::is_none")]
    pub history_length: Option<i32>,
    /// Only tasks whose status was set at this time or later.
    #[serde(alias = "status_timestamp_after", skip_serializing_if = "Option::is_none")]
    pub status_timestamp_after: Option<Timestamp>,
    /// Whether to return artifacts.
    #[serde(alias = "include_artifacts", deserialize_with = "lenient::or_default")]
    pub include_artifacts: bool,
}

/// One page of tasks, the most recently updated first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListTasksResponse {
    /// The page.
    pub tasks: Vec<Task>,
    /// Empty on the last page.
    pub next_page_token: String,
    /// The page size that was used.
    pub page_size: i32,
    /// How many tasks match, over all pages.
    pub total_size: i32,
}

/// One event of a stream, or the answer to a send. It borrows, so that a server need not copy what it sends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StreamResponse<'a> {
    /// The whole task.
    Task(Cow<'a, Task>),
    /// A direct reply, with no task.
    Message(Cow<'a, Message>),
    /// A new status.
    StatusUpdate(StatusUpdate<'a>),
    /// New output.
    ArtifactUpdate(ArtifactUpdate<'a>),
}

/// A task's new status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StatusUpdate<'a> {
    /// The task.
    pub task_id: Cow<'a, str>,
    /// Its conversation.
    #[serde(default)]
    pub context_id: Cow<'a, str>,
    /// The status.
    pub status: TaskStatus,
    /// Values to add to the task's.
    #[serde(default, deserialize_with = "lenient::or_default", skip_serializing_if = "Metadata::is_empty")]
    pub metadata: Metadata,
}

/// A task's new output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ArtifactUpdate<'a> {
    /// The task.
    pub task_id: Cow<'a, str>,
    /// Its conversation.
    #[serde(default)]
    pub context_id: Cow<'a, str>,
    /// The artifact, or its next chunk.
    pub artifact: Cow<'a, Artifact>,
    /// Whether this extends the artifact of the same id, instead of replacing it.
    #[serde(default, skip_serializing_if = "lenient::is_false")]
    pub append: bool,
    /// Whether the artifact is now whole.
    #[serde(default, skip_serializing_if = "lenient::is_false")]
    pub last_chunk: bool,
    /// Values that belong to this update alone.
    #[serde(default, deserialize_with = "lenient::or_default", skip_serializing_if = "Metadata::is_empty")]
    pub metadata: Metadata,
}

impl StreamResponse<'_> {
    /// The same, borrowing nothing.
    pub fn into_owned(self) -> StreamResponse<'static> {
        let own = |text: Cow<str>| Cow::Owned(text.into_owned());
        match self {
            Self::Task(task) => StreamResponse::Task(Cow::Owned(task.into_owned())),
            Self::Message(message) => StreamResponse::Message(Cow::Owned(message.into_owned())),
            Self::StatusUpdate(StatusUpdate { task_id, context_id, status, metadata }) => {
                StreamResponse::StatusUpdate(StatusUpdate {
                    task_id: own(task_id),
                    context_id: own(context_id),
                    status,
                    metadata,
                })
            }
            Self::ArtifactUpdate(ArtifactUpdate { task_id, context_id, artifact, append, last_chunk, metadata }) => {
                let artifact = Cow::Owned(artifact.into_owned());
                StreamResponse::ArtifactUpdate(ArtifactUpdate {
                    task_id: own(task_id),
                    context_id: own(context_id),
                    artifact,
                    append,
                    last_chunk,
                    metadata,
                })
            }
        }
    }
}
