//! Reading a request's body within the limits.

use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, header};
use bytes::{Bytes, BytesMut};
use fondaco_protocol::{Error, ErrorKind, nests_deeper_than};
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::Body;
use serde::de::IgnoredAny;
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    Limits,
    engine::{Meter, Share},
};

/// A sender earns a second for each this many bytes, up to the time-out, so one that drips cannot hold a connection for long.
const SLOWEST_BYTES_PER_SECOND: f64 = 16.0 * 1024.0;

pub(crate) trait Incoming: Body<Data = Bytes, Error: Send> + Unpin + Send + 'static {}

impl<B: Body<Data = Bytes, Error: Send> + Unpin + Send + 'static> Incoming for B {}

/// A body that has not been read to its end.
pub(super) struct Unread<'a, B: Incoming> {
    body: Option<B>,
    /// Whether the sender holds the body back until we ask for it.
    withheld: bool,
    limits: &'a Limits,
}

/// A whole body, and its share of the server's memory.
pub(super) struct Received {
    pub(super) bytes: Bytes,
    _share: Option<Share>,
}

impl Received {
    pub(super) fn text(&self) -> Result<&str, Error> {
        str::from_utf8(&self.bytes).map_err(|_| Error::new(ErrorKind::Parse, "Invalid JSON: it is not UTF-8"))
    }

    /// For a body that could not be read: whether that is because it is not JSON at all.
    pub(super) fn syntax_error(&self) -> Option<Error> {
        syntax_error_in(&self.bytes)
    }
}

pub(super) fn syntax_error_in(bytes: &[u8]) -> Option<Error> {
    let error = serde_json::from_slice::<IgnoredAny>(bytes).err()?;
    Some(Error::new(ErrorKind::Parse, format!("Invalid JSON: {error}")))
}

impl<'a, B: Incoming> Unread<'a, B> {
    pub(super) fn new(body: B, headers: &HeaderMap, limits: &'a Limits) -> Self {
        Self { body: Some(body), withheld: headers.contains_key(header::EXPECT), limits }
    }

    pub(super) async fn read_json(&mut self, headers: &HeaderMap, meter: &Meter) -> Result<Received, Error> {
        let mut received = self.read_as(&["application/json", "application/a2a+json"], headers, meter).await?;
        if received.bytes.starts_with("\u{feff}".as_bytes()) {
            received.bytes = received.bytes.slice(3..);
        }
        let depth = self.limits.json_depth;
        if nests_deeper_than(&received.bytes, depth) {
            return Err(Error::new(ErrorKind::InvalidRequest, format!("The JSON nests deeper than {depth} levels")));
        }
        Ok(received)
    }

    /// None of `media_types` may be one that a web page can post without asking first.
    pub(super) async fn read_as(
        &mut self,
        media_types: &[&str],
        headers: &HeaderMap,
        meter: &Meter,
    ) -> Result<Received, Error> {
        let declared = headers.get(header::CONTENT_TYPE).map_or(&[][..], |declared| declared.as_bytes());
        let essence = declared.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii();
        if !media_types.iter().any(|known| essence.eq_ignore_ascii_case(known.as_bytes())) {
            return Err(Error::new(
                ErrorKind::ContentTypeNotSupported,
                format!("Content-Type must be {}", media_types[0]),
            ));
        }
        self.read(meter).await
    }

    /// Whether all of it is on its way, and is no more than `most` bytes.
    pub(super) fn is_within(&self, most: u64) -> bool {
        !self.withheld && self.body.as_ref().and_then(|body| body.size_hint().exact()).is_some_and(|size| size <= most)
    }

    /// The status for an error that is about the body as a whole, and not a part in it.
    pub(super) fn status_of(&self, error: &Error) -> Option<StatusCode> {
        (error.kind == ErrorKind::ContentTypeNotSupported && self.body.is_some())
            .then_some(StatusCode::UNSUPPORTED_MEDIA_TYPE)
    }

    pub(super) async fn read(&mut self, meter: &Meter) -> Result<Received, Error> {
        let limit = self.limits.request_size;
        let too_large = || Error::new(ErrorKind::TooLarge, format!("The request is larger than the limit of {limit}"));
        let (mut share, mut chunks, mut size) = (None, Chunks::default(), 0);
        let (mut deadline, mut paid_for) = (None, 0);
        while let Some(body) = self.body.as_mut().filter(|body| !body.is_end_stream()) {
            if body.size_hint().lower().saturating_add(size as u64) > limit.0 {
                return Err(too_large());
            }
            self.withheld = false;
            // Most bodies come with their head, and need no clock.
            let frame = match body.frame().now_or_never() {
                Some(frame) => Ok(frame),
                None => {
                    let earned = Duration::from_secs_f64((size - paid_for) as f64 / SLOWEST_BYTES_PER_SECOND);
                    let latest = Instant::now() + self.limits.read_timeout;
                    let allowed = deadline.map_or(latest, |deadline: Instant| latest.min(deadline + earned));
                    (deadline, paid_for) = (Some(allowed), size);
                    Box::pin(timeout_at(allowed, body.frame())).await
                }
            };
            let chunk = match frame {
                Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
                Ok(None) => break,
                failed => {
                    self.body = None;
                    return Err(match failed {
                        Ok(_) => Error::new(ErrorKind::Parse, "The request's body was cut short"),
                        Err(_) => Error::new(ErrorKind::RequestTimeout, "The request's body came too slowly"),
                    });
                }
            };
            size += chunk.len();
            if size as u64 > limit.0 {
                return Err(too_large());
            }
            meter.input_memory.cover(&mut share, size)?;
            chunks.push(chunk);
        }
        self.body = None;
        Ok(Received { bytes: chunks.into_bytes(), _share: share })
    }
}

impl<B: Incoming> Drop for Unread<'_, B> {
    /// Most clients read no answer until they have sent everything, and closing on them would lose our refusal.
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take().filter(|body| !self.withheld && !body.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime
                .spawn(timeout(self.limits.read_timeout, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
    }
}

/// A body that comes in one piece is not copied.
#[derive(Default)]
struct Chunks {
    first: Bytes,
    all: BytesMut,
}

impl Chunks {
    fn push(&mut self, chunk: Bytes) {
        if self.first.is_empty() && self.all.is_empty() {
            self.first = chunk;
        } else {
            self.all.extend_from_slice(&std::mem::take(&mut self.first));
            self.all.extend_from_slice(&chunk);
        }
    }

    fn into_bytes(self) -> Bytes {
        if self.all.is_empty() { self.first } else { self.all.freeze() }
    }
}
