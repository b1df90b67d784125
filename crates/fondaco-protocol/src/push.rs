//! Webhooks.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::lenient;

/// Where to send a task's events. `Debug` shows no secret.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct PushConfig {
    /// Unique within the task. The server chooses one if it is empty.
    #[serde(deserialize_with = "lenient::or_default")]
    pub id: String,
    /// The task.
    #[serde(alias = "task_id", deserialize_with = "lenient::or_default")]
    pub task_id: String,
    /// The receiver.
    pub url: String,
    /// Sent with each notification, for the receiver to check.
    #[serde(deserialize_with = "lenient::non_empty", skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// What to send as `Authorization`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authentication: Option<Authentication>,
}

impl fmt::Debug for PushConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PushConfig").field("id", &self.id).finish_non_exhaustive()
    }
}

/// An HTTP authentication scheme and its credentials.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct Authentication {
    /// Such as `Bearer`.
    pub scheme: String,
    /// What follows the scheme.
    #[serde(deserialize_with = "lenient::non_empty", skip_serializing_if = "Option::is_none")]
    pub credentials: Option<String>,
}

/// `GetTaskPushNotificationConfig`, `DeleteTaskPushNotificationConfig` and `ListTaskPushNotificationConfigs`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub struct PushConfigRequest {
    /// The task.
    #[serde(alias = "task_id")]
    pub task_id: String,
    /// The webhook. A get without one means the first.
    #[serde(default, deserialize_with = "lenient::non_empty", skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Of a list, where its last page ended. We give all in one.
    #[serde(default, deserialize_with = "lenient::non_empty", skip_serializing_if = "Option::is_none")]
    pub page_token: Option<String>,
}

impl PushConfigRequest {
    /// For this task, and this webhook if one is named.
    pub fn new(task_id: impl Into<String>, id: Option<String>) -> Self {
        Self { task_id: task_id.into(), id, page_token: None }
    }
}
