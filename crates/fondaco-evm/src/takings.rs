//! All that an address has received, for a ledger that may lack some of it.

use std::time::Duration;

use alloy_primitives::{Address, B256, U64};
use alloy_sol_types::SolEvent;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    Chain, Outage,
    token::Transfer,
    watcher::{Search, amount_of, name_of},
};

/// In a row, a second apart. A long search meets a provider's rate limit, and must not start over each time.
const MOST_FAILURES: u32 = 60;

/// A transfer of a token.
pub struct Received {
    /// Who sent it.
    pub payer: Address,
    /// In atomic units.
    pub amount: u128,
    /// The transaction.
    pub transaction: B256,
    /// Its block.
    pub block: u64,
    /// Names the transfer, as an outcome does.
    pub transfer: String,
}

impl Chain {
    /// The transfers of `token` to `payee` since this time, in seconds since the Unix epoch.
    pub async fn takings(&self, token: Address, payee: Address, since: u64) -> Result<Vec<Received>, Outage> {
        // Such a node gives no logs, and no error.
        if self.other_id().await?.is_some() {
            return Err(Outage("the node is on another chain".into()));
        }
        if self.rpc.try_ask::<Value>("eth_syncing", json!([])).await?.is_ok_and(|progress| progress.is_object()) {
            return Err(Outage("the node is still syncing".into()));
        }
        let (mut after, head) =
            (self.last_block_before(since).await?, self.rpc.block("latest".into()).await?.number.to());
        let (mut search, mut all, mut failures) = (Search::new(&self.rpc, self.confirmations), Vec::new(), 0);
        let topics = json!([Transfer::SIGNATURE_HASH, null, payee.into_word()]);
        while after < head {
            let through = (after + search.blocks).min(head);
            let logs = match search.logs([token].into(), topics.clone(), U64::from(after + 1), U64::from(through)).await
            {
                Ok(Some(logs)) => logs,
                Ok(None) => continue,
                Err(outage) if failures >= MOST_FAILURES => return Err(outage),
                Err(_) => {
                    failures += 1;
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            all.extend(logs.iter().filter_map(|log| {
                let (payer, amount) = (Address::from_word(*log.topics.get(1)?), amount_of(log)?.saturating_to());
                let received = Received {
                    payer,
                    amount,
                    transaction: log.transaction_hash,
                    block: log.block_number.to(),
                    transfer: name_of(log),
                };
                (amount > 0 && !payer.is_zero()).then_some(received)
            }));
            (after, failures) = (through, 0);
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
