//! The gRPC binding. It only translates.
//!
//! Every A2A call is one message in, so it is read as any other body is, under the same limits.

use std::collections::HashMap;

use axum::{
    body::Body,
    http::{HeaderMap, Response, StatusCode},
};
use bytes::Bytes;
use fondaco_protocol::{
    Call, Error, ErrorKind, Operation, StreamResponse, Version,
    legacy::Form,
    proto::{read, write},
};
use futures_util::{Stream, stream};
use hyper::body::Frame;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::{
    body::{Incoming, Unread},
    dialect::Dialect,
    exchange::{Exchange, Visit},
    streaming::{self, Framing},
};
use crate::engine::{Answer, Signature};

pub(super) async fn answer(visit: &Visit<'_>, method: &str, body: &mut Unread<'_, impl Incoming>) -> Response<Body> {
    translate(visit, method, body).await.unwrap_or_else(|error| refusal(&error))
}

async fn translate(
    visit: &Visit<'_>,
    method: &str,
    body: &mut Unread<'_, impl Incoming>,
) -> Result<Response<Body>, Error> {
    // The body may name another agent, for which the caller is resolved again. Until then a refusal need not be the last word.
    let visitor = visit.identify(Some(&visit.agent.id)).await;
    let meter = match &visitor {
        Ok(visitor) => visitor.meter.clone(),
        Err(error) if error.kind == ErrorKind::CallerForbidden => visit.engine.stranger_at(visit.setup, visit.address),
        Err(error) => return Err(error.clone()),
    };
    meter.count_request()?;
    let Some((operation, Version::Current)) = Operation::of_method(method) else {
        return Err(Error::new(ErrorKind::MethodNotFound, "Method not found"));
    };
    Dialect::choose(visit.version(), Version::Current, Form::Rest)?;
    let received = body.read_as(&["application/grpc", "application/grpc+proto"], &visit.head.headers, &meter).await?;
    let (tenant, call) = match received.bytes.split_first_chunk::<5>() {
        Some(([0, length @ ..], message)) if u32::from_be_bytes(*length) as usize == message.len() => {
            read::call(operation, message)?
        }
        Some(([1, ..], _)) => {
            return Err(Error::new(ErrorKind::MethodNotFound, "Compressed messages are not supported"));
        }
        _ => return Err(Error::new(ErrorKind::InvalidRequest, "The request must be one whole message")),
    };
    let envelope = visit.envelope_over(&received);
    drop(received);
    let turned;
    let mut exchange = if tenant.is_empty() {
        visit.exchange_with(visitor?)?
    } else {
        let agent = visit.setup.agent(&tenant).ok_or_else(|| Error::invalid("tenant", "no agent has this id"))?;
        turned = Visit { agent, is_agent_named: true, ..*visit };
        meter.uncount_request();
        turned.admit().await?
    };
    exchange.caller.cover.envelope = envelope;
    let response = respond_to(&mut exchange, call).await.unwrap_or_else(|error| refusal(&error));
    Ok(exchange.echo_extensions(response))
}

async fn respond_to(exchange: &mut Exchange<'_>, call: Call) -> Result<Response<Body>, Error> {
    let mut out = Vec::new();
    match exchange.call(Version::Current, call, Signature::Impossible).await? {
        Answer::Stream(updates) => return Ok(respond(streaming::frames(updates, Messages, &exchange.caller))),
        Answer::Sent(response) => write::add_update(&mut out, &response),
        Answer::Task(snapshot) => write::add_task(&mut out, snapshot.task()),
        Answer::Tasks(page) => write::add_page(&mut out, page),
        Answer::PushConfig(config) => write::add_push_config(&mut out, &config),
        Answer::PushConfigs(configs) => write::add_push_configs(&mut out, &configs),
        Answer::Nothing => write::add_push_configs(&mut out, &[]),
        Answer::Card(card) => write::add_card(&mut out, *card)?,
    }
    let message = exchange.caller.meter().output_memory.hold(out)?;
    Ok(respond(stream::iter([Frame::data(message), Frame::trailers(trailers(None))])))
}

/// The status comes with the head, and there is no body.
pub(super) fn refusal(error: &Error) -> Response<Body> {
    let mut response = super::respond(StatusCode::OK, "application/grpc", ());
    response.headers_mut().extend(trailers(Some(error)));
    super::explained(response, error)
}

fn respond(frames: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> Response<Body> {
    streaming::bare(frames, "application/grpc")
}

fn trailers(error: Option<&Error>) -> HeaderMap {
    let status = error.map_or(Status::ok(""), |error| {
        let metadata = HashMap::from_iter(error.wire_code.map(|code| ("code".into(), code.into())));
        let mut details = ErrorDetails::with_error_info(error.kind.reason(), "a2a-protocol.org", metadata);
        // Clients take about 8 KiB of trailers.
        for violation in error.violations.iter().take(1) {
            details.add_bad_request_violation(&violation.field, &violation.description);
        }
        let message = &error.message[..error.message.floor_char_boundary(600)];
        Status::with_error_details(Code::from_i32(error.kind.grpc_status().0), message, details)
    });
    let mut headers = HeaderMap::new();
    status.add_header(&mut headers).expect("a status is encoded to fit a header");
    headers
}

struct Messages;

impl Framing for Messages {
    fn update(&self, out: &mut Vec<u8>, _seq: Option<u64>, update: &StreamResponse) {
        write::add_update(out, update);
    }

    fn end(&self, error: Option<&Error>) -> Option<Frame<Bytes>> {
        Some(Frame::trailers(trailers(error)))
    }
}
