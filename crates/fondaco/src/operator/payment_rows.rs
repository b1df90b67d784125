//! What the index keeps of a payment.

use std::sync::Arc;

use async_trait::async_trait;
use fondaco_pay::{Entry, Money, Network, Stage};
use fondaco_protocol::{Error, Micros};
use fondaco_store::{Kept, Period, Store};

use super::index::{Groups, Source, execution_number, fingerprint};
use crate::{engine::store_failed, pay::entry_of};

#[derive(Clone, Copy)]
pub(super) struct PaymentRow {
    pub(super) amount: Money,
    pub(super) created: Micros,
    /// The execution id of its task, or 0.
    pub(super) task: u64,
    pub(super) id: u32,
    pub(super) transaction: u32,
    pub(super) group: u32,
    pub(super) stage: Stage,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct PaymentGroup {
    /// Empty for a payment that no agent took.
    pub(super) agent: String,
    pub(super) tenant: String,
    /// For people, such as `USDC on base`. Amounts are added up only within one.
    pub(super) asset: String,
    pub(super) network: String,
    pub(super) address: String,
    pub(super) decimals: u8,
}

pub(super) fn asset_name(symbol: &str, network: &Network) -> String {
    format!("{symbol} on {network}")
}

pub(super) struct PaymentSource {
    pub(super) store: Arc<dyn Store>,
    pub(super) groups: Groups<PaymentGroup>,
}

impl PaymentSource {
    fn row_of(&self, entry: Entry) -> PaymentRow {
        let agent = entry.resource.strip_prefix("a2a:").and_then(|rest| rest.split('/').next());
        PaymentRow {
            amount: entry.money(),
            created: Micros(entry.created),
            task: execution_number(&entry.task).unwrap_or_default(),
            id: fingerprint(&entry.id),
            transaction: fingerprint(&entry.transaction.to_lowercase()),
            stage: entry.stage,
            group: self.groups.number_of(PaymentGroup {
                agent: agent.unwrap_or_default().into(),
                asset: asset_name(&entry.symbol, &entry.terms.network),
                network: entry.terms.network.id().into(),
                address: entry.terms.asset,
                decimals: entry.decimals,
                tenant: entry.tenant,
            }),
        }
    }
}

#[async_trait]
impl Source for PaymentSource {
    type Row = PaymentRow;
    const KEPT: Kept = Kept::Payments;

    async fn read(&self, period: Period, limit: usize, _: &[PaymentRow]) -> Result<Vec<(PaymentRow, u64)>, Error> {
        let postings = self.store.payments_made(period, limit).await.map_err(store_failed)?;
        let rows = postings.iter().map(|posting| entry_of(posting).map(|it| (self.row_of(it), posting.step.into())));
        rows.collect::<Result<_, _>>().map_err(store_failed)
    }

    fn place(row: &PaymentRow) -> (Micros, u64) {
        (row.created, row.id.into())
    }

    fn is_open(row: &PaymentRow) -> bool {
        !matches!(row.stage, Stage::Earned | Stage::Credited | Stage::Refunded | Stage::Void | Stage::Spent)
    }
}
