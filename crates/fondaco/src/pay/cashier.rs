//! Settling. The ledger is the queue: a task's claim puts a payment in it, on any replica, and the chief replica takes
//! it from there to its outcome. So one server at a time holds the relayer, and a crash changes only who does the work.

use std::{future::pending, sync::Arc, time::Duration};

use foldhash::HashMap;
use fondaco_evm::{Sought, Transfer};
use fondaco_pay::{Code, Entry, Fault, Outcome, Stage, unix_time};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};

use super::{
    Gate,
    facilitator::{Attempt, Service},
    till::Till,
};

/// How often the ledger is read for what other replicas and operators have done.
const POLL: Duration = Duration::from_millis(100);
const STORE_PAUSE: Duration = Duration::from_millis(500);
/// How often a facilitator that does not act is asked, before the payment fails.
const MOST_UNTRIED: u32 = 4;
/// For how many seconds after its authorization has lapsed a facilitator is asked again about an unknown outcome.
const LAST_WORD: u64 = 300;
/// For how many seconds a verification stands in for another look before sending.
const FRESH: u64 = 5;

/// Those who wait for a payment to move on from a step.
#[derive(Default)]
pub(super) struct Waiters {
    waiting: Mutex<Vec<(String, u32, oneshot::Sender<()>)>>,
    has_news: Notify,
}

impl Gate {
    /// Waits until it is known whether the money of `entry` has moved, and gives the entry as it then is.
    pub(crate) async fn outcome(&self, mut entry: Entry) -> Entry {
        while entry.stage.is_in_flight() {
            let (wake, woken) = oneshot::channel();
            self.waiters.waiting.lock().push((entry.id.clone(), entry.step, wake));
            self.waiters.has_news.notify_one();
            let _ = woken.await;
            entry = self.latest(&entry.id).await;
        }
        entry
    }

    /// Works until it is dropped.
    pub(crate) async fn keep_settling(self: Arc<Self>) {
        let (mut jobs, mut handles) = (JoinSet::new(), HashMap::<String, AbortHandle>::default());
        loop {
            match self.tills.0.is_empty() && self.waiters.waiting.lock().is_empty() {
                true => self.waiters.has_news.notified().await,
                false => drop(timeout(POLL, self.waiters.has_news.notified()).await),
            }
            let is_chief = self.ledger.store.is_chief();
            if !is_chief {
                jobs.abort_all();
            }
            while jobs.try_join_next().is_some() {}
            let Ok(due) = self.ledger.store.due_payments().await else { continue };
            let steps: HashMap<_, _> = due.iter().map(|(id, step)| (id.as_str(), *step)).collect();
            // Dropping a sender wakes its waiter.
            self.waiters
                .waiting
                .lock()
                .retain(|(id, step, wake)| steps.get(id.as_str()) == Some(step) && !wake.is_closed());
            handles.retain(|id, job| {
                if !steps.contains_key(id.as_str()) {
                    job.abort();
                }
                !job.is_finished()
            });
            for (id, _) in due.iter().filter(|_| is_chief) {
                if !handles.contains_key(id) {
                    handles.insert(id.clone(), jobs.spawn(self.clone().see_through(id.clone())));
                }
            }
        }
    }

    async fn see_through(self: Arc<Self>, id: String) {
        let mut entry = self.latest(&id).await;
        let Some(till) = self.tills.on_network_of(&entry.terms) else {
            tracing::error!(payment = id, network = %entry.terms.network, "no rail here can settle this payment");
            return pending().await;
        };
        let is_untried = entry.stage == Stage::Pending;
        if is_untried {
            entry.advance(Stage::Settling);
            if !self.ledger.post(&mut entry).await.unwrap_or(false) {
                return sleep(STORE_PAUSE).await;
            }
        }
        if entry.stage == Stage::Settling {
            let outcome = self.settle(till, &mut entry, is_untried).await;
            entry = self.conclude(entry, outcome).await;
        }
        if entry.stage == Stage::Failed {
            let outcome = match till.chain.as_ref().zip(Sought::of(&entry)) {
                Some((chain, sought)) => chain.watch(&sought).await,
                None => Outcome::Dead(Fault::ours()),
            };
            self.conclude(entry, outcome).await;
        }
    }

    async fn settle(&self, till: &Till, entry: &mut Entry, is_untried: bool) -> Outcome {
        let on_chain = till.chain.as_ref().zip(Sought::of(entry));
        match (&till.facilitator, on_chain, entry.payload.as_ref().and_then(Transfer::read)) {
            (Some(facilitator), Some((chain, sought)), _) => tokio::select! {
                outcome = self.ask(facilitator, entry, is_untried) => outcome,
                outcome = chain.watch(&sought) => outcome,
            },
            (Some(facilitator), None, _) => self.ask(facilitator, entry, is_untried).await,
            (None, Some((chain, sought)), Some(transfer)) => {
                let is_fresh = is_untried && entry.gas[0] > 0 && unix_time() < entry.made() + FRESH;
                chain.settle(&transfer, &entry.terms, &sought, entry.gas, is_fresh).await
            }
            _ => pending().await,
        }
    }

    /// A refusal counts only while no earlier call can have moved the money. After that, asking again can only bring good
    /// news, since a payment settles once however often it is sent.
    async fn ask(&self, facilitator: &Service, entry: &mut Entry, mut is_untried: bool) -> Outcome {
        let lapses =
            entry.authorization.as_ref().map_or(entry.made() + entry.terms.max_timeout_seconds, |it| it.valid_before);
        for tries in 1.. {
            let cause = match facilitator.settle(entry).await {
                Attempt::Paid(outcome) => return outcome,
                Attempt::Refused(fault, sent) if !sent.is_empty() && sent == entry.transaction => {
                    return Outcome::Refused(fault);
                }
                // It was unused when we claimed it, so whoever has used it has probably paid us.
                Attempt::Refused(fault, _)
                    if fault.code == Code::DuplicateNonce && (entry.authorization.is_some() || !is_untried) =>
                {
                    break;
                }
                Attempt::Refused(fault, _) if is_untried => return Outcome::Refused(fault),
                Attempt::Refused(fault, _) => fault.reason,
                Attempt::Untried(outage) if is_untried && tries >= MOST_UNTRIED => {
                    tracing::error!(payment = entry.id, "{outage}");
                    return Outcome::Refused(Fault::ours());
                }
                Attempt::Untried(outage) => outage.0,
                Attempt::Unknown(outage, sent) => {
                    is_untried = false;
                    if !sent.is_empty() && std::mem::replace(&mut entry.transaction, sent) != entry.transaction {
                        let _ = self.ledger.post(entry).await;
                    }
                    outage.0
                }
            };
            tracing::warn!(payment = entry.id, "not settled so far: {cause}");
            if unix_time() > lapses + LAST_WORD {
                break;
            }
            sleep(Duration::from_millis(250) * 2_u32.pow(tries.min(7))).await;
        }
        tracing::warn!(
            payment = entry.id,
            "the facilitator does not say whether this was paid; the chain or `fondaco ledger` must"
        );
        pending().await
    }

    /// Stores an outcome, however long that takes, since it may not be told twice.
    async fn conclude(&self, mut entry: Entry, mut outcome: Outcome) -> Entry {
        loop {
            let mut next = entry.clone();
            next.conclude(outcome.clone());
            match self.ledger.post(&mut next).await {
                Ok(true) => {
                    next.fault.as_ref().inspect(
                        |fault| tracing::warn!(payment = next.id, task = next.task, stage = %next.stage, "{fault}"),
                    );
                    self.waiters.has_news.notify_one();
                    return next;
                }
                Ok(false) if self.latest(&entry.id).await.step == entry.step => {
                    outcome = Outcome::Dead(Fault::duplicate())
                }
                Ok(false) => {}
                Err(_) => sleep(STORE_PAUSE).await,
            }
            entry = self.latest(&entry.id).await;
            if entry.stage.has_moved() || !(entry.stage.is_due() || matches!(outcome, Outcome::Paid { .. })) {
                return entry;
            }
        }
    }

    async fn latest(&self, id: &str) -> Entry {
        loop {
            match self.ledger.get(id).await {
                Ok(Some(entry)) => return entry,
                _ => sleep(STORE_PAUSE).await,
            }
        }
    }
}
