//! The gRPC binding. It only translates.
//!
//! Every A2A call is one message in, so it is read as any other body is, under the same limits.

use std::convert::Infallible;

use axum::{
    body::Body,
    http::{HeaderMap, Response, StatusCode},
};
use bytes::Bytes;
use fondaco_protocol::{
    Error, ErrorKind, Operation, StreamResponse, Version,
    legacy::Form,
    proto::{read, write},
};
use futures_util::{Stream, StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::{
    body::{Incoming, Unread},
    dialect::Dialect,
    exchange::Exchange,
    streaming::{self, Framing},
};
use crate::engine::Answer;

pub(super) async fn answer(
    exchange: &mut Exchange<'_>,
    method: &str,
    body: &mut Unread<impl Incoming>,
) -> Response<Body> {
    translate(exchange, method, body).await.unwrap_or_else(|error| refusal(&error))
}

async fn translate(
    exchange: &mut Exchange<'_>,
    method: &str,
    body: &mut Unread<impl Incoming>,
) -> Result<Response<Body>, Error> {
    let engine = &exchange.front.engine;
    let Some((operation, Version::Current)) = Operation::of_method(method) else {
        return Err(Error::new(ErrorKind::MethodNotFound, "Method not found"));
    };
    Dialect::choose(exchange.version(), Version::Current, Form::Rest)?;
    let received =
        body.read_as(&["application/grpc", "application/grpc+proto"], &exchange.head.headers, engine).await?;
    let (tenant, call) = match received.bytes.split_first_chunk::<5>() {
        Some(([0, length @ ..], message)) if u32::from_be_bytes(*length) as usize == message.len() => {
            read::call(operation, message)?
        }
        Some(([1, ..], _)) => {
            return Err(Error::new(ErrorKind::MethodNotFound, "Compressed messages are not supported"));
        }
        _ => return Err(Error::new(ErrorKind::InvalidRequest, "The request must be one whole message")),
    };
    drop(received);
    if !tenant.is_empty() {
        exchange.turn_to(&tenant).ok_or_else(|| Error::invalid("tenant", "no agent has this id"))?;
    }
    let mut out = Vec::new();
    match exchange.call(Version::Current, call).await? {
        Answer::Stream(updates) => return Ok(respond(streaming::frames(updates, Messages, engine))),
        Answer::Sent(response) => write::add_update(&mut out, &response),
        Answer::Task(snapshot) => write::add_task(&mut out, snapshot.task()),
        Answer::Tasks(page) => write::add_page(&mut out, page),
        Answer::PushConfig(config) => write::add_push_config(&mut out, &config),
        Answer::PushConfigs(configs) => write::add_push_configs(&mut out, &configs),
        Answer::Nothing => write::add_push_configs(&mut out, &[]),
        Answer::ExtendedCard => write::add_card(&mut out, exchange.extended_card())?,
    }
    Ok(respond(stream::iter([Frame::data(engine.output_memory.hold(out)?), Frame::trailers(trailers(None))])))
}

/// The status comes with the head, and there is no body.
pub(super) fn refusal(error: &Error) -> Response<Body> {
    let mut response = super::respond(StatusCode::OK, "application/grpc", ());
    response.headers_mut().extend(trailers(Some(error)));
    response
}

fn respond(frames: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> Response<Body> {
    super::respond(StatusCode::OK, "application/grpc", Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>))))
}

fn trailers(error: Option<&Error>) -> HeaderMap {
    let status = error.map_or(Status::ok(""), |error| {
        let mut details = ErrorDetails::with_error_info(error.kind.reason(), "a2a-protocol.org", []);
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
