//! Ids that sort by time and cannot be guessed.

use std::fmt;

use fondaco_protocol::Micros;
use sha2::{Digest, Sha256};
use uuid::{Builder, Uuid};

/// A version 7 UUID for the millisecond of `now`. All of its other 74 bits are fresh from a secure generator.
pub fn time_ordered_id(now: Micros) -> Uuid {
    Builder::from_unix_timestamp_millis((now.0 / 1000) as u64, &rand::random()).into_uuid()
}

/// The first 16 hex digits of the SHA-256 of `bytes`.
pub fn short_hash(bytes: impl AsRef<[u8]>) -> String {
    format!("{:016x}", u64::from_be_bytes(Sha256::digest(bytes).as_chunks().0[0]))
}

pub(crate) fn millis_of(id: Uuid) -> i64 {
    (id.as_u128() >> 80) as i64
}

/// A task's id. It can be a secret, so `Debug` shows only a one-way hash, and there is no `Display`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskId(pub(crate) Uuid);

impl TaskId {
    /// A new id.
    pub fn new(now: Micros) -> Self {
        Self(time_ordered_id(now))
    }

    /// Reads what [`reveal`](Self::reveal) wrote.
    pub fn parse(text: &str) -> Option<Self> {
        text.parse::<uuid::fmt::Hyphenated>().ok().map(|id| Self(id.into_uuid()))
    }

    /// The id as its owner sees it.
    pub fn reveal(self) -> String {
        self.0.hyphenated().encode_lower(&mut Uuid::encode_buffer()).to_owned()
    }

    /// The one-way hash by which logs, envelopes and records name the task.
    pub fn execution_id(self) -> String {
        short_hash(self.0.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
    }

    /// The millisecond in which it was made.
    pub fn made(self) -> Micros {
        Micros(millis_of(self.0) * 1000)
    }

    /// The one that is stored as these bytes.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(Uuid::from_bytes(bytes))
    }

    pub(crate) fn as_bytes(&self) -> &[u8; 16] {
        self.0.as_bytes()
    }
}

impl fmt::Debug for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.execution_id())
    }
}
