//! Answers, from the model to protobuf.

use std::collections::BTreeMap;

use a2a_pb::proto as pb;
use fondaco_protocol::{
    AgentCard, Artifact, Content, Error, ErrorKind, ListTasksResponse, Message, Metadata, Part, PushConfig,
    StreamResponse, Task, TaskStatus,
};
use prost_types::{ListValue, Struct, Value, value::Kind};
use serde_json::value::RawValue;

pub(super) fn update(response: &StreamResponse) -> pb::StreamResponse {
    use pb::stream_response::Payload;

    let payload = match response {
        StreamResponse::Task(whole) => Payload::Task(task(whole)),
        StreamResponse::Message(reply) => Payload::Message(message(reply)),
        StreamResponse::StatusUpdate(update) => Payload::StatusUpdate(pb::TaskStatusUpdateEvent {
            task_id: update.task_id.to_string(),
            context_id: update.context_id.to_string(),
            status: Some(status(&update.status)),
            metadata: None,
        }),
        StreamResponse::ArtifactUpdate(update) => Payload::ArtifactUpdate(pb::TaskArtifactUpdateEvent {
            task_id: update.task_id.to_string(),
            context_id: update.context_id.to_string(),
            artifact: Some(artifact(&update.artifact)),
            append: update.append,
            last_chunk: update.last_chunk,
            metadata: None,
        }),
    };
    pb::StreamResponse { payload: Some(payload) }
}

pub(super) fn task(task: &Task) -> pb::Task {
    pb::Task {
        id: task.id.clone(),
        context_id: task.context_id.clone(),
        status: Some(status(&task.status)),
        artifacts: task.artifacts.iter().map(artifact).collect(),
        history: task.history.iter().map(message).collect(),
        metadata: metadata(&task.metadata),
    }
}

pub(super) fn page(page: ListTasksResponse) -> pb::ListTasksResponse {
    let ListTasksResponse { tasks, next_page_token, page_size, total_size } = page;
    pb::ListTasksResponse { tasks: tasks.iter().map(task).collect(), next_page_token, page_size, total_size }
}

pub(super) fn push_config(config: PushConfig) -> pb::TaskPushNotificationConfig {
    let PushConfig { id, task_id, url, token, authentication } = config;
    let authentication = authentication
        .map(|it| pb::AuthenticationInfo { scheme: it.scheme, credentials: it.credentials.unwrap_or_default() });
    pb::TaskPushNotificationConfig {
        tenant: String::new(),
        id,
        task_id,
        url,
        token: token.unwrap_or_default(),
        authentication,
    }
}

/// By way of its JSON, which is slow but leaves no field to be forgotten.
pub(super) fn card(card: &AgentCard) -> Result<a2a_pb::protojson::AgentCard, Error> {
    let json = serde_json::to_value(card.clone().without_legacy_fields());
    json.and_then(serde_json::from_value).map_err(|_| Error::new(ErrorKind::Internal, "Internal error"))
}

fn status(status: &TaskStatus) -> pb::TaskStatus {
    let timestamp =
        status.timestamp.map(|time| time.parts()).map(|(seconds, nanos)| prost_types::Timestamp { seconds, nanos });
    pb::TaskStatus { state: status.state as i32, message: status.message.as_deref().map(message), timestamp }
}

fn message(message: &Message) -> pb::Message {
    pb::Message {
        message_id: message.message_id.clone(),
        context_id: message.context_id.clone().unwrap_or_default(),
        task_id: message.task_id.clone().unwrap_or_default(),
        role: message.role as i32,
        parts: message.parts.iter().map(part).collect(),
        metadata: metadata(&message.metadata),
        extensions: message.extensions.clone(),
        reference_task_ids: message.reference_task_ids.clone(),
    }
}

fn artifact(artifact: &Artifact) -> pb::Artifact {
    pb::Artifact {
        artifact_id: artifact.artifact_id.clone(),
        name: artifact.name.clone().unwrap_or_default(),
        description: artifact.description.clone().unwrap_or_default(),
        parts: artifact.parts.iter().map(part).collect(),
        metadata: metadata(&artifact.metadata),
        extensions: artifact.extensions.clone(),
    }
}

fn part(part: &Part) -> pb::Part {
    let content = match &part.content {
        Content::Text(text) => pb::part::Content::Text(text.clone()),
        Content::Raw(bytes) => pb::part::Content::Raw(bytes.to_vec()),
        Content::Url(url) => pb::part::Content::Url(url.clone()),
        Content::Data(data) => pb::part::Content::Data(value(data.as_str(), 0)),
    };
    pb::Part {
        content: Some(content),
        metadata: metadata(&part.metadata),
        filename: part.filename.clone().unwrap_or_default(),
        media_type: part.media_type.clone().unwrap_or_default(),
    }
}

fn metadata(metadata: &Metadata) -> Option<Struct> {
    let fields = metadata.iter().map(|(key, json)| (key.clone(), value(json.as_str(), 0)));
    (!metadata.is_empty()).then(|| Struct { fields: fields.collect() })
}

/// What protobuf cannot hold is sent as a string of its JSON, and never rounded: above all, an integer past 2^53.
fn value(json: &str, depth: usize) -> Value {
    // Protobuf readers stop at 100 messages deep, and an object is three.
    const DEEPEST: usize = 30;

    let inner = |raw: &RawValue| value(raw.get(), depth + 1);
    let kind = match json.as_bytes()[0] {
        b'{' | b'[' if depth == DEEPEST => None,
        b'{' => serde_json::from_str(json).ok().map(|fields: BTreeMap<String, &RawValue>| {
            Kind::StructValue(Struct { fields: fields.into_iter().map(|(key, raw)| (key, inner(raw))).collect() })
        }),
        b'[' => serde_json::from_str(json)
            .ok()
            .map(|items: Vec<&RawValue>| Kind::ListValue(ListValue { values: items.into_iter().map(inner).collect() })),
        b'"' => serde_json::from_str(json).ok().map(Kind::StringValue),
        b'n' => Some(Kind::NullValue(0)),
        letter @ (b't' | b'f') => Some(Kind::BoolValue(letter == b't')),
        _ if json.contains(['.', 'e', 'E']) => {
            json.parse().ok().filter(|number: &f64| number.is_finite()).map(Kind::NumberValue)
        }
        _ => json
            .parse()
            .ok()
            .filter(|number: &i64| number.unsigned_abs() <= 1 << 53)
            .map(|number| Kind::NumberValue(number as f64)),
    };
    Value { kind: kind.or_else(|| Some(Kind::StringValue(json.into()))) }
}
