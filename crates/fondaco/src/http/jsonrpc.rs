//! The JSON-RPC binding. It only translates.

use std::{borrow::Cow, sync::Arc};

use axum::{
    body::Body,
    http::{Response, StatusCode, request::Parts},
};
use fondaco_protocol::{Error, ErrorKind, GetTaskRequest, ListTasksRequest, SendMessageRequest, TaskRequest, VERSION};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::{json, value::RawValue};

use super::{body::Received, header_text, json, sse, status_of};
use crate::engine::{Caller, Engine};

/// An id comes back in every event of a stream.
const LONGEST_ID: usize = 512;

#[derive(Deserialize)]
#[serde(expecting = "a JSON-RPC request object")]
struct Envelope<'a> {
    #[serde(default, borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(default, borrow, deserialize_with = "even_if_null")]
    id: Option<&'a RawValue>,
    #[serde(default, borrow)]
    method: Option<&'a RawValue>,
    #[serde(default, borrow)]
    params: Option<&'a RawValue>,
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

enum Call {
    Send(SendMessageRequest),
    Stream(SendMessageRequest),
    Get(GetTaskRequest),
    List(ListTasksRequest),
    Cancel(TaskRequest),
    Subscribe(TaskRequest),
}

pub(super) async fn answer(engine: &Arc<Engine>, caller: &Caller<'_>, head: &Parts, body: Received) -> Response<Body> {
    let (id, call) = match read_envelope(&body.bytes) {
        Ok((id, envelope)) => (String::from(id), read_call(head, &envelope)),
        Err(error) => return refusal(None, &error, status_of(&error)),
    };
    drop(body);
    let stream = |updates| sse::respond(updates, &id, engine);
    let response = match call {
        Ok(Call::Send(request)) => engine.send(caller, request).await.and_then(|answer| result(engine, &id, &answer)),
        Ok(Call::Stream(request)) => engine.stream(caller, request).await.map(stream),
        Ok(Call::Get(request)) => engine.get(caller, request).await.and_then(|task| result(engine, &id, task.json())),
        Ok(Call::List(request)) => {
            Box::pin(engine.list(caller, request)).await.and_then(|page| result(engine, &id, &page))
        }
        Ok(Call::Cancel(request)) => {
            Box::pin(engine.cancel(caller, request)).await.and_then(|task| result(engine, &id, &task))
        }
        Ok(Call::Subscribe(request)) => {
            Box::pin(engine.subscribe(caller, request, header_text(head, "last-event-id"))).await.map(stream)
        }
        Err(error) => Err(error),
    };
    response.unwrap_or_else(|error| refusal(Some(&id), &error, status_of(&error)))
}

/// The request, and the JSON text of its id.
fn read_envelope(body: &[u8]) -> Result<(&str, Envelope<'_>), Error> {
    let invalid = |cause| Error::new(ErrorKind::InvalidRequest, cause);
    let malformed = |cause: &dyn std::fmt::Display| Error::new(ErrorKind::Parse, format!("Invalid JSON: {cause}"));
    let text = str::from_utf8(body).map_err(|_| malformed(&"it is not UTF-8"))?;
    let Some(Ok(envelope)) = text.trim_start().starts_with('{').then(|| serde_json::from_str::<Envelope>(text)) else {
        serde_json::from_str::<&RawValue>(text).map_err(|error| malformed(&error))?;
        return Err(invalid("The body must be one JSON-RPC request object"));
    };
    match envelope.id.map(RawValue::get) {
        Some(id) if id.len() <= LONGEST_ID && !id.starts_with(['{', '[', 't', 'f']) => Ok((id, envelope)),
        _ => Err(invalid("The request needs an id: a short string or a number")),
    }
}

fn read_call(head: &Parts, envelope: &Envelope) -> Result<Call, Error> {
    fn text(field: Option<&RawValue>) -> Option<Cow<'_, str>> {
        serde_json::from_str::<Text>(field?.get()).ok().map(|text| text.0)
    }

    let (Some("2.0"), Some(method)) = (text(envelope.jsonrpc).as_deref(), text(envelope.method)) else {
        return Err(Error::new(ErrorKind::InvalidRequest, r#"The request needs "jsonrpc": "2.0" and a method"#));
    };
    check_version(head)?;
    let params = envelope.params.map_or("{}", RawValue::get);
    match &*method {
        "SendMessage" => read_params(params).map(Call::Send),
        "SendStreamingMessage" => read_params(params).map(Call::Stream),
        "GetTask" => read_params(params).map(Call::Get),
        "ListTasks" => read_params(params).map(Call::List),
        "CancelTask" => read_params(params).map(Call::Cancel),
        "SubscribeToTask" => read_params(params).map(Call::Subscribe),
        "CreateTaskPushNotificationConfig"
        | "GetTaskPushNotificationConfig"
        | "ListTaskPushNotificationConfigs"
        | "DeleteTaskPushNotificationConfig" => {
            Err(Error::new(ErrorKind::PushNotificationNotSupported, "This agent sends no push notifications"))
        }
        "GetExtendedAgentCard" => Err(Error::new(ErrorKind::UnsupportedOperation, "This agent has no extended card")),
        _ => Err(Error::new(ErrorKind::MethodNotFound, "Method not found")),
    }
}

fn check_version(head: &Parts) -> Result<(), Error> {
    let in_query = || head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix("A2A-Version="));
    let version = header_text(head, "a2a-version").or_else(in_query).unwrap_or_default();
    // The patch number does not count.
    if version.strip_prefix(VERSION).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')) {
        return Ok(());
    }
    let cause = format!("This agent speaks A2A {VERSION}; send the header A2A-Version: {VERSION} (none means 0.3)");
    Err(Error::new(ErrorKind::VersionNotSupported, cause))
}

fn read_params<T: DeserializeOwned>(params: &str) -> Result<T, Error> {
    if !params.starts_with('{') {
        return Err(Error::invalid("params", "expected an object"));
    }
    // Tracking the path is slow, so it is done only to explain a failure.
    serde_json::from_str(params).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(params)).map_err(|error| {
            let field = Some(error.path().to_string()).filter(|path| path != ".").unwrap_or("params".into());
            let cause = error.into_inner().to_string();
            Error::invalid(field, cause.rsplit_once(" at line ").map_or(&*cause, |split| split.0))
        })
    })
}

/// Writes a response object. `id` is JSON text.
pub(super) fn write_response(out: &mut Vec<u8>, id: &str, member: &str, value: &impl Serialize) {
    for piece in [r#"{"jsonrpc":"2.0","id":"#, id, ",\"", member, "\":"] {
        out.extend_from_slice(piece.as_bytes());
    }
    serde_json::to_writer(&mut *out, value).expect("the model is JSON, and a Vec takes any write");
    out.push(b'}');
}

pub(super) fn write_error(out: &mut Vec<u8>, id: &str, error: &Error) {
    write_response(
        out,
        id,
        "error",
        &json!({"code": error.kind.code(), "message": error.message, "data": error.details()}),
    );
}

fn result(engine: &Engine, id: &str, value: &impl Serialize) -> Result<Response<Body>, Error> {
    let mut body = Vec::with_capacity(2048);
    write_response(&mut body, id, "result", value);
    Ok(json(StatusCode::OK, engine.output_memory.hold(body)?))
}

pub(super) fn refusal(id: Option<&str>, error: &Error, status: StatusCode) -> Response<Body> {
    let mut body = Vec::new();
    write_error(&mut body, id.unwrap_or("null"), error);
    json(status, body)
}
