//! Updates as server-sent events.

use std::{
    borrow::Cow,
    convert::Infallible,
    io::Write,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    body::Body,
    http::{HeaderValue, Response, StatusCode, header},
};
use bytes::Bytes;
use fondaco_protocol::StreamResponse;
use futures_util::{Stream, stream};
use hyper::body::Frame;
use tokio::time::{Instant, Sleep, sleep};

use super::jsonrpc::{write_error, write_response};
use crate::engine::{Engine, Update, Updates};

/// About what the envelope and the ids add to an event.
const EVENT_OVERHEAD: usize = 128;

pub(super) fn respond(updates: Updates, request_id: &str, engine: &Engine) -> Response<Body> {
    let keep_alive = engine.limits.keep_alive;
    let frames = stream::unfold(Some((updates, request_id.to_owned(), engine.output_memory.clone())), async |state| {
        let (mut updates, id, memory) = state?;
        let frame = updates.next().await.transpose()?.and_then(|update| memory.hold(encode(&id, &updates, &update)));
        match frame {
            Ok(frame) => Some((frame, Some((updates, id, memory)))),
            Err(error) => {
                let mut out = Vec::new();
                write_event(&mut out, None, |out| write_error(out, &id, &error));
                Some((out.into(), None))
            }
        }
    });
    let body =
        KeptAlive { frames: Box::pin(frames), period: keep_alive, silence: Box::pin(sleep(keep_alive)), sent: false };
    let mut response = super::respond(StatusCode::OK, "text/event-stream", Body::new(body));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    // Asks nginx not to hold events back.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

fn encode(id: &str, updates: &Updates, update: &Update) -> Vec<u8> {
    let mut frame = Vec::new();
    let out = &mut frame;
    let write = |out: &mut Vec<u8>, seq, response: &StreamResponse| {
        write_event(out, seq, |out| write_response(out, id, "result", response));
    };
    match update {
        Update::Task(seq, task) => write(out, Some(*seq), &StreamResponse::Task(Cow::Borrowed(task))),
        Update::Reply(message) => write(out, None, &StreamResponse::Message(Cow::Borrowed(message))),
        Update::Events(events) => {
            let (count, bytes) = events.size_hint();
            out.reserve(bytes + count * (EVENT_OVERHEAD + id.len()));
            for (seq, event) in events.iter() {
                if let Some(response) = event.to_update(&updates.task_id, updates.context_id()) {
                    write(out, Some(seq), &response);
                }
            }
        }
    }
    frame
}

fn write_event(out: &mut Vec<u8>, seq: Option<u64>, write_data: impl FnOnce(&mut Vec<u8>)) {
    if let Some(seq) = seq {
        let _ = writeln!(out, "id: {seq}");
    }
    out.extend_from_slice(b"data: ");
    write_data(out);
    out.extend_from_slice(b"\n\n");
}

/// Sends a comment whenever the frames have been silent for a period, so that no proxy closes the stream as idle.
struct KeptAlive<S> {
    frames: Pin<Box<S>>,
    period: Duration,
    silence: Pin<Box<Sleep>>,
    sent: bool,
}

impl<S: Stream<Item = Bytes>> hyper::body::Body for KeptAlive<S> {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let this = &mut *self;
        let frame = match this.frames.as_mut().poll_next(context) {
            Poll::Ready(frame) => frame,
            Poll::Pending => {
                if std::mem::take(&mut this.sent) {
                    this.silence.as_mut().reset(Instant::now() + this.period);
                }
                std::task::ready!(this.silence.as_mut().poll(context));
                Some(Bytes::from_static(b": keep-alive\n\n"))
            }
        };
        this.sent = true;
        Poll::Ready(frame.map(|bytes| Ok(Frame::data(bytes))))
    }
}
