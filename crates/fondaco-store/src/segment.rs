//! Stretches of a log.

use std::{convert::Infallible, mem};

use fondaco_protocol::Event;

use crate::{Result, StoreError, stored::StoredEvent};

/// How much one read of segments returns, give or take a segment.
pub(crate) const READ_BYTES: usize = 512 << 10;

/// About what an event takes in memory. Limits count this, or a great many tiny parts would slip past them.
fn weigh(event: &Event, stored_bytes: usize) -> usize {
    stored_bytes + 128 * event.items().max(1)
}

/// Consecutive events of one task, in their stored form.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    pub(crate) bytes: Vec<u8>,
    pub(crate) count: u64,
    /// Whether it may hold anything but output. A list without artifacts reads only those that do.
    pub(crate) has_story: bool,
}

/// An event, read back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its number in the log, from 1.
    pub seq: u64,
    /// What it counts for in limits.
    pub weight: usize,
    /// The event.
    pub event: Event,
}

impl Segment {
    pub(crate) fn stored(bytes: Vec<u8>, count: u64) -> Self {
        Self { bytes, count, has_story: true }
    }

    /// Adds an event, and returns its weight.
    pub fn push(&mut self, event: &Event) -> usize {
        let Ok(weight) = self.push_if(event, |_| Ok::<_, Infallible>(()));
        weight
    }

    /// The same, if `allow` takes that weight.
    pub fn push_if<E>(&mut self, event: &Event, allow: impl FnOnce(usize) -> Result<(), E>) -> Result<usize, E> {
        let before = self.bytes.len();
        // Most segments fit, and growing by doubling from nothing would copy each several times.
        self.bytes.reserve(if before == 0 { 768 } else { 0 });
        let written = postcard::serialize_with_flavor(&StoredEvent::from(event), std::mem::take(&mut self.bytes));
        self.bytes = written.expect("every length is known, and a Vec takes any write");
        let weight = weigh(event, self.bytes.len() - before);
        allow(weight).inspect_err(|_| self.bytes.truncate(before))?;
        self.count += 1;
        self.has_story |= !matches!(event, Event::Output { .. });
        Ok(weight)
    }

    /// How many events there are.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// How many bytes they take in the store.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The events, given the number of the last. Outputs are passed over unless wanted.
    pub fn entries(&self, last_seq: u64, with_outputs: bool) -> impl Iterator<Item = Result<Entry>> {
        let mut unread = &self.bytes[..];
        (last_seq + 1 - self.count..=last_seq).filter_map(move |seq| {
            let damaged = || StoreError::Damaged(format!("event {seq} is unreadable"));
            let Ok((stored, rest)) = postcard::take_from_bytes::<StoredEvent>(unread) else {
                return Some(Err(damaged()));
            };
            let size = mem::replace(&mut unread, rest).len() - rest.len();
            let wanted = with_outputs || !matches!(stored, StoredEvent::Output { .. });
            wanted.then(|| {
                stored.restore().map(|event| Entry { seq, weight: weigh(&event, size), event }).ok_or_else(damaged)
            })
        })
    }
}
