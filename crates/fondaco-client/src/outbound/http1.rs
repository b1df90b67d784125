//! One request and its response on an HTTP/1.1 connection.
//!
//! This runs in the caller's own task. A general client hands each request and each chunk to another, and with its
//! pool that costs more than the kernel's whole share of a small call.

use std::{
    future::poll_fn,
    io::{self, Write},
    mem::MaybeUninit,
    pin::{Pin, pin},
    sync::Arc,
    task::Poll,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::{Buf, Bytes, BytesMut};
use futures_util::FutureExt;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use httparse::Status;
use percent_encoding::percent_decode_str;
use tokio::{
    io::{AsyncReadExt, AsyncWrite},
    runtime::Handle,
    time::timeout,
};
use url::{Position, Url};

use super::{Head, dial::Socket, pool::Pool};
use crate::Error;

/// Of a response's head, and of a line that frames a chunk.
const LONGEST_HEAD: usize = 64 << 10;
const MOST_HEADERS: usize = 128;
/// A body up to this size is sent in one piece with its head.
const SMALL_BODY: usize = 16 << 10;
const LINGER: Duration = Duration::from_millis(50);
/// The least and the most room for a read.
const READ_BYTES: (usize, usize) = (4 << 10, 256 << 10);

pub(super) struct Connection {
    pub(super) origin: Arc<str>,
    socket: Box<dyn Socket>,
    unsent: [Bytes; 2],
    unread: BytesMut,
    is_reusable: bool,
}

/// What comes next in a body.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    Sized(u64),
    UntilClosed,
    ChunkSize,
    Chunk(u64),
    Trailers,
}

/// A connection, until the response has been read to its end.
pub(super) struct Body {
    connection: Option<Box<Connection>>,
    framing: Framing,
    pool: Arc<Pool>,
    may_linger: bool,
}

fn not_http(fault: impl std::fmt::Display) -> Error {
    Error::BadAnswer(format!("it is not HTTP/1.1: {fault}"))
}

impl Connection {
    pub(super) fn new(socket: Box<dyn Socket>, origin: &str) -> Box<Self> {
        let (unsent, unread) = Default::default();
        Box::new(Self { origin: origin.into(), socket, unsent, unread, is_reusable: true })
    }

    /// Whether the peer has neither closed nor spoken out of turn.
    pub(super) fn is_quiet(&mut self) -> bool {
        self.socket.read(&mut [0]).now_or_never().is_none()
    }

    pub(super) async fn exchange(
        mut self: Box<Self>,
        method: &Method,
        url: &Url,
        headers: &HeaderMap,
        body: Bytes,
        pool: Arc<Pool>,
    ) -> Result<(Head, Body), Error> {
        self.unsent = request_bytes(method, url, headers, body);
        let head = loop {
            match self.next_head()? {
                Some(head) if head.status.is_informational() => tokio::task::consume_budget().await,
                Some(head) => break head,
                None if self.receive(0).await? => {}
                None => return Err(Error::Lost("it was closed before an answer".into())),
            }
        };
        let framing = if method == Method::HEAD { Framing::Sized(0) } else { framing_of(&head)? };
        Ok((head, Body { connection: Some(self), framing, pool, may_linger: true }))
    }

    /// Reads more, and says whether there was any. It goes on sending meanwhile, since a peer may answer or refuse
    /// before it has read the whole request.
    async fn receive(&mut self, expected: u64) -> Result<bool, Error> {
        if self.unread.len() > LONGEST_HEAD {
            return Err(not_http("a head or a line is too long"));
        }
        self.unread.reserve(expected.clamp(READ_BYTES.0 as u64, READ_BYTES.1 as u64) as usize);
        let read = poll_fn(|context| {
            while let Some(piece) = self.unsent.iter_mut().find(|piece| !piece.is_empty()) {
                match Pin::new(&mut self.socket).poll_write(context, piece) {
                    Poll::Ready(Ok(count @ 1..)) => piece.advance(count),
                    Poll::Ready(_) => (self.unsent, self.is_reusable) = Default::default(),
                    Poll::Pending => break,
                }
            }
            let _ = Pin::new(&mut self.socket).poll_flush(context);
            pin!(self.socket.read_buf(&mut self.unread)).poll(context)
        });
        read.await.map(|count| count > 0).map_err(|error: io::Error| Error::Lost(error.to_string()))
    }

    fn next_head(&mut self) -> Result<Option<Head>, Error> {
        if self.unread.is_empty() {
            return Ok(None);
        }
        let (mut room, mut parsed) = ([MaybeUninit::uninit(); MOST_HEADERS], httparse::Response::new(&mut []));
        let mut parser = httparse::ParserConfig::default();
        parser.allow_obsolete_multiline_headers_in_responses(true);
        let status = parser.parse_response_with_uninit_headers(&mut parsed, &self.unread, &mut room);
        let Status::Complete(length) = status.map_err(not_http)? else { return Ok(None) };
        let mut headers = HeaderMap::with_capacity(parsed.headers.len());
        for httparse::Header { name, value } in parsed.headers.iter() {
            let name = HeaderName::try_from(*name).map_err(not_http)?;
            let unfolded =
                || Vec::from_iter(value.iter().map(|byte| if b"\r\n".contains(byte) { b' ' } else { *byte }));
            let value = HeaderValue::from_bytes(value).or_else(|_| HeaderValue::try_from(unfolded()));
            headers.append(name, value.map_err(not_http)?);
        }
        let status = StatusCode::from_u16(parsed.code.unwrap_or_default()).map_err(not_http)?;
        self.is_reusable &= parsed.version == Some(1)
            && !list_items(&headers, header::CONNECTION).any(|option| option.eq_ignore_ascii_case(b"close"));
        self.unread.advance(length);
        Ok(Some(Head { status, headers }))
    }
}

fn request_bytes(method: &Method, url: &Url, headers: &HeaderMap, body: Bytes) -> [Bytes; 2] {
    let is_small = body.len() <= SMALL_BODY;
    let mut out = Vec::with_capacity(512 + if is_small { body.len() } else { 0 });
    let mut add = |pieces: &[&[u8]]| pieces.iter().for_each(|piece| out.extend_from_slice(piece));
    let (target, host) =
        (&url[Position::BeforePath..Position::AfterQuery], &url[Position::BeforeHost..Position::BeforePath]);
    add(&[method.as_str().as_bytes(), b" ", target.as_bytes(), b" HTTP/1.1\r\n"]);
    if !headers.contains_key(header::HOST) {
        add(&[b"host: ", host.as_bytes(), b"\r\n"]);
    }
    if url.authority().len() > host.len() && !headers.contains_key(header::AUTHORIZATION) {
        let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let encoded = STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>());
        add(&[b"authorization: Basic ", encoded.as_bytes(), b"\r\n"]);
    }
    // The framing is ours alone.
    for (name, value) in
        headers.iter().filter(|it| !matches!(*it.0, header::CONTENT_LENGTH | header::TRANSFER_ENCODING))
    {
        add(&[name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]);
    }
    if method == Method::POST || !body.is_empty() {
        let _ = write!(out, "content-length: {}\r\n", body.len());
    }
    out.extend_from_slice(b"\r\n");
    if !is_small {
        return [out.into(), body];
    }
    out.extend_from_slice(&body);
    [out.into(), Bytes::new()]
}

fn list_items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|list| list.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
}

/// By section 6.3 of RFC 9112.
fn framing_of(Head { status, headers }: &Head) -> Result<Framing, Error> {
    if matches!(*status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        return Ok(Framing::Sized(0));
    }
    let mut codings = list_items(headers, header::TRANSFER_ENCODING);
    match (codings.next(), codings.next()) {
        (None, _) => {}
        (Some(coding), None) if coding.eq_ignore_ascii_case(b"chunked") => return Ok(Framing::ChunkSize),
        _ => return Err(not_http("it has a transfer coding that was not asked for")),
    }
    let mut lengths = list_items(headers, header::CONTENT_LENGTH);
    let Some(first) = lengths.next() else { return Ok(Framing::UntilClosed) };
    let is_sound = first.iter().all(u8::is_ascii_digit) && lengths.all(|other| other == first);
    let length = str::from_utf8(first).ok().filter(|_| is_sound).and_then(|digits| digits.parse().ok());
    length.map(Framing::Sized).ok_or_else(|| not_http("its Content-Length is not one number"))
}

impl Body {
    /// Nothing is lost if this is dropped while it waits.
    pub(super) async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            if let Some(bytes) = self.decode()? {
                return Ok(Some(bytes));
            }
            let Some(connection) = &mut self.connection else { return Ok(None) };
            let expected = if let Framing::Sized(left) | Framing::Chunk(left) = self.framing { left } else { 0 };
            match connection.receive(expected).await? {
                true => {}
                false if self.framing == Framing::UntilClosed => self.connection = None,
                false => return Err(Error::Lost("it was closed before the end of the answer".into())),
            }
        }
    }

    /// Takes the next bytes of the body out of those that have been received.
    fn decode(&mut self) -> Result<Option<Bytes>, Error> {
        while let Some(Connection { unread, .. }) = self.connection.as_deref_mut() {
            match &mut self.framing {
                Framing::Sized(0) => self.release(),
                _ if unread.is_empty() => break,
                Framing::UntilClosed => return Ok(Some(unread.split().freeze())),
                Framing::Chunk(0) => match unread.first_chunk() {
                    Some(b"\r\n") => {
                        unread.advance(2);
                        self.framing = Framing::ChunkSize;
                    }
                    Some(_) => return Err(not_http("a chunk is longer than it says")),
                    None => break,
                },
                Framing::Sized(left) | Framing::Chunk(left) => {
                    let count = (*left).min(unread.len() as u64);
                    *left -= count;
                    return Ok(Some(unread.split_to(count as usize).freeze()));
                }
                Framing::ChunkSize => {
                    let Status::Complete((length, size)) = httparse::parse_chunk_size(unread).map_err(not_http)? else {
                        break;
                    };
                    unread.advance(length);
                    self.framing = if size == 0 { Framing::Trailers } else { Framing::Chunk(size) };
                }
                Framing::Trailers => {
                    let mut room = [httparse::EMPTY_HEADER; MOST_HEADERS];
                    let Status::Complete((length, _)) = httparse::parse_headers(unread, &mut room).map_err(not_http)?
                    else {
                        break;
                    };
                    unread.advance(length);
                    self.framing = Framing::Sized(0);
                }
            }
        }
        Ok(None)
    }

    fn release(&mut self) {
        let is_clean =
            |it: &Connection| it.is_reusable && it.unread.is_empty() && it.unsent.iter().all(Bytes::is_empty);
        if let Some(mut connection) = self.connection.take().filter(|connection| is_clean(connection)) {
            connection.unsent = Default::default();
            self.pool.put(connection);
        }
    }
}

impl Drop for Body {
    /// A reader may stop at a stream's last event, or want only the status. The end has then come or is about to, and the
    /// connection can be kept.
    fn drop(&mut self) {
        while let Ok(Some(_)) = self.decode() {}
        if let (Framing::ChunkSize, true, Ok(runtime)) = (self.framing, self.may_linger, Handle::try_current()) {
            let (connection, pool) = (self.connection.take(), self.pool.clone());
            let mut rest = Self { connection, framing: self.framing, pool, may_linger: false };
            runtime.spawn(timeout(LINGER, async move { rest.chunk().await }));
        }
    }
}
