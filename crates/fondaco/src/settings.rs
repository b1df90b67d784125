//! What an operator can tune. The field names are the keys of `fondaco.toml`.

use std::{collections::BTreeMap, time::Duration};

use bytesize::ByteSize;
use serde::Deserialize;

use crate::Quota;

/// Bounds on what callers and agents can make the server hold.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// One request's body. 16 MiB.
    pub request_size: ByteSize,
    /// How deeply a request's JSON may nest. 64.
    pub json_depth: usize,
    /// One task's output as it is stored. A task whose caller's messages have passed it takes no more. 256 MiB.
    pub task_size: ByteSize,
    /// Requests being read, plus the messages of queued and running turns. 1 GiB.
    pub input_memory: ByteSize,
    /// Tasks being read from the store, plus answers that callers have not yet taken. 1 GiB.
    pub output_memory: ByteSize,
    /// Queued and running tasks. 16,384.
    pub running_tasks: usize,
    /// Open event streams. 16,384.
    pub streams: usize,
    /// Webhooks of one task. Zero turns push notifications off. 8.
    pub webhooks_per_task: usize,
    /// Open connections. 32,768.
    pub connections: usize,
    /// How long a sender may take over a request's head, or stall in its body. Idle connections last as long. 10 s.
    #[serde(with = "humantime_serde")]
    pub read_timeout: Duration,
    /// How long a stream may be silent before it gets a comment. 15 s.
    #[serde(with = "humantime_serde")]
    pub keep_alive: Duration,
    /// How long a shutdown waits for running turns. 20 s.
    #[serde(with = "humantime_serde")]
    pub shutdown_grace: Duration,
    /// How long a server on PostgreSQL may go unheard before the others take over its tasks. 10 s.
    #[serde(with = "humantime_serde")]
    pub lease: Duration,
    /// Each tenant, or each known owner who has none.
    pub tenant: Quota,
    /// What differs for some of those, by name.
    pub tenants: BTreeMap<String, Quota>,
    /// Each address, for callers that anyone can become.
    pub address: Quota,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_size: ByteSize::mib(16),
            json_depth: 64,
            task_size: ByteSize::mib(256),
            input_memory: ByteSize::gib(1),
            output_memory: ByteSize::gib(1),
            running_tasks: 16_384,
            streams: 16_384,
            webhooks_per_task: 8,
            connections: 32_768,
            read_timeout: Duration::from_secs(10),
            keep_alive: Duration::from_secs(15),
            shutdown_grace: Duration::from_secs(20),
            lease: Duration::from_secs(10),
            tenant: Quota::default(),
            tenants: BTreeMap::new(),
            address: Quota::default(),
        }
    }
}

impl Limits {
    /// The name of a limit that no server could work with, and why.
    pub fn fault(&self) -> Option<(&'static str, &'static str)> {
        const POSITIVE: &str = "must be above zero";
        // One event can fill a task, and a database value holds under a gigabyte.
        const STORABLE: &str = "must be above zero and at most 512 MiB";
        const SANE: &str = "must be above zero and at most a day";
        let is_sane = |time: Duration| !time.is_zero() && time <= Duration::from_hours(24);
        let storable = |size: ByteSize| size.0 > 0 && size <= ByteSize::mib(512);
        [
            ("request_size", storable(self.request_size), STORABLE),
            ("task_size", storable(self.task_size), STORABLE),
            ("json_depth", (8..=120).contains(&self.json_depth), "must be from 8 to 120"),
            ("input_memory", self.input_memory.0 / 2 >= self.request_size.0, "must be at least twice request_size"),
            ("running_tasks", self.running_tasks > 0, POSITIVE),
            ("streams", self.streams > 0, POSITIVE),
            ("connections", self.connections > 0, POSITIVE),
            ("read_timeout", is_sane(self.read_timeout), SANE),
            ("keep_alive", is_sane(self.keep_alive), SANE),
            ("lease", is_sane(self.lease) && self.lease >= Duration::from_secs(1), "must be from a second to a day"),
        ]
        .into_iter()
        .find_map(|(name, sound, rule)| (!sound).then_some((name, rule)))
    }
}

/// How long things are kept.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Retention {
    /// A task, from when it reached a final state. 30 days.
    #[serde(with = "humantime_serde")]
    pub finished: Duration,
    /// A task that waits for its caller, from when it asked. 7 days.
    #[serde(with = "humantime_serde")]
    pub paused: Duration,
    /// A task that waits for a payment, from its last offer. An hour.
    #[serde(with = "humantime_serde")]
    pub offers: Duration,
    /// A message id, so that a retry starts no second run. Zero turns that off. 15 minutes.
    #[serde(with = "humantime_serde")]
    pub message_ids: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            finished: Duration::from_hours(30 * 24),
            paused: Duration::from_hours(7 * 24),
            offers: Duration::from_hours(1),
            message_ids: Duration::from_mins(15),
        }
    }
}

impl Retention {
    /// A retry cannot be given a task that is gone.
    pub(crate) fn retry_window(&self) -> Duration {
        self.message_ids.min(self.finished).min(self.paused).min(self.offers)
    }
}

/// Who callers without credentials are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Callers {
    /// Strangers. A task's id, or its context's, is the secret that opens it.
    Anonymous,
    /// All one owner, who can list and read every task. For a private network.
    Trusted,
}
