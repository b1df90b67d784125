//! The store that several servers share.

mod address;
mod api_keys;
mod format;
mod hints;
mod lease;
mod ledger;
mod periods;
mod pool;
mod reads;
mod tls;
mod transfer;
mod webhooks;
mod writes;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use fondaco_protocol::Micros;
use parking_lot::Mutex;
use tokio::{
    sync::mpsc::{Receiver, Sender},
    task::JoinSet,
};
use uuid::Uuid;

pub use self::address::Address;
use self::{hints::Hints, lease::Tenure, pool::Pool};
use crate::{
    Access, After, Census, Claim, Held, Item, Kept, Lease, Lookup, Mark, News, Next, Outcome, Owner, Page, Period,
    Posting, Query, Record, Result, Scope, Segment, Span, Store, StoredKey, Summary, TaskId, Webhook, Write,
};

const READERS: usize = 8;

/// The first and last id for tasks of this millisecond.
fn ids_of(millis: i64) -> (Uuid, Uuid) {
    let first = (millis as u128) << 80;
    (Uuid::from_u128(first), Uuid::from_u128(first | ((1 << 80) - 1)))
}

pub(crate) struct Postgres {
    /// Of its own, so that commits never wait behind reads.
    writer: Pool,
    readers: Pool,
    tenure: Arc<Tenure>,
    hints: Arc<Hints>,
    background: Mutex<JoinSet<()>>,
}

impl Postgres {
    pub(crate) async fn open(address: &Address, access: Access) -> Result<Self> {
        let (config, tls) = (address.config.clone(), address.tls.connector()?);
        let [writer, readers, renewer] = [1, READERS, 1].map(|connections| Pool::new(&config, &tls, connections));
        format::prepare(writer.connection().await?, access).await?;
        let period = if let Access::Server { lease } = access { lease } else { Duration::ZERO };
        let (tenure, hints) = (Arc::new(Tenure::new(renewer, period)), Arc::new(Hints::new()));
        let mut background = JoinSet::new();
        if access != Access::Operator {
            tenure.renew().await?;
            let (tenure, hints) = (tenure.clone(), hints.clone());
            background.spawn(async move { tenure.keep().await });
            background.spawn(async move { hints.exchange(&config, &tls).await });
        }
        Ok(Self { writer, readers, tenure, hints, background: Mutex::new(background) })
    }
}

#[async_trait]
impl Store for Postgres {
    fn lease(&self) -> Lease {
        self.tenure.lease()
    }

    fn is_reachable(&self) -> bool {
        self.tenure.is_reachable()
    }

    fn is_chief(&self) -> bool {
        self.tenure.is_oldest() && self.is_reachable()
    }

    fn reserve(&self, _claim: Option<Claim>, _task: TaskId) -> bool {
        false
    }

    async fn commit(&self, writes: Arc<Vec<Write>>) -> Result<Vec<Outcome>> {
        let outcomes = writes::commit(&self.writer, &writes).await?;
        // Nobody can be waiting on a task that is new.
        self.hints.announce(writes.iter().filter(|write| write.after != After::Nothing).map(|write| write.task.id));
        Ok(outcomes)
    }

    async fn claimant(&self, fingerprint: u64) -> Result<Option<TaskId>> {
        reads::claimant(&self.readers, fingerprint).await
    }

    async fn claim_once(&self, claims: Vec<Claim>) -> Result<Vec<bool>> {
        writes::claim_once(&self.readers, &claims).await
    }

    async fn find(&self, id: TaskId) -> Result<Option<Record>> {
        reads::find(&self.readers, id).await
    }

    async fn stored_bytes(&self, scope: &Arc<Scope>) -> Result<u64> {
        reads::stored_bytes(&self.readers, scope).await
    }

    async fn segments(&self, span: Span) -> Result<Vec<(u64, Segment)>> {
        reads::segments(&self.readers, span).await
    }

    async fn list(&self, query: Query) -> Result<Page> {
        reads::list(&self.readers, &query).await
    }

    async fn news(&self) -> News {
        self.hints.news().await
    }

    async fn lengths(&self, ids: Vec<TaskId>) -> Result<Vec<u64>> {
        reads::lengths(&self.readers, &ids).await
    }

    async fn scan(&self, mark: Mark, limit: usize) -> Result<(Vec<Record>, Mark)> {
        reads::scan(&self.readers, mark, limit).await
    }

    async fn tasks_made(&self, period: Period, limit: usize) -> Result<Vec<Record>> {
        periods::tasks(&self.readers, period, limit).await
    }

    async fn payments_made(&self, period: Period, limit: usize) -> Result<Vec<Posting>> {
        periods::payments(&self.readers, period, limit).await
    }

    async fn census(&self, kept: Kept, period: Period) -> Result<Census> {
        periods::census(&self.readers, kept, period).await
    }

    async fn orphans(&self, limit: usize) -> Result<Vec<Record>> {
        self.tenure.revoke_expired().await?;
        reads::orphans(&self.readers, limit).await
    }

    async fn release_strays(&self, running: Vec<TaskId>) -> Result<()> {
        self.tenure.release_strays(&self.readers, &running).await
    }

    async fn purge(&self, finished: Micros, paused: Micros, offered: Micros) -> Result<Vec<TaskId>> {
        match self.tenure.is_oldest() {
            true => writes::purge(&self.readers, self.lease(), [finished, paused, offered]).await,
            false => Ok(Vec::new()),
        }
    }

    async fn count_owned(&self, owner: Owner) -> Result<[u64; 2]> {
        reads::count_owned(&self.readers, &owner).await
    }

    async fn erase(&self, owner: Owner) -> Result<()> {
        writes::erase(&self.readers, &owner).await
    }

    async fn size(&self) -> Result<u64> {
        reads::size(&self.readers).await
    }

    async fn put_webhook(&self, webhook: Webhook, most: usize) -> Result<bool> {
        webhooks::put(&self.readers, &webhook, most).await
    }

    async fn webhooks(&self, task: TaskId) -> Result<Vec<Webhook>> {
        webhooks::list(&self.readers, task).await
    }

    async fn delete_webhook(&self, task: TaskId, id: String) -> Result<()> {
        webhooks::delete(&self.readers, task, &id).await
    }

    async fn take_due_webhooks(&self, limit: usize, also_held: bool) -> Result<Vec<Held>> {
        webhooks::take_due(&self.readers, self.lease(), limit, also_held).await
    }

    async fn record_webhook(&self, webhook: Webhook, next: Next) -> Result<bool> {
        webhooks::record(&self.readers, self.lease(), &webhook, next).await
    }

    async fn put_api_key(&self, hash: [u8; 32], grant: Option<String>) -> Result<()> {
        api_keys::put(&self.readers, hash, grant).await
    }

    async fn api_keys_since(&self, revision: i64) -> Result<Vec<StoredKey>> {
        api_keys::since(&self.readers, revision).await
    }

    async fn post(&self, postings: Vec<Posting>) -> Result<Vec<bool>> {
        ledger::post_all(&self.readers, &postings).await
    }

    async fn postings(&self, lookup: Lookup) -> Result<Vec<Posting>> {
        ledger::read(&self.readers, &lookup).await
    }

    async fn due_payments(&self) -> Result<Vec<(String, u32)>> {
        ledger::due(&self.readers).await
    }

    async fn balances(&self, start: String) -> Result<Vec<(String, i128)>> {
        ledger::balances(&self.readers, &start).await
    }

    async fn summary(&self) -> Result<Summary> {
        reads::summary(&self.readers).await
    }

    async fn export(&self, items: Sender<Item>) -> Result<()> {
        transfer::export(self.readers.connection().await?, items).await
    }

    async fn import(&self, items: Receiver<Item>) -> Result<()> {
        transfer::import(self.writer.connection().await?, self.lease(), items).await
    }

    async fn copied_at(&self) -> Result<Option<Micros>> {
        Ok(self.readers.query(pool::PROMPT, transfer::COPIED_AT, &[]).await?[0].get::<_, Option<_>>(0).map(Micros))
    }

    async fn forget_copying(&self) -> Result<()> {
        self.readers.query(pool::PROMPT, "DELETE FROM fondaco.copied", &[]).await.map(drop)
    }

    async fn close(&self) {
        let mut background = std::mem::take(&mut *self.background.lock());
        if !background.is_empty() {
            background.shutdown().await;
            self.tenure.give_up().await;
        }
        self.writer.close();
        self.readers.close();
    }
}
