//! Sending a task's events to its webhooks: in order, at least once, and apart from the task itself.

use std::{borrow::Cow, sync::Arc, time::Duration};

use axum::http::{HeaderValue, Method, header::CONTENT_TYPE};
use foldhash::{HashMap, HashSet};
use fondaco_protocol::{
    Error, ErrorKind, Event, Micros, StreamResponse,
    legacy::{Form, Legacy},
};
use fondaco_store::{Identity, Next, Scope, Webhook, short_hash};
use quick_cache::sync::Cache;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use url::Url;

use super::{Engine, feed::Feed, run::is_bare_start, store_failed, webhooks::Settings};
use crate::Stop;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const REQUESTS_AT_ONCE: usize = 512;
/// So that a host which hangs holds up only its own webhooks.
const REQUESTS_TO_ONE_HOST: usize = 64;
/// It takes so many busy tenants to use up the couriers.
const TENANTS_TO_FILL: usize = 4;
/// The pause doubles from a second to an hour, so this is about a day.
const MOST_FAILURES: u32 = 35;
/// How long a delivery goes on without checking that its webhook is still wanted, when it is busy and when it is idle.
const RECHECK: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(30));

impl Engine {
    /// Takes up the webhooks that are due, each with a courier of its own.
    pub(super) async fn keep_delivering(self: Arc<Self>) {
        const AT_A_TIME: usize = 256;
        let (mut couriers, mut carried) = (JoinSet::new(), HashMap::default());
        // Each courier holds its tenant's token, so that the token counts them.
        let mut tokens: HashMap<String, Arc<()>> = HashMap::default();
        let (requests, mut is_unsure) = (Arc::new(Requests::new()), false);
        loop {
            let for_one_tenant = self.setup().limits.running_tasks;
            let room = (TENANTS_TO_FILL * for_one_tenant).saturating_sub(couriers.len()).min(AT_A_TIME);
            // After a lost answer, this server may hold webhooks that it was never told of.
            let taken = self.store.take_due_webhooks(room, is_unsure).await;
            let was_unsure = std::mem::replace(&mut is_unsure, taken.is_err());
            while let Some(ended) = couriers.try_join_next_with_id() {
                carried.remove(&ended.map_or_else(|panic| panic.id(), |(id, ())| id));
            }
            tokens.retain(|_, token| Arc::strong_count(token) > 1);
            let taken = taken.unwrap_or_default();
            let is_all = taken.len() < AT_A_TIME;
            let known: HashSet<i64> = if was_unsure { carried.values().copied().collect() } else { HashSet::default() };
            for (scope, webhook) in taken.into_iter().filter(|(_, webhook)| !known.contains(&webhook.revision)) {
                let revision = webhook.revision;
                let courier = Courier { engine: self.clone(), requests: requests.clone(), webhook };
                let token = tokens.entry(scope.account().into());
                let token = Some(&*token.or_default()).filter(|it| Arc::strong_count(it) <= for_one_tenant).cloned();
                carried.insert(couriers.spawn(async move { courier.run(&scope, token).await }).id(), revision);
            }
            if is_all {
                let _ = timeout(Duration::from_millis(500), self.webhooks_due.notified()).await;
            }
        }
    }
}

/// The places for requests under way.
struct Requests {
    all: Arc<Semaphore>,
    by_host: Cache<String, Arc<Semaphore>>,
}

impl Requests {
    fn new() -> Self {
        Self { all: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)), by_host: Cache::new(4096) }
    }

    async fn wait_for_place(&self, url: &Url) -> Result<[OwnedSemaphorePermit; 2], Stop> {
        let fresh = || Ok::<_, Stop>(Arc::new(Semaphore::new(REQUESTS_TO_ONE_HOST)));
        let of_host = self.by_host.get_or_insert_with(url.host_str().unwrap_or_default(), fresh)?;
        Ok([of_host.acquire_owned().await?, self.all.clone().acquire_owned().await?])
    }
}

struct Courier {
    engine: Arc<Engine>,
    requests: Arc<Requests>,
    webhook: Webhook,
}

impl Courier {
    /// Goes on until the store has it that this server no longer holds the webhook. Without a token, that is at once.
    async fn run(mut self, scope: &Arc<Scope>, token: Option<Arc<()>>) {
        let mut next =
            if token.is_some() { Next::Continue } else { Next::RetryAt(Micros(Micros::now().0 + 5_000_000)) };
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
        let url = engine.setup().outbound.check(&settings.config.url)?;
        let _place = self.requests.wait_for_place(&url).await?;
        let current = engine.store.webhooks(task.id).await.map_err(store_failed)?;
        if current.iter().any(|webhook| webhook.revision == self.webhook.revision) {
            let started = Instant::now();
            for (seq, event) in events.iter().take_while(|_| started.elapsed() < RECHECK.0) {
                if let Some(body) = self.payload(&task, &settings, seq, event).await? {
                    self.post(&url, &settings, seq, body).await?;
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
        if matches!(event, Event::Noted(_)) || (settings.legacy && !ends_turn && !is_bare_start(event)) {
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

    async fn post(&self, url: &Url, settings: &Settings, seq: u64, body: Vec<u8>) -> Result<(), Stop> {
        let key = format!("{:?}-{}-{seq}", self.webhook.task, short_hash(&self.webhook.id));
        let media_type = if settings.legacy { "application/json" } else { "application/a2a+json" };
        let mut headers = settings.headers()?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        headers.insert("idempotency-key", key.try_into()?);
        // A second more for each megabyte.
        let limit = REQUEST_TIMEOUT + Duration::from_micros(body.len() as u64);
        let (outbound, body) = (&self.engine.hold_setup().outbound, self.engine.meters.whole.output_memory.hold(body)?);
        let status = timeout(limit, outbound.send(Method::POST, url, &headers, body)).await??.head.status;
        if status.is_success() { Ok(()) } else { Err(format!("it answered {status}").into()) }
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
