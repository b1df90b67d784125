//! Points in time.

use std::{
    fmt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use jiff::fmt::temporal::DateTimePrinter;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

/// Microseconds since the Unix epoch. Finer than what callers see, so that quick successive tasks keep their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Micros(pub i64);

impl Micros {
    /// The system clock.
    pub fn now() -> Self {
        Self(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64))
    }

    /// The time `span` later, or the last that can be held.
    #[must_use]
    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_micros().try_into().unwrap_or(i64::MAX)))
    }

    /// How long it is until then. Zero if it has passed.
    pub fn time_left(self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(Self::now().0).max(0) as u64)
    }

    /// The time `span` earlier, or the epoch.
    #[must_use]
    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_micros().try_into().unwrap_or(i64::MAX)).max(0))
    }
}

/// A time on the wire: RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(jiff::Timestamp);

impl Timestamp {
    /// The earliest moment that is shown as this time or later.
    pub fn earliest_moment(self) -> Micros {
        let millis = (self.0.as_nanosecond() + 999_999).div_euclid(1_000_000);
        Micros(millis as i64 * 1000)
    }

    /// The time this many seconds and nanoseconds after the Unix epoch, if there is one.
    pub fn from_parts(seconds: i64, nanoseconds: i32) -> Option<Self> {
        jiff::Timestamp::new(seconds, nanoseconds).ok().map(Self)
    }

    /// The seconds and nanoseconds since the Unix epoch.
    pub fn parts(self) -> (i64, i32) {
        (self.0.as_second(), self.0.subsec_nanosecond())
    }

    fn text(self) -> String {
        let whole_millis = self.0.subsec_nanosecond() % 1_000_000 == 0;
        DateTimePrinter::new().precision(whole_millis.then_some(3)).timestamp_to_string(&self.0)
    }
}

impl From<Micros> for Timestamp {
    fn from(moment: Micros) -> Self {
        Self(jiff::Timestamp::from_millisecond(moment.0 / 1000).unwrap_or_default())
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text())
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parsed = String::deserialize(deserializer)?.parse();
        parsed.map(Self).map_err(|_| D::Error::custom("expected a time such as 2026-10-27T10:00:00Z"))
    }
}
