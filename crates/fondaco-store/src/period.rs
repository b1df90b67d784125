//! Reading a store by when things were made.

use fondaco_protocol::Micros;

/// From one moment up to, but without, another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    /// Its first moment.
    pub from: Micros,
    /// The first moment after it.
    pub until: Micros,
}

impl Period {
    /// All time, as far as stores can tell it apart.
    pub const ALWAYS: Self = Self { from: Micros(0), until: Micros(1 << 52) };

    /// The first millisecond that begins within it, and the first that begins after it.
    pub(crate) fn millis(self) -> [i64; 2] {
        [self.from, self.until].map(|moment| (moment.0.clamp(0, Self::ALWAYS.until.0) + 999) / 1000)
    }
}

/// What a period can be asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    /// Tasks, whose changes are their events.
    Tasks,
    /// Payments, whose changes are their steps.
    Payments,
}

/// Tells cheaply whether what was made in a period is still as it was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// How many there are.
    pub count: u64,
    /// How many changes they have had in all.
    pub changes: u64,
}
