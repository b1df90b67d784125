//! Connections that wait for their next request.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{runtime::Handle, task::JoinHandle};

use super::http1::Connection;

/// Shorter than servers keep an idle connection, so that none is closed under a request. Gunicorn keeps one for 2 s.
const MOST_IDLE: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(super) struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// By origin, the most recently used last.
    connections: HashMap<Arc<str>, Vec<(Instant, Box<Connection>)>>,
    sweeper: Option<JoinHandle<()>>,
}

impl Pool {
    pub(super) fn take(&self, origin: &str) -> Option<Box<Connection>> {
        loop {
            let (since, mut connection) = self.0.lock().connections.get_mut(origin)?.pop()?;
            if since.elapsed() < MOST_IDLE && connection.is_quiet() {
                return Some(connection);
            }
        }
    }

    pub(super) fn put(self: &Arc<Self>, connection: Box<Connection>) {
        let mut idle = self.0.lock();
        idle.connections.entry(connection.origin.clone()).or_default().push((Instant::now(), connection));
        if idle.sweeper.as_ref().is_none_or(JoinHandle::is_finished) {
            idle.sweeper = Handle::try_current().ok().map(|runtime| runtime.spawn(sweep(Arc::downgrade(self))));
        }
    }
}

async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(MOST_IDLE).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut idle = pool.0.lock();
        idle.connections.retain(|_, waiting| {
            waiting.retain(|(since, _)| since.elapsed() < MOST_IDLE);
            !waiting.is_empty()
        });
        if idle.connections.is_empty() {
            idle.sweeper = None;
            return;
        }
    }
}
