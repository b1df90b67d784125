//! The JSON-RPC binding. It only translates.

use std::{borrow::Cow, io::Write, time::Duration};

use axum::{
    body::Body,
    http::{Response, StatusCode},
};
use bytes::Bytes;
use fondaco_identity::envelope::Envelope as DidEnvelope;
use fondaco_protocol::{
    Call, Error, ErrorKind, Operation, StreamResponse, Version,
    legacy::{self, Form},
};
use hyper::body::Frame;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json, value::RawValue};
use tokio::time::timeout;

use super::{
    body::{Incoming, Received, Unread},
    card,
    dialect::{Dialect, write_json},
    exchange::Visit,
    explained, json,
    streaming::{self, Framing, sse_event},
};
use crate::engine::{Answer, PaymentMethod, Signature};

/// An id comes back in every event of a stream.
const LONGEST_ID: usize = 512;
/// Anyone may call it, with a request of up to this size that comes within this time.
const HASH_METHOD: &str = "tenzro_signedAgentCardCanonicalHash";
const OPEN_BYTES: u64 = 256 << 10;
const OPEN_PATIENCE: Duration = Duration::from_millis(300);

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

/// What a request asks for.
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
enum Asked {
    Call {
        dialect: Dialect,
        call: Call,
        signature: Signature,
        /// Whether it is a send in the spelling from before 0.3, which has no message id.
        is_older: bool,
    },
    Payments(PaymentMethod, String, Signature),
    /// It has been answered, since it needs neither the engine nor a known caller.
    Open(Value),
}

impl Asked {
    fn streamed(self) -> Result<Self, Error> {
        match self {
            Self::Call { dialect, call: Call::Send(request) | Call::Stream(request), signature, is_older } => {
                Ok(Self::Call { dialect, call: Call::Stream(request), signature, is_older })
            }
            _ => Err(Error::new(ErrorKind::MethodNotFound, "This path takes only sends")),
        }
    }
}

pub(super) async fn answer(
    visit: &Visit<'_>,
    only_streams: bool,
    body: &mut Unread<'_, impl Incoming>,
) -> Response<Body> {
    let mut exchange = match visit.admit().await {
        Ok(exchange) => exchange,
        Err(error) => return Box::pin(turn_away(visit, body, &error)).await,
    };
    let read = exchange.read_json(body).await.and_then(|received| {
        read_envelope(&received).map(|(id, envelope)| {
            (
                String::from(id),
                read_call(visit, &envelope).and_then(|asked| if only_streams { asked.streamed() } else { Ok(asked) }),
            )
        })
    });
    let (id, dialect, answered) = match read {
        Ok((id, Ok(Asked::Call { dialect, call, signature, is_older }))) => {
            exchange.caller.cover.needs_no_id = is_older;
            (id, dialect, exchange.call(dialect.version(), call, signature).await)
        }
        Ok((id, Ok(Asked::Payments(method, params, signature)))) => {
            let answered = Box::pin(visit.engine.call_payments(&mut exchange.caller, method, &params, signature)).await;
            return answered.map_or_else(|error| refusal(&id, &error, None), |result| plain_answer(&id, &result));
        }
        Ok((id, Ok(Asked::Open(result)))) => return plain_answer(&id, &result),
        Ok((id, Err(error))) => return refusal(&id, &error, None),
        Err(error) => return refusal("null", &error, body.status_of(&error)),
    };
    let held = match answered {
        Ok(Answer::Stream(updates)) => {
            let events = Events { id, dialect, is_sse: visit.arrival.iroh.is_none() };
            return exchange.echo_extensions(match events.is_sse {
                true => streaming::events(updates, events, &exchange.caller),
                false => streaming::bare(streaming::frames(updates, events, &exchange.caller), super::FRAMES),
            });
        }
        Ok(answer) => {
            let mut out = Vec::with_capacity(2048);
            write_response(&mut out, &id, "result", |out| dialect.write_answer(out, &answer));
            exchange.caller.meter().output_memory.hold(out)
        }
        Err(error) => Err(error),
    };
    exchange.echo_extensions(held.map_or_else(|error| refusal(&id, &error, None), |bytes| json(StatusCode::OK, bytes)))
}

/// The refusal stands, unless a small body that comes promptly turns out to ask for the method that is open to all.
async fn turn_away(visit: &Visit<'_>, body: &mut Unread<'_, impl Incoming>, error: &Error) -> Response<Body> {
    let stranger = visit.engine.stranger_at(visit.setup, visit.address);
    if error.kind != ErrorKind::RateLimited
        && body.is_within(OPEN_BYTES)
        && stranger.count_request().is_ok()
        && let Ok(Ok(received)) = timeout(OPEN_PATIENCE, body.read_json(&visit.head.headers, &stranger)).await
        && let Ok((id, envelope)) = read_envelope(&received)
    {
        return match text(envelope.method).filter(|method| method == HASH_METHOD).map(|_| read_call(visit, &envelope)) {
            Some(Ok(Asked::Open(result))) => plain_answer(id, &result),
            Some(Err(error)) => refusal(id, &error, None),
            _ => refusal(id, error, None),
        };
    }
    refusal("null", error, None)
}

fn plain_answer(id: &str, result: &Value) -> Response<Body> {
    let mut out = Vec::new();
    write_response(&mut out, id, "result", |out| write_json(out, result));
    json(StatusCode::OK, out)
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

fn text(field: Option<&RawValue>) -> Option<Cow<'_, str>> {
    serde_json::from_str::<Text>(field?.get()).ok().map(|text| text.0)
}

fn read_call(visit: &Visit, envelope: &Envelope) -> Result<Asked, Error> {
    let (version, params) = (visit.version(), envelope.params.map_or("{}", RawValue::get));
    let (Some("2.0"), Some(method)) = (text(envelope.jsonrpc).as_deref(), text(envelope.method)) else {
        return Err(Error::new(ErrorKind::InvalidRequest, r#"The request needs "jsonrpc": "2.0" and a method"#));
    };
    let signature =
        || match visit.setup.auth.signed.as_ref().and_then(|_| DidEnvelope::read(&method, params).transpose()) {
            Some(Ok(envelope)) => Signature::Present(Box::new(envelope)),
            Some(Err(fault)) => Signature::Malformed(fault),
            None => Signature::Absent,
        };
    let Some((operation, used)) = Operation::of_method(&method).or_else(|| legacy::of_older_method(&method)) else {
        if let Some(method) = PaymentMethod::named(&method).filter(|_| !visit.setup.payments.rails.is_empty()) {
            return Ok(Asked::Payments(method, params.into(), signature()));
        }
        if method == HASH_METHOD {
            return if params.len() as u64 > OPEN_BYTES {
                Err(Error::invalid("params", "a card has at most 256 KiB here"))
            } else {
                card::canonical_hash(params).map(Asked::Open)
            };
        }
        Dialect::choose(version, Version::parse(version).unwrap_or(Version::Current), Form::JsonRpc)?;
        return Err(Error::new(ErrorKind::MethodNotFound, "Method not found"));
    };
    // Over iroh the method is all that most callers can say of their version.
    let version = if version.is_empty() && visit.arrival.iroh.is_some() { used.name() } else { version };
    let dialect = Dialect::choose(version, used, Form::JsonRpc)?;
    let call = match dialect {
        Dialect::Current => Call::from_json(operation, params)?,
        _ => legacy::read_call(Form::JsonRpc, operation, params)?,
    };
    let is_older = used == Version::Legacy && legacy::is_older_send(&call, params);
    Ok(Asked::Call { dialect, call, signature: signature(), is_older })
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
pub(crate) fn refusal(id: &str, error: &Error, status: Option<StatusCode>) -> Response<Body> {
    let own = Some(error.kind.http_status()).filter(|status| matches!(status, 401 | 403 | 408 | 413 | 429 | 503));
    // Tenzro's clients expect this one with 200.
    let own = own.filter(|_| error.kind != ErrorKind::EnvelopeRefused);
    let mut body = Vec::new();
    write_error(&mut body, id, error);
    explained(json(status.or(own.and_then(|status| status.try_into().ok())).unwrap_or(StatusCode::OK), body), error)
}

struct Events {
    id: String,
    dialect: Dialect,
    /// Otherwise each is a frame of iroh's.
    is_sse: bool,
}

impl Events {
    fn add(&self, out: &mut Vec<u8>, seq: Option<u64>, write: impl FnOnce(&mut Vec<u8>)) {
        if self.is_sse {
            return sse_event(out, seq, write);
        }
        let start = out.len() + 4;
        out.resize(start, 0);
        write(out);
        if let Some(seq) = seq {
            out.pop();
            let _ = write!(out, r#","seq":{seq}}}"#);
        }
        let length = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }
}

impl Framing for Events {
    fn update(&self, out: &mut Vec<u8>, seq: Option<u64>, update: &StreamResponse) {
        self.add(out, seq, |out| write_response(out, &self.id, "result", |out| self.dialect.write(out, update)));
    }

    fn end(&self, error: Option<&Error>) -> Option<Frame<Bytes>> {
        let (mut out, error) = (Vec::new(), error?);
        self.add(&mut out, None, |out| write_error(out, &self.id, error));
        Some(Frame::data(out.into()))
    }
}
