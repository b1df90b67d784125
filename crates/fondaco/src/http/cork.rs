//! Sending all that is ready for an HTTP/2 connection in one write. By itself, h2 flushes after each answer's data.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

const BUFFER_BYTES: usize = 32 << 10;

/// A stream that is flushed only when the connection that uses it has nothing more to do.
pub(super) struct Corked<Io>(Arc<Mutex<BufWriter<Io>>>);

/// Runs the connection that `serve` makes over `io`.
pub(super) async fn run<Io: AsyncWrite + Unpin, Serving: Future<Output = ()>>(
    io: Io,
    serve: impl FnOnce(Corked<Io>) -> Serving,
) {
    let shared = Arc::new(Mutex::new(BufWriter::with_capacity(BUFFER_BYTES, io)));
    let mut serving = pin!(serve(Corked(shared.clone())));
    poll_fn(|context| {
        let served = serving.as_mut().poll(context);
        match Pin::new(&mut *shared.lock()).poll_flush(context) {
            Poll::Ready(Err(_)) => Poll::Ready(()),
            _ => served,
        }
    })
    .await;
}

impl<Io: AsyncRead + AsyncWrite + Unpin> AsyncRead for Corked<Io> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_read(context, buffer)
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Corked<Io> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(context)
    }
}
