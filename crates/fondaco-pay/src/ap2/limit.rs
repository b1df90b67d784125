//! What has to be counted from one payment to the next.

use super::Refusal;
use crate::fingerprint;

pub(super) const USED: &str = "mandate_used";
pub(super) const OVERSPENT: &str = "mandate_overspent";
pub(super) const EXHAUSTED: &str = "mandate_exhausted";
pub(super) const TOO_FREQUENT: &str = "mandate_too_frequent";

/// A counter that a payment adds to. The caller keeps it, and adds to all of a payment's counters or to none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    /// Its name, in 32 hex digits. A payment names no counter twice.
    pub counter: String,
    /// What this payment adds. It is not above `most`.
    pub add: u64,
    /// The highest that the counter may get. It fits an `i64`.
    pub most: u64,
    /// The reason to refuse with, if it would get higher.
    pub reason: &'static str,
}

impl Limit {
    /// `scope` tells apart the counters that one mandate has for one reason.
    pub(super) fn new(mandate: &str, reason: &'static str, scope: &str, add: u64, most: u64) -> Self {
        Self { counter: fingerprint(&[mandate, reason, scope]), add, most: most.min(i64::MAX as u64), reason }
    }

    pub(super) fn once(mandate: &str) -> Self {
        Self::new(mandate, USED, "", 1, 1)
    }

    /// What to answer when the counter would pass `most`.
    pub fn refusal(&self) -> Refusal {
        let detail = match self.reason {
            OVERSPENT => "the payment would pass the mandate's budget",
            EXHAUSTED => "the mandate has been used as often as it allows",
            TOO_FREQUENT => "the mandate has already been used in this period",
            _ => "the mandate has already been used",
        };
        Refusal::over_limit(self.reason, detail)
    }
}
