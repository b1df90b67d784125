//! Connections on threads of their own, so that no disk ever stalls the async runtime.

use std::{io, thread};

use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::{Result, StoreError};

type Job = Box<dyn FnOnce(&mut Connection) + Send>;

/// Runs jobs on whichever of its connections is free.
#[derive(Clone)]
pub(super) struct Threads {
    /// `None` ends the thread that takes it. This channel sleeps at once when it is empty. One that spins first gives
    /// up the core to the runtime, and is then not woken for the next commit.
    jobs: flume::Sender<Option<Job>>,
    count: usize,
}

impl Threads {
    pub(super) fn start(name: &str, connections: Vec<Connection>) -> io::Result<(Self, Vec<thread::JoinHandle<()>>)> {
        let (jobs, queue) = flume::unbounded::<Option<Job>>();
        let count = connections.len();
        let handles = connections.into_iter().map(|mut connection| {
            let queue = queue.clone();
            thread::Builder::new().name(name.into()).spawn(move || {
                while let Ok(Some(job)) = queue.recv() {
                    job(&mut connection);
                }
            })
        });
        Ok((Self { jobs, count }, handles.collect::<io::Result<_>>()?))
    }

    /// Queues a job at once, and gives its answer.
    pub(super) fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        let (answer, answered) = oneshot::channel();
        self.post(move |connection| drop(answer.send(job(connection))));
        async { answered.await.unwrap_or(Err(StoreError::Closed)) }
    }

    /// Queues a job without waiting for it. After a stop it is dropped.
    pub(super) fn post(&self, job: impl FnOnce(&mut Connection) + Send + 'static) {
        let _ = self.jobs.send(Some(Box::new(job)));
    }

    /// Ends the threads once they have done what is queued.
    pub(super) fn stop(&self) {
        for _ in 0..self.count {
            let _ = self.jobs.send(None);
        }
    }
}
