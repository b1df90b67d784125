//! Percentiles of many durations, in little memory.

/// Each doubling is cut into `2^PRECISION` buckets.
const PRECISION: u32 = 5;

/// A histogram of milliseconds. It is exact up to 63, and within 2% above that.
#[derive(Clone, Debug, Default)]
pub struct Durations {
    counts: Vec<u32>,
}

impl Durations {
    /// Counts one.
    #[inline]
    pub fn add(&mut self, millis: u64) {
        let shift = (millis | 1).ilog2().saturating_sub(PRECISION);
        let bucket = (u64::from(shift << PRECISION) + (millis >> shift)) as usize;
        if bucket >= self.counts.len() {
            self.counts.resize(bucket + 1, 0);
        }
        self.counts[bucket] += 1;
    }

    /// The least duration that `percent` of them do not pass. `None` if there are none.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let rank = (self.counts.iter().map(|count| u64::from(*count)).sum::<u64>() * percent).div_ceil(100).max(1);
        let mut seen = 0;
        let bucket = self.counts.iter().position(|count| {
            seen += u64::from(*count);
            seen >= rank
        })? as u64;
        let shift = (bucket >> PRECISION).saturating_sub(1);
        Some(((bucket - (shift << PRECISION)) << shift) + (1 << shift) / 2)
    }
}
