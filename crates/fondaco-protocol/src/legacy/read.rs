//! Requests in 0.3. One set of types reads both forms.

use bytes::Bytes;
use serde::{Deserialize, de::IgnoredAny};

use super::Form;
use crate::{
    Authentication, Call, Content, Error, Json, ListTasksRequest, Message, Metadata, Operation, Part, PushConfig,
    PushConfigRequest, Role, SendMessageConfiguration, SendMessageRequest, Version,
    call::read_params,
    lenient::{even_if_null, int32, non_empty, or_default},
    part::base64_bytes,
};

/// Reads parameters in a 0.3 form. For HTTP+JSON, those of the path are among them as they are in JSON-RPC.
pub fn read_call(form: Form, operation: Operation, params: &str) -> Result<Call, Error> {
    let webhook = || read_params(params).map(|OldPushRequest { id, config_id }| PushConfigRequest::new(id, config_id));
    match operation {
        Operation::Send => read_params::<OldSend>(params)?.translate(form).map(Call::Send),
        Operation::Stream => read_params::<OldSend>(params)?.translate(form).map(Call::Stream),
        Operation::CreatePushConfig => read_params::<OldTaskPush>(params)?.translate().map(Call::CreatePushConfig),
        Operation::GetPushConfig => webhook().map(Call::GetPushConfig),
        Operation::ListPushConfigs => webhook().map(Call::ListPushConfigs),
        Operation::DeletePushConfig => webhook().map(Call::DeletePushConfig),
        // It has no pages, and no way to ask for artifacts.
        Operation::List => read_params(params).map(|OlderList { context_id }| {
            Call::List(ListTasksRequest {
                context_id,
                page_size: Some(100),
                include_artifacts: true,
                ..Default::default()
            })
        }),
        _ => Call::from_json(operation, params),
    }
}

/// The methods from before 0.3, which are answered as 0.3.
pub fn of_older_method(method: &str) -> Option<(Operation, Version)> {
    match method {
        "tasks/send" => Some((Operation::Send, Version::Legacy)),
        "tasks/list" => Some((Operation::List, Version::Legacy)),
        _ => None,
    }
}

/// Whether `call`, which was read from `params`, has no message id, and parts that say `type`.
pub fn is_older_send(call: &Call, params: &str) -> bool {
    #[derive(Deserialize)]
    struct Send {
        message: Said,
    }
    #[derive(Deserialize)]
    struct Said {
        parts: Vec<Typed>,
    }
    #[derive(Deserialize)]
    struct Typed {
        #[serde(rename = "type")]
        _kind: IgnoredAny,
    }
    matches!(call, Call::Send(request) | Call::Stream(request) if request.message.message_id.is_empty())
        && serde_json::from_str(params).is_ok_and(|send: Send| !send.message.parts.is_empty())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct OlderList {
    #[serde(default, deserialize_with = "non_empty")]
    context_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct OldSend {
    #[serde(alias = "request")]
    message: OldMessage,
    configuration: Option<OldConfiguration>,
    #[serde(default, deserialize_with = "or_default")]
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
struct OldConfiguration {
    #[serde(deserialize_with = "or_default")]
    accepted_output_modes: Vec<String>,
    #[serde(deserialize_with = "int32")]
    history_length: Option<i32>,
    #[serde(alias = "pushNotification")]
    push_notification_config: Option<OldPush>,
    blocking: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a message")]
pub(super) struct OldMessage {
    message_id: String,
    #[serde(deserialize_with = "non_empty")]
    context_id: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    task_id: Option<String>,
    role: String,
    #[serde(alias = "content")]
    parts: Vec<OldPart>,
    #[serde(deserialize_with = "or_default")]
    metadata: Metadata,
    #[serde(deserialize_with = "or_default")]
    extensions: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    reference_task_ids: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a part")]
pub(super) struct OldPart {
    text: Option<String>,
    file: Option<Box<OldFile>>,
    data: Option<Json>,
    #[serde(deserialize_with = "or_default")]
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a file")]
struct OldFile {
    #[serde(alias = "fileWithBytes", deserialize_with = "base64_bytes")]
    bytes: Option<Bytes>,
    #[serde(alias = "fileWithUri")]
    uri: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    name: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    mime_type: Option<String>,
}

#[derive(Deserialize)]
struct RestData {
    #[serde(default, deserialize_with = "even_if_null")]
    data: Option<Json>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct OldPush {
    #[serde(deserialize_with = "or_default")]
    id: String,
    url: String,
    #[serde(deserialize_with = "non_empty")]
    token: Option<String>,
    authentication: Option<OldAuthentication>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct OldAuthentication {
    schemes: Vec<String>,
    #[serde(deserialize_with = "non_empty")]
    credentials: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub(super) struct OldTaskPush {
    task_id: String,
    /// Over HTTP+JSON, `tasks/ID/pushNotificationConfigs/ID`.
    name: String,
    push_notification_config: Option<OldPush>,
    /// Over HTTP+JSON, some clients send the whole request, and others only this field of it.
    config: Option<Box<OldTaskPush>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct OldPushRequest {
    id: String,
    #[serde(default, rename = "pushNotificationConfigId", deserialize_with = "non_empty")]
    config_id: Option<String>,
}

impl OldSend {
    fn translate(self, form: Form) -> Result<SendMessageRequest, Error> {
        let Self { message, configuration, metadata } = self;
        let message = message.translate(form)?;
        let configuration = configuration.map(|old| SendMessageConfiguration {
            accepted_output_modes: old.accepted_output_modes,
            task_push_notification_config: old
                .push_notification_config
                .map(|push| Box::new(push.translate(String::new()))),
            history_length: old.history_length,
            // ProtoJSON leaves out a false.
            return_immediately: !old.blocking.unwrap_or(form == Form::JsonRpc),
        });
        Ok(SendMessageRequest { message, configuration: configuration.unwrap_or_default(), metadata })
    }
}

impl OldMessage {
    pub(super) fn translate(self, form: Form) -> Result<Message, Error> {
        let Self { message_id, context_id, task_id, role, parts: old, metadata, extensions, reference_task_ids } = self;
        let role = match &*role {
            "user" | "ROLE_USER" => Role::User,
            "agent" | "ROLE_AGENT" => Role::Agent,
            _ => Role::Unspecified,
        };
        Ok(Message {
            message_id,
            context_id,
            task_id,
            role,
            parts: parts(form, old)?,
            metadata,
            extensions,
            reference_task_ids,
        })
    }
}

pub(super) fn parts(form: Form, old: Vec<OldPart>) -> Result<Vec<Part>, Error> {
    let wrong =
        |index| Error::invalid(format!("message.parts[{index}]"), "a part needs exactly one of text, file and data");
    old.into_iter().enumerate().map(|(index, part)| part.translate(form).ok_or_else(|| wrong(index))).collect()
}

impl OldPart {
    fn translate(self, form: Form) -> Option<Part> {
        let has_file = self.file.is_some();
        let OldFile { bytes, uri, name, mime_type } = *self.file.unwrap_or_default();
        let content = match (self.text, bytes, uri, self.data) {
            (None, Some(bytes), None, None) => Content::Raw(bytes),
            (None, None, Some(uri), None) => Content::Url(uri),
            _ if has_file => return None,
            (Some(text), .., None) => Content::Text(text),
            (None, .., Some(data)) if form == Form::JsonRpc => Content::Data(data),
            (None, .., Some(data)) => Content::Data(data.parse::<RestData>().ok()?.data?),
            _ => return None,
        };
        Some(Part { content, filename: name, media_type: mime_type, metadata: self.metadata })
    }
}

impl OldPush {
    fn translate(self, task_id: String) -> PushConfig {
        let authentication = self.authentication.map(|OldAuthentication { schemes, credentials }| Authentication {
            scheme: schemes.into_iter().next().unwrap_or_default(),
            credentials,
        });
        PushConfig { id: self.id, task_id, url: self.url, token: self.token, authentication }
    }
}

impl OldTaskPush {
    pub(super) fn translate(self) -> Result<PushConfig, Error> {
        let push = self.push_notification_config.or(self.config.and_then(|inner| inner.push_notification_config));
        Ok(push
            .ok_or_else(|| Error::invalid("pushNotificationConfig", "is missing"))?
            .translate(self.name.split('/').nth(1).map_or(self.task_id, String::from)))
    }
}
