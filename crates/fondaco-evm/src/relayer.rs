//! Sending many transactions from one account, none of which can block the others for long.
//!
//! It keeps nothing on disk. An authorization can be used only once, so the worst that a crash can cost is some gas.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use alloy_consensus::TxEip1559;
use alloy_primitives::{Address, Bytes, U64, U128, U256};
use serde_json::json;
use tokio::{
    sync::{mpsc::UnboundedReceiver, oneshot},
    time::{sleep, timeout},
};

use crate::{
    Key, Outage, pause_after,
    rpc::{Block, Objection, Rpc},
    token::balanceOfCall,
};

/// Some public nodes take no larger batch.
const BATCH: usize = 10;
const MOST_IN_FLIGHT: usize = 1024;
const MOST_REJECTIONS: u8 = 5;
const REJECTION_PAUSE: Duration = Duration::from_millis(400);
/// A fee is raised to at most this many times the market's.
const MOST_MARKUP: u128 = 8;

/// A call to make.
pub(crate) struct Job {
    pub(crate) to: Address,
    pub(crate) data: Bytes,
    pub(crate) gas: u64,
    /// Which token it moves and whose, and how much.
    pub(crate) spends: Option<((Address, Address), U256)>,
    pub(crate) tell: oneshot::Sender<Sent>,
}

pub(crate) enum Sent {
    /// Its turn has passed. Only the chain tells whether it worked, or was even included.
    Over,
    /// No node has taken it.
    Rejected,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Fees {
    most: u128,
    tip: u128,
}

/// One nonce of ours that the chain has not used.
struct Slot {
    /// Without one that anybody waits for, an empty transaction takes the place, since later nonces need it.
    job: Option<Job>,
    gas: u64,
    fees: Fees,
    is_due: bool,
    /// Whether a node has, or may have, a transaction of ours with this nonce.
    is_out: bool,
    rejections: u8,
}

impl Slot {
    fn job(&self) -> Option<&Job> {
        self.job.as_ref().filter(|job| !job.tell.is_closed())
    }

    fn end(&mut self, sent: Sent) {
        self.job.take().map(|job| job.tell.send(sent));
    }

    /// Nodes replace a transaction only for a tenth more in both fees.
    fn raise(&mut self, market: Fees) {
        let raised =
            |ours: u128, theirs: u128| (ours + ours / 4 + 1).max(theirs).min(market.most.saturating_mul(MOST_MARKUP));
        let most = raised(self.fees.most, market.most);
        (self.fees, self.is_due) = (Fees { most, tip: raised(self.fees.tip, market.tip).min(most) }, true);
    }
}

/// A stretch of time in which there is always something to send. Each starts from what the chain says, since another
/// replica may have had the account before.
struct Shift<'a> {
    rpc: &'a Rpc,
    key: &'a Key,
    chain_id: u64,
    waiting: VecDeque<Job>,
    slots: BTreeMap<u64, Slot>,
    /// How many transactions the account had in the last block that was looked at.
    mined: Option<u64>,
    /// Whether it has stopped waiting for transactions that were sent before it began.
    has_begun: bool,
    block: U64,
    market: Fees,
    /// Payers' balances in that block, by token and payer.
    balances: HashMap<(Address, Address), U256>,
    /// Those who have paid lately, and so may have spent what they had when they were checked.
    payers: HashSet<Address>,
    progress: (Instant, U64),
}

pub(crate) async fn keep_relaying(rpc: Arc<Rpc>, key: Key, chain_id: u64, mut arrivals: UnboundedReceiver<Job>) {
    while let Some(first) = arrivals.recv().await {
        let (slots, mined, has_begun, block, market, balances, payers) = Default::default();
        let (rpc, key, waiting, progress) = (&*rpc, &key, [first].into(), (Instant::now(), U64::ZERO));
        let mut shift =
            Shift { rpc, key, chain_id, waiting, slots, mined, has_begun, block, market, balances, payers, progress };
        while !shift.waiting.is_empty() || shift.slots.values().any(|slot| slot.job().is_some()) {
            if let Err(error) = shift.step().await {
                tracing::warn!(%error, "the relayer will try again");
                sleep(Duration::from_secs(1)).await;
            }
            let pause = pause_after(shift.progress.0.elapsed());
            shift.waiting.extend(timeout(pause, arrivals.recv()).await.ok().flatten());
            shift.waiting.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
            shift.waiting.retain(|job| !job.tell.is_closed());
        }
    }
}

impl Shift<'_> {
    async fn step(&mut self) -> Result<(), Outage> {
        let head = self.rpc.head().await?;
        if self.mined.is_none() || head.number > self.block {
            self.catch_up(head).await?;
        }
        if !self.has_begun && !self.is_stuck() && Some(self.count("pending".into()).await?) > self.mined {
            return Ok(());
        }
        if !mem::replace(&mut self.has_begun, true) || self.slots.is_empty() {
            self.progress = (Instant::now(), self.block);
        } else if self.is_stuck() {
            tracing::warn!(transactions = self.slots.len(), "the relayer's transactions are stuck, and are sent again");
            self.slots.values_mut().for_each(|slot| slot.raise(self.market));
            self.progress = (Instant::now(), self.block);
        }
        self.take_on().await?;
        self.broadcast().await
    }

    async fn count(&self, block: serde_json::Value) -> Result<u64, Outage> {
        Ok(self.rpc.ask::<U64>("eth_getTransactionCount", json!([self.key.address(), block])).await?.to())
    }

    async fn catch_up(&mut self, head: Block) -> Result<(), Outage> {
        let tip = self.rpc.ask::<U128>("eth_maxPriorityFeePerGas", json!([]));
        let (mined, tip) = tokio::try_join!(self.count(json!(head.number)), tip)?;
        let most = head.base_fee_per_gas.saturating_mul(U128::from(2)).saturating_add(tip);
        (self.block, self.market) = (head.number, Fees { most: most.to(), tip: tip.to() });
        self.balances.clear();
        if self.mined.replace(mined) != Some(mined) {
            self.progress = (Instant::now(), head.number);
        }
        let open = self.slots.split_off(&mined);
        mem::replace(&mut self.slots, open).values_mut().for_each(|slot| slot.end(Sent::Over));
        Ok(())
    }

    /// Some chains make many blocks a second, and some make none while nothing happens.
    fn is_stuck(&self) -> bool {
        let (seconds, blocks) = (self.progress.0.elapsed().as_secs(), self.block.saturating_sub(self.progress.1));
        (seconds >= 3 && blocks >= U64::from(3)) || seconds >= 40
    }

    /// Gives waiting jobs their nonces. Each was checked alone, so one whose payer cannot afford it beside the others
    /// waits for those, and costs no gas if the money is then gone.
    async fn take_on(&mut self) -> Result<(), Outage> {
        while self.slots.last_key_value().is_some_and(|(_, slot)| slot.job().is_none() && !slot.is_out) {
            self.slots.pop_last();
        }
        if self.payers.len() > 16 * MOST_IN_FLIGHT {
            self.payers.clear();
        }
        let mut promised = HashMap::<_, U256>::new();
        for (whose, value) in self.slots.values().filter_map(|slot| slot.job.as_ref()?.spends) {
            *promised.entry(whose).or_default() += value;
        }
        for _ in 0..self.waiting.len().min(MOST_IN_FLIGHT.saturating_sub(self.slots.len())) {
            if let Some(((token, payer), value)) = self.waiting[0].spends {
                let before = promised.get(&(token, payer)).copied().unwrap_or_default();
                if !self.payers.insert(payer) && self.balance(token, payer).await? < before + value {
                    match before.is_zero() {
                        true => drop(self.waiting.pop_front().map(|job| job.tell.send(Sent::Over))),
                        false => self.waiting.rotate_left(1),
                    }
                    continue;
                }
                promised.insert((token, payer), before + value);
            }
            let nonce = self.slots.last_key_value().map_or(self.mined.unwrap_or(0), |(nonce, _)| nonce + 1);
            let (gas, job) = (self.waiting[0].gas, self.waiting.pop_front());
            self.slots.insert(nonce, Slot { job, gas, fees: self.market, is_due: true, is_out: false, rejections: 0 });
        }
        Ok(())
    }

    async fn balance(&mut self, token: Address, owner: Address) -> Result<U256, Outage> {
        if let Some(balance) = self.balances.get(&(token, owner)) {
            return Ok(*balance);
        }
        let balance = self.rpc.view(token, balanceOfCall { owner }, self.block).await?.unwrap_or(U256::MAX);
        Ok(*self.balances.entry((token, owner)).or_insert(balance))
    }

    async fn broadcast(&mut self) -> Result<(), Outage> {
        let (mut due, mut rejected) = (Vec::from_iter(self.slots.iter_mut().filter(|(_, slot)| slot.is_due)), None);
        for batch in due.chunks_mut(BATCH) {
            let signed = Vec::from_iter(batch.iter().map(|(nonce, slot)| sign(self.key, self.chain_id, **nonce, slot)));
            let objections = self.rpc.broadcast(&signed).await;
            let objections = objections.inspect_err(|_| batch.iter_mut().for_each(|(_, slot)| slot.is_out = true))?;
            for ((_, slot), objection) in batch.iter_mut().zip(objections) {
                rejected = take_answer(slot, objection, self.market).or(rejected);
            }
        }
        if let Some(objection) = rejected {
            tracing::error!(relayer = %self.key.address(), "the node rejects a transaction: {:?}", objection.message);
            sleep(REJECTION_PAUSE).await;
        }
        Ok(())
    }
}

/// Returns the objection if it is one that only time or the operator can cure.
fn take_answer(slot: &mut Slot, objection: Option<Objection>, market: Fees) -> Option<Objection> {
    // A nonce that is too low has been used, which the next block will show.
    let Some(objection) = objection.filter(|it| !it.has_it() && !it.says(&["nonce too low"])) else {
        (slot.is_due, slot.is_out, slot.rejections) = (false, true, 0);
        return None;
    };
    if objection.says(&["underpriced", "base fee", "basefee", "too low"]) {
        let before = slot.fees;
        slot.raise(market);
        if slot.fees != before {
            return None;
        }
    }
    slot.is_out |= objection.may_have_it();
    let passes = objection.is_rate_limit()
        || objection.may_have_it()
        || objection.says(&["nonce too high", "full", "queued cost"]);
    slot.rejections += u8::from(!passes);
    if slot.rejections == MOST_REJECTIONS {
        (slot.is_due, slot.rejections) = (!slot.is_out, 0);
        if !slot.is_out {
            slot.end(Sent::Rejected);
        }
    }
    Some(objection)
}

fn sign(key: &Key, chain_id: u64, nonce: u64, slot: &Slot) -> Bytes {
    let (to, input) = slot.job().map_or((key.address(), Bytes::new()), |job| (job.to, job.data.clone()));
    key.sign_transaction(&TxEip1559 {
        chain_id,
        nonce,
        gas_limit: slot.gas,
        max_fee_per_gas: slot.fees.most,
        max_priority_fee_per_gas: slot.fees.tip,
        to: to.into(),
        input,
        ..TxEip1559::default()
    })
}
