//! How an application's runs have gone.

use std::collections::BTreeMap;

use fondaco_pay::Money;
use fondaco_protocol::{Micros, Timestamp};
use serde::{Serialize, Serializer};
use serde_json::json;

use super::Durations;
use crate::{Record, Status};

const DAY: i64 = 86_400_000_000;

/// As much of a [`Record`] as health depends on.
#[derive(Clone, Copy, Debug)]
pub struct Run<'a> {
    /// Where it stands.
    pub status: Status,
    /// Why it failed.
    pub code: Option<&'a str>,
    /// When it began.
    pub started: Micros,
    /// How long it took.
    pub duration_ms: u64,
    /// In dollars.
    pub spend: Money,
}

impl<'a> From<&'a Record> for Run<'a> {
    fn from(record: &'a Record) -> Self {
        let Record { status, code, started_at, duration_ms, spend, .. } = record;
        let started = started_at.earliest_moment();
        Self { status: *status, code: code.as_deref(), started, duration_ms: *duration_ms, spend: spend.total }
    }
}

/// One application's runs, added up.
#[derive(Clone, Debug, Default)]
pub struct Health {
    executions: u64,
    paused: u64,
    ended: u64,
    failed: u64,
    durations: Durations,
    spend_by_day: BTreeMap<i64, Money>,
    codes: BTreeMap<String, u64>,
}

impl Health {
    /// Counts a run. One that a limit stopped has failed, and a cancelled one has not.
    #[inline]
    pub fn add(&mut self, run: Run<'_>) {
        self.executions += 1;
        self.paused += u64::from(run.status == Status::Paused);
        self.failed += u64::from(matches!(run.status, Status::Failed | Status::Limited));
        if !matches!(run.status, Status::Running | Status::Paused) {
            self.ended += 1;
            self.durations.add(run.duration_ms);
        }
        if run.spend > Money::default() {
            let of_day = self.spend_by_day.entry(run.started.0.div_euclid(DAY)).or_default();
            *of_day = of_day.plus(run.spend);
        }
        if let Some(code) = run.code.filter(|code| code.starts_with("limit.") || code.starts_with("mesh.")) {
            *self.codes.entry(code.into()).or_default() += 1;
        }
    }
}

impl Serialize for Health {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let date = |day: i64| format!("{:.10}", Timestamp::from(Micros(day * DAY)).to_string());
        let shown = json!({
            "executions": self.executions,
            "paused": self.paused,
            "failureRate": (self.ended > 0).then(|| self.failed as f64 / self.ended as f64),
            "p95Ms": self.durations.percentile(95),
            "spend": self.spend_by_day.values().copied().fold(Money::default(), Money::plus),
            "spendByDay": BTreeMap::from_iter(self.spend_by_day.iter().map(|(day, spend)| (date(*day), spend))),
            "codes": self.codes,
        });
        shown.serialize(output)
    }
}
