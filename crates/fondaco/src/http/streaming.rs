//! Updates as the body of a response.

use std::{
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
use fondaco_protocol::{Error, StreamResponse};
use futures_util::{Stream, StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::time::{Instant, Sleep, sleep};

use crate::engine::{Caller, Update, Updates};

/// About what the envelope and the ids add to an event.
const EVENT_OVERHEAD: usize = 128;

/// How a binding writes a stream.
pub(super) trait Framing: Send + 'static {
    fn update(&self, out: &mut Vec<u8>, seq: Option<u64>, update: &StreamResponse);

    /// What follows the last update, if anything does.
    fn end(&self, error: Option<&Error>) -> Option<Frame<Bytes>>;
}

/// One frame for each commit.
pub(super) fn frames<F: Framing>(
    updates: Updates,
    framing: F,
    caller: &Caller,
) -> impl Stream<Item = Frame<Bytes>> + use<F> {
    stream::unfold(Some((updates, framing, caller.meter().output_memory.clone())), async |state| {
        let (mut updates, framing, memory) = state?;
        let update = updates.next().await.transpose();
        match update.map(|update| memory.hold(encode(&framing, &updates, &update?))) {
            Some(Ok(bytes)) => Some((Frame::data(bytes), Some((updates, framing, memory)))),
            ended => Some((framing.end(ended.and_then(Result::err).as_ref())?, None)),
        }
    })
}

fn encode(framing: &impl Framing, updates: &Updates, update: &Update) -> Vec<u8> {
    let mut out = Vec::new();
    if let Update::Events(events, _) = update {
        let (count, bytes) = events.size_hint();
        out.reserve(bytes + count * EVENT_OVERHEAD);
    }
    update.show(updates, |seq, response| framing.update(&mut out, seq, response));
    out
}

/// A response of just these frames.
pub(super) fn bare(
    frames: impl Stream<Item = Frame<Bytes>> + Send + 'static,
    media_type: &'static str,
) -> Response<Body> {
    super::respond(StatusCode::OK, media_type, Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>))))
}

/// A response of server-sent events.
pub(super) fn events(updates: Updates, framing: impl Framing, caller: &Caller) -> Response<Body> {
    event_stream(frames(updates, framing, caller), caller)
}

/// The same, of frames that are made elsewhere.
pub(super) fn event_stream(
    frames: impl Stream<Item = Frame<Bytes>> + Send + 'static,
    caller: &Caller,
) -> Response<Body> {
    let (frames, period) = (Box::pin(frames), caller.setup.limits.keep_alive);
    let body = KeptAlive { frames, period, silence: Box::pin(sleep(period)), sent: false };
    let mut response = super::respond(StatusCode::OK, "text/event-stream", Body::new(body));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    // Asks nginx not to hold events back.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

pub(super) fn sse_event(out: &mut Vec<u8>, seq: Option<u64>, write_data: impl FnOnce(&mut Vec<u8>)) {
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

impl<S: Stream<Item = Frame<Bytes>>> hyper::body::Body for KeptAlive<S> {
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
                Some(Frame::data(Bytes::from_static(b": keep-alive\n\n")))
            }
        };
        this.sent = true;
        Poll::Ready(frame.map(Ok))
    }
}
