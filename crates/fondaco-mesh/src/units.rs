//! Amounts and durations as the wire has them.

use std::time::Duration;

use fondaco_pay::Money;
use serde::{Deserialize, Serialize};

pub(crate) const CURRENCY: &str = "USD";

/// Dollars.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spend {
    /// How many.
    pub total: Money,
    /// Always `USD`.
    pub currency: String,
}

impl From<Money> for Spend {
    /// Rounded up to what the wire can say.
    fn from(total: Money) -> Self {
        Self { total: on_wire(total.to_atomic_or_above(9), 9), currency: CURRENCY.into() }
    }
}

/// Rounded down, so that no more is offered than there is.
pub(crate) fn write_budget(budget: Money) -> String {
    on_wire(budget.to_atomic_or_below(6), 6).to_string()
}

fn on_wire(atomic: u128, decimals: u8) -> Money {
    let most = 10_u128.pow(12 + u32::from(decimals)) - 1;
    Money::of_atomic(atomic.min(most), decimals).unwrap_or_default()
}

fn is_decimal(text: &str, most_whole: usize, most_decimals: usize) -> bool {
    let has_digits =
        |digits: &str, most| (1..=most).contains(&digits.len()) && digits.bytes().all(|it| it.is_ascii_digit());
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    has_digits(whole, most_whole) && has_digits(fraction, most_decimals)
}

pub(crate) fn read_amount(text: &str) -> Option<Money> {
    is_decimal(text, 12, 9).then(|| text.parse().ok())?
}

pub(crate) fn write_duration(time: Duration) -> String {
    match (time.as_secs().min(999_999_999), time.subsec_millis()) {
        (seconds, 0) => format!("PT{seconds}S"),
        (seconds, millis) => format!("PT{seconds}.{millis:03}S"),
    }
}

pub(crate) fn read_duration(text: &str) -> Option<Duration> {
    let seconds = text.strip_prefix("PT")?.strip_suffix('S').filter(|seconds| is_decimal(seconds, 9, 3))?;
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
    format!("{whole}{fraction:0<3}").parse().ok().map(Duration::from_millis)
}
