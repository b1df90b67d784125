//! What the tests share: a plain A2A client, server processes, and an agent that does as its message says.

mod client;
mod place;
mod postgres;
mod priced;
mod process;
mod proxy;
mod receiver;
mod scripted;
mod stream;

use std::time::{Duration, Instant};

pub use client::{Client, Refusal, message, reply_to, state, status_text, text, with};
pub use place::Place;
pub use postgres::Cluster;
pub use priced::{key_of, priced, rail, selling};
pub use process::{Process, binary};
pub use proxy::Proxy;
pub use receiver::Receiver;
pub use scripted::{counted, scripted};
pub use stream::{Stream, rebuild};

/// Waits until `check` gives something. The limit is only there so that a test fails instead of hanging.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// The URL of a port that this process holds and does not listen on.
pub fn closed_url() -> String {
    let socket = Box::leak(Box::new(tokio::net::TcpSocket::new_v4().unwrap()));
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    format!("http://{}", socket.local_addr().unwrap())
}

/// A random UUID.
pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}
