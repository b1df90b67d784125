//! Accepting connections.

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::FutureExt;
use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{Arrival, Front, socket::Socket};
use crate::Limits;

/// How long a closing server waits for its last answers to be read.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

/// Serves connections until it is closed or dropped.
pub(crate) struct Listener {
    closing: watch::Sender<()>,
    accepting: JoinHandle<()>,
}

impl Listener {
    pub(crate) fn start(listener: TcpListener, front: Arc<Front>) -> Self {
        let (closing, closed) = watch::channel(());
        Self { closing, accepting: tokio::spawn(accept(listener, front, closed)) }
    }

    pub(crate) async fn close(self) {
        drop(self.closing);
        let _ = self.accepting.await;
    }
}

async fn accept(listener: TcpListener, front: Arc<Front>, mut closed: watch::Receiver<()>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            _ = closed.changed() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok(_) if connections.len() >= front.engine.setup().limits.connections => {}
                Ok((stream, peer)) => {
                    let tls = front.engine.setup().tls.clone();
                    let connection = Connection { peer, local: stream.local_addr().ok().map(|it| it.ip().to_canonical()), front: front.clone(), closed: closed.clone(), is_tls: tls.is_some() };
                    connections.spawn(connection.serve(stream, tls));
                }
                // Out of descriptors, most likely. Trying again at once would spin.
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop(listener);
    let _ = timeout(LAST_ANSWERS, connections.join_all()).await;
}

struct Connection {
    peer: SocketAddr,
    local: Option<IpAddr>,
    front: Arc<Front>,
    closed: watch::Receiver<()>,
    is_tls: bool,
}

/// Drives one of hyper's connections until it ends, which it is asked to once the server closes.
macro_rules! until_closed {
    ($connection:expr, $closed:expr) => {{
        let mut connection = pin!($connection);
        tokio::select! {
            biased;
            _ = connection.as_mut() => {}
            _ = $closed.changed() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }};
}

impl Connection {
    /// HTTP/2 is known by the TLS handshake or by its first bytes. Its state and that of TLS are boxed, so that a plain
    /// connection does not carry the room for them.
    async fn serve(mut self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        let (patience, mut start) = (self.front.engine.setup().limits.read_timeout, [0; 2]);
        tokio::select! {
            peeked = timeout(patience, stream.peek(&mut start)) => if !matches!(peeked, Ok(Ok(1..))) { return },
            _ = self.closed.changed() => return,
        }
        match tls {
            Some(tls) => Box::pin(self.serve_tls(Socket::new(stream), tls)).await,
            None if start == *b"PR" => Box::pin(self.serve_http2(Socket::new(stream))).await,
            None => self.serve_http1(Socket::new(stream)).await,
        }
    }

    async fn serve_tls(self, socket: Socket, tls: TlsAcceptor) {
        let patience = self.front.engine.setup().limits.read_timeout;
        let Ok(Ok(stream)) = timeout(patience, tls.accept(socket)).await else { return };
        match stream.get_ref().1.alpn_protocol() {
            Some(b"h2") => self.serve_http2(stream).await,
            _ => self.serve_http1(stream).await,
        }
    }

    fn arrival(&self) -> Arrival<'static> {
        Arrival { iroh: None, peer: Some(self.peer), local: self.local, mount: None, is_tls: self.is_tls }
    }

    async fn serve_http1(mut self, io: impl AsyncRead + AsyncWrite + Unpin) {
        let (arrival, front) = (self.arrival(), &*self.front);
        let service = service_fn(|request| front.answer(request, arrival).map(Ok::<_, Infallible>));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(front.engine.setup().limits.read_timeout);
        until_closed!(builder.serve_connection(TokioIo::new(io), service), self.closed);
    }

    async fn serve_http2(mut self, io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let Limits { keep_alive, read_timeout, .. } = self.front.engine.setup().limits;
        let (arrival, has_asked) = (self.arrival(), AtomicBool::new(false));
        let service = service_fn(|request| {
            has_asked.store(true, Ordering::Relaxed);
            let front = self.front.clone();
            async move { Ok::<_, Infallible>(front.answer(request, arrival).await) }
        });
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(keep_alive).max_concurrent_streams(1000);
        let stays_silent = async {
            sleep(read_timeout).await;
            if has_asked.load(Ordering::Relaxed) {
                std::future::pending().await
            }
        };
        let served = super::cork::run(io, |io| async {
            until_closed!(builder.serve_connection(TokioIo::new(io), service), self.closed)
        });
        tokio::select! { () = served => {}, () = stays_silent => {} }
    }
}
