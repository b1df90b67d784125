//! From protobuf to the model.

use std::borrow::Cow;

use crate::{
    AgentCard, Artifact, ArtifactUpdate, Authentication, Call, Content, Error, ErrorKind, GetTaskRequest, Json,
    ListTasksRequest, ListTasksResponse, Message, Metadata, Operation, Part, PushConfig, PushConfigRequest, Response,
    Role, SendMessageRequest, StatusUpdate, StreamResponse, Task, TaskRequest, TaskState, TaskStatus, Timestamp,
};
use a2a_pb::proto as pb;
use prost_types::{Struct, value::Kind};
use serde_json::{Number, Value};

/// The call, and the `tenant` that it names.
pub fn call(operation: Operation, bytes: &[u8]) -> Result<(String, Call), Error> {
    Ok(match operation {
        Operation::Send => send(bytes).map(|(tenant, request)| (tenant, Call::Send(request)))?,
        Operation::Stream => send(bytes).map(|(tenant, request)| (tenant, Call::Stream(request)))?,
        Operation::Get => {
            let pb::GetTaskRequest { tenant, id, history_length } = decode(bytes)?;
            (tenant, Call::Get(GetTaskRequest { id, history_length }))
        }
        Operation::List => list(decode(bytes)?)?,
        Operation::Cancel => {
            decode(bytes).map(|pb::CancelTaskRequest { tenant, id, .. }| (tenant, Call::Cancel(TaskRequest { id })))?
        }
        Operation::Subscribe => decode(bytes)
            .map(|pb::SubscribeToTaskRequest { tenant, id }| (tenant, Call::Subscribe(TaskRequest { id })))?,
        Operation::CreatePushConfig => {
            let config: pb::TaskPushNotificationConfig = decode(bytes)?;
            (config.tenant.clone(), Call::CreatePushConfig(push_config(config)))
        }
        Operation::GetPushConfig => {
            let pb::GetTaskPushNotificationConfigRequest { tenant, task_id, id } = decode(bytes)?;
            (tenant, Call::GetPushConfig(PushConfigRequest::new(task_id, non_empty(id))))
        }
        Operation::ListPushConfigs => {
            let pb::ListTaskPushNotificationConfigsRequest { tenant, task_id, .. } = decode(bytes)?;
            (tenant, Call::ListPushConfigs(PushConfigRequest::new(task_id, None)))
        }
        Operation::DeletePushConfig => {
            let pb::DeleteTaskPushNotificationConfigRequest { tenant, task_id, id } = decode(bytes)?;
            (tenant, Call::DeletePushConfig(PushConfigRequest::new(task_id, non_empty(id))))
        }
        Operation::GetExtendedCard => (decode::<pb::GetExtendedAgentCardRequest>(bytes)?.tenant, Call::GetExtendedCard),
    })
}

fn decode<T: prost::Message + Default>(bytes: &[u8]) -> Result<T, Error> {
    T::decode(bytes)
        .map_err(|_| Error::new(ErrorKind::InvalidRequest, "The message is not valid protobuf, or nests too deeply"))
}

/// Counts a send's parts in no memory. An empty one is two bytes on the wire, and well over a hundred once decoded.
#[derive(prost::Message)]
struct SendOutline {
    #[prost(message, tag = "2")]
    message: Option<MessageOutline>,
}

#[derive(prost::Message)]
struct MessageOutline {
    #[prost(message, repeated, tag = "5")]
    parts: Vec<()>,
}

fn send(bytes: &[u8]) -> Result<(String, SendMessageRequest), Error> {
    if decode::<SendOutline>(bytes)?.message.is_some_and(|message| message.parts.len() > Message::MOST_ITEMS) {
        return Err(Message::too_many_items());
    }
    let pb::SendMessageRequest { tenant, message, configuration, metadata: request_metadata } = decode(bytes)?;
    let message = self::message(message.ok_or_else(|| Error::invalid("message", "is missing"))?)?;
    let (mut request, given) = (SendMessageRequest::from(message), configuration.unwrap_or_default());
    request.metadata = metadata(request_metadata)?;
    request.configuration.accepted_output_modes = given.accepted_output_modes;
    request.configuration.task_push_notification_config =
        given.task_push_notification_config.map(push_config).map(Box::new);
    request.configuration.history_length = given.history_length;
    request.configuration.return_immediately = given.return_immediately;
    Ok((tenant, request))
}

/// The result of a call, or one event of its stream.
pub fn response(operation: Operation, bytes: &[u8]) -> Result<Response, Error> {
    Ok(match operation {
        Operation::Send | Operation::Stream | Operation::Subscribe => Response::Update(update(decode(bytes)?)?),
        Operation::Get | Operation::Cancel => Response::Task(task(decode(bytes)?)?),
        Operation::List => {
            let pb::ListTasksResponse { tasks, next_page_token, page_size, total_size } = decode(bytes)?;
            Response::Tasks(ListTasksResponse { tasks: all(tasks, task)?, next_page_token, page_size, total_size })
        }
        Operation::CreatePushConfig | Operation::GetPushConfig => Response::PushConfig(push_config(decode(bytes)?)),
        Operation::ListPushConfigs => {
            let list: pb::ListTaskPushNotificationConfigsResponse = decode(bytes)?;
            Response::PushConfigs(list.configs.into_iter().map(push_config).collect(), non_empty(list.next_page_token))
        }
        Operation::DeletePushConfig => Response::Nothing,
        Operation::GetExtendedCard => {
            let json = serde_json::to_string(&decode::<a2a_pb::protojson::AgentCard>(bytes)?).unwrap_or_default();
            Response::Card(Box::new(AgentCard::from_json(&json)?))
        }
    })
}

fn all<Given, T>(given: Vec<Given>, read: fn(Given) -> Result<T, Error>) -> Result<Vec<T>, Error> {
    given.into_iter().map(read).collect()
}

fn update(given: pb::StreamResponse) -> Result<StreamResponse<'static>, Error> {
    use pb::stream_response::Payload;

    Ok(match given.payload.ok_or_else(|| Error::invalid("payload", "is missing"))? {
        Payload::Task(whole) => StreamResponse::Task(Cow::Owned(task(whole)?)),
        Payload::Message(reply) => StreamResponse::Message(Cow::Owned(message(reply)?)),
        Payload::StatusUpdate(it) => StreamResponse::StatusUpdate(StatusUpdate {
            task_id: it.task_id.into(),
            context_id: it.context_id.into(),
            status: status(it.status)?,
            metadata: metadata(it.metadata)?,
        }),
        Payload::ArtifactUpdate(it) => StreamResponse::ArtifactUpdate(ArtifactUpdate {
            task_id: it.task_id.into(),
            context_id: it.context_id.into(),
            artifact: Cow::Owned(artifact(it.artifact.unwrap_or_default())?),
            append: it.append,
            last_chunk: it.last_chunk,
            metadata: metadata(it.metadata)?,
        }),
    })
}

fn task(given: pb::Task) -> Result<Task, Error> {
    Ok(Task {
        id: given.id,
        context_id: given.context_id,
        status: status(given.status)?,
        artifacts: all(given.artifacts, artifact)?,
        history: all(given.history, message)?,
        metadata: metadata(given.metadata)?,
    })
}

fn status(given: Option<pb::TaskStatus>) -> Result<TaskStatus, Error> {
    let given = given.unwrap_or_default();
    Ok(TaskStatus {
        state: TaskState::ALL.get(given.state as usize).copied().unwrap_or_default(),
        message: given.message.map(message).transpose()?.map(Box::new),
        timestamp: given.timestamp.and_then(|time| Timestamp::from_parts(time.seconds, time.nanos)),
    })
}

fn message(given: pb::Message) -> Result<Message, Error> {
    Ok(Message {
        message_id: given.message_id,
        context_id: non_empty(given.context_id),
        task_id: non_empty(given.task_id),
        role: [Role::User, Role::Agent].into_iter().find(|role| *role as i32 == given.role).unwrap_or_default(),
        parts: parts(given.parts)?,
        metadata: metadata(given.metadata)?,
        extensions: given.extensions,
        reference_task_ids: given.reference_task_ids,
    })
}

fn artifact(given: pb::Artifact) -> Result<Artifact, Error> {
    Ok(Artifact {
        artifact_id: given.artifact_id,
        name: non_empty(given.name),
        description: non_empty(given.description),
        parts: parts(given.parts)?,
        metadata: metadata(given.metadata)?,
        extensions: given.extensions,
    })
}

fn parts(given: Vec<pb::Part>) -> Result<Vec<Part>, Error> {
    given.into_iter().enumerate().map(|(index, given)| part(index, given)).collect()
}

fn part(index: usize, given: pb::Part) -> Result<Part, Error> {
    let mut part = Part::from(match given.content {
        Some(pb::part::Content::Text(text)) => Content::Text(text),
        Some(pb::part::Content::Raw(bytes)) => Content::Raw(bytes.into()),
        Some(pb::part::Content::Url(url)) => Content::Url(url),
        Some(pb::part::Content::Data(data)) => Content::Data(value(data)?.into()),
        None => {
            return Err(Error::invalid(
                format!("message.parts[{index}]"),
                "a part needs exactly one of text, raw, url and data",
            ));
        }
    });
    (part.filename, part.media_type) = (non_empty(given.filename), non_empty(given.media_type));
    part.metadata = metadata(given.metadata)?;
    Ok(part)
}

fn list(given: pb::ListTasksRequest) -> Result<(String, Call), Error> {
    let status = *TaskState::ALL.get(given.status as usize).ok_or_else(|| Error::invalid("status", "is no state"))?;
    let mut request = ListTasksRequest { status, ..Default::default() };
    (request.context_id, request.page_token) = (non_empty(given.context_id), non_empty(given.page_token));
    (request.page_size, request.history_length) = (given.page_size, given.history_length);
    request.include_artifacts = given.include_artifacts.unwrap_or_default();
    if let Some(time) = given.status_timestamp_after {
        let out_of_range = || Error::invalid("statusTimestampAfter", "is out of range");
        request.status_timestamp_after =
            Some(Timestamp::from_parts(time.seconds, time.nanos).ok_or_else(out_of_range)?);
    }
    Ok((given.tenant, Call::List(request)))
}

fn push_config(given: pb::TaskPushNotificationConfig) -> PushConfig {
    let authentication =
        given.authentication.map(|it| Authentication { scheme: it.scheme, credentials: non_empty(it.credentials) });
    PushConfig { id: given.id, task_id: given.task_id, url: given.url, token: non_empty(given.token), authentication }
}

fn metadata(given: Option<Struct>) -> Result<Metadata, Error> {
    given.unwrap_or_default().fields.into_iter().map(|(key, given)| Ok((key, Json::from(value(given)?)))).collect()
}

/// Protobuf has only doubles. One that is a whole number that a double holds exactly becomes an integer.
fn value(given: prost_types::Value) -> Result<Value, Error> {
    Ok(match given.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::NumberValue(number)) if number.fract() == 0.0 && number.abs() <= (1_u64 << 53) as f64 => {
            (number as i64).into()
        }
        Some(Kind::NumberValue(number)) => {
            Number::from_f64(number).ok_or_else(|| Error::invalid("message", "has a number that is not finite"))?.into()
        }
        Some(Kind::ListValue(list)) => Value::Array(list.values.into_iter().map(value).collect::<Result<_, _>>()?),
        Some(Kind::StructValue(object)) => Value::Object(
            object.fields.into_iter().map(|(key, given)| Ok((key, value(given)?))).collect::<Result<_, Error>>()?,
        ),
    })
}

fn non_empty(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}
