//! Telling other servers which tasks have changed. Any hint may be lost: each server also looks for itself.

use std::{future::poll_fn, mem, time::Duration};

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::pool::PROMPT;
use crate::{News, Result, StoreError, TaskId};

/// How often a server looks for itself, and so how long a lost hint delays an event.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A payload holds under 8,000 bytes.
const IDS_PER_PAYLOAD: usize = 200;
/// Past this many waiting, hints are dropped.
const MOST_IDS: usize = 50_000;

#[derive(Default)]
struct Mailbox {
    ids: Mutex<HashSet<TaskId>>,
    filled: Notify,
}

impl Mailbox {
    fn put(&self, new: impl Iterator<Item = TaskId>) {
        let mut ids = self.ids.lock();
        let room = MOST_IDS.saturating_sub(ids.len());
        ids.extend(new.take(room));
        if !ids.is_empty() {
            self.filled.notify_one();
        }
    }

    async fn take(&self) -> Vec<TaskId> {
        self.filled.notified().await;
        mem::take(&mut *self.ids.lock()).into_iter().collect()
    }
}

pub(super) struct Hints {
    /// Starts our own payloads, so that we can pass over them.
    sender: String,
    outgoing: Mailbox,
    incoming: Mailbox,
    next_look: Mutex<Instant>,
}

impl Hints {
    pub(super) fn new() -> Self {
        let (outgoing, incoming) = Default::default();
        Self {
            sender: format!("{:016x}", rand::random::<u64>()),
            outgoing,
            incoming,
            next_look: Mutex::new(Instant::now()),
        }
    }

    pub(super) fn announce(&self, changed: impl Iterator<Item = TaskId>) {
        self.outgoing.put(changed);
    }

    pub(super) async fn news(&self) -> News {
        let next_look = *self.next_look.lock();
        if Instant::now() < next_look
            && let Ok(ids) = timeout_at(next_look, self.incoming.take()).await
        {
            return News::Changed(ids);
        }
        *self.next_look.lock() = Instant::now() + LOOK_EVERY;
        News::Anything
    }

    /// Sends and receives until it is dropped.
    pub(super) async fn exchange(&self, config: &Config, tls: &MakeRustlsConnect) {
        loop {
            if let Err(error) = self.converse(config, tls).await {
                tracing::debug!(%error, "the connection for hints was lost");
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    async fn converse(&self, config: &Config, tls: &MakeRustlsConnect) -> Result<()> {
        let (client, mut connection) = promptly(config.connect(tls.clone())).await?;
        let receive = async {
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(hint) = message?
                    && !hint.payload().starts_with(&self.sender)
                {
                    self.incoming.put(hint.payload().split(' ').filter_map(TaskId::parse));
                }
            }
            Ok(())
        };
        tokio::select! { ended = receive => ended, ended = self.send(&client) => ended }
    }

    /// Apart from the commits, since a transaction that notifies holds a lock on the whole cluster until it is on disk.
    async fn send(&self, client: &Client) -> Result<()> {
        let channel: String = promptly(client.query_one("SELECT channel FROM fondaco.format", &[])).await?.get(0);
        promptly(client.batch_execute(&format!("LISTEN {channel}"))).await?;
        // For this statement alone, since a pooler may give the session to a commit next.
        let notify = "SELECT set_config('synchronous_commit', 'off', true), pg_notify($1, unnest($2::text[]))";
        let notify = promptly(client.prepare(notify)).await?;
        loop {
            let ids = self.outgoing.take().await;
            let payload = |ids: &[TaskId]| ids.iter().fold(self.sender.clone(), |text, id| text + " " + &id.reveal());
            let payloads: Vec<_> = ids.chunks(IDS_PER_PAYLOAD).map(payload).collect();
            promptly(client.execute(&notify, &[&channel, &payloads])).await?;
            // A busy server then sends a few hundred a second, whatever its load.
            sleep(Duration::from_millis(3)).await;
        }
    }
}

async fn promptly<T>(request: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    Ok(timeout(PROMPT, request).await.map_err(|_| StoreError::Unsure("no answer".into()))??)
}
