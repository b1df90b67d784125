//! From the model to protobuf. Each public function adds one message, with gRPC's prefix, to a buffer.

use std::collections::BTreeMap;

use crate::{
    AgentCard, Artifact, Call, Content, Error, ErrorKind, ListTasksResponse, Message, Metadata, Part, PushConfig,
    PushConfigRequest, StreamResponse, Task, TaskStatus,
};
use a2a_pb::proto as pb;
use prost_types::{ListValue, Struct, Value, value::Kind};
use serde_json::value::RawValue;

/// An event of a stream, or the answer to a send, which has the same two fields under the same numbers.
pub fn add_update(out: &mut Vec<u8>, response: &StreamResponse) {
    add(out, &update(response));
}

/// A task.
pub fn add_task(out: &mut Vec<u8>, whole: &Task) {
    add(out, &task(whole));
}

/// A page of tasks.
pub fn add_page(out: &mut Vec<u8>, page: ListTasksResponse) {
    let ListTasksResponse { tasks, next_page_token, page_size, total_size } = page;
    add(
        out,
        &pb::ListTasksResponse { tasks: tasks.iter().map(task).collect(), next_page_token, page_size, total_size },
    );
}

/// A webhook.
pub fn add_push_config(out: &mut Vec<u8>, config: &PushConfig) {
    add(out, &push_config(config));
}

/// A list of webhooks. An empty one is also the empty message.
pub fn add_push_configs(out: &mut Vec<u8>, configs: &[PushConfig]) {
    add(
        out,
        &pb::ListTaskPushNotificationConfigsResponse {
            configs: configs.iter().map(push_config).collect(),
            ..Default::default()
        },
    );
}

/// A card, by way of its JSON, which is slow but leaves no field to be forgotten.
pub fn add_card(out: &mut Vec<u8>, card: AgentCard) -> Result<(), Error> {
    let card = serde_json::to_value(card.without_legacy_fields())
        .and_then(serde_json::from_value::<a2a_pb::protojson::AgentCard>);
    card.map(|card| add(out, &card)).map_err(|_| Error::new(ErrorKind::Internal, "Internal error"))
}

/// A request, in a buffer of its own.
pub fn call(tenant: &str, call: &Call) -> Vec<u8> {
    let (mut buffer, tenant) = (Vec::new(), tenant.into());
    let (out, ids) = (&mut buffer, |it: &PushConfigRequest| (it.task_id.clone(), it.id.clone().unwrap_or_default()));
    match call {
        Call::Send(request) | Call::Stream(request) => {
            let given = &request.configuration;
            let configuration = Some(pb::SendMessageConfiguration {
                accepted_output_modes: given.accepted_output_modes.clone(),
                task_push_notification_config: given.task_push_notification_config.as_deref().map(push_config),
                history_length: given.history_length,
                return_immediately: given.return_immediately,
            });
            let (message, metadata) = (Some(message(&request.message)), metadata(&request.metadata));
            add(out, &pb::SendMessageRequest { tenant, message, configuration, metadata });
        }
        Call::Get(it) => add(out, &pb::GetTaskRequest { tenant, id: it.id.clone(), history_length: it.history_length }),
        Call::List(it) => add(
            out,
            &pb::ListTasksRequest {
                tenant,
                context_id: it.context_id.clone().unwrap_or_default(),
                status: it.status as i32,
                page_size: it.page_size,
                page_token: it.page_token.clone().unwrap_or_default(),
                history_length: it.history_length,
                status_timestamp_after: it.status_timestamp_after.map(timestamp),
                include_artifacts: Some(it.include_artifacts),
            },
        ),
        Call::Cancel(it) => add(out, &pb::CancelTaskRequest { tenant, id: it.id.clone(), metadata: None }),
        Call::Subscribe(it) => add(out, &pb::SubscribeToTaskRequest { tenant, id: it.id.clone() }),
        Call::CreatePushConfig(config) => add(out, &pb::TaskPushNotificationConfig { tenant, ..push_config(config) }),
        Call::GetPushConfig(it) => {
            add(out, &pb::GetTaskPushNotificationConfigRequest { tenant, task_id: ids(it).0, id: ids(it).1 })
        }
        Call::ListPushConfigs(it) => {
            let page_token = it.page_token.clone().unwrap_or_default();
            add(
                out,
                &pb::ListTaskPushNotificationConfigsRequest {
                    tenant,
                    task_id: ids(it).0,
                    page_token,
                    ..Default::default()
                },
            )
        }
        Call::DeletePushConfig(it) => {
            add(out, &pb::DeleteTaskPushNotificationConfigRequest { tenant, task_id: ids(it).0, id: ids(it).1 })
        }
        Call::GetExtendedCard => add(out, &pb::GetExtendedAgentCardRequest { tenant }),
    }
    buffer
}

fn add(out: &mut Vec<u8>, message: &impl prost::Message) {
    let length = message.encoded_len();
    out.reserve(5 + length);
    out.push(0);
    out.extend((length as u32).to_be_bytes());
    message.encode_raw(out);
}

fn timestamp(time: crate::Timestamp) -> prost_types::Timestamp {
    let (seconds, nanos) = time.parts();
    prost_types::Timestamp { seconds, nanos }
}

fn update(response: &StreamResponse) -> pb::StreamResponse {
    use pb::stream_response::Payload;

    let payload = match response {
        StreamResponse::Task(whole) => Payload::Task(task(whole)),
        StreamResponse::Message(reply) => Payload::Message(message(reply)),
        StreamResponse::StatusUpdate(update) => Payload::StatusUpdate(pb::TaskStatusUpdateEvent {
            task_id: update.task_id.to_string(),
            context_id: update.context_id.to_string(),
            status: Some(status(&update.status)),
            metadata: metadata(&update.metadata),
        }),
        StreamResponse::ArtifactUpdate(update) => Payload::ArtifactUpdate(pb::TaskArtifactUpdateEvent {
            task_id: update.task_id.to_string(),
            context_id: update.context_id.to_string(),
            artifact: Some(artifact(&update.artifact)),
            append: update.append,
            last_chunk: update.last_chunk,
            metadata: metadata(&update.metadata),
        }),
    };
    pb::StreamResponse { payload: Some(payload) }
}

fn task(task: &Task) -> pb::Task {
    pb::Task {
        id: task.id.clone(),
        context_id: task.context_id.clone(),
        status: Some(status(&task.status)),
        artifacts: task.artifacts.iter().map(artifact).collect(),
        history: task.history.iter().map(message).collect(),
        metadata: metadata(&task.metadata),
    }
}

fn push_config(config: &PushConfig) -> pb::TaskPushNotificationConfig {
    let PushConfig { id, task_id, url, token, authentication } = config.clone();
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

fn status(status: &TaskStatus) -> pb::TaskStatus {
    let timestamp = status.timestamp.map(timestamp);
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
