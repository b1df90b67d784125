//! The ledger in a store.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use fondaco_pay::{BalanceKey, Book, Entry, Fault, Holding};
use fondaco_protocol::Micros;
use fondaco_store::{Access, Location, Lookup, Move, Posting, Result, Store, StoreError, TaskId};

use crate::{Limits, StartError, batcher::Batcher};

/// All payments to a server and by it. Clones are the same ledger.
#[derive(Clone)]
pub struct Ledger {
    pub(super) store: Arc<dyn Store>,
    postings: Arc<Batcher<Posting>>,
}

/// The next step of `entry`.
pub(crate) fn posting_of(entry: &Entry, task: Option<TaskId>) -> Posting {
    // Most fit, and growing to that size would copy each twice.
    let mut body = Vec::with_capacity(512);
    serde_json::to_writer(&mut body, entry).expect("an entry is JSON");
    Posting {
        payment: entry.id.clone(),
        after: entry.step,
        step: entry.step + 1,
        due: entry.due(),
        created: Micros(entry.created),
        number: entry.number.map(|number| number as i64),
        alias: entry.alias.clone(),
        transfer: entry
            .transfer
            .as_ref()
            .filter(|_| entry.number.is_none())
            .map(|it| format!("{} {it}", entry.terms.network.id())),
        task,
        body: String::from_utf8(body).expect("JSON is text"),
        moves: entry.moves().into_iter().map(move_of).collect(),
    }
}

pub(crate) fn move_of(Holding { account, amount, floor }: Holding) -> Move {
    Move { account, amount, floor }
}

pub(crate) fn entry_of(posting: &Posting) -> Result<Entry> {
    let damaged = |error| StoreError::Damaged(format!("payment {}: {error}", posting.payment));
    let mut entry: Entry = serde_json::from_str(&posting.body).map_err(damaged)?;
    (entry.id, entry.created) = (posting.payment.clone(), posting.created.0);
    entry.stored_at(posting.step);
    Ok(entry)
}

impl Ledger {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self { store, postings: Arc::new(Batcher::new()) }
    }

    /// The ledger of a store that exists, whether or not a server is using that.
    pub async fn open(store: &str) -> Result<Self, StartError> {
        Self::open_or(store, false).await
    }

    /// The same, or else of a new store.
    pub async fn open_or_create(store: &str) -> Result<Self, StartError> {
        Self::open_or(store, true).await
    }

    async fn open_or(store: &str, creates: bool) -> Result<Self, StartError> {
        let location: Location = store.parse().map_err(|fault| StartError::Settings(format!("{fault}")))?;
        let mut opened = location.open(Access::Operator).await;
        for _ in 0..100 {
            if !creates || !matches!(opened, Err(StoreError::Missing)) {
                break;
            }
            match location.open(Access::Server { lease: Limits::default().lease }).await {
                Ok(created) => created.close().await,
                // Another process is creating it.
                Err(StoreError::InUse) => tokio::time::sleep(Duration::from_millis(50)).await,
                Err(cause) => return Err(StartError::Store { location: location.to_string(), cause }),
            }
            opened = location.open(Access::Operator).await;
        }
        opened.map(Self::new).map_err(|cause| StartError::Store { location: location.to_string(), cause })
    }

    /// The payment with this id.
    pub async fn get(&self, id: &str) -> Result<Option<Entry>> {
        Ok(self.find(Lookup::Payment(id.into())).await?.map(|(entry, _)| entry))
    }

    /// The next payments after `last`, the oldest first. There are none at the end.
    pub async fn page_after(&self, last: Option<&Entry>) -> Result<Vec<Entry>> {
        let (created, id) = last.map(|last| (last.created, last.id.clone())).unwrap_or_default();
        self.store.postings(Lookup::CreatedAfter(Micros(created), id)).await?.iter().map(entry_of).collect()
    }

    /// The first payments that were made at this time or later.
    pub async fn page_from(&self, since: Micros) -> Result<Vec<Entry>> {
        self.store.postings(Lookup::CreatedAfter(since, String::new())).await?.iter().map(entry_of).collect()
    }

    /// If its store is a copy that may lack payments, the time from which on it may.
    pub async fn copied_at(&self) -> Result<Option<Micros>> {
        self.store.copied_at().await
    }

    /// Notes that it lacks none.
    pub async fn forget_copying(&self) -> Result<()> {
        self.store.forget_copying().await
    }

    /// The payments that a server or the operator has yet to see to.
    pub(crate) async fn open_entries(&self) -> Result<Vec<Entry>> {
        let mut entries: Vec<Entry> = Vec::new();
        loop {
            let page = self
                .store
                .postings(Lookup::OpenAfter(entries.last().map(|last| last.id.clone()).unwrap_or_default()))
                .await?;
            entries.extend(page.iter().map(entry_of).collect::<Result<Vec<_>>>()?);
            if page.len() < Lookup::PAGE {
                return Ok(entries);
            }
        }
    }

    /// Prepaid balances that are not empty, in atomic units: all, or those of this tenant and owner. What tasks have reserved is taken off.
    pub async fn balances(&self, whose: Option<(&str, &str)>) -> Result<Vec<(BalanceKey, u128)>> {
        let read = |(account, amount): (String, i128)| {
            Some((BalanceKey::read(&account)?, amount.try_into().ok().filter(|it| *it > 0)?))
        };
        Ok(self.store.balances(BalanceKey::start(whose)).await?.into_iter().filter_map(read).collect())
    }

    /// Why storing `entry` now would take a balance or a count past its bound, if it would.
    pub(crate) async fn shortfall(&self, entry: &Entry) -> Result<Option<Fault>> {
        for Holding { account, amount, floor } in entry.moves() {
            let held = self.store.balances(account.to_string()).await?.into_iter().find(|it| *it.0 == *account);
            if amount < 0 && held.map_or(0, |it| it.1).saturating_add(amount) < floor {
                let bound = entry.bounds.iter().find(|bound| bound.holding().account == account);
                return Ok(Some(bound.map_or_else(Fault::overdrawn, |bound| bound.fault.clone())));
            }
        }
        Ok(None)
    }

    /// Lets go of the store.
    pub async fn close(self) {
        self.store.close().await;
    }

    /// A payment, and the task that claimed it.
    pub(crate) async fn find(&self, lookup: Lookup) -> Result<Option<(Entry, Option<TaskId>)>> {
        self.store.postings(lookup).await?.first().map(|posting| Ok((entry_of(posting)?, posting.task))).transpose()
    }

    /// Stores the next step of an entry, and says whether nobody else had taken it.
    pub(crate) async fn post(&self, entry: &mut Entry) -> Result<bool> {
        let is_applied = self.submit(posting_of(entry, None)).await?;
        if is_applied {
            entry.stored_at(entry.step + 1);
        }
        Ok(is_applied)
    }

    /// Stores an entry's usage without taking a step, so that it holds up no cancel.
    pub(crate) async fn save_usage(&self, entry: &Entry) -> Result<bool> {
        self.submit(Posting { step: entry.step, ..posting_of(entry, None) }).await
    }

    async fn submit(&self, posting: Posting) -> Result<bool> {
        let store = self.store.clone();
        let write = move |postings| {
            let store = store.clone();
            async move { store.post(postings).await }
        };
        self.postings.submit(posting, write).await
    }
}

#[async_trait]
impl Book for Ledger {
    async fn spending_after(&self, count: u64) -> Result<Vec<Entry>, String> {
        let page = self.store.postings(Lookup::NumberAfter(count as i64)).await;
        page.and_then(|page| page.iter().map(entry_of).collect()).map_err(|error| error.to_string())
    }

    async fn record(&self, entry: &mut Entry) -> Result<bool, String> {
        self.post(entry).await.map_err(|error| error.to_string())
    }
}
