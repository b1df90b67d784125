//! The ledger's rows. It is never purged.

use std::sync::Arc;

use fondaco_protocol::Micros;

use crate::TaskId;

/// The columns of both stores, in the order of the fields.
pub(crate) const POSTING_COLUMNS: &str = "payment, step, due, created, number, alias, transfer, task, body";

/// One step of one payment. It applies only on top of step `after`, only if no other payment has its `number`, its
/// `alias` or its `transfer`, and only if all of its moves can be made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Posting {
    /// The payment.
    pub payment: String,
    /// The step that it must be at, or 0 if it is new.
    pub after: u32,
    /// From 1. A change that should overtake no other writer leaves it as it is.
    pub step: u32,
    /// From when a server has work to do on it.
    pub due: Option<Micros>,
    /// When the payment was made. Only the first step sets it.
    pub created: Micros,
    /// Its place in a sequence. Only the first step sets it.
    pub number: Option<i64>,
    /// A second name. Only the first step sets it.
    pub alias: Option<String>,
    /// What it is credited with.
    pub transfer: Option<String>,
    /// The task that it bought. Only the first step sets it.
    pub task: Option<TaskId>,
    /// All else, which means nothing to the store.
    pub body: String,
    /// What it does to balances, at most once to each. They are not read back.
    pub moves: Vec<Move>,
}

/// A change to a balance, which is 0 until its first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    /// Which.
    pub account: Arc<str>,
    /// What to add.
    pub amount: i128,
    /// The least that it may leave, if it takes anything.
    pub floor: i128,
}

/// Which payments to read.
#[derive(Clone, Debug)]
pub enum Lookup {
    /// This one.
    Payment(String),
    /// The one with this alias.
    Alias(String),
    /// A page of those with a higher number, in that order.
    NumberAfter(i64),
    /// A page of those that come after this time and payment, in that order.
    CreatedAfter(Micros, String),
    /// A page of those that have a time when they are due, after this payment.
    OpenAfter(String),
}

impl Lookup {
    /// How many rows a full page has.
    pub const PAGE: usize = 1000;

    /// The rest of a query in either store, and its values `$1` and `$2`.
    pub(crate) fn to_sql(&self) -> (String, i64, &str) {
        let (condition, number, text) = match self {
            Self::Payment(payment) => ("$1 = CAST(0 AS int8) AND payment = $2", 0, payment.as_str()),
            Self::Alias(alias) => ("$1 = CAST(0 AS int8) AND alias = $2", 0, alias.as_str()),
            Self::NumberAfter(number) => ("number > $1 AND $2 = '' ORDER BY number", *number, ""),
            // Written so that it is the index of those that is used.
            Self::OpenAfter(payment) => {
                ("due >= $1 AND payment || '' > $2 ORDER BY payment || ''", 0, payment.as_str())
            }
            Self::CreatedAfter(at, payment) => {
                ("(created, payment) > ($1, $2) ORDER BY created, payment", at.0, payment.as_str())
            }
        };
        (format!("WHERE {condition} LIMIT {}", Self::PAGE), number, text)
    }
}
