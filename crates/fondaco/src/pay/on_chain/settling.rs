//! Taking one payment to its outcome, through a facilitator or our own relayer.

use std::{future::pending, time::Duration};

use fondaco_evm::{Sought, Transfer};
use fondaco_pay::{Code, Entry, Fault, Outcome, Stage, unix_time};
use tokio::time::sleep;

use super::{
    Till,
    facilitator::{Attempt, Service},
};
use crate::pay::{Gate, cashier::STORE_PAUSE};

/// How often a facilitator that does not act, or fails for reasons of its own, is asked before the payment fails.
/// That takes seconds, in which a transaction that did go out lands and changes its answer.
const MOST_TRIES: u32 = 5;
/// For how many seconds after its authorization has lapsed a facilitator is asked again about an unknown outcome.
const LAST_WORD: u64 = 300;
/// For how many seconds a verification stands in for another look before sending.
const FRESH: u64 = 5;

impl Gate {
    pub(in crate::pay) async fn bring_to_an_end(&self, till: &Till, mut entry: Entry) {
        let is_untried = entry.stage == Stage::Pending;
        if is_untried {
            self.caught_up.wait().await;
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

    /// `None` if the payment is no longer this server's to settle.
    async fn settle(&self, till: &Till, entry: &mut Entry, is_untried: bool) -> Option<Outcome> {
        let on_chain = till.chain.as_ref().zip(Sought::of(entry));
        match (&till.facilitator, on_chain, Transfer::of(entry)) {
            (Some(facilitator), Some((chain, sought)), _) => {
                let told = async {
                    match self.ask(facilitator, entry, is_untried, true).await {
                        // Only the chain is believed. A facilitator whose transaction was dropped can take the one that
                        // replaced it for its own.
                        Some(Outcome::Paid { .. }) => pending().await,
                        told => told,
                    }
                };
                tokio::select! { outcome = told => outcome, outcome = chain.watch(&sought) => Some(outcome) }
            }
            (Some(facilitator), None, _) => self.ask(facilitator, entry, is_untried, false).await,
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
    async fn ask(
        &self,
        facilitator: &Service,
        entry: &mut Entry,
        is_untried: bool,
        is_watched: bool,
    ) -> Option<Outcome> {
        let offered = entry.made().saturating_add(entry.terms.max_timeout_seconds);
        let lapses = entry.authorization.as_ref().map_or(offered, |it| it.valid_before);
        // Whether a transaction may be out whose hash we lack, and whether one may be though the facilitator denies it.
        let (mut is_lost, mut is_doubtful) = (!is_untried, false);
        for tries in 1.. {
            let is_nothing_out = !is_lost && entry.transaction.is_empty();
            // Metered work has been delivered, so its permit is tried for as long as it is good.
            let may_give_up =
                is_nothing_out && tries >= MOST_TRIES && (!entry.terms.is_metered() || unix_time() >= lapses);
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
                // Only a chain that is watched shows the money if it comes all the same.
                Attempt::Doubtful(fault) if may_give_up && is_watched => {
                    return Some(Outcome::Refused(fault));
                }
                Attempt::Untried(outage) if may_give_up && !is_doubtful => {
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
            if unix_time() > lapses.saturating_add(LAST_WORD) {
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
}
