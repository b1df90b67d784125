//! All that an address has received, for a ledger that may lack some of it.

use alloy_primitives::{Address, B256, U64};
use alloy_sol_types::SolEvent;
use serde_json::json;

use crate::{
    Chain, Outage,
    token::Transfer,
    watcher::{Search, amount_of, name_of},
};

/// A transfer of a token.
pub struct Received {
    /// Who sent it.
    pub payer: Address,
    /// In atomic units.
    pub amount: u128,
    /// The transaction.
    pub transaction: B256,
    /// Names the transfer, as an outcome does.
    pub transfer: String,
}

impl Chain {
    /// The transfers of `token` to `payee` since this time, in seconds since the Unix epoch.
    pub async fn takings(&self, token: Address, payee: Address, since: u64) -> Result<Vec<Received>, Outage> {
        let (mut after, head) =
            (self.last_block_before(since).await?, self.rpc.block("latest".into()).await?.number.to());
        let (mut search, mut all) = (Search::new(&self.rpc, self.confirmations), Vec::new());
        let topics = json!([Transfer::SIGNATURE_HASH, null, payee.into_word()]);
        while after < head {
            let through = (after + search.blocks).min(head);
            let Some(logs) =
                search.logs([token].into(), topics.clone(), U64::from(after + 1), U64::from(through)).await?
            else {
                continue;
            };
            all.extend(logs.iter().filter_map(|log| {
                let (payer, amount) = (Address::from_word(*log.topics.get(1)?), amount_of(log)?.saturating_to());
                let received = Received { payer, amount, transaction: log.transaction_hash, transfer: name_of(log) };
                (amount > 0 && !payer.is_zero()).then_some(received)
            }));
            after = through;
        }
        Ok(all)
    }

    async fn last_block_before(&self, time: u64) -> Result<u64, Outage> {
        let (mut earlier, mut later) = (self.a_block_before(time).await?, self.height().await? + 1);
        while earlier + 1 < later {
            let middle = earlier.midpoint(later);
            let is_before = self.rpc.block(json!(U64::from(middle))).await?.is_before(time);
            (earlier, later) = if is_before { (middle, later) } else { (earlier, middle) };
        }
        Ok(earlier)
    }
}
