//! The limits of one tenant or one address.

use std::{fmt, num::NonZeroU32, str::FromStr, time::Duration};

use bytesize::ByteSize;
use serde::Deserialize;

use crate::Limits;

/// Limits of one tenant or one address, on one server. What is not set has its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Quota {
    /// Requests.
    pub rate: Option<Rate>,
    /// Queued and running tasks.
    pub running_tasks: Option<NonZeroU32>,
    /// Open event streams.
    pub streams: Option<NonZeroU32>,
    /// Its part of `input_memory`, and the same again of `output_memory`.
    pub memory: Option<ByteSize>,
    /// The size of its tasks in the store, past which it starts no turn.
    pub storage: Option<ByteSize>,
    /// Tasks that wait for its payment.
    pub offers: Option<NonZeroU32>,
    /// Their size together.
    pub offer_bytes: Option<ByteSize>,
}

/// So many requests in a period, such as `100/s` or `60/min`. They may all come at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Rate {
    count: NonZeroU32,
    pub(crate) period: Duration,
}

const PERIODS: [(&str, u64); 4] = [("s", 1), ("min", 60), ("h", 3600), ("day", 86_400)];

impl Rate {
    /// How much of its period one request uses up.
    pub(crate) fn cost(self) -> Duration {
        self.period / self.count.get()
    }
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(count, unit): (&str, &str)| {
            let (_, seconds) = PERIODS.into_iter().find(|period| period.0 == unit.trim())?;
            Some(Self { count: count.trim().parse().ok()?, period: Duration::from_secs(seconds) })
        };
        text.split_once('/').and_then(read).ok_or(r#"expected a rate such as "100/s", "60/min", "500/h" or "1000/day""#)
    }
}

impl TryFrom<String> for Rate {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = PERIODS.into_iter().find(|period| period.1 == self.period.as_secs()).unwrap_or_default().0;
        write!(f, "{}/{unit}", self.count)
    }
}

/// A [`Quota`] with its defaults filled in.
pub(crate) struct Allowance {
    pub(crate) rate: Option<Rate>,
    pub(crate) running_tasks: u64,
    pub(crate) streams: u64,
    pub(crate) memory: u64,
    pub(crate) storage: u64,
    pub(crate) offers: u64,
    pub(crate) offer_bytes: u64,
}

impl Allowance {
    fn changed_by(self, quota: &Quota) -> Self {
        let count = |set: Option<NonZeroU32>, default| set.map_or(default, |count| count.get().into());
        Self {
            rate: quota.rate.or(self.rate),
            running_tasks: count(quota.running_tasks, self.running_tasks),
            streams: count(quota.streams, self.streams),
            memory: quota.memory.map_or(self.memory, |size| size.0),
            offers: count(quota.offers, self.offers),
            offer_bytes: quota.offer_bytes.map_or(self.offer_bytes, |size| size.0),
            storage: quota.storage.map_or(self.storage, |size| size.0),
        }
    }
}

impl Limits {
    /// This part of each of the server's own limits.
    fn share(&self, tasks: u64, memory: u64, storage: ByteSize) -> Allowance {
        Allowance {
            rate: None,
            running_tasks: (self.running_tasks as u64).div_ceil(tasks),
            streams: (self.streams as u64).div_ceil(tasks),
            memory: (self.input_memory.0 / memory).max(2 * self.request_size.0),
            storage: storage.0,
            offers: (self.running_tasks as u64).div_ceil(tasks),
            offer_bytes: (self.input_memory.0 / memory).max(2 * self.request_size.0),
        }
    }

    pub(crate) fn for_tenant(&self, name: &str) -> Allowance {
        self.tenants
            .get(name)
            .into_iter()
            .fold(self.share(4, 4, ByteSize::gib(10)).changed_by(&self.tenant), Allowance::changed_by)
    }

    pub(crate) fn for_address(&self) -> Allowance {
        Allowance { rate: "100/s".parse().ok(), ..self.share(128, 16, ByteSize::gib(1)) }.changed_by(&self.address)
    }
}
