//! Payments whose amount follows from the work. Their terms give a ceiling, and in `extra.rates` the price of each unit.

use crate::{Entry, Money, Stage, Terms, scheme};

/// How many kinds of unit one payment keeps count of.
const MOST_UNITS: usize = 32;

impl Terms {
    /// Whether the amount is only a ceiling.
    pub fn is_metered(&self) -> bool {
        self.scheme == scheme::UPTO || (self.scheme == scheme::PREPAID && self.extra.contains_key("rates"))
    }

    /// What one of `unit` costs.
    pub fn rate(&self, unit: &str) -> Option<Money> {
        self.extra.get("rates")?[unit].as_str()?.parse().ok()
    }
}

impl Entry {
    /// Whether usage is still being counted.
    pub fn is_metering(&self) -> bool {
        self.stage == Stage::Held && self.terms.is_metered()
    }

    /// Counts more usage.
    pub fn count(&mut self, unit: &str, count: u64) {
        if self.usage.len() < MOST_UNITS && unit.len() <= 64 || self.terms.rate(unit).is_some() {
            let counted = self.usage.entry(unit.into()).or_default();
            *counted = counted.saturating_add(count);
        }
    }

    /// What the usage so far comes to in atomic units, rounded up, and whatever the ceiling.
    pub fn cost(&self) -> u128 {
        let costs = self.usage.iter().filter_map(|(unit, count)| Some(self.terms.rate(unit)?.times(*count)));
        costs.fold(Money::default(), Money::plus).to_atomic_or_above(self.decimals)
    }

    /// Fixes the charge. Only one that must go through a chain is still to be settled after this.
    pub fn stop_metering(&mut self) {
        (self.charge, self.lapses) = (Some(self.cost().min(self.terms.amount)), None);
        self.advance(if self.terms.scheme == scheme::PREPAID || self.amount() == 0 {
            Stage::Earned
        } else {
            Stage::Pending
        });
    }
}
