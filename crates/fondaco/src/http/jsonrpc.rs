//! The JSON-RPC binding. It only translates.

use std::borrow::Cow;

use axum::{
    body::Body,
    http::{Response, StatusCode},
};
use bytes::Bytes;
use fondaco_protocol::{
    Call, Error, ErrorKind, Operation, StreamResponse, Version,
    legacy::{self, Form},
};
use hyper::body::Frame;
use serde::{Deserialize, Deserializer};
use serde_json::{json, value::RawValue};

use super::{
    body::{Incoming, Received, Unread},
    dialect::{Dialect, write_json},
    exchange::Exchange,
    json,
    streaming::{self, Framing, sse_event},
};
use crate::engine::Answer;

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

pub(super) async fn answer(exchange: &mut Exchange<'_>, body: &mut Unread<impl Incoming>) -> Response<Body> {
    let engine = &exchange.front.engine;
    let read = body.read_json(&exchange.head.headers, engine).await.and_then(|received| {
        read_envelope(&received).map(|(id, envelope)| (String::from(id), read_call(exchange.version(), &envelope)))
    });
    let (id, dialect, answered) = match read {
        Ok((id, Ok((dialect, call)))) => (id, dialect, exchange.call(dialect.version(), call).await),
        Ok((id, Err(error))) => return refusal(&id, &error, None),
        Err(error) => return refusal("null", &error, body.status_of(&error)),
    };
    let held = match answered {
        Ok(Answer::Stream(updates)) => return streaming::events(updates, Events { id, dialect }, engine),
        Ok(answer) => {
            let mut out = Vec::with_capacity(2048);
            write_response(&mut out, &id, "result", |out| {
                dialect.write_answer(out, &answer, || exchange.extended_card())
            });
            engine.output_memory.hold(out)
        }
        Err(error) => Err(error),
    };
    held.map_or_else(|error| refusal(&id, &error, None), |bytes| json(StatusCode::OK, bytes))
}

/// The request, and the JSON text of its id.
fn read_envelope(body: &Received) -> Result<(&str, Envelope<'_>), Error> {
    let invalid = |cause| Error::new(ErrorKind::InvalidRequest, cause);
    let text = body.text()?;
    let Some(Ok(envelope)) = text.trim_start().starts_with('{').then(|| serde_json::from_str::<Envelope>(text)) else {
        return Err(body.syntax_error().unwrap_or(invalid("The body must be one JSON-RPC request object")));
    };
    match envelope.id.map(RawValue::get) {
        Some(id) if id.len() <= LONGEST_ID && !id.starts_with(['{', '[', 't', 'f']) => Ok((id, envelope)),
        _ => Err(invalid("The request needs an id: a short string or a number")),
    }
}

fn read_call(version: &str, envelope: &Envelope) -> Result<(Dialect, Call), Error> {
    fn text(field: Option<&RawValue>) -> Option<Cow<'_, str>> {
        serde_json::from_str::<Text>(field?.get()).ok().map(|text| text.0)
    }

    let (Some("2.0"), Some(method)) = (text(envelope.jsonrpc).as_deref(), text(envelope.method)) else {
        return Err(Error::new(ErrorKind::InvalidRequest, r#"The request needs "jsonrpc": "2.0" and a method"#));
    };
    let Some((operation, used)) = Operation::of_method(&method) else {
        Dialect::choose(version, Version::parse(version).unwrap_or(Version::Current), Form::JsonRpc)?;
        return Err(Error::new(ErrorKind::MethodNotFound, "Method not found"));
    };
    let (dialect, params) =
        (Dialect::choose(version, used, Form::JsonRpc)?, envelope.params.map_or("{}", RawValue::get));
    match dialect {
        Dialect::Current => Ok((dialect, Call::from_json(operation, params)?)),
        Dialect::Legacy(form) => Ok((dialect, legacy::read_call(form, operation, params)?)),
    }
}

/// Writes a response object. `id` is JSON text.
fn write_response(out: &mut Vec<u8>, id: &str, member: &str, write_value: impl FnOnce(&mut Vec<u8>)) {
    for piece in [r#"{"jsonrpc":"2.0","id":"#, id, ",\"", member, "\":"] {
        out.extend_from_slice(piece.as_bytes());
    }
    write_value(out);
    out.push(b'}');
}

fn write_error(out: &mut Vec<u8>, id: &str, error: &Error) {
    let error = json!({"code": error.kind.code(), "message": error.message, "data": error.details()});
    write_response(out, id, "error", |out| write_json(out, &error));
}

/// Errors come with 200, except those that proxies and plain HTTP clients need to understand.
pub(super) fn refusal(id: &str, error: &Error, status: Option<StatusCode>) -> Response<Body> {
    let own = Some(error.kind.http_status()).filter(|status| matches!(status, 403 | 408 | 413 | 503));
    let mut body = Vec::new();
    write_error(&mut body, id, error);
    json(status.or(own.and_then(|status| status.try_into().ok())).unwrap_or(StatusCode::OK), body)
}

struct Events {
    id: String,
    dialect: Dialect,
}

impl Framing for Events {
    fn update(&self, out: &mut Vec<u8>, seq: Option<u64>, update: &StreamResponse) {
        sse_event(out, seq, |out| write_response(out, &self.id, "result", |out| self.dialect.write(out, update)));
    }

    fn end(&self, error: Option<&Error>) -> Option<Frame<Bytes>> {
        let (mut out, error) = (Vec::new(), error?);
        sse_event(&mut out, None, |out| write_error(out, &self.id, error));
        Some(Frame::data(out.into()))
    }
}
