//! The stored form of events.

use fondaco_protocol::Event;

use crate::{Result, StoreError};

/// Consecutive events of one task, as JSON, one to a line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    pub(crate) lines: Vec<u8>,
    pub(crate) count: u64,
}

/// An event, read back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its number in the log, from 1.
    pub seq: u64,
    /// The room that it takes there.
    pub bytes: usize,
    /// The event.
    pub event: Event,
}

impl Segment {
    /// Adds an event, and returns how many bytes it took.
    pub fn push(&mut self, event: &Event) -> usize {
        let before = self.lines.len();
        // Most segments fit, and growing by doubling from nothing would copy each several times.
        self.lines.reserve(if before == 0 { 1024 } else { 0 });
        serde_json::to_writer(&mut self.lines, event).expect("events are JSON, and a Vec takes any write");
        self.lines.push(b'\n');
        self.count += 1;
        self.lines.len() - before
    }

    /// Takes back the last event, which took `bytes`.
    pub fn pop(&mut self, bytes: usize) {
        self.lines.truncate(self.lines.len() - bytes);
        self.count -= 1;
    }

    /// How many events there are.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// How many bytes they take.
    pub fn size(&self) -> usize {
        self.lines.len()
    }

    /// The events, given the number of the last. Outputs are passed over unread unless wanted.
    pub fn entries(&self, last_seq: u64, with_outputs: bool) -> impl Iterator<Item = Result<Entry>> {
        let numbered = (last_seq + 1 - self.count..).zip(self.each_line());
        numbered.filter(move |(_, line)| with_outputs || !is_output(line)).map(|(seq, line)| {
            match serde_json::from_slice(line) {
                Ok(event) => Ok(Entry { seq, bytes: line.len() + 1, event }),
                Err(error) => Err(StoreError::Damaged(format!("event {seq} is unreadable at byte {}", error.column()))),
            }
        })
    }

    pub(crate) fn is_only_output(&self) -> bool {
        self.each_line().all(is_output)
    }

    fn each_line(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', &self.lines).map(move |end| &self.lines[std::mem::replace(&mut start, end + 1)..end])
    }
}

fn is_output(line: &[u8]) -> bool {
    line.starts_with(br#"{"output":"#)
}

/// How much one read of segments returns, give or take a segment.
pub(crate) const READ_BYTES: usize = 1 << 20;
