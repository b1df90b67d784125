//! Settling. The ledger is the queue: a task's claim puts a payment in it, on any replica, and the chief replica takes
//! it from there to its outcome. So one server at a time holds the relayer, and a crash changes only who does the work.

use std::{future::pending, sync::Arc, time::Duration};

use foldhash::HashMap;
use fondaco_evm::{Sought, Transfer};
use fondaco_pay::{Code, Entry, Fault, Outcome, Stage, unix_time};
use fondaco_store::Lookup;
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
use crate::engine::Engine;

/// How often the ledger is read for what other replicas and operators have done.
const POLL: Duration = Duration::from_millis(100);
const STORE_PAUSE: Duration = Duration::from_millis(500);
/// How often a facilitator that does not act, or fails for reasons of its own, is asked before the payment fails.
/// That takes seconds, in which a transaction that did go out lands and changes its answer.
const MOST_TRIES: u32 = 5;
/// For how many seconds after its authorization has lapsed a facilitator is asked again about an unknown outcome.
const LAST_WORD: u64 = 300;
/// For how many seconds a verification stands in for another look before sending.
const FRESH: u64 = 5;

/// Those who wait for a payment to move on from a step.
#[derive(Default)]
pub(super) struct Waiters {
    waiting: Mutex<Vec<Waiter>>,
    has_news: Notify,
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
    async fn wait(&self, payment: &str, step: u32, is_cashier: bool) {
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
        let mut entry = self.latest(&id).await;
        if matches!(entry.stage, Stage::Created | Stage::Held) {
            if self.release(&id, &engine).await.is_none() {
                sleep(STORE_PAUSE).await;
            }
            return;
        }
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
            let Some(outcome) = self.settle(till, &mut entry, is_untried).await else { return };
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

    /// `None` if the payment is no longer this server's to settle.
    async fn settle(&self, till: &Till, entry: &mut Entry, is_untried: bool) -> Option<Outcome> {
        let on_chain = till.chain.as_ref().zip(Sought::of(entry));
        match (&till.facilitator, on_chain, Transfer::of(entry)) {
            (Some(facilitator), Some((chain, sought)), _) => tokio::select! {
                outcome = self.ask(facilitator, entry, is_untried) => outcome,
                outcome = chain.watch(&sought) => Some(outcome),
            },
            (Some(facilitator), None, _) => self.ask(facilitator, entry, is_untried).await,
            (None, Some((chain, sought)), Some(transfer)) => {
                let is_fresh = is_untried && entry.gas[0] > 0 && unix_time() < entry.made() + FRESH;
                self.unless_relieved(entry, chain.settle(&transfer, &entry.terms, &sought, entry.gas, is_fresh)).await
            }
            _ => self.unless_relieved(entry, pending()).await,
        }
    }

    /// Gives up `work` if another replica becomes the chief, or an operator decides the payment.
    async fn unless_relieved<T>(&self, entry: &Entry, work: impl Future<Output = T>) -> Option<T> {
        let relieved = async {
            let (mut step, mut stage) = (entry.step, entry.stage);
            while stage == Stage::Settling && self.ledger.store.is_chief() {
                self.waiters.wait(&entry.id, step, true).await;
                if self.ledger.store.is_chief() {
                    Entry { step, stage, .. } = self.latest(&entry.id).await;
                }
            }
        };
        tokio::select! { biased; () = relieved => None, done = work => Some(done) }
    }

    /// A refusal counts only while no earlier call can have moved the money. After that, asking again can only bring good
    /// news, since a payment settles once however often it is sent. A call is never cut short, or its answer would be lost.
    async fn ask(&self, facilitator: &Service, entry: &mut Entry, is_untried: bool) -> Option<Outcome> {
        let lapses =
            entry.authorization.as_ref().map_or(entry.made() + entry.terms.max_timeout_seconds, |it| it.valid_before);
        // Whether a transaction may be out whose hash we lack, and whether one may be though the facilitator denies it.
        let (mut is_lost, mut is_doubtful) = (!is_untried, false);
        for tries in 1.. {
            let is_nothing_out = !is_lost && entry.transaction.is_empty();
            let cause = match facilitator.settle(entry).await {
                Attempt::Paid(outcome) => return Some(outcome),
                Attempt::Refused(fault, sent)
                    if !is_lost
                        && !is_doubtful
                        && !sent.is_empty()
                        && [&sent[..], ""].contains(&&*entry.transaction) =>
                {
                    entry.transaction = sent;
                    return Some(Outcome::Refused(fault));
                }
                // It was unused when we claimed it, so whoever has used it has probably paid us.
                Attempt::Refused(fault, _) if fault.code == Code::DuplicateNonce && entry.authorization.is_some() => {
                    break;
                }
                Attempt::Refused(fault, _) if is_nothing_out && !is_doubtful => return Some(Outcome::Refused(fault)),
                Attempt::Doubtful(fault) if is_nothing_out && tries >= MOST_TRIES => {
                    return Some(Outcome::Refused(fault));
                }
                Attempt::Untried(outage) if is_nothing_out && !is_doubtful && tries >= MOST_TRIES => {
                    tracing::error!(payment = entry.id, "{outage}");
                    return Some(Outcome::Refused(Fault::ours()));
                }
                Attempt::Refused(fault, _) => fault.reason,
                Attempt::Doubtful(fault) => {
                    is_doubtful = true;
                    fault.reason
                }
                Attempt::Untried(outage) => outage.0,
                Attempt::Unknown(outage, sent) => {
                    is_lost |= sent.is_empty() || ![&sent[..], ""].contains(&&*entry.transaction);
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
            self.unless_relieved(entry, sleep(Duration::from_millis(250) * 2_u32.pow(tries.min(7)))).await?;
        }
        tracing::warn!(
            payment = entry.id,
            "the facilitator does not say whether this was paid; the chain or `fondaco ledger` must"
        );
        self.unless_relieved(entry, pending()).await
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
