//! Results in 0.3. One set of types reads both forms.

use std::borrow::Cow;

use serde::Deserialize;

use super::{
    Form,
    read::{OldMessage, OldPart, OldTaskPush, parts},
};
use crate::{
    Artifact, ArtifactUpdate, Error, Metadata, Operation, PushConfig, Response, StatusUpdate, StreamResponse, Task,
    TaskState, TaskStatus,
    call::read_params,
    lenient::{non_empty, or_default},
    response::Configs,
};

/// Reads a result in a 0.3 form.
pub fn read_response(form: Form, operation: Operation, json: &str) -> Result<Response, Error> {
    let configs =
        |old: Vec<OldTaskPush>| old.into_iter().map(OldTaskPush::translate).collect::<Result<Vec<PushConfig>, _>>();
    match (operation, form) {
        (Operation::Send | Operation::Stream | Operation::Subscribe, _) => {
            read_update(form, json).map(Response::Update)
        }
        (Operation::Get | Operation::Cancel, _) => read_params::<OldTask>(json)?.into_task(form).map(Response::Task),
        (Operation::CreatePushConfig | Operation::GetPushConfig, _) => {
            read_params::<OldTaskPush>(json)?.translate().map(Response::PushConfig)
        }
        (Operation::ListPushConfigs, Form::Rest) => {
            let list: Configs<_> = read_params(json)?;
            Ok(Response::PushConfigs(configs(list.configs)?, list.next))
        }
        (Operation::ListPushConfigs, Form::JsonRpc) => {
            let list = serde_json::from_str(json).map_err(|error| Error::invalid("result", error.to_string()))?;
            Ok(Response::PushConfigs(configs(list)?, None))
        }
        _ => Response::from_json(operation, json),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum OldUpdate {
    Task(OldTask),
    #[serde(alias = "msg")]
    Message(OldMessage),
    StatusUpdate(OldTask),
    ArtifactUpdate(OldTask),
}

#[derive(Deserialize)]
struct Kind {
    kind: String,
}

/// A task, or either kind of update to one.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OldTask {
    #[serde(alias = "taskId")]
    id: String,
    #[serde(deserialize_with = "or_default")]
    context_id: String,
    status: OldStatus,
    #[serde(deserialize_with = "or_default")]
    artifacts: Vec<OldArtifact>,
    #[serde(deserialize_with = "or_default")]
    history: Vec<OldMessage>,
    #[serde(deserialize_with = "or_default")]
    metadata: Metadata,
    artifact: OldArtifact,
    #[serde(deserialize_with = "or_default")]
    append: bool,
    #[serde(deserialize_with = "or_default")]
    last_chunk: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OldStatus {
    state: String,
    #[serde(alias = "update")]
    message: Option<Box<OldMessage>>,
    timestamp: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OldArtifact {
    artifact_id: String,
    #[serde(deserialize_with = "non_empty")]
    name: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    description: Option<String>,
    parts: Vec<OldPart>,
    #[serde(deserialize_with = "or_default")]
    metadata: Metadata,
    #[serde(deserialize_with = "or_default")]
    extensions: Vec<String>,
}

fn read_update(form: Form, json: &str) -> Result<StreamResponse<'static>, Error> {
    let update = match form {
        Form::Rest => read_params(json)?,
        Form::JsonRpc => match &*read_params::<Kind>(json)?.kind {
            "task" => OldUpdate::Task(read_params(json)?),
            "message" => OldUpdate::Message(read_params(json)?),
            "status-update" => OldUpdate::StatusUpdate(read_params(json)?),
            "artifact-update" => OldUpdate::ArtifactUpdate(read_params(json)?),
            _ => return Err(Error::invalid("kind", "is not a task, a message or an update")),
        },
    };
    Ok(match update {
        OldUpdate::Task(task) => StreamResponse::Task(Cow::Owned(task.into_task(form)?)),
        OldUpdate::Message(message) => StreamResponse::Message(Cow::Owned(message.translate(form)?)),
        OldUpdate::StatusUpdate(OldTask { id, context_id, status, metadata, .. }) => {
            StreamResponse::StatusUpdate(StatusUpdate {
                task_id: id.into(),
                context_id: context_id.into(),
                status: status.translate(form)?,
                metadata,
            })
        }
        OldUpdate::ArtifactUpdate(OldTask { id, context_id, artifact, append, last_chunk, metadata, .. }) => {
            let artifact = Cow::Owned(artifact.translate(form)?);
            StreamResponse::ArtifactUpdate(ArtifactUpdate {
                task_id: id.into(),
                context_id: context_id.into(),
                artifact,
                append,
                last_chunk,
                metadata,
            })
        }
    })
}

impl OldTask {
    fn into_task(self, form: Form) -> Result<Task, Error> {
        Ok(Task {
            id: self.id,
            context_id: self.context_id,
            status: self.status.translate(form)?,
            artifacts: self.artifacts.into_iter().map(|artifact| artifact.translate(form)).collect::<Result<_, _>>()?,
            history: self.history.into_iter().map(|message| message.translate(form)).collect::<Result<_, _>>()?,
            metadata: self.metadata,
        })
    }
}

impl OldStatus {
    fn translate(self, form: Form) -> Result<TaskStatus, Error> {
        let name = if self.state == "TASK_STATE_CANCELLED" { "canceled" } else { &self.state };
        Ok(TaskStatus {
            state: TaskState::ALL
                .into_iter()
                .find(|state| state.short_name() == name || state.name() == name)
                .unwrap_or_default(),
            message: self.message.map(|message| message.translate(form).map(Box::new)).transpose()?,
            // 0.3 agents write times in many ways, and one that cannot be read is no reason to lose the task.
            timestamp: serde_json::from_value(self.timestamp).ok(),
        })
    }
}

impl OldArtifact {
    fn translate(self, form: Form) -> Result<Artifact, Error> {
        let Self { artifact_id, name, description, parts: old, metadata, extensions } = self;
        Ok(Artifact { artifact_id, name, description, parts: parts(form, old)?, metadata, extensions })
    }
}
