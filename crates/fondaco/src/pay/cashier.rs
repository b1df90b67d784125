//! Settling. The ledger is the queue: a task's claim puts a payment in it, on any replica, and the chief replica takes
//! it from there to its outcome. So one server at a time holds the relayer, and a crash changes only who does the work.

use std::{future::pending, sync::Arc, time::Duration};

use foldhash::HashMap;
use fondaco_pay::{Code, Entry, Fault, Outcome, Stage};
use fondaco_store::Lookup;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};

use super::Gate;
use crate::engine::Engine;

/// How often the ledger is read for what other replicas and operators have done.
const POLL: Duration = Duration::from_millis(100);
pub(super) const STORE_PAUSE: Duration = Duration::from_millis(500);

/// Those who wait for a payment to move on from a step.
#[derive(Default)]
pub(super) struct Waiters {
    waiting: Mutex<Vec<Waiter>>,
    pub(super) has_news: Notify,
}

/// Dropping it wakes whoever waits.
struct Waiter {
    payment: String,
    step: u32,
    /// Whether it also wants to know that this server is no longer the chief.
    is_cashier: bool,
    wake: oneshot::Sender<()>,
}

impl Waiters {
    pub(super) async fn wait(&self, payment: &str, step: u32, is_cashier: bool) {
        let (wake, woken) = oneshot::channel();
        self.waiting.lock().push(Waiter { payment: payment.into(), step, is_cashier, wake });
        if !is_cashier {
            self.has_news.notify_one();
        }
        let _ = woken.await;
    }
}

impl Gate {
    /// Waits until it is known whether the money of `entry` has moved, and gives the entry as it then is.
    pub(crate) async fn outcome(&self, mut entry: Entry) -> Entry {
        while entry.stage.is_in_flight() {
            self.waiters.wait(&entry.id, entry.step, false).await;
            entry = self.latest(&entry.id).await;
        }
        entry
    }

    /// Works until it is dropped.
    pub(crate) async fn keep_settling(self: Arc<Self>, engine: Arc<Engine>) {
        let (mut jobs, mut handles) = (JoinSet::new(), HashMap::<String, AbortHandle>::default());
        loop {
            match self.tills.0.is_empty() && self.waiters.waiting.lock().is_empty() {
                true => self.waiters.has_news.notified().await,
                false => drop(timeout(POLL, self.waiters.has_news.notified()).await),
            }
            let is_chief = self.ledger.store.is_chief();
            self.waiters.waiting.lock().retain(|it| !it.wake.is_closed() && (is_chief || !it.is_cashier));
            while jobs.try_join_next().is_some() {}
            let Ok(due) = self.ledger.store.due_payments().await else { continue };
            let steps: HashMap<_, _> = due.iter().map(|(id, step)| (id.as_str(), *step)).collect();
            self.waiters.waiting.lock().retain(|it| steps.get(it.payment.as_str()) == Some(&it.step));
            handles.retain(|id, job| {
                if !steps.contains_key(id.as_str()) {
                    job.abort();
                }
                !job.is_finished()
            });
            for (id, _) in due.iter().filter(|_| is_chief) {
                if !handles.contains_key(id) {
                    handles.insert(id.clone(), jobs.spawn(self.clone().see_through(id.clone(), engine.clone())));
                }
            }
        }
    }

    async fn see_through(self: Arc<Self>, id: String, engine: Arc<Engine>) {
        let entry = self.latest(&id).await;
        match (entry.stage, self.tills.on_network_of(&entry.terms)) {
            (Stage::Created | Stage::Held, _) => {
                if self.release(&id, &engine).await.is_none() {
                    sleep(STORE_PAUSE).await;
                }
            }
            #[cfg(feature = "evm")]
            (_, Some(till)) => self.bring_to_an_end(till, entry).await,
            _ => {
                tracing::error!(payment = id, network = %entry.terms.network, "no rail here can settle this payment");
                pending().await
            }
        }
    }

    /// Ends the hold on a payment whose time is up. One that has a task is settled along with that task's end.
    async fn release(&self, id: &str, engine: &Engine) -> Option<()> {
        let (mut entry, task) = self.ledger.find(Lookup::Payment(id.into())).await.ok()??;
        if let Some(task) = task
            && engine.stop_lapsed(task).await.ok()?
        {
            return Some(());
        }
        match entry.stage {
            Stage::Held if entry.terms.is_metered() => entry.stop_metering(),
            Stage::Created | Stage::Held => entry.conclude(Outcome::Dead(Fault::new(
                Code::ExpiredPayment,
                "expired",
                "it was not executed in time",
            ))),
            _ => return Some(()),
        }
        self.ledger.post(&mut entry).await.ok().map(drop)
    }

    pub(super) async fn latest(&self, id: &str) -> Entry {
        loop {
            match self.ledger.get(id).await {
                Ok(Some(entry)) => return entry,
                _ => sleep(STORE_PAUSE).await,
            }
        }
    }
}
