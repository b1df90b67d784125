//! Calls and answers in 0.3, written straight from the model without a copy.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::{Value, json};

use super::Form::{self, JsonRpc, Rest};
use crate::{
    Artifact, Authentication, Call, Content, Json, Message, Part, PushConfig, Role, SendMessageConfiguration,
    StreamResponse, Task, TaskState, TaskStatus,
};

/// A value of the model that serialises in a 0.3 form.
pub struct Legacy<'a, T: ?Sized>(pub Form, pub &'a T);

/// Writes an object. A field with `if` is left out unless that holds.
macro_rules! object {
    ($serializer:expr; $($key:expr => $value:expr $(, if $condition:expr)?;)*) => {{
        let mut object = $serializer.serialize_map(None)?;
        $(if true $(&& $condition)? {
            object.serialize_entry($key, &$value)?;
        })*
        object.end()
    }};
}

impl Form {
    fn pick<T>(self, json_rpc: T, rest: T) -> T {
        if self == JsonRpc { json_rpc } else { rest }
    }
}

macro_rules! list_of {
    ($($item:ty),*) => {$(
        impl Serialize for Legacy<'_, Vec<$item>> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_seq(self.1.iter().map(|item| Legacy(self.0, item)))
            }
        }
    )*};
}

list_of!(Artifact, Message, Part, PushConfig, Task);

impl Serialize for Legacy<'_, StreamResponse<'_>> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let key = match self.1 {
            StreamResponse::Task(_) => "task",
            StreamResponse::Message(_) => "message",
            StreamResponse::StatusUpdate(_) => "statusUpdate",
            StreamResponse::ArtifactUpdate(_) => "artifactUpdate",
        };
        match self.0 {
            JsonRpc => Payload(self.0, self.1).serialize(serializer),
            Rest => object!(serializer; key => Payload(self.0, self.1);),
        }
    }
}

struct Payload<'a>(Form, &'a StreamResponse<'a>);

impl Serialize for Payload<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let form = self.0;
        match self.1 {
            StreamResponse::Task(task) => Legacy(form, &**task).serialize(serializer),
            StreamResponse::Message(message) => Legacy(form, &**message).serialize(serializer),
            StreamResponse::StatusUpdate(update) => object! { serializer;
                "kind" => "status-update", if form == JsonRpc;
                "taskId" => update.task_id;
                "contextId" => update.context_id;
                "status" => Legacy(form, &update.status);
                "final" => !update.status.state.is_active();
                "metadata" => update.metadata, if !update.metadata.is_empty();
            },
            StreamResponse::ArtifactUpdate(update) => object! { serializer;
                "kind" => "artifact-update", if form == JsonRpc;
                "taskId" => update.task_id;
                "contextId" => update.context_id;
                "artifact" => Legacy(form, &*update.artifact);
                "append" => true, if update.append;
                "lastChunk" => true, if update.last_chunk;
                "metadata" => update.metadata, if !update.metadata.is_empty();
            },
        }
    }
}

impl Serialize for Legacy<'_, Task> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(form, task) = *self;
        object! { serializer;
            "kind" => "task", if form == JsonRpc;
            "id" => task.id;
            "contextId" => task.context_id;
            "status" => Legacy(form, &task.status);
            "artifacts" => Legacy(form, &task.artifacts), if !task.artifacts.is_empty();
            "history" => Legacy(form, &task.history), if !task.history.is_empty();
            "metadata" => task.metadata, if !task.metadata.is_empty();
        }
    }
}

impl Serialize for Legacy<'_, TaskStatus> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(form, status) = *self;
        let state = match (form, status.state) {
            (JsonRpc, state) => state.short_name(),
            (Rest, TaskState::Canceled) => "TASK_STATE_CANCELLED",
            (Rest, state) => state.name(),
        };
        object! { serializer;
            "state" => state;
            "message" => status.message.as_deref().map(|message| Legacy(form, message)), if status.message.is_some();
            "timestamp" => status.timestamp, if status.timestamp.is_some();
        }
    }
}

impl Serialize for Legacy<'_, Message> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(form, message) = *self;
        let role =
            if message.role == Role::User { form.pick("user", "ROLE_USER") } else { form.pick("agent", "ROLE_AGENT") };
        object! { serializer;
            "kind" => "message", if form == JsonRpc;
            "messageId" => message.message_id;
            "contextId" => message.context_id, if message.context_id.is_some();
            "taskId" => message.task_id, if message.task_id.is_some();
            "role" => role;
            form.pick("parts", "content") => Legacy(form, &message.parts);
            "metadata" => message.metadata, if !message.metadata.is_empty();
            "extensions" => message.extensions, if !message.extensions.is_empty();
            "referenceTaskIds" => message.reference_task_ids, if form == JsonRpc && !message.reference_task_ids.is_empty();
        }
    }
}

impl Serialize for Legacy<'_, Artifact> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(form, artifact) = *self;
        object! { serializer;
            "artifactId" => artifact.artifact_id;
            "name" => artifact.name, if artifact.name.is_some();
            "description" => artifact.description, if artifact.description.is_some();
            "parts" => Legacy(form, &artifact.parts);
            "metadata" => artifact.metadata, if !artifact.metadata.is_empty();
            "extensions" => artifact.extensions, if !artifact.extensions.is_empty();
        }
    }
}

impl Serialize for Legacy<'_, Part> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(form, part) = *self;
        let file = |key, value: String| {
            let described = [("name", part.filename.clone()), ("mimeType", part.media_type.clone())];
            Held::File(
                described.into_iter().filter_map(|(key, value)| Some((key, value?))).chain([(key, value)]).collect(),
            )
        };
        let (kind, held) = match &part.content {
            Content::Text(text) => ("text", Held::Text(text)),
            Content::Raw(bytes) => ("file", file(form.pick("bytes", "fileWithBytes"), STANDARD.encode(bytes))),
            Content::Url(url) => ("file", file(form.pick("uri", "fileWithUri"), url.clone())),
            Content::Data(value) => {
                // Data in 0.3 must be an object.
                let data = if value.as_str().starts_with('{') { Held::Object(value) } else { Held::Wrapped { value } };
                ("data", if form == Rest { Held::Nested { data: Box::new(data) } } else { data })
            }
        };
        object! { serializer;
            "kind" => kind, if form == JsonRpc;
            kind => held;
            "metadata" => part.metadata, if !part.metadata.is_empty();
        }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Held<'a> {
    Text(&'a str),
    File(BTreeMap<&'static str, String>),
    Object(&'a Json),
    Wrapped { value: &'a Json },
    Nested { data: Box<Held<'a>> },
}

fn webhook(PushConfig { id, url, token, authentication, .. }: &PushConfig) -> Value {
    let mut webhook = json!({"id": id, "url": url});
    if let Some(token) = token {
        webhook["token"] = json!(token);
    }
    if let Some(Authentication { scheme, credentials }) = authentication {
        webhook["authentication"] = json!({"schemes": [scheme]});
        if let Some(credentials) = credentials {
            webhook["authentication"]["credentials"] = json!(credentials);
        }
    }
    webhook
}

impl Serialize for Legacy<'_, PushConfig> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(form, config) = *self;
        object! { serializer;
            "taskId" => config.task_id, if form == JsonRpc;
            "name" => format!("tasks/{}/pushNotificationConfigs/{}", config.task_id, config.id), if form == Rest;
            "pushNotificationConfig" => webhook(config);
        }
    }
}

impl Serialize for Legacy<'_, SendMessageConfiguration> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(form, it) = *self;
        let push = it.task_push_notification_config.as_deref();
        object! { serializer;
            "blocking" => !it.return_immediately;
            "acceptedOutputModes" => it.accepted_output_modes;
            "historyLength" => it.history_length, if it.history_length.is_some();
            form.pick("pushNotificationConfig", "pushNotification") => push.map(webhook), if push.is_some();
        }
    }
}

impl Serialize for Legacy<'_, Call> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(form, call) = *self;
        match call {
            Call::Send(request) | Call::Stream(request) => object! { serializer;
                "message" => Legacy(form, &request.message);
                "configuration" => Legacy(form, &request.configuration);
                "metadata" => request.metadata, if !request.metadata.is_empty();
            },
            Call::CreatePushConfig(config) => Legacy(form, config).serialize(serializer),
            Call::GetPushConfig(it) | Call::ListPushConfigs(it) | Call::DeletePushConfig(it) => object! { serializer;
                "id" => it.task_id;
                "pushNotificationConfigId" => it.id, if it.id.is_some();
            },
            other => other.serialize(serializer),
        }
    }
}
