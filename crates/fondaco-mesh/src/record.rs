//! What is told of a run to those who look at many. It holds no message, and no id that opens anything.

use fondaco_protocol::{Micros, Task, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Call, Journal, Origin, Spend, Status, Step};

/// An execution record: one line of an export.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// Always [`Self::KIND`].
    pub kind: String,
    /// Always 1.
    pub schema: u32,
    /// The one-way hash of its task's id.
    pub execution_id: String,
    /// The first run of its chain of calls.
    #[serde(default)]
    pub root_execution_id: String,
    /// The agent.
    pub application: String,
    /// The skill.
    pub workflow: String,
    /// The caller's tenant.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub tenant: String,
    /// Where it stands.
    pub status: Status,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// When its first message came.
    pub started_at: Timestamp,
    /// From then to its last change of state, pauses included.
    pub duration_ms: u64,
    /// What its calls and steps have cost.
    pub spend: Spend,
    /// The call that started it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<RecordedOrigin>,
    /// Its calls.
    #[serde(default)]
    pub calls: Vec<Call>,
    /// The steps that its agent has marked.
    #[serde(default)]
    pub steps: Vec<Step>,
}

/// An envelope's origin, and who sent it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedOrigin {
    /// The calling application.
    pub application: String,
    /// How many runs wait for this one.
    pub hops: usize,
    /// Whether a peer signed it. Otherwise it is a stranger's word.
    pub verified: bool,
    /// The call.
    #[serde(flatten)]
    pub origin: Origin,
}

impl Record {
    /// What tells records from other lines.
    pub const KIND: &str = "agboss.execution-record";

    /// That of a task that was made at `started`, with the notes of its log.
    pub fn new(
        [application, workflow, tenant, execution_id]: [String; 4],
        started: Micros,
        task: &Task,
        journal: Journal,
    ) -> Self {
        let ((status, code), spend) = (Status::of_task(task), journal.spent().into());
        let Journal { arrival, mut calls, steps, .. } = journal;
        for call in &mut calls {
            (call.task, call.output) = (None, None);
            // The end of a turn cancels its calls, and its log then takes no more notes.
            if call.status == Status::Running && status != Status::Running {
                call.status = Status::Cancelled;
            }
        }
        let root = arrival.as_ref().and_then(|it| it.chain.first()).map_or(&execution_id, |hop| &hop.execution_id);
        let updated = task.status.timestamp.as_ref().map_or(started, |time| time.earliest_moment());
        Self {
            kind: Self::KIND.into(),
            schema: 1,
            root_execution_id: root.clone(),
            execution_id,
            application,
            workflow,
            tenant,
            status,
            code,
            started_at: started.into(),
            duration_ms: (updated.0 - started.0).max(0) as u64 / 1000,
            spend,
            origin: arrival.map(|it| RecordedOrigin {
                application: it.issuer,
                hops: it.chain.len(),
                verified: it.is_verified,
                origin: it.origin,
            }),
            calls,
            steps,
        }
    }
}
