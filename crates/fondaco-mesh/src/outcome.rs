//! How a run has come out, as the typed routes and the records say it.

use fondaco_pay::keys::FULFILLMENT_ERROR;
use fondaco_protocol::{Json, Message, Task, TaskState};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{EXTENSION, Limit, Spend};

/// Where a run or a call stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It has not been seen to end.
    #[default]
    Running,
    /// It has its output.
    Finished,
    /// It waits for its caller.
    Paused,
    /// It failed, or was turned down.
    Failed,
    /// A [`Limit`] stopped it.
    Limited,
    /// Its caller stopped it.
    Cancelled,
}

/// The answer of `execute`, `resume` and `cancel`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outcome {
    /// Where the run stands.
    pub status: Status,
    /// Its conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread_id: Option<String>,
    /// The exit that it reached. Ours is always `output`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish: Option<String>,
    /// Its output, or its question.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Json>,
    /// What `resume` may answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pause_ids: Vec<String>,
    /// Why it failed, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The same, as a dotted code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// What goes with the code.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub details: Value,
    /// The one-way hash of its task's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution_id: Option<String>,
    /// What it has charged and spent. Only peers are told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spend: Option<Spend>,
    /// The same, signed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<String>,
}

impl Status {
    /// That of a task, with the code of its failure. Work that was paid for and then failed has failed.
    pub fn of_task(task: &Task) -> (Self, Option<String>) {
        Self::of_state(task.status.state, task.status.message.as_deref())
    }

    /// As the wire has it.
    pub fn name(self) -> &'static str {
        ["running", "finished", "paused", "failed", "limited", "cancelled"][self as usize]
    }

    /// The same, from a state and the words that came with it.
    pub fn of_state(state: TaskState, said: Option<&Message>) -> (Self, Option<String>) {
        let is_unfulfilled = said.is_some_and(|it| it.metadata.contains_key(FULFILLMENT_ERROR));
        let cause = said.and_then(|it| it.metadata.get("fondaco.cause")?.parse::<String>().ok());
        match (state, said.and_then(Limit::in_message)) {
            (TaskState::Completed, _) if !is_unfulfilled => (Self::Finished, None),
            (TaskState::Canceled, _) => (Self::Cancelled, None),
            (state, _) if state.is_paused() => (Self::Paused, None),
            (state, _) if !state.is_final() => (Self::Running, None),
            (_, Some(limit)) => (Self::Limited, Some(limit.code)),
            _ if cause.as_deref() == Some("timeout") => (Self::Limited, Some(Limit::DEADLINE.into())),
            (TaskState::Rejected, _) => (Self::Failed, Some("run.rejected".into())),
            _ => (Self::Failed, Some(format!("run.{}", cause.as_deref().unwrap_or("failed")))),
        }
    }
}

impl Outcome {
    /// A failure with no run behind it.
    pub fn failed(code: &str, error: impl Into<String>) -> Self {
        Self { status: Status::Failed, code: Some(code.into()), error: Some(error.into()), ..Self::default() }
    }

    /// That of a task, but for its execution id.
    pub fn of_task(task: &Task) -> Self {
        let ((status, code), said) = (Status::of_task(task), task.status.message.as_deref());
        let told: crate::Reported = task.metadata.get(EXTENSION).and_then(|told| told.parse().ok()).unwrap_or_default();
        let is_paused = status == Status::Paused;
        Self {
            status,
            thread_id: Some(task.context_id.clone()),
            finish: (status == Status::Finished).then(|| "output".into()),
            output: if is_paused {
                said.map(|it| it.value())
            } else {
                (status == Status::Finished).then(|| task.value())
            },
            pause_ids: Vec::from_iter(is_paused.then(|| task.id.clone())),
            error: code.as_ref().map(|_| said.map(|it| it.text()).unwrap_or_default()),
            code,
            details: said.and_then(Limit::in_message).map(|limit| limit.details).unwrap_or_default(),
            execution_id: None,
            spend: told.spend,
            report: told.report,
        }
    }
}
