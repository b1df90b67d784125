//! Lifetimes, dates and calendar periods, all in UTC.

use jiff::{Timestamp, civil::DateTime, tz::Offset};
use serde::Deserialize;
use serde_json::Value;

use super::Refusal;

/// How far a signer's clock may be ahead of ours. An expiry is the user's limit, and gets no such grace.
pub(super) const SKEW: u64 = 300;
const DAY: u64 = 86_400;

/// Checks the `exp`, `nbf` and `iat` that there are.
pub(super) fn check_lifetime(claims: &Value, now: u64) -> Result<(), Refusal> {
    for name in ["exp", "nbf", "iat"] {
        let Some(time) = claims.get(name) else { continue };
        let time = time.as_f64().ok_or_else(|| Refusal::malformed(&format!("{name} is not a number")))? as u64;
        if name == "exp" && now >= time {
            return Err(Refusal::expired("the mandate has expired"));
        }
        if name != "exp" && time > now.saturating_add(SKEW) {
            return Err(Refusal::early("the mandate is not valid yet"));
        }
    }
    Ok(())
}

/// The first and the last second of an ISO 8601 time. They differ when it is a bare date.
pub(super) fn span(text: &str) -> Result<(u64, u64), Refusal> {
    let time = text.parse::<Timestamp>().or_else(|_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?));
    let first = time.ok().and_then(|it| u64::try_from(it.as_second()).ok());
    let first = first.ok_or_else(|| Refusal::malformed("a date is not in ISO 8601"))?;
    Ok((first, if text.contains(['T', 't', ' ']) { first } else { first + DAY - 1 }))
}

/// How often a mandate may be used.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum Frequency {
    OnDemand,
    Daily,
    Weekly,
    Biweekly,
    Monthly,
    Quarterly,
    Annually,
}

impl Frequency {
    /// The number of the period that `now` is in, if there are periods.
    pub(super) fn period(self, now: u64) -> Option<u64> {
        // Weeks begin on Monday, and the epoch was a Thursday.
        let week = (now / DAY + 3) / 7;
        let time = i64::try_from(now).ok().and_then(|it| Timestamp::from_second(it).ok());
        let date = Offset::UTC.to_datetime(time.unwrap_or(Timestamp::MAX));
        let month = date.year() as u64 * 12 + date.month() as u64 - 1;
        match self {
            Self::OnDemand => None,
            Self::Daily => Some(now / DAY),
            Self::Weekly => Some(week),
            Self::Biweekly => Some(week / 2),
            Self::Monthly => Some(month),
            Self::Quarterly => Some(month / 3),
            Self::Annually => Some(month / 12),
        }
    }
}
