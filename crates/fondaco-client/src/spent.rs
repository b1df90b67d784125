//! What a wallet has spent.

use std::{
    collections::{HashMap, VecDeque},
    time::Instant,
};

use fondaco_pay::{Budget, Entry, Money, Stage, unix_time};

/// In seconds: what an authorization must have left to be worth sending again, and how long a proof is.
const TIME_TO_SETTLE: u64 = 20;
const PROOF_LIFETIME: u64 = 24 * 3600;

/// The book, added up as far as it has been read.
pub(crate) struct Spent {
    pub(crate) count: u64,
    ever: Money,
    /// The payments of the period, with their times.
    recent: VecDeque<(i64, Money)>,
    in_period: Money,
    pub(crate) since: Instant,
    /// The recent payments for tasks that the seller has not been seen to take, by task.
    pub(crate) unanswered: HashMap<String, Entry>,
    /// The last that this wallet has made, until it has a receipt.
    pub(crate) last: Option<Entry>,
}

pub(crate) fn can_be_sent_again(entry: &Entry) -> bool {
    let is_open = match &entry.authorization {
        Some(signed) => entry.stage == Stage::Signed && signed.valid_before > unix_time() + TIME_TO_SETTLE,
        None => entry.stage != Stage::Void && entry.made() + PROOF_LIFETIME > unix_time(),
    };
    is_open && !entry.task.is_empty()
}

impl Spent {
    pub(crate) fn new() -> Self {
        let (count, ever, recent, in_period, unanswered, last) = Default::default();
        Self { count, ever, recent, in_period, since: Instant::now(), unanswered, last }
    }

    /// One that the seller has refused counts too, since the seller still has the signature.
    pub(crate) fn add(&mut self, entry: &Entry) {
        let amount = if entry.stage == Stage::Void { Money::default() } else { entry.money() };
        self.recent.push_back((entry.created, amount));
        if self.count.is_multiple_of(1024) {
            self.unanswered.retain(|_, entry| can_be_sent_again(entry));
        }
        if can_be_sent_again(entry) {
            self.unanswered.insert(entry.task.clone(), entry.clone());
        }
        (self.count, self.ever, self.in_period) = (self.count + 1, self.ever.plus(amount), self.in_period.plus(amount));
    }

    pub(crate) fn admit(&mut self, budget: &Budget, amount: Money) -> Result<(), String> {
        let start = budget.period_start().0;
        while let Some((_, old)) = self.recent.pop_front_if(|(at, _)| *at < start) {
            self.in_period = self.in_period.minus(old);
        }
        budget.admit(amount, self.in_period, self.ever)
    }
}
