//! Accepting connections.

use std::{convert::Infallible, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};

use super::{Arrival, Front, socket::Socket};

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
                Ok(_) if connections.len() >= front.engine.limits.connections => {}
                Ok((stream, peer)) => drop(connections.spawn(converse(stream, peer, front.clone(), closed.clone()))),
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

async fn converse(stream: TcpStream, peer: SocketAddr, front: Arc<Front>, mut closed: watch::Receiver<()>) {
    let front = &*front;
    let service = service_fn(|request| async move {
        Ok::<_, Infallible>(front.answer(request, Arrival { peer: Some(peer), mount: "" }).await)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(front.engine.limits.read_timeout);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(Socket::new(stream)), service));
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        _ = closed.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
