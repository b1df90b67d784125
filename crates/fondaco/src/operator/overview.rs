//! Tasks, latency and money over time, and for each agent and tenant.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use fondaco_mesh::{Status, hub::Durations};
use fondaco_pay::{Money, Stage};
use fondaco_protocol::{Error, Micros};
use serde_json::{Value, json};

use super::{Desk, Filter, Operator, aside, task_rows::TaskRow};

/// Each range's name, the seconds of one of its steps, and how many those are.
const RANGES: [(&str, i64, usize); 4] =
    [("hour", 60, 60), ("day", 1800, 48), ("week", 10_800, 56), ("month", 43_200, 60)];
const MOST_NAMES: usize = 200;

#[derive(Clone, Default)]
struct Figures<'a> {
    completed: u64,
    failed: u64,
    canceled: u64,
    open: u64,
    durations: Durations,
    spent: Money,
    /// By asset.
    earned: BTreeMap<&'a str, Money>,
}

impl Figures<'_> {
    fn add(&mut self, row: &TaskRow, status: Status, spend: Money) {
        *match status {
            Status::Finished => &mut self.completed,
            Status::Failed | Status::Limited => &mut self.failed,
            Status::Cancelled => &mut self.canceled,
            Status::Running | Status::Paused => &mut self.open,
        } += 1;
        if !row.is_open {
            self.durations.add(row.duration_ms.into());
        }
        self.spent = self.spent.plus(spend);
    }

    fn tasks(&self) -> u64 {
        self.completed + self.failed + self.canceled + self.open
    }

    fn shown(&self, name: &str) -> Value {
        let Self { completed, failed, canceled, open, durations, spent, earned } = self;
        json!({
            "name": name, "tasks": self.tasks(), "completed": completed, "failed": failed, "canceled": canceled,
            "open": open, "p50Ms": durations.percentile(50), "p95Ms": durations.percentile(95),
            "spent": spent, "earned": earned,
        })
    }
}

/// Figures by name. Rows reach theirs by number, since a lookup by name for each would take too long.
#[derive(Default)]
struct Breakdown<'a> {
    numbers: BTreeMap<&'a str, usize>,
    figures: Vec<Figures<'a>>,
}

impl<'a> Breakdown<'a> {
    fn number_of(&mut self, name: &'a str) -> usize {
        *self.numbers.entry(name).or_insert_with(|| {
            self.figures.push(Figures::default());
            self.figures.len() - 1
        })
    }

    /// The busiest.
    fn shown(&self) -> Vec<Value> {
        let mut named = Vec::from_iter(self.numbers.iter().map(|(name, number)| (name, &self.figures[*number])));
        named.retain(|(_, figures)| figures.tasks() > 0 || !figures.earned.is_empty());
        named.sort_by_key(|(_, figures)| Reverse(figures.tasks()));
        named.into_iter().take(MOST_NAMES).map(|(name, figures)| figures.shown(name)).collect()
    }
}

impl Operator {
    /// What the tasks and payments that were made within the filter's range come to.
    pub async fn overview(&self, filter: Filter) -> Result<Value, Error> {
        let range = RANGES.into_iter().find(|range| range.0 == filter.range.as_deref().unwrap_or("day"));
        let (_, seconds, steps) = range.ok_or_else(|| Error::invalid("range", "must be hour, day, week or month"))?;
        self.attend().tasks.catch_up().await?;
        self.0.payments.catch_up().await?;
        let desk = self.0.clone();
        aside(move || overview(&desk, &filter, seconds * 1_000_000, steps)).await
    }
}

fn overview(desk: &Desk, filter: &Filter, step: i64, steps: usize) -> Value {
    let (tasks, payments) = (desk.tasks.rows(), desk.payments.rows());
    let (groups, payees) = (desk.tasks.source.groups.all(), desk.payments.source.groups.all());
    let start = Micros((Micros::now().0 / step + 1 - steps as i64) * step);
    // Another replica's clock may be ahead.
    let step_of = |time: Micros| (((time.0 - start.0) / step) as usize).min(steps - 1);
    let (mut total, mut series) = (Figures::default(), vec![Figures::default(); steps]);
    let (mut agents, mut tenants) = (Breakdown::default(), Breakdown::default());

    let named = groups.iter().map(|it| (&*it.agent, &*it.tenant));
    let named = named.chain(payees.iter().map(|it| (&*it.agent, &*it.tenant)));
    let numbers = Vec::from_iter(named.map(|(agent, tenant)| {
        filter.admits(agent, tenant).then(|| (agents.number_of(agent), tenants.number_of(tenant)))
    }));
    let mut counts = vec![0_u64; groups.len()];
    for row in tasks.iter().take_while(|row| row.id.made() >= start) {
        let (group, spend) = (row.group as usize, row.spend());
        let Some((agent, tenant)) = numbers[group] else { continue };
        counts[group] += 1;
        let at = step_of(row.id.made());
        for figures in [&mut total, &mut series[at], &mut agents.figures[agent], &mut tenants.figures[tenant]] {
            figures.add(row, groups[group].status, spend);
        }
    }
    let is_earned = |stage| Stage::TOTALS[0].2.contains(&stage);
    for row in payments.iter().take_while(|row| row.created >= start).filter(|row| is_earned(row.stage)) {
        let Some((agent, tenant)) = numbers[groups.len() + row.group as usize] else { continue };
        let at = step_of(row.created);
        for figures in [&mut total, &mut series[at], &mut agents.figures[agent], &mut tenants.figures[tenant]] {
            let sum = figures.earned.entry(&payees[row.group as usize].asset).or_default();
            *sum = sum.plus(row.amount);
        }
    }

    let (mut states, mut failures) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
    for (group, count) in groups.iter().zip(counts).filter(|(_, count)| *count > 0) {
        *states.entry(group.state).or_default() += count;
        if let Some(code) = &group.code {
            *failures.entry((&group.agent, &group.skill, code)).or_default() += count;
        }
    }
    let mut failures = Vec::from_iter(failures);
    failures.sort_by_key(|(_, count)| Reverse(*count));
    let failures = failures.into_iter().take(10);
    let failures = failures
        .map(|((agent, skill, code), count)| json!({"agent": agent, "skill": skill, "code": code, "count": count}));
    json!({
        "startMs": start.0 / 1000, "stepMs": step / 1000, "total": total.shown(""),
        "series": Vec::from_iter(series.iter().map(|figures| figures.shown(""))),
        "states": states, "failures": Vec::from_iter(failures), "agents": agents.shown(), "tenants": tenants.shown(),
        "choices": choices(desk), "stored": tasks.blocks.iter().map(|rows| rows.len()).sum::<usize>(),
        "isPartial": tasks.is_partial || payments.is_partial,
    })
}

/// The agents and tenants that a filter could name.
pub(super) fn choices(desk: &Desk) -> Value {
    let groups = desk.tasks.source.groups.all();
    let [agents, tenants] = [true, false].map(|is_agent| {
        let names = BTreeSet::from_iter(groups.iter().map(|it| if is_agent { &it.agent } else { &it.tenant }));
        Vec::from_iter(names.into_iter().filter(|name| !name.is_empty()).take(MOST_NAMES))
    });
    json!({"agents": agents, "tenants": tenants})
}
