//! Sending a task's events to its webhooks: in order, at least once, and apart from the task itself.

use std::{borrow::Cow, sync::Arc, time::Duration};

use axum::http::header::CONTENT_TYPE;
use foldhash::{HashMap, HashSet};
use fondaco_protocol::{
    Error, ErrorKind, Event, Micros, StreamResponse,
    legacy::{Form, Legacy},
};
use fondaco_store::{Identity, Next, Scope, Webhook, short_hash};
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{Engine, feed::Feed, run::is_bare_start, store_failed, webhooks::Settings};
use crate::Stop;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const REQUESTS_AT_ONCE: usize = 512;
/// The pause doubles from a second to an hour, so this is about a day.
const MOST_FAILURES: u32 = 35;
/// How long a delivery goes on without checking that its webhook is still wanted, when it is busy and when it is idle.
const RECHECK: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(30));

impl Engine {
    /// Takes up the webhooks that are due, each with a courier of its own.
    pub(super) async fn keep_delivering(self: Arc<Self>) {
        const AT_A_TIME: usize = 256;
        let (mut couriers, mut carried) = (JoinSet::new(), HashMap::default());
        let (requests, mut is_unsure) = (Arc::new(Semaphore::new(REQUESTS_AT_ONCE)), false);
        loop {
            let room = self.limits.running_tasks.saturating_sub(couriers.len()).min(AT_A_TIME);
            // After a lost answer, this server may hold webhooks that it was never told of.
            let taken = self.store.take_due_webhooks(room, is_unsure).await;
            let was_unsure = std::mem::replace(&mut is_unsure, taken.is_err());
            while let Some(ended) = couriers.try_join_next_with_id() {
                carried.remove(&ended.map_or_else(|panic| panic.id(), |(id, ())| id));
            }
            let taken = taken.unwrap_or_default();
            let is_all = taken.len() < AT_A_TIME;
            let known: HashSet<i64> = if was_unsure { carried.values().copied().collect() } else { HashSet::default() };
            for (scope, webhook) in taken.into_iter().filter(|(_, webhook)| !known.contains(&webhook.revision)) {
                let revision = webhook.revision;
                let courier = Courier { engine: self.clone(), requests: requests.clone(), webhook };
                carried.insert(couriers.spawn(async move { courier.run(&scope).await }).id(), revision);
            }
            if is_all {
                let _ = timeout(Duration::from_millis(500), self.webhooks_due.notified()).await;
            }
        }
    }
}

struct Courier {
    engine: Arc<Engine>,
    requests: Arc<Semaphore>,
    webhook: Webhook,
}

impl Courier {
    /// Goes on until the store has it that this server no longer holds the webhook.
    async fn run(mut self, scope: &Arc<Scope>) {
        let mut next = Next::Continue;
        loop {
            match self.engine.store.record_webhook(self.webhook.clone(), next).await {
                Ok(true) => next = self.carry(scope).await.unwrap_or_else(|cause| self.after_failure(&cause)),
                Ok(false) => return,
                Err(_) => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    /// Waits for events, and delivers them for a short while.
    async fn carry(&mut self, scope: &Arc<Scope>) -> Result<Next, Stop> {
        let (engine, settings) = (self.engine.clone(), Settings::of(&self.webhook)?);
        let task = Arc::new(engine.load(scope, self.webhook.task).await?.identity);
        let seq = self.webhook.delivered;
        let mut feed = Feed {
            engine: engine.clone(),
            task: task.clone(),
            run: None,
            seq,
            ends_from: Some(u64::MAX),
            patient: true,
        };
        let Ok(events) = timeout(RECHECK.1, feed.next()).await else { return Ok(Next::Continue) };
        let Some(events) = events? else { return Ok(Next::Continue) };
        let _turn = self.requests.clone().acquire_owned().await?;
        let current = engine.store.webhooks(task.id).await.map_err(store_failed)?;
        if current.iter().any(|webhook| webhook.revision == self.webhook.revision) {
            let started = Instant::now();
            for (seq, event) in events.iter().take_while(|_| started.elapsed() < RECHECK.0) {
                if let Some(body) = self.payload(&task, &settings, seq, event).await? {
                    self.post(&settings, seq, body).await?;
                }
                (self.webhook.delivered, self.webhook.failures) = (seq, 0);
            }
        }
        Ok(Next::Continue)
    }

    /// What a stream would show, or in 0.3 the whole task whenever a turn begins or ends.
    async fn payload(
        &self,
        task: &Identity,
        settings: &Settings,
        seq: u64,
        event: &Event,
    ) -> Result<Option<Vec<u8>>, Error> {
        let ends_turn = event.transition().is_some_and(|(state, _)| !state.is_active());
        if settings.legacy && !ends_turn && !is_bare_start(event) {
            return Ok(None);
        }
        let id = task.id.reveal();
        let response = match event.to_update(&id, &task.context).filter(|_| seq > 1 && !settings.legacy) {
            Some(update) => update,
            None => StreamResponse::Task(Cow::Owned(self.engine.replay_through(task, seq).await?.fold.into_task())),
        };
        let body = if settings.legacy {
            serde_json::to_vec(&Legacy(Form::JsonRpc, &response))
        } else {
            serde_json::to_vec(&response)
        };
        body.map(Some).map_err(|_| Error::new(ErrorKind::Internal, "Internal error"))
    }

    async fn post(&self, settings: &Settings, seq: u64, body: Vec<u8>) -> Result<(), Stop> {
        let key = format!("{:?}-{}-{seq}", self.webhook.task, short_hash(&self.webhook.id));
        // A second more for each megabyte.
        let request = self
            .engine
            .outbound
            .post(&settings.config.url, REQUEST_TIMEOUT + Duration::from_micros(body.len() as u64))?;
        let request =
            request.header(CONTENT_TYPE, if settings.legacy { "application/json" } else { "application/a2a+json" });
        let request = request.headers(settings.headers()?).header("idempotency-key", key);
        // Without the URL, which can hold a secret.
        let response =
            request.body(self.engine.output_memory.hold(body)?).send().await.map_err(reqwest::Error::without_url)?;
        if response.status().is_success() { Ok(()) } else { Err(format!("it answered {}", response.status()).into()) }
    }

    fn after_failure(&mut self, cause: &Stop) -> Next {
        self.webhook.failures += 1;
        let Webhook { task, failures, .. } = self.webhook;
        tracing::warn!(?task, failures, "a webhook was not reached: {:?}", format!("{cause:?}"));
        // Later events get as many tries again.
        self.webhook.failures %= MOST_FAILURES;
        match failures < MOST_FAILURES {
            true => Next::RetryAt(Micros(Micros::now().0 + (1_000_000_i64 << (failures - 1)).min(3_600_000_000))),
            false => Next::GiveUp,
        }
    }
}
