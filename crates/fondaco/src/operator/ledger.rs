//! Payments, their totals, and prepaid balances.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use fondaco_pay::{Entry, Money, Stage, is_same};
use fondaco_protocol::{Error, Micros, Timestamp};
use fondaco_store::{Period, TaskId};
use serde_json::{Value, json};

use super::{
    Desk, Filter, Operator, aside, cursor_at, execution_in,
    index::{Source, fingerprint},
    overview::choices,
    payment_rows::{PaymentRow, PaymentSource, asset_name},
};
use crate::{
    engine::store_failed,
    pay::{Ledger, entry_of},
};

const PAGE: usize = 50;
const MOST_BALANCES: usize = 100;
/// More payments than are ever made in one microsecond.
const AT_ONE_TIME: usize = 1000;
/// Longer than a payment can be older than the task that it comes with.
const BEFORE_ITS_TASK: Duration = Duration::from_hours(1);

fn total_of(stage: Stage) -> Option<usize> {
    Stage::TOTALS.iter().position(|total| total.2.contains(&stage))
}

impl Operator {
    /// The totals of each asset, the largest balances, and a page of payments, the newest first. A search is for a
    /// payment's id, its transaction or its task.
    pub async fn ledger(&self, filter: Filter) -> Result<Value, Error> {
        let (start, desk) = (filter.start()?, self.0.clone());
        self.attend().payments.catch_up().await?;
        let (mut shown, page) = aside(move || survey(&desk, &filter, start)).await?;
        shown["next"] = json!(page.get(PAGE - 1).map(|last| cursor_at(PaymentSource::place(last))));
        shown["payments"] = self.payments_in(page).await?.into();
        shown["balances"] = self.balances().await?;
        Ok(shown)
    }

    pub(super) async fn payments_of(&self, task: TaskId) -> Result<Vec<Value>, Error> {
        self.0.payments.catch_up().await?;
        let (rows, execution) = (self.0.payments.rows(), execution_in(&task.execution_id()));
        let find = move || {
            let since_then = rows.iter().take_while(|row| row.created > task.made().minus(BEFORE_ITS_TASK));
            since_then.filter(|row| Some(row.task) == execution).take(PAGE).copied().collect()
        };
        self.payments_in(aside(find).await?).await
    }

    async fn payments_in(&self, rows: Vec<PaymentRow>) -> Result<Vec<Value>, Error> {
        let mut shown = Vec::new();
        for row in rows {
            let moment = Period { from: row.created, until: row.created.plus(Duration::from_micros(1)) };
            let postings = self.0.store.payments_made(moment, AT_ONE_TIME).await.map_err(store_failed)?;
            if let Some(posting) = postings.iter().find(|it| fingerprint(&it.payment) == row.id) {
                shown.push(payment(&entry_of(posting).map_err(store_failed)?));
            }
        }
        Ok(shown)
    }

    async fn balances(&self) -> Result<Value, Error> {
        let mut balances = Ledger::new(self.0.store.clone()).balances(None).await.map_err(store_failed)?;
        let (count, groups) = (balances.len(), self.0.payments.source.groups.all());
        balances.sort_by_key(|(_, amount)| Reverse(*amount));
        let largest = balances.into_iter().take(MOST_BALANCES).map(|(key, atomic)| {
            let known = groups.iter().find(|it| it.network == key.network.id() && is_same(&it.address, &key.asset));
            let named =
                known.and_then(|it| Some((Money::of_atomic(atomic, it.decimals)?.to_string(), it.asset.clone())));
            let (amount, asset) = named
                .unwrap_or_else(|| (atomic.to_string(), asset_name(&format!("units of {}", key.asset), &key.network)));
            json!({"tenant": key.tenant, "owner": key.owner, "amount": amount, "asset": asset})
        });
        Ok(json!({"count": count, "largest": Vec::from_iter(largest)}))
    }
}

fn survey(desk: &Desk, filter: &Filter, start: (Micros, u64)) -> (Value, Vec<PaymentRow>) {
    let (rows, groups) = (desk.payments.rows(), desk.payments.source.groups.all());
    let is_wanted = Vec::from_iter(groups.iter().map(|group| filter.admits(&group.agent, &group.tenant)));
    let search = filter.search().map(|text| (fingerprint(&text.to_lowercase()), execution_in(text)));
    let (mut sums, mut page) = (vec![[(0_u64, Money::default()); Stage::TOTALS.len()]; groups.len()], Vec::new());
    for row in rows.iter().filter(|row| is_wanted[row.group as usize]) {
        let total = total_of(row.stage);
        if let Some((count, sum)) = total.map(|total| &mut sums[row.group as usize][total]) {
            (*count, *sum) = (*count + 1, sum.plus(row.amount));
        }
        if page.len() < PAGE
            && PaymentSource::place(row) < start
            && filter.state.as_deref().is_none_or(|it| total.is_some_and(|total| Stage::TOTALS[total].0 == it))
            && search.is_none_or(|(text, task)| [row.id, row.transaction].contains(&text) || task == Some(row.task))
        {
            page.push(*row);
        }
    }
    let mut totals = BTreeMap::<&str, BTreeMap<&str, (u64, Money)>>::new();
    for (group, sums) in groups.iter().zip(sums) {
        for (total, (count, sum)) in Stage::TOTALS.iter().zip(sums).filter(|(_, (count, _))| *count > 0) {
            let all = totals.entry(total.0).or_default().entry(&group.asset).or_default();
            *all = (all.0 + count, all.1.plus(sum));
        }
    }
    (json!({"totals": totals, "choices": choices(desk), "isPartial": rows.is_partial}), page)
}

fn payment(entry: &Entry) -> Value {
    let Entry { id, stage, terms, payer, resource, tenant, owner, task, transaction, refund, usage, .. } = entry;
    let note = entry.fault.as_ref().filter(|_| entry.note.is_empty()).map_or(entry.note.clone(), ToString::to_string);
    json!({
        "id": id, "at": Timestamp::from(Micros(entry.created)), "stage": stage, "amount": entry.money(),
        "asset": asset_name(&entry.symbol, &terms.network), "scheme": terms.scheme, "payer": payer, "payTo": terms.pay_to,
        "resource": resource, "tenant": tenant, "owner": owner, "task": task, "transaction": transaction,
        "refund": refund, "usage": usage, "note": note,
    })
}
