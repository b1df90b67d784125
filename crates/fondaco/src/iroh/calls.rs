//! One QUIC stream as a request to the JSON-RPC binding. Its frame is a body, and is read under the same limits.

use std::{
    net::SocketAddr,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{
    body::Body,
    http::{Request, Response, header::CONTENT_TYPE},
};
use bytes::Bytes;
use fondaco_client::iroh::Head;
use fondaco_protocol::{Error, ErrorKind};
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use iroh::endpoint::{RecvStream, SendStream};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use tokio::time::timeout;

use crate::http::{Arrival, FRAMES, Front, LONGEST_STALL, jsonrpc};

const HEAD_START: &[u8] = br#"{"head":"#;
const LONGEST_HEAD: usize = 32 << 10;

/// One connection.
pub(super) struct Line {
    pub(super) front: Arc<Front>,
    pub(super) peer: Option<SocketAddr>,
    /// The other end's `did:key`.
    pub(super) key: String,
    pub(super) own_address: Arc<str>,
}

/// The bytes of one frame, as they come. Nothing is set aside for those that are only announced.
struct FrameBody {
    stream: RecvStream,
    start: Bytes,
    unread: usize,
}

impl Line {
    pub(super) async fn answer(self: Arc<Self>, mut sending: SendStream, receiving: RecvStream) -> Option<()> {
        let patience = self.front.engine.setup().limits.read_timeout;
        let stalled = Error::new(ErrorKind::RequestTimeout, "The request's frame came too slowly");
        let answered = async {
            match timeout(patience, read_request(receiving)).await.unwrap_or(Err(stalled)) {
                Ok(request) => {
                    self.front.answer(request, Arrival::over_iroh(self.peer, &self.key, &self.own_address)).await
                }
                Err(error) => jsonrpc::refusal("null", &error, None),
            }
        };
        let mut gone = pin!(sending.stopped());
        let response = tokio::select! { biased; response = answered => response, _ = &mut gone => return None };
        let (is_framed, mut body) = open(response);
        loop {
            let frame = tokio::select! { biased; frame = body.frame() => frame, _ = &mut gone => return None };
            let Some(Ok(bytes)) = frame.and_then(Result::ok).map(Frame::into_data) else {
                return sending.finish().ok();
            };
            let length = Bytes::copy_from_slice(&u32::try_from(bytes.len()).ok()?.to_le_bytes());
            let mut unsent = &mut [length, bytes][usize::from(is_framed)..];
            while !unsent.is_empty() {
                let Ok(written) = timeout(LONGEST_STALL, sending.write_many_chunks(&mut unsent)).await else {
                    // Dropping it would tell the reader that it has had all.
                    return sending.reset(0_u8.into()).ok();
                };
                written.ok()?;
            }
        }
    }
}

/// Whether its body is in frames already. Any other is in one piece, and is JSON unless there is no such agent.
fn open(response: Response<Body>) -> (bool, Body) {
    match response.headers().get(CONTENT_TYPE).map(|it| it.as_bytes()) {
        Some(b"application/json") => (false, response.into_body()),
        Some(other) if other == FRAMES.as_bytes() => (true, response.into_body()),
        _ => (false, r#"{"id":null,"error":{"code":404,"message":"There is no such agent"}}"#.into()),
    }
}

async fn read_request(stream: RecvStream) -> Result<Request<FrameBody>, Error> {
    #[derive(Deserialize)]
    struct Opening {
        head: Head,
    }
    let invalid = |cause: &'static str| Error::new(ErrorKind::InvalidRequest, cause);
    let (mut body, mut head) = (FrameBody::open(stream).await?, Head::default());
    if body.start == HEAD_START {
        if body.unread > LONGEST_HEAD {
            return Err(Error::new(ErrorKind::TooLarge, "The head is larger than 32 KiB"));
        }
        let bytes = (&mut body).collect().await.map_err(|_| cut_short())?.to_bytes();
        head = serde_json::from_slice::<Opening>(&bytes)
            .map_err(|_| invalid("The head takes agent, card and headers"))?
            .head;
        if !head.card {
            body = FrameBody::open(body.stream).await?;
        }
    }
    let agent = head.agent.map(|name| {
        format!("/agents/{}", utf8_percent_encode(&percent_decode_str(&name).decode_utf8_lossy(), NON_ALPHANUMERIC))
    });
    let (method, path) = if head.card { ("GET", "/.well-known/agent-card.json") } else { ("POST", "/a2a") };
    let request = Request::builder()
        .method(method)
        .uri(agent.unwrap_or_default() + path)
        .header(CONTENT_TYPE, "application/json");
    // A proxy of ours is no proxy here, where the same address can be anybody's who runs on it.
    let named = head.headers.into_iter().filter(|(name, _)| !name.to_ascii_lowercase().starts_with("x-forwarded-"));
    named
        .fold(request, |request, (name, value)| request.header(name, value))
        .body(body)
        .map_err(|_| invalid("A header has a character that is not allowed"))
}

fn cut_short() -> Error {
    Error::new(ErrorKind::Parse, "The request's frame was cut short")
}

impl FrameBody {
    /// Reads the length, and enough more to tell a head.
    async fn open(mut stream: RecvStream) -> Result<Self, Error> {
        let mut length = [0; 4];
        stream.read_exact(&mut length).await.map_err(|_| cut_short())?;
        let length = u32::from_le_bytes(length) as usize;
        let mut start = vec![0; length.min(HEAD_START.len())];
        stream.read_exact(&mut start).await.map_err(|_| cut_short())?;
        Ok(Self { stream, unread: length - start.len(), start: start.into() })
    }
}

impl hyper::body::Body for FrameBody {
    type Data = Bytes;
    type Error = ();

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ()>>> {
        if self.is_end_stream() || !self.start.is_empty() {
            return Poll::Ready(
                Some(std::mem::take(&mut self.start)).filter(|it| !it.is_empty()).map(Frame::data).map(Ok),
            );
        }
        // The read is cancel-safe, so a fresh one can be made at each poll.
        let most = self.unread;
        let chunk = ready!(pin!(self.stream.read_chunk(most)).poll(context)).ok().flatten();
        self.unread -= chunk.as_ref().map_or(0, Bytes::len);
        Poll::Ready(Some(chunk.map(Frame::data).ok_or(())))
    }

    fn is_end_stream(&self) -> bool {
        self.unread == 0 && self.start.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact((self.unread + self.start.len()) as u64)
    }
}
